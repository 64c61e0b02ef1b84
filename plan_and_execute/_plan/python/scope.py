"""What the names in a piece of code stand for, tools among them."""

import ast
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from keyword import iskeyword
from typing import TypeVar

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.library import ASK, BUILTINS, INPUTS, OWN_NAMES, REPLAN
from plan_and_execute._plan.python.syntax import (
    MAX_CACHED,
    Function,
    bindings,
    called_name,
    names_kept,
    names_read,
    shared_tree,
)
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.text import listed

T = TypeVar("T")


def identifier(name: str) -> str:
    """The name as Python can spell it."""
    letters = unicodedata.normalize("NFKC", name)
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters)
    name = name if name.isidentifier() else f"_{name}"
    return f"{name}_" if iskeyword(name) or name in OWN_NAMES else name


def functions_of(tools: Iterable[ToolSpec]) -> dict[str, ToolSpec]:
    """The tools by their names in code. One that needs no other name keeps its own."""
    functions: dict[str, ToolSpec] = {}
    for tool in sorted(tools, key=lambda tool: identifier(tool.name) != tool.name):
        name = identifier(tool.name)
        while name in functions:
            name += "_"
        functions[name] = tool
    return functions


def named_arguments(
    tool: ToolSpec, positional: Sequence[T], named: Mapping[str, T]
) -> dict[str, T]:
    """A call's arguments by the tool's own names. Raises `PlanError` if they do not fit."""
    takes = f"It takes: {listed(tool.parameters)}."
    if len(positional) > len(tool.parameters):
        raise PlanError(f"{tool.name} got {len(positional)} arguments. {takes}")
    args = dict(zip(tool.parameters, positional, strict=False))
    proper = {identifier(name): name for name in tool.parameters}
    for written, value in named.items():
        name = written if written in tool.parameters else proper.get(written, written)
        if name in args:
            raise PlanError(f"{tool.name} got the argument {name!r} twice. {takes}")
        args[name] = value
    return args


class Outline:
    """The names in one piece of code. It is shared, so nothing may change it."""

    def __init__(self, code: str) -> None:
        self.tree = tree = shared_tree(code)
        self.bindings = list(bindings(tree))
        self.read, self.kept = names_read(tree), names_kept(tree)
        self.names = self.read | {name for name, _ in self.bindings}
        self.has_durations = "timedelta" in code
        self.helpers: dict[str, Function] = {}
        self.imports: dict[ast.AST | None, str] = {}
        for node in ast.walk(tree):
            match node:
                case ast.FunctionDef(decorator_list=[]):
                    self.helpers[node.name] = node
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda() as function):
                    self.helpers[name] = function
                case ast.Import():
                    for alias in node.names:  # `import os.path` binds `os`
                        package = alias.name.partition(".")[0]
                        self.imports[alias] = alias.name if alias.asname else package
                case ast.ImportFrom():
                    self.imports |= {alias: f"{node.module}.{alias.name}" for alias in node.names}


outline = lru_cache(maxsize=MAX_CACHED)(Outline)


class Scope:
    """The names of code steps that run one after another, with no regard to where each is bound.

    A name is taken for a tool, a builtin, a module or a helper only if nothing else binds it.
    Raises `PlanError` if some code cannot be read.
    """

    def __init__(self, steps: Sequence[Step], tools: Iterable[ToolSpec]) -> None:
        self.tools = functions_of(tools)
        outlines = [outline(step.code or "") for step in steps]
        self.trees = [each.tree for each in outlines]
        self.has_durations = any(each.has_durations for each in outlines)
        self.bound: defaultdict[str, list[ast.AST | None]] = defaultdict(list)
        """The nodes that bind each name. `None` is a step's `args`."""
        self._helpers: dict[str, Function] = {}
        self._imports: dict[ast.AST | None, str] = {}
        self._used_by_helper: dict[str, set[str]] = {}
        self._meanings: dict[str, Hashable] = {}
        for name in (name for step in steps for name in step.args):
            self.bound[name].append(None)
        for each in outlines:
            for name, node in each.bindings:
                self.bound[name].append(node)
            self._helpers |= each.helpers
            self._imports |= each.imports
            self._used_by_helper |= dict.fromkeys(each.helpers, each.kept)

    def view_of(self, code: str) -> Hashable:
        """All that the scope says of this code. While that is the same, so is its rewriting."""
        names, used = set(outline(code).names), self._used_by_helper
        while more := set().union(*(used[name] for name in used.keys() & names)) - names:
            names |= more
        for name in names - self._meanings.keys():
            tool, own = self.tool(name), self.library_name(ast.Name(name))
            is_bound, is_deleted = name in self.bound, self.is_deleted(name)
            self._meanings[name] = tool and tool.name, own, self.helper(name), is_bound, is_deleted
        meanings = tuple(map(self._meanings.get, sorted(names)))
        return code, self.has_durations, meanings

    def tool(self, name: str | None) -> ToolSpec | None:
        return None if name in self.bound else self.tools.get(name or "")

    def helper(self, name: str) -> Function | None:
        return self._helpers.get(name) if len(self.bound.get(name, ())) == 1 else None

    def is_call(self, node: ast.AST) -> bool:
        """Whether the node calls a tool or `ask` by its name."""
        return called_name(node) == ASK or self.tool(called_name(node)) is not None

    def is_deleted(self, name: str) -> bool:
        nodes = self.bound.get(name, ())
        return any(isinstance(getattr(node, "ctx", None), ast.Del) for node in nodes)

    def modules_behind(self, name: str) -> set[str]:
        """The packages from which any import binds the name."""
        return {self._imports.get(each, "").split(".")[0] for each in self.bound.get(name, ())}

    def library_name(self, node: ast.AST) -> str | None:
        """Such as `len`, `re` or `re.sub`, if the node is one of Python's own."""
        if isinstance(node, ast.Attribute):
            owner = self.library_name(node.value)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return None
        if node.id not in self.bound:
            return node.id if node.id in BUILTINS and node.id not in self.tools else None
        meanings = {self._imports.get(binder) for binder in self.bound[node.id]}
        return meanings.pop() if len(meanings) == 1 else None


def tools_of_ask(call: ast.Call) -> list[str] | None:
    """The names in an `ask`'s `tools=`, as written; `None` if only running it would tell."""
    names = []
    for keyword in call.keywords:
        if keyword.arg in (None, "tools") and not isinstance(keyword.value, ast.List | ast.Tuple):
            return None
        for item in getattr(keyword.value, "elts", ()) if keyword.arg == "tools" else ():
            if not isinstance(item, ast.Name | ast.Constant):
                return None
            names.append(item.id if isinstance(item, ast.Name) else str(item.value))
    return names


def tools_of_asks(tree: ast.AST) -> list[list[str] | None]:
    """The same for each `ask` in some code."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [tools_of_ask(call) for call in calls if called_name(call) == ASK]


def tools_called_by(step: Step, tools: Collection[ToolSpec]) -> list[str]:
    """The names of the tools that a code step could call."""
    _, lent = _names_used(step.code or "")
    known = {tool.name for tool in tools} | functions_of(tools).keys()
    if step.continues is not None or lent is None or not lent <= known:
        return [tool.name for tool in tools]
    return sorted(tools_named_by(step, tools))


def tools_named_by(step: Step, tools: Collection[ToolSpec]) -> set[str]:
    """The names of the tools that are written in a step, as its own, its `tools` or in its code."""
    if step.code is None:
        return {*filter(None, [step.tool]), *(step.tools or ())}
    read, lent = _names_used(step.code)
    functions = functions_of(tools)
    known = {tool.name: tool for tool in tools} | functions
    if lent is None:  # they are in a variable, so any name that is written out may be among them
        lent = set(re.findall(r"""["']([^"']+)(?=["'])""", f"{step.code} {step.args}"))
    names = (lent & known.keys()) | (read & functions.keys())
    return {known[name].name for name in names}


def inputs_read_by(code: str) -> set[str] | None:
    """The names of the inputs that code reads; `None` if only running it would tell."""
    found, uses = [], 0
    for node in ast.walk(shared_tree(code)):
        match node:
            case ast.Name(whole):
                uses += whole == INPUTS
            case ast.Attribute(ast.Name(whole), name) if not hasattr(dict, name):
                found += [name] * (whole == INPUTS)
            case ast.Subscript(ast.Name(whole), ast.Constant(str(name))) | ast.Call(
                ast.Attribute(ast.Name(whole), "get"), [ast.Constant(str(name)), *_]
            ):
                found += [name] * (whole == INPUTS)
    return set(found) if len(found) == uses else None


def may_replan(step: Step) -> bool:
    """Whether a step could hand the run back to the planner."""
    return step.replan or (step.kind == "code" and REPLAN in _names_used(step.code)[0])


@lru_cache(maxsize=256)
def _names_used(code: str) -> tuple[set[str], set[str] | None]:
    """The names that code reads, and those that it lends to `ask` if they are plain to see."""
    try:
        tree = shared_tree(code)
    except PlanError:
        return set(), None
    asks = tools_of_asks(tree)
    uses = sum(isinstance(node, ast.Name) and node.id == ASK for node in ast.walk(tree))
    is_plain = uses == len(asks) and None not in asks
    return names_read(tree), {name for names in asks for name in names or ()} if is_plain else None
