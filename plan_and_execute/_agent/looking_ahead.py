"""Looking past a call that waits for approval, so that one pause can list those to come."""

import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import count

from plan_and_execute._code.code_requests import (
    SEED,
    SLEEP,
    count_request,
    is_effect,
    job_for,
    system_value,
    tools_in,
)
from plan_and_execute._code.parts import Parts
from plan_and_execute._code.places import Places, statement_of
from plan_and_execute._code.replay import Recorded, Values, prepare, scope_of
from plan_and_execute._code.session import CodeError, Finished, Request, Session
from plan_and_execute._code.unknowns import UNKNOWN, catches_errors, statements_to_look_at
from plan_and_execute._engine.call_log import CallLog
from plan_and_execute._engine.calls import Confirm, OverLimit, Run, Verdict
from plan_and_execute._engine.jobs import (
    Ahead,
    Foreseen,
    Outcome,
    PauseRequest,
    StepJob,
    ToolResult,
    Transcript,
)
from plan_and_execute._engine.outlook import without_repeats
from plan_and_execute._engine.records import CallAnswered, CallStarted, JobRecord, ModelReplied
from plan_and_execute._plan.arguments import unknown_arguments
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.resolving import copy_data
from plan_and_execute._plan.step import Step
from plan_and_execute._runtime.context import JobContext, Part
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.modes import AbandonedError, Mode

_UNKNOWN = ToolResult(UNKNOWN)


class CannotForesee(Exception):
    """The look ends here."""


class Rehearsal:
    """Tries calls one at a time, through the user's middleware, and notes those under `confirm`.

    Nothing of it reaches the run's journal, its events or `current_run().state`.
    """

    def __init__(self, context: JobContext) -> None:
        self.calls: list[Foreseen] = []
        self._context, self._numbers = context, count()
        self._state = copy_data(context.state)
        self._journal = _ScratchJournal(context)
        # Not the run's slots: an `ask` that looks ahead may hold the last of those.
        self._parts = Parts(context, self._start, threading.Semaphore())

    def outcome_of(self, job: StepJob) -> ToolResult | None:
        """What a call or an `ask` gives, or `None` if it waits for approval, and is now listed.

        Raises:
            CannotForesee: It needs a person for something else, or ran into a limit.
        """
        outcome = self._try(job)
        if (request := outcome.request) is None:
            kept = [each for each in self._journal.transcript.results.values() if each.failure]
            if outcome.failure is not None and kept and job.step.kind == "tool":
                return kept[-1]  # which knows the class of the error
            return ToolResult(outcome.value, failure=outcome.failure)
        if not request.is_confirmation or job.step.kind != "tool":
            raise CannotForesee
        tool, args = request.tool or "", request.args or {}
        self.calls.append(Foreseen(tool, args, request.fingerprint, request.asked))
        return None

    def _try(self, job: StepJob) -> Outcome:
        parts, place = self._parts, f"ahead {next(self._numbers)} "
        name, self._journal = job.step.tool or "ask", _ScratchJournal(self._context)
        parts.add(place, name, replace(job, key=f"looking ahead at {name} #"))
        try:
            while not parts.has_ended(place):
                parts.wait(place)
            outcome, is_limit = parts.take(place)
        except AbandonedError:
            raise
        except Exception:  # such as a refused key, which the run itself will meet in its turn
            raise CannotForesee from None
        finally:
            parts.abandon()
        if is_limit or (outcome.failure and outcome.failure.kind in ("final", "limit")):
            raise CannotForesee
        return outcome

    def _start(self, job: StepJob, place: str) -> Part:
        assert self._context.start_part is not None
        return self._context.start_part(job, place, (self._journal, self._state))


class _ScratchJournal(JobJournal):
    """It lets only free reads pass, and hands on only what was spent."""

    def __init__(self, context: JobContext) -> None:
        super().__init__(context.journal.work)
        self._context, self._log = context, CallLog()
        self.transcript = self._log.transcripts[self.work]

    def judge(self, call: CallStarted) -> Verdict:
        if not call.is_read or call.tool in self._context.settings.confirm:
            return Confirm(call.slot)
        for limit in self._context.settings.call_limits:
            if limit.covers(call.tool):  # a read that is made here would not be counted
                return OverLimit(call.slot, replace(limit, ends_run=True))
        return Run(min(call.slot, len(self._log.at(call.work, call.key))))

    def write(self, record: JobRecord) -> None:
        with self.lock:
            self._log.apply(record)
        if isinstance(record, ModelReplied):
            with self._context.run.lock:
                self._context.models.unrecorded += record.spend

    async def save(self, mode: Mode, *, is_for_effect: bool = True) -> None:
        await self._context.journal.save(mode, is_for_effect=False)  # is the run still ours?


def look_at_code(
    context: JobContext,
    job: StepJob,
    transcript: Transcript,
    rehearsal: Rehearsal,
    paused_at: str | None = None,
) -> bool:
    """Give the rehearsal the code's calls after the place `paused_at`, or else all of them.

    Returns whether no error could lead the code to others. Raises `CannotForesee` short of its end.
    """
    try:
        with Session.open(context.limits, context.stop) as session:
            return _CodeLook(context, job, transcript, rehearsal, session, paused_at).run()
    except (CodeError, FailureError, PlanError):
        raise CannotForesee from None


class _CodeLook:
    def __init__(
        self,
        context: JobContext,
        job: StepJob,
        transcript: Transcript,
        rehearsal: Rehearsal,
        session: Session,
        paused_at: str | None,
    ) -> None:
        self._context, self._job, self._settings = context, job, context.settings
        self._rehearsal, self._session, self._paused_at = rehearsal, session, paused_at
        self._values = Values(session)
        self._recorded = Recorded(job.step, transcript, self._values, self._settings)
        self._imagined = Recorded(job.step, Transcript(), self._values, self._settings)
        self._made: Counter[str] = Counter()
        self._unmade = 0
        self._first_reads: dict[int, tuple[object, int]] = {}
        """For each `while` loop: how its last turn began, and how many calls were then unmade."""
        self._has_slept = self._has_answered = False

    def run(self) -> bool:
        job, session, scope = self._job, self._session, scope_of(self._job, self._settings)
        first = 0 if self._paused_at is None else statement_of(self._paused_at)
        code = prepare(session, job, self._values, self._settings, look_from=first)
        self._recorded.define(session, code, job.args)
        wanted = statements_to_look_at(scope, self._settings.confirm)
        try:
            for number, statement in enumerate(code.statements[:wanted]):
                places, state = Places(number), session.start(statement.source)
                while isinstance(state, Request):
                    state = self._answer(state, places)
                session.check_time()
        except CodeError:
            if not self._has_answered:
                raise
        return self._paused_at is None and not catches_errors(scope)

    def _answer(self, request: Request, places: Places) -> Request | Finished:
        if request.kind == "answer":
            self._has_answered = True
            return self._session.unwind()
        if request.kind in ("done", "replan") or UNKNOWN in repr(request.given):
            raise CannotForesee
        count_request(self._made, request, self._context.limits)
        has_effects = is_effect(request, self._settings)
        place = places.next(request, is_effect=has_effects)
        if not has_effects:
            self._stop_if_stuck(request)
        if place == self._paused_at:
            self._paused_at, result = None, _UNKNOWN
        elif (recorded := self._recorded.result(place)) is not None:
            return self._recorded.give(self._session, request, place, recorded)
        elif self._paused_at is not None:
            raise CannotForesee  # it has not come the way that the step did
        else:
            result = self._recorded.foreseen(places) or self._result(request, places, has_effects)
        if result is _UNKNOWN:
            self._unmade += 1
            result = ToolResult(f"{UNKNOWN} from {place}")  # so that no two are the same key
        return self._imagined.give(self._session, request, place, result)

    def _stop_if_stuck(self, request: Request) -> None:
        """A `while` that asks the same again is waiting for our effects to change the answer."""
        if request.begins_turn:
            asked = request.name, request.given
            before, unmade = self._first_reads.get(request.begins_turn, (None, 0))
            if before == asked and unmade < self._unmade:
                raise CannotForesee
            self._first_reads[request.begins_turn] = asked, self._unmade

    def _result(self, request: Request, places: Places, has_effects: bool) -> ToolResult:
        if request.kind == "system":
            return self._system_result(request, places)
        is_confirmed = any(tool in self._settings.confirm for tool in tools_in(request))
        if request.kind == "ask" and is_confirmed:
            raise CannotForesee
        if has_effects and not is_confirmed:
            return _UNKNOWN
        job = job_for(request, self._values.restored(request.given), self._job, self._settings)
        if (result := self._rehearsal.outcome_of(job)) is None:
            return _UNKNOWN
        return self._kept(result, places) if request.kind == "ask" else result

    def _system_result(self, request: Request, places: Places) -> ToolResult:
        if request.name == SLEEP:
            self._has_slept = True
            return ToolResult()
        if self._has_slept and request.name != SEED:
            raise CannotForesee  # the reading would lack the sleep
        return self._kept(ToolResult(system_value(request)), places)

    def _kept(self, result: ToolResult, places: Places) -> ToolResult:
        """The real run takes this in place of a new reply or reading, so that it does as shown."""
        if result.failure is not None:
            raise CannotForesee
        job = self._job
        self._context.journal.write(
            CallAnswered(job.step.id, job.item, places.foresight_key, result)
        )
        return result


def needs_look(context: JobContext, request: PauseRequest) -> bool:
    job = context.step_job
    if job is None or context.is_looking or request.is_foreseen or request.ahead is not None:
        return False
    is_call_in_code = bool(context.scope) and job.step.kind == "tool"  # the code looks for it
    is_one_of_many = job.item is not None and not context.settings.takes_turns(job.step)
    return request.is_confirmation and not is_call_in_code and not is_one_of_many


def look_ahead(context: JobContext) -> Ahead:
    """The calls under `confirm` that follow the one at which the job has paused. It blocks."""
    assert context.step_job is not None
    job, rehearsal, is_whole = context.step_job, Rehearsal(context), False
    with context.in_parts(), suppress(CannotForesee):
        if job.step.kind == "agent":
            _look_at_reply(context, job, rehearsal)  # the model may then ask for anything
        else:
            is_whole = _look_at_work(context, job, rehearsal)
    return Ahead(without_repeats(rehearsal.calls), is_whole)


def _look_at_reply(context: JobContext, job: StepJob, rehearsal: Rehearsal) -> None:
    paused_at = min(context.requests)
    for key, (tool, args) in sorted(context.held_calls.items()):
        spec = context.settings.spec_of(tool)
        would_be_made = context.allows(tool) and not unknown_arguments(args, spec)
        is_to_come = key > paused_at and key not in context.journal.transcript.results
        if is_to_come and would_be_made and tool in context.settings.confirm:
            step = Step(id=job.step.id, tool=tool)
            rehearsal.outcome_of(StepJob(step=step, item=job.item, description="", args=args))


def _look_at_work(context: JobContext, job: StepJob, rehearsal: Rehearsal) -> bool:
    """Returns whether the step can make no other call under `confirm`."""

    journal, is_code, is_whole = context.journal, job.step.kind == "code", True
    if is_code:
        is_whole = look_at_code(context, job, journal.transcript, rehearsal, min(context.requests))
    for later in () if job.item is None else journal.later_items():
        if later.args is None:
            return False
        item_job = replace(job, item=later.item, args=later.args)
        if is_code:
            is_whole &= look_at_code(context, item_job, later.transcript, rehearsal)
        else:
            rehearsal.outcome_of(item_job)
    return is_whole
