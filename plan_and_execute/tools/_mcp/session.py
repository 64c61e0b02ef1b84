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
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from langchain_core.tools import BaseTool, ToolException

from plan_and_execute._engine.jobs import ToolResult
from plan_and_execute._plan.errors import ConfigurationError, import_extra
from plan_and_execute._plan.values.classes import is_one_of
from plan_and_execute._plan.values.redaction import redact
from plan_and_execute._plan.values.text import excerpt
from plan_and_execute._runtime.client_errors import (
    NotMadeError,
    causes,
    is_lost_connection,
    may_have_happened,
    retry_after,
)
from plan_and_execute._runtime.langchain_internals import without_beta_warnings
from plan_and_execute._runtime.threads import background_loop
from plan_and_execute._toolbox.mcp import hints_of, read_reply
from plan_and_execute.tools._mcp.config import ServerConfig

_T = TypeVar("_T")
_EXIT_WAIT = 10  # seconds; the SDK kills a server that ignores its closed input well within this
_START_TIMEOUT = 120  # seconds; `npx` and `uvx` may first have to download the server
_CALL_TIMEOUT = 300
_LOG_TAIL = 4000  # bytes

logger = logging.getLogger(__name__)
_kept: set[asyncio.Task[None]] = set()
"""The connections, which are cancelled and awaited when the process exits."""


def submit(work: Coroutine[Any, Any, _T]) -> concurrent.futures.Future[_T]:
    """Run on the loop, from any thread. Cancelling the future cancels the work."""
    _end_tasks_at_exit(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, background_loop("mcp"))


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
    """The call timed out, or its server or its reply was lost, so it may have been carried out."""


class TurnedAwayError(ToolException, NotMadeError):
    """The call was not carried out, and may work later."""

    is_retryable = True
    retry_after: float | None = None


class _ExpiredError(ToolException):
    """The server has forgotten the session, so the call was not carried out."""


@dataclass
class _Session:
    client: Any
    tools: dict[str, Any] | None = None
    """By name, as `langchain.mcp` adapts them. `None` if the server has yet to be asked."""


class ServerConnection:
    """The connection to one MCP server.

    Its public methods may be called from any thread; the rest run on the shared loop.
    """

    def __init__(self, server: ServerConfig) -> None:
        with without_beta_warnings():
            self._adapter = import_extra("langchain.mcp", "mcp")
        self._clients = import_extra("plan_and_execute.tools._mcp.client", "mcp")
        self.name = server.name
        self._server = server
        self._hints: dict[str, dict[str, bool]] = {}  # as they were when the tools were loaded
        self._connection: asyncio.Task[None] | None = None
        self._session: asyncio.Future[_Session | str]  # or why there is none

    def start(self) -> Future[list[BaseTool]]:
        """Connect, and list the server's tools, which can only be called through `call`."""
        return submit(self._list())

    def call(self, name: str, arguments: dict[str, Any]) -> Future[ToolResult]:
        """The tool's result, or `ToolException`."""
        return submit(self._call(name, arguments))

    def close(self) -> None:
        """Stop the server, without waiting for it."""
        submit(self._close())

    async def _close(self) -> None:
        self._disconnect(self._connection)

    async def _list(self) -> list[BaseTool]:
        try:
            tools, _ = await self._tools()
        except TurnedAwayError as error:
            raise ConfigurationError(str(error)) from None
        self._hints = {name: hints_of(tool) for name, tool in tools.items()}
        return list(tools.values())

    async def _call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        with suppress(_ExpiredError):
            return await self._send(name, arguments)
        return await self._send(name, arguments)

    async def _send(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        tools, connection = await self._tools()
        if (tool := tools.get(name)) is None:
            raise ToolException(f"MCP server {self.name!r} no longer has the tool {name!r}.")
        for hint, holds in hints_of(tool).items():
            if self._hints[name][hint] and not holds:  # plans rely on it
                raise ToolException(f"MCP server {self.name!r} no longer calls {name!r} {hint}.")
        self._clients.deliveries.set(posted := list[Any]())
        try:
            reply = await tool.coroutine(**arguments)
        except Exception as error:
            failure = _failure(error, posted[-1] if posted else None, self._server.secrets)
            if isinstance(failure, _ExpiredError) or is_lost_connection(error.__cause__ or error):
                self._disconnect(connection, is_lost=True)
        else:
            return read_reply(tool, *reply)
        # Raised out here so that the original, which may quote a key, is not even its context.
        raise failure

    async def _tools(self) -> tuple[dict[str, Any], asyncio.Task[None]]:
        """The server's present tools, and their connection. Raises `TurnedAwayError`."""
        session, connection = await self._connect()
        if not self._clients.is_open(session.client):
            self._disconnect(connection, is_lost=True)
            session, connection = await self._connect()
        try:
            return session.tools or await self._list_anew(session), connection
        except Exception as error:
            self._disconnect(connection, is_lost=True)
            why = redact(str(error), self._server.secrets)
        raise TurnedAwayError(f"MCP server {self.name!r} did not list its tools: {why}")

    async def _list_anew(self, session: _Session) -> dict[str, Any]:
        client, adapt = session.client, self._adapter.as_langchain_tool
        session.tools = {tool.name: await adapt(tool, client) for tool in await client.list_tools()}
        return session.tools

    async def _connect(self) -> tuple[_Session, asyncio.Task[None]]:
        if self._connection is None or self._connection.done():
            self._session = asyncio.get_running_loop().create_future()
            self._connection = asyncio.create_task(self._stay_connected(self._session))
            _kept.add(self._connection)
            self._connection.add_done_callback(_kept.discard)
        connection = self._connection
        if isinstance(session := await asyncio.shield(self._session), str):
            raise TurnedAwayError(session)
        return session, connection

    def _disconnect(self, connection: asyncio.Task[None] | None, *, is_lost: bool = False) -> None:
        """Calls that are under way keep its client open until they end."""
        if connection is not None:
            cancel_once(connection)
        if connection is self._connection:
            self._connection = None
            if is_lost:
                logger.warning("The session with MCP server %r was lost.", self.name)

    async def _stay_connected(self, ready: asyncio.Future[_Session | str]) -> None:
        def forget_tools() -> None:
            session.tools = None

        # The server's stderr goes to a file: a notebook's own has no descriptor to hand down.
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log:
            try:
                timeouts = {"timeout": _CALL_TIMEOUT, "init_timeout": _START_TIMEOUT}
                client = self._clients.new_client(self._server, log, forget_tools, **timeouts)
                session = _Session(client)
                async with client:
                    await self._list_anew(session)
                    ready.set_result(session)
                    await asyncio.Event().wait()
            except Exception as error:
                if not ready.done():
                    ready.set_result(self._why_not_started(error, log))
            finally:
                ready.cancel()

    def _why_not_started(self, error: Exception, log: IO[str]) -> str:
        log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
        last_words = " ".join(log.read().strip().splitlines()[-3:])
        what = f"be started with {self._server.command!r}" if self._server.command else "be reached"
        reason = str(error) or type(error).__name__
        if last_words:
            reason += f". It wrote: {last_words}"
        reason = excerpt(redact(reason, self._server.secrets), 600)
        return f"MCP server {self.name!r} could not {what}: {reason}"


def _failure(error: Exception, delivery: Any, secrets: list[str]) -> ToolException:
    """What a call's error means, given its HTTP response, or the reason that it had none."""
    message, cause = str(error), error.__cause__
    if getattr(cause, "code", None) is not None:
        message += f" {cause}"
    status = getattr(delivery, "status_code", 200)
    message = redact(message + (f" (HTTP {status})" if status >= 400 else ""), secrets)
    if status in (400, 404) and "mcp-session-id" in delivery.request.headers:
        return _ExpiredError(message)  # MCP asks for 404, and many servers give 400
    if status in (425, 429, 503) or is_one_of(delivery, ["ConnectError", "ConnectTimeout"]):
        busy = TurnedAwayError(message)
        busy.retry_after = retry_after(delivery)
        return busy
    if 400 <= status < 500 and status != 408:
        return ToolException(message)
    # One call that cannot connect ends the session, and gives its error to those under way.
    is_lost = status == 408 or status > 500 or any(map(is_lost_connection, causes(error)))
    return NoAnswerError(message) if is_lost or may_have_happened(error) else ToolException(message)
