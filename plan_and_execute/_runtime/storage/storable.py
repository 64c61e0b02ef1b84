"""Making a job's records and outcome fit to be stored, when they hold a value that is not."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from plan_and_execute._core.errors import RunError
from plan_and_execute._core.references import map_strings
from plan_and_execute._core.text import excerpt, to_json_data
from plan_and_execute._engine.jobs import Failure, Outcome, PauseRequest, cannot_be_saved
from plan_and_execute._engine.records import (
    CallAnswered,
    CallEnded,
    CallStarted,
    JobRecord,
    ModelReplied,
)
from plan_and_execute._runtime.storage.codec import UnstorableError
from plan_and_execute._runtime.storage.records import from_record, to_record


def storable_record(record: JobRecord, max_chars: int) -> tuple[JobRecord, Any]:
    """The record as it will read back, and its stored form."""
    try:
        data = to_record(record)
    except UnstorableError as error:
        record = as_text_only(record, str(error), max_chars)
        return record, to_record(record)
    # The run goes on with its own copy of a result, as it would after a resume.
    return from_record(data) if isinstance(record, CallEnded | CallAnswered) else record, data


def as_text_only(record: JobRecord, why: str, max_chars: int) -> JobRecord:
    """The record with only what a reader or a model needs of its values."""
    match record:
        case CallStarted():
            shown = map_strings(to_json_data(record.args), lambda text: excerpt(text, max_chars))
            return replace(record, args=shown)
        case CallEnded() | CallAnswered() if (result := record.result) is not None:
            text = excerpt(result.text, max_chars)
            return replace(
                record, result=replace(result, value=None, text=text, message=None, missing=why)
            )
        case ModelReplied():
            extras: dict[str, Any] = {"additional_kwargs": {}, "response_metadata": {}}
            return replace(record, messages=[m.model_copy(update=extras) for m in record.messages])
    return record


def storable_outcome(outcome: Outcome, may_simplify: bool = True) -> tuple[Outcome, Any]:
    """The outcome as it will read back, and its stored form. If it has none, it is a failure."""
    try:
        data = to_record(outcome)
    except UnstorableError as error:
        request = outcome.request
        if request is not None and may_simplify:
            return storable_outcome(replace(outcome, request=_as_shown(request)), False)
        return storable_outcome(failed(outcome, cannot_be_saved(str(error))))
    with suppress(RunError):  # its class is out of reach by name, which only a resume needs
        outcome = from_record(data)
    return outcome, data


def _as_shown(request: PauseRequest) -> PauseRequest:
    """A person needs only to see the arguments. An approval goes by their fingerprint."""
    if (ahead := request.ahead) is not None:
        calls = tuple(replace(call, args=to_json_data(call.args)) for call in ahead.calls)
        ahead = replace(ahead, calls=calls)
    return replace(request, args=to_json_data(request.args), ahead=ahead)


def failed(outcome: Outcome, failure: Failure) -> Outcome:
    return Outcome(failure=failure, spend=outcome.spend, tools_used=outcome.tools_used)
