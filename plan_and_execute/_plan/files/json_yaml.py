"""JSON and YAML as people write them, with scalars kept as typed.

Only what cannot be mistaken gets a type, so `NO` and `007` stay text.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import (
    MAX_BYTES,
    MAX_DEPTH,
    TOO_DEEP,
    LimitError,
    check_depth,
)
from plan_and_execute._plan.values.text import WrittenFloat, quoted

_WORDS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,3999}")
_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]*+)(?=[.eE])(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")

_STRING = r'"(?>(?:[^"\\\n]++|\\.)*)"?'
_COMMENT = re.compile(rf"{_STRING}|(?://|#)[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{,]\s*+,|,(?=\s*+[\]}}])", re.DOTALL)

MakeMapping = Callable[[list[tuple[str, Any]]], dict[str, Any]]
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, *(_TAG + name for name in ("int", "float", "bool", "null", "map", "seq"))}

# In `{query: ${1}}` YAML would take the reference's brackets for its own, so while it parses,
# private-use characters stand in for them.
_REFERENCE = re.compile(r"\$\{\w++(?:\.[\w-]++|\[[\w \"'-]*+\]){0,100}\}")
_STAND_INS = "\U0010fff0\U0010fff1\U0010fff2\U0010fff3"
_HIDE, _SHOW = str.maketrans("{}[]", _STAND_INS), str.maketrans(_STAND_INS, "{}[]")
_LINE_START = re.compile(r"^[ \xa0-]*+(?:\w++:[ \xa0]++)?", re.MULTILINE)
_BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
# Also in the quotes that Windows' shell leaves on, or as a tuple. "[draft] notes" is only text.
_COLLECTION = re.compile(r"""\s*+(?:'?[\[{](?![\w -]*+[\]}]\s*+[^\s,'\]}])|\(\s*+['"])""")
_STEP_ITEM = r"-\s++(?:\{|(?i:id|step|step_number|description|tool|task|action|name):\s)"
YAML_START = re.compile(
    rf"""^[ ]*+(?: (?i:steps|plan|tasks):[ ]*+(?:\#.*+)?\n\s*+(?:\#.*+\s*+){{0,20}}
                    (?:{_STEP_ITEM}|-[ ]["']|steps:)
                | (?P<may_be_list>(?:steps|plan|tasks):[ ]*+\n\s*+-\s|steps:[ ]*+\[)
                | -[ ]++(?:id|step|step_number|description|tool|task|action|name):[ ] )""",
    re.VERBOSE | re.MULTILINE,
)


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
    bare = _COMMENT.sub(_blank_comment, text)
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
        PlanError: It begins as a list or an object, and is not one.
    """
    is_collection = _COLLECTION.match(text)
    if not is_collection and not text.lstrip().startswith('"'):
        return _BOOLEANS.get(text, plain_scalar(text))
    try:
        return read_jsonc(text, number=plain_scalar)
    except PlanError as error:
        if not is_collection:
            return text
        raise PlanError(
            f'{error} Write a list as ["a", "b"] and an object as {{"a": 1}}, quoted for your '
            "shell. To pass text that begins like one, put it in double quotes too."
        ) from None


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
    return quoted(value)


def read_yaml(text: str, *, mapping: MakeMapping = unique_keys) -> Any:
    """The one document in the text.

    Raises:
        PlanError: It is not YAML, repeats a key, or is too deep or large once aliases are expanded.
    """
    hidden = _REFERENCE.sub(lambda match: match[0].translate(_HIDE), text)
    if "\xa0" in hidden:  # pasted from a web page
        hidden = _LINE_START.sub(lambda match: match[0].replace("\xa0", " "), hidden)
    try:
        documents = _Builder(yaml.parse(hidden, Loader=_PARSER), mapping).documents()
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and has its own limit
            raise LimitError(TOO_DEEP) from None
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise PlanError(
            f"Not valid YAML: {error.problem}{place}. "
            "Indent with spaces, and put quotes around text that holds ': '."
        ) from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise PlanError("Not valid YAML: it holds a control character.") from error
    if len(documents) > 1:
        raise PlanError("It holds several YAML documents. Keep one.")
    check_depth(document := documents[0] if documents else None)  # an alias adds levels
    return document


class _Builder:
    """Builds values from parser events, so that a limit stops the parser as soon as it is hit."""

    def __init__(self, events: Iterator[Any], mapping: MakeMapping) -> None:
        self.mapping = mapping
        self.events = events
        self.anchors: dict[str, Any] = {}
        self.aliased_characters = 0

    def documents(self) -> list[Any]:
        values = (self._value(e, 0) for e in self.events if isinstance(e, yaml.NodeEvent))
        return [value for value in values if value is not None]

    def _value(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag not in _PLAIN_TAGS and event.tag != _TAG + "str":
            raise _error(event, f"the tag {event.tag[:80]!r} is not allowed. Quote the value")
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, is_key)
        else:
            value = self._collection(event, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            raise _error(event, f"*{event.anchor[:80]} names no earlier anchor. Quote it")
        check_depth(value := self.anchors[event.anchor])
        self.aliased_characters += len(str(value))
        if self.aliased_characters > MAX_BYTES:
            raise LimitError("Its aliases expand to over 1 MB.")
        return value

    def _collection(self, start: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise LimitError(TOO_DEEP)
        is_mapping, items = isinstance(start, yaml.MappingStartEvent), list[Any]()
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            items.append(self._value(event, depth, is_key=is_mapping and len(items) % 2 == 0))
        return _mapping(start, items, self.mapping) if is_mapping else items


def _scalar(event: Any, is_key: bool) -> Any:
    text = event.value if event.value.isascii() else event.value.translate(_SHOW)
    if is_key or event.tag == _TAG + "str" or (event.style and not event.tag):
        return text
    return _BOOLEANS.get(text, plain_scalar(text or "null"))


def _mapping(start: Any, items: list[Any], mapping: MakeMapping) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    own = []
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise _error(start, "a key is not text. Quote a value that starts with a brace")
        sources = value if isinstance(value, list) else [value]
        if key == "<<" and all(isinstance(source, dict) for source in sources):
            for source in reversed(sources):
                merged.update(source)
        else:
            own.append((key, value))
    return merged | mapping(own)


def _error(event: Any, problem: str) -> PlanError:
    return PlanError(f"At line {event.start_mark.line + 1}, {problem}.")


class _Dumper(yaml.SafeDumper):
    """Writes no aliases, and quotes any text that would read back as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> yaml.ScalarNode:
        # PyYAML does not quote `1e5`, and folds Unicode's line breaks unless they are escaped.
        needs_quotes = not isinstance(plain_scalar(text), str) or not text.isprintable()
        return self.represent_scalar(_TAG + "str", text, style='"' if needs_quotes else None)

    def number(self, number: float) -> yaml.ScalarNode:
        text = number.text if isinstance(number, WrittenFloat) else repr(number)
        return self.represent_scalar(_TAG + "float", text)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(float, _Dumper.number)
_Dumper.add_representer(WrittenFloat, _Dumper.number)


def write_yaml(data: Any) -> str:
    """JSON's types as YAML that `read_yaml` reads back."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
