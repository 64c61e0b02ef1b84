"""Settings from the environment and `.env`."""

import io
import os
import re

from plan_and_execute.errors import ConfigurationError, PlanError

_TRAILING_COMMA = re.compile(r",(?=[ \t]*+$|[ \t]++#)", re.MULTILINE)
# A line that was meant for us. Other lines that cannot be read are titles, or another program's.
_OURS = re.compile(
    r"\s*(?:export\s+|set\s+|\$env:)?"
    r"((?:PLAN_AND_EXECUTE|OPENAI|DEEPSEEK|DASHSCOPE|OLLAMA)_\w+|\w+_API_KEY)\s*[=:\s]\s*\S",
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
    settings = {**(_read_file(path) if path else {}), **os.environ}
    return {name: value.strip() for name, value in settings.items() if value.strip()}


def _read_file(path: str) -> dict[str, str]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    from plan_and_execute.plan.decoding import read_text

    try:
        text = _TRAILING_COMMA.sub("", read_text(path))
    except PlanError as error:
        raise ConfigurationError(str(error)) from None
    readable = []
    for entry in parse_stream(io.StringIO(text)):
        if not entry.error:
            readable.append(entry.original.string)
        elif meant := _OURS.match(entry.original.string):
            # The line is not quoted, since it may hold a key.
            raise ConfigurationError(
                f"Cannot read {meant[1]} in {path}. Write it as {meant[1]}=value, "
                "with any quotes closed."
            )
    values = dotenv_values(stream=io.StringIO("".join(readable)))
    return {name.upper(): value for name, value in values.items() if value is not None}
