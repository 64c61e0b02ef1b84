"""Unquoted values. Only what cannot be mistaken gets a type, so `NO` and `007` stay text."""

import math
import re
from typing import Any

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.formats.decoding import LimitError, read_jsonc
from plan_and_execute._core.text import WrittenFloat

_WORDS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,3999}")
_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]*+)(?=[.eE])(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")


def read_scalar(text: str) -> Any:
    """A value as someone typed it: a plain scalar, or a JSON list, object or string.

    Raises:
        PlanError: It is nested too deep.
    """
    if not text.lstrip().startswith(("[", "{", '"')):
        return plain_scalar(text)
    try:
        return read_jsonc(text, number=plain_scalar)
    except LimitError:
        raise
    except PlanError:
        return text


def plain_scalar(text: str) -> Any:
    """`true`, `false`, `null` or a number as JSON writes it; anything else is the text itself."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
        return number if repr(number) == text else WrittenFloat(text)
    return text
