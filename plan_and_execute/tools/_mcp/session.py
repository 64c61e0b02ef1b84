"""One lasting connection to one MCP server."""

import asyncio
import json
import logging
import os
import tempfile
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any

from langchain_core.tools import BaseTool, ToolException

from plan_and_execute._core.errors import ConfigurationError, import_extra
from plan_and_execute._core.redaction import redact
from plan_and_execute._core.text import excerpt
from plan_and_execute._runtime.langchain_internals import without_beta_warnings
from plan_and_execute.tools._mcp.config import ServerConfig
from plan_and_execute.tools._mcp.loop import cancel_once, keep_running, submit

logger = logging.getLogger(__name__)

_START_TIMEOUT = 120  # seconds; `npx` and `uvx` may first have to download the server
_CALL_TIMEOUT = 300
_LOG_TAIL = 4000  # bytes
_CONNECTION_CLOSED = -32000

_Offer = dict[str, Any]
"""A server's tools by name, as `langchain.mcp` adapts them."""


class ServerConnection:
    """The connection to one MCP server.

    Its public methods may be called from any thread; the rest run on the shared loop.
    """

    def __init__(self, server: ServerConfig) -> None:
        with without_beta_warnings():
            self._adapter = import_extra("langchain.mcp", "mcp")
        self.name = server.name
        self._server = server
        self._connection: asyncio.Task[None] | None = None
        self._offer: asyncio.Future[_Offer | str]  # or why there is none

    def start(self) -> Future[list[BaseTool]]:
        """Connect, and list the server's tools, which can only be called through `call`."""
        return submit(self._list())

    def call(self, name: str, arguments: dict[str, Any]) -> Future[Any]:
        """The tool's structured content, else its text; or `ToolException`."""
        return submit(self._call(name, arguments))

    def close(self) -> None:
        """Stop the server, without waiting for it."""
        submit(self._disconnect(self._connection))

    async def _list(self) -> list[BaseTool]:
        offer = await self._connect()
        if isinstance(offer, str):
            raise ConfigurationError(offer)
        return list(offer.values())

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        offer = await self._connect()
        if isinstance(offer, str):
            raise ToolException(offer)
        if name not in offer:
            raise ToolException(f"MCP server {self.name!r} no longer has the tool {name!r}.")
        connection = self._connection
        try:
            blocks, artifact = await offer[name].coroutine(**arguments)
        except Exception as error:
            message = str(error)
            if getattr(cause := error.__cause__, "code", None) is not None:
                message += f" {cause}"
            if _is_disconnection(cause):
                logger.warning("MCP server %r was lost; the next call starts anew.", self.name)
                await self._disconnect(connection)
        else:
            text = "\n".join(map(_block_text, blocks))
            return text if artifact is None else _unwrapped(artifact["structured_content"], text)
        # Raised out here so that the original, which may quote a key, is not even its context.
        raise ToolException(redact(message, self._server.secrets))

    async def _connect(self) -> _Offer | str:
        if self._connection is None or self._connection.done():
            self._offer = asyncio.get_running_loop().create_future()
            self._connection = keep_running(self._stay_connected(self._offer))
        return await asyncio.shield(self._offer)

    async def _disconnect(self, connection: asyncio.Task[None] | None) -> None:
        if connection is not None:
            cancel_once(connection)
        if connection is self._connection:
            self._connection = None

    async def _stay_connected(self, offer: asyncio.Future[_Offer | str]) -> None:
        # The server's stderr goes to a file: a notebook's own has no descriptor to hand down.
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log:
            try:
                async with _client(self._server, log) as client:
                    offer.set_result(
                        {
                            tool.name: await self._adapter.as_langchain_tool(tool, client)
                            for tool in await client.list_tools()
                        }
                    )
                    await asyncio.Event().wait()
            except Exception as error:
                if not offer.done():
                    offer.set_result(self._why_not_started(error, log))
            finally:
                offer.cancel()

    def _why_not_started(self, error: Exception, log: IO[str]) -> str:
        log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
        last_words = " ".join(log.read().strip().splitlines()[-3:])
        what = f"be started with {self._server.command!r}" if self._server.command else "be reached"
        reason = str(error) or type(error).__name__
        if last_words:
            reason += f". It wrote: {last_words}"
        reason = excerpt(redact(reason, self._server.secrets), 600)
        return f"MCP server {self.name!r} could not {what}: {reason}"


def _client(server: ServerConfig, log: Any) -> Any:
    from fastmcp.client import Client, transports

    transport: transports.ClientTransport
    if server.command:
        transport = transports.StdioTransport(
            server.command, server.args, server.env, server.cwd, keep_alive=False, log_file=log
        )
    elif server.is_sse:
        transport = transports.SSETransport(server.url, headers=server.headers)
    else:
        transport = transports.StreamableHttpTransport(server.url, headers=server.headers)
    return Client(transport, timeout=_CALL_TIMEOUT, init_timeout=_START_TIMEOUT)


def _is_disconnection(cause: BaseException | None) -> bool:
    """A tool's own failure has no cause, and a JSON-RPC error's cause has a code."""
    if code := getattr(cause, "code", None):
        # Servers use this code for errors of their own too.
        return code == _CONNECTION_CLOSED and "closed" in str(cause).lower()
    return cause is not None


def _unwrapped(content: Any, text: str) -> Any:
    """Python servers wrap what is not an object as `{"result": value}`, but not in the text."""
    if not isinstance(content, dict) or list(content) != ["result"]:
        return content
    with suppress(ValueError, RecursionError):
        if json.loads(text) == content:
            return content
    return content["result"]


def _block_text(block: dict[str, Any]) -> str:
    if block["type"] == "text":
        return str(block["text"])
    return f"[{block['type']}: {block.get('url') or block.get('mime_type') or 'no text'}]"
