"""The loop of a run inside a workflow. It adds only Temporal's own limits to the machine's rules.

Temporal's history is the journal. Replaying it gives a new machine the same inputs at the same
times, so nothing here may read a clock or do I/O except through `workflow`.
"""

import asyncio
from collections import deque
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, is_cancelled_exception

from plan_and_execute._engine import inputs
from plan_and_execute._engine.jobs import CacheJob, Failure, Job, Outcome, StepJob, TokenUsage
from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.pauses import checked_decision
from plan_and_execute._engine.phases import Phase
from plan_and_execute._engine.records import Record
from plan_and_execute._engine.report import pause_of
from plan_and_execute._engine.state import RunState, WaitingPause
from plan_and_execute._plan.errors import PlanAndExecuteError
from plan_and_execute._plan.result_parts import Pause
from plan_and_execute._store import codec
from plan_and_execute._store.records import from_record, to_record
from plan_and_execute._store.user_state import LostStateError, merged, with_changes
from plan_and_execute._store.version1 import Version1Machine, read_old
from plan_and_execute.events import Event, Paused
from plan_and_execute.temporal import _dispatch
from plan_and_execute.temporal._payloads import PAUSED, VERSION, error_record, pause_record

Task = asyncio.Task[Any]

_STOPPED = Failure("The run was stopped.", "final")
_CLASH = (
    "Parallel steps changed state[{!r}], and one change is lost. Give each step a key of its own, "
    "add to a list, or set max_concurrency=1."
)


@dataclass(slots=True)
class _SentJob:
    job: Job
    state: dict[str, Any]
    """`current_run().state` as the job has it, encoded."""
    entries_taken: int = 0


class WorkflowLoop:
    """Drives a run from its start to its end, however many days its pauses take.

    A run that version 1 began is replayed by version 1's rules. When it next has a job to start,
    it lets the old jobs finish, and goes on by today's.
    """

    def __init__(self, opened: dict[str, Any]) -> None:
        self.records: list[Record] = [*map(from_record, opened.get("records", ()))]
        settings = from_record(opened["settings"])
        created_at = settings.created_at or workflow.info().workflow_start_time  # a retry has it
        self.run = RunState(replace(settings, created_at=created_at), self.records)
        self.events: list[Event] = []
        self.is_watched: bool = opened["is_watched"]
        self.error: dict[str, str] | None = None
        """The first error that must be raised at the client."""
        self.decisions = self.signals = 0
        self._machine = Machine(self.run) if "version" in opened else Version1Machine(self.run)
        self._is_upgrading, self._upgrade_checks = False, count()
        self._settings = _dispatch.if_small(opened["settings"])
        self._has_on_pause: bool = opened["has_on_pause"]
        self._has_planner: bool = opened.get("has_planner", True)
        self.state: dict[str, Any] = from_record(opened.get("state", {}))
        """`current_run().state`. It stays encoded: only jobs look inside."""
        self._due: deque[Job] = deque()
        self._tasks: dict[Task, str] = {}
        self._jobs: dict[str, _SentJob] = {}
        self._asking: Task | None = None
        self._inbox: asyncio.Queue[Task | None] = asyncio.Queue()
        self._announced: WaitingPause | None = None
        self._paused_event: Paused | None = None
        self._last_job = "its start"
        self._is_stopping = self._is_memo_paused = False
        self._clock = workflow.time()

    def open(self) -> None:
        self._tell(inputs.RunOpened)

    def retry(self) -> None:
        self._tell(inputs.RetryAsked)

    async def drive(self) -> None:
        while True:
            self._start_work()
            is_idle = not (self._tasks or self._asking)
            self._set_paused_memo(self.run.shown_pause is not None and is_idle)
            if self.run.phase is Phase.ENDED:
                return
            task = await self._inbox.get()
            if task in self._tasks:
                self._on_job_done(task)
            elif task is not None and task is self._asking:
                self._on_decision(task)

    def checked(self, decision: Any, pause_id: str | None) -> Any:
        decision = from_record(decision)
        return checked_decision(self.run, decision, pause_id, has_planner=self._has_planner)

    def decide(self, decision: Any) -> None:
        self._stop_asking()
        self._tell(inputs.PauseDecided, decision)

    def abort(self, reason: str) -> None:
        """End the run, and cut off the jobs that are under way."""
        self._stop(reason)
        for task, key in self._tasks.items():
            if not isinstance(self._jobs[key].job, CacheJob):
                task.cancel()

    def take_entries(self, key: str, message: dict[str, Any]) -> None:
        """Apply what a job has written. A job that has been given up can write no more."""
        if (remote := self._jobs.get(key)) is None or not self._machine.is_running(key):
            return
        for entry in message.get("entries", [])[remote.entries_taken - message.get("first", 0) :]:
            remote.entries_taken += 1
            if "record" in entry:
                self.run.apply(record := from_record(entry["record"]))
                self.records.append(record)
            else:
                self._merge_state(remote, entry)

    def job_input(self, key: str) -> dict[str, Any] | None:
        """What a worker needs for a job that is under way, beside the run's settings."""
        if (remote := self._jobs.get(key)) is None:
            return None
        job, log = remote.job, self.run.log
        given = {
            "job": to_record(job),
            "state": remote.state,
            "spend": to_record(self.run.total_spend),
        }
        if isinstance(job, StepJob):
            work = job.step.id, job.item
            has_changes = log.changed_calls or log.changed_reads
            has_past = log.unsettled or log.unchecked or log.offers or has_changes
            may_be_shown = self.run.settings.rules and log.ever_shown
            has_own_past = any(log.of(work)) or log.outlooks[job.step.id] or may_be_shown
            is_counted = self.run.settings.call_limits
            given["needs_run"] = bool((job.has_effects and has_past) or has_own_past or is_counted)
            given["has_kept_replies"] = any(log.offers.replies.values())
            given["needs"] = self.run.needs
            given["room"] = _dispatch.room_left(self.signals)["bytes"]
            given["transcript"] = to_record(log.transcripts[work])
        return given

    @property
    def _is_version_1(self) -> bool:
        return isinstance(self._machine, Version1Machine)

    def _now(self) -> float:
        """The clock stands still unless a job is under way: a person's time is not the run's."""
        passed = workflow.time() - self._clock if self._tasks else 0
        return round(self.run.now + passed, 6)

    def _tell(self, kind: type[inputs.Input], *fields: Any) -> None:
        at, self._clock = self._now(), workflow.time()
        decided, commands = self._machine.handle(kind(at, *fields))
        self.records += decided
        for command in commands:
            if isinstance(command, Job):
                self._due.append(command)
            elif isinstance(command, Event):
                self.events.append(command)
            else:
                self._cancel(command.key)
        self._inbox.put_nowait(None)

    def _cancel(self, key: str) -> None:
        self._due = deque(job for job in self._due if job.key != key)
        for task in [task for task, running in self._tasks.items() if running == key]:
            task.cancel()

    def _stop(self, reason: str) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self._stop_asking()
            self._tell(inputs.RunAborted, reason)

    def _fail(self, error: dict[str, str]) -> None:
        self.error = self.error or error
        self.abort(error["message"])

    def _start_work(self) -> None:
        if self._is_version_1:
            self._upgrade_if_live()
        is_paused = self.run.shown_pause is not None
        why = _dispatch.history_limit_reached(self.decisions if is_paused else 0, self.signals)
        if why and (self._due or is_paused):
            self._stop(f"The run was stopped after {self._last_job}: {why}")
        while self._due:
            self._start_job(self._due.popleft())
        pause = self.run.shown_pause
        if pause is not self._announced and (shown := pause_of(self.run)) is not None:
            self._announced = pause
            self._add_pause_event(shown)
            if self._has_on_pause:
                self._asking = self._begin(_dispatch.ask(_dispatch.if_small(pause_record(shown))))

    def _add_pause_event(self, shown: Pause) -> None:
        """The last one loses its list. A thousand single decisions would keep a thousand lists."""
        if self._paused_event is not None:
            del self._paused_event.pause.calls[1:]
        self._paused_event = Paused(run_id=shown.run_id, at=self.run.now, pause=shown)
        self.events.append(self._paused_event)

    def _upgrade_if_live(self) -> None:
        # `patched` is false while old history is replayed, and remembers its answer for each id.
        if self._due and not self._is_upgrading:
            self._is_upgrading = workflow.patched(f"version-2-at-{next(self._upgrade_checks)}")
        if self._is_upgrading:
            unstarted, self._due = tuple(job.key for job in self._due), deque()
            self.records += self._machine.handle(inputs.RunSuspended(self.run.now, unstarted))[0]
            if not self._tasks:
                self._machine = Machine(self.run)
                self.open()

    def _start_job(self, job: Job) -> None:
        if self._is_stopping and not isinstance(job, CacheJob):
            self._tell(inputs.JobFinished, job.key, Outcome(failure=_STOPPED))
            return
        self._jobs[job.key] = _SentJob(job, self.state)
        self._tasks[self._begin(_dispatch.do_job(job, self._payload(job)))] = job.key

    def _payload(self, job: Job) -> dict[str, Any]:
        if self._is_version_1:
            return {}
        return {
            "version": VERSION,
            "input": _dispatch.if_small(self.job_input(job.key)),
            "settings": self._settings,
            "is_watched": self.is_watched,
        }

    def _begin(self, work: Coroutine[Any, Any, Any]) -> Task:
        task = asyncio.create_task(work)
        task.add_done_callback(self._inbox.put_nowait)
        return task

    def _on_job_done(self, task: Task) -> None:
        key, reply = self._tasks[task], self._reply(task)
        self._last_job = key.rpartition(" #")[0]
        self.take_entries(key, reply)
        if "error" in reply:
            self._fail(reply["error"])
        self._merge_state(self._jobs[key], reply)
        for event in codec.decode(reply.get("events", [])):
            self.events.append(event.model_copy(update={"at": self._now()}))
        is_cancelled = self.run.stop_reason == inputs.CANCELLED and self.run.settings.edition > 2
        if is_cancelled and not isinstance(self._jobs[key].job, StepJob | CacheJob):
            # A summary or a review that ended before its worker heard would complete the run.
            spend = from_record(reply["outcome"]).spend if "outcome" in reply else TokenUsage()
            stopped = Outcome(failure=Failure(inputs.CANCELLED, "final"), spend=spend)
            self._tell(inputs.JobFinished, key, stopped)
        elif "unstarted" in reply:
            self._is_upgrading = True
            self._tell(inputs.RunSuspended, (key,))
        elif "outcome" in reply:
            read = read_old if self._is_version_1 else from_record
            self._tell(inputs.JobFinished, key, read(reply["outcome"]))
        else:
            self._tell(inputs.JobFinished, key, Outcome(failure=_STOPPED))
        del self._tasks[task], self._jobs[key]

    def _merge_state(self, remote: _SentJob, changes: dict[str, Any]) -> None:
        given, remote.state = remote.state, with_changes(remote.state, changes)
        changed = [*changes.get("state", ()), *changes.get("patches", ())]
        whole = {name: remote.state[name] for name in changed}
        for name in changed if self.run.settings.edition > 2 else ():
            try:
                whole[name] = merged(given.get(name), whole[name], self.state.get(name))
            except LostStateError:
                self._stop(_CLASH.format(name))
        self.state = with_changes(self.state, {"state": whole, "unset": changes.get("unset", ())})

    def _reply(self, task: Task) -> Any:
        if task.cancelled():
            return {}
        try:
            return task.result()
        except ActivityError as error:
            if is_cancelled_exception(error):
                return {}
            failure = replace(_dispatch.LOST, kind="final") if self._is_stopping else _dispatch.LOST
            return {"outcome": to_record(Outcome(failure=failure))}

    def _on_decision(self, task: Task) -> None:
        self._asking, reply = None, task.result()
        if "error" in reply:
            self._fail(reply["error"])
        elif reply["decision"] is not None:
            try:
                decision = self.checked(reply["decision"], None)
            except PlanAndExecuteError as error:
                self._fail(error_record(error))
            else:
                self.decide(decision)

    def _stop_asking(self) -> None:
        if self._asking is not None:
            self._asking.cancel()
            self._asking = None

    def _set_paused_memo(self, is_paused: bool) -> None:
        """The memo is how a waiting client, and Temporal's own UI, learn of a pause."""
        if is_paused != self._is_memo_paused:
            self._is_memo_paused = is_paused
            workflow.upsert_memo({PAUSED: is_paused})
