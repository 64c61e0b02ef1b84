"""Reading a tool's parameters and return type."""

import inspect
import re
import typing
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import UnionType
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, Tool
from langchain_core.utils.json_schema import dereference_refs
from langgraph.types import Command
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from plan_and_execute._plan.arguments import has_other_fields
from plan_and_execute._plan.tools import ToolSpec, type_text
from plan_and_execute._plan.values.tables import library_class
from plan_and_execute._runtime.langchain_internals import function_of, injected_parameters
from plan_and_execute._toolbox.adapting import adaptations_of
from plan_and_execute._toolbox.classic import is_calculator, is_search
from plan_and_execute._toolbox.mcp import is_mcp_tool, output_schema_of


class _AnySchema(GenerateJsonSchema):
    """A parameter such as a DataFrame has no JSON schema, yet a reference can fill it."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        kind = schema.get("cls")
        library, table = library_class(kind) if isinstance(kind, type) else ("", "")
        about = {"x-table": f"{library}.{table}"} if table else {}
        return {"x-python-type": getattr(kind, "__name__", "object"), **about}

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """JSON has a number or a text for it, but code gets neither."""
        return super().decimal_schema(schema) | {"x-in-code": "Decimal"}

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        """JSON's keys are text, but code gets the real ones."""
        has_int_keys = schema.get("keys_schema", {}).get("type") == "int"
        return super().dict_schema(schema) | ({"x-python-key": "int"} if has_int_keys else {})


def describe(tool: BaseTool, *, read_only: bool, idempotent: bool) -> ToolSpec:
    is_single = isinstance(tool, Tool) and tool.args_schema is None
    schema: Mapping[str, Any] = _ONE_STRING if is_single else _call_schema(tool)
    parameters = schema.get("properties") or {}
    is_open_by_default = isinstance(tool.args_schema, dict) and not parameters
    output = _output_schema(tool)
    return ToolSpec(
        name=tool.name,
        description=tool.description.strip(),
        parameters={name: _parameter(name, p, tool) for name, p in parameters.items()},
        required=tuple(schema.get("required") or ()),
        returns=None if output is None else type_text(output),
        output_schema=output,
        read_only=read_only,
        idempotent=idempotent,
        has_fails_if=any(each.fails_if for each in adaptations_of(tool)),
        single_input=is_single,
        open_ended=has_other_fields({"additionalProperties": is_open_by_default, **schema}),
    )


def _parameter(name: str, schema: Any, tool: BaseTool) -> dict[str, Any]:
    """One with no annotation may have its type in the docstring, in NumPy's or Google's style."""
    schema = schema if isinstance(schema, dict) else {}
    as_text = rf"^\s*{re.escape(name)} ?[:(] ?str(?:, optional)?(?:\):.*)?\s*$"
    is_text = type_text(schema) == "any" and re.search(as_text, tool.description, re.MULTILINE)
    return {**schema, "x-documented-text": True} if is_text else dict(schema)


_ONE_STRING = {"properties": {"input": {"type": "string"}}, "required": ["input"]}


def _call_schema(tool: BaseTool) -> Mapping[str, Any]:
    schema: Any = tool.tool_call_schema
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        schema = schema.model_json_schema(schema_generator=_AnySchema)
    elif isinstance(schema, type):
        schema = schema.schema()  # type: ignore[attr-defined]
    return _inlined(schema)


def _inlined(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The schema with no `$ref`. One that is no path, such as an anchor, allows anything."""

    def followable(part: Any) -> Any:
        if isinstance(part, list):
            return [followable(item) for item in part]
        if not isinstance(part, Mapping):
            return part
        is_lost = isinstance(path := part.get("$ref"), str) and not _leads_somewhere(path, schema)
        return {k: followable(v) for k, v in part.items() if not (is_lost and k == "$ref")}

    return dereference_refs(followable(schema))


def _leads_somewhere(path: str, schema: Any) -> bool:
    root, *keys = path.split("/")
    try:
        for key in keys:
            schema = schema[int(key) if isinstance(schema, list) else key]
    except (LookupError, TypeError, ValueError):
        return False
    return root == "#" and isinstance(schema, Mapping)


def injected_arguments(tool: BaseTool, spec: ToolSpec) -> tuple[str, ...]:
    """The parameters that no model writes: a runtime, a state, a call id, or the user's own."""
    fields = () if spec.single_input else getattr(tool.get_input_schema(), "model_fields", ())
    hidden = [] if isinstance(tool.args_schema, dict) else list(fields)
    hidden += injected_parameters(tool)
    return tuple(dict.fromkeys(name for name in hidden if name not in spec.parameters))


def _output_schema(tool: BaseTool) -> Mapping[str, Any] | None:
    if declared := [each.returns for each in adaptations_of(tool) if each.returns is not None]:
        return None if declared[-1] is Any else schema_of(declared[-1])
    if (listed := output_schema_of(tool)) is not None:
        return _inlined(listed)
    if is_mcp_tool(tool):  # its annotation is the adapter's own
        return None
    if is_calculator(tool):
        return {"type": "number"}
    function = function_of(tool)
    try:
        annotation = typing.get_type_hints(function).get("return")
    except Exception:  # a name that exists only for the type checker
        annotation = getattr(function, "__annotations__", {}).get("return")
        return {"x-python-type": annotation} if isinstance(annotation, str) else None
    if tool.response_format == "content_and_artifact":
        annotation = (*typing.get_args(annotation), None, None)[1]
    kinds = [annotation, *typing.get_args(annotation)]
    is_wrapped = any((typing.get_origin(kind) or kind) in (Command, ToolMessage) for kind in kinds)
    if is_wrapped or is_search(tool) or annotation in (None, Any, inspect.Signature.empty):
        return None
    return schema_of(annotation)


def schema_of(annotation: Any, depth: int = 0) -> dict[str, Any]:
    with suppress(Exception):  # Pydantic has many ways to refuse a type
        adapter = TypeAdapter(annotation)
        return dereference_refs(adapter.json_schema(schema_generator=_AnySchema, by_alias=False))
    # On Python 3.11, that includes any type with a `typing.TypedDict` in it.
    origin, name = typing.get_origin(annotation), getattr(annotation, "__name__", None)
    inside = [schema_of(each, depth) for each in typing.get_args(annotation)]
    if typing.is_typeddict(annotation) and depth < 3:
        fields = {name: schema_of(kind, depth + 1) for name, kind in _hints(annotation).items()}
        required = [name for name in fields if name in annotation.__required_keys__]
        return {"type": "object", "title": name, "properties": fields, "required": required}
    if origin in (typing.Union, UnionType):
        return {"anyOf": inside}
    if origin in (list, Sequence) and inside:
        return {"type": "array", "items": inside[0]}
    if origin in (dict, Mapping) and inside:
        key = type_text(inside[0])
        return {"type": "object", "additionalProperties": inside[1], "x-python-key": key}
    name = name or getattr(annotation, "__forward_arg__", None) or str(annotation)
    return {"x-python-type": f"{name}[{', '.join(map(type_text, inside))}]" if inside else name}


def _hints(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind)
    except NameError:
        return kind.__annotations__
