"""Which of a reply's lists make up its plan, and which JSON is only quoted in their steps."""

import re
from collections.abc import Iterator
from itertools import islice

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.formats.decoding import CutOffError
from plan_and_execute._core.formats.lists import TextList, find_lists, marker_of
from plan_and_execute._core.replies.cues import ANNOUNCES_CORRECTION, ANNOUNCES_EXAMPLE, NAMES_PLAN
from plan_and_execute._core.replies.repair import JsonSpan

_STYLE_RANKS = {"step": 3, "第": 3, "bullet": 1, "a.": 1, "ordinal": 0}
_REVISED = re.compile(r"\b(?:final|revised|corrected|updated) plan\b|最终计划", re.IGNORECASE)
_PART = re.compile(
    r"\W*+(?:(?:part|phase|stage|section|day|(?:steps )?for(?! this| the task)|first|second|third"
    r"|then|next|after(?:wards)?|finally|lastly)\b(?! steps)"
    r"|第.{1,3}(?:部分|阶段|天)|阶段|部分|对于|关于|首先|然后|接着|接下来|最后)",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(
    r"\W*+(?:or|otherwise|alternatively|(?:option|approach|method|plan) (?:\d|[a-c]))\b"
    r"|\W*+(?:方案|或者)",
    re.IGNORECASE,
)
_REMARK = re.compile(
    r"\W*+(?:(?:for|your|the|key|known|available|required|useful|possible|what|we|I|you) ){0,3}"
    r"(?:facts|know|given|tools?|sources|references?|requirements|constraints|risks|summary"
    r"|expected|outputs?|results?|context|benefits|questions|information|this (?:plan|way|will))\b"
    r"|.{0,40}(?:in mind|to remember)|\W*+(?:可用|所需)?(?:已知|工具|预期|总结|参考)",
    re.IGNORECASE,
)
_NEXT_TASK = re.compile(
    r"^[*# ]{0,4}(?:question|q|task|input|objective|问题|任务|用户)\**[:：].*+\n\s*+"
    r"(?=[*# ]{0,4}(?:plan|steps|assistant|ai|计划)\**[:：]|1[.)、]|\{|```json)",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_TASKS_TRIED = 3

_STAND_IN = re.compile("\0(\\d++)\0")
_FENCE_LINE = re.compile(r"^[ \t]*+```\w*+\n", re.MULTILINE)
_CALLED_THE_PLAN = re.compile(
    r"(?:\bplan(?: is| in JSON| as JSON)?|计划(?:如下)?)[\s*`:：]*$", re.I
)
_STEPS_KEY = re.compile(r"""\bsteps["'”]?\s*+[:：]""", re.IGNORECASE)


class SeveralPlansError(PlanError):
    """The reply holds several lists of steps, which may be parts or may be alternatives."""

    def __init__(self, *args: object) -> None:
        advice = 'Write one plan, with every step to carry out in one "steps" list.'
        super().__init__(*args or [f"The reply holds several lists of steps. {advice}"])


def could_be_plan(found: TextList, first_id: int) -> bool:
    if found.is_aside:
        return False
    if len(found.items) > 1:
        return True
    if found.first.style == "bullet" and found.title:
        if found.title.startswith(("#", "**")) and _PART.match(found.title):
            return True
        return found.title.endswith((":", "：")) or bool(NAMES_PLAN.search(found.title))
    is_first = found.first.number in (None, 1, first_id)
    return is_first and found.first.style not in ("ordinal", "a.", "I.")


def likeliest(lists: list[TextList]) -> TextList:
    """The first of the lists that are most like a plan."""
    return max(lists, key=_rank)


def plan_parts(lists: list[TextList]) -> list[TextList]:
    """The list that is most like a plan, among the others that their titles make parts of it.

    Raises:
        SeveralPlansError: A later list is as much like a plan, and nothing says what it is for.
    """
    best = likeliest(lists)
    steps = [item.text for item in best.items]
    parts: list[TextList] = []
    is_past_best = False
    for found in lists:
        if found is best:
            is_replacing = ANNOUNCES_CORRECTION.search(best.title) or _is_restatement(best)
            parts = [best] if is_replacing else [*parts, best]
            is_past_best = True
        elif _ALTERNATIVE.match(found.title) or ANNOUNCES_EXAMPLE.search(found.title):
            continue
        elif _is_part(found, best):
            parts.append(found)
        elif is_past_best and found.first.style == best.first.style:
            is_repeat = all(
                step.startswith(item.text) for item, step in zip(found.items, steps, strict=False)
            )
            if not (is_repeat or _is_remark(found)):
                raise SeveralPlansError
    return parts


def _rank(found: TextList) -> tuple[int, ...]:
    style = _STYLE_RANKS.get(found.first.style, 2)
    is_named = bool(NAMES_PLAN.search(found.title))
    return bool(_REVISED.search(found.title)), is_named or style == 3, style, not _is_remark(found)


def _is_part(found: TextList, best: TextList) -> bool:
    if not _PART.match(found.title) or _is_remark(found):
        return False
    return found.first.style == best.first.style or bool(_PART.match(best.title))


def _is_restatement(best: TextList) -> bool:
    """Whether it is the plan proper, so that a list before it was thinking aloud."""
    return bool(NAMES_PLAN.search(best.title)) and not _PART.match(best.title)


def _is_remark(found: TextList) -> bool:
    remark = _REMARK.match(found.title)
    return remark is not None and not NAMES_PLAN.search(found.title, remark.end())


def before_next_task(text: str, first_id: int) -> str:
    """The reply up to where a model that has listed its plan makes up another task to plan."""
    for task in islice(_NEXT_TASK.finditer(text), _MAX_TASKS_TRIED):
        lists = find_lists(text[: task.start()])
        plans = [found for found in lists if could_be_plan(found, first_id)]
        if not plans:
            continue
        plan = likeliest(plans)
        is_prose = _STYLE_RANKS.get(plan.first.style, 2) < 2 and plan.title
        is_plan = NAMES_PLAN.search(plan.title) or not (is_prose or _is_remark(plan))
        if not is_plan or ANNOUNCES_EXAMPLE.search(" ".join(plan.before)):
            continue
        markers = filter(None, map(marker_of, text[task.end() :].split("\n")))
        following = next((m.number for m in markers if m.style == plan.first.style), None)
        goes_on = (following or 0) > (plan.first.number or 0)  # it was a label within a step
        return text if goes_on else text[: task.start()].rstrip()
    return text


def outside_steps(text: str, values: list[JsonSpan], first_id: int) -> list[JsonSpan]:
    """The JSON values of a text, less those that a step of a list holds as its data."""
    if not values:
        return values
    pieces, end = [], 0
    for index, found in enumerate(values):
        pieces += [text[end : found.start].replace("\0", ""), f"\0{index}\0"]
        end = found.end
    lists = find_lists("".join([*pieces, text[end:].replace("\0", "")]))
    has_steps = [bool(_STEPS_KEY.search(text, found.start, found.end)) for found in values]
    quoted = {
        index
        for found in lists
        if could_be_plan(found, first_id)
        for index in _quoted_in(found, has_steps)
    }
    return [
        found
        for index, found in enumerate(values)
        if index not in quoted or isinstance(found.error, CutOffError)
    ]


def _quoted_in(found: TextList, has_steps: list[bool]) -> Iterator[int]:
    texts = [_FENCE_LINE.sub("", "\n".join(item.lines) + "\n").strip() for item in found.items]
    if all(text.startswith("\0") for text in texts):
        return  # the values are the steps
    for number, text in enumerate(texts, 1):
        is_last = number == len(texts)
        for value in _STAND_IN.finditer(text):
            index, before = int(value[1]), text[max(value.start() - 80, 0) : value.start()]
            if _CALLED_THE_PLAN.search(before):
                continue
            is_in_sentence = re.match(r"[^\w\n]*+\w", text[value.end() : value.end() + 20])
            is_led_to = before[-1:] not in ("", "\n") or before.rstrip().endswith((":", "："))
            # A model that thinks aloud in a list often ends it with the plan itself.
            if has_steps[index]:
                is_held = is_led_to and not is_last
            else:
                is_held = is_led_to or not is_last or not before
            if is_in_sentence or is_held:
                yield index
