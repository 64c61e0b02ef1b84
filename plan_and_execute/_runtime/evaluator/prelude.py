"""The source of the `.monty` files, with names that code cannot rebind."""

import ast
from functools import cache
from importlib.resources import files

from plan_and_execute._core.program.library import BUILTINS, ERRORS
from plan_and_execute._core.program.syntax import OURS, bindings, outside_functions, python_tree
from plan_and_execute._core.program.unknowns import UNKNOWN

HOST = f"{OURS}host"
_FILES = ("prelude.monty", "tables.monty", "unknowns.monty")
_BUILTINS = sorted(BUILTINS | {"KeyboardInterrupt", "NotImplementedError"})


@cache
def prelude() -> str:
    sources = (files(__package__).joinpath(name).read_text("utf-8") for name in _FILES)
    tree = python_tree("\n".join([f"UNKNOWN = {UNKNOWN!r}", *sources]))
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    outside = {
        part for node in tree.body if node not in classes for part in outside_functions(node)
    }
    own = {name for name, binder in bindings(tree) if binder in outside}
    own |= {kind.name for kind in classes} | {*_BUILTINS, "host", "ERRORS", "MAX_CHARS"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in own:
            node.id = OURS + node.id
        elif isinstance(node, ast.FunctionDef | ast.ClassDef) and node in tree.body:
            node.name = OURS + node.name
        elif isinstance(node, ast.alias):
            node.asname = OURS + node.name
    errors = ", ".join(f"{name!r}: {name}" for name in sorted(ERRORS))
    return "\n".join(
        [
            *(f"{OURS}{name} = {name}" for name in _BUILTINS),
            f"{OURS}ERRORS = {{{errors}}}",
            ast.unparse(tree),
            *(f"{name[:-1]} = {OURS}{name}" for name in sorted(own) if name.endswith("_")),
        ]
    )
