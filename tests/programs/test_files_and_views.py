"""Code in plan files, at the command, and on show."""

import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest

from plan_and_execute import Plan, PlanError
from tests.programs.running import code_plan
from tests.programs.test_planner import agent_writing
from tests.support.builders import Spy, agent_with, call, plan, think

PROGRAM = "xs = invoices()\nsent = [remind(i.id) for i in xs if i.id > 1]\nanswer(f'{sent[0]}.')"
HOSTILE = "x = '</pre><script>alert(1)</script> ``` \x1b[2J \"]] --> b'\nlook(x)"


@pytest.mark.parametrize("name", ["plan.json", "plan.yaml", "plan.py"])
def test_a_saved_program_runs_again_with_no_planner(name):
    agent, model = agent_writing(PROGRAM)
    agent.run("Go.").plan.save(name)
    assert (agent.run("Go.", plan=Plan.load(name)).final_answer, len(model.calls)) == ("sent 2.", 1)


def test_only_a_file_that_needs_version_2_has_it():
    for steps, version in [([call("look")], 1), ([{"code": "1"}], 2)]:
        plan(*steps).save("plan.json")
        assert json.loads(Path("plan.json").read_text())["version"] == version


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_program_reads_the_same_however_it_was_saved(encoding, newline):
    Path("plan.py").write_text("x = '''é\n'''\nanswer(x * 2)\n", encoding, newline=newline)
    assert agent_with().run("Go.", plan=Plan.load("plan.py")).final_answer == "é\né\n"


def test_a_broken_program_names_its_file_and_line():
    Path("plan.py").write_text("x = 1\nx +\n")
    with pytest.raises(PlanError, match=r"plan\.py.*line 2"):
        Plan.load("plan.py")


def test_a_plan_that_no_program_can_hold_is_not_saved_as_one():
    with pytest.raises(PlanError, match=r"Use a \.json file"):
        plan(think("Think")).save("plan.py")
    assert not Path("plan.py").exists()


def test_the_command_runs_a_program_with_no_model():
    Path("plan.py").write_text("answer(sum(calculator(f'{n} ** 2') for n in inputs.sides))")
    command = ["-m", "plan_and_execute", "--plan", "plan.py", "--input", "sides=[3, 4]"]
    assert subprocess.check_output([sys.executable, *command], text=True) == "25\n"


def test_code_stays_text_in_every_view(capsys):
    result = agent_with([Spy("look").tool], verbose=True).run("Go.", plan=code_plan(HOSTILE))
    printed = capsys.readouterr().out
    assert "look(x)" in printed and "look(x=" in printed and "\x1b" not in printed
    for page in (result.plan._repr_html_(), result._repr_html_()):
        assert "&lt;script&gt;" in page and "<script" not in page and "look(x)" in page
    assert "script" in "".join(ElementTree.fromstring(result.plan.to_svg()).itertext())
    assert "-->" not in result.plan.to_mermaid()


def test_a_value_inside_a_text_is_the_same_once_saved_as_a_program():
    found = {"ok": True, "who": "Zoë", "tags": [None, 1.5], "at": datetime(2024, 1, 2, 3)}
    look, post = Spy("look", found), Spy("post")
    steps = plan(call("look"), call("post", x="${1} ${1.ok} ${1.who} ${1.at}"), answer="${2}")
    steps.save("plan.py")
    for each in (steps, Plan.load("plan.py")):
        assert agent_with([look.tool, post.tool]).run("Go.", plan=each).error is None
    assert post.calls[0] == post.calls[1] and '{"ok": true' in post.calls[1]


def test_the_command_reads_its_input_as_typed_or_refuses_it():
    def run(*words, task=b""):
        command = [sys.executable, "-m", "plan_and_execute", "-", "--plan", "plan.py", "--json"]
        return subprocess.run([*command, *words], input=task, capture_output=True)

    Path("plan.py").write_text("answer('yes' if inputs.send else 'no')")
    result = json.loads(run("--input", "send=False", task="Pay Zoë".encode("utf-8-sig")).stdout)
    assert (result["input"], result["final_answer"]) == ("Pay Zoë", "no")
    assert b"not UTF-8" in run(task="Pay Zoë 5".encode("utf-16")).stderr
    assert b"error: --input to: Not valid JSON" in run("--input", "to=['a']").stderr
