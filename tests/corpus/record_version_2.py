"""How the version 2 journals were recorded. Like the rest, they are never regenerated.

python -m tests.corpus.record_version_2
"""

import contextlib
import itertools
import json
import lzma
import sqlite3
import tempfile
from pathlib import Path

from tests.corpus.cases import DATA, ending, finish, reader, restore
from tests.corpus.scenarios import arguments, build, generate
from tests.gate.builders import wait_for_abandoned_jobs

RUNS, TASKS, ENTRIES = (f"plan_and_execute_{name}" for name in ("runs", "tasks", "entries"))


def rows_of(store):
    with contextlib.closing(sqlite3.connect(store)) as connection:
        return {
            table: [list(row) for row in connection.execute(f"SELECT * FROM {table} ORDER BY 1, 2")]
            for table in (RUNS, TASKS, ENTRIES)
        }


def record(seed, folder):
    """Every third run is left after a few events. The others end or pause."""
    scenario, name, log = generate(seed), f"version-2-{seed}", []
    agent = build(scenario, store := str(folder / f"{seed}.db"), log)
    with contextlib.closing(
        agent.events(scenario["task"], run_id=name, **arguments(scenario))
    ) as events:
        list(itertools.islice(events, 3 + seed % 11 if seed % 3 == 0 else None))
    wait_for_abandoned_jobs()
    rows, result = rows_of(store), reader(store).get_run(name).to_dict()
    rows[TASKS][0][0] = seed  # so that all the cases fit in one store
    case = {"name": name, "state": rows[RUNS][0][2], "scenario": scenario, "rows": rows}
    case |= {"calls": list(log), "result": result}
    if case["state"] in ("paused", "interrupted"):
        ended = finish(case, restore(folder / f"{seed}-copy.db", case), log)
        case["ending"] = ending(ended, log[len(case["calls"]) :])
    return case


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        cases = [record(seed, Path(scratch)) for seed in range(9000, 9060)]
    text = "".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases)
    with open(DATA / "journals-2.jsonl.xz", "xb") as file:
        file.write(lzma.compress(text.encode(), preset=9 | lzma.PRESET_EXTREME))
