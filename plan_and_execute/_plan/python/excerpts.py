"""Code steps that are taken out of their run: what they need from it, and what they can lose."""

import ast
import builtins
import re
from collections.abc import Iterable, Sequence

from plan_and_execute._plan.python.library import INPUTS, REPLAN
from plan_and_execute._plan.python.scope import outline
from plan_and_execute._plan.python.syntax import (
    OURS,
    bindings,
    called_name,
    lines_of,
    names_needed,
    reference_names,
    shared_tree,
)
from plan_and_execute._plan.references import replace_in_code
from plan_and_execute._plan.step import Step, continued_by

_TYPES = {name for name, value in vars(builtins).items() if isinstance(value, type)}


def heirs_of(step_id: int, steps: Sequence[Step]) -> list[Step]:
    """The steps that start with this one's variables, directly or by way of another."""
    by_id = {step.id: step for step in steps}
    return [
        step
        for step in steps
        if any(each.continues == step_id for each in (step, *continued_by(step, by_id)))
    ]


def names_from_outside(steps: Iterable[Step]) -> set[str]:
    """The names that these code steps, run in turn, may read before they give them a value."""
    bound: set[str] = set()
    needed: set[str] = set()
    for step in steps:
        bound.update(step.args)
        for statement in shared_tree(step.code or "").body:
            if isinstance(statement, ast.FunctionDef):
                bound.add(statement.name)
            elif isinstance(statement, ast.Import | ast.ImportFrom):
                bound.update(name for name, _ in bindings(statement))
            needed.update(names_needed(statement, bound))
    return needed


def variables_from_outside(steps: Sequence[Step]) -> set[str]:
    """Those of `names_from_outside` that cannot be tools or Python's own.

    A name that is only called or lent is left to the checks of a run, which know the tools.
    """
    nodes = [node for step in steps for node in ast.walk(outline(step.code or "").tree)]
    functions: set[ast.AST] = set()
    for node in nodes:
        match node:
            case ast.Call(function) | ast.keyword("key", function):
                functions.add(function)
            case ast.keyword("tools", ast.List(lent) | ast.Tuple(lent)):
                functions.update(lent)
    values = {node.id for node in nodes if isinstance(node, ast.Name) and node not in functions}
    needed = (names_from_outside(steps) & values) - _TYPES - {INPUTS, "__name__"}
    return {name for name in needed if not name.startswith(OURS)}


def without_closing_replan(code: str) -> str:
    """The code without a `replan(...)` that is its last statement. Calls among its data stay."""
    last = next(reversed(shared_tree(code).body), None)
    call = last.value if isinstance(last, ast.Expr) else None
    if last is None or not isinstance(call, ast.Call) or called_name(call) != REPLAN:
        return code
    names = reference_names(code)
    lines = lines_of(replace_in_code(code, lambda found: names[found.text]))[: last.lineno]
    data = ast.List(call.args, ast.Load())
    has_calls = any(isinstance(node, ast.Call) for node in ast.walk(data))
    # With nothing in its place, the statement before would become the step's output.
    lines[-1] = lines[-1].encode()[: last.col_offset].decode()
    lines[-1] += ast.unparse(data) if has_calls else "pass"
    texts = {name: text for text, name in names.items()}
    return re.sub(rf"{OURS}\w+", lambda name: texts[name[0]], "\n".join(lines))
