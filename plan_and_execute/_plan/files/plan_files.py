"""Loading and saving plans, in the format that a file's extension names.

JSON and YAML hold any plan. A `.md` or `.txt` file holds a list of plain sentences, and a `.py`
file a program or a routine.
"""

import os
import re
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from plan_and_execute._plan.checks import Checker
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.document import (
    VERSION,
    PlanFields,
    check_version,
    from_document,
    marking_repeats,
    to_document,
)
from plan_and_execute._plan.files.json_yaml import (
    YAML_START,
    plain_scalar,
    read_jsonc,
    read_yaml,
    write_json,
    write_yaml,
)
from plan_and_execute._plan.files.lists import TextList, find_lists, is_aside, marker_of
from plan_and_execute._plan.files.routine_files import as_program
from plan_and_execute._plan.files.text_files import (
    check_size,
    plain_lines,
    read_text,
    unfenced,
    write_atomically,
)
from plan_and_execute._plan.python.excerpts import heirs_of, variables_from_outside
from plan_and_execute._plan.python.syntax import parse
from plan_and_execute._plan.python.writing import write_program
from plan_and_execute._plan.references import steps_referred_to, templates_of
from plan_and_execute._plan.step import PlanLike
from plan_and_execute._plan.values.text import listed

_USE_FIELDS = "Use a .json or .yaml file."
_ONE_RUN = "For a follow-up, ask for the whole task in one run, and save that run's plan."
_VERSION_LINE = re.compile(r"^(?:<!--|#) *+plan format: *+([\d.]++)", re.IGNORECASE | re.MULTILINE)
_FRONT_MATTER = re.compile(r"\A---\n\w++:.*?\n---\n", re.DOTALL)
# Code is matched only to step over what looks like a comment in it.
_COMMENT = re.compile(
    r"(?P<code>^ ++```(?s:.*?)(?:```|\Z)|`[^`\n]++`)"
    r"|(?P<html><!--(?s:.*?)(?:-->|\Z))"
    r"|^(?P<indent>[ \t]*+)(?P<mark>//|#(?![#\d])).*+\n?",
    re.MULTILINE,
)
_NETWORK_PATH = re.compile(r"//[\w.$-]++/")
_NEAR_ITEM = re.compile(r"(?:[-+–—]|\*(?!.*\*))[^\s\d*+=>–—-]")
_DONE = re.compile(r"(?:[-*+]|\d++[.)])?\s*+(?:\[[xX✓✔]\](?![(\[])|[✅☑☒✓✔]|~~.*~~$)")
_FIELD = re.compile(r"(?:[-*] )?(?:tools?|args|depends_on|for_each|replan|answer): ", re.IGNORECASE)


def read_plan_file(
    path: str | os.PathLike[str], *, is_whole: bool = True
) -> tuple[PlanFields, dict[str, str]]:
    """See `Plan.load`. With the plan come the versions of the routines in it.

    A replan is not whole: it may refer to steps that are not in its file.
    """
    form = _format_of(path)
    text = read_text(path)
    try:
        if form is not _PYTHON:
            return _read(text, form, is_whole), {}
        program, routines = as_program(unfenced(text), Path(path).parent)
        return _read(program, form, is_whole), routines
    except PlanError as error:
        raise PlanError(f"{os.fspath(path)}: {error}") from None


def write_plan_file(plan: PlanLike, path: str | os.PathLike[str], *, is_whole: bool = True) -> None:
    """See `Plan.save`, and `read_plan_file` for `is_whole`."""
    form = _format_of(path)
    try:
        document = to_document(_standing_alone(plan) if is_whole else plan)
        text = form.write(document)
        check_size(text)
        again = _read(plain_lines(text), form, is_whole)
        if form is not _PYTHON:  # which reads back as one step that means the same
            _check_same(document, to_document(again))
        write_atomically(path, text.encode())
    except (OSError, ValueError) as error:
        reason = f"{error.strerror}." if isinstance(error, OSError) else error
        raise PlanError(f"Cannot save {os.fspath(path)}: {reason}") from error


class _Format(NamedTuple):
    """From a file's text to a plan's document, and back. Either may raise `PlanError`."""

    read: Callable[[str], Any]
    write: Callable[[dict[str, Any]], str]


def _format_of(path: str | os.PathLike[str]) -> _Format:
    form = _FORMATS.get(Path(path).suffix.lower())
    if form is None:
        raise PlanError(f"{os.fspath(path)}: a plan file's name ends in {', '.join(_FORMATS)}.")
    return form


def _read(text: str, form: _Format, is_whole: bool) -> PlanFields:
    if not text.strip():
        raise PlanError("It is empty.")
    plan = from_document(form.read(unfenced(text)))
    if is_whole and (problems := Checker().problems(plan)):
        raise PlanError(" ".join(problems))
    return plan


def _standing_alone(plan: PlanLike) -> PlanFields:
    """The plan, continuing no step that it lacks. Raises `PlanError` if no format would load it."""
    ids, steps = {step.id for step in plan.steps}, []
    for step in plan.steps:
        if step.continues is None or step.continues in ids:
            steps.append(step)
        elif needed := variables_from_outside(heirs_of(step.continues, plan.steps)):
            raise PlanError(
                f"The code uses {listed(sorted(needed))} from step {step.continues}, which is not "
                f"in this plan. Have step {step.id} set its own variables. {_ONE_RUN}"
            )
        else:
            steps.append(step.model_copy(update={"continues": None}))
    alone = PlanFields(steps, plan.answer, plan.fallback)
    if problems := Checker().problems(alone):
        used = steps_referred_to([plan.answer, *map(templates_of, steps)])
        raise PlanError(" ".join(problems if ids.issuperset(used) else [*problems, _ONE_RUN]))
    return alone


def _check_same(document: dict[str, Any], again: dict[str, Any]) -> None:
    for step, read in zip_longest(document["steps"], again["steps"]):
        if step != read:
            raise PlanError(
                f"Step {(step or read)['id']} would not read back as it is. Use a .json file."
            )
    if document != again:
        raise PlanError("The answer would not read back as it is. Use a .json file.")


def read_list(text: str) -> list[dict[str, Any]]:
    """The steps of the file's one list. A title, comments and a section of notes are left out.

    Raises:
        PlanError: There is no list, or there is text that may or may not be a step.
    """
    if version := _VERSION_LINE.search(text):
        check_version(version[1])
    written, text = text, _COMMENT.sub(_without_comment, _FRONT_MATTER.sub("", text))
    start = YAML_START.search(text)  # steps with fields, which a list would take for sentences
    is_yaml = start and not start["may_be_list"] and not start[0].lstrip().startswith("-")
    if is_yaml or text.lstrip().startswith(("{", '["', "[{")):
        raise PlanError(f"It holds JSON or YAML, and not a list of sentences. {_USE_FIELDS}")
    steps = _only_list(text)
    _refuse_doubtful_items(steps, written)
    rest = next((line.strip() for line in steps.after if re.search(r"\w", line)), "")
    if rest and not (is_aside(rest) or rest.startswith("#") or "END_OF_PLAN" in rest):
        raise PlanError(
            f"{rest[:80]!r} follows the last step. Make it a step, indent it to make it part of "
            "that step, or put it under a 'Notes' heading."
        )
    for position, item in enumerate(steps.items, 1):
        _check_lines(item.lines[1:], position if item.number is None else item.number)
    pairs = zip(steps.numbers(), steps.items, strict=True)
    return [{"id": number, "description": item.text} for number, item in pairs]


def _without_comment(match: re.Match[str]) -> str:
    if match["html"] and not match[0].endswith("-->"):
        raise PlanError("A comment opens with <!-- and is never closed.")
    is_notes_heading = re.fullmatch(r"# \w++:?\s*+", match[0]) and is_aside(match[0])
    if match["mark"] and _is_part_of_step(match):
        return f"   {match[0]}"
    return match[0] if match["code"] or is_notes_heading else ""


def _is_part_of_step(match: re.Match[str]) -> bool:
    """Whether it is a path or a tag: no space follows its mark, and it goes on from a line."""
    line, before = match[0].strip(), match.string[max(match.start() - 2, 0) : match.start()]
    goes_on = match["indent"] or before in (":\n", "：\n") or _NETWORK_PATH.match(line)
    return bool(goes_on and line.removeprefix(match["mark"])[:1].strip())


def _refuse_doubtful_items(steps: TextList, written: str) -> None:
    """Refuse a line that would be lost as a step, and a step that would be done a second time."""
    loose = {*steps.before, *(line for item in steps.items for line in item.lines[1:])}
    leads = {item.lines[0] for item in steps.items}
    for number, line in enumerate(written.split("\n"), 1):
        line, marker = line.rstrip(), marker_of(line.partition("<!--")[0])
        is_level = len(line) - len(line.lstrip()) <= steps.first.indent + 1
        if marker is None and is_level and line in loose and _NEAR_ITEM.match(line.lstrip()):
            problem = "may be a step. Start it as the other steps start, or reword it"
        elif (
            marker and marker.text in leads and any(map(_DONE.match, (line.lstrip(), marker.text)))
        ):
            problem = "is marked as done. Remove the step, or the mark"
        else:
            continue
        raise PlanError(f"Line {number}, {line.strip()[:80]!r}, {problem}.")


def _only_list(text: str) -> TextList:
    lists = [found for found in find_lists(text) if not is_aside(found.title)]
    if len(lists) > 1 and lists[0].first.style == "ordinal":
        del lists[0]  # an introduction that opens with "First,"
    if not lists:
        raise PlanError("It holds no list of steps. Start each step's line with '1.' or '-'.")
    if len(lists) > 1:
        raise PlanError(
            f"A second list starts at {lists[1].first.text[:80]!r}. Number the steps as one list, "
            "or put what is not a step under a 'Notes' heading."
        )
    steps = lists[0]
    if steps.first.number == 2 and steps.title and not steps.title.endswith(":"):
        raise PlanError(f"{steps.title[:80]!r} stands where step 1 should. Start it with '1. '.")
    return steps


def _check_lines(lines: list[str], number: int) -> None:
    """Refuse further lines of a step that were probably not meant as part of its sentence."""
    for line in lines:
        if _FIELD.match(line.strip()):
            raise PlanError(
                f"Step {number}: a list cannot hold {line.strip()[:80]!r}. {_USE_FIELDS}"
            )
        if re.match(rf"{number + 1}\b", line) and not marker_of(line):
            raise PlanError(
                f"Step {number} runs on into {line[:80]!r}. Start that line with "
                f"'{number + 1}. ' to make it a step, or indent it."
            )


def write_list(document: dict[str, Any], *, comment: str) -> str:
    """The steps as a numbered list, under the format's version in the given form of comment.

    Raises:
        PlanError: The plan holds more than sentences.
    """
    if extra := document.keys() - {"version", "steps"}:
        raise PlanError(f"A list cannot hold the plan's {min(extra)}. {_USE_FIELDS}")
    lines = [comment.format(f"plan format: {VERSION}")]
    for step in document["steps"]:
        if extra := step.keys() - {"id", "description"}:
            names = ", ".join(sorted(extra))
            raise PlanError(f"Step {step['id']}: a list cannot hold {names}. {_USE_FIELDS}")
        lines.append(f"{step['id']}. " + step.get("description", "").replace("\n", "\n   "))
    return "\n".join(lines) + "\n"


def read_program(text: str) -> list[dict[str, Any]]:
    """One code step. A file does not say which of its functions are tools, so none is cut out."""
    parse(text)
    return [{"code": text.rstrip()}]


_PYTHON = _Format(read_program, lambda document: write_program(from_document(document)))
_JSON = _Format(
    partial(read_jsonc, number=plain_scalar, mapping=marking_repeats),
    lambda document: write_json(document) + "\n",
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
    ".py": _PYTHON,
    ".txt": _Format(read_list, partial(write_list, comment="# {}")),
}
