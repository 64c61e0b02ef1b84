"""One evaluator: source goes in, and it stops at each request until that is answered."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

from plan_and_execute._code.crossing import Crossed, restored, rows_for
from plan_and_execute._code.real import computed
from plan_and_execute._code.support import UNKNOWN, loading, prelude
from plan_and_execute._code.workers import monty, options, worker
from plan_and_execute._plan.limits import USUAL_CONTEXT_CHARS, Limits
from plan_and_execute._plan.python.library import NO_PANDAS
from plan_and_execute._plan.python.syntax import OURS
from plan_and_execute._plan.values.rows import in_sentence
from plan_and_execute._plan.values.text import excerpt
from plan_and_execute._runtime.modes import AbandonedError

HOST = f"{OURS}host"
_CANNOT_WAIT = (
    "A tool, or a function that the evaluator lacks, cannot be called from inside this library "
    "function. Call it first, in a loop or a list."
)
_MAX_PRELUDES = 16
_with_prelude: dict[str, "Saved"] = {}
"""The states of sessions that compiled the prelude, by their options and packages."""


@dataclass(frozen=True, slots=True)
class Request:
    """What code is waiting for. `"system"` is the clock, a sleep or a random seed."""

    kind: Literal["tool", "ask", "answer", "replan", "system"]
    name: str
    given: Any
    """The positional and the named arguments. Those of the code's own calls are tagged."""
    line: int = 0
    is_bare: bool = False
    """The code does nothing with the result, so the call is a check."""
    begins_turn: int = 0
    """In a look ahead: the line of the `while` loop, if this is the first call of a turn."""
    has_none: bool = False
    """An argument has the whole of a text into which the code formatted `None`."""
    suspects: tuple[str, ...] = ()
    """Once the code has formatted `None`: the texts among the arguments that have that word."""


@dataclass(frozen=True, slots=True)
class Finished:
    value: Any


@dataclass(frozen=True, slots=True)
class Saved:
    """A session between two statements, or one that waits for an answer."""

    state: bytes
    originals: dict[str, tuple[Any, Any]]
    spent: tuple[float, float, tuple[str, ...], int] = 0, 0, (), 0
    """Its step's time and prints so far."""


class CodeError(Exception):
    """The code has failed. The message is in words for the model that wrote it.

    With `is_limit` it did not raise the error itself, so a replay would not end the same way.
    """

    def __init__(self, message: str, *, is_limit: bool = False) -> None:
        super().__init__(message)
        self.is_limit = is_limit


def _getters(variables: Iterable[str]) -> str:
    return "{" + ", ".join(f"{name!r}: lambda: {name}" for name in variables) + "}"


class Session:
    """Each method that moves the code on gives what it next waits for, or raises `CodeError`."""

    def __init__(self, session: Any, limits: Limits, stop: Future[None]) -> None:
        self._session, self.limits, self._stop = session, limits, stop
        self._monty = monty()
        self._waiting: Any = None
        self.originals: dict[str, tuple[Any, Any]] = {}
        """Those of everything that has crossed."""
        self._seconds = 0.0
        """By our clock, which also counts the time that the worker waits for a processor."""
        self._seconds_before = 0.0
        self._seconds_lent = 0.0
        """Those of our own processor, in which the real library computed for this step."""
        self.printed: list[str] = []
        self._room = USUAL_CONTEXT_CHARS

    @classmethod
    @contextmanager
    def open(cls, limits: Limits, stop: Future[None]) -> Iterator["Session"]:
        """An empty one. `load` comes next."""
        with worker(limits, stop) as raw:
            session = cls(raw, limits, stop)
            try:
                yield session
            finally:
                session._waiting = None  # it holds `_print`: a cycle that the collector misses

    def load(self, saved: Saved | None, packages: Sequence[str] = ()) -> None:
        """Compiling the prelude takes half of a short step's time, so it too is loaded as saved."""
        wanted, support = repr([options(self.limits), packages]), "".join(map(loading, packages))
        with self._reading_errors():
            if saved is not None:
                self._session.load_session(saved.state)
                self.originals = saved.originals
                if support:
                    self.start(support)
            elif ready := _with_prelude.get(wanted):
                self._session.load_session(ready.state)
                self.originals.update(ready.originals)
            else:
                most = self.limits.max_code_megabytes * 2**20
                self.start(f"{prelude()}\n{support}", {f"{OURS}MAX_CHARS": most})
                if len(_with_prelude) >= _MAX_PRELUDES:
                    _with_prelude.clear()
                _with_prelude[wanted] = Saved(self._session.dump(), {**self.originals})

    def save(self) -> Saved:
        with self._reading_errors():
            spent = self._seconds, self._seconds_before, tuple(self.printed), self._room
            return Saved(self._session.dump(), self.originals, spent)

    def load_waiting(self, saved: Saved) -> None:
        """In place of `load`, for one that was saved at a request. Its answer comes next."""
        self._seconds, self._seconds_before, printed, self._room = saved.spent
        self.printed, self.originals = list(printed), saved.originals
        with self._reading_errors():
            self._waiting = self._session.load_snapshot(saved.state, print_callback=self._print)

    def define(self, variables: Crossed, tools: Mapping[str, str], earlier: set[str]) -> None:
        """Give the code its variables, and its tools by their names in code.

        `earlier` are the variables of earlier steps that it reads.
        """
        lines = [f"{OURS}given = {OURS}unpacked({OURS}given)"]
        lines += [f"{name} = {OURS}tool({tool!r})" for name, tool in tools.items()]
        lines += [f"{name} = {OURS}given[{name!r}]" for name in variables.data]
        lines += [f"{OURS}take_over_nones({_getters(earlier)})"]
        self.start("\n".join(lines), {f"{OURS}given": variables.sent})

    def expect_for_empty(self, texts: list[str]) -> None:
        """Have these texts act as an empty list."""
        if texts:
            self.start(f"{OURS}expect_for_empty({texts!r})")

    def begin_step(self) -> None:
        """What came before was replayed, and has had its own time and its own say."""
        self._seconds, self._seconds_lent, self._seconds_before = 0, 0, self._own_seconds()
        self.printed, self._room = [], USUAL_CONTEXT_CHARS

    def start(self, source: str, inputs: dict[str, Any] | None = None) -> Request | Finished:
        with self._reading_errors():
            return self._next(
                self._session.feed_start(source, inputs=inputs, print_callback=self._print)
            )

    def give(self, value: Crossed) -> Request | Finished:
        return self.give_plain(("value", value.sent))

    def give_plain(self, value: Any) -> Request | Finished:
        return self._resume({"return_value": value})

    def raise_error(
        self, classes: list[str], message: Any, call: object, name: str | None
    ) -> Request | Finished:
        """Raise an error that the code may catch as any of `classes`. `name` is its real class."""
        if type(message) is not int:  # as a `KeyError` may have
            message = str(message).encode(errors="replace").decode()
        return self.give_plain(("error", classes, message, call, name))

    def failed_call(self) -> Any:
        """The `call` whose error ended the last statement, or led to the error that did."""
        return self.value_of(f"{OURS}failed_call()")

    def give_unknown(self) -> Request | Finished:
        """In a dry run: a placeholder for the result."""
        return self.give_plain(UNKNOWN if self._waiting.is_os_function else ("unknown",))

    def unwind(self) -> Request | Finished:
        """Raise what no `except` catches. `finally` still runs."""
        return self._resume({"exception": KeyboardInterrupt()})

    @property
    def seconds(self) -> float:
        """How long the code has computed, that of earlier steps included."""
        return self._seconds + self._seconds_before

    def check_time(self) -> None:
        """The evaluator bounds each statement. This bounds them together."""
        left = self.limits.code_timeout - self._seconds_lent
        if self._seconds > left and self._own_seconds() - self._seconds_before > left:
            raise self._out_of_time()

    def value_of(self, source: str) -> Any:
        """The value of an expression that calls nothing, or `None` if it cannot be had."""
        with suppress(CodeError):
            if isinstance(result := self.start(source), Finished):
                return result.value
        return None

    def line(self) -> int | None:
        """Where the code has got to."""
        line: int | None = self.value_of(f"{OURS}at")
        return line

    def preview(self, variable: str, most: int) -> str | None:
        text: str | None = self.value_of(f"{OURS}preview(lambda: {variable}, {most})")
        return text

    def shapes(self, variables: Sequence[str]) -> dict[str, str]:
        """What each variable that has a value holds, in a few words."""
        return (self.value_of(f"{OURS}shapes({_getters(variables)})") or {}) if variables else {}

    def outdated(self, variables: set[str], reads: set[str]) -> set[str]:
        """The variables that code which reads these names could change in place."""
        found = self.value_of(f"{OURS}outdated({_getters(variables)}, {[*reads]})")
        return variables if found is None else set(found)

    def unbind(self, variables: set[str]) -> None:
        self.start("\n".join(f"{name} = {OURS}DELETED" for name in variables))

    def with_values(self, variables: set[str]) -> list[str]:
        """Those that are bound."""
        found = variables and self.value_of(f"[*{OURS}bound({_getters(variables)})]")
        return found or []

    def _own_seconds(self) -> float:
        return float(self.value_of(f"import time as {OURS}time\n{OURS}time.process_time()") or 0)

    def _resume(self, reply: dict[str, Any]) -> Request | Finished:
        with self._reading_errors():
            return self._next(self._waiting.resume(reply))

    def _next(self, state: Any) -> Request | Finished:
        while not isinstance(state, self._monty.MontyComplete):
            self._waiting = state
            if not isinstance(state, self._monty.FunctionSnapshot):
                state = state.resume_auto()  # a name that has no value yet
            elif state.is_os_function:
                return Request("system", state.function_name, [list(state.args), state.kwargs])
            elif state.function_name == HOST and state.args[0] == "rows":  # nothing to record
                rows = rows_for(state.args[1], state.args[2], self.originals)
                self.originals.update(rows.originals)
                state = state.resume({"return_value": rows.sent})
            elif state.function_name == HOST and state.args[0] == "real":  # nor here
                state = state.resume({"return_value": self._computed(*state.args[1:])})
            elif state.function_name == HOST and state.args[0] == "in answer":  # nor here
                value = restored(state.args[1], self.originals)
                state = state.resume({"return_value": in_sentence(value, state.args[2])})
            elif state.function_name == HOST:
                return Request(*state.args)
            else:
                state = state.resume_auto()
        return Finished(state.output)

    def _computed(self, name: str, given: Any) -> Any:
        began = time.thread_time()
        reply = computed(name, given, self.originals, self.limits.max_code_megabytes * 2**20)
        self._seconds_lent += time.thread_time() - began
        if self._seconds_lent > self.limits.code_timeout:
            raise self._out_of_time()
        return reply

    def _print(self, stream: str, text: str) -> None:
        if self._room > 0:
            self.printed.append(excerpt(text, self._room))
            self._room -= len(text)

    @contextmanager
    def _reading_errors(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except (self._monty.MontyError, RuntimeError) as error:
            if self._stop.done():
                raise AbandonedError from None
            raise self._worded(error) from None
        finally:
            self._seconds += time.monotonic() - began

    def _worded(self, error: Any) -> CodeError:
        text = str(error)
        kind, _, message = text.partition(": ")
        if getattr(error, "timed_out", False) or (kind == "TimeoutError" and "time limit" in text):
            return self._out_of_time()
        if kind == "MemoryError":
            most = self.limits.max_code_megabytes
            return CodeError(f"Stopped at max_code_megabytes={most}.", is_limit=True)
        if not isinstance(error, self._monty.MontyRuntimeError | self._monty.MontySyntaxError):
            return CodeError(f"The evaluator stopped: {text}", is_limit=True)
        if kind == "NotImplementedError":
            is_wait = "suspend" in message or "external function" in message
            text = _CANNOT_WAIT if is_wait else f"This is not available: {message}."
        if f"'{OURS}Table' object" in message:
            text = f"{text} {NO_PANDAS}"
        text = text.replace(f"{OURS}Table", "table").replace(f"{OURS}Lazy", "generator")
        return CodeError(re.sub(f"{OURS}(module_([a-z]+_)?)?", "", text))

    def _out_of_time(self) -> CodeError:
        return CodeError(f"Stopped at code_timeout={self.limits.code_timeout} s.", is_limit=True)
