"""Saved runs: an append-only journal for each, in SQLite or PostgreSQL.

Whoever runs a run holds its lease, and counts up `beats` while alive. Someone who wants a held
run watches that count: if it moves they are refused, and if it stays still they take the lease.
Every write names its lease, so a process that was only frozen cannot write once it wakes.
"""

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError

from plan_and_execute._core.errors import RunError
from plan_and_execute._runtime.storage import schema
from plan_and_execute._runtime.storage.connection import open_database
from plan_and_execute._runtime.storage.conversations import Conversations
from plan_and_execute._runtime.storage.lease import Heartbeat, Lease, held_here
from plan_and_execute._runtime.storage.schema import entries, runs, tasks, threads

__all__ = ["Lease", "RunSummary", "Store"]

_FEWEST_MISSED_BEATS = 4
_IDS_AT_ONCE = 200


@dataclass(frozen=True)
class RunSummary:
    """A saved run, as a list shows it."""

    run_id: str
    task: str
    status: str
    """As it was released; else `"running"`, or `"interrupted"` once its process has gone quiet."""
    created: datetime
    updated: datetime


class Store:
    """The runs in one database. Threads may share it, and processes the database.

    Every method raises `RunError` when the database cannot be used.

    Args:
        location: A SQLite path, or a `sqlite:///` or `postgresql://` URL.
        create: Whether to create the file and the tables if they are missing.
        heartbeat: Seconds between the signs of life that a held run gives.
        stale_after: Seconds without one, after which the run may be taken over.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        create: bool = True,
        heartbeat: float = 0.5,
        stale_after: float = 6.0,
    ) -> None:
        self._database = open_database(location, create=create)
        self.conversations = Conversations(self._database)
        self._heartbeat = Heartbeat(self._database, heartbeat)
        self._stale_after = stale_after

    def __repr__(self) -> str:
        return f"Store({self._database.name!r})"

    def create(
        self,
        run_id: str,
        task: str,
        first_entry: dict[str, Any],
        also: Callable[[sql.Connection], None] | None = None,
    ) -> Lease:
        """Begin a run under an id that has not been used, and hold it. `also` is part of that."""
        _check_id(run_id)
        holder, now = uuid.uuid4().hex, self._database.now
        run = runs.insert().values(
            run_id=run_id,
            version=schema.JOURNAL_VERSION,
            status="running",
            created=now,
            updated=now,
            length=1,
            holder=holder,
            beats=0,
            last_beat=now,
        )
        with self._database.transaction() as connection:
            try:
                connection.execute(run)
            except IntegrityError:
                raise RunError(
                    f"Run {run_id!r} already exists in {self._database.name}. "
                    "Resume it, delete it, or choose another run_id."
                ) from None
            connection.execute(tasks.insert(), {"run_id": run_id, "task": json.dumps(task)})
            connection.execute(entries.insert(), schema.entry_row(run_id, 0, first_entry))
            if also is not None:
                also(connection)
        return Lease(self._heartbeat, run_id, holder, [first_entry])

    def claim(self, run_id: str) -> Lease:
        """Hold a run that nobody alive is holding. After a crash, waits up to `stale_after`."""
        holder = uuid.uuid4().hex
        take = runs.update().where(self._once_free(run_id))
        take = take.values(holder=holder, status="running", **self._heartbeat.beat)
        with self._database.transaction() as connection:
            if connection.execute(take).rowcount != 1:
                raise _alive(run_id)
            saved = self._read(connection, run_id)
        return Lease(self._heartbeat, run_id, holder, saved)

    def read(self, run_id: str) -> list[dict[str, Any]]:
        """A run's entries so far, whoever holds it."""
        _check_id(run_id)
        with self._database.transaction() as connection:
            return self._read(connection, run_id)

    def runs(self, run_id: str | None = None) -> list[RunSummary]:
        """Every run, the newest first, or only the one that is named."""
        if run_id is not None:
            _check_id(run_id)
        is_stale = self._database.now - runs.c.last_beat > self._stale_after
        status = sql.case(
            (runs.c.holder.is_not(None) & is_stale, "interrupted"), else_=runs.c.status
        )
        query = (
            sql.select(runs.c.run_id, tasks.c.task, status, runs.c.created, runs.c.updated)
            .join_from(runs, tasks, runs.c.run_id == tasks.c.run_id)
            .where(sql.true() if run_id is None else runs.c.run_id == run_id)
            .order_by(tasks.c.number.desc())
        )
        with self._database.transaction() as connection:
            rows = connection.execute(query).all()
        try:
            return [
                RunSummary(run_id, json.loads(task), state, _moment(created), _moment(updated))
                for run_id, task, state, created, updated in rows
            ]
        except (TypeError, ValueError):
            raise RunError(f"The list of runs in {self._database.name} is damaged.") from None

    def run_ids(self, status: str | None, thread_id: str | None) -> Iterator[str]:
        """The newest first, a page at a time. A run that was not let go of may have any status."""
        query = sql.select(tasks.c.number, tasks.c.run_id).order_by(tasks.c.number.desc())
        if status is not None:
            query = query.join(runs, runs.c.run_id == tasks.c.run_id)
            query = query.where(runs.c.status.in_([status, "running", "interrupted"]))
        if thread_id is not None:
            query = query.join(threads, threads.c.run_id == tasks.c.run_id)
            query = query.where(threads.c.thread_id == thread_id)
        page = query
        while True:
            with self._database.transaction() as connection:
                if thread_id is not None and not self._database.has_thread_tables(connection):
                    return
                rows = connection.execute(page.limit(_IDS_AT_ONCE)).all()
            yield from (row.run_id for row in rows)
            if len(rows) < _IDS_AT_ONCE:
                return
            page = query.where(tasks.c.number < rows[-1].number)

    def delete(self, run_id: str) -> None:
        """Remove a run that nobody alive is holding."""
        remove = runs.delete().where(self._once_free(run_id))
        with self._database.transaction() as connection:
            if connection.execute(remove).rowcount != 1:
                raise _alive(run_id)
            for table in (tasks, entries):
                connection.execute(table.delete().where(table.c.run_id == run_id))
            self.conversations.forget(connection, run_id)

    def close(self) -> None:
        """Release the runs still held, as `"interrupted"`, and disconnect until next used."""
        self._heartbeat.release_all("interrupted")
        self._database.close()

    def _read(self, connection: sql.Connection, run_id: str) -> list[dict[str, Any]]:
        # One statement, so that the length and the entries are of the same moment.
        rows = connection.execute(
            sql.select(runs.c.version, runs.c.length, entries.c.checksum, entries.c.body)
            .outerjoin_from(runs, entries, runs.c.run_id == entries.c.run_id)
            .where(runs.c.run_id == run_id)
            .order_by(entries.c.position)
        ).all()
        if not rows:
            raise self._unknown(run_id)
        schema.check_version(rows[0].version, schema.JOURNAL_VERSION, f"Run {run_id!r}")
        saved = [
            schema.read_entry(run_id, position, row.checksum, row.body)
            for position, row in enumerate(rows)
        ]
        if len(saved) != rows[0].length:
            raise schema.damaged(run_id, len(saved))
        return saved

    def _once_free(self, run_id: str) -> sql.ColumnElement[bool]:
        """Wait until the run is known to be free. Returns the condition that it still is."""
        _check_id(run_id)
        first = lease = self._lease(run_id)
        if lease.holder in held_here:
            raise RunError(f"Run {run_id!r} is still running in this process.")
        # Silence before we came counts, but clocks jump: some beats must be missed as we watch.
        least = min(_FEWEST_MISSED_BEATS * self._heartbeat.interval, self._stale_after)
        deadline = time.monotonic() + max(self._stale_after - max(first.silence, 0), least)
        while lease.holder is not None and time.monotonic() < deadline:
            time.sleep(self._heartbeat.interval / 4)
            lease = self._lease(run_id)
            if lease.holder is not None and lease.beats != first.beats:
                raise _alive(run_id)
        return sql.and_(runs.c.run_id == run_id, runs.c.beats == lease.beats)

    def _lease(self, run_id: str) -> Any:
        silence = (self._database.now - runs.c.last_beat).label("silence")
        query = sql.select(runs.c.version, runs.c.holder, runs.c.beats, silence)
        with self._database.transaction() as connection:
            lease = connection.execute(query.where(runs.c.run_id == run_id)).first()
        if lease is None:
            raise self._unknown(run_id)
        schema.check_version(lease.version, schema.JOURNAL_VERSION, f"Run {run_id!r}")
        return lease

    def _unknown(self, run_id: str) -> RunError:
        return RunError(
            f"There is no run {run_id!r} in {self._database.name}. "
            "`plan-and-execute runs --store ...` lists the runs."
        )


def _alive(run_id: str) -> RunError:
    return RunError(f"Run {run_id!r} is alive in another process. Wait for it, or stop it first.")


def _check_id(run_id: object) -> None:
    if not (
        isinstance(run_id, str) and run_id.isprintable() and 0 < len(run_id) <= schema.MAX_RUN_ID
    ):
        raise RunError(
            f"A run id is 1 to {schema.MAX_RUN_ID} printable characters, not {run_id!r:.80}."
        )


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
