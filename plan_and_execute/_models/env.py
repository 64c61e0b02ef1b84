"""Settings from the environment and `.env`."""

import io
import os
import re

from dotenv import dotenv_values, find_dotenv
from dotenv.parser import Binding, parse_stream

from plan_and_execute._plan.errors import ConfigurationError, PlanError
from plan_and_execute._plan.files.text_files import read_text

_NAME = re.compile(r"[\w.-]+", re.ASCII)
# What a line that was meant for us has in it. Others are titles, or another program's.
_OURS = re.compile(r"_(?:API|URL|HOST|ENDPOINT|MODEL|TEMPERATURE|MAX_TOKENS)", re.IGNORECASE)


def read_settings() -> dict[str, str]:
    """The environment, laid over the nearest `.env` at or above the working directory.

    Names from the file are upper-cased, blank values count as unset, and `os.environ` is
    left as it is.

    Raises:
        ConfigurationError: The file, or a setting of ours in it, cannot be read.
    """
    path = find_dotenv(usecwd=True)
    settings = [*(_read_file(path) if path else {}).items(), *os.environ.items()]
    return {name: value.strip() for name, value in settings if value.strip()}


def _read_file(path: str) -> dict[str, str]:
    try:
        text = read_text(path)
    except PlanError as error:
        raise ConfigurationError(str(error)) from None
    for entry in parse_stream(io.StringIO(text)):
        _refuse_if_lost(entry, path)
    values = dotenv_values(stream=io.StringIO(text))
    return {name.upper(): value or "" for name, value in values.items()}


def _refuse_if_lost(entry: Binding, path: str) -> None:
    """If an address were passed over, its key would go to the provider's own server."""
    written, first_line = entry.original
    is_unreadable = entry.error or (entry.key is not None and not _NAME.fullmatch(entry.key))
    if is_unreadable and _OURS.search(written):
        line = first_line + written.removesuffix(written.lstrip()).count("\n")
        # The line is not quoted, since it may hold a key.
        raise ConfigurationError(
            f"Cannot read line {line} of {path}. Write it as NAME=value, with any quotes closed."
        )
