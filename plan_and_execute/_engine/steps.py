"""The life of a step: from ready, through jobs, retries and pauses, to its end."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal

from plan_and_execute._engine import records, surprises
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.calls import ask_if_made, cut_off_message, not_reused, repeats_due
from plan_and_execute._engine.jobs import (
    Failure,
    Foreseen,
    Outcome,
    PauseRequest,
    StepJob,
    Surprise,
    ToolResult,
)
from plan_and_execute._engine.ledger import Call, given_by_hand
from plan_and_execute._engine.outbox import Outbox
from plan_and_execute._engine.outdated import reads_to_check
from plan_and_execute._engine.outlook import with_repeats, without_repeats
from plan_and_execute._engine.reuse import acted_before, reuse_of
from plan_and_execute._engine.schedule import Schedule
from plan_and_execute._engine.state import RunState, StepState, WaitingPause, WorkItem
from plan_and_execute._engine.step_inputs import (
    combined_failure,
    earlier_code,
    list_items,
    step_prompt,
)
from plan_and_execute._engine.unmade import stop_for_unmade
from plan_and_execute._plan.arguments import fit_arguments
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import Step, step_label
from plan_and_execute._plan.values.fingerprints import fingerprint
from plan_and_execute._plan.values.text import call_text, excerpt, to_text
from plan_and_execute.events import StepFinished, StepStarted

EVENT_CHARS = 2000
MAY_BE_RUNNING = "It has effects and may still be running, so the run is not replanned."
_MAX_LOSSES = 5


class StepRules:
    """Moves the steps along. What to do when none can move is the machine's business.

    The tool calls inside a job are not decided here: see `calls.py`.
    """

    def __init__(self, run: RunState, outbox: Outbox) -> None:
        self.schedule = Schedule(run)
        self.jobs: dict[str, WorkItem] = {}
        """The work of each running job, by the job's key."""
        self._run, self._settings, self._outbox = run, run.settings, outbox
        self._tried: Counter[WorkItem] = Counter()
        self._unannounced: list[StepState] = []
        """Steps that have failed at a surprise, and may yet go on."""

    def start_ready(self, may_start: Callable[[StepState], bool]) -> None:
        held, most = [], self._settings.max_parallel_jobs
        while len(self.jobs) < most and (work := self.schedule.take()):
            if may_start(work.state) and not self._must_take_turns(work):
                self._start(work)
            else:
                held.append(work)
        for work in held:
            self.schedule.queue(work)

    def finish(self, key: str, outcome: Outcome) -> None:
        """A running job has ended."""
        work, failure = self.jobs.pop(key), outcome.failure
        if failure is not None and failure.kind == "lost" and self._may_recover(work):
            self._recover(work, outcome)
            return
        attempt = self._kind_of_attempt(work, outcome)
        is_stopped = failure is not None and failure.kind == "final" and work.is_in_own_code
        is_unseen = outcome.may_be_running or outcome.is_own_failure or is_stopped
        self._outbox.record(
            records.JobEnded(*work.id, outcome.spend, outcome.tools_used, attempt, is_unseen)
        )
        if (request := outcome.request) is not None:
            self._pause(work, request)
        elif failure is None and self._settings.edition > 2 and (call := self._unknown_call(work)):
            what = call_text(call.start.tool, call.start.args)
            self._fail(work, Failure(f"{what} may or may not have run. {MAY_BE_RUNNING}", "final"))
        elif failure is None and not (failure := stop_for_unmade(work, outcome, self._run)):
            self._succeed(work, outcome)
        elif failure.kind != "limit" and (outcome.may_be_running or self._unknown_call(work)):
            self._fail(work, Failure(f"{failure.message} {MAY_BE_RUNNING}", "final"))
        elif failure.surprise is not None:
            self._on_surprise(work, failure, failure.surprise)
        else:
            self._retry_or_fail(work, failure)

    def _on_surprise(self, work: WorkItem, failure: Failure, surprise: Surprise) -> None:
        run = self._run
        if run.plan is None:
            return  # only the whole plan tells what rests on it, and that starts the work again
        is_vouched_for = surprises.is_vouched_for(work, surprise, run)
        may_pass = not surprise.key.is_nested  # the sub-plan's own machine has judged that
        if is_vouched_for or (may_pass and surprises.needs_no_look(work, surprise, run)):
            verdict: Any = "expected" if is_vouched_for else "handled"
            self._outbox.record(records.SurpriseSettled(*work.id, surprise, verdict))
            self.schedule.queue(work)
            return
        self._outbox.record(records.SurpriseFound(*work.id, failure))
        if self._settings.plan is None and run.times_gone_on < self._settings.limits.max_steps:
            self._fail(work, failure)
        else:
            request = surprises.question_for_person(work, failure, run)
            self._outbox.record(records.PauseRaised(request, *work.id))

    def settle_surprises(self, verdict: Literal["expected", "failed"]) -> None:
        """Those that the planner was not shown stay open when it goes on, for the next question."""
        shown = surprises.shown(self._run)
        for work, doubt in list(self._run.log.doubts.items()):
            if verdict == "failed" or doubt.surprise.name in shown:
                self._outbox.record(records.SurpriseSettled(*work, doubt.surprise, verdict))
        if not self._run.log.doubts:
            self._announce_failures()
        self.reschedule()

    def _announce_failures(self) -> None:
        while self._unannounced:
            if (state := self._unannounced.pop(0)).failure is not None:
                self.announce_end(state)

    def _decide_surprise(self, work: WorkItem, surprise: Surprise, decision: Any) -> None:
        """`Done()` also answers the other pauses at the same result."""
        is_again, works = decision is True, [work]
        result = None if is_again or decision.value is None else given_by_hand(decision)
        if not is_again and result is None:
            doubts = self._run.log.doubts
            paused = (each.work for each in self._run.pauses if each.work)
            works += [w for w in paused if w.id in doubts and doubts[w.id][0].name == surprise.name]
        for each in works:
            verdict: Any = "again" if is_again else "expected"
            self._outbox.record(records.SurpriseSettled(*each.id, surprise, verdict, result))
            self.schedule.queue(each)

    def take_back(self, keys: Iterable[str]) -> None:
        """A job that never began is as if it had not been asked for."""
        for work in [self.jobs.pop(key) for key in keys if key in self.jobs]:
            self._outbox.record(records.JobEnded(*work.id, attempt="paused"))
            self.schedule.queue(work)

    def recover_running(self) -> None:
        """The run has been taken up again, and whoever was doing its jobs is gone."""
        self.jobs = {}
        for work in list(self._run.running):
            self._recover(work, Outcome())

    def decide(self, pause: WaitingPause, decision: Any) -> None:
        """Act on the decision about the oldest pause."""
        request, work = pause.request, pause.work
        call = None if request.call is None else self._run.log.calls[request.call]
        held_up = [pause]
        if call is not None:
            held_up = [other for other in self._run.pauses if other.request.call == request.call]
        works = [each.work for each in held_up if each.work is not None]
        self._outbox.record(records.DecisionMade(decision))
        if request.is_confirmation and isinstance(decision, list):
            decision = decision[0]
        if decision is False:
            for refused in works:
                self._fail(refused, _refusal(request))
            if call is not None and call.start.reuses is not None:
                self._outbox.record(records.StopRequested(_refusal(request).message))
        elif work and (doubt := self._run.log.doubts.get(work.id)):
            self._decide_surprise(work, doubt.surprise, decision)
        elif decision is True and call is not None and call.start.reuses is not None:
            self._reopen(call)
        elif work and request.is_about_whole_step and decision is not True:
            kept = acted_before(work.state.step, self._run) if decision.value is None else None
            self._succeed(work, Outcome(kept.value if kept else decision.value))
        else:
            for decided in works:
                self.schedule.queue(decided)

    def ask_about(self, work: WorkItem) -> None:
        """Pause on work that may have had effects which the gate did not see."""
        step = work.state.step
        args = None if step.kind != "tool" else self._approved_arguments(work)
        what = step_label(step) if step.tool is None else call_text(step.tool, args or {})
        request = PauseRequest(
            "unknown", cut_off_message(f"Step {step.id}", what), tool=step.tool, args=args
        )
        self._outbox.record(records.PauseRaised(request, *work.id))

    def end(
        self, state: StepState, failure: Failure | None = None, text: str | None = None
    ) -> None:
        """Complete or fail a step that has no job, or whose items have all ended."""
        self._end_step(state, records.WorkEnded(state.step.id, text=text, failure=failure))

    def skip(self, states: Iterable[StepState]) -> None:
        for state in states:
            if state.status == "pending":
                self._outbox.record(records.StepSkipped(state.step.id))
                self.announce_end(state)

    def announce_end(self, state: StepState) -> None:
        self._outbox.emit(
            StepFinished,
            step_id=state.step.id,
            status=state.status,
            result=state.text and excerpt(state.text, EVENT_CHARS),
            error=state.failure and state.failure.message,
        )

    def abandon(self, reason: str) -> None:
        """End every step that has not ended."""
        self._announce_failures()
        for state in self._run.with_status("running"):
            self.end(state, Failure(reason, "final"))
        self.skip(self._run)

    def reschedule(self) -> list[StepState]:
        """The steps have changed. Returns those that can never start."""
        for key in [key for key, work in self.jobs.items() if work not in self._run.running]:
            del self.jobs[key]
            self._outbox.cancel(key)
        return self.schedule.rebuild()

    def adoption_of(self, plan: Plan) -> records.PlanAdopted:
        """The record for a plan that is about to replace the newest."""
        left = [state for state in self._run.current_steps if state.status != "completed"]
        unmade = [call for state in left for call in self._planned_calls(state.step, state)]
        failed = {call.start.asked for call in self._run.log.calls if call.status == "failed"}
        untried = {call.asked for call in unmade} - failed
        unreached = tuple(sorted(untried)) if failed and self._settings.edition > 2 else ()
        if not (due := repeats_due(unmade, self._run.log)):
            return records.PlanAdopted(plan, unreached=unreached)
        planned = Counter(call.asked for step in plan.steps for call in self._planned_calls(step))
        restated = {call: planned[call] - due[call] for call in due if planned[call] > due[call]}
        return records.PlanAdopted(plan, dict(due), restated, unreached)

    def _pause(self, work: WorkItem, request: PauseRequest) -> None:
        log, outlook = self._run.log, self._run.log.outlooks[work.state.step.id]
        if request.call is not None and not log.is_in_doubt(request.call):
            self.schedule.queue(work)  # it was settled while this job was ending
            return
        if request.is_foreseen and outlook.refuses(request):
            number, _ = next(outlook.decisions_for(request))
            self._outbox.record(records.DecisionTaken(*work.id, request.key, number))
            self._fail(work, _refusal(request))
            return
        if (ahead := request.ahead) is not None:
            ahead = not_reused(
                replace(ahead, calls=tuple(with_repeats(ahead.calls))), request, self._settings, log
            )
            calls = without_repeats(outlook.undecided(ahead.calls))
            request = replace(request, ahead=replace(ahead, calls=calls))
        self._outbox.record(records.PauseRaised(request, *work.id))

    def _planned_calls(self, step: Step, state: StepState | None = None) -> Iterator[Foreseen]:
        """The effects that a tool step has yet to make, if they are known."""
        if step.tool is None or not self._settings.calls_effects(step):
            return
        items: list[Any] = [None]
        with suppress(PlanError):
            if step.for_each is not None:
                known = state.items if state else None
                items = known or list_items(step, self._run.resolver(), self._max_items)
            for index, item in enumerate(items):
                calls = self._run.log.of((step.id, None if step.for_each is None else index))
                is_done = state is not None and index in state.item_outputs
                if not is_done and all(call.status == "failed" for call in calls):
                    args = self._run.arguments(step, self._run.resolver(item))
                    asked = fingerprint(args, self._settings.spec_of(step.tool))
                    yield Foreseen(step.tool, args, asked, asked)

    @property
    def _max_items(self) -> int:
        return self._settings.limits.max_items

    def _has_effects(self, work: WorkItem) -> bool:
        return self._settings.has_effects(work.state.step)

    def _unknown_call(self, work: WorkItem) -> Call | None:
        return next((call for call in self._run.log.unknown if call.start.work == work.id), None)

    def _must_take_turns(self, work: WorkItem) -> bool:
        """Jobs on different machines could both reuse a call that was made only once."""
        if self._settings.jobs_share_memory or not self._has_effects(work):
            return False
        is_another_running = any(map(self._has_effects, self.jobs.values()))
        return is_another_running and bool(self._run.log.offers)

    def _start(self, work: WorkItem) -> None:
        state, step = work.state, work.state.step
        if state.status == "pending":
            self._outbox.record(records.StepBegan(step.id))
            if self._outbox.is_watched:
                self._outbox.emit(StepStarted, step_id=step.id, description=step_label(step))
            if self._settings.reuse is not None and (reused := reuse_of(state, self._run)):
                for record in reused:
                    self._outbox.record(record)
                self.announce_end(state)
                self.schedule.release_waiters(state)
                return
            if acted_before(step, self._run):
                message = f"Step {step.id} made effects in the earlier run: {step_label(step)}"
                request = PauseRequest("unknown", f"{message} Do it again?")
                self._outbox.record(records.PauseRaised(request, *work.id))
                return
        if step.replan:
            return  # it runs until the machine has the new plan
        try:
            if step.for_each is not None and work.item is None:
                self._expand(state)
            else:
                self._launch(work)
        except PlanError as error:
            self._fail(work, Failure(str(error)))

    def _expand(self, state: StepState) -> None:
        items = list_items(state.step, self._run.resolver(), self._max_items)
        self._outbox.record(records.ItemsListed(state.step.id, items))
        if not items:
            self.end(state)
            return
        for work in self.schedule.open_work(state):
            self.schedule.queue(work)

    def _approved_arguments(self, work: WorkItem) -> dict[str, Any]:
        """What the user's own code was told to call a tool step's tool with."""
        decision = self._run.log.transcripts[work.id].decisions.get(CallId.direct().approval(0))
        if decision is None or not isinstance(decision.value, dict):
            return self._run.given_to(work)
        return fit_arguments(decision.value, self._settings.spec_of(work.state.step.tool or ""))

    def _launch(self, work: WorkItem, delay: float = 0) -> None:
        step, settings = work.state.step, self._settings
        args = self._run.given_to(work)
        is_one_call = step.kind == "tool" and not settings.custom_executor
        shown: dict[str, Any] = {"description": ""} if is_one_call else step_prompt(work, self._run)
        job = partial(
            StepJob,
            step=step,
            item=work.item,
            args=args,
            has_effects=self._has_effects(work),
            is_one_call=is_one_call,
            earlier=() if step.continues is None else earlier_code(step, self._run),
            expected=(*sorted(self._run.log.expected), *work.handled),
            offered=self._run.offered.get(self._run.round),
            stock_texts=() if self._run.round else settings.stock_texts,
            old_reads=reads_to_check(step, self._run),
            **shown,
        )
        name = f"step {step.id}" if work.item is None else f"step {step.id}[{work.item}]"
        self._outbox.record(records.JobStarted(*work.id))
        self.jobs[self._outbox.launch(job, name, delay)] = work

    def _kind_of_attempt(self, work: WorkItem, outcome: Outcome) -> Any:
        """A tool step whose call was reused, skipped or not yet approved has made no attempt."""
        if work.state.step.kind == "tool" and outcome.failure is None:
            calls, request = list(self._run.log.of(work.id)), outcome.request
            is_held = request is not None and request.kind != "question"
            if (calls or is_held) and not any(call.start.is_made for call in calls):
                return "unneeded"
        is_stopped = outcome.request or (outcome.failure and outcome.failure.surprise)
        return "paused" if is_stopped else "made"

    def _retry_or_fail(self, work: WorkItem, failure: Failure) -> None:
        """Calls are retried where they are made. What comes here failed in the user's own code."""
        self._tried[work] += failure.tries
        step, may_repeat = work.state.step, not self._has_effects(work)
        delay = self._outbox.retry(failure, self._tried[work], step.id) if may_repeat else None
        if delay is None:
            self._fail(work, failure)
        else:
            self._launch(work, delay)

    def _cut_off_effect(self, work: WorkItem) -> Call | None:
        calls = self._run.log.of(work.id)
        return next((c for c in calls if c.status == "running" and not c.start.is_read), None)

    def _may_recover(self, work: WorkItem) -> bool:
        """Work that kills every worker is given up, unless a person is to be asked each time."""
        needs_person = work.is_in_own_code or self._cut_off_effect(work) is not None
        return needs_person or work.attempts < _MAX_LOSSES

    def _recover(self, work: WorkItem, outcome: Outcome) -> None:
        """Go on with work whose job was lost, unless an effect of it may have happened."""
        log, was_in_own_code = self._run.log, work.is_in_own_code
        cut_off = self._cut_off_effect(work)
        self._outbox.record(records.JobEnded(*work.id, outcome.spend, outcome.tools_used))
        if cut_off is not None:
            key = cut_off.start.key
            request = ask_if_made(cut_off, key.approval(len(log.at(work.id, key))))
            self._outbox.record(records.PauseRaised(request, *work.id))
        elif was_in_own_code:
            self.ask_about(work)
        else:
            self.schedule.queue(work)

    def _reopen(self, reuse: Call) -> None:
        """Only reads and other reuses have followed the reuse, so they can all be done again."""
        first = self._run.steps[reuse.start.step]
        later = self.schedule.waiting_for(first)
        if first.round < self._run.round:
            later = [state for state in self._run if state.position > first.position]
        begun = [s for s in later if s.status in ("completed", "running") and not s.step.replan]
        redone = [state for state in begun if _only_reads(state, self._run)]
        self._outbox.record(records.StepsReopened(reuse.number, tuple(s.step.id for s in redone)))
        self.skip(self.reschedule())

    def _succeed(self, work: WorkItem, outcome: Outcome) -> None:
        step = work.state.step
        is_effect = step.kind == "tool" and self._settings.calls_effects(step)
        if is_effect and self._was_made_unseen(work, outcome):
            text = to_text(outcome.value) if outcome.text is None else outcome.text
            self._record_as_call(work, ToolResult(outcome.value, text))
        self._end_work(
            work, records.WorkEnded(*work.id, outcome.value, outcome.text, outcome.from_call)
        )

    def _was_made_unseen(self, work: WorkItem, outcome: Outcome) -> bool:
        log = self._run.log
        if not outcome.is_recovered:
            return log.transcripts[work.id].lacks_call
        return all(call.start.is_read or call.status == "failed" for call in log.of(work.id))

    def _record_as_call(self, work: WorkItem, result: ToolResult) -> None:
        """A tool step that the user's own code carried out is one call, for a replan to reuse."""
        tool, args, log = work.state.step.tool or "", self._approved_arguments(work), self._run.log
        spec, slot = self._settings.spec_of(tool), len(log.at(work.id, CallId()))
        self._outbox.record(
            records.CallStarted(
                *work.id,
                slot=slot,
                tool=tool,
                args=args,
                fingerprint=fingerprint(args, spec),
                asked=fingerprint(self._run.given_to(work), spec),
                is_read=tool in self._settings.read_only,
                is_listed=not any(call.start.key for call in log.of(work.id)),
            )
        )
        self._outbox.record(records.CallEnded(*work.id, slot=slot, result=result))

    def _fail(self, work: WorkItem, failure: Failure) -> None:
        self._end_work(work, records.WorkEnded(*work.id, failure=failure))

    def _end_work(self, work: WorkItem, record: records.WorkEnded) -> None:
        state = work.state
        if state.items is None:
            self._end_step(state, record)
            return
        self._outbox.record(record)
        is_stopped = state.item_failures and self._settings.calls_effects(state.step)
        ended = len(state.item_outputs) + len(state.item_failures)
        if ended == len(state.items) or is_stopped:
            self.end(state, combined_failure(state) if state.item_failures else None)
        elif self._settings.takes_turns(state.step):
            for item in islice(state.open_items((work.item or 0) + 1), 1):
                self.schedule.queue(state.work(item))

    def _end_step(self, state: StepState, record: records.WorkEnded) -> None:
        self._outbox.record(record)
        if record.failure is not None and record.failure.surprise is not None:
            self._unannounced.append(state)
            return
        self.announce_end(state)
        if record.failure is None:
            self.schedule.release_waiters(state)
        else:
            self.skip(self.schedule.waiting_for(state))


def _refusal(request: PauseRequest) -> Failure:
    return Failure(f"The user said no to: {request.message}", "final")


def _only_reads(state: StepState, run: RunState) -> bool:
    """Whether doing a step again would repeat no effect."""
    return all(call.start.is_read or not call.start.is_made for call in run.calls_of(state))
