"""Saved runs: an append-only journal for each, and the lease of whoever is running it.

Whoever runs a run holds its lease, and counts up `beats` while alive. Someone who wants a held
run watches that count: if it moves they are refused, and if it stays still they take the lease.
Every write names its lease, so a process that was only frozen cannot write once it wakes.
Cancelling a run takes its lease away in the same way, without waiting.
"""

import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError

from plan_and_execute._plan.errors import RunError, check_is_run_id
from plan_and_execute._runtime.threads import submit
from plan_and_execute._store.conversations import Conversations
from plan_and_execute._store.database import (
    JOURNAL_VERSION,
    MAX_RUN_ID,
    Database,
    check_version,
    damaged,
    entries,
    entry_row,
    open_database,
    read_entry,
    runs,
    tasks,
    threads,
)

logger = logging.getLogger(__name__)

CANCELLED = "cancelled"
_INSERT_ENTRY = entries.insert()
_STAMP = sql.select(runs.c.created, runs.c.updated, runs.c.length).where(
    runs.c.run_id == sql.bindparam("run")
)
# In microseconds since 1970. A database's clock ties, and a page that ended among equal times
# would lose the rest. So the run's number takes the place of the digits below a millisecond.
_CREATED = (
    sql.cast(sql.func.round(runs.c.created * 1000), sql.BigInteger) * 1000 + tasks.c.number % 1000
)
_IDS = sql.select(_CREATED.label("created"), runs.c.run_id).join_from(
    runs, tasks, runs.c.run_id == tasks.c.run_id
)
_CREATED_OF = _IDS.where(runs.c.run_id == sql.bindparam("run"))
_EPOCH = datetime.fromtimestamp(0, UTC)
_FEWEST_MISSED_BEATS = 4
_IDS_AT_ONCE = 200

held_here: set[str] = set()
"""The leases of every store in this process."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=held_here.clear)


class Lease:
    """The right to add to one run. `Store.create` and `Store.claim` give one.

    Attributes:
        run_id: The run.
        entries: What the journal held when it was created or claimed, unless that was known.
        stamp: Once it is released at a pause: what changes when anyone else goes on.
        on_lost: Is called, on any thread, whenever the lease is found to have been taken.
    """

    def __init__(
        self,
        heartbeat: "Heartbeat",
        run_id: str,
        holder: str,
        entries: list[dict[str, Any]],
        length: int,
    ) -> None:
        self.run_id = run_id
        self.holder = holder
        self.entries = entries
        self._heartbeat = heartbeat
        self._database = heartbeat.database
        self.stamp: Any = None
        self.on_lost: Callable[[], None] = lambda: None
        self._length = length
        self._lock = threading.Lock()
        self._ours = runs.update().where(runs.c.run_id == run_id, runs.c.holder == holder)
        self._extend = self._ours.where(runs.c.length == sql.bindparam("before")).values(
            version=JOURNAL_VERSION,
            length=sql.bindparam("after"),
            updated=self._database.now,
            **heartbeat.beat,
        )
        heartbeat.add(self)

    def append(self, entry: dict[str, Any]) -> None:
        """Save the entry durably, or raise `RunError`."""
        with self._lock:
            row = entry_row(self.run_id, self._length, entry)
            lengths = {"before": self._length, "after": self._length + 1}
            with self._database.transaction() as connection:
                if is_ours := connection.execute(self._extend, lengths).rowcount == 1:
                    connection.execute(_INSERT_ENTRY, row)
            self._length += is_ours
        self._raise_unless(is_ours)

    def check(self) -> None:
        """Raise `RunError` unless the lease is still ours."""
        query = sql.select(runs.c.holder).where(runs.c.run_id == self.run_id)
        with self._database.transaction() as connection:
            holder = connection.scalar(query)
        self._raise_unless(holder == self.holder)

    def _raise_unless(self, is_ours: bool) -> None:
        if not is_ours:
            self.on_lost()
            raise RunError(
                f"This process no longer holds run {self.run_id!r}: it was released, "
                "deleted, or taken over by another process. Nothing more was saved."
            )

    def release(self, status: str) -> None:
        """Give up the lease. Only the first call counts, and only if the lease is still ours.

        If this raises `RunError`, the heartbeat has stopped all the same, so the lease lapses.
        """
        with self._lock:
            if not self._heartbeat.remove(self):
                return
            with self._database.transaction() as connection:
                free = self._ours.values(holder=None, status=status, updated=self._database.now)
                if (was_ours := connection.execute(free).rowcount == 1) and status == "paused":
                    self.stamp = connection.execute(_STAMP, {"run": self.run_id}).one()
        if not was_ours:
            self.on_lost()


class Heartbeat:
    """One thread that renews all of a store's leases, and ends when there are none."""

    def __init__(self, database: Database, interval: float) -> None:
        self.database = database
        self.interval = interval
        self.beat = {"beats": runs.c.beats + 1, "last_beat": database.now}
        self._leases: set[Lease] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, lease: Lease) -> None:
        with self._lock:
            self._leases.add(lease)
            held_here.add(lease.holder)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(
                    target=self._run, name="plan-and-execute-heartbeat", daemon=True
                )
                self._thread.start()

    def remove(self, lease: Lease) -> bool:
        """Stop renewing a lease. False if that had been done already."""
        with self._lock:
            was_held = lease.holder in held_here
            self._leases.discard(lease)
            held_here.discard(lease.holder)
            return was_held

    def release_all(self, status: str) -> None:
        with self._lock:
            leases = list(self._leases)
        for lease in leases:
            with suppress(RunError):  # the lease then lapses by itself
                lease.release(status)

    def _run(self) -> None:
        while True:
            time.sleep(self.interval)
            with self._lock:
                held = {lease: lease.holder for lease in self._leases if lease.holder in held_here}
                if not held:
                    self._thread = None
                    return
            ids = [lease.run_id for lease in held]
            ours = runs.c.run_id.in_(ids) & runs.c.holder.in_(held.values())
            try:
                with self.database.transaction() as connection:
                    connection.execute(runs.update().where(ours).values(self.beat))
                    kept = set(connection.scalars(sql.select(runs.c.holder).where(ours)))
                for lease in (lease for lease in held if lease.holder not in kept):
                    submit(lease.on_lost)  # which may read a long journal
            except RunError as error:  # the next append reports it, if it lasts
                logger.debug("A heartbeat was missed: %s", error)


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
            version=JOURNAL_VERSION,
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
            connection.execute(entries.insert(), entry_row(run_id, 0, first_entry))
            if also is not None:
                also(connection)
        return Lease(self._heartbeat, run_id, holder, [first_entry], 1)

    def claim(self, run_id: str, last: Lease | None = None) -> Lease:
        """Hold a run that nobody alive is holding. After a crash, waits up to `stale_after`.

        If the run is just as the lease `last` left it, its entries are not read.
        """
        holder = uuid.uuid4().hex
        take = runs.update().where(self._once_free(run_id))
        take = take.values(holder=holder, status="running", **self._heartbeat.beat)
        with self._database.transaction() as connection:
            if connection.execute(take).rowcount != 1:
                raise _alive(run_id)
            stamp = connection.execute(_STAMP, {"run": run_id}).one()
            saved = [] if last and last.stamp == stamp else self._read(connection, run_id)
        return Lease(self._heartbeat, run_id, holder, saved, stamp.length)

    def take_away(self, run_id: str) -> None:
        """End the lease of whoever holds a run, alive or not, and mark it as being cancelled."""
        held = runs.update().where(runs.c.run_id == run_id, runs.c.holder.is_not(None))
        with self._database.transaction() as connection:
            connection.execute(held.values(holder=None, status=CANCELLED))

    def append_unheld(self, run_id: str, length: int, entry: dict[str, Any], status: str) -> bool:
        """Add an entry with no lease. False if the run is held, or is no longer of that length."""
        free = runs.update().where(
            runs.c.run_id == run_id, runs.c.holder.is_(None), runs.c.length == length
        )
        values = {"version": JOURNAL_VERSION, "length": length + 1, "updated": self._database.now}
        with self._database.transaction() as connection:
            if is_free := connection.execute(free.values(status=status, **values)).rowcount == 1:
                connection.execute(_INSERT_ENTRY, entry_row(run_id, length, entry))
        return is_free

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

    def created_at(self, run_id: str) -> datetime:
        """When the run began, to within a millisecond. No other run has the same time."""
        with self._database.transaction() as connection:
            created = connection.scalar(_CREATED_OF, {"run": run_id})
        if created is None:
            raise self._unknown(run_id)
        return _EPOCH + timedelta(microseconds=created)

    def run_ids(
        self, status: str | None, thread_id: str | None, before: datetime | None
    ) -> Iterator[str]:
        """The newest first, a page at a time. A run that was not let go of may have any status."""
        query = _IDS.order_by(_CREATED.desc())
        if before is not None:
            query = query.where((before - _EPOCH) // timedelta.resolution > _CREATED)
        if status is not None:
            query = query.where(runs.c.status.in_([status, "running", "interrupted", CANCELLED]))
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
            page = query.where(rows[-1].created > _CREATED)

    def delete(self, run_id: str, *, keeps_results: bool = False) -> None:
        """Remove a run that nobody alive is holding. Its turn may keep its inputs and results."""
        remove = runs.delete().where(self._once_free(run_id))
        with self._database.transaction() as connection:
            if connection.execute(remove).rowcount != 1:
                raise _alive(run_id)
            for table in (tasks, entries):
                connection.execute(table.delete().where(table.c.run_id == run_id))
            self.conversations.forget(connection, run_id, keeps_results)
        self._database.erase_log()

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
        check_version(rows[0].version, JOURNAL_VERSION, f"Run {run_id!r}")
        saved = [
            read_entry(run_id, position, row.checksum, row.body)
            for position, row in enumerate(rows)
        ]
        if len(saved) != rows[0].length:
            raise damaged(run_id, len(saved))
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
        check_version(lease.version, JOURNAL_VERSION, f"Run {run_id!r}")
        return lease

    def _unknown(self, run_id: str) -> RunError:
        return RunError(
            f"There is no run {run_id!r} in {self._database.name}. "
            "`plan-and-execute runs --store ...` lists the runs."
        )


def _alive(run_id: str) -> RunError:
    return RunError(f"Run {run_id!r} is alive in another process. Wait for it, or stop it first.")


def _check_id(run_id: str) -> None:
    check_is_run_id(run_id)
    if not (run_id.isprintable() and 0 < len(run_id) <= MAX_RUN_ID):
        raise RunError(f"A run id is 1 to {MAX_RUN_ID} printable characters, not {run_id!r:.80}.")


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
