"""The agent in a graph without `as_node()`: added as it is, or called by a node function."""

import asyncio
import dataclasses

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from plan_and_execute import ConfigurationError
from plan_and_execute.testing import ScriptedModel
from tests.service.test_node import TASK, THREAD, graph_of
from tests.support.builders import Spy, agent_with, call, plan

REFUND = plan(call("refund", x=5), answer="Refunded.")


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_node_that_is_entered_again_repeats_nothing(has_store, is_async, tmp_path):
    refund, answers = Spy("refund"), []
    agent = agent_with([refund.tool], store=tmp_path / "runs.db" if has_store else None)

    def node(state):
        answers.append(agent.run("Refund.", plan=REFUND).final_answer)
        return {"messages": [("ai", interrupt("Anything else?"))]}

    async def anode(state):
        answers.append((await agent.ainvoke(state, plan=REFUND)).final_answer)
        return {"messages": [("ai", interrupt("Anything else?"))]}

    graph = graph_of(anode if is_async else node, InMemorySaver())
    invoke = (lambda *args: asyncio.run(graph.ainvoke(*args))) if is_async else graph.invoke
    invoke(TASK, THREAD)
    invoke(Command(resume="No."), THREAD)
    assert (len(refund.calls), answers) == (1, ["Refunded."] * 2)
    invoke(TASK, THREAD)
    assert len(refund.calls) == 2


def test_each_request_of_a_node_has_its_own_run():
    refund = Spy("refund")
    agent = agent_with([refund.tool])
    job = plan(call("refund", x="${inputs.x}"), answer="Refunded.")

    def node(state):
        for x in (5, 5, 7):
            agent.run("Refund.", plan=job, inputs={"x": x})
        interrupt("Well?")

    graph = graph_of(node, InMemorySaver())
    graph.invoke(TASK, THREAD)
    graph.invoke(Command(resume=True), THREAD)
    assert refund.calls == [5, 5, 7]


def test_going_back_in_time_does_the_task_anew():
    refund = Spy("refund")
    graph = graph_of(agent_with([refund.tool]).bind(plan=REFUND), InMemorySaver())
    graph.invoke(TASK, THREAD)
    [before] = [state for state in graph.get_state_history(THREAD) if state.next == ("solve",)]
    graph.invoke(None, before.config)
    assert len(refund.calls) == 2


def test_a_retry_policy_makes_only_what_failed():
    refund, outages = Spy("refund"), ["down"]

    def notify() -> str:
        """Tell the customer."""
        if outages:
            raise ValueError(outages.pop())
        return "told"

    agent = agent_with([refund.tool, notify])

    def node(state):
        result = agent.invoke(state, plan=plan(call("refund", x=5), call("notify"), answer="Ok."))
        if result.error:
            raise ConnectionError(result.error)
        return {"messages": result["messages"]}

    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node(node, retry_policy=policy).add_edge(START, "node")
    assert builder.compile().invoke(TASK)["messages"][-1].text == "Ok."
    assert len(refund.calls) == 1


def test_a_replayed_answer_never_decides_a_later_pause():
    refund = Spy("refund")
    agent = agent_with([refund.tool], confirm=True)
    job = plan(call("refund", x=5), call("refund", x="${1}"), answer="Ok.")

    def node(state):
        result = agent.run("Refund.", plan=job)
        while result.pause:
            result = agent.resume(result.run_id, interrupt(result.pause.message))

    graph = graph_of(node, InMemorySaver())
    graph.invoke(TASK, THREAD)
    graph.invoke(Command(resume=True), THREAD)
    with pytest.raises(ConfigurationError, match="as_node"):
        graph.invoke(Command(resume=False), THREAD)
    assert len(refund.calls) == 1 and agent.list_runs(status="paused")


class WithError(MessagesState):
    error: str | None


@dataclasses.dataclass
class Fields:
    input: str
    error: str | None = None


@pytest.mark.parametrize(("state", "task"), [(WithError, TASK), (Fields, {"input": "Refund."})])
def test_a_run_that_succeeds_clears_the_error_of_an_earlier_one(state, task):
    agent = agent_with([], ScriptedModel(planner='{"steps": [], "answer": "Fine."}'))
    assert graph_of(agent, state=state).invoke({**task, "error": "It broke."})["error"] is None
