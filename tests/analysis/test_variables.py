"""`result.variables`: a program's variables, replayed on demand."""

import copy
from datetime import date

import pandas as pd
import pytest

from plan_and_execute import ProgramPlanner, RunError, create_plan_and_execute_agent
from plan_and_execute._code.session import Session
from plan_and_execute.testing import ScriptedModel
from tests.gate.conftest import OnTemporal
from tests.support.builders import Spy, agent_with, call, plan

PROGRAM = """
import math
sales = load()
north = [row for row in sales if row.region == "North"]
def total(rows):
    return sum(row.revenue for row in rows)
whole = total(north)
later = (ship(row.revenue) for row in north)
inside = [later]
receipt = ship(whole)
gone = 1
del gone
answer("Done.")
"""


class Shop:
    """Each reading gives other data."""

    def __init__(self):
        self.made = []

    def agent(self, *programs, **options):
        def load() -> pd.DataFrame:
            """Sales: region, revenue."""
            self.made.append("load")
            revenue = [100 * len(self.made), 80, 40]
            return pd.DataFrame({"region": ["North", "South", "North"], "revenue": revenue})

        def ship(amount: int) -> str:
            """Ship it."""
            self.made.append(amount)
            return f"shipped {amount}"

        model = ScriptedModel(planner=list(programs), summarizer="So.")
        return create_plan_and_execute_agent(
            [load, ship], llm=model, plan_format="python", read_only=["load"], **options
        )


def test_they_are_real_values_and_no_call_is_made_again(place):
    shop = Shop()
    result = place.run(lambda **options: shop.agent(PROGRAM, **options))
    assert (result.status, shop.made) == ("completed", ["load", 140]), result.error
    if isinstance(place, OnTemporal):
        with pytest.raises(RunError, match=r"Temporal.*answer\(\)"):
            _ = result.variables
        return
    for each in (result, place.get_run()):
        variables = dict(each.variables)
        assert variables.pop("sales").revenue.tolist() == [100, 80, 40]
        assert variables == {
            "north": [{"region": "North", "revenue": 100}, {"region": "North", "revenue": 40}],
            "whole": 140,
            "receipt": "shipped 140",
        }
    assert shop.made == ["load", 140]


def test_nothing_is_replayed_until_they_are_read(monkeypatch):
    opened, real = [], Session.open
    monkeypatch.setattr(Session, "open", lambda *given: opened.append(1) or real(*given))
    result = Shop().agent("n = 2 ** 5\nanswer(n)").run("Go.")
    result.to_dict(), result._repr_html_(), str(result)
    assert len(opened) == 1
    assert result.variables == result.variables == {"n": 32} and len(opened) == 2


def test_the_last_value_counts_whether_a_step_or_code_gave_it():
    program = "a = ship(1)\nb = a.upper()\na = ship(2)\nc = [b]\nc.append(3)\nanswer(len(c))"
    variables = Shop().agent(program).run("Go.").variables
    assert variables == {"a": "shipped 2", "b": "SHIPPED 1", "c": ["SHIPPED 1", 3]}


def test_the_clock_and_an_input_are_as_the_code_saw_them():
    days = pd.DataFrame({"wind": [1, 2]})
    program = "import random, datetime\nn = sum(inputs.days.wind)\nr = random.random()\n"
    program += "day = datetime.date(2020, 1, 2)\nanswer(repr(r))"
    result = Shop().agent(program).run("Go.", inputs={"days": days})
    days.loc[0, "wind"] = 50
    assert result.variables == {"n": 3, "r": float(result.final_answer), "day": date(2020, 1, 2)}


def test_a_follow_up_has_those_of_earlier_turns(store_location):
    agent = Shop().agent(
        "n = inputs.n + 1\nanswer(n)", "m = n * 2\nanswer(m)", store=store_location
    )
    first = agent.run("One.", inputs={"n": 1}, thread_id="t")
    second = agent.run("Two.", thread_id="t")
    assert (first.variables, second.variables) == ({"n": 2}, {"n": 2, "m": 4})
    assert agent.list_runs()[0].variables == {"n": 2, "m": 4}


def test_a_paused_run_has_those_so_far_even_once_it_has_gone_on():
    shop = Shop()
    agent = shop.agent("n = 1 + 1\nfor x in [n]:\n    sent = ship(x)\nanswer(sent)", confirm=True)
    paused = agent.run("Go.")
    ended = agent.resume(paused.run_id, True)
    assert paused.variables["n"] == 2 and "sent" not in paused.variables
    assert (ended.variables, shop.made) == ({"n": 2, "x": 2, "sent": "shipped 2"}, [2])


def test_changing_those_of_a_paused_run_does_not_change_the_run():
    look, send = Spy("look", lambda _: [1]), Spy("send")
    steps = plan({"tool": "look", "variable": "found"}, call("send", x="${1}"))
    agent = agent_with([look.tool, send.tool], confirm=["send"])
    paused = agent.run("Go.", plan=steps)
    paused.variables["found"].append(2)
    assert (agent.resume(paused.run_id, True).status, send.calls) == ("completed", [[1]])


def test_a_cancelled_run_and_one_under_review_have_them():
    agent = Shop().agent("n = 1 + 1\nship(n)", "n = 1 + 2\nanswer(n)", confirm=True)
    assert agent.cancel(agent.run("Go.").run_id).variables == {"n": 2}
    seen = []

    class Reviewing(ProgramPlanner):
        def review(self, input_str, result):
            seen.append(result.variables)

    agent.planner = Reviewing(agent.planner.llm)
    assert (agent.run("Go.").status, seen) == ("completed", [{"n": 3}])


def test_a_replan_keeps_what_the_failed_program_had_set():
    result = Shop().agent("a = 1 + 1\nb = a / 0\nanswer(b)", "c = a + 1\nanswer(c)").run("Go.")
    assert result.variables == {"a": 2, "c": 3}


def test_code_steps_of_a_plan_and_those_that_were_reused():
    steps = plan({"code": "a = 1\na"}, {"code": "b = ${1} + 1\nb"}, answer="${2}")
    agent = agent_with([])
    first = agent.run("Go.", plan=steps)
    assert (
        first.variables == agent.run("Go.", plan=steps, reuse=first).variables == {"a": 1, "b": 2}
    )


def test_a_plan_with_no_code_has_none_and_a_copy_says_so():
    def one() -> int:
        """One."""
        return 1

    result = agent_with([one]).run("Go.", plan=plan(call("one"), answer="${1}"))
    assert result.variables == {}
    with pytest.raises(RunError, match="copy"):
        _ = copy.copy(result).variables
