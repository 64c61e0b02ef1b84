"""Each measure at a small size, on a clock that counts a millisecond for each tool call."""

import functools
import sys
import threading

import pytest

from benchmarks import code_steps, overhead
from plan_and_execute import Executor, PlanAndExecuteAgent


def on_each_call(monkeypatch, note):
    def noting(function):
        @functools.wraps(function)
        def noted(number):
            note()
            return function(number)

        return noted

    monkeypatch.setattr(overhead.add_one, "func", noting(overhead.add_one.func))
    waiting = overhead.add_one_async
    monkeypatch.setattr(waiting, "coroutine", noting(waiting.coroutine))


@pytest.fixture
def counting_clock(monkeypatch):
    def seconds(work, rounds=1):
        calls.clear()
        work()
        return len(calls) / 1000

    calls = []
    on_each_call(monkeypatch, lambda: calls.append(1))
    monkeypatch.setattr(overhead, "cpu_seconds", seconds)
    monkeypatch.setattr(code_steps, "seconds", seconds)


def values(figures):
    return [figure.value for figure in figures]


def test_both_sides_of_a_ratio_make_as_many_calls(counting_clock):
    figures = [*overhead.step_cost(steps=5, rounds=1), *overhead.scaling(few=2, rounds=1)]
    assert values(figures) == pytest.approx([1, 1, 1])


def test_a_saved_step_takes_no_more_room_in_a_longer_run(counting_clock):
    extra_time, time_ratio, size_ratio = values(overhead.journal(few=20, rounds=1))
    assert (extra_time, time_ratio) == pytest.approx((0, 1))
    assert 0.5 < size_ratio < 1.5


def test_a_loop_in_code_is_compared_with_as_many_bare_calls(counting_clock):
    read, effect, growth, _memory = values(code_steps.call_cost(calls=2, rounds=1))
    assert (read, effect, growth) == pytest.approx((0, 0, 10))


@pytest.mark.parametrize("leaks", [False, True])
def test_a_leak_misses_the_target_for_memory(monkeypatch, leaks):
    kept, blocks = [], sys.getallocatedblocks() // 200 * leaks
    on_each_call(monkeypatch, lambda: kept.extend(object() for _ in range(blocks)))
    [figure] = overhead.memory(runs=10)
    assert ("MISSED" in figure.row()) == leaks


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


@pytest.mark.parametrize(
    "measure",
    [
        lambda: code_steps.step_cost(rounds=1),
        lambda: code_steps.overlap_cost(calls=2, rounds=1),
        lambda: code_steps.filter_cost(records=10, rounds=1),
        lambda: code_steps.crowd(runs=5),
        lambda: code_steps.replay_cost(few=1, threads=1),
    ],
    ids=["step", "overlap", "filter", "crowd", "replay"],
)
def test_the_programs_that_are_timed_give_the_expected_answers(monkeypatch, measure):
    answers = []
    monkeypatch.setattr(
        code_steps, "expect", lambda result, answer: answers.append(result.final_answer == answer)
    )
    list(measure())
    assert set(answers) == {True}
