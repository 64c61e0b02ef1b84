"""Reading a tool's parameters and return type."""

import inspect
import typing
from collections.abc import Mapping
from typing import Any

from langchain_core.tools import BaseTool, Tool
from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from plan_and_execute._core.signatures import type_text
from plan_and_execute._core.tool_spec import ToolSpec
from plan_and_execute._runtime.langchain_internals import function_of, injected_parameters


class _AnySchema(GenerateJsonSchema):
    """A parameter such as a DataFrame has no JSON schema, yet a reference can fill it."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {"x-python-type": getattr(schema.get("cls"), "__name__", "object")}


def describe(tool: BaseTool, read_only: bool) -> ToolSpec:
    is_single = isinstance(tool, Tool) and tool.args_schema is None
    schema: Mapping[str, Any] = _ONE_STRING if is_single else _call_schema(tool)
    parameters = schema.get("properties") or {}
    is_dict_schema = isinstance(tool.args_schema, dict)
    return ToolSpec(
        name=tool.name,
        description=tool.description.strip(),
        parameters={name: p if isinstance(p, dict) else {} for name, p in parameters.items()},
        required=tuple(schema.get("required") or ()),
        returns=_return_text(tool),
        read_only=read_only,
        single_input=is_single,
        open_ended=bool(schema.get("additionalProperties", is_dict_schema and not parameters)),
    )


_ONE_STRING = {"properties": {"input": {"type": "string"}}, "required": ["input"]}


def _call_schema(tool: BaseTool) -> Mapping[str, Any]:
    schema: Any = tool.tool_call_schema
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        schema = schema.model_json_schema(schema_generator=_AnySchema)
    elif isinstance(schema, type):
        schema = schema.schema()  # type: ignore[attr-defined]
    return dereference_refs(schema)


def injected_arguments(tool: BaseTool, spec: ToolSpec) -> tuple[str, ...]:
    """The parameters that no model writes: a runtime, a state, a call id, or the user's own."""
    fields = () if spec.single_input else getattr(tool.get_input_schema(), "model_fields", ())
    hidden = [] if isinstance(tool.args_schema, dict) else list(fields)
    hidden += injected_parameters(tool)
    return tuple(dict.fromkeys(name for name in hidden if name not in spec.parameters))


def _return_text(tool: BaseTool) -> str | None:
    function = function_of(tool)
    try:
        annotation = typing.get_type_hints(function).get("return")
    except Exception:  # a name that exists only for the type checker
        annotation = getattr(function, "__annotations__", {}).get("return")
        return annotation if isinstance(annotation, str) else None
    if tool.response_format == "content_and_artifact":
        annotation = (*typing.get_args(annotation), None, None)[1]
    if annotation in (None, Any, inspect.Signature.empty):
        return None
    try:
        schema = TypeAdapter(annotation).json_schema(schema_generator=_AnySchema, by_alias=False)
    except Exception:  # Pydantic has many ways to refuse a type
        return _declared_fields(annotation)
    return type_text(dereference_refs(schema))


def _declared_fields(annotation: Any, depth: int = 0) -> str:
    """For what Pydantic refuses, which on Python 3.11 includes `typing.TypedDict`."""
    if typing.is_typeddict(annotation) and depth < 3:
        fields = annotation.__annotations__.items()
        return "{" + ", ".join(f"{k}: {_declared_fields(v, depth + 1)}" for k, v in fields) + "}"
    name = getattr(annotation, "__name__", None) or getattr(annotation, "__forward_arg__", None)
    if name and (arguments := typing.get_args(annotation)):
        return f"{name}[{', '.join(_declared_fields(each, depth) for each in arguments)}]"
    return name or str(annotation)
