"""Plans that a model wrote as a list, and what the words around a plan say about it.

The words are recognised in English and Chinese.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.lists import ASKS_FOR_A_TASK, TextList, find_lists, marker_of
from plan_and_execute._plan.files.text_files import CutOffError
from plan_and_execute._plan.replies.repair import JsonSpan
from plan_and_execute._plan.replies.steps import RawPlan

ANNOUNCES_EXAMPLE = re.compile(
    r"\b(?:example|e\.g|schema|template|draft(?! (?:the|an?)\b)"
    r"|asked for|the format|this format|format is|format:)"
    r"|例如|示例|格式[是为如：]|草稿",
    re.IGNORECASE,
)
ANNOUNCES_CORRECTION = re.compile(
    r"\b(?:wait|actually)[,.!:—]|\b(?:oops|correct(?:ed|ion)|revised)\b"
    r"|\b(?:final|updated|better) (?:plan|version)\b"
    r"|here(?: is|'s) (?:the|my) plan(?! for (?!this|the task|you))"
    r"|修正|更正|不对|最终计划",
    re.IGNORECASE,
)
_NAMES_PLAN = re.compile(r"\b(?:plan|steps)\b|计划|步骤", re.IGNORECASE)

_ASKS = re.compile(
    r"\b(?:could|can) you (?:please )?(?:clarify|tell|provide|specify)|need more (?:info|detail)"
    r"|请(?:提供|补充|告诉我)",
    re.IGNORECASE,
)
_REFUSES = re.compile(
    r"\b(?:can[’']?t|cannot|unable to|won[’']t|not able to) "
    r"(?:help|assist|provide|create|fulfil|comply|do th)"
    r"|(?:无法|不能)[^。\n]{0,12}(?:帮|协助|提供|制定)",
    re.IGNORECASE,
)
_APOLOGISES = re.compile(r"\bI(?:[’']m| am) sorry|抱歉", re.IGNORECASE)
_LACKS_DATA = re.compile(
    r"\b(?:real[- ]?time|live|current|latest|up-to-date|browse|internet|directly|have access)\b"
    r"|实时|直接|联网|最新",
    re.IGNORECASE,
)
_TURNS = re.compile(r"\b(?:however|but|still)\b|但|不过", re.IGNORECASE)
_WAY_FORWARD = re.compile(
    r"\b(?:(?:I|we|you)(?: can| could| will| would|[’']ll|[’']d)\b(?![’']t| not)|let(?:[’']s| me)"
    r"|here(?: is|[’']s) (?:how|what|an?)|do this|try|approach)\b|(?<!不)可以|我[将会]|方法",
    re.IGNORECASE,
)
_LISTS_TOPICS = re.compile(
    r"\bI can (?:help|assist)(?: you)? with(?: things like| topics like)?[:：]$", re.IGNORECASE
)
_OFFERS = re.compile(r"\bI can\b|\bI(?:[’']m| am) able to|我(?:可以|能)", re.IGNORECASE)

_STYLE_RANKS = {"step": 3, "第": 3, "bullet": 1, "a.": 1, "ordinal": 0}
_REVISED = re.compile(r"\b(?:final|revised|corrected|updated) plan\b|最终计划", re.IGNORECASE)
_PART = re.compile(
    r"\W*+(?:(?:part|phase|stage|section|day|(?:steps )?for(?! this| the task)|first|second|third"
    r"|then|next|after(?:wards)?|finally|lastly)\b(?! steps)"
    r"|第.{1,3}(?:部分|阶段|天)|阶段|部分|对于|关于|首先|然后|接着|接下来|最后)",
    re.IGNORECASE,
)
# Unlike "For hotels:", these say that steps follow, whatever form those are written in.
_MORE_STEPS = re.compile(
    r"\W*+(?:and )?(?:then|next|after(?:wards?)?|once(?! more| again)|finally|lastly|also do"
    r"|clean[ -]?up|follow[ -]?up(?! q)|(?:part|phase|stage) \w{1,5}"
    r"|(?:more|additional|further|remaining|extra|final|other) (?:steps?|tasks|actions))\b"
    r"|\W*+(?:第.{1,3}(?:部分|阶段)|然后|接着|接下来|之后|最后)",
    re.IGNORECASE,
)
_NAMES_REMARKS = re.compile(
    r"\b(?:notes?|tips?|caveats?|example|explanation|in mind|remember)\b"
    r"|\byou(?:'ll| will) (?:have|get|know)\b|注意|例如|示例",
    re.IGNORECASE,
)
_NAMES_WHOLE = re.compile(r"\b(?:plan|json|yaml|output|answer|result)\b|计划", re.IGNORECASE)
_TITLE = re.compile(r"^(?:#.{1,100}$|.{1,100}?[:：][*_]*+(?=[ ]*+(?:$|[\[{])))", re.MULTILINE)
_OPENS_DATA = re.compile(r"[\[{]|```(?:json|ya?ml)|steps:")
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

_END_OF_TURN = re.compile(
    r"[<\[]/?END[_ ]OF[_ ]PLAN[>\]]|\bEND_OF_PLAN\b|^\W{0,4}END OF PLAN|<end_of_turn>"
    r"|</(?:plan|steps|answer|output|response|s)>|^[<\[]?(?-i:END)[>\]]?$"
    r"|<[|｜](?:im_end|eot_id|end|return)|^(?:Human|User):",
    re.IGNORECASE | re.MULTILINE,
)
_LEAD_IN = re.compile(
    r"(?:<plan>|^[^\n\d]{0,80}?[:：]\**)[ ]*+(?=(?:Step |步骤)?1[.)、:：]\D)", re.MULTILINE
)
_INLINE_NUMBER = re.compile(
    r"(?:[.,;]? |[;；。，])((?:Step |步骤)?\d{1,3}(?:[.):] |[、：])|第.步[：，])(?=[^\W\d])"
)
_UNFINISHED = re.compile(r"(?:[,，、]|\n(?:\d{1,2}|Step|步骤|第.?))$")


def list_outline(text: str, first_id: int) -> RawPlan | None:
    """The plan in a reply's numbered or bulleted list, if it has one."""
    body = _LEAD_IN.sub(lambda lead: lead[0] + "\n", before_end_of_turn(text), count=1)
    lists = find_lists(body)
    plans = [found for found in lists if _could_be_plan(found, first_id)]
    if not plans or ("END_OF_PLAN" not in text and _is_conversation(plans, body)):
        return None
    parts = _plan_parts(plans)
    _refuse_lost_lists(lists, parts, first_id)
    last = parts[-1]
    texts = [item.text for item in last.items]
    is_open = last is lists[-1] and body.endswith(text[-20:]) and not any(last.after)
    if not texts[-1] or (is_open and _UNFINISHED.search(text[-20:])):
        raise CutOffError("The reply was cut off in its last step.")
    if len(parts) > 1:
        return RawPlan(_joined(parts))
    if len(texts) == 1 and last.first.number == 1:
        return RawPlan(_run_together(texts[0]))
    pairs = zip(last.numbers(), texts, strict=True)
    return RawPlan([{"id": number, "description": text} for number, text in pairs])


def _is_conversation(lists: list[TextList], body: str) -> bool:
    """Whether the lists belong to a refusal, a question or a greeting."""
    best = _likeliest(lists)
    if _NAMES_PLAN.search(best.title[-20:]):
        return False
    is_numbered = best.first.number is not None
    closing = body.rstrip().rpartition("\n")[2]
    return _declines(" ".join(best.before), is_numbered=is_numbered) or _offers_services(
        best.title, closing
    )


def _joined(parts: list[TextList]) -> list[dict[str, object]]:
    """The steps of all parts. Those that read alike are told apart by their part's title."""
    counts = Counter(item.text for part in parts for item in part.items)
    keeps_numbers = any("${" in text for text in counts)
    steps: list[dict[str, object]] = []
    for part in parts:
        title = part.title[:100].strip("#*_:： ")
        for number, item in zip(part.numbers(), part.items, strict=True):
            text = f"{title}: {item.text}" if title and counts[item.text] > 1 else item.text
            steps.append({"id": number if keeps_numbers else None, "description": text})
    return steps


def before_end_of_turn(text: str) -> str:
    if text.count("```") % 2:
        text = text.removesuffix("```")  # the prompt opened the fence
    end = _END_OF_TURN.search(text, 1)
    return text[: end.start()] if end else text


def _run_together(text: str) -> list[dict[str, object]]:
    """The steps of a list that was written on one line, less its first number."""
    texts: list[str] = []
    start = 0
    breaks = list(_INLINE_NUMBER.finditer(text))
    for found in breaks:
        # A lone "2." may end a sentence, as in "Divide by 2. Round it."
        is_break = len(breaks) > 1 or found[0][0] != " "
        if is_break and (marker := marker_of(found[1])) and marker.number == len(texts) + 2:
            texts.append(text[start : found.start()])
            start = found.end()
    return [{"id": n, "description": step} for n, step in enumerate([*texts, text[start:]], 1)]


class SeveralPlansError(PlanError):
    """The reply holds several lists of steps, which may be parts or may be alternatives."""

    def __init__(self, *args: object, under: str = "") -> None:
        """`under` is the title or the key of a list that would be lost, if it has one."""
        where = f" One is under {under[:80]!r}." if under else ""
        advice = 'Write one plan, with every step to carry out in one "steps" list.'
        super().__init__(*args or [f"The reply holds several lists of steps.{where} {advice}"])


def last_line(text: str) -> str:
    """The last line that is not blank or a fence, and so the title of what follows the text."""
    lines = (line.strip() for line in reversed(text[-500:].split("\n")))
    return next((line for line in lines if line and not line.startswith("```")), "")


def announces_more_steps(title: str) -> bool:
    """Whether a title, such as "Then do these:", says that its steps are added to others."""
    return bool(_MORE_STEPS.match(title)) and not _NAMES_REMARKS.search(title)


def announces_alternative(title: str) -> bool:
    return bool(_ALTERNATIVE.match(title))


def refuse_steps_around(before: str, after: str, first_id: int) -> None:
    """Raise `SeveralPlansError` if the prose around a JSON or YAML plan has more of its steps.

    A list there mostly explains the plan, so it counts only if a title says that steps go on.
    """
    title = last_line(before)
    is_later_part = announces_more_steps(title) and not _NAMES_WHOLE.search(title)
    if is_later_part and any(_may_hold_steps(found, first_id) for found in find_lists(before)):
        raise SeveralPlansError(under=title)
    for line in _TITLE.finditer(after):
        if announces_more_steps(line[0]) and not _NAMES_WHOLE.search(line[0]):
            following = after[line.end() : line.end() + 200].lstrip()
            if _OPENS_DATA.match(following) or marker_of(following.partition("\n")[0]):
                raise SeveralPlansError(under=line[0].strip())


def _may_hold_steps(found: TextList, first_id: int) -> bool:
    is_other = _ALTERNATIVE.match(found.title) or ANNOUNCES_EXAMPLE.search(found.title)
    return _could_be_plan(found, first_id) and not (is_other or _is_remark(found))


def _refuse_lost_lists(lists: list[TextList], parts: list[TextList], first_id: int) -> None:
    """Raise `SeveralPlansError` if a list in another style is titled as more of the plan."""
    kept = {id(part) for part in parts}
    texts = {item.text for part in parts for item in part.items}
    first = parts[0].title
    follows_others = announces_more_steps(first) and not _NAMES_WHOLE.search(first)
    is_past_plan = False
    for found in lists:
        if id(found) in kept:
            is_past_plan = True
        elif not is_past_plan:
            if follows_others and _may_hold_steps(found, first_id):
                raise SeveralPlansError(under=first)
        elif not texts.issuperset(item.text for item in found.items):
            title = _title_of(found)
            is_part = _PART.match(title) and title.endswith((":", "："))
            is_work = _may_hold_steps(found, first_id) and not _NAMES_REMARKS.search(title)
            if announces_more_steps(title) or (is_part and is_work):
                raise SeveralPlansError(under=title)


def _title_of(found: TextList) -> str:
    """A line such as "Then:" above a list is itself read as an item, which holds that list."""
    lead, *rest = found.items[0].lines
    if found.first.style == "ordinal" and any(map(marker_of, rest)):
        return f"Then {lead}".strip()  # the marker's own word is not kept
    return found.title


def _could_be_plan(found: TextList, first_id: int) -> bool:
    if found.is_aside:
        return False
    if len(found.items) > 1:
        return True
    if found.first.style == "bullet" and found.title:
        if found.title.startswith(("#", "**")) and _PART.match(found.title):
            return True
        return found.title.endswith((":", "：")) or bool(_NAMES_PLAN.search(found.title))
    is_first = found.first.number in (None, 1, first_id)
    return is_first and found.first.style not in ("ordinal", "a.", "I.")


def _likeliest(lists: list[TextList]) -> TextList:
    """The first of the lists that are most like a plan."""
    return max(lists, key=_rank)


def _plan_parts(lists: list[TextList]) -> list[TextList]:
    """The list that is most like a plan, among the others that their titles make parts of it.

    Raises:
        SeveralPlansError: A later list is as much like a plan, and nothing says what it is for.
    """
    best = _likeliest(lists)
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
                raise SeveralPlansError(under=found.title)
    return parts


def _rank(found: TextList) -> tuple[int, ...]:
    style = _STYLE_RANKS.get(found.first.style, 2)
    is_named = bool(_NAMES_PLAN.search(found.title))
    return bool(_REVISED.search(found.title)), is_named or style == 3, style, not _is_remark(found)


def _is_part(found: TextList, best: TextList) -> bool:
    if not _PART.match(found.title) or _is_remark(found):
        return False
    return found.first.style == best.first.style or bool(_PART.match(best.title))


def _is_restatement(best: TextList) -> bool:
    """Whether it is the plan proper, so that a list before it was thinking aloud."""
    return bool(_NAMES_PLAN.search(best.title)) and not _PART.match(best.title)


def _is_remark(found: TextList) -> bool:
    remark = _REMARK.match(found.title)
    return remark is not None and not _NAMES_PLAN.search(found.title, remark.end())


def before_next_task(text: str, first_id: int) -> str:
    """The reply up to where a model that has listed its plan makes up another task to plan."""
    for task in islice(_NEXT_TASK.finditer(text), _MAX_TASKS_TRIED):
        lists = find_lists(text[: task.start()])
        plans = [found for found in lists if _could_be_plan(found, first_id)]
        if not plans:
            continue
        plan = _likeliest(plans)
        is_prose = _STYLE_RANKS.get(plan.first.style, 2) < 2 and plan.title
        is_plan = _NAMES_PLAN.search(plan.title) or not (is_prose or _is_remark(plan))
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
        if _could_be_plan(found, first_id)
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


def _declines(lead_in: str, *, is_numbered: bool) -> bool:
    """Whether the list after these words holds questions, reasons or other places to turn to.

    An apology for having no live data, followed by a way to get it, leads to a plan.
    """
    if _ASKS.search(lead_in):
        return True
    refuses = _REFUSES.search(lead_in)
    if not (refuses or _APOLOGISES.search(lead_in)):
        return False
    goes_on = _LACKS_DATA.search(lead_in) or (
        is_numbered and not refuses and _TURNS.search(lead_in)
    )
    return not (goes_on and _WAY_FORWARD.search(lead_in))


def _offers_services(title: str, closing: str) -> bool:
    """Whether a list says what the model can do in general, as it does when it is greeted."""
    return bool(
        _LISTS_TOPICS.search(title) or (_OFFERS.search(title) and ASKS_FOR_A_TASK.match(closing))
    )
