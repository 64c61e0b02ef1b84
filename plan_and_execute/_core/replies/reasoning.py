"""Taking a model's reasoning out of its reply."""

import re

_NAME = r"(?:\w{1,12}:)?(?:think|thinking|thoughts?|reasoning|reflection|scratchpad)"
OPENING = re.compile(
    rf"<{_NAME}(?: \w+=[^<>\n]{{0,80}})? ?>|\[THINK\]|◁think▷|<\|begin_of_thought\|>"
    r"|<\|channel\|>analysis",
    re.IGNORECASE,
)
CLOSING = re.compile(
    rf"</{_NAME} ?>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)
_OPEN_STRING = r"""\s*+(?:"(?>(?:[^"\\\n]++|\\.)*)|'(?>(?:[^'\\\n]++|\\.)*))"""
# Whole strings, a string that is cut off, and inline code are matched to step over tags in them.
_TAG = re.compile(
    rf"""[:：,，\[{{]{_OPEN_STRING}["'](?=\s*+[:：,，\]}}]|\ *+(?:\n|\Z))"""
    rf"""|(?:(?<=["'])[:,]|\[){_OPEN_STRING}\\?\Z"""
    r"|`[<\[][^`\n]{1,60}`"
    rf"|(?P<opening>{OPENING.pattern})|(?P<closing>{CLOSING.pattern})",
    re.IGNORECASE,
)
_THINKING_FENCE = re.compile(rf"^ {{0,3}}(?P<ticks>`{{3,}}+) ?{_NAME}[ \t\r]*+$", re.I | re.M)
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
        depth = 1
        for fence in _FENCE.finditer(text, opening.end()):
            if len(fence["ticks"]) >= len(opening["ticks"]):
                depth += 1 if fence["label"] else -1
            if depth == 0:
                start = fence.end()
                break
        else:
            return "".join(kept).strip(), True
    return "".join([*kept, text[start:]]).strip(), False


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


_THINK_END = re.compile(r"(?:</|\[/|◁/)(?:\w{1,12}:)?think(?:ing)? ?[>\]▷]", re.IGNORECASE)


def _is_mentioned(tag: re.Match[str], start: int) -> bool:
    """Whether a step is talking about the tag."""
    line = tag.string[max(start, tag.start() - 300) : tag.start()].rpartition("\n")[2]
    around = f"{line[-2:]}\0{tag.string[tag.end() : tag.end() + 2]}"
    return bool(_BETWEEN_WORDS.search(around) and _IN_A_STEP.match(line))
