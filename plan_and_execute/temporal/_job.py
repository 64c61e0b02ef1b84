"""One job on a worker, and the journal through which it reaches its workflow.

What a job writes goes to the workflow as numbered entries: by signal when it must be durable, and
otherwise with the job's reply. The workflow takes each entry once.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.common import RawValue
from temporalio.service import RPCError

from plan_and_execute._agent.job_attempt import JobAttempt
from plan_and_execute._agent.options import AgentOptions
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.calls import Ask, Reuse, Skipped, Take, Verdict, judge
from plan_and_execute._engine.jobs import (
    Ahead,
    Decision,
    Failure,
    Job,
    LaterItem,
    Outcome,
    StepJob,
    ToolResult,
)
from plan_and_execute._engine.ledger import Ledger
from plan_and_execute._engine.records import (
    CallAnswered,
    CallEnded,
    CallStarted,
    CodeEnded,
    DecisionTaken,
    JobRecord,
    ModelReplied,
    TryBegan,
)
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.resolving import is_large
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.callbacks import Span
from plan_and_execute._runtime.context import SharedRunData
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.modes import AbandonedError, Mode, run_blocking
from plan_and_execute._store import codec
from plan_and_execute._store.records import (
    as_text_only,
    failed,
    from_record,
    storable_outcome,
    storable_record,
    to_record,
)
from plan_and_execute._store.user_state import StateChanges, decoded
from plan_and_execute.events import Event
from plan_and_execute.temporal import _payloads
from plan_and_execute.temporal._dispatch import LOST, ROOMY_BYTES
from plan_and_execute.temporal._payloads import Handle, error_record, pack, read, size, too_large

T = TypeVar("T")

_MAX_ENTRY_BYTES = _payloads.MAX_PAYLOAD_BYTES - 2000
_MAX_READ_BYTES = 50_000
"""Of a read's value inside an agent step, where only its text is needed to go on."""
_TRUSTED_SECONDS = 5
"""After the server has said that the job is still ours, for how long a read takes its word."""
_BYTES_UNSEEN, _SIGNALS_UNSEEN = 1_000_000, 20
"""How much a job adds to the history before it asks what room is left."""
_EXCERPT_CHARS = 200
_SMALL_ENTRY_BYTES = 2000
_NO_ROOM = f"Temporal's history had no room for it. {_payloads.REMEDY}"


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
        self._own_log: Ledger | None = None if job_input["needs_run"] else Ledger()
        self.transcript = from_record(job_input["transcript"])
        if self._own_log is not None:
            self._own_log.transcripts[self.work] = self.transcript
        self._entries: list[dict[str, Any]] = []
        self._sent = 0
        self._sending = threading.Lock()
        waited = time.time() - activity.info().started_time.timestamp()  # it may have been frozen
        self._confirmed_at = time.monotonic() - max(waited, 0)
        self._reads: set[tuple[CallId, int]] = set()
        self._latest: dict[CallId, ToolResult] = {}
        self._listed: dict[CallId, Decision] = {}
        self._is_agent_step = job.step.kind == "agent"
        self._is_closed = False
        self._has_kept_replies: bool = job_input.get("has_kept_replies", False)
        self._needs: dict[str, bool] | None = job_input.get("needs")
        self._room: int = job_input.get("room", ROOMY_BYTES)
        self._bytes_unseen = self._signals_unseen = 0
        self.why_full: str | None = None
        """The history is near a limit, so the job makes no further call."""

    def judge(self, call: CallStarted) -> Verdict | Take:
        if self._own_log is not None:
            if not isinstance(verdict := judge(call, self._settings, self._own_log), Ask):
                return verdict
            self._own_log = None  # a pause about another call needs its number in the whole run
        small = {name: value for name, value in call.args.items() if not is_large(value)}
        _, asked = storable_record(replace(call, args=small), self._settings.stored_chars)
        answer: Verdict | Take = from_record(self._ask("verdict", asked))
        if isinstance(answer, Take) and answer.decision is not None:
            self._listed[answer.record.key] = answer.decision
        verdict = answer.then if isinstance(answer, Take) else answer
        if isinstance(verdict, Reuse | Skipped):
            self._latest[call.key] = verdict.result
        return answer

    def kept_reply(self, question: str) -> list[Any] | None:
        return from_record(self._ask("reply", question)) if self._has_kept_replies else None

    def is_needed(self, tool: str, has_read: bool) -> bool | None:
        is_known = self._needs is None or self._needs.get(tool)
        return True if is_known else self._ask("need", [tool, has_read])

    def later_items(self) -> list[LaterItem]:
        return list(from_record(self._wait_for(read(self._handle, "later items", self.work))))

    def write(self, record: JobRecord) -> None:
        most, max_chars = _MAX_ENTRY_BYTES, self._settings.stored_chars
        if isinstance(record, CallStarted) and record.is_read and self._is_agent_step:
            self._reads.add((record.key, record.slot))
        elif isinstance(record, CallEnded) and (record.key, record.slot) in self._reads:
            most = _MAX_READ_BYTES
        record, data = storable_record(record, max_chars)
        if size(packed := pack(data)) > most:
            why = f"It is {too_large(packed) or 'too large to keep in the history.'}"
            packed = pack(data := to_record(record := as_text_only(record, why, max_chars)))
        with self.lock:
            if self._is_closed:
                raise AbandonedError
            has_room = size(packed) <= max(self._room - self._bytes_unseen, _SMALL_ENTRY_BYTES)
            if not has_room and self._job.step.kind == "code":
                packed = pack(data := to_record(record := _as_excerpt(record)))
            self._bytes_unseen += size(packed)
            self._entries.append({"record": data})
            if isinstance(record, TryBegan):  # a reuse needs its source's number in the whole run
                self._own_log = None
            if self._own_log is not None and record.work == self.work:
                self._own_log.apply(record)
            elif record.work == self.work:
                self._note_in_transcript(record)

    def _note_in_transcript(self, record: JobRecord) -> None:
        """With no log of its own, the job still reads its records back from its transcript."""
        if isinstance(record, CallStarted) and not record.is_read:
            self.transcript.asked[record.key] = record.asked
        elif isinstance(record, ModelReplied) and record.key:
            self.transcript.results[record.key] = ToolResult(record.messages)
        elif isinstance(record, ModelReplied):
            self.transcript.replies.append(record.messages)
        elif isinstance(record, DecisionTaken) and record.key in self._listed:
            self.transcript.decisions[record.key] = self._listed.pop(record.key)
        elif isinstance(record, CallEnded):
            self._latest[record.key] = record.result
        elif isinstance(record, CodeEnded):
            self.transcript.ending = record.ending
        elif isinstance(record, CallAnswered):
            latest = self._latest.pop(record.key, None)
            if (result := record.result or latest) is not None:
                self.transcript.results[record.key] = result

    async def save(self, mode: Mode, *, is_for_effect: bool = True) -> None:
        is_due = self._bytes_unseen > _BYTES_UNSEEN or self._signals_unseen >= _SIGNALS_UNSEEN
        if is_due and not self._job.is_one_call:
            await mode.call(self._look_at_room, None)
        if self.why_full is not None:
            raise RunError(self.why_full)
        if is_for_effect or time.monotonic() - self._confirmed_at > _TRUSTED_SECONDS:
            await mode.call(self._save, None, is_for_effect)

    def _look_at_room(self) -> None:
        """The workflow checks only between jobs, and one job can fill a history."""
        with self._sending:
            seen = self._bytes_unseen
            room = self._ask("room")
            with self.lock:
                self._room, self._signals_unseen = room["bytes"], 0
                self._bytes_unseen -= seen
        if room["why_none"] is not None:
            self.why_full = f"The run was stopped: {room['why_none']}"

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
            place = {"job": self._job.key, "first": first}
            while complaint := too_large(packed := pack({**place, "entries": entries})):
                if len(entries) == 1:
                    why = f"A model's reply, or the changes to state, are {complaint}"
                    raise FailureError(Failure(why, "final"))
                entries = entries[: len(entries) // 2]
            await self._handle.signal(_payloads.WRITE, packed)
            self._signals_unseen += 1
            self._sent = max(self._sent, first + len(entries))

    def close(self) -> None:
        """Take no more records. A job that was given up may still be running."""
        self._is_closed = True

    def unsent(self) -> dict[str, Any]:
        """The rest of the entries, for the job's reply."""
        return {"first": self._sent, "entries": self._entries[self._sent :]}

    def _ask(self, topic: str, detail: Any = None) -> Any:
        """The workflow's answer, once it has all that this job has written."""
        self._wait_for(self.send())
        return self._wait_for(read(self._handle, topic, detail))

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except (AsyncActivityCancelledError, RPCError):
            self.is_lost = True
            raise AbandonedError from None


def _as_excerpt(record: JobRecord) -> JobRecord:
    """The running code has the values, and only a replay would miss them."""
    if isinstance(record, CallStarted):
        large = {name: to_text(value) for name, value in record.args.items() if is_large(value)}
        shown = {name: excerpt(text, _EXCERPT_CHARS) for name, text in large.items()}
        return replace(record, args=record.args | shown)
    is_result = isinstance(record, CallEnded | CallAnswered)
    return as_text_only(record, _NO_ROOM, _EXCERPT_CHARS) if is_result else record


class RemoteJob:
    """Does a job on this worker, and makes the reply that the workflow reads."""

    def __init__(self, agent: Any, handle: Handle, *, is_watched: bool) -> None:
        self._agent, self._handle, self._is_watched = agent, handle, is_watched
        self._remote = _RemoteRunData(handle)
        self._events: list[Event] = []
        self._journal: ActivityJournal | None = None

    async def carry_out(self, settings: Any, job_input: dict[str, Any]) -> RawValue:
        """The reply: the job's records, outcome, events and changes to `state`; or an error."""
        try:
            job: Job = from_record(job_input["job"])
            options = AgentOptions.of(self._agent)
            run = SharedRunData(
                from_record(settings),
                tools=options.toolbox.tools if options.toolbox else (),
                plan=lambda: from_record(self._remote.record("plan")),
                outputs=_RemoteOutputs(self._remote),
                state=decoded(job_input["state"]),
                spend=from_record(job_input["spend"]),
                response_format=self._agent.response_format,
                is_watched=self._is_watched,
                result=lambda: _payloads.result_from(self._remote.record("result under review")),
            )
            _check_fit(options, run.settings, job)
            changes = StateChanges(run.state)
            if isinstance(job, StepJob):
                self._journal = ActivityJournal(self._handle, run.settings, job, job_input, changes)
            outcome = await self._attempt(options, run, job)
            if self._journal is not None and self._journal.is_lost:
                outcome = failed(outcome, LOST)
            return await self._reply(outcome, changes.since_last())
        except Exception as error:
            reply = {"error": error_record(error)}
            whole = pack(reply | self._unsent())
            return pack(reply) if too_large(whole) else whole
        finally:
            self._remote.close()

    async def _attempt(self, options: AgentOptions, run: SharedRunData, job: Job) -> Outcome:
        span = await Span.root(Mode.BLOCKING, None, self._agent.get_name(), run.settings)
        attempt = JobAttempt(options, run, span, job, self._journal or JobJournal(), self._post)

        def work() -> Outcome:
            try:
                return run_blocking(attempt.run(Mode.BLOCKING))
            except asyncio.CancelledError:  # a tool's own
                return attempt.abandon("The call was cancelled.")
            except (KeyboardInterrupt, SystemExit) as error:  # asyncio would let it end the worker
                raise RunError(f"{job.key} raised {error!r}.") from None
            finally:
                run_blocking(span.end(Mode.BLOCKING, {}))

        working = asyncio.wrap_future(threads.submit(work))
        try:
            while not working.done() and (left := attempt.seconds_left()) != 0:
                await asyncio.wait([working], timeout=left)
            if self._journal is not None and (why_full := self._journal.why_full):
                has_outcome = working.done() and working.exception() is None
                outcome = working.result() if has_outcome else attempt.abandon()
                stopped = failed(outcome, Failure(why_full, "final"))
                return replace(stopped, may_be_running=outcome.may_be_running)
            return working.result() if working.done() else attempt.abandon()
        except asyncio.CancelledError:
            outcome, why = attempt.abandon("The run was stopped."), activity.cancellation_details()
            if why is not None and why.cancel_requested:
                return outcome
            return replace(outcome, failure=Failure("Its worker was shut down.", "lost"))
        finally:
            working.cancel()
            if self._journal is not None:
                self._journal.close()

    def _post(self, message: Event | Step) -> None:
        if not isinstance(message, Step):  # a draft is of no use once the plan is whole
            self._events.append(message)

    def _unsent(self) -> dict[str, Any]:
        return {} if self._journal is None else self._journal.unsent()

    async def _reply(self, outcome: Outcome, changes: dict[str, Any]) -> RawValue:
        """As much as fits in a payload. Records then go by signal, and events not at all."""
        reply = {"outcome": storable_outcome(outcome)[1], **changes}
        while too_large(pack(reply)) and (shorter := _with_shorter_list(outcome)):
            outcome, reply["outcome"] = storable_outcome(shorter)
        events = {"events": codec.encode(self._events[:])}
        if not too_large(whole := pack(reply | self._unsent() | events)):
            return whole
        if self._journal is not None:
            try:
                await self._journal.send()
            except FailureError as error:
                return pack({"outcome": storable_outcome(failed(outcome, error.failure))[1]})
        for fallback in (pack(reply | events), bare := pack(reply)):
            if not too_large(fallback):
                return fallback
        what = "result, with its changes to state," if changes else "result"
        failure = Failure(f"It ran, but its {what} is {too_large(bare)}", "final")
        return pack({"outcome": storable_outcome(failed(outcome, failure))[1]})


def _with_shorter_list(outcome: Outcome) -> Outcome | None:
    """The pause with half of the calls that it foresees. A later one lists the rest."""
    if (request := outcome.request) is None or request.ahead is None or not request.ahead.calls:
        return None
    half = request.ahead.calls[: len(request.ahead.calls) // 2]
    return replace(outcome, request=replace(request, ahead=Ahead(half)))


def _check_fit(options: AgentOptions, began: RunSettings, job: Job) -> None:
    """A deploy may have changed the agent. Only a change that bears on this job is refused."""
    steps = [job.step] if isinstance(job, StepJob) else []
    usable = {name for step in steps for name in began.usable_by(step)}
    confirm = tuple(name for name in options.confirm if name in usable)
    replace(options, confirm=confirm).check_can_resume(began, ())


class _RemoteRunData:
    """The parts of `current_run()` that grow with the run, read only if the job asks for them."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self._loop = handle, asyncio.get_running_loop()
        self._reads: dict[str, Future[Any]] = {}

    def record(self, topic: str) -> Any:
        """Blocks, so it is for the job's own threads."""
        if topic not in self._reads:
            reading = read(self._handle, topic)
            self._reads[topic] = asyncio.run_coroutine_threadsafe(reading, self._loop)
        return self._reads[topic].result()

    def close(self) -> None:
        for reading in list(self._reads.values()):
            reading.cancel()


class _RemoteOutputs(Mapping[int, Any]):
    """`current_run().outputs`, fetched when it is first looked at."""

    def __init__(self, remote: _RemoteRunData) -> None:
        self._outputs: Callable[[], dict[int, Any]] = cache(
            lambda: from_record(remote.record("outputs"))
        )

    def __getitem__(self, step_id: int) -> Any:
        return self._outputs()[step_id]

    def __iter__(self) -> Iterator[int]:
        return iter(self._outputs())

    def __len__(self) -> int:
        return len(self._outputs())
