"""Steps picked out of a reply while it is still arriving.

This only ever gets work started early: the whole reply is read again at the end. So it accepts
nothing but well-formed JSON in the expected place, and at anything else falls silent for good.
"""

import re
from collections.abc import Callable

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import MAX_BYTES, MAX_DEPTH, check_depth
from plan_and_execute._plan.replies.json_values import read_json
from plan_and_execute._plan.replies.reasoning import CLOSING, MAX_TAG_CHARS, OPENING, block_end
from plan_and_execute._plan.step import Step
from plan_and_execute._planner.plan_reply import StepReader

_MAX_HEAD = 2000
_HEAD = re.compile(
    r"""(?: (?:[^\n{\[<`]{0,120}[:：]\s*+)? ```(?i:json)?\s*+ )?
        (?: \{\s*+ (?:"(?!steps")\w++"\s*+:\s*+(?:"(?:[^"\\]++|\\.)*"|\d++)\s*+,\s*+)*
            "steps"\s*+:\s*+ )? \[""",
    re.VERBOSE,
)
_NEXT_STEP = re.compile(r"[^\s,]")
_IN_STEP = re.compile(r'["{}]')
_IN_STRING = re.compile(r'["\\]')


class StepStream:
    """Turns the chunks of one reply into steps, numbered as `read_reply` will number them."""

    def __init__(self, first_id: int = 1) -> None:
        self._reader = StepReader(first_id)
        # Each state reads the text from a position, and returns how far it got.
        self._state: Callable[[str, int], int] | None = self._before_plan
        self._received = 0
        self._held = ""
        self._thinking_end = CLOSING
        self._pieces: list[str] = []
        self._depth = 0
        self._ready: list[Step] = []

    def feed(self, chunk: str) -> list[Step]:
        """The steps whose closing brace is in this chunk. Never raises."""
        self._received += len(chunk)
        if self._received > MAX_BYTES:
            self._state = None
        text, self._held = self._held + chunk, ""
        position = 0
        while self._state and position < len(text):
            position = self._state(text, position)
        ready, self._ready = self._ready, []
        return ready

    def _before_plan(self, text: str, position: int) -> int:
        if text[position].isspace() or text[position] == "\ufeff":
            return position + 1
        if tag := OPENING.match(text, position):
            self._thinking_end = block_end(tag[0])
            self._state = self._in_thinking
            return tag.end()
        if head := _HEAD.match(text, position, position + _MAX_HEAD):
            self._state = self._between_steps
            return head.end()
        if len(text) - position > _MAX_HEAD:
            self._state = None
        else:
            self._held = text[position:]
        return len(text)

    def _in_thinking(self, text: str, position: int) -> int:
        if tag := self._thinking_end.search(text, position):
            self._state = self._before_plan
            return tag.end()
        self._held = text[max(position, len(text) - MAX_TAG_CHARS) :]
        return len(text)

    def _between_steps(self, text: str, position: int) -> int:
        mark = _NEXT_STEP.search(text, position)
        if mark is None:
            return len(text)
        self._state = self._in_step if mark[0] == "{" else None
        return mark.start()

    def _in_step(self, text: str, position: int) -> int:
        mark, end = self._keep_through(_IN_STEP, text, position)
        if mark == '"':
            self._state = self._in_string
        elif mark:
            self._depth += 1 if mark == "{" else -1
            if self._depth == 0:
                self._state = self._between_steps if self._finish_step() else None
            elif self._depth > MAX_DEPTH:
                self._state = None
        return end

    def _in_string(self, text: str, position: int) -> int:
        mark, end = self._keep_through(_IN_STRING, text, position)
        if mark:
            self._state = self._in_step if mark == '"' else self._after_backslash
        return end

    def _after_backslash(self, text: str, position: int) -> int:
        self._pieces.append(text[position])
        self._state = self._in_string
        return position + 1

    def _keep_through(self, marks: re.Pattern[str], text: str, position: int) -> tuple[str, int]:
        mark = marks.search(text, position)
        end = mark.end() if mark else len(text)
        self._pieces.append(text[position:end])
        return mark[0] if mark else "", end

    def _finish_step(self) -> bool:
        """Hand over the step that has just closed, or say that it is odd."""
        written, self._pieces = "".join(self._pieces), []
        try:
            check_depth([[draft := read_json(written)]])
            self._ready.append(self._reader.read(draft))
        except PlanError:
            return False
        return True
