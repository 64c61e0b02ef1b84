"""Reading runs of format version 1, which stored what the machine was told and not what it decided.

`Version1Machine` makes those decisions again, and writes them down as today's records. Its rules
and its words are those of commit 4818a7d, so they never change, and it shares none with the engine.
It only replays: a job that is really to be done is left to today's machine.
"""

import dataclasses
import heapq
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from plan_and_execute import events
from plan_and_execute._engine import inputs, records
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import CacheJob, Failure, Job, Outcome, PauseRequest, ToolResult
from plan_and_execute._engine.phases import Phase
from plan_and_execute._engine.state import RunState, StepState, WorkItem
from plan_and_execute._plan.arguments import fit_arguments, with_defaults
from plan_and_execute._plan.errors import PlanError, RunError
from plan_and_execute._plan.plan import Plan, repointed
from plan_and_execute._plan.references import split, waits_for
from plan_and_execute._plan.resolving import ReferenceResolver, from_json_text, is_list, shape
from plan_and_execute._plan.result_parts import Done
from plan_and_execute._plan.step import Step, step_label
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.fingerprints import PRINTS_WHOLE, digest, fingerprint
from plan_and_execute._plan.values.text import call_text, excerpt, to_json_data, to_text
from plan_and_execute._store.records import FORMS, form, from_record

_OLD_KEY = re.compile(r"(?P<place>[^/]*)/(?P<rest>[^/]*)(?:/\w+)?")
_MAY_BE_RUNNING = "It has effects and may still be running, so the run is not replanned."
_CONFIRM = CallId.parse("call 1/confirm")
_SEVERITY = {"limit": 2, "final": 1}
_ROLES = {Phase.PLANNING: "planner", Phase.SUMMARIZING: "summarizer", Phase.CACHING: "cache"}


@dataclass(frozen=True)
class _OldTranscript:
    replies: list[Any] = field(default_factory=list)
    results: dict[str, Any] = field(default_factory=dict)
    calls: int = 0


@dataclass(frozen=True, slots=True)
class _OldOutcome(Outcome):
    transcript: _OldTranscript | None = None
    effects: dict[str, Any] = field(default_factory=dict)
    """The results of an agent step's finished effects, by fingerprint."""


_FORMS = FORMS | {
    "opened": form(inputs.RunOpened, "at"),
    "finished": form(inputs.JobFinished, "at key outcome"),
    "decided": form(inputs.PauseDecided, "at decision"),
    "halted": form(inputs.RunSuspended, "at unstarted"),
    "transcript": form(_OldTranscript, "replies results calls"),
    "outcome": form(_OldOutcome, " ".join([*FORMS["outcome"].fields, "transcript", "effects"])),
}


def read_old(data: Any, *, lenient: bool = False) -> Any:
    """An input or an outcome, as version 1 stored it."""
    return from_record(data, lenient=lenient, forms=_FORMS)


def is_version_1(entries: Sequence[dict[str, Any]]) -> bool:
    return "fact" in entries[-1]


def convert(entries: Sequence[dict[str, Any]], *, lenient: bool = False) -> list[records.Record]:
    """The records of a version 1 journal."""
    machine = Version1Machine(RunState(from_record(entries[0], lenient=lenient)))
    converted = []
    for position, entry in enumerate(entries[1:], 1):
        decided, commands = machine.handle(read_old(entry["fact"], lenient=lenient))
        converted += decided
        if [job.key for job in commands if isinstance(job, Job)] != entry.get("starts", []):
            raise RunError(
                f"Run {machine.run.settings.run_id!r} does not replay as it was saved (entry "
                f"{position}), so going on could repeat a step. Open it with the version of "
                "your own classes that saved it."
            )
    return converted


@dataclass(frozen=True, kw_only=True, slots=True)
class OldJob(Job):
    """A job of version 1, with only what a replay needs of it."""

    redeliveries: int = 0
    """How often Temporal sent it again if no heartbeat showed that it had reached a worker."""


@dataclass(slots=True)
class _Notes:
    """What is known of a step or an item, beside what `RunState` holds."""

    args: dict[str, Any] | None = None
    is_confirmed: bool = False
    tried: int = 0
    calls_recorded: int = 0
    transcript: _OldTranscript = field(default_factory=_OldTranscript)
    """As far as it has been recorded."""


class Version1Machine:
    """Makes the decisions that version 1 made, from the same inputs. See `Machine.handle`."""

    def __init__(self, run: RunState) -> None:
        self.run, self._settings, self._limits = run, run.settings, run.settings.limits
        self._records: list[records.Record] = []
        self._commands: list[Job | events.Event] = []
        self._is_suspended, self._launched = False, 0
        # The phase's own job: its key while it runs, its tries so far, and the wait for the next.
        self._job_key: str | None = None
        self._tried, self._delay = 0, 0.0
        self._waits_for: dict[int, list[int]] = {}
        self._ready: list[WorkItem] = []
        self._jobs: dict[str, WorkItem] = {}
        self._notes: defaultdict[WorkItem, _Notes] = defaultdict(_Notes)
        # By version 1's fingerprints: the results of all effects, those of earlier plans' effects,
        # and the repeats that are to be made all the same.
        self._made: dict[str, Any] = {}
        self._earlier: dict[str, Any] = {}
        self._due: Counter[str] = Counter()
        # By today's: how often each effect was made, in all and before the newest plan.
        self._times_made: Counter[str] = Counter()
        self._times_earlier: Counter[str] = Counter()
        self._adopted = records.PlanAdopted(Plan())

    def handle(self, given: inputs.Input) -> tuple[list[records.Record], list[Job | events.Event]]:
        if given.at > self.run.now:
            self._record(records.TimePassed(given.at))
        match given:
            case inputs.RunOpened():
                self._is_suspended, self._job_key = False, None
                for key in list(self._jobs):
                    self._recover(self._jobs.pop(key), Outcome())
            case inputs.JobFinished() if given.key == self._job_key:
                self._on_own_job_finished(given.outcome)
            case inputs.JobFinished() if given.key in self._jobs:
                self._on_step_job_finished(self._jobs.pop(given.key), given.outcome)
            case inputs.PauseDecided() if self.run.phase is Phase.APPROVING:
                self._on_plan_decided(given.decision)
            case inputs.PauseDecided():
                self._on_step_decided(given.decision)
            case inputs.RunSuspended():
                self._is_suspended = True
                for work in [self._jobs.pop(key) for key in given.unstarted if key in self._jobs]:
                    self._record(records.JobEnded(*work.id, attempt="paused"))
                    heapq.heappush(self._ready, work)
            case inputs.RunAborted():
                self._record(records.StopRequested(given.reason))
        while not self._is_suspended and self._start_jobs():
            self._when_quiet()
        taken = self._records, self._commands
        self._records, self._commands = [], []
        return taken

    def is_running(self, job_key: str) -> bool:
        return job_key in self._jobs

    def _record(self, record: records.Record) -> None:
        self.run.apply(record)
        self._records.append(record)

    def _emit(self, event: type[events.Event], **fields: Any) -> None:
        """A client that watches a run across an upgrade counts its events, so none is left out."""
        self._commands.append(event(run_id=self._settings.run_id, at=self.run.now, **fields))

    # Jobs

    def _start_jobs(self) -> bool:
        """Start what can start. True if the run then waits for nothing, and has not ended."""
        run = self.run
        if run.phase in _ROLES and self._job_key is None:
            job = CacheJob(cache_key="", text=None) if run.phase is Phase.CACHING else OldJob()
            self._job_key = self._launch(job, _ROLES[run.phase], self._delay)
        if run.phase in (Phase.PLANNING, Phase.RUNNING) and not run.stop_reason:
            self._start_ready()
        is_waiting = self._jobs or self._job_key or (run.pauses and not run.stop_reason)
        return not is_waiting and run.phase is not Phase.ENDED

    def _launch(self, job: Job, name: str, delay: float) -> str:
        self._launched += 1
        self._commands.append(replace(job, key=(key := f"{name} #{self._launched}"), delay=delay))
        return key

    def _is_out_of_time(self, after: float = 0) -> bool:
        most = self._limits.run_timeout
        return most is not None and self.run.now + after >= most

    def _retry_delay(self, failure: Failure, tried: int, step: int | None = None) -> float | None:
        asked = failure.retry_after or 0
        is_spent = tried + failure.tries > self._limits.retries + 1
        dice = random.Random(f"{self._settings.run_id}/{step}/{self._launched}/{tried}")
        delay = asked + min(0.25 * 2.0 ** min(tried - 1, 16), 30.0) * dice.uniform(0.5, 1)
        if failure.kind != "transient" or is_spent or asked > 120 or self._is_out_of_time(delay):
            return None
        error = failure.message
        self._emit(events.Retrying, step_id=step, attempt=tried + 1, delay=delay, error=error)
        return delay

    def _on_own_job_finished(self, outcome: Outcome) -> None:
        phase, failure, self._job_key = self.run.phase, outcome.failure, None
        if phase is Phase.CACHING:
            self._record(records.CacheUpdated())
            return
        if outcome.spend.calls or outcome.spend.tokens:
            self._record(records.TokensUsed(_ROLES[phase], outcome.spend))
        if failure is not None:
            self._tried += failure.tries
            failure = replace(failure, kind="transient") if failure.kind == "lost" else failure
            if (delay := self._retry_delay(failure, self._tried)) is not None:
                self._delay = delay
                return
        self._tried, self._delay, asked = 0, 0, self.run.summary_request
        if phase is Phase.PLANNING and failure is None:
            self._on_planned(outcome)
        elif failure is None:
            answer, was_streamed = asked.answer or outcome.text or "", outcome.value is None
            self._end(answer, asked.error, outcome.value, was_streamed=was_streamed)
        elif phase is Phase.PLANNING:
            self._stop(f"Planning failed: {failure.message}")
        else:
            self._end(error=_joined(asked.error, f"The summary failed: {failure.message}"))

    # Plans

    @property
    def _reviews_each_step(self) -> bool:
        return self._settings.replan == "always" and self._settings.plan is None

    def _when_quiet(self) -> None:
        run = self.run
        if run.stop_reason:
            self._end(error=_joined(run.unrecovered, run.failures(), run.stop_reason))
        elif run.plan is None and self._settings.plan is not None:
            self._adopt(self._settings.plan)
        elif run.plan is None:
            self._record(records.PlanRequested())
        elif run.failures():
            self._after_failure()
        elif reached := run.with_status("running"):  # only a replan step runs with no job
            reason = f"The plan stopped here to be extended. {reached[0].step.description}"
            self._replan("replan step", reason.strip())
        elif self._reviews_each_step and run.unreviewed is not None:
            self._replan("review", "Review the rest of the plan in the light of these results.")
        else:
            self._answer(run.plan.answer)

    def _after_failure(self) -> None:
        run, most = self.run, self._limits.max_replans
        self._record(records.FailureChanged(run.failures()))
        self._forget_cached_plan()
        is_final = any(s.failure and s.failure.kind == "final" for s in run.current_steps)
        if is_final or self._settings.replan == "never" or self._settings.plan is not None:
            self._give_up()
        elif run.replans >= most:
            self._give_up(f"No replan is left (max_replans={most}).")
        else:
            self._replan("failure", "A step failed. Find another way to do the task.")

    def _replan(self, cause: records.Cause, reason: str, feedback: str | None = None) -> None:
        self._emit(events.Replanning, reason=self.run.unrecovered or reason)
        self._record(records.PlanRequested(cause, reason, feedback))

    def _on_planned(self, outcome: Outcome) -> None:
        run, plan, cause = self.run, outcome.value, self.run.plan_request.cause
        if run.plan is None and outcome.cache_entry is not None:
            self._record(records.CacheEntryChanged(*outcome.cache_entry))
        tried = run.failed_plans if cause == "failure" else [[s.step for s in run.current_steps]]
        is_same = cause != "task" and _work_of(plan.steps) in map(_work_of, tried)
        only_replans = cause != "failure" and plan.steps and all(s.replan for s in plan.steps)
        refuse = self._give_up if cause == "failure" else self._stop
        if cause == "task":
            self._adopt(plan)
        elif cause == "review" and (plan.fallback or is_same):
            self._record(records.PlanRejected())
        elif plan.fallback:
            refuse(f"The replan could not be used: {plan.fallback}")
        elif cause == "failure" and not plan.steps:
            self._give_up("The planner found no other way.", plan.answer)
        elif is_same or only_replans:
            refuse("The replan changed nothing.")
        else:
            self._adopt(plan)

    def _on_plan_decided(self, decision: Any) -> None:
        self._record(records.PlanDecided())
        if decision is True:
            self._clear_failure()
            return
        self._forget_cached_plan()
        if decision is False:
            self._stop("The user refused the plan.")
        elif isinstance(decision, Plan):
            self._adopt(decision, is_approved=True)
        else:
            self._replan("task", "Write the plan again, following the feedback.", decision)

    def _adopt(self, plan: Plan, *, is_approved: bool = False) -> None:
        run, size, most = self.run, len(plan.steps), self._limits.max_steps
        if (ran := len(run.with_status("completed", "failed", "running"))) + size > most:
            after = f" after the {ran} that have run" if ran else ""
            self._stop(f"The plan has {size} steps{after}, more than max_steps={most}.")
            return
        if not size and not (plan.answer or "").strip() and not run.outputs:
            self._stop("The plan is empty: it has no steps and no answer.")
            return
        for state in run.with_status("running"):
            text = "The planner has written the steps that follow."
            self._end_step(records.WorkEnded(state.step.id, text=text))
        self._carry_effects_over(plan)
        self._record(self._adopted)
        steps = [state.step.model_copy(update={"status": state.status}) for state in run]
        self._emit(events.PlanReady, plan=plan.model_copy(update={"steps": steps}))
        self._ready, self._waits_for = [], waits_for(plan.steps, self._settings.read_only)
        self._release()
        if self._settings.plan_only:
            self._end()
        elif self._settings.approve and not is_approved:
            self._record(records.ApprovalRequested())
        else:
            self._clear_failure()

    def _clear_failure(self) -> None:
        if self.run.unrecovered is not None:
            self._record(records.FailureChanged())

    def _forget_cached_plan(self) -> None:
        if (entry := self.run.cache_entry) is not None and entry.text is not None:
            self._record(records.CacheEntryChanged(entry.key))

    # The end

    def _answer(self, template: str | None) -> None:
        run = self.run
        try:
            answer, problem = _filled(template, run.resolver()), None
        except PlanError as error:
            answer, problem = None, f"The plan's answer does not fit the results. {error}"
            self._forget_cached_plan()
        if self._settings.structured or (answer is None and self._settings.has_summarizer):
            self._record(records.SummaryRequested(answer or ""))
        elif answer is None and problem is None:
            texts = [state.text or "" for state in run if state.step.id in run.outputs]
            self._end(texts[-1] if texts else "")
        else:
            self._end(answer or "", problem)

    def _give_up(self, why: str | None = None, template: str | None = None) -> None:
        if self.run.phase is Phase.PLANNING:
            self._record(records.PlanRejected())
        answer, error = None, _joined(self.run.unrecovered, why)
        with suppress(PlanError):
            answer = _filled(template, self.run.resolver())
        self._abandon(why or "An earlier step failed.")
        if answer is None and self.run.outputs and self._settings.has_summarizer:
            self._record(records.SummaryRequested(error=error))
        else:
            self._end(answer or "", error)

    def _stop(self, reason: str) -> None:
        if self.run.phase is Phase.PLANNING:
            self._record(records.PlanRejected())
        self._record(records.StopRequested(reason))

    def _end(
        self,
        answer: str = "",
        error: str | None = None,
        structured: Any = None,
        *,
        was_streamed: bool = False,
    ) -> None:
        if error is not None:
            self._abandon(self.run.stop_reason or error)
            self._forget_cached_plan()
        self._record(records.RunEnded(answer, error, structured))
        if answer and not was_streamed:
            self._emit(events.AnswerToken, text=answer)
        if self.run.cache_entry is not None:
            self._record(records.CacheUpdateRequested())

    def _abandon(self, reason: str) -> None:
        for state in self.run.with_status("running"):
            self._end_step(records.WorkEnded(state.step.id, failure=Failure(reason, "final")))
        for state in self.run.with_status("pending"):
            self._end_step(records.StepSkipped(state.step.id))

    # Steps

    def _release(self) -> None:
        """Queue the steps that wait no more, and skip those that would wait for ever."""
        for step_id, needed in list(self._waits_for.items()):
            statuses = {self.run.steps[each].status for each in needed}
            if statuses <= {"completed"}:
                del self._waits_for[step_id]
                heapq.heappush(self._ready, self.run.steps[step_id].work())
            elif statuses & {"failed", "skipped"}:
                del self._waits_for[step_id]
                self._end_step(records.StepSkipped(step_id))

    def _start_ready(self) -> None:
        run, held = self.run, []
        while self._ready and len(self._jobs) < self._settings.max_parallel_jobs:
            if self._is_out_of_time():
                reason = f"Timed out at run_timeout={self._limits.run_timeout} s."
                self._record(records.StopRequested(reason))
                break
            work = heapq.heappop(self._ready)
            has_turn = not self._reviews_each_step or run.unreviewed in (None, work.state.step.id)
            if run.phase is Phase.RUNNING and has_turn:
                try:
                    self._start(work)
                except PlanError as error:
                    self._end_work(work, failure=Failure(str(error)))
            else:
                held.append(work)
        for work in held:
            heapq.heappush(self._ready, work)

    def _start(self, work: WorkItem) -> None:
        state, step, notes = work.state, work.state.step, self._notes[work]
        if state.status == "pending":
            self._record(records.StepBegan(step.id))
            self._emit(events.StepStarted, step_id=step.id, description=step_label(step))
        if step.replan:
            return
        if step.for_each is not None and work.item is None:
            self._record(records.ItemsListed(step.id, items := self._items(step)))
            for item in range(len(items[:1] if self._settings.calls_effects(step) else items)):
                heapq.heappush(self._ready, state.work(item))
            if not items:
                self._end_work(work)
            return
        if step.tool is not None and notes.args is None:
            notes.args = self._arguments(step, self.run.resolver_for(work))
            call = self._old_fingerprint(step, notes.args) if self._earlier else ""
            if self._due[call] > 0:
                self._due[call] -= 1
            elif call in self._earlier:
                self._end_work(work, self._earlier[call])
                return
        if self._is_unconfirmed(work):
            message = f"Call {call_text(step.tool or '', notes.args or {})}?"
            request = PauseRequest("tool", message, _CONFIRM, step.tool, notes.args)
            self._record(records.PauseRaised(self._with_new_key(step, request), *work.id))
            return
        if step.tool is None or self._settings.custom_executor:
            _filled(step.description, self.run.resolver_for(work))  # a bad reference fails it
        self._launch_step(work)

    def _is_unconfirmed(self, work: WorkItem) -> bool:
        return work.state.step.tool in self._settings.confirm and not self._notes[work].is_confirmed

    def _items(self, step: Step) -> list[Any]:
        source = step.for_each.strip() if isinstance(step.for_each, str) else step.for_each
        items, most = from_json_text(self.run.resolver().resolve(source)), self._limits.max_items
        if not is_list(items):
            raise PlanError(f"for_each needs a list, but {source} is {shape(items)}.")
        if len(items) > most:
            raise PlanError(f"for_each has {len(items)} items, more than max_items={most}.")
        return list(items)

    def _arguments(self, step: Step, resolver: ReferenceResolver) -> dict[str, Any]:
        """It filled in a calculator's arguments as it did any tool's."""
        args = resolver.arguments(step.args, ToolSpec(""))
        return fit_arguments(args, self._spec(step))

    def _spec(self, step: Step) -> ToolSpec:
        return self._settings.spec_of(step.tool or "")

    def _launch_step(self, work: WorkItem, delay: float = 0) -> None:
        step, has_effects = work.state.step, self._settings.has_effects(work.state.step)
        name = f"step {step.id}" if work.item is None else f"step {step.id}[{work.item}]"
        self._record(records.JobStarted(*work.id))
        job = OldJob(redeliveries=3 if has_effects else 0)
        self._jobs[self._launch(job, name, delay)] = work
        if has_effects:  # nothing was saved from inside a job
            self._record(records.OwnCodeChanged(*work.id))

    def _on_step_job_finished(self, work: WorkItem, outcome: Outcome) -> None:
        step, notes, failure = work.state.step, self._notes[work], outcome.failure
        has_effects, kind = self._settings.has_effects(step), failure and failure.kind
        if isinstance(outcome, _OldOutcome):
            self._record_inside(work, outcome)
        if kind == "lost" and (has_effects or work.attempts < 5):
            self._recover(work, outcome)
            return
        ended = records.JobEnded(*work.id, outcome.spend, outcome.tools_used)
        if outcome.request is not None:
            self._record(replace(ended, attempt="paused"))
            self._record(records.PauseRaised(self._with_new_key(step, outcome.request), *work.id))
            return
        self._record(replace(ended, may_be_running=has_effects and kind == "final"))
        if failure is None:
            self._succeed(work, outcome.value, outcome.text)
            return
        notes.tried += failure.tries
        delay = None if has_effects else self._retry_delay(failure, notes.tried, step.id)
        if delay is None:
            self._end_work(work, failure=failure)
        else:
            self._launch_step(work, delay)
        if step.tool is not None and kind != "lost":
            self._record_tool_step(work, ToolResult(failure=failure))
        if kind == "limit":
            self._record(records.StopRequested(failure.message))

    def _recover(self, work: WorkItem, outcome: Outcome) -> None:
        step, args = work.state.step, self._notes[work].args
        self._record(records.JobEnded(*work.id, outcome.spend, outcome.tools_used))
        if self._settings.has_effects(step):
            what = call_text(step.tool, args or {}) if step.tool else step_label(step)
            message = f"Step {step.id} was cut off, and may or may not have run: {what}"
            request = PauseRequest("unknown", message, tool=step.tool, args=args)
            self._record(records.PauseRaised(request, *work.id))
        else:
            heapq.heappush(self._ready, work)

    def _on_step_decided(self, decision: Any) -> None:
        request, work = self.run.pauses[0].request, self.run.pauses[0].work
        assert work is not None
        self._record(records.DecisionMade(decision))
        if decision is False:
            refusal = Failure(f"The user said no to: {request.message}", "final")
            self._end_work(work, failure=refusal)
        elif request.kind == "unknown" and isinstance(decision, Done):
            self._succeed(work, decision.value)
        else:
            if self._is_unconfirmed(work) and isinstance(decision, dict):
                self._notes[work].args = fit_arguments(decision, self._spec(work.state.step))
            self._notes[work].is_confirmed = True
            heapq.heappush(self._ready, work)

    def _succeed(self, work: WorkItem, value: Any, text: str | None = None) -> None:
        if (step := work.state.step).tool is not None:
            self._record_tool_step(work, ToolResult(value, text or to_text(value)))
            if self._settings.calls_effects(step):
                self._made[self._old_fingerprint(step, self._notes[work].args or {})] = value
        self._end_work(work, value, text)

    def _end_work(
        self,
        work: WorkItem,
        value: Any = None,
        text: str | None = None,
        failure: Failure | None = None,
    ) -> None:
        state, ended = work.state, records.WorkEnded(*work.id, value, text, failure=failure)
        if work.item is not None:
            self._record(ended)
            left = len(state.items or ()) - len(state.item_outputs) - len(state.item_failures)
            takes_turns = self._settings.calls_effects(state.step)
            if left and takes_turns and failure is None:
                heapq.heappush(self._ready, state.work(work.item + 1))
            if left and not (takes_turns and failure):
                return
            ended = records.WorkEnded(state.step.id, failure=_failure_of_items(state))
        self._end_step(ended)
        self._release()

    def _end_step(self, record: records.WorkEnded | records.StepSkipped) -> None:
        self._record(record)
        state = self.run.steps[record.step]
        self._emit(
            events.StepFinished,
            step_id=record.step,
            status=state.status,
            result=state.text and excerpt(state.text, 2000),
            error=state.failure and state.failure.message,
        )

    # Calls, which today's rules must know of to go on without repeating an effect

    def _record_call(self, work: WorkItem, result: ToolResult, call: str, **known: Any) -> None:
        slot, failure = self._notes[work].calls_recorded, result.failure
        self._notes[work].calls_recorded += 1
        status: records.CallStatus = "completed"
        if failure is not None:  # version 1 kept only the words
            status = "unknown" if _MAY_BE_RUNNING in failure.message else "failed"
        started = records.CallStarted(*work.id, slot=slot, fingerprint=call, asked=call, **known)
        self._record(started)
        self._record(records.CallEnded(*work.id, slot=slot, status=status, result=result))
        self._times_made[call] += failure is None and not started.is_read

    def _record_tool_step(self, work: WorkItem, result: ToolResult) -> None:
        spec, args = self._spec(work.state.step), self._notes[work].args or {}
        call = fingerprint(args, spec)
        self._record_call(work, result, call, tool=spec.name, args=args, is_read=spec.read_only)

    def _record_inside(self, work: WorkItem, outcome: _OldOutcome) -> None:
        """Of an agent step's effects only fingerprints and results were kept, enough for reuse."""
        self._made.update(outcome.effects)
        for call, value in outcome.effects.items():
            self._record_call(work, ToolResult(value, to_text(value)), call, is_listed=False)
        if (whole := outcome.transcript) is None:
            return
        known, self._notes[work].transcript = self._notes[work].transcript, whole
        for messages in whole.replies[len(known.replies) :]:
            self._record(records.ModelReplied(*work.id, messages, whole.calls))
        for key, result in whole.results.items():
            if key not in known.results:
                self._record(records.CallAnswered(*work.id, CallId.parse(key), _as_result(result)))

    def _with_new_key(self, step: Step, request: PauseRequest) -> PauseRequest:
        if (old := _OLD_KEY.fullmatch(str(request.key))) is None:
            return request
        place, tool, args = old["place"], request.tool or "", request.args or {}
        if step.tool is not None and place[:4].isdigit() and int(place[:4]) >= 10:
            # Through middleware, a tool step's call number n took the turns from 10 n.
            place = f"call {int(place[:4]) // 10}" + ("" if "." in place else " around")
        if old["rest"] == "confirm":
            made = fingerprint(args, self._settings.spec_of(tool))
            key = CallId.parse(f"{place}/confirm 0")
            return replace(request, key=key, fingerprint=made, asked=made)
        seen = digest([tool, args]) if request.kind == "tool" else ""
        return replace(request, key=CallId.parse(f"{place}/{old['rest']}"), fingerprint=seen)

    def _carry_effects_over(self, plan: Plan) -> None:
        """Count the repeats that the plan before had yet to make, and set `_adopted` for `plan`.

        Version 1's own count, which a replay follows, left out items and failed steps. That of
        `PlanAdopted` has them, so that a run which goes on drops no repeat.
        """
        old_due: Counter[str] = Counter()
        unmade: Counter[str] = Counter()
        for state in (each for each in self.run.current_steps if each.status != "completed"):
            for args in self._planned_effects(state.step)[len(state.item_outputs) :]:
                unmade[fingerprint(args, self._spec(state.step))] += 1
                if state.status != "failed" and state.step.for_each is None:
                    old_due[self._old_fingerprint(state.step, args)] += 1
        for call in old_due.keys() & self._earlier.keys():
            old_due[call] = min(old_due[call], self._due[call])
        due: Counter[str] = Counter()
        for call, times in unmade.items():
            if made := self._times_made[call]:
                earlier, restated = self._times_earlier[call], self._adopted.restated.get(call, 0)
                still_due = max(self._adopted.due.get(call, 0) - (made - earlier), 0)
                due[call] = times - min(max(restated, times - still_due), times, earlier)
        planned = Counter(
            fingerprint(args, self._spec(step))
            for step in plan.steps
            for args in (self._planned_effects(step) if +due else ())
        )
        restated_now = {call: n for call, n in (planned - due).items() if due[call]}
        self._adopted = records.PlanAdopted(plan, dict(+due), restated_now)
        self._due, self._earlier = old_due, dict(self._made)
        self._times_earlier = self._times_made.copy()

    def _planned_effects(self, step: Step) -> list[dict[str, Any]]:
        """The arguments of a tool step's effects, as far as they are known."""
        found = []
        if step.tool is not None and self._settings.calls_effects(step):
            with suppress(PlanError):
                for item in [None] if step.for_each is None else self._items(step):
                    found.append(self._arguments(step, self.run.resolver(item)))
        return found

    def _old_fingerprint(self, step: Step, args: dict[str, Any]) -> str:
        """It told fewer values apart by their content. For JSON it is the same as today's."""
        spec = self._spec(step)
        whole = with_defaults(args, {"properties": spec.parameters})
        meaning = _old_canonical(list(args.values()) if spec.single_input else whole)
        return digest([spec.name, json.loads(json.dumps(meaning))])


def _filled(template: str | None, resolver: ReferenceResolver) -> str | None:
    if template is None or not template.strip():
        return None
    pieces = split(template)
    return "".join(p if isinstance(p, str) else to_text(resolver.lookup(p)) for p in pieces)


def _joined(*sentences: str | None) -> str:
    text = ""
    for sentence in filter(None, sentences):
        text = text if sentence in text else f"{text} {sentence}".strip()
    return text


def _work_of(steps: Sequence[Step]) -> list[dict[str, Any]]:
    """Equal for two plans that do the same, however they are numbered."""
    places = {step.id: -place - 1 for place, step in enumerate(steps)}
    return [
        repointed(step, places).model_dump(exclude={"id", "status"})
        | ({"description": ""} if step.tool else {})
        for step in steps
    ]


def _failure_of_items(state: StepState) -> Failure | None:
    if not (failures := sorted(state.item_failures.items())):
        return None
    named = [f"Item {n} ({state.item_name(n)}): {each.message}" for n, each in failures[:5]]
    named += [f"{len(failures) - 5} more items failed."] * (len(failures) > 5)
    gravest = max(state.item_failures.values(), key=lambda each: _SEVERITY.get(each.kind, 0))
    return replace(gravest, message=" ".join(named))


def _as_result(old: Any) -> ToolResult:
    """An agent step kept the tool's message, and a tool step its output or its failure."""
    if isinstance(old, tuple):
        output, failure = old
        return ToolResult(*output) if output else ToolResult(failure=Failure(*failure))
    text = str(getattr(old, "text", ""))
    failure = Failure(text) if getattr(old, "status", None) == "error" else None
    return ToolResult(text, text, failure, old)


def _old_canonical(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {to_text(key): _old_canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_old_canonical(item) for item in value]
    if isinstance(value, BaseModel):
        return _old_canonical(value.model_dump())
    if isinstance(value, (*PRINTS_WHOLE, set)) or dataclasses.is_dataclass(value):
        return to_json_data(value)
    return f"{type(value).__name__} at {id(value)}"
