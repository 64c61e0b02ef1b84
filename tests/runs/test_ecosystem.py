"""Events, traces, and life among other Runnables."""

import asyncio
import json
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from plan_and_execute import ConfigurationError
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import PATIENCE, Spy, agent_with, call, plan, think

ANSWER = "It is a long answer, in several pieces."


@pytest.fixture
def model():
    return ScriptedModel(
        planner=plan(call("look", x="a"), think("Judge")),
        steps={"Judge": "Judged."},
        summarizer=f"<think>Let me think about that.</think>\n{ANSWER}",
    )


@pytest.fixture
def agent(model):
    return agent_with([Spy("look").tool], model)


def test_events_tell_the_whole_run_and_serialise(local, agent):
    events = local.events(agent)
    kinds = [event.kind for event in events if event.kind != "answer_token"]
    assert kinds == [
        *("run_started", "step_planned", "step_planned", "plan_ready"),
        *("step_started", "tool_started", "tool_finished", "step_finished"),
        *("step_started", "step_finished", "run_finished"),
    ]
    tokens = [event.text for event in events if event.kind == "answer_token"]
    assert len(tokens) > 1 and "".join(tokens) == events[-1].result.final_answer == ANSWER
    assert [json.loads(event.model_dump_json())["kind"] for event in events] == [
        e.kind for e in events
    ]


def test_leaving_the_loop_stops_the_run():
    pay = Spy("pay")
    agent, steps = agent_with([pay.tool]), plan(call("pay", x=1), call("pay", x=2), answer="ok")

    async def leave():
        async for event in agent.aevents("t", plan=steps):
            if event.kind == "step_finished":
                break
        await asyncio.sleep(0.05)

    asyncio.run(leave())
    for event in agent.events("t", plan=steps):
        if event.kind == "step_finished":
            break
    assert pay.calls == [1, 1]
    assert (agent.resume(event.run_id).final_answer, pay.calls) == ("ok", [1, 1, 2])


def test_the_default_is_silent(agent, capsys):
    agent.run("t")
    assert capsys.readouterr() == ("", "")


def test_one_run_is_one_trace_with_named_children(local, agent):
    traces = RunCollectorCallbackHandler()
    local.run(agent, config={"callbacks": [traces], "run_name": "mine", "tags": ["shop"]})
    [root] = traces.traced_runs
    assert root.name == "mine"
    assert [run.name for run in root.child_runs] == ["planner", "step 1", "step 2", "summarizer"]
    [tool_run] = root.child_runs[1].child_runs
    assert (tool_run.name, tool_run.tags) == ("look", ["shop"])


def test_usage_callbacks_agree_with_the_result(local, agent):
    with get_usage_metadata_callback() as counted:
        result = local.run(agent)
    assert counted.usage_metadata["scripted"]["total_tokens"] == result.usage.total_tokens > 0


def test_tools_get_the_callers_configurable(local):
    def whose(config: RunnableConfig) -> str:
        return config["configurable"]["user"]

    config = {"configurable": {"user": "u1"}}
    assert local.run(agent_with([whose]), plan=plan(call("whose")), config=config).outputs == {
        1: "u1"
    }


@pytest.mark.parametrize(
    "given", ["t", {"input": "t"}, {"messages": [("human", "t")]}, [HumanMessage("t")]]
)
def test_invoke_stream_batch_and_pipes(agent, given):
    results = [agent.invoke(given), *agent.stream(given), *agent.batch([given] * 2)]
    results.append(asyncio.run(agent.with_config(tags=["x"]).ainvoke(given)))
    assert [(result["input"], result["final_answer"]) for result in results] == [("t", ANSWER)] * 5
    assert (RunnableLambda(lambda _: given) | agent | (lambda r: r.status)).invoke(0) == "completed"


def test_an_input_of_another_shape_is_refused(agent):
    with pytest.raises(ConfigurationError, match="question"):
        agent.invoke({"question": "t"})


def test_astream_events(agent):
    async def collect():
        return [(event["event"], event["name"]) async for event in agent.astream_events("t")]

    events = asyncio.run(collect())
    assert events[0] == ("on_chain_start", "PlanAndExecuteAgent")
    assert events[-1] == ("on_chain_end", "PlanAndExecuteAgent")
    assert {("on_tool_end", "look"), ("on_chat_model_stream", "ScriptedModel")} <= set(events)


def test_as_a_node_on_messages_state(agent, model):
    graph = StateGraph(MessagesState).add_node("solve", agent).add_edge(START, "solve")
    graph, config = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    graph.invoke({"messages": [("human", "First question")]}, config)
    state = asyncio.run(graph.ainvoke({"messages": [("human", "Second question")]}, config))
    texts = [message.text for message in state["messages"]]
    assert texts == ["First question", ANSWER, "Second question", ANSWER]
    assert "First question" in model.calls[3].text


def test_a_failed_run_does_not_speak_as_an_answer():
    agent = agent_with([], ScriptedModel({"steps": []}))
    assert "not completed" in agent.invoke({"messages": ["t"]})["messages"][0].text
    assert (
        "not completed"
        in agent_with([agent]).run("t", plan=plan(call("plan_and_execute", task="t"))).error
    )


def test_parallel_steps_keep_their_own_results_when_a_graph_replays():
    """The chains finish in opposite orders in the two passes."""
    order, ended = ["a", "b"], threading.Event()

    def reply(asked):
        if asked.step == f"{order[1]}1":
            ended.wait(PATIENCE)
        if asked.step == f"{order[0]}2":
            ended.set()
        return f"of {asked.step}"

    agent = agent_with([], ScriptedModel(reply))
    heads = [think(name, depends_on=[]) for name in ("a1", "b1")]
    steps = plan(
        *heads, think("a2", depends_on=[1]), think("b2", depends_on=[2]), answer="${3}, ${4}"
    )

    def node(state):
        answer = agent.run("t", plan=steps).final_answer
        interrupt("Go on?")
        return {"messages": [AIMessage(answer)]}

    graph = (
        StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(InMemorySaver())
    )
    config = {"configurable": {"thread_id": "1"}}
    graph.invoke({"messages": []}, config)
    order.reverse()
    ended.clear()
    assert graph.invoke(Command(resume=True), config)["messages"][-1].text == "of a2, of b2"


def test_as_a_tool_of_another_agent(local, agent):
    outer = create_agent(
        ScriptedModel([tool_call("helper", task="t"), "ok"]), [agent.as_tool(name="helper")]
    )
    assert outer.invoke({"messages": ["go"]})["messages"][2].text == ANSWER
    result = local.run(
        agent_with([agent]), plan=plan(call("plan_and_execute", task="t"), answer="${1}")
    )
    assert (result.final_answer, result.usage.model_calls) == (ANSWER, 3)


class Verdict(BaseModel):
    count: int


@pytest.mark.parametrize(
    ("second", "expected"), [({"count": 4}, Verdict(count=4)), ("Four.", None)]
)
def test_response_format_is_checked(local, second, expected):
    model = ScriptedModel(summarizer=[{"count": "many"}, second])
    agent = agent_with([Spy("look").tool], model, response_format=Verdict)
    result = local.run(agent, plan=plan(call("look")))
    assert (result.structured_response, result.status) == (
        expected,
        "completed" if expected else "partial",
    )
    assert "valid integer" in model.calls[1].text


def test_a_structured_answer_of_only_defaults_is_refused():
    class Optional(BaseModel):
        value: int | None = None

    model = ScriptedModel(summarizer=[{"result": {"value": 3}}, {"value": 3}])
    agent = agent_with([Spy("look").tool], model, response_format=Optional)
    assert agent.run("t", plan=plan(call("look"))).structured_response.value == 3


class TestComposing:
    @pytest.fixture
    def model(self):
        return ScriptedModel("The answer.", planner="1. Go")

    def test_a_chat_stream_shows_the_answer_once(self, model):
        graph = StateGraph(MessagesState).add_node("solve", agent_with([], model))
        stream = (
            graph.add_edge(START, "solve")
            .compile()
            .stream({"messages": ["t"]}, stream_mode="messages")
        )
        assert [message.text for message, _ in stream] == ["The answer."]

    def test_a_pydantic_state_and_an_image(self, model):
        class State(BaseModel):
            messages: list

        image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
        asked = HumanMessage([{"type": "text", "text": "What is this?"}, image])
        assert agent_with([], model).invoke(State(messages=[asked])).input == "What is this?"
        assert all(asked.content in [m.content for m in call.messages] for call in model.calls)

    @pytest.mark.filterwarnings("ignore:This API is in beta")
    def test_a_configured_agent_is_a_tool_too(self, model):
        inner = agent_with([], model).with_config(tags=["inner"]).as_tool(name="inner")
        result = agent_with([inner]).run("t", plan=plan(call("inner", task="t")))
        assert result.intermediate_steps == ["The answer."]


def test_a_tool_that_returns_a_command_is_judged_by_its_message():
    from langchain.agents.middleware import TodoListMiddleware

    todo = {"content": "Call Ann", "status": "pending"}
    agent = agent_with([], middleware=[TodoListMiddleware()])
    result = agent.run("Note it.", plan=plan(call("write_todos", todos=[todo]), answer="${1}"))
    assert result.status == "completed" and "Call Ann" in result.final_answer
