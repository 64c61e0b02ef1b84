"""Temporal's limits on payloads and histories."""

import pytest

from plan_and_execute import Executor, Limits, PlanAndExecuteAgent, current_run
from plan_and_execute.temporal import _dispatch
from tests.temporal.agents import agent_with, call, double, plan_of
from tests.temporal.histories import history_of

pytestmark = pytest.mark.temporal


def blob(size: int, letter: str = "x") -> str:
    """Make text."""
    return letter * size


def measure(text: str, n: int = 0) -> int:
    """Measure text."""
    return len(text) + n


@pytest.mark.parametrize(("size", "letter"), [(2_000_000, "x"), (700_000, "玫"), (9_000_000, "x")])
def test_a_result_that_is_too_large_fails_its_step(drive, size, letter):
    plan = plan_of(call(1, double, n=1), call(2, blob, size=size, letter=letter))
    result = drive.run(agent_with(blob, double), "task", plan=plan)
    assert (result.status, result.outputs) == ("partial", {1: 2})
    assert "Step 2 failed: It ran, but its result is too large for Temporal" in result.error
    assert "path or URL" in result.error


def test_state_that_is_too_large_fails_its_step(drive):
    def hoard() -> int:
        """Hoard."""
        current_run().state["all"] = blob(3_000_000)
        return 1

    result = drive.run(agent_with(hoard), "task", plan=plan_of(call(1, hoard)))
    assert "changes to state, is too large" in result.error


def test_arguments_pauses_and_a_final_result_may_exceed_a_payload(drive):
    blobs = [call(n, blob, size=1_200_000) for n in (1, 2, 3)]
    plan = plan_of(*blobs, call(4, measure, text="${1}${2}${3}"))
    agent = agent_with(blob, measure, confirm=["measure"], on_pause=lambda pause: None)
    paused = drive.run(agent, "task", plan=plan)
    assert len(paused.pause.args["text"]) == 3_600_000
    result = drive.resume(agent, paused.run_id, True)
    assert result.outputs == {**dict.fromkeys((1, 2, 3), blob(1_200_000)), 4: 3_600_000}


def test_results_too_large_to_return_are_named_and_the_rest_is_kept(drive):
    blobs = call(1, blob, for_each=[1_800_000] * 3, size="${item}")
    plan = plan_of(blobs, call(2, measure, text="${1[0]}"), answer="${2}")
    result = drive.run(agent_with(blob, measure), "task", plan=plan)
    assert (result.status, result.final_answer) == ("partial", "1800000")
    assert result.outputs == {2: 1_800_000}
    assert "left out: step 1. Keep large data in a file" in result.error


@pytest.mark.parametrize(("items", "text"), [(1000, 10), (30, 500_000)])
def test_a_history_grows_by_little_more_than_each_items_result(drive, items, text):
    plan = plan_of(call(1, measure, for_each="${inputs.all}", text="${inputs.text}", n="${item}"))
    inputs = {"all": list(range(items)), "text": blob(text)}
    agent = agent_with(measure, limits=Limits(max_concurrency=50))
    result = drive.run(agent, "task", plan=plan, inputs=inputs)
    assert result.outputs == {1: list(range(text, text + items))}
    events = history_of(drive.address, result.run_id).events
    assert len(events) < 6 * items + 20
    assert sum(event.ByteSize() for event in events) < 2000 * items + 3 * text


def test_a_history_of_too_many_bytes_ends_the_run_with_its_work(drive):
    plan = plan_of(call(1, double, n=1), call(2, blob, for_each=[1_990_000] * 40, size="${item}"))
    result = drive.run(agent_with(blob, double), "task", plan=plan)
    assert "stopped after step 2[" in result.error
    assert "path or URL" in result.error
    assert result.outputs == {1: 2}


def test_a_history_of_too_many_events_ends_the_run_with_its_work(drive, monkeypatch):
    monkeypatch.setattr(_dispatch, "MAX_EVENTS", 60)
    plan = plan_of(call(1, double, n=1), call(2, double, for_each=list(range(99)), n="${item}"))
    result = drive.run(agent_with(double), "task", plan=plan)
    assert (result.status, result.outputs) == ("partial", {1: 2})
    assert "stopped after step 2[" in result.error
    assert "split the task" in result.error


def test_a_run_ends_before_temporal_would_refuse_its_decisions(drive, monkeypatch):
    monkeypatch.setattr(_dispatch, "MAX_DECISIONS", 1)
    agent = agent_with(double, confirm=["double"])
    paused = drive.run(agent, "task", plan=plan_of(call(1, double, n=1), call(2, double, n="${1}")))
    result = drive.resume(agent, paused.run_id, True)
    assert result.outputs == {1: 2}
    assert "Decide with on_pause" in result.error


def history_bytes(drive, result):
    return sum(event.ByteSize() for event in history_of(drive.address, result.run_id).events)


@pytest.mark.parametrize("is_read", [True, False], ids=["reads", "effects"])
def test_code_goes_on_when_the_history_has_no_room_for_its_values(drive, monkeypatch, is_read):
    monkeypatch.setattr(_dispatch, "ROOMY_BYTES", 1_500_000)
    agent = PlanAndExecuteAgent(None, Executor(None, [blob, measure], read_only=is_read))
    plan = plan_of({"id": 1, "code": "sum(measure(blob(200_000 + n)) for n in range(20))"})
    result = drive.run(agent, "task", plan=plan)
    assert (result.error, result.outputs) == (None, {1: 4_000_190})
    assert history_bytes(drive, result) < 2_500_000


@pytest.mark.parametrize(("limit", "most"), [("MAX_SIGNALS", 30), ("MAX_EVENTS", 60)])
def test_one_step_stops_short_of_a_limit_and_a_retry_goes_on(drive, monkeypatch, limit, most):
    made = []

    def send(n: int) -> int:
        """Send."""
        made.append(n)
        return n

    monkeypatch.setattr(_dispatch, limit, most)
    code = "for n in range(35):\n  try:\n    send(n)\n  except Exception:\n    pass\n'sent'"
    agent = PlanAndExecuteAgent(None, Executor(None, [send]))
    result = drive.run(agent, "task", plan=plan_of({"id": 1, "code": code}))
    assert "near Temporal's limit" in result.error and 0 < len(made) < 35
    assert [each.status for each in result.calls] == ["completed"] * len(made)
    for _ in range(4):
        result = drive.client.retry(result.run_id)
    assert (result.error, result.outputs, made) == (None, {1: "sent"}, list(range(35)))
