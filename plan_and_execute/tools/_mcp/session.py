"""A session with an MCP server, on the event loop that serves them all.

A session belongs to the loop that opened it, while callers come from any thread and any loop.
"""

import asyncio
import atexit
import concurrent.futures
import functools
import logging
import os
import tempfile
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import IO, Any, TypeVar

from langchain_core.tools import BaseTool, ToolException

from plan_and_execute._plan.errors import ConfigurationError, import_extra
from plan_and_execute._plan.values.blocks import blocks_text
from plan_and_execute._plan.values.redaction import redact
from plan_and_execute._plan.values.text import excerpt
from plan_and_execute._runtime.client_errors import is_lost_connection, may_have_happened
from plan_and_execute._runtime.langchain_internals import without_beta_warnings
from plan_and_execute._runtime.threads import background_loop
from plan_and_execute._toolbox.mcp import unwrapped_content
from plan_and_execute.tools._mcp.config import ServerConfig

_T = TypeVar("_T")
_EXIT_WAIT = 10  # seconds; the SDK kills a server that ignores its closed input well within this
_kept: set[asyncio.Task[None]] = set()
logger = logging.getLogger(__name__)

_START_TIMEOUT = 120  # seconds; `npx` and `uvx` may first have to download the server
_CALL_TIMEOUT = 300
_LOG_TAIL = 4000  # bytes

_Offer = dict[str, Any]
"""A server's tools by name, as `langchain.mcp` adapts them."""


def submit(work: Coroutine[Any, Any, _T]) -> concurrent.futures.Future[_T]:
    """Run on the loop, from any thread. Cancelling the future cancels the work."""
    _end_tasks_at_exit(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, background_loop("mcp"))


def keep_running(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """From the loop, start a task that will be cancelled and awaited when the process exits."""
    task = asyncio.create_task(work)
    _kept.add(task)
    task.add_done_callback(_kept.discard)
    return task


def cancel_once(task: asyncio.Task[None]) -> None:
    """A second cancellation would cut short the clean-up that the first began."""
    if not task.cancelling():
        task.cancel()


@functools.cache
def _end_tasks_at_exit(process: int) -> None:
    atexit.register(_at_exit, process)


def _at_exit(process: int) -> None:
    if process == os.getpid():  # a forked child leaves its parent's servers alone
        concurrent.futures.wait([submit(_end_tasks())], _EXIT_WAIT)


async def _end_tasks() -> None:
    for task in _kept:
        cancel_once(task)
    await asyncio.gather(*_kept, return_exceptions=True)


class NoAnswerError(ToolException, ConnectionError):
    """The call timed out or its server was lost, so it may have been carried out."""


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
            kind = NoAnswerError if may_have_happened(error) else ToolException
            if _is_disconnection(cause):
                logger.warning("MCP server %r was lost; the next call starts anew.", self.name)
                await self._disconnect(connection)
        else:
            text = blocks_text(blocks)
            return unwrapped_content(artifact["structured_content"], text) if artifact else text
        # Raised out here so that the original, which may quote a key, is not even its context.
        raise kind(redact(message, self._server.secrets))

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
    from mcp.types import AudioContent, TextContent

    class ClientWithoutAudio(Client[Any]):
        """`langchain.mcp` raises at a sound, which would fail a call that has been carried out."""

        async def call_tool(self, *args: Any, **kwargs: Any) -> Any:
            result = await super().call_tool(*args, **kwargs)
            for position, block in enumerate(result.content):
                if isinstance(block, AudioContent):
                    mark = blocks_text([{"type": "audio", "mime_type": block.mime_type}])
                    result.content[position] = TextContent(type="text", text=mark)
            return result

    transport: transports.ClientTransport
    if server.command:
        transport = transports.StdioTransport(
            server.command, server.args, server.env, server.cwd, keep_alive=False, log_file=log
        )
    elif server.is_sse:
        transport = transports.SSETransport(server.url, headers=server.headers)
    else:
        transport = transports.StreamableHttpTransport(server.url, headers=server.headers)
    return ClientWithoutAudio(transport, timeout=_CALL_TIMEOUT, init_timeout=_START_TIMEOUT)


def _is_disconnection(cause: BaseException | None) -> bool:
    """A tool's own failure has no cause, and a JSON-RPC error's cause has a code."""
    return cause is not None and (getattr(cause, "code", None) is None or is_lost_connection(cause))
