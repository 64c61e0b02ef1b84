"""References in other notations than ours, which would reach a tool or the user as plain text."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from plan_and_execute._core.references import map_strings
from plan_and_execute._core.step import Step

_STEP = r"(?:step|task|result|output)[ _-]?\d+"
_RESULT = r"(?:(?:prev(?:ious)?|last|step)[ _]?)?(?:result|output|answer)|prev(?:ious)?(?:_step)?"
_PATH = r"(?:[._\[][\w.\[\]'\"]{0,80})?"
_ANYWHERE = re.compile(
    rf"""(?<!\$)\{{\{{?\ ?{_STEP}{_PATH}\ ?\}}\}}? | \${_STEP}{_PATH}
       | <[\w\ ]{{0,40}}(?<![a-z])step[ _]?\d+[\w\ .']{{0,40}}>
       | (?<!\\)\$\{{(?:{_RESULT}){_PATH}\}}""",
    re.VERBOSE | re.IGNORECASE,
)
# These may well be text, so they count only where they name an earlier step.
_BY_NUMBER = re.compile(
    rf"(?<![\w$\\}}\])^{{])(?:\#E|\{{\{{?\ ?(?=\d+{_PATH}\ ?\}}))(\d{{1,9}})\b"
    rf"{_PATH}(?:\ ?\}}\}}?)?"
)
_WHOLE = re.compile(rf"\{{\{{?\ ?(?:{_RESULT}){_PATH}\ ?\}}\}}?", re.IGNORECASE)
_ITEM = re.compile(r"(?<![${])\{\{?\ ?item(?:[.\[][^{}]{0,80})?\ ?\}\}?|\$item\b")


def in_step(step: Step, earlier: Collection[int], told: str) -> Iterator[str]:
    """A problem for each placeholder in a tool step. What the planner was `told` is only text."""
    for text in _texts(step.args if step.tool else None):
        found = _ANYWHERE.findall(text) if earlier else []
        if step.for_each is not None:
            found += _ITEM.findall(text)
        numbered = _BY_NUMBER.fullmatch(text.strip())
        if (numbered and int(numbered[1]) in earlier) or (earlier and _WHOLE.fullmatch(text)):
            found.append(text.strip())
        yield from _problems(f"Step {step.id}", found, told)


def in_answer(answer: str | None, steps: Collection[int], told: str) -> Iterator[str]:
    """The same for the answer."""
    if answer and steps:
        numbered = [found[0] for found in _BY_NUMBER.finditer(answer) if int(found[1]) in steps]
        whole = [answer] if _WHOLE.fullmatch(answer) else []
        yield from _problems("The answer", [*_ANYWHERE.findall(answer), *numbered, *whole], told)


def _problems(where: str, placeholders: list[str], told: str) -> Iterator[str]:
    for written in dict.fromkeys(placeholders):
        if written.rstrip(".") not in told:
            yield (
                f"{where}: {written} is not a reference, and would stay as text. "
                "Write ${1}, ${1.field} or ${item}."
            )


def _texts(value: Any) -> list[str]:
    found: list[str] = []
    map_strings(value, found.append)
    return found
