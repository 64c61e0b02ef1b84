"""`Routine`: one documented function, with its imports."""

import ast
import symtable
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.scope import Outline
from plan_and_execute._plan.python.syntax import (
    OURS,
    bindings,
    names_read,
    outside_functions,
    parse,
)
from plan_and_execute._plan.values.fingerprints import digest

Import = ast.Import | ast.ImportFrom


@dataclass(frozen=True)
class Routine:
    name: str
    source: str
    about: str
    """Its name, parameters and docstring, by which it is matched to a task."""
    imports: Mapping[str, str]
    """What each name that it imports stands for."""
    needs: frozenset[str]
    """The other names that it takes from outside: tools, routines and Python's own."""

    @classmethod
    def of(cls, source: str) -> "Routine":
        """Raises `PlanError` if the source is anything else."""
        code = Outline(source)
        if (function := function_in(code.tree)) is None:
            raise PlanError(
                "A routine is one function with a docstring, and its imports. Put any constant or "
                "helper inside it."
            )
        name, words, body = function.name, ast.get_docstring(function) or "", code.tree.body
        own = {*(alias for each in body if isinstance(each, Import) for alias in each.names)}
        imports = {bound: code.imports[node] for bound, node in code.bindings if node in own}
        for bound, node in code.bindings:
            if bound in imports and code.imports.get(node) != imports[bound]:
                raise PlanError(f"{bound} is imported, and is also the name of something else.")
        if any(isinstance(node, ast.Global) for node in ast.walk(function)):
            raise PlanError("It must have no global variable.")
        if any(each.startswith(OURS) for each in code.read):
            raise PlanError("It must not refer to a step.")
        about = " ".join([name, name, *(each for each, _ in bindings(function.args)), words])
        needs = globals_of(source) - imports.keys() - {name}
        return cls(name, source.strip("\n") + "\n", about, imports, frozenset(needs))

    @property
    def version(self) -> str:
        """Any edit changes it."""
        return digest(self.source)

    def renamed(self, names: Mapping[str, str]) -> "Routine":
        """With other names for itself, its imports or the routines that it calls."""
        outer = {self.name, *self.imports, *self.needs}
        if not (names := {old: new for old, new in names.items() if old in outer and old != new}):
            return self
        used = globals_of(self.source) & names.keys()
        for node in ast.walk(tree := parse(self.source)):
            match node:
                case ast.Name(name) if name in used:
                    node.id = names[name]
                case ast.FunctionDef(name) if name in used or node in tree.body:
                    node.name = names.get(name, name)
                case ast.alias(name, other) if (bound := other or name.split(".")[0]) in names:
                    node.name, node.asname = name if other else bound, names[bound]
                case ast.arg(_, ast.expr() as kind) if names_read(kind) & used:
                    node.annotation = ast.Constant(ast.unparse(kind))  # inputs are read by it
        return Routine.of(ast.unparse(tree))


def gist(tree: ast.AST) -> str:
    """What some code does, less its layout, comments and parameters' annotations."""
    for node in ast.walk(tree := deepcopy(tree)):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.dump(tree)


def function_in(tree: ast.Module) -> ast.FunctionDef | None:
    """The documented function, if the code holds nothing else but imports and a docstring."""
    body = tree.body[ast.get_docstring(tree) is not None :]
    match [statement for statement in body if not isinstance(statement, Import)]:
        case [ast.FunctionDef() as function] if ast.get_docstring(function):
            return function
    return None


def with_callees(names: Iterable[str], routines: dict[str, Routine]) -> dict[str, Routine]:
    """The routines of these names, and all that they call."""
    found: dict[str, Routine] = {}
    for name in (waiting := [*names]):
        if name in routines and name not in found:
            found[name] = routines[name]
            waiting += sorted(routines[name].needs)
    return found


def globals_of(source: str) -> set[str]:
    """The names that code reads from the top level."""
    tables = [symtable.symtable(source, "<code>", "exec")]
    for table in tables:
        tables += table.get_children()
    symbols = (symbol for table in tables for symbol in table.get_symbols())
    return {each.get_name() for each in symbols if each.is_global() and each.is_referenced()}


def top_level(tree: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Each name that code binds outside its functions, with the node that binds it."""
    outside = set(outside_functions(tree))
    return ((name, node) for name, node in bindings(tree) if node in outside)
