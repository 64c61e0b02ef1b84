"""What a piece of code could change, so that a dry run can pass over it."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.library import ASK, OWN_NAMES
from plan_and_execute._plan.python.scope import Scope, tools_of_ask
from plan_and_execute._plan.python.syntax import (
    Comprehension,
    Function,
    bindings,
    called_name,
    names_read,
    outside_functions,
)

HAVE_STATE = (
    "random",
    "bisect.insort",
    "time.sleep",
    "decimal.getcontext",
    "heapq.heap",
    "uuid.uuid4",
)
"""How the names begin of the library's functions that change something out of sight."""

_NEW_VALUE = Comprehension | ast.List | ast.Dict | ast.Set | ast.Constant | ast.BinOp


@dataclass(frozen=True, slots=True)
class Changes:
    assigned: list[str]
    read: list[str]
    changed: list[str] | None
    """The variables whose own objects it may change. `None` is anything that it can reach."""


def changes_of(parts: Sequence[ast.AST], scope: Scope, reads: Collection[str]) -> Changes | None:
    """The helpers that the code names count too. `reads` are the calls that may be left out.

    Returns `None` if what follows depends on more than variables: the code may make an effect or
    a check, raise, or call a function that we cannot see.
    """
    trees = [*parts]
    read, seen = set[str]().union(*map(names_read, parts)), set[str]()
    while new := read - seen:
        seen |= new
        for helper in filter(None, map(scope.helper, new)):
            trees.append(helper)
            read |= names_read(helper) - {local for local, _ in bindings(helper)}
    if not all(_can_be_left_out(node, scope, reads) for tree in trees for node in ast.walk(tree)):
        return None
    own = {node for part in parts for node in outside_functions(part)}
    own |= {n.target for part in parts for n in ast.walk(part) if isinstance(n, ast.NamedExpr)}
    assigned = {name for part in parts for name, binder in bindings(part) if binder in own}
    variables = [name for name in sorted(read) if not _is_fixed(ast.Name(name), scope)]
    return Changes(sorted(assigned), variables, objects_changed(trees, scope))


def jumps_from(parts: Sequence[ast.AST]) -> set[type[ast.AST]]:
    """The kinds of statement by which code may go elsewhere than on to what follows it."""
    found = set[type[ast.AST]]()
    for part in parts:
        if isinstance(part, ast.Break | ast.Continue | ast.Return):
            found.add(type(part))
        elif isinstance(part, ast.For | ast.While):
            found |= (jumps_from(part.body) & {ast.Return}) | jumps_from(part.orelse)
        elif not isinstance(part, Function | ast.expr):
            found |= jumps_from(list(ast.iter_child_nodes(part)))
    return found


def may_call(name: str, scope: Scope) -> bool:
    """Whether the name is the code's own, for a function that may lead to a tool or `ask`."""
    if scope.helper(name) is None:
        return name in scope.bound and scope.library_name(ast.Name(name)) is None
    names = [name]
    for each in names:
        if helper := scope.helper(each):
            names += names_read(helper).difference(names)
    return any(each == ASK or scope.tool(each) for each in names)


def _can_be_left_out(node: ast.AST, scope: Scope, reads: Collection[str]) -> bool:
    match node:
        case ast.Raise() | ast.Assert() | ast.Global() | ast.Nonlocal():
            return False
        case ast.Expr():
            name = called_name(node.value)
            return not (scope.is_call(node.value) or (name and may_call(name, scope)))
        case ast.Call(ast.Name(name)) if name == ASK:
            lent = tools_of_ask(node)
            return lent is not None and all(_is_read(each, scope, reads) for each in lent)
        case ast.Call(callee):
            return isinstance(callee, ast.Attribute | ast.Lambda) or _is_fixed(callee, scope)
        case ast.Name(name) if name in OWN_NAMES or scope.tool(name):
            return _is_read(name, scope, reads)
    return not (scope.library_name(node) or "").startswith(HAVE_STATE)


def _is_read(name: str, scope: Scope, reads: Collection[str]) -> bool:
    return (tool.name if (tool := scope.tool(name)) else name) in reads


def _is_fixed(node: ast.expr, scope: Scope) -> bool:
    """Whether it is a name that can mean only one function or module."""
    return isinstance(node, ast.Name) and bool(
        node.id == ASK or scope.tool(node.id) or scope.helper(node.id) or scope.library_name(node)
    )


def objects_changed(trees: list[ast.AST], scope: Scope) -> list[str] | None:
    """As `Changes.changed`."""
    owners: list[ast.expr] = []
    not_aliases: set[ast.AST] = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Assign([target], value):
                if isinstance(value, _NEW_VALUE) or scope.is_call(value):
                    not_aliases.add(target)
            case ast.AugAssign(target):
                not_aliases.add(target)
                owners.append(target)
            case ast.Attribute(owner, name) if name in library.CHANGING_METHODS:
                owners.append(node if scope.library_name(owner) else owner)  # as `list.sort(xs)`
            case ast.Attribute(owner) | ast.Subscript(owner) if not isinstance(node.ctx, ast.Load):
                owners.append(owner)
    aliases = {name for tree in trees for name, by in bindings(tree) if by not in not_aliases}
    names = [owner.id for owner in owners if isinstance(owner, ast.Name)]
    return sorted({*names}) if len(names) == len(owners) and aliases.isdisjoint(names) else None
