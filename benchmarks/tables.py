"""What a table of a million rows costs in a plan, in code and in a store. Needs pandas.

python -m benchmarks.tables
"""

import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.overhead import Figure, print_figures
from plan_and_execute import Executor, Plan, PlanAndExecuteAgent, Step

LOAD, COUNT = Step(id=1, tool="load"), Step(id=2, tool="count", args={"table": "${1}"})


def sales(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "day": random.choice(pd.date_range("2026-01-01", periods=365), rows),
            "region": random.choice(["north", "south", "east", "west"], rows),
            "units": random.integers(1, 9, rows),
            "price": random.random(rows),
        }
    )


def seconds(table: pd.DataFrame, step: Step, read_only: bool = True, **options: Any) -> float:
    def load() -> pd.DataFrame:
        """The sales."""
        return table

    def count(table: pd.DataFrame) -> int:
        """How many rows."""
        return len(table)

    agent = PlanAndExecuteAgent(None, Executor(None, [load, count], read_only=read_only), **options)
    began = time.perf_counter()
    result = agent.run("Count.", plan=Plan(steps=[LOAD, step]))
    result._repr_html_()
    assert result.outputs[2] == len(table), result.error
    return time.perf_counter() - began


def figures(rows: int = 1_000_000) -> Iterator[Figure]:
    table = sales(rows)
    seconds(table[:10], Step(id=2, code="len(${1})"))  # imports, and the evaluator's start
    yield Figure("From tool to tool, and drawn, s", "", seconds(table, COUNT))
    tracemalloc.start()
    seconds(table, COUNT)
    yield Figure(
        "The most memory that this takes, MB", "", tracemalloc.get_traced_memory()[1] / 1e6
    )
    tracemalloc.stop()
    yield Figure("The same, to a tool with effects, s", "", seconds(table, COUNT, False))
    for name, code in {
        "Through code, unread": "count(${1})",
        "One column read in code": "len(${1}.units)",
        "Every row read in code": "sum(1 for row in ${1})",
    }.items():
        yield Figure(f"{name}, s", "", seconds(table, Step(id=2, code=code)))
    with tempfile.TemporaryDirectory() as folder:
        yield Figure("Saved in SQLite, s", "", seconds(table, COUNT, store=Path(folder, "db")))


if __name__ == "__main__":
    print_figures([figures])
