"""What a run gives back."""

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, Literal

from pydantic import TypeAdapter, validate_call

from plan_and_execute._plan.drawing.pauses import pause_lines, resume_line
from plan_and_execute._plan.drawing.plain import inert
from plan_and_execute._plan.drawing.run_view import RunView, TimedCall
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result_parts import CallRecord, Pause, StepRecord, Usage
from plan_and_execute._plan.values.figures import figure_mark, is_figure
from plan_and_execute._plan.values.text import to_json_data

RunStatus = Literal["completed", "paused", "partial", "failed", "running"]
_HIDDEN = ("_call_times", "_controls", "_conversation", "_replay", "_state", "_variables")


class RunResult(dict[str, Any]):
    """A dict of `input`, `plan`, `intermediate_steps`, `final_answer` and, if any, `error`.

    Those are attributes too, beside the ones below. `result["output"]` is no key, but gives what
    0.x code expects there: the answer, or else words that say why there is none.
    """

    # Apart from `vars`, which holds the public data.
    __slots__ = ("__dict__", "__weakref__", *_HIDDEN)
    _call_times: list[tuple[float, ...]]
    """For the timeline: as in `TimedCall`, for each of `calls`."""
    _conversation: Any
    """What `after=` and `reuse=` take up."""
    _controls: Callable[["RunResult"], dict[str, Any]] | None
    """Of a paused run: makes the widget with which a notebook can decide it."""
    _state: Any
    _replay: Callable[[Any, Any], dict[str, Any]]
    """Works out `_variables` from `_run` and the conversation's turns."""
    _variables: dict[str, Any]

    run_id: str
    thread_id: str | None = None
    created_at: datetime | None = None
    """When the run began, in UTC. Only one that an earlier release put in JSON has none."""
    status: RunStatus
    outputs: dict[int, Any]
    """The real value of each completed step, by id, those of earlier turns included."""
    steps: list[StepRecord]
    calls: Sequence[CallRecord] = ()
    """Every tool call, in the order they started. A reused result is not a call."""
    warnings: Sequence[str] = ()
    """A sentence for each model that was shown only a part of its input."""
    routines: Sequence[str] = ()
    """The names of the kept routines that it called, in the order of their first calls."""
    usage: Usage
    pause: Pause | None
    structured_response: Any
    """An instance of the agent's `response_format`, if it has one and the run completed."""
    duration: float
    """Seconds, less time spent paused."""

    @property
    def input(self) -> str:
        return str(self["input"])

    @property
    def plan(self) -> Plan:
        plan: Plan = self["plan"]
        return plan

    @property
    def intermediate_steps(self) -> list[str]:
        steps: list[str] = self["intermediate_steps"]
        return steps

    @property
    def final_answer(self) -> str:
        return str(self["final_answer"])

    @property
    def error(self) -> str | None:
        return super().get("error")

    @property
    def variables(self) -> dict[str, Any]:
        """A program's variables at its end, less those that are not data, such as functions.

        The first reading runs the code again on its recorded results, and makes no call.

        Raises:
            RunError: The result is a copy or came from Temporal, or the replay hit a limit.
        """
        if not hasattr(self, "_replay"):
            raise RunError(
                "A result from Temporal, or a copy of a result, has no variables. Have the "
                "program pass the value to answer(), and read it from result.outputs."
            )
        if not hasattr(self, "_variables"):
            self._variables = self._replay(self._state, self._conversation.turns)
        return self._variables

    def __missing__(self, key: str) -> str:
        if key != "output":
            raise KeyError(key)
        return as_message(self)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key == "output" else super().get(key, default)

    def __contains__(self, key: object) -> bool:
        """As for any dict. 0.x's `run` gave the answer itself, so a search of that is warned of."""
        is_key = super().__contains__(key)
        is_word = isinstance(key, str) and not is_key and key not in ("error", "output")
        if is_word and str(key) in self.get("final_answer", ""):
            advice = f"{key!r} is not a key of the result. To search its text, use .final_answer."
            warnings.warn(advice, stacklevel=2)
        return is_key

    def __str__(self) -> str:
        if self.pause is None:
            return inert(as_message(self))
        return "\n".join([*pause_lines(self.pause), f"To go on: {resume_line(self.pause)}"])

    def to_dict(self) -> dict[str, Any]:
        """The keys and the attributes in JSON's own types, as `--json` prints them."""
        data: dict[str, Any] = to_json_data({**self, **vars(self)})
        return data

    def __getstate__(self) -> Any:
        """A copy has no agent."""
        return vars(self), {"_conversation": getattr(self, "_conversation", None)}

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        controls = getattr(self, "_controls", None)
        return {} if controls is None else controls(self)

    def _repr_html_(self) -> str:
        from plan_and_execute._plan.drawing.run_html import run_to_html

        return run_to_html(view_of(self))


def as_message(result: RunResult, screen: Callable[[str], str] = str) -> str:
    """A result as one message, in which a failure or a pause cannot pass for an answer.

    `screen` sees the words that are not the answer's.
    """
    if result.pause is not None:
        return f"Run {result.run_id} is paused: {screen(result.pause.message)}"
    if result.status == "running":
        return f"Run {result.run_id} is still running."
    if result.error is not None:
        why = screen(result.error)
        return f"The task was not completed. {why}\n\n{result.final_answer}".rstrip()
    return result.final_answer


def become(result: RunResult, new: RunResult) -> None:
    """Change a result, in place, into a later one of its run."""
    result.clear()
    result.update(new)
    vars(result).update(vars(new))
    for name in _HIDDEN:
        if hasattr(new, name):
            setattr(result, name, getattr(new, name))
        elif hasattr(result, name):
            delattr(result, name)


def view_of(result: RunResult, view: RunView | None = None) -> RunView:
    """The result as it is to be drawn. A `view` of the run so far is brought up to it."""
    view = view or RunView()
    view.task, view.run_id, view.status = result.input, result.run_id, result.status
    view.plan, view.planning, view.at = result.plan, False, result.duration
    view.records = {record.id: record for record in result.steps}
    view.answer, view.error, view.pause = result.final_answer, result.error, result.pause
    view.usage, view.warnings = result.usage, result.warnings
    view.outputs = {n: value for n, value in result.outputs.items() if n in view.records}
    view.results = [*_results(result)]
    times = chain(getattr(result, "_call_times", ()), repeat(()))
    view.routines, view.calls = result.routines, [*map(TimedCall, result.calls, times)]
    view.calls_finished = Counter(call.step_id for call in result.calls)
    return view


def _results(result: RunResult) -> Iterator[tuple[int, Any]]:
    """By step: what its own calls and steps gave, and the earlier figures that its answer names."""
    own, with_calls = {step.id for step in result.steps}, {call.step_id for call in result.calls}
    given = [(call.step_id, call.result) for call in result.calls]
    for turn in getattr(getattr(result, "_conversation", None), "turns", ()):
        for kept in turn.steps:  # code of an earlier turn, or that was not run again
            if kept.transcript is not None and kept.step.id not in with_calls:
                given += [(kept.step.id, each.value) for each in kept.transcript.results.values()]
    for step_id, value in sorted([*given, *result.outputs.items()], key=itemgetter(0)):
        if step_id in own or (is_figure(value) and figure_mark(value) in result.final_answer):
            yield step_id, value


def make_result(
    *,
    run_id: str,
    task: str,
    plan: Plan,
    status: RunStatus,
    steps: list[StepRecord],
    outputs: dict[int, Any],
    usage: Usage,
    duration: float,
    calls: Sequence[CallRecord] = (),
    warnings: Sequence[str] = (),
    routines: Sequence[str] = (),
    thread_id: str | None = None,
    created_at: datetime | None = None,
    answer: str = "",
    error: str | None = None,
    pause: Pause | None = None,
    structured_response: Any = None,
) -> RunResult:
    ran = [_as_text(step) for step in steps if step.status in ("completed", "failed")]
    result = RunResult(input=task, plan=plan, intermediate_steps=ran, final_answer=answer)
    if error is not None:
        result["error"] = error
    result.run_id, result.status, result.pause = run_id, status, pause
    result.outputs, result.steps, result.usage = outputs, steps, usage
    result.calls, result.warnings, result.thread_id = list(calls), list(warnings), thread_id
    result.structured_response, result.duration = structured_response, duration
    result.routines, result.created_at = list(routines), created_at
    return result


def _as_text(step: StepRecord) -> str:
    if step.status == "completed":
        return step.result or ""
    return "\n".join(filter(None, [f"Error: {step.error}", step.result]))


def result_from_dict(data: Any) -> RunResult:
    """The result that `to_dict()` gave this for. Tools' values stay in JSON's types.

    Raises:
        pydantic.ValidationError: A key is missing, or its value is of the wrong type.
    """
    given = TypeAdapter(dict[str, Any]).validate_python(data)
    given |= {"task": given.get("input"), "answer": given.get("final_answer")}
    names = given.keys() & inspect.signature(make_result).parameters.keys()
    return validate_call(make_result)(**{name: given[name] for name in names})
