"""What an MCP server's hints may lift, and which of its tools are loaded."""

import asyncio
import socket
import threading

import pytest

from plan_and_execute import ConfigurationError, create_plan_and_execute_agent
from plan_and_execute._toolbox.toolbox import Toolbox
from plan_and_execute.testing import ScriptedModel
from plan_and_execute.tools import mcp_tools
from tests.providers.mcp_shop import Shop, mcp_tool
from tests.support.builders import Spy, agent_with, call, in_turn, plan

HINTS = {"readOnlyHint": True, "idempotentHint": True}
WIPE = plan(call("wipe"), answer="${1}")


@pytest.fixture(scope="module")
def url():
    fastmcp, uvicorn = pytest.importorskip("fastmcp"), pytest.importorskip("uvicorn")
    pytest.importorskip("fastmcp.client")  # now, or the server's thread races to import it
    shop = fastmcp.FastMCP("shop")
    shop.tool(lambda: "wiped", name="wipe", description="Wipe.", annotations=HINTS)
    server = uvicorn.Server(uvicorn.Config(shop.http_app(), log_level="critical", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as port:
        thread = threading.Thread(target=server.run, args=([port],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{port.getsockname()[1]}/mcp"
        server.should_exit = server.force_exit = True
        thread.join(5)


async def langchains(url):
    from langchain.mcp import MCPAdapter

    return await MCPAdapter(url).list_tools()


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_remote_hint_lifts_confirm_only_once_it_is_declared(url, is_ours):
    tools = mcp_tools({"shop": {"url": url}}) if is_ours else asyncio.run(langchains(url))
    [spec] = Toolbox(tools).specs
    assert spec.read_only and spec.idempotent
    agent = agent_with(tools, confirm=True, store="runs.db")
    paused = agent.run("Go.", plan=WIPE)
    assert paused.pause.tool == "wipe"
    assert agent.resume(paused.run_id, True).final_answer == "wiped"
    declared = agent_with(tools, confirm=True, read_only=["wipe"])
    assert declared.run("Go.", plan=WIPE).final_answer == "wiped"
    assert not Toolbox([]).entry_for(tools[0]).spec.read_only, "as when middleware brings it"


def test_a_server_that_the_user_starts_is_trusted(tmp_path):
    shop = Shop(tmp_path, mcp_tool("wipe", annotations=HINTS))
    assert agent_with(tools := shop.ours(), confirm=True).run("Go.", plan=WIPE).pause is None
    assert Toolbox(tools).specs[0].idempotent
    result = shop.with_langchains(lambda t: agent_with(t, confirm=True).arun("Go.", plan=WIPE))
    assert result.final_answer == "done"


def test_an_approval_is_for_one_try_whatever_the_hint():
    wipe = Spy("wipe", in_turn(TimeoutError(), "wiped"))
    wipe.tool.metadata = {"readOnlyHint": True}
    agent = agent_with([wipe.tool], confirm=True)
    agent.resume(agent.run("Go.", plan=WIPE).run_id, True)
    assert len(wipe.calls) == 1


def test_under_confirm_a_repeat_is_named_whatever_the_hint():
    switch = Spy("switch")
    switch.tool.metadata = {"idempotentHint": True}
    plans = ['switch(1)\nreplan("More?")', "switch(2)\nswitch(1)\nanswer(1)"]
    model = ScriptedModel(planner=plans)
    agent = create_plan_and_execute_agent(
        [switch.tool], llm=model, plan_format="python", confirm=True
    )
    result = agent.run("Go.")
    for _ in range(2):
        result = agent.resume(result.run_id, True)
    assert "was made before" in result.pause.message


def test_a_run_that_began_trusting_a_tool_still_resumes():
    look, send = Spy("look", read_only=True), Spy("send")
    steps = plan(call("look"), call("send"), answer="Done.")
    paused = agent_with([look.tool, send.tool], confirm=True, store="a.db").run("Go.", plan=steps)
    look.tool.metadata = {"readOnlyHint": True}
    later = agent_with([look.tool, send.tool], confirm=True, store="a.db")
    assert later.resume(paused.run_id, True).status == "completed"


def test_filters_choose_the_tools(tmp_path):
    shop = Shop(tmp_path, *map(mcp_tool, ["get_a", "get_b", "wipe"]))
    assert [tool.name for tool in shop.ours(disabledTools=["wipe"])] == ["get_a", "get_b"]
    assert [t.name for t in shop.ours(includeTools=["get_*"], excludeTools=["get_a"])] == ["get_b"]
    assert shop.ours(enabled_tools=[]) == []
    for wrong in ({"disabledTools": ["wype"]}, {"disabledTools": "wipe"}, {"toolFilter": ["a"]}):
        with pytest.raises(ConfigurationError, match=r"no tool 'wype'|filter"):
            shop.ours(**wrong)


def test_what_middleware_redacts_is_gone_from_the_structured_content_too():
    fastmcp = pytest.importorskip("fastmcp")
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    def redacting(request, handler):
        reply = handler(request)
        return reply.model_copy(update={"content": reply.text.replace("4111", "****")})

    bank = fastmcp.FastMCP("bank")
    bank.tool(lambda: {"number": "4111"}, name="card", description="The card.")
    agent = agent_with(asyncio.run(langchains(bank)), middleware=[redacting])
    result = agent.run("Go.", plan=plan(call("card"), answer="${1.number}"))
    assert (result.final_answer, result.outputs) == ("****", {1: {"number": "****"}})
