"""Runs in a store, on SQLite and on PostgreSQL."""

import itertools
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from plan_and_execute import (
    ConfigurationError,
    Done,
    Executor,
    PlanAndExecuteAgent,
    RunError,
    current_run,
)
from plan_and_execute._store.runs import StoredRuns
from plan_and_execute._store.store import Lease, Store
from plan_and_execute.testing import ScriptedModel
from tests.runs.shop import ANSWER, INVOICE, lines_in, shop
from tests.storage.locations import store_location  # noqa: F401
from tests.support.builders import Spy, agent_with, call, plan, think

ROOT = Path(__file__).parents[2]
_names = (f"run-{n}" for n in itertools.count())


@pytest.fixture
def store(store_location):  # noqa: F811
    return str(store_location)


def test_a_run_goes_on_in_new_agents_and_values_look_the_same(local, store):
    result = local.run(shop(store, "effects", approve=True, confirm=["send"]))
    calls = []
    while result.pause:
        agent = shop(store, "effects", confirm=["send"])
        result = local.resume(agent, result.run_id, True, pause_id=result.pause.id)
        calls += agent.planner.llm.calls
    assert (result.final_answer, lines_in("effects")) == (ANSWER, ["a 9.90", "b 9.90", "thanks"])
    assert result.outputs[1] == {"invoice": INVOICE, "big": 10**30, "raw": b"\x00\xff"}
    assert ([asked.role for asked in calls], result.usage.model_calls) == (["executor"] * 2, 3)
    assert local.resume(shop(store, "effects"), result.run_id).to_dict() == result.to_dict()


@st.composite
def plans(draw):
    steps = []
    for n in range(1, draw(st.integers(1, 4)) + 1):
        earlier = draw(st.sampled_from(["", *(f"${{{m}}}" for m in range(1, n))]))
        for_each = draw(st.sampled_from([None, ["p", "q"]]))
        x = f"{n}{'${item}' if for_each else ''}({earlier})"
        tool, depends_on = (
            draw(st.sampled_from(["read", "write"])),
            draw(st.sampled_from([None, []])),
        )
        steps.append(call(tool, x=x, for_each=for_each, depends_on=depends_on))
    return plan(*steps)


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=12,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(plans(), st.booleans())
def test_cut_at_every_entry_it_gives_the_same_result_and_no_effect_twice(
    store, steps, cut_calls_ran
):
    def build():
        read, write = Spy("read", read_only=True), Spy("write")
        model = ScriptedModel(planner=steps, summarizer=lambda asked: asked.text)
        return agent_with([read.tool, write.tool], model, store=store), write.calls

    saved, run_id = Store(store), next(_names)
    agent, all_effects = build()
    whole = agent.run("t", run_id=run_id)
    entries = saved.read(run_id)
    for length in range(1, len(entries) + 1):
        saved.delete(run_id)
        journal = saved.create(run_id, "t", entries[0])
        for entry in entries[1:length]:
            journal.append(entry)
        journal.release("interrupted")
        finished = [each.result for each in agent.get_run(run_id).calls]
        before = [x for x in all_effects if f"write:{x}" in finished]
        agent, after = build()
        result = agent.resume(run_id)
        while pause := result.pause:
            assert (pause.kind, pause.tool) == ("unknown", "write")
            before += [pause.args["x"]] * cut_calls_ran
            result = agent.resume(
                run_id, Done(f"write:{pause.args['x']}") if cut_calls_ran else True
            )
        assert (result, result.outputs) == (whole, whole.outputs)
        assert sorted(before + after) == sorted(all_effects)
        assert length < 3 or "planner" not in [asked.role for asked in agent.planner.llm.calls]
    saved.close()


def other_process(store, ending):
    command = [
        sys.executable,
        "-m",
        "tests.runs.shop",
        store,
        str(Path("effects").resolve()),
        ending,
    ]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_after_kill_9_the_cut_off_effect_is_unknown(store):
    with other_process(store, "die") as process:
        assert process.wait(60) == -9
    agent = shop(store, "effects")
    paused = agent.resume("r")
    assert (paused.pause.kind, paused.pause.args) == ("unknown", {"x": "b 9.90"})
    assert agent.resume("r", Done("sent b 9.90")).final_answer == ANSWER
    assert lines_in("effects") == ["a 9.90", "b 9.90", "thanks"]


def test_a_live_run_cannot_be_resumed_until_it_is_killed(store):
    agent = shop(store, "effects")
    with other_process(store, "hold") as process:
        try:
            assert process.stdout.readline().strip() == b"holding"
            with pytest.raises(RunError, match="another process"):
                agent.resume("r")
        finally:
            process.kill()
    with pytest.raises(RunError, match="not waiting for a decision"):
        agent.resume("r", True)  # it might be a repeat of an older decision
    assert agent.resume("r").pause.kind == "unknown"
    assert agent.resume("r", False).steps[1].items == {0: "sent a 9.90"}


def test_a_step_is_saved_as_started_before_it_is_called(local, store):
    peek = Spy("peek", lambda x: StoredRuns(store).read("r").plan.steps[0].status)
    result = local.run(agent_with([peek.tool], store=store), plan=plan(call("peek")), run_id="r")
    assert result.outputs == {1: "running"}


def test_when_the_store_fails_nothing_further_starts(local, store, monkeypatch):
    def fill_the_disk(x):
        monkeypatch.setattr(Lease, "append", refuse)

    def refuse(self, entries):
        raise RunError("The disk is full.")

    first, second = Spy("first", fill_the_disk), Spy("second")
    agent = agent_with([first.tool, second.tool], store=store)
    with monkeypatch.context() as monkeypatch, pytest.raises(RunError, match="disk is full"):
        local.run(agent, plan=plan(call("first"), call("second")), run_id="r")
    assert (second.calls, local.resume(agent, "r").pause.kind) == ([], "unknown")


def test_a_value_that_cannot_be_stored_names_its_step(local, store):
    agent = agent_with([Spy("odd", object()).tool], store=store)
    result = local.run(agent, plan=plan(call("odd")))
    assert "Step 1 failed: It ran, but its result cannot be saved" in result.error
    assert agent.get_run(result.run_id).error == result.error
    with pytest.raises(RunError, match="inputs"):
        local.run(agent, inputs={"odd": object()})


def test_a_subclasss_state_survives(local, store):
    class Noting(Executor):
        def execute_step(self, step_description, context=""):
            notes = current_run().state.setdefault("notes", [])
            notes.append(AIMessage(super().execute_step(step_description, context)))
            return " ".join(note.text for note in notes)

    def build():
        executor = Noting(ScriptedModel("said"), [Spy("pay").tool])
        return PlanAndExecuteAgent(None, executor, confirm=["pay"], store=store)

    paused = local.run(build(), plan=plan(think("a"), call("pay"), think("b"), answer="${3}"))
    assert local.resume(build(), paused.run_id, True).final_answer == "said pay:None said"


def test_ids_tools_and_deleting(local, store):
    agent = shop(store, "effects", approve=True)
    local.run(agent, run_id="r")
    with pytest.raises(RunError, match="already exists"):
        local.run(agent, run_id="r")
    with pytest.raises(ConfigurationError, match="needs the tool 'fetch'"):
        local.resume(agent_with(store=store), "r", True)
    assert agent.get_run("r").pause.kind == "plan"
    agent.delete_run("r")
    with pytest.raises(RunError, match="'r'"):
        local.resume(agent, "r")


def test_a_version_1_database_opens_whole(local):
    """The fixture is never rewritten: every later release must open it as it is."""
    with closing(sqlite3.connect("old.db")) as connection:
        connection.executescript((Path(__file__).parent / "fixtures/runs-v1.sql").read_text())
    agent = shop("old.db", "effects", confirm=["send"])
    finished = agent.get_run("finished")
    assert (finished.final_answer, finished.outputs[1]["invoice"]) == (ANSWER, INVOICE)
    recovered = agent.get_run("recovered")
    assert [step.status for step in recovered.steps] == ["failed", "skipped", "completed"]
    assert (recovered.steps[0].attempts, recovered.final_answer) == (3, "Summed up.")
    assert local.resume(agent, "mid-step", True).final_answer == ANSWER
    assert (lines_in("effects"), len(agent.planner.llm.calls)) == (["thanks"], 1)
    assert local.resume(agent, "awaiting-approval", True).pause.args == {"x": "a 9.90"}
