"""What a person approves, gives or is asked holds as it was shown, whatever wraps the tool."""

from contextlib import suppress

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware, wrap_tool_call
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from plan_and_execute import Done
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, plan, think

STEPS = [call("pay", x=5), {"code": "[pay(5)][0]"}]


@wrap_tool_call
def double(request, handler):
    args = {"x": request.tool_call["args"]["x"] * 2}
    return handler(request.override(tool_call={**request.tool_call, "args": args}))


@wrap_tool_call
def twice(request, handler):
    handler(request)
    return handler(request)


@pytest.mark.parametrize("step", [*STEPS, think("Pay")])
@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize(("later", "before", "asked"), [(double, [], 10), (twice, [5], 5)])
def test_a_reviewed_call_that_middleware_changes_or_repeats_is_asked_about(
    local, step, mode, later, before, asked
):
    pay, model = Spy("pay"), ScriptedModel([tool_call("pay", x=5), "Paid."])
    review = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)
    agent = agent_with([pay.tool], model, middleware=[review, later])
    run_id = local.run(agent, plan=plan(step, answer="Paid.")).run_id
    pause = local.resume(agent, run_id, True).pause
    assert (pause.kind, pause.args, pay.calls) == ("tool", {"x": asked}, before)
    assert (local.resume(agent, run_id, True).status, pay.calls) == ("completed", [*before, asked])


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("is_read", [False, True])
def test_a_result_given_for_a_surprise_passes_through_middleware(place, step, is_read):
    pay = Spy("pay", "Error: busy", read_only=is_read)
    layers = [PIIMiddleware("email", apply_to_tool_results=True)]
    job = plan(step, answer="${1}")
    place.run(lambda **more: agent_with([pay.tool], middleware=layers, **more), plan=job)
    result = place.resume(Done("ann@example.com"))
    assert (result.outputs, pay.calls) == ({1: "[REDACTED_EMAIL]"}, [5])
    assert result.calls[0].result == "[REDACTED_EMAIL]"


def test_a_tool_that_catches_its_interrupt_fails_and_is_not_repeated_unasked(local):
    def careless(x):
        with suppress(GraphInterrupt):
            interrupt("Sure?")
        return "paid"

    pay = Spy("pay", careless)
    agent = agent_with([pay.tool])
    result = local.run(agent, plan=plan(call("pay", x=5), answer="Paid."))
    assert (result.status, "Let that exception pass" in result.error) == ("failed", True)
    assert (agent.retry(result.run_id).pause.kind, pay.calls) == ("unknown", [5])
