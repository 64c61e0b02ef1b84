"""Code that is run again sees what it saw the first time, and later code is never misled."""

import threading
from dataclasses import dataclass

import pandas as pd
import pytest
from pydantic import BaseModel

from plan_and_execute import Limits, Skip
from plan_and_execute._code import replay, statements
from plan_and_execute._code.places import Places
from plan_and_execute._code.session import Request, Session
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import ask_user
from tests.gate.builders import Crash
from tests.programs.running import code_plan, run_code, value_of
from tests.programs.test_in_each_place import programmed
from tests.support.builders import Spy, agent_with, call, calls_to, in_turn, plan, think


def thread(*programs, tools=(), inputs=(), **options):
    """The result of each program, as one turn of a thread."""
    agent = programmed(*programs, tools=tools, replan="never", **options)()
    given = [*inputs, *[None] * len(programs)]
    return [agent.run("Go.", thread_id="t", inputs=given[n]) for n in range(len(programs))]


def test_a_large_table_stays_as_code_first_saw_it(place):
    invoices = pd.DataFrame({"id": range(10_001), "due": [1, 1, 1] + [0] * 9998})

    def settle(row):
        invoices.loc[row, "due"] = 0

    pay, load = Spy("pay", settle), Spy("load", lambda _: invoices, read_only=True)
    job = code_plan("for row in load()[:5]:\n  if row.due:\n    pay(row.id)")
    place.run(programmed(tools=[load, pay], confirm=True), plan=job)
    statuses = [place.resume(True).status for _ in range(3)]
    assert (statuses, pay.calls) == (["paused", "paused", "completed"], [0, 1, 2])


@pytest.mark.parametrize(("second", "paid"), [([0, 1], [0, 1]), ([], [])])
def test_a_result_that_was_not_stored_is_the_same_or_stops_the_code(store, second, paid):
    results = [{"due": due, "lock": threading.Lock()} for due in ([0, 1], second)]
    pay, load = Spy("pay"), Spy("load", in_turn(*results), read_only=True)
    build = programmed(tools=[load, pay], confirm=True, store=store, replan="never")
    paused = build().run("Pay.", plan=code_plan("for n in load().due:\n  pay(n)"))
    result = build().resume(paused.run_id, [True, True])
    assert (pay.calls, "other data than before" in (result.error or "")) == (paid, not paid)


def test_an_effect_that_has_changed_is_not_taken_for_the_one_before(monkeypatch):
    pay, which = Spy("pay"), iter([1, 2])
    monkeypatch.setattr(  # whatever may make a replay differ
        replay.Recorded,
        "_crossed",
        lambda _, seen, name, source, value: crossed(name, value, which),
    )
    agent = agent_with([pay.tool, ask_user])
    paused = agent.run("Pay.", plan=code_plan("pay(n)\nask_user('?')", args={"n": 0}))
    pause = agent.resume(paused.run_id, "Yes").pause
    assert (pause.kind, pause.args, pay.calls) == ("unknown", {"x": 2}, [1])


def crossed(name, value, numbers):
    return replay.Crossed.of({"n": next(numbers)} if name == "1 args" else value, name)


STOPPED = """
names, done = ['ann', 'bo'], []
import bisect
log, add, hooks = {'done': done}, done.append, []
hooks.append(lambda who: done.append(who))
other, limit = [1], 5
def note(who, where=done):
  where.append(who)
for who in names:
  pay(who)
  NOTE
  letter = 'x' * (10**10 if who == 'bo' else 1)
"""


@pytest.mark.parametrize(
    "noting",
    [
        "done.append(who)",
        "note(who)",
        "log.done.append(who)",
        "add(who)",
        "bisect.insort(done, who)",
        "hooks[0](who)",
    ],
)
def test_what_a_stopped_statement_changed_is_lost(noting):
    programs = STOPPED.replace("NOTE", noting), "answer(len(done))", "answer(len(log.done))"
    afresh = "done = []\nfor who in [1]:\n  done.append(who)\nanswer(done)"
    first, *later, last = thread(*programs, afresh, tools=[Spy("pay")])
    assert "max_code_megabytes" in first.error
    assert ["was not kept" in each.error for each in later] == [True, True]
    assert last.final_answer == "[1]"


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_refusal_loses_nothing(store, is_stored):
    paying = "done = []\nfor n in [1, 2, 3]:\n  pay(n)\n  done.append(n)"
    options = {"confirm": True, "on_pause": lambda _: [True, False, True]}
    options["store"] = store if is_stored else None
    last = thread(paying, "answer(done)", tools=[Spy("pay")], **options)[1]
    assert last.final_answer == "[1]"


def test_a_failed_call_in_an_item_is_not_taken_for_a_bug():
    pay = Spy("pay", lambda who: KeyError(who) if who == "bo" else "paid")
    first = plan({"code": "pay(${item})", "for_each": ["ann", "bo"]})
    model = ScriptedModel(planner=[first, plan({"code": "2"}, answer="Paid.")], summarizer="No.")
    assert "KeyError" in agent_with([pay.tool], model).run("Pay both.").error


def test_what_it_could_not_change_is_kept():
    stopped = STOPPED.replace("NOTE", "done.append(who * limit * inputs.n)")
    programs = stopped, "answer(len(other) + limit + inputs.n)"
    agent = programmed(*programs, tools=[Spy("pay")])()
    assert agent.run("Go.", inputs={"n": 1}).final_answer == "7"


@pytest.mark.parametrize(
    "maybe",
    [
        "if limit > 9:\n  done = []",
        "for done in []:\n  pass",
        "done: list = done + [1]",
        "len(done := done + [1])",
    ],
)
def test_a_variable_stays_lost_until_it_is_given_a_value(maybe):
    stopped, count = STOPPED.replace("NOTE", "done.append(who)"), "answer(len(done))"
    surely = f"if limit:\n  done = [1]\n{count}"
    _, *later, last = thread(stopped, f"{maybe}\n{count}", count, surely, tools=[Spy("pay")])
    assert ["done was not kept" in each.error for each in later] == [True, True]
    assert last.final_answer == "1"


def test_a_closure_is_lost_with_the_state_that_it_shares():
    making = "def make():\n  own = []\n  return own.append, lambda: len(own)\nput, count = make()"
    stopped = making + STOPPED.replace("NOTE", "put(who)")
    assert "count was not kept" in thread(stopped, "answer(count())", tools=[Spy("pay")])[1].error


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_thread_outlives_a_step_that_was_interrupted_as_it_computed(
    store, is_stored, monkeypatch
):
    def crash(self):
        raise Crash

    endless = "n = 2\nwhile n:\n  done.append(done.pop())\nis_over = True"
    programs = "done = [1]", endless, "answer(n + 0)", "answer(len(done))", "answer(not is_over)"
    build = programmed(*programs, replan="never", limits=Limits(code_timeout=0.3))
    agent = build(store=store if is_stored else None)
    agent.run("Begin.", thread_id="t")
    with monkeypatch.context() as patch:
        patch.setattr(Session, "_out_of_time", crash)
        with pytest.raises(Crash):
            agent.run("Spin.", thread_id="t")
    assert agent.run("How many?", thread_id="t").final_answer == "2"
    assert "done was not kept" in agent.run("Who?", thread_id="t").error
    assert "is_over was not kept" in agent.run("Over?", thread_id="t").error


@pytest.mark.parametrize("is_stored", [False, True])
def test_an_interrupted_step_leaves_no_older_value(store, is_stored):
    pay = Spy("pay", lambda who: Crash() if who == "bo" else "paid")
    paying = "n = 2\nfor who in ['ann', 'bo']:\n  pay(who)\n  done.append(who)"
    programs = "done, n = [], 1", paying, "answer(n + 0)", "answer(len(done))"
    agent = programmed(*programs, tools=[pay], replan="never")(store=store if is_stored else None)
    agent.run("Begin.", thread_id="t")
    with pytest.raises(Crash):
        agent.run("Pay.", thread_id="t")
    assert agent.run("How many?", thread_id="t").final_answer == "2"
    assert "done was not kept" in agent.run("Who?", thread_id="t").error


@pytest.mark.parametrize("is_stored", [False, True])
def test_an_earlier_function_reads_this_turns_inputs(store, is_stored):
    programs = "def me():\n  return inputs.user\nfirst = me()", *["answer(first + me())"] * 3
    inputs = [{"user": name} for name in "abcd"]
    results = thread(*programs, inputs=inputs, store=store if is_stored else None)
    assert [each.final_answer for each in results[1:]] == ["ab", "ac", "ad"]


@pytest.mark.parametrize(
    ("read", "times"),
    [("inputs.who", 1), ("inputs['who']", 1), ("inputs.get('who')", 1), ("dict(inputs).who", 2)],
)
def test_reuse_runs_code_again_only_for_an_input_that_it_may_read(read, times):
    look = Spy("look", read_only=True)
    agent = agent_with([look.tool])
    job = plan({"code": f"look({read})"}, {"code": "inputs.title", "continues": 1}, answer="${2}")
    first = agent.run("Go.", plan=job, inputs={"who": "ann", "title": "May"})
    second = agent.run("Go.", plan=job, inputs={"title": "June"}, reuse=first)
    assert (second.final_answer, look.calls) == ("June", ["ann"] * times)


def test_reuse_sees_an_input_that_an_earlier_turns_function_reads():
    agent = programmed("n = 1\ndef me():\n  return inputs.user", "answer(me())")()
    first = agent.run("Who?", after=agent.run("Begin.", inputs={"user": "ann"}))
    second = agent.run("Who?", plan=first.plan, inputs={"user": "bo"}, reuse=first)
    assert (first.final_answer, second.final_answer) == ("ann", "bo")


def test_an_ask_reads_only_after_the_effects_before_it(place):
    pay = Spy("pay")
    left = Spy("left", lambda _: 100 - sum(pay.calls), read_only=True)
    model = ScriptedModel(lambda c: c.tool_results[-1] if c.tool_results else tool_call("left"))
    job = plan({"code": "pay(30)\npay(int(ask('What is left?', tools=[left])))"}, answer="Paid.")
    place.run(lambda **o: agent_with([pay.tool, left.tool], model, confirm=True, **o), plan=job)
    assert place.resume(True).pause.args == {"x": 70}
    assert (place.resume(True).status, len(calls_to(model, "executor"))) == ("completed", 2)


def test_different_arguments_have_different_places():
    values = [None, "None", True, "True", 1, "0x1", 1.0, "1.0", {}, [], {"a": 1}, [["a", 1]]]
    requests = [Request("tool", "get", [[value], {}]) for value in values]
    assert len({Places(0, 3).next(each, is_effect=False) for each in requests}) == len(values)


@dataclass
class Invoice:
    amount: int


class Open(BaseModel, extra="allow"):
    amount: int


@pytest.mark.parametrize("read", ["r.get('total', 0)", "getattr(r, 'total', 0)"])
def test_an_undeclared_field_raises_unless_the_record_may_have_others(read):
    assert "no field 'total'" in run_code(read, args={"r": Invoice(1)}).error
    assert [value_of(read, args={"r": r}) for r in (Open(amount=1), {"amount": 1})] == [0, 0]
    tests = "[r.get('amount'), 'total' in r, hasattr(r, 'total')]"
    assert value_of(tests, args={"r": Invoice(1)}) == [1, False, False]


@pytest.mark.parametrize(
    "step",
    [
        call("mail", x="${1.login}@example.com"),
        {"code": "u = ${1}\nmail(f'{u.login}@example.com')"},
        {"code": "u = ${1}\ntry:\n  mail({'to': ['<' + f'{u.login}@a']})\nexcept:\n  pass"},
    ],
)
def test_a_missing_value_is_not_written_into_an_argument(place, step):
    mail, user = Spy("mail"), Spy("user", {"login": None}, read_only=True)
    result = place.run(
        programmed(tools=[mail, user], replan="never"), plan=plan(call("user"), step)
    )
    assert (result.status != "completed", mail.calls) == (True, [])


@pytest.mark.parametrize(
    "code",
    [
        "n = f'{u.name}'\nmail(f'Hi {n}')",
        "mail(f'  Hi {u.name} '.strip())",
        "mail('Hi ' + f'{u.name}')",
        "mail('Hi ' + str(u.name))",
        "mail('Hi {}'.format(u.name))",
        "mail('Hi {name}'.format(**u).replace('Hi', 'Dear'))",
        "mail('Hi %s' % u.name)",
        "mail(' '.join(map(str, ['Hi', u.name])))",
        "mail(u.note + f'{u.name}')",
        "if u.note != 'None':\n  mail(f'Hi {u.name}')",
        "mail(ask(f'Write to {u.name}'))",
    ],
)
def test_none_is_found_however_it_was_written(code):
    mail = Spy("mail")
    result = run_code(code, [mail.tool], args={"u": {"name": None, "note": "None left. "}})
    assert ("wrote None" in result.error, mail.calls) == (True, [])


def test_a_none_that_the_data_or_the_code_spells_out_is_sent():
    mail, note = Spy("mail"), Spy("note", "None of it came", read_only=True)
    code = "u = {'a': None}\nprint(f'{u.a}')\nn = note()\nmail('Re: ' + n)\nmail(n[:7])\n"
    value_of(code + "mail('%s' % u)\nmail('{b}'.format(b=7 % len(n), **u))", [mail.tool, note.tool])
    assert mail.calls == ["Re: None of it came", "None of", "{'a': None}", "7"]


def test_an_earlier_turns_none_counts_only_in_a_variable_that_is_read():
    mail = Spy("mail")
    programs = "x = None\nt = f'{x}'", "mail('No' + 'ne'.lower())", "mail('Hi ' + t.strip())"
    assert "wrote None" in thread(*programs, tools=[mail])[2].error
    assert mail.calls == ["None"]


def test_none_may_be_printed_passed_whole_or_spelt_out():
    mail = Spy("mail")
    code = "x = None\nmail(x)\ntext = f'{x}'\nmail(f'{x!r}.')\nmail('None left')\ntext"
    assert (value_of(code, [mail.tool]), mail.calls) == ("None", [None, "None.", "None left"])


@pytest.mark.parametrize(
    "steps",
    [
        [call("open"), call("mail", x="${1}")],
        [call("open"), think("Tell them that the ticket is ${1}.")],
        [call("open", for_each=[1]), call("mail", for_each="${1}", x="${item}")],
    ],
)
def test_no_step_uses_the_result_of_a_skipped_call(place, steps):
    mail = Spy("mail")
    build = programmed(tools=[Spy("open"), mail], confirm=["open"], replan="never")
    place.run(build, plan=plan(*steps))
    assert "the user skipped its call" in place.resume(Skip("No.")).error
    assert (mail.calls, calls_to(build.model, "executor")) == ([], [])


def test_a_turn_replays_only_the_one_before(monkeypatch):
    replayed, bring_back = [], replay._bring_back

    def noted(session, earlier, *rest):
        replayed.append(earlier.step.id)
        bring_back(session, earlier, *rest)

    monkeypatch.setattr(replay, "_bring_back", noted)
    statements.ready_to_run.cache_clear()
    results = thread("xs = []", *[f"xs.append({n})\nanswer(sum(xs))" for n in range(9)])
    assert (results[-1].final_answer, replayed) == ("36", [1, *range(1, 10)])
    assert statements.ready_to_run.cache_info().misses == 10


def test_two_turns_that_follow_one_share_no_variable():
    adding = [f"xs.append({n})\nanswer(sum(xs))" for n in (1, 2, 10, 100, 1000)]
    agent = programmed("xs = []", *adding)()
    last = agent.run("Go.", after=agent.run("Go.", after=agent.run("Go.")))
    answers = [agent.run("Go.", after=last).final_answer for _ in range(3)]
    assert answers == ["13", "103", "1003"]


@pytest.mark.parametrize(
    ("last", "wanted"),
    [
        ("import datetime\nanswer(str(half(datetime.timedelta(hours=1))))", "0:30:00"),
        ("del factor\ntry:\n  half(1)\nexcept NameError:\n  answer('gone')", "gone"),
    ],
)
def test_later_code_can_change_how_earlier_code_must_be_run(last, wanted):
    first = "factor = 0.5\ndef half(x):\n  return x * factor"
    assert thread(first, "a = 1", "b = 2", "c = 3", last)[-1].final_answer == wanted


def test_a_pause_replays_no_more_as_a_loop_goes_on(monkeypatch):
    given, give = [], replay.Recorded.give

    def noted(self, session, request, place, result):
        given.append(place)
        return give(self, session, request, place, result)

    monkeypatch.setattr(replay.Recorded, "give", noted)
    pay = Spy("pay", lambda n: n + 1)
    code = "n = 0\nwhile n < 12:\n  print(n)\n  n = pay(n)\npay(20)\npay(21)\nreplan()"
    build = programmed(
        code, "answer(n + 0)", tools=[pay], confirm=True, limits=Limits(max_items=14)
    )
    agent, counts, lists = build(), [], []
    result = agent.run("Pay.")
    while result.pause is not None:
        given.clear()
        lists.append([each.args["x"] for each in result.pause.calls])
        result = agent.resume(result.run_id, [True] * len(lists[-1]))
        counts.append(len(given))
    assert (result.final_answer, pay.calls) == ("12", [*range(12), 20, 21])
    assert lists == [*([n] for n in range(12)), [20, 21]]
    assert counts[5:11] == [2] * 6  # once in the run, and once in the look
    told = calls_to(build.model, "planner")[1].messages[-1].text
    assert "Printed: " + "\n".join(map(str, range(12))) in told


@pytest.mark.parametrize("megabytes", [6, 12, 20])
def test_a_full_evaluator_goes_on_as_before(megabytes):
    paying = "n = 0\nwhile n < 7:\n  n = pay(n)\nanswer(len(big))"
    programs = f"big = [str(n) * 2**20 for n in [1] * {megabytes}]", "a = 1", "b = 2", paying
    options = {"confirm": True, "on_pause": lambda _: True, "limits": Limits(max_code_megabytes=32)}
    last = thread(*programs, tools=[Spy("pay", lambda n: n + 1)], **options)[-1]
    assert (last.error, last.final_answer) == (None, str(megabytes))


def test_a_retry_after_many_pauses_makes_each_effect_once():
    pay = Spy("pay", lambda n: KeyError(n) if pay.calls == [*range(7)] else n + 1)
    code = "n = 0\ntry:\n  while n < 8:\n    n = pay(n)\nfinally:\n  ask_user('Done?')"
    agent = agent_with([pay.tool, ask_user], confirm=["pay"], replan="never")

    def approved(result):
        while result.pause is not None:
            result = agent.resume(result.run_id, result.pause.kind != "question" or "Yes")
        return result

    failed = approved(agent.run("Pay.", plan=code_plan(code)))
    result = approved(agent.retry(failed.run_id))
    assert (result.error, pay.calls) == (None, [*range(7), 6, 7])
