"""The `returns` of an agent step: asking for its fields, and checking that they came."""

import math
import re
from collections.abc import Mapping
from typing import Any

from plan_and_execute._plan.arguments import coerce, type_mismatch
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import unfenced
from plan_and_execute._plan.replies.json_values import ProseError, read_json
from plan_and_execute._plan.step import Returns
from plan_and_execute._plan.values.text import excerpt, to_text

_TYPES = {
    "string": ("string", "str", "text"),
    "number": ("number", "float"),
    "integer": ("integer", "int"),
    "boolean": ("boolean", "bool"),
    "array": ("array", "list"),
    "object": ("object", "dict"),
}
_TYPE_NAMED = {name: kind for kind, names in _TYPES.items() for name in names}
_LIST_OF = re.compile(r"(?:list|array)(?:\[|<| of )(\w+?)s?[\]>]?|(\w+)\[\]")
_OPTIONAL = re.compile(r"optional\[(.+)\]|(.+?)(?:\?|(?: ?\| ?| or )(?:null|none))")
_WHOLE = "reply"
_GROUPED_NUMBER = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")


def request(returns: Returns) -> str:
    """The sentence that asks a model for these fields, or for a value of this type."""
    if not isinstance(returns, dict):
        return f"Reply with only a JSON value of this type: {to_text(returns)}"
    return f"Reply with only a JSON object that has these fields: {to_text(returns)}"


def read_returns(reply: Any, returns: Returns) -> Any:
    """The value that a reply holds. Raises `PlanError` if it lacks a field or has a wrong type."""
    if not isinstance(returns, dict):
        return _read_value(reply, _schema(returns))
    data = reply
    if isinstance(reply, str):
        try:
            data = read_json(reply)
        except ProseError:
            data = reply.strip()
    if len(returns) == 1 and not isinstance(data, Mapping):
        # A lone field often comes bare, and its type says whether it can be taken so.
        [(name, wanted)] = returns.items()
        if _schema(wanted).get("type", "string") != "string":
            data = {name: data}
    if not isinstance(data, Mapping):
        raise PlanError(f"The reply is not a JSON object: {excerpt(to_text(reply), 200)!r}.")
    return _checked(dict(data), _schema(returns), "")


def _read_value(reply: Any, schema: Mapping[str, Any]) -> Any:
    kind = schema.get("type")
    if "optional" in schema and (reply is None or unfenced(str(reply).strip()) == "null"):
        return None
    if isinstance(reply, str) and kind in ("array", "object"):
        reply = read_json(reply)
    elif isinstance(reply, str) and kind != "string":
        reply = unfenced(reply.strip()).strip('"')
    value = _checked(reply, schema, _WHOLE)
    return {"integer": int, "boolean": bool}.get(kind or "", lambda same: same)(value)


def _schema(wanted: Any) -> dict[str, Any]:
    """`returns` is written by example; words that name no type accept anything."""
    if isinstance(wanted, dict):
        return {"type": "object", "properties": {key: _field(v) for key, v in wanted.items()}}
    if isinstance(wanted, list):
        return {"type": "array", "items": _field(wanted[0]) if len(wanted) == 1 else {}}
    name = str(wanted).strip().lower()
    if optional := _OPTIONAL.fullmatch(name):
        return _schema(optional[1] or optional[2]) | {"optional": True}
    if listed := _LIST_OF.fullmatch(name):
        return {"type": "array", "items": _schema(listed[1] or listed[2])}
    kind = _TYPE_NAMED.get(re.split(r"[\[<(,:]", name)[0].strip())
    return {"type": kind} if kind else {}


def _field(wanted: Any) -> dict[str, Any]:
    is_json_schema = (
        isinstance(wanted, dict)
        and str(wanted.get("type")) in _TYPES
        and set(wanted) <= {"type", "description", "items"}
    )
    return _schema(wanted["type"] if is_json_schema else wanted)


def _checked(value: Any, schema: Mapping[str, Any], where: str) -> Any:
    if "type" not in schema or (value is None and "optional" in schema):
        return value
    is_number = schema["type"] in ("number", "integer")
    if is_number and isinstance(value, str) and _GROUPED_NUMBER.fullmatch(value):
        value = value.replace(",", "")
    value = coerce(value, {"type": schema["type"]})
    is_unknown = value is None or (isinstance(value, float) and not math.isfinite(value))
    if is_unknown or type_mismatch(value, {"type": schema["type"]}):
        shown = excerpt(to_text(value), 100)
        what = "The reply" if where == _WHOLE else f"The field {where!r}"
        raise PlanError(f"{what} must be of type {schema['type']}, not {shown!r}.")
    if "items" in schema:
        return [_checked(item, schema["items"], f"{where}[{n}]") for n, item in enumerate(value)]
    for name, field in schema.get("properties", {}).items():
        path = f"{where}.{name}" if where else name
        if name not in value and "optional" not in field:
            raise PlanError(f"The reply lacks the field {path!r}; it has {list(value)}.")
        value = {**value, name: _checked(value.get(name), field, path)}
    return value
