"""A `RunResult` and a `Pause` as JSON, for a client that may lack the user's classes."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from plan_and_execute._plan.resolving import is_large
from plan_and_execute._plan.result import RunResult, make_result
from plan_and_execute._plan.result_parts import CallRecord, Pause, StepRecord, Usage
from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute._store.records import from_record, to_record
from plan_and_execute.temporal._payloads import REMEDY

MAX_RESULT_CHARS = 5_000_000
"""Of all the results in a run. Each page of an ended run costs a worker a replay of all of it."""
_EXCERPT_CHARS = 2000
_MAX_CALL_CHARS = 200_000
"""Of all the large arguments and results in `calls`, which mostly repeat the steps' outputs."""
_CALL_EXCERPT_CHARS = 200


def result_record(result: RunResult) -> dict[str, Any]:
    _leave_out_largest(result)
    return {
        "run_id": result.run_id,
        "task": result.input,
        "status": result.status,
        "answer": result.final_answer,
        "error": result.error,
        "duration": result.duration,
        "usage": result.usage.model_dump(),
        "steps": [_fields(step) for step in result.steps],
        "calls": _call_records(result.calls),
        "warnings": list(result.warnings),
        "pause": pause_record(result.pause),
        "plan": to_record(result.plan),
        "outputs": to_record(result.outputs),
        "structured_response": to_record(result.structured_response),
    }


def _call_records(calls: Sequence[CallRecord]) -> list[dict[str, Any]]:
    room = _MAX_CALL_CHARS

    def fitted(value: Any) -> Any:
        nonlocal room
        if not is_large(value):
            return value
        if len(text := to_text(value)) > room:
            return excerpt(text, _CALL_EXCERPT_CHARS)
        room -= len(text)
        return value

    for call in calls:  # they are the caller's own copies
        call.args = {name: fitted(value) for name, value in call.args.items()}
        call.result = fitted(call.result)
    return [_fields(call) for call in calls]


def _leave_out_largest(result: RunResult) -> None:
    """Cut a result down to `MAX_RESULT_CHARS`, and say so. It is the caller's own copy."""
    steps = sorted(result.steps, key=lambda step: len(step.result or ""))
    left_out = []
    while sum(len(step.result or "") for step in steps) > MAX_RESULT_CHARS:
        step = steps.pop()
        step.result, step.items = excerpt(step.result or "", _EXCERPT_CHARS), {}
        result.outputs.pop(step.id, None)
        left_out.append(f"step {step.id}")
    if len(result.final_answer) > MAX_RESULT_CHARS:
        result["final_answer"] = ""
        left_out.append("the answer")
    if left_out and result.pause is None:
        result.status = "partial" if result.status == "completed" else result.status
        result["error"] = (
            f"{result.error or ''} The run's results are too large to return from Temporal (over "
            f"{MAX_RESULT_CHARS:,} characters), so these are left out: {', '.join(left_out)}. "
            f"{REMEDY}"
        ).lstrip()


def result_from(record: dict[str, Any]) -> RunResult:
    """An instance of a class that this process has not loaded comes back as a dict."""
    values = {name: record[name] for name in ("plan", "outputs", "structured_response")}
    built: dict[str, Any] = {
        "usage": Usage(**record["usage"]),
        "steps": [StepRecord(**_values(step)) for step in record["steps"]],
        "calls": [CallRecord(**_values(call)) for call in record.get("calls", ())],
        "pause": pause_from(record["pause"]),
    }
    return make_result(**(record | _values(values) | built))


def pause_record(pause: Pause | None) -> dict[str, Any] | None:
    return None if pause is None else _fields(pause)


def pause_from(record: dict[str, Any] | None) -> Pause | None:
    return None if record is None else Pause(**_values(record))


def _fields(model: BaseModel) -> dict[str, Any]:
    return {name: to_record(value) for name, value in model}


def _values(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: from_record(data, lenient=True) for name, data in fields.items()}
