"""FastMCP's client, made to lose less: of a server's replies, and of what became of a call."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import httpx2
from fastmcp.client import Client, transports
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from plan_and_execute._plan.values.blocks import blocks_text
from plan_and_execute.tools._mcp.config import ServerConfig

logger = logging.getLogger(__name__)

deliveries: ContextVar[list[Any]] = ContextVar("deliveries")
"""For each time that this task's tool call was posted: the response, or why none came."""


def new_client(
    server: ServerConfig, log: Any, on_new_tools: Callable[[], None], **timeouts: Any
) -> Client[Any]:
    """A client that is not yet connected. A server's standard error goes to the file `log`."""

    async def listen(message: Any) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            on_new_tools()

    transport: transports.ClientTransport
    http: dict[str, Any] = {"headers": server.headers, "httpx_client_factory": _NotingDeliveries}
    if server.command:
        transport = transports.StdioTransport(
            server.command, server.args, server.env, server.cwd, keep_alive=False, log_file=log
        )
    elif server.is_sse:
        transport = transports.SSETransport(server.url, **http)
    else:
        transport = transports.StreamableHttpTransport(server.url, max_sse_event_size=None, **http)
    client = Client(transport, message_handler=listen, **timeouts)
    client._session_kwargs["middleware"] = [_made_readable]  # type: ignore[typeddict-unknown-key]
    return client


def is_open(client: Client[Any]) -> bool:
    """Whether a call could be sent. `is_connected` stays true after a server has exited."""
    return client.is_connected() and not getattr(client.session._dispatcher, "_closed", False)


class _NotingDeliveries(httpx2.AsyncClient):
    """The SDK's errors have no HTTP status, and do not say whether the call was sent."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        noted = deliveries.get([]) if b'"method":"tools/call"' in await request.aread() else []
        try:
            noted.append(await super().send(request, **options))
        except httpx2.RequestError as error:
            noted.append(error)
            raise
        return noted[-1]  # type: ignore[no-any-return]


async def _made_readable(message: Any, send: Any) -> Any:
    """The SDK and `langchain.mcp` would refuse a whole reply for one part of it."""
    reply = await send(message)
    if message.method == "tools/list" and isinstance(tools := reply.get("tools"), list):
        version = message.context.protocol_version
        reply["tools"] = [tool for tool in tools if _is_well_formed(tool, reply, version)]
    if message.method == "tools/call" and isinstance(blocks := reply.get("content"), list):
        reply["content"] = [_as_readable(block) for block in blocks]
    return reply


def _is_well_formed(tool: Any, page: dict[str, Any], version: str) -> bool:
    try:
        validate_server_result("tools/list", version, {**page, "tools": [tool]})
    except ValidationError as error:
        name = tool.get("name") if isinstance(tool, dict) else tool
        logger.warning("The MCP tool %r is left out, as its listing is malformed: %s", name, error)
        return False
    return True


def _as_readable(block: Any) -> Any:
    """A link, a sound or a block of an unknown kind as a mark, with what the server calls it."""
    match block:
        case {"type": "text" | "image" | "resource"}:
            return block
        case {"type": "resource_link", "uri": str(uri)}:
            about = (str(block.get(key) or "") for key in ("name", "title", "description"))
            mark = blocks_text([{"type": "file", "url": uri}])
            return {"type": "text", "text": " ".join([mark, *(a for a in about if a not in uri)])}
        case {"type": str(kind)}:
            mark = blocks_text([{"type": kind, "mime_type": block.get("mimeType")}])
            return {"type": "text", "text": mark}
    return block
