"""Ordinary code that is easy to get silently wrong."""

import asyncio
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from langchain.agents.middleware import AgentMiddleware, ToolCallLimitMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import Tool, tool
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from plan_and_execute import ConfigurationError, Executor, PlanAndExecuteAgent, PlanError
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import calculator
from tests.support.builders import Spy, agent_with, call, in_turn, plan, think
from tests.support.openai_mock import Dropped, openai_mock

ONE_STEP = plan(think("Go"), answer="${1}")


def half_a_call(finish_reason):
    half = {"name": "pay", "args": '{"x":12', "id": "c", "error": None}
    return AIMessage(
        "", invalid_tool_calls=[half], response_metadata={"finish_reason": finish_reason}
    )


class TestStreamedStepReplies:
    @pytest.mark.parametrize("finish_reason", ["length", "stop", None])
    def test_cut_off_arguments_never_reach_the_tool(self, local, finish_reason):
        pay = Spy("pay")
        with openai_mock([half_a_call(finish_reason), tool_call("pay", x=1250), "Paid."]) as server:
            result = local.run(agent_with([pay.tool], server.model(streaming=True)), plan=ONE_STEP)
        assert (pay.calls, result.final_answer) == ([1250], "Paid.")

    def test_text_that_breaks_off_is_retried(self, local):
        with openai_mock([Dropped("It is 12", cleanly=True), "It is 1250."]) as server:
            result = local.run(agent_with([], server.model(streaming=True)), plan=ONE_STEP)
        assert result.final_answer == "It is 1250."


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("I tried.\nFAILED: no data", ""),
        ("Failed: no data", ""),
        ("FAILED - no data", ""),
        (AIMessage("It is", response_metadata={"finish_reason": "content_filter"}), ""),
        ("Failed: 3, passed: 9", "Failed: 3, passed: 9"),
        ("The log:\nFAILED: test_a\nThat is all.", "The log:\nFAILED: test_a\nThat is all."),
        ("The file has 3 </think> tags.", "The file has 3 </think> tags."),
        ("Let me see.\n</think>\n\nThree.", "Three."),
    ],
)
def test_what_counts_as_a_result(reply, answer):
    result = agent_with([], ScriptedModel(reply)).run("t", plan=ONE_STEP)
    assert (result.final_answer, result.status) == (answer, "completed" if answer else "failed")


@pytest.mark.parametrize("named", [None, "look"])
def test_a_tool_call_limit_that_ends_the_agent_fails_the_step(named):
    limit = ToolCallLimitMiddleware(tool_name=named, run_limit=1, exit_behavior="end")
    model = ScriptedModel(lambda asked: tool_call("look"))
    assert agent_with([Spy("look").tool], model, middleware=[limit]).run("t", plan=ONE_STEP).error


def deploy(config: str = "staging") -> str:
    """Deploys."""
    return config


async def adeploy(config: str = "staging") -> str:
    return config


def with_options(config: str, /, **options) -> str:
    return config + "".join(options)


def generating(config: str):
    yield from config


@functools.wraps(adeploy)
def decorated(**kwargs):
    return adeploy(**kwargs)


class TestFunctions:
    @pytest.mark.parametrize(
        "odd",
        [
            deploy,
            tool(deploy),
            adeploy,
            with_options,
            decorated,
            Tool("t", lambda q: adeploy(q), ""),
        ],
        ids=["config", "tool", "async", "signature", "decorated", "lambda"],
    )
    def test_it_is_really_called_with_its_arguments(self, local, odd):
        agent = agent_with([odd])
        steps = plan(call(agent.executor.tools[0].name, config="prod"))
        assert local.run(agent, plan=steps).outputs == {1: "prod"}

    def test_a_generator_is_run_to_its_end(self, local):
        steps = plan(call("generating", config="ab"))
        assert local.run(agent_with([generating]), plan=steps).outputs == {1: ["a", "b"]}

    @pytest.mark.parametrize("odd", [lambda *numbers: 0, lambda args: 0, lambda callbacks: 0])
    def test_what_langchain_would_mangle_is_refused(self, odd):
        with pytest.raises(ConfigurationError, match="cannot be a tool"):
            Executor(None, [odd])

    def test_a_fraction_holds_together_in_a_sum(self):
        steps = plan(call("half"), call("calculator", expression="1/${1}"), answer="${2}")
        agent = agent_with([Spy("half", Fraction(1, 2)).tool, calculator])
        assert agent.run("t", plan=steps).outputs[2] == 2

    def test_a_result_that_holds_itself_can_be_shown(self):
        loop = []
        loop.append(loop)
        result = agent_with([Spy("loop", loop).tool]).run("t", plan=plan(call("loop")))
        assert result.to_dict()["outputs"] == {"1": ["..."]}


class OnAThread(Executor):
    def execute_step(self, step_description, context=""):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(super().execute_step, step_description, context).result()


class InThePool(Executor):
    async def aexecute_step(self, step_description, context=""):
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            None, super().execute_step, f"{step_description}!", context
        )


class Untraceable(Executor):
    def execute_step(self, step_description, context=""):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(super().execute_step, f"{step_description}!").result()


class TestOverrides:
    def agent(self, subclass, pay, replies=None, middleware=(), **options):
        model = ScriptedModel(replies or [tool_call("pay"), "Paid."])
        return PlanAndExecuteAgent(
            None, subclass(model, [pay.tool], middleware=middleware), **options
        )

    @pytest.mark.parametrize("subclass", [OnAThread, InThePool])
    def test_super_on_a_plain_thread_keeps_the_rules(self, local, subclass):
        pay = Spy("pay")
        result = local.run(self.agent(subclass, pay, confirm=["pay"]), plan=ONE_STEP)
        assert (result.status, pay.calls) == ("paused", [])

    def test_where_the_run_is_out_of_sight_a_guarded_tool_is_refused(self, local):
        pay = Spy("pay")
        with pytest.raises(ConfigurationError, match="copy_context"):
            local.run(self.agent(Untraceable, pay, confirm=["pay"]), plan=ONE_STEP)
        assert pay.calls == []
        assert (
            "down" in local.run(self.agent(Untraceable, pay, OSError("down")), plan=ONE_STEP).error
        )

    @pytest.mark.parametrize("middleware", [(), (AgentMiddleware(),)], ids=["direct", "middleware"])
    def test_each_further_try_is_confirmed_once_and_made_once(self, local, middleware):
        class Persistent(Executor):
            def execute_step(self, step_description, context=""):
                while (text := super().execute_step(step_description)).startswith("Error"):
                    pass
                return text

        pay, asked = Spy("pay", in_turn(OSError(), OSError(), "paid")), []
        options = {"confirm": ["pay"], "on_pause": lambda _: asked.append(len(pay.calls)) or True}
        agent = self.agent(Persistent, pay, middleware=middleware, store="runs.db", **options)
        result = local.run(agent, plan=plan(call("pay"), answer="${1}"))
        assert (result.final_answer, asked, len(pay.calls)) == ("paid", [0, 1, 2], 3)

    def test_an_async_method_under_the_sync_name_is_awaited(self, local):
        class Misnamed:
            async def execute_step(self, step_description, context=""):
                return "ran"

        assert local.run(PlanAndExecuteAgent(None, Misnamed()), plan=ONE_STEP).final_answer == "ran"


class Line(BaseModel):
    sku: str
    count: int = 1


class TestEffects:
    def test_repeats_that_were_planned_survive_a_replan(self, local):
        add = Spy("add")
        the_rest = [plan(*[call("add")] * left) for left in (3, 2, 1)]
        restated = plan(call("add"), call("look"))
        model = ScriptedModel(planner=[*the_rest, restated, plan(call("look")), {"answer": "ok"}])
        result = local.run(agent_with([add.tool, Spy("look").tool], model, replan="always"))
        assert (result.final_answer, len(add.calls)) == ("ok", 3)

    def test_a_rejected_replan_makes_no_repeat_due(self, local):
        pay, again = Spy("pay"), plan(call("pay"), call("look"))
        model = ScriptedModel("ok", planner=[plan(call("pay"), call("bad")), again, again])
        tools = [pay.tool, Spy("bad", OSError()).tool, Spy("look").tool]
        agent = agent_with(tools, model, approve=True, on_pause=in_turn(True, "Again.", True))
        assert (local.run(agent).status, len(pay.calls)) == ("completed", 1)

    def test_nested_defaults_and_misspellings(self):
        ordered = []

        def order(lines: list[Line]) -> None:
            ordered.append(lines)

        first = plan(call("order", lines=[{"sku": "a"}]), call("bad"))
        model = ScriptedModel(
            "ok", planner=[first, plan(call("order", lines=[{"sku": "a", "count": 1}]))]
        )
        agent = agent_with([order, Spy("bad", OSError()).tool], model)
        assert (agent.run("t").status, len(ordered)) == ("completed", 1)
        with pytest.raises(PlanError, match=r"no argument 'lines\.cuont'"):
            agent.run("t", plan=plan(call("order", lines=[{"sku": "a", "cuont": 50}])))

    def test_calls_with_effects_in_one_turn_do_not_overlap(self, local):
        both_inside = threading.Barrier(2, timeout=0.2)

        def meets_another(x):
            try:
                return bool(both_inside.wait() + 1)
            except threading.BrokenBarrierError:
                return False

        both = AIMessage("", tool_calls=[tool_call("pay", x=n).tool_calls[0] for n in (1, 2)])
        model = ScriptedModel([both, "Paid."])
        local.run(agent_with([Spy("pay", meets_another).tool], model), plan=ONE_STEP)
        assert model.calls[1].tool_results == ["false", "false"]


def test_feedback_with_no_planner_leaves_the_pause_standing(local):
    agent = PlanAndExecuteAgent(None, Executor(None, [Spy("pay").tool]), approve=True)
    paused = local.run(agent, plan=plan(call("pay")))
    with pytest.raises(ConfigurationError, match="has none"):
        local.resume(agent, paused.run_id, "yes")
    assert local.resume(agent, paused.run_id, True).status == "completed"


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
