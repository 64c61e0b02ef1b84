"""Running code on recorded results, to see what it will call. It makes no effect.

Any other call gives a placeholder, which `unknowns.py` carries along. `ReadAhead` starts the reads
that it meets, and stops at an effect. A look at a pause goes past effects, and lists them.
"""

import ast
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import deepcopy

from plan_and_execute._code.code_requests import (
    SEED,
    SLEEP,
    count_request,
    is_effect,
    job_for,
    may_overlap,
    overlapping,
    system_value,
    tools_in,
    writes_none,
)
from plan_and_execute._code.places import Place, Places, statement_of
from plan_and_execute._code.replay import Bookmark, EvaluatorEnded, Recorded, in_session, prepare
from plan_and_execute._code.session import CodeError, Finished, Request, Saved, Session
from plan_and_execute._code.statements import Rewriting, Runnable, ready_to_run
from plan_and_execute._code.support import UNKNOWN
from plan_and_execute._engine.jobs import (
    StepJob,
    ToolResult,
    Transcript,
)
from plan_and_execute._engine.records import CallAnswered
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.library import ASK, REPLAN
from plan_and_execute._plan.python.scope import Scope, tools_of_ask
from plan_and_execute._plan.python.syntax import OURS, called_name, names_in, names_kept, names_read
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import FailureError

LOOK = "look"
"""The name of the bookmark that a look leaves."""
Rehearse = Callable[[StepJob], ToolResult | None]
"""Tries a call. It gives `None` for one that waits for approval."""


class CannotForesee(Exception):
    """The dry run ends here."""


_ENDS = (CannotForesee, CodeError, EvaluatorEnded, FailureError, PlanError, RecursionError)
"""The last is for code that is nested too deeply to be rewritten twice."""


class _DryRun(ABC):
    """Follows a step to the place where it waits, and asks a subclass about each later request."""

    def __init__(self, context: JobContext, job: StepJob, transcript: Transcript) -> None:
        self._context, self._job, self._settings = context, job, context.settings
        self._transcript = transcript
        self._waits_at: str | None = None
        """`None` once the dry run has got there."""

    @abstractmethod
    def _beyond(self, request: Request, place: Place) -> ToolResult | None:
        """The result, or `None` for a placeholder. Raises `CannotForesee` to stop."""

    def _begin(self, session: Session, is_look: bool, dry: range) -> Runnable:
        """Bring back the earlier steps, and give the code ready to run."""
        setup = f"{OURS}dry['is_look'] = {is_look}\n{OURS}iter = {OURS}watched"
        self._scope, self._values, args = prepare(session, self._job, self._settings, setup)
        self._recorded = Recorded(self._job.step, self._transcript, self._values, self._settings)
        self._recorded.define(session, args)
        return self._code(dry)

    def _code(self, dry: range) -> Runnable:
        passable = overlapping(self._settings)
        return ready_to_run(Rewriting.of(self._job.step.code or "", self._scope, passable, dry))

    def _run_statement(self, session: Session, code: Runnable, number: int) -> None:
        self._places = Places(number, self._settings.edition)
        self._go_on(session, session.start(code.statements[number].source))

    def _go_on(self, session: Session, state: Request | Finished) -> None:
        while isinstance(state, Request):
            state = self._answer(session, state)

    def _answer(self, session: Session, request: Request) -> Request | Finished:
        has_none = writes_none(request, self._job, self._transcript, self._settings.inputs)
        if request.kind in ("answer", "replan") or has_none:
            raise CannotForesee
        place = self._places.next(request, is_effect=is_effect(request, self._settings))
        return self._answer_at(session, request, place)

    def _answer_at(self, session: Session, request: Request, place: Place) -> Request | Finished:
        if self._waits_at is None:
            result = self._beyond(request, place)
        elif place.key == self._waits_at:
            self._waits_at, result = None, None
            self._arrive(session, request, place)
        elif (result := self._recorded.result(place.key)) is None:
            raise CannotForesee  # it has not come the way that the step did
        if result is None:
            return session.give_unknown()
        return self._giver(place).give(session, request, place.key, result)

    @abstractmethod
    def _arrive(self, session: Session, request: Request, place: Place) -> None:
        """The step waits for this request, which gets a placeholder."""

    def _giver(self, place: Place) -> Recorded:
        """A result that is not on record must leave no trace in the step's transcript."""
        if self._recorded.result(place.key) is not None:
            return self._recorded
        return Recorded(self._job.step, Transcript(), self._values, self._settings)


def _has_unknowns(request: Request) -> bool:
    return UNKNOWN in repr(request.given)


class ReadAhead(_DryRun):
    """The dry runs of one job. `start` gives a read's result if that is in, or else starts it.

    Each keeps to one top-level statement. There a read's place counts the effects before it, so
    the code never takes a result from before an effect that the dry run did not foresee.
    """

    def __init__(
        self,
        context: JobContext,
        job: StepJob,
        start: Callable[[Request, Place], ToolResult | None],
    ) -> None:
        super().__init__(context, job, context.journal.transcript)
        self._start = start
        self._top: tuple[int, Saved, Runnable] | None = None
        """The number of the statement last run, the session just before it, and the code."""
        self._exhausted: int | None = None
        """A statement that a dry run has followed to its end, with nothing left out."""
        self._made: Counter[str] = Counter()
        self._check: str | None = None
        """The tool of a check that is under way. Only more checks by it may start."""
        self._is_whole = True

    def has_found_all(self, place: str) -> bool:
        return statement_of(place) == self._exhausted

    def run(self, place: str, made: Counter[str]) -> None:
        """Start the reads that follow the one at `place`. `made` counts the requests so far."""
        self._waits_at, self._made, self._is_whole = place, made.copy(), True
        context, number = self._context, statement_of(place)
        with suppress(*_ENDS), Session.open(context.limits, context.stop) as session:
            self._run_statement(session, self._go_to(session, number), number)
            if self._is_whole and session.value_of(f"{OURS}dry['is_whole']"):
                self._exhausted = number

    def _go_to(self, session: Session, number: int) -> Runnable:
        if self._top is not None:
            session.load(self._top[1])
            if self._top[0] == number:
                return self._top[2]
        dry = range(number, number + 1)
        code = self._code(dry) if self._top else self._begin(session, False, dry)
        self._recorded.replay(session, code, number, since=self._top[0] if self._top else 0)
        self._top = number, session.save(), code
        return code

    def _arrive(self, session: Session, request: Request, place: Place) -> None:
        self._check = request.name if request.is_bare else None

    def _beyond(self, request: Request, place: Place) -> ToolResult | None:
        count_request(self._made, request, self._context.limits)
        is_clock = request.kind == "system" and request.name not in (SLEEP, SEED)
        if is_clock:  # which is read in turn
            return None
        is_held = self._check is not None and not (request.is_bare and request.name == self._check)
        if is_held or not may_overlap(request, self._settings):
            raise CannotForesee
        is_known = not _has_unknowns(request)
        self._is_whole &= is_known
        result = self._start(request, place) if is_known else None
        if result is None and request.is_bare:
            self._check = request.name
        return result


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
        return in_session(
            context, lambda fresh: _Look(context, job, transcript, rehearse).run(fresh, paused_at)
        )
    except _ENDS:
        raise CannotForesee from None


class _Look(_DryRun):
    def __init__(
        self, context: JobContext, job: StepJob, transcript: Transcript, rehearse: Rehearse
    ) -> None:
        super().__init__(context, job, transcript)
        self._rehearse = rehearse
        self._made: Counter[str] = Counter()
        self._unmade = 0
        self._first_reads: dict[int, tuple[object, int]] = {}
        """For each `while` loop: how its last turn began, and how many calls were then unmade."""
        self._has_slept = self._has_answered = False

    def run(self, session: Session, paused_at: str | None) -> bool:
        self._waits_at, first = paused_at, 0 if paused_at is None else statement_of(paused_at)
        dry, start = range(first, sys.maxsize), 0
        try:
            if paused_at and (mark := Bookmark.take(session, self._transcript, LOOK)):
                code = self._go_on_from(session, mark, dry)
                start = self._places.statement + 1
            else:
                code = self._begin(session, True, dry)
            for number in range(start, _statements_to_look_at(self._scope, self._settings.confirm)):
                self._run_statement(session, code, number)
                session.check_time()
        except CodeError:
            if not self._has_answered:
                raise
        nodes = (node for tree in self._scope.trees for node in ast.walk(tree))
        catches_errors = any(isinstance(node, ast.ExceptHandler) for node in nodes)
        return self._waits_at is None and not catches_errors

    def _go_on_from(self, session: Session, mark: Bookmark, dry: range) -> Runnable:
        """Finish the statement in which the last look began."""
        request, place, self._places, self._made, self._first_reads = mark.progress
        self._scope, self._values = mark.scope, mark.values
        self._recorded = Recorded(self._job.step, self._transcript, self._values, self._settings)
        self._go_on(session, self._answer_at(session, request, place))
        return self._code(dry)

    def _answer(self, session: Session, request: Request) -> Request | Finished:
        if request.kind == "answer":
            self._has_answered = True
            return session.unwind()
        if _has_unknowns(request):
            raise CannotForesee
        count_request(self._made, request, self._context.limits)
        if not is_effect(request, self._settings):
            self._stop_if_stuck(request)
        return super()._answer(session, request)

    def _arrive(self, session: Session, request: Request, place: Place) -> None:
        counts = deepcopy(self._places), self._made.copy(), self._first_reads.copy()
        self._transcript.seen_with_inputs[LOOK] = Bookmark.leave(
            session, self._transcript, self._values, self._scope, request, place, *counts
        )
        self._unmade += 1

    def _beyond(self, request: Request, place: Place) -> ToolResult | None:
        recorded = self._recorded.result(place.key) or self._recorded.foreseen(place)
        result = recorded or self._result(request, place)
        self._unmade += result is None
        return result

    def _stop_if_stuck(self, request: Request) -> None:
        """A `while` that asks the same again is waiting for our effects to change the answer."""
        if request.begins_turn:
            asked = request.name, request.given
            before, unmade = self._first_reads.get(request.begins_turn, (None, 0))
            if before == asked and unmade < self._unmade:
                raise CannotForesee
            self._first_reads[request.begins_turn] = asked, self._unmade

    def _result(self, request: Request, place: Place) -> ToolResult | None:
        if request.kind == "system":
            return self._system_result(request, place)
        is_confirmed = any(tool in self._settings.confirm for tool in tools_in(request))
        if request.kind == "ask" and is_confirmed:
            raise CannotForesee
        # A reply is kept, so it must not rest on what a tool reads before the effects are made.
        asks_with_tools = len(tools_in(request)) > 1
        if asks_with_tools or (is_effect(request, self._settings) and not is_confirmed):
            return None
        job = job_for(request, self._values.restored(request.given), self._job, self._settings)
        result = self._rehearse(job)
        return self._kept(result, place) if result and request.kind == "ask" else result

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


def _statements_to_look_at(scope: Scope, tools: Collection[str]) -> int:
    """How many statements of the last step to run, to meet every call of these tools."""
    nodes = [each for tree in scope.trees for each in ast.walk(tree)]
    calls = [each for each in nodes if isinstance(each, ast.Call)]
    leading = {name for name, tool in scope.tools.items() if tool.name in tools}
    if any(called_name(each) == ASK and tools_of_ask(each) != [] for each in calls):
        leading.add(ASK)
    leading.add(REPLAN)
    called, own = {each.func for each in calls}, scope.trees[-1].body
    if any(isinstance(n, ast.Name) and n.id in leading and n not in called for n in nodes):
        return len(own)  # it goes by other names too
    lazy = [statement for tree in scope.trees for statement in tree.body if names_kept(statement)]
    while found := [statement for statement in lazy if names_kept(statement) & leading]:
        leading = leading.union(*map(names_in, found))
        lazy = [statement for statement in lazy if statement not in found]
    return max((n for n, each in enumerate(own, 1) if names_read(each) & leading), default=0)
