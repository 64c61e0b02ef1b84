"""The command's table of calls, its choices, and `retry`."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.test_command import command, terminal  # noqa: F401
from tests.support.builders import call, plan

TOOLS = '''
from pathlib import Path

def send(to: str, days: int = 0) -> str:
    """Sends."""
    if Path(f"{to}.full").exists():
        raise ValueError(f"{to} bounced")
    with open("sent.txt", "a") as file:
        print(to, file=file)
    return "sent"
'''
SEND = ["--tools", "sending.py", "--plan", "send.json", "--run-id", "r"]
RESUME = ["resume", "r", "--tools", "sending.py"]


@pytest.fixture
def run(command):  # noqa: F811
    Path("sending.py").write_text(TOOLS)
    Path("sent.txt").touch()
    step = call("send", for_each=["Ann", "Bo", "Cy", "Di"], to="${item}", days=3)
    plan(step, answer="All sent.").save("send.json")
    return command


def sent():
    return Path("sent.txt").read_text().split()


@pytest.mark.parametrize("flags", [[], ["--quiet"]])
def test_a_pause_is_one_table_and_says_how_to_decide(run, flags):
    code, _, err = run(*SEND, "--confirm-all", *flags)
    lines = [line.strip() for line in err.splitlines()]
    table = lines[lines.index("#  tool  arguments") :][:3]
    assert (code, table[1:]) == (3, ['1  send  to="Ann"  days=3', '2  send  to="Bo"   days=3'])
    assert err.count('to="Di"') == 1 and 'to="Di"' in run("show", "r")[1]
    [line] = [line for line in lines if line.startswith("plan-and-execute resume")]
    assert run(*shlex.split(line)[1:])[:2] == (0, "All sent.\n")
    assert sent() == ["Ann", "Bo", "Cy", "Di"]


def test_skip_makes_the_others_and_the_answer_says_so(run):
    run(*SEND, "--confirm", "send")
    code, out, _ = run(*RESUME, "--skip", "1, 3-4", "--reason", "paid")
    assert (code, sent()) == (0, ["Bo"])
    assert 'send(to="Di", days=3): paid' in out and "All sent" not in out


@pytest.mark.parametrize("numbers", ["0", "5", "3-2", "two", "", " ", "1-99999999999", "-1"])
def test_numbers_that_name_no_call_leave_the_pause_standing(run, numbers):
    run(*SEND, "--confirm-all")
    code, _, err = run(*RESUME, f"--skip={numbers}")
    assert (code, sent()) == (1, []) and "from 1 to 4" in err
    assert "paused" in run("runs")[1]


@pytest.mark.parametrize(
    ("typed", "code", "made"),
    [
        ("a\n", 0, ["Ann", "Bo", "Cy", "Di"]),
        ("n\n", 1, []),
        ("y\ns\n\nn\n", 1, ["Ann"]),
        ("c\n9\n2-3\npaid\n2\ny\n\ny\n", 0, ["Ann", "Di"]),
        ("c\n1\n\n\nn\nn\n", 1, []),
        ("c\n1\n\n2\ny\n", 0, ["Bob", "Cy", "Di"]),
    ],
)
@pytest.mark.usefixtures("terminal")
def test_a_terminal_is_offered_all_none_or_a_choice(run, monkeypatch, typed, code, made):
    edit = 'import sys, pathlib; p = pathlib.Path(sys.argv[1]); p.write_text(\'{"to": "Bob"}\')'
    monkeypatch.setenv("EDITOR", shlex.join([sys.executable, "-c", edit]))
    assert (run(*SEND, "--confirm-all", stdin=typed)[0], sent()) == (code, made)


def test_retry_in_another_process_sends_each_once(run):
    Path("Cy.full").touch()
    code, _, err = run(*SEND, "--store", "runs.db")
    assert (code, sent()) == (1, ["Ann", "Bo"])
    Path("Cy.full").unlink()
    [line] = [line for line in err.splitlines() if line.startswith("To try again: ")]
    again = [sys.executable, "-m", "plan_and_execute", *shlex.split(line)[4:]]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}

    ran = subprocess.run(again, capture_output=True, text=True, env=env, check=True)

    assert (ran.stdout, sent()) == ("All sent.\n", ["Ann", "Bo", "Cy", "Di"])
    assert run("retry", "r", "--store", "runs.db")[:2] == (0, "All sent.\n")
    assert "completed" in run("runs", "--store", "runs.db")[1]
