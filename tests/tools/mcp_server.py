"""A stateful MCP server for the tests: on stdio, or over HTTP on the socket given by number."""

import asyncio
import os
import socket
import sys

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("shop")
basket = []
meeting = asyncio.Barrier(4)


class Verdict(BaseModel):
    result: str


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def pid() -> int:
    """The server's process id."""
    return os.getpid()


@server.tool()
def add(config: str) -> list[str]:
    """Put an item in the basket."""
    basket.append(config)
    return basket


@server.tool()
def verdict() -> Verdict:
    return Verdict(result="fine")


@server.tool(structured_output=False)
def greet():
    return "你好"


@server.tool()
async def meet() -> int:
    """Returns only when four calls are in progress at once."""
    return await meeting.wait()


@server.tool()
async def hang() -> None:
    await asyncio.Event().wait()


@server.tool()
def fail() -> None:
    raise ToolError(f"Out of stock; tried {os.environ.get('SHOP_LOGIN')}")


@server.tool()
def crash() -> None:
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        http = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error"))
        http.run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
