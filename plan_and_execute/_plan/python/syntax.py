"""Reading code into a syntax tree. Nothing here runs it."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.references import references_in_code, replace_in_code
from plan_and_execute._plan.values.text import excerpt

MAX_CODE_CHARS = 100_000
MAX_NESTING = 100
MAX_CACHED = 512
"""Pieces of code. Each turn of a thread goes through all its earlier ones."""
OURS = "_pe_"
"""Starts each name that we add to code, and none of the code's own."""

Comprehension: TypeAlias = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Function: TypeAlias = ast.FunctionDef | ast.Lambda
_PARSE_TRIES = 100
_TOO_DEEP = f"The code is nested more than {MAX_NESTING} levels deep. Use more statements."


def lines_of(code: str) -> list[str]:
    """As Python counts them, which `str.splitlines` does not."""
    return re.split(r"\r\n|\r|\n", code)


def at_line(code: str, line: int, problem: str) -> str:
    """A problem, with the number and the text of its line."""
    text = "".join(lines_of(code)[line - 1 : line]).strip()
    return f"line {line} (`{excerpt(text, 120)}`): {problem}"


def reference_names(code: str) -> dict[str, str]:
    """The name that stands for each reference in the tree, by the reference's text."""
    return {found.text: f"{OURS}ref{n}" for n, found in enumerate(references_in_code(code))}


def python_tree(source: str, mode: str = "exec") -> Any:
    """`ast.parse`. Early releases of 3.11 may fail it if another thread parses too (gh-106905)."""
    for _ in range(_PARSE_TRIES - 1):
        with suppress(SystemError):
            return ast.parse(source, "<code>", mode)
    return ast.parse(source, "<code>", mode)


def literal(source: str) -> Any:
    """`ast.literal_eval` of a text, by way of `python_tree`."""
    return ast.literal_eval(python_tree(source.lstrip(" \t"), "eval"))


def parse(code: str) -> ast.Module:
    """A tree of the caller's own. Raises `PlanError` if the code is not Python, or is too large."""
    if len(code) > MAX_CODE_CHARS:
        raise PlanError(f"The code is over the limit of {MAX_CODE_CHARS:,} characters.")
    if ours := re.search(rf"\b{OURS}\w*", code):
        line = len(lines_of(code[: ours.start()]))
        raise PlanError(at_line(code, line, f"names that start with {OURS} are reserved."))
    names = reference_names(code)
    try:
        tree: ast.Module = python_tree(replace_in_code(code, lambda found: names[found.text]))
        _check_nesting(tree)
        compile(tree, "<code>", "exec", dont_inherit=True)  # finds a stray `return` or `break`
    except SyntaxError as error:
        raise PlanError(at_line(code, error.lineno or 1, f"SyntaxError: {error.msg}.")) from None
    except (RecursionError, MemoryError):
        raise PlanError(_TOO_DEEP) from None
    except PlanError:
        raise
    except ValueError as error:
        raise PlanError(f"The code is not text that Python can read: {error}.") from None
    return tree


shared_tree = lru_cache(maxsize=MAX_CACHED)(parse)
"""`parse`, for callers that leave the tree as it is."""


def _check_nesting(tree: ast.AST) -> None:
    level = [tree]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise PlanError(_TOO_DEEP)


def bindings(tree: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Each name that is bound anywhere in the tree, with the node that binds it."""
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
                yield name, node
            case ast.alias():
                yield node.asname or node.name.partition(".")[0], node
            case ast.FunctionDef(name=name) | ast.ExceptHandler(name=str(name)):
                yield name, node
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                yield name, node
            case ast.MatchMapping(rest=str(name)):
                yield name, node


def names_in(tree: ast.AST) -> set[str]:
    """Every name that the tree reads or binds."""
    return names_read(tree) | {name for name, _ in bindings(tree)}


def names_read(tree: ast.AST) -> set[str]:
    updated = {id(node.target) for node in ast.walk(tree) if isinstance(node, ast.AugAssign)}
    return {
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Load) or id(node) in updated)
    }


def names_kept(tree: ast.AST) -> set[str]:
    """The names in functions and generators, which may be used long after their statement."""
    lazy = (node for node in ast.walk(tree) if isinstance(node, Function | ast.GeneratorExp))
    return {name for node in lazy for name in names_in(node)}


def names_needed(node: ast.AST, bound: set[str]) -> Iterator[str]:
    """The names that it may read before it has given them a value. It adds to `bound`."""
    parts: list[ast.AST] = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name):
            bound.add(name)
        case ast.Name(name) | ast.AugAssign(ast.Name(name)) if name not in bound:
            yield name
    if isinstance(node, ast.Assign | ast.Tuple | ast.arguments):
        parts.reverse()  # values come before the names that they are given to
    elif isinstance(node, ast.comprehension):
        parts = [node.iter, node.target, *node.ifs]
    else:  # what it binds may not last, or may never be bound
        bound = set(bound)
        if isinstance(node, ast.For):
            parts = [node.iter, ast.Module(node.orelse, []), node.target, *node.body]
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr):
            parts.reverse()
        elif isinstance(node, Comprehension):
            parts.sort(key=lambda part: not isinstance(part, ast.comprehension))
        elif isinstance(node, ast.If | ast.Try):
            parts = [*node.handlers, *node.finalbody] if isinstance(node, ast.Try) else [node.test]
            parts += [ast.Module(node.body, []), ast.Module(node.orelse, [])]
    for part in parts:
        yield from names_needed(part, bound)


def outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but in the order written, and into no function or comprehension."""
    yield node
    if not isinstance(node, Function | Comprehension):
        for child in ast.iter_child_nodes(node):
            yield from outside_functions(child)


def called_name(node: ast.AST) -> str | None:
    """`f`, if the node is a call such as `f(...)`."""
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
