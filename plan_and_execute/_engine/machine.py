"""The machine: an input goes in, and records, jobs and events come out.

It does no I/O and reads no clock. It changes a run only by records, which the state applies as
they are made, so a machine can take up a run from its records alone. `phases.py` has the table of
phases, and `_when_quiet` is the one place that picks the next.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from plan_and_execute._engine import inputs, records
from plan_and_execute._engine.calls import ask_if_undone
from plan_and_execute._engine.finishing import FinishingRules
from plan_and_execute._engine.jobs import (
    CacheJob,
    CodeEnding,
    Job,
    Outcome,
    ReviewJob,
    TokenUsage,
    run_timeout_message,
)
from plan_and_execute._engine.lessons import learn_job
from plan_and_execute._engine.outbox import Command, Outbox
from plan_and_execute._engine.phases import Phase
from plan_and_execute._engine.planning import PlanningRules
from plan_and_execute._engine.reopening import reopen
from plan_and_execute._engine.state import RunState, StepState
from plan_and_execute._engine.steps import StepRules
from plan_and_execute._plan.references import escape

_ROLES = {
    Phase.PLANNING: "planner",
    Phase.SUMMARIZING: "summarizer",
    Phase.REVIEWING: "planner",
    Phase.CACHING: "cache",
}
"""The phases that have one job of their own, beside any steps."""


class Machine:
    """Decides what a run does next. The same inputs always give the same decisions."""

    def __init__(self, run: RunState, *, is_watched: bool = True) -> None:
        self.run = run
        self._outbox = outbox = Outbox(run, is_watched=is_watched)
        self._steps = StepRules(run, outbox)
        self._finishing = FinishingRules(run, outbox, self._steps)
        self._planning = PlanningRules(run, outbox, self._steps, self._finishing)
        self._is_suspended = False
        # The phase's own job: its key while it runs, its tries so far, and the wait for the next.
        self._job_key: str | None = None
        self._tried, self._delay = 0, 0.0

    def handle(self, given: inputs.Input) -> tuple[list[records.Record], list[Command]]:
        """Take an input. The records have been applied, and must be saved together."""
        if given.at > self.run.now:
            self._outbox.record(records.TimePassed(given.at))
        match given:
            case inputs.JobFinished():
                self._on_job_finished(given.key, given.outcome)
            case inputs.RunOpened():
                self._is_suspended, self._job_key = False, None
                self._steps.recover_running()
            case inputs.RetryAsked():
                self._is_suspended = True
                if self.run.has_failed:
                    reopen(self.run, self._outbox, self._steps)
            case inputs.StepStreamed() if given.key == self._job_key:
                self._planning.on_draft(given.step)
            case inputs.PauseDecided():
                self._on_decided(given.decision)
            case inputs.RunSuspended():
                self._is_suspended = True
                self._steps.take_back(given.unstarted)
            case inputs.RunAborted():
                self._outbox.record(records.StopRequested(given.reason))
            case inputs.RunCancelled():
                self._is_suspended = True
                if self.run.ending is None:
                    self._cancel()
        if not self._is_suspended:
            self._advance()
        return self._outbox.take()

    def is_running(self, job_key: str) -> bool:
        """Whether a step's job is still wanted, and so may still write to the journal."""
        return job_key in self._steps.jobs

    def _cancel(self) -> None:
        for work in list(self.run.running):
            self._outbox.record(records.JobEnded(*work.id, may_be_running=work.is_in_own_code))
        self._steps.abandon(inputs.CANCELLED)
        self._outbox.record(records.RunEnded(error=inputs.CANCELLED, is_cancelled=True))

    def _advance(self) -> None:
        run = self.run
        while True:
            if run.phase in _ROLES and self._job_key is None:
                self._planning.drop_drafts()  # another attempt streams its own
                job = partial(replace, self._job())
                self._job_key = self._outbox.launch(job, _ROLES[run.phase], self._delay)
            if run.phase in (Phase.PLANNING, Phase.RUNNING) and not run.stop_reason:
                self._steps.start_ready(self._may_start)
            is_waiting = self._steps.jobs or (run.pauses and not run.stop_reason)
            if is_waiting or run.phase in _ROLES or run.phase is Phase.ENDED:
                return
            self._when_quiet()

    def _job(self) -> Job:
        if self.run.phase is Phase.PLANNING:
            return self._planning.job()
        if self.run.phase is Phase.SUMMARIZING:
            return self._finishing.job()
        if self.run.phase is Phase.REVIEWING:
            return ReviewJob()
        if self.run.cache_entry is None:
            return learn_job(self.run)
        return CacheJob(cache_key=self.run.cache_entry.key, text=self.run.cache_entry.text)

    def _may_start(self, state: StepState) -> bool:
        run = self.run
        if self._outbox.is_out_of_time():
            self._outbox.record(records.StopRequested(run_timeout_message(run.settings.limits)))
            return False
        if run.phase is Phase.PLANNING:
            is_safe = not state.step.replan and not run.settings.has_effects(state.step)
            return run.plan is None and is_safe
        if run.log.doubts and state.status == "pending" and run.settings.has_effects(state.step):
            return False
        return not self._planning.reviews_each_step or run.unreviewed in (None, state.step.id)

    def _when_quiet(self) -> None:
        """No job is running, and nobody is being asked."""
        run, planning = self.run, self._planning
        ending = run.code_ending(run.current_steps[-1]) if run.current_steps else CodeEnding()
        if run.stop_reason:
            self._finishing.stop()
        elif run.plan is None:
            planning.begin()
        elif run.failures():
            planning.after_failure()
        elif reached := run.with_status("running"):  # only a replan step runs with no job
            planning.extend(reached[0].step.description)
        elif ending.replan is not None:
            planning.extend(ending.replan)
        elif planning.reviews_each_step and run.unreviewed is not None and ending.answer is None:
            planning.replan("review", "Review the rest of the plan in the light of these results.")
        elif doubt := ask_if_undone(run.settings, run.log):
            self._outbox.record(records.PauseRaised(doubt))
        else:
            self._finishing.answer(run.plan.answer or escape(ending.answer or ""))

    def _on_job_finished(self, key: str, outcome: Outcome) -> None:
        if key == self._job_key:
            self._on_own_job_finished(outcome)
        elif not self.is_running(key):
            self._count("executor", outcome.spend)
        else:
            self._steps.finish(key, outcome)
            if outcome.failure is not None and outcome.failure.kind == "limit":
                self._outbox.record(records.StopRequested(outcome.failure.message))

    def _on_own_job_finished(self, outcome: Outcome) -> None:
        phase, self._job_key = self.run.phase, None
        if phase is Phase.CACHING:
            self._outbox.record(records.CacheUpdated(tuple(outcome.value or ())))
            return
        self._count(_ROLES[phase], outcome.spend)
        if (failure := outcome.failure) is not None:
            self._tried += failure.tries
            if failure.kind == "lost":  # it has no effects to repeat
                failure = replace(failure, kind="transient")
            if (delay := self._outbox.retry(failure, self._tried)) is not None:
                self._delay = delay
                return
        self._tried, self._delay = 0, 0
        if phase is Phase.PLANNING:
            self._planning.on_planned(outcome)
        elif phase is Phase.REVIEWING:
            self._planning.on_reviewed(outcome)
        else:
            self._finishing.on_summary(outcome)

    def _on_decided(self, decision: Any) -> None:
        if self.run.phase is Phase.APPROVING:
            self._planning.on_decided(decision)
        else:
            self._steps.decide(self.run.pauses[0], decision)

    def _count(self, role: str, spend: TokenUsage) -> None:
        if spend != TokenUsage():
            self._outbox.record(records.TokensUsed(role, spend))
