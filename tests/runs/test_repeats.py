"""Effects that are asked for more than once: across a replan, and within one reply."""

import threading

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from plan_and_execute import PlanError
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, in_turn, plan, think

ONE_STEP = plan(think("Go"), answer="${1}")


class Line(BaseModel):
    sku: str
    count: int = 1


def test_repeats_that_were_planned_survive_a_replan(local):
    add = Spy("add")
    the_rest = [plan(*[call("add")] * left) for left in (3, 2, 1)]
    restated = plan(call("add"), call("look"))
    model = ScriptedModel(planner=[*the_rest, restated, plan(call("look")), {"answer": "ok"}])
    result = local.run(agent_with([add.tool, Spy("look").tool], model, replan="always"))
    assert (result.final_answer, len(add.calls)) == ("ok", 3)


def test_a_rejected_replan_makes_no_repeat_due(local):
    pay, again = Spy("pay"), plan(call("pay"), call("look"))
    model = ScriptedModel("ok", planner=[plan(call("pay"), call("bad")), again, again])
    tools = [pay.tool, Spy("bad", OSError()).tool, Spy("look").tool]
    agent = agent_with(tools, model, approve=True, on_pause=in_turn(True, "Again.", True))
    assert (local.run(agent).status, len(pay.calls)) == ("completed", 1)


def test_nested_defaults_and_misspellings():
    ordered = []

    def order(lines: list[Line]) -> None:
        ordered.append(lines)

    first = plan(call("order", lines=[{"sku": "a"}]), call("bad"))
    model = ScriptedModel(
        "ok", planner=[first, plan(call("order", lines=[{"sku": "a", "count": 1}]))]
    )
    agent = agent_with([order, Spy("bad", OSError(), read_only=True).tool], model)
    assert (agent.run("t").status, len(ordered)) == ("completed", 1)
    with pytest.raises(PlanError, match=r"no argument 'lines\.cuont'"):
        agent.run("t", plan=plan(call("order", lines=[{"sku": "a", "cuont": 50}])))


def test_calls_with_effects_in_one_turn_do_not_overlap(local):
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
