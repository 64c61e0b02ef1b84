"""Programs with the other features, in memory, with a store and on Temporal."""

from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from plan_and_execute import Done, Executor, PlanAndExecuteAgent, ProgramPlanner
from plan_and_execute.testing import ScriptedModel
from plan_and_execute.tools import ask_user
from tests.support.builders import Spy, calls_to, meeting


def programmed(*programs, tools=(), reply="Hello", executor=Executor, **options):
    """Builds agents whose planner writes these programs in turn."""
    model = ScriptedModel(reply, planner=list(programs), summarizer="Summary.")
    tools = [getattr(each, "tool", each) for each in tools]
    tools.append(Spy("broken", ValueError("no"), read_only=True).tool)
    build = partial(PlanAndExecuteAgent, ProgramPlanner(model), executor(model, tools), **options)
    build.model = model
    return build


def test_reads_overlap(place):
    get = Spy("get", meeting(3), read_only=True)
    result = place.run(programmed("answer(sum(get(i) for i in range(3)))", tools=[get]))
    assert (result.final_answer, len(result.calls)) == ("3", 3)


def test_a_replay_has_the_same_clock_random_numbers_reads_and_replies(place):
    program = """
import random, time, datetime
for n in range(2):
    pay([random.random(), time.time(), str(datetime.datetime.now()), look(), ask('Say', n)])
"""
    pay, look = Spy("pay"), Spy("look", lambda x: len(look.calls), read_only=True)
    build = programmed(program, tools=[pay, look], confirm=["pay"], reply=["a", "b"])
    shown = [place.run(build).pause.args["x"], place.resume(True).pause.args["x"]]
    assert (place.resume(True).status, pay.calls) == ("completed", shown)
    assert shown[0][1] < shown[1][1]
    assert [each[3] for each in shown] == [1, 3]  # the look ahead made the read between them
    assert len(look.calls) == 3


def test_a_later_program_has_the_earlier_modules_and_its_own(place):
    first = "import re, pathlib\nfound, p = re.match('a', 'a'), pathlib.Path('a')\nreplan()"
    last = "import heapq, re\nanswer([isinstance(found, re.Match), heapq.nlargest(1, [p.name])])"
    result = place.run(programmed(first, "x = 1\nreplan()", "y = 2\nreplan()", last))
    assert result.final_answer == '[true, ["a"]]'


def test_a_replay_has_the_same_ids_and_zones(place):
    program = """
import calendar, datetime, uuid
start = look()
for week in range(2):
    at = start + datetime.timedelta(weeks=week)
    pay([str(uuid.uuid4()), at.isoformat(), calendar.month_name[at.month]])
"""
    start = datetime(2026, 3, 25, 9, tzinfo=ZoneInfo("Europe/Berlin"))
    pay, look = Spy("pay"), Spy("look", start, read_only=True)
    build = programmed(program, tools=[pay, look], confirm=["pay"])
    shown = [place.run(build).pause.args["x"], place.resume(True).pause.args["x"]]
    result = place.resume(True)
    assert (result.status, pay.calls, len(result.calls)) == ("completed", shown, 3)
    assert shown[0][0] != shown[1][0]
    assert shown[1][1:] == ["2026-04-01T09:00:00+02:00", "April"]


@pytest.mark.parametrize(
    ("does", "confirm", "words"),
    [(None, ["pay"], "said no"), (TimeoutError(), [], "may still be running")],
    ids=["refusal", "unknown"],
)
def test_try_catches_no_pause_refusal_or_unknown_effect(place, does, confirm, words):
    program = "try:\n    pay(1)\nexcept:\n    note(1)\nfinally:\n    note(2)"
    note = Spy("note")
    result = place.run(programmed(program, tools=[Spy("pay", does), note], confirm=confirm))
    result = place.resume(False) if confirm else result
    assert (words in result.error, note.calls) == (True, [])


def test_an_error_that_was_caught_is_replayed_and_not_made_again(place):
    program = (
        "try:\n    send(1)\nexcept KeyError as e:\n    why = str(e)\nanswer(why + ask_user('?'))"
    )
    send = Spy("send", KeyError("bounced"))
    assert place.run(programmed(program, tools=[send, ask_user])).pause.kind == "question"
    assert (place.resume("!").final_answer, send.calls) == ("'bounced'!", [1])


CAUGHT = "for n in [1, 2, 3]:\n  try:\n    pay(n)\n  except KeyError as e:\n    "
FAILING = [
    "for n in [1, 2, 3]:\n  pay(n)",
    CAUGHT + "raise OSError('x')",
    "bad = None\n" + CAUGHT + "bad = e\n    break\nif bad:\n  raise OSError('x') from bad",
]


def paying_all_but(closed):
    return Spy("pay", lambda x: {}[str(x)] if x in closed else "paid")


@pytest.mark.parametrize("program", FAILING)
def test_a_failed_call_is_not_answered_away(program):
    build = programmed(program, "n = 3\nanswer(f'Paid {n}.')", tools=[paying_all_but([2])])
    assert build().run("Pay.").status == "partial"


@pytest.mark.parametrize("program", FAILING)
def test_a_retry_makes_the_call_that_failed(program):
    pay = paying_all_but(closed := [2])
    agent = programmed(program, tools=[pay], replan="never")()
    failed = agent.run("Pay.")
    closed.clear()
    assert (agent.retry(failed.run_id).status, pay.calls) == ("completed", [1, 2, 2, 3])


def test_a_bug_that_reads_like_a_caught_error_is_the_codes_own():
    first = "for _ in [1]:\n  try:\n    broken()\n  except ValueError:\n    pass\n  int('no')"
    assert programmed(first, "n = 1\nanswer(n)")().run("Go.").status == "completed"


def test_variables_live_on_after_a_failure_with_their_meaning(place):
    first = """
from collections import Counter
seen = look()
counts = alias = Counter()
def tally(n):
    counts[n] += 1
for n in [1, 2, 3]:
    tally(n)
    pay(n)
    if n == 2:
        broken()
"""
    second = (
        "tally(3)\npay(3)\nanswer(f'{seen} {n} {alias[3]} {alias[9]} {Counter is type(alias)}')"
    )
    pay, look = Spy("pay"), Spy("look", "it", read_only=True)
    build = programmed(first, second, tools=[pay, look])
    result = place.run(build)
    assert (result.final_answer, pay.calls, len(look.calls)) == ("it 2 1 0 True", [1, 2, 3], 1)
    assert "line 10 (`broken()`)" in calls_to(build.model, "planner")[1].text
    assert place.get_run().to_dict() == result.to_dict()


def test_a_mended_program_that_starts_over_repeats_no_effect(place):
    pay, loop = Spy("pay"), "for n in [1, 2, 3]:\n    pay(n)"
    result = place.run(programmed(f"{loop}\n    1 / (n - 2)", loop, tools=[pay]))
    assert (result.status, pay.calls) == ("completed", [1, 2, 3])


def test_replan_shows_its_data_and_ends_the_program(place):
    pay = Spy("pay")
    build = programmed("xs = [6, 7]\nreplan('odd', xs)\npay(0)", "answer(sum(xs))", tools=[pay])
    assert (place.run(build).final_answer, pay.calls) == ("13", [])
    assert "odd\n[6, 7]" in calls_to(build.model, "planner")[1].text


def test_an_override_sees_the_step_and_each_ask(place):
    seen = []

    class Watching(Executor):
        def execute_step(self, step_description, context=""):
            seen.append(step_description.split("\n")[0])
            return super().execute_step(step_description, context)

    pay = Spy("pay")
    program = "for n in 'ab':\n    pay(ask(n))"
    result = place.run(programmed(program, tools=[pay], executor=Watching))
    assert (result.status, pay.calls) == ("completed", ["Hello"] * 2)
    assert seen == ["Run this code:", "a", "b"]


def test_after_a_crash_the_asks_and_effects_before_it_are_not_repeated(place):
    pay = Spy("pay", lambda x: place.crash() if x == "b" else "paid")
    build = programmed("answer([pay(ask(c)) for c in 'abc'])", tools=[pay], reply=lambda a: a.step)
    place.run_to_crash(build)
    assert place.resume().pause.args == {"x": "b"}
    assert place.resume(Done("by hand")).final_answer == '["paid", "by hand", "paid"]'
    assert (pay.calls, len(calls_to(build.model, "executor"))) == (["a", "b", "c"], 3)


def test_a_variable_that_a_store_could_not_keep_fails_by_name(store):
    first = "for _ in [1]:\n    handle = connect()\nn = 5\nbroken()"
    programs = first, "pay(n)\nfor _ in [1]:\n    pay(handle)", "answer(n)"
    pay, connect = Spy("pay"), Spy("connect", lambda x: object(), read_only=True)
    build = programmed(*programs, tools=[pay, connect], store=store, confirm=["pay"])
    result = build().resume(build().run("Go.").run_id, True)
    assert (pay.calls, result.final_answer) == ([5], "5")
    assert "variable handle was not kept" in calls_to(build.model, "planner")[2].text
