"""What a service passes with a request, and reads back: context, tools, events, lists, usage."""

import asyncio
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest
from langchain.agents.middleware import TodoListMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.stores import InMemoryStore
from langgraph.runtime import get_runtime

from plan_and_execute import (
    ConfigurationError,
    Executor,
    PlanAndExecuteAgent,
    PlanError,
    Planner,
    RunError,
    Summarizer,
    create_plan_and_execute_agent,
    current_run,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.storage.locations import postgres_schema
from tests.support.builders import Spy, agent_with, call, in_turn, plan, think


def who(runtime: ToolRuntime[dict]) -> str:
    """Say who is asking."""
    return runtime.context["user"]


def calling(tool):
    return lambda asked: asked.tool_results[-1] if asked.tool_results else tool_call(tool)


EVERY_KIND = [
    call("who"),
    call("who", for_each=[1]),
    {"code": "who()"},
    think("Ask"),
    {"code": "ask('Who?', tools=[who])"},
]


@pytest.fixture(params=[None, "runs.db", pytest.param("postgres", marks=pytest.mark.postgres)])
def store(request):
    with postgres_schema() if request.param == "postgres" else nullcontext(request.param) as place:
        yield place


@pytest.mark.parametrize("step", EVERY_KIND)
def test_context_reaches_tools_and_middleware_in_every_kind_of_step(local, step):
    seen = []

    @wrap_tool_call
    def note(request, handler):
        seen.append(request.runtime.context["user"])
        return handler(request)

    agent = agent_with([who], ScriptedModel(calling("who")), middleware=[note])
    result = local.run(agent, plan=plan(step, answer="${1}"), context={"user": "Ada"})
    assert [each.result for each in result.calls] == seen == ["Ada"]


def test_context_is_not_stored_and_each_call_brings_its_own():
    agent = agent_with([who], confirm=True, store="runs.db")
    context = {"user": "Ada", "key": "hunter2", "lock": threading.Lock()}
    run_id = agent.invoke("t", plan=plan(call("who"), answer="${1}"), context=context).run_id
    assert not any(b"hunter2" in file.read_bytes() for file in Path().glob("runs.db*"))
    assert agent.resume(run_id, True, context={}).error
    agent.retry(run_id, context=context)
    assert agent.resume(run_id, True, context={"user": "Bea"}).final_answer == "Bea"


def test_a_planner_subclass_can_read_the_context():
    class Greeter(Planner):
        def plan(self, input_str):
            return plan(answer=get_runtime().context)

    agent = PlanAndExecuteAgent(Greeter(ScriptedModel("")), Executor(None, []))
    assert (
        agent.run("t", context="Ada").final_answer == agent.plan("t", context="Ada").answer == "Ada"
    )


@pytest.mark.parametrize(
    "attempt", [{"steps": [call("wipe")]}, "wipe()", {"steps": [think("Go", tools=["wipe"])]}]
)
def test_a_tool_that_is_left_out_is_neither_shown_nor_called(local, attempt):
    wipe, model = Spy("wipe"), ScriptedModel(calling("wipe"), planner=attempt, summarizer="No.")
    plan_format = "python" if isinstance(attempt, str) else "json"
    agent = create_plan_and_execute_agent(
        [Spy("read").tool, wipe.tool],
        llm=model,
        middleware=[TodoListMiddleware()],
        plan_format=plan_format,
    )
    local.run(agent, tools=["read"])
    assert wipe.calls == [] and "wipe" not in model.calls[0].text
    assert {tuple(asked.tools) for asked in model.calls if asked.role == "executor"} == {("read",)}


def test_the_choice_of_tools_outlasts_a_pause_and_binds_an_override(store):
    wipe, listed = Spy("wipe"), []

    class Direct(Executor):
        def execute_step(self, step_description, context=""):
            listed.extend(tool.name for tool in current_run().tools)
            return self.tools[1].invoke({})

    executor = Direct(ScriptedModel(""), [Spy("read").tool, wipe.tool])
    agent = PlanAndExecuteAgent(None, executor, approve=True, store=store)
    paused = agent.run("t", plan=plan(think("Go")), tools=["read"])
    with pytest.raises(PlanError, match="wipe"):
        agent.resume(paused.run_id, plan(call("wipe")))
    with pytest.raises(ConfigurationError, match="wipe"):
        agent.resume(paused.run_id, True)
    assert (wipe.calls, listed) == ([], ["read"])


def test_a_choice_of_tools_that_cannot_hold_is_refused():
    agent = agent_with([Spy("read").tool])
    with pytest.raises(ConfigurationError, match="raed"):
        agent.run("t", tools=["raed"])
    agent.executor.agent = ScriptedModel("")
    with pytest.raises(ConfigurationError, match="cannot be enforced"):
        agent.run("t", tools=[])


def test_a_later_turn_with_fewer_tools_keeps_its_variables():
    model = ScriptedModel(planner=["n = len(read()) + 1\nanswer('ok')", "answer(n + 1)"])
    agent = create_plan_and_execute_agent(
        [Spy("read", "abc").tool], llm=model, plan_format="python"
    )
    assert agent.run("b", after=agent.run("a"), tools=[]).final_answer == "5"


@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.parametrize("is_read", [False, True])
def test_variables_made_with_a_tool_outlive_it_and_it_cannot_be_called(is_removed, is_read):
    size = Spy("size", 3, read_only=is_read)
    first = "def more():\n    return size(9)\nns = []\nfor n in (1, 2):\n    ns.append(size(n))"
    programs = [f"{first}\nanswer('ok')", "answer(sum(ns))", "answer(more())"]
    model = ScriptedModel(planner=programs, summarizer="No.")
    options = {"llm": model, "plan_format": "python", "store": "runs.db", "replan": "never"}
    create_plan_and_execute_agent([size.tool], **options).run("a", thread_id="t")
    later = create_plan_and_execute_agent([] if is_removed else [size.tool], **options)
    asked = {"thread_id": "t", "tools": None if is_removed else []}
    assert later.run("b", **asked).final_answer == "6"
    assert "size is not available" in later.run("c", **asked).error
    assert sorted(size.calls) == [1, 2]


def test_events_go_on_after_a_resume(store):
    agent = agent_with([Spy("pay").tool], confirm=True, store=store)
    run_id = agent.run("t", plan=plan(call("pay", x=1), call("pay", x=2))).run_id
    first = list(agent.resume_events(run_id, True))

    async def rest():
        return [event async for event in agent.aresume_events(run_id, True)]

    for events, last in [(first, "paused"), (asyncio.run(rest()), "answer_token")]:
        kinds = [event.kind for event in events]
        assert (kinds[0], kinds.count("tool_finished"), kinds[-2]) == ("run_started", 1, last)


def test_runs_are_listed_by_status_and_thread_the_newest_first(store):
    def listed(**filters):
        return [run.run_id for run in agent.list_runs(**filters)]

    def poll(x):
        live = agent.get_run("live")
        with pytest.raises(RunError, match="still running"):
            agent.run("t", after=live)
        return [live.status, live.error, listed(status="running"), listed(status="failed")]

    tools = [Spy("pay").tool, Spy("fail", ValueError("No.")).tool, Spy("poll", poll).tool]
    agent = agent_with(tools, confirm=["pay"], store=store)
    assert listed() == listed(thread_id="ann") == []
    for run_id, tool, thread in [("a", "fail", "ann"), ("b", "pay", "bob"), ("c", "pay", "ann")]:
        agent.run("t", plan=plan(call(tool)), run_id=run_id, thread_id=thread)
    live = agent.run("t", plan=plan(call("poll")), run_id="live")
    assert live.outputs[1] == ["running", None, ["live"], ["a"]]
    assert (listed(), listed(limit=1)) == (["live", "c", "b", "a"], ["live"])
    assert (listed(status="paused"), listed(thread_id="ann")) == (["c", "b"], ["c", "a"])
    [mine] = agent.list_runs(status="paused", thread_id="bob")
    assert (mine.thread_id, mine.pause.tool) == ("bob", "pay")


def test_a_list_reads_past_its_first_page(monkeypatch):
    monkeypatch.setattr("plan_and_execute._store.store._IDS_AT_ONCE", 2)
    agent = agent_with(store="runs.db")
    ids = [agent.run("t", plan=plan(answer="a")).run_id for _ in range(5)]
    assert [run.run_id for run in agent.list_runs()] == ids[::-1]


@pytest.mark.parametrize("filters", [{"status": "done"}, {"limit": 0}, {"thread_id": 7}])
def test_a_bad_filter_is_named(filters):
    with pytest.raises(ConfigurationError, match=next(iter(filters))):
        agent_with().list_runs(**filters)


@pytest.mark.parametrize("summarizer", [None, "model", "object"])
def test_the_factorys_prompt_reaches_every_role(summarizer):
    model = ScriptedModel("Done.", planner={"steps": [think("A")]})
    given = {"model": model, "object": Summarizer(model, system_prompt="Rhyme.")}.get(summarizer)
    agent = create_plan_and_execute_agent(
        [],
        llm=model,
        system_prompt=SystemMessage("Be {brief}."),
        summarizer=given,
        cache=InMemoryStore(),
    )
    agent.run("t")
    assert ["Be {brief}." in asked.messages[0].text for asked in model.calls] == [True] * 3
    assert agent.run("t").usage.by_role["planner"].model_calls == 0


def test_the_cache_keeps_the_plan_that_a_subclass_chose():
    class Shortest(Planner):
        def plan(self, input_str):
            return min(
                (Planner.plan(self, input_str) for _ in range(3)), key=lambda p: len(p.answer)
            )

    model = ScriptedModel(planner=[{"answer": text} for text in ("long", "ok", "longest")])
    agent = PlanAndExecuteAgent(Shortest(model, cache=InMemoryStore()), Executor(None, []))
    assert [agent.run("t").final_answer for _ in range(2)] == ["ok", "ok"]


def test_an_approved_call_that_an_override_no_longer_asks_for_fails_the_step(local):
    wants_to_send, send = in_turn(True, False), Spy("send")

    class Fickle(Executor):
        def execute_step(self, step_description, context=""):
            return super().execute_step(step_description) if wants_to_send(None) else "Sent."

    agent = PlanAndExecuteAgent(
        None, Fickle(ScriptedModel(calling("send")), [send.tool]), confirm=True
    )
    paused = local.run(agent, plan=plan(think("Send"), answer="${1}"))
    assert "approved call of send was not made" in local.resume(agent, paused.run_id, True).error


def test_usage_is_split_by_model_with_cached_and_reasoning_tokens(place):
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    usage |= {"input_token_details": {"cache_read": 8}, "output_token_details": {"reasoning": 3}}

    class Named(ScriptedModel):
        def _get_ls_params(self, **_):
            return {"ls_model_name": "big"}

    def build(**options):
        big = Named(AIMessage("Thought.", usage_metadata=usage))
        return agent_with([], big, summarizer=ScriptedModel("Done."), **options)

    total = place.run(build, plan=plan(think("A"), think("B"))).usage
    assert total == place.get_run().usage and list(total.by_model) == ["big", "ScriptedModel"]
    big = total.by_model["big"]
    assert (big.model_calls, big.input_tokens, big.cached_tokens, big.reasoning_tokens) == (
        2,
        20,
        16,
        6,
    )
    assert total.total_tokens == sum(each.total_tokens for each in total.by_model.values())


def test_a_message_that_is_only_a_picture_is_a_task():
    model = ScriptedModel(planner={"answer": "A receipt."})
    picture = HumanMessage([{"type": "image", "base64": "aGVsbG8=", "mime_type": "image/png"}])
    assert agent_with([], model).invoke({"messages": [picture]}).final_answer == "A receipt."
    assert picture.content in [message.content for message in model.calls[0].messages]


@pytest.mark.parametrize("word", ["number?", "float | None", "number or null", "Optional[float]"])
@pytest.mark.parametrize(("reply", "value"), [({"n": None}, None), ({}, None), ({"n": "7"}, 7)])
def test_a_field_of_returns_may_be_optional(word, reply, value):
    steps = plan(think("Find", returns={"n": word}), answer="Done.")
    assert agent_with([], ScriptedModel(reply)).run("t", plan=steps).outputs[1] == {"n": value}


@pytest.mark.parametrize(("reply", "value"), [("null", None), ("7", 7)])
def test_so_may_the_value_of_an_ask(reply, value):
    steps = plan({"code": "[ask('How many?', returns=int | None)]"}, answer="Done.")
    assert agent_with([], ScriptedModel(reply)).run("t", plan=steps).outputs[1] == [value]


@pytest.mark.postgres
def test_the_pool_is_sized_in_the_url():
    with postgres_schema() as url:
        agent = agent_with(store=f"{url}&pool_size=2&max_overflow=0")
        assert agent.run("t", plan=plan(answer="a")).status == "completed"
        assert agent._runs.store._database._engine.pool.size() == 2
        with pytest.raises(ConfigurationError, match="pool_size"):
            agent_with(store=f"{url}&pool_size=0")
