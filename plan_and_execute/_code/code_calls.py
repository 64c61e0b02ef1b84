"""Answering the requests of running code, and starting later reads while it waits.

The code itself runs strictly in turn, and alone decides the result. While it waits for a read, a
dry run of the same statement finds the other reads that it will make.
"""

import time
from collections import Counter

from plan_and_execute._code.code_requests import (
    SLEEP,
    count_request,
    is_effect,
    job_for,
    may_overlap,
    system_value,
    writes_none,
)
from plan_and_execute._code.crossing import Crossed
from plan_and_execute._code.dry_run import ReadAhead
from plan_and_execute._code.parts import Parts
from plan_and_execute._code.places import Place, request_at, result_key
from plan_and_execute._code.replay import Recorded, Values
from plan_and_execute._code.session import Request, Session
from plan_and_execute._code.statements import Statement
from plan_and_execute._engine.jobs import Failure, Outcome, StepJob, ToolResult
from plan_and_execute._engine.records import CallAnswered
from plan_and_execute._engine.steps import MAY_BE_RUNNING
from plan_and_execute._gate.gate import ToolGate
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._runtime.context import JobContext, PausedError
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.modes import Mode, run_blocking

_PATIENCE_SECONDS = 0.003
"""A read that is quicker than this is not worth a dry run."""
_SLOWDOWN = 4
"""About how many times as long as the code itself a dry run takes to compute the same."""
_NONE_IN_TEXT = "The code wrote None into an argument of {}. Test for the missing value first."


class _BackOff:
    """A dry run repeats its statement from the top, which could make paging quadratic.

    So the code must first have waited for as long as the dry run is likely to take, and for twice
    as long after each one that found nothing from the same line.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._last_cost, self._computed = 0.0, 0.0
        self._fruitless: Counter[int] = Counter()
        self.waited = 0.0

    def left(self, line: int) -> float:
        cost = self._last_cost + _SLOWDOWN * (self._session.seconds - self._computed)
        return cost * 2.0 ** self._fruitless[line] - self.waited

    def note(self, line: int, cost: float, has_found: bool) -> None:
        self._last_cost, self._computed, self.waited = cost, self._session.seconds, 0.0
        self._fruitless[line] = 0 if has_found else self._fruitless[line] + 1


class Calls:
    """The requests of one code step, each answered from the transcript or by a part."""

    def __init__(self, context: JobContext, job: StepJob, values: Values, session: Session) -> None:
        self._context, self._job, self._values = context, job, values
        self._settings, self._limits = context.settings, context.limits
        self.recorded = Recorded(job.step, context.journal.transcript, values, context.settings)
        assert context.start_part is not None
        self.parts = Parts(context, context.start_part, context.run.code_slots)
        self.made: Counter[str] = Counter()
        self.slept = 0.0
        self._ahead = ReadAhead(context, job, self._start_ahead)
        self._back_off = _BackOff(session)

    def result(self, request: Request, at: Place, statement: Statement) -> ToolResult:
        """The result of the request `at`. Code may catch its failure.

        Raises:
            FailureError: The code is to end, whatever it catches.
            PausedError: The context has the question.
        """
        place, has_effects = at.key, is_effect(request, self._settings)
        known = self.recorded.result(place) or self._foreseen(at)
        # An effect goes to the gate again, unless this process has seen that it is the same call.
        transcript = self._context.journal.transcript
        seen, asked = transcript.seen_by_code, (request.name, request.given)
        is_checked = request.kind != "tool" or not has_effects or seen.get(place) == asked
        if known is not None and is_checked and place not in self.parts:
            return known
        if known is None and writes_none(request, self._job, transcript, self._settings.inputs):
            raise FailureError(Failure(_NONE_IN_TEXT.format(request.name)))
        if request.kind == "system":
            return self._record(place, ToolResult(self._system_value(request)))
        if has_effects:
            self.parts.settle()
        if place not in self.parts:
            try:
                self._add(place, request)
            except PlanError as error:
                failure = Failure(f"TypeError: {error}")
                return self._record(place, ToolResult(failure=failure, raised="TypeError"))
        self._wait_for(place, request, statement)
        result = self._result_of(place, request, has_effects)
        if has_effects and known is None:
            seen[place] = asked
        return result

    def is_as_first_seen(self, place: str, result: ToolResult) -> bool:
        """A result that cannot be saved is read again, so a digest of what code saw is saved."""
        journal, key = self._context.journal, result_key(place)
        kept = journal.transcript.results.get(key, result)
        first = journal.transcript.results.get(key.question("seen"))
        if first is None and kept.missing is None:
            return True
        if result.missing is not None:  # the code gets its own copy from the first time
            return True
        seen = Crossed.of(result.value, place)
        of_data = digest([seen.data, [held for _, held in seen.originals.values()]])
        now = digest([of_data, [each[:3] for each in seen.traits.values()]])
        if first is None:
            journal.write(CallAnswered(*journal.work, key.question("seen"), ToolResult(now)))
        return first is None or first.value in (now, of_data)  # a stored run may have the second

    def _foreseen(self, place: Place) -> ToolResult | None:
        """What a person has seen come of this request stands, in place of a new reading."""
        kept = self.recorded.foreseen(place)
        return kept and self._record(place.key, kept)

    def _system_value(self, request: Request) -> object:
        if request.name == SLEEP:
            seconds, most = request.given[0][0], self._limits.step_timeout
            self.slept += seconds
            if most is not None and self.slept > most:
                raise FailureError(
                    Failure(f"It would sleep for longer than step_timeout={most} s.")
                )
            self.parts.sleep(seconds)
        try:
            return system_value(request)
        except PlanError as error:
            raise FailureError(Failure(str(error))) from None

    def _add(self, place: str, request: Request) -> None:
        given = self._values.restored(request.given)
        self.parts.add(place, request.name, job_for(request, given, self._job, self._settings))

    def _record(self, place: str, result: ToolResult) -> ToolResult:
        journal = self._context.journal
        journal.write(CallAnswered(*journal.work, result_key(place), result, request_at(place)))
        return result

    def _result_of(self, place: str, request: Request, has_effects: bool) -> ToolResult:
        context = self._context
        outcome, is_limit = self.parts.take(place)
        if outcome.request is not None:
            self.parts.settle()
            context.requests[result_key(place)] = outcome.request
            raise PausedError
        failure = outcome.failure
        if outcome.may_be_running and failure is not None:
            raise FailureError(Failure(f"{failure.message} {MAY_BE_RUNNING}", "final"))
        if failure is not None and (is_limit or failure.kind in ("final", "limit")):
            raise FailureError(failure)
        if request.kind == "tool":
            return self._tool_result(place, outcome)
        result = self.recorded.result(place)
        result = result or self._record(place, ToolResult(outcome.value, failure=failure))
        if has_effects:  # an override's own code has run, and is done
            run_blocking(
                ToolGate(context).set_in_own_code(Mode.BLOCKING, context.own_code.is_running)
            )
        return result

    def _tool_result(self, place: str, outcome: Outcome) -> ToolResult:
        kept = self._context.journal.transcript.results.get(result_key(place))
        if outcome.failure is None:
            kept = kept or ToolResult()
            if kept.hides_error:
                return ToolResult(outcome.value, kept.text, hides_error=True)
            return ToolResult(outcome.value, is_skipped=kept.is_skipped, is_made_up=kept.is_made_up)
        return kept or self._record(place, ToolResult(failure=outcome.failure))

    def _wait_for(self, place: str, request: Request, statement: Statement) -> None:
        parts, back_off, looked_at = self.parts, self._back_off, None
        is_worth_it = not statement.calls_in_turn and may_overlap(request, self._settings)
        due = time.monotonic() + _PATIENCE_SECONDS
        parts.advance(place)
        while not parts.has_ended(place):
            now, is_news = time.monotonic(), parts.has_room and looked_at != parts.finished
            may_look = is_worth_it and is_news and not self._ahead.has_found_all(place)
            left = max(due - now, back_off.left(request.line)) if may_look else None
            if left is None or left > 0:
                parts.wait(place, left)
                back_off.waited += time.monotonic() - now
            else:
                looked_at, started = parts.finished, parts.counts.total()
                self._ahead.run(place, self.made)
                back_off.note(request.line, time.monotonic() - now, parts.counts.total() > started)

    def _start_ahead(self, request: Request, at: Place) -> ToolResult | None:
        """A read's result if it is in, whether or not the code has got to it. Else start it."""
        parts, place = self.parts, at.key
        if place in parts and not parts.has_ended(place):
            return None
        is_recorded = result_key(place) in self._context.journal.transcript.results
        if not is_recorded and (outcome := parts.success_at(place)) is not None:
            self._record(place, ToolResult(outcome.value))  # an `ask`, which no gate records
        known = self.recorded.result(place) or self._foreseen(at)
        if known is None and place not in parts:
            count_request(parts.counts.copy(), request, self._limits)
            self._add(place, request)
            parts.advance()
        return known
