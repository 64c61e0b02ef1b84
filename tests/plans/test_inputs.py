"""A routine's file as a plan, and types in the place of inputs."""

import asyncio
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

from plan_and_execute import (
    Executor,
    Plan,
    PlanAndExecuteAgent,
    PlanError,
    create_plan_and_execute_agent,
)
from plan_and_execute.testing import ScriptedModel

GREET = '''
def greet(name, times: int = 1):
    """Greet someone."""
    for _ in range(times):
        send(name)
    return f"Greeted {name} x{times}."
'''


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    def send(to):
        """Send a greeting."""
        sent.append(to)
        return "sent"

    return send


@pytest.fixture
def agent(send):
    return PlanAndExecuteAgent(None, Executor(None, [send]))


def load(source, name="job"):
    Path("routines").mkdir(exist_ok=True)
    Path(f"routines/{name}.py").write_text(source)
    return Plan.load(f"routines/{name}.py")


def test_parameters_are_inputs_and_the_return_value_is_the_answer(send, sent):
    model = ScriptedModel()
    agent, job = create_plan_and_execute_agent([send], llm=model), load(GREET)
    assert agent.run("Go.", plan=job, inputs={"name": "Lena"}).final_answer == "Greeted Lena x1."
    twice = asyncio.run(agent.arun("Go.", plan=job, inputs={"name": "Bo", "times": 2}))
    assert (twice.final_answer, sent) == ("Greeted Bo x2.", ["Lena", "Bo", "Bo"])
    assert not model.calls and job == load(GREET)


def test_a_routine_that_returns_nothing_needs_no_model(send, sent):
    model, job = ScriptedModel(), load('def job():\n    "Greet Bo."\n    send("Bo")')
    result = create_plan_and_execute_agent([send], llm=model).run("Go.", plan=job)
    assert (result.status, sent, model.calls) == ("completed", ["Bo"], [])
    assert result.final_answer == "Done."


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({}, "needs a value in inputs for name"),
        ({"name": "Bo", "time": 2}, r"no input named time\. It takes: greet\(name, times: int=1\)"),
        ({"name": "Bo", "times": "two"}, "'times' cannot be 'two'"),
        ({"name": "Bo", "times": "2.5"}, "'times' cannot be '2.5'"),
    ],
)
def test_wrong_inputs_are_refused_before_anything_runs(agent, sent, inputs, said):
    with pytest.raises(PlanError, match=said):
        agent.run("Go.", plan=load(GREET), inputs=inputs)
    assert not sent


@pytest.mark.parametrize(
    ("parameter", "text", "value"),
    [
        ("x: int", "12", 12),
        ("x: str", "12", "12"),
        ("x", "12", "12"),
        ("x=3", "12", 12),
        ("x=3", "2.5", 2.5),
        ("x=True", "false", False),
        ("x: date", "2025-03-01", date(2025, 3, 1)),
        ("x: 'date | None' = None", "2025-03-01", date(2025, 3, 1)),
        ("x: Decimal", "1.10", Decimal("1.10")),
        ("x: list[int]", '[1, "2"]', [1, 2]),
        ("x: str | list", "[1]", "[1]"),
        ("x: int, /", "12", 12),
        ("*, x: float", "2.5", 2.5),
        ("**x", "12", {"x": "12"}),
    ],
)
def test_text_is_read_as_its_parameters_type(agent, sent, parameter, text, value):
    imports = "from datetime import date\nfrom decimal import Decimal\n"
    job = load(f'{imports}def job({parameter}):\n    "Pass it on."\n    return send(x)')
    assert agent.run("Go.", plan=job, inputs={"x": text}).error is None
    assert sent == [value] and type(sent[0]) is type(value)


def test_routines_are_found_beside_it_and_the_plan_keeps_them(agent, sent):
    load(GREET, "greet")
    load('def pair(a, b):\n    "Greet two."\n    return greet(a) + greet(b)', "pair")
    Path("routines/unused.py").write_text("def broken(")
    job = load('def job(x):\n    "Greet."\n    return pair(x, "Bo") + greet("Cy")')
    job.save("job.json")
    Path("routines/greet.py").unlink()
    assert agent.run("Go.", plan=Plan.load("job.json"), inputs={"x": "Al"}).error is None
    assert sent == ["Al", "Bo", "Cy"]
    with pytest.raises(PlanError, match=r"It calls unused\.py: line 1"):
        load('def job():\n    "Fail."\n    return unused()')


@pytest.mark.parametrize(
    "source", ["def f():\n    return 1\nanswer(f())", GREET + "answer(greet('Bo'))"]
)
def test_any_other_file_is_a_program(source):
    assert load(source).steps[0].code == source.rstrip()


def test_an_earlier_turns_inputs_are_not_unknown_and_replace_no_default(agent, sent):
    first = Plan(answer="Hello.")
    agent.run("Hi.", plan=first, inputs={"name": "Al", "times": 3, "other": 1}, thread_id="t")
    assert agent.run("Go.", plan=load(GREET), thread_id="t").final_answer == "Greeted Al x1."


def test_it_pauses_and_resumes_from_a_store(send, sent):
    def agent():
        return PlanAndExecuteAgent(None, Executor(None, [send]), confirm=True, store="runs.db")

    paused = agent().run("Go.", plan=load(GREET), inputs={"name": "Bo", "times": "2"})
    assert (len(paused.pause.calls), sent) == (2, [])
    assert agent().resume(paused.run_id, [True, True]).final_answer == "Greeted Bo x2."


class Person(BaseModel):
    email: str


@pytest.mark.parametrize(
    ("form", "fixed", "general"),
    [
        ("python", 'answer(send("a@b.c"))', "answer(send(inputs.who.email))"),
        ("python", "for x in [1]:\n  send(x)", "for x in [inputs['who']]:\n  send(x.email)"),
        (
            "json",
            {"steps": [{"tool": "send", "args": {"to": "a@b.c"}}]},
            {"steps": [{"tool": "send", "args": {"to": "${inputs.who.email}"}}]},
        ),
    ],
)
def test_a_plan_for_types_must_use_each_input(agent, send, sent, form, fixed, general):
    model = ScriptedModel([fixed, general])
    planning = create_plan_and_execute_agent([send], llm=model, plan_format=form)
    job = planning.plan("Greet them.", inputs={"who": Person, "spare": 1})
    assert "is of type {email: str}, and is given later" in model.calls[0].text
    assert "does not use inputs.who." in model.calls[1].text and not sent
    agent.run("Go.", plan=job, inputs={"who": Person(email="x@y.z")})
    assert sent == ["x@y.z"]


def test_the_default_plan_does_not_stand_in_for_one_that_uses_the_inputs(send):
    model = ScriptedModel(['send("Bo")'] * 2)
    agent = create_plan_and_execute_agent([send], llm=model, plan_format="python")
    with pytest.raises(PlanError, match=r"does not use inputs\.names"):
        agent.plan("Greet them.", inputs={"names": list[str]})


def test_routines_may_import_other_things_under_one_name(agent):
    load('import datetime\ndef day():\n    "A day."\n    return datetime.date(2025, 3, 1)', "day")
    source = 'def job():\n    "Both."\n    return f"{day()} {datetime(2024, 1, 1).year}"'
    result = agent.run("Go.", plan=load(f"from datetime import datetime\n{source}"))
    assert (result.final_answer, result.routines) == ("2025-03-01 2024", ["job", "day"])
