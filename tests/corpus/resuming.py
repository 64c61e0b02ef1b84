"""Going on with a stored case of a story, in SQL or on Temporal."""

import asyncio
import sqlite3
from contextlib import closing

from tests.corpus.cases import DATA, restore
from tests.corpus.shop import build, play
from tests.corpus.stories import STORIES

CUT_OFF = ("killed", "interrupted", "queued")


def restore_story(path, case):
    """Write a SQLite store as the case's was. Returns its path."""
    restore(path)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        if case["has_thread_tables"]:
            connection.executescript((DATA / "schema-threads.sql").read_text())
        for table, rows in case["rows"].items():
            marks = ", ".join("?" * len(rows[0]))
            connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        connection.commit()
    return str(path)


def go_on(case, agent, log, **options):
    """The rest of the case's story. Returns the result of its run, and of each later turn."""
    take_up = agent.resume if case["state"] in CUT_OFF else agent.get_run
    return play(STORIES[case["story"]], agent, take_up(case["run_id"]), log, **options)


def agent_for(case, store, log, *, is_async=False):
    agent = build(STORIES[case["story"]], store, log)
    return _ThroughAsync(agent) if is_async else agent


class _ThroughAsync:
    def __init__(self, agent):
        self.get_run, self._agent = agent.get_run, agent

    def __getattr__(self, name):
        method = getattr(self._agent, f"a{name}")
        return lambda *arguments, **options: asyncio.run(method(*arguments, **options))
