"""Finding the one plan in a planner's reply: as JSON, as a list or as a program.

Nothing here chooses between plans. A reply that could be read in two ways goes back to the model,
so every error is in words that a model can act on.
"""

import re
import textwrap
from typing import Any

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.json_yaml import YAML_START
from plan_and_execute._plan.files.lists import TextList, find_lists
from plan_and_execute._plan.files.text_files import CutOffError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.syntax import shared_tree
from plan_and_execute._plan.replies.json_values import (
    PLACE,
    JsonSpan,
    ProseError,
    only_value,
    split_json,
)
from plan_and_execute._plan.replies.reasoning import refuse_thinking, without_thinking
from plan_and_execute._planner.plan_data import FORM, plan_from

END_OF_PLAN = "<END_OF_PLAN>"

_NO_PLAN = f"The reply holds no plan. Expected JSON such as {FORM}."
_ONE_PLAN = f"Write one plan, as {FORM} with every step in that list, and nothing else."

_FENCE_OR_TAG = re.compile(r"(?:```|~~~)\w*+|</?[\w|]++>")
_STEPS_KEY = re.compile(r"""["'{]\s*+(?:steps|plan)["']?\s*+:""", re.IGNORECASE)
_ANSWER_KEY = re.compile(r"""["'{]\s*+answer["']?\s*+:""", re.IGNORECASE)

_NAMES_PLAN = re.compile(r"\b(?:plan|steps?|how|here you (?:are|go))\b|计划|步", re.IGNORECASE)
_NAMES_NOTES = re.compile(r"\W*+(?:notes?|assumptions|注意|注意事项|备注)\W*+", re.IGNORECASE)
_TITLE_BEFORE_1 = re.compile(r"\A[^\n\d]{0,80}?[:：]\**+ *+(?=1[.)、]\D)")
_CLOSING_MARK = re.compile(r"(?:</\w++>|<\|\w++\|>)\Z")
_SECOND_STEP = re.compile(r"[\s;；。，](?:2[.)、:]\D|第二步|步骤 ?2)")
_UNFINISHED = re.compile(r"(?:[,，、]|\n\d++)\Z")

# Strings and comments are matched to step over the fences in them.
_BLOCK = re.compile(
    r"""^[ \t]*+ (?: `{3,}+(?P<language>[^`\n]*+)\n | <code> )
        (?P<code>(?: (?P<quotes>"{3}|'{3}) (?:\\.|(?!(?P=quotes)).)*+ (?P=quotes)?
                   | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'? | \#[^\n]*+
                   | (?!```|</code>). )*)
        (?:`++|</code>|\Z)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_JSON_PLAN = re.compile(r"""\s*+\{\s*+"(?:steps|answer)"\s*+:""")
_CALLS_OR_ASSIGNS = re.compile(r"\w\(|=")
_PYTHON = ("py", "python", "python3")


def parse_plan(text: str) -> Plan:
    """Read a model's reply as a plan: one JSON value, or one numbered or bulleted list.

    Tool names and references are not checked here.

    Raises:
        PlanError: The reply holds no plan or may hold several, is broken or cut off, or is over
            1 MB or 100 levels deep.
    """
    return read_reply(text)


def read_reply(reply: str, *, first_id: int = 1, asked_for_list: bool = False) -> Plan:
    """`parse_plan`, for a planner that knows where its ids start and what it asked for.

    Raises:
        CutOffError: The reply stops inside the plan, or inside its reasoning.
        ProseError: It has neither JSON nor a list that is given as a plan.
        PlanError: It cannot be read for certain.
    """
    prose, spans = split_json(reply)
    lists = _lists_in(prose)
    if spans and not lists:
        return plan_from(_json_plan(prose, spans), first_id)
    if not lists:
        raise ProseError(_NO_PLAN if prose else "The reply is empty.")
    if (yaml := YAML_START.search(prose)) and not yaml["may_be_list"]:
        raise PlanError(f"The reply is YAML. {_ONE_PLAN}")
    if len(lists) > 1:
        second = lists[1].first.text[:80]
        raise PlanError(f"The reply holds several lists; one starts at {second!r}. {_ONE_PLAN}")
    [found] = lists
    texts = _with_json([item.text for item in found.items], spans)
    if not _is_given_as_plan(found, first_id, asked_for_list or END_OF_PLAN in prose):
        raise ProseError(_NO_PLAN)
    refuse_thinking("\n".join(found.before))
    if not texts[-1] or (not any(found.after) and _UNFINISHED.search(prose[-20:])):
        raise CutOffError("The reply was cut off in its last step.")
    if not _is_in_order(found, first_id):
        raise PlanError(f"The steps are not numbered in order, one to a line. {_ONE_PLAN}")
    return plan_from(texts, first_id if (start := found.numbers()[0]) is None else start)


def is_json_plan(reply: str) -> bool:
    """Whether a reply has closed a plan in JSON, so that it is whole however it ended."""
    try:
        prose, spans = split_json(reply)
        return not _lists_in(prose) and isinstance(_json_plan(prose, spans), dict)
    except PlanError:
        return False


def _json_plan(prose: str, spans: list[JsonSpan]) -> Any:
    """Among other words, JSON may be a quotation unless it calls itself a plan."""
    value = only_value(prose, spans)
    if re.search(r"\w", _FENCE_OR_TAG.sub("", prose)) and not _STEPS_KEY.search(spans[0].source):
        raise PlanError(f"The reply has JSON among other text, but no plan. {_ONE_PLAN}")
    return value


def _lists_in(prose: str) -> list[TextList]:
    """The lists, less any under a heading that says only "Notes"."""
    body = _CLOSING_MARK.sub("", prose.partition(END_OF_PLAN)[0])
    lists = find_lists(_TITLE_BEFORE_1.sub("\\g<0>\n", body))
    return [found for found in lists if not _NAMES_NOTES.fullmatch(found.title)]


def _with_json(texts: list[str], spans: list[JsonSpan]) -> list[str]:
    """A list's steps, with the JSON that they quote put back. Any other JSON is a rival plan."""
    for span in spans:
        if isinstance(span.error, CutOffError):
            raise span.error
    may_be_plan = any(_STEPS_KEY.search(s.source) or _ANSWER_KEY.search(s.source) for s in spans)
    # JSON that is never closed has taken in the steps after it.
    may_hide_steps = any(span.error and find_lists(span.source) for span in spans)
    if may_be_plan or may_hide_steps or "".join(texts).count(PLACE) != len(spans):
        raise PlanError(f"The reply holds both a list and JSON. {_ONE_PLAN}")
    sources = (span.source for span in spans)
    return [re.sub(PLACE, lambda _: next(sources), text) for text in texts]


def _is_given_as_plan(found: TextList, first_id: int, is_expected: bool) -> bool:
    """Refusals, questions and answers have lists too. So words before one must call it a plan."""
    number, style = found.first.number, found.first.style
    if len(found.items) == 1 and (style == "ordinal" or number not in (None, 1, first_id)):
        return False  # "First, thank you.", or "1969. That was the year."
    lead_in = _FENCE_OR_TAG.sub("", "".join(found.before)).strip()
    is_named = style in ("step", "第") or bool(_NAMES_PLAN.search(lead_in))
    return is_named or not lead_in or (is_expected and number is not None)


def _is_in_order(found: TextList, first_id: int) -> bool:
    """Otherwise a step may be hidden in another, or in the words before the list."""
    if len(found.items) == 1:
        return not _SECOND_STEP.search(found.items[0].text)
    numbers = found.numbers()
    if (start := numbers[0]) is None:
        return True
    is_from_start = start in (0, 1, first_id) or not any(found.before)
    return is_from_start and numbers == list(range(start, start + len(numbers)))


def program_in(reply: str) -> str | None:
    """The reply's one code block, or else all of it. `None` if it is a plan in JSON.

    Raises:
        PlanError: It is empty, or holds several programs.
    """
    text = without_thinking(reply, _is_in_program)
    blocks = _blocks_in(text)
    programs = {textwrap.dedent(block["code"]).rstrip() for block in blocks}
    if len(programs) > 1:
        raise PlanError("The reply has several code blocks. Write the program as one.")
    if blocks:
        refuse_thinking(text[: blocks[0].start()])
    if not (program := programs.pop() if programs else text).strip():
        raise PlanError("The reply is empty.")
    return None if _JSON_PLAN.match(program) else program


def _blocks_in(text: str) -> list[re.Match[str]]:
    before = re.split("```|<code>", text, maxsplit=1)[0]
    if before.count('"""') % 2 or before.count("'''") % 2:
        return []  # the fence is in a long string of a bare program
    return list(filter(_may_be_plan, _BLOCK.finditer(text)))


def _may_be_plan(block: re.Match[str]) -> bool:
    """A block with no label that neither calls nor assigns is a quotation."""
    language, code = (block["language"] or "").strip().lower(), block["code"]
    if language in _PYTHON or _JSON_PLAN.match(code):
        return True
    return not language and bool(_CALLS_OR_ASSIGNS.search(code))


def _is_in_program(text: str, position: int) -> bool:
    around = (b["code"] for b in _blocks_in(text) if b.start() <= position < b.end())
    try:
        shared_tree(textwrap.dedent(next(around, text)))
    except PlanError:
        return False
    return True
