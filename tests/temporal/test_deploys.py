"""Runs that are under way when the workers' code changes."""

import io
import os
import subprocess
import sys
import tarfile
import uuid
from pathlib import Path

import pytest
from temporalio.api.enums.v1 import EventType

from plan_and_execute import Done
from plan_and_execute._engine.outbox import Outbox
from plan_and_execute._engine.steps import StepRules
from tests.temporal.agents import agent_with, call, double, fetch, plan_of, send, until
from tests.temporal.histories import history_of
from tests.temporal.test_replay import replay
from tests.temporal.test_workers import ROOT, Calls, command

pytestmark = pytest.mark.temporal

VERSION_1_RELEASE = "4818a7d"
OLD_AGENT = """
from tests.temporal.agents import agent_with, double, fetch, send
agent = agent_with(fetch, send, double, read_only=["fetch", "double"], confirm=["double"])
"""


def other_job_names(monkeypatch):
    launch = Outbox.launch
    monkeypatch.setattr(Outbox, "launch", lambda self, job, name, *rest: launch(self, job, "x"))


def a_fault_in_the_rules(monkeypatch):
    monkeypatch.setattr(StepRules, "finish", lambda *args: {}["fault"])


@pytest.mark.parametrize("deploy", [other_job_names, a_fault_in_the_rules])
def test_a_bad_deploy_waits_for_a_rollback(drive, monkeypatch, tmp_path, deploy):
    calls, run_id = Calls(tmp_path), uuid.uuid4().hex
    plan = plan_of(calls.step(1, send, "pay"), calls.step(2, fetch, "wait", 1, held=True))
    drive.serve(agent_with(fetch, send, read_only=["fetch"])).start("t", plan=plan, run_id=run_id)
    until(lambda: calls.by("wait"))

    def failed_tasks():
        events = history_of(drive.address, run_id).events
        return [e for e in events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED]

    with monkeypatch.context() as patches:
        drive.stop()
        deploy(patches)
        drive.serve(agent_with(fetch, send, read_only=["fetch"]))
        calls.release("wait")
        until(failed_tasks)
        drive.stop()
    result = drive.resume(agent_with(fetch, send, read_only=["fetch"]), run_id)
    assert (result.status, len(calls.by("pay"))) == ("completed", 1)


@pytest.fixture
def old_worker(drive, tmp_path):
    archive = subprocess.run(["git", "archive", VERSION_1_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "old", filter="data")
    Path(tmp_path, "old", "old_agent.py").write_text(OLD_AGENT)
    words = command(drive, "worker", "old_agent:agent", "--max-jobs", 2)
    options = {"cwd": tmp_path / "old", "env": {**os.environ, "PYTHONPATH": str(tmp_path / "old")}}
    with subprocess.Popen(words, stderr=subprocess.PIPE, **options) as worker:
        assert any(b"Serving" in line for line in worker.stderr)
        yield worker
        worker.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="kills a process")
def test_version_1_runs_go_on_with_new_workers(drive, old_worker, tmp_path):
    calls, client = Calls(tmp_path), drive.client
    paused = client.run(
        "t",
        plan=plan_of(calls.step(1, send, "a"), call(2, double, n=2), calls.step(3, send, "b", 2)),
    )
    held = [calls.step(1, send, "c", held=True), calls.step(2, fetch, "d", held=True)]
    cut_off = client.start("t", plan=plan_of(*held, calls.step(3, send, "e", 1, 2)))
    until(lambda: calls.by("c") and calls.by("d"))
    queued = client.start("t", plan=plan_of(calls.step(1, send, "f")))  # the worker is full
    until(lambda: client.get_run(queued).steps)
    old_worker.kill()
    calls.release("d")

    drive.serve(agent_with(fetch, send, double, read_only=["fetch", "double"], confirm=["double"]))
    assert client.resume(paused.run_id, {"n": 4}).outputs == {1: "a", 2: 8, 3: "b"}
    assert client.resume(queued).outputs == {1: "f"}
    assert client.resume(cut_off).pause.kind == "unknown"
    assert client.resume(cut_off, Done("by hand")).outputs == {1: "by hand", 2: "d", 3: "e"}
    old, new = [old_worker.pid], [os.getpid()]
    assert [calls.by(name) for name in "abcef"] == [old, new, old, new, new]
    for run_id in (paused.run_id, cut_off, queued):
        replay(history_of(drive.address, run_id).to_json())
