"""Files as text, however an editor saved them, within the limits that all our input shares."""

import codecs
import json
import os
import re
from collections.abc import Callable
from typing import Any

from plan_and_execute._core.errors import PlanError

MAX_BYTES = 2**20
MAX_DEPTH = 100
TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."

MakeMapping = Callable[[list[tuple[str, Any]]], dict[str, Any]]

_STRING = r'"(?>(?:[^"\\\n]++|\\.)*)"?'
_COMMENT = re.compile(rf"{_STRING}|(?://|#)[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{,]\s*+,|,(?=\s*+[\]}}])", re.DOTALL)
_FENCED = re.compile(r"```[\w-]*+[ \t]*+\n(.*)```\s*+", re.DOTALL)


class LimitError(PlanError):
    """The input is too large or too deep, so no other way of reading it is tried."""


class CutOffError(PlanError):
    """The text stops before its end, as a reply does at the model's token limit."""


def read_text(path: str | os.PathLike[str]) -> str:
    """A UTF-8, UTF-16 or UTF-32 file, with no BOM and with `\\n` line endings.

    Raises:
        PlanError: It cannot be read, is in another encoding, or is over 1 MB.
    """
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise PlanError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from error
    if len(data) > MAX_BYTES:
        raise LimitError(f"{name} is over the limit of 1 MB.")
    try:
        text = codecs.decode(data, json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    else:
        return plain_lines(text)
    # Raised out here, as the decoder's error holds the file's bytes, and those may be keys.
    raise PlanError(f"{name}, line {line}, is not UTF-8 or UTF-16 text. Save the file as UTF-8.")


def plain_lines(text: str) -> str:
    """The text with no BOM and with `\\n` line endings."""
    return re.sub(r"\r\r?\n|\r", "\n", text.lstrip("\ufeff"))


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


def check_size(text: str) -> None:
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise LimitError("It is over the limit of 1 MB.")


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return
        level = [
            each for item in nested for each in (item.values() if isinstance(item, dict) else item)
        ]
    raise LimitError(TOO_DEEP)


def unfenced(text: str) -> str:
    """The inside of a reply that is one code block; any other as it is."""
    match = _FENCED.fullmatch(text)
    return match[1].rstrip() if match else text
