"""MCP tools, as we load them and as LangChain does."""

import pytest

from plan_and_execute import Executor, Limits, PlanAndExecuteAgent, create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.providers.agents import price, tool_step
from tests.providers.mcp_shop import Shop, mcp_tool
from tests.providers.mocks import Chat
from tests.support.builders import agent_with, call, plan, think
from tests.support.server import Say

PRICED = {
    "content": [{"type": "text", "text": '{"rmb_each": 12.5}'}],
    "structuredContent": {"rmb_each": 12.5},
}


PRICE_SCHEMA = {"type": "object", "properties": {"rmb_each": {"type": "number"}}}


@pytest.fixture(params=["ours", "langchain's"])
def run_with(request):
    """Runs the agent that `build` makes of a shop's tools."""

    def run(shop, build, **options):
        if request.param == "ours":
            return build(shop.ours()).run("The task.", **options)
        return shop.with_langchains(lambda tools: build(tools).arun("The task.", **options))

    return run


def test_the_hint_and_the_output_schema_reach_the_planner(tmp_path, run_with):
    hinted = {"annotations": {"readOnlyHint": True}, "outputSchema": PRICE_SCHEMA}
    shop = Shop(tmp_path, mcp_tool("quote", PRICED, **hinted), mcp_tool("order"))
    model = ScriptedModel(planner=plan(call("quote"), answer="${1.rmb_each}"))
    result = run_with(shop, lambda tools: agent_with(tools, model))
    reads, _, effects = model.calls[0].text.partition("Read-only tools:")[2].partition("Tools (")
    assert result.final_answer == "12.5" and "rmb_each" in reads
    assert "order(" in effects and "structured_content" not in effects


def test_a_wrapped_result_and_its_schema_are_unwrapped_alike(tmp_path, run_with):
    names = {"type": "array", "items": {"type": "string"}}
    schema = {"type": "object", "properties": {"result": names}, "x-fastmcp-wrap-result": True}
    reply = {"content": [{"type": "text", "text": "a"}], "structuredContent": {"result": ["a"]}}
    shop = Shop(tmp_path, mcp_tool("names", reply, outputSchema=schema))
    model = ScriptedModel(planner=plan(call("names"), answer="Done."))
    assert run_with(shop, lambda tools: agent_with(tools, model)).outputs == {1: ["a"]}
    assert "-> list[str]" in model.calls[0].text


def replanning(tools):
    """A planner that orders, and after a failure orders again with one more step."""
    order = call("order", item="rose")
    plans = [plan(order, answer="Done."), plan(order, call("price", item="rose"), answer="Done.")]
    return agent_with([*tools, price], ScriptedModel(planner=plans, summarizer="No."))


def test_an_effect_whose_server_is_lost_is_not_repeated(tmp_path, run_with):
    shop = Shop(tmp_path, mcp_tool("order", dies=True))
    result = run_with(shop, replanning)
    assert (shop.calls(), [made.status for made in result.calls]) == (["order"], ["unknown"])


def test_nor_is_one_whose_result_does_not_fit_its_schema(tmp_path, run_with):
    reply = {**PRICED, "structuredContent": {"rmb_each": "free"}}
    shop = Shop(tmp_path, mcp_tool("order", reply, outputSchema=PRICE_SCHEMA))
    run_with(shop, replanning)
    assert shop.calls() == ["order"]


def test_a_link_reaches_a_model_as_a_mark(tmp_path, run_with):
    link = {"type": "resource_link", "uri": "file:///b.txt", "name": "b"}
    model = ScriptedModel([tool_call("find"), "Found."])
    shop = Shop(tmp_path, mcp_tool("find", {"content": [link]}))
    run_with(shop, lambda tools: agent_with(tools, model), plan=plan(think("Go"), answer="${1}"))
    assert model.calls[1].messages[-1].content == "[file: file:///b.txt]"


def test_nor_is_one_that_times_out(tmp_path, monkeypatch):
    shop = Shop(tmp_path, mcp_tool("order", delay=60))
    monkeypatch.setattr("plan_and_execute.tools._mcp.session._CALL_TIMEOUT", 1)
    ours = replanning(shop.ours()).run("t")
    theirs = shop.with_langchains(lambda t: replanning(t).arun("t"), timeout=1, init_timeout=60)
    assert [made.status for made in [*ours.calls, *theirs.calls]] == ["unknown"] * 2


def test_a_read_whose_server_is_lost_is_tried_again(tmp_path):
    shop = Shop(tmp_path, mcp_tool("quote", dies=True, annotations={"readOnlyHint": True}))
    agent_with(shop.ours(), limits=Limits(retries=1)).run("t", plan=tool_step("quote"))
    assert shop.calls() == ["quote"] * 2


def test_a_picture_is_a_mark_and_an_error_is_a_failure(tmp_path, run_with):
    blocks = [
        {"type": "text", "text": "a"},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
    ]
    error = {"content": [{"type": "text", "text": "No stock."}], "isError": True}
    shop = Shop(tmp_path, mcp_tool("photo", {"content": blocks}), mcp_tool("broken", error))
    result = run_with(shop, agent_with, plan=plan(call("photo"), call("broken")))
    assert result.outputs == {1: "a\n[image: image/png]"} and "No stock." in result.error
    assert result.calls[1].status == "failed"


def test_mcp_audio_is_a_mark(tmp_path):
    blocks = [
        {"type": "text", "text": "Sent."},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
    ]
    tools = Shop(tmp_path, mcp_tool("speak", {"content": blocks})).ours()
    result = PlanAndExecuteAgent(None, Executor(None, tools)).run("t", plan=tool_step("speak"))
    assert (result.status, result.final_answer) == ("completed", "Sent.\n[audio: audio/wav]")


def run_beside(serve, tmp_path, schema):
    """One tool's unusual schema must not stop a run that does not use it."""
    tools = Shop(tmp_path, mcp_tool("odd", inputSchema=schema), mcp_tool("plain")).ours()
    plan = Say('{"steps": [{"tool": "plain", "args": {}}], "answer": "${1}"}')
    return create_plan_and_execute_agent(tools, llm=serve(Chat, plan).model()).run("Do the task.")


def test_mcp_schema_with_an_anchor(serve, tmp_path):
    schema = {
        "type": "object",
        "properties": {"when": {"$ref": "#day"}},
        "$defs": {"day": {"$anchor": "day", "type": "string"}},
    }
    assert run_beside(serve, tmp_path, schema).final_answer == "done"


def test_mcp_tool_can_be_called_with_a_pattern_property(tmp_path):
    labels = {
        "type": "object",
        "properties": {"name": {"type": "string"}},
        "patternProperties": {"^x-": {"type": "string"}},
    }
    schema = {"type": "object", "properties": {"labels": labels}}
    tools = Shop(tmp_path, mcp_tool("tag", inputSchema=schema)).ours()
    plan = tool_step("tag", labels={"name": "a", "x-team": "b"})
    assert PlanAndExecuteAgent(None, Executor(None, tools)).run("t", plan=plan).error is None
