"""Trying a call for a look ahead: a read is made, and any other goes only as far as the gate."""

import threading
from dataclasses import replace
from itertools import count

from plan_and_execute._agent.code.parts import Parts
from plan_and_execute._core.values import copy_data
from plan_and_execute._engine.call_log import CallLog
from plan_and_execute._engine.calls import Confirm, OverLimit, Run, Verdict
from plan_and_execute._engine.jobs import Foreseen, Outcome, StepJob, ToolResult
from plan_and_execute._engine.records import CallStarted, JobRecord, ModelReplied
from plan_and_execute._runtime.context import JobContext, Part
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.modes import AbandonedError, Mode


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
            if outcome.failure is not None and kept and job.step.tool is not None:
                return kept[-1]  # which knows the class of the error
            return ToolResult(outcome.value, failure=outcome.failure)
        if not request.is_confirmation or job.step.tool is None:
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
