"""JSON as people write it, and unquoted values.

Only what cannot be mistaken gets a type, so `NO` and `007` stay text.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.formats.files import TOO_DEEP, LimitError, check_depth
from plan_and_execute._core.text import WrittenFloat, to_text

_WORDS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,3999}")
_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]*+)(?=[.eE])(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")

_STRING = r'"(?>(?:[^"\\\n]++|\\.)*)"?'
_COMMENT = re.compile(rf"{_STRING}|(?://|#)[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{,]\s*+,|,(?=\s*+[\]}}])", re.DOTALL)

MakeMapping = Callable[[list[tuple[str, Any]]], dict[str, Any]]


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise PlanError(f"The key {key[:80]!r} is written twice. Remove one.")
        mapping[key] = value
    return mapping


def read_jsonc(
    text: str, *, number: Callable[[str], Any] = float, mapping: MakeMapping = unique_keys
) -> Any:
    """Strict JSON, but for comments and trailing commas. `number` makes the non-integers.

    Raises:
        PlanError: It is not that, or an object holds a key twice. No value is quoted.
    """
    bare = _COMMENT.sub(_blank_comment, text.lstrip("\ufeff"))
    bare = _TRAILING_COMMA.sub(lambda match: " " if match[0] == "," else match[0], bare)
    try:
        value = json.loads(
            bare, parse_float=number, parse_constant=number, object_pairs_hook=mapping
        )
    except PlanError:
        raise
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}."
        if not bare[error.pos :].strip():
            problem += " It ends too early: is it cut off?"
    except ValueError:
        problem = "A number has too many digits."
    else:
        check_depth(value)
        return value
    raise PlanError(f"Not valid JSON. {problem}")


def _blank_comment(match: re.Match[str]) -> str:
    """Spaces in a comment's place, so that an error's line and column stay right."""
    found = match[0]
    is_unclosed = found.startswith("/*") and not found.endswith("*/", 2)
    return found if found[0] == '"' or is_unclosed else re.sub(r"[^\n]", " ", found)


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


def write_json(value: Any, indent: str = "") -> str:
    """Indented JSON. `json.dumps` has no way to keep a number as it was typed."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        members = (f"{inner}{write_json(k)}: {write_json(v, inner)}" for k, v in value.items())
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        items = (inner + write_json(item, inner) for item in value)
        return "[\n" + ",\n".join(items) + f"\n{indent}]"
    if isinstance(value, list):
        return "[" + ", ".join(map(write_json, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else to_text(value)
