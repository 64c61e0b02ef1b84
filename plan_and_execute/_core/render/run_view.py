"""What is known of a run so far, as the data that is drawn."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from plan_and_execute._core.figures import figure_mark, is_figure
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.records import CallRecord, Pause, StepRecord, Usage
from plan_and_execute._core.step import Step

_NOTES_KEPT = 5


class FinishedRun(Protocol):
    """What is drawn of a `RunResult`, which cannot be named here because it draws itself."""

    run_id: str
    steps: list[StepRecord]
    usage: Usage
    pause: Pause | None
    calls: Sequence[CallRecord]
    duration: float
    outputs: dict[int, Any]
    warnings: Sequence[str]

    @property
    def status(self) -> str: ...

    @property
    def input(self) -> str: ...

    @property
    def plan(self) -> Plan: ...

    @property
    def final_answer(self) -> str: ...

    @property
    def error(self) -> str | None: ...


@dataclass
class RunView:
    """One run as it is to be drawn, finished or not. `progress` updates it from events."""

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
    """Of its own steps once it has a result, and the earlier figures that its answer names."""
    warnings: Sequence[str] = ()

    @classmethod
    def of(cls, result: FinishedRun) -> "RunView":
        view = cls()
        view.finish(result)
        return view

    def step(self, step_id: int) -> Step | None:
        return next((step for step in self.plan.steps if step.id == step_id), None)

    def is_tool_step(self, step_id: int) -> bool:
        step = self.step(step_id)
        return step is not None and step.tool is not None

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
        step = self.step(step_id)
        if step is not None and step.code is not None and step_id in self.latest_call:
            return f"{self.calls_finished[step_id]:,} done, now {self.latest_call[step_id]}"
        if step is None or step.tool is None:
            return self.latest_call.get(step_id, "")
        return "" if step.for_each is None else f"{self.calls_finished[step_id]:,} done"

    def finish(self, result: FinishedRun) -> None:
        """Take the result's word over whatever was known before."""
        self.task, self.run_id, self.status = result.input, result.run_id, result.status
        self.plan, self.planning, self.at = result.plan, False, result.duration
        self.records = {record.id: record for record in result.steps}
        self.answer, self.error, self.pause = result.final_answer, result.error, result.pause
        self.usage, self.warnings = result.usage, result.warnings
        self.outputs = {
            n: value
            for n, value in result.outputs.items()
            if n in self.records or (is_figure(value) and figure_mark(value) in self.answer)
        }
        self.calls_finished = Counter(call.step_id for call in result.calls)
