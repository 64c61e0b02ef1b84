"""A plan as the data in a file. Unlike a reply, a file is read exactly or not at all."""

import difflib
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import ValidationError

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import MAX_DEPTH, TOO_DEEP
from plan_and_execute._plan.step import PlanLike, Step
from plan_and_execute._plan.values.text import WrittenFloat, excerpt, to_text

VERSION = 1
VERSION_WITH_CODE = 2
"""Of a plan that an earlier release could not run, so that it refuses the file by its version."""


class PlanFields(NamedTuple):
    """A plan as a file gives it, from which `Plan` is built."""

    steps: list[Step]
    answer: str | None
    fallback: str | None


_PLAN_KEYS = ("version", *PlanFields._fields)
_STEP_KEYS = tuple(Step.model_fields)
_EXPECTED = {
    "id": "a whole number",
    "description": "text",
    "status": "left out",
    "tool": "a tool's name",
    "args": "argument names with their values",
    "tools": "a list of tool names",
    "returns": "field names with their types",
    "for_each": "a reference or a list",
    "depends_on": "a list of step ids, such as [1, 2]",
    "replan": "true or false",
    "code": "Python, as text",
    "continues": "a step's id",
    "variable": "a name",
}
_SWITCHES = {"true": True, "yes": True, "false": False, "no": False}
_REPEATED = object()


def marking_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An object whose repeated keys are marked, to be reported once their step is known."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        mapping[key] = _REPEATED if key in mapping else value
    return mapping


def from_document(document: Any) -> PlanFields:
    """The plan in a file's data.

    Raises:
        PlanError: A key is unknown or repeated, or a value is of the wrong type.
    """
    if isinstance(document, list):
        document = {"steps": document}
    if not isinstance(document, dict):
        raise PlanError('It holds no plan. Expected "steps" with a list of steps.')
    for key, value in document.items():  # first, since a later format may have other keys
        if normalize_key(key) == "version" and value is not _REPEATED:
            check_version(value)
    fields = _fields(document, _PLAN_KEYS)
    if not fields.keys() & {"steps", "answer"}:
        raise PlanError('It has neither "steps" nor an "answer".')
    written = fields.get("steps", [])
    if not isinstance(written, list):
        raise _wrong_type("steps", "a list", written)
    steps: list[Step] = []
    for item in written:
        steps.append(_step(item, steps[-1].id + 1 if steps else 1))
    return PlanFields(steps, _text(fields, "answer"), _text(fields, "fallback"))


def check_version(version: Any) -> None:
    if to_text(version).removesuffix(".0") not in (str(VERSION), str(VERSION_WITH_CODE)):
        raise PlanError(
            f"Its format is version {excerpt(to_text(version), 80)}, and this release reads "
            f"versions {VERSION} and {VERSION_WITH_CODE}. If the file is newer, upgrade "
            "plan-and-execute."
        )


def _step(written: Any, next_id: int) -> Step:
    if isinstance(written, str):
        return Step(id=next_id, description=written)
    if not isinstance(written, dict):
        raise _wrong_type(f"Step {next_id}", "a sentence or an object", written)
    ids = (_whole_number(value) for key, value in written.items() if normalize_key(key) == "id")
    number = next((value for value in ids if type(value) is int), next_id)
    with _naming_step(number):
        fields: dict[str, Any] = {"id": number} | _fields(written, _STEP_KEYS)
        _refuse_repeats(fields)
        fields["id"] = _whole_number(fields["id"])
        fields["description"] = _text(fields, "description") or ""
        if isinstance(fields.get("depends_on"), list):
            fields["depends_on"] = [_whole_number(item) for item in fields["depends_on"]]
        if "continues" in fields:
            fields["continues"] = _whole_number(fields["continues"])
        if isinstance(replan := fields.get("replan"), str):
            fields["replan"] = _SWITCHES.get(replan.lower(), replan)
        try:
            return Step.model_validate(fields, strict=True).model_copy(update={"status": "pending"})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise _wrong_type(name, _EXPECTED[name], fields[name]) from None


@contextmanager
def _naming_step(number: int) -> Iterator[None]:
    try:
        yield
    except PlanError as error:
        raise PlanError(f"Step {number}: {error}") from None


def _fields(written: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """The members under their proper keys, without those left empty."""
    proper = {normalize_key(key): key for key in keys}
    fields: dict[str, Any] = {}
    for key, value in written.items():
        name = proper.get(normalize_key(key))
        if name is None:
            raise _unknown_key(key[:80], keys)
        if name in fields or value is _REPEATED:
            raise _repeated_key(key)
        fields[name] = value
    return {name: value for name, value in fields.items() if value is not None}


def _text(fields: dict[str, Any], name: str) -> str | None:
    value = fields.get(name)
    if isinstance(value, dict | list):
        raise _wrong_type(name, "text (in quotes, if it holds ': ')", value)
    return None if value is None else to_text(value)


def _whole_number(value: Any) -> Any:
    digits = to_text(value).removesuffix(".0") if isinstance(value, str | float) else ""
    return int(digits) if digits.isdecimal() and len(digits) < 19 else value


def _refuse_repeats(value: Any) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            if item is _REPEATED:
                raise _repeated_key(key)
            _refuse_repeats(item)
    elif isinstance(value, list):
        for item in value:
            _refuse_repeats(item)


def _repeated_key(key: str) -> PlanError:
    return PlanError(f"the key {key[:80]!r} is written twice. Remove one.")


def _unknown_key(key: str, keys: Collection[str]) -> PlanError:
    if close := difflib.get_close_matches(key.lower(), keys, n=1, cutoff=0.6):
        return PlanError(f"unknown key {key!r}. Did you mean {close[0]!r}?")
    hint = " If this is a sentence with a colon in it, put it in quotes." if " " in key else ""
    return PlanError(f"unknown key {key!r}. The keys are: {', '.join(keys)}.{hint}")


def _wrong_type(name: str, expected: str, value: Any) -> PlanError:
    return PlanError(f"{name} must be {expected}, not {excerpt(to_text(value), 100)}.")


def to_document(plan: PlanLike) -> dict[str, Any]:
    """The plan in JSON's types, without defaults or the statuses of a run.

    Raises:
        PlanError: It holds a value that JSON cannot.
    """
    steps = []
    for step in plan.steps:
        with _naming_step(step.id):
            steps.append(_plain(_without_defaults(step), depth=3))
    document = {
        "version": VERSION_WITH_CODE if any(map(_is_of_program, plan.steps)) else VERSION,
        "steps": steps,
        "answer": plan.answer,
        "fallback": plan.fallback,
    }
    return {name: value for name, value in document.items() if value is not None}


def _is_of_program(step: Step) -> bool:
    """Whether the first version of the format could not hold it."""
    has_new_field = (step.code, step.continues, step.variable) != (None, None, None)
    return has_new_field or not isinstance(step.returns, dict | None)


def _without_defaults(step: Step) -> dict[str, Any]:
    return {
        name: getattr(step, name)
        for name, field in type(step).model_fields.items()
        if name != "status" and getattr(step, name) != field.get_default(call_default_factory=True)
    }


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, dict | list | tuple) and depth > MAX_DEPTH:
        raise PlanError(TOO_DEEP)
    if isinstance(value, dict):
        if odd := [key for key in value if type(key) is not str]:
            raise PlanError(f"a file cannot hold the key {odd[0]!r}. Use text for keys.")
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if type(value) in (str, int, bool, type(None)):
        return value
    if type(value) in (float, WrittenFloat) and math.isfinite(value):
        return value
    raise PlanError(
        f"a file cannot hold the {type(value).__name__} {excerpt(to_text(value), 80)}. "
        "Write ${inputs.name} in its place, and pass it to the run in inputs."
    )


def normalize_key(key: str) -> str:
    """A key without its letter case and separators."""
    return key.lower().replace("_", "").replace("-", "").replace(" ", "")
