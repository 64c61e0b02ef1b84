"""Making syntax trees that call the evaluator's prelude."""

import ast
from typing import Any

from plan_and_execute._core.program.syntax import OURS, python_tree


def ours(name: str, ctx: ast.expr_context | None = None) -> ast.Name:
    return ast.Name(OURS + name, ctx or ast.Load())


def call(function: str, *args: Any) -> ast.Call:
    """A call of one of the prelude's functions. An argument may be a node or a plain value."""
    return ast.Call(ours(function), [node(arg) for arg in args], [])


def node(value: Any) -> ast.expr:
    if isinstance(value, ast.expr):
        return value
    if isinstance(value, list | tuple):
        return ast.List([node(item) for item in value], ast.Load())
    return ast.Constant(value)


def function(body: ast.expr, *parameters: str) -> ast.Lambda:
    arguments = ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])
    return ast.Lambda(arguments, body)


def statements(source: str) -> list[ast.stmt]:
    """Statements in which `@` starts a name of ours."""
    tree: ast.Module = python_tree(source.replace("@", OURS))
    return tree.body


def expression(source: str) -> ast.expr:
    tree: ast.Expression = python_tree(source.replace("@", OURS), "eval")
    return tree.body


def assign(target: ast.expr, value: ast.expr) -> ast.Assign:
    return ast.Assign([target], value, lineno=0)


def guarded(body: list[ast.stmt], handler: str) -> ast.Try:
    """The statements, in a `try` that gives `handler` any error as `@error`."""
    catch = ast.ExceptHandler(ours("BaseException"), f"{OURS}error", statements(handler))
    return ast.Try(body, [catch], [], [])
