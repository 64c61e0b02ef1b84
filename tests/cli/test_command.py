import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from plan_and_execute import Plan
from plan_and_execute._cli import loading, output, prompts
from plan_and_execute._cli.arguments import parse
from plan_and_execute._cli.main import main
from plan_and_execute._models.resolve import NoModelError
from plan_and_execute.testing import ScriptedModel
from tests.support.builders import call, plan
from tests.support.openai_mock import Status, openai_mock

SUM = {"steps": [call("calculator", expression="6 * 7")], "answer": "It is ${1}."}
TOOLS = '''
def pay(amount: str) -> str:
    """Pays."""
    print("noise from a tool")
    return "paid " + amount
'''
PAY = ["--tools", "paying.py", "--plan", "pay.yaml", "--input", "amount=1.10"]


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("paying.py").write_text(TOOLS)
    plan(call("pay", amount="${inputs.amount}"), answer="${1}").save("pay.yaml")

    def run(*argv, replies=(), stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with openai_mock(list(replies)) as server:
            if replies:
                monkeypatch.setenv("OPENAI_BASE_URL", server.url)
                monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-mock")
            code = main(argv)
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(prompts, "has_terminal", lambda: True)


def test_the_answer_goes_to_stdout_and_progress_to_stderr(command):
    code, out, err = command("Multiply", replies=[SUM])
    assert (code, out) == (0, "It is 42.\n") and "6 * 7" in err


def test_standard_input_json_quiet_and_report(command):
    code, out, err = command(
        "--json", "--quiet", "--report", "r.md", replies=[SUM], stdin="\ufeff算\r\n"
    )
    result = json.loads(out)
    assert (code, err, result["input"], result["outputs"]) == (0, "", "算", {"1": 42})
    assert "It is 42" in Path("r.md").read_text()


def test_plan_only_prints_a_plan_that_loads(command):
    Path("p.json").write_text(command("Multiply", "--plan-only", replies=[SUM])[1])
    assert Plan.load("p.json") == plan(*SUM["steps"], answer=SUM["answer"])


def test_a_plan_of_tool_steps_needs_no_model(command):
    code, out, err = command(*PAY)
    assert (code, out) == (0, "paid 1.10\n") and "noise from a tool" in err


def test_with_nothing_configured_it_says_that_it_uses_the_embedded_model(command, monkeypatch):
    def resolve(spec, **callbacks):
        if spec is None:
            raise NoModelError
        return {"local": ScriptedModel(SUM)}[spec]

    monkeypatch.setattr(loading, "resolve_model", resolve)
    code, out, err = command("Multiply")
    assert (code, out) == (0, "It is 42.\n") and "embedded" in err


def test_escapes_in_an_answer_are_inert(command):
    for flags in ([], ["--json"]):
        _, out, err = command("t", *flags, replies=[{"answer": "a\x1b[2J\x9bb"}])
        assert "\x1b" not in out + err and "\x9b" not in out + err


@pytest.mark.parametrize(
    ("argv", "replies", "named"),
    [
        (["t"], [{"steps": []}], "empty"),
        (["t"], [Status(401, "Bad key-of-the-mock")], "401"),
        ([], [], "no task"),
        (["t", "--tools", "nothing.py"], [], "nothing.py"),
        (["t", "--tools", "no_such_module"], [], "no_such_module"),
        (["t", "--confirm", "nothing"], [], "'nothing'"),
        (["t", "--report", "r.pdf"], [], ".html"),
        (PAY[:4], [], "Step 1: the input ${inputs.amount}"),
        ([*PAY[:4], "--input", "amount"], [], "NAME=VALUE"),
        (["show", "r"], [], "plan-and-execute.db"),
        (["show", "r", "--store", "paying.py"], [], "paying.py"),
    ],
)
def test_a_failure_is_one_clear_line(command, argv, replies, named):
    code, out, err = command(*argv, "--quiet", replies=replies)
    assert (code, out, len(err.splitlines())) == (1, "", 1)
    assert named in err and "key-of-the-mock" not in err


def test_with_no_terminal_it_pauses_and_prints_how_to_resume(command):
    code, out, err = command(*PAY, "--approve", "--confirm", "pay", "--run-id", "r")
    assert (code, out) == (3, "")
    [line] = [line for line in err.splitlines() if "plan-and-execute resume" in line]
    again = shlex.split(line)[1:]
    assert command(*again)[0] == 3
    assert "stale" in command(*again)[2]
    assert json.loads(command("runs", "--json")[1])[0]["status"] == "paused"
    assert (
        command("resume", "r", "--tools", "paying.py", "--args", '{"amount": "2"}')[1] == "paid 2\n"
    )
    assert "completed" in command("runs")[1] and "paid 2" in command("show", "r")[1]
    assert command("resume", "r")[1] == "paid 2\n"
    assert command("delete", "r")[0] == 0 and command("runs")[1] == ""


def test_a_run_is_cancelled_without_its_tools(command):
    assert command(*PAY, "--confirm", "pay", "--run-id", "r")[0] == 3
    code, out, _ = command("cancel", "r")
    assert code == 0 and "The run was cancelled." in out and "cancelled" in command("runs")[1]
    for again in ("resume", "retry"):
        code, _, err = command(again, "r", "--tools", "paying.py")
        assert code == 1 and "it was cancelled" in err


@pytest.mark.parametrize(
    ("typed", "code", "out"), [("?\ny\ny\n", 0, "paid 1.10\n"), ("y\nn\n", 1, ""), ("", 1, "")]
)
def test_a_terminal_is_asked(command, terminal, typed, code, out):
    assert command(*PAY, "--approve", "--confirm", "pay", stdin=typed)[:2] == (code, out)


def test_editing_opens_the_editor_and_a_refused_edit_is_kept(command, terminal, monkeypatch):
    Path("edit.py").write_text(
        "import pathlib, sys\n"
        "path = pathlib.Path(sys.argv[1]); text = path.read_text()\n"
        "if 'pey' in text: text = text.replace('pey', 'pay')\n"
        "else: text = text.replace('pay', 'pey').replace('inputs.amount}', 'inputs.amount}0')\n"
        "path.write_text(text)\n"
    )
    monkeypatch.setenv("EDITOR", shlex.join([sys.executable, "edit.py"]))
    code, out, err = command(*PAY, "--approve", stdin="e\ne\n")
    assert (code, out) == (0, "paid 1.100\n") and "no tool 'pey'" in err


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "plan_and_execute", "--help"]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    ran = subprocess.run(command, capture_output=True, text=True, env=env, check=True)
    assert (
        "--tools" in ran.stdout and "langchain" not in ran.stderr and "pydantic" not in ran.stderr
    )


@pytest.mark.parametrize(
    ("system", "quoted"), [("linux", r"'C:\my runs.db'"), ("win32", r'"C:\my runs.db"')]
)
def test_a_command_to_copy_is_quoted_for_the_systems_shell(monkeypatch, system, quoted):
    options = parse(["resume", "r1", "--store", r"C:\my runs.db"])
    monkeypatch.setattr(output, "sys", SimpleNamespace(platform=system))
    assert output.resume_command("r1", options) == f"plan-and-execute resume r1 --store {quoted}"


def test_json_is_utf_8_whatever_the_systems_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    output.print_json(["é五😀"])
    assert json.loads(sys.stdout.buffer.getvalue().decode()) == ["é五😀"]


def test_an_injected_input_is_given_again_to_resume(command):
    Path("keyed.py").write_text(
        "import typing, langchain_core.tools\n"
        "def pay(amount: str, key: typing.Annotated[str, langchain_core.tools.InjectedToolArg]):\n"
        "    return key\n"
    )
    tools, key = ["--tools", "keyed.py"], ["--input", "key=k1"]
    assert command(*tools, *PAY[2:], *key, "--confirm", "pay", "--run-id", "r")[0] == 3
    assert "inputs['key']" in command("resume", "r", *tools, "--yes")[2]
    assert command("resume", "r", *tools, *key, "--yes")[:2] == (0, "k1\n")
