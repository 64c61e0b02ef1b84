"""Settings from the environment and `.env`."""

import io
import os
import re

from plan_and_execute._plan.errors import ConfigurationError, PlanError
from plan_and_execute._plan.files.text_files import read_text

_PLAIN_QUOTES = str.maketrans("“”‘’", "\"\"''")
_TRAILING_COMMA = re.compile(r",(?=[ \t]*+$|[ \t]++#)", re.MULTILINE)
# A line that was meant for us. Other lines that cannot be read are titles, or another program's.
_OURS = re.compile(
    r"\s*(?:export\s+|set\s+|\$env:)?"
    r"((?:PLAN_AND_EXECUTE|OPENAI|DEEPSEEK|DASHSCOPE|OLLAMA)_\w+|\w+_API_KEY)[=:\s]+\S",
    re.IGNORECASE,
)


def read_settings() -> dict[str, str]:
    """The environment, laid over the nearest `.env` at or above the working directory.

    Names from the file are upper-cased, blank values count as unset, and `os.environ` is
    left as it is.

    Raises:
        ConfigurationError: The file, or a setting of ours in it, cannot be read.
    """
    from dotenv import find_dotenv

    path = find_dotenv(usecwd=True)
    settings = [*(_read_file(path) if path else {}).items(), *os.environ.items()]
    return {name: value.strip() for name, value in settings if value.strip()}


def _read_file(path: str) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        text = _TRAILING_COMMA.sub("", read_text(path)).translate(_PLAIN_QUOTES)
    except PlanError as error:
        raise ConfigurationError(str(error)) from None
    lines = enumerate(text.split("\n"), 1)
    assignments = [line for number, line in lines if _is_assignment(line, number, path)]
    values = dotenv_values(stream=io.StringIO("\n".join(assignments)))
    return {name.upper(): value or "" for name, value in values.items()}


def _is_assignment(line: str, number: int, path: str) -> bool:
    """Each line is judged alone, so that a stray quote cannot swallow the settings below it."""
    from dotenv.parser import parse_stream

    if any(entry.value is not None for entry in parse_stream(io.StringIO(line))):
        return True
    if meant := _OURS.match(line):
        # The line is not quoted, since it may hold a key.
        raise ConfigurationError(
            f"Cannot read {meant[1]} on line {number} of {path}. "
            f"Write it as {meant[1]}=value, with any quotes closed."
        )
    return False
