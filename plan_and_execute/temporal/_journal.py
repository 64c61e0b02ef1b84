"""A job's way to its run's journal, which on Temporal is the workflow's history.

What a job writes goes to the workflow as numbered entries: by signal when it must be durable, and
otherwise with the job's reply. The workflow takes each entry once.
"""

import asyncio
import threading
import time
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.service import RPCError

from plan_and_execute._core.values import is_large
from plan_and_execute._engine.call_log import CallLog
from plan_and_execute._engine.calls import Ask, Reuse, Skipped, Take, Verdict, judge
from plan_and_execute._engine.jobs import Failure, LaterItem, StepJob, ToolResult
from plan_and_execute._engine.records import CallAnswered, CallEnded, CallStarted, JobRecord
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.modes import AbandonedError, Mode
from plan_and_execute._runtime.storage.records import from_record, to_record
from plan_and_execute._runtime.storage.storable import as_text_only, storable_record
from plan_and_execute._runtime.storage.user_state import StateChanges
from plan_and_execute.temporal import _payloads
from plan_and_execute.temporal._payloads import pack, size, too_large
from plan_and_execute.temporal._queries import Handle, read

T = TypeVar("T")

_MAX_ENTRY_BYTES = _payloads.MAX_PAYLOAD_BYTES - 2000
_MAX_READ_BYTES = 50_000
"""Of a read's value inside an agent step, where only its text is needed to go on."""
_TRUSTED_SECONDS = 5
"""After the server has said that the job is still ours, for how long a read takes its word."""


class ActivityJournal(JobJournal):
    """The journal of one step's job. It is made on the worker's event loop, and used off it.

    A verdict needs the run's calls. If none outside this job can bear on it, the job's own log
    serves; otherwise the workflow is asked, which adds nothing to its history.
    """

    def __init__(
        self,
        handle: Handle,
        settings: RunSettings,
        job: StepJob,
        job_input: dict[str, Any],
        changes: StateChanges,
    ) -> None:
        super().__init__((job.step.id, job.item))
        self.is_lost = False
        """The server has given the job up, or cannot be reached."""
        self._handle, self._settings, self._job, self._changes = handle, settings, job, changes
        self._loop = asyncio.get_running_loop()
        self._activity = activity.client().get_async_activity_handle(
            task_token=activity.info().task_token
        )
        self._own_log: CallLog | None = None if job_input["needs_run"] else CallLog()
        self.transcript = from_record(job_input["transcript"])
        if self._own_log is not None:
            self._own_log.transcripts[self.work] = self.transcript
        self._entries: list[dict[str, Any]] = []
        self._sent = 0
        self._sending = threading.Lock()
        waited = time.time() - activity.info().started_time.timestamp()  # it may have been frozen
        self._confirmed_at = time.monotonic() - max(waited, 0)
        self._reads: set[tuple[str, int]] = set()
        self._latest: dict[str, ToolResult] = {}
        self._is_agent_step = job.step.tool is None and job.step.code is None
        self._is_closed = False

    def judge(self, call: CallStarted) -> Verdict | Take:
        if self._own_log is not None:
            if not isinstance(verdict := judge(call, self._settings, self._own_log), Ask):
                return verdict
            self._own_log = None  # a pause about another call needs its number in the whole run
        self._wait_for(self.send())
        small = {name: value for name, value in call.args.items() if not is_large(value)}
        _, asked = storable_record(
            replace(call, args=small), self._settings.limits.max_context_chars
        )
        answer: Verdict | Take = from_record(self._wait_for(read(self._handle, "verdict", asked)))
        verdict = answer.then if isinstance(answer, Take) else answer
        if isinstance(verdict, Reuse | Skipped):
            self._latest[call.key] = verdict.result
        return answer

    def later_items(self) -> list[LaterItem]:
        later: list[LaterItem] = from_record(
            self._wait_for(read(self._handle, "later items", self.work))
        )
        return later

    def write(self, record: JobRecord) -> None:
        most, max_chars = _MAX_ENTRY_BYTES, self._settings.limits.max_context_chars
        if isinstance(record, CallStarted) and record.is_read and self._is_agent_step:
            self._reads.add((record.key, record.slot))
        elif isinstance(record, CallEnded) and (record.key, record.slot) in self._reads:
            most = _MAX_READ_BYTES
        record, data = storable_record(record, max_chars)
        if size(packed := pack(data)) > most:
            why = f"It is {too_large(packed) or 'too large to keep in the history.'}"
            data = to_record(record := as_text_only(record, why, max_chars))
        with self.lock:
            if self._is_closed:
                raise AbandonedError
            self._entries.append({"record": data})
            if self._own_log is not None and record.work == self.work:
                self._own_log.apply(record)
            elif record.work == self.work:
                self._note_result(record)

    def _note_result(self, record: JobRecord) -> None:
        """With no log of its own, the job still reads its results back from its transcript."""
        if isinstance(record, CallEnded):
            self._latest[record.key] = record.result
        elif isinstance(record, CallAnswered):
            latest = self._latest.pop(record.key, None)
            if (result := record.result or latest) is not None:
                self.transcript.results[record.key] = result

    async def save(self, mode: Mode, *, is_for_effect: bool = True) -> None:
        if is_for_effect or time.monotonic() - self._confirmed_at > _TRUSTED_SECONDS:
            await mode.call(self._save, None, is_for_effect)

    def _save(self, is_for_effect: bool) -> None:
        with self._sending:
            if is_for_effect:
                with self.lock:
                    self._entries += filter(None, [self._changes.since_last()])
                self._wait_for(self.send())
            # This fails if the job has timed out. If it does not, the signal came before that.
            self._wait_for(self._activity.heartbeat(_payloads.BEGUN))
            self._confirmed_at = time.monotonic()

    async def send(self) -> None:
        """Signal the entries that the workflow does not have yet."""
        while entries := self._entries[(first := self._sent) :]:
            while complaint := too_large(packed := pack(self._message(first, entries))):
                if len(entries) == 1:
                    raise FailureError(
                        Failure(
                            f"A model's reply, or the changes to state, are {complaint}", "final"
                        )
                    )
                entries = entries[: len(entries) // 2]
            await self._handle.signal(_payloads.WRITE, packed)
            self._sent = max(self._sent, first + len(entries))

    def close(self) -> None:
        """Take no more records. A job that was given up may still be running."""
        self._is_closed = True

    def unsent(self) -> dict[str, Any]:
        """The rest of the entries, for the job's reply."""
        return {"first": self._sent, "entries": self._entries[self._sent :]}

    def _message(self, first: int, entries: list[dict[str, Any]]) -> dict[str, Any]:
        return {"job": self._job.key, "first": first, "entries": entries}

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except (AsyncActivityCancelledError, RPCError):
            self.is_lost = True
            raise AbandonedError from None
