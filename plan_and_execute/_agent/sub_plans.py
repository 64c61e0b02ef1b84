"""`run_plan`: a plan within a step.

It has a machine and a loop of its own, which decide the order of its steps and are never saved.
Its jobs write to the step's journal, so the run's gate judges their calls, and a pause unwinds the
whole step. When the step runs again, each sub-step that had ended is given its ending at once.
"""

import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import (
    Ahead,
    Failure,
    Job,
    Outcome,
    StepJob,
    SubStepEnding,
    TokenUsage,
    ToolResult,
    TriedCall,
)
from plan_and_execute._engine.planning import check_enforceable, checked
from plan_and_execute._engine.records import (
    CallAnswered,
    CallEnded,
    CallStarted,
    OwnCodeChanged,
)
from plan_and_execute._engine.report import plan_of
from plan_and_execute._engine.run_prompts import departures, heading, used_by
from plan_and_execute._engine.state import RunState
from plan_and_execute._engine.step_inputs import task_line
from plan_and_execute._engine.tries import ENDING, ending_in
from plan_and_execute._gate.tried_calls import note_call
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.plan import Plan, plan_json, repeatable
from plan_and_execute._plan.replies.returns import request
from plan_and_execute._plan.result_parts import Skip
from plan_and_execute._plan.values.fingerprints import digest, fingerprint
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._runtime.context import JobContext, PausedError, PendingCall, SharedRunData
from plan_and_execute._runtime.current_run import sub_plan_settings
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.journal import JobJournal, RunJournal
from plan_and_execute._runtime.loop import AsyncioDriver, RunLoop, ThreadDriver
from plan_and_execute._runtime.modes import AbandonedError, Mode
from plan_and_execute._runtime.sub_journal import SubJournal
from plan_and_execute.events import Event

MAX_DEPTH = 5


class SubPlan:
    """One plan that a step's job runs. Raises `PlanError` if it cannot be run.

    Args:
        context: The step's.
        executor: Carries out the sub-steps.
        plan: The user's, which is not changed.
        told: What each agent step is told before its own results.
        is_direct: Whether the sub-steps pass over any override.
    """

    def __init__(
        self, context: JobContext, executor: Any, plan: Plan, told: str, *, is_direct: bool = False
    ) -> None:
        if not isinstance(plan, Plan):
            raise ConfigurationError(f"run_plan takes a Plan, not a {type(plan).__name__}.")
        assert context.step_job is not None
        self.context, self.job, self.executor = context, context.step_job, executor
        self.is_direct = is_direct
        if self.job.step.returns:
            told = told.replace(request(self.job.step.returns), "")
        self.told = f"{told.strip()}\n\nThis is part of a larger step: {self.job.description}"
        settings = sub_plan_settings(context)
        check_enforceable(plan, settings.can_scope_tools)
        self._journal = RunJournal(replace(settings, plan=checked(repeatable(plan), settings)))
        self.run = self._journal.run
        # By what it says, so that no other plan is ever replayed in its place.
        self.name = context.own_code.next_name(digest([context.place, plan_json(plan, ids=True)]))
        self.stops: list[Failure] = []
        """The surprises at which its jobs have stopped, with the step's ids."""
        self._count(len(plan.steps))

    def _count(self, steps: int) -> None:
        context, most = self.context, self.context.limits.max_steps
        if context.run.depth >= MAX_DEPTH:
            raise context.fail_at_limit(Failure(f"Sub-plans may be only {MAX_DEPTH} deep."))
        context.own_code.sub_steps.append(steps or 1)
        if sum(context.own_code.sub_steps) > most:
            raise context.fail_at_limit(Failure(f"Its sub-plans exceed max_steps={most}."))

    async def answer(self, mode: Mode) -> str:
        """Raises `FailureError` if the plan does not complete, or `PausedError`."""
        context, run = self.context, self.run
        loop = RunLoop(
            self._journal,
            partial(_SubStep, self),
            AsyncioDriver() if mode is Mode.ASYNC else ThreadDriver(),
            is_watched=False,
            on_pause=None,
            check_decision=bool,
        )
        try:
            with context.in_parts():
                loop.open()
                while await loop.next_event():
                    pass
        finally:
            loop.stop()
        context.raise_if_over()
        if run.ending is None:  # it would ask a person about a surprise, which is the run's to do
            names = {doubt.surprise.name for doubt in run.log.doubts.values()}
            raise FailureError(
                next(s for s in self.stops if s.surprise and s.surprise.name in names)
            )
        if run.ending.error is not None:
            raise FailureError(Failure(f"In the sub-plan: {run.ending.error}"))
        return _answer_of(run, run.ending.answer)


def _answer_of(run: RunState, written: str) -> str:
    """No summarizer is asked: where the plan's own answer does not serve, its results do."""
    has_departed = run.has_skips or departures(run)
    has_answer = (run.plan and run.plan.answer) or any(run.code_ending(s).answer for s in run)
    used = used_by([state.step for state in run])
    last = [state for state in run if state.step.id not in used]
    if not has_departed and (has_answer or len(last) == 1):
        return written
    results = [f"{heading(s.step, run)}\n{s.text}" for s in last if not run.code_ending(s).answer]
    return "\n\n".join([written] * bool(has_departed) + results)


class _SubRunData(SharedRunData):
    """The run's data, with the sub-plan's steps and results in place of the run's."""

    def __init__(self, plan: SubPlan, name: str) -> None:
        outer = plan.context
        vars(self).update(vars(outer.run), _outer=outer.run, state=outer.state)
        self.plan, self.outputs = partial(plan_of, plan.run), plan.run.outputs
        self.depth, self.path = outer.run.depth + 1, (*outer.path, plan.name, name)
        # Not the run's: the step may be an `ask` that holds the last of those.
        self.code_slots = threading.Semaphore(outer.limits.max_concurrency)

    _outer: SharedRunData

    @property
    def spend(self) -> TokenUsage:
        return self._outer.spend

    @spend.setter
    def spend(self, spend: TokenUsage) -> None:
        self._outer.spend = spend


class _SubStep:
    """The loop's attempt at one job of a sub-plan."""

    def __init__(self, plan: SubPlan, job: Job, own: JobJournal, post: Any) -> None:
        assert isinstance(job, StepJob) and plan.context.start_sub_step is not None
        self._plan, self._outer, self._job = plan, plan.context, job
        name = str(job.step.id) if job.item is None else f"{job.step.id}.{job.item}"
        self._scope = f"<{plan.name} {name}>"
        self._journal = SubJournal(plan.context.journal, own, self._scope)
        self._attempt = plan.context.start_sub_step(
            _SubRunData(plan, name),
            self._as_part_of(plan),
            self._journal,
            self._post,
            plan.executor,
        )
        context = self._context = self._attempt.context
        context.is_looking, context.is_direct = self._outer.is_looking, plan.is_direct
        context.own_code.sub_steps = self._outer.own_code.sub_steps

        def stop(_: object) -> None:
            self._attempt.abandon()
            post(AbandonedError())

        self._outer.stop.add_done_callback(stop)

    def _as_part_of(self, plan: SubPlan) -> StepJob:
        job, whole, settings = self._job, plan.job, plan.run.settings
        return replace(
            job,
            context=job.context.replace(task_line(settings.task), plan.told, 1),
            media=(*whole.media, *job.media) if job.step.kind == "agent" else (),
            data=digest([whole.description, whole.data, job.data]),
            expected=(*whole.expected, *job.expected),
            offered=None if settings.tools is None else tuple(settings.tool_named),
        )

    def _post(self, message: Any) -> None:
        if isinstance(message, Event) and getattr(message, "step_id", None) is not None:
            message = message.model_copy(update={"step_id": self._journal.work[0]})
        self._outer.post(message)

    def seconds_left(self) -> float | None:
        return self._attempt.seconds_left()

    def abandon(self, message: str | None = None) -> Outcome:
        outcome = self._charged(self._attempt.abandon(message))
        return self._ended(outcome) if message is None else outcome

    async def run(self, mode: Mode) -> Outcome:
        outer, journal = self._outer, self._journal
        outer.raise_if_over()
        if (ended := ending_in(journal.transcript)) is not None:
            return self._passed_on(ended)
        outcome = self._charged(await self._attempt.run(mode))
        if self._context.stop.done():
            raise AbandonedError
        if (asked := outcome.request) is None:
            return self._ended(outcome)
        key = asked.key.inside(self._scope) if asked.key else asked.key
        ahead = None if asked.is_foreseen else Ahead(asked.ahead.calls if asked.ahead else ())
        outer.requests[CallId(self._scope)] = replace(asked, key=key, ahead=ahead)
        raise PausedError

    def _charged(self, outcome: Outcome) -> Outcome:
        with self._outer.run.lock:
            self._outer.models.unrecorded += outcome.spend
        return replace(outcome, spend=TokenUsage())

    def _ended(self, outcome: Outcome) -> Outcome:
        """Judge what the sub-plan's machine cannot, since it is told of no call, and record it."""
        context, journal = self._context, self._journal
        failure, calls = context.own_code.unknown_effect or outcome.failure, context.own_code.calls
        if journal.unsettled or outcome.may_be_running:
            why = failure.message if failure else "A call may or may not have run."
            failure = Failure(why, "final")
        elif failure is not None and (surprise := failure.surprise) is not None:
            outward = replace(surprise, key=surprise.key.inside(self._scope))
            self._plan.stops.append(replace(failure, surprise=outward))
            self._pass_on_calls(calls.values())
            if not surprise.key.is_nested:
                return replace(outcome, failure=failure)
            raise FailureError(self._plan.stops[-1])  # a deeper plan's machine has judged it
        elif failure is None and self._job.step.kind == "agent" and not outcome.is_recovered:
            failure = next((c.failure for c in reversed(calls.values()) if c.is_effect), None)
        elif failure is None:
            self._record_unseen_call(outcome)
        if failure is not None and failure.kind == "transient":
            failure = replace(failure, kind="error")
        ended = SubStepEnding(
            self._job.step.kind,
            replace(outcome, failure=failure, may_be_running=False),
            journal.transcript.ending,
            tuple(calls.values()),
            context.limit_failure is not None or bool(failure and failure.kind != "error"),
            outcome.may_be_running or outcome.is_own_failure,
        )
        journal.write(CallAnswered(*journal.work, ENDING, ToolResult(ended)))
        if context.own_code.is_running:
            journal.write(OwnCodeChanged(*journal.work, self._outer.own_code.is_running))
        return self._passed_on(ended)

    def _record_unseen_call(self, outcome: Outcome) -> None:
        """A tool step that an override carried out itself is one call, for later work to reuse."""
        job, journal = self._job, self._journal
        spec = self._context.settings.spec_of(job.step.tool or "")
        if not job.step.tool or spec.read_only or not journal.transcript.lacks_call:
            return
        key, name = CallId.own("call"), fingerprint(job.args, spec)
        start = CallStarted(*journal.work, key, 0, spec.name, job.args, (), name, name)
        journal.write(replace(start, is_listed=not outcome.tools_used))
        result = ToolResult(outcome.value, outcome.text or to_text(outcome.value))
        journal.write(CallEnded(*journal.work, key, result=result))
        note_call(self._context, PendingCall(key, spec.name, job.args, name), result)

    def _pass_on_calls(self, calls: Iterable[TriedCall]) -> None:
        for call in calls:
            key, failure = call.key.inside(self._scope), call.failure
            if failure is not None and failure.surprise is not None:
                failure = replace(failure, surprise=replace(failure.surprise, key=key))
            self._outer.own_code.calls[key] = replace(call, key=key, failure=failure)

    def _passed_on(self, ended: SubStepEnding) -> Outcome:
        """Tell the step and the sub-plan's machine, alike the first time and on a replay."""
        outer, outcome = self._outer, ended.outcome
        self._pass_on_calls(ended.calls)
        outer.own_code.tools_used += outcome.tools_used
        outer.own_code.is_in_doubt |= ended.is_in_doubt
        if ended.stops_step and outcome.failure is not None:
            outer.fail_at_limit(outcome.failure)
        for key, each in self._journal.transcript.decisions.items():
            if isinstance(each.value, Skip) and not key.is_nested:
                tool, args = each.request.tool or "", each.request.args or {}
                work = self._job.step.id, self._job.item
                skip = CallStarted(*work, key.subject, 0, tool, args, skipped=each.value.reason)
                self._plan.run.log.apply(skip)
        return outcome
