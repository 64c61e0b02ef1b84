"""The tools of MCP servers, as ordinary tools."""

import math
import os
import weakref
from collections import Counter
from collections.abc import Mapping
from fnmatch import filter as matching
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import PrivateAttr

from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.values.blocks import readable
from plan_and_execute._plan.values.text import listed, to_json_data
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._toolbox.mcp import has_own_server, hints_of, output_schema_of
from plan_and_execute.tools._mcp.config import ServerConfig, read_servers
from plan_and_execute.tools._mcp.session import ServerConnection


def mcp_tools(config: Mapping[str, Any] | str | os.PathLike[str]) -> list[BaseTool]:
    """Start or connect to MCP servers, and give their tools.

    The tools work from sync and async code. A server keeps one session until its tools are
    garbage-collected or the process exits. A name that two servers use becomes `server_name`.

    Args:
        config: The usual `{"mcpServers": {...}}`, or the path of a JSON file that holds it.

    Raises:
        ConfigurationError: The configuration is wrong, a server does not start, or the `mcp`
            extra is not installed.
    """
    servers = read_servers(config)
    sessions = [ServerConnection(server) for server in servers]
    try:
        starting = [session.start() for session in sessions]
        offers = [
            _chosen(threads.result(future), server)
            for future, server in zip(starting, servers, strict=True)
        ]
    except BaseException:
        for session in sessions:
            session.close()
        raise
    uses = Counter(tool.name for offer in offers for tool in offer)
    tools: list[BaseTool] = []
    for session, offer in zip(sessions, offers, strict=True):
        hold = _Hold(session)
        for tool in offer:
            name = tool.name if uses[tool.name] == 1 else f"{session.name}_{tool.name}"
            tools.append(_MCPTool.wrap(tool, name, hold))
    return tools


def _chosen(offer: list[BaseTool], server: ServerConfig) -> list[BaseTool]:
    """The tools that pass the server's filters. A misspelt name would let a tool through."""
    names = [tool.name for tool in offer]
    for pattern in (*(server.only or ()), *server.without):
        if not matching(names, pattern):
            raise ConfigurationError(
                f"MCP server {server.name!r} has no tool {pattern!r}. It has: {listed(names)}."
            )
    only = ["*"] if server.only is None else server.only
    kept = {name for pattern in only for name in matching(names, pattern)}
    kept -= {name for pattern in server.without for name in matching(names, pattern)}
    return [tool for tool in offer if tool.name in kept]


class _Hold:
    """Shared by a server's tools: the session ends when the last of them has gone."""

    def __init__(self, session: ServerConnection) -> None:
        self.session = session
        weakref.finalize(self, session.close).atexit = False

    def __deepcopy__(self, memo: object) -> "_Hold":
        return self


class _MCPTool(BaseTool):
    """One tool of an MCP server. It is read-only only if the server says so."""

    # Not a StructuredTool, which would take a server's argument named `config` for its own.
    _mcp_output_schema: Mapping[str, Any] | None = PrivateAttr()
    _hold: _Hold = PrivateAttr()
    _remote_name: str = PrivateAttr()

    @classmethod
    def wrap(cls, remote: BaseTool, name: str, hold: _Hold) -> "_MCPTool":
        declared = hints_of(remote) if has_own_server(remote) else {}
        tool = cls(
            name=name,
            description=remote.description,
            args_schema={"properties": {}, **remote.args_schema},  # type: ignore[dict-item]
            metadata={**(remote.metadata or {}), **declared},
        )
        tool._hold, tool._remote_name = hold, remote.name
        tool._mcp_output_schema = output_schema_of(remote)
        return tool

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> Any:
        return (tool_call_id,), super()._to_args_and_kwargs(tool_input, tool_call_id)[1]

    def _run(self, call_id: str | None, /, **arguments: Any) -> Any:
        return run_blocking(self._call(Mode.BLOCKING, call_id, arguments))

    async def _arun(self, call_id: str | None, /, **arguments: Any) -> Any:
        return await self._call(Mode.ASYNC, call_id, arguments)

    async def _call(self, mode: Mode, call_id: str | None, arguments: dict[str, Any]) -> Any:
        """The value. A tool call gets a message instead if the server wrote more than that."""
        call = self._hold.session.call(self._remote_name, to_json_data(arguments, math.inf))
        try:
            result = await mode.wait(call)
        finally:
            call.cancel()  # after Ctrl-C or a timeout, tell the server to stop
        if call_id is None or result.value is None or result.text == readable(result.value):
            return result.value
        return ToolMessage(result.text, artifact=result.value, tool_call_id=call_id, name=self.name)
