"""A run as a state machine: facts in, commands out. It does no I/O and reads no clock.

A run goes round this loop, and `_when_quiet` is the one place that picks the next stage:

    plan -> (approve) -> run the steps -> answer
      ^                       |
      +------- replan --------+

Three classes hold the rules of the three stages. The planner and the summarizer
are asked only when no step is running or paused. The exception is the first plan, whose read-only
steps may start while it streams.

The same facts always give the same commands, so replaying a journal restores a run.
"""

from typing import Any

from plan_and_execute._core.errors import RunError
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.records import Pause
from plan_and_execute._core.result import RunResult
from plan_and_execute._engine.errand import ROLES, Errand
from plan_and_execute._engine.finishing import FinishingRules
from plan_and_execute._engine.inputs import (
    Input,
    JobFinished,
    PauseDecided,
    RunAborted,
    RunOpened,
    RunSettings,
    RunSuspended,
    StepStreamed,
)
from plan_and_execute._engine.jobs import CacheJob, Job, Outcome, PlanJob, SummaryJob, TokenUsage
from plan_and_execute._engine.outbox import Command, Outbox
from plan_and_execute._engine.pauses import check_answer
from plan_and_execute._engine.planning import PlanningRules
from plan_and_execute._engine.report import report, snapshot
from plan_and_execute._engine.revisions import checked_edit
from plan_and_execute._engine.state import StepState
from plan_and_execute._engine.steps import StepRules


class Machine:
    def __init__(self, settings: RunSettings) -> None:
        self.settings = settings
        self.state: dict[str, Any] = {}
        """`current_run().state`. The machine only carries it."""
        self._spend = {
            "planner": TokenUsage(),
            "executor": TokenUsage(),
            "summarizer": TokenUsage(),
        }
        self._is_halted = False
        self._dispatch = dispatch = Outbox(settings)
        self._errand = Errand(dispatch)
        self._steps = StepRules(settings, dispatch)
        self._closing = FinishingRules(settings, dispatch, self._steps, self._errand)
        self._plans = PlanningRules(settings, dispatch, self._steps, self._errand, self._closing)
        self._pauses = self._steps.pauses
        self.board = self._steps.board

    def handle(self, fact: Input) -> list[Command]:
        self._dispatch.now = max(self.now, fact.at)
        match fact:
            case RunOpened():
                self._is_halted, self._errand.key = False, None
                self._steps.lose_running()
            case StepStreamed() if fact.key == self._errand.key:
                self._plans.on_draft(fact.step)
            case JobFinished():
                self._on_finished(fact.key, fact.outcome)
            case PauseDecided():
                self._on_decided(fact.decision)
            case RunSuspended():
                self._is_halted = True
                self._steps.take_back(fact.unstarted)
            case RunAborted():
                self._closing.stop_reason = fact.reason
        if not self._is_halted:
            self._advance()
        return self._dispatch.take()

    def _advance(self) -> None:
        while True:
            if self._errand.is_due:
                self._plans.drop_drafts()  # another attempt streams its own
                self._errand.launch()
            if self._closing.ending is not None:
                return
            if not self._closing.stop_reason and not self._pauses.holds_plan:
                self._steps.start_ready(self._may_start)
            if self._steps.running or self._errand.job is not None:
                return
            if self._pauses.waiting and not self._closing.stop_reason:
                return
            self._when_quiet()

    def _may_start(self, state: StepState) -> bool:
        plans = self._plans
        if self._dispatch.is_out_of_time():
            self._closing.stop_reason = self._dispatch.out_of_time_message
            return False
        if self._errand.job is not None:
            is_safe = not state.step.replan and not self.settings.has_effects(state.step)
            return plans.current is None and is_safe
        if plans.reviews_each_step:
            plans.under_review = plans.under_review or state
            return state is plans.under_review
        return True

    def _when_quiet(self) -> None:
        plans = self._plans
        if self._closing.stop_reason:
            self._closing.stop()
        elif plans.current is None:
            plans.begin()
        elif self.board.failures():
            plans.after_failure()
        elif reached := self.board.having("running"):  # only a replan step runs with no job
            reason = f"The plan stopped here to be extended. {reached[0].step.description}"
            plans.replan("replan step", reason.strip())
        elif plans.under_review is not None:
            plans.replan("review", "Review the rest of the plan in the light of these results.")
        else:
            self._closing.answer(plans.current.answer)

    def _on_finished(self, key: str, outcome: Outcome) -> None:
        if self._errand.job is not None and key == self._errand.key:
            self._on_errand_finished(self._errand.job, outcome)
            return
        self._spend["executor"] += outcome.spend
        if key in self._steps.running:
            self._steps.finish(key, outcome)
            if outcome.failure is not None and outcome.failure.kind == "limit":
                self._closing.stop_reason = outcome.failure.message

    def _on_errand_finished(self, job: Job, outcome: Outcome) -> None:
        if not isinstance(job, CacheJob):
            self._spend[ROLES[type(job)]] += outcome.spend
            if outcome.failure is not None and self._errand.retry(outcome.failure):
                return
        self._errand.set(None)
        if isinstance(job, PlanJob):
            self._plans.on_planned(outcome)
        elif isinstance(job, SummaryJob):
            self._closing.on_summary(outcome)

    def _on_decided(self, decision: Any) -> None:
        waiting = self._pauses.waiting.pop(0)
        if waiting.unit is None:
            self._plans.on_decided(decision)
        else:
            self._steps.decide(waiting.request, waiting.unit, decision)

    @property
    def now(self) -> float:
        return self._dispatch.now

    @property
    def is_finished(self) -> bool:
        return self._closing.ending is not None and self._errand.job is None

    @property
    def pause(self) -> Pause | None:
        """The decision that the run is waiting for, if any."""
        is_shown = self._pauses.waiting and self._errand.job is None
        return self._pauses.waiting[0].pause if is_shown and not self._closing.stop_reason else None

    @property
    def total_spend(self) -> TokenUsage:
        return sum(self._spend.values(), TokenUsage())

    def plan(self) -> Plan:
        """A copy of the run's plan, with each step's status."""
        return snapshot(self.board, self._plans.current)

    def result(self) -> RunResult:
        """The run as it stands, finished or not."""
        ending = None if isinstance(self._errand.job, SummaryJob) else self._closing.ending
        return report(
            self.settings, self.board, self.plan(), self._spend, self.now, ending, self.pause
        )

    def check_decision(self, decision: Any, pause_id: str | None = None) -> Any:
        """The decision, ready to be a `PauseDecided` fact. Raises if the run cannot take it."""
        pause = self.pause
        if pause is None:
            raise RunError(
                f"Run {self.settings.run_id!r} is not waiting for a decision, so this one is "
                "stale. Resume it without one."
            )
        if pause_id is not None and pause_id != pause.id:
            raise RunError(f"Pause {pause_id!r} is stale: the run now waits at {pause.id!r}.")
        if decision is not None:
            check_answer(self._pauses.waiting[0].request, decision, self.settings)
        if pause.kind == "plan" and isinstance(decision, Plan):
            return checked_edit(decision, self.board, self.settings)
        return decision
