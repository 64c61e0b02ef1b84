"""Each measure at a small size. Times are only checked to be there."""

import gc
import math
import threading

import pytest

from benchmarks import code_steps, overhead
from plan_and_execute import Executor, PlanAndExecuteAgent


@pytest.fixture
def small_heap():
    """Every measure collects garbage first, which is slow with a whole suite in memory."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_the_timed_measures_run(small_heap):
    figures = [
        *overhead.step_cost(steps=5, rounds=1),
        *overhead.scaling(few=2, rounds=1),
        *overhead.journal(few=20, rounds=1),
        *overhead.memory(runs=10),
    ]
    assert len(figures) == 7
    assert all(math.isfinite(figure.value) for figure in figures)


def test_async_runs_take_no_thread_each():
    before = threading.active_count()
    [figure] = overhead.thread_count(runs=60)
    assert figure.value < before + 10


def test_a_run_that_went_wrong_is_not_measured():
    agent = PlanAndExecuteAgent(None, Executor(None, [overhead.add_one]))
    with pytest.raises(RuntimeError, match="Expected '3', not '2'"):
        overhead.expect(agent.run("Count.", plan=overhead.counting_plan(2)), "3")


def test_a_missed_target_is_marked():
    assert "under 4: MISSED" in overhead.Figure("Step", "", 4.2, under=4).row()


def test_the_measures_of_code_steps_run():
    figures = [
        *code_steps.step_cost(rounds=1),
        *code_steps.call_cost(calls=2, rounds=1),
        *code_steps.overlap_cost(calls=2, rounds=1),
        *code_steps.filter_cost(records=10, rounds=1),
        *code_steps.crowd(runs=5),
    ]
    assert len(figures) == 11
    assert all(math.isfinite(figure.value) for figure in figures)
