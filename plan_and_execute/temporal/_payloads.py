"""What passes between a workflow, its workers and its clients: payloads, queries and results.

Histories outlive a deploy, so the names and shapes here can grow but not change.

An answer of any size comes in pages, since a query's payload is limited like any other.
"""

import asyncio
import hashlib
import json
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from langchain_core import exceptions
from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowHandle, WorkflowQueryFailedError
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from plan_and_execute._plan.errors import (
    ConfigurationError,
    PlanAndExecuteError,
    PlanError,
    RunError,
)
from plan_and_execute._plan.resolving import is_large
from plan_and_execute._plan.result import RunResult, make_result
from plan_and_execute._plan.result_parts import CallRecord, Pause, StepRecord, Usage
from plan_and_execute._plan.values.redaction import redact
from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute._store.records import from_record, to_record

VERSION = 2
"""Of a run's history. The messages of version 1 name none."""

WORKFLOW = "plan-and-execute"
OPEN, JOB, ASK, COPY = "open", "job", "on_pause", "copy"
"""The activities."""
DECIDE, READ = "decide", "read"
"""The update and the query."""
WRITE = "write"
"""The signal by which a job adds to the journal."""
BEGUN = "begun"
"""What a heartbeat says."""
PAUSED = "paused"
"""The memo that is true while nothing will happen without a decision."""

MAX_PAYLOAD_BYTES = 2_000_000
"""In one payload. Temporal refuses 2 MiB."""
REMEDY = "Keep large data in a file or an object store, and pass its path or URL instead."

_ERROR_CHARS = 4000
_ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (
        ConfigurationError,
        PlanError,
        RunError,
        exceptions.ModelAuthenticationError,
        exceptions.ModelNotFoundError,
        exceptions.ModelPermissionDeniedError,
    )
}
MAX_RESULT_CHARS = 5_000_000
"""Of all the results in a run. Each page of an ended run costs a worker a replay of all of it."""
_EXCERPT_CHARS = 2000
_MAX_CALL_CHARS = 200_000
"""Of all the large arguments and results in `calls`, which mostly repeat the steps' outputs."""
_CALL_EXCERPT_CHARS = 200


def pack(data: Any) -> RawValue:
    """Temporal's own converter would sort the keys, and a dict's order is part of its value."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    body = text.encode(errors="backslashreplace")  # a lone surrogate becomes JSON's own escape
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=body))


def unpack(packed: RawValue) -> Any:
    return json.loads(packed.payload.data)


def size(packed: RawValue) -> int:
    return len(packed.payload.data)


def too_large(packed: RawValue) -> str | None:
    """The end of a sentence that says so, if Temporal would refuse the payload."""
    if size(packed) <= MAX_PAYLOAD_BYTES:
        return None
    sizes = f"{size(packed):,} bytes; the limit is {MAX_PAYLOAD_BYTES:,}"
    return f"too large for Temporal ({sizes}). {REMEDY}"


def fitting(packed: RawValue, subject: str) -> RawValue:
    if complaint := too_large(packed):
        raise ConfigurationError(f"{subject} {complaint}")
    return packed


def error_record(error: BaseException) -> dict[str, str]:
    """An error that must be raised elsewhere: its nearest class that any client has, and words."""
    known = (kind for kind in type(error).__mro__ if kind in _ERRORS.values())
    kind = next(known, RunError)
    is_plain = kind is not RunError or isinstance(error, PlanAndExecuteError)
    words = str(error) if is_plain else f"{type(error).__name__}: {error}"
    words = excerpt(redact(words), _ERROR_CHARS).encode(errors="replace").decode()
    return {"type": kind.__name__, "message": words}


def error_from(cause: BaseException) -> Exception:
    """What a client raises for the failure of a workflow, or of a decision."""
    if isinstance(cause, ApplicationError):
        return _ERRORS.get(cause.type or "", RunError)(cause.message)
    return RunError(str(cause))


Handle: TypeAlias = WorkflowHandle[Any, Any]

_PAGE_BYTES = MAX_PAYLOAD_BYTES - 1000
_KEPT_ANSWERS = 4
_FIRST_TIMEOUT, _MAX_TIMEOUT = timedelta(seconds=20), timedelta(minutes=5)
_NO_ANSWER_YET = (
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)


class Pages:
    """The workflow's side. A long answer is kept, so that its pages agree as the run moves on."""

    def __init__(self, look_up: Callable[[str, Any], Any]) -> None:
        self._look_up = look_up
        self._answers: dict[str, bytes] = {}

    def answer(self, request: RawValue) -> bytes:
        """The answer's name, its length and a page. If the name is new, it is the first page."""
        asked = unpack(request)
        name, start = asked["book"], asked["start"]
        if (answer_bytes := self._answers.get(name)) is None:
            answer_bytes = pack(self._look_up(asked["topic"], asked["detail"])).payload.data
            name = hashlib.sha256(answer_bytes).hexdigest()
            start = start if name == asked["book"] else 0
        if len(answer_bytes) > _PAGE_BYTES:
            self._answers = dict([*self._answers.items(), (name, answer_bytes)][-_KEPT_ANSWERS:])
        return f"{name} {len(answer_bytes)} ".encode() + answer_bytes[start : start + _PAGE_BYTES]


async def read(handle: Handle, topic: str, detail: Any = None) -> Any:
    """What the workflow has on a topic. A worker must answer, so this waits for one."""
    name, answer_bytes, timeout = b"", b"", _FIRST_TIMEOUT
    while True:
        request = pack(
            {"topic": topic, "detail": detail, "book": name.decode(), "start": len(answer_bytes)}
        )
        try:
            answer = await handle.query(READ, request, result_type=bytes, rpc_timeout=timeout)
        except WorkflowQueryFailedError as error:
            raise RunError(f"Run {handle.id!r} cannot be read: {error}") from None
        except RPCError as error:
            if error.status not in _NO_ANSWER_YET:
                raise
            timeout = min(2 * timeout, _MAX_TIMEOUT)  # a long history is slow to replay
            await asyncio.sleep(1)
            continue
        answered, length, page = answer.split(b" ", 2)
        name, answer_bytes = answered, (answer_bytes if answered == name else b"") + page
        if len(answer_bytes) == int(length):
            return json.loads(answer_bytes)


def result_record(result: RunResult) -> dict[str, Any]:
    """The result as JSON, for a client that may lack the user's classes."""
    _leave_out_largest(result)
    return {
        "run_id": result.run_id,
        "task": result.input,
        "status": result.status,
        "answer": result.final_answer,
        "error": result.error,
        "duration": result.duration,
        "created_at": to_record(result.created_at),
        "usage": result.usage.model_dump(),
        "steps": [_fields(step) for step in result.steps],
        "calls": _call_records(result.calls),
        "warnings": list(result.warnings),
        **({"routines": list(result.routines)} if result.routines else {}),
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


def result_from(record: dict[str, Any], started: datetime | None = None) -> RunResult:
    """An instance of a class that this process has not loaded comes back as a dict.

    `started` is the workflow's time, for a result that an earlier release left undated.
    """
    values = {name: record[name] for name in ("plan", "outputs", "structured_response")}
    built: dict[str, Any] = {
        "usage": Usage(**record["usage"]),
        "steps": [StepRecord(**_values(step)) for step in record["steps"]],
        "calls": [CallRecord(**_values(call)) for call in record.get("calls", ())],
        "pause": pause_from(record["pause"]),
        "created_at": from_record(record.get("created_at")) or started,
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
