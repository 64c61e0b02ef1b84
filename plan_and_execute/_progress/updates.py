"""Keeping a `RunView` up to date from a run's events."""

from plan_and_execute import events
from plan_and_execute._plan.drawing.plain import one_line, seconds
from plan_and_execute._plan.drawing.run_view import RunView, brief_call
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result import view_of
from plan_and_execute._plan.result_parts import StepRecord
from plan_and_execute._plan.step import Step, step_label


def apply_event(view: RunView, event: events.Event) -> None:
    """Bring the view up to date with the run's next event."""
    view.at, view.run_id = event.at, event.run_id
    view.status, view.pause = "running", None
    match event:
        case events.RunStarted():
            view.task = event.task
            if event.plan is not None:
                _adopt(view, event.plan)
        case events.StepPlanned(step=step):
            earlier = [known for known in view.plan.steps if known.id != step.id]
            view.plan = Plan(steps=[*earlier, step])
            view.records[step.id] = _new_record(step)
        case events.PlanReady():
            _adopt(view, event.plan)
        case events.StepStarted():
            view.records[event.step_id] = StepRecord(
                id=event.step_id, description=event.description, status="running", started=event.at
            )
            view.latest_call.pop(event.step_id, None)
            view.calls_finished.pop(event.step_id, None)
        case events.StepFinished():
            unknown = StepRecord(id=event.step_id, description="", status=event.status)
            record = view.records.setdefault(event.step_id, unknown)
            record.status, record.finished = event.status, event.at
            record.result, record.error = event.result, event.error
        case events.ToolStarted():
            view.latest_call[event.step_id] = brief_call(event.tool, event.args)
        case events.ToolFinished():
            view.calls_finished[event.step_id] += 1
        case events.Retrying():
            view.notes.append(retry_text(event))
            if event.step_id is None:
                view.answer = ""
        case events.Replanning():
            view.notes.append(replan_text(event))
            view.planning = True
        case events.Paused():
            view.status, view.pause = "paused", event.pause
        case events.AnswerToken():
            view.answer += event.text
        case events.RunFinished():
            view_of(event.result, view)


def _adopt(view: RunView, plan: Plan) -> None:
    """The plan's statuses are right: a step that started early may have been dropped."""
    known, view.records = view.records, {}
    for step in plan.steps:
        record = known.get(step.id)
        if record is None or step.status == "pending":
            record = _new_record(step)
        record.status = step.status
        view.records[step.id] = record
    view.plan, view.planning = plan, False


def mark_stopped(view: RunView) -> None:
    """The run ended with no result: it raised, or its caller left."""
    view.status, view.pause = "stopped", None
    for record in view.records.values():
        if record.status == "running":
            record.status, record.error = "failed", "The run stopped before this step ended."


def _new_record(step: Step) -> StepRecord:
    return StepRecord(id=step.id, description=step_label(step), status=step.status)


def retry_text(event: events.Retrying) -> str:
    what = "the model" if event.step_id is None else f"step {event.step_id}"
    when = f"attempt {event.attempt}, after {seconds(event.delay)}"
    return f"Retrying {what} ({when}): {one_line(event.error, 300)}"


def replan_text(event: events.Replanning) -> str:
    return f"Replanning: {one_line(event.reason, 300)}"
