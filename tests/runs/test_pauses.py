import asyncio
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from plan_and_execute import ConfigurationError, Executor, PlanAndExecuteAgent, PlanError, RunError
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import ask_user
from tests.support.builders import PATIENCE, Spy, agent_with, call, calls_to, plan, statuses, think


@pytest.fixture
def pay():
    return Spy("pay")


def together(*replies):
    return AIMessage("", tool_calls=[reply.tool_calls[0] for reply in replies])


class TestApproval:
    def paused(self, local, pay, *plans):
        model = ScriptedModel(planner=[plan(call("pay", x=1)), *plans], summarizer="ok")
        tools = [pay.tool, Spy("bad", OSError(), read_only=True).tool]
        agent = agent_with(tools, model, approve=True)
        return agent, local.run(agent), model

    def test_refusal_ends_the_run(self, local, pay):
        agent, paused, _ = self.paused(local, pay)
        assert "error" not in paused and paused.pause.plan == paused.plan == plan(call("pay", x=1))
        result = local.resume(agent, paused.run_id, False)
        assert (result.status, statuses(result), pay.calls) == ("failed", ["skipped"], [])

    def test_an_edit_is_checked_and_a_bad_one_leaves_the_pause(self, local, pay):
        agent, paused, _ = self.paused(local, pay)
        with pytest.raises(PlanError, match="no tool 'pey'"):
            local.resume(agent, paused.run_id, plan(call("pey")))
        with pytest.raises(ConfigurationError, match="takes True, False, a Plan"):
            local.resume(agent, paused.run_id, 3)
        assert local.resume(agent, paused.run_id).pause.id == paused.pause.id
        assert local.resume(agent, paused.run_id, plan(call("pay", x=2))).outputs == {1: "pay:2"}

    def test_changing_the_shown_plan_changes_nothing(self, local, pay):
        agent, paused, _ = self.paused(local, pay)
        paused.plan.steps[0].args["x"] = paused.pause.plan.steps[0].args["x"] = 999
        local.resume(agent, paused.run_id, True)
        assert pay.calls == [1]

    def test_feedback_goes_to_the_planner(self, local, pay):
        agent, paused, model = self.paused(local, pay, plan(call("pay", x=2)))
        again = local.resume(agent, paused.run_id, "Pay two.")
        assert "Pay two." in model.calls[1].text and '"x":1' in model.calls[1].text
        assert again.pause.id != paused.pause.id
        assert local.resume(agent, paused.run_id, True).outputs == {1: "pay:2"}

    def test_a_replan_is_approved_too(self, local, pay):
        agent, paused, _ = self.paused(local, pay, plan(call("pay", x=3)))
        again = local.resume(agent, paused.run_id, plan(call("pay", x=2), call("bad")))
        assert (again.pause.kind, pay.calls) == ("plan", [2])
        again.plan.steps[-1].args["x"] = "${1}"
        assert local.resume(agent, paused.run_id, again.plan).status == "completed"
        assert pay.calls == [2, "pay:2"]


def test_independent_steps_go_on_and_a_refusal_is_not_replanned(local, pay):
    look = Spy("look")
    steps = plan(call("pay"), call("look", x="${1}"), call("look", x="free", depends_on=[]))
    model = ScriptedModel(planner=steps, summarizer="ok")
    agent = agent_with([pay.tool, look.tool], model, confirm=["pay"])
    paused = local.run(agent)
    assert look.calls == ["free"]
    result = local.resume(agent, paused.run_id, False)
    assert (statuses(result), result.status) == (["failed", "skipped", "completed"], "partial")
    assert (pay.calls, len(calls_to(model, "planner"))) == ([], 1)


def test_each_item_is_confirmed(local, pay):
    asked = []
    agent = agent_with([pay.tool], confirm=["pay"], on_pause=lambda p: asked.append(p.args) or True)
    local.run(agent, plan=plan(call("pay", for_each=[1, 2], x="${item}")))
    assert (asked, pay.calls) == ([{"x": 1}, {"x": 2}], [1, 2])


def test_on_pause_may_be_async_and_steps_run_while_it_thinks(local, pay):
    ran = threading.Event()

    async def decide(pause):
        return await asyncio.to_thread(ran.wait, PATIENCE)

    agent = agent_with(
        [pay.tool, Spy("first").tool, Spy("look", lambda x: ran.set()).tool],
        confirm=["pay"],
        on_pause=decide,
    )
    result = local.run(
        agent, plan=plan(call("pay"), call("first", depends_on=[]), call("look", depends_on=[2]))
    )
    assert result.status == "completed"


def test_parallel_calls_in_an_agent_step_are_confirmed_one_by_one(local, pay):
    note = Spy("note")
    reply = together(tool_call("pay", x=1), tool_call("note"), tool_call("pay", x=2))
    model = ScriptedModel([reply, "Paid."])
    agent = agent_with([pay.tool, note.tool], model, confirm=["pay"])
    first = local.run(agent, plan=plan(think("Go"), answer="${1}"))
    with pytest.raises(ConfigurationError, match="no argument 'y'"):
        local.resume(agent, first.run_id, {"y": 1})
    second = local.resume(agent, first.run_id, {"x": 10})
    assert (first.pause.args, second.pause.args) == ({"x": 1}, {"x": 2})
    assert local.resume(agent, first.run_id, True).final_answer == "Paid."
    assert (pay.calls, len(note.calls), len(model.calls)) == ([10, 2], 1, 2)


both_kinds = pytest.mark.parametrize("step", [call("pay", x=1), think("Go")], ids=["tool", "agent"])


@both_kinds
@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize(("decision", "calls"), [(True, [1]), ({"x": 2}, [2]), (False, [])])
def test_human_in_the_loop_middleware(local, pay, step, mode, decision, calls):
    review = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)
    agent = agent_with(
        [pay.tool], ScriptedModel([tool_call("pay", x=1), "Paid."]), middleware=[review]
    )
    paused = local.run(agent, plan=plan(step, answer="${1}"))
    assert (paused.pause.kind, paused.pause.tool, paused.pause.args) == ("tool", "pay", {"x": 1})
    result = local.resume(agent, paused.run_id, decision)
    assert (pay.calls, result.status) == (calls, "completed" if decision else "failed")
    if decision and "tool" in step:
        assert result.outputs == {1: f"pay:{calls[0]}"}


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_the_middlewares_allowed_decisions_hold(pay, mode):
    allowed = {"pay": {"allowed_decisions": ["approve", "reject"]}}
    agent = agent_with(
        [pay.tool], middleware=[HumanInTheLoopMiddleware(allowed, interrupt_mode=mode)]
    )
    paused = agent.run("t", plan=plan(call("pay")))
    with pytest.raises(ConfigurationError, match="does not allow you to edit"):
        agent.resume(paused.run_id, {"x": 1})


@both_kinds
@pytest.mark.parametrize(
    "middleware", [[], [ToolRetryMiddleware(initial_delay=0)]], ids=["bare", "retry"]
)
def test_interrupts_in_a_tool(local, step, middleware):
    pay = Spy("pay", lambda x: [interrupt("Which card?"), interrupt({"sure": "?"})])
    model = ScriptedModel([tool_call("pay", x=1), lambda asked: asked.tool_results[0]])
    agent = agent_with([pay.tool], model, middleware=middleware)
    first = local.run(agent, plan=plan(step, answer="${1}"))
    second = local.resume(agent, first.run_id, "Visa")
    assert (first.pause.message, second.pause.value) == ("Which card?", {"sure": "?"})
    assert local.resume(agent, first.run_id, True).final_answer == '["Visa", true]'


def test_a_question_takes_only_words_or_a_refusal(local):
    agent = agent_with([ask_user])
    paused = local.run(agent, plan=plan(call("ask_user", question="Where?")))
    with pytest.raises(ConfigurationError, match="string"):
        local.resume(agent, paused.run_id, True)
    assert local.resume(agent, paused.run_id, False).status == "failed"


def test_in_a_replaced_agent_an_approval_serves_only_the_call_it_was_for(local, pay):
    model = ScriptedModel([tool_call("pay", x=1), tool_call("pay", x=999)])
    executor = Executor(None, [pay.tool])
    executor.agent = create_agent(
        model, [pay.tool], middleware=[HumanInTheLoopMiddleware({"pay": True})]
    )
    agent = PlanAndExecuteAgent(None, executor)
    paused = local.run(agent, plan=plan(think("Go")))
    assert (local.resume(agent, paused.run_id, True).pause.args, pay.calls) == ({"x": 999}, [])


def test_runs_in_memory_are_found_by_id(local, pay):
    agent = agent_with([pay.tool])
    result = local.run(agent, plan=plan(call("pay")), run_id="mine")
    assert local.resume(agent, "mine") == agent.get_run("mine") == result and len(pay.calls) == 1
    with pytest.raises(RunError, match="already exists"):
        local.run(agent, plan=plan(call("pay")), run_id="mine")
    agent.delete_run("mine")
    with pytest.raises(RunError, match="no run 'mine'"):
        local.resume(agent, "mine")


def test_a_sync_on_pause_is_called_on_the_callers_thread(pay):
    threads = []
    agent = agent_with(
        [pay.tool], approve=True, on_pause=lambda _: threads.append(threading.current_thread())
    )
    assert agent.run("t", plan=plan(call("pay"))).status == "paused"
    assert threads == [threading.current_thread()]


def test_feedback_with_no_planner_leaves_the_pause_standing(local):
    agent = PlanAndExecuteAgent(None, Executor(None, [Spy("pay").tool]), approve=True)
    paused = local.run(agent, plan=plan(call("pay")))
    with pytest.raises(ConfigurationError, match="has none"):
        local.resume(agent, paused.run_id, "yes")
    assert local.resume(agent, paused.run_id, True).status == "completed"
