"""What tools and callers may expect, because `create_agent` does it."""

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from plan_and_execute import Executor, PlanAndExecuteAgent, create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.providers.agents import one_step, run_step, tool_step
from tests.providers.mocks import Chat
from tests.support.builders import Spy, agent_with, call, plan, think
from tests.support.server import Say


def report_progress() -> str:
    """Do some work."""
    get_stream_writer()("half done")
    return "done"


def test_tool_step_may_use_the_stream_writer(serve):
    """It may in an agent step, and in `create_agent`."""
    mock = serve(Chat, Say(calls=[("report_progress", {})]), Say("Six."))
    run_step(mock.model(), [report_progress])
    assert mock.requests[1]["messages"][-1]["content"] == "done"
    agent = PlanAndExecuteAgent(None, Executor(None, [report_progress]))
    assert agent.run("t", plan=tool_step("report_progress")).error is None


def test_custom_events_reach_the_enclosing_graph(serve):
    def work(runtime: ToolRuntime) -> str:
        """Do some work."""
        runtime.stream_writer("half done")
        return "done"

    def heard(node):
        graph = StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile()
        parts = graph.stream({"messages": [("human", "t")]}, stream_mode="custom", subgraphs=True)
        return [data for _, data in parts]

    stock = serve(Chat, Say(calls=[("work", {})]), Say("Six."))
    assert heard(create_agent(stock.model(), [work])) == ["half done"]
    ours = serve(Chat, Say('{"steps": [{"tool": "work", "args": {}}], "answer": "${1}"}'))
    assert heard(create_plan_and_execute_agent([work], llm=ours.model())) == ["half done"]


def test_the_lower_max_concurrency_holds():
    agent = agent_with([Spy("look", read_only=True).tool])
    steps = plan(call("look", x=1), call("look", x=2), answer="Done.")
    first, second = agent.invoke("t", {"max_concurrency": 1}, plan=steps).steps
    assert second.started >= first.finished


def note(runtime: ToolRuntime) -> list:
    """Make a note."""
    return [Command(update={"messages": [ToolMessage("noted", tool_call_id=runtime.tool_call_id)]})]


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_a_tool_may_return_a_list_of_commands(store):
    model = ScriptedModel([tool_call("note"), tool_call("pay"), "Done."])
    agent = agent_with([note, Spy("pay").tool], model, store=store, confirm=["pay"])
    paused = agent.run("t", plan=plan(call("note"), think("Note it"), answer="${1}"))
    assert agent.resume(paused.run_id, True).final_answer == "noted"
    assert model.calls[-1].tool_results == ["noted", "pay:None"]


def test_a_hand_off_to_the_enclosing_graph_is_refused_in_words():
    transfer = Spy("transfer", Command(graph=Command.PARENT, goto="sales"))
    model = ScriptedModel([tool_call("transfer"), "FAILED: no."])
    agent = agent_with([transfer.tool], model)
    assert "cannot hand over" in agent.run("t", plan=tool_step("transfer")).error
    agent.run("t", plan=one_step())
    assert "cannot hand over" in model.calls[-1].tool_results[0]
