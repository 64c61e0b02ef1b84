"""What is refused before anything runs, and how faults are worded."""

import ast
import itertools

import pytest

from plan_and_execute import PlanError
from plan_and_execute._plan.python import library
from tests.programs.running import run_code, value_of
from tests.support.builders import Spy


def pay(name: str, amount: int) -> str:
    raise AssertionError("nothing may run")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("x = (", "SyntaxError"),
        ("pays('a', 1)", "Did you mean pay?"),
        ("pay('a')", "amount"),
        ("pay('a', 1, 2)", "got 3 arguments"),
        ("pay('a', amount='many')", "amount"),
        ("pay('a', 1, fee=2)", "fee"),
        ("def pay(name, amount): return 1", "already exists"),
        ("pay = 1", "already exists"),
        ("import socket", "module socket is not available"),
        ("import os; os.listdir()", "os.listdir is not available"),
        ("from os import path; path.exists('a')", "os.path.exists is not available"),
        ("from pathlib import Path; Path('a').read_text()", "read_text is not available"),
        ("from re import purge", "re.purge is not available"),
        ("math.floor(1.5)", "import math"),
        ("open('x')", "open is not available"),
        ("().__class__", "__class__ is not available"),
        ("class A: pass", "classes"),
        ("f = lambda: (yield)", "Return a list"),
        ("_pe_host()", "reserved"),
        ("ask('q', format='json')", "ask takes"),
        ("inputs.city", "was not given"),
    ],
)
def test_a_fault_is_found_first_with_its_line(line, words):
    with pytest.raises(PlanError, match="line 2") as caught:
        run_code(f"pay('a', 1)\n{line}", [pay])
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("code", "words"),
    [("x = 1\n" * 20_000, "100,000 characters"), ("1" + "+1" * 5000, "nested"), (" ", "empty")],
    ids=["long", "deep", "blank"],
)
def test_code_past_a_limit_is_refused(code, words):
    with pytest.raises(PlanError, match=words):
        run_code(code)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("r = {'id': 1}\nr.idd", "line 2 (`r.idd`): AttributeError: there is no field 'idd'"),
        ("def f(n):\n    return 1 / n\nf(0)", "line 2 (`return 1 / n`): ZeroDivisionError"),
        ("def f():\n    return 0\n1 / f()", "line 3 (`1 / f()`): ZeroDivisionError"),
        ("for n in [1, 2]:\n    broken(n)", "line 2 (`broken(n)`): ValueError: out of order"),
    ],
)
def test_a_fault_at_run_time_names_its_line(code, words):
    assert words in run_code(code, [Spy("broken", ValueError("out of order")).tool]).error


@pytest.mark.parametrize("module", library.MODULES)
def test_the_evaluator_has_each_name_that_is_allowed(module):
    names = ", ".join(sorted(library.MODULES[module]))
    assert value_of(f"from {module} import {names}\nlen([{names}])") == len(library.MODULES[module])


def test_and_each_builtin():
    assert value_of(f"len([{', '.join(sorted(library.BUILTINS))}])") == len(library.BUILTINS)


def test_a_generator_whose_lambda_shares_its_variable_is_refused():
    with pytest.raises(PlanError, match="cannot share"):
        run_code("list([lambda: i for k in [1]] for i in [1, 2])")


def test_a_parse_that_another_thread_upset_is_made_again(monkeypatch):
    real, calls = ast.parse, itertools.count()

    def upset(*args, **options):
        if next(calls) % 2 == 0:
            raise SystemError("AST constructor recursion depth mismatch (before=9, after=6)")
        return real(*args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(ast, "parse", upset)
        result = run_code("xs = [5, 6, 7]\ndel xs[0]\nsum(x for x in xs)")
    assert (result.outputs, next(calls) > 1) == ({1: 13}, True)
