"""Finding the list of steps in a JSON or YAML value, however it is named or wrapped."""

import re
import textwrap
from collections.abc import Collection, Iterable
from typing import Any

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.document import normalize_key
from plan_and_execute._plan.files.json_yaml import YAML_START, read_yaml
from plan_and_execute._plan.files.lists import find_lists
from plan_and_execute._plan.files.text_files import CutOffError, LimitError
from plan_and_execute._plan.replies.json_search import json_values
from plan_and_execute._plan.replies.prose import SeveralPlansError, before_end_of_turn
from plan_and_execute._plan.replies.steps import (
    GROUP_KEYS,
    RawPlan,
    answer_in,
    control_key,
    folded,
    is_step,
)

STEPS_KEYS = (
    *("steps", "plan", "tasks", "subtasks", "actions", "plansteps", "executionplan", "actionplan"),
    *("steplist", "tasklist", "todos", "步骤", "计划", "任务", "执行计划", "执行步骤", "步骤列表"),
    *("phases", "stages", "阶段"),
)
_LABEL = re.compile(r"(?:step|task|步骤|第)?[ _-]?[\d一二三四五六七八九十]{1,4}步?", re.IGNORECASE)
_PART = re.compile(r"(?:phase|stage|part|section|milestone|day)s?\d*|阶段.?|第.阶段")
_OWN_WORK = {"description", "tool", "toolname", "function", "action", "code"}
# Keys beside the plan's own list: those that name more work, and those that hold no work to do.
_MORE_WORK = re.compile(
    r"(?:steps?|tasks|actions|todos?|步骤|任务)\d*$|cleanup|teardown|followups?$"
    r"|^(?:setup|then|next|after|afterwards|finally|(?:phase|stage|part)\d+)$"
)
_NO_WORK = re.compile(
    r"tools|functions|note|assum|risk|example|alternative|option|reason|thought|think|analysis"
    r"|completed|done|past|previous|history|input|output|result|answer|schema|properties|答案|工具"
)
_MAX_WRAPPERS = 6

_YAML_END = re.compile(r"^(?![a-z_]++:|[\s#-]|$)|^---|^#.*+\n\n|^ {0,3}```$", re.MULTILINE)
_YAML_ANSWER = re.compile(r"^answer:.*+\n(?= *+steps:)", re.MULTILINE)
# Text that YAML would refuse for its colon, or cut short at "#1".
_NEEDS_QUOTES = re.compile(
    r"^([ -]*+(?:description|task|action|query|answer): ++)(?=.*(?:: | #\S))([^\"'|>\[{\n].*)",
    re.MULTILINE,
)


def named_outline(value: Any, tools: Collection[str] | None, depth: int = 0) -> RawPlan | None:
    """The plan in a value that calls it one, with a key such as `steps`."""
    if depth > _MAX_WRAPPERS:
        return None
    if isinstance(value, str):
        value = _json_within(value)
    if isinstance(value, list) and value and not (len(value) > 1 and is_step(value[0])):
        if len(value) > 1 and all(map(_is_part, value)):
            return outline_of(value)
        wrapped = value if isinstance(value[0], dict) else value[:1]
        return _only([named_outline(item, tools, depth + 1) for item in wrapped])
    if not isinstance(value, dict) or _is_call(value, tools):
        return None
    fields = folded(value)
    for key in STEPS_KEYS:
        if (steps := _steps(fields.get(key))) is not None:
            _refuse_other_steps(value, [key], steps)
            return outline_of(steps, answer_in(value))
    if value and all(_LABEL.fullmatch(key) or answer_in({key: 1}) for key in value):
        labelled = {key: item for key, item in value.items() if _LABEL.fullmatch(key)}
        if steps := _steps(labelled):
            return outline_of(steps, answer_in(value))
    parts = [_part_steps(item) for key, item in fields.items() if _PART.fullmatch(key)]
    if parts and all(parts):
        _refuse_other_steps(value, list(filter(_PART.fullmatch, fields)), parts)
        return outline_of(parts, answer_in(value))
    inner = {key: named_outline(item, tools, depth + 1) for key, item in fields.items()}
    meant = [outline for key, outline in inner.items() if key in STEPS_KEYS and outline]
    outline = _only(meant or inner.values())
    if outline is None:
        return None
    _refuse_other_steps(value, [key for key in inner if inner[key] == outline], outline.steps)
    return RawPlan(outline.steps, outline.answer or answer_in(value))


def _refuse_other_steps(value: dict[str, Any], taken: list[str], steps: list[Any]) -> None:
    """Raise `SeveralPlansError` if a key beside the `taken` ones, which are folded, has steps."""
    for written, item in value.items():
        key = normalize_key(written)
        if key not in taken and item != steps and _holds_steps(key, item):
            raise SeveralPlansError(under=written)


def _holds_steps(key: str, value: Any) -> bool:
    if _NO_WORK.search(key):
        return False
    if isinstance(value, dict):
        if any(_holds_steps(name, item) for name, item in folded(value).items()):
            return True
        return "tool" in value or bool(_MORE_WORK.search(key) and _steps(value))
    if not isinstance(value, list):
        return False
    has_sentences = any(isinstance(item, str) and item.strip() for item in value)
    return has_work(value) or (has_sentences and bool(_MORE_WORK.search(key)))


def has_work(items: list[Any]) -> bool:
    """Whether a list has an object that says what to do, as a step does and mere data does not."""
    return any(
        is_step(item) and folded(item).keys() & {*_OWN_WORK, "step", "task", "replan", "描述"}
        for item in items
    ) or any(isinstance(item, dict) and phase_steps(item) for item in items)


def _only(outlines: Iterable[RawPlan | None]) -> RawPlan | None:
    found = [outline for outline in outlines if outline]
    filled = [outline for outline in found if outline.steps]
    if any(outline.steps != filled[0].steps for outline in filled):
        raise SeveralPlansError
    return next(iter(filled or found), None)


def _is_part(item: Any) -> bool:
    """Whether this is a group of steps that calls itself a phase or the like."""
    is_group = isinstance(item, dict) and phase_steps(item)
    return bool(is_group) and any(map(_PART.fullmatch, folded(item)))


def _part_steps(value: Any) -> list[Any] | None:
    """The steps under a key such as `phase_1` or `parts`, unless it holds other data."""
    if isinstance(value, dict):
        return phase_steps(value)
    is_grouped = isinstance(value, list) and all(
        isinstance(item, dict) and phase_steps(item) for item in value
    )
    return value if is_grouped else None


def bare_outline(value: Any) -> RawPlan | None:
    """The plan in a value that only looks like one: a list of steps, one step, or an answer."""
    if isinstance(value, list):
        is_steps = all(isinstance(item, str) for item in value) or any(map(is_step, value))
        return outline_of(value) if is_steps else None
    if not isinstance(value, dict):
        return None
    answer = answer_in(value)
    if is_step(value) and (answer is None or "tool" in value):
        return RawPlan([value], answer)
    if answer is not None or value.get("steps", True) is None:
        return RawPlan([], answer)
    lists = [item for item in value.values() if isinstance(item, list) and any(map(is_step, item))]
    if len(lists) != 1 or "properties" in value:
        return None
    _refuse_other_steps(value, [], lists[0])
    return outline_of(lists[0])


def outline_of(steps: list[Any], answer: str | None = None) -> RawPlan:
    """Steps with any phases flattened, and a last "step" that only answers taken as the answer."""
    steps = _flattened(steps)
    last = steps[-1] if steps else None
    if isinstance(last, dict) and not is_step(last) and (given := answer_in(last)):
        return RawPlan(steps[:-1], answer or given)
    return RawPlan(steps, answer)


def _flattened(items: list[Any]) -> list[Any]:
    steps = []
    for item in items:
        if inner := phase_steps(item):
            if isinstance(item, dict):
                _refuse_other_steps(item, [], inner)
            steps += _flattened(inner)
        elif item != "":
            steps.append(item)
    return steps


def phase_steps(item: Any) -> list[Any] | None:
    """The steps in an item that only groups them."""
    if not isinstance(item, dict):
        return item if isinstance(item, list) else None
    fields = folded(item)
    if fields.keys() & _OWN_WORK or control_key(fields):
        return None
    return next((fields[key] for key in GROUP_KEYS if isinstance(fields.get(key), list)), None)


def _steps(value: Any) -> list[Any] | None:
    if isinstance(value, str):
        text, value = value, _json_within(value)
        if value is None and (lists := find_lists(text)):
            return [{"id": item.number, "description": item.text} for item in lists[0].items]
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    if folded(value).keys() & STEPS_KEYS:
        return None
    if is_step(value):
        return [value]
    if value and all(_LABEL.fullmatch(key) or is_step(item) for key, item in value.items()):
        return [
            {"id": key} | (item if isinstance(item, dict) else {"description": item})
            for key, item in value.items()
        ]
    return None


def _is_call(value: dict[str, Any], tools: Collection[str] | None) -> bool:
    """Whether this is a tool step, whose arguments may well have `steps` of their own."""
    name = value.get("tool", value.get("name"))
    if not isinstance(name, str) or "steps" in value:
        return False
    return name in tools if tools else "tool" in value and "plan" not in name.lower()


def _json_within(text: str) -> Any:
    """The value that a string holds as JSON, if it does."""
    if not text.lstrip().startswith(("{", "[", "```")):
        return None
    found = next(json_values(text), None)
    if found and found.error:
        raise found.error
    return found.value if found else None


def yaml_outline(text: str, tools: Collection[str] | None) -> tuple[RawPlan, slice] | None:
    """The plan in the first YAML of a reply, if it has any, and where that stands."""
    start = YAML_START.search(text)
    if start is None or (start[0].lstrip().startswith("-") and find_lists(text[: start.start()])):
        return None
    end = _YAML_END.search(text, text.find("\n", start.start()) + 1 or len(text))
    block = before_end_of_turn(text[start.start() : end.start() if end else None])
    if text.count("```", 0, start.start()) % 2 and "```" not in text[start.start() :]:
        raise CutOffError("The reply was cut off before the end of its YAML.")
    answer = _YAML_ANSWER.search(text, 0, start.end())
    block = (answer[0] if answer else "") + textwrap.dedent(block)
    try:
        value = read_yaml(_NEEDS_QUOTES.sub(_quoted, block))
    except PlanError as error:
        if start["may_be_list"] and not isinstance(error, LimitError):
            return None
        raise
    outline = named_outline(value, tools) or bare_outline(value)
    is_list = start["may_be_list"] and re.search(r" #\S", block)  # YAML would cut a step at "#1"
    if is_list or outline is None:
        return None
    return outline, slice(start.start(), end.start() if end else len(text))


def _quoted(line: re.Match[str]) -> str:
    return "{}'{}'".format(line[1], line[2].replace("'", "''"))
