"""A run's plans: when to ask for another, and whether to take the one that comes."""

from typing import Any, Literal

from plan_and_execute._core.plan import Plan
from plan_and_execute._core.step import Step
from plan_and_execute._engine import prompt_text
from plan_and_execute._engine.errand import Errand
from plan_and_execute._engine.finishing import FinishingRules
from plan_and_execute._engine.inputs import RunSettings
from plan_and_execute._engine.jobs import CacheJob, Outcome, PauseRequest, PlanJob
from plan_and_execute._engine.outbox import Outbox
from plan_and_execute._engine.report import FinalOutcome, snapshot
from plan_and_execute._engine.revisions import same_work, size_problem
from plan_and_execute._engine.state import StepState
from plan_and_execute._engine.steps import StepRules
from plan_and_execute.events import PlanReady, Replanning, StepPlanned

Cause = Literal["task", "failure", "replan step", "review"]


class PlanningRules:
    def __init__(
        self,
        settings: RunSettings,
        dispatch: Outbox,
        steps: StepRules,
        errand: Errand,
        closing: FinishingRules,
    ) -> None:
        self.current: Plan | None = None
        self.under_review: StepState | None = None
        """With `replan="always"`: the one step that runs before the planner is asked again."""
        self.reviews_each_step = settings.replan == "always" and settings.plan is None
        self._settings, self._dispatch, self._steps = settings, dispatch, steps
        self._errand, self._closing, self._board = errand, closing, steps.board
        self._cause: Cause = "task"
        self._replans = 0
        self._failed_plans: list[list[Step]] = []
        self._feedback: list[str] = []

    def begin(self) -> None:
        if self._settings.plan is None:
            self._errand.set(PlanJob(brief=self._settings.task))
        else:
            self._adopt(self._settings.plan)

    def after_failure(self) -> None:
        closing, steps, most = self._closing, self._board.round, self._settings.limits.max_replans
        closing.unrecovered = self._board.failures()
        closing.forget_cached_plan()
        is_final = any(state.failure and state.failure.kind == "final" for state in steps)
        if is_final or self._settings.replan == "never" or self._settings.plan is not None:
            closing.give_up()
        elif self._replans >= most:
            closing.give_up(f"No replan is left (max_replans={most}).")
        else:
            self._replans += 1
            self._failed_plans.append([state.step for state in steps])
            self._failed_plans.append([s.step for s in steps if s.status != "completed"])
            self.replan("failure", "A step failed. Find another way to do the task.")

    def replan(self, cause: Cause, reason: str) -> None:
        self._cause = cause
        self._dispatch.emit(Replanning, reason=self._closing.unrecovered or reason)
        job = PlanJob(
            brief=prompt_text.replan_prompt(self._board, self._settings, reason, self._feedback),
            completed=tuple(state.step for state in self._board.having("completed")),
            taken=tuple(state.step.id for state in self._board if state.status != "pending"),
            is_first=False,
        )
        self._errand.set(job)

    def on_draft(self, step: Step) -> None:
        self._dispatch.emit(StepPlanned, step=step.model_copy(deep=True))
        if self._settings.start_early and self.current is None and not self.reviews_each_step:
            self._board.add(step)

    def drop_drafts(self) -> None:
        if self.current is None:
            self._steps.keep_first(0)

    def on_planned(self, outcome: Outcome) -> None:
        if outcome.failure is not None:
            self._stop(f"Planning failed: {outcome.failure.message}")
            return
        if self.current is None and outcome.cache_entry is not None:
            key, text = outcome.cache_entry
            self._closing.cacheable = CacheJob(cache_key=key, text=text)
        if self._cause == "task":
            self._adopt(outcome.value)
        elif self._cause == "failure":
            self._judge_recovery(outcome.value)
        else:
            self._judge_revision(outcome.value)

    def on_decided(self, decision: Any) -> None:
        if decision is True:
            self._closing.unrecovered = None
            return
        self._closing.forget_cached_plan()
        if decision is False:
            self._stop("The user refused the plan.")
        elif isinstance(decision, Plan):
            self._adopt(decision, is_approved=True)
        else:
            self._feedback.append(decision)
            self.replan("task", "Write the plan again, following the feedback.")

    def _judge_recovery(self, plan: Plan) -> None:
        if plan.fallback:
            self._closing.give_up(f"The replan could not be used: {plan.fallback}")
        elif not plan.steps:
            # Words alone repair nothing: they may serve as the answer, but the failure stands.
            self._closing.give_up("The planner found no other way.", plan.answer)
        elif any(same_work(plan.steps, tried) for tried in self._failed_plans):
            self._closing.give_up("The replan changed nothing.")
        else:
            self._adopt(plan)

    def _judge_revision(self, plan: Plan) -> None:
        is_same = same_work(plan.steps, [state.step for state in self._board.round])
        if self._cause == "review" and (plan.fallback or is_same):
            self.under_review = None  # the plan goes on as it was
        elif plan.fallback:
            self._stop(f"The replan could not be used: {plan.fallback}")
        elif is_same or (plan.steps and all(step.replan for step in plan.steps)):
            self._stop("The replan changed nothing.")
        else:
            self._adopt(plan)

    def _adopt(self, plan: Plan, *, is_approved: bool = False) -> None:
        earlier = None if self.current is None else self._board
        if problem := size_problem(plan, earlier, self._settings.limits):
            self._stop(problem)
            return
        added = [self._board.add(step) for step in self._make_room(plan)]
        self.current, self.under_review = plan, None
        self._dispatch.emit(PlanReady, plan=snapshot(self._board, plan))
        for state in added:
            if state.status == "skipped":
                self._steps.announce_end(state)
        if self._settings.plan_only:
            self._closing.end(FinalOutcome())
        elif self._settings.approve and not is_approved:
            self._steps.pauses.add(
                PauseRequest("plan", "Run this plan?"), plan=plan.model_copy(deep=True)
            )
        else:
            self._closing.unrecovered = None

    def _make_room(self, plan: Plan) -> list[Step]:
        """Clear the board of what the plan replaces. Returns the steps that are not on it yet."""
        if self.current is not None:
            for replan_step in self._board.having("running"):
                replan_step.text = "The planner has written the steps that follow."
                self._steps.end(replan_step)
            self._steps.new_round()
            return plan.steps
        pairs = zip(self._board.round, plan.steps, strict=False)
        matches = [*(draft.step == step for draft, step in pairs), False]
        kept = matches.index(False)
        self._steps.keep_first(kept)
        return plan.steps[kept:]

    def _stop(self, reason: str) -> None:
        self._closing.stop_reason = reason
        self.drop_drafts()
