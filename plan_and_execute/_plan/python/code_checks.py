"""Checking code before any of it runs. What the evaluator would run differently is refused."""

import ast
import builtins
import keyword
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from plan_and_execute._plan.arguments import argument_problems
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.library import ANSWER, ASK, INPUTS, MODULES, OWN_NAMES, REPLAN
from plan_and_execute._plan.python.scope import Scope, named_arguments
from plan_and_execute._plan.python.syntax import (
    OURS,
    Comprehension,
    at_line,
    bindings,
    called_name,
    names_read,
    outside_functions,
    shared_tree,
)
from plan_and_execute._plan.references import escape, map_strings
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.text import listed

_NO_ASYNC = "async and await are not available. Call tools as plain functions."
_NO_YIELD = "yield is not available. Return a list."
_REFUSED = {
    ast.ClassDef: "classes are not available. Use dicts and functions.",
    ast.With: "with is not available, and there are no files.",
    ast.TryStar: "except* is not available. Use except.",
    **dict.fromkeys([ast.Yield, ast.YieldFrom], _NO_YIELD),
    **dict.fromkeys([ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith, ast.Await], _NO_ASYNC),
}
_JUMPS = (ast.Return, ast.Break, ast.Continue)
_NOT_YET_KNOWN = "${1}"


def code_problems(
    step: Step,
    earlier: Sequence[Step],
    tools: Mapping[str, ToolSpec] | None,
    inputs: Mapping[str, Any] | None,
    may_replan: bool = True,
) -> list[str]:
    """What is wrong with a code step that continues `earlier` ones, each with its line."""
    code = step.code or ""
    try:
        scope = Scope([*earlier, step], (tools or {}).values())
    except PlanError as error:
        return [str(error)]
    if not scope.trees[-1].body:
        return ["the code is empty."]
    found = _CodeChecker(scope, tools is not None, inputs, may_replan).problems()
    by_problem = {problem: line for line, problem in sorted(found, reverse=True)}
    in_order = sorted(by_problem, key=by_problem.__getitem__)
    return [
        *_in_variables(step, scope),
        *(at_line(code, by_problem[problem], problem) for problem in in_order),
    ]


def ending_problems(code: str) -> list[str]:
    """For a code step that is not the plan's last."""
    try:
        calls = [node for node in ast.walk(shared_tree(code)) if isinstance(node, ast.Call)]
    except PlanError:
        return []
    return [
        at_line(code, call.lineno, f"only the last step can call {called_name(call)}().")
        for call in calls
        if called_name(call) in (ANSWER, REPLAN)
    ][:1]


def _in_variables(step: Step, scope: Scope) -> Iterator[str]:
    for name in step.args:
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith(OURS):
            yield f"args are the code's variables, and {name!r} cannot be a variable's name."
        elif name in scope.tools or name in (ASK, REPLAN):
            yield f"the variable {name!r} would hide the function of that name. Rename it."


class _CodeChecker:
    """Finds the problems of the last piece of code in a scope."""

    def __init__(
        self, scope: Scope, knows_tools: bool, inputs: Mapping[str, Any] | None, may_replan: bool
    ) -> None:
        self._scope, self._tree = scope, scope.trees[-1]
        self._knows_tools, self._inputs, self._may_replan = knows_tools, inputs, may_replan
        nodes = list(ast.walk(self._tree))
        handlers = (node.type for node in nodes if isinstance(node, ast.ExceptHandler))
        self._caught = {node for kind in handlers if kind for node in ast.walk(kind)}
        targets = (node.target for node in nodes if isinstance(node, ast.comprehension))
        self._loop_variables = {node for target in targets for node in ast.walk(target)}
        self._sort_keys = {n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "key"}
        self._uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))

    def problems(self) -> Iterator[tuple[int, str]]:
        for node in ast.walk(self._tree):
            placed = node.target if isinstance(node, ast.comprehension) else node
            line = getattr(placed, "lineno", 1)
            yield from ((line, problem) for problem in self._in_node(node))
        for name, node in bindings(self._tree):
            is_local = isinstance(node, ast.arg) or node in self._loop_variables
            is_ours = name in (ASK, REPLAN) or (name == ANSWER and not isinstance(node, ast.Name))
            if (name in self._scope.tools or is_ours) and not is_local:
                yield (
                    getattr(node, "lineno", 1),
                    f"{name} already exists, and cannot be defined or assigned. Call it as it is, "
                    "and give your own variables other names.",
                )

    def _in_node(self, node: ast.AST) -> Iterator[str]:
        if type(node) in _REFUSED:
            yield _REFUSED[type(node)]
        match node:
            case ast.Name(ctx=ast.Load()):
                yield from self._in_name(node)
            case ast.Import():
                yield from (problem for alias in node.names for problem in _in_import(alias.name))
            case ast.ImportFrom():
                module = "." * node.level + (node.module or "")
                yield from (problem for a in node.names for problem in _in_import(module, a.name))
            case ast.Attribute():
                yield from self._in_attribute(node)
            case ast.Call():
                yield from self._in_call(node)
            case ast.comprehension(target):
                if any(isinstance(n, ast.Attribute | ast.Subscript) for n in ast.walk(target)):
                    yield "a comprehension can only assign to names. Use a for loop."
            case ast.GeneratorExp() if _shares_variables(node, self._uses, self._sort_keys):
                yield (
                    "a generator cannot share its variables with a lambda or, through :=, with the "
                    "code around it. Use a list comprehension or a for loop."
                )
            case ast.Try() if any(map(_jumps_out, node.finalbody)):
                yield "return, break and continue are not available inside finally."

    def _in_name(self, node: ast.Name) -> Iterator[str]:
        name, scope = node.id, self._scope
        if name == REPLAN and not self._may_replan:
            yield 'replan is not allowed (replan="never"). Plan the whole task.'
        for module in library.UNUSABLE & scope.modules_behind(name):
            yield _no_module(module)
        known = {*scope.bound, *scope.tools, *library.BUILTINS, *OWN_NAMES, INPUTS, "__name__"}
        is_caught = node in self._caught and name in library.CATCHABLE_ONLY
        if name in known or name.startswith(OURS) or is_caught:
            return
        if name.startswith("__") or (self._knows_tools and name in vars(builtins)):
            yield f"{name} is not available."
        elif self._knows_tools:
            yield f"{name} is not defined. {self._remedy(name, known)}"

    def _remedy(self, name: str, known: set[str]) -> str:
        if name in MODULES:
            return f"Write `import {name}` first."
        if module := next((m for m in MODULES if name in MODULES[m] and len(name) > 2), None):
            return f"If you mean {module}.{name}, write `from {module} import {name}` first."
        close = get_close_matches(name, sorted(known), n=1, cutoff=0.75)
        return f"Did you mean {close[0]}?" if close else f"Tools: {listed(self._scope.tools)}."

    def _in_attribute(self, node: ast.Attribute) -> Iterator[str]:
        owner = self._scope.library_name(node.value)
        if node.attr.startswith("__") and node.attr not in library.SPECIAL_NAMES:
            yield f"{node.attr} is not available."
        elif owner in MODULES:
            yield from _in_import(owner, node.attr)
        elif node.attr != "args" and self._is_an_error(node.value):
            yield f"an error has no .{node.attr} here. Use str() of it."
        elif node.attr in ("prec", "rounding") and self._sets_the_context(node):
            yield "changing decimal's context is not available. Use quantize, with rounding=."
        elif getattr(node.value, "id", None) == INPUTS and INPUTS not in self._scope.bound:
            inputs = self._inputs
            if inputs is not None and node.attr not in inputs and not hasattr(dict, node.attr):
                yield f"the input {node.attr!r} was not given. Inputs: {listed(inputs)}."

    def _is_an_error(self, node: ast.expr) -> bool:
        binders = self._scope.bound.get(getattr(node, "id", ""), [None])
        return all(isinstance(each, ast.ExceptHandler) for each in binders)

    def _sets_the_context(self, node: ast.Attribute) -> bool:
        names = map(self._scope.library_name, ast.walk(self._tree))
        return isinstance(node.ctx, ast.Store) and "decimal.getcontext" in names

    def _in_call(self, node: ast.Call) -> Iterator[str]:
        if isinstance(method := node.func, ast.Attribute):
            owner = self._scope.library_name(method.value)
            is_member = owner in MODULES or getattr(method.value, "id", None) in MODULES
            if method.attr in library.MISSING_METHODS and not is_member:
                yield f"the method {method.attr} is not available. Do without it."
            if method.attr in library.PANDAS_METHODS and not is_member:
                yield f"there is no .{method.attr}(). {library.NO_PANDAS}"
        name, named = called_name(node), {each.arg: each.value for each in node.keywords}
        yield from self._in_library_call(node)
        if None in named or any(isinstance(arg, ast.Starred) for arg in node.args):
            return
        if name == ASK and not (node.args and named.keys() <= {"returns", "tools"}):
            yield "ask takes (question, *data, returns=str, tools=[])."
        elif name == ANSWER and len(node.args) + len(named) != 1:
            yield "answer takes one text."
        elif tool := self._scope.tool(name):
            try:
                args = named_arguments(tool, node.args, {str(k): v for k, v in named.items()})
            except PlanError as error:
                yield str(error)
            else:
                yield from argument_problems({k: _literal(v) for k, v in args.items()}, tool)

    def _in_library_call(self, node: ast.Call) -> Iterator[str]:
        own, named = self._scope.library_name(node.func) or "", {k.arg for k in node.keywords}
        for name in sorted(library.LACKING_KEYWORDS.get(own, frozenset()) & named):
            yield f"{own} with {name}= is not available."
        has_lone_fold = named & {"fold", "tzinfo"} == {"fold"}
        if has_lone_fold and own in ("datetime.datetime", "datetime.time"):
            yield "fold= is not available without tzinfo=."
        if own.startswith("re.") and node.args and isinstance(_literal(node.args[0]), bytes):
            yield "a pattern of bytes is not available. Decode the data first."
        kinds = ast.walk(node.args[-1]) if own == "isinstance" and node.args else ()
        if library.ORDERED in map(self._scope.library_name, kinds):
            yield "isinstance with OrderedDict is not available. Use dict."


def _shares_variables(node: Any, uses: Mapping[str, int], sort_keys: set[ast.expr]) -> bool:
    """Whether a comprehension's variables are seen from outside one turn of it.

    `uses` counts each name in the whole code. A sort key is done with before its turn ends.
    """
    inside = list(ast.walk(node))
    own_uses = Counter(each.id for each in inside if isinstance(each, ast.Name))
    assigned = {each.target.id for each in inside if isinstance(each, ast.NamedExpr)}
    if any(uses[name] > own_uses[name] for name in assigned):
        return True
    first, *turn = _parts(node)
    own = _targets(node) | assigned
    return _captures(first, assigned, sort_keys) or any(_captures(p, own, sort_keys) for p in turn)


def _captures(node: ast.AST, names: set[str], sort_keys: set[ast.expr]) -> bool:
    """Whether a lambda here reads one of these variables, and not another of the same name."""
    if isinstance(node, Comprehension):
        first, *turn = _parts(node)
        seen = names - _targets(node)
        in_turn = (_captures(part, seen, sort_keys) for part in turn)
        return _captures(first, names, sort_keys) or any(in_turn)
    if isinstance(node, ast.Lambda) and node not in sort_keys:
        free = names_read(node.body) - {name for name, _ in bindings(node.args)}
        if free & names:
            return True
    return any(_captures(child, names, sort_keys) for child in ast.iter_child_nodes(node))


def _parts(node: Comprehension) -> list[ast.AST]:
    """Its first iterable, which is worked out in the scope around it, and then the rest."""
    first = node.generators[0]
    return [first.iter, *first.ifs, *(p for p in ast.iter_child_nodes(node) if p is not first)]


def _targets(node: Comprehension) -> set[str]:
    return {name for clause in node.generators for name, _ in bindings(clause.target)}


def _in_import(module: str, member: str | None = None) -> Iterator[str]:
    if module not in MODULES:
        yield from [_no_module(module)] if module not in library.UNUSABLE or member == "*" else ()
    elif member is not None and member not in MODULES[module]:
        yield f"{module}.{member} is not available. It has: {listed(sorted(MODULES[module]))}."


def _no_module(name: str) -> str:
    modules = ", ".join(library.importable_modules())
    return f"the module {name} is not available. Modules: {modules}."


def _jumps_out(statement: ast.stmt) -> bool:
    jumps = ast.Return if isinstance(statement, ast.For | ast.While) else _JUMPS
    return any(isinstance(node, jumps) for node in outside_functions(statement))


def _literal(node: ast.expr) -> Any:
    try:
        return map_strings(ast.literal_eval(node), escape)
    except (ValueError, TypeError):
        return _NOT_YET_KNOWN
