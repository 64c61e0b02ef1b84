"""The engine's facts and jobs as JSON.

Our own types are stored under the names below, never by import path, so the code can move and
old journals still open. A field at its default is left out: changing a default changes the
meaning of stored runs, and so needs a new format version.
"""

import dataclasses
from typing import Any

from pydantic import BaseModel

from plan_and_execute._core.errors import RunError
from plan_and_execute._core.limits import Limits
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.records import Done
from plan_and_execute._core.step import Step
from plan_and_execute._core.tool_spec import ToolSpec
from plan_and_execute._engine import inputs, jobs
from plan_and_execute._runtime.storage import codec

_TYPES: dict[str, type] = {
    "settings": inputs.RunSettings,
    "opened": inputs.RunOpened,
    "finished": inputs.JobFinished,
    "decided": inputs.PauseDecided,
    "halted": inputs.RunSuspended,
    "outcome": jobs.Outcome,
    "failure": jobs.Failure,
    "request": jobs.PauseRequest,
    "transcript": jobs.Transcript,
    "spend": jobs.TokenUsage,
    "plan_job": jobs.PlanJob,
    "step_job": jobs.StepJob,
    "summary_job": jobs.SummaryJob,
    "cache_job": jobs.CacheJob,
    "limits": Limits,
    "tool": ToolSpec,
    "plan": Plan,
    "step": Step,
    "done": Done,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}
_SEQUENCES = {"list": list, "tuple": tuple}
_TAG = "record"
_REQUIRED = object()


def _defaults(kind: Any) -> dict[str, Any]:
    if issubclass(kind, BaseModel):
        fields = kind.model_fields.items()
        return {name: field.get_default(call_default_factory=True) for name, field in fields}
    return {field.name: _default(field) for field in dataclasses.fields(kind)}


def _default(field: dataclasses.Field[Any]) -> Any:
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )


_DEFAULTS = {kind: _defaults(kind) for kind in _NAMES}
# Limits are written whole: they are the user's, and their defaults may change.
_DEFAULTS[Limits] = dict.fromkeys(_DEFAULTS[Limits], _REQUIRED)
_DEFAULTS[inputs.RunSettings]["limits"] = _REQUIRED


def to_record(value: Any) -> Any:
    """Raises `codec.UnstorableError` if it holds a value that cannot be stored."""
    kind = type(value)
    if kind in _NAMES:
        fields = (
            (name, getattr(value, name), default) for name, default in _DEFAULTS[kind].items()
        )
        kept = {name: to_record(item) for name, item, default in fields if not _is(item, default)}
        return {_TAG: _NAMES[kind], **kept}
    if kind in (list, tuple) and any(type(item) in _NAMES for item in value):
        return {_TAG: kind.__name__, "items": [to_record(item) for item in value]}
    data = codec.encode(value)
    return {_TAG: "value", "value": data} if isinstance(data, dict) and _TAG in data else data


def _is(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def from_record(data: Any, *, lenient: bool = False) -> Any:
    """With `lenient`, an instance of a class that is not loaded comes back as a dict."""
    name = data.get(_TAG) if isinstance(data, dict) else None
    if name is None or name == "value":
        return codec.decode(data if name is None else data["value"], lenient=lenient)
    if name in _SEQUENCES:
        return _SEQUENCES[name](from_record(item, lenient=lenient) for item in data["items"])
    fields = {key: from_record(item, lenient=lenient) for key, item in data.items() if key != _TAG}
    try:
        return _TYPES[name](**fields)
    except (KeyError, TypeError, ValueError):
        raise RunError(
            f"The run holds a {name!r} record that this version cannot read. "
            "Upgrade plan-and-execute."
        ) from None
