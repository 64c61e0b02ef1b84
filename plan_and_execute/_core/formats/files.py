"""Loading and saving plans, in the format that a file's extension names."""

import json
import os
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from plan_and_execute._core.checks import structure_problems
from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.formats.atomic import write_atomically
from plan_and_execute._core.formats.decoding import (
    check_size,
    plain_lines,
    read_jsonc,
    read_text,
    unfenced,
)
from plan_and_execute._core.formats.document import (
    PlanFields,
    from_document,
    marking_repeats,
    to_document,
)
from plan_and_execute._core.formats.list_files import read_list, write_list
from plan_and_execute._core.formats.scalars import plain_scalar
from plan_and_execute._core.formats.yaml_text import read_yaml, write_yaml
from plan_and_execute._core.step import PlanLike
from plan_and_execute._core.text import to_text


def read_plan_file(path: str | os.PathLike[str], *, is_whole: bool = True) -> PlanFields:
    """See `Plan.load`. A replan is not whole: it may refer to steps that are not in its file."""
    form = _format_of(path)
    text = read_text(path)
    try:
        if not text.strip():
            raise PlanError("It is empty.")
        plan = from_document(form.read(unfenced(text)))
    except PlanError as error:
        raise PlanError(f"{os.fspath(path)}: {error}") from None
    if is_whole and (problems := structure_problems(plan)):
        raise PlanError(f"{os.fspath(path)}: {' '.join(problems)}")
    return plan


def write_plan_file(plan: PlanLike, path: str | os.PathLike[str]) -> None:
    """See `Plan.save`."""
    form = _format_of(path)
    try:
        document = to_document(plan)
        text = form.write(document)
        _check_reads_back(text, form, document)
        write_atomically(path, text.encode())
    except (OSError, ValueError) as error:
        reason = f"{error.strerror}." if isinstance(error, OSError) else error
        raise PlanError(f"Cannot save {os.fspath(path)}: {reason}") from error


class _Format(NamedTuple):
    read: Callable[[str], Any]
    write: Callable[[dict[str, Any]], str]


def _write_json(value: Any, indent: str = "") -> str:
    """Indented JSON. `json.dumps` has no way to keep a number as it was typed."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        members = (f"{inner}{_write_json(k)}: {_write_json(v, inner)}" for k, v in value.items())
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        items = (inner + _write_json(item, inner) for item in value)
        return "[\n" + ",\n".join(items) + f"\n{indent}]"
    if isinstance(value, list):
        return "[" + ", ".join(map(_write_json, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else to_text(value)


_JSON = _Format(
    partial(read_jsonc, number=plain_scalar, mapping=marking_repeats),
    lambda document: _write_json(document) + "\n",
)
_YAML = _Format(partial(read_yaml, mapping=marking_repeats), write_yaml)
_MARKDOWN = _Format(read_list, partial(write_list, comment="<!-- {} -->"))
_FORMATS = {
    ".json": _JSON,
    ".jsonc": _JSON,
    ".yaml": _YAML,
    ".yml": _YAML,
    ".md": _MARKDOWN,
    ".markdown": _MARKDOWN,
    ".txt": _Format(read_list, partial(write_list, comment="# {}")),
}


def _format_of(path: str | os.PathLike[str]) -> _Format:
    form = _FORMATS.get(Path(path).suffix.lower())
    if form is None:
        raise PlanError(f"{os.fspath(path)}: a plan file's name ends in {', '.join(_FORMATS)}.")
    return form


def _check_reads_back(text: str, form: _Format, document: dict[str, Any]) -> None:
    check_size(text)
    again = to_document(from_document(form.read(plain_lines(text))))
    for step, read in zip_longest(document["steps"], again["steps"]):
        if step != read:
            raise PlanError(
                f"Step {(step or read)['id']} would not read back as it is. Use a .json file."
            )
