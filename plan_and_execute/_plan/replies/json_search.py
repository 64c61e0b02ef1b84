"""Finding JSON among a reply's prose, fences and reasoning."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import (
    CutOffError,
    LimitError,
    check_size,
    plain_lines,
    unfenced,
)
from plan_and_execute._plan.replies.prose import ANNOUNCES_CORRECTION
from plan_and_execute._plan.replies.reasoning import split_thinking
from plan_and_execute._plan.replies.repair import STRICT, JsonSpan, read_value

# A failed attempt costs time in proportion to the whole text, so their number is bounded.
_MAX_VALUES = 1000
_MAX_QUOTINGS = 3
_STARTS = r"""["'“”‘＂「]|//|/\*|\#\s|\\[n"]|\Z"""
_OPENING = re.compile(
    rf"""(?<!\$)[{{｛]{{1,2}}(?!"\w++"\ \w)(?=\s*+(?:{_STARTS}|\w++\s*+(?:[:：]|\Z)))
      | [\[［](?=\s*+(?:{_STARTS}|[{{\[｛]))
      | \{{(?=\{{{{100}})
      | ^(?:\{{(?=\s*+\}})|\[(?=\s*+(?:true|false|null)\b|[-+\d\s.,eE]*+(?:\][ \t]*+$|\Z)))
      | \[(?=-?[\d.]++,[-+\d\s.,eE]*+(?:\]|\Z))""",
    re.VERBOSE | re.MULTILINE,
)
_ESCAPED_JSON = re.compile(r'[{\[]++(?:\s|\\n)*\\"')


def visible_text(reply: str) -> str:
    """What the model meant to be read.

    Raises:
        PlanError: The reply is too large, or (`CutOffError`) ended during reasoning.
    """
    check_size(reply)
    text, is_unfinished = split_thinking(plain_lines(reply))
    if is_unfinished:
        raise CutOffError("The reply was cut off while the model was still thinking.")
    return text


def lone_scalar(text: str) -> JsonSpan | None:
    """The string, number, boolean or null that is the whole text, if one is."""
    if text.startswith(("{", "[")):
        return None
    try:
        return JsonSpan(0, len(text), STRICT.decode(text))
    except ValueError:
        return None


def unquoted(text: str) -> str:
    """A reply that was written as a JSON string, with its escapes undone; any other as it is."""
    for _ in range(_MAX_QUOTINGS):
        body = unfenced(text)
        whole = lone_scalar(f'"{body}"' if _ESCAPED_JSON.match(body) else body)
        if whole is None or not isinstance(whole.value, str):
            break
        text = visible_text(whole.value)
    return text


def json_values(text: str) -> Iterator[JsonSpan]:
    """Each outermost object or array in the text, in order, broken ones included."""
    position = 0
    for _ in range(_MAX_VALUES + 1):
        opening = _OPENING.search(text, position)
        if opening is None:
            return
        found = read_value(text, opening.start())
        position = found.end
        yield found
    raise LimitError(f"The reply holds more than {_MAX_VALUES} separate JSON values.")


def read_json(text: str) -> Any:
    """The JSON value in a reply, past fences, prose, reasoning and small slips.

    Of several, one that opens a line beats one within a sentence, an object beats an array,
    and the last beats earlier ones. A later one that is announced as a correction replaces it.

    Raises:
        PlanError: There is none, it is broken, or (`CutOffError`) it is cut off.
    """
    text = visible_text(text)
    values = [scalar] if (scalar := lone_scalar(unfenced(text))) else list(json_values(text))
    if not values:
        raise PlanError("The reply holds no JSON.")

    def rank(found: JsonSpan) -> tuple[bool, ...]:
        opens_line = not line_before(text, found.start).strip()
        return isinstance(found.error, CutOffError), opens_line, text[found.start] in "{｛"

    best = max(reversed(values), key=rank)
    for earlier, later in pairwise(values):
        is_rival = later.start > best.start and text[later.start] == text[best.start]
        if is_rival and ANNOUNCES_CORRECTION.search(text, earlier.end, later.start):
            best = later
    if best.error:
        raise best.error
    return best.value


def line_before(text: str, position: int) -> str:
    """The line up to `position`, or the end of it if it is very long."""
    return text[max(position - 500, 0) : position].rpartition("\n")[2]
