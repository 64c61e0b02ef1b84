"""What clients, the workflow and activities send each other. It is all JSON.

Histories outlive a deploy, so the names and shapes here can grow but not change.
"""

import json
from typing import Any

from langchain_core import exceptions
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from plan_and_execute._core.errors import (
    ConfigurationError,
    PlanAndExecuteError,
    PlanError,
    RunError,
)
from plan_and_execute._core.redaction import redact
from plan_and_execute._core.text import excerpt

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


def error_from(kind: str | None, message: str) -> Exception:
    return _ERRORS.get(kind or "", RunError)(message)
