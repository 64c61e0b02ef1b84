"""The agent in a LangGraph graph."""

import asyncio

import pytest
from langchain.tools import ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from plan_and_execute import ConfigurationError, RunError, Skip
from plan_and_execute.testing import ScriptedModel
from tests.service.test_requests import EVERY_KIND, calling
from tests.support.builders import Spy, agent_with, call, think

THREAD = {"configurable": {"thread_id": "1"}}
TASK = {"messages": [("human", "Refund.")]}


def graph_of(node, saver=None, state=MessagesState, **options):
    return (
        StateGraph(state).add_node("solve", node).add_edge(START, "solve").compile(saver, **options)
    )


def asked_in(state):
    [asked] = state["__interrupt__"]
    return asked.value


class Refunds:
    """Its planner would say something else if it were asked again. With a store, each call is as
    after a restart."""

    def __init__(self, store=None, is_async=False, is_nested=False):
        self.refund, self.saver = Spy("refund"), InMemorySaver()
        plans = [{"steps": [call("refund", x=n), call("refund", x=n + 1)]} for n in (50, 500)]
        self.model = ScriptedModel(planner=plans, summarizer="Refunded.")
        self._store, self._is_async, self._is_nested = store, is_async, is_nested
        self.restart()

    def restart(self):
        self.agent = agent_with([self.refund.tool], self.model, confirm=True, store=self._store)

    def __call__(self, given, **options):
        if self._store:
            self.restart()
        node = self.agent.as_node()
        graph = graph_of(graph_of(node) if self._is_nested else node, self.saver)
        if self._is_async:
            return asyncio.run(graph.ainvoke(given, THREAD, **options))
        return graph.invoke(given, THREAD, **options)


@pytest.fixture(params=[(), ("runs.db",), ("runs.db", True), (None, True, True)], ids=str)
def refunds(request):
    return Refunds(*request.param)


def test_each_pause_interrupts_and_the_same_run_goes_on(refunds):
    assert asked_in(refunds(TASK))["args"] == {"x": 50}
    assert asked_in(refunds(Command(resume={"x": 40})))["args"] == {"x": 51}
    state = refunds(Command(resume=Skip("Enough.")))
    assert [message.text for message in state["messages"]] == ["Refund.", "Refunded."]
    assert refunds.refund.calls == [40]
    assert asked_in(refunds(TASK))["args"] == {"x": 500}  # the thread's next task is a new run


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_going_on_with_no_decision_does_not_spend_the_last_one_again(refunds, durability):
    refunds(TASK, durability=durability)
    refunds(Command(resume=True), durability=durability)
    for _ in range(2):
        assert asked_in(refunds(None, durability=durability))["args"] == {"x": 51}
    assert "not completed" in refunds(Command(resume=False))["messages"][-1].text
    assert refunds.refund.calls == [50]


def test_a_decision_that_does_not_fit_is_asked_for_again(refunds):
    refunds(TASK)
    again = asked_in(refunds(Command(resume="yes")))
    assert again["args"] == {"x": 50} and "True" in again["problem"]
    assert "problem" not in asked_in(refunds(Command(resume=True)))
    assert "__interrupt__" not in refunds(Command(resume=True))
    assert refunds.refund.calls == [50, 51]


def test_a_decision_for_a_pause_that_was_decided_elsewhere_goes_to_no_other(refunds):
    refunds.agent.resume(asked_in(refunds(TASK))["run_id"], True)
    assert asked_in(refunds(Command(resume=True)))["args"] == {"x": 51}
    assert refunds.refund.calls == [50]


def test_a_run_that_was_lost_is_not_started_afresh():
    (refunds := Refunds())(TASK)
    refunds.restart()
    with pytest.raises(RunError, match="store="):
        refunds(Command(resume=True))
    assert (refunds.refund.calls, len(refunds.model.calls)) == ([], 1)


def test_interrupt_in_on_pause_is_refused():
    refunds = Refunds()
    refunds.agent.on_pause = lambda pause: interrupt(pause.args)
    with pytest.raises(ConfigurationError, match="as_node"):
        graph_of(refunds.agent, InMemorySaver()).invoke(TASK, THREAD)


def test_the_node_writes_only_the_reply_and_the_structured_answer():
    class Prime(BaseModel):
        value: int

    class State(MessagesState):
        structured_response: Prime
        plan: str

    model = ScriptedModel(planner={"answer": "7"}, summarizer={"value": 7})
    agent = agent_with([], model, response_format=Prime)
    [update] = graph_of(agent.as_node(), state=State).stream(TASK)
    assert list(update["solve"]) == ["messages", "structured_response"]
    assert graph_of(agent, state=State).invoke(TASK)["structured_response"] == Prime(value=7)


@pytest.mark.parametrize("step", EVERY_KIND)
def test_tools_have_the_graphs_runtime_in_every_kind_of_step(step):
    def who(runtime: ToolRuntime[dict]) -> str:
        """Say who is asking."""
        runtime.stream_writer(runtime.store.get(("users",), runtime.context["user"]).value)
        return "ok"

    (store := InMemoryStore()).put(("users",), "ada", {"name": "Ada"})
    model = ScriptedModel(calling("who"), planner={"steps": [step], "answer": "Done."})
    graph = graph_of(agent_with([who], model).as_node(), store=store)
    assert list(graph.stream(TASK, stream_mode="custom", context={"user": "ada"})) == [
        {"name": "Ada"}
    ]


@pytest.mark.parametrize("as_node", [True, False])
@pytest.mark.parametrize("is_async", [True, False])
def test_the_answer_streams_token_by_token_and_once(as_node, is_async):
    answer = "Seven is a prime, and so is eleven."
    model = ScriptedModel("A thought.", planner={"steps": [think("A")]}, summarizer=answer)
    agent = agent_with([], model)
    graph = graph_of(agent.as_node() if as_node else agent, InMemorySaver())

    async def streamed():
        return [each async for each in graph.astream(TASK, THREAD, stream_mode="messages")]

    chunks = (
        asyncio.run(streamed())
        if is_async
        else [*graph.stream(TASK, THREAD, stream_mode="messages")]
    )
    reply = graph.get_state(THREAD).values["messages"][-1]
    assert len(chunks) > 1 and "".join(chunk.text for chunk, _ in chunks) == reply.text == answer
    about = {
        (chunk.id, meta["langgraph_node"], meta["plan_and_execute_role"]) for chunk, meta in chunks
    }
    assert about == {(reply.id, "solve", "summarizer")}


def test_each_model_call_says_its_role():
    class Roles(BaseCallbackHandler, list):
        def on_chat_model_start(self, *args, metadata, **kwargs):
            self.append(metadata["plan_and_execute_role"])

    agent = agent_with([], ScriptedModel("Done.", planner={"steps": [think("A")]}))
    agent.run("t", config={"callbacks": [roles := Roles()]})
    assert roles == ["planner", "executor", "summarizer"]
