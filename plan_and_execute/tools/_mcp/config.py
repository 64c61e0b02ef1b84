"""Reading the `mcpServers` JSON that MCP clients share."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from plan_and_execute._models.env import read_settings
from plan_and_execute._plan.errors import ConfigurationError, PlanError
from plan_and_execute._plan.files.document import normalize_key
from plan_and_execute._plan.files.json_yaml import read_jsonc
from plan_and_execute._plan.files.text_files import read_text

_EXAMPLE = '{"mcpServers": {"name": {"command": "python", "args": ["server.py"]}}}'
_SECTIONS = ("mcpservers", "servers")
_KEYS = (
    *("command", "args", "env", "cwd", "url", "headers", "type", "disabled", "enabled"),
    *("enabledtools", "disabledtools"),
)
_ALIASES = {
    "transport": "type",
    **dict.fromkeys(["serverurl", "httpurl"], "url"),
    **dict.fromkeys(["tools", "includetools", "allowedtools"], "enabledtools"),
    **dict.fromkeys(["excludetools", "disallowedtools"], "disabledtools"),
}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^{}]*))?\}")
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class ServerConfig:
    """A server that is started by `command`, or else reached at `url`."""

    name: str
    command: str = ""
    args: list[str] = field(default_factory=list, repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cwd: str = ""
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    is_sse: bool = False
    only: list[str] | None = None
    without: list[str] = field(default_factory=list)
    """Both filter its tools, by names that may hold `*`."""

    @property
    def secrets(self) -> list[str]:
        """What may be a key, and so must not be quoted in an error."""
        tokens = [value.rpartition(" ")[2] for value in self.headers.values()]
        values = (*self.env.values(), *tokens, self.url)
        return [value for value in values if len(value) >= _SHORTEST_SECRET]


def read_servers(config: Mapping[str, Any] | str | os.PathLike[str]) -> list[ServerConfig]:
    """The servers that are not disabled, with `${VARIABLE}`s filled in."""
    data = _read_file(config) if isinstance(config, str | os.PathLike) else config
    if isinstance(data, Mapping):
        sections = (data[key] for key in data if normalize_key(str(key)) in _SECTIONS)
        data = next(sections, data)
    if not isinstance(data, Mapping) or not data:
        raise ConfigurationError(f"The MCP configuration names no servers. Write {_EXAMPLE}.")
    servers = []
    for name, entry in data.items():
        try:
            settings = _known_settings(entry)
            if _is_enabled(settings):
                only, without = _names(settings, "enabledtools"), _names(settings, "disabledtools")
                server = _server(str(name), settings)
                servers.append(replace(server, only=only, without=without or []))
        except ConfigurationError as error:
            raise ConfigurationError(f"MCP server {name!r}: {error}") from None
    return servers


def _read_file(path: str | os.PathLike[str]) -> Any:
    if os.fspath(path).lstrip().startswith("{"):  # not to be quoted as a path: it may hold keys
        raise ConfigurationError("Give the MCP configuration as a dict or a path, not JSON text.")
    try:
        return read_jsonc(read_text(os.path.expanduser(path)), number=str)
    except PlanError as error:
        raise ConfigurationError(f"The MCP configuration {os.fspath(path)}: {error}") from None


def _known_settings(entry: object) -> dict[str, Any]:
    """Other clients' keys (`autoApprove`, `timeout`) are passed over, but not a misspelt one."""
    if not isinstance(entry, Mapping):
        raise ConfigurationError(f"its settings must be an object, as in {_EXAMPLE}.")
    settings = {}
    for written, value in entry.items():
        key = _ALIASES.get(plain := normalize_key(str(written)), plain)
        if key in settings:
            raise ConfigurationError(f"{key!r} is given twice.")
        if key not in _KEYS:
            if meant := difflib.get_close_matches(key, _KEYS, n=1, cutoff=0.8):
                raise ConfigurationError(f"{written!r} is not a setting. Is it {meant[0]!r}?")
            if "tool" in key and value and isinstance(value, Mapping | list | tuple):
                raise ConfigurationError(
                    f"{written!r} may be a filter, and is not one that is read. List the tools' "
                    "names in 'enabledTools' or 'disabledTools'."
                )
        elif value is not None:
            settings[key] = value
    return settings


def _is_enabled(settings: dict[str, Any]) -> bool:
    disabled = str(settings.get("disabled", False)).strip().lower()
    enabled = str(settings.get("enabled", True)).strip().lower()
    if not {disabled, enabled} <= {"true", "false"}:
        raise ConfigurationError("'disabled' and 'enabled' must be true or false.")
    return (disabled, enabled) == ("false", "true")


def _server(name: str, settings: dict[str, Any]) -> ServerConfig:
    command, url, cwd = (
        _text(settings.get(key, ""), key).strip() for key in ("command", "url", "cwd")
    )
    if bool(command) == bool(url):
        raise ConfigurationError("give either a 'command' or a 'url'.")
    if url:
        if not url.lower().startswith(("http://", "https://")):
            raise ConfigurationError("its 'url' must begin with http:// or https://.")
        guess = "sse" if re.search(r"/sse/?(\?|$)", url) else "http"
        is_sse = normalize_key(str(settings.get("type", guess))) == "sse"
        return ServerConfig(name, url=url, headers=_texts(settings, "headers"), is_sse=is_sse)
    args = settings.get("args", [])
    if not isinstance(args, list | tuple):
        raise ConfigurationError("'args' must be a list, with one item for each argument.")
    return ServerConfig(
        name,
        command=os.path.expanduser(command),
        args=[_text(argument, "args") for argument in args],
        env=_texts(settings, "env"),
        cwd=os.path.abspath(os.path.expanduser(cwd)),
    )


def _names(settings: dict[str, Any], key: str) -> list[str] | None:
    if not isinstance(names := settings.get(key, []), list | tuple):
        raise ConfigurationError("a filter of tools must be a list of their names.")
    return [_text(name, key) for name in names] if key in settings else None


def _texts(settings: dict[str, Any], key: str) -> dict[str, str]:
    values = settings.get(key, {})
    if not isinstance(values, Mapping):
        raise ConfigurationError(f"{key!r} must be an object of names and values.")
    return {str(name): _text(value, f"{key}.{name}") for name, value in values.items()}


def _text(value: object, place: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float | os.PathLike):
        raise ConfigurationError(f"{place!r} must hold text, not {type(value).__name__}.")
    return _VARIABLE.sub(_variable, str(value))


def _variable(found: re.Match[str]) -> str:
    value = read_settings().get(found[1], found[2])
    if value is None:
        raise ConfigurationError(f"{found[1]} is not set. Set it in the environment or in .env.")
    return str(value)
