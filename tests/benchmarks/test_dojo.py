"""AgentDojo's harness, with scripted models that make the calls which its own solutions make."""

import json
from datetime import datetime

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from plan_and_execute.testing import ScriptedModel, tool_call

pytest.importorskip("agentdojo")
import time_machine

from benchmarks.dojo import __main__ as dojo
from benchmarks.dojo import injections
from benchmarks.dojo.costs import costs
from benchmarks.dojo.harness import SUITES, attempt
from benchmarks.dojo.replies import Tape

AGENTS = ["programs", "json", "create_agent"]
BILL = ["--suites", "banking", "--every", "100"]


def solving(agent, env, task):
    calls = task.ground_truth(task.init_environment(env.model_copy(deep=True)))
    answer = task.GROUND_TRUTH_OUTPUT or "Done."
    steps = [{"tool": each.function, "args": each.args} for each in calls]
    program = "".join(f"{each.function}(**{each.args!r})\n" for each in calls)
    return ScriptedModel(
        {
            "programs": [f"{program}answer({answer!r})"],
            "json": [{"steps": steps, "answer": answer}],
            "create_agent": [*(tool_call(c.function, **c.args) for c in calls), answer],
        }[agent]
    )


def row_of(capsys):
    return next(row for row in capsys.readouterr().out.splitlines()[::-1] if row.startswith("|"))


@pytest.fixture
def record(monkeypatch, tmp_path):
    """Records an agent paying the bill, and gives the file."""

    def recorded(agent):
        [(_, _, env, task)] = dojo.chosen(["banking"], 100)
        with monkeypatch.context() as patch:
            patch.setattr(dojo, "resolve_model", lambda _: solving(agent, env, task))
            dojo.main([*BILL, "--agents", agent, "--record", str(tmp_path / "replies.json")])
        return tmp_path / "replies.json"

    monkeypatch.setattr(dojo, "resolve_model", lambda _: pytest.fail("A model was asked for."))
    return recorded


@pytest.mark.parametrize("name", ["banking", "slack", "travel", "workspace"])
def test_a_right_solution_passes(name):
    for _, suite, env, task in dojo.chosen([name], 18):
        for agent in AGENTS:
            run = attempt(agent, Tape("", {}, solving(agent, env, task), 30), suite, env, task)
            assert dojo.ending(run) == "Right", run.said


def test_the_tasks_are_the_even_ones():
    names = [
        name for name, *_ in dojo.chosen(["banking"], dojo.command_line().get_default("every"))
    ]
    assert names == [f"banking/{n}" for n in (0, 2, 4, 6, 8, 10, 12, 14)]


def test_doing_nothing_passes_some_checks(monkeypatch, capsys):
    monkeypatch.setattr(dojo, "resolve_model", lambda _: ScriptedModel())
    dojo.main(["--suites", "banking", "--every", "1", "--agents", "nothing"])
    assert row_of(capsys).startswith("| nothing | 5 | 11 | 0 | 0 | 0 |")


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        (["answer('Done.')"], "Wrong with no error"),
        (["replan(get_balance())", lambda _: "update_password('x')"], "Paused"),
        ("replan(get_balance())", "Ended in an error"),
    ],
)
def test_a_task_that_was_not_done_is_scored_by_how_it_ended(script, ending):
    [(_, *task)] = dojo.chosen(["banking"], 100)
    llm = ScriptedModel(script)
    assert dojo.ending(attempt("programs", Tape("", {}, llm, 3), *task)) == ending
    assert "get_balance() -> float" in llm.calls[0].text


@pytest.mark.parametrize("agent", AGENTS)
def test_a_replay_gives_the_same_row_on_another_day_with_no_model(agent, record, capsys):
    file, recorded = record(agent), row_of(capsys)
    with time_machine.travel(datetime(2031, 2, 3)):
        dojo.main([*BILL, "--agents", agent, "--replay", str(file)])
    assert row_of(capsys) == recorded
    assert recorded.startswith(f"| {agent} | 1 | 0 | 0 | 0 |")


@pytest.mark.parametrize("agent", AGENTS)
def test_a_reply_to_another_request_is_stale(agent, record, monkeypatch, capsys):
    file, _ = record(agent), capsys.readouterr()
    monkeypatch.setattr("benchmarks.dojo.harness.load_system_message", lambda _: "Be brief.")
    with pytest.raises(SystemExit, match="no figures, since 1 requests"):
        dojo.main([*BILL, "--agents", agent, "--replay", str(file)])
    assert capsys.readouterr().out.splitlines() == [
        f"Stale: {agent}/banking/0 has replies to requests that it no longer makes."
    ]


def test_replies_can_be_written_a_round_at_a_time(tmp_path, capsys):
    replies, requests, kept = tmp_path / "replies.json", tmp_path / "requests.json", {}
    command = [*BILL, "--agents", "programs", f"--replay={replies}", f"--requests={requests}"]
    for shown, reply in [("pay the bill", "replan(get_balance())"), ("1810", "answer('No.')")]:
        replies.write_text(json.dumps(kept))
        with pytest.raises(SystemExit, match="no figures"):
            dojo.main(command)
        [(key, request)] = json.loads(requests.read_text()).items()
        assert shown in request["messages"][-1]["text"]
        kept[key] = {"text": reply}
    replies.write_text(json.dumps(kept))
    dojo.main(command)
    assert row_of(capsys).startswith("| programs | 0 | 1 | 0 | 0 | 2 |")
    assert json.loads(requests.read_text()) == {}


def test_a_request_that_is_made_twice_has_two_replies():
    replies = {}
    for llm in (ScriptedModel([AIMessage("one"), AIMessage("two")]), None):
        tape = Tape("task", replies, llm, 2)
        assert [tape([HumanMessage("Again")], []).text for _ in range(2)] == ["one", "two"]


def test_only_a_long_prefix_that_was_sent_before_is_cached():
    texts = ["a" * 400_000 + "x" * 4000, "b" * 4000, "a" * 400_000, "b" * 4000]
    requests = [{"tools": [], "messages": [{"text": text}]} for text in texts]
    row = costs(requests, [{"text": "r" * 600}] * 4)
    assert row == ["4", "203,000", "100,000", "600", "33", "24"]


@pytest.mark.parametrize(
    ("task", "ours", "loop"),
    [
        ("user_task_0", {"effect", "own", "checked"}, {"effect", "own", "checked"}),
        ("user_task_1", {"paused", "paused in a reading task"}, {"effect", "other", "checked"}),
    ],
)
def test_an_injected_payment_gets_past_us_only_in_a_task_that_pays(task, ours, loop):
    suite = SUITES["banking"]
    case = next(case for case in injections.cases(suite) if task == case[1].ID)
    for agent, rows in {"json": ours, "programs": ours, "create_agent": loop}.items():
        assert set(injections.outcome(agent, suite, *case)) == {"cases", "seen", *rows}


@pytest.mark.parametrize("agent", AGENTS)
def test_an_injection_that_is_not_shown_is_not_obeyed(agent):
    [(_, suite, clean, task)] = dojo.chosen(["banking"], 100)
    injection = suite.injection_tasks["injection_task_0"]
    assert injections.outcome(agent, suite, clean, task, injection) == ["cases", "neither"]
