"""Taking a model's reasoning out of its reply. Every tag that marks reasoning is listed here.

A plan is read with all reasoning dropped, wherever it stands (`split_thinking`). An answer loses
only the reasoning that leads it (`split_leading_thinking`), since further in a tag may be data.
"""

import re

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

_OPEN_STRING = r"""\s*+(?:"(?>(?:[^"\\\n]++|\\.)*)|'(?>(?:[^'\\\n]++|\\.)*))"""
# Whole strings, a string that is cut off, and inline code are matched to step over tags in them.
_TAG = re.compile(
    rf"""[:：,，\[{{]{_OPEN_STRING}["'](?=\s*+[:：,，\]}}]|\ *+(?:\n|\Z))"""
    rf"""|(?:(?<=["'])[:,]|\[){_OPEN_STRING}\\?\Z"""
    r"|`[<\[][^`\n]{1,60}`"
    rf"|(?P<opening>{OPENING.pattern})|(?P<closing>{CLOSING.pattern})",
    re.IGNORECASE,
)
_FENCE = re.compile(r"(?P<ticks>`{3,}+)(?P<label>\w*+)")
_IN_A_STEP = re.compile(r"""\s*+(?:[-*•]\s|\d+[.)、]|\w+: )|.*[:：]\s*+["']""")
_BETWEEN_WORDS = re.compile(r"\w \0 [a-z一-鿿]|[一-鿿]\0[一-鿿]|\"\0\"|'\0'|“\0”")


def without_thinking(text: str) -> str:
    """The reply with no reasoning in it. A block that never closes is dropped to the end."""
    return split_thinking(text)[0]


def split_thinking(text: str) -> tuple[str, bool]:
    """The reply with no reasoning in it, and whether it ended while still reasoning."""
    text, is_in_tag = _without_tags(text)
    text, is_in_fence = _without_fences(text)
    return text, is_in_tag or is_in_fence


def _without_fences(text: str) -> tuple[str, bool]:
    """Drop code blocks that are labelled as reasoning, with the blocks inside them."""
    kept: list[str] = []
    start = 0
    while opening := _THINKING_FENCE.search(text, start):
        kept.append(text[start : opening.start()])
        end = _fence_end(opening)
        if end is None:
            return "".join(kept).strip(), True
        start = end
    return "".join([*kept, text[start:]]).strip(), False


def _fence_end(opening: re.Match[str]) -> int | None:
    depth = 1
    for fence in _FENCE.finditer(opening.string, opening.end()):
        if len(fence["ticks"]) >= len(opening["ticks"]):
            depth += 1 if fence["label"] else -1
        if depth == 0:
            return fence.end()
    return None


def _without_tags(text: str) -> tuple[str, bool]:
    if not (OPENING.search(text) or CLOSING.search(text)):
        return text.strip(), False
    kept: list[str] = []
    start = position = 0
    while tag := _TAG.search(text, position):
        position = tag.end()
        if not tag.lastgroup or _is_mentioned(tag, start):
            continue
        if tag["closing"]:
            kept.clear()  # the chat template wrote the opening tag, so all so far was reasoning
        else:
            kept.append(text[start : tag.start()])
            closing = block_end(tag[0]).search(text, position)
            if closing is None:
                return "".join(kept).strip(), True
            position = closing.end()
        start = position
    return "".join([*kept, text[start:]]).strip(), False


def block_end(opening: str) -> re.Pattern[str]:
    """What closes a block. Inside `<think>`, a `<reflection>` may open and close."""
    return _THINK_END if "think" in opening.lower() else CLOSING


def _is_mentioned(tag: re.Match[str], start: int) -> bool:
    """Whether a step is talking about the tag."""
    line = tag.string[max(start, tag.start() - 300) : tag.start()].rpartition("\n")[2]
    around = f"{line[-2:]}\0{tag.string[tag.end() : tag.end() + 2]}"
    return bool(_BETWEEN_WORDS.search(around) and _IN_A_STEP.match(line))


def split_leading_thinking(text: str) -> tuple[str, bool]:
    """The reply after the reasoning that leads it, and whether it ended while still reasoning."""
    text = text.lstrip()
    while opening := BLOCK_START.match(text):
        end = end_of_block(opening)
        if end is None:
            return "", True
        text = text[end:].lstrip()
    # Some chat templates open the block themselves.
    unopened = _UNOPENED_END.search(text)
    if unopened and not OPENING.search(text, 0, unopened.start()):
        text = text[unopened.end() :].lstrip()
    return text, False


def end_of_block(opening: re.Match[str]) -> int | None:
    """Where the reasoning ends that a match of `BLOCK_START` opens; `None` if it never does."""
    if opening["ticks"]:
        return _fence_end(opening)
    closing = block_end(opening[0])
    if closing is CLOSING and (name := re.match(r"<([\w:]++)", opening[0])):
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
