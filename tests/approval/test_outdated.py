"""An effect that rests on what is no longer so waits for approval."""

import pytest

from plan_and_execute import Skip, create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel
from tests.support.builders import Spy, agent_with, call, in_turn, plan

NO = ValueError("No.")


def building(*tools, **options):
    return lambda **more: agent_with([each.tool for each in tools], **options, **more)


def programmed(spies, model, **more):
    tools = [each.tool for each in spies]
    return create_plan_and_execute_agent(tools, llm=model, plan_format="python", **more)


def listed(result):
    return [each.args["x"] for each in result.pause.calls]


@pytest.mark.parametrize(
    "steps",
    [
        [call("balance"), call("pay", x="${1}")],
        [call("balance"), {"code": "${1} + 0"}, call("pay", x="${2}")],
        [{"code": "pay(balance())"}],
    ],
)
@pytest.mark.parametrize("now", [100, 40])
def test_retry_asks_before_it_pays_from_a_balance_that_has_changed(place, steps, now):
    balance, pay = Spy("balance", in_turn(100, now), read_only=True), Spy("pay", in_turn(NO, "ok"))
    place.run(building(balance, pay), plan=plan(*steps))
    result = place.retry()
    if now != 100:
        assert (result.pause.kind, listed(result)) == ("tool", [100])
        assert "balance(" in result.pause.message
        result = place.resume({"x": now})
    assert (result.status, pay.calls) == ("completed", [100, now])


@pytest.mark.parametrize(
    "steps",
    [
        [call("unpaid"), call("remind", for_each="${1}", x="${item.id}")],
        [{"code": "for each in unpaid():\n    remind(each.id)"}],
    ],
)
@pytest.mark.parametrize("has_paid", [False, True])
def test_a_listing_is_outdated_by_others_and_not_by_the_job_itself(place, steps, has_paid):
    ids, errors = [1, 2, 3, 4], [NO]
    unpaid = Spy("unpaid", lambda x: [{"id": n, "in": "EUR"} for n in ids], read_only=True)
    remind = Spy("remind", lambda x: errors.pop() if x == 2 and errors else ids.remove(x) or "ok")
    place.run(building(unpaid, remind), plan=plan(*steps))
    if has_paid:
        ids.remove(4)
        assert listed(place.retry()) == [2, 3, 4]
        assert listed(place.resume(True)) == [3, 4]
    result = place.resume([True, Skip()]) if has_paid else place.retry()
    assert (result.status, remind.calls) == ("completed", [1, 2, 2, 3, 4][: 5 - has_paid])


def test_a_new_row_is_noticed_although_another_column_holds_a_finished_id(place):
    rows = [{"id": 1, "days": 10}, {"id": 2, "days": 20}]
    unpaid = Spy("unpaid", lambda x: [*rows], read_only=True)
    steps = plan({"code": "for each in unpaid():\n    remind(each.id)"})
    place.run(building(unpaid, Spy("remind", in_turn("ok", NO))), plan=steps)
    rows.append({"id": 3, "days": 1})
    assert listed(place.retry()) == [2]


def test_a_read_that_no_unfinished_effect_rests_on_is_not_made_again(place):
    clock, pay = Spy("clock", in_turn(1, 2), read_only=True), Spy("pay", in_turn(NO, "ok"))
    place.run(building(clock, pay), plan=plan(call("clock"), call("pay", x=5)))
    assert (place.retry().status, len(clock.calls)) == ("completed", 1)


@pytest.mark.parametrize("as_code", [False, True])
@pytest.mark.parametrize(
    ("decision", "words", "is_asked"),
    [
        ({"x": 50}, "I refunded 500.", True),
        ({"x": 50}, "已退款500元", True),
        (Skip(), "Your refund is on its way.", True),
        ({"x": 50}, "I refunded 50.", False),
        (Skip(), "ticket-9", False),
        (True, "I refunded 500.", False),
    ],
)
def test_words_for_the_old_call_are_shown_first(place, as_code, decision, words, is_asked):
    refund, mail = Spy("refund"), Spy("mail")
    steps = [call("refund", x=500), call("mail", x=words)]
    job = plan({"code": f"refund(500)\nmail({words!r})"}) if as_code else plan(*steps)
    place.run(building(refund, mail, confirm=["refund"]), plan=job)
    result = place.resume(decision)
    if is_asked:
        assert (listed(result), mail.calls) == ([words], [])
        assert "refund(x=500)" in result.pause.message
        result = place.resume({"x": "New words."})
    assert (result.status, mail.calls) == ("completed", ["New words." if is_asked else words])


def test_in_a_loop_only_the_skipped_item_brings_a_pause_and_its_list_holds(place):
    refund, mail = Spy("refund"), Spy("mail")
    code = "for who in ['Al', 'Bo', 'Cy', 'Di']:\n    refund(who)\n    mail(f'Refunded, {who}.')"
    place.run(building(refund, mail, confirm=["refund"]), plan=plan({"code": code}))
    paused = place.resume([True, Skip(), True, True])
    assert listed(paused) == ["Refunded, Bo.", "Refunded, Cy.", "Refunded, Di."]
    assert place.resume([Skip(), True, Skip()]).status == "completed"
    assert (refund.calls, mail.calls) == (["Al", "Cy", "Di"], ["Refunded, Al.", "Refunded, Cy."])


@pytest.mark.parametrize(
    "steps",
    [
        [
            call("unpaid"),
            call("charge", for_each="${1}", x="${item.who}"),
            call("close", for_each="${1}", x="${item.id}"),
        ],
        [{"code": "for each in unpaid():\n    charge(each.who)\n    close(each.id)"}],
    ],
)
def test_an_effect_on_the_record_of_a_skipped_call_is_shown_first(place, steps):
    rows = [{"id": 1, "who": "al", "in": "EUR"}, {"id": 2, "who": "bo", "in": "EUR"}]
    unpaid, charge, close = Spy("unpaid", rows, read_only=True), Spy("charge"), Spy("close")
    place.run(building(unpaid, charge, close, confirm=["charge"]), plan=plan(*steps))
    assert listed(place.resume([True, Skip()])) == [2]
    assert place.resume(Skip()).status == "completed"
    assert (charge.calls, close.calls) == (["al"], [1])


@pytest.mark.parametrize(
    ("found", "is_asked"), [(100, True), ("milk\n", True), ("id-7", False), (["al"], False)]
)
def test_retry_asks_before_it_passes_on_a_lookup_that_it_may_not_make_again(place, found, is_asked):
    lookup, pay = Spy("get_it", found), Spy("pay", in_turn(NO, "ok"))
    place.run(building(lookup, pay), plan=plan(call("get_it"), call("pay", x="${1}")))
    result = place.retry()
    if is_asked:
        assert listed(result) == [found] and "get_it(" in result.pause.message
        result = place.resume(True)
    assert (result.status, len(lookup.calls), pay.calls) == ("completed", 1, [found] * 2)


def test_a_lookup_that_a_finished_effect_has_used_brings_no_pause(place):
    lookup, pay = Spy("get_fee", 5), Spy("pay", in_turn("ok", NO, "ok"))
    place.run(building(lookup, pay), plan=plan({"code": "fee = get_fee()\npay(fee)\npay(fee)"}))
    assert (place.retry().status, pay.calls) == ("completed", [5, 5, 5])


@pytest.mark.parametrize("waits", [False, True])
def test_a_lookup_is_not_reused_once_code_has_waited_for_a_change(place, waits):
    status = Spy("get_status", in_turn("running", "done"))
    again = "import time\n" + "time.sleep(0.001)\n" * waits + "answer(get_status())"
    model = ScriptedModel(planner=["replan(get_status())", again])
    result = place.run(lambda **more: programmed([status], model, **more))
    if waits:
        assert result.pause.kind == "unknown"
        result = place.resume(True)
    assert (result.status, result.final_answer) == ("completed", "done" if waits else "running")


def test_another_item_does_not_stand_in_for_the_one_that_failed(place):
    charge, mail = Spy("charge", in_turn(NO, "ok")), Spy("mail")
    first = "for who in ['al', 'bo']:\n    charge(who)\nanswer('Done.')"
    model = ScriptedModel(planner=[first, "charge('bo')\nmail('Declined.')\nanswer('Only Bo.')"])
    result = place.run(lambda **more: programmed([charge, mail], model, **more))
    assert (result.status, charge.calls, mail.calls) == ("partial", ["al", "bo"], ["Declined."])


@pytest.mark.parametrize(
    ("repair", "status"),
    [
        ("sql('select id from bills')", "partial"),
        ("sql(\"update bills set sent=1 where who='Fir'\")", "partial"),
        ("sql(\"update bills set is_sent=1 where who='Elm'\")", "completed"),
    ],
)
def test_a_failed_statement_needs_one_that_writes_for_the_same_row(place, repair, status):
    def answer(x):
        return "[('Elm',), ('Fir',)]" if "select" in x else NO if "sent=2" in x else ""

    first = (
        "import ast\nfor (who,) in ast.literal_eval(sql('select who from bills')):\n"
        "    sql(f\"update bills set sent=2 where who='{who}'\")\nanswer('Done.')"
    )
    model = ScriptedModel(planner=[first, f"{repair}\nanswer('Some.')"])
    result = place.run(lambda **more: programmed([Spy("sql", answer)], model, **more))
    assert (result.status, result.final_answer) == (status, "Some.")


def test_a_later_turn_is_told_what_was_skipped_or_changed():
    first = "texts = ['a', 'b']\nfor text in texts:\n    mail(text)\nanswer('Sent 2.')"
    model = ScriptedModel(planner=[first, "answer('One.')"], summarizer="Done.")
    agent = programmed([Spy("mail")], model, confirm=True)
    agent.resume(agent.run("Send.", thread_id="t").run_id, [Skip("Old."), {"x": "c"}])
    agent.run("What went out?", thread_id="t")
    told = model.calls[-1].text
    assert 'skipped mail(x="a"): Old.' in told and 'changed a call to mail(x="c")' in told
