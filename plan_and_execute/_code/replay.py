"""Giving code the results that a step has recorded, and so bringing back an earlier step."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from plan_and_execute._code.code_requests import (
    give_failure,
    give_system_value,
    is_effect,
    overlapping,
)
from plan_and_execute._code.crossing import Crossed, restored
from plan_and_execute._code.places import Place, Places, result_key
from plan_and_execute._code.session import CodeError, Finished, Request, Session
from plan_and_execute._code.statements import Runnable, Statement, ready_to_run
from plan_and_execute._code.unknowns import PastUnknowns
from plan_and_execute._engine.jobs import StepJob, ToolResult, Transcript
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.python.library import INPUTS
from plan_and_execute._plan.python.scope import Scope, functions_of
from plan_and_execute._plan.python.syntax import reference_names
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import ToolSpec


class Values:
    """What has crossed into one evaluator, and what could not."""

    def __init__(self, session: Session) -> None:
        self._originals = session.originals
        self.lost: dict[str, str] = {}
        """The variables that a replay could not bring back, each with the reason."""
        self._defined: set[str] = set()
        self._functions: list[Statement] = []

    def crossed(self, transcript: Transcript, name: str, source: Any, value: Any) -> Crossed:
        """A value as the code first saw it. `source` is the result that it came in."""
        kept: tuple[Any, Crossed] | None = transcript.seen_by_code.get(name)
        if kept is None or kept[0] is not source:
            kept = transcript.seen_by_code[name] = source, Crossed.of(value, name)
        self._originals |= kept[1].originals
        return kept[1]

    def restored(self, data: Any) -> Any:
        return restored(data, self._originals)

    def is_new(self, name: str) -> bool:
        """Whether a tool, or `inputs`, has yet to be given to the code. It then counts as given."""
        is_new = name not in self._defined
        self._defined.add(name)
        return is_new

    def lost_in(self, statement: Statement) -> str | None:
        """A lost variable that a statement reads, itself or through a function."""
        if statement.is_lazy:
            self._functions.append(statement)
        reads = set(statement.reads)
        for _ in self._functions if self.lost else ():
            reads = reads.union(*(each.reads for each in self._functions if each.changes & reads))
        return min(reads & self.lost.keys(), default=None)


class Recorded:
    """One step's transcript, as its code sees it."""

    def __init__(
        self, step: Step, transcript: Transcript, values: Values, settings: RunSettings
    ) -> None:
        self._step, self._transcript = step, transcript
        self._values, self._settings = values, settings

    def define(
        self, session: Session, code: Runnable, args: Mapping[str, Any], inputs: Any = None
    ) -> None:
        """Give the code its variables, its references and the tools that it names.

        `inputs` are those of its own turn, if that is an earlier one.
        """
        inputs = self._settings.inputs if inputs is None else inputs
        names, values = reference_names(self._step.code or ""), self._values
        given = {names.get(name, name): value for name, value in args.items()}
        read = {name for statement in code.statements for name in statement.reads}
        if INPUTS in read and values.is_new(f"{INPUTS} {id(inputs)}"):
            given.setdefault(INPUTS, inputs)
        functions = functions_of(self._settings.tools or ()).items()
        tools = {
            name: tool.name for name, tool in functions if name in read and values.is_new(name)
        }
        crossed = values.crossed(self._transcript, f"{self._step.id} args", None, given)
        session.define(crossed, tools)
        for name in given:
            values.lost.pop(name, None)

    def result(self, place: str) -> ToolResult | None:
        """What came of the request here, if that is known in full."""
        result = self._transcript.results.get(result_key(place))
        if result is None or result.missing is None:
            return result
        return result if self.has_seen(place) else None

    def foreseen(self, place: Place) -> ToolResult | None:
        """What a look ahead kept for the request here, if it can be had in full."""
        kept = self._transcript.results.get(place.foresight_key)
        return None if kept is None or kept.missing is not None else kept

    def has_seen(self, place: str) -> bool:
        """Whether code in this process has had the result that stands here."""
        kept = self._transcript.seen_by_code.get(f"{self._step.id} {place}")
        return kept is not None and kept[0] is self._transcript.results.get(result_key(place))

    def give(
        self, session: Session, request: Request, place: str, result: ToolResult
    ) -> Request | Finished:
        if result.failure is not None:
            return give_failure(session, result, (self._step.id, place))
        if request.kind == "system":
            return give_system_value(session, request, result.value)
        source = self._transcript.results.get(result_key(place), result)
        name = f"{self._step.id} {place}"
        return session.give(self._values.crossed(self._transcript, name, source, result.value))

    def replay(self, session: Session, code: Runnable, until: int | None, since: int = 0) -> None:
        """Run statements again, as far as they got. It makes no call."""
        lost = self._values.lost
        for number, statement in enumerate(code.statements[since:until], since):
            name = self._values.lost_in(statement)
            try:
                why = lost[name] if name else self._replay(session, statement, Places(number))
            except CodeError as error:
                if error.is_limit:
                    raise
                return
            for name in statement.changes:
                if why is None:
                    lost.pop(name, None)
                else:
                    lost[name] = why

    def _replay(self, session: Session, statement: Statement, places: Places) -> str | None:
        """Returns why a result was not kept, if one was not. Raises where the step ended."""
        why = None
        state = session.start(statement.source)
        try:
            while isinstance(state, Request):
                if why is not None or state.kind in ("answer", "replan"):
                    state = session.unwind()
                    continue
                place = places.next(state, is_effect=is_effect(state, self._settings)).key
                if (result := self.result(place)) is not None:
                    state = self.give(session, state, place, result)
                else:
                    why = self._transcript.results.get(result_key(place), ToolResult()).missing
                    state = session.unwind()
        except CodeError as error:
            if why is None or error.is_limit:
                raise
        return why


def _scope_of(job: StepJob, settings: RunSettings) -> Scope:
    return Scope([*(earlier.step for earlier in job.earlier), job.step], settings.tools or ())


def prepare(
    session: Session, job: StepJob, values: Values, settings: RunSettings, is_dry: bool = False
) -> Scope:
    """Replay the steps that the job's continues. Returns the scope of its own code."""
    scope = _scope_of(job, settings)
    for earlier in job.earlier:
        then = _with_tools(settings, earlier.tools)
        scope_then = scope if then is settings else _scope_of(job, then)
        first_pass = PastUnknowns(scope_then, overlapping(then)).of(()) if is_dry else None
        ready = ready_to_run(earlier.step.code or "", scope_then, first_pass)
        recorded = Recorded(earlier.step, earlier.transcript, values, then)
        recorded.define(session, ready, earlier.args, earlier.inputs)
        recorded.replay(session, ready, earlier.transcript.ending.stopped_at)
    if job.earlier:
        session.begin_step()
    return scope


def _with_tools(settings: RunSettings, tools: Mapping[str, bool] | None) -> RunSettings:
    """Code finds its recorded results again only among the tools that it had."""
    if tools is None or tools == {tool.name: tool.read_only for tool in settings.tools or ()}:
        return settings
    specs = (ToolSpec(name, read_only=is_read) for name, is_read in tools.items())
    return replace(settings, tools=tuple(specs))
