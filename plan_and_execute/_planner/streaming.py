"""Steps picked out of a reply while it is still arriving.

This only ever gets work started early: the whole reply is read again at the end. So it accepts
nothing but well-formed JSON in the expected place, and at anything else falls silent for good.
"""

import json
import re
from contextlib import suppress

from plan_and_execute._plan.files.text_files import check_depth
from plan_and_execute._plan.replies.json_values import read_json
from plan_and_execute._plan.replies.reasoning import split_leading_thinking
from plan_and_execute._plan.step import Step
from plan_and_execute._planner.plan_reply import StepReader

_MAX_HEAD = 2000
_MAX_UNREAD = 32_000
"""Each closing brace has what is unread tried again, so a longer step or reasoning ends it."""
_HEAD = re.compile(
    r"""(?: (?:[^\n{\[<`]{0,120}[:：]\s*+)? ```(?i:json)?\s*+ )?
        (?: \{\s*+ (?:"(?!steps")\w++"\s*+:\s*+(?:"(?:[^"\\]++|\\.)*"|\d++)\s*+,\s*+)*
            "steps"\s*+:\s*+ )? \[""",
    re.VERBOSE,
)
_DECODER = json.JSONDecoder(strict=False)


class StepStream:
    """Turns the chunks of one reply into steps, numbered as `read_reply` will number them."""

    def __init__(self, first_id: int = 1) -> None:
        self._reader = StepReader(first_id)
        self._unread, self._has_begun = "", False

    def feed(self, chunk: str) -> list[Step]:
        """The steps whose closing brace is in this chunk. Never raises."""
        if len(self._unread) <= _MAX_UNREAD:
            self._unread += chunk
        if "}" not in chunk or len(self._unread) > _MAX_UNREAD:
            return []
        if not self._has_begun:
            text, _ = split_leading_thinking(self._unread.lstrip("\ufeff"))
            if not (head := _HEAD.match(text, 0, _MAX_HEAD)):
                return []
            self._unread, self._has_begun = text[head.end() :], True
        steps = []
        with suppress(ValueError, RecursionError):  # an unfinished or odd step stays unread
            while (text := self._unread.lstrip(", \t\r\n")).startswith("{"):
                _, end = _DECODER.raw_decode(text)
                check_depth([[written := read_json(text[:end])]])
                steps.append(self._reader.read(written))
                self._unread = text[end:]
        return steps
