"""Writes into a routine what its first run knew: its parameters' types, its arguments' names."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.library import BUILTINS, INPUTS
from plan_and_execute._plan.python.routine import Routine
from plan_and_execute._plan.python.scope import identifier, outline
from plan_and_execute._plan.python.syntax import called_name, lines_of, parse, python_tree
from plan_and_execute._plan.tools import ToolSpec

_NUMBER = "int | float"
"""A task that had a whole number says nothing against the next one's fraction."""
_MADE = ("date", "datetime", "time", "timedelta", "Decimal", "Path", "UUID")
_NAMED = {name: name for name in ("str", "bool", *_MADE)} | {"int": _NUMBER, "float": _NUMBER}
_MAKERS = ("fromisoformat", "strptime", "today", "now")


def spelt_out(
    routine: Routine, program: ast.Module, inputs: Mapping[str, Any], tools: Mapping[str, ToolSpec]
) -> Routine:
    """With the types that `program` plainly passes it, and names in calls of `tools`.

    So text from a form is read as the routine needs it, and a tool's parameters may change places.
    """
    tree, added = parse(routine.source), dict[tuple[int, int], str]()
    [function] = (each for each in tree.body if isinstance(each, ast.FunctionDef))
    calls = [n for n in ast.walk(program) if isinstance(n, ast.Call)]
    calls = [call for call in calls if called_name(call) == routine.name]
    for at, parameter in enumerate([*function.args.posonlyargs, *function.args.args]):
        passed = [value for call in calls for value in call.args[at : at + 1]]
        passed += (k.value for call in calls for k in call.keywords if k.arg == parameter.arg)
        kinds = {_type_of(each, inputs) for each in passed}
        if parameter.annotation is None and len(kinds) == 1 and (kind := kinds.pop()):
            names = outline(kind).read - BUILTINS
            is_imported = all(routine.imports.get(n, "").endswith(f".{n}") for n in names)
            kind = kind if is_imported else f'"{kind}"'
            parameter.annotation = python_tree(kind, "eval").body
            added[parameter.lineno, parameter.end_col_offset or 0] = f": {kind}"
    own = {name for name, _ in outline(routine.source).bindings}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        tool = tools.get(called_name(call) or "")
        order = [*map(identifier, tool.parameters)] if tool and called_name(call) not in own else []
        is_plain = not any(isinstance(each, ast.Starred) for each in call.args)
        if is_plain and len(order) >= max(len(call.args), 2):
            named = [*zip(order, call.args, strict=False)]
            added |= {(value.lineno, value.col_offset): f"{name}=" for name, value in named}
            call.args, call.keywords = [], [*(ast.keyword(*each) for each in named), *call.keywords]
    lines = [line.encode() for line in lines_of(routine.source)]
    for (row, column), text in sorted(added.items(), reverse=True):
        lines[row - 1] = lines[row - 1][:column] + text.encode() + lines[row - 1][column:]
    # Its own layout and comments stay, unless an argument in brackets is in the way.
    with suppress(PlanError, UnicodeError):
        if ast.dump(parse(source := b"\n".join(lines).decode())) == ast.dump(tree):
            return Routine.of(source)
    return Routine.of(ast.unparse(tree))


def _type_of(node: ast.expr, inputs: Mapping[str, Any]) -> str | None:
    match node:
        case ast.Constant(value) | ast.UnaryOp(ast.USub(), ast.Constant(value)):
            return _NAMED.get(type(value).__name__)
        case ast.Attribute(ast.Name(whole), name) | ast.Subscript(
            ast.Name(whole), ast.Constant(str(name))
        ) if whole == INPUTS:
            return _NAMED.get(type(inputs.get(name)).__name__)
        case ast.JoinedStr():
            return "str"
        case ast.List(items):
            kinds = {_type_of(each, inputs) for each in items}
            return f"list[{kind}]" if len(kinds) == 1 and (kind := kinds.pop()) else "list"
        case ast.Call(ast.Attribute(ast.Name(name) | ast.Attribute(_, name), maker)) if (
            maker in _MAKERS
        ):
            return _NAMED.get(name)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return _NAMED.get(name)
    return None
