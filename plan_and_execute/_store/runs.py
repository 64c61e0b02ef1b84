"""Runs kept in a store. Reading one folds its records, and schedules nothing.

A journal's first entry holds the settings. Each later one holds the records that were saved
together, and how `current_run().state` had changed by then.
"""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from plan_and_execute._engine.inputs import Input, JobFinished, PauseDecided
from plan_and_execute._engine.records import CallEnded, JobRecord, Record
from plan_and_execute._engine.report import result_of, status_of
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.state import RunState
from plan_and_execute._plan.errors import RunError, thread_is_busy
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import listed
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.journal import Hold, RunJournal
from plan_and_execute._runtime.modes import AbandonedError
from plan_and_execute._store import codec, version1
from plan_and_execute._store.deleting import rests_on
from plan_and_execute._store.records import (
    from_record,
    storable_outcome,
    storable_record,
    to_record,
)
from plan_and_execute._store.store import CANCELLED, Lease, Store
from plan_and_execute._store.user_state import LostStateError, StateChanges, decoded, with_changes

logger = logging.getLogger("plan_and_execute")

_MAX_LISTENED_TO = 32
_MAX_UNSAVED = 256
_MAX_PAUSED = 8


class Unsaved(NamedTuple):
    """What a run that can go on has only in the agent that last held it."""

    nonce: str = ""
    brought: Any = None
    state: dict[str, Any] | None = None


class StoredRuns:
    """The runs in a SQLite or PostgreSQL store. Every method may block."""

    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        self.store = Store(location, create=create)
        self._releasing: dict[str, Future[None]] = {}
        self._late: dict[str, list[CallEnded]] = {}
        self._unsaved: dict[str, Unsaved] = {}
        self._paused: dict[str, StoredJournal] = {}

    def create(self, settings: RunSettings, hold: Hold, turn: int = 1) -> RunJournal:
        """`turn` is the run's number in its thread, if it has one."""
        try:
            first, also = self.store.conversations.first_entry(settings, turn)
        except codec.UnstorableError as error:
            raise RunError(
                f"The run's inputs, history, plan or earlier turns cannot be saved. {error}"
            ) from None
        with _unless_released(hold):
            hold.lease = self.store.create(settings.run_id, settings.task, first, also)
            return self._held(hold, StoredJournal(self._dated(settings), hold.lease, Unsaved()))

    def claim(self, run_id: str, hold: Hold) -> RunJournal:
        with _unless_released(hold):
            known = self._paused.pop(run_id, None) if isinstance(run_id, str) else None
            hold.lease = self.store.claim(run_id, known.lease if known else None)
            if known is not None and not hold.lease.entries:
                return self._held(hold, known)
            settings = self._dated(self.store.conversations.settings_of(hold.lease.entries[0]))
            unsaved = self._unsaved.get(run_id, Unsaved())
            unsaved = unsaved if unsaved.nonce == settings.nonce else Unsaved()
            journal = self._held(hold, StoredJournal(settings, hold.lease, unsaved))
            journal.catch_up(self._late.pop(run_id, []))
            return journal

    def _held(self, hold: Hold, journal: "StoredJournal") -> RunJournal:
        hold.journal, journal.lease = journal, hold.lease
        hold.lease.on_lost = partial(self._look_for_cancel, journal)
        return journal

    def cancel(self, run_id: str) -> RunResult:
        wait(filter(None, [self.released(run_id)]))
        run = self._cancelled(run_id)
        if run.is_cancelled:
            self._forget(run_id)
        return result_of(run)

    def _cancelled(self, run_id: str) -> RunState:
        """End a run from its saved records. Each call is among them before it is made."""
        if (run := self.peek(run_id)).ending is not None:
            return run
        while True:
            self.store.take_away(run_id)
            entries = self.store.read(run_id)
            is_old = version1.is_version_1(entries)  # then every record is written, and whole
            settings = self._dated(self.store.conversations.settings_of(entries[0], lenient=True))
            journal = RunJournal(settings, _read_records(entries, lenient=not is_old))
            saved = 0 if is_old else len(journal.records)
            journal.late = list(self._late.get(run_id, ()))
            journal.cancel()
            entry = {"records": [*map(to_record, journal.records[saved:])]}
            if self.store.append_unheld(run_id, len(entries), entry, _listed_as(journal.run)):
                return journal.run

    def _look_for_cancel(self, journal: "StoredJournal") -> None:
        """Its lease is gone. If a cancellation took it, see that through: it may be half done."""
        run_id = journal.lease.run_id
        with suppress(RunError):  # the lost lease is then what is reported
            if not journal.run.is_cancelled:
                is_begun = any(run.status == CANCELLED for run in self.store.runs(run_id))
                journal.take_over_if_cancelled(
                    self._cancelled(run_id) if is_begun else self.peek(run_id)
                )

    def release(self, hold: Hold) -> None:
        """Save what is left of the held run, if there is one, and give up its lease."""
        with hold.lock:
            hold.is_released, status = True, "interrupted"
            try:
                if (journal := hold.journal) is not None:
                    journal.mend()
                    if journal.run.running:  # a call may yet end
                        _remember(self._late, journal, journal.late, _MAX_LISTENED_TO)
                    try:
                        journal.save()
                    except RunError:
                        if not journal.run.is_cancelled:
                            raise
                    finally:
                        self._keep_unsaved(journal)
                    if journal.run.ending is not None or journal.run.shown_pause is not None:
                        status = _listed_as(journal.run)
            finally:
                _give_up(hold.lease, status)
                if status == "paused":
                    self._keep_paused(hold.journal)
                hold.journal = hold.lease = None

    def release_soon(self, hold: Hold) -> Future[None]:
        """`release` on another thread, once any `create` or `claim` under way has ended."""
        done = self._releasing[hold.run_id] = threads.submit(lambda: self.release(hold))
        done.add_done_callback(lambda _: self._releasing.pop(hold.run_id, None))
        return done

    def released(self, run_id: str) -> Future[None] | None:
        """If this process is letting go of the run: what to wait for before taking it again."""
        return self._releasing.get(run_id) if isinstance(run_id, str) else None

    def read(self, run_id: str) -> RunResult:
        # Asked before and after, since it may end or be resumed in between.
        was_live, run = self._is_live(run_id), self.peek(run_id)
        is_settled = run.ending is not None or run.shown_pause is not None
        return result_of(run, is_live=not is_settled and (was_live or self._is_live(run_id)))

    def has(self, run_id: str) -> bool:
        return bool(self.store.runs(run_id))

    def newest(
        self, status: str | None, thread_id: str | None, before: datetime | None
    ) -> Iterator[RunResult]:
        """The runs of a thread, or all. Those that cannot have `status` may be left out."""
        for run_id in self.store.run_ids(status, thread_id, before):
            try:
                yield self.read(run_id)
            except RunError as error:
                if self.has(run_id):  # which raises if the fault is the whole store's
                    logger.warning("A run is left out of the list. %s", error)

    def _is_live(self, run_id: str) -> bool:
        return any(run.status == "running" for run in self.store.runs(run_id))

    def last_turn(self, thread_id: str) -> tuple[int, RunResult | None]:
        """The number and the result of a thread's last run. Raises `RunError` if it is running."""
        turn, run_id = self.store.conversations.last_turn(thread_id)
        if run_id is None:
            return turn, None
        wait(filter(None, [self.released(run_id)]))
        if self._is_live(run_id):
            raise thread_is_busy(thread_id, run_id)
        try:
            return turn, self.read(run_id)
        except RunError:
            if self.store.conversations.last_turn(thread_id) == (turn, run_id):
                raise
        return self.last_turn(thread_id)  # that run has just been deleted

    def peek(self, run_id: str) -> RunState:
        """The run, for looking at only: it needs no lease, nor the user's classes."""
        entries = self.store.read(run_id)
        settings = self.store.conversations.settings_of(entries[0], lenient=True)
        return RunState(self._dated(settings), _read_records(entries, lenient=True))

    def _dated(self, settings: RunSettings) -> RunSettings:
        return replace(settings, created_at=self.store.created_at(settings.run_id))

    def delete(self, run_id: str) -> None:
        wait(filter(None, [self.released(run_id)]))
        holders = [
            holder
            for run in self.store.runs(run_id)
            for holder in self.store.conversations.holders(run_id, run.task)
        ]
        if later := [by for by, digest in holders if digest is None]:
            raise RunError(
                f"Run {run_id!r} was not deleted. An earlier release saved it, so it cannot be "
                f"erased from these later runs: {listed(later)}. Delete them first."
            )
        self.store.delete(run_id, keeps_results=any(self._needs(*holder) for holder in holders))
        self._forget(run_id)

    def _forget(self, run_id: str) -> None:
        for kept in (self._late, self._unsaved, self._paused):
            kept.pop(run_id, None)

    def _needs(self, run_id: str, digest: str | None) -> bool:
        run = self.peek(run_id)
        held = (turn for turn in run.settings.held if turn.digest == digest and not turn.is_deleted)
        return any(rests_on(run, turn) for turn in held)

    def _keep_unsaved(self, journal: RunJournal) -> None:
        assert isinstance(journal, StoredJournal)
        run, state = journal.run, journal.changes.unsaved
        self._unsaved.pop(run.settings.run_id, None)
        if (run.ending is None or run.has_failed) and (run.settings.brought or state):
            unsaved = Unsaved(run.settings.nonce, journal.brought, state)
            _remember(self._unsaved, journal, unsaved, _MAX_UNSAVED)

    def _keep_paused(self, journal: RunJournal | None) -> None:
        """Save the next resume from decoding the journal and replaying its code.

        Not if the caller could change it, through a new run's inputs or a result's tables, or if
        an earlier turn could be erased meanwhile.
        """
        assert isinstance(journal, StoredJournal)
        run = journal.run
        is_shared = not journal.was_read or any(map(is_table, run.outputs.values()))
        may_lose_turn = not all(turn.is_deleted for turn in run.settings.held)
        if not (is_shared or may_lose_turn or run.running or journal.obstacle):
            _remember(self._paused, journal, journal, _MAX_PAUSED)


def _remember(kept: dict[str, Any], journal: RunJournal, value: Any, most: int) -> None:
    """Keep the value under its run's id, and forget all but the newest `most`."""
    kept[journal.run.settings.run_id] = value
    for run_id in list(kept)[:-most]:
        kept.pop(run_id, None)


@contextmanager
def _unless_released(hold: Hold) -> Iterator[None]:
    with hold.lock:
        if hold.is_released:
            raise AbandonedError
        yield


def _listed_as(run: RunState) -> str:
    return CANCELLED if run.is_cancelled else status_of(run)


def _give_up(lease: Lease | None, status: str) -> None:
    try:
        if lease is not None:
            lease.release(status)
    except RunError as error:  # it lapses by itself, and the run's own news matters more
        logger.warning("%s", error)


def _read_records(entries: Sequence[dict[str, Any]], *, lenient: bool = False) -> list[Record]:
    if version1.is_version_1(entries):
        return version1.convert(entries, lenient=lenient)
    stored = (data for entry in entries[1:] for data in entry.get("records", ()))
    return [from_record(data, lenient=lenient) for data in stored]


class StoredJournal(RunJournal):
    """A journal that saves its records under a lease. Once a save has failed, every save does.

    A version 1 journal is converted as it is read. Its first save appends all the converted
    records, and readers then pass over the old entries.
    """

    def __init__(self, settings: RunSettings, lease: Lease, unsaved: Unsaved) -> None:
        super().__init__(settings, _read_records(lease.entries))
        state: dict[str, Any] = {}
        for entry in lease.entries[1:]:
            state = with_changes(state, entry)
        self.brought = unsaved.brought
        try:
            self.user_state = decoded(state, unsaved.state)
        except LostStateError as error:  # its result can still be had, and its work taken up
            self.obstacle = error
        self.changes = StateChanges(self.user_state)
        self.lease = lease
        self._read = len(self.records)
        self.was_read = bool(self.records)
        self._saved = 0 if version1.is_version_1(lease.entries) else self._read
        self._encoded: dict[int, tuple[Record, Any]] = {}
        self._saving = threading.Lock()
        self._failure: RunError | None = None

    def take_over_if_cancelled(self, saved: RunState) -> None:
        """The saved run then stands, in place of whatever this process had yet to save."""
        with self.lock:
            if saved.is_cancelled:
                self.run = saved
        self._stop_if_cancelled()

    def storable_input(self, given: Input) -> Input:
        if isinstance(given, JobFinished) and given.outcome.from_call is None:
            return replace(given, outcome=storable_outcome(given.outcome)[0])
        if isinstance(given, PauseDecided):
            try:
                return replace(given, decision=from_record(to_record(given.decision)))
            except codec.UnstorableError as error:
                raise RunError(f"The decision cannot be saved. {error}") from None
        return given

    def storable_record(self, record: JobRecord) -> JobRecord:
        record, data = storable_record(record, self.run.settings.stored_chars)
        self._encoded[id(record)] = record, data
        return record

    @property
    def has_unsaved(self) -> bool:
        return len(self.records) > max(self._saved, self._read)

    def save(self) -> None:
        with self._saving:
            if not self.has_unsaved:
                return
            if self._failure is not None:
                raise self._failure
            # Until it is known to have worked: after Ctrl-C in here, nothing may follow the gap.
            self._failure = RunError(f"Saving run {self.lease.run_id!r} was interrupted.")
            batch = self.records[self._saved :]
            try:
                entry = {"records": [*map(self._stored_form, batch)], **self.changes.since_last()}
                self.lease.append(entry)
            except RunError as error:
                self._failure = error
                raise
            self._saved += len(batch)
            self._failure = None

    def _stored_form(self, record: Record) -> Any:
        known = self._encoded.pop(id(record), None)
        return to_record(record) if known is None else known[1]
