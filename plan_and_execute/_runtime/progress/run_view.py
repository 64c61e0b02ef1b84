"""What is known of a run so far, gathered from its events."""

from collections import Counter, deque
from dataclasses import dataclass, field

from plan_and_execute import events
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.records import Pause, StepRecord, Usage
from plan_and_execute._core.render.plain import one_line, seconds
from plan_and_execute._core.result import RunResult
from plan_and_execute._core.step import Step, step_label
from plan_and_execute._core.text import call_text

_NOTES_KEPT = 5


@dataclass
class RunView:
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

    @classmethod
    def of(cls, result: RunResult) -> "RunView":
        board = cls()
        board._finish(result)
        return board

    def apply(self, event: events.Event) -> None:
        self.at, self.run_id = event.at, event.run_id
        self.status, self.pause = "running", None
        match event:
            case events.RunStarted():
                self.task = event.task
                if event.plan is not None:
                    self._adopt(event.plan)
            case events.StepPlanned(step=step):
                earlier = [known for known in self.plan.steps if known.id != step.id]
                self.plan = Plan(steps=[*earlier, step])
                self.records[step.id] = _new_record(step)
            case events.PlanReady():
                self._adopt(event.plan)
            case events.StepStarted():
                self._start_step(event)
            case events.StepFinished():
                self._finish_step(event)
            case events.ToolStarted():
                self.latest_call[event.step_id] = call_text(event.tool, event.args)
            case events.ToolFinished():
                self.calls_finished[event.step_id] += 1
            case events.Retrying():
                self.notes.append(retry_text(event))
                if event.step_id is None:
                    self.answer = ""
            case events.Replanning():
                self.notes.append(replan_text(event))
                self.planning = True
            case events.Paused():
                self.status, self.pause = "paused", event.pause
            case events.AnswerToken():
                self.answer += event.text
            case events.RunFinished():
                self._finish(event.result)

    def stop(self) -> None:
        """The run ended with no result: it raised, or its caller left."""
        self.status, self.pause = "stopped", None
        for record in self.records.values():
            if record.status == "running":
                record.status, record.error = "failed", "The run stopped before this step ended."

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
        if step is None or step.tool is None:
            return self.latest_call.get(step_id, "")
        return "" if step.for_each is None else f"{self.calls_finished[step_id]:,} done"

    def _adopt(self, plan: Plan) -> None:
        """The plan's statuses are right: a step that started early may have been dropped."""
        known, self.records = self.records, {}
        for step in plan.steps:
            record = known.get(step.id)
            if record is None or step.status == "pending":
                record = _new_record(step)
            record.status = step.status
            self.records[step.id] = record
        self.plan, self.planning = plan, False

    def _start_step(self, event: events.StepStarted) -> None:
        step = self.step(event.step_id)
        label = event.description or (step_label(step) if step else "")
        self.records[event.step_id] = StepRecord(
            id=event.step_id, description=label, status="running", started=event.at
        )
        self.latest_call.pop(event.step_id, None)
        self.calls_finished.pop(event.step_id, None)

    def _finish_step(self, event: events.StepFinished) -> None:
        unknown = StepRecord(id=event.step_id, description="", status=event.status)
        record = self.records.setdefault(event.step_id, unknown)
        record.status, record.finished = event.status, event.at
        record.result, record.error = event.result, event.error

    def _finish(self, result: RunResult) -> None:
        self.task, self.run_id, self.status = result.input, result.run_id, result.status
        self.plan, self.planning, self.at = result.plan, False, result.duration
        self.records = {record.id: record for record in result.steps}
        self.answer, self.error, self.pause = result.final_answer, result.error, result.pause
        self.usage = result.usage


def _new_record(step: Step) -> StepRecord:
    return StepRecord(id=step.id, description=step_label(step), status=step.status)


def retry_text(event: events.Retrying) -> str:
    what = "the model" if event.step_id is None else f"step {event.step_id}"
    when = f"attempt {event.attempt}, after {seconds(event.delay)}"
    return f"Retrying {what} ({when}): {one_line(event.error, 300)}"


def replan_text(event: events.Replanning) -> str:
    return f"Replanning: {one_line(event.reason, 300)}"
