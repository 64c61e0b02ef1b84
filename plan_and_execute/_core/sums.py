"""Putting a result into a sum, so that it counts as one value."""

import re
from fractions import Fraction
from typing import Any

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.text import excerpt, whole_text
from plan_and_execute._core.tool_spec import ToolSpec

_CALCULATES = re.compile(r"calc|math|arithmetic|计算|^eval", re.IGNORECASE)
_POWER_FOLLOWS = re.compile(r"\s*(\*\*|[\^!⁰¹²³⁴-⁹⁻])")
_NEGATIVE = re.compile(r"\s*-[\d.]")
_RANGE = re.compile(r"[\d%]\s*+(?:[-–—−~～至到]|to\b)\s*+[$€£¥]?\.?\d")
_OPERATION = re.compile(r"[\d)%]\s*+[-+*/×÷^⁄]\s*+[-\w(*.$]")
_GROUPED = re.compile(r"\s*+[-+]?[$€£¥]?\d{1,3}(?:,\d{3})+(?:\.\d+)?\s*+")
_MAX_CHARS = 200


def is_calculator(tool: ToolSpec) -> bool:
    """Whether its `expression` is a sum, and not a pattern, a query or a schedule."""
    return bool(_CALCULATES.search(f"{tool.name} {tool.description}"))


def as_operand(value: Any, written_as: str, after: str, *, is_in_sum: bool) -> str:
    """The value's text, for the place of the reference `written_as`, with `after` following it.

    Raises:
        PlanError: It is a range or a date, which a calculator would take for a subtraction.
    """
    text = whole_text(value)
    if is_in_sum and isinstance(value, str) and len(text) <= _MAX_CHARS:
        if _RANGE.search(text):
            raise PlanError(
                f"{written_as} is the text {excerpt(text, 80)!r}, which is not one number. "
                "Have a step take the number that is meant from it first."
            )
        if _OPERATION.search(text):
            return f"({text})"
        text = text.replace(",", "") if _GROUPED.fullmatch(text) else text  # or it is two arguments
    is_signed = _NEGATIVE.match(text) and _POWER_FOLLOWS.match(after)  # `-3**2` is not 9
    return f"({text})" if is_signed or isinstance(value, Fraction) else text
