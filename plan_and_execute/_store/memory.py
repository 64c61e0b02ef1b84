"""Runs kept in memory, for an agent that has no store."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from plan_and_execute._engine.phases import Phase
from plan_and_execute._engine.report import result_of
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.errors import RunError, check_is_run_id, thread_is_busy
from plan_and_execute._plan.result import RunResult
from plan_and_execute._runtime.journal import Hold, RunJournal
from plan_and_execute._store.deleting import rests_on

_MAX_REMEMBERED = 32


class MemoryRuns:
    """Paused runs and threads are kept while the agent lives. Of other runs, only a few are."""

    def __init__(self) -> None:
        self._journals: dict[str, RunJournal] = {}
        self._held: dict[Hold, str] = {}
        self._forgettable: dict[str, None] = {}
        self._threads: dict[str, dict[int, str]] = {}
        self._last_created = datetime.min.replace(tzinfo=UTC)
        self._lock = threading.RLock()  # a collected generator can release a run at any moment

    def create(self, settings: RunSettings, hold: Hold, turn: int = 1) -> RunJournal:
        """`turn` is the run's number in its thread, if it has one."""
        with self._lock:
            self._last_created = max(datetime.now(UTC), self._last_created + timedelta.resolution)
            journal = RunJournal(replace(settings, created_at=self._last_created))
            if settings.run_id in self._journals:
                raise RunError(
                    f"Run {settings.run_id!r} already exists. "
                    "Resume it, delete it, or choose another run_id."
                )
            if settings.thread_id is not None:
                if turn in (thread := self._threads.setdefault(settings.thread_id, {})):
                    raise thread_is_busy(settings.thread_id, thread[turn])
                thread[turn] = settings.run_id
            self._held[hold] = settings.run_id
            self._journals[settings.run_id] = journal
        return journal

    def claim(self, run_id: str, hold: Hold) -> RunJournal:
        with self._lock:
            journal = self._idle(run_id)
            self._held[hold] = run_id
            self._forgettable.pop(run_id, None)
        journal.mend()
        journal.catch_up(journal.late)
        return journal

    def release(self, hold: Hold, *, is_wanted: bool = True) -> None:
        """Let go of the held run, if it has one. One that completed is kept only if wanted."""
        with self._lock:
            if (run_id := self._held.get(hold)) in self._journals:
                journal = self._journals[run_id]
                journal.mend()
                is_lasting = journal.run.shown_pause or journal.run.settings.thread_id is not None
                is_wanted = is_wanted or journal.run.has_failed or bool(is_lasting)
                if journal.run.phase is Phase.ENDED and not is_wanted:
                    del self._journals[run_id]
                elif not is_lasting:
                    self._forgettable[run_id] = None
            self._held.pop(hold, None)
            if len(self._forgettable) > _MAX_REMEMBERED:
                self._forget(next(iter(self._forgettable)))

    def cancel(self, run_id: str) -> RunResult:
        """Its holder loses it at once, so that its thread can go on."""
        with self._lock:
            journal = self._find(run_id)
        journal.cancel()
        with journal.lock:
            result = result_of(journal.run)
        if journal.run.is_cancelled:
            with self._lock:
                self._held = {hold: held for hold, held in self._held.items() if held != run_id}
                self._held[own := Hold()] = run_id
                self.release(own)  # from now on it is kept as a failed run is
        return result

    def read(self, run_id: str) -> RunResult:
        with self._lock:
            journal, is_live = self._find(run_id), run_id in self._held.values()
        with journal.lock:
            return result_of(journal.run, is_live=is_live)

    def has(self, run_id: str) -> bool:
        return run_id in self._journals

    def newest(
        self, status: str | None, thread_id: str | None, before: datetime | None
    ) -> Iterator[RunResult]:
        """The runs of a thread, or all. Those that cannot have `status` may be left out."""
        for run_id, journal in reversed(self._journals.copy().items()):
            settings = journal.run.settings
            is_later = before and settings.created_at and settings.created_at >= before
            if thread_id in (None, settings.thread_id) and not is_later:
                with suppress(RunError):  # it has been forgotten meanwhile
                    yield self.read(run_id)

    def last_turn(self, thread_id: str) -> tuple[int, RunResult | None]:
        """The number and the result of a thread's last run. Raises `RunError` if it is running."""
        with self._lock:
            turn, run_id = max(self._threads.get(thread_id, {}).items(), default=(0, None))
            if run_id in self._held.values():
                raise thread_is_busy(thread_id, run_id)
            return turn, None if run_id is None else self.read(run_id)

    def delete(self, run_id: str) -> None:
        with self._lock:
            held = [
                (journal.run, turn)
                for journal in reversed(self._journals.copy().values())
                for turn in journal.run.settings.held
                if turn.run_id == run_id and (turn.done or not turn.is_deleted)
            ]
            is_needed = any(rests_on(run, turn) for run, turn in held)
            self._forget(run_id)
            for run, turn in () if is_needed else held:
                for kept in turn.steps:
                    run.outputs.pop(kept.step.id, None)
                    run.settings.earlier.pop(kept.step.id, None)
                for name, value in turn.inputs.items():
                    if run.settings.inputs.get(name) is value:
                        run.settings.inputs.pop(name, None)
            for _, turn in held:
                turn.delete(keeps_results=is_needed)

    def _forget(self, run_id: str) -> None:
        with self._lock:
            self._idle(run_id)
            self._forgettable.pop(run_id, None)
            if (thread_id := self._journals.pop(run_id).run.settings.thread_id) is not None:
                turns = self._threads[thread_id].items()
                self._threads[thread_id] = {n: other for n, other in turns if other != run_id}

    def _idle(self, run_id: str) -> RunJournal:
        if run_id in self._held.values():
            raise RunError(f"Run {run_id!r} is still running. Wait for it to pause or end.")
        return self._find(run_id)

    def _find(self, run_id: str) -> RunJournal:
        check_is_run_id(run_id)
        if run_id not in self._journals:
            raise RunError(
                f"This agent has no run {run_id!r}. Without a store, an agent keeps only its own "
                "runs, and forgets one once it completes, when there is nothing to resume or "
                'retry. Pass store="runs.db" to keep runs.'
            )
        return self._journals[run_id]
