r"""The JSON in a model's reply.

Only spellings with one meaning are forgiven: comments, trailing commas, single quotes, keys with no
quotes, line breaks in a string, and Python's `True`, `False` and `None`. They are respelled, and
`json` does the reading. A JSON5 library would turn `"\d"` into `"d"`, and let a key come twice.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.json_yaml import plain_scalar, unique_keys
from plan_and_execute._plan.files.text_files import (
    MAX_DEPTH,
    TOO_DEEP,
    CutOffError,
    LimitError,
    check_depth,
    unfenced,
)
from plan_and_execute._plan.replies.reasoning import refuse_thinking, without_thinking

PLACE = "\0"
"""Stands for each JSON value in a reply's prose."""

_DECODER = json.JSONDecoder(
    strict=False,
    parse_float=plain_scalar,
    parse_int=plain_scalar,
    parse_constant=str,
    object_pairs_hook=unique_keys,
)
# Prose has brackets too, as in "{name}" and "[1]", so what follows one must look like JSON.
_OPENING = re.compile(
    r"""(?<!\$)\{(?=\s*+(?:["'“{]|/[/*]|\w++\s*+[:：]|\w*+\Z))
      | \[(?=\s*+(?:["'“{\[]|/[/*]|\Z))
      | (?:^|(?<=:\ ))\[(?=(?:[-+\d\s.,eE]|true|false|null)*+(?:\]\ *+$|\Z))""",
    re.VERBOSE | re.MULTILINE,
)
_TOKEN = re.compile(
    r"""(?P<string> "(?:[^"\\]++|\\.)*+(?:"|\\?\Z) | '(?:[^'\\\n]++|\\.)*+(?:'|\\?\Z) )
      | (?P<comment> (?<!:)//[^\n]*+ | /\*.*?(?:\*/|\Z) )
      | (?P<key> \w++(?=\s*+:) )
      | [\w.+-]++ | \\?\S""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_OR_QUOTE = re.compile(r'\\.|"', re.DOTALL)
_RESPELLED = {"True": "true", "False": "false", "None": "null"}
_REQUOTED = {"\\'": "'", '"': '\\"'}
_GOES_ON = re.compile(rf"""{PLACE}\s*+(?:[\]}}]|,\s*+(?:["']|\Z))""")


class ProseError(PlanError):
    """The reply is only prose: it does not even try to give what was asked for."""


class JsonSpan(NamedTuple):
    """A JSON value as it was written, and its meaning or why it has none."""

    source: str
    value: Any = None
    error: PlanError | None = None


def read_json(reply: str) -> Any:
    """The one JSON value in a reply, past leading reasoning, fences and prose.

    Raises:
        PlanError: There is none or several, it is broken, or (`CutOffError`) it is cut off.
    """
    return only_value(*split_json(reply))


def split_json(reply: str) -> tuple[str, list[JsonSpan]]:
    """A reply's prose, and its outermost objects and arrays in order, broken ones included."""
    text = without_thinking(reply, _is_in_value)
    with suppress(ValueError, RecursionError):  # the usual reply, and the only way to give a scalar
        check_depth(value := _DECODER.decode(unfenced(text)))
        return PLACE, [JsonSpan(text, value)]
    prose, spans, position = [], [], 0
    for start, span in _spans_in(text):
        prose.append(text[position:start])
        spans.append(span)
        position = start + len(span.source)
    return PLACE.join(part.replace(PLACE, "") for part in [*prose, text[position:]]), spans


def only_value(prose: str, spans: list[JsonSpan]) -> Any:
    """The value that `split_json` found. One that is repeated exactly counts once."""
    if not spans:
        raise ProseError("The reply holds no JSON.")
    for span in spans:
        if span.error:
            raise span.error
    if _GOES_ON.search(prose):
        raise PlanError("The JSON is closed too early, and more of it follows. Check its brackets.")
    if any(span.value != spans[0].value for span in spans):
        raise PlanError(f"The reply holds {len(spans)} JSON values. Write only one.")
    refuse_thinking(prose)
    return spans[0].value


def span_at(text: str, start: int = 0) -> JsonSpan:
    """The value that starts there. One that never closes takes up the rest of the text.

    Raises:
        LimitError: It is nested too deep.
    """
    tokens: list[str] = []
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token["comment"]:
            continue
        if token[0] in ("{", "["):
            depth += 1
        elif token[0] in ("}", "]"):
            depth -= 1
            if tokens[-1:] == [","] and tokens[-2] not in ("{", "["):
                tokens.pop()
        tokens.append(_respelled(token))
        if depth <= 0:
            return _decoded(text[start : token.end()], tokens, is_closed=True)
        if depth > MAX_DEPTH:
            raise LimitError(TOO_DEEP)
    return _decoded(text[start:], tokens[:-1], is_closed=False)  # the last may be half written


def _respelled(token: re.Match[str]) -> str:
    written = token[0]
    if token["key"]:
        return f'"{written}"'
    if not token["string"] or len(written) < 2 or written[-1] != written[0]:
        return _RESPELLED.get(written, written)
    inside = _ESCAPE_OR_QUOTE.sub(lambda mark: _REQUOTED.get(mark[0], mark[0]), written[1:-1])
    return f'"{inside}"'


def _decoded(source: str, tokens: list[str], *, is_closed: bool) -> JsonSpan:
    spelled = " ".join(tokens)
    try:
        return JsonSpan(source, _DECODER.decode(spelled))
    except PlanError as error:
        return JsonSpan(source, error=error)
    except json.JSONDecodeError as error:
        if not is_closed and error.pos == len(spelled):
            return JsonSpan(source, error=CutOffError("The JSON stops before its last bracket."))
        near = spelled[max(error.pos - 40, 0) : error.pos + 20]
        problem = (
            f"Not valid JSON: {error.msg.removesuffix(' at')} near `{near}`. "
            'Inside a string, write \\" for a quote and \\\\ for a backslash.'
        )
        return JsonSpan(source, error=PlanError(problem))


def _spans_in(text: str) -> Iterator[tuple[int, JsonSpan]]:
    position = 0
    while opening := _OPENING.search(text, position):
        yield opening.start(), (span := span_at(text, opening.start()))
        position = opening.start() + len(span.source)


def _is_in_value(text: str, position: int) -> bool:
    spans = _spans_in(text)
    return any(0 <= position - start < len(span.source) and not span.error for start, span in spans)
