"""YAML to plain data and back, with scalars kept as typed and aliases kept in bounds."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.formats.files import MAX_BYTES, MAX_DEPTH, TOO_DEEP, LimitError
from plan_and_execute._core.formats.json_text import MakeMapping, plain_scalar, unique_keys
from plan_and_execute._core.text import WrittenFloat

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, *(_TAG + name for name in ("int", "float", "bool", "null", "map", "seq"))}
_MAX_ALIASED_VALUES = 100_000

# In `{query: ${1}}` YAML would take the reference's brackets for its own, so while it parses,
# private-use characters stand in for them.
_REFERENCE = re.compile(r"\$\{\w++(?:\.[\w-]++|\[[\w \"'-]*+\]){0,100}\}")
_STAND_INS = "\U0010fff0\U0010fff1\U0010fff2\U0010fff3"
_HIDE, _SHOW = str.maketrans("{}[]", _STAND_INS), str.maketrans(_STAND_INS, "{}[]")
_LINE_START = re.compile(r"^[ \xa0-]*+(?:\w++:[ \xa0]++)?", re.MULTILINE)
_BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_STEP_ITEM = r"-\s++(?:\{|(?i:id|step|step_number|description|tool|task|action|name):\s)"
YAML_START = re.compile(
    rf"""^[ ]*+(?: (?i:steps|plan|tasks):[ ]*+(?:\#.*+)?\n\s*+(?:\#.*+\s*+){{0,20}}
                    (?:{_STEP_ITEM}|-[ ]["']|steps:)
                | (?P<may_be_list>(?:steps|plan|tasks):[ ]*+\n\s*+-\s|steps:[ ]*+\[)
                | -[ ]++(?:id|step|step_number|description|tool|task|action|name):[ ] )""",
    re.VERBOSE | re.MULTILINE,
)


class _Node(NamedTuple):
    """A value, and its measures once every alias in it is written out."""

    value: Any
    values: int = 1
    characters: int = 0
    depth: int = 0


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
    return documents[0] if documents else None


class _Builder:
    """Builds values from parser events, so that a limit stops the parser as soon as it is hit."""

    def __init__(self, events: Iterator[Any], mapping: MakeMapping) -> None:
        self.mapping = mapping
        self.events = events
        self.anchors: dict[str, _Node] = {}
        self.aliased_values = self.aliased_characters = 0

    def documents(self) -> list[Any]:
        nodes = (self._node(e, 0) for e in self.events if isinstance(e, yaml.NodeEvent))
        return [node.value for node in nodes if node.value is not None]

    def _node(self, event: Any, depth: int, *, is_key: bool = False) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag not in _PLAIN_TAGS and event.tag != _TAG + "str":
            raise _error(event, f"the tag {event.tag[:80]!r} is not allowed. Quote the value")
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(_scalar(event, is_key), characters=len(event.value))
        else:
            node = self._collection(event, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _alias(self, event: Any, depth: int) -> _Node:
        node = self.anchors.get(event.anchor)
        if node is None:
            raise _error(event, f"*{event.anchor[:80]} names no earlier anchor. Quote it")
        self.aliased_values += node.values
        self.aliased_characters += node.characters
        if self.aliased_values > _MAX_ALIASED_VALUES or self.aliased_characters > MAX_BYTES:
            raise LimitError(f"Its aliases expand to over 1 MB or {_MAX_ALIASED_VALUES:,} values.")
        if depth + node.depth > MAX_DEPTH:
            raise LimitError(TOO_DEEP)
        return node

    def _collection(self, start: Any, depth: int) -> _Node:
        if depth > MAX_DEPTH:
            raise LimitError(TOO_DEEP)
        is_mapping = isinstance(start, yaml.MappingStartEvent)
        items: list[Any] = []
        values = characters = deepest = 0
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            node = self._node(event, depth, is_key=is_mapping and len(items) % 2 == 0)
            items.append(node.value)
            values += node.values
            characters += node.characters
            deepest = max(deepest, node.depth)
        value = _mapping(start, items, self.mapping) if is_mapping else items
        return _Node(value, values + 1, characters, deepest + 1)


def _scalar(event: Any, is_key: bool) -> Any:
    text = event.value if event.value.isascii() else event.value.translate(_SHOW)
    is_text = is_key or event.tag == _TAG + "str" or (event.style and not event.tag)
    if is_text:
        return text
    return _BOOLEANS[text] if text in _BOOLEANS else plain_scalar(text or "null")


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


def is_yaml(text: str) -> bool:
    """Whether the text holds steps with fields, which a list would take for sentences."""
    start = YAML_START.search(text)
    return start is not None and not start["may_be_list"] and not start[0].lstrip().startswith("-")
