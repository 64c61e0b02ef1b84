"""Our own source for the evaluator: the prelude, and each module that is not wholly its own.

Code shares its globals with this source, so every name here gets a reserved prefix.
"""

import ast
import textwrap
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from importlib.resources import files

from plan_and_execute._code.crossing import ZONE
from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.scope import outline
from plan_and_execute._plan.python.syntax import OURS, bindings, outside_functions, python_tree

UNKNOWN = f"<{OURS}unknown>"
"""Is in each placeholder of a dry run."""
SHORT_TEXT = 16
"""A computed text of fewer bytes has no identity of its own in the evaluator."""
_BUILTINS = sorted(library.BUILTINS | {"KeyboardInterrupt", "NotImplementedError", "eval"})
_METHOD = "_method"


def _read(*names: str) -> str:
    return "\n".join(files(__package__).joinpath(f"{n}.monty").read_text("utf-8") for n in names)


def _defined(body: list[ast.stmt]) -> set[str]:
    classes = [node for node in body if isinstance(node, ast.ClassDef)]
    outside = {part for node in body if node not in classes for part in outside_functions(node)}
    own = {name for name, binder in bindings(ast.Module(body, [])) if binder in outside}
    return own | {kind.name for kind in classes}


def _renamed(body: list[ast.stmt], names: Mapping[str, str]) -> str:
    for node in ast.walk(tree := ast.Module(body, [])):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.Global):
            node.names = [names[name] for name in node.names]
        elif isinstance(node, ast.alias):
            node.asname = names[node.name]
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.name = names[node.name] if node in body else node.name
            node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
    return ast.unparse(tree)


def _by_kind(table: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """As texts, which the evaluator loads far sooner than sets."""
    return {kind: f" {' '.join(sorted(names))} " for kind, names in table.items()}


def _prelude_body() -> list[ast.stmt]:
    lacks = {kind: "|".join(patterns) for kind, patterns in library.LACKS.items()}
    given = {
        "OURS": OURS,
        "UNKNOWN": UNKNOWN,
        "ZONE": ZONE,
        "LACKS": lacks,
        "SHORT_TEXT": SHORT_TEXT,
    }
    tables = ("METHODS", "CLASS_METHODS", "REAL_METHODS", "ATTRIBUTES")
    lines = [f"{name} = {value!r}" for name, value in given.items()]
    lines += [f"{name} = {_by_kind(getattr(library, name))!r}" for name in tables]
    tree: ast.Module = python_tree(
        "\n".join([*lines, _read("prelude", "json_text", "real", "tables", "unknowns")])
    )
    return tree.body


@cache
def _shared() -> dict[str, str]:
    """The prelude's names, and what they become."""
    names = {*_defined(_prelude_body()), *_BUILTINS, "host", "ERRORS", "MAX_CHARS"}
    return {name: OURS + name for name in sorted(names)}


@cache
def mended_methods() -> frozenset[str]:
    """The names of the methods that must be called by way of the prelude's `method`."""
    own = {name.removesuffix(_METHOD) for name in _shared() if name.endswith(_METHOD)}
    return frozenset(own.union(*library.REAL_METHODS.values()))


@cache
def prelude() -> str:
    names = _shared()
    errors = ", ".join(f"{name!r}: {name}" for name in sorted(library.ERRORS))
    methods = [name for name in names if name.endswith(_METHOD)]
    return "\n".join(
        [
            *(f"{OURS}{name} = {name}" for name in _BUILTINS),
            f"{OURS}ERRORS = {{{errors}}}",
            _renamed(_prelude_body(), names),
            *(f"{OURS}methods[{name.removesuffix(_METHOD)!r}] = {names[name]}" for name in methods),
            *(f"{name[:-1]} = {names[name]}" for name in names if name.endswith("_")),
        ]
    )


def module_name(module: str) -> str | None:
    """The name of what stands for a module, or `None` if the evaluator's own will do."""
    is_native = library.MODULES.get(module) == library.NATIVE.get(module)
    return None if is_native else f"{OURS}module_{module.replace('.', '_')}"


def packages_for(codes: Iterable[str]) -> tuple[str, ...]:
    """Those that these pieces of code import, and that need `loading`."""
    imported = {name.split(".")[0] for code in codes for name in outline(code).imports.values()}
    return tuple(sorted(filter(module_name, imported)))


@cache
def loading(package: str) -> str:
    """A statement that makes what stands for a package, unless that has been done."""
    modules = [each for each in library.MODULES if each.partition(".")[0] == package]
    source = "\n".join(map(_module, sorted(modules, reverse=True)))
    source += f"\n{OURS}loaded.add({package!r})"
    return f"if {package!r} not in {OURS}loaded:\n{textwrap.indent(source, '    ')}\n"


def _module(module: str) -> str:
    """A class whose attributes are the module's members."""
    blocks = python_tree(_read("re" if module == "re" else "modules")).body
    body = [
        part for each in blocks if each.test.comparators[0].value == module for part in each.body
    ]
    names = _shared() | {name: f"{module_name(module)}_{name}" for name in _defined(body)}
    lines = [_renamed(body, names)]
    lines += [f"import {library.home_of(module)} as {OURS}native"] * (module in library.NATIVE)
    lines += [f"class {module_name(module)}:"]
    lines += [f"    {m} = {_member(module, m, names)}" for m in sorted(library.MODULES[module])]
    return "\n".join(lines)


def _member(module: str, member: str, names: Mapping[str, str]) -> str:
    whole = f"{module}.{member}"
    native = f"{OURS}native.{member}" if member in library.NATIVE.get(module, ()) else None
    if member in library.OWN.get(module, ()):
        return names[member]
    if member not in library.REAL.get(module, ()):
        return native or str(module_name(whole))
    real = getattr(import_module(library.home_of(module)), member)
    if isinstance(real, type):  # it must stay a class, so its calls are rewritten instead
        return native or names[member]
    return (
        f"{OURS}real_function({whole!r}, {native})" if callable(real) else f"{OURS}real({whole!r})"
    )
