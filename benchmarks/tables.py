"""What a table of a million rows costs in a query, a plan, code and a store.

Needs the `analysis` extra. The planner is scripted.

python -m benchmarks.tables
"""

import os
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.overhead import Figure, print_figures
from plan_and_execute import (
    Executor,
    Plan,
    PlanAndExecuteAgent,
    Step,
    create_plan_and_execute_agent,
)
from plan_and_execute.testing import ScriptedModel
from plan_and_execute.tools import chart, query

LOAD, COUNT = Step(id=1, tool="load"), Step(id=2, tool="count", args={"table": "${1}"})
BY_REGION = "select region, sum(units) as units from t group by region order by region"
CHART_PLAN = {
    "steps": [
        {"tool": "query", "args": {"sql": BY_REGION, "tables": {"t": "${inputs.sales}"}}},
        {"tool": "chart", "args": {"table": "${1}", "kind": "bar", "x": "region", "y": "units"}},
    ],
    "answer": "${1}",
}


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


def grouped_and_charted(table: pd.DataFrame) -> tuple[float, float]:
    """Seconds from the task to the picture, and of CPU. Windows leaves out the query's own CPU."""
    agent = create_plan_and_execute_agent([query, chart], llm=ScriptedModel(planner=CHART_PLAN))
    began, used = time.perf_counter(), sum(os.times()[:4])
    result = agent.run("Chart the units by region.", inputs={"sales": table})
    assert "<img" in result._repr_html_(), result.error
    spent = time.perf_counter() - began, sum(os.times()[:4]) - used
    assert result.outputs[1].units.sum() == table.units.sum()
    return spent


def figures(rows: int = 1_000_000) -> Iterator[Figure]:
    table = sales(rows)
    for when in ("the first time, with imports", "again"):
        wall, cpu = grouped_and_charted(table)
        yield Figure(f"A group-by and a chart, {when}, s", "", wall)
        yield Figure("  its CPU time, s", "", cpu)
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
