"""Recorded histories still replay, so runs that are under way survive an upgrade."""

import asyncio
import json
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from plan_and_execute.temporal import _workflow
from plan_and_execute.temporal._workflow import RunWorkflow

RECORDINGS = Path(__file__).with_name("recordings")


def replay(text):
    history = WorkflowHistory.from_json("recorded", json.loads(text))
    asyncio.run(Replayer(workflows=[RunWorkflow]).replay_workflow(history))


@pytest.mark.parametrize("name", ["version-1.json", "version-2.json"])
def test_a_recorded_history_replays_to_the_same_result(monkeypatch, name):
    results, result = [], _workflow.result_of
    monkeypatch.setattr(
        _workflow, "result_of", lambda run: results.append(result(run)) or results[-1]
    )
    replay((RECORDINGS / name).read_text())
    assert (results[-1].status, results[-1].final_answer) == ("completed", "Five was sent.")
    assert results[-1].outputs == {1: [2, 4], 2: 5, 4: "Sent."}
    assert [step.attempts for step in results[-1].steps] == [1, 2, 1, 1]


def test_a_history_with_other_jobs_does_not_replay():
    text = (RECORDINGS / "version-1.json").read_text()
    with pytest.raises(NondeterminismError):
        replay(text.replace('"step 1[0] #', '"step 9 #'))
