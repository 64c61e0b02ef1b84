"""Looking past a call that waits for approval, so that one pause can list those to come."""

import threading
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from plan_and_execute._code.dry_run import CannotForesee, look_at_code
from plan_and_execute._code.parts import Parts
from plan_and_execute._engine.calls import Confirm, OverLimit, Run, Verdict
from plan_and_execute._engine.jobs import (
    Ahead,
    Foreseen,
    Outcome,
    PauseRequest,
    StepJob,
    ToolResult,
)
from plan_and_execute._engine.ledger import Ledger
from plan_and_execute._engine.outdated import digest_without
from plan_and_execute._engine.outlook import without_repeats
from plan_and_execute._engine.records import CallStarted, JobRecord, ModelReplied, ReadsChecked
from plan_and_execute._plan.arguments import unknown_arguments
from plan_and_execute._plan.resolving import copy_data
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import call_text
from plan_and_execute._runtime.context import JobContext, Part
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.modes import AbandonedError, Mode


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
        """What a call or an `ask` gives, or `None` if it is listed, or will need nobody.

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
        if not self._journal.needs_nobody:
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
        self._context, self._log = context, Ledger()
        self.transcript = self._log.transcripts[self.work]
        self.needs_nobody = False
        """The call that it has held up is one that a rule lets pass."""

    def judge(self, call: CallStarted) -> Verdict:
        if not call.is_read or self._context.settings.confirms(call.tool, is_read=True):
            self.needs_nobody = call.is_waived and not call.is_unwanted
            return Confirm(call.slot)
        for limit in self._context.settings.call_limits:
            if limit.covers(call.tool):  # a read that is made here would not be counted
                return OverLimit(call.slot, replace(limit, ends_run=True))
        return Run(min(call.slot, len(self._log.at(call.work, call.key))))

    def is_needed(self, tool: str, has_read: bool) -> bool:
        if tool in self._context.settings.rules:
            return self._context.journal.is_needed(tool, True) is not False
        return tool not in self._context.settings.confirm

    def kept_reply(self, question: str) -> list[Any] | None:
        return self._context.journal.kept_reply(question)

    def write(self, record: JobRecord) -> None:
        with self.lock:
            self._log.apply(record)
        if isinstance(record, ModelReplied):
            with self._context.run.lock:
                self._context.models.unrecorded += record.spend

    async def save(self, mode: Mode, *, is_for_effect: bool = True) -> None:
        await self._context.journal.save(mode, is_for_effect=False)  # is the run still ours?


def check_old_reads(context: JobContext) -> None:
    """Make the job's `old_reads` again, and record the first that has changed. It blocks."""
    assert context.step_job is not None
    job, rehearsal, changed = context.step_job, Rehearsal(context), ""
    with context.in_parts():
        for read in job.old_reads:
            step = Step(id=job.step.id, tool=read.tool)
            with suppress(CannotForesee):  # as for a question to a person
                now = rehearsal.outcome_of(StepJob(step=step, description="", args=read.args))
                if now and (now.failure or digest_without(read.keys, now.value) != read.digest):
                    changed = call_text(read.tool, read.args)
                    break
    context.journal.write(ReadsChecked(*context.journal.work, changed))


def needs_look(context: JobContext, request: PauseRequest) -> bool:
    job = context.step_job
    if job is None or context.is_looking or request.is_foreseen or request.ahead is not None:
        return False
    is_call_in_code = context.is_part and job.step.kind == "tool"  # the code looks for it
    is_one_of_many = job.item is not None and not context.settings.takes_turns(job.step)
    return request.is_confirmation and not is_call_in_code and not is_one_of_many


def look_ahead(context: JobContext, request: PauseRequest) -> Ahead:
    """The calls under `confirm` that follow the one at which the job has paused. It blocks."""
    assert context.step_job is not None and request.tool is not None
    if is_unwanted := not context.settings.confirms(request.tool):  # its other calls will pause too
        confirm = (*context.settings.confirm, request.tool)
        context.settings = replace(context.settings, confirm=confirm)
    job, rehearsal, is_whole = context.step_job, Rehearsal(context), False
    with context.in_parts(), suppress(CannotForesee):
        if job.step.kind == "agent":
            _look_at_reply(context, job, rehearsal)  # the model may then ask for anything
        else:
            is_whole = _look_at_work(context, job, rehearsal)
    return Ahead(without_repeats(rehearsal.calls), is_whole and not is_unwanted)


def _look_at_reply(context: JobContext, job: StepJob, rehearsal: Rehearsal) -> None:
    paused_at = min(context.requests)
    for key, (tool, args) in sorted(context.exchange.held_calls.items()):
        spec = context.settings.spec_of(tool)
        is_usable = tool in context.settings.tool_named and context.allows(tool)
        would_be_made = is_usable and not unknown_arguments(args, spec)
        is_to_come = key > paused_at and key not in context.journal.transcript.results
        if is_to_come and would_be_made and context.settings.confirms(tool):
            step = Step(id=job.step.id, tool=tool)
            rehearsal.outcome_of(StepJob(step=step, item=job.item, description="", args=args))


def _look_at_work(context: JobContext, job: StepJob, rehearsal: Rehearsal) -> bool:
    """Returns whether the step can make no other call under `confirm`."""

    journal, is_code, is_whole = context.journal, job.step.kind == "code", True
    if is_code:
        is_whole = look_at_code(
            context, job, journal.transcript, rehearsal.outcome_of, min(context.requests).place
        )
    for later in () if job.item is None else journal.later_items():
        if later.args is None:
            return False
        item_job = replace(job, item=later.item, args=later.args)
        if is_code:
            is_whole &= look_at_code(context, item_job, later.transcript, rehearsal.outcome_of)
        else:
            rehearsal.outcome_of(item_job)
    return is_whole
