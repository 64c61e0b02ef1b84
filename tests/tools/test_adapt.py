import asyncio
import json
from typing import Annotated

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.tools import BaseTool, InjectedToolArg, Tool, ToolException, tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from plan_and_execute import ConfigurationError, Done
from plan_and_execute._toolbox.toolbox import Toolbox
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import adapt
from tests.providers.mcp_shop import Shop, mcp_tool
from tests.support.builders import Spy, agent_with, call, in_turn, plan, think

MOVE = plan(call("move", x="a"), answer="${1}")


@wrap_tool_call
def passing(request, handler):
    return handler(request)


def is_error(text):
    return text.startswith("Error")


def plain(item: str) -> str:
    return json.dumps({"item": item})


async def only_async(item: str) -> str:
    return plain(item)


class Subclass(BaseTool):
    name: str = "subclass"
    description: str = "A subclass."

    def _run(self, item: str):
        return plain(item)


@tool(response_format="content_and_artifact")
def with_artifact(item: str):
    """Has an artifact."""
    return f"Looked for {item}.", plain(item)


@tool
def injected(item: str, user: Annotated[str, InjectedToolArg], runtime: ToolRuntime):
    """Has injected arguments."""
    assert (user, bool(runtime.tool_call_id)) == ("ann", True)
    return plain(item)


KINDS = {
    "function": plain,
    "async": only_async,
    "subclass": Subclass(),
    "single": Tool("single", plain, "One string."),
    "artifact": with_artifact,
    "injected": injected,
}


@pytest.mark.parametrize("middleware", [[], [passing]])
@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_tool(local, kind, middleware):
    before = dict(vars(KINDS[kind]))
    find = adapt(KINDS[kind], name="find", parse=json.loads, fails_if=lambda text: "bad" in text)
    steps = plan(call("find", item="rose"), call("find", item="bad"))
    result = local.run(
        agent_with([find], middleware=middleware), plan=steps, inputs={"user": "ann"}
    )
    assert result.outputs == {1: {"item": "rose"}}
    assert [made.status for made in result.calls] == ["completed", "failed"]
    assert vars(KINDS[kind]) == before


def test_mcp_tools(tmp_path):
    reply = {"content": [{"type": "text", "text": "12"}]}
    shop = Shop(tmp_path, mcp_tool("count", reply, annotations={"readOnlyHint": True}))

    async def run(tools):
        total = adapt(tools[0], name="total", parse=int, read_only=False)
        assert [spec.read_only for spec in Toolbox([total, *tools]).specs] == [False, True]
        return (await agent_with([total]).arun("Go.", plan=plan(call("total")))).outputs

    assert asyncio.run(run(shop.ours())) == shop.with_langchains(run) == {1: 12}


def test_what_is_declared_is_shown():
    original = tool(plain, description="Old.")
    convert_to_openai_tool(original)
    new = adapt(original, name="b", description="New.", returns=list[int], idempotent=True)
    spec = Toolbox([new]).specs[0]
    assert (spec.returns, spec.idempotent, spec.read_only) == ("list[int]", True, False)
    shown = convert_to_openai_tool(new)["function"]
    assert (shown["name"], shown["description"]) == ("b", "New.")
    others = [adapt(new, name="c"), adapt(plain, parse=json.loads), adapt(new, parse=float)]
    assert [spec.returns for spec in Toolbox(others).specs] == ["list[int]", None, "number"]


def test_adaptations_apply_in_turn_and_may_be_async():
    async def is_refused(reply):
        return reply["item"] == "bad"

    parsed = adapt(plain, parse=json.loads)
    checked = adapt(parsed, fails_if=is_refused, name="checked")
    assert [e.spec.has_fails_if for e in Toolbox([parsed, checked]).entries.values()] == [0, 1]
    assert checked.invoke({"item": "a"}) == asyncio.run(checked.ainvoke("a")) == {"item": "a"}
    with pytest.raises(ToolException, match="bad"):
        checked.invoke({"item": "bad"})
    asked = {"type": "tool_call", "name": "checked", "args": {"item": "bad"}, "id": "1"}
    assert checked.invoke(asked).status == "error"


@pytest.mark.parametrize("middleware", [[], [passing]])
def test_retry_makes_a_failed_call_again(middleware):
    move = Spy("move", in_turn("Error: timed out", "Moved."))
    agent = agent_with([adapt(move.tool, fails_if=is_error)], store="a.db", middleware=middleware)
    failed = agent.run("Move.", plan=MOVE)
    assert "Error: timed out" in failed.error
    assert (agent.retry(failed.run_id).final_answer, move.calls) == ("Moved.", ["a", "a"])


def replanning(*tools, **options):
    again = plan(call("mend"), call("move", x="a"), answer="Moved.")
    model = ScriptedModel(["yes"], planner=[MOVE, again], summarizer="No.")
    return agent_with([*tools, Spy("mend", read_only=True).tool], model, **options)


def test_so_does_a_replan():
    move = Spy("move", in_turn("Error: no folder", "Moved."))
    result = replanning(adapt(move.tool, fails_if=is_error)).run("Move.")
    assert (result.status, move.calls) == ("completed", ["a", "a"])


@pytest.mark.parametrize("hook", ["parse", "fails_if"])
def test_a_hook_that_raises_leads_to_no_repeat(hook):
    move = Spy("move", "Moved.")
    agent = replanning(adapt(move.tool, **{hook: json.loads}), store="a.db")
    result = agent.run("Move.")
    result = result if result.pause else agent.retry(result.run_id)
    assert result.pause.kind == "unknown" and "Moved." in result.pause.message
    assert agent.resume(result.run_id, Done("Moved.")).status == "completed"
    assert move.calls == ["a"]


def test_code_can_catch_a_failure_but_not_an_unknown_outcome():
    move = Spy("move", in_turn("Error: busy", "Moved.", "Moved again."))
    tools = [adapt(move.tool, fails_if=is_error, parse=json.loads)]
    code = "for _ in range(3):\n    try:\n        move('a')\n    except Exception:\n        pass"
    result = agent_with(tools).run("Move.", plan=plan({"code": code}, answer="Moved."))
    assert [made.status for made in result.calls] == ["failed", "unknown"]
    assert result.status != "completed"


def test_a_steps_model_reads_the_content_beside_an_artifact():
    find = adapt(with_artifact, name="find", parse=json.loads, fails_if=lambda text: "bad" in text)
    model = ScriptedModel([tool_call("find", item="bad"), tool_call("find", item="a"), "Done."])
    agent_with([find], model).run("Go.", plan=plan(think("Find."), answer="${1}"))
    assert model.calls[-1].tool_results == ["Error: Looked for bad.", "Looked for a."]


@pytest.mark.parametrize("wrong", [{"read_only": "no"}, {"fails_if": "Error"}, {"name": 5}])
def test_a_wrong_argument_is_refused(wrong):
    with pytest.raises(ConfigurationError, match=next(iter(wrong))):
        adapt(plain, **wrong)
