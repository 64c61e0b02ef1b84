"""The cases here and in calculator_inputs.jsonl are model-written and model-labelled."""

import json
import math
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.tools import ToolException

from plan_and_execute.tools import calculator

LINES = Path(__file__).with_name("calculator_inputs.jsonl").read_text("utf-8").splitlines()
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def calculate(expression):
    return calculator.invoke({"expression": expression})


@pytest.mark.parametrize("case", [json.loads(line) for line in LINES], ids=lambda case: case["id"])
def test_collected_inputs(case):
    if case["value"] is None:
        with pytest.raises(ToolException, match="Cannot calculate"):
            calculate(case["input"])
    else:
        assert calculate(case["input"]) == case["value"]


VALUES = {
    "0.1 + 0.2": 0.3,
    "floor(0.3 / 0.1)": 3,
    "(10**30 + 10) / 10": 10**29 + 1,
    "2**63": 2**63,
    "abs(9999999999)*9999999999": 9999999999**2,
    "factorial(2000) / factorial(1998)": 2000 * 1999,
    "sqrt(10**40)": 10**20,
    "27^(2/3)": 9,
    "cbrt(-27)": -3,
    "(-1)**(10**30 + 1)": -1,
    "0**0": 1,
    "-2**2": -4,
    "2^3^2": 512,
    "2^-1": 0.5,
    "-7 // 2": -4,
    "1.0000001 ** 10000000": 2.7182816925449664,
    "log(1000, 10)": 3,
    "log(1,000, 10)": 3,
    "log10(10**400)": 400,
    "log₂(8)": 3,
    "ln(e)": 1,
    "round(2.5)": 3,
    "round(-2.675, 2)": -2.68,
    "round(1250, -2)": 1300,
    "Math.ceil(7 / 2)": 4,
    "comb(52, 5)": 2598960,
    "max(1,200)": 200,
    "max(1,200,5)": 200,
    "max((1,200))": 200,
    "sum([100,200,300])": 600,
    "sum([1, 2.5], 3)": 6.5,
    "sum([])": 0,
    "mean([1, 2, 6])": 3,
    "median(1, 2, 6, 9)": 4,
    "max(1,000, 2,500)": 2500,
    "max($1,200, $900)": 1200,
    "pow(2,100)": 2**100,
    "pow(1,200, 2)": 1440000,
    "sqrt(1,000,000)": 1000,
    "round(1,234.567, 1)": 1234.6,
    "round(1,234.567,1)": 1234.6,
    "round(1234.567,1)": 1234.6,
    "floor(1,200 / 7)": 171,
    "(1,200 + 300) / 2": 750,
    "1_000 + 1": 1001,
    "15% of 80": 12,
    "15 percent of $80": 12,
    "20% off 80": 64,
    "1/2 of 80": 40,
    "80 * (1 - 25%)": 60,
    "80 + 80 * 5%": 84,
    "10%+5%": 0.15,
    "25% x 80": 20,
    "17%5": 2,
    "17 mod 5": 2,
    "17 % -5": -3,
    "-$5 + 8 USD": 3,
    "100元 ÷ 8": 12.5,
    "1.5万 − 2 thousand": 13000,
    "√16 + √(4 + 5)": 7,
    "2√9": 6,
    "2(3 + 4)": 14,
    "2π": math.tau,
    "[2 + 3] * {1 + 1}": 10,
    "3x4": 12,
    "10⁻²": 0.01,
    "1½ + ¼": 1.75,
    "１２＋３．５": 15.5,
    "cos(0°)": 1.0,
    "cos(90°)": 0.0,
    "tan(pi)": 0.0,
    "sin(1e-20)": 1e-20,
    "3 x -4": -12,
    "2x(3 + 1)": 8,
    "2000-5-3": 1992,
    "100/5/2": 10,
    "2000/10/10": 20,
    "\ufeff```python\r\n2 + 2\r\n```": 4,
    "What is 6 * 7?": 42,
    "(" * 90 + "1" + ")" * 90: 1,
    "+".join(["1"] * 5000): 5000,
}


@pytest.mark.parametrize("expression", VALUES, ids=lambda text: text[:40])
def test_value_and_its_type(expression):
    assert repr(calculate(expression)) == repr(VALUES[expression])


REFUSALS = {
    "too large": [
        "9**9**9",
        "9^9^9^9",
        "1e999999999",
        "1e-999999999",
        "10**4300",
        "1e308 * pi * 10",
        "exp(1000)",
        "100000!",
        "comb(10**9, 10**8)",
        "round(1, 10**9)",
        "+".join(["7**30000 / 3**50000"] * 2000),
    ],
    "division by zero": ["5 % 0", "0 ** -1", "1 // 0"],
    "not a real number": ["(-8)**0.5", "sqrt(-1)"],
    "not defined": ["log(0)", "asin(2)", "(-1)!", "tan(90°)", "tan(-3*pi/2)"],
    "whole number": ["2.5!", "gcd(1.5, 3)"],
    "two meanings": ["100 + 10%", "6 / 2(1 + 2)", "1/2pi"],
    "percentage or a remainder": ["15% 80", "17%-5"],
    "one number or several": ["max(1,200, 300)", "log(2,128)"],
    "comma": ["1,5 + 2", "1.000,50", "12,34,567", "0,500", "sum(1,000,2,000)", "1,000,5"],
    "put spaces around the signs": ["2024-3-5", "2024/3/15"],
    "date": ["2024-03-15 - 2024-01-01", "12/25/2024", "25-12-2024", "2024/03/15", "2024-3-05"],
    "'x' is not known": ["x = 2+2", "x + 1", "2x - 3", "2x+3", "2 * x", "sqrt(x)"],
    "currencies": ["$5 + €3"],
    "hexadecimal": ["0x10"],
    "not known": ["__import__('os')", "5 km + 300 m", "nan", "True + 1"],
    "out of place": ["1 000", "1.2.3", "5!!", "3 + 4 = 8", "1 << 9", "(1).real", "2 + 3)"],
    "ends too soon": ["2 +", "(2 + 3", "max(1, 2"],
    "nested too deeply": ["(" * 5000, "-" * 5000 + "1"],
    "longer than": ["1+" * 500_000],
    "takes 1": ["sqrt(1, 2)"],
    "at least one": ["max([])"],
}


@pytest.mark.parametrize(
    ("expression", "reason"),
    [(expression, reason) for reason, group in REFUSALS.items() for expression in group],
    ids=lambda text: text[:30],
)
def test_refusal_gives_its_reason(expression, reason):
    with pytest.raises(ToolException) as refusal:
        calculate(expression)
    assert reason in str(refusal.value)
    assert len(str(refusal.value)) < 600


def test_a_number_is_an_expression():
    assert calculate(-12.5) == -12.5


def test_it_is_a_read_only_tool_of_one_argument():
    assert (calculator.name, list(calculator.args)) == ("calculator", ["expression"])
    assert calculator.args["expression"]["type"] == "string"
    assert calculator.metadata == {"read_only": True}


PIECES = "0 1 9 99999 .5 1e308 1,200 , ( ) [ ] + - * / // ** % ! ² ½ √ $ pi of sum( log( round("


@seeded
@given(st.text() | st.lists(st.sampled_from([" ", *PIECES.split()]), max_size=12).map("".join))
def test_any_text_gives_a_number_or_a_refusal(text):
    try:
        value = calculate(text)
    except ToolException as refusal:
        assert str(refusal).startswith("Cannot calculate")
    else:
        assert type(value) is int or math.isfinite(value)


def _combine(parts):
    (left_text, left), symbol, (right_text, right) = parts
    if symbol == "/" and right == 0:
        return left_text, left
    operation = {"+": left.__add__, "-": left.__sub__, "*": left.__mul__, "/": left.__truediv__}
    return f"({left_text} {symbol} {right_text})", operation[symbol](right)


@seeded
@given(
    st.recursive(
        st.decimals(-(10**20), 10**20, places=2).map(lambda n: (f"{n:,}", Fraction(n))),
        lambda part: st.tuples(part, st.sampled_from("+-*/"), part).map(_combine),
        max_leaves=6,
    )
)
def test_arithmetic_is_exact(case):
    text, exact = case
    assert calculate(text) == (exact if exact.denominator == 1 else float(exact))
