"""Running code without making its effects, to see what it will call."""

from collections import Counter
from collections.abc import Callable

from plan_and_execute._code.code_requests import (
    SEED,
    SLEEP,
    count_request,
    is_effect,
    job_for,
    system_value,
    tools_in,
)
from plan_and_execute._code.places import Place, Places, statement_of
from plan_and_execute._code.replay import Recorded, Values, prepare, scope_of
from plan_and_execute._code.session import CodeError, Finished, Request, Session
from plan_and_execute._code.unknowns import UNKNOWN, catches_errors, statements_to_look_at
from plan_and_execute._engine.jobs import (
    StepJob,
    ToolResult,
    Transcript,
)
from plan_and_execute._engine.records import CallAnswered
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import FailureError

Rehearse = Callable[[StepJob], ToolResult | None]
_UNKNOWN = ToolResult(UNKNOWN)


class CannotForesee(Exception):
    """The look ends here."""


def look_at_code(
    context: JobContext,
    job: StepJob,
    transcript: Transcript,
    rehearse: Rehearse,
    paused_at: str | None = None,
) -> bool:
    """Give `rehearse` the code's calls after the place `paused_at`, or else all of them.

    Returns whether no error could lead the code to others. Raises `CannotForesee` short of its end.
    """
    try:
        with Session.open(context.limits, context.stop) as session:
            return _CodeLook(context, job, transcript, rehearse, session, paused_at).run()
    except (CodeError, FailureError, PlanError):
        raise CannotForesee from None


class _CodeLook:
    def __init__(
        self,
        context: JobContext,
        job: StepJob,
        transcript: Transcript,
        rehearse: Rehearse,
        session: Session,
        paused_at: str | None,
    ) -> None:
        self._context, self._job, self._settings = context, job, context.settings
        self._rehearse, self._session, self._paused_at = rehearse, session, paused_at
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
        at = places.next(request, is_effect=has_effects)
        place = at.key
        if not has_effects:
            self._stop_if_stuck(request)
        if place == self._paused_at:
            self._paused_at, result = None, _UNKNOWN
        elif (recorded := self._recorded.result(place)) is not None:
            return self._recorded.give(self._session, request, place, recorded)
        elif self._paused_at is not None:
            raise CannotForesee  # it has not come the way that the step did
        else:
            result = self._recorded.foreseen(at) or self._result(request, at, has_effects)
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

    def _result(self, request: Request, place: Place, has_effects: bool) -> ToolResult:
        if request.kind == "system":
            return self._system_result(request, place)
        is_confirmed = any(tool in self._settings.confirm for tool in tools_in(request))
        if request.kind == "ask" and is_confirmed:
            raise CannotForesee
        if has_effects and not is_confirmed:
            return _UNKNOWN
        job = job_for(request, self._values.restored(request.given), self._job, self._settings)
        if (result := self._rehearse(job)) is None:
            return _UNKNOWN
        return self._kept(result, place) if request.kind == "ask" else result

    def _system_result(self, request: Request, place: Place) -> ToolResult:
        if request.name == SLEEP:
            self._has_slept = True
            return ToolResult()
        if self._has_slept and request.name != SEED:
            raise CannotForesee  # the reading would lack the sleep
        return self._kept(ToolResult(system_value(request)), place)

    def _kept(self, result: ToolResult, place: Place) -> ToolResult:
        """The real run takes this in place of a new reply or reading, so that it does as shown."""
        if result.failure is not None:
            raise CannotForesee
        job = self._job
        self._context.journal.write(
            CallAnswered(job.step.id, job.item, place.foresight_key, result)
        )
        return result
