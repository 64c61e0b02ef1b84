"""The agent in a graph without `as_node()`: added as it is, or called by a node function."""

import asyncio
import dataclasses
from contextlib import nullcontext, suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from plan_and_execute import ConfigurationError, Done, RunError
from plan_and_execute.testing import ScriptedModel
from tests.service.test_node import TASK, THREAD, graph_of
from tests.support.builders import Spy, agent_with, call, calls_to, in_turn, plan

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


@pytest.mark.parametrize("change", ["update_state", "inputs", "agent", "deleted"])
@pytest.mark.parametrize("is_read", [False, True])
def test_a_node_that_is_entered_again_goes_on_or_raises(change, is_read):
    refund = Spy("refund", read_only=is_read)
    agent, inputs = agent_with([refund.tool]), {"now": 1}

    def node(state):
        agent.run("Refund.", plan=REFUND, inputs=inputs)
        interrupt("Well?")

    graph = graph_of(node, InMemorySaver())
    graph.invoke(TASK, THREAD)
    if change == "update_state":
        graph.update_state(THREAD, {"messages": []})
    elif change == "inputs":
        inputs = {"now": 2}
    elif change == "agent":
        agent = agent_with([refund.tool])
    else:
        agent.delete_run(agent.list_runs()[0].run_id)
    is_found = change == "update_state"
    with nullcontext() if is_found or is_read else pytest.raises(RunError, match="repeat effects"):
        graph.invoke(Command(resume=True), THREAD)
    assert len(refund.calls) == 1 + (is_read and not is_found)


@pytest.mark.parametrize(("stop", "mails"), [(lambda: 1 / 0, 2), (lambda: interrupt("Well?"), 1)])
def test_a_failed_run_is_retried_only_if_its_node_raised(stop, mails):
    refund, mail = Spy("refund"), Spy("mail", in_turn(ValueError(), "sent"))
    agent = agent_with([refund.tool, mail.tool])

    def node(state):
        if agent.run("Refund.", plan=plan(call("refund"), call("mail"), answer="Ok.")).error:
            stop()

    graph = graph_of(node, InMemorySaver())
    with suppress(ZeroDivisionError):
        graph.invoke(TASK, THREAD)
    graph.invoke(None, THREAD)
    assert (len(refund.calls), len(mail.calls)) == (1, mails)


def test_a_retry_policy_does_not_repeat_effects_for_a_changed_request():
    refund = Spy("refund")
    agent = agent_with([refund.tool])

    def node(state):
        agent.run("Refund.", plan=REFUND, inputs={"now": len(refund.calls)})
        raise ConnectionError

    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node(node, retry_policy=policy).add_edge(START, "node")
    with pytest.raises(RunError, match="request is now another"):
        builder.compile().invoke(TASK)
    assert len(refund.calls) == 1


@pytest.mark.parametrize("kept", ["in memory", "in a store", "nowhere"])
def test_a_chat_does_not_repeat_the_effects_of_a_turn_that_failed(kept, tmp_path):
    refund, mail = Spy("refund"), Spy("mail", in_turn(ValueError(), "sent", "sent"))
    job, pauses = plan(call("refund", x=5), call("mail"), answer="Ok."), []
    model = ScriptedModel(planner=[job, plan(answer="It bounced."), job, job], summarizer=".")
    options = {
        "store": tmp_path / "runs.db" if kept == "in a store" else None,
        "replan": "never",
        "on_pause": lambda pause: pauses.append(pause.tool) or Done(),
    }
    agent, saver = agent_with([refund.tool, mail.tool], model, **options), InMemorySaver()
    for text in ("Refund.", "What happened?", "Try again."):
        if kept == "nowhere":
            agent = agent_with([refund.tool, mail.tool], model, **options)
        graph = graph_of(agent.as_node(), saver)
        state = graph.invoke({"messages": [("human", text)]}, THREAD)
    assert (state["messages"][-1].text, refund.calls, pauses) == ("Ok.", [5], ["refund"])
    assert "refund(x=5)" in calls_to(model, "planner")[-1].text
    for failed in agent.list_runs(status="partial"):
        with pytest.raises(RunError, match="taken up"):
            agent.retry(failed.run_id)
    graph.invoke({"messages": [("human", "Another one.")]}, THREAD)
    assert (refund.calls, pauses) == ([5, 5], ["refund"])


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
