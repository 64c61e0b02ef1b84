"""A run's plans: when to ask for another, and whether to take the one that comes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from plan_and_execute._engine import records, surprises
from plan_and_execute._engine.finishing import FinishingRules
from plan_and_execute._engine.jobs import Outcome, PlanJob
from plan_and_execute._engine.outbox import Outbox
from plan_and_execute._engine.phases import Phase
from plan_and_execute._engine.repairs import found_nothing, unrepaired
from plan_and_execute._engine.report import plan_of
from plan_and_execute._engine.run_prompts import first_prompt, replan_prompt, replan_turns
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.state import RunState
from plan_and_execute._engine.steps import StepRules
from plan_and_execute._plan.checks import Checker
from plan_and_execute._plan.errors import ConfigurationError, PlanError
from plan_and_execute._plan.plan import Plan, renumber, repointed
from plan_and_execute._plan.references import map_strings
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import call_text, excerpt
from plan_and_execute.events import PlanReady, Replanning, StepPlanned


def same_work(steps: Sequence[Step], others: Sequence[Step]) -> bool:
    """Whether two lists of steps do the same, however they are numbered."""
    return len(steps) == len(others) and _work(steps) == _work(others)


def _work(steps: Sequence[Step]) -> list[dict[str, Any]]:
    places = {step.id: -place - 1 for place, step in enumerate(steps)}
    work = []
    for step in steps:
        unimportant = {"id", "status", "continues", "variable"}
        unimportant |= {"description"} if step.tool or step.code else set()
        work.append(repointed(step, places).model_dump(exclude=unimportant))
    return work


def size_problem(plan: Plan, run: RunState | None, settings: RunSettings) -> str | None:
    """Why the plan is too long or too short to follow the steps that have run, if it is."""
    limits = settings.limits
    ran = len(run.with_status("completed", "failed", "running")) if run else 0
    if ran + len(plan.steps) > limits.max_steps:
        after = f" after the {ran} that have run" if ran else ""
        return (
            f"The plan has {len(plan.steps)} steps{after}, more than max_steps={limits.max_steps}."
        )
    has_results = settings.turns or (run is not None and run.has_results)
    if not plan.steps and not (plan.answer or "").strip() and not has_results:
        return "The plan is empty: it has no steps and no answer."
    return None


def checker(
    settings: RunSettings, completed: Sequence[Step] = (), failed: Sequence[Step] = ()
) -> Checker:
    return Checker(
        tools=None if settings.tools is None else settings.tool_named,
        inputs=settings.inputs,
        completed={step.id: step for step in (*settings.earlier_steps("completed"), *completed)},
        failed={step.id: step for step in (*settings.earlier_steps("failed"), *failed)},
        may_replan=settings.replan != "never",
    )


def checked(
    plan: Plan, settings: RunSettings, completed: Sequence[Step] = (), failed: Sequence[Step] = ()
) -> Plan:
    """The run's own copy of a plan, with every step pending. Raises `PlanError`."""
    if problems := checker(settings, completed, failed).problems(plan):
        raise PlanError("The plan cannot be run. " + " ".join(problems))
    steps = [
        step.model_copy(update={"status": "pending", "args": map_strings(step.args, _same)})
        for step in plan.steps
    ]
    return plan.model_copy(update={"steps": steps})


def _same(text: str) -> str:
    return text


def checked_edit(plan: Plan, run: RunState) -> Plan:
    """A person's replacement for the plan that awaits approval. Raises `PlanError`."""
    taken = {state.step.id for state in run if state.status != "pending"}
    # `result.plan` also holds the steps that have run, and people edit that too.
    new = [step for step in plan.steps if step.status == "pending" or step.id not in taken]
    plan = plan.model_copy(update={"steps": new})
    if problem := size_problem(plan, run, run.settings):
        raise PlanError(problem)
    check_enforceable(plan, run.settings.can_scope_tools)
    completed = [state.step for state in run.with_status("completed")]
    failed = [state.step for state in run.with_status("failed")]
    taken |= run.settings.earlier.keys()
    return checked(renumber(plan, taken) if taken else plan, run.settings, completed, failed)


def check_enforceable(plan: Plan, can_scope_tools: bool) -> None:
    """Raise `ConfigurationError` if a step needs the stock agent, and there is none."""
    coded = next((step for step in plan.steps if step.kind == "code"), None)
    if coded is not None and not can_scope_tools:
        raise ConfigurationError(
            f"Step {coded.id} is code, which this executor cannot run. Use an Executor whose agent "
            "is not replaced."
        )
    scoped = next((step for step in plan.steps if step.tools is not None), None)
    if scoped is not None and not can_scope_tools:
        raise ConfigurationError(
            f"Step {scoped.id} limits its tools, which cannot be enforced on this executor. Use "
            "an Executor whose agent is not replaced, or remove tools from the step."
        )


class PlanningRules:
    """Asks for plans, judges them, and puts the one that is adopted in place of the last."""

    def __init__(
        self, run: RunState, outbox: Outbox, steps: StepRules, finishing: FinishingRules
    ) -> None:
        self._run, self._settings, self._outbox = run, run.settings, outbox
        self._steps, self._finishing = steps, finishing
        self._offered: tuple[str, ...] | None = None
        """Of the plan that is being judged."""

    @property
    def reviews_each_step(self) -> bool:
        """After an effect of unknown outcome, a plan that has not failed goes on as it is."""
        is_wanted = self._settings.replan == "always" and self._settings.plan is None
        return is_wanted and (not self._run.log.unknown or bool(self._run.failures()))

    def begin(self) -> None:
        if self._settings.plan is None:
            self._outbox.record(records.PlanRequested())
        else:
            self._adopt(self._settings.plan)

    def job(self) -> PlanJob:
        """The job that the standing request calls for."""
        run = self._run
        if run.plan is None:
            return PlanJob(brief=first_prompt(run))
        return PlanJob(
            brief=replan_prompt(run),
            completed=tuple(state.step for state in run.with_status("completed")),
            taken=tuple(state.step.id for state in run if state.status != "pending"),
            is_first=False,
            conversation=replan_turns(run),
            failed=tuple(state.step for state in run.with_status("failed")),
            looks_at=surprises.kind_in_doubt(run),
        )

    def after_failure(self) -> None:
        run, settings = self._run, self._settings
        self._outbox.record(records.FailureChanged(run.failures()))
        is_final = any(s.failure and s.failure.kind == "final" for s in run.current_steps)
        is_barred = settings.replan == "never" and surprises.kind_in_doubt(run) != "reply"
        if is_final or is_barred or settings.plan is not None:
            self._finishing.give_up()
        elif run.log.doubts and not run.log.unknown:  # "go on" needs no replan to be left
            self.replan("failure", surprises.question_for_planner(run))
        elif why := self._why_no_replan(run.replans):
            self._finishing.give_up(why)
        else:
            self.replan("failure", "A step failed. Find another way to do the task.")

    def _why_no_replan(self, spent: int = -1) -> str | None:
        """`spent` is how many have gone before, where `max_replans` counts this one."""
        if self._run.log.unknown:
            start = self._run.log.unknown[0].start
            call = call_text(start.tool, start.args)
            return f"{call} may still be running, so the run is not replanned."
        most = self._settings.limits.max_replans
        return f"No replan is left (max_replans={most})." if spent >= most else None

    def extend(self, why: str) -> None:
        """The plan has reached a replan step, or its code has called `replan`."""
        if refusal := self._why_no_replan():
            self._finishing.give_up(refusal)
        else:
            reason = f"The plan stopped here to be extended. {why}"
            self.replan("replan step", reason.strip())

    def replan(self, cause: records.Cause, reason: str, feedback: str | None = None) -> None:
        self._outbox.emit(Replanning, reason=self._run.unrecovered or reason)
        self._outbox.record(records.PlanRequested(cause, reason, feedback))

    def on_draft(self, step: Step) -> None:
        self._outbox.emit(StepPlanned, step=step.model_copy(deep=True))
        if self._settings.start_early and self._run.plan is None and not self.reviews_each_step:
            self._outbox.record(records.StepDrafted(step))
            if not self._steps.schedule.add(state := self._run.steps[step.id]):
                self._steps.skip([state])

    def drop_drafts(self, kept: int = 0) -> None:
        if self._run.plan is None and len(self._run.current_steps) > kept:
            self._outbox.record(records.DraftsDropped(kept))
            self._steps.reschedule()

    def on_planned(self, outcome: Outcome) -> None:
        if outcome.failure is not None:
            self._stop(f"Planning failed: {outcome.failure.message}")
            return
        self._offered = outcome.offered
        if self._run.plan is None and outcome.cache_entry is not None:
            self._outbox.record(records.CacheEntryChanged(*outcome.cache_entry))
        match self._run.plan_request.cause:
            case "task":
                self._adopt(outcome.value)
            case "failure" if outcome.value.answer == surprises.GO_ON:
                self._outbox.record(records.WentOn())
                self._steps.settle_surprises("expected")
            case "failure":
                self._judge_recovery(outcome.value)
            case _:
                self._judge_revision(outcome.value)

    def on_reviewed(self, outcome: Outcome) -> None:
        """An answer that was not accepted is given to nobody but the planner."""
        run, settings, finishing = self._run, self._settings, self._finishing
        rejection = f"The review rejected the result: {outcome.value}"
        why = run.stop_reason or self._why_no_replan(run.replans)
        if outcome.failure is not None:
            finishing.end_unanswered(f"The review failed: {outcome.failure.message}")
        elif outcome.value is None:
            finishing.close(run.under_review)
        elif why or settings.replan == "never" or settings.plan is not None:
            finishing.end_unanswered(rejection, why)
        else:
            finishing.forget_cached_plan()
            self._outbox.record(records.FailureChanged(rejection))
            answer = excerpt(run.under_review.answer, settings.brief_chars)
            self.replan("rejection", f"The answer was:\n{answer}\n\n{rejection}")

    def on_decided(self, decision: Any) -> None:
        self._outbox.record(records.PlanDecided())
        if decision is True:
            self._clear_failure()
            return
        self._finishing.forget_cached_plan()
        if decision is False:
            self._stop("The user refused the plan.")
        elif isinstance(decision, Plan):
            self._adopt(decision, is_approved=True)
        else:
            self.replan("task", "Write the plan again, following the feedback.", decision)

    def _judge_recovery(self, plan: Plan) -> None:
        self._finishing.forget_cached_plan()
        if self._run.log.doubts and not plan.fallback:
            self._steps.settle_surprises("failed")
        if plan.fallback:
            self._give_up(f"The replan could not be used: {plan.fallback}")
        elif not plan.steps and plan.answer and self._has_only_found_nothing():
            self._adopt(plan)
        elif not plan.steps:
            # Words alone repair nothing: they may serve as the answer, but the failure stands.
            self._give_up("The planner found no other way.", plan.answer)
        elif self._settings.replan == "never":
            self._give_up("The plan cannot go on from that reply, and the run is never replanned.")
        elif why := self._why_no_replan(self._run.replans - 1):
            self._give_up(why)
        elif any(same_work(plan.steps, tried) for tried in self._run.failed_plans):
            self._give_up("The replan changed nothing.")
        else:
            self._adopt(plan)

    def _has_only_found_nothing(self) -> bool:
        failed = [state for state in self._run.current_steps if state.failure]
        return bool(failed) and all(map(found_nothing, failed)) and not unrepaired(self._run)

    def _judge_revision(self, plan: Plan) -> None:
        is_same = same_work(plan.steps, [state.step for state in self._run.current_steps])
        is_same &= all(step.continues is None for step in plan.steps)  # its variables have moved on
        is_same &= self._run.plan_request.cause != "rejection"  # the answer may be all that changes
        if self._run.plan_request.cause == "review" and (plan.fallback or is_same):
            self._outbox.record(records.PlanRejected())  # the plan goes on as it was
        elif plan.fallback:
            self._stop(f"The replan could not be used: {plan.fallback}")
        elif is_same or (plan.steps and all(step.replan for step in plan.steps)):
            self._stop("The replan changed nothing.")
        else:
            self._adopt(plan)

    def _adopt(self, plan: Plan, *, is_approved: bool = False) -> None:
        run = self._run
        if problem := size_problem(plan, None if run.plan is None else run, self._settings):
            self._stop(problem)
            return
        offered = run.offered[run.round] if is_approved else self._offered
        self._outbox.record(replace(self._make_room(plan), offered=offered))
        blocked = self._steps.reschedule()
        if self._outbox.is_watched:
            self._outbox.emit(PlanReady, plan=plan_of(run))
        self._steps.skip(blocked)
        if self._settings.plan_only:
            self._finishing.end(records.RunEnded())
        elif self._settings.approve and not is_approved:
            self._outbox.record(records.ApprovalRequested())
        else:
            self._clear_failure()

    def _make_room(self, plan: Plan) -> records.PlanAdopted:
        """End or drop what the plan replaces, and count the repeats that are still to be made."""
        run, steps = self._run, self._steps
        if run.plan is None:
            pairs = zip(run.current_steps, plan.steps, strict=False)
            self.drop_drafts([*(draft.step == step for draft, step in pairs), False].index(False))
            return records.PlanAdopted(plan)
        for replan_step in run.with_status("running"):
            steps.end(replan_step, text="The planner has written the steps that follow.")
        return steps.adoption_of(plan)

    def _clear_failure(self) -> None:
        if self._run.unrecovered is not None:
            self._outbox.record(records.FailureChanged())

    def _give_up(self, why: str, answer: str | None = None) -> None:
        self._outbox.record(records.PlanRejected())
        self._finishing.give_up(why, answer)

    def _stop(self, reason: str) -> None:
        if self._run.phase is Phase.PLANNING:
            self._outbox.record(records.PlanRejected())
        self._outbox.record(records.StopRequested(reason))
        self.drop_drafts()
