"""A finished effect is never made again in silence, nor passed over once something has changed."""

import sqlite3
import threading
import urllib.error
from contextlib import closing
from pathlib import Path

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage

from plan_and_execute import (
    ConfigurationError,
    Done,
    Executor,
    PlanAndExecuteAgent,
    ProgramPlanner,
    RunError,
    Skip,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import PATIENCE, Spy, agent_with, call, calls_to, in_turn, plan, think

NO = ValueError("No.")


def writing(programs, tools, reply="Words.", read_only=None):
    model = ScriptedModel(reply, planner=list(programs), summarizer="The summary.")
    executor = Executor(model, tools, read_only=read_only)
    return lambda **more: PlanAndExecuteAgent(ProgramPlanner(model), executor, **more)


def mail_that_bounces(*full):
    full = set(full)
    return Spy("mail", lambda x: NO if x in full else "sent"), full


@pytest.mark.parametrize(
    ("is_idempotent", "decision", "staged"), [(True, None, 2), (False, True, 2), (False, Done(), 1)]
)
def test_a_repeat_after_a_new_effect_is_in_doubt(place, is_idempotent, decision, staged):
    write, stage, commit = Spy("write"), Spy("stage"), Spy("commit", in_turn(NO, "done"))
    stage.tool.metadata["idempotent"] = is_idempotent
    programs = [f"write({text!r})\nstage('notes')\ncommit()\nanswer('OK')" for text in "ab"]
    result = place.run(writing(programs, [write.tool, stage.tool, commit.tool]))
    if decision is not None:
        assert (result.pause.kind, result.pause.tool) == ("unknown", "stage")
        result = place.resume(decision)
    assert (result.status, write.calls, len(stage.calls)) == ("completed", ["a", "b"], staged)


@pytest.mark.parametrize("again", ["lock(1)", "unlock(2)\nlock(1)"], ids=["left out", "moved"])
def test_a_reused_effect_that_another_followed_may_be_undone(place, again):
    made = []
    tools = [
        Spy(name, lambda x, name=name: made.append(name) or "ok").tool
        for name in ("lock", "unlock")
    ]
    result = place.run(writing(["lock(1)\nunlock(2)\nreplan()", f"{again}\nanswer('OK')"], tools))
    assert (result.pause.kind, result.pause.tool) == ("unknown", "lock")
    assert (place.resume(True).status, made[-1]) == ("completed", "lock")


def test_one_decision_keeps_all_the_reused_effects(place):
    mail, log = Spy("mail"), Spy("log")
    job = "for n in range(5):\n    mail(n)\n"
    result = place.run(
        writing([job + "log()\nreplan()", job + "answer('OK')"], [mail.tool, log.tool])
    )
    assert "4 later calls" in result.pause.message
    assert (place.resume(Done()).status, mail.calls) == ("completed", [0, 1, 2, 3, 4])


def test_one_decision_keeps_a_tools_repeats_but_not_anothers(place):
    mail, commit = Spy("mail"), Spy("commit")
    job = "for x in {!r}:\n    mail(x)\ncommit()\n"
    programs = [job.format("bcd") + "replan()", job.format("abcd") + "answer('OK')"]
    assert place.run(writing(programs, [mail.tool, commit.tool])).pause.args == {"x": "b"}
    assert place.resume(Done()).pause.tool == "commit"
    assert (place.resume(True).status, mail.calls, len(commit.calls)) == ("completed", [*"bcda"], 2)


@pytest.mark.parametrize("again", ["mail(ask('Write', read()))", "[mail(ask('Write', read()))]"])
@pytest.mark.parametrize(("data", "mails"), [("old", ["One."]), ("new", ["One.", "Two."])])
def test_an_ask_that_fed_an_effect_keeps_its_reply(place, again, data, mails):
    mail, read = Spy("mail"), Spy("read", in_turn("old", data), read_only=True)
    programs = ["mail(ask('Write', read()))\nreplan()", f"{again}\nanswer('OK')"]
    result = place.run(writing(programs, [mail.tool, read.tool], ["One.", "Two."]))
    if data == "new":
        assert (result.pause.args, mail.calls) == ({"x": "Two."}, ["One."])
        result = place.resume(True)
    assert (result.status, mail.calls) == ("completed", mails)


@pytest.mark.parametrize(("data", "mails"), [("old", ["One."]), ("new", ["One.", "Two."])])
def test_an_agent_step_that_fed_an_effect_keeps_its_reply(local, data, mails):
    mail, read = Spy("mail"), Spy("read", in_turn("old", data), read_only=True)
    first = plan(call("read"), think("Write"), call("mail", x="${2}"), {"replan": True})
    second = plan(
        call("read", id=5), think("Write", id=6), call("mail", id=7, x="${6}"), answer="."
    )
    model = ScriptedModel(["One.", "Two."], planner=[first, second])
    pauses = []
    agent = agent_with([mail.tool, read.tool], model, on_pause=lambda p: not pauses.append(p.args))
    assert local.run(agent).status == "completed"
    assert (mail.calls, pauses) == (mails, [{"x": x} for x in mails[1:]])


def test_a_reply_that_led_to_no_effect_is_asked_for_afresh(local):
    mail, _ = mail_that_bounces("One.")
    programs = ["mail(ask('Who?'))", "to = ask('Who?')\nmail(to.strip())\nanswer('OK')"]
    assert local.run(writing(programs, [mail.tool], ["One.", "Two."])()).status == "completed"
    assert mail.calls == ["One.", "Two."]


@pytest.mark.parametrize(("decision", "payments"), [(Done("paid"), 1), (True, 2)])
@pytest.mark.parametrize("step", [think("Pay"), {"code": "ask('Pay', tools=[pay, look])"}])
def test_a_run_with_an_unknown_call_is_not_completed_until_a_person_says(
    place, step, decision, payments
):
    bad_gateway = urllib.error.HTTPError("", 502, "Bad Gateway", {}, None)
    pay, look = Spy("pay", in_turn(bad_gateway, "paid")), Spy("look", read_only=True)
    turns = [tool_call("pay", x=5), tool_call("look"), "It is paid."]
    model = ScriptedModel(lambda asked: turns[len(asked.tool_results)], summarizer="Unsure.")
    result = place.run(
        lambda **more: agent_with([pay.tool, look.tool], model, **more), plan=plan(step, answer=".")
    )
    assert "pay(x=5) may or may not have run" in result.error
    assert place.retry().pause.kind == "unknown"
    assert (place.resume(decision).status, len(pay.calls)) == ("completed", payments)


def test_an_error_that_middleware_hides_leaves_the_call_unknown(local):
    @wrap_tool_call
    def fall_back(request, handler):
        try:
            return handler(request)
        except TimeoutError:
            return ToolMessage("Probably paid.", tool_call_id=request.tool_call["id"])

    agent = agent_with([Spy("pay", TimeoutError()).tool], middleware=[fall_back])
    assert local.run(agent, plan=plan(call("pay"), answer="Paid.")).status == "failed"


def test_retry_asks_about_a_finally_that_now_follows_new_effects(place):
    (mail, full), commit = mail_that_bounces("b"), Spy("commit")
    job = plan({"code": "try:\n    [mail(x) for x in 'ab']\nfinally:\n    commit()"}, answer="OK")
    place.run(lambda **more: agent_with([mail.tool, commit.tool], **more), plan=job)
    full.clear()
    assert place.retry().pause.tool == "commit"
    assert (place.resume(True).status, len(commit.calls)) == ("completed", 2)


@pytest.fixture(params=[None, "runs.db"])
def store(request):
    return request.param


def mailing(*people):
    return plan(call("mail", for_each=list(people), x="${item}"), answer="Sent.")


def test_reuse_makes_only_the_new_calls_however_often_it_is_sent(store):
    mail = Spy("mail")
    agent = agent_with([mail.tool], store=store)
    first = agent.run("t", plan=mailing("ann", "bo"))
    for _ in range(2):
        assert agent.run("t", plan=mailing("ann", "bo", "cy"), reuse=first).status == "completed"
    assert mail.calls == ["ann", "bo", "cy"]


@pytest.mark.parametrize("step", [call("door", x="open"), {"code": "door('open')"}])
def test_reuse_asks_about_a_kept_step_that_a_dropped_one_followed(store, step):
    door = Spy("door")
    agent = agent_with([door.tool], store=store)
    first = agent.run("t", plan=plan(step, call("door", x="shut"), answer="."))
    paused = agent.run("t", plan=plan(step, answer="It is open."), reuse=first)
    assert agent.resume(paused.run_id, True).status == "completed"
    assert door.calls == ["open", "shut", "open"]


def test_reuse_keeps_a_code_step_that_only_moved(store):
    pay, note = Spy("pay"), Spy("note", read_only=True)
    agent = agent_with([pay.tool, note.tool], store=store)
    first = agent.run("t", plan=plan({"code": "pay('ann')"}))
    again = agent.run("t", plan=plan(call("note"), {"code": "pay('ann')"}), reuse=first)
    assert (again.status, pay.calls) == ("completed", ["ann"])


def test_reuse_asks_about_a_call_of_unknown_outcome(store):
    mail = Spy("mail", in_turn(TimeoutError()))
    agent = agent_with([mail.tool], store=store)
    paused = agent.run("t", plan=mailing("ann"), reuse=agent.run("t", plan=mailing("ann")))
    assert (paused.pause.kind, paused.pause.step_id) == ("unknown", 1)
    assert (agent.resume(paused.run_id, Done("sent")).outputs, mail.calls) == (
        {1: ["sent"]},
        ["ann"],
    )


@pytest.mark.parametrize("way", ["reuse", "after", "thread_id"])
def test_a_run_that_another_has_taken_up_is_not_retried(store, way):
    mail, full = mail_that_bounces("bo")
    agent = agent_with([mail.tool], store=store)
    old = agent.run("t", plan=mailing("bo"), thread_id="a")
    full.clear()
    new = agent.run("t", plan=mailing("bo"), **{way: "a" if way == "thread_id" else old})
    with pytest.raises(RunError, match=new.run_id):
        agent.retry(old.run_id)
    assert mail.calls == ["bo", "bo"]


def test_a_run_that_did_not_start_takes_nothing_up(store):
    mail, full = mail_that_bounces("bo")
    agent = agent_with([mail.tool], store=store)
    old = agent.run("t", plan=mailing("bo"))
    with pytest.raises(RunError, match="already exists"):
        agent.run("t", plan=mailing("bo"), reuse=old, run_id=old.run_id)
    full.clear()
    assert agent.retry(old.run_id).status == "completed"


def test_the_turn_after_a_failure_is_told_what_was_done(store):
    mail, _ = mail_that_bounces("bad")
    model = ScriptedModel(planner=[mailing("zelda", "bad"), plan(answer="No.")], summarizer=".")
    agent = agent_with([mail.tool], model, store=store, replan="never")
    for task in ("Mail everyone.", "Try again."):
        agent.run(task, thread_id="a")
    assert 'mail(x="zelda")' in calls_to(model, "planner")[-1].text


def test_the_id_of_an_old_pause_approves_nothing_in_a_new_run_of_that_name(store):
    mail = Spy("mail")
    agent = agent_with([mail.tool], confirm=True, store=store)
    shown = agent.run("t", plan=mailing("ann"), run_id="invoice-7").pause
    agent.delete_run("invoice-7")
    agent.run("t", plan=mailing("zed"), run_id="invoice-7")
    with pytest.raises(RunError, match="stale"):
        agent.resume("invoice-7", True, pause_id=shown.id)
    assert mail.calls == []


@pytest.mark.parametrize(
    ("answer", "given"), [("I refunded 500.", "The summary."), ("${1}", "refund:50")]
)
def test_after_an_edit_only_an_answer_that_is_a_result_stands(place, answer, given):
    refund, job = Spy("refund"), plan(call("refund", x=500), answer=answer)
    place.run(lambda **more: agent_with([refund.tool], confirm=True, **more), plan=job)
    assert place.resume({"x": 50}).final_answer == given


@pytest.mark.parametrize(("tries", "answer"), [(1, "The summary."), (2, "It is sent.")])
def test_an_answer_does_not_claim_a_call_that_a_model_left_failed(local, tries, answer):
    mail = Spy("mail", in_turn(NO, "sent"), read_only=True)
    model = ScriptedModel([*[tool_call("mail")] * tries, "Fine."], summarizer="The summary.")
    result = local.run(agent_with([mail.tool], model), plan=plan(think("Go"), answer="It is sent."))
    assert result.final_answer == answer
    assert all("failed: ValueError: No." in each.text for each in calls_to(model, "summarizer"))


@pytest.mark.parametrize(("is_read", "status"), [(False, "partial"), (True, "completed")])
def test_words_stand_in_for_a_failed_read_but_not_for_a_failed_effect(local, is_read, status):
    plans = [plan(call("go")), plan(think("Explain", id=2, tools=[]), answer="${2}")]
    model = ScriptedModel("It bounced.", planner=plans)
    assert local.run(agent_with([Spy("go", NO, read_only=is_read).tool], model)).status == status


@pytest.mark.parametrize(("count", "decisions"), [(2, [True, True]), (4, [Done()])])
def test_code_that_failed_among_equal_calls_leaves_them_in_doubt(local, count, decisions):
    feed = Spy("feed", in_turn("ok", "ok", NO, "ok", "ok"))
    programs = [
        "for i in range(4):\n    feed(5)",
        f"[feed(5) for i in range({count})]\nanswer('4')",
    ]
    agent = writing(programs, [feed.tool])()
    result = local.run(agent)
    for decision in decisions:
        assert result.pause.kind == "unknown"
        result = local.resume(agent, result.run_id, decision)
    assert (result.status, len(feed.calls)) == ("completed", 5)


@pytest.mark.parametrize("again", ["mail('a')", "look()"])
def test_a_reuse_or_a_read_does_not_make_up_for_an_effect_that_failed(local, again):
    (mail, full), look = mail_that_bounces("b"), Spy("look", read_only=True)
    agent = writing(["mail('a')\nmail('b')", f"{again}\nanswer('Both.')"], [mail.tool, look.tool])()
    result = local.run(agent)
    assert result.status == "partial"
    full.clear()
    assert (agent.retry(result.run_id).status, mail.calls) == ("completed", [*"abb"])


def test_a_read_beside_them_does_not_hide_that_effects_are_retraced_in_another_order(local):
    paused = threading.Event()
    lamp, slow = Spy("lamp"), Spy("slow", lambda x: paused.wait(PATIENCE), read_only=True)
    first = plan(call("lamp", x="on"), call("lamp", x="off"), {"replan": True})
    second = plan(
        call("slow", id=4),
        call("lamp", id=5, x="off", depends_on=[]),
        call("lamp", id=6, x="on", depends_on=[5]),
        call("wake", id=7, depends_on=[6]),
        answer="It is on.",
    )
    wake = Spy("wake", lambda x: paused.set(), read_only=True)
    model = ScriptedModel(planner=[first, second])
    result = local.run(agent_with([lamp.tool, slow.tool, wake.tool], model))
    assert result.pause.args == {"x": "on"}


@pytest.mark.parametrize("read", [call("left"), {"code": "left() if True else pay(0)"}])
@pytest.mark.parametrize("was_first", [True, False])
def test_reuse_reads_again_after_other_effects(store, read, was_first):
    pay = Spy("pay")
    left = Spy("left", lambda x: 100 - sum(pay.calls), read_only=True)
    agent = agent_with([pay.tool, left.tool], store=store)
    first = agent.run("t", plan=plan(*[read, call("pay", x=10)][:: 1 if was_first else -1]))
    edited = plan(call("pay", x=10 if was_first else 20), read)
    assert agent.run("t", plan=edited, reuse=first).outputs[2] == (90 if was_first else 70)


@pytest.mark.parametrize(("decision", "mails"), [(Done(), ["Hi."]), (True, ["Hi.", "Hello."])])
def test_reuse_asks_before_a_model_can_reword_an_effect(store, decision, mails):
    mail, look = Spy("mail"), Spy("look", read_only=True)
    model = ScriptedModel(
        [tool_call("mail", x="Hi."), "Sent.", tool_call("mail", x="Hello."), "Sent."]
    )
    agent = agent_with([mail.tool, look.tool], model, store=store)
    first = agent.run("t", plan=plan(think("Mail Ann"), answer="."))
    paused = agent.run("t", plan=plan(call("look"), think("Mail Ann"), answer="${2}"), reuse=first)
    assert (agent.resume(paused.run_id, decision).final_answer, mail.calls) == ("Sent.", mails)


def test_a_call_that_a_person_has_settled_is_reused_with_its_step(store):
    mail = Spy("mail", in_turn("sent", TimeoutError()))
    agent, job = agent_with([mail.tool], store=store), mailing("ann", "bo")
    paused = agent.run("t", plan=job, reuse=agent.run("t", plan=job))
    settled = agent.resume(paused.run_id, Done("sent"))
    assert (agent.run("t", plan=job, reuse=settled).status, len(mail.calls)) == ("completed", 2)


def account():
    book = {"total": 100}

    def read(name: str) -> int:
        """Read a figure."""
        return book[name]

    def write(name: str, value: int) -> str:
        """Write a figure."""
        book[name] = value
        return "ok"

    return book, [read, write]


ADDING = (
    "for who, n in [('a', 5), ('b', 10)]:\n    write('total', read('total') + n)\n    mail(who)"
)


@pytest.mark.parametrize("bounced", ["a", "b"])
def test_reuse_asks_about_a_write_that_is_worked_out_from_its_own_result(store, bounced):
    (book, tools), (mail, full) = account(), mail_that_bounces(bounced)
    agent = agent_with([*tools, mail.tool], store=store, read_only=["read"])
    first = agent.run("Add.", plan=plan({"code": ADDING}, answer="OK"))
    full.clear()
    result = agent.run("Add.", plan=first.plan, reuse=first)
    for _ in range("ab".index(bounced) + 1):
        assert (result.pause.kind, result.pause.tool) == ("unknown", "write")
        result = agent.resume(result.run_id, Done())
    assert (result.status, book["total"]) == ("completed", 115)


@pytest.mark.parametrize(("decision", "total"), [(Done(), 115), (True, 120)])
def test_a_replan_asks_once_about_such_a_write(place, decision, total):
    (book, tools), mail = account(), Spy("mail", in_turn(NO, "sent", "sent"))
    programs = [f"{ADDING}\nanswer('OK')", f"{ADDING.replace('who', 'to')}\nanswer('OK')"]
    result = place.run(writing(programs, [*tools, mail.tool], read_only=["read"]))
    assert "uses the old result" in result.pause.message
    assert (place.resume(decision).status, book["total"]) == ("completed", total)


def test_a_replan_asks_about_a_lone_argument_that_it_worked_out_again(local):
    balance, pay = Spy("balance", in_turn(100, 50), read_only=True), Spy("pay")
    programs = ["pay(balance() // 2)\nreplan()", "pay(balance() // 2)\nanswer('OK')"]
    assert local.run(writing(programs, [balance.tool, pay.tool])()).pause.args == {"x": 25}
    assert pay.calls == [50]


@pytest.mark.parametrize(
    ("shown", "opened"),
    [
        (list, ""),
        ("\n".join, ".split()"),
        (lambda names: {"names": [*names], "ok": True}, ".names"),
    ],
)
def test_a_replan_may_list_again_to_see_what_is_left(local, shown, opened):
    inbox, errors = [*"abc"], [NO]

    def listing(folder: str):
        """List a folder."""
        return shown(inbox)

    def move(name: str, to: str) -> str:
        """Move a file."""
        if name == "b" and errors:
            raise errors.pop()
        inbox.remove(name)
        return "ok"

    names = "listing('in')" + opened
    programs = [f"for {v} in {names}:\n    move({v}, 'done')\nanswer('OK')" for v in "nm"]
    result = local.run(writing(programs, [listing, move], read_only=["listing"])())
    assert (result.status, result.warnings, inbox) == ("completed", [], [])


def test_a_call_that_the_planner_wrote_out_rests_on_no_reading(local):
    balance, pay = Spy("balance", in_turn(100, 50), read_only=True), Spy("pay")
    programs = ["pay(balance() // 2)\nreplan()", "left = balance()\npay(7)\nanswer(left)"]
    result = local.run(writing(programs, [balance.tool, pay.tool])())
    assert (result.status, pay.calls) == ("completed", [50, 7])


@pytest.mark.parametrize(
    "argument",
    ["todo()[0]", "', '.join(todo())", "str(uuid.uuid4())", "random.random()", "ask('Write')"],
)
def test_reuse_asks_before_edited_code_makes_its_effect_with_other_values(store, argument):
    act = Spy("act")
    todo = Spy("todo", lambda x: [*"abc"][len(act.calls) :], read_only=True)
    agent = writing([], [act.tool, todo.tool], ["One.", "Two."])(store=store)
    code = f"import random, uuid\nact({argument})\nanswer('Done')"
    first = agent.run("Act.", plan=plan({"code": code}))
    paused = agent.run("Act!", plan=plan({"code": code.replace("Done", "Did")}), reuse=first)
    result = agent.resume(paused.run_id, Done())
    assert (result.status, result.final_answer, len(act.calls)) == ("completed", "The summary.", 1)


@pytest.mark.parametrize("way", ["reuse", "after"])
def test_a_later_run_does_not_claim_a_call_that_a_person_had_edited(store, way):
    pay, (mail, full) = Spy("pay"), mail_that_bounces("ann")
    agent = writing([], [pay.tool, mail.tool])(store=store, confirm=["pay"])
    job = plan({"code": "pay(500)\nmail('ann')\nanswer('Paid 500.')"})
    first = agent.resume(agent.run("Pay.", plan=job).run_id, {"x": 50})
    full.clear()
    result = agent.resume(agent.run("Pay.", plan=job, **{way: first}).run_id, Done())
    assert (result.final_answer, pay.calls) == ("The summary.", [50])


@pytest.mark.parametrize("step", [think("Translate"), {"code": "ask('Translate')"}])
@pytest.mark.parametrize(("task", "answer"), [("Cat.", "chat"), ("Dog.", "chien")])
def test_reuse_keeps_no_reply_to_another_task(store, step, task, answer):
    agent, job = writing([], [], ["chat", "chien"])(store=store), plan(step, answer="${1}")
    assert agent.run(task, plan=job, reuse=agent.run("Cat.", plan=job)).final_answer == answer


def test_unfinished_work_is_guarded_past_a_turn_that_only_talks(store):
    (book, tools), (mail, full) = account(), mail_that_bounces("a")
    agent = agent_with([*tools, mail.tool], store=store, read_only=["read"])
    job = plan({"code": ADDING}, answer="OK")
    agent.run("Add.", plan=job, thread_id="t")
    agent.run("Why?", plan=plan(answer="It bounced."), thread_id="t")
    full.clear()
    assert (agent.run("Add.", plan=job, thread_id="t").pause.tool, book["total"]) == ("write", 105)


@pytest.mark.parametrize(("between", "status"), [("b", "completed"), ("z", "paused")])
def test_unfinished_work_is_guarded_until_its_failed_calls_are_made(store, between, status):
    (mail, full), model = mail_that_bounces("b"), ScriptedModel(planner=mailing("a"))
    agent = agent_with([mail.tool], model, store=store)
    agent.run("Mail.", plan=mailing("a", "b"), thread_id="t")
    full.clear()
    agent.run("Mail.", plan=mailing(between), thread_id="t")
    assert agent.run("Mail a.", thread_id="t").status == status
    assert ("Do not make them again" in calls_to(model, "planner")[-1].text) == (status == "paused")


@pytest.mark.parametrize(
    ("repairs", "status"),
    [
        (["replan(look())", "answer('I could not.')"], "partial"),
        (["answer(look())"], "partial"),
        (["if look() == 'nobody':\n    mail('a')\nanswer('Not needed.')"], "completed"),
    ],
)
def test_a_replan_that_drops_the_effects_does_not_complete(place, repairs, status):
    tools = [
        Spy("find", NO, read_only=True).tool,
        Spy("look", read_only=True).tool,
        Spy("mail").tool,
    ]
    assert place.run(writing(["mail(find())\nanswer('Sent.')", *repairs], tools)).status == status


def test_an_effect_that_was_to_come_anyway_repairs_nothing(place):
    mail, full = mail_that_bounces("b")
    model = ScriptedModel(
        planner=[mailing(*"abc"), plan(call("mail", id=2, x="c"))], summarizer="."
    )
    result = place.run(lambda **more: agent_with([mail.tool], model, **more))
    assert result.status == "partial"
    full.clear()
    assert place.retry().pause.args == {"x": "c"}
    result = place.resume(Done())
    assert (result.status, result.warnings, mail.calls) == ("completed", [], [*"abcb"])


@pytest.mark.parametrize(
    ("repair", "status"),
    [
        ("mail('B')\nmail('C')", "completed"),
        ("text('b')\nmail('C')", "completed"),
        ("text('They bounced.')\ntext('Sorry.')", "partial"),
        ("mail('B')", "partial"),
        ("mail('b2')\ntext('It bounced.')", "partial"),
    ],
)
def test_each_failed_effect_needs_its_own_stand_in(place, repair, status):
    mail, _ = mail_that_bounces("b", "c")
    first = plan(*(call("mail", x=x, depends_on=[]) for x in "bc"), answer="Sent.")
    model = ScriptedModel(planner=[first, plan({"code": repair}, answer="Sent.")], summarizer=".")
    tools = [mail.tool, Spy("text").tool]
    result = place.run(lambda **more: agent_with(tools, model, confirm=False, **more))
    assert (result.status, result.warnings) == (status, [])


def test_another_lookup_stands_in_for_one_that_is_not_declared(local):
    tools = [Spy("search", ValueError("Down.")).tool, Spy("wiki").tool]
    agent = writing(["answer(search('a'))", "answer(wiki('b'))"], tools)(confirm=False)
    assert local.run(agent).status == "completed"


def test_a_later_repair_does_not_cover_an_earlier_failure(local):
    pay, (mail, _) = Spy("pay", in_turn(NO, "paid")), mail_that_bounces("boss")
    programs = [f"{each}\nanswer('OK')" for each in ("pay(5)", "mail('boss')", "mail('chief')")]
    agent = writing(programs, [pay.tool, mail.tool])()
    result = local.run(agent)
    assert (result.status, "Step 1 failed" in result.error) == ("partial", True)
    assert (agent.retry(result.run_id).status, pay.calls) == ("completed", [5, 5])


@pytest.mark.parametrize(
    ("asked", "status"), [("a", "completed"), ("ab", "paused"), ("az", "paused")]
)
def test_a_turn_that_only_asks_again_does_not_take_up_unfinished_work(store, asked, status):
    look, _ = mail_that_bounces("b")
    agent = agent_with([look.tool], store=store)
    agent.run("Both.", plan=plan(call("mail", x="a"), call("mail", x="b")), thread_id="t")
    again = plan(*(call("mail", x=x) for x in asked))
    assert agent.run("Again.", plan=again, thread_id="t").status == status
    assert look.calls == [*"ab", *"a" * (status == "completed")]


CALLERS = [lambda who: {"context": who}, lambda who: {"config": {"configurable": {"user": who}}}]


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(("who", "reads"), [("ann", 1), ("bob", 2)])
def test_reuse_keeps_no_result_of_another_caller(store, caller, who, reads):
    look = Spy("look", read_only=True)
    agent = agent_with([look.tool], store=store)
    first = agent.run("Look.", plan=plan(call("look"), answer="OK"), **caller("ann"))
    agent.run("Look.", plan=first.plan, reuse=first, **caller(who))
    assert len(look.calls) == reads


@pytest.mark.parametrize("caller", CALLERS)
def test_reuse_takes_up_effects_only_for_the_same_caller(store, caller):
    mail = Spy("mail")
    agent = agent_with([mail.tool], store=store)
    first = agent.run("Mail.", plan=mailing("a"), **caller("ann"))
    with pytest.raises(ConfigurationError, match="not known to be the same"):
        agent.run("Mail.", plan=mailing("a"), reuse=first, **caller("bob"))
    for _ in range(2):
        agent.run("Mail.", plan=mailing("a", "b"), reuse=first, **caller("ann"))
    assert mail.calls == ["a", "b"]


def test_reuse_says_which_calls_were_skipped_before(store):
    agent = agent_with([Spy("mail").tool], store=store, confirm=True)
    first = agent.run("Mail.", plan=mailing("a", "b"))
    first = agent.resume(first.run_id, [True, Skip()])
    again = agent.run("Mail.", plan=mailing("a", "b", "c"), reuse=first)
    assert "Earlier, you skipped these of the list: 1." in again.pause.message


@pytest.mark.parametrize("error", [NO, TimeoutError()], ids=["refused", "unknown"])
def test_a_turn_asks_before_it_repeats_an_effect_of_an_unfinished_one(error):
    errors = [error]
    mail = Spy("mail", lambda x: errors.pop() if x == "b" and errors else "sent")
    job = "mail('a')\nmail('b')\nanswer('OK')"
    turns = [job, "answer('It broke.')", job, job]
    build, pauses = writing(turns, [mail.tool]), []
    options = {
        "replan": "never",
        "on_pause": lambda pause: pauses.append(pause.args["x"]) or Done(),
    }
    for task in ("Mail them.", "What happened?", "Try again."):
        result = build(store="runs.db", **options).run(task, thread_id="t")
    wanted = (["a"], [*"abb"]) if error is NO else ([*"ab"], [*"ab"])
    assert (result.status, (pauses, mail.calls)) == ("completed", wanted)
    build(store="runs.db", **options).run("Once more.", thread_id="t")
    assert (pauses, mail.calls) == (wanted[0], [*wanted[1], *"ab"])


@pytest.mark.parametrize("items", ["['a', 'b', 'c']", "[row['to'] for row in people('all')]"])
@pytest.mark.parametrize(
    ("repair", "status"),
    [
        ("mail('c')\nlog('done')", "partial"),
        ("mail('b2')\nmail('c')", "completed"),
        ("text('b')\nmail('c')", "completed"),
    ],
)
def test_the_rest_of_a_loop_does_not_make_up_for_its_failed_effect(local, items, repair, status):
    mail, _ = mail_that_bounces("b")
    people = Spy("people", lambda x: [{"to": name} for name in "abc"])
    tools = [mail.tool, people.tool, Spy("log").tool, Spy("text").tool]
    programs = [f"for x in {items}:\n    mail(x)\nlog('done')", repair]
    build = writing([f"{each}\nanswer('OK')" for each in programs], tools, read_only=["people"])
    assert local.run(build()).status == status


def test_reuse_lists_again_what_mended_code_had_begun_to_move():
    inbox = dict.fromkeys("abc", "1") | {"b": "1.5"}
    tools = [
        Spy("listing", lambda x: [*inbox]).tool,
        Spy("read", lambda x: inbox[x]).tool,
        Spy("move", lambda x: inbox.pop(x)).tool,
    ]
    program = "names = listing('in')\nfor n in names:\n    int(read(n))\n    move(n)\nanswer('OK')"
    agent = writing([program], tools, read_only=["listing", "read"])(replan="never")
    first = agent.run("Move them.")
    mended = first.plan.model_copy(deep=True)
    mended.steps[-1].code = mended.steps[-1].code.replace("int(", "float(")
    assert (agent.run("Move them.", plan=mended, reuse=first).status, inbox) == ("completed", {})


def test_an_input_that_a_given_plan_never_uses_is_reported():
    mail, _ = mail_that_bounces()
    given = plan(call("mail", x="${inputs.to}"))
    result = writing([], [mail.tool])().run("Mail.", plan=given, inputs={"to": "a", "cc": "b"})
    assert result.warnings == ["The plan never uses the input 'cc'."]


def test_a_deleted_turn_takes_the_values_of_its_effects_with_it():
    mail = Spy("mail", lambda x: NO if x == "b" else "private-receipt")
    turns = ["mail('private' + '-address')\nmail('b')", "answer('It broke.')"]
    build = writing([*turns, turns[0]], [mail.tool])
    agent = build(store="runs.db", replan="never")
    first, _ = agent.run("Mail.", thread_id="t"), agent.run("Well?", thread_id="t")
    assert 'mail(x="private-address") was made' in agent.run("Mail.", after=first).pause.message
    for run in agent.list_runs(status="paused"):
        agent.delete_run(run.run_id)
    agent.delete_run(first.run_id)
    with closing(sqlite3.connect("runs.db")) as connection:
        assert "private-" not in "".join(connection.iterdump())


def test_a_deleted_run_is_in_none_of_the_stores_files():
    agent = agent_with([Spy("mail").tool], store="runs.db")
    agent.delete_run(agent.run("Mail.", plan=mailing("private-address")).run_id)
    files = list(Path().glob("runs.db*"))
    assert files and not any(b"private-" in file.read_bytes() for file in files)
