"""Answering the requests of running code, and looking ahead for reads while it waits.

The code itself runs strictly in turn, and alone decides the result. When it waits in a plain loop,
a copy of it (a scout) goes on through the later turns and starts the reads that they will make.
"""

import time
from collections import Counter
from contextlib import suppress

from plan_and_execute._code.code_requests import (
    SLEEP,
    count_request,
    is_effect,
    job_for,
    overlapping,
    system_value,
    tools_in,
)
from plan_and_execute._code.parts import Parts
from plan_and_execute._code.places import Place, Places, result_key
from plan_and_execute._code.replay import Recorded, Values
from plan_and_execute._code.session import CodeError, Request, Session
from plan_and_execute._engine.jobs import Failure, Outcome, StepJob, ToolResult
from plan_and_execute._engine.records import CallAnswered
from plan_and_execute._engine.steps import MAY_BE_RUNNING
from plan_and_execute._gate.gate import ToolGate
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._runtime.context import JobContext, PausedError
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.modes import Mode, run_blocking

_PATIENCE_SECONDS = 0.003
"""A read that is quicker than this is not worth a scout."""


class Calls:
    """The requests of one code step, each answered from the transcript or by a part."""

    def __init__(self, context: JobContext, job: StepJob, values: Values) -> None:
        self._context, self._job, self._values = context, job, values
        self._settings, self._limits = context.settings, context.limits
        self._overlapping = overlapping(context.settings)
        self.recorded = Recorded(job.step, context.journal.transcript, values, context.settings)
        assert context.start_part is not None
        self.parts = Parts(context, context.start_part, context.run.code_slots)
        self._made: Counter[str] = Counter()
        self._slept = 0.0
        self._fruitless: tuple[int, float] = (0, 0)
        """The loop in which a scout last found nothing, and how long it took."""

    def result(self, session: Session, request: Request, at: Place, places: Places) -> ToolResult:
        """The result of the request `at`, the last of `places`. Code may catch its failure.

        Raises:
            FailureError: The code is to end, whatever it catches.
            PausedError: The context has the question.
        """
        place, has_effects = at.key, is_effect(request, self._settings)
        count_request(self._made, request, self._limits)
        known = self.recorded.result(place) or self._foreseen(at)
        # An effect goes to the gate again, which checks that it is still the same call.
        is_checked = request.kind != "tool" or not has_effects or self.recorded.has_seen(place)
        if known is not None and is_checked and place not in self.parts:
            return known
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
        self._wait_for(place, session, request, places)
        return self._result_of(place, request, has_effects)

    def _foreseen(self, place: Place) -> ToolResult | None:
        """What a person has seen come of this request stands, in place of a new reading."""
        kept = self.recorded.foreseen(place)
        return kept and self._record(place.key, kept)

    def _system_value(self, request: Request) -> object:
        if request.name == SLEEP:
            seconds, most = request.given[0][0], self._limits.step_timeout
            self._slept += seconds
            if most is not None and self._slept > most:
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
        journal.write(CallAnswered(*journal.work, result_key(place), result))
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
            return ToolResult(outcome.value, is_skipped=kept is not None and kept.is_skipped)
        return kept or self._record(place, ToolResult(failure=outcome.failure))

    def _wait_for(self, place: str, session: Session, request: Request, places: Places) -> None:
        parts, (loop, cost) = self.parts, self._fruitless
        may_scout = bool(request.loop) and self._may_overlap(request)
        due = time.monotonic() + max(_PATIENCE_SECONDS, 4 * cost if loop == request.loop else 0)
        looked_at = None
        parts.advance(place)
        while not parts.has_ended(place):
            if not (may_scout and parts.has_room and looked_at != parts.finished):
                parts.wait(place)
            elif (left := due - time.monotonic()) > 0:
                parts.wait(place, left)
            else:
                began, looked_at = time.monotonic(), parts.finished
                found = self._scout(session, places.copy())
                cost = time.monotonic() - began
                self._fruitless = (0, 0) if found else (request.loop, cost)
                due = time.monotonic() + cost

    def _may_overlap(self, request: Request) -> bool:
        return request.kind in ("tool", "ask") and self._overlapping.issuperset(tools_in(request))

    def _scout(self, session: Session, places: Places) -> bool:
        """Start the reads that later turns are sure to make. Returns whether there were any."""
        found, made = False, self._made.copy()
        with suppress(CodeError, PlanError, TimeoutError), session.scout() as scout:
            state = scout.pass_over()
            while isinstance(state, Request) and (
                state.kind == "system" or self._may_overlap(state)
            ):
                if state.kind == "system":  # the clock is read in turn
                    state = scout.pass_over()
                    continue
                at = places.next(state, is_effect=False)
                place, made[state.name] = at.key, made[state.name] + 1
                if (known := self._known(place) or self._foreseen(at)) is not None:
                    state = self.recorded.give(scout, state, place, known)
                    continue
                if place not in self.parts:
                    if max(made[state.name], self.parts.counts[state.name] + 1) > (
                        self._limits.max_items
                    ):
                        break
                    self._add(place, state)
                    found = True
                self.parts.advance()
                state = scout.pass_over()
        return found

    def _known(self, place: str) -> ToolResult | None:
        """A result that is in, whether or not the code itself has got to it."""
        is_recorded = result_key(place) in self._context.journal.transcript.results
        if not is_recorded and (outcome := self.parts.success_at(place)) is not None:
            self._record(place, ToolResult(outcome.value))  # an `ask`, which no gate records
        return self.recorded.result(place)
