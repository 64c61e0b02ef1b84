"""A result that a reference puts into the calculator's expression."""

from fractions import Fraction

import pytest
from langchain_core.tools import tool

from plan_and_execute.tools import calculator
from tests.support.builders import Spy, agent_with, call, plan


def sum_with(text, expression, calculate=calculator):
    steps = plan(call("look"), call(calculate.name, expression=expression), answer="${2}")
    return agent_with([Spy("look", text).tool, calculate]).run("t", plan=steps)


@pytest.mark.parametrize(
    ("text", "expression", "value"),
    [
        ("3/4", "6 / ${1}", 8),
        ("2 + 3", "${1} * 2", 10),
        ("1,200", "max(${1})", 1200),
        ("1,200", "max(${1}, 300)", 1200),
        ("1, 200", "max(${1})", 200),
        ("1e-2", "${1} * 100", 1),
        ("-3", "${1} ** 2", 9),
    ],
)
def test_a_text_in_a_sum_counts_as_one_value(text, expression, value):
    assert sum_with(text, expression).outputs.get(2) == value


@pytest.mark.parametrize("text", ["40-60", "40 – 60", "$40-$60", "40 to 60", "2026-01-05"])
def test_a_range_in_a_sum_fails(text):
    assert "not one number" in sum_with(text, "100 / ${1}").error


def test_an_expression_that_is_no_sum_gets_the_text_as_it_is():
    @tool
    def schedule(expression: str) -> str:
        """Set a cron job."""
        return expression

    assert sum_with("9-17", "0 ${1} * * *", schedule).final_answer == "0 9-17 * * *"


def test_a_fraction_holds_together_in_a_sum():
    steps = plan(call("half"), call("calculator", expression="1/${1}"), answer="${2}")
    agent = agent_with([Spy("half", Fraction(1, 2)).tool, calculator])
    assert agent.run("t", plan=steps).outputs[2] == 2
