"""A tool as a plan knows it, and its short signature, which is far cheaper than its schema."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

_NAMES = {"string": "str", "integer": "int", "boolean": "bool", "array": "list", "object": "dict"}
_PYTHON_NAMES = _NAMES | {"number": "float", "null": "None", "date-time": "datetime"}
_PYTHON_NAMES |= {"duration": "timedelta", "uuid": "UUID", "path": "Path"}
_MAX_DEPTH = 4


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str = ""
    parameters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The JSON schema of each argument that a model may write, with no `$ref` left in it."""
    required: tuple[str, ...] = ()
    returns: str | None = None
    """The return annotation as short text, such as `list[{id: int, name: str}]`."""
    read_only: bool = False
    single_input: bool = False
    """Takes one string, under any name."""
    open_ended: bool = False
    """Takes arguments beyond `parameters`."""
    output_schema: Mapping[str, Any] | None = None
    """The JSON schema of the return annotation, with no `$ref` left in it."""
    idempotent: bool = False
    """Making a call twice leaves things as making it once does."""
    has_fails_if: bool = False
    """The user has said which of its results are failures, so no other is a surprise."""
    seen: str = ""
    """What it has really returned, in words, if routines are kept and it declares no fields."""
    seen_types: tuple[str, ...] = ()
    seen_texts: tuple[str, ...] = ()
    """The JSON types and the stock texts in those words."""
    seen_for_empty: tuple[str, ...] = ()
    """The stock texts that stand for an empty list, and so act as one in code."""
    seen_values: Mapping[str, list[str]] = field(default_factory=dict)
    """By the name of a field: the few values that it has had."""


@dataclass
class Notation:
    """Writes types, with a name for each shape of record that `name_shapes` finds twice."""

    is_python: bool = False
    spell: Callable[[str], str] = str
    """Gives a parameter's name as it is to be written."""
    shapes: dict[str, str] = field(default_factory=dict)
    """The name of each shape, by its fields as plain text."""
    definitions: list[str] = field(default_factory=list)

    def name_shapes(self, tools: Iterable[ToolSpec]) -> None:
        seen: Counter[str] = Counter()
        repeated: dict[str, Mapping[str, Any]] = {}
        waiting = [s for tool in tools for s in (*tool.parameters.values(), tool.output_schema)]
        for schema in waiting:
            if isinstance(schema, Mapping) and schema.get("properties"):
                seen[key := _key(schema)] += 1
                if seen[key] > 1:
                    repeated[key] = schema
                    continue
            waiting += _inside(schema)
        for key, schema in repeated.items():
            name = "".join(filter(str.isalnum, str(schema.get("title") or ""))) or "Record"
            self.shapes[key] = f"{name}{len(self.shapes)}" if name in self.shapes.values() else name
        self.definitions = [f"{self.shapes[k]} = {self._record(s, 0)}" for k, s in repeated.items()]

    def signature(self, tool: ToolSpec, name: str) -> str:
        """For example `search(query: str, limit?: int) -> list[str]`."""
        parameters = self._fields(tool.parameters, tool.required, 0, self.spell)
        returns = self.type_text(tool.output_schema) if tool.output_schema else tool.returns
        if tool.seen:
            returns = f"{returns or 'any'}, so far {tool.seen}"
            returns += " (such a text for no matches acts as [])" * bool(tool.seen_for_empty)
        return f"{name}({parameters})" + (f" -> {returns}" if returns else "")

    def type_text(self, schema: Any, depth: int = 0) -> str:
        if not isinstance(schema, Mapping) or depth > _MAX_DEPTH:
            return "any"
        if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
            return "|".join(json.dumps(each, ensure_ascii=False, default=str) for each in choices)
        if self.is_python and "x-in-code" in schema:
            return str(schema["x-in-code"])
        kind = schema.get("type")
        options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if isinstance(kind, list):
            options = [{**schema, "type": each} for each in kind]
        if options:
            return "|".join(dict.fromkeys(self.type_text(option, depth) for option in options))
        if schema.get("properties"):
            return (self.shapes and self.shapes.get(_key(schema))) or self._record(schema, depth)
        if kind == "array" and schema.get("items"):
            return f"list[{self.type_text(schema['items'], depth + 1)}]"
        if kind == "array" and (items := schema.get("prefixItems")):
            return f"tuple[{', '.join(self.type_text(item, depth + 1) for item in items)}]"
        if isinstance(values := schema.get("additionalProperties"), Mapping) and values:
            return f"dict[{schema.get('x-python-key', 'str')}, {self.type_text(values, depth + 1)}]"
        if kind is None:
            return str(schema.get("x-python-type", "any"))
        name = str(schema.get("format") or kind)
        return (_PYTHON_NAMES if self.is_python else _NAMES).get(name, name)

    def _record(self, schema: Mapping[str, Any], depth: int) -> str:
        return "{" + self._fields(schema["properties"], schema.get("required", ()), depth + 1) + "}"

    def _fields(
        self,
        fields: Mapping[str, Any],
        required: Any,
        depth: int,
        spell: Callable[[str], str] = str,
    ) -> str:
        written = []
        for name, schema in fields.items():
            note = schema.get("description") if isinstance(schema, Mapping) else None
            text = (
                f"{spell(name)}{'' if name in required else '?'}: {self.type_text(schema, depth)}"
            )
            written.append(f"{text} ({' '.join(str(note).split())})" if note else text)
        return ", ".join(written)


def signature(tool: ToolSpec) -> str:
    return Notation().signature(tool, tool.name)


def type_text(schema: Any) -> str:
    return Notation().type_text(schema)


def _key(record: Mapping[str, Any]) -> str:
    return Notation()._record(record, 0)


def _inside(schema: Any) -> Iterator[Any]:
    if isinstance(schema, Mapping):
        yield from (schema.get("properties") or {}).values()
        yield from (schema.get(key) for key in ("items", "additionalProperties") if key in schema)
        for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            yield from schema.get(key) or ()
