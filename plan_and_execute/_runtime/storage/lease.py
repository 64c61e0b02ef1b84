"""The lease on a stored run, and the heartbeat that shows that we still hold it."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sql

from plan_and_execute._core.errors import RunError
from plan_and_execute._runtime.storage import schema
from plan_and_execute._runtime.storage.connection import Database
from plan_and_execute._runtime.storage.schema import runs

logger = logging.getLogger(__name__)

_INSERT_ENTRIES = schema.entries.insert()

held_here: set[str] = set()
"""The leases of every store in this process."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=held_here.clear)


class Lease:
    """The right to add to one run. `Store.create` and `Store.claim` give one.

    Attributes:
        run_id: The run.
        entries: What the journal held when it was created or claimed.
    """

    def __init__(
        self, heartbeat: "Heartbeat", run_id: str, holder: str, entries: list[dict[str, Any]]
    ) -> None:
        self.run_id = run_id
        self.holder = holder
        self.entries = entries
        self._heartbeat = heartbeat
        self._database = heartbeat.database
        self._length = len(entries)
        self._lock = threading.Lock()
        self._ours = runs.update().where(runs.c.run_id == run_id, runs.c.holder == holder)
        self._extend = self._ours.where(runs.c.length == sql.bindparam("before")).values(
            version=schema.JOURNAL_VERSION,
            length=sql.bindparam("after"),
            updated=self._database.now,
            **heartbeat.beat,
        )
        heartbeat.add(self)

    def append(self, entries: Sequence[dict[str, Any]]) -> None:
        """Save all of the entries durably, or raise `RunError` and save none."""
        if not entries:
            return
        with self._lock:
            rows = [
                schema.entry_row(self.run_id, position, entry)
                for position, entry in enumerate(entries, self._length)
            ]
            lengths = {"before": self._length, "after": self._length + len(rows)}
            with self._database.transaction() as connection:
                if connection.execute(self._extend, lengths).rowcount != 1:
                    raise RunError(
                        f"This process no longer holds run {self.run_id!r}: it was released, "
                        "deleted, or taken over by another process. Nothing more was saved."
                    )
                connection.execute(_INSERT_ENTRIES, rows)
            self._length += len(rows)

    def release(self, status: str) -> None:
        """Give up the lease. Only the first call counts, and only if the lease is still ours.

        If this raises `RunError`, the heartbeat has stopped all the same, so the lease lapses.
        """
        with self._lock:
            if not self._heartbeat.remove(self):
                return
            with self._database.transaction() as connection:
                connection.execute(
                    self._ours.values(holder=None, status=status, updated=self._database.now)
                )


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
                held = {j.run_id: j.holder for j in self._leases if j.holder in held_here}
                if not held:
                    self._thread = None
                    return
            ours = runs.c.run_id.in_(held) & runs.c.holder.in_(held.values())
            try:
                with self.database.transaction() as connection:
                    connection.execute(runs.update().where(ours).values(self.beat))
            except RunError as error:  # the next append reports it, if it lasts
                logger.debug("A heartbeat was missed: %s", error)
