"""What code steps cost: a step, a call, a large filter, and many runs at once.

    python -m benchmarks.code_steps

Times are wall-clock, since the evaluator is another process. Each is the best of several rounds.
Those of replays are CPU time, with the evaluator's, which Windows does not report.
"""

import asyncio
import gc
import os
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.overhead import Figure, add_one, best_of, expect, print_figures
from plan_and_execute import Executor, Limits, Plan, PlanAndExecuteAgent, ProgramPlanner, Step
from plan_and_execute.testing import ScriptedModel

Work = Callable[[], None]


def running(code: str, answer: int, tools: list[Any], *, read_only: bool = True) -> Work:
    executor = Executor(None, tools, read_only=read_only)
    agent = PlanAndExecuteAgent(None, executor, limits=Limits(max_items=100_000))
    plan = Plan(steps=[Step(id=1, code=code)], answer="${1}")
    return lambda: expect(agent.run("Compute.", plan=plan), str(answer))


def seconds(work: Work, rounds: int) -> float:
    def timed() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return best_of(rounds, timed)[0]


def peak_bytes(work: Work) -> int:
    """In our process. The evaluator's own are bounded by `max_code_megabytes`."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def growth(name: str, few: Work, many: Work, rounds: int) -> Iterator[Figure]:
    short, long = seconds(few, rounds), seconds(many, rounds)
    yield Figure(f"Time, {name}", f"{long:.2f} s against {short:.2f} s", long / short, under=15)
    small, large = peak_bytes(few) / 1e6, peak_bytes(many) / 1e6
    yield Figure(f"Memory, {name}", f"{large:.1f} MB against {small:.1f} MB", large / small, 15)


def step_cost(rounds: int = 50) -> Iterator[Figure]:
    work = running("sum(n for n in range(10) if n % 2)", 25, [])
    yield Figure("A run of one code step, ms", "", seconds(work, rounds) * 1e3, under=15)


def call_cost(calls: int = 500, rounds: int = 3) -> Iterator[Figure]:
    def loop(count: int, read_only: bool = True) -> Work:
        code = f"len([add_one(n) for n in range({count})])"
        return running(code, count, [add_one], read_only=read_only)

    def bare() -> None:
        for number in range(calls):
            add_one.invoke({"number": number})

    tool = seconds(bare, rounds) / calls * 1e3
    for name, work in [("A read", loop(calls)), ("An effect", loop(calls, read_only=False))]:
        each = seconds(work, rounds) / calls * 1e3
        detail = f"{each:.2f} ms against {tool:.2f} ms"
        yield Figure(f"{name} in a loop, ms more than `tool.invoke`", detail, each - tool, under=3)
    few, many = loop(calls, read_only=False), loop(10 * calls, read_only=False)
    yield from growth(f"{10 * calls:,} effects / {calls}", few, many, rounds)


def overlap_cost(calls: int = 300, rounds: int = 2) -> Iterator[Figure]:
    """These reads are slow enough to be made ahead, which quick ones are only by chance."""

    def slow(number: int) -> int:
        """The number, after 20 ms."""
        time.sleep(0.02)
        return number

    few, many = (
        running(f"len([slow(n) for n in range({count})])", count, [slow])
        for count in (calls, 10 * calls)
    )
    yield from growth(f"{10 * calls:,} overlapping reads / {calls}", few, many, rounds)


def filter_cost(records: int = 10_000, rounds: int = 3) -> Iterator[Figure]:
    def filtering(count: int) -> Work:
        rows = [{"id": n, "name": f"Row {n}", "amount": n % 1000} for n in range(count)]

        def load() -> list[dict[str, Any]]:
            """The rows."""
            return rows

        def size(rows: list[dict[str, Any]]) -> int:
            """How many rows there are."""
            return len(rows)

        return running("size([r for r in load() if r.amount % 2])", count // 2, [load, size])

    few, many = filtering(records), filtering(10 * records)
    name = f"{records:,} records from a tool, through a filter, to a tool, s"
    yield Figure(name, "", seconds(few, rounds), under=1)
    yield from growth(f"{10 * records:,} records / {records:,}", few, many, rounds)


def crowd(runs: int = 200) -> Iterator[Figure]:
    """Every run's code waits in a tool until all the others have got there."""
    barrier = asyncio.Barrier(runs)

    async def meet() -> int:
        """Wait for the others."""
        await barrier.wait()
        return 1

    async def run_all() -> None:
        plan = Plan(steps=[Step(id=1, code="meet() + 1")], answer="${1}")
        for result in await asyncio.gather(*(agent.arun("Meet.", plan=plan) for _ in range(runs))):
            expect(result, "2")

    agent = PlanAndExecuteAgent(None, Executor(None, [meet]))
    took = seconds(lambda: asyncio.run(run_all()), 1)
    yield Figure(f"{runs} runs that are all inside their code at once, s", "", took)


def cpu_with_workers(work: Work, times: int = 1) -> float:
    gc.collect()  # or a full collection may fall into either side
    started = sum(os.times()[:4])
    for _ in range(times):
        work()
    return (sum(os.times()[:4]) - started) / times


def writing(programs: list[str], **options: Any) -> PlanAndExecuteAgent:
    """Each program is new to the process, as a model's would be."""
    fresh = [f"{program}  # {os.urandom(8).hex()}" for program in programs]
    planner = ProgramPlanner(ScriptedModel(planner=fresh))
    executor = Executor(None, [add_one], read_only="confirm" not in options)
    return PlanAndExecuteAgent(planner, executor, limits=Limits(max_steps=200), **options)


def adding(count: int, ending: str) -> list[str]:
    """Programs that each change a variable of the first."""
    starts = ["xs = []\n", *[""] * (count - 1)]
    return [f"{start}xs += [add_one(n) for n in range(3)]\n{ending}" for start in starts]


def replay_cost(few: int = 4, threads: int = 10) -> Iterator[Figure]:
    def turn(number: int) -> None:
        for agent in agents:
            expect(agent.run("Next.", thread_id="t"), str(6 * number))

    def pauses(count: int) -> None:
        agent = writing([f"n = 0\nwhile n < {count}:\n  n = add_one(n)\nanswer(n)"], confirm=True)
        result = agent.run("Count.")
        while result.pause is not None:
            result = agent.resume(result.run_id, True)
        expect(result, str(count))

    def replans(count: int) -> None:
        agent = writing([*adding(count, "replan(len(xs))"), "answer(sum(xs))"])
        expect(agent.run("Add."), str(6 * count))

    def ratio(name: str, short: float, long: float, under: float) -> Figure:
        return Figure(name, f"{long:.3f} s against {short:.3f} s", long / max(short, 1e-9), under)

    agents = [writing(adding(10 * few, "answer(sum(xs))")) for _ in range(threads)]
    turns = [cpu_with_workers(partial(turn, n + 1)) / threads for n in range(10 * few)]
    yield ratio(f"Turn {10 * few} of a thread / turn {few}", turns[few - 1], turns[-1], 1.5)
    for name, work, count in [
        ("pauses in a loop", pauses, 5 * few // 2),
        ("replans", replans, few),
    ]:
        short = cpu_with_workers(partial(work, count), 10)
        long = cpu_with_workers(partial(work, 10 * count))
        yield ratio(f"{10 * count} {name} / {count}", short, long, 12)


if __name__ == "__main__":
    print_figures([step_cost, call_cost, overlap_cost, filter_cost, crowd, replay_cost])
