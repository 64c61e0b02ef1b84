"""A run as its records leave it.

`RunState.apply` is a fold: it decides nothing, and what it makes of a record never changes. So a
saved run reads the same whatever becomes of the rules that wrote it.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from plan_and_execute._engine import records
from plan_and_execute._engine.jobs import CodeEnding, Failure, PauseRequest, TokenUsage
from plan_and_execute._engine.ledger import Call, Ledger
from plan_and_execute._engine.phases import Phase, next_phase
from plan_and_execute._engine.records import Record, WorkId
from plan_and_execute._engine.rereads import tools_left
from plan_and_execute._engine.settings import KeptStep, RunSettings
from plan_and_execute._engine.tries import Path, begin_try, give_up_on
from plan_and_execute._plan.arguments import fit_arguments
from plan_and_execute._plan.errors import PlanError, RunError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.scope import may_replan, tools_named_by
from plan_and_execute._plan.references import (
    references_in,
    references_in_code,
    steps_referred_to,
    templates_of,
)
from plan_and_execute._plan.resolving import ReferenceResolver
from plan_and_execute._plan.step import Step, StepStatus, continued_by
from plan_and_execute._plan.values.blocks import readable
from plan_and_execute._plan.values.fingerprints import fingerprint
from plan_and_execute._plan.values.text import excerpt, to_text


@dataclass(eq=False, slots=True)
class StepState:
    """How far one step has got. `position` orders the steps; `round` counts the plans."""

    step: Step
    position: int
    round: int
    status: StepStatus = "pending"
    text: str | None = None
    failure: Failure | None = None
    attempts: int = 0
    started: float | None = None
    finished: float | None = None
    spend: TokenUsage = field(default_factory=TokenUsage)
    tools_used: dict[str, None] = field(default_factory=dict)
    works: dict[int | None, "WorkItem"] = field(default_factory=dict)
    items: list[Any] | None = None
    """The `for_each` list, once it is known."""
    item_outputs: dict[int, Any] = field(default_factory=dict)
    item_texts: dict[int, str] = field(default_factory=dict)
    item_failures: dict[int, Failure] = field(default_factory=dict)
    shared_args: dict[str, Any] = field(default_factory=dict)
    """Large arguments that are the same for every item, so that its calls hold one copy."""
    is_input_cut: bool = False

    @property
    def failure_text(self) -> str:
        return "" if self.failure is None else f"Step {self.step.id} failed: {self.failure.message}"

    def work(self, item: int | None = None) -> "WorkItem":
        if item not in self.works:
            self.works[item] = WorkItem(self, item)
        return self.works[item]

    def open_items(self, start: int = 0) -> Iterator[int]:
        """The items that have not ended, in order."""
        items = range(start, len(self.items or ()))
        return (n for n in items if n not in self.item_outputs and n not in self.item_failures)

    def item_name(self, index: int) -> str:
        return excerpt(readable((self.items or [])[index]), 80)


@dataclass(eq=False, slots=True)
class WorkItem:
    """What one job works on: a step, or one item of a `for_each` step."""

    state: StepState
    item: int | None = None
    attempts: int = 0
    is_in_own_code: bool = False
    """An override's own code was running when it was last heard of."""
    is_in_doubt: bool = False
    """Such code was cut off, and nobody has said what became of it."""
    handled: tuple[str, ...] = ()
    """The `site` of each call whose surprises the plan itself deals with."""
    tries: list[tuple[int, Path]] = field(default_factory=list)
    """As in `begin_try`."""

    @property
    def id(self) -> WorkId:
        return self.state.step.id, self.item

    def __lt__(self, other: "WorkItem") -> bool:
        return (self.state.position, self.item or 0) < (other.state.position, other.item or 0)


@dataclass(frozen=True, slots=True)
class WaitingPause:
    """A pause, and the work that it holds up. With none, it holds up the plan or the answer."""

    number: int
    request: PauseRequest
    work: WorkItem | None = None


class RunState:
    """All that is known of a run. Only `apply` changes it. Iterating gives its steps in order."""

    def __init__(self, settings: RunSettings, applied: Iterable[Record] = ()) -> None:
        self.settings = settings
        self.phase = Phase.STARTING
        self.now = 0.0
        self.retried_at = 0.0
        """When `run_timeout` began to count."""
        self.spend = {role: TokenUsage() for role in ("planner", "executor", "summarizer")}

        self.plan: Plan | None = None
        """The newest plan."""
        self.round = 0
        self.plan_request = records.PlanRequested()
        self.plan_requests: dict[int, records.PlanRequested] = {}
        """By round: the request that ended it."""
        self.offered: dict[int, tuple[str, ...] | None] = {}
        """By round, as in `PlanAdopted`."""
        self.feedback: list[str] = []
        self.failed_plans: list[list[Step]] = []
        """Each plan that failed, and then the part of it that had not completed."""
        self.replans = 0
        self.times_gone_on = 0
        self.unreviewed: int | None = None
        """The first step to start since the planner was last asked."""
        self.unrecovered: str | None = None
        self.cache_entry: records.CacheEntryChanged | None = None
        self.cache_warnings: tuple[str, ...] = ()
        self.needs: dict[str, bool] | None = None
        """By tool: whether the task may need it, as the first plan or a model has said.

        `None` if the run may use any.
        """

        self.steps: dict[int, StepState] = {}
        self.current_steps: list[StepState] = []
        """Those of the newest plan."""
        self.outputs: dict[int, Any] = {
            step.id: settings.earlier[step.id].value for step in settings.earlier_steps("completed")
        }
        """Those of earlier turns too."""
        self.reused: dict[int, KeptStep] = {}
        """For each step that was not done again: the one whose result it has."""
        self.running: dict[WorkItem, None] = {}
        self.log = Ledger(settings.offered, settings.edition)
        held = [*settings.unmended, *filter(None, [settings.reuse])]
        self._note_left(k.step for turn in held for k in turn.steps if k.status != "completed")
        self.pauses: list[WaitingPause] = []
        """In the order they arose. Only the first is shown."""
        self.first_confirmation: WaitingPause | None = None
        self.has_refusal = False
        """A person has refused a call, even if a retry has since asked them again."""

        self.stop_reason: str | None = None
        self.summary_request = records.SummaryRequested()
        self.under_review = records.RunEnded()
        self.ending: records.RunEnded | None = None
        self.taken_up_by: str | None = None

        self.earlier_plans: list[Plan] = []
        self._positions, self._pause_numbers = count(), count(1)
        self._parsed: dict[str, Any] = {}
        for record in applied:
            self.apply(record)

    def __iter__(self) -> Iterator[StepState]:
        return iter(list(self.steps.values()))

    def with_status(self, *statuses: StepStatus) -> list[StepState]:
        return [state for state in self if state.status in statuses]

    @property
    def has_results(self) -> bool:
        """Whether any step of its own has one."""
        return any(step_id in self.outputs for step_id in self.steps)

    @property
    def has_skips(self) -> bool:
        return bool(self.log.skipped) or any(kept.skipped for kept in self.reused.values())

    def failures(self) -> str:
        """The newest plan's failures in words; empty if there are none."""
        return " ".join(state.failure_text for state in self.current_steps if state.failure)

    @property
    def total_spend(self) -> TokenUsage:
        return sum(self.spend.values(), TokenUsage())

    @property
    def has_failed(self) -> bool:
        return self.ending is not None and self.ending.error is not None

    @property
    def is_cancelled(self) -> bool:
        return self.ending is not None and self.ending.is_cancelled

    @property
    def time_left(self) -> float | None:
        """Seconds until `run_timeout`."""
        most = self.settings.limits.run_timeout
        return None if most is None else self.retried_at + most - self.now

    @property
    def shown_pause(self) -> WaitingPause | None:
        """The decision that the run is waiting for, if any."""
        is_shown = self.phase in (Phase.RUNNING, Phase.APPROVING) and not self.stop_reason
        return self.pauses[0] if self.pauses and is_shown else None

    def is_needed(self, tool: str, has_read: bool) -> bool | None:
        """Whether a step may have this tool's effects. `None` until a model has been asked.

        `has_read` says whether the step has seen results. The writer of a replan always has.
        """
        if self.needs is None or self.needs.get(tool) or not (has_read or self.round):
            return True
        is_approved = self.settings.approve and tool in self._named(s.step for s in self)
        return is_approved or self.needs.get(tool)

    def _named(self, steps: Iterable[Step]) -> list[str]:
        return [name for step in steps for name in tools_named_by(step, self.settings.tools or ())]

    def resolver(self, item: Any = None) -> ReferenceResolver:
        inputs, writes_none = self.settings.inputs, self.settings.edition == 2
        return ReferenceResolver(self.outputs, inputs, item, self._parsed, writes_none)

    def resolver_for(self, work: WorkItem) -> ReferenceResolver:
        items = work.state.items
        return self.resolver(None if work.item is None or items is None else items[work.item])

    def arguments(self, step: Step, resolver: ReferenceResolver) -> dict[str, Any]:
        """A tool step's arguments, with its references filled in. Raises `PlanError`."""
        tool = self.settings.spec_of(step.tool or "")
        return fit_arguments(resolver.arguments(step.args, tool), tool)

    def variables(self, step: Step, resolver: ReferenceResolver) -> dict[str, Any]:
        """A code step's `args`, and the value of each reference by its text. Raises `PlanError`."""
        found = {each.text: resolver.lookup(each) for each in references_in_code(step.code)}
        return {**resolver.resolve(step.args), **found}

    def given_to(self, work: WorkItem) -> dict[str, Any]:
        """The `args` of a job for this work. Raises `PlanError`."""
        step = work.state.step
        if step.kind == "code":
            return self.variables(step, self.resolver_for(work))
        if self.settings.edition > 2 and (self.log.ever_skipped or self.reused):
            self._refuse_skipped_results(step, self.resolver_for(work))
        return {} if step.kind != "tool" else self.arguments(step, self.resolver_for(work))

    def _refuse_skipped_results(self, step: Step, resolver: ReferenceResolver) -> None:
        """Only code can test whether a call was made."""
        for found in references_in(step.args if step.kind == "tool" else step.description):
            if resolver.lookup(found) is None:
                skipping = {call.start.step for call in self.log.skipped}
                skipping |= {n for n, kept in self.reused.items() if kept.skipped}
                is_item = found.root == "item"
                if skipping & {*(steps_referred_to(step.for_each) if is_item else [found.root])}:
                    raise PlanError(f"{found.text} has no value, since the user skipped its call.")

    def calls_of(self, state: StepState) -> list[Call]:
        """Those of a step and of all its items."""
        return [call for work in state.works.values() for call in self.log.of(work.id)]

    def continued_by(self, step: Step) -> list[Step]:
        """The code steps that one goes on from, in this run and in earlier turns, oldest first."""
        known = (each.step for each in (*self.settings.earlier.values(), *self))
        return continued_by(step, {each.id: each for each in known})

    def code_ending(self, state: StepState) -> CodeEnding:
        transcript = self.log.transcripts.get((state.step.id, None))
        return CodeEnding() if transcript is None else transcript.ending

    def with_planned(
        self, work: WorkItem, args: dict[str, Any], planned: Collection[str]
    ) -> dict[str, Any]:
        """Recorded arguments, with those that were left out for their size put back."""
        return args | {name: self._planned_argument(work, name) for name in planned}

    def _planned_argument(self, work: WorkItem, name: str) -> Any:
        step = work.state.step
        alone = step.model_copy(update={"args": {name: step.args[name]}})
        try:
            return self.arguments(alone, self.resolver_for(work))[name]
        except PlanError:  # read where the user's classes are unknown
            return step.args[name]

    def apply(self, record: Record) -> None:
        """Take the next record."""
        self.phase = next_phase(self.phase, record)
        if isinstance(record, records.OfWork):
            self._apply_to_work(self.steps[record.step].work(record.item), record)
            return
        match record:
            case records.TimePassed():
                self.now = record.at
            case records.StepBegan():
                state = self.steps[record.step]
                state.status, state.started = "running", self.now
                self.unreviewed = record.step if self.unreviewed is None else self.unreviewed
            case records.ItemsListed():
                self.steps[record.step].items = record.items
            case records.StepReused():
                self._reuse(self.steps[record.step], record.source)
            case records.StepSkipped():
                self.steps[record.step].status = "skipped"
            case records.StepsReopened():
                self._reopen(record)
            case records.PauseRaised():
                self._raise_pause(record)
            case records.DecisionMade():
                self._decide(self.pauses.pop(0), record.decision)
            case records.TokensUsed():
                self.spend[record.role] += record.spend
            case records.StopRequested():
                self.stop_reason = record.reason
            case records.SummaryRequested():
                self.summary_request, self.pauses = record, []
            case records.ReviewRequested():
                self.under_review = record.ending
            case records.RunEnded():
                self.ending, self.pauses = record, []
            case records.RunTakenUp():
                self.taken_up_by = record.by
            case records.RunRetried():
                self._retry(record)
            case _:
                self._apply_to_plan(record)

    def _apply_to_plan(self, record: Record) -> None:
        match record:
            case records.PlanRequested():
                self._request_plan(record)
            case records.StepDrafted():
                self._add(record.step)
            case records.DraftsDropped():
                self._forget(self.current_steps[record.kept :])
            case records.PlanAdopted():
                self._adopt(record)
            case records.WentOn():
                self.replans, self.times_gone_on = self.replans - 1, self.times_gone_on + 1
                self.failed_plans, self.unrecovered = self.failed_plans[:-2], None
            case records.PlanRejected():
                self.unreviewed = None
            case records.ApprovalRequested():
                request = PauseRequest("plan", "Run this plan?")
                self.pauses.append(WaitingPause(next(self._pause_numbers), request))
            case records.PlanDecided():
                self.pauses.pop(0)
            case records.FailureChanged():
                self.unrecovered = record.failure
            case records.CacheEntryChanged():
                self.cache_entry = record
            case records.CacheUpdated():
                self.cache_warnings = record.warnings

    def _apply_to_work(self, work: WorkItem, record: Record) -> None:
        match record:
            case records.JobStarted():
                work.attempts += 1
                self.running[work] = None
            case records.JobEnded():
                self._end_job(work, record)
            case records.WorkEnded():
                self._end_work(work, record)
            case records.SurpriseFound():
                self.log.doubt(record)
            case records.SurpriseSettled():
                self._settle(work, record)
            case records.CallStarted():
                self._start_call(work, record)
            case records.CallEnded() | records.CallAnswered() | records.CodeEnded():
                self.log.apply(record)
            case records.DecisionTaken() | records.ReadsChecked() | records.WorkRetried():
                self.log.apply(record)
            case records.NeedAnswered() if self.needs is not None:
                self.needs.setdefault(record.tool, record.is_needed)
            case records.CallRetried():
                work.attempts += 1
            case records.ModelReplied():
                self.log.apply(record)
                self._add_spend(work, record.spend)
            case records.InputCut():
                work.state.is_input_cut = True
            case records.TryBegan():
                begin_try(record, work.tries, self.log)
            case records.OwnCodeChanged():
                work.is_in_own_code = record.is_running

    def _request_plan(self, record: records.PlanRequested) -> None:
        self.plan_request = self.plan_requests[self.round] = record
        if record.feedback is not None:
            self.feedback.append(record.feedback)
        self.replans += record.cause in ("failure", "rejection")
        if record.cause == "failure":
            self.failed_plans.append([state.step for state in self.current_steps])
            unfinished = [state for state in self.current_steps if state.status != "completed"]
            self.failed_plans.append([state.step for state in unfinished])

    def _adopt(self, record: records.PlanAdopted) -> None:
        is_first = self.plan is None or all(s.status == "pending" or s.step.replan for s in self)
        if is_first and self.settings.checks_new_effects and self.settings.plan is None:
            steps = record.plan.steps
            is_plain = all(s.kind in ("agent", "replan") and s.tools is None for s in steps)
            self.needs = None if is_plain else dict.fromkeys(self._named(steps), True)
        if self.plan is not None:
            broken_off = {s.step.id for s in self.current_steps if s.failure and not s.step.tool}
            self._forget([state for state in self.current_steps if state.status == "pending"])
            self.current_steps, self.round = [], self.round + 1
            self.log.begin_plan(record, self.outputs, broken_off)
            self.earlier_plans.append(self.plan)
            self._note_left(state.step for state in self.with_status("failed", "skipped"))
        for step in record.plan.steps[len(self.current_steps) :]:  # the others were drafted
            self._add(step)
        self.plan, self.unreviewed, self.offered[self.round] = record.plan, None, record.offered
        self.log.offers.are_meant = not self.round and self._only_asks_again(record.plan)

    def _only_asks_again(self, plan: Plan) -> bool:
        """Whether its effects are all written out, and all made by turns that failed at others.

        Such a plan does not take up their work, so it has a task of its own for these calls.
        """
        if not self.settings.inherited.owed or self.settings.reuse is not None:
            return False
        made = {call.start.asked for call in self.log.offers.effects}
        acting = (s for s in plan.steps if may_replan(s) or self.settings.has_effects(s))
        calls = ((step.args, self.settings.spec_of(step.tool or "")) for step in acting)
        return all(fingerprint(fit_arguments(args, tool), tool) in made for args, tool in calls)

    def _add(self, step: Step) -> None:
        state = self.steps[step.id] = StepState(step, next(self._positions), self.round)
        self.current_steps.append(state)
        if (offers := self.log.offers).readings:
            offers.written_out.discard(step.id)
            if step.kind == "tool" and not steps_referred_to(templates_of(step)):
                offers.written_out.add(step.id)

    def _note_left(self, unfinished: Iterable[Step]) -> None:
        if self.log.offers.readings:
            self.log.offers.tools_left.update(tools_left(unfinished, self.settings))

    def _reuse(self, state: StepState, source: int) -> None:
        assert self.settings.reuse is not None
        kept = next(kept for kept in self.settings.reuse.steps if kept.step.id == source)
        state.status, state.text, state.finished = "completed", kept.shown, self.now
        state.is_input_cut = kept.is_input_cut
        self.outputs[state.step.id], self.reused[state.step.id] = kept.value, kept
        if kept.transcript is not None:
            own = self.log.transcripts[state.work().id]
            own.results, own.ending = dict(kept.transcript.results), kept.transcript.ending
            own.seen_by_code = dict(kept.transcript.seen_by_code)

    def _forget(self, states: list[StepState]) -> None:
        for state in states:
            self._drop_work(state, list(state.works))
            del self.steps[state.step.id]
            self.reused.pop(state.step.id, None)
            self.outputs.pop(state.step.id, None)
            self.log.outlooks.pop(state.step.id, None)
        self.current_steps = [state for state in self.current_steps if state.step.id in self.steps]

    def _drop_work(self, state: StepState, items: Iterable[int | None]) -> None:
        dropped = {state.works.pop(item) for item in items}
        for work in dropped:
            self.running.pop(work, None)
            self.log.forget(work.id)
        self.pauses = [pause for pause in self.pauses if pause.work not in dropped]

    def _add_spend(self, work: WorkItem, spend: TokenUsage) -> None:
        if spend.calls or spend.tokens:
            work.state.spend += spend
            self.spend["executor"] += spend

    def _end_job(self, work: WorkItem, record: records.JobEnded) -> None:
        del self.running[work]
        self.log.cut_off(work.id)
        self._add_spend(work, record.spend)
        state, work.is_in_own_code, work.is_in_doubt = work.state, False, record.may_be_running
        state.tools_used.update(dict.fromkeys(record.tools_used))
        state.attempts = max(state.attempts, work.attempts - (record.attempt == "unneeded"))
        work.attempts -= record.attempt != "made"

    def _start_call(self, work: WorkItem, record: records.CallStarted) -> None:
        state = work.state
        if record.planned:
            known = {
                name: state.shared_args[name] for name in state.shared_args.keys() & record.planned
            }
            args = self.with_planned(work, record.args | known, set(record.planned) - known.keys())
            for name in record.planned:
                if all(found.root != "item" for found in references_in(state.step.args[name])):
                    state.shared_args[name] = args[name]
            record = replace(record, args=args)
        if record.key and record.is_made:
            state.tools_used[record.tool] = None
            if self.needs is not None and not record.is_unwanted:  # as before any result was read
                self.needs.setdefault(record.tool, True)
        if work.tries and record.is_made and not record.is_read:
            repeated = (c for c in self.log.offers.effects if c.start.asked == record.asked)
            give_up_on((c for c in repeated if c.start.work == work.id), self.settings, self.log)
        self.log.apply(record)
        if record.reuses is not None:
            acting = (each for each in self.running if self.settings.calls_effects(each.state.step))
            self.log.offers.has_order &= all(each is work for each in acting)

    def _end_work(self, work: WorkItem, record: records.WorkEnded) -> None:
        state = work.state
        if work.tries and record.failure is not None and record.failure.surprise is None:
            give_up_on(self.log.of(work.id), self.settings, self.log)
        if work.item is not None:
            if record.failure is not None:
                state.item_failures[work.item] = record.failure
            else:
                output = self._output(work, record)
                state.item_outputs[work.item], state.item_texts[work.item] = output
            return
        if record.failure is None:
            self.log.outlooks.pop(record.step, None)
        elif record.failure.surprise is None:  # or its approvals would be asked for again
            self.log.outlooks[record.step].lapse()
        state.failure, state.finished = record.failure, self.now
        state.status = "completed" if record.failure is None else "failed"
        if record.failure is not None:
            state.text = f"Finished items:\n{_items_text(state)}" if state.item_texts else None
        elif state.step.replan:
            state.text = record.text
        elif state.items is not None:
            self.outputs[record.step] = [value for _, value in sorted(state.item_outputs.items())]
            state.text = _items_text(state) or "[]"
        else:
            self.outputs[record.step], state.text = self._output(work, record)

    def _settle(self, work: WorkItem, record: records.SurpriseSettled) -> None:
        self.log.settle(record)
        if record.verdict == "handled" and record.surprise is not None:
            work.handled += (record.surprise.site,)
        if record.verdict != "failed":
            state, self.pauses = work.state, [each for each in self.pauses if each.work is not work]
            state.status, state.text, state.failure, state.finished = "running", None, None, None
            state.item_failures.pop(work.item or 0, None)

    def _output(self, work: WorkItem, record: records.WorkEnded) -> tuple[Any, str]:
        if record.from_call is not None:
            result = self.log.transcripts[work.id].results[record.from_call]
            if result.missing is not None:
                raise RunError(result.missing)
            return result.value, result.text if record.text is None else record.text
        return record.value, to_text(record.value) if record.text is None else record.text

    def _raise_pause(self, record: records.PauseRaised) -> None:
        request, log = record.request, self.log
        work = None if record.step is None else self.steps[record.step].work(record.item)
        self.pauses.append(WaitingPause(next(self._pause_numbers), request, work))
        if work is not None and request.is_about_whole_step:
            work.is_in_doubt = True
        if record.step is not None and request.is_confirmation:
            log.note_pause(record.step, request)
            self.first_confirmation = self.first_confirmation or self.pauses[-1]
        if request.call is not None and log.calls[request.call] in log.unchecked:
            log.standing_doubt = log.standing_doubt or request

    def _decide(self, pause: WaitingPause, decision: Any) -> None:
        self.has_refusal |= decision is False and pause.request.kind != "question"
        number = pause.request.call
        if number is not None:  # parallel steps may each have stopped at the same call
            self.pauses = [other for other in self.pauses if other.request.call != number]
        if number is not None and self.log.calls[number].start.reuses is not None:
            if decision is not False:  # else the doubt stands, for a retry to ask about
                are_all_kept = decision is not True and self.settings.edition > 2
                for reuse in [self.log.calls[number], *self.log.unchecked * are_all_kept]:
                    self.log.keep(reuse)
        elif pause.work is not None:
            pause.work.is_in_doubt &= decision is False
            self.log.decide(pause.work.id, pause.request, decision)

    def _retry(self, record: records.RunRetried) -> None:
        while self.round > record.round:
            self._forget([state for state in self if state.round == self.round])
            self.log.undo_plan()
            self.plan, self.round = self.earlier_plans.pop(), self.round - 1
            self.current_steps = [state for state in self if state.round == self.round]
            for step in self.plan.steps:
                if step.id not in self.steps:
                    self._add(step)
        for state in self.current_steps:
            if state.status != "completed":
                self._reset(state, from_item=len(state.items or ()))
        self.ending = self.stop_reason = self.unrecovered = self.unreviewed = None
        self.retried_at = self.now
        self.log.note_retry(self.settings.spec_of)

    def _reopen(self, record: records.StepsReopened) -> None:
        reuse = self.log.calls[record.call]
        first, item = self.steps[reuse.start.step], reuse.start.item
        self.log.rewind_to(reuse)
        work = first.work(item)
        self.running.pop(work, None)
        self.pauses = [pause for pause in self.pauses if pause.work is not work]
        if item is not None:
            self._drop_work(first, [n for n in first.works if n is not None and n > item])
        self._reset(first, from_item=item or 0)
        for state in (self.steps[step_id] for step_id in record.later):
            self._drop_work(state, list(state.works))
            self._reset(state, from_item=0)
            state.items = None
        reopened = {*self.current_steps, first, *(self.steps[n] for n in record.later)}
        self.current_steps = sorted(reopened, key=lambda state: state.position)
        self.unreviewed = None

    def _reset(self, state: StepState, from_item: int) -> None:
        self.outputs.pop(state.step.id, None)
        self.reused.pop(state.step.id, None)
        self.log.outlooks[state.step.id].lapse()
        state.status, state.text, state.failure, state.finished = "pending", None, None, None
        state.item_outputs = {n: v for n, v in state.item_outputs.items() if n < from_item}
        state.item_texts = {n: text for n, text in state.item_texts.items() if n < from_item}
        state.item_failures, state.shared_args = {}, {}


def _items_text(state: StepState) -> str:
    """Each result beside its item, since a bare list would leave a reader counting."""
    texts = sorted(state.item_texts.items())
    return "\n".join(f"{state.item_name(index)}: {text}" for index, text in texts)
