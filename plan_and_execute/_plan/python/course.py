"""The course of a program: all that decides which effects it makes, and for which items.

A repair with the same course as the program that failed is the whole job. One that slices the
list, passes over an item or adds a call may be only what was left of it.
"""

import ast
from collections.abc import Collection, Iterator, Sequence

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.library import ANSWER
from plan_and_execute._plan.python.scope import functions_of, outline
from plan_and_execute._plan.python.syntax import called_name, names_in, names_read
from plan_and_execute._plan.python.writing import as_python
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import ToolSpec

_JUMPS = ast.Break | ast.Continue | ast.Return | ast.Raise


def course_of(steps: Sequence[Step], tools: Collection[ToolSpec]) -> list[str] | None:
    """The course, for comparing; `None` unless the program loops over what it reads itself."""
    calls = (step for step in steps if step.code is None)
    names = {step.id: step.variable or f"result_{n}" for n, step in enumerate(calls)}
    try:
        program = outline("\n".join(as_python(step, names) for step in steps))
    except PlanError:
        return None
    functions = functions_of(tools)
    effects = {name for name, tool in functions.items() if not tool.read_only}
    body = list(program.tree.body)
    variables = {name for name, _ in program.bindings}
    while body and names_in(body[-1]).isdisjoint(effects | program.helpers.keys()):
        body.pop()  # what follows the last effect decides nothing
    deciding = effects | program.helpers.keys() | {ANSWER}
    while True:
        parts = [part for each in body for part in _parts(each, deciding, effects, False)]
        read = {name for part in parts if isinstance(part, ast.AST) for name in names_read(part)}
        if read & variables <= deciding:
            break
        deciding |= read & variables
    if "For" not in parts or read.isdisjoint(functions.keys() - effects):
        return None
    return [part if isinstance(part, str) else ast.dump(part) for part in parts]


def _parts(
    node: ast.AST, deciding: set[str], effects: set[str], is_in_loop: bool
) -> Iterator[ast.AST | str]:
    """What in a statement bears on the effects. In a loop, their arguments do not."""
    inside = list(ast.walk(node))
    bears = names_in(node) & deciding or any(
        isinstance(each, _JUMPS) or (isinstance(each, ast.keyword) and each.arg == "tools")
        for each in inside
    )
    calls = [each for each in inside if called_name(each) in effects]
    if not bears:
        return
    if isinstance(node, ast.For | ast.If):
        yield type(node).__name__
        yield from (node.target, node.iter) if isinstance(node, ast.For) else (node.test,)
        for block in (node.body, node.orelse):
            for each in block:
                yield from _parts(each, deciding, effects, is_in_loop or isinstance(node, ast.For))
            yield "end"
    elif is_in_loop and isinstance(node, ast.Expr) and calls == [node.value]:
        yield f"{called_name(node.value)}()"
    else:
        yield node
