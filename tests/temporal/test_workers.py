"""Workers as processes: started by the command, killed, and stopped."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from plan_and_execute import Done
from tests.temporal.agents import call, double, fetch, plan_of, price, send, served, until

pytestmark = pytest.mark.temporal

ROOT = Path(__file__).parents[2]


class Calls:
    """The log that `fetch` and `send` keep."""

    def __init__(self, folder):
        self.path = folder / "calls"
        self.path.touch()

    def step(self, step_id, tool, name, *after, held=False):
        if held:
            self.path.with_name(f"hold-{name}").touch()
        return call(step_id, tool, depends_on=list(after), log=str(self.path), name=name)

    def release(self, name):
        self.path.with_name(f"hold-{name}").unlink()

    def by(self, name):
        """The process id of each call."""
        rows = (line.split() for line in self.path.read_text().splitlines())
        return [int(pid) for called, pid in rows if called == name]


@pytest.fixture
def calls(tmp_path):
    return Calls(tmp_path)


def command(drive, *words):
    where = ["--temporal", drive.address, "--task-queue", drive.task_queue]
    return [sys.executable, "-m", "plan_and_execute", *map(str, words), *where]


@pytest.fixture
def start_worker(drive):
    workers = []

    def start():
        words = command(drive, "worker", "tests.temporal.agents:served")
        workers.append(worker := subprocess.Popen(words, cwd=ROOT, stderr=subprocess.PIPE))
        assert any(b"Serving" in line for line in worker.stderr)
        return worker

    yield start
    for worker in workers:
        worker.kill()
        worker.communicate()


def test_another_worker_finishes_a_killed_workers_run_and_repeats_no_effect(
    drive, start_worker, calls
):
    plan = plan_of(
        calls.step(1, send, "invoice"),
        calls.step(2, fetch, "prices", 1, held=True),
        calls.step(3, send, "payment", 1, held=True),
        calls.step(4, send, "receipt", 2, 3),
    )
    first = start_worker()
    run_id = drive.client.start("Pay.", plan=plan)
    until(lambda: calls.by("prices") and calls.by("payment"))
    second = start_worker()
    first.kill()
    first.wait()
    calls.release("prices")

    paused = drive.client.resume(run_id)
    assert (paused.pause.kind, paused.pause.step_id) == ("unknown", 3)
    until(lambda: 2 in drive.client.get_run(run_id).outputs)
    result = drive.client.resume(run_id, Done("paid"), pause_id=paused.pause.id)
    assert result.outputs == {1: "invoice", 2: "prices", 3: "paid", 4: "receipt"}
    assert calls.by("invoice") == calls.by("payment") == [first.pid]
    assert calls.by("prices") == [first.pid, second.pid]
    assert calls.by("receipt") == [second.pid]


def test_a_worker_that_is_told_to_stop_finishes_its_step_and_takes_no_other(
    drive, start_worker, calls
):
    plan = plan_of(calls.step(1, send, "payment", held=True), calls.step(2, send, "receipt", 1))
    worker = start_worker()
    run_id = drive.client.start("Pay.", plan=plan)
    until(lambda: calls.by("payment"))
    worker.send_signal(signal.SIGTERM)
    assert any(b"Stopping" in line for line in worker.stderr)
    calls.release("payment")
    assert worker.wait(60) == 0
    assert drive.resume(served, run_id).outputs == {1: "payment", 2: "receipt"}
    assert calls.by("payment") == [worker.pid]
    assert len(calls.by("receipt")) == 1


def test_work_that_outlasts_the_grace_is_lost(drive, calls):
    plan = plan_of(calls.step(1, fetch, "prices", held=True), calls.step(2, send, "pay", held=True))
    run_id = drive.serve(served, grace=0).start("Pay.", plan=plan)
    until(lambda: calls.by("prices") and calls.by("pay"))
    drive.stop()
    calls.release("prices")
    calls.release("pay")
    result = drive.resume(served, run_id)
    assert (result.outputs, result.pause.kind) == ({1: "prices"}, "unknown")
    assert (len(calls.by("prices")), len(calls.by("pay"))) == (2, 1)


def test_the_command_submits_a_task_with_no_tools_or_classes_of_its_own(drive, tmp_path):
    drive.serve(served)
    path = tmp_path / "plan.json"
    plan_of(call(1, double, n=21), call(2, price, amount="${1}"), answer="${2.amount}").save(path)
    words = command(drive, "Price it.", "--plan", path, "--json")
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
    result = json.loads(done.stdout)
    assert (result["final_answer"], result["outputs"]["2"]) == ("42", {"amount": 42})
