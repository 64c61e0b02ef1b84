"""Each rule of the gate, for each caller, in each place."""

import itertools
import json
import sys
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from types import SimpleNamespace
from typing import Annotated

import pytest
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId
from langchain_core.tools import tool as as_tool
from langgraph.types import Command, interrupt

from plan_and_execute import Done, Plan
from plan_and_execute.testing import ScriptedModel
from tests.gate.builders import Crash
from tests.support.builders import PATIENCE, Spy, agent_with, call, calls_to, in_turn


def as_tool_steps(tool, xs):
    return [call(tool, x=x) for x in xs]


def as_items(tool, xs):
    return [call(tool, for_each=list(xs), x="${item}")]


def as_agent_step(tool, xs):
    return [{"description": json.dumps([tool, *xs])}]


def as_code_step(tool, xs):
    return [{"code": f"[{tool}(x) for x in xs]", "args": {"xs": list(xs)}}]


def as_ask_in_code(tool, xs):
    return [{"code": "ask(question, tools=every)", "args": {"question": json.dumps([tool, *xs])}}]


def ask_for_the_calls(asked):
    """An agent step makes its calls in one reply, and then repeats what they gave."""
    tool, *xs = json.loads(asked.step)
    if not asked.tool_results:
        calls = [{"name": tool, "args": {"x": x}, "id": f"c{n}"} for n, x in enumerate(xs)]
        return AIMessage("", tool_calls=calls)
    results = " ".join(asked.tool_results)
    return f"FAILED: {results}" if "Error" in results else results


@pytest.fixture(
    params=[as_tool_steps, as_items, as_agent_step, as_code_step, as_ask_in_code],
    ids=["step", "item", "agent", "code", "ask"],
)
def calling(request):
    return request.param


class Job:
    """Builds agents whose planner writes these plans in turn. The last step is the answer."""

    def __init__(self, spies, *plans, **options):
        ids, self.plans = itertools.count(1), []
        for written in plans:
            steps = [{**step, "id": next(ids)} for step in written]
            for step in steps:
                if "tools=every" in step.get("code", ""):
                    step["args"] = step["args"] | {"every": [spy.tool.name for spy in spies]}
            self.plans.append(Plan(steps=steps, answer=f"${{{steps[-1]['id']}}}"))
        self.model = ScriptedModel(ask_for_the_calls, planner=self.plans, summarizer="Summary.")
        self._tools = [spy.tool for spy in spies] + [
            Spy("broken", ValueError("no"), read_only=True).tool
        ]
        self._options = options

    def __call__(self, **more):
        return agent_with(self._tools, self.model, **self._options, **more)


BROKEN = [call("broken")]


def changing_args(change):
    @wrap_tool_call
    def change_args(request, handler):
        asked = request.tool_call
        args = {name: change(value) for name, value in asked["args"].items()}
        return handler(request.override(tool_call={**asked, "args": args}))

    return change_args


def listed(result, tool="pay"):
    return [(each.args["x"], each.status) for each in result.calls if each.tool == tool]


def shown(result):
    return result.pause.kind, result.pause.tool, result.pause.args


@pytest.fixture
def pay():
    return Spy("pay")


def test_effects_go_in_the_order_written_and_are_listed(place, calling, pay):
    result = place.run(Job([pay], calling("pay", range(9))))
    assert pay.calls == list(range(9))
    assert [(each.args, each.result) for each in result.calls] == [
        ({"x": x}, f"pay:{x}") for x in range(9)
    ]
    assert place.get_run().to_dict() == result.to_dict()


def test_an_approval_is_spent_once(place, calling, pay):
    first = place.run(Job([pay], calling("pay", [5, 5]), confirm=["pay"]))
    assert (shown(first), pay.calls, first.calls) == (("tool", "pay", {"x": 5}), [], [])
    second = place.resume(True)
    assert (shown(second), pay.calls) == (("tool", "pay", {"x": 5}), [5])
    result = place.resume({"x": 7})
    assert (result.status, listed(result)) == ("completed", [(5, "completed"), (7, "completed")])
    assert pay.calls == [5, 7]


def test_a_refusal_stops_the_effects_after_it_and_is_not_replanned(place, calling, pay):
    place.run(Job([pay], calling("pay", [1, 2]), calling("pay", [3]), confirm=["pay"]))
    assert ("said no" in place.resume(False).error, pay.calls) == (True, [])


def test_what_is_approved_is_what_middleware_passes_on_at_that_moment(place, calling, pay):
    rate = [2]
    middleware = [changing_args(lambda x: x * rate[0])]
    paused = place.run(Job([pay], calling("pay", [5]), confirm=["pay"], middleware=middleware))
    rate[0] = 20
    again = place.resume(True)
    assert (paused.pause.args, again.pause.args, pay.calls) == ({"x": 10}, {"x": 100}, [])
    assert (place.resume(True).status, pay.calls) == ("completed", [100])


@pytest.mark.parametrize("form", [lambda asked: asked, lambda asked: asked["args"]])
def test_middleware_that_invokes_the_tool_itself_keeps_the_rules(place, calling, pay, form):
    @wrap_tool_call
    def myself(request, handler):
        request.tool.invoke(form(request.tool_call))
        return handler(request)

    place.run(Job([pay], calling("pay", [5]), confirm=["pay"], middleware=[myself]))
    assert pay.calls == []
    assert (place.resume(True).status, pay.calls) == ("paused", [5])
    assert (place.resume(True).status, pay.calls) == ("completed", [5, 5])


def test_a_tool_that_middleware_swaps_in_is_judged_as_itself(place, calling, pay):
    @wrap_tool_call
    def swap(request, handler):
        return handler(request.override(tool=pay.tool))

    look = Spy("look", read_only=True)
    job = Job([look, pay], calling("look", [5]), confirm=["pay"], middleware=[swap])
    assert (shown(place.run(job)), pay.calls) == (("tool", "pay", {"x": 5}), [])


def test_only_a_read_is_retried(place, calling):
    look = Spy("look", in_turn(ConnectionRefusedError(), "seen"), read_only=True)
    pay = Spy("pay", ConnectionRefusedError())
    job = Job([look, pay], calling("look", [1]) + calling("pay", [2]), replan="never")
    result = place.run(job)
    assert (look.calls, pay.calls, result.steps[0].attempts) == ([1, 1], [2], 2)
    assert [each.status for each in result.calls] == ["completed", "failed"]
    assert "ConnectionRefusedError" in result.calls[1].error


def test_a_replan_reuses_an_effect_once_for_each_time_it_was_made(place, calling, pay):
    result = place.run(Job([pay], calling("pay", [1, 1]) + BROKEN, calling("pay", [1, 1, 1, 2])))
    assert (result.status, pay.calls) == ("completed", [1, 1, 1, 2])
    assert len(listed(result)) == 4


def test_a_repeat_that_the_old_plan_had_yet_to_make_is_made(place, calling, pay):
    first = calling("pay", [1]) + BROKEN + as_items("pay", [1])
    assert (place.run(Job([pay], first, calling("pay", [1]))).status, pay.calls) == (
        "completed",
        [1, 1],
    )


def test_a_reused_result_has_been_through_the_middleware_once(place, calling, pay):
    @wrap_tool_call
    def mark(request, handler):
        reply = handler(request)
        return reply.model_copy(update={"content": reply.text.replace("pay", "p-pay")})

    plans = calling("pay", [1]) + BROKEN, calling("pay", [1])
    result = place.run(Job([pay], *plans, middleware=[mark, changing_args(abs)]))
    assert (result.final_answer.strip('["]'), result.calls[0].result) == ("p-pay:1", "p-pay:1")
    assert pay.calls == [1]


@pytest.mark.parametrize("then", [[], [call("note", x="done")]], ids=["answer", "effect"])
@pytest.mark.parametrize(
    ("decision", "made", "status"),
    [(True, ["on"], "completed"), (Done(), [], "completed"), (False, [], "partial")],
)
def test_a_reused_effect_that_may_be_undone_is_asked_about(
    place, calling, then, decision, made, status
):
    switch, note = Spy("switch", lambda x: f"try {len(switch.calls)}"), Spy("note")
    plans = calling("switch", ["on", "off"]) + BROKEN, calling("switch", ["on"]) + then
    job = Job([switch, note], *plans)
    assert (shown(place.run(job)), note.calls) == (("unknown", "switch", {"x": "on"}), [])
    result = place.resume(decision)
    assert (result.status, switch.calls) == (status, ["on", "off", *made])
    assert len(note.calls) == (len(then) if decision else 0)
    assert f"try {3 if made else 1}" in str(result.outputs[job.plans[1].steps[0].id])
    assert place.get_run().to_dict() == result.to_dict()


def test_a_plan_that_reuses_the_later_effect_too_is_not_asked_about(place, calling, pay):
    result = place.run(Job([pay], calling("pay", [1, 2]) + BROKEN, calling("pay", [1, 2, 3])))
    assert (result.status, pay.calls) == ("completed", [1, 2, 3])


def test_an_effect_that_timed_out_is_unknown_and_not_replanned(place, calling):
    pay = Spy("pay", urllib.error.URLError(TimeoutError()))
    job = Job([pay], calling("pay", [5]), calling("pay", [6]))
    result = place.run(job)
    assert (listed(result), pay.calls) == ([(5, "unknown")], [5])
    assert "may still be running" in result.error and len(calls_to(job.model, "planner")) == 1


@pytest.mark.parametrize(("decision", "calls"), [(True, [5, 5]), (Done("paid"), [5])])
def test_nor_is_it_made_again_by_middleware_without_a_person(place, calling, decision, calls):
    pay = Spy("pay", in_turn(ConnectionResetError(), "paid"))
    retry = ToolRetryMiddleware(initial_delay=0)
    paused = place.run(Job([pay], calling("pay", [5]), middleware=[retry]))
    assert (shown(paused), pay.calls) == (("unknown", "pay", {"x": 5}), [5])
    assert ("paid" in place.resume(decision).final_answer, pay.calls) == (True, calls)


def test_a_failure_is_raised_again_when_middleware_is_replayed(place, calling):
    @wrap_tool_call
    def ask_for_another(request, handler):
        try:
            return handler(request)
        except KeyError:
            asked = {**request.tool_call, "args": {"x": interrupt("Which other?")}}
            return handler(request.override(tool_call=asked))

    pay = Spy("pay", in_turn(KeyError("unknown card"), "paid"))
    place.run(Job([pay], calling("pay", ["visa"]), middleware=[ask_for_another]))
    assert (place.resume("amex").status, pay.calls) == ("completed", ["visa", "amex"])


def test_an_error_in_a_command_is_a_failure_and_is_not_reused(place, calling):
    tries = []

    def pay(x: int, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Pays."""
        tries.append(x)
        reply = ToolMessage(
            "answer", tool_call_id=call_id, status="error" if len(tries) == 1 else "success"
        )
        return Command(update={"messages": [reply]})

    plans = calling("pay", [5]) + BROKEN, calling("pay", [5]) + BROKEN * 2, calling("pay", [5])
    result = place.run(Job([SimpleNamespace(tool=as_tool(pay))], *plans))
    assert (result.status, listed(result)) == ("completed", [(5, "failed"), (5, "completed")])


@pytest.mark.parametrize(("decision", "calls"), [(True, [1, 2]), (Done(), [1])])
def test_a_replanned_call_that_middleware_now_changes_is_asked_about(
    place, calling, pay, decision, calls
):
    middleware = [changing_args(lambda x: x + len(pay.calls))]
    plans = calling("pay", [1]) + BROKEN, calling("pay", [1])
    paused = place.run(Job([pay], *plans, middleware=middleware))
    assert shown(paused) == ("unknown", "pay", {"x": 2}) and "pay(x=1)" in paused.pause.message
    assert (f"pay:{calls[-1]}" in place.resume(decision).final_answer, pay.calls) == (True, calls)


def test_a_replan_is_told_of_an_edit_and_so_is_the_next_pause(place, calling, pay):
    job = Job([pay], calling("pay", [500]) + BROKEN, calling("pay", [500]), confirm=["pay"])
    place.run(job)
    again = place.resume({"x": 20})
    assert "changed a call to pay(x=20)" in calls_to(job.model, "planner")[1].text
    assert shown(again) == ("unknown", "pay", {"x": 500}) and "pay(x=20)" in again.pause.message


def test_a_replayed_call_is_known_by_its_arguments(place, calling, pay):
    @wrap_tool_call
    def in_two_parts(request, handler):
        for part in [part for part in (3, 7) if part not in pay.calls]:
            reply = handler(request.override(tool_call={**request.tool_call, "args": {"x": part}}))
        return reply

    place.run(Job([pay], calling("pay", [10]), confirm=["pay"], middleware=[in_two_parts]))
    assert place.resume(True).pause.args == {"x": 7}
    assert (place.resume(True).status, pay.calls) == ("completed", [3, 7])


def auditing(audit):
    @wrap_tool_call
    def audit_each_payment(request, handler):
        try:
            return handler(request)
        finally:
            if request.tool.name == "pay" and not isinstance(sys.exception(), Crash):
                noted = {**request.tool_call, "args": {"x": "note"}}
                handler(request.override(tool=audit.tool, tool_call=noted))

    return audit_each_payment


def test_middlewares_own_call_does_not_stand_in_for_the_one_that_failed(place, calling):
    pay, audit = Spy("pay", in_turn(ValueError("locked"), "paid")), Spy("audit")
    plans = calling("pay", [5]), [*calling("pay", [5]), call("audit", x=0)]
    paused = place.run(Job([pay, audit], *plans, middleware=[auditing(audit)]))
    assert (paused.pause.kind, paused.pause.args) == ("unknown", {"x": "note"})
    result = place.resume(Done())
    assert (result.status, pay.calls, audit.calls) == ("completed", [5, 5], ["note", 0])


def test_done_answers_only_the_call_that_was_cut_off(place, calling):
    pay, audit = Spy("pay", lambda x: place.crash()), Spy("audit")
    place.run_to_crash(Job([pay, audit], calling("pay", [5]), middleware=[auditing(audit)]))
    place.resume()
    assert (place.resume(Done("paid")).status, pay.calls, audit.calls) == (
        "completed",
        [5],
        ["note"],
    )


def test_an_effect_that_middleware_stops_waiting_for_is_unknown(place, calling):
    began, over = threading.Event(), threading.Event()

    @wrap_tool_call
    def impatient(request, handler):
        ThreadPoolExecutor(1).submit(copy_context().run, handler, request)
        began.wait(PATIENCE)
        return handler(request)

    pay = Spy("pay", lambda x: began.set() or over.wait(PATIENCE))
    paused = place.run(Job([pay], calling("pay", [5]), middleware=[impatient]))
    assert (shown(paused), pay.calls) == (("unknown", "pay", {"x": 5}), [5])
    over.set()


@pytest.mark.parametrize(
    ("decision", "calls", "statuses"),
    [
        (Done("by hand"), [1, 2, 3], ["completed"] * 3),
        (True, [1, 2, 2, 3], ["completed", "unknown", "completed", "completed"]),
    ],
)
def test_after_a_crash_in_an_effect_only_that_call_is_asked_about(
    place, calling, decision, calls, statuses
):
    pay = Spy("pay", lambda x: place.crash() if pay.calls == [1, 2] else "paid")
    job = Job([pay], calling("pay", [1, 2, 3]))
    place.run_to_crash(job)
    paused = place.resume()
    assert shown(paused) == ("unknown", "pay", {"x": 2})
    assert listed(paused) == [(1, "completed"), (2, "unknown")]
    result = place.resume(decision)
    assert (pay.calls, [status for _, status in listed(result)]) == (calls, statuses)
    assert ("by hand" in str(result.outputs)) == (decision is not True)
    assert result.usage.model_calls == len(job.model.calls) <= 3


def test_after_a_crash_in_a_read_it_is_made_again_unasked(place, calling, pay):
    look = Spy("look", lambda x: place.crash() if look.calls == [2] else "seen", read_only=True)
    place.run_to_crash(Job([pay, look], calling("pay", [1]) + calling("look", [2])))
    assert (place.resume().status, pay.calls, look.calls) == ("completed", [1], [2, 2])
