"""What a run needs in order to go on later, and what must not outlast it."""

import asyncio
import gc
import json
import sqlite3
import threading
import warnings
import weakref
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents.middleware import ToolCallLimitMiddleware
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import InjectedToolArg
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from plan_and_execute import (
    ConfigurationError,
    Plan,
    PlanError,
    RunError,
    Step,
    create_plan_and_execute_agent,
    current_run,
)
from plan_and_execute.testing import ScriptedModel, tool_call

KEY = "zq81madeup77kkLL"
REFUND = {"steps": [{"tool": "refund"}], "answer": "${1}"}
ANN = {
    "context": "Ann",
    "config": {"configurable": {"account": "a1"}},
    "inputs": {"key": KEY},
}
in_each_place = pytest.mark.parametrize("store", [None, "runs.db"])


class Shop:
    def __init__(self, planner=REFUND, outages=0):
        self.made, self.outages, self.model = [], outages, ScriptedModel("Ok.", planner=planner)

    def refund(
        self, key: Annotated[str, InjectedToolArg], config: RunnableConfig, runtime: ToolRuntime
    ) -> str:
        """Refund."""
        if self.outages:
            self.outages -= 1
            raise ValueError(f"{key} is locked.")
        self.made.append((runtime.context, config["configurable"].get("account"), key))
        return "refunded"

    def agent(self, **options):
        return create_plan_and_execute_agent([self.refund], llm=self.model, **options)

    @property
    def told(self):
        return "\n".join(call.text for call in self.model.calls)


def saved():
    with closing(sqlite3.connect("runs.db")) as connection:
        return "\n".join(connection.iterdump())


@in_each_place
@pytest.mark.parametrize("is_async", [False, True])
def test_resume_and_retry_go_on_as_the_same_user(store, is_async):
    agent = (shop := Shop(outages=1)).agent(store=store, confirm=True, replan="never")

    def do(name, *args):
        if is_async:
            return asyncio.run(getattr(agent, f"a{name}")(*args))
        return getattr(agent, name)(*args)

    run_id = agent.run("Refund.", **ANN).run_id
    assert "[hidden] is locked" in do("resume", run_id, True).error
    assert do("retry", run_id).status == "paused"
    assert do("resume", run_id, True).status == "completed"
    assert shop.made == [("Ann", "a1", KEY)]
    assert KEY not in shop.told + (saved() if store else "")


@pytest.mark.parametrize(
    ("left_out", "named"), [("context", "context"), ("config", "'account'"), ("inputs", "'key'")]
)
def test_another_agent_must_be_given_the_values_again(left_out, named):
    shop, options = Shop(), {"store": "runs.db", "confirm": True}
    run_id = shop.agent(**options).run("Refund.", **ANN).run_id
    later = shop.agent(**options)
    with pytest.raises(ConfigurationError, match=f"again: [^,]*{named}[^,]*$"):
        later.resume(run_id, True, **{name: ANN[name] for name in ANN if name != left_out})
    assert later.resume(run_id, True, **ANN).status == "completed"
    assert shop.made == [("Ann", "a1", KEY)]
    assert shop.agent(**options).resume(run_id).status == "completed"


def test_new_values_take_the_place_of_the_kept_ones_but_other_inputs_cannot_change():
    agent = (shop := Shop()).agent(confirm=True)
    run_id = agent.run("Refund.", **ANN).run_id
    with pytest.raises(ConfigurationError, match="'order' is not one"):
        agent.resume(run_id, True, inputs={"order": "B9"})
    agent.resume(run_id, True, context="Ann again", inputs={"key": "new"})
    assert shop.made == [("Ann again", "a1", "new")]


@in_each_place
def test_a_completed_run_lets_go_of_its_context(store):
    user, agent = Shop(), (shop := Shop()).agent(store=store, confirm=True)
    gone = weakref.ref(user)
    agent.resume(agent.run("Refund.", **ANN | {"context": user}).run_id, True)
    del user, shop.made[:]
    gc.collect()
    assert gone() is None


def test_a_graphs_context_is_needed_again_and_its_own_keys_are_not():
    class State(MessagesState):
        input: str
        inputs: dict

    shop, saver, thread = Shop(), InMemorySaver(), {"configurable": {"thread_id": "1"}}

    def graph():
        node = shop.agent(store="runs.db", confirm=True).as_node()
        return StateGraph(State).add_node("a", node).add_edge(START, "a").compile(saver)

    served = {"configurable": {"thread_id": "1", "run_id": "r", "langgraph_request_id": "q"}}
    graph().invoke({"input": "Refund.", "inputs": {"key": KEY}}, served, context="Ann")
    with pytest.raises(ConfigurationError, match=r"again: context\.(\n|$)"):
        graph().invoke(Command(resume=True), thread)
    graph().invoke(Command(resume=True), thread, context="Ann")
    assert shop.made == [("Ann", None, KEY)]


def test_values_from_an_enclosing_chain_are_kept():
    agent = (shop := Shop()).agent(confirm=True)
    chain = RunnableLambda(lambda task: agent.run(task, inputs={"key": KEY}))
    agent.resume(chain.invoke("Refund.", ANN["config"]).run_id, True)
    assert shop.made == [(None, "a1", KEY)]


def test_a_call_that_does_not_fit_its_schema_shows_no_injected_input():
    shop = Shop([REFUND, {"answer": "No."}])
    result = shop.agent(store="runs.db").run("Refund.", inputs={"key": [KEY * 9]})
    assert "valid string" in result.calls[0].error
    assert KEY[:6] not in shop.told + saved()


def test_a_plan_cannot_read_an_injected_input():
    plan = Plan(steps=[Step(id=1, description="Say ${inputs.key}")])
    with pytest.raises(PlanError):
        Shop().agent().run("Refund.", plan=plan, **ANN)
    shop = Shop("answer(str(inputs))")
    assert shop.agent(plan_format="python").run("Tell.", **ANN).final_answer == "{}"


def test_an_input_that_is_named_like_a_graphs_own_parameter_is_ordinary():
    def look(state: Annotated[dict, InjectedState]) -> str:
        """Look."""

    agent = create_plan_and_execute_agent([look], llm=ScriptedModel())
    result = agent.run("Say.", plan=Plan(answer="${inputs.state}"), inputs={"state": "Ohio"})
    assert result.final_answer == "Ohio"


def test_an_injected_input_lives_on_in_memory_and_is_asked_for_again_with_a_store():
    shop = Shop([REFUND, {"steps": [{"id": 2, "tool": "refund"}]}] * 2)
    agent = shop.agent()
    agent.run("Again.", after=agent.run("Refund.", **ANN))
    agent = shop.agent(store="runs.db")
    agent.run("Refund.", thread_id="t", **ANN)
    with pytest.raises(ConfigurationError, match="Pass it in inputs again"):
        agent.run("Again.", thread_id="t")
    agent.run("Again.", thread_id="t", **ANN)
    assert [key for *_, key in shop.made] == [KEY] * 4
    assert KEY not in shop.told + saved()


@pytest.mark.parametrize("step", [{"tool": "refund"}, {"code": "refund()"}, {"description": "Go"}])
def test_a_bare_runtime_warns_of_nothing(step):
    shop = Shop()
    shop.model = ScriptedModel([tool_call("refund"), "Ok."], summarizer="Ok.")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        shop.agent().run("Refund.", plan=Plan(steps=[Step(id=1, **step)]), **ANN)
    assert shop.made == [("Ann", "a1", KEY)]
    assert [str(each.message) for each in seen if "Ann" in str(each.message)] == []


@in_each_place
def test_no_model_is_told_of_a_deleted_turn(store):
    def card() -> str:
        """The card."""
        return "result-1"

    plans = [
        {"steps": [{"tool": "card"}], "answer": "answer-1"},
        {"answer": "answer-2"},
        {"steps": [{"id": 2, "description": "Greet."}]},
        {"answer": "answer-4"},
    ]
    model = ScriptedModel("Hello.", planner=plans)
    agent = create_plan_and_execute_agent([card], llm=model, store=store)
    given = {"inputs": {"pin": "input-1"}, "history": [("human", "history-1")]}
    first = agent.run("task-1", thread_id="t", **given)
    agent.run("task-2", thread_id="t")
    agent.delete_run(first.run_id)
    model.calls.clear()
    agent.approve = True
    agent.resume(agent.run("task-3", thread_id="t").run_id, True)
    agent.run("task-4", thread_id="t")
    told = "\n".join(call.text for call in model.calls)
    assert [w for w in ("task", "answer", "result", "input", "history") if f"{w}-1" in told] == []
    assert "task-2" in model.calls[-1].text
    assert not store or [w for w in ("task", "result", "input") if f"{w}-1" in saved()] == []
    assert [run.outputs.get(1) for run in agent.list_runs()] == [None] * 3


@in_each_place
def test_a_variable_that_was_built_on_a_deleted_turn_is_still_there(store):
    programs = ["a = [inputs['n']]\nanswer(a)", "b = a + [2]\nanswer(b)", "answer(sum(b))"]
    model = ScriptedModel(planner=programs)
    agent = create_plan_and_execute_agent([], llm=model, store=store, plan_format="python")
    first = agent.run("One.", thread_id="t", inputs={"n": 5})
    agent.run("Two.", thread_id="t")
    agent.delete_run(first.run_id)
    assert agent.run("Three.", thread_id="t").final_answer == "7"


@in_each_place
def test_a_paused_run_forgets_a_turn_that_is_deleted_meanwhile(store):
    def ping(n: int) -> int:
        """Ping."""
        return n

    steps = [{"tool": "ping", "args": {"n": n}} for n in (1, "${1}")]
    model = ScriptedModel("Done.", planner=[{"answer": "Noted."}, {"steps": steps}])
    agent = create_plan_and_execute_agent([ping], llm=model, store=store, confirm=True)
    first = agent.run("task-1", thread_id="t")
    paused = agent.resume(agent.run("task-2", thread_id="t").run_id, True)
    agent.delete_run(first.run_id)
    assert agent.resume(paused.run_id, True).final_answer == "Done."
    assert "task-1" not in model.calls[-1].text


def test_state_that_could_not_be_saved_never_starts_again():
    def count() -> int:
        """Count."""
        counter = current_run().state.setdefault("counter", {"n": 0, "lock": threading.Lock()})
        counter["n"] += 1
        return counter["n"]

    def build():
        return create_plan_and_execute_agent(
            [count], llm=ScriptedModel(), confirm=True, store="runs.db"
        )

    plan = Plan(steps=[Step(id=n, tool="count") for n in (1, 2)], answer="${2}")
    agent = build()
    run_id = agent.resume(agent.run("Count.", plan=plan).run_id, True).run_id
    with pytest.raises(RunError, match=r"state\['counter'\] was not saved.*lock"):
        build().resume(run_id, True)
    assert agent.resume(run_id, True).final_answer == "2"
    assert build().resume(run_id).final_answer == "2"


@in_each_place
def test_a_retry_cannot_take_a_thread_over_its_limit(store):
    made = []

    def look(n: int) -> int:
        """Look."""
        made.append(n)
        return 1 // (len(made) > 1)

    def plan(*numbers):
        return Plan(steps=[Step(id=n, tool="look", args={"n": n}) for n in numbers], answer="Ok.")

    options = {"middleware": [ToolCallLimitMiddleware(thread_limit=3)], "read_only": True}
    agent = create_plan_and_execute_agent([look], llm=ScriptedModel("No."), store=store, **options)
    first = agent.run("One.", plan=plan(1), thread_id="t")
    agent.run("Two.", plan=plan(2, 3), thread_id="t")
    with pytest.raises(RunError, match="taken up"):
        agent.retry(first.run_id)
    assert sorted(made) == [1, 2, 3]


@in_each_place
def test_reuse_notices_another_injected_input(store):
    plan, bo = Plan(steps=[Step(id=1, tool="refund")], answer="${1}"), {"key": "bo"}
    agent = (reads := Shop()).agent(store=store, read_only=True)
    first = agent.run("Look.", plan=plan, **ANN)
    agent.run("Look.", plan=plan, reuse=first, **ANN)
    agent.run("Look.", plan=plan, reuse=first, inputs=bo)
    assert [key for *_, key in reads.made] == [KEY, "bo"]
    agent = (effects := Shop()).agent(store=store)
    first = agent.run("Refund.", plan=plan, **ANN)
    with pytest.raises(ConfigurationError, match="not known to be the same"):
        agent.run("Refund.", plan=plan, reuse=first, inputs=bo)
    assert agent.run("Refund.", plan=plan, reuse=first).status == "completed"
    assert len(effects.made) == 1


@dataclass
class Login:
    word: str


@pytest.mark.parametrize(
    ("login", "fail", "secret"),
    [
        ({"word": KEY}, lambda login: ValueError(login["word"]), KEY),
        (Login(KEY), ValueError, KEY),
        (f"first\n{KEY}", KeyError, KEY),
        (f"é\\{KEY}", lambda login: ValueError(json.dumps(login)), KEY),
        (4111222233334444, ValueError, "4111222233334444"),
    ],
)
def test_an_error_shows_no_injected_input_of_any_form(login, fail, secret):
    def enter(login: Annotated[object, InjectedToolArg]) -> str:
        """Log in."""
        raise fail(login)

    model = ScriptedModel("Ok.", planner={"steps": [{"tool": "enter"}]})
    agent = create_plan_and_execute_agent([enter], llm=model, store="runs.db")

    result = agent.run("Log in.", inputs={"login": login})

    assert "[hidden]" in result.error
    assert secret not in saved() + "".join(call.text for call in model.calls)
