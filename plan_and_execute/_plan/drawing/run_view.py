"""What is known of a run so far, and its lines of text."""

import ast
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from plan_and_execute._plan.drawing.exhibits import grid_of, with_names
from plan_and_execute._plan.drawing.pauses import pause_lines
from plan_and_execute._plan.drawing.plain import count, fallback_text, labelled, one_line, seconds
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.syntax import lines_of, shared_tree
from plan_and_execute._plan.result_parts import CallRecord, Pause, StepRecord, Usage
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import call_text, excerpt

_Preamble = ast.Import | ast.ImportFrom | ast.FunctionDef
_S = TypeVar("_S", Step, StepRecord)
_NOTES_KEPT = 5
_CALLS_SHOWN = 12
_RESULT_CHARS = 2_000


class TimedCall(NamedTuple):
    call: CallRecord
    times: tuple[float, ...] = ()
    """When it started and ended. Only the process that made the call knows."""


@dataclass
class RunView:
    """One run as it is to be drawn, finished or not. `_progress` updates it from events."""

    task: str = ""
    run_id: str = ""
    status: str = "running"
    """A `RunStatus`, or `"running"`, or `"stopped"` for a run that ended with no result."""
    at: float = 0
    plan: Plan = field(default_factory=Plan)
    planning: bool = True
    records: dict[int, StepRecord] = field(default_factory=dict)
    latest_call: dict[int, str] = field(default_factory=dict)
    calls_finished: Counter[int] = field(default_factory=Counter)
    notes: deque[str] = field(default_factory=lambda: deque(maxlen=_NOTES_KEPT))
    """The latest retries and replans."""
    answer: str = ""
    error: str | None = None
    pause: Pause | None = None
    usage: Usage | None = None
    outputs: dict[int, Any] = field(default_factory=dict)
    """Of its own steps. This field and those below are known only once it has a result."""
    warnings: Sequence[str] = ()
    routines: Sequence[str] = ()
    calls: Sequence[TimedCall] = ()
    results: Sequence[tuple[int, Any]] = ()
    """By step, all that may hold a picture: `outputs`, and what calls gave."""

    def as_drawn(self) -> "RunView":
        """While the run is paused, a step that has begun is waiting, not running."""

        def marked(each: _S) -> _S:
            is_waiting = self.pause is not None and each.status == "running"
            return each.model_copy(update={"status": "waiting"}) if is_waiting else each

        plan = self.plan.model_copy(update={"steps": [*map(marked, self.plan.steps)]})
        return replace(self, plan=plan, records={n: marked(r) for n, r in self.records.items()})

    def step(self, step_id: int) -> Step | None:
        return next((step for step in self.plan.steps if step.id == step_id), None)

    def label(self, record: StepRecord) -> str:
        """A step's description. Code that opens with functions is known by what follows them."""
        step = self.step(record.id)
        if step is None or step.code is None or step.description or "def " not in step.code:
            return record.description
        body = shared_tree(step.code).body  # it has been checked
        first = next((each for each in body if not isinstance(each, _Preamble)), body[0])
        return "\n".join(lines_of(step.code)[first.lineno - 1 :])

    def call_records(self, step_id: int) -> list[StepRecord]:
        """The first calls of a code step, each as if it were a step. Any more are summed up."""
        step = self.step(step_id)
        calls = [c for c in self.calls if c.call.step_id == step_id] if step and step.code else []
        records = [_as_record(each) for each in calls[:_CALLS_SHOWN]]
        if rest := calls[_CALLS_SHOWN:]:
            worst = next((c.call for c in rest if c.call.status != "completed"), rest[0].call)
            times = sorted(time for each in rest for time in each.times)
            last = _as_record(TimedCall(worst, tuple(times)))
            words = f"and {count(len(rest), 'more call')}"
            records.append(last.model_copy(update={"description": words}))
        return records

    def activity(self) -> str:
        """What an unfinished run is busy with."""
        if self.planning:
            return "Planning"
        ended = sum(record.status not in ("pending", "running") for record in self.records.values())
        if ended == len(self.records):
            return "Writing the answer"
        return f"{ended} of {len(self.records)} done"

    def step_activity(self, step_id: int) -> str:
        """What a running step is busy with, where its label does not already say."""
        step, call = self.step(step_id), self.latest_call.get(step_id, "")
        done = f"{self.calls_finished[step_id]:,} done"
        if step is not None and step.kind == "tool":
            return "" if step.for_each is None else done
        return f"{done}, now {call}" if call and step is not None and step.kind == "code" else call


def _as_record(timed: TimedCall) -> StepRecord:
    call, times = timed
    return StepRecord(
        id=call.step_id,
        description=brief_call(call.tool, call.args),
        status="failed" if call.status == "unknown" else call.status,
        error="It may or may not have happened." if call.status == "unknown" else call.error,
        started=times[0] if times else None,
        finished=times[-1] if times else None,
    )


def brief_call(tool: str, args: Mapping[str, Any]) -> str:
    return call_text(tool, with_names(args))


def routines_text(names: Sequence[str]) -> str:
    return f"Used the routine{'s' * (len(names) > 1)} {one_line(', '.join(names), 300)}"


def usage_text(usage: Usage) -> str:
    calls = count(usage.model_calls, "model call")
    if not usage.total_tokens:
        return calls
    tokens = count(usage.total_tokens, "token")
    return f"{calls}, {tokens} ({usage.input_tokens:,} in, {usage.output_tokens:,} out)"


def record_facts(record: StepRecord) -> list[tuple[str, str]]:
    """How a step went, beyond its result and its error, as inert names and values."""
    facts = []
    if record.started is not None:
        facts.append(("started at", seconds(record.started)))
    if record.tools_used:
        facts.append(("tools used", one_line(", ".join(dict.fromkeys(record.tools_used)))))
    if record.attempts > 1:
        facts.append(("attempts", str(record.attempts)))
    if record.items:
        facts.append(("items finished", f"{len(record.items):,}"))
    return facts


def time_taken(record: StepRecord) -> str:
    """How long a step ran; empty unless it both started and ended."""
    if record.started is None or record.finished is None:
        return ""
    return seconds(record.finished - record.started)


def outcome_text(record: StepRecord) -> str:
    taken = time_taken(record)
    return f"{record.status}, {taken}" if taken else record.status


def answer_heading(status: str) -> str:
    return "Answer" if status in ("completed", "running") else "Incomplete answer"


def run_lines(view: RunView) -> list[str]:
    """A finished run from its task to its answer. Long step results are cut."""
    lines = [
        f"Run {one_line(view.run_id)}: {view.status}, {seconds(view.at)}",
        *labelled("Task", view.task),
        *labelled("Usage", usage_text(view.usage or Usage())),
    ]
    lines += [routines_text(view.routines)] if view.routines else []
    if view.plan.fallback is not None:
        lines.append(fallback_text(view.plan.fallback))
    for record in view.as_drawn().records.values():
        lines += _record_lines(record, view)
        for call in view.call_records(record.id):
            lines.append(f"   [{outcome_text(call)}] {one_line(call.description, 300)}")
    for warning in view.warnings:
        lines += labelled("Note", warning)
    if view.error is not None:
        lines += labelled("Error", view.error)
    if view.pause is not None:
        lines += pause_lines(view.pause)
    if view.answer:
        lines += labelled(answer_heading(view.status), view.answer)
    return lines


def _record_lines(record: StepRecord, view: RunView) -> list[str]:
    number = f"{record.id}. "
    lines = [f"{number}[{outcome_text(record)}] {one_line(view.label(record), 300)}"]
    grid = grid_of(view.outputs.get(record.id))
    result = record.result if grid is None else "\n".join(grid.lines())
    for name, text in [*record_facts(record), ("result", result), ("error", record.error)]:
        if text:
            lines += labelled(" " * len(number) + name, excerpt(text, _RESULT_CHARS))
    return lines
