"""The third driver: a run's session inside a workflow. It adds only Temporal's own limits.

Temporal's history is the journal. Replaying it tells a new machine the same facts, at the same
times, so nothing here may read a clock or do I/O except through `workflow`.
"""

import asyncio
from collections import deque
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, is_cancelled_exception

from plan_and_execute._agent.executor import check_enforceable
from plan_and_execute._core.errors import PlanAndExecuteError
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.records import Pause
from plan_and_execute._engine.inputs import JobFinished, PauseDecided, RunAborted, RunOpened
from plan_and_execute._engine.jobs import CacheJob, Failure, Job, Outcome
from plan_and_execute._engine.machine import Machine
from plan_and_execute._runtime.storage import codec
from plan_and_execute._runtime.storage.records import from_record, to_record
from plan_and_execute.events import Event, Paused
from plan_and_execute.temporal import _dispatch
from plan_and_execute.temporal._payloads import PAUSED, error_record
from plan_and_execute.temporal._results import pause_record

Call = asyncio.Task[Any]

_LOST = Failure("Its worker was lost, so it may or may not have run.", "lost")
_STOPPED = Failure("The run was stopped.", "final")


class WorkflowLoop:
    def __init__(self, opened: dict[str, Any]) -> None:
        self.machine = Machine(from_record(opened["settings"]))
        self.events: list[Event] = []
        self.is_watched: bool = opened["is_watched"]
        self.error: dict[str, str] | None = None
        """The first error that must be raised at the client."""
        self.decisions = 0
        self._settings = _dispatch.if_small(opened["settings"])
        self._has_on_pause: bool = opened["has_on_pause"]
        self._state: dict[str, Any] = {}  # stays encoded: only jobs look inside
        self._states_given: dict[str, dict[str, Any]] = {}
        self._due: deque[Job] = deque()
        self._flights: dict[Call, Job] = {}
        self._asking: Call | None = None
        self._inbox: asyncio.Queue[Call | None] = asyncio.Queue()
        self._announced: Pause | None = None
        self._last_job = "its start"
        self._is_stopping = self._is_resting = False
        self._clock = workflow.time()

    async def drive(self) -> None:
        """Move the run to its end, however many days its pauses take."""
        self._tell(RunOpened)
        while True:
            self._start_work()
            self._rest(self.machine.pause is not None and not (self._flights or self._asking))
            if self.machine.is_finished:
                return
            call = await self._inbox.get()
            if call in self._flights:
                self._land(call)
            elif call is not None and call is self._asking:
                self._hear(call)

    def checked(self, decision: Any, pause_id: str | None) -> Any:
        decision = self.machine.check_decision(from_record(decision), pause_id)
        if isinstance(decision, Plan):
            check_enforceable(decision, self.machine.settings.can_scope_tools)
        return decision

    def decide(self, decision: Any) -> None:
        self._stop_asking()
        self._tell(PauseDecided, decision)

    def abort(self, reason: str) -> None:
        """End the run, and cut off the jobs that are under way."""
        self._stop(reason)
        for call, job in self._flights.items():
            if not isinstance(job, CacheJob):
                call.cancel()

    def order(self, key: str) -> dict[str, Any] | None:
        """What a worker needs for a job that is under way, beside the run's settings."""
        return next((self._order(job) for job in self._flights.values() if job.key == key), None)

    def _order(self, job: Job) -> dict[str, Any]:
        spend = to_record(self.machine.total_spend)
        return {"job": to_record(job), "state": self._states_given[job.key], "spend": spend}

    def _now(self) -> float:
        """The clock stands still unless a job is under way: a person's time is not the run's."""
        passed = workflow.time() - self._clock if self._flights else 0
        return round(self.machine.now + passed, 6)

    def _tell(
        self, fact: type[RunOpened | JobFinished | PauseDecided | RunAborted], *fields: Any
    ) -> None:
        at, self._clock = self._now(), workflow.time()
        for command in self.machine.handle(fact(at, *fields)):
            if isinstance(command, Job):
                self._due.append(command)
            elif isinstance(command, Event):  # no step starts early here, so none is dropped
                self.events.append(command)
        self._inbox.put_nowait(None)

    def _stop(self, reason: str) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self._stop_asking()
            self._tell(RunAborted, reason)

    def _fail(self, error: dict[str, str]) -> None:
        self.error = self.error or error
        self.abort(error["message"])

    def _start_work(self) -> None:
        is_paused = self.machine.pause is not None
        why = _dispatch.history_limit_reached(self.decisions if is_paused else 0)
        if why and (self._due or is_paused):
            self._stop(f"The run was stopped after {self._last_job}: {why}")
        while self._due:
            job = self._due.popleft()
            if self._is_stopping and not isinstance(job, CacheJob):
                self._tell(JobFinished, job.key, Outcome(failure=_STOPPED))
                continue
            self._states_given[job.key] = self._state
            order = _dispatch.if_small(self._order(job))
            ticket = {"order": order, "settings": self._settings, "is_watched": self.is_watched}
            self._flights[self._begin(_dispatch.do_job(job, ticket))] = job
        pause = self.machine.pause
        if pause is not None and pause is not self._announced:
            self._announced = pause
            self.events.append(Paused(run_id=pause.run_id, at=self.machine.now, pause=pause))
            if self._has_on_pause:
                self._asking = self._begin(_dispatch.ask(_dispatch.if_small(pause_record(pause))))

    def _begin(self, work: Coroutine[Any, Any, Any]) -> Call:
        call = asyncio.create_task(work)
        call.add_done_callback(self._inbox.put_nowait)
        return call

    def _land(self, call: Call) -> None:
        key = self._flights[call].key
        self._last_job = key.rpartition(" #")[0]
        reply = self._reply(call)
        if "error" in reply:
            self._fail(reply["error"])
        self._merge_state(reply, self._states_given.pop(key))
        for event in codec.decode(reply.get("events", [])):
            self.events.append(event.model_copy(update={"at": self._now()}))
        outcome = from_record(reply["outcome"]) if "outcome" in reply else Outcome(failure=_STOPPED)
        self._tell(JobFinished, key, outcome)
        del self._flights[call]

    def _merge_state(self, reply: Any, given: dict[str, Any]) -> None:
        changed, unset = reply.get("state", {}), reply.get("unset", ())
        for name in changed:
            if self._state.get(name) != given.get(name):
                workflow.logger.warning(
                    "Parallel jobs changed state[%r], and one change is lost. Give each job a "
                    "key of its own, or set max_concurrency=1.",
                    name,
                )
        merged = self._state | changed  # a new dict, since running jobs were given the old one
        self._state = {name: value for name, value in merged.items() if name not in unset}

    def _reply(self, call: Call) -> Any:
        if call.cancelled():
            return {}
        try:
            return call.result()
        except ActivityError as error:
            if is_cancelled_exception(error):
                return {}
            failure = replace(_LOST, kind="final") if self._is_stopping else _LOST
            return {"outcome": to_record(Outcome(failure=failure))}

    def _hear(self, call: Call) -> None:
        self._asking, reply = None, call.result()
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

    def _rest(self, is_resting: bool) -> None:
        """The memo is how a waiting client, and Temporal's own UI, learn of a pause."""
        if is_resting != self._is_resting:
            self._is_resting = is_resting
            workflow.upsert_memo({PAUSED: is_resting})
