"""Taking a model's reasoning out of its reply. Every tag that marks reasoning is listed here.

Only the reasoning that leads a reply is dropped, since further in a tag may be data.
"""

import re
from collections.abc import Callable

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import CutOffError, check_size, plain_lines

_NAMES = ("think", "thinking", "thought", "thoughts", "reasoning", "reflection", "scratchpad")
"""Each is a tag, as in `<think>` or `<seed:think>`, or the label of a code block."""
_OTHER_TAGS = {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}

_NAME = rf"(?:\w{{1,12}}:)?(?:{'|'.join(_NAMES)})"
OPENING = re.compile(
    "|".join([rf"<{_NAME}(?: \w+=[^<>\n]{{0,80}})? ?>", *map(re.escape, _OTHER_TAGS)]), re.I
)
CLOSING = re.compile("|".join([rf"</{_NAME} ?>", *map(re.escape, _OTHER_TAGS.values())]), re.I)
_THINK_END = re.compile(r"(?:</|\[/|◁/)(?:\w{1,12}:)?think(?:ing)? ?[>\]▷]", re.IGNORECASE)
_THINKING_FENCE = re.compile(rf"^ {{0,3}}(?P<ticks>`{{3,}}+) ?{_NAME}[ \t\r]*+$", re.I | re.M)
BLOCK_START = re.compile(f"{OPENING.pattern}|{_THINKING_FENCE.pattern}", re.I | re.M)
_UNOPENED_END = re.compile(rf"(?:{CLOSING.pattern})[ \t]*+\r?\n", re.IGNORECASE)
# An opening tag or fence of which more is still to arrive.
_HALF_OPENING = re.compile(
    rf"<(?:[a-z][\w:]{{0,24}}|{_NAME} [^<>\n]{{0,120}})|`{{1,2}}|`{{3,}}+ ?[\w:]{{0,24}}", re.I
)
_ANY_END = re.compile(f"{CLOSING.pattern}|{_THINK_END.pattern}|```", re.IGNORECASE)
MAX_TAG_CHARS = 40

_FENCE = re.compile(r"(?P<ticks>`{3,}+)(?P<label>\w*+)")
# A tag in quotes, or after a word and a space, is being talked about.
_MEANT_END = re.compile(rf"""(?<![`"'“])(?<!\w )(?:{CLOSING.pattern})""", re.IGNORECASE)


def without_thinking(reply: str, is_data: Callable[[str, int], bool] = lambda *_: False) -> str:
    """A reply that is to be read as data, after the reasoning that leads it.

    Some chat templates open the block themselves, so a closing tag alone ends reasoning too,
    unless `is_data` says that its position in the text is inside a value or a program.

    Raises:
        PlanError: The reply is too large, or (`CutOffError`) ended during reasoning.
    """
    check_size(reply)
    text = _after_blocks(plain_lines(reply))
    if text is None:
        raise CutOffError("The reply was cut off while the model was still thinking.")
    end = _MEANT_END.search(text := text.rstrip())
    if end and not OPENING.search(text, 0, end.start()) and not is_data(text, end.start()):
        return text[end.end() :].lstrip()
    return text


def refuse_thinking(prose: str) -> None:
    """Raise `PlanError` if the words around data have a tag, so that the data may be a draft."""
    if BLOCK_START.search(prose) or CLOSING.search(prose):
        raise PlanError("The reply is mixed with reasoning. Finish thinking before you reply.")


def split_leading_thinking(reply: str) -> tuple[str, bool]:
    """An answer after the reasoning that leads it, and whether it ended while still reasoning."""
    if (text := _after_blocks(reply)) is None:
        return "", True
    unopened = _UNOPENED_END.search(text)
    if unopened and not OPENING.search(text, 0, unopened.start()):
        text = text[unopened.end() :].lstrip()
    return text, False


def _after_blocks(text: str) -> str | None:
    """The text after its leading blocks of reasoning; `None` if one of them never ends."""
    text, position = text.lstrip(), 0
    while opening := BLOCK_START.search(text, position):
        if text[position : opening.start()].strip():
            break
        if (end := end_of_block(opening)) is None:
            return None
        position = end
    return text[position:].lstrip()


def _fence_end(opening: re.Match[str]) -> int | None:
    depth = 1
    for fence in _FENCE.finditer(opening.string, opening.end()):
        if len(fence["ticks"]) >= len(opening["ticks"]):
            depth += 1 if fence["label"] else -1
        if depth == 0:
            return fence.end()
    return None


def end_of_block(opening: re.Match[str]) -> int | None:
    """Where the reasoning ends that a match of `BLOCK_START` opens; `None` if it never does."""
    if opening["ticks"]:
        return _fence_end(opening)
    closing = CLOSING
    if "think" in opening[0].lower():  # inside `<think>`, a `<reflection>` may open and close
        closing = _THINK_END
    elif name := re.match(r"<([\w:]++)", opening[0]):
        closing = re.compile(f"</{name[1]} ?>", re.IGNORECASE)  # other tags may be nested in it
    found = closing.search(opening.string, opening.end())
    return found.end() if found else None


class LeadingThinkingFilter:
    """Drops leading reasoning and white space from a reply that arrives in pieces.

    Reasoning with no opening tag cannot be told in time, and is let through.
    """

    def __init__(self) -> None:
        self._held = ""
        self._is_thinking = False
        self._has_begun = False

    def feed(self, piece: str) -> str:
        """The text that this piece shows to be part of the answer."""
        if self._has_begun:
            return piece
        self._held += piece
        tail = self._held[-len(piece) - MAX_TAG_CHARS :]
        if self._is_thinking and not _ANY_END.search(tail):
            return ""  # so that long reasoning is not searched again for every word
        text, self._is_thinking = split_leading_thinking(self._held)
        # "```think" opens a block only if the line ends there.
        self._is_thinking &= not _HALF_OPENING.fullmatch(tail.rpartition("\n")[2])
        if not text or _may_become_opening(text):
            return ""
        self._has_begun = True
        return text


def _may_become_opening(text: str) -> bool:
    begins_a_tag = any(tag.lower().startswith(text.lower()) for tag in _OTHER_TAGS)
    return begins_a_tag or bool(_HALF_OPENING.fullmatch(text))
