"""Giving code the results that a step has recorded, and so bringing back an earlier step."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, fields, replace
from operator import is_
from typing import Any, TypeVar

from plan_and_execute._code.code_requests import (
    give_failure,
    give_system_value,
    is_effect,
    overlapping,
)
from plan_and_execute._code.crossing import Crossed, restored
from plan_and_execute._code.places import Place, Places, result_key
from plan_and_execute._code.session import CodeError, Finished, Request, Saved, Session
from plan_and_execute._code.statements import Rewriting, Runnable, Statement, ready_to_run
from plan_and_execute._code.support import packages_for
from plan_and_execute._code.workers import options
from plan_and_execute._engine.jobs import CodeEnding, EarlierCode, StepJob, ToolResult, Transcript
from plan_and_execute._engine.settings import EDITION, RunSettings
from plan_and_execute._plan.python.library import INPUTS
from plan_and_execute._plan.python.scope import Scope, functions_of, outline
from plan_and_execute._plan.python.syntax import reference_names
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.rebuilding import with_sources
from plan_and_execute._runtime.context import JobContext

T = TypeVar("T")
UNFINISHED = "The statement that was changing it did not finish, though its calls stand."
_SHARE_OF_MEMORY = 8
"""To save or load an evaluator takes several times its size, within the code's own limit."""
_TOO_LARGE = "too large to save"
_ENDLESS = "endless"
"""Names the statement at which a replay hit a limit, in a step that recorded no ending."""
_WORTH_A_BOOKMARK = 4
"""So many results take about as long to replay as an evaluator takes to save."""


@dataclass
class Values:
    """What has crossed into one evaluator, and what could not."""

    originals: dict[str, tuple[Any, Any]]
    lost: dict[str, str] = field(default_factory=dict)
    """The variables that a replay could not bring back, each with the reason."""
    names: set[str] = field(default_factory=set)
    """The variables and tools so far."""
    definitions: dict[str, Statement] = field(default_factory=dict)
    """The latest plain function or import of each name."""
    fixed: set[str] = field(default_factory=set)
    """The names that still stand for those or for tools, and so hold no state."""
    shared: set[str] = field(default_factory=set)
    """The names that functions declare `global`."""

    def copy(self) -> "Values":
        return Values(*(copy(getattr(self, each.name)) for each in fields(self)))

    def restored(self, data: Any) -> Any:
        return with_sources(restored(data, self.originals), self.originals)

    def lost_in(self, statement: Statement) -> str | None:
        """A lost variable that a statement reads, itself or through a function."""
        used = self.used_with(statement.reads) if self.lost else set()
        return min(used & self.lost.keys(), default=None)

    def note(self, statement: Statement) -> None:
        """The statement has begun."""
        self.names |= statement.binds | statement.functions_bind
        self.shared |= statement.functions_bind
        self.fixed -= statement.binds
        if statement.is_definition:
            self.fixed |= statement.binds
            self.definitions |= dict.fromkeys(statement.binds, statement)

    def take(self, session: Session, statement: Statement) -> None:
        """The statement has run to its end. What it did give a value is no longer lost."""
        self.note(statement)
        for name in session.with_values(self.lost.keys() & (statement.binds | self.shared)):
            del self.lost[name]

    def lose(self, session: Session, statement: Statement, why: str) -> None:
        """The statement once got further than it has now, so all that it could change is lost."""
        reads = self.used_with(statement.reads)
        self.note(statement)
        outdated = session.outdated(self.names - self.fixed, reads) - {INPUTS}
        names = (outdated | statement.binds | self.shared) - self.lost.keys()
        session.unbind(names)
        self.lost |= dict.fromkeys(names, why)

    def used_with(self, reads: Set[str]) -> set[str]:
        """These names, and those that the functions among them read."""
        names, new = set[str](), set(reads)
        while new:
            names |= new
            used = (self.definitions[name].reads for name in new & self.definitions.keys())
            new = set[str]().union(*used) - names
        return names


class Recorded:
    """One step's transcript, as its code sees it."""

    def __init__(
        self, step: Step, transcript: Transcript, values: Values, settings: RunSettings
    ) -> None:
        self._step, self._transcript = step, transcript
        self._values, self._settings = values, settings

    def define(self, session: Session, args: Mapping[str, Any]) -> None:
        """Give the code its variables, its references and the tools that it names."""
        code, values, transcript = self._step.code or "", self._values, self._transcript
        names, new = reference_names(code), outline(code).read - values.names
        given = {names.get(name, name): value for name, value in args.items()}
        functions = functions_of(self._settings.tools or ()).items()
        tools = {name: tool.name for name, tool in functions if name in new}
        seen = transcript.seen_with_inputs if INPUTS in given else transcript.seen_by_code
        earlier = values.used_with(outline(code).read) & (values.names - values.fixed)
        session.define(self._crossed(seen, f"{self._step.id} args", None, given), tools, earlier)
        session.expect_for_empty([text for _, tool in functions for text in tool.seen_for_empty])
        values.names |= {*given, *tools}
        values.fixed = values.fixed.union(tools).difference(given)
        for name in given:
            values.lost.pop(name, None)

    def result(self, place: str) -> ToolResult | None:
        """What came of the request here, if that is known in full."""
        result = self._transcript.results.get(result_key(place))
        if result is None or result.missing is None:
            return result
        seen = self._transcript.seen_by_code.get(f"{self._step.id} {place}")
        return result if seen is not None and seen[0] is result else None

    def foreseen(self, place: Place) -> ToolResult | None:
        """What a look ahead kept for the request here, if it can be had in full."""
        kept = self._transcript.results.get(place.foresight_key)
        return None if kept is None or kept.missing is not None else kept

    def give(
        self, session: Session, request: Request, place: str, result: ToolResult
    ) -> Request | Finished:
        if result.failure is not None:
            return give_failure(session, result, (self._step.id, place))
        if request.kind == "system":
            return give_system_value(session, request, result.value)
        source = self._transcript.results.get(result_key(place), result)
        name = f"{self._step.id} {place}"
        seen = self._transcript.seen_by_code
        return session.give(self._crossed(seen, name, source, result.value))

    def _crossed(self, seen: dict[str, Any], name: str, source: Any, value: Any) -> Crossed:
        """A value as the code first saw it. `source` is the result that it came in."""
        kept: tuple[Any, Crossed] | None = seen.get(name)
        if kept is None or kept[0] is not source:
            kept = seen[name] = source, Crossed.of(value, name)
            kept[1].has_json &= self._settings.edition > 2  # stored runs looped over its characters
        self._values.originals |= kept[1].originals
        return kept[1]

    def replay(self, session: Session, code: Runnable, until: int | None, since: int = 0) -> bool:
        """Run statements again, as far as they got. It makes no call.

        Returns whether it came to `until`.
        """
        values = self._values
        for number, statement in enumerate(code.statements[since:until], since):
            name = values.lost_in(statement)
            try:
                why = values.lost[name] if name else self._replay(session, statement, number)
            except CodeError as error:
                if error.is_limit and self._transcript.ending == CodeEnding():
                    self._transcript.seen_with_inputs[_ENDLESS] = number
                    raise EvaluatorEnded from None
                if error.is_limit:
                    raise
                values.note(statement)
                return False
            if why is None:
                values.take(session, statement)
            else:
                values.lose(session, statement, why)
            if why == UNFINISHED and not name:
                return False
        return True

    def _replay(self, session: Session, statement: Statement, number: int) -> str | None:
        """Returns why it could not get as far as it once did. Raises where the step ended."""
        results, why, has_ended = self._transcript.results, None, False
        namings = Places(number, 2), Places(number, EDITION)  # a thread may have had both
        state = session.start(statement.source)
        try:
            while isinstance(state, Request):
                if has_ended or state.kind in ("answer", "replan"):
                    state, has_ended = session.unwind(), True
                    continue
                has_effects = is_effect(state, self._settings)
                places = [each.next(state, is_effect=has_effects).key for each in namings]
                place = places[0] if result_key(places[0]) in results else places[1]
                result = self.result(place)
                if result and not (result.failure and result.failure.kind == "final"):
                    state = self.give(session, state, place, result)
                    continue
                has_ended = True
                if self._stops().isdisjoint(places):
                    why = results.get(result_key(place), ToolResult()).missing or UNFINISHED
        except CodeError as error:
            if why is None or error.is_limit:
                raise
        return why

    def _stops(self) -> set[str]:
        """The places at which the step is known to have gone no further."""
        refused = (key for key, each in self._transcript.decisions.items() if each.value is False)
        return {key.place for key in (self._transcript.ending.failed_at, *refused) if key}


class EvaluatorEnded(Exception):
    """An evaluator hit a limit as it saved itself or replayed. The next will not try the same."""


def in_session(context: JobContext, work: Callable[[Session], T]) -> T:
    """Do the work in a fresh evaluator."""
    while True:
        with suppress(EvaluatorEnded), Session.open(context.limits, context.stop) as session:
            return work(session)


def _saved(session: Session, caches: list[dict[str, Any]]) -> Saved | None:
    """`None` if it is too large to keep, or has been for one of these steps."""
    if any(cache.get(_TOO_LARGE) for cache in caches):
        return None
    try:
        saved = session.save()
    except CodeError:
        caches[-1][_TOO_LARGE] = True
        raise EvaluatorEnded from None
    most = session.limits.max_code_megabytes * 2**20 // _SHARE_OF_MEMORY
    caches[-1][_TOO_LARGE] = len(saved.state) > most
    return None if caches[-1][_TOO_LARGE] else saved


@dataclass(frozen=True, slots=True)
class _Checkpoint:
    """An evaluator just after a replay, so that the next need not start from the first step.

    It is only a cache. The last step replayed holds it, in memory, until a later one takes it on.
    """

    state: bytes
    values: Values
    ways: list[Any]
    """How the session was set up, and each step rewritten and answered."""
    records: list[Any]
    """The very results and endings that were replayed, which a retry may since have replaced."""

    def leads_to(self, ways: list[Any], records: list[Any]) -> bool:
        return _begins_with(records, self.records) and self.ways == ways[: len(self.ways)]


@dataclass(frozen=True, slots=True)
class Bookmark:
    """An evaluator at the request where its step paused, so that it need not start from the top.

    It too is only a cache, and is good for one use.
    """

    saved: Saved
    values: Values
    scope: Scope
    results: list[ToolResult]
    progress: tuple[Any, ...]
    """Whatever else its maker needs to go on."""

    @classmethod
    def leave(
        cls, session: Session, transcript: Transcript, values: Values, scope: Scope, *progress: Any
    ) -> "Bookmark | None":
        """`None` where it is not worth keeping."""
        results = [*transcript.results.values()]
        is_worth_it = len(results) >= _WORTH_A_BOOKMARK
        saved = _saved(session, [transcript.seen_with_inputs]) if is_worth_it else None
        return None if saved is None else cls(saved, values.copy(), scope, results, progress)

    @staticmethod
    def take(session: Session, transcript: Transcript, name: str) -> "Bookmark | None":
        """Load the one of this name, unless the step has since been taken back to before it."""
        mark: Bookmark | None = transcript.seen_with_inputs.pop(name, None)
        if mark is None or not _begins_with([*transcript.results.values()], mark.results):
            return None
        session.load_waiting(replace(mark.saved, originals=mark.values.originals))
        return mark


def _begins_with(records: list[Any], first: list[Any]) -> bool:
    return len(first) <= len(records) and all(map(is_, first, records))


def prepare(
    session: Session, job: StepJob, settings: RunSettings, dry_setup: str = ""
) -> tuple[Scope, Values, dict[str, Any]]:
    """Load the session, and replay the steps that the job's continues.

    Returns the scope of the job's own code, what has crossed, and the `args` to give that code.
    """
    scope = _scope_of(job, settings)
    *args, own_args = _args_with_inputs(job, settings)
    replays = [*_rewritings(job, settings, scope, is_dry=bool(dry_setup))]
    ways: list[Any] = [options(settings.limits)]
    records: list[Any] = []
    for earlier, given, (then, rewriting) in zip(job.earlier, args, replays, strict=True):
        ways.append((rewriting, [*given], then.read_only, overlapping(then)))
        records += [*earlier.transcript.results.values(), earlier.transcript.ending]
    caches, slot = [each.transcript.seen_with_inputs for each in job.earlier], f"after {dry_setup}"
    held = ((done, cache.get(slot)) for done, cache in reversed([*enumerate(caches, 1)]))
    done, start = next(((n, c) for n, c in held if c and c.leads_to(ways, records)), (0, None))
    values = start.values.copy() if start else Values(session.originals)
    steps = [*(each.step for each in job.earlier[done:]), job.step]
    packages = packages_for(step.code or "" for step in steps)
    session.load(Saved(start.state, values.originals) if start else None, packages)
    if dry_setup and not start:
        session.start(dry_setup)
    for earlier, given, (then, rewriting) in [*zip(job.earlier, args, replays, strict=True)][done:]:
        _bring_back(session, earlier, given, ready_to_run(rewriting), values, then)
    if max(done, 1) < len(caches) and (saved := _saved(session, caches)):
        for cache in caches:
            cache.pop(slot, None)
        caches[-1][slot] = _Checkpoint(saved.state, values.copy(), ways, records)
    if job.earlier:
        session.begin_step()
    return scope, values, own_args


def _bring_back(
    session: Session,
    earlier: EarlierCode,
    args: Mapping[str, Any],
    code: Runnable,
    values: Values,
    settings: RunSettings,
) -> None:
    recorded = Recorded(earlier.step, earlier.transcript, values, settings)
    recorded.define(session, args)
    stopped_at = earlier.transcript.ending.stopped_at
    if stopped_at is None:  # then nothing tells how far it got
        stopped_at = earlier.transcript.seen_with_inputs.get(_ENDLESS)
        unfinished = code.statements[stopped_at:]
    else:
        unfinished = code.statements[stopped_at : stopped_at + 1]
    if recorded.replay(session, code, stopped_at) and stopped_at is not None:
        for statement in unfinished:
            values.lose(session, statement, UNFINISHED)


def _args_with_inputs(job: StepJob, settings: RunSettings) -> Iterator[dict[str, Any]]:
    """Each step's `args`, the job's last. `inputs` go to a turn's first step that may read them."""
    last_given, is_in_function = None, False
    for each in (*job.earlier, EarlierCode(job.step, job.args, Transcript())):
        inputs = settings.inputs if each.inputs is None else each.inputs
        names = outline(each.step.code or "")
        if (is_in_function or INPUTS in names.read) and inputs is not last_given:
            last_given = inputs
            yield {**each.args, INPUTS: each.args.get(INPUTS, inputs)}
        else:
            yield each.args
        is_in_function |= INPUTS in names.kept


def _scope_of(job: StepJob, settings: RunSettings) -> Scope:
    return Scope([*(earlier.step for earlier in job.earlier), job.step], settings.tools or ())


def _rewritings(
    job: StepJob, settings: RunSettings, scope: Scope, is_dry: bool
) -> Iterator[tuple[RunSettings, Rewriting]]:
    """Each earlier step finds its recorded results again only among the tools that it had."""
    own = frozenset((tool.name, tool.read_only) for tool in settings.tools or ())
    by_tools = {own: (settings, scope)}
    for earlier in job.earlier:
        tools = own if earlier.tools is None else frozenset(earlier.tools.items())
        if tools not in by_tools:
            specs = (ToolSpec(name, read_only=read) for name, read in (earlier.tools or {}).items())
            then = replace(settings, tools=tuple(specs))
            by_tools[tools] = then, _scope_of(job, then)
        then, scope_then = by_tools[tools]
        passable = overlapping(then) if is_dry else None
        yield then, Rewriting.of(earlier.step.code or "", scope_then, passable)
