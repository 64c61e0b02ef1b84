"""Fitting the values in a plan to the parameters of a tool."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from pydantic import BaseModel

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.references import references_in
from plan_and_execute._plan.resolving import fields_of, from_json_text, is_record
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.rebuilding import rebuilt
from plan_and_execute._plan.values.tables import Table, TableRows, data_class, is_table, plain
from plan_and_execute._plan.values.text import WrittenFloat, excerpt, listed, to_text, whole_text

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_AS_JSON = {str: "string", int: "integer", bool: "boolean"}
_PLAIN = (str, int, float, list, dict)


def fit_arguments(args: Mapping[str, Any], tool: ToolSpec) -> dict[str, Any]:
    """Convert what has one obvious meaning, such as 7 for a string. The tool judges the rest."""
    if tool.single_input:
        whole = args if len(args) == 1 else dict.fromkeys(tool.parameters, dict(args) or "")
        return {name: whole_text(value) for name, value in whole.items()}
    return {name: coerce(value, tool.parameters.get(name, {})) for name, value in args.items()}


def with_defaults(value: Any, schema: Any) -> Any:
    """The value with the defaults that its schema declares, at any depth."""
    if isinstance(value, str | int | float | None):
        return value
    schema = without_null(schema)
    if "properties" in schema and is_record(value):  # the tool takes it and its dict alike
        value = fields_of(value)
    if isinstance(value, list) and "items" in schema:
        return [with_defaults(item, schema["items"]) for item in value]
    if not isinstance(value, dict) or "properties" not in schema:
        return value
    fields = {name: _mapping(field) for name, field in schema["properties"].items()}
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return defaults | {name: with_defaults(item, fields.get(name)) for name, item in value.items()}


def as_received(args: Mapping[str, Any], tool: ToolSpec) -> dict[str, Any]:
    """The arguments, and after them each default that the tool will get, unless that is empty."""
    left_out = with_defaults({}, {"properties": tool.parameters}).items()
    defaults = {n: v for n, v in left_out if n not in args and v not in (None, "", [], {})}
    return {**args, **({} if tool.single_input else defaults)}


def unknown_arguments(args: Mapping[str, Any], tool: ToolSpec) -> dict[str, list[str]]:
    """The names, at any depth, that the tool would silently drop, each with those that it knows."""
    if tool.single_input:
        return {}
    if not (tool.parameters or tool.open_ended):
        return {name: [] for name in args}
    schema = {"properties": tool.parameters, "additionalProperties": tool.open_ended}
    return dict(_unknown(dict(args), schema, ""))


def _unknown(value: Any, schema: Any, path: str) -> Iterator[tuple[str, list[str]]]:
    schema = without_null(schema)
    fields = schema.get("properties")
    if isinstance(value, list) and "items" in schema:
        for item in value:
            yield from _unknown(item, schema["items"], path)
    elif isinstance(value, dict) and fields:
        for name, item in value.items():
            if name in fields:
                yield from _unknown(item, fields[name], f"{path}{name}.")
            elif not has_other_fields(schema):
                yield f"{path}{name}", [f"{path}{each}" for each in fields]


def has_other_fields(schema: Mapping[str, Any]) -> bool:
    """Whether an object may have fields that its `properties` do not name."""
    keys = ("additionalProperties", "patternProperties", "unevaluatedProperties")
    parts = [*_options(schema), *map(_mapping, schema.get("allOf") or ())]
    return any(map(schema.get, keys)) or any("properties" in part for part in parts)


def _mapping(schema: Any) -> Mapping[str, Any]:
    return schema if isinstance(schema, Mapping) else {}


def without_null(schema: Any) -> Mapping[str, Any]:
    """The schema of an optional value, less its being optional."""
    if type(schema) is dict and "anyOf" not in schema and "oneOf" not in schema:
        return schema
    not_null = [option for option in _options(_mapping(schema)) if option.get("type") != "null"]
    return not_null[0] if len(not_null) == 1 else _mapping(schema)


def json_types(schema: Mapping[str, Any]) -> set[str]:
    """The JSON types that a schema allows. Empty if it allows any."""
    if isinstance(declared := schema.get("type"), str) and not schema.keys() & {"anyOf", "oneOf"}:
        return {declared}
    options = [json_types(option) for option in _options(schema)]
    if options:
        return set().union(*options) if all(options) else set()
    declared = schema.get("type", ())
    return {declared} if isinstance(declared, str) else set(declared)


def accepts_text(schema: Mapping[str, Any]) -> bool:
    if options := _options(schema):
        return any(map(accepts_text, options))
    types = json_types(schema)
    return "string" in types if types else "x-python-type" not in schema


def _options(schema: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    options = schema.get("anyOf") or schema.get("oneOf") or []
    return [_mapping(option) for option in options]


def coerce(value: Any, schema: Any) -> Any:
    if type(value) in _AS_JSON and _mapping(schema).get("type") == _AS_JSON[type(value)]:
        return value
    schema = without_null(schema)
    types = json_types(schema) - {"null"}
    if value is None:
        return None
    if wanted := [part["x-table"] for part in [schema, *_options(schema)] if "x-table" in part]:
        return _as_table(value, wanted, types)
    if (types == {"string"} or "x-documented-text" in schema) and _is_one_cell(value):
        return Table(value)[0] if not types else whole_text(Table(value)[0])
    if types and "array" in types and is_table(value):
        value = Table(value).rows()
    elif types and plain(value) is not None and types != {"string"}:
        value = plain(value)
    if types == {"string"}:
        is_own_type = ("format" in schema or "enum" in schema) and not isinstance(value, _PLAIN)
        return value if is_own_type else whole_text(value)
    if isinstance(value, str) and types and "string" not in types:
        value = _from_text(value, types)
    if isinstance(value, WrittenFloat):
        return float(value)
    if isinstance(value, BaseModel) and types == {"object"} and "properties" not in schema:
        return value.model_dump()
    if type(value) in (list, TableRows) and "items" in schema:
        return [coerce(item, schema["items"]) for item in value]
    if type(value) is dict and "object" in types:
        known, others = schema.get("properties", {}), schema.get("additionalProperties")
        return {key: coerce(item, known.get(key, others)) for key, item in value.items()}
    return value


def _is_one_cell(value: Any) -> bool:
    """A lookup in a DataFrame gives its one match as an array."""
    return is_table(value) and value.shape == (1,) and not Table(value).names


def takes_table(schema: Any) -> bool:
    """Whether it is for a DataFrame, or for a dict of them."""
    schema = without_null(schema)
    parts = [schema, *_options(schema), _mapping(schema.get("additionalProperties"))]
    return any(part.get("x-python-type") == "DataFrame" for part in parts)


def _as_table(value: Any, wanted: list[str], types: set[str]) -> Any:
    """Records, or a column, as the first of the `wanted` classes, such as `pandas.DataFrame`."""
    library, _, name = wanted[0].partition(".")
    rows = from_json_text(value)
    if not isinstance(rows, list) or "array" in types:
        return value
    source = rows if isinstance(rows, TableRows) else None
    if source is not None and not rows and ".".join(data_class(source.table)) in wanted:
        return source.table
    rows = [fields_of(row) if is_record(row) else row for row in rows]
    has_columns = name == "DataFrame" and all(isinstance(row, dict) and row for row in rows)
    try:
        if rows and (has_columns or name == "Series"):
            return rebuilt(library, name, rows, source)
        options = {"infer_schema_length": None} if wanted[0] == "polars.DataFrame" else {}
        return getattr(import_module(library), name.replace("ndarray", "array"))(rows, **options)
    except Exception as error:
        if isinstance(error, PlanError) and source is not None:
            raise
        return value  # the tool then refuses the list, and says what it takes


def _from_text(text: str, types: set[str]) -> Any:
    if "boolean" in types and text.strip().lower() in _BOOLEANS:
        return _BOOLEANS[text.strip().lower()]
    if types & {"integer", "number"}:
        for number in (int, float):
            with suppress(ValueError):
                return number(text)
    return from_json_text(text) if types & {"array", "object"} else text


def type_mismatch(value: Any, schema: Mapping[str, Any]) -> str | None:
    """Why a plain value cannot be what the schema asks for, if that is certain."""
    value = coerce(value, schema)
    if not isinstance(value, _PLAIN):
        return None
    if "enum" in schema and value not in schema["enum"]:
        return f"must be one of {json.dumps(schema['enum'], ensure_ascii=False, default=str)}"
    types = json_types(schema)
    if types and not types & _types_of(value):
        return f"must be of type {' or '.join(sorted(types))}"
    return None


def ill_fitting(args: Mapping[str, Any], tool: ToolSpec, error: str) -> Iterator[str]:
    """What may be wrong with each argument that a tool's own error does not name."""
    for name, value in args.items():
        why = type_mismatch(value, schema := tool.parameters.get(name, {}))
        if json_types(schema) == {"string"} and isinstance(from_json_text(value), list):
            why = "takes one text, and was given a list"
        if why and name not in error:
            yield f"{tool.name}'s argument {name!r} {why}."


def _types_of(value: Any) -> set[str]:
    if isinstance(value, bool):
        return {"boolean"}
    if isinstance(value, int | float):
        whole = isinstance(value, int) or value.is_integer()
        return {"number", "integer", "boolean"} if whole else {"number"}
    if isinstance(value, str):
        return {"string"}
    return {"array" if isinstance(value, list) else "object"}


def shape_problems(args: Mapping[str, Any], tool: ToolSpec) -> Iterator[str]:
    """The arguments that a call lacks, and those that its tool does not have."""
    takes = f"It takes: {listed(tool.parameters)}."
    if tool.single_input:
        if len(args) != 1:
            yield f"{tool.name} needs exactly one argument, not {len(args)}. {takes}"
        return
    for name in tool.required:
        if name not in args:
            yield f"{tool.name} needs the argument {name!r}. {takes}"
    for name, known in unknown_arguments(args, tool).items():
        yield f"{tool.name} has no argument {name!r}. It takes: {listed(known)}."


def _needs_value(schema: Mapping[str, Any], is_required: bool) -> bool:
    types = json_types(schema)
    may_be_null = not types or "null" in types or schema.get("nullable")
    return not may_be_null and (is_required or schema.get("default") is not None)


def argument_problems(args: Mapping[str, Any], tool: ToolSpec) -> Iterator[str]:
    """What is wrong with a call. Values that hold references are judged when they are known."""
    yield from shape_problems(args, tool)
    for name, value in () if tool.single_input else args.items():
        schema = tool.parameters.get(name, {})
        if value is None and _needs_value(schema, name in tool.required):
            yield f"{tool.name}'s argument {name!r} is empty. Give it a value."
        elif not references_in(value) and (why := type_mismatch(value, schema)):
            yield f"{tool.name}'s argument {name!r} {why}, not {excerpt(to_text(value), 80)!r}."
