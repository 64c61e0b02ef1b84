"""Tools and models as people have them."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents.middleware import AgentMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.language_models import (
    BaseChatModel,
    FakeListChatModel,
    FakeListLLM,
    GenericFakeChatModel,
)
from langchain_core.messages import ToolMessage
from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from pydantic import BaseModel

from plan_and_execute import (
    ConfigurationError,
    Executor,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    Step,
    create_plan_and_execute_agent,
)
from plan_and_execute._plan.arguments import shape_problems
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, meeting, plan, think
from tests.support.openai_mock import Status, openai_mock


class Quote(BaseModel):
    price: int


class Table:
    """Like a DataFrame: no JSON form."""


def plain(q: str) -> Quote:
    return Quote(price=len(q))


async def async_only(q: str) -> Quote:
    await asyncio.sleep(0)
    return plain(q)


@tool(response_format="content_and_artifact")
def with_artifact(q: str) -> tuple[str, Quote]:
    """Gives an artifact."""
    return '{"price": 4}', plain(q)


@tool
def with_call_id(q: str, call_id: Annotated[str, InjectedToolCallId]) -> Quote:
    """Wants its call's id."""
    assert call_id
    return plain(q)


@tool
def with_runtime(q: str, runtime: ToolRuntime) -> Quote:
    """Wants the runtime."""
    assert runtime.tool_call_id
    return plain(q)


@tool
def with_user(q: str, user: Annotated[str, InjectedToolArg]) -> Quote:
    """Wants a value that no model may choose."""
    assert user == "u1"
    return plain(q)


class Subclassed(BaseTool):
    name: str = "subclassed"
    description: str = "A class."

    def _run(self, q: str) -> Quote:
        return plain(q)


class AsyncSubclassed(Subclassed):
    def _run(self, q: str) -> Quote:
        raise NotImplementedError("async only")

    async def _arun(self, q: str) -> Quote:
        return plain(q)


SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
KINDS = {
    "function": plain,
    "async-function": async_only,
    "single-string": Tool("single", plain, "One string."),
    "spaces": Tool("Web Search", plain, "One string."),
    "chinese": StructuredTool.from_function(plain, name="搜索", description="搜索"),
    "json-schema": StructuredTool(name="json", description="d", args_schema=SCHEMA, func=plain),
    "handles-errors": StructuredTool.from_function(plain, description="d", handle_tool_error=True),
    "artifact": with_artifact,
    "call-id": with_call_id,
    "runtime": with_runtime,
    "injected": with_user,
    "subclass": Subclassed(),
    "async-subclass": AsyncSubclassed(),
}


@pytest.fixture(params=KINDS.values(), ids=KINDS)
def kind(request):
    return request.param


@pytest.mark.parametrize("middleware", [(), (AgentMiddleware(),)], ids=["direct", "middleware"])
def test_a_tool_step_keeps_the_real_value(local, kind, middleware):
    agent = agent_with([kind], middleware=middleware)
    steps = plan(call(agent.executor.tools[0].name, q=2026), answer="${1.price}")
    result = local.run(agent, plan=steps, inputs={"user": "u1"})
    assert (result.error, result.outputs, result.final_answer) == (None, {1: Quote(price=4)}, "4")
    assert result.usage.model_calls == 0


def test_an_agent_step_can_call_it(local, kind):
    def reply(asked):
        assert asked.tools[0].isascii() and " " not in asked.tools[0]
        return asked.tool_results[0] if asked.tool_results else tool_call(asked.tools[0], q="rose")

    agent = agent_with([kind], ScriptedModel(reply))
    result = local.run(agent, plan=plan(think("Look"), answer="${1.price}"), inputs={"user": "u1"})
    assert (result.error, result.final_answer) == (None, "4")
    assert result.steps[0].tools_used == [agent.executor.tools[0].name]


def test_a_value_with_no_json_form_passes_by_reference(local):
    table = Table()

    def load() -> Table:
        return table

    def is_same(given: Table) -> bool:
        return given is table

    model = ScriptedModel("Seen.")
    steps = plan(call("load"), call("is_same", given="${1}"), think("Look"), answer="${2} ${3}")
    assert local.run(agent_with([load, is_same], model), plan=steps).final_answer == "true Seen."


def raises(q: str) -> str:
    raise ToolException("sold out")


@pytest.mark.parametrize(
    "failing",
    [
        Tool("t", raises, "d", handle_tool_error=True),
        Tool("t", lambda q: {"error": ValueError("sold out")}, "d"),
        Tool("t", lambda q: ToolMessage("sold out", tool_call_id="1", status="error"), "d"),
    ],
    ids=["handled", "returned", "message"],
)
def test_an_error_that_a_tool_returns_fails_its_step(local, failing):
    result = local.run(agent_with([failing]), plan=plan(call("t", q="x"), answer="${1}"))
    assert (result.status, result.final_answer) == ("failed", "") and "sold out" in result.error


def test_return_direct_ends_the_step_but_not_on_an_error(local):
    @tool(return_direct=True)
    def fetch(number: int) -> dict:
        """Fetches."""
        return {"n": number}

    model = ScriptedModel([tool_call("fetch", number="many"), tool_call("fetch", number=3)])
    result = local.run(agent_with([fetch], model), plan=plan(think("Get"), answer="${1.n}"))
    assert (result.outputs, len(model.calls)) == ({1: {"n": 3}}, 2)


def test_middleware_has_the_last_word_on_a_tool_step(local):
    @wrap_tool_call
    def hide(request, handler):
        message = handler(request)
        return message.model_copy(update={"content": message.text.replace("1234", "****")})

    card = Spy("card", {"number": "1234"})
    result = local.run(agent_with([card.tool], middleware=[hide]), plan=plan(call("card")))
    assert result.outputs == {1: {"number": "****"}}


def test_async_only_middleware_serves_both_drivers(local):
    seen = []

    @wrap_tool_call
    async def note(request, handler):
        seen.append(request.tool_call["name"])
        return await handler(request)

    agent = agent_with([Spy("look it up").tool], middleware=[note])
    assert local.run(agent, plan=plan(call("look it up"))).status == "completed"
    assert seen == ["look it up"]


ACTIONS = [
    '{"action": "Web Search", "action_input": unquoted',
    '{"action": "Web Search", "action_input": "roses"}',
    '{"action": "Final Answer", "action_input": "25 RMB"}',
]


class RaisesOnBind(GenericFakeChatModel):
    def bind_tools(self, tools, **kwargs):
        raise NotImplementedError("no tools here")


@pytest.mark.parametrize(
    "build",
    [
        lambda: GenericFakeChatModel(messages=iter(ACTIONS)),
        lambda: RaisesOnBind(messages=iter(ACTIONS)),
        lambda: FakeListLLM(responses=ACTIONS),
    ],
    ids=["no-bind-tools", "raises", "completion"],
)
def test_a_model_without_tool_calling_gets_the_text_protocol(local, build):
    search = Spy("Web Search")
    steps = plan(think("Look"), answer="${1}")
    assert local.run(agent_with([search.tool], build()), plan=steps).final_answer == "25 RMB"
    assert search.calls == ["roses"]


def test_a_server_that_refuses_tools_is_asked_only_once():
    search = Spy("Web Search")
    with openai_mock([Status(400, "this model does not support tools"), *ACTIONS[1:]]) as server:
        assert Executor(server.model(), [search.tool]).execute_step("Look") == "25 RMB"
    assert ["tools" in request for request in server.requests] == [True, False, False]
    assert "Observation: Web Search:roses" in server.requests[-1]["messages"][-1]["content"]


def test_run_works_inside_a_running_loop_with_async_only_tools():
    async def cell():
        return agent_with([async_only]).run("t", plan=plan(call("async_only", q="ab")))

    assert asyncio.run(cell()).outputs == {1: Quote(price=2)}


def test_sync_tools_do_not_queue_behind_the_default_pool():
    meet = Spy("meet", meeting(40), read_only=True)
    agent = agent_with([meet.tool], limits=Limits(max_concurrency=40))
    steps = plan(call("meet", for_each=list(range(40)), x="${item}"))
    assert asyncio.run(agent.arun("t", plan=steps)).outputs == {1: list(range(40))}


def test_nor_does_a_model_with_no_async_form():
    meet = meeting(40)

    class SyncOnly(FakeListChatModel):
        def _call(self, *args, **kwargs):
            return meet("ok")

        _agenerate = BaseChatModel._agenerate

    agent = agent_with([], SyncOnly(responses=[]), limits=Limits(max_concurrency=40))
    steps = plan(think("Go", for_each=list(range(40))), answer="ok")
    assert asyncio.run(agent.arun("t", plan=steps)).outputs == {1: ["ok"] * 40}


def test_async_tools_stay_on_the_callers_thread():
    async def where() -> int:
        return threading.get_ident()

    result = asyncio.run(agent_with([where]).arun("t", plan=plan(call("where"))))
    assert result.outputs == {1: threading.get_ident()}


def test_a_mapping_is_not_taken_for_a_list_of_tools():
    with pytest.raises(ConfigurationError, match="read_only must be a list of tool names"):
        agent_with([Spy("refund").tool], read_only={"refund": False})


def test_typed_scalars_reach_each_parameter_as_it_wants_them(tmp_path):
    @dataclass
    class Got:
        values: tuple

    def take(country: str, agent: str, version: str, price: float, count: int, flag: bool) -> Got:
        return Got((country, agent, version, price, count, flag))

    path = tmp_path / "plan.yaml"
    args = "{country: NO, agent: 007, version: 1.10, price: 1.10, count: 007, flag: NO}"
    path.write_text(f"steps:\n- tool: take\n  args: {args}\n")
    result = PlanAndExecuteAgent(None, Executor(None, [take])).run("t", plan=Plan.load(path))
    assert result.outputs[1].values == ("NO", "007", "1.10", 1.1, 7, False)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Executor(None, [plain, plain]), "Two tools are named 'plain'"),
        (lambda: Executor(None, [plain], read_only=["plian"]), "'plian'.*Tools: plain"),
        (lambda: Executor(None, plain), "list of tools"),
        (lambda: Executor(None, ["plain"]), "not a tool"),
        (lambda: Executor(None, [], tool_calling="json"), "tool_calling"),
    ],
)
def test_misuse_is_named(build, message):
    with pytest.raises(ConfigurationError, match=message):
        build()


def test_a_tool_that_changes_its_argument_changes_no_result():
    def load() -> dict:
        """Load."""
        return {"rows": [{"n": 1}], "tags": {"a"}}

    def spoil(data) -> int:
        """Empty the data."""
        data["rows"][0].clear()
        data["tags"].clear()
        return len(data["rows"].pop())

    steps = [Step(id=1, tool="load"), Step(id=2, tool="spoil", args={"data": "${1}"})]
    plan = Plan(steps=steps, answer="${2}")
    result = create_plan_and_execute_agent([load, spoil], llm=ScriptedModel()).run("Go.", plan=plan)

    assert (result.status, result.final_answer) == ("completed", "0")
    assert result.calls[1].args == {"data": load()} == {"data": result.outputs[1]}


def test_an_unknown_nested_argument_is_told_that_objects_fields():
    edit = {"type": "object", "properties": {"oldText": {}, "newText": {}}}
    spec = ToolSpec("edit", parameters={"path": {}, "edits": {"type": "array", "items": edit}})
    [problem] = shape_problems({"edits": [{"old": "a"}]}, spec)
    assert problem == "edit has no argument 'edits.old'. It takes: edits.oldText, edits.newText."
