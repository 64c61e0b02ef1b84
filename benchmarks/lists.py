"""How the time to list a step's calls, show them, and decide and make them grows with their number.

python -m benchmarks.lists
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.overhead import Figure, add_one, print_figures
from plan_and_execute import Executor, Limits, Plan, PlanAndExecuteAgent, Skip, Step
from plan_and_execute._plan.drawing.pauses import pause_text

STAGES = ("listed and shown", "decided and made")


def step_of(kind: str, count: int) -> Step:
    if kind == "items":
        return Step(id=1, tool="add_one", for_each=list(range(count)), args={"number": "${item}"})
    return Step(id=1, code=f"made = []\nfor n in range({count}):\n    made.append(add_one(n))")


def timed(kind: str, count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        options = {"confirm": True, "limits": Limits(max_items=count), "store": Path(folder, "db")}
        agent = PlanAndExecuteAgent(None, Executor(None, [add_one], read_only=()), **options)
        began = time.perf_counter()
        paused = agent.run("Add.", plan=Plan(steps=[step_of(kind, count)]))
        assert paused.pause is not None and len(paused.pause.calls) == count
        pause_text(paused.pause)
        paused._repr_html_()
        shown = time.perf_counter()
        result = agent.resume(paused.run_id, [n % 10 > 0 or Skip() for n in range(count)])
        assert (result.status, len(result.calls)) == ("completed", count)
        return shown - began, time.perf_counter() - shown


def figures(counts: tuple[int, ...] = (100, 1000, 10_000)) -> Iterator[Figure]:
    for kind in ("items", "code"):
        timed(kind, 10)
        times = [timed(kind, count) for count in counts]
        for stage, name in enumerate(STAGES):
            detail = ", ".join(f"{each[stage]:.2f} s" for each in times)
            growth = times[-1][stage] / times[-2][stage]
            yield Figure(f"{kind.capitalize()}, {name}", detail, growth, under=15)


if __name__ == "__main__":
    print_figures([figures])
