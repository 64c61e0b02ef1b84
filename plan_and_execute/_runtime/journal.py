"""A run's records while this process holds the run, and each job's way to add to them."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from plan_and_execute._engine.calls import Run, Take, Verdict, judge
from plan_and_execute._engine.inputs import Input, RunCancelled
from plan_and_execute._engine.jobs import LaterItem, Transcript
from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.records import CallEnded, CallStarted, JobRecord, Record, WorkId
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.state import RunState
from plan_and_execute._engine.step_inputs import later_items
from plan_and_execute._runtime.modes import AbandonedError, Mode

T = TypeVar("T")


class RunJournal:
    """The records of one run, in memory, and the state that they fold into.

    The loop and the jobs add to it from their own threads. The records are the truth: if Ctrl-C
    lands while the state is being changed, `mend` folds them again. A store's journal is a
    subclass that also saves them.
    """

    def __init__(self, settings: RunSettings, records: Iterable[Record] = ()) -> None:
        self.records = list(records)
        self.run = RunState(settings, self.records)
        self.user_state: dict[str, Any] = {}
        """`current_run().state`."""
        self.brought: Any = None
        """The caller's values that are never saved, for as long as the run can go on."""
        self.obstacle: Exception | None = None
        """Why the run cannot go on in this process, if it cannot."""
        self.late: list[CallEnded] = []
        """How effects ended after their run was stopped, for whoever takes it up next."""
        self.on_cancel: Callable[[], None] | None = None
        """Stops the loop that is driving the run. It is called from any thread."""
        self.lock = threading.RLock()
        self.is_torn = False
        """The state may be ahead of the records, so nothing more can be added."""

    def commit(self, change: Callable[[], tuple[list[Record], T]]) -> T:
        """Keep all the records that `change` applies and returns, or none if it is interrupted."""
        with self.lock:
            self.is_torn = True
            records, rest = change()
            self.records += records
            self.is_torn = False
            return rest

    def append(self, record: Record) -> None:
        def apply() -> tuple[list[Record], None]:
            self.run.apply(record)
            return [record], None

        self.commit(apply)

    def mend(self) -> None:
        with self.lock:
            if self.is_torn:
                self.run = RunState(self.run.settings, self.records)
                self.is_torn = False

    def catch_up(self, late: list[CallEnded]) -> None:
        """Take the news of effects that are still thought to be running."""
        while late:
            record = late.pop(0)
            calls = self.run.log.at(record.work, record.key)[record.slot :]
            if calls and calls[0].status == "running" and not calls[0].start.is_read:
                self.append(record)

    def cancel(self) -> None:
        """End the run for good, from any thread, unless it has ended."""
        with self.lock:
            self.mend()
            self.catch_up(self.late)
            machine = Machine(self.run, is_watched=False)
            self.commit(lambda: machine.handle(RunCancelled(self.run.now)))
        self._stop_if_cancelled()

    def _stop_if_cancelled(self) -> None:
        if self.run.is_cancelled:
            self.brought = None
            if (stop := self.on_cancel) is not None:
                stop()

    def storable_input(self, given: Input) -> Input:
        """The input as it will read back. A store may have to turn a result into a failure."""
        return given

    def storable_record(self, record: JobRecord) -> JobRecord:
        """The record as it will read back, less any value that cannot be kept."""
        return record

    @property
    def has_unsaved(self) -> bool:
        return False

    def save(self) -> None:
        """Return once every record so far is durable. Raises `RunError` if the run is lost."""


@dataclass(eq=False)
class Hold:
    """One caller's hold on a run, from `create` or `claim` until `release`.

    The caller makes it first, and so can release the run even if Ctrl-C lands before it has the
    journal.
    """

    run_id: str = ""
    lease: Any = None
    journal: RunJournal | None = None
    is_released: bool = False
    lock: AbstractContextManager[Any] = field(default_factory=threading.RLock)


class JobJournal:
    """What one job can read and write of its run's journal.

    This base serves an executor that is called outside any run: it keeps and forbids nothing.
    """

    def __init__(self, work: WorkId = (0, None)) -> None:
        self.work = work
        self.lock: AbstractContextManager[Any] = threading.RLock()
        """Held from a verdict until it is written, so that no other job comes between."""
        self.transcript = Transcript()
        """What the step has done, in this job and in earlier ones."""

    def judge(self, call: CallStarted) -> Verdict | Take:
        return Run(call.slot)

    def kept_reply(self, question: str) -> list[Any] | None:
        """As in the ledger. It may block."""
        return None

    def is_needed(self, tool: str, has_read: bool) -> bool | None:
        """As in the run's state. It may block."""
        return True

    def later_items(self) -> list[LaterItem]:
        """The items of its step that wait behind this job's. It may block."""
        return []

    def write(self, record: JobRecord) -> None:
        """Add a record, without waiting. Raises `AbandonedError` if the job has been given up."""

    async def save(self, mode: Mode, *, is_for_effect: bool = True) -> None:
        """Wait until what was written is durable, and the run is known to be still ours.

        If no effect depends on it, a journal for which saving is costly may put it off.
        """


class SharedJobJournal(JobJournal):
    """For a job in the process that holds the run. With a `clock`, it times the job's calls."""

    def __init__(
        self,
        journal: RunJournal,
        work: WorkId,
        is_wanted: Callable[[], bool],
        clock: Callable[[], float] | None = None,
    ) -> None:
        self.work, self.lock = work, journal.lock
        self.transcript = journal.run.log.transcripts[work]
        self._journal, self._is_wanted, self._clock = journal, is_wanted, clock

    def judge(self, call: CallStarted) -> Verdict | Take:
        with self.lock:
            self._raise_if_given_up()
            return judge(call, self._journal.run.settings, self._journal.run.log)

    def kept_reply(self, question: str) -> list[Any] | None:
        with self.lock:
            return self._journal.run.log.kept_reply(question)

    def is_needed(self, tool: str, has_read: bool) -> bool | None:
        with self.lock:
            self._raise_if_given_up()
            return self._journal.run.is_needed(tool, has_read)

    def later_items(self) -> list[LaterItem]:
        with self.lock:
            self._raise_if_given_up()
            return later_items(self._journal.run, self.work)

    def write(self, record: JobRecord) -> None:
        record = self._journal.storable_record(record)
        with self.lock:
            if isinstance(record, CallEnded) and not self._is_wanted():
                self._journal.late.append(record)
            self._raise_if_given_up()
            self._journal.append(record)
            if self._clock is not None and isinstance(record, CallStarted | CallEnded):
                for call in self._journal.run.log.at(record.work, record.key)[record.slot :][:1]:
                    call.times += (self._clock(),)

    async def save(self, mode: Mode, *, is_for_effect: bool = True) -> None:
        if self._journal.has_unsaved:
            await mode.call(self._journal.save, None)

    def _raise_if_given_up(self) -> None:
        if self._journal.is_torn or not self._is_wanted():
            raise AbandonedError
