"""What the library itself costs: time a step, threads, memory, import time and the journal.

    python -m benchmarks.overhead [steps scaling threads memory imports journal]

Times are CPU time, over all threads. Rivals take turns, and each one's best round counts, so a
busy machine moves the figures little.
"""

import argparse
import asyncio
import contextlib
import gc
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.tools import tool

from plan_and_execute import Executor, Limits, Plan, PlanAndExecuteAgent, Planner, RunResult, Step
from plan_and_execute.testing import ScriptedCall, ScriptedModel


@dataclass(frozen=True)
class Figure:
    name: str
    detail: str
    value: float
    under: float | None = None
    """The target, if there is one."""

    def row(self) -> str:
        target = ""
        if self.under is not None:
            target = f"under {self.under:g}: {'met' if self.value < self.under else 'MISSED'}"
        return f"| {self.name} | {self.value:.2f} | {target} | {self.detail} |"


@tool
def add_one(number: int) -> int:
    """The next number."""
    return number + 1


@tool("add_one")
async def add_one_async(number: int) -> int:
    """The next number."""
    return number + 1


def counting_plan(steps: int) -> Plan:
    """Each step takes the result of the one before, so nothing overlaps."""
    numbers = [0, *(f"${{{n}}}" for n in range(1, steps))]
    return Plan(
        steps=[Step(id=n, tool="add_one", args={"number": x}) for n, x in enumerate(numbers, 1)],
        answer=f"${{{steps}}}",
    )


def counter(steps: int, *, awaited: bool = False, store: Path | None = None) -> Callable[[], None]:
    """A function that counts to `steps`, one tool step at a time."""
    executor = Executor(None, [add_one_async if awaited else add_one])
    agent = PlanAndExecuteAgent(None, executor, limits=Limits(max_steps=steps), store=store)
    plan = counting_plan(steps)
    if awaited:
        return lambda: expect(asyncio.run(agent.arun("Count.", plan=plan)), str(steps))
    return lambda: expect(agent.run("Count.", plan=plan), str(steps))


def expect(result: RunResult, answer: str) -> None:
    if result.final_answer != answer:
        raise RuntimeError(f"Expected {answer!r}, not {result.final_answer!r}. {result.error}")


def cpu_seconds(work: Callable[[], object]) -> float:
    gc.collect()
    started = time.process_time()
    work()
    return time.process_time() - started


def best_of(rounds: int, *rivals: Callable[[], float]) -> list[float]:
    results = [[rival() for rival in rivals] for _ in range(rounds)]
    return [min(column) for column in zip(*results, strict=True)]


def step_cost(steps: int = 200, rounds: int = 15) -> Iterator[Figure]:
    def bare() -> None:
        for number in range(steps):
            add_one.invoke({"number": number})

    async def bare_async() -> None:
        for number in range(steps):
            await add_one_async.ainvoke({"number": number})

    for name, *rivals in [
        ("Tool step / `tool.invoke`", counter(steps), bare),
        ("Async / `ainvoke`", counter(steps, awaited=True), lambda: asyncio.run(bare_async())),
    ]:
        ours, theirs = best_of(rounds, *(partial(cpu_seconds, rival) for rival in rivals))
        detail = f"{ours / steps * 1e3:.2f} ms against {theirs / steps * 1e3:.2f} ms"
        yield Figure(name, detail, ours / theirs, under=4)


def scaling(few: int = 200, rounds: int = 5) -> Iterator[Figure]:
    short_run, long_run = counter(few), counter(10 * few)
    # Ten short runs to a long one, so that both meet as much of the machine's noise.
    short, long = best_of(
        rounds,
        lambda: cpu_seconds(lambda: [short_run() for _ in range(10)]) / (10 * few),
        lambda: cpu_seconds(long_run) / (10 * few),
    )
    detail = f"{long * 1e3:.2f} ms against {short * 1e3:.2f} ms"
    yield Figure(f"A step of {10 * few:,} / a step of {few}", detail, long / short, under=1.5)


def thread_count(runs: int = 500) -> Iterator[Figure]:
    """Every run plans, calls a tool and summarizes, and waits for all the others at each."""
    barrier, counts = asyncio.Barrier(runs), list[int]()

    async def meet() -> None:
        await barrier.wait()
        counts.append(threading.active_count())

    async def reply(call: ScriptedCall) -> Any:
        await meet()
        return {"steps": [{"tool": "wait", "args": {}}]} if call.role == "planner" else "Done."

    async def wait() -> str:
        """Wait for the others."""
        await meet()
        return "All here."

    async def run_all() -> None:
        for result in await asyncio.gather(*(agent.arun("Wait.") for _ in range(runs))):
            expect(result, "Done.")

    llm = ScriptedModel(reply)
    agent = PlanAndExecuteAgent(Planner(llm), Executor(llm, [wait], read_only=True))
    asyncio.run(run_all())
    yield Figure(f"Threads for {runs} `arun` calls at once", "the most seen", max(counts), under=50)


def memory(runs: int = 10_000) -> Iterator[Figure]:
    llm = ScriptedModel(planner=counting_plan(2))
    agent = PlanAndExecuteAgent(Planner(llm), Executor(llm, [add_one]))

    def blocks_after(count: int) -> int:
        for _ in range(count):
            expect(agent.run("Count to two."), "2")
            llm.calls.clear()
        gc.collect()
        return sys.getallocatedblocks()

    warm_up = runs // 10
    early, late = blocks_after(warm_up), blocks_after(runs - warm_up)
    name = f"Memory after {runs:,} runs / after {warm_up:,}"
    yield Figure(name, f"{late:,} live blocks against {early:,}", late / early, under=1.01)


def import_time(rounds: int = 7) -> Iterator[Figure]:
    def seconds(statement: str, bytecode: str) -> float:
        code = f"import time; t = time.process_time(); {statement}; print(time.process_time() - t)"
        # The first round leaves bytecode behind for the others, as an installation does.
        cached = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        return float(subprocess.check_output([sys.executable, "-c", code], env=cached))

    statements = [
        "from langchain.agents import create_agent",
        "import plan_and_execute",
        "from plan_and_execute import create_plan_and_execute_agent",
    ]
    with tempfile.TemporaryDirectory() as folder:
        theirs, *ours = best_of(rounds, *(partial(seconds, each, folder) for each in statements))
    for statement, spent in zip(statements[1:], ours, strict=True):
        detail = f"{spent:.3f} s against {theirs:.3f} s"
        yield Figure(f"`{statement}` / importing `create_agent`", detail, spent / theirs, under=1.1)


def journal(few: int = 100, rounds: int = 5) -> Iterator[Figure]:
    """CPU time leaves out the wait for the disk's own sync."""

    def saved_run(steps: int) -> tuple[float, int]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "runs.db")
            counter(1, store=path)()  # makes the tables
            empty = stored_bytes(path)
            return cpu_seconds(counter(steps, store=path)), stored_bytes(path) - empty

    many = 10 * few
    short, long, unsaved = best_of(
        rounds,
        lambda: saved_run(few)[0] / few * 1e3,
        lambda: saved_run(many)[0] / many * 1e3,
        lambda: cpu_seconds(counter(many)) / many * 1e3,
    )
    small, large = saved_run(few)[1] / few, saved_run(many)[1] / many
    sizes = f"a step of {many:,} / of {few}"
    detail = f"{long:.2f} ms with a store, {unsaved:.2f} ms without"
    yield Figure("Journal on SQLite, ms a step", detail, long - unsaved, under=2)
    yield Figure(f"Saved time, {sizes}", f"{long:.2f} ms against {short:.2f} ms", long / short, 1.5)
    yield Figure(f"Saved size, {sizes}", f"{large:.0f} B against {small:.0f} B", large / small, 1.5)


def stored_bytes(path: Path) -> int:
    """The database's size, counting pages that are still in its write-ahead log."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        query = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
        return int(database.execute(query).fetchone()[0])


MEASURES: dict[str, Callable[[], Iterator[Figure]]] = {
    "steps": step_cost,
    "scaling": scaling,
    "threads": thread_count,
    "memory": memory,
    "imports": import_time,
    "journal": journal,
}


def print_figures(measures: Iterable[Callable[[], Iterator[Figure]]]) -> None:
    print("| Figure | Value | Target | From |\n| --- | --- | --- | --- |")
    for measure in measures:
        for figure in measure():
            print(figure.row(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASURES))
    names = parser.parse_args().names or MEASURES
    if unknown := [name for name in names if name not in MEASURES]:
        parser.error(f"there is no {unknown[0]!r}; choose from {', '.join(MEASURES)}")
    print_figures(MEASURES[name] for name in names)


if __name__ == "__main__":
    main()
