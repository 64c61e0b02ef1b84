"""`retry` makes the calls that did not finish, and no others."""

import threading

import pytest
from langchain.agents.middleware import ToolRetryMiddleware

from plan_and_execute import (
    ConfigurationError,
    Done,
    Executor,
    Limits,
    RunError,
    Skip,
    current_run,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.approval.office import NAMES, Office, Wrapping, each_way, letters, listed, sending
from tests.support.builders import PATIENCE, Spy, agent_with, call, in_turn, plan, statuses, think


@each_way
@pytest.mark.parametrize("kind", [Executor, Wrapping])
def test_after_a_bounce_each_letter_is_sent_once(place, way, kind):
    office = Office(kind=kind)
    office.errors["Bo"] = ValueError("bounced")
    steps = plan(call("send", to="First"), sending(way), call("send", to="Last"), answer="Sent.")
    assert place.run(office.agent, plan=steps).status == "partial"
    assert place.retry().status == "partial"
    office.errors.clear()

    result = place.retry()

    assert (result.status, result.final_answer, result.error) == ("completed", "Sent.", None)
    assert sorted(office.sent) == sorted(["First", *NAMES, "Last"])
    tries = [each.status for each in result.calls if each.args["to"] == "Bo"]
    assert tries == ["failed", "failed", "completed"]
    assert place.retry().to_dict() == place.get_run().to_dict() == result.to_dict()


@each_way
def test_a_refused_call_pauses_and_a_skipped_one_stays_skipped(place, way):
    office = Office(confirm=True)
    place.run(office.agent, plan=letters(way))
    assert "said no" in place.resume([True, Skip("moved"), False, True]).error
    assert listed(place.retry()) == listed(place.retry()) == ["Cy", "Di"]
    assert "said no" in place.resume(False).error
    assert listed(place.retry()) == ["Cy", "Di"]
    assert place.resume([True, True]).final_answer == "Summary."
    assert office.tried == ["Ann", "Cy", "Di"] and "moved" in office.told()


@each_way
def test_an_approval_was_spent_on_the_call_that_bounced(place, way):
    office = Office(confirm=True)
    office.errors["Di"] = ValueError("bounced")
    place.run(office.agent, plan=letters(way))
    place.resume([True] * 4)
    assert listed(place.retry()) == ["Di"]
    assert place.resume({"to": "Dee"}).status == "completed"
    assert office.sent == ["Ann", "Bo", "Cy", "Dee"]


@each_way
@pytest.mark.parametrize("decision", [True, Done("sent")])
def test_a_call_that_may_have_happened_pauses(place, way, decision):
    office = Office()
    office.errors["Di"] = TimeoutError("no reply")
    assert place.run(office.agent, plan=letters(way)).error
    office.errors.clear()
    pause = place.retry().pause
    assert (pause.kind, pause.args) == ("unknown", {"to": "Di"})
    assert place.resume(False).error and place.retry().pause.args == {"to": "Di"}
    assert place.resume(decision).status == "completed"
    assert office.sent == (NAMES if decision is True else NAMES[:3])


def test_an_error_that_code_caught_is_replayed(place):
    office = Office()
    office.errors = {"Ann": KeyError("gone"), "Cy": ValueError("bounced")}
    code = f"""
lost = []
for name in {NAMES}:
    try:
        send(name)
    except KeyError:
        lost.append(name)
lost"""
    place.run(office.agent, plan=plan({"code": code}))
    office.errors.clear()
    assert place.retry().outputs[1] == ["Ann"]
    assert office.tried == ["Ann", "Bo", "Cy", "Cy", "Di"]


LOOP = "sent = []\ntry:\n    for x in 'abcd':\n        sent.append(send(x))\n"
COLLECTS = """
def main():
    sent, errors = [], []
    for x in 'abcd':
        try:
            sent.append(send(x))
        except ValueError as error:
            errors.append(error)
            log('bad')
    if errors:
        raise errors[0]
    return sent
sent = main()
"""


@pytest.mark.parametrize("confirm", [[], ["send"], True])
@pytest.mark.parametrize(
    "code",
    [
        f"{LOOP}finally:\n    log('end')\n",
        f"{LOOP}except ValueError:\n    log(x)\n    raise\n",
        COLLECTS,
    ],
    ids=["finally", "except", "collects"],
)
def test_effects_that_followed_the_failure_are_not_repeated_and_hide_no_call(place, code, confirm):
    full = {"b"}
    send, log = Spy("send", lambda x: ValueError("full") if x in full else x), Spy("log")

    def approved(result):
        while result.pause is not None:
            is_doubt = result.pause.kind == "unknown"
            result = place.resume(Done() if is_doubt else [True] * len(result.pause.calls))
        return result

    def build(**more):
        return agent_with([send.tool, log.tool], confirm=confirm, **more)

    assert approved(place.run(build, plan=plan({"code": code + "sent"}, answer="ok"))).error
    assert approved(place.retry()).error
    full.clear()
    result = place.retry()
    if confirm:
        assert [c.args["x"] for c in result.pause.calls] == list("b" if code is COLLECTS else "bcd")
    assert approved(result).outputs[1] == list("abcd")
    assert (sorted(send.calls), len(log.calls)) == (list("abbbcd"), 1)


def test_a_decision_on_the_way_out_does_not_pass_to_the_call_that_takes_its_place(place):
    office = Office(confirm=True)
    office.errors["Ann"] = ValueError("bounced")
    code = "try:\n    send('Ann')\n    send('Bo')\nexcept ValueError:\n    send('Boss')\n    raise"
    place.run(office.agent, plan=plan({"code": code}))
    place.resume([True, True])
    place.resume({"to": "Chief"})
    office.errors.clear()
    assert listed(place.retry()) == ["Ann", "Bo"]
    assert (place.resume([True, True]).error, office.sent) == (None, ["Chief", "Ann", "Bo"])


@each_way
def test_a_skip_that_was_never_reached_stands(place, way):
    office = Office(confirm=True)
    office.errors["Ann"] = ValueError("bounced")
    place.run(office.agent, plan=letters(way))
    place.resume([True, True, Skip("paid"), True])
    office.errors.clear()
    waiting = listed(place.retry())
    assert waiting == (["Ann"] if way in ("reply", "ask") else ["Ann", "Bo", "Di"])
    assert place.resume([True] * len(waiting)).final_answer == "Summary."
    assert sorted(office.sent) == ["Ann", "Bo", "Di"] and 'send(to="Cy"): paid' in office.told()


def test_a_model_that_went_on_after_a_failed_call_is_told_of_the_retry(place):
    send = Spy("send", in_turn(ValueError("full"), "sent", "sent"))
    turns = [tool_call("send", x=1), tool_call("send", x=2), "FAILED: 1 bounced"]
    model = ScriptedModel([*turns, tool_call("send", x=1), "Sent."])
    steps = plan(think("Send."), answer="${1}")
    assert place.run(lambda **more: agent_with([send.tool], model, **more), plan=steps).error
    assert (place.retry().final_answer, send.calls) == ("Sent.", [1, 2, 1])
    before, told, after = (each.tool_results for each in model.calls[2:])
    assert told[0] == before[0] and "retry this step" in told[1] and after[:2] == told


@pytest.mark.parametrize("step", [think("Pay."), call("note"), {"code": "note()"}])
def test_your_own_code_that_raised_may_have_had_effects_that_nobody_saw(place, step):
    note, paid = Spy("note"), []

    class Own(Executor):
        def execute_step(self, step_description, context=""):
            super().execute_step(step_description, context)
            paid.append(1)
            raise ValueError("after paying")

    def build(**options):
        agent = agent_with(**options)
        agent.executor = Own(ScriptedModel("Done."), [note.tool])
        return agent

    place.run(build, plan=plan(step))
    assert (place.retry().pause.kind, paid) == ("unknown", [1])


@pytest.mark.parametrize(
    "step", [call("peek", for_each=[0, 1, 2], x="${item}"), {"code": "[peek(n) for n in range(3)]"}]
)
def test_one_retry_makes_every_read_that_failed_side_by_side(step):
    together, is_down = threading.Barrier(3, timeout=PATIENCE), [True]

    def answer(x):
        if is_down:
            together.wait()
        if is_down and x == 0:
            threading.Event().wait(0.1)
        return ValueError("down") if is_down and x != 1 else x

    agent = agent_with([(peek := Spy("peek", answer, read_only=True)).tool])
    failed = agent.run("Look.", plan=plan(step))
    is_down.clear()
    assert agent.retry(failed.run_id).outputs[1] == [0, 1, 2]
    assert sorted(peek.calls) == [0, 0, 1, 2, 2]


def test_the_tries_of_middleware_are_made_afresh():
    office = Office(middleware=[ToolRetryMiddleware(max_retries=1, initial_delay=0)])
    office.errors["Bo"] = ValueError("bounced")
    failed = (agent := office.agent()).run("Send.", plan=letters("items"))
    office.errors.clear()
    assert agent.retry(failed.run_id).status == "completed"
    assert office.tried == ["Ann", "Bo", "Bo", "Bo", "Cy", "Di"]


@pytest.mark.parametrize(
    ("replan", "names"),
    [
        (letters("items"), NAMES),
        (letters("code"), NAMES),
        (plan(answer="Sorry."), NAMES),
        (plan({"code": "answer('Sorry.')"}), ["Ann", "Bo", "Ann"]),
        (ValueError("no planner"), NAMES),
    ],
)
def test_it_goes_on_whatever_became_of_the_replan(place, replan, names):
    office = Office(plans=[letters("items", names), replan], limits=Limits(max_replans=1))
    office.errors["Bo"] = ValueError("bounced")
    assert "bounced" in place.run(office.agent).error
    office.errors.clear()
    result = place.retry()
    assert (result.final_answer, result.error, office.sent) == ("All were sent.", None, names)


def test_a_planner_or_summarizer_that_failed_is_asked_again(place):
    pay, down = Spy("pay"), ValueError("down")
    model = ScriptedModel(planner=[down, plan(call("pay"))], summarizer=[down, "Paid."])
    assert (
        "Planning failed" in place.run(lambda **more: agent_with([pay.tool], model, **more)).error
    )
    assert "summary failed" in place.retry().error
    assert (place.retry().final_answer, pay.calls) == ("Paid.", [None])


def test_a_refused_plan_is_shown_again(place):
    office = Office(approve=True)
    place.run(office.agent, plan=letters("items"))
    place.resume(False)
    assert (place.retry().pause.kind, office.sent) == ("plan", [])
    assert statuses(place.resume(True)) == ["completed"]


def test_a_refused_doubt_about_a_reused_call_is_raised_again():
    lock, unlock = Spy("lock"), Spy("unlock")
    broken = Spy("broken", ValueError("no"), read_only=True)
    first = plan(call("lock", x=1), call("unlock", x=1), call("broken"))
    model = ScriptedModel(planner=[first, plan(call("lock", id=4, x=1), answer="Locked.")])
    agent = agent_with([lock.tool, unlock.tool, broken.tool], model)
    run_id = agent.run("Lock.").run_id
    assert "said no" in agent.resume(run_id, False).error
    assert "may have undone" in agent.retry(run_id).pause.message
    assert (agent.resume(run_id, True).final_answer, lock.calls) == ("Locked.", [1, 1])


def test_your_own_code_is_not_run_again_unasked_once_it_has_had_an_effect(place):
    pay, errors = Spy("pay"), [ValueError("after paying")]

    class Own(Executor):
        def execute_step(self, step_description, context=""):
            pay.tool.invoke({"x": 1})
            raise errors.pop()

    def build(**options):
        agent = agent_with(**options)
        agent.executor = Own(None, [pay.tool])
        return agent

    place.run(build, plan=plan(think("Pay."), answer="${1}"))
    assert place.retry().pause.kind == "unknown"
    assert place.resume(False).error and place.retry().pause.kind == "unknown"
    assert (place.resume(Done("paid")).final_answer, pay.calls) == ("paid", [1])


def test_your_own_code_that_timed_out_may_still_be_running():
    release = threading.Event()

    class Slow(Executor):
        def execute_step(self, step_description, context=""):
            return str(release.wait(PATIENCE))

    agent = agent_with(limits=Limits(step_timeout=0.05))
    agent.executor = Slow(None, [])
    failed = agent.run("Go.", plan=plan(think("Wait.")))
    release.set()
    assert agent.retry(failed.run_id).pause.kind == "unknown"


def test_run_timeout_counts_afresh():
    release = threading.Event()
    slow = Spy("slow", lambda x: release.wait(PATIENCE), read_only=True)
    agent = agent_with([slow.tool], limits=Limits(run_timeout=0.5))
    failed = agent.run("Go.", plan=plan(call("slow"), answer="${1}"))
    release.set()
    assert "run_timeout" in failed.error and agent.retry(failed.run_id).final_answer == "true"


def test_the_runs_state_is_still_there(place):
    def count(x):
        state = current_run().state
        state["calls"] = state.get("calls", 0) + 1
        return ValueError("not yet") if state["calls"] < 2 else state["calls"]

    tools = [Spy("count", count).tool]
    place.run(lambda **more: agent_with(tools, **more), plan=plan(call("count"), answer="${1}"))
    assert place.retry().final_answer == "2"


def test_an_agent_that_lacks_the_tool_changes_nothing():
    pay = Spy("pay", in_turn(ValueError("no"), "paid"))
    failed = agent_with([pay.tool], store="runs.db").run("Pay.", plan=plan(call("pay")))
    other = agent_with([Spy("other").tool], store="runs.db")
    with pytest.raises(ConfigurationError, match="'pay'"):
        other.retry(failed.run_id)
    with pytest.raises(RunError, match="nothing"):
        other.retry("nothing")
    assert other.get_run(failed.run_id).to_dict() == failed.to_dict()
