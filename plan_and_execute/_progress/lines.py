"""A run told line by line: all that a pipe gets, and what scrolls by on a terminal."""

import threading
from contextlib import suppress
from itertools import count
from typing import ClassVar, Literal, NamedTuple, TextIO

from plan_and_execute import events
from plan_and_execute._plan.drawing import plain, run_view
from plan_and_execute._plan.drawing.pauses import pause_text
from plan_and_execute._plan.drawing.run_view import RunView
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.values.text import excerpt
from plan_and_execute._progress.updates import apply_event, replan_text, retry_text

Tone = Literal["plain", "heading", "quiet", "started", "good", "warning", "bad"]

_LINE_CHARS = 300
_PLAN_LINE_CHARS = 1_000
_STEP_TONES: dict[str, Tone] = {"completed": "good", "failed": "bad", "skipped": "quiet"}


class Line(NamedTuple):
    """Inert text. `tone` is that of `lead`; the rest is plain."""

    tone: Tone
    lead: str
    rest: str = ""


class EventFormatter:
    """Turns one run's events into lines. Runs that share a `place` are told apart by a prefix."""

    _lock = threading.Lock()
    _taken: ClassVar[set[tuple[object, int] | None]] = set()

    def __init__(self, place: object, *, answer: bool) -> None:
        self.view = RunView()
        self._answer = answer
        with self._lock:
            number = next(n for n in count(1) if (place, n) not in self._taken)
            self._seat: tuple[object, int] | None = (place, number)
            self._taken.add((place, number))
        self.prefix = "" if number == 1 else f"run {number} | "

    def close(self) -> None:
        with self._lock:
            self._taken.discard(self._seat)
            self._seat = None

    def tell(self, event: events.Event) -> list[Line]:
        pause_told = self.view.pause
        apply_event(self.view, event)
        match event:
            case events.RunStarted():
                task = Line("heading", "Task: ", _short(event.task))
                return [task] if event.plan is None else [task, *self._plan()]
            case events.PlanReady():
                return self._plan()
            case events.StepStarted():
                label = self.view.label(self.view.records[event.step_id])
                return [Line("started", f"Step {event.step_id} started: ", _short(label))]
            case events.StepFinished():
                return [self._step_finished(event)]
            case events.ToolStarted() | events.ToolFinished():
                step = self.view.step(event.step_id)
                return [] if step is not None and step.kind == "tool" else [_tool_line(event)]
            case events.Retrying():
                return [Line("warning", retry_text(event))]
            case events.Replanning():
                return [Line("warning", replan_text(event))]
            case events.Paused():
                return labelled("warning", "Paused", pause_text(event.pause))
            case events.RunFinished():
                return self._run_finished(event.result, pause_told is not None)
        return []

    def _plan(self) -> list[Line]:
        lines = [excerpt(line, _PLAN_LINE_CHARS) for line in plain.plan_lines(self.view.plan)]
        steps = (Line("quiet" if line.startswith(" ") else "plain", f"  {line}") for line in lines)
        return [Line("heading", "Plan:"), *steps]

    def _step_finished(self, event: events.StepFinished) -> Line:
        taken = run_view.time_taken(self.view.records[event.step_id])
        lead = f"Step {event.step_id} {event.status}" + (f" in {taken}" if taken else "")
        detail = _short(event.error or event.result or "")
        return Line(_STEP_TONES[event.status], f"{lead}: " if detail else lead, detail)

    def _run_finished(self, result: RunResult, pause_told: bool) -> list[Line]:
        lines = []
        if result.pause is not None and not pause_told:
            lines += labelled("warning", "Paused", pause_text(result.pause))
        lines += [Line("warning", "Note: ", _short(warning)) for warning in result.warnings]
        lines += [Line("quiet", run_view.routines_text(result.routines))] if result.routines else []
        cost = f"{plain.seconds(result.duration)}, {run_view.usage_text(result.usage)}"
        lines.append(Line("quiet", f"Run {result.status}: {cost}"))
        if self._answer and result.error is not None:
            lines += labelled("bad", "Error", result.error)
        if self._answer and result.final_answer:
            heading = run_view.answer_heading(result.status)
            lines += labelled("heading", heading, result.final_answer)
        return lines


def _short(text: str) -> str:
    return plain.one_line(text, _LINE_CHARS)


def labelled(tone: Tone, label: str, text: str) -> list[Line]:
    width = len(label) + 2
    return [Line(tone, line[:width], line[width:]) for line in plain.labelled(label, text)]


def _tool_line(event: events.ToolStarted | events.ToolFinished) -> Line:
    who = f"  step {event.step_id}" + ("" if event.item is None else f"[{event.item}]")
    if isinstance(event, events.ToolStarted):
        return Line("quiet", f"{who} calls {_short(run_view.brief_call(event.tool, event.args))}")
    if event.error is not None:
        return Line("warning", f"{who} {_short(event.tool)} failed: ", _short(event.error))
    return Line("quiet", f"{who} {_short(event.tool)} gave: {_short(event.result or '')}")


class LineView:
    """Plain lines with no escapes, each flushed as it happens."""

    def __init__(self, stream: TextIO, *, answer: bool) -> None:
        self._stream = stream
        self._formatter = EventFormatter(id(stream), answer=answer)

    def show(self, event: events.Event) -> None:
        prefix = self._formatter.prefix
        text = "".join(f"{prefix}{line.lead}{line.rest}\n" for line in self._formatter.tell(event))
        if not text:
            return
        # A reader that has gone away, as after `| head`, must not end the run.
        with suppress(AttributeError, OSError, ValueError):
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                self._stream.write(text.encode("ascii", "backslashreplace").decode())
            self._stream.flush()

    def close(self) -> None:
        self._formatter.close()
