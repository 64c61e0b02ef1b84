"""The engine's records and jobs as JSON.

Types and fields are stored under the names below, so the code can be renamed and old journals
still open. A field at its default is left out, so a default must never change.
"""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from inspect import get_annotations
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel

from plan_and_execute._engine import calls, jobs, records, settings
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import Failure, Outcome, PauseRequest, cannot_be_saved
from plan_and_execute._engine.records import CallAnswered, CallEnded, CallStarted, JobRecord
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.limits import BRIEF_CHARS, Limits
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.references import map_strings
from plan_and_execute._plan.result_parts import Done, Skip
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.text import excerpt, to_json_data, to_text
from plan_and_execute._store import codec
from plan_and_execute._store.codec import UnstorableError

_TAG = "record"
_ALWAYS = object()
_IS_THE_VALUE = "$value"
_SEQUENCES = {"list": list, "tuple": tuple}


class Form(NamedTuple):
    """How one type is stored."""

    kind: type
    fields: dict[str, tuple[str, Any]]
    """By stored name: the attribute, and the default at which it is left out."""
    ids: frozenset[str]
    """The attributes that hold `CallId`s, which are stored as text."""


def form(kind: Any, stored_names: str = "") -> Form:
    """`stored_names` are in the order of the fields. A public class keeps its own."""
    defaults: dict[str, Any]
    if issubclass(kind, BaseModel):
        fields = kind.model_fields.items()
        defaults = {name: field.get_default(call_default_factory=True) for name, field in fields}
    else:
        defaults = {
            field.name: _default(field) for field in dataclasses.fields(kind) if field.compare
        }
    types = {name: each for base in kind.__mro__ for name, each in get_annotations(base).items()}
    ids = frozenset(name for name in defaults if CallId in (types[name], *get_args(types[name])))
    stored = dict(zip(stored_names.split() or defaults, defaults.items(), strict=True))
    return Form(kind, stored, ids)


def _default(field: dataclasses.Field[Any]) -> Any:
    """Limits are written whole: they are the user's, and their defaults may change."""
    if field.name == "limits" or field in dataclasses.fields(Limits):
        return _ALWAYS
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


_JOB = "key delay run_time_left"
FORMS = {
    "plan": form(Plan),
    "step": form(Step),
    "done": form(Done),
    "skip": form(Skip),
    "limits": form(Limits),
    "tool": form(
        ToolSpec,
        "name description parameters required returns read_only single_input open_ended "
        "output_schema idempotent has_fails_if seen seen_types seen_texts seen_for_empty "
        "seen_values",
    ),
    "settings": form(
        settings.RunSettings,
        "run_id task plan inputs history limits replan approve confirm tools custom_executor "
        "can_scope_tools start_early plan_only has_summarizer structured shares_budget "
        "writes_programs confirms_all confirms_in_turn thread_id turns reuse input_digests "
        "is_scoped call_limits screens_answer inherited edition nonce budget_from "
        "injected brought dropped_inputs checks_new_effects confirms_by_default today has_routines "
        "created_at rules has_review",
    ),
    "call_limit": form(settings.CallLimit, "tool most ends_run"),
    "turn": form(
        settings.Turn,
        "task reply steps history inputs input_digests model_calls tool_calls tools done "
        "injected is_deleted left",
    ),
    "kept_step": form(
        settings.KeptStep,
        "step status value text transcript made_effects skipped is_input_cut is_replaced "
        "departures",
    ),
    "inheritance": form(
        settings.Inheritance, "calls replies readings skipped expected owed is_mended shown"
    ),
    "reading": form(settings.Reading, "name subjects entries number"),
    "kept_call": form(settings.KeptCall, "start status result is_of_earlier_turn"),
    "spend": form(
        jobs.TokenUsage,
        "calls input_tokens output_tokens guessed_tokens cached_tokens reasoning_tokens "
        "model by_model",
    ),
    "failure": form(jobs.Failure, "message kind retry_after tries surprise"),
    "surprise": form(jobs.Surprise, "key tool name kind line"),
    "request": form(
        jobs.PauseRequest,
        "kind message key tool args value choices planned fingerprint asked call ahead is_foreseen",
    ),
    "ahead": form(jobs.Ahead, "calls is_whole"),
    "foreseen": form(jobs.Foreseen, "tool args fingerprint asked repeated"),
    "result": form(
        jobs.ToolResult,
        "value text failure message missing raised is_skipped tells_of_retry is_made_up "
        "hides_error raised_as",
    ),
    "code_ending": form(
        jobs.CodeEnding,
        "notes answer replan stopped_at failed_at unreached after_failure variables is_cut "
        "whole_notes data_names called failed_line",
    ),
    # The journal.
    "time": form(records.TimePassed, "at"),
    "tokens_used": form(records.TokensUsed, "role spend"),
    "plan_requested": form(records.PlanRequested, "cause reason feedback"),
    "step_drafted": form(records.StepDrafted, "step"),
    "drafts_dropped": form(records.DraftsDropped, "kept"),
    "plan_adopted": form(records.PlanAdopted, "plan due restated unreached offered"),
    "plan_rejected": form(records.PlanRejected),
    "approval_requested": form(records.ApprovalRequested),
    "plan_decided": form(records.PlanDecided),
    "failure_changed": form(records.FailureChanged, "failure"),
    "cache_entry": form(records.CacheEntryChanged, "key text"),
    "step_started": form(records.StepBegan, "step"),
    "items_listed": form(records.ItemsListed, "step items"),
    "job_started": form(records.JobStarted, "step item"),
    "job_ended": form(records.JobEnded, "step item spend tools_used attempt may_be_running"),
    "work_ended": form(records.WorkEnded, "step item value text from_call failure"),
    "surprise_found": form(records.SurpriseFound, "step item failure"),
    "surprise_settled": form(records.SurpriseSettled, "step item surprise verdict result"),
    "went_on": form(records.WentOn),
    "step_reused": form(records.StepReused, "step source"),
    "input_cut": form(records.InputCut, "step item"),
    "step_skipped": form(records.StepSkipped, "step"),
    "steps_reopened": form(records.StepsReopened, "call later"),
    "pause_raised": form(records.PauseRaised, "request step item"),
    "decision_made": form(records.DecisionMade, "decision"),
    "model_replied": form(
        records.ModelReplied, "step item messages model_calls spend key question"
    ),
    "code_ended": form(records.CodeEnded, "step item ending"),
    "own_code": form(records.OwnCodeChanged, "step item is_running"),
    "try_began": form(records.TryBegan, "step item path"),
    "decision_taken": form(records.DecisionTaken, "step item key number"),
    "call_started": form(
        records.CallStarted,
        "step item key slot tool args planned fingerprint asked is_read reuses is_listed skipped "
        "is_unwanted is_waived",
    ),
    "call_ended": form(records.CallEnded, "step item key slot status result"),
    "call_answered": form(records.CallAnswered, "step item key result reading"),
    "need_answered": form(records.NeedAnswered, "step item tool is_needed"),
    "reads_checked": form(records.ReadsChecked, "step item changed"),
    "call_retried": form(records.CallRetried, "step item"),
    "stop_requested": form(records.StopRequested, "reason"),
    "summary_requested": form(records.SummaryRequested, "answer error is_cut"),
    "run_ended": form(records.RunEnded, "answer error structured is_cancelled"),
    "review_requested": form(records.ReviewRequested, "ending"),
    "cache_update_requested": form(records.CacheUpdateRequested),
    "cache_updated": form(records.CacheUpdated, "warnings"),
    "run_retried": form(records.RunRetried, "round"),
    "run_taken_up": form(records.RunTakenUp, "by"),
    "work_retried": form(
        records.WorkRetried, "step item results replies decisions set_aside tell_at"
    ),
    # Between a Temporal workflow and its workers.
    "plan_job": form(
        jobs.PlanJob, f"{_JOB} brief completed taken is_first failed looks_at conversation"
    ),
    "step_job": form(
        jobs.StepJob,
        f"{_JOB} step item description context args has_effects is_one_call earlier "
        "sees media is_cut data must_pass expected offered question stock_texts old_reads",
    ),
    "earlier_code": form(jobs.EarlierCode, "step args transcript inputs tools"),
    "old_read": form(jobs.OldRead, "tool args keys digest"),
    "later_item": form(jobs.LaterItem, "item args transcript"),
    "summary_job": form(jobs.SummaryJob, f"{_JOB} results structured answer is_cut media"),
    "review_job": form(jobs.ReviewJob, _JOB),
    "cache_job": form(jobs.CacheJob, f"{_JOB} cache_key text"),
    "learn_job": form(
        jobs.LearnJob, f"{_JOB} cache_key text program called linked worked failed shapes"
    ),
    "transcript": form(jobs.Transcript, "replies model_calls results asked decisions ending"),
    "decision": form(jobs.Decision, "request value times"),
    "outcome": form(
        jobs.Outcome,
        "value text failure request spend tools_used cache_entry from_call may_be_running "
        "is_own_failure is_cut offered is_recovered",
    ),
    "sub_step": form(jobs.SubStepEnding, "kind outcome code calls stops_step is_in_doubt"),
    "tried_call": form(jobs.TriedCall, "key tool name is_effect traits line failure is_unknown"),
    "replay": form(calls.Replay, "slot result"),
    "reuse": form(calls.Reuse, "slot source result"),
    "confirm": form(
        calls.Confirm, "slot made_before is_foreseen was_decided is_repeat is_restated reason"
    ),
    "skipped": form(calls.Skipped, "slot reason"),
    "over_limit": form(calls.OverLimit, "slot limit"),
    "take": form(calls.Take, "taken then decision"),
    "ask": form(calls.Ask, "request"),
    "run": form(calls.Run, "slot edit"),
}
_NAMES = {each.kind: name for name, each in FORMS.items()}


def to_record(value: Any) -> Any:
    """Raises `codec.UnstorableError` if it holds a value that cannot be stored."""
    if codec.is_plain(value):
        return value
    kind = type(value)
    if kind in _NAMES:
        data = {_TAG: _NAMES[kind]}
        value = _without_repeats(value) if kind is jobs.ToolResult else value
        _, fields, ids = FORMS[_NAMES[kind]]
        for name, (attribute, default) in fields.items():
            item = getattr(value, attribute)
            if item is default or (type(item) is type(default) and _is_equal(item, default)):
                continue
            data[name] = to_record(_with_ids(item, str) if attribute in ids else item)
        return data
    if kind in (list, tuple) and any(type(item) in _NAMES for item in value):
        return {_TAG: kind.__name__, "items": [to_record(item) for item in value]}
    if kind is dict and any(type(i) in (jobs.ToolResult, jobs.Decision) for i in value.values()):
        return {_TAG: "dict", "items": {key: to_record(item) for key, item in value.items()}}
    data = codec.encode(value)
    return {_TAG: "value", "value": data} if isinstance(data, dict) and _TAG in data else data


def _with_ids(held: Any, convert: Callable[[Any], Any]) -> Any:
    """One id, a tuple of ids or a dict by id, with each id converted."""
    if type(held) is dict:
        return {convert(key): item for key, item in held.items()}
    return tuple(map(convert, held)) if type(held) is tuple else convert(held)


def _is_equal(item: Any, default: Any) -> bool:
    has_value = isinstance(item, jobs.ToolResult) and item.value is not None  # a table has no `==`
    return not has_value and bool(item == default)


def from_record(data: Any, *, lenient: bool = False, forms: Mapping[str, Form] = FORMS) -> Any:
    """With `lenient`, an instance of a class that is not loaded comes back as a dict."""
    if not isinstance(data, dict | list):
        return data
    name = data.get(_TAG) if isinstance(data, dict) else None
    if name is None or isinstance(data, list):
        return codec.decode(data, lenient=lenient)

    def read(item: Any) -> Any:
        return from_record(item, lenient=lenient, forms=forms)

    if name == "value":
        return codec.decode(data["value"], lenient=lenient)
    if name == "dict":
        return {key: read(item) for key, item in data["items"].items()}
    if name in _SEQUENCES:
        return _SEQUENCES[name](map(read, data["items"]))
    try:
        kind, fields, ids = forms[name]
        given = {fields[key][0]: read(item) for key, item in data.items() if key != _TAG}
        built = kind(**given | {n: _with_ids(given[n], CallId.parse) for n in ids & given.keys()})
    except (KeyError, TypeError, ValueError):
        raise RunError(
            f"The run holds a {name!r} record that this version cannot read. "
            "Upgrade plan-and-execute."
        ) from None
    except RunError as error:
        if name != "result" or lenient:
            raise
        # A call inside a step may have returned a class that nothing needs any more.
        shown = from_record(data, lenient=True)
        return jobs.ToolResult(text=shown.text, failure=shown.failure, missing=str(error))
    return _with_repeats(built) if kind is jobs.ToolResult else built


def _without_repeats(result: jobs.ToolResult) -> jobs.ToolResult:
    """A result's text and its message's artifact are mostly the value over again."""
    text: Any = None if result.text == to_text(result.value) else result.text
    message = result.message
    if result.value is not None and getattr(message, "artifact", None) is result.value:
        message = message.model_copy(update={"artifact": _IS_THE_VALUE})
    return dataclasses.replace(result, text=text, message=message)


def _with_repeats(result: jobs.ToolResult) -> jobs.ToolResult:
    text = to_text(result.value) if result.text is None else result.text
    if isinstance(artifact := getattr(result.message, "artifact", None), str):
        result.message.artifact = result.value if artifact == _IS_THE_VALUE else artifact
    return dataclasses.replace(result, text=text)


def storable_record(record: JobRecord, max_chars: int) -> tuple[JobRecord, Any]:
    """The record as it will read back, and its stored form."""
    try:
        data = to_record(record)
    except UnstorableError as error:
        record = as_text_only(record, str(error), max_chars)
        return record, to_record(record)
    # The run goes on with its own copy of a result, as it would after a resume.
    result = record.result if isinstance(record, CallEnded | CallAnswered) else None
    is_copied = result is not None and (
        result.message is not None or not codec.is_plain(result.value)
    )
    return from_record(data) if is_copied else record, data


def as_text_only(record: JobRecord, why: str, max_chars: int) -> JobRecord:
    """The record with only what a reader or a model needs of its values."""
    match record:
        case CallStarted():
            shown = map_strings(to_json_data(record.args), lambda text: excerpt(text, BRIEF_CHARS))
            return replace(record, args=shown)
        case CallEnded() | CallAnswered() if (result := record.result) is not None:
            text = excerpt(result.text, max_chars)
            return replace(
                record, result=replace(result, value=None, text=text, message=None, missing=why)
            )
        case records.ModelReplied():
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
