"""Straight calls: those whose arguments a plan can write as constants and references."""

import ast
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from plan_and_execute._plan.arguments import without_null
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.scope import Scope, named_arguments, tools_of_ask
from plan_and_execute._plan.python.syntax import called_name
from plan_and_execute._plan.references import escape, references_in
from plan_and_execute._plan.tools import ToolSpec

_JSON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_NOT_PLAIN = {"format", "enum"}
_StepAndSchema = tuple[dict[str, Any], Mapping[str, Any]]


class NotStraight(Exception):
    """Only code can say this."""


@dataclass(frozen=True, slots=True)
class Known:
    """A value as a plan writes it, and what is declared of its type."""

    template: Any
    schema: Mapping[str, Any] = field(default_factory=dict)
    is_reference: bool = False

    @classmethod
    def of_step(cls, step_id: int, schema: Mapping[str, Any]) -> "Known":
        return cls(f"${{{step_id}}}", schema, is_reference=True)


class StraightCalls:
    """Reads one statement's expressions in the order that Python works them out.

    Each straight call is handed to `add_step`, which gives the new step's id. A reference and
    Python must agree on each value, so what a type does not declare is left to code.
    """

    def __init__(
        self,
        scope: Scope,
        known: Mapping[str, Known],
        add_step: Callable[[ast.expr, dict[str, Any]], int] | None,
    ) -> None:
        self._scope, self._known, self._add_step = scope, known, add_step
        self.may_have_failed = False
        """Something since the last step could fail, so no later call may be moved before it."""
        self.cut: dict[ast.expr, int] = {}
        """The outermost calls that have become steps."""

    def value(self, node: ast.expr) -> Known:
        """Raises `NotStraight`. The steps that were added by then stand."""
        match node:
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
                return _constant(ast.literal_eval(node))
            case ast.Name() if node.id in self._known:
                return self._known[node.id]
            case ast.List():
                items = [self.value(item) for item in node.elts]
                kinds = [item.schema for item in items]
                schema = kinds[0] if kinds and kinds.count(kinds[0]) == len(kinds) else {}
                return Known([item.template for item in items], {"type": "array", "items": schema})
            case ast.Dict() if all(_is_text(key) for key in node.keys):
                keys = [getattr(key, "value", "") for key in node.keys]
                return Known(dict(zip(keys, self._templates(node.values), strict=True)))
            case ast.JoinedStr():
                return self._text(node)
            case ast.Attribute():
                return self._part(self.value(node.value), node.attr, must_be_declared=True)
            case ast.Subscript():
                whole, key = self.value(node.value), self.value(node.slice)
                return self._part(whole, None if key.is_reference else key.template)
            case ast.Call() if self._scope.is_call(node):
                may_move = not self.may_have_failed
                return self._add(node, *self._step(node), may_move)
            case ast.ListComp(ast.Call() as call, [ast.comprehension(ast.Name(name), items, [])]):
                return self._for_each(node, call, name, self.value(items))
        for first in _worked_out_first(node):
            self.value(first)
        raise NotStraight

    def _templates(self, nodes: list[ast.expr]) -> list[Any]:
        return [self.value(node).template for node in nodes]

    def _text(self, node: ast.JoinedStr) -> Known:
        """Python and a plan write text and numbers alike, and nothing else."""
        pieces, wanted = [], 0
        for part in node.values:
            match part:
                case ast.Constant(str(text)):
                    pieces.append(escape(text))
                case ast.FormattedValue(inner, -1, None):
                    value = (inside := StraightCalls(self._scope, self._known, None)).value(inner)
                    self.may_have_failed |= inside.may_have_failed
                    # A reference that stands alone is the real value, so it must be text already.
                    kinds = ("string", "integer", "number") if node.values[1:] else ("string",)
                    if value.schema.get("type") not in kinds or value.schema.keys() & _NOT_PLAIN:
                        raise NotStraight
                    pieces.append(str(value.template))
                    wanted += len(references_in(pieces[-1]))
                case _:
                    raise NotStraight
        return Known(_joined(pieces, wanted), {"type": "string"})

    def _part(self, whole: Known, key: Any, *, must_be_declared: bool = False) -> Known:
        schema = without_null(whole.schema)
        if type(key) is int and schema.get("type") == "array" and abs(key) < 10**9:
            path, inner = f"[{key}]", schema.get("items") or {}
        elif isinstance(key, str) and re.fullmatch(r"[^\W\d_]\w*", key):
            path, inner = f".{key}", schema.get("properties", {}).get(key)
        else:
            raise NotStraight
        if not whole.is_reference or (inner is None and must_be_declared):
            raise NotStraight
        self.may_have_failed |= schema != whole.schema or key not in schema.get("required", ())
        return Known(f"{whole.template[:-1]}{path}}}", inner or {}, is_reference=True)

    def _for_each(self, node: ast.expr, call: ast.Call, name: str, items: Known) -> Known:
        is_list = items.schema.get("type") == "array" and not items.schema.get("uniqueItems")
        if not (is_list and self._scope.tool(called_name(call))):
            raise NotStraight
        item = Known("${item}", items.schema.get("items") or {}, is_reference=True)
        step, schema = StraightCalls(self._scope, {**self._known, name: item}, None)._step(call)
        step["for_each"] = items.template
        return self._add(node, step, {"type": "array", "items": schema}, not self.may_have_failed)

    def _add(
        self, node: ast.expr, step: dict[str, Any], schema: Mapping[str, Any], may_move: bool
    ) -> Known:
        if self._add_step is None or not may_move:
            raise NotStraight
        step_id = self._add_step(node, step)
        inside = set(ast.walk(node))
        self.cut = {call: n for call, n in self.cut.items() if call not in inside} | {node: step_id}
        self.may_have_failed = False  # the step looks its references up
        return Known.of_step(step_id, schema)

    def _step(self, node: ast.Call) -> _StepAndSchema:
        named = {keyword.arg or "": keyword.value for keyword in node.keywords}
        if "" in named:
            raise NotStraight
        tool = self._scope.tool(called_name(node))
        return self._ask(node, named) if tool is None else self._tool_call(tool, node, named)

    def _tool_call(
        self, tool: ToolSpec, node: ast.Call, named: dict[str, ast.expr]
    ) -> _StepAndSchema:
        try:
            given = named_arguments(tool, node.args, named)
        except PlanError:
            raise NotStraight from None
        args = dict(zip(given, self._templates(list(given.values())), strict=True))
        if isinstance(given.get("expression"), ast.JoinedStr):  # a plan would add brackets
            raise NotStraight
        return {"tool": tool.name, "args": args}, tool.output_schema or {}

    def _ask(self, node: ast.Call, named: dict[str, ast.expr]) -> _StepAndSchema:
        parts = [self.value(arg) for arg in node.args]
        if tools_of_ask(node) != [] or not all(isinstance(p.template, str) for p in parts):
            raise NotStraight
        returns = _shape(named["returns"]) if "returns" in named else "str"
        lines = [part.template for part in parts]
        text = _joined([f"{line}\n" for line in lines], len(references_in(lines)))[:-1]
        if not text.strip() or not returns:
            raise NotStraight
        step = {"description": text, "tools": [], "depends_on": []}
        return step | {"returns": None if returns == "str" else returns}, schema_of_shape(returns)


def _constant(value: Any) -> Known:
    is_odd = isinstance(value, float) and not math.isfinite(value)
    if is_odd or not isinstance(value, str | int | float | None):
        raise NotStraight
    if type(value) is int and abs(value) >= 2**64:
        raise NotStraight
    schema = {"type": _JSON_TYPES.get(type(value).__name__, "null")}
    return Known(escape(value) if isinstance(value, str) else value, schema)


def _is_text(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _joined(pieces: list[str], references: int) -> str:
    """Where two pieces meet, a backslash or a `$` could make or break a reference."""
    text = "".join(pieces)
    is_joined = text.count("${") != sum(piece.count("${") for piece in pieces)
    is_open = any(piece.endswith(("\\", "${")) for piece in pieces)
    if is_joined or is_open or len(references_in(text)) != references:
        raise NotStraight
    return text


def _shape(node: ast.expr) -> Any:
    match node:
        case ast.Name(name) if name in _JSON_TYPES:
            return name
        case ast.List([item]) | ast.Subscript(ast.Name("list"), item):
            return [_shape(item)]
        case ast.Dict(keys, values) if all(map(_is_text, keys)):
            return {getattr(k, "value", ""): _shape(v) for k, v in zip(keys, values, strict=True)}
    raise NotStraight


def schema_of_shape(returns: Any) -> Mapping[str, Any]:
    """What an agent step's `returns` declares, as far as it is written in Python's words."""
    if isinstance(returns, dict):
        fields = {name: schema_of_shape(each) for name, each in returns.items()}
        return {"type": "object", "properties": fields, "required": list(fields)}
    if isinstance(returns, list):
        return {"type": "array", "items": schema_of_shape(returns[0]) if returns else {}}
    return {"type": _JSON_TYPES[returns]} if returns in _JSON_TYPES else {}


def _worked_out_first(node: ast.expr) -> list[ast.expr]:
    """The parts of an expression that Python is sure to work out, before anything else in it."""
    match node:
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right, *_]):
            return [left, right]
        case ast.UnaryOp(_, first) | ast.IfExp(first) | ast.BoolOp(_, [first, *_]):
            return [first]
        case ast.Call(ast.Attribute(first)):
            return [first]
        case ast.Call(ast.Name(), args) | ast.Tuple(args):
            return args
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return [node.generators[0].iter]
    return []
