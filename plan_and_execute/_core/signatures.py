"""Tools written as short signatures, which cost far fewer tokens than JSON schemas."""

import json
from collections.abc import Mapping
from typing import Any

from plan_and_execute._core.tool_spec import ToolSpec

_NAMES = {"string": "str", "integer": "int", "boolean": "bool", "array": "list", "object": "dict"}
_MAX_DEPTH = 4


def signature(tool: ToolSpec) -> str:
    """For example `search(query: str, limit?: int) -> list[str]`."""
    parameters = _fields(tool.parameters, tool.required, 0)
    return f"{tool.name}({parameters})" + (f" -> {tool.returns}" if tool.returns else "")


def type_text(schema: Any, depth: int = 0) -> str:
    if not isinstance(schema, Mapping) or depth > _MAX_DEPTH:
        return "any"
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return "|".join(json.dumps(choice, ensure_ascii=False, default=str) for choice in choices)
    kind = schema.get("type")
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if isinstance(kind, list):
        options = [{**schema, "type": each} for each in kind]
    if options:
        return "|".join(dict.fromkeys(type_text(option, depth) for option in options))
    if schema.get("properties"):
        return "{" + _fields(schema["properties"], schema.get("required", ()), depth + 1) + "}"
    if kind == "array" and schema.get("items"):
        return f"list[{type_text(schema['items'], depth + 1)}]"
    if kind is None:
        return str(schema.get("x-python-type", "any"))
    return str(schema.get("format") or _NAMES.get(kind, kind))


def _fields(fields: Mapping[str, Any], required: Any, depth: int) -> str:
    written = []
    for name, schema in fields.items():
        note = schema.get("description") if isinstance(schema, Mapping) else None
        text = f"{name}{'' if name in required else '?'}: {type_text(schema, depth)}"
        written.append(f"{text} ({' '.join(str(note).split())})" if note else text)
    return ", ".join(written)
