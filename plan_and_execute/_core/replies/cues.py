"""What the words around a plan say about it, in English and Chinese."""

import re

from plan_and_execute._core.formats.lists import ASKS_FOR_A_TASK

ANNOUNCES_EXAMPLE = re.compile(
    r"\b(?:example|e\.g|schema|template|draft|asked for|the format|this format|format is|format:)"
    r"|例如|示例|格式[是为如：]|草稿",
    re.IGNORECASE,
)
ANNOUNCES_CORRECTION = re.compile(
    r"\b(?:wait|actually)[,.!:—]|\b(?:oops|correct(?:ed|ion)|revised)\b"
    r"|\b(?:final|updated|better) (?:plan|version)\b|here(?: is|'s) (?:the|my) plan"
    r"|修正|更正|不对|最终计划",
    re.IGNORECASE,
)
NAMES_PLAN = re.compile(r"\b(?:plan|steps)\b|计划|步骤", re.IGNORECASE)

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


def declines(lead_in: str, *, is_numbered: bool) -> bool:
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


def offers_services(title: str, last_line: str) -> bool:
    """Whether a list says what the model can do in general, as it does when it is greeted."""
    return bool(
        _LISTS_TOPICS.search(title) or (_OFFERS.search(title) and ASKS_FOR_A_TASK.match(last_line))
    )
