"""Finding where code reads a field that its tools' return types do not declare.

A tool may return more than it declares, and branches are not told apart, so a finding is a doubt
and not a proof.
"""

import ast
from collections.abc import Mapping
from typing import Any, TypeAlias

from plan_and_execute._core.arguments import has_other_fields, without_null
from plan_and_execute._core.program.library import types_with_method
from plan_and_execute._core.program.scope import Scope
from plan_and_execute._core.program.syntax import Comprehension, called_name
from plan_and_execute._core.signatures import Notation
from plan_and_execute._core.text import listed

Schema: TypeAlias = Mapping[str, Any]
"""The JSON schema of a value. It is empty if nothing is known."""
Variables: TypeAlias = dict[str, Schema]

_WITHOUT_FIELDS = ("array", "boolean", "integer", "number", "string")
_GIVE_AN_ITEM = ("max", "min", "next")
_GIVE_THE_ITEMS = ("list", "reversed", "sorted")


def undeclared_fields(scope: Scope) -> list[str]:
    """A sentence for each such field in the scope's last piece of code."""
    finder = _FieldFinder(scope)
    finder.type_of(scope.trees[-1], {})
    return list(dict.fromkeys(finder.found))


def declared_fields(returned: Schema | None) -> list[str]:
    """Those of a record, or of the records in a list."""
    schema = without_null(returned)
    return list((_item(schema) or schema).get("properties") or ())


class _FieldFinder:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        nodes = (node for node in ast.walk(scope.trees[-1]) if isinstance(node, ast.Subscript))
        stored = (node.slice for node in nodes if isinstance(node.ctx, ast.Store))
        self._added = {key.value for key in stored if isinstance(key, ast.Constant)}
        self.found: list[str] = []

    def type_of(self, node: ast.AST, variables: Variables) -> Schema:
        """Looks through the node, and keeps `variables` up to date."""
        match node:
            case ast.Name(name, ast.Load()):
                return variables.get(name, {})
            case ast.Name(name) | ast.arg(name):
                variables[name] = {}
            case ast.Assign([target], value):
                self._assign(target, self.type_of(value, variables), variables)
            case ast.For(target, items) | ast.comprehension(target, items):
                self._assign(target, _item(self.type_of(items, variables)), variables)
                self._look_inside(node, variables, but=[target, items])
            case ast.Subscript(whole, ast.Constant(str(field))):
                return self._field(whole, field, variables)
            case ast.Call(ast.Attribute(whole, "get"), [ast.Constant(str(field)), *_]):
                self._field(whole, field, variables)
            case ast.Attribute(whole, field):
                return self._field(whole, field, variables, may_be_own=True)
            case ast.Subscript(whole, index):
                schema = self.type_of(whole, variables)
                self.type_of(index, variables)
                return schema if isinstance(index, ast.Slice) else _item(schema)
            case ast.Call():
                return self._result(node, variables)
            case _ if isinstance(node, Comprehension):
                return self._collected(node, dict(variables))
            case ast.FunctionDef() | ast.Lambda():
                self._look_inside(node, dict(variables))
            case _:
                self._look_inside(node, variables)
        return {}

    def _look_inside(self, node: ast.AST, variables: Variables, but: Any = ()) -> None:
        for child in ast.iter_child_nodes(node):
            if child not in but:
                self.type_of(child, variables)

    def _assign(self, target: ast.expr, schema: Schema, variables: Variables) -> None:
        self.type_of(target, variables)
        if isinstance(target, ast.Name):
            variables[target.id] = schema

    def _collected(self, node: Comprehension, variables: Variables) -> Schema:
        for clause in node.generators:
            self.type_of(clause, variables)
        if isinstance(node, ast.DictComp):
            self._look_inside(node, variables, but=node.generators)
            return {}
        return {"type": "array", "items": self.type_of(node.elt, variables)}

    def _result(self, call: ast.Call, variables: Variables) -> Schema:
        given = [self.type_of(argument, variables) for argument in call.args]
        items = given[0] if len(given) == 1 else {}
        builtin = self._scope.library_name(call.func)
        for part in (call.func, *(keyword.value for keyword in call.keywords)):
            match part:
                case ast.Lambda(ast.arguments(args=[ast.arg(name)]), body) if builtin:
                    self.type_of(body, variables | {name: _item(items)})
                case _:
                    self.type_of(part, variables)
        if tool := self._scope.tool(called_name(call)):
            return without_null(tool.output_schema)
        if builtin in _GIVE_THE_ITEMS:
            return {"type": "array", "items": _item(items)}
        return _item(items) if builtin in _GIVE_AN_ITEM else {}

    def _field(
        self, whole: ast.expr, field: str, variables: Variables, may_be_own: bool = False
    ) -> Schema:
        """With `may_be_own`, it could be a method, or a part of a date or the like."""
        schema = self.type_of(whole, variables)
        fields = schema.get("properties") or {}
        if field in fields:
            return without_null(fields[field])
        if field in self._added or (may_be_own and (types_with_method(field) or not fields)):
            return {}
        if fields and not has_other_fields(schema):
            self.found.append(
                f'{ast.unparse(whole)} has no "{field}", only {listed(fields)}.{self._hint(field)}'
            )
        elif schema.get("type") in _WITHOUT_FIELDS:
            kind = Notation(is_python=True).type_text(schema)
            self.found.append(
                f'{ast.unparse(whole)} is a {kind}, so it has no "{field}".{self._hint(field)}'
            )
        return {}

    def _hint(self, field: str) -> str:
        for name, tool in self._scope.tools.items():
            if field == name or field in declared_fields(tool.output_schema):
                return f" Get it from {name}({', '.join(tool.parameters)})."
        return ""


def _item(schema: Schema) -> Schema:
    return without_null(schema.get("items"))
