"""Settings from the environment and `.env`."""

import io
import os
import re
from collections import UserDict
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from plan_and_execute._plan.errors import ConfigurationError, PlanError
from plan_and_execute._plan.files.env_file import find_env_file, others_can_write
from plan_and_execute._plan.files.text_files import read_text

_NAME = re.compile(r"[\w.-]+", re.ASCII)
# What a line that was meant for us has in it. Others are titles, or another program's.
_OURS = re.compile(r"_(?:API|URL|HOST|ENDPOINT|MODEL|TEMPERATURE|MAX_TOKENS)", re.IGNORECASE)


class _Settings(UserDict[str, str]):
    """One that cannot be used raises only when it is read, as it may be another program's."""

    def __init__(self) -> None:
        super().__init__()
        self.refusals: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        if name in self.refusals:
            raise ConfigurationError(self.refusals[name])
        return self.data[name]

    def put(self, name: str, value: str, refusal: str | None = None) -> None:
        self.data.pop(name, None)
        self.refusals.pop(name, None)
        if value.strip() or refusal:
            self.data[name] = value.strip()
        if refusal:
            self.refusals[name] = refusal


def read_settings() -> Mapping[str, str]:
    """The environment, laid over the project's `.env`.

    Names from the file are upper-cased, blank values count as unset, and `os.environ` is
    left as it is. A setting that the file may not give raises `ConfigurationError` when it is
    read. To pass it over could send a gateway's key to the provider's own server.

    Raises:
        ConfigurationError: The file, or a setting of ours in it, cannot be read.
    """
    settings = _read_file(path) if (path := find_env_file()) else _Settings()
    for name, value in os.environ.items():
        if value.strip():
            settings.put(name, value)
    return settings


def _read_file(path: Path) -> _Settings:
    try:
        text = read_text(path)
    except PlanError as error:
        raise ConfigurationError(str(error)) from None
    settings, is_shared = _Settings(), others_can_write(path)
    usable: dict[str, str] = {}
    for entry in parse_stream(io.StringIO(text)):
        _refuse_if_lost(entry, path)
        if entry.key is None:
            continue
        name, parts = entry.key.upper(), list(parse_variables(entry.value or ""))
        value, refusal = "".join(part.resolve(usable) for part in parts), None
        if is_shared and value:
            refusal = (
                f"{name} is not taken from {path}, which another user owns or can write. "
                "Make the file yours alone (chmod 600), or set it in the environment."
            )
        elif outside := [p.name for p in parts if isinstance(p, Variable) and _lacks(usable, p)]:
            refusal = (
                f"No earlier line gives the ${{{outside[0]}}} in {_place(entry, path)}. The file "
                f"cannot read the environment: write the value out, or set {name} there."
            )
        else:
            usable[entry.key] = value
        settings.put(name, value, refusal)
    return settings


def _lacks(usable: Mapping[str, str], variable: Variable) -> bool:
    """A default will do, unless the writer would expect the environment to overrule it."""
    return variable.name not in usable and (variable.default is None or variable.name in os.environ)


def _refuse_if_lost(entry: Binding, path: Path) -> None:
    """If an address were passed over, its key would go to the provider's own server."""
    is_unreadable = entry.error or (entry.key is not None and not _NAME.fullmatch(entry.key))
    if is_unreadable and _OURS.search(entry.original.string):
        raise ConfigurationError(
            f"Cannot read {_place(entry, path)}. Write it as NAME=value, with any quotes closed."
        )


def _place(entry: Binding, path: Path) -> str:
    """The line is not quoted, since it may hold a key."""
    written, first_line = entry.original
    line = first_line + written.removesuffix(written.lstrip()).count("\n")
    return f"line {line} of {path}"
