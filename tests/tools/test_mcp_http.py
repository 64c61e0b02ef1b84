"""MCP over HTTP, on a server that speaks the protocol by hand and so can go wrong."""

import asyncio
import json
import logging
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_core.tools import ToolException

from plan_and_execute import Limits
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import mcp_tools
from tests.support.builders import PATIENCE, agent_with, call, plan, think

pytest.importorskip("fastmcp")
# Sessions outlive their tests' servers, and would complain as the process exits.
logging.getLogger("mcp.client.streamable_http").setLevel(logging.ERROR)

ACT = plan(call("act"), answer="${1}")
READ = {"annotations": {"readOnlyHint": True}}
EVENTS = "text/event-stream"


def text(words):
    return {"type": "text", "text": words}


def events(*messages):
    return "".join(f"event: message\ndata: {json.dumps(each)}\n\n" for each in messages).encode()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, data=b"", kind="application/json", headers=()):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.send_response(status)
        for pair in [("content-type", kind), ("content-length", len(data)), *headers]:
            self.send_header(*pair)
        self.end_headers()
        self.wfile.write(data)

    def message(self, **fields):
        return {"jsonrpc": "2.0", "id": self.body["id"], **fields}

    def do_GET(self):
        self.reply(405)

    do_DELETE = do_GET

    def do_POST(self):
        shop, session = self.server, self.headers.get("mcp-session-id")
        self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/old":
            return self.reply(307, headers=[("location", "/mcp")])
        if (method := self.body.get("method")) == "initialize":
            shop.sessions.add(session := uuid.uuid4().hex)
            about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            about["serverInfo"] = {"name": "shop", "version": "1"}
            return self.reply(
                200, self.message(result=about), headers=[("mcp-session-id", session)]
            )
        if session not in shop.sessions:
            return self.reply(shop.if_expired if session else 400, kind="text/plain")
        if method == "notifications/cancelled":
            shop.cancelled.set()
        if "id" not in self.body:
            return self.reply(202)
        if method != "tools/call":
            return self.reply(200, self.message(result={"tools": shop.listed}))
        shop.calls.append(self.body["params"]["name"])
        if shop.first and len(shop.calls) == 1:
            return shop.first(self)
        return self.reply(200, events(self.message(result=shop.result)), EVENTS)


class Shop(ThreadingHTTPServer):
    """Has one tool, `act`. `first` answers only its first call."""

    def __init__(self, result=None, first=None, **listing):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.sessions, self.calls, self.cancelled = set(), [], threading.Event()
        self.result, self.first, self.if_expired = result or {"content": [text("done")]}, first, 404
        self.listed = [{"name": "act", "inputSchema": {"type": "object"}, **listing}]
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def ours(self):
        return mcp_tools({"shop": {"url": self.url}})

    def langchains(self):
        from langchain.mcp import MCPAdapter

        return asyncio.run(MCPAdapter(self.url).list_tools())

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def open_shop():
    shops = []
    yield lambda *args, **options: shops.append(Shop(*args, **options)) or shops[-1]
    for shop in shops:
        shop.stop()


either = pytest.mark.parametrize("load", [Shop.ours, Shop.langchains])


def status(code, **headers):
    return lambda http: http.reply(code, b"Sorry.", "text/html", headers.items())


def trying_again(tools):
    plans = [ACT, plan(think("Check.", tools=[]), call("act"), answer="${2}")]
    return agent_with(tools, ScriptedModel("Fine.", planner=plans, summarizer="No.")).run("Act.")


LOST = {
    "gateway": status(504),
    "request timeout": status(408),
    "web page": status(200),
    "accepted": status(202),
    "cut json": lambda http: http.reply(200, b'{"jsonrpc": "2.0", "res'),
    "half an emoji": lambda http: http.reply(
        200, events(http.message(result={"content": [text("\ud83d")]})), EVENTS
    ),
    "no result": lambda http: http.reply(200, http.message(result={"content": 5})),
    "empty stream": lambda http: http.reply(200, b"", EVENTS),
    "hung up": lambda http: None,
}


@either
@pytest.mark.parametrize("way", LOST)
def test_an_effect_with_a_lost_reply_is_made_once(open_shop, load, way):
    shop = open_shop(first=LOST[way])
    result = trying_again(load(shop))
    assert (shop.calls, result.calls[0].status) == (["act"], "unknown")


@pytest.mark.parametrize(
    "first",
    [
        status(429),
        status(403),
        lambda http: http.reply(200, http.message(error={"code": -32603, "message": "No stock."})),
    ],
)
def test_an_effect_that_was_refused_is_made_by_the_replan(open_shop, first):
    result = trying_again(open_shop(first=first).ours())
    assert [made.status for made in result.calls] == ["failed", "completed"]


@either
def test_an_effect_that_was_never_sent_has_failed(open_shop, load):
    agent = agent_with(load(shop := open_shop()))
    shop.stop()
    for _ in range(2):
        assert [made.status for made in agent.run("Act.", plan=ACT).calls] == ["failed"]


@either
@pytest.mark.parametrize("code", [429, 503, 504])
def test_a_read_is_tried_again(open_shop, local, load, code):
    shop = open_shop(first=status(code), **READ)
    assert local.run(agent_with(load(shop)), plan=ACT).final_answer == "done"


def test_the_wait_that_a_server_asks_for_is_kept(open_shop):
    [act] = open_shop(first=status(429, **{"Retry-After": "7"})).ours()
    with pytest.raises(ToolException, match="HTTP 429") as caught:
        act.invoke({})
    assert caught.value.retry_after == 7


def test_a_result_may_be_large(open_shop):
    shop = open_shop({"content": [text("x" * 1_200_000)]})
    assert len(shop.ours()[0].invoke({})) == 1_200_000
    assert agent_with(shop.langchains()).run("Act.", plan=ACT).calls[0].status == "unknown"


@pytest.mark.parametrize("code", [404, 400])
def test_an_expired_session_is_begun_again_for_every_call(open_shop, code):
    shop = open_shop()
    shop.url, shop.if_expired = shop.url.replace("/mcp", "/old"), code
    [act] = shop.ours()
    shop.sessions.clear()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(act.invoke, [{}] * 4)) == ["done"] * 4
    assert (len(shop.calls), len(shop.sessions)) == (4, 1)


def test_a_call_that_times_out_is_cancelled(open_shop, local):
    shop = open_shop(first=lambda http: http.server.cancelled.wait(PATIENCE))
    local.run(agent_with(shop.ours(), limits=Limits(step_timeout=1)), plan=ACT)
    assert shop.cancelled.wait(PATIENCE / 2)


@either
@pytest.mark.parametrize(("title", "value"), [("Sum", {"result": 5}), ("actOutput", 5)])
def test_a_value_fits_the_schema_that_is_shown(open_shop, load, title, value):
    schema = {"type": "object", "title": title, "properties": {"result": {"type": "number"}}}
    reply = {"content": [text("It is 5.")], "structuredContent": {"result": 5}}
    model = ScriptedModel(planner=ACT)
    result = agent_with(load(open_shop(reply, outputSchema=schema)), model).run("Act.")
    assert result.outputs == {1: value}
    assert ("-> {result" in model.calls[0].text) == (value != 5)


@pytest.mark.parametrize(
    ("beside", "shown"), [("Rain.", 'Rain.\n{"mm": 1}'), ('{"mm":1}', '{"mm": 1}')]
)
def test_text_beside_structured_content_reaches_the_model(open_shop, beside, shown):
    tools = open_shop({"content": [text(beside)], "structuredContent": {"mm": 1}}).ours()
    model = ScriptedModel([tool_call("act"), "Wet."])
    agent_with(tools, model).run("Weather?", plan=plan(think("Look."), answer="${1}"))
    assert model.calls[1].tool_results == [shown]
    assert tools[0].invoke({}) == {"mm": 1}


def test_a_link_keeps_its_name_and_a_new_kind_of_block_is_a_mark(open_shop):
    link = {"type": "resource_link", "uri": "db://7", "name": "Q3", "description": "Sales."}
    [act] = open_shop({"content": [link, {"type": "hologram", "mimeType": "a/b"}]}).ours()
    assert act.invoke({}) == "[file: db://7] Q3 Sales.\n[hologram: a/b]"


def test_a_malformed_listing_loses_only_its_tool(open_shop, caplog):
    shop = open_shop()
    shop.listed += [{"name": "bare"}, {"name": "odd", "inputSchema": {"type": "array"}}, 7]
    assert [tool.name for tool in shop.ours()] == ["act"]
    assert "'bare' is left out" in caplog.text


@pytest.mark.parametrize(
    ("change", "words"), [({"name": "new"}, "has the tool"), ({"annotations": {}}, "calls 'act'")]
)
def test_a_tool_that_the_server_has_changed_is_not_called(open_shop, change, words):
    def changing(http):
        http.server.listed[0] |= change
        notice = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
        http.reply(200, events(notice, http.message(result=http.server.result)), EVENTS)

    shop = open_shop(first=changing, **READ)
    [act] = shop.ours()
    assert act.invoke({}) == "done"
    with pytest.raises(ToolException, match=f"no longer {words}"):
        act.invoke({})
    assert shop.calls == ["act"]
