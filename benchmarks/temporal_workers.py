"""Throughput on one Temporal worker and on three, and what Temporal adds to a step.

    python -m benchmarks.temporal_workers HOST:PORT

Each run is a chain of three calls of a tool that sleeps, so no model is involved. Workers are
processes on this machine, and are ready before the clock starts.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import statistics
import time
import uuid
from collections.abc import Iterator
from multiprocessing.synchronize import Event

from plan_and_execute import Executor, Plan, PlanAndExecuteAgent, Step
from plan_and_execute.temporal import TemporalClient, TemporalWorker

STEPS = 3
SLOTS = 10


def wait(seconds: float) -> float:
    """Stand in for a slow service."""
    time.sleep(seconds)
    return seconds


def chain(steps: int, seconds: float) -> Plan:
    values = [seconds, *(f"${{{n}}}" for n in range(1, steps))]
    numbered = enumerate(values, 1)
    return Plan(steps=[Step(id=n, tool="wait", args={"seconds": value}) for n, value in numbered])


def serve(address: str, task_queue: str, slots: int, ready: Event) -> None:
    agent = PlanAndExecuteAgent(None, Executor(None, [wait]))
    agent.run("Warm up.", plan=chain(1, 0))
    with TemporalWorker(agent, address, task_queue=task_queue, max_jobs=slots) as worker:
        ready.set()
        worker.run()


@contextlib.contextmanager
def workers(address: str, count: int, slots: int) -> Iterator[TemporalClient]:
    spawn, task_queue = multiprocessing.get_context("spawn"), f"benchmark-{uuid.uuid4().hex}"
    processes = []
    try:
        for _ in range(count):
            ready = spawn.Event()
            process = spawn.Process(target=serve, args=(address, task_queue, slots, ready))
            process.start()
            processes.append(process)
            if not ready.wait(120):
                raise SystemExit("A worker did not start.")
        yield TemporalClient(address, task_queue=task_queue)
    finally:
        for process in processes:
            process.terminate()
            process.join()


def seconds_for(client: TemporalClient, runs: int, plan: Plan) -> float:
    """From submitting all the runs at once to holding the last result."""

    async def run_all() -> set[str]:
        results = await asyncio.gather(*(client.arun("Wait.", plan=plan) for _ in range(runs)))
        return {result.status for result in results}

    began = time.perf_counter()
    if (statuses := asyncio.run(run_all())) != {"completed"}:
        raise SystemExit(f"Not every run completed: {statuses}")
    return time.perf_counter() - began


def throughput(address: str, runs: int, seconds: float, count: int, slots: int) -> float:
    with workers(address, count, slots) as client:
        taken = seconds_for(client, runs, chain(STEPS, seconds))
    print(f"| {seconds:g} s | {count} | {slots} | {taken:.1f} | {runs / taken:.1f} |", flush=True)
    return runs / taken


def overhead(address: str, steps: int = 30, rounds: int = 3) -> None:
    with workers(address, 1, SLOTS) as client:
        one, many = (
            statistics.median(seconds_for(client, 1, chain(length, 0)) for _ in range(rounds))
            for length in (1, steps)
        )
    each = (many - one) / (steps - 1)
    print(
        f"A run of one instant step: {one * 1000:.0f} ms. Each further step: {each * 1000:.0f} ms."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", metavar="HOST:PORT")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=3, help="for which the tool sleeps")
    options = parser.parse_args()
    address, runs, slow = options.address, options.runs, options.seconds

    print(f"{runs} runs on {os.cpu_count()} cores; load average {os.getloadavg()[0]:.1f} before.")
    print("| Tool | Workers | `max_jobs` | Seconds | Runs a second |\n" + "| --- " * 5 + "|")
    one, three = (throughput(address, runs, slow, count, SLOTS) for count in (1, 3))
    print(f"Three workers against one: {three / one:.2f}.")
    overhead(address)


if __name__ == "__main__":
    main()
