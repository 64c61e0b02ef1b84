"""The agent in a LangGraph graph."""

import asyncio

import pytest
from langchain.tools import ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, Send, interrupt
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

    @property
    def graph(self):
        node = self.agent.as_node()
        return graph_of(graph_of(node) if self._is_nested else node, self.saver)

    def __call__(self, given, **options):
        if self._store:
            self.restart()
        graph = self.graph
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


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("updates", [1, 2])
def test_the_same_run_goes_on_after_the_graphs_state_is_updated(refunds, updates, durability):
    refunds(TASK, durability=durability)
    for decided, next_one in ((50, {"x": 51}), (51, None)):
        for _ in range(updates):
            refunds.graph.update_state(THREAD, {"messages": [("system", "A note.")]}, START)
        state = refunds(Command(resume=True), durability=durability)
        assert refunds.refund.calls[-1] == decided
        assert next_one is None or asked_in(state)["args"] == next_one
    assert (refunds.refund.calls, state["messages"][-1].text) == ([50, 51], "Refunded.")
    assert asked_in(refunds(TASK))["args"] == {"x": 500}


def test_an_update_decides_nothing(refunds):
    refunds(TASK)
    refunds(Command(resume=True))
    refunds.graph.update_state(THREAD, {"messages": [("system", "A note.")]}, START)
    assert asked_in(refunds(None))["args"] == {"x": 51}
    assert refunds.refund.calls == [50]


def test_going_back_to_before_a_finished_run_starts_a_new_one(refunds):
    refunds(TASK)
    before = refunds.graph.get_state(THREAD).config
    refunds(Command(resume=True))
    refunds(Command(resume=True))
    refunds.graph.update_state(before, {"messages": [("human", "Refund more.")]}, START)
    assert asked_in(refunds(Command(resume=True)))["args"] == {"x": 500}
    assert refunds.refund.calls == [50, 51]


def test_an_answer_from_before_the_question_is_not_its_answer():
    refunds = Refunds()
    graph = graph_of(refunds.agent.as_node(), InMemorySaver(), interrupt_before=["solve"])
    graph.invoke(TASK, THREAD)
    for given in (Command(resume=True), None):
        assert asked_in(graph.invoke(given, THREAD))["args"] == {"x": 50}
    assert asked_in(graph.invoke(Command(resume=True), THREAD))["args"] == {"x": 51}
    assert refunds.refund.calls == [50]


def test_an_update_with_several_runs_paused_in_one_node_is_refused():
    refunds = Refunds()
    builder = StateGraph(MessagesState).add_node("solve", refunds.agent.as_node())
    builder.add_conditional_edges(START, lambda state: [Send("solve", state)] * 2)
    graph = builder.compile(InMemorySaver())
    assert len(graph.invoke(TASK, THREAD)["__interrupt__"]) == 2
    graph.update_state(THREAD, {"messages": [("system", "A note.")]}, START)
    with pytest.raises(RunError, match="several runs"):
        graph.invoke(None, THREAD)


def test_after_an_update_one_answer_goes_to_neither_of_two_nodes():
    one, other = Refunds(), Refunds()
    builder = StateGraph(MessagesState)
    for name, each in {"one": one, "other": other}.items():
        builder.add_node(name, each.agent.as_node()).add_edge(START, name)
    graph = builder.compile(InMemorySaver())
    graph.invoke(TASK, THREAD)
    graph.update_state(THREAD, {"messages": [("system", "A note.")]}, START)
    asked = graph.invoke(Command(resume=True), THREAD)["__interrupt__"]
    assert one.refund.calls == other.refund.calls == []
    graph.invoke(Command(resume={each.id: True for each in asked}), THREAD)
    assert one.refund.calls == other.refund.calls == [50]


def test_a_node_that_loops_keeps_its_run_through_an_update_in_its_own_name():
    refunds = Refunds()
    builder = StateGraph(MessagesState).add_node("solve", refunds.agent.as_node())
    builder.add_conditional_edges(
        "solve", lambda _: END if 501 in refunds.refund.calls else "solve"
    )
    graph = builder.add_edge(START, "solve").compile(InMemorySaver())
    for given in (TASK, *[Command(resume=True)] * 3):
        graph.invoke(given, THREAD)
    graph.update_state(THREAD, {"messages": [("system", "A note.")]})
    assert "__interrupt__" not in graph.invoke(Command(resume=True), THREAD)
    assert refunds.refund.calls == [50, 51, 500, 501]


@pytest.mark.parametrize("is_tried_again", [False, True])
def test_a_question_that_an_error_kept_from_the_person_takes_no_answer(is_tried_again):
    refunds, errors = Refunds(), [ConnectionError()]
    node = refunds.agent.as_node()

    def notifying(state):
        try:
            return node.invoke(state)
        except GraphInterrupt:
            if refunds.refund.calls and errors:
                raise errors.pop() from None
            raise

    again = RetryPolicy(initial_interval=0, jitter=False, max_attempts=1 + is_tried_again)
    builder = StateGraph(MessagesState).add_node("solve", notifying, retry_policy=again)
    graph = builder.add_edge(START, "solve").compile(InMemorySaver())
    graph.invoke(TASK, THREAD)
    if not is_tried_again:
        with pytest.raises(ConnectionError):
            graph.invoke(Command(resume=True), THREAD)
    assert asked_in(graph.invoke(Command(resume=True), THREAD))["args"] == {"x": 51}
    assert "__interrupt__" not in graph.invoke(Command(resume={"x": 7}), THREAD)
    assert refunds.refund.calls == [50, 7]


def test_a_second_call_in_one_node_is_refused():
    node = agent_with([], ScriptedModel(planner={"answer": "7"})).as_node()
    with pytest.raises(ConfigurationError, match="a node of its own"):
        graph_of(node | node).invoke(TASK)


def test_a_node_that_the_graph_tries_again_goes_on_with_its_run():
    send, errors = Spy("send"), [ConnectionError()]
    node = agent_with([send.tool], ScriptedModel(planner={"steps": [call("send", x=1)]})).as_node()

    def flaky(state):
        update = node.invoke(state)
        if errors:
            raise errors.pop()
        return update

    again = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node(flaky, retry_policy=again).add_edge(START, "flaky")
    assert len(builder.compile(InMemorySaver()).invoke(TASK, THREAD)["messages"]) == 2
    assert send.calls == [1]


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_run_that_was_lost_is_not_started_afresh(is_updated):
    (refunds := Refunds())(TASK)
    refunds.restart()
    if is_updated:
        refunds.graph.update_state(THREAD, {"messages": [("system", "A note.")]}, START)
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


def sending(send, *steps, **options):
    """A node whose run sends the text of its task, and then takes these steps."""
    planner = lambda asked: {  # noqa: E731
        "steps": [call("send", x=asked.text.splitlines()[-1]), *steps],
        "answer": "Sent.",
    }
    tools = [send.tool, *options.pop("tools", ())]
    return agent_with(tools, ScriptedModel(planner=planner, summarizer="No."), **options).as_node()


def asking(state):
    interrupt("Go on?")


NOTE = {"messages": [("human", "A note.")]}


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("steps", [[], [call("send", x="${1.missing}")]], ids=["done", "failed"])
@pytest.mark.parametrize("shape", ["sibling", "subgraph"])
def test_a_finished_node_that_is_entered_again_repeats_nothing(shape, steps, durability):
    send = Spy("send")
    builder = StateGraph(MessagesState).add_node("send", sending(send, *steps, replan="never"))
    builder.add_node(asking).add_edge(START, "send")
    builder.add_edge(START if shape == "sibling" else "send", "asking")
    saver = InMemorySaver()
    graph = builder.compile(saver) if shape == "sibling" else graph_of(builder.compile(), saver)
    graph.invoke(TASK, THREAD, durability=durability)
    for _ in range(2):
        graph.update_state(THREAD, NOTE, START)
        asyncio.run(graph.ainvoke(None, THREAD, durability=durability))
    state = graph.invoke(Command(resume=True), THREAD)
    assert send.calls == ["Refund."]
    assert [message.type for message in state["messages"]].count("ai") == 1
    graph.invoke(NOTE, THREAD)
    assert send.calls == ["Refund.", "A note."]


@pytest.mark.parametrize("is_lost", [False, True])
@pytest.mark.parametrize("is_updated", [False, True])
def test_a_node_that_was_cut_off_repeats_nothing(is_updated, is_lost):
    send, saver, stops = Spy("send"), InMemorySaver(), [KeyboardInterrupt()]

    def look() -> str:
        """Look."""
        if stops:
            raise stops.pop()
        return "Nothing."

    def build():
        return graph_of(sending(send, call("look"), tools=[look], read_only=["look"]), saver)

    with pytest.raises(KeyboardInterrupt):
        (graph := build()).invoke(TASK, THREAD)
    if is_updated:
        graph.update_state(THREAD, NOTE, START)
    if is_lost:
        with pytest.raises(RunError, match="store="):
            build().invoke(None, THREAD)
    else:
        assert graph.invoke(None, THREAD)["messages"][-1].text == "Sent."
    assert send.calls == ["Refund."]


def test_after_an_update_each_send_takes_up_the_run_that_had_its_task():
    send, names = Spy("send"), ["ann", "bo"]
    builder = StateGraph(MessagesState).add_node("send", sending(send)).add_node(asking)
    builder.add_conditional_edges(
        START, lambda _: ["asking", *(Send("send", {"messages": [name]}) for name in names)]
    )
    graph = builder.compile(InMemorySaver())
    graph.invoke(TASK, THREAD)
    names.reverse()
    graph.update_state(THREAD, NOTE, START)
    graph.invoke(None, THREAD)
    names[:] = ["cy"]
    graph.update_state(THREAD, NOTE, START)
    with pytest.raises(RunError, match="several runs"):
        graph.invoke(None, THREAD)
    assert sorted(send.calls) == ["ann", "bo"]


def test_after_an_update_a_loop_in_a_subgraph_still_starts_new_runs():
    send = Spy("send")
    builder = StateGraph(MessagesState).add_node("send", sending(send, confirm=True))
    builder.add_conditional_edges("send", lambda _: END if len(send.calls) == 2 else "send")
    graph = graph_of(builder.add_edge(START, "send").compile(), InMemorySaver())
    graph.invoke(TASK, THREAD)
    graph.update_state(THREAD, NOTE, START)
    assert asked_in(graph.invoke(Command(resume=True), THREAD))["args"] == {"x": "A note."}
    assert send.calls == ["Refund."]
