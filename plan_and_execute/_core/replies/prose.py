"""Plans that a model wrote as YAML or as a list, and not as JSON."""

import re
import textwrap
from collections import Counter
from collections.abc import Collection

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.formats.decoding import CutOffError, LimitError
from plan_and_execute._core.formats.lists import TextList, find_lists, marker_of
from plan_and_execute._core.formats.yaml_text import YAML_START, read_yaml
from plan_and_execute._core.replies.cues import NAMES_PLAN, declines, offers_services
from plan_and_execute._core.replies.sections import could_be_plan, likeliest, plan_parts
from plan_and_execute._core.replies.shapes import RawPlan, bare_outline, named_outline

_YAML_END = re.compile(r"^(?![a-z_]++:|[\s#-]|$)|^---|^#.*+\n\n|^ {0,3}```$", re.MULTILINE)
_YAML_ANSWER = re.compile(r"^answer:.*+\n(?= *+steps:)", re.MULTILINE)
# Text that YAML would refuse for its colon, or cut short at "#1".
_NEEDS_QUOTES = re.compile(
    r"^([ -]*+(?:description|task|action|query|answer): ++)(?=.*(?:: | #\S))([^\"'|>\[{\n].*)",
    re.MULTILINE,
)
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


def yaml_outline(text: str, tools: Collection[str] | None) -> RawPlan | None:
    """The plan in a reply's YAML, if it has any."""
    start = YAML_START.search(text)
    if start is None or (start[0].lstrip().startswith("-") and find_lists(text[: start.start()])):
        return None
    end = _YAML_END.search(text, text.find("\n", start.start()) + 1 or len(text))
    block = _before_end_of_turn(text[start.start() : end.start() if end else None])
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
    return None if is_list else outline


def _quoted(line: re.Match[str]) -> str:
    return "{}'{}'".format(line[1], line[2].replace("'", "''"))


def list_outline(text: str, first_id: int) -> RawPlan | None:
    """The plan in a reply's numbered or bulleted list, if it has one."""
    body = _LEAD_IN.sub(lambda lead: lead[0] + "\n", _before_end_of_turn(text), count=1)
    lists = find_lists(body)
    plans = [found for found in lists if could_be_plan(found, first_id)]
    if not plans or ("END_OF_PLAN" not in text and _is_conversation(plans, body)):
        return None
    parts = plan_parts(plans)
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
    best = likeliest(lists)
    if NAMES_PLAN.search(best.title[-20:]):
        return False
    is_numbered = best.first.number is not None
    last_line = body.rstrip().rpartition("\n")[2]
    return declines(" ".join(best.before), is_numbered=is_numbered) or offers_services(
        best.title, last_line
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


def _before_end_of_turn(text: str) -> str:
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
