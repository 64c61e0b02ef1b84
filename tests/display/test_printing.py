"""What a plan, a result and a list of runs are as text."""

import json

import pytest

from plan_and_execute import Plan, RunError, Step
from tests.display.test_html import Page
from tests.support.builders import Spy, agent_with, call, plan


def broken(x):
    raise ValueError("No stock.")


def run(tool=lambda x: "5\x1b[2J", **options):
    agent = agent_with([Spy("look", tool).tool], **options)
    return agent.run("Look.", plan=plan(call("look", x=1), answer="It is ${1}."))


def test_a_plan_is_a_line_for_each_step():
    steps = [
        Step(id=1, tool="look", args={"x": 1}, variable="seen", depends_on=[]),
        Step(id=2, description="Judge it", tools=["look"]),
        Step(id=3, code="n = 1\nn + 1"),
    ]
    assert str(Plan(steps=steps, answer="${3}")).splitlines() == [
        "1. seen = look(x=1)",
        "2. Judge it",
        "3. Run this code:",
        "   1 | n = 1",
        "   2 | n + 1",
        "Answer template: ${3}",
    ]


def test_a_result_is_its_answer_and_output_is_no_key():
    result = run()
    assert f"{result}" == "It is 5\\x1b[2J."
    assert result["output"] == result.get("output", "") == result.final_answer
    assert [*result] == ["input", "plan", "intermediate_steps", "final_answer"]
    assert result.get("other", 1) == 1
    with pytest.raises(KeyError):
        result["other"]


def test_a_run_that_did_not_complete_never_reads_as_an_empty_answer():
    failed, paused = run(broken), run(confirm=True)
    for text in (str(failed), failed["output"], failed.get("output", "")):
        assert text.startswith("The task was not completed.") and "No stock." in text
    assert paused.get("output", "") == f"Run {paused.run_id} is paused: Call look(x=1)?"
    assert "Call look(x=1)?" in str(paused) and f"resume({paused.run_id!r}, True)" in str(paused)


def test_a_result_goes_into_json():
    assert json.loads(json.dumps(run().to_dict()))["plan"]["steps"][0]["tool"] == "look"
    assert "1. [completed] look(x=1)" in json.loads(json.dumps(run(), default=str))["plan"]


def test_runs_are_listed_as_a_table():
    agent = agent_with([Spy("look").tool], confirm=True, store="runs.db")
    assert "no runs" in Page(agent.list_runs()).text and agent.list_runs() == []
    agent.run("<b>Look</b>\n\x1b", plan=plan(call("look", x=1)), run_id="first")
    agent.run("Greet.", plan=Plan(answer="Hello."), run_id="second")
    runs = agent.list_runs()
    heading, second, first = repr(runs).splitlines()
    assert heading.split() == ["run", "id", "status", "began", "task"]
    assert second.startswith("second  completed") and second.endswith("Greet.")
    assert first.startswith("first   paused") and first.endswith("<b>Look</b> \\x1b")
    assert "table" in Page(runs[:2]).tags and "b" not in Page(runs).tags


def test_a_cell_that_is_run_again_in_a_paused_thread_gets_no_traceback():
    shell = pytest.importorskip("IPython").InteractiveShell()
    shown = []
    shell._showtraceback = lambda kind, error, lines: shown.extend(lines)
    agent = agent_with([Spy("look").tool], confirm=True)
    options = {"plan": plan(call("look", x=1)), "thread_id": "t"}
    run_id = agent.run("Look.", **options).run_id
    with pytest.raises(RunError) as caught:
        agent.run("Look.", **options)
    shell.showtraceback((caught.type, caught.value, caught.tb))
    assert len(shown) == 1 and f"agent.get_run({run_id!r})" in shown[0]
