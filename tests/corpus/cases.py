"""Reading the corpus, putting a case back in a store, and comparing with what was recorded."""

import asyncio
import dataclasses
import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from plan_and_execute import Executor, PlanAndExecuteAgent, RunResult
from tests.corpus.scenarios import EFFECTS, build, decide, judge

DATA = Path(__file__).with_name("data")
_USERS_DATA = {"outputs", "items", "args", "value", "structured_response"}
_MOST_PAUSES = 200


def load(name):
    with lzma.open(DATA / f"{name}.jsonl.xz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def name_of(case):
    return case["name"]


def restore(path, *cases):
    """Write a SQLite store that holds these runs. Returns its path."""
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.executescript((DATA / "schema.sql").read_text())
        for case in cases:
            for table, rows in case["rows"].items():
                marks = ", ".join("?" * len(rows[0]))
                connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        connection.commit()
    return str(path)


def reader(store):
    """An agent that only looks at runs."""
    return PlanAndExecuteAgent(None, Executor(None, []), store=store)


def finish(case, store, log, *, is_async=False):
    """Resume a run with a new agent, and decide its pauses until it ends."""
    agent, run_id = build(case["scenario"], store, log), case["name"]

    def resume(decision=None, pause=None):
        options = {"pause_id": pause.id if pause else None}
        if is_async:
            return asyncio.run(agent.aresume(run_id, decision, **options))
        return agent.resume(run_id, decision, **options)

    # A run that was stored paused gets its decision at once, as it would from a user.
    pause = agent.get_run(run_id).pause if case["state"] == "paused" else None
    if pause is None:
        result = resume()
    else:
        result = resume(
            judge(pause, case["verdict"]) if "verdict" in case else decide(pause), pause
        )
    for _ in range(_MOST_PAUSES):
        if result.pause is None:
            return result
        result = resume(decide(result.pause), result.pause)
    raise AssertionError(f"Run {run_id} keeps pausing.")


def ending(result, calls):
    """What must not change about the end of a run that made these calls."""
    data = result.to_dict()
    return {
        "status": data["status"],
        "final_answer": data["final_answer"],
        "outputs": data["outputs"],
        "structured_response": data["structured_response"],
        "steps": [[step["id"], step["status"]] for step in data["steps"]],
        "effects": sorted(call for call in calls if call[0] in EFFECTS),
    }


def as_recorded(data, recorded):
    """The data, less the keys that later releases have added. The user's own stays whole."""
    if isinstance(data, dict) and isinstance(recorded, dict):
        return {
            key: part if key in _USERS_DATA else as_recorded(part, recorded[key])
            for key, part in data.items()
            if key in recorded
        }
    if isinstance(data, list) and isinstance(recorded, list) and len(data) == len(recorded):
        return [as_recorded(*pair) for pair in zip(data, recorded, strict=True)]
    return data


def describe(value, classes):
    """A value as JSON data that names each part's class. The classes met go into `classes`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    kind = type(value)
    classes.add(kind)
    if isinstance(value, RunResult):
        names = ("run_id", "status", "outputs", "steps", "usage", "pause", "duration")
        fields = {**value, **{name: getattr(value, name) for name in names}}
    elif isinstance(value, BaseModel):
        fields = {name: getattr(value, name) for name in kind.model_fields}
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, dict):
        pairs = [[key, describe(part, classes)] for key, part in value.items()]
        return {"class": kind.__name__, "pairs": pairs}
    elif isinstance(value, list | tuple):
        return {"class": kind.__name__, "parts": [describe(part, classes) for part in value]}
    else:
        return {"class": kind.__name__, "text": str(value)}
    described = {f".{name}": describe(part, classes) for name, part in fields.items()}
    return {"class": kind.__name__, **described}
