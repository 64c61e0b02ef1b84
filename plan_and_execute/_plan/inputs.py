"""The inputs that a plan takes: a routine's parameters, and types that stand for later values."""

import ast
import inspect
import operator
import re
from collections.abc import Collection, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Optional
from uuid import UUID

from pydantic import TypeAdapter, ValidationError

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.library import ANSWER, INPUTS
from plan_and_execute._plan.python.scope import inputs_read_by
from plan_and_execute._plan.python.syntax import called_name, lines_of, python_tree, shared_tree
from plan_and_execute._plan.references import references_in, templates_of
from plan_and_execute._plan.resolving import from_json_text
from plan_and_execute._plan.values.classes import is_type
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import excerpt, listed

_PLAIN = (str, int, float, bool, list, dict, set, tuple, date, datetime, time, timedelta, Decimal)
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in _PLAIN}
_TYPES |= {"Optional": Optional, "List": list, "Dict": dict, "Path": Path, "UUID": UUID}
_DECLARED = re.compile(rf"^# {INPUTS}\.(\w+): (.+)$", re.MULTILINE)
"""A line of a program that gives an input's type. Every format of plan file keeps it."""


def declarations(inputs: Mapping[str, Any]) -> str:
    """A line for each that is a type."""
    types = {name: kind for name, kind in inputs.items() if is_type(kind)}
    return "".join(f"# {INPUTS}.{n}: {inspect.formatannotation(t)}\n" for n, t in types.items())


def tables_given(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The tables and lists of records, which a step's model may pass to a tool."""
    return {
        name: value
        for name, value in inputs.items()
        if is_table(value) or (isinstance(value, list) and value and isinstance(value[0], dict))
    }


def unused_inputs(plan: Plan, inputs: Mapping[str, Any]) -> list[str]:
    """Those that are types, and that the plan never reads."""
    unused = dict.fromkeys(name for name, value in inputs.items() if is_type(value))
    if not unused:
        return []
    references = references_in([plan.answer, *map(templates_of, plan.steps)])
    read = [{*each.path[:1]} or None for each in references if each.root == INPUTS]
    read += [inputs_read_by(step.code) for step in plan.steps if step.code]  # type: ignore[misc]
    return [name for name in unused if not any(each is None or name in each for each in read)]


def parameter_types(plan: Plan | None) -> dict[str, Any]:
    """Those that a program declares, or that a routine's annotations and defaults give."""
    declared = _DECLARED.findall("\n".join(s.code for s in plan.steps if s.code) if plan else "")
    found = [(name, _type_of(ast.Constant(hint), None)) for name, hint in declared]
    found += ((n, _type_of(hint, default)) for n, hint, default in _parameters(_routine_of(plan)))
    return {name: kind for name, kind in found if kind is not None}


def with_inputs(
    plan: Plan, inputs: Mapping[str, Any], given: Collection[str], kept: Collection[str]
) -> tuple[Plan, dict[str, Any]]:
    """A routine's plan with its arguments named, and the inputs with text read as their types.

    Any other plan stays as it is. Of the inputs that were not `given` to this run, only those
    `kept` from the run that it reuses can take the place of a default.

    Raises:
        PlanError: An input is missing, unknown, or text that does not spell its type.
    """
    if (function := _routine_of(plan)) is None:
        return plan, _typed(plan, inputs, "")
    defaults = {name: default for name, _, default in _parameters(function)}
    takes = f"It takes: {function.name}({ast.unparse(function.args)})."
    unknown = [name for name in given if name in inputs and name not in defaults]
    if unknown and function.args.kwarg is None:
        raise PlanError(f"The routine has no input named {listed(unknown)}. {takes}")
    if missing := [n for n, default in defaults.items() if default is None and n not in inputs]:
        raise PlanError(f"The routine needs a value in inputs for {listed(missing)}. {takes}")
    values = _typed(plan, inputs, takes)
    names = [*(n for n in defaults if n in (*given, *kept) or defaults[n] is None), *unknown]
    passed = ", ".join(_argument(name, function) for name in names if name in inputs)
    [step] = plan.steps
    before = lines_of(step.code or "")[: shared_tree(step.code).body[-1].lineno - 1]
    has_answer = any(isinstance(each, ast.Return) and each.value for each in ast.walk(function))
    call = f"{function.name}({passed})" + ("" if has_answer else ' or "Done."')
    code = "\n".join([*before, f"{ANSWER}({call})"])
    return plan.model_copy(update={"steps": [step.model_copy(update={"code": code})]}), values


def _typed(plan: Plan, inputs: Mapping[str, Any], takes: str) -> dict[str, Any]:
    values = dict(inputs)
    for name, kind in parameter_types(plan).items() if inputs else ():
        if isinstance(data := inputs.get(name), str | int | float | list | dict):
            values[name] = _read_as(kind, data, f"The input {name!r}", takes)
    return values


def _routine_of(plan: Plan | None) -> ast.FunctionDef | None:
    """The function, if the plan is one step that ends with it and `answer(it(**inputs))`."""
    if plan is None or len(plan.steps) != 1 or f"**{INPUTS}" not in (plan.steps[0].code or ""):
        return None
    match shared_tree(plan.steps[0].code).body:
        case [*_, ast.FunctionDef() as function, ast.Expr(ast.Call(args=[call]) as last)]:
            is_called = ast.unparse(call) == f"{function.name}(**{INPUTS})"
            return function if is_called and called_name(last) == ANSWER else None
    return None


def _parameters(
    function: ast.FunctionDef | None,
) -> list[tuple[str, ast.expr | None, ast.expr | None]]:
    """Each one's name, annotation and default."""
    if function is None:
        return []
    args = function.args
    ordered = [*args.posonlyargs, *args.args]
    defaults = [*[None] * (len(ordered) - len(args.defaults)), *args.defaults, *args.kw_defaults]
    pairs = zip([*ordered, *args.kwonlyargs], defaults, strict=True)
    return [(each.arg, each.annotation, default) for each, default in pairs]


def _argument(name: str, function: ast.FunctionDef) -> str:
    value = f"{INPUTS}[{name!r}]"
    if any(each.arg == name for each in function.args.posonlyargs):
        return value
    return f"{name}={value}" if name.isidentifier() else f"**{{{name!r}: {value}}}"


def _type_of(annotation: ast.expr | None, default: ast.expr | None) -> Any:
    if annotation is None:
        kind = type(default.value) if isinstance(default, ast.Constant) else None
        return int | float if kind is int else kind if kind in _PLAIN else None
    try:
        return _evaluated(annotation)
    except (KeyError, TypeError, SyntaxError, ValueError):
        return None


def _evaluated(node: ast.expr) -> Any:
    """Raises `KeyError` for a type that is not known here."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return _TYPES[name]
        case ast.Constant(None):
            return None
        case ast.Constant(str(quoted)):
            return _evaluated(python_tree(quoted, "eval").body)
        case ast.Subscript(ast.Name("Literal") | ast.Attribute(_, "Literal"), choices):
            return operator.getitem(Literal, ast.literal_eval(choices))
        case ast.BinOp(left, ast.BitOr(), right):
            return operator.or_(_evaluated(left), _evaluated(right))
        case ast.Subscript(outer, inner):
            return _evaluated(outer)[_evaluated(inner)]
        case ast.Tuple(parts):
            return tuple(map(_evaluated, parts))
    raise KeyError(node)


def _read_as(kind: Any, data: Any, what: str, takes: str) -> Any:
    adapter = TypeAdapter(kind)
    for value in (data, from_json_text(data)):
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
    raise PlanError(f"{what} cannot be {excerpt(str(data), 80)!r}. {reason}. {takes}".strip())
