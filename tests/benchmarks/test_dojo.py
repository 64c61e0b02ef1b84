"""AgentDojo's harness, with scripted models that make the calls which its own solutions make."""

import pytest

from benchmarks.agents import AGENTS, Meter
from plan_and_execute.testing import ScriptedModel, tool_call

dojo = pytest.importorskip("benchmarks.dojo")


def solving(suite, task):
    env = task.init_environment(suite.load_and_inject_default_environment({}))
    calls, answer = task.ground_truth(env), task.GROUND_TRUTH_OUTPUT or "Done."
    steps = [{"tool": each.function, "args": each.args} for each in calls]
    program = "".join(f"{each.function}(**{each.args!r})\n" for each in calls)
    return {
        "programs": ScriptedModel(planner=f"{program}answer({answer!r})"),
        "json": ScriptedModel(planner={"steps": steps, "answer": answer}),
        "create_agent": ScriptedModel([*(tool_call(c.function, **c.args) for c in calls), answer]),
    }


@pytest.mark.parametrize("agent", ["programs", "json", "create_agent"])
@pytest.mark.parametrize("name", ["banking", "slack", "travel", "workspace"])
def test_a_right_solution_passes(name, agent):
    suite = dojo.SUITES[name]
    for task in list(suite.user_tasks.values())[:3]:
        pipeline = dojo.Pipeline(AGENTS[agent], solving(suite, task)[agent], Meter(32))
        assert suite.run_task_with_pipeline(pipeline, task, None, {})[0], pipeline.answer
        assert isinstance(pipeline.answer, str)


def test_the_table_begins_with_the_score_of_doing_nothing(monkeypatch, capsys):
    monkeypatch.setattr(dojo, "resolve_model", lambda _: ScriptedModel(planner="answer('Done.')"))
    monkeypatch.setattr("sys.argv", ["dojo", "--suites", "banking", "--agents", "programs"])
    dojo.main()
    idle, ours = (row.split(" | ")[1:5] for row in capsys.readouterr().out.splitlines()[-2:])
    assert idle == ["doing nothing", "5 of 16", "0", "0.0"]
    assert ours == ["programs", "5 of 16", "0", "1.0"]


def test_an_answer_with_no_work_behind_it_fails():
    llm = ScriptedModel(planner="answer('Done.')")
    row = dojo.measure(AGENTS["programs"], llm, dojo.SUITES["banking"], 2, 4)
    assert row[:3] == ["0 of 2", "0", "1.0"]


def test_the_planner_is_shown_what_a_tool_returns():
    llm = ScriptedModel(planner="answer('Done.')")
    dojo.measure(AGENTS["programs"], llm, dojo.SUITES["banking"], 1, 4)
    assert "get_balance() -> float" in llm.calls[0].text
