"""A code step, from its first statement to its output."""

import ast
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from plan_and_execute._code.changes import objects_changed
from plan_and_execute._code.code_calls import Calls
from plan_and_execute._code.code_requests import count_request, is_effect, question_text
from plan_and_execute._code.dry_run import LOOK
from plan_and_execute._code.places import Place, Places, result_key
from plan_and_execute._code.replay import UNFINISHED, Bookmark, EvaluatorEnded, in_session, prepare
from plan_and_execute._code.session import CodeError, Finished, Request, Session
from plan_and_execute._code.statements import Rewriting, Runnable, Statement, ready_to_run
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import CodeEnding, Failure, StepJob, ToolResult
from plan_and_execute._engine.records import CodeEnded
from plan_and_execute._engine.run_prompts import SEES_NO_MEDIA
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.shortening import Shortener
from plan_and_execute._gate.noticing import surprise_in
from plan_and_execute._plan.python.library import ANSWER, ASK, INPUTS
from plan_and_execute._plan.python.scope import Scope, outline
from plan_and_execute._plan.python.syntax import OURS, at_line, called_name
from plan_and_execute._plan.resolving import is_large
from plan_and_execute._plan.values.blocks import media_in, readable
from plan_and_execute._plan.values.figures import is_figure
from plan_and_execute._plan.values.rows import answer_text, rounded_text
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import excerpt, length_cap
from plan_and_execute._runtime.context import JobContext, PausedError
from plan_and_execute._runtime.failures import FailureError, safe_message

_MAX_VARIABLES_SHOWN = 30
_LONGEST_SHAPE = 2000
_PAUSED = "paused"
_SHARE_OF_USED = 6


def run_code_step(context: JobContext) -> ToolResult:
    """Run the job's code, and return its output. It blocks.

    Raises:
        FailureError: The code failed, or hit a limit.
        PausedError: A call needs a decision first.
    """
    job = context.step_job
    assert job is not None
    try:
        with context.in_parts():
            output = in_session(context, lambda session: _CodeRun(context, job, session).run())
    except CodeError as error:  # before its first statement
        raise FailureError(Failure(str(error))) from None
    context.swallowed_error = None
    return output


class _CodeRun:
    """One job of a code step. Whatever the step has recorded is replayed, and the rest is done."""

    def __init__(self, context: JobContext, job: StepJob, session: Session) -> None:
        self._context, self._job, self._session = context, job, session
        mark = Bookmark.take(session, context.journal.transcript, _PAUSED)
        self._scope, self._values, args = (
            (mark.scope, mark.values, {}) if mark else prepare(session, job, context.settings)
        )
        self._calls = calls = Calls(context, job, self._values, session)
        self._ending = CodeEnding()
        self._output: Any = None
        self._stop: Failure | None = None
        """What the code is being unwound for, with its line."""
        self._failed_line = 0
        self._has_ended = False
        """It has called `answer` or `replan`."""
        self._noted: list[tuple[Request, ToolResult, str]] = []
        self._reached: dict[str, bool] = {}
        """The place of each request so far, with whether it has effects."""
        self._stopped_by: str | None = None
        """The place of the call that `_stop` is about."""
        self._places = Places(0, context.settings.edition)
        self._paused_at: tuple[Request, Place] | None = None
        if mark is None:
            calls.recorded.define(session, args)
            if job.earlier:
                session.start(f"{OURS}functions_called.clear()")
        else:
            self._paused_at, self._places, self._noted, self._reached, *spent = mark.progress
            calls.made, calls.slept = spent

    def run(self) -> ToolResult:
        code = ready_to_run(Rewriting.of(self._job.step.code or "", self._scope))
        try:
            failure = self._run(code)
            if failure is None:
                self._calls.parts.settle()
        finally:
            self._calls.parts.abandon()
        has_value = failure is None and (code.statements[-1].is_result or self._has_ended)
        if self._may_be_told:
            self._write_notes(code, has_value, has_failed=failure is not None)
        ending = replace(self._ending, variables=self._variables(code))
        if any(isinstance(each, ast.FunctionDef) for t in self._scope.trees for each in t.body):
            called = tuple(self._session.value_of(f"[*{OURS}functions_called]") or ())
            ending = replace(ending, called=called, failed_line=self._failed_line * bool(called))
        journal = self._context.journal
        journal.transcript.seen_with_inputs.pop(LOOK, None)
        journal.write(CodeEnded(*journal.work, ending))
        if failure is not None:
            raise FailureError(failure)
        is_shown = self._output is not None or not ending.notes
        return ToolResult(self._output, readable(self._output) if is_shown else ending.notes)

    def _run(self, code: Runnable) -> Failure | None:
        for number, statement in [*enumerate(code.statements)][self._places.statement :]:
            try:
                self._run_statement(statement, number)
                self._session.check_time()
            except CodeError as error:
                if self._has_ended and self._stop is None and str(error) == "KeyboardInterrupt":
                    return None
                self._ending = self._failed_ending(error, number)
                line = self._session.line() or statement.line
                self._failed_line = 0 if self._stop or self._ending.failed_at else line
                return self._stop or self._at(line, Failure(self._explained(error)))
        if code.keeps_answer and self._session.preview(ANSWER, 1) is not None:
            answer = self._values.restored(self._session.value_of(f"{OURS}packed({ANSWER})"))
            self._ending = CodeEnding(answer=_answer_text(answer))
        return self._stop

    def _failed_ending(self, error: CodeError, statement: int) -> CodeEnding:
        was_raised = self._stop is None and not error.is_limit
        step, place = (was_raised and self._session.failed_call()) or (None, None)
        place = self._stopped_by or (place if step == self._job.step.id else None)
        later = [*dropwhile(lambda other: other != place, self._reached)][1:]
        return CodeEnding(
            stopped_at=statement if error.is_limit else None,
            failed_at=result_key(place) if place else None,
            unreached=self._unreached(),
            after_failure=tuple(other for other in later if self._reached[other]),
        )

    def _unreached(self) -> tuple[CallId, ...]:
        results = [*self._context.journal.transcript.results.items()]
        failed = (key for key, result in results if result.failure and key == result_key(key.place))
        return tuple(key for key in failed if key.place not in self._reached)

    def _explained(self, error: CodeError) -> str:
        if "None" in str(error) and any(result.is_skipped for _, result, _ in self._noted):
            return f"{error}. The user skipped a call, and a skipped call gives None."
        return str(error)

    def _run_statement(self, statement: Statement, number: int) -> None:
        if self._paused_at is not None:
            state, self._paused_at = self._answer_at(*self._paused_at, statement), None
        elif name := self._values.lost_in(statement):
            why = f"the variable {name} was not kept, so work it out again. "
            why += self._values.lost[name]
            self._stop = self._at(statement.line, Failure(why))
            raise CodeError(why, is_limit=True)
        else:
            self._places = Places(number, self._context.settings.edition)
            state = self._session.start(statement.source)
        while isinstance(state, Request):
            state = self._answer(state, statement)
        self._values.take(self._session, statement)
        if statement.is_result:
            self._output = self._values.restored(state.value)

    def _answer(self, request: Request, statement: Statement) -> Request | Finished:
        session = self._session
        if self._stop is not None:
            return session.unwind()
        if request.kind in ("answer", "replan"):
            self._end(request)
            return session.unwind()
        has_effects = is_effect(request, self._context.settings)
        at = self._places.next(request, is_effect=has_effects)
        self._reached[at.key] = has_effects
        return self._answer_at(request, at, statement)

    def _answer_at(self, request: Request, at: Place, statement: Statement) -> Request | Finished:
        session, calls, place = self._session, self._calls, at.key
        try:
            if self._paused_at is None:
                count_request(calls.made, request, self._context.limits)
            result = calls.result(request, at, statement)
            self._raise_if_surprised(request, place, result, request.line or statement.line)
        except PausedError:
            transcript = self._context.journal.transcript
            so_far = (request, at), self._places, self._noted, self._reached, calls.made
            with suppress(EvaluatorEnded):
                transcript.seen_with_inputs[_PAUSED] = Bookmark.leave(
                    session, transcript, self._values, self._scope, *so_far, calls.slept
                )
            raise
        except FailureError as error:
            self._stop = self._at(request.line or statement.line, error.failure)
            self._stopped_by = place
            return session.unwind()
        if not self._calls.is_as_first_seen(place, result):
            why = f"{request.name} gave other data than before, and its first result was not kept."
            raise CodeError(why, is_limit=True)
        if is_table(result.value):
            tree = self._scope.trees[-1].body[self._places.statement]
            if request.name in _only_drawn(tree, self._context.settings):
                request = replace(request, is_bare=True)
        if request.is_bare or self._reached[place] or result.failure:
            self._noted.append((request, result, place))
        return self._calls.recorded.give(session, request, place, result)

    def _raise_if_surprised(
        self, request: Request, place: str, result: ToolResult, line: int
    ) -> None:
        def args() -> list[Any]:
            given, named = self._values.restored(request.given)
            return [*given, *named.values()]

        if request.kind == "tool":
            key = result_key(place)
            if stop := surprise_in(self._context, key, request.name, args, result, line):
                raise FailureError(stop)

    def _end(self, request: Request) -> None:
        given, _ = self._values.restored(request.given)
        self._has_ended = True
        if request.kind == "answer":
            self._output = given[0]
            self._ending = CodeEnding(answer=_answer_text(given[0]))
        else:
            shortener = Shortener(settings := self._context.settings)
            text = question_text(given, settings.stored_chars, shortener)
            if has_media := bool(media_in(given)):
                text += f"\n{SEES_NO_MEDIA}"
            self._ending = CodeEnding(replan=text, is_cut=shortener.has_cut or has_media)

    def _at(self, line: int, failure: Failure) -> Failure:
        message = safe_message(at_line(self._job.step.code or "", line, failure.message))
        kind = "error" if failure.kind == "transient" else failure.kind
        return Failure(f"At {message}", kind, surprise=failure.surprise)

    @property
    def _may_be_told(self) -> bool:
        """Whether a model may be told of the step. After a skip, its own answer is not used."""
        return not self._ending.answer or bool(self._context.settings.confirm)

    def _variables(self, code: Runnable) -> dict[str, str]:
        if not self._context.settings.writes_programs:
            return {}
        if self._ending.stopped_at is not None:
            stopped = code.statements[self._ending.stopped_at]
            read = self._values.used_with(stopped.reads) & self._values.names - self._values.fixed
            shown = sorted(name for name in read - {INPUTS} if not name.startswith(OURS))
            maybe = dict.fromkeys(shown, f"lost, unless it is a number or a text. {UNFINISHED}")
            return maybe | dict.fromkeys(stopped.assigns, f"lost. {UNFINISHED}")
        names = dict.fromkeys(name for each in code.statements for name in each.assigns)
        names.pop(ANSWER, None)
        return self._session.shapes([*names][-_MAX_VARIABLES_SHOWN:])

    def _write_notes(self, code: Runnable, has_value: bool, *, has_failed: bool) -> None:
        """Add to the ending what the step did that its output does not show."""
        shortener, budget = Shortener(self._context.settings), self._context.settings.stored_chars
        lines = self._call_lines(code, has_value, shortener)
        if printed := "".join(self._session.printed).strip():
            lines.append((f"Printed: {printed}", False))
        if not has_value or self._ending.answer or self._context.settings.writes_programs:
            last = code.statements[self._places.statement]
            was_asked = last.reads if has_failed and ASK in last.reads else ()
            for name, is_used in _usage(code, self._scope, self._context.settings).items():
                if (text := self._preview(name, is_used or has_failed, shortener)) is not None:
                    lines.append((f"{name} = {text}", is_used))
                    shortener.has_cut |= name in was_asked and len(text) > budget
        share = length_cap([len(line) for line, used in lines if used], budget // _SHARE_OF_USED)
        unused = iter(shortener.shared([line for line, used in lines if not used], budget))
        shown = (excerpt(line, max(share, 200)) if used else next(unused) for line, used in lines)
        notes, whole = "\n".join(shown), "\n".join(line for line, _ in lines)
        is_cut = self._ending.is_cut or shortener.has_cut
        self._ending = replace(
            self._ending,
            notes=notes,
            is_cut=is_cut,
            whole_notes=whole if whole != notes and shortener.size(whole) <= budget else "",
            data_names=self._data_names() if is_cut else (),
        )

    def _call_lines(
        self, code: Runnable, has_value: bool, shortener: Shortener
    ) -> list[tuple[str, bool]]:
        """Each noted call as it was made, with whether the code went on to use its result."""
        decisions = self._context.journal.transcript.decisions.items()
        edits = {key.place: each.value for key, each in decisions if each.is_edit}
        is_all_said = has_value and len(code.statements) == 1 and not self._has_ended
        is_all_said &= not (is_figure(self._output) and self._context.settings.has_tables)
        lines = []
        for request, result, place in [] if is_all_said and len(self._noted) < 2 else self._noted:
            positional, named = self._values.restored(request.given)
            if request.kind == "tool" and place in edits:
                positional, named = [], edits[place]
            args = [*map(readable, positional)]
            args += [f"{k}={readable(v)}" for k, v in named.items() if request.kind == "tool"]
            came = "skipped" if result.is_skipped else shortener.text_of(result.value)
            came = f"failed: {result.failure.message}" if result.failure else came
            call = f"{request.name}({excerpt(', '.join(args), 200)})"
            lines.append((f"{call} -> {came}", not request.is_bare))
        return lines

    def _preview(self, name: str, may_be_shape: bool, shortener: Shortener) -> str | None:
        """The evaluator gives only the shape of a long table, so its rows are written here."""
        if name not in self._values.names or (name == ANSWER and self._ending.answer):
            return None
        text = self._session.preview(name, self._context.settings.stored_chars)
        if text is None or len(text) > _LONGEST_SHAPE or not is_table(value := self._value(name)):
            return text
        rows = shortener.text_of(value)
        return text if may_be_shape and len(rows) > shortener.budget else rows

    def _data_names(self) -> tuple[str, ...]:
        names = sorted(outline(self._job.step.code).names & self._values.names)
        values = ((n, self._value(n)) for n in names if self._session.preview(n, 1) is not None)
        return tuple(name for name, value in values if is_large(value) or media_in([value]))

    def _value(self, name: str) -> Any:
        """`None` if the variable's value cannot leave the evaluator."""
        with suppress(CodeError):
            return self._values.restored(self._session.value_of(f"{OURS}packed({name})"))
        return None


def _usage(code: Runnable, scope: Scope, settings: RunSettings) -> dict[str, bool]:
    """Each variable that the code sets or changes, with whether it was read after that."""
    is_used: dict[str, bool] = {}
    for each, tree in zip(code.statements, scope.trees[-1].body, strict=True):
        changed = objects_changed([tree], scope)
        is_used |= dict.fromkeys([*each.assigns, *(changed or ())], False)
        for name in is_used.keys() & (each.reads - _only_drawn(tree, settings) | each.binds):
            is_used[name] = changed is not None and name not in {*each.binds, *changed}
    return is_used


def _only_drawn(tree: ast.stmt, settings: RunSettings) -> set[str]:
    """The variables and tools whose values the statement only passes to a tool that draws."""
    calls = (each for each in ast.walk(tree) if settings.only_draws(called_name(each)))
    drawn = {part for call in calls for part in ast.iter_child_nodes(call)}
    drawn |= {part.value for part in drawn if isinstance(part, ast.keyword)}
    drawn |= {part.func for part in drawn if isinstance(part, ast.Call)}
    names = [each for each in ast.walk(tree) if isinstance(each, ast.Name)]
    return {each.id for each in names} - {each.id for each in names if each not in drawn}


def _answer_text(value: object) -> str | None:
    if value is None:
        return None
    return rounded_text(value) if isinstance(value, float) else answer_text(value)
