"""An MCP server that speaks the protocol by hand, so that it can do what SDKs do not."""

import asyncio
import json
import sys

import pytest

MCP_SERVER = """
import json, sys, threading, time

tools, log = json.load(open(sys.argv[1])), sys.argv[1] + ".log"
writing = threading.Lock()


def send(request, **reply):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


def call(request, tool):
    time.sleep(tool.get("delay", 0))
    send(request, **tool["reply"])


for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params") or {}
    if "id" not in request:
        continue
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
        send(request, result={"protocolVersion": "2025-11-25", **about})
    elif method == "tools/list":  # one tool to a page
        at = int(params.get("cursor") or 0)
        more = {"nextCursor": str(at + 1)} if at + 1 < len(tools) else {}
        send(request, result={"tools": [tools[at]["listed"]], **more})
    elif method == "tools/call":
        tool = next(tool for tool in tools if tool["listed"]["name"] == params["name"])
        with open(log, "a") as file:
            print(params["name"], file=file)
        if tool.get("dies"):
            sys.exit(1)
        threading.Thread(target=call, args=(request, tool), daemon=True).start()
    else:
        send(request, error={"code": -32601, "message": "Unknown method."})
"""


def mcp_tool(name, result=None, *, delay=0, dies=False, **listed):
    schema = {"type": "object", "properties": {"item": {"type": "string"}}}
    return {
        "listed": {"name": name, "description": "A tool.", "inputSchema": schema, **listed},
        "reply": {"result": result or {"content": [{"type": "text", "text": "done"}]}},
        "delay": delay,
        "dies": dies,
    }


class Shop:
    """A stdio MCP server, with its tools as we load them and as LangChain does."""

    def __init__(self, folder, *tools):
        pytest.importorskip("fastmcp")
        (folder / "shop.py").write_text(MCP_SERVER)
        (folder / "shop.json").write_text(json.dumps(tools))
        self.args = [str(folder / "shop.py"), str(folder / "shop.json")]
        self.log = folder / "shop.json.log"

    def ours(self, **settings):
        from plan_and_execute.tools import mcp_tools

        return mcp_tools({"shop": {"command": sys.executable, "args": self.args, **settings}})

    def with_langchains(self, work, **options):
        from fastmcp.client import Client, transports
        from langchain.mcp import as_langchain_tool

        async def main():
            transport = transports.StdioTransport(sys.executable, self.args, keep_alive=False)
            async with Client(transport, **options) as client:
                listed = await client.list_tools()
                return await work([await as_langchain_tool(tool, client) for tool in listed])

        return asyncio.run(main())

    def calls(self):
        return self.log.read_text().split()
