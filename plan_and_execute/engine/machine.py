"""A run as a state machine: facts in, commands out. It does no I/O and reads no clock.

A run goes round this loop, and `_advance` is the one place that says what comes next:

    plan -> (approve) -> run the steps -> answer
      ^                       |
      +------- replan --------+

While steps can move, `Steps` moves them. The machine asks the planner or the summarizer only
when none is running or paused. The exception is the first plan: its read-only steps may start
while it streams.

The same facts always give the same commands, so replaying a journal restores a run.
"""

from dataclasses import dataclass
from typing import Any, Literal

from plan_and_execute.engine import briefs
from plan_and_execute.engine.board import Board, StepState
from plan_and_execute.engine.dispatch import Command, Dispatch
from plan_and_execute.engine.facts import Decided, Drafted, Fact, Finished, Halted, Opened, Settings
from plan_and_execute.engine.jobs import (
    CacheJob,
    Failure,
    Job,
    Outcome,
    PlanJob,
    Request,
    Spend,
    SummaryJob,
)
from plan_and_execute.engine.pauses import Pauses, check_answer
from plan_and_execute.engine.report import Ending, report, snapshot
from plan_and_execute.engine.revisions import checked_edit, same_work, size_problem
from plan_and_execute.engine.steps import Steps
from plan_and_execute.errors import PlanError, RunError
from plan_and_execute.events import AnswerToken, PlanReady, Replanning, StepPlanned
from plan_and_execute.plan.models import Plan, Step
from plan_and_execute.plan.values import Values
from plan_and_execute.result import Pause, RunResult

_ROLES = {PlanJob: "planner", SummaryJob: "summarizer", CacheJob: "cache"}


@dataclass(slots=True)
class _Errand:
    """The one job that is not a step: planning, summarizing or caching."""

    job: Job
    key: str | None = None
    tried: int = 0


class Machine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.state: dict[str, Any] = {}
        self.spend = {"planner": Spend(), "executor": Spend(), "summarizer": Spend()}
        self._dispatch = Dispatch(settings)
        self._pauses = Pauses(settings.run_id)
        self._steps = Steps(settings, self._dispatch, self._pauses)
        self._errand: _Errand | None = None
        self._plan: Plan | None = None
        self._ending: Ending | None = None
        self._halted = False
        self._stop_reason: str | None = None
        self._replans = 0
        self._cause: Literal["failure", "step", "review"] | None = None
        self._unrecovered: str | None = None
        self._failed_plans: list[list[Step]] = []
        self._feedback: list[str] = []
        self._turn: StepState | None = None
        self._cacheable: CacheJob | None = None

    @property
    def board(self) -> Board:
        return self._steps.board

    @property
    def now(self) -> float:
        return self._dispatch.now

    @property
    def is_finished(self) -> bool:
        return self._ending is not None and self._errand is None

    @property
    def pause(self) -> Pause | None:
        """The decision that the run is waiting for, if any."""
        is_shown = self._pauses.waiting and self._errand is None
        return self._pauses.waiting[0].pause if is_shown else None

    @property
    def status(self) -> str:
        return self.result().status

    @property
    def total_spend(self) -> Spend:
        return sum(self.spend.values(), Spend())

    def plan(self) -> Plan:
        """A copy of the run's plan, with each step's status."""
        return snapshot(self.board, self._plan)

    def result(self) -> RunResult:
        """The run as it stands, finished or not."""
        ending = self._ending if not isinstance(self._errand_job, SummaryJob) else None
        return report(
            self.settings, self.board, self.plan(), self.spend, self.now, ending, self.pause
        )

    def check_decision(self, decision: Any, pause_id: str | None = None) -> Any:
        """The decision, ready to be a `Decided` fact. Raises if the run cannot take it."""
        pause = self.pause
        if pause is None:
            raise RunError(
                f"Run {self.settings.run_id!r} is not waiting for a decision. Resume it without one."
            )
        if pause_id is not None and pause_id != pause.id:
            raise RunError(f"Pause {pause_id!r} is stale: the run now waits at {pause.id!r}.")
        if decision is not None:
            check_answer(self._pauses.waiting[0].request, decision, self.settings)
        if pause.kind == "plan" and isinstance(decision, Plan):
            return checked_edit(decision, self.board, self.settings)
        return decision

    def handle(self, fact: Fact) -> list[Command]:
        self._dispatch.now = max(self.now, fact.at)
        match fact:
            case Opened():
                self._on_opened()
            case Drafted():
                self._on_drafted(fact)
            case Finished():
                self._on_finished(fact.key, fact.outcome)
            case Decided():
                self._on_decided(fact.decision)
            case Halted():
                self._on_halted(fact.unstarted)
        if not self._halted:
            self._advance()
        return self._dispatch.take()

    # What comes next

    def _advance(self) -> None:
        while True:
            if self._errand is not None and self._errand.key is None:
                self._launch_errand(self._errand)
            if self._ending is not None:
                return
            if not self._stop_reason and not self._awaits_approval:
                self._steps.start_ready(self._may_start, self._room)
            if self._steps.running or self._errand is not None:
                return
            if self._pauses.waiting and not self._stop_reason:
                return
            self._when_quiet()

    def _may_start(self, state: StepState) -> bool:
        if self._dispatch.is_out_of_time():
            self._stop_reason = self._dispatch.out_of_time_message
            return False
        if self._errand is not None:
            is_safe = not state.step.replan and not self.settings.has_effects(state.step)
            return self._plan is None and is_safe
        if self._replans_always:
            self._turn = self._turn or state
            return state is self._turn
        return True

    def _when_quiet(self) -> None:
        failed = [state for state in self.board.round if state.failure is not None]
        handover = next(
            (s for s in self.board.round if s.step.replan and s.status == "running"), None
        )
        if self._stop_reason:
            self._end(
                Ending(error=_joined(self._unrecovered, _describe(failed), self._stop_reason))
            )
        elif self._plan is None:
            self._begin()
        elif failed:
            self._after_failure(failed)
        elif handover is not None:
            self._replan(
                "step", f"The plan stopped here to be extended. {handover.step.description}"
            )
        elif self._turn is not None:
            self._replan("review", "Review the rest of the plan in the light of these results.")
        else:
            self._answer()

    # Planning

    def _begin(self) -> None:
        if self.settings.plan is None:
            self._errand = _Errand(PlanJob(brief=self.settings.task))
        else:
            self._adopt(self.settings.plan)

    def _after_failure(self, failed: list[StepState]) -> None:
        self._unrecovered = _describe(failed)
        self._forget_cached_plan()
        most = self.settings.limits.max_replans
        is_final = any(state.failure and state.failure.kind == "final" for state in failed)
        if is_final or self.settings.replan == "never" or self.settings.plan is not None:
            self._give_up()
        elif self._replans >= most:
            self._give_up(f"No replan is left (max_replans={most}).")
        else:
            self._replans += 1
            unfinished = [state.step for state in self.board.round if state.status != "completed"]
            self._failed_plans += [[state.step for state in self.board.round], unfinished]
            self._replan("failure", "A step failed. Find another way to do the task.")

    def _replan(self, cause: Literal["failure", "step", "review"] | None, reason: str) -> None:
        self._cause = cause
        self._dispatch.emit(Replanning, reason=(self._unrecovered or reason).strip())
        job = PlanJob(
            brief=briefs.for_planner(self.board, self.settings, reason.strip(), self._feedback),
            completed=tuple(state.step for state in self.board.having("completed")),
            taken=tuple(state.step.id for state in self.board if state.status != "pending"),
            is_first=False,
        )
        self._errand = _Errand(job)

    def _on_drafted(self, fact: Drafted) -> None:
        if self._errand is None or self._errand.key != fact.key:
            return
        self._dispatch.emit(StepPlanned, step=fact.step.model_copy(deep=True))
        is_early = self.settings.start_early and self._plan is None and not self._replans_always
        if is_early and len(self.board.round) < self.settings.limits.max_steps:
            self.board.add(fact.step)

    def _on_planned(self, plan: Plan, cache_entry: tuple[str, str] | None) -> None:
        if self._plan is None and cache_entry is not None:
            self._cacheable = CacheJob(cache_key=cache_entry[0], text=cache_entry[1])
        if self._cause == "failure":
            self._on_plan_after_failure(plan)
        elif self._cause is None:
            self._adopt(plan)
        else:
            self._on_revised_plan(plan)

    def _on_plan_after_failure(self, plan: Plan) -> None:
        if plan.fallback:
            self._give_up(f"The replan could not be used: {plan.fallback}")
        elif not plan.steps:
            # Words alone repair nothing: they may be the answer, but the failure stands.
            self._give_up("The planner found no other way.", self._filled(plan.answer))
        elif any(same_work(plan.steps, tried) for tried in self._failed_plans):
            self._give_up("The replan changed nothing.")
        else:
            self._adopt(plan)

    def _on_revised_plan(self, plan: Plan) -> None:
        is_same = same_work(plan.steps, [state.step for state in self.board.round])
        if self._cause == "review" and (plan.fallback or is_same):
            self._turn = None
        elif plan.fallback:
            self._stop(f"The replan could not be used: {plan.fallback}")
        elif is_same or (plan.steps and all(step.replan for step in plan.steps)):
            self._stop("The replan changed nothing.")
        else:
            self._adopt(plan)

    def _adopt(self, plan: Plan, *, approved: bool = False) -> None:
        is_first = self._plan is None
        if problem := size_problem(plan, None if is_first else self.board, self.settings.limits):
            self._stop(problem)
            return
        if is_first:
            kept = _common_start(self.board.round, plan.steps)
            self._steps.keep_first(kept)
        else:
            kept = 0
            for handover in self.board.having("running"):
                handover.text = "The planner has written the steps that follow."
                self._steps.end(handover)
            self._steps.new_round()
        added = [self.board.add(step) for step in plan.steps[kept:]]
        self._plan, self._turn = plan, None
        self._dispatch.emit(PlanReady, plan=self.plan())
        for state in added:
            if state.status == "skipped":
                self._steps.announce_end(state)
        if self.settings.plan_only:
            self._end(Ending())
        elif self.settings.approve and not approved:
            self._pauses.add(Request("plan", "Run this plan?"), plan=plan.model_copy(deep=True))
        else:
            self._unrecovered = None

    def _on_plan_decided(self, decision: Any) -> None:
        if decision is True:
            self._unrecovered = None
            return
        self._forget_cached_plan()
        if decision is False:
            self._stop("The user refused the plan.")
        elif isinstance(decision, Plan):
            self._adopt(decision, approved=True)
        else:
            self._feedback.append(decision)
            self._replan(None, "Write the plan again, following the feedback.")

    # Ending

    def _answer(self) -> None:
        template = self._plan.answer if self._plan else None
        answer = self._filled(template)
        if self.settings.structured or (answer is None and self.settings.has_summarizer):
            self._summarize(Ending(answer or ""))
        elif answer is None and template is not None:
            self._end(Ending(error=f"The plan's answer does not fit the results: {template}"))
        else:
            texts = [state.text for state in self.board if state.step.id in self.board.outputs]
            self._end(Ending(answer if answer is not None else (texts or [""])[-1] or ""))

    def _filled(self, template: str | None) -> str | None:
        if template is None or not template.strip():
            return None
        try:
            return Values(self.board.outputs, self.settings.inputs).text(template)
        except PlanError:
            self._forget_cached_plan()
            return None

    def _give_up(self, why: str | None = None, answer: str | None = None) -> None:
        """End with the failure, and with what can be said from the work that did finish."""
        ending = Ending(answer or "", _joined(self._unrecovered, why))
        self._steps.abandon(why or "An earlier step failed.")
        if answer is None and self.board.outputs and self.settings.has_summarizer:
            self._summarize(ending)
        else:
            self._end(ending)

    def _summarize(self, ending: Ending) -> None:
        results = briefs.for_summarizer(self.board, self.settings)
        if ending.answer:
            results += f"\n\nThe answer: {ending.answer}"
        structured = self.settings.structured and ending.error is None
        self._ending = ending
        self._errand = _Errand(SummaryJob(results=results, structured=structured))

    def _stop(self, reason: str) -> None:
        self._stop_reason = reason
        if self._plan is None:
            self._steps.keep_first(0)

    def _end(self, ending: Ending, *, streamed: bool = False) -> None:
        self._ending = ending
        if ending.error is not None:
            self._steps.abandon(self._stop_reason or ending.error)
            self._forget_cached_plan()
        if ending.answer and not streamed:
            self._dispatch.emit(AnswerToken, text=ending.answer)
        self._errand = _Errand(self._cacheable) if self._cacheable else None

    def _forget_cached_plan(self) -> None:
        if self._cacheable is not None:
            self._cacheable = CacheJob(cache_key=self._cacheable.cache_key, text=None)

    # Jobs and decisions

    def _launch_errand(self, errand: _Errand, delay: float = 0) -> None:
        if self._plan is None:
            self._steps.keep_first(0)  # another attempt streams its own steps
        errand.key = self._dispatch.launch(errand.job, _ROLES[type(errand.job)], delay)

    def _on_finished(self, key: str, outcome: Outcome) -> None:
        if self._errand is not None and key == self._errand.key:
            self._on_errand_finished(self._errand, outcome)
            return
        self.spend["executor"] += outcome.spend
        if key in self._steps.running:
            self._steps.finish(key, outcome)
            if outcome.failure is not None and outcome.failure.kind == "limit":
                self._stop_reason = outcome.failure.message

    def _on_errand_finished(self, errand: _Errand, outcome: Outcome) -> None:
        self._errand = None
        if isinstance(errand.job, CacheJob):
            return
        self.spend[_ROLES[type(errand.job)]] += outcome.spend
        if outcome.failure is not None:
            self._on_errand_failed(errand, outcome.failure)
        elif self._ending is None:
            self._on_planned(outcome.value, outcome.cache_entry)
        else:
            answer = self._ending.answer or outcome.text or ""
            self._end(
                Ending(answer, self._ending.error, outcome.value), streamed=outcome.value is None
            )

    def _on_errand_failed(self, errand: _Errand, failure: Failure) -> None:
        errand.tried += failure.tries
        if failure.kind == "lost":
            failure = Failure(failure.message, "transient")
        if (delay := self._dispatch.retry(failure, errand.tried)) is not None:
            self._errand = errand
            self._launch_errand(errand, delay)
        elif self._ending is None:
            self._stop(f"Planning failed: {failure.message}")
        else:
            self._end(
                Ending(error=_joined(self._ending.error, f"The summary failed: {failure.message}"))
            )

    def _on_decided(self, decision: Any) -> None:
        waiting = self._pauses.waiting.pop(0)
        if waiting.unit is None:
            self._on_plan_decided(decision)
        else:
            self._steps.decide(waiting, waiting.unit, decision)

    def _on_opened(self) -> None:
        self._halted = False
        self._steps.lose_running()
        if self._errand is not None:
            self._errand.key = None

    def _on_halted(self, unstarted: tuple[str, ...]) -> None:
        self._halted = True
        for key in unstarted:
            if key in self._steps.running:
                self._steps.take_back(key)

    @property
    def _errand_job(self) -> Job | None:
        return self._errand.job if self._errand else None

    @property
    def _awaits_approval(self) -> bool:
        return any(waiting.unit is None for waiting in self._pauses.waiting[:1])

    @property
    def _replans_always(self) -> bool:
        return self.settings.replan == "always" and self.settings.plan is None

    @property
    def _room(self) -> int:
        limits = self.settings.limits
        has_budget = limits.max_model_calls is not None or limits.max_tokens is not None
        return 1 if has_budget and not self.settings.shares_budget else limits.max_concurrency


def _common_start(drafts: list[StepState], steps: list[Step]) -> int:
    pairs = enumerate(zip(drafts, steps, strict=False))
    return next(
        (n for n, (draft, step) in pairs if draft.step != step), min(len(drafts), len(steps))
    )


def _describe(failed: list[StepState]) -> str:
    return " ".join(f"Step {s.step.id} failed: {s.failure.message}" for s in failed if s.failure)


def _joined(*sentences: str | None) -> str:
    """The sentences in order, less any that an earlier one already holds."""
    text = ""
    for sentence in filter(None, sentences):
        text = text if sentence in text else f"{text} {sentence}".strip()
    return text
