"""Telling whether a loop is plain: whether its turns can read side by side.

A loop is plain if every turn will be reached, none has an effect, and what one turn leaves behind
never reaches a call or a condition of another. This is judged by names. Two names may stand for
one object, so the evaluator checks that too, with the `Sharing` that is worked out here.
"""

import ast
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.library import ANSWER, ASK, REPLAN
from plan_and_execute._plan.python.scope import Scope, tools_of_ask
from plan_and_execute._plan.python.syntax import Comprehension, Function, bindings, called_name

_ITEM = "<item>"
_ANY_DEPTH = 99
_MAX_HELPER_CALLS = 50
_NOT_REPEATABLE = ("random", "bisect.insort", "time.sleep", "decimal.getcontext")
_TAKE_A_FUNCTION = ("map", "filter", "functools.", "itertools.")
_COLLECTING_METHODS = ("append", "extend", "add")


@dataclass(frozen=True, slots=True)
class Sharing:
    """What the turns of a plain loop have in common."""

    changed: dict[str, int]
    """The names whose objects a turn changes, each with how many levels down."""
    read: list[str]
    """The other names that a turn reads."""
    sources: list[str]
    """The names in what is looped over."""
    assigned: list[str]
    makes_calls: bool


def sharing(
    target: ast.expr,
    source: ast.expr,
    body: Sequence[ast.AST],
    scope: Scope,
    overlapping: Collection[str],
) -> Sharing | None:
    """What the turns of `for target in source: body` share, or `None` if it is not plain.

    `overlapping` has the names of the tools, and `ask`, whose calls may be made ahead.
    """
    turn = _Turn(scope, overlapping)
    try:
        frame = _Frame()
        turn.assign(target, {_ITEM}, {_ITEM}, frame)
        turn.block(body, frame)
    except _NotPlain:
        return None
    changed = _spread(turn.changed, turn.aliases)
    sources = {node.id for node in ast.walk(source) if isinstance(node, ast.Name)}
    sources &= scope.bound.keys()
    carried = turn.inherited & (turn.assigned | changed.keys())
    reached = _reached(carried, turn.flows)
    if reached & turn.decisive or sources & carried:
        return None
    shared = {name: depth for name, depth in changed.items() if name in turn.inherited}
    if _ITEM in changed:  # each turn changes its own item, which no other may see
        shared |= dict.fromkeys(sources, _ANY_DEPTH)
        if sources & turn.inherited:
            return None
    read = sorted(turn.inherited - shared.keys())
    assigned = sorted(name for name in turn.assigned | shared.keys() if name.isidentifier())
    return Sharing(shared, read, sorted(sources - shared.keys()), assigned, turn.makes_calls)


def functions_passed(call: ast.Call, library_name: str | None) -> list[ast.expr]:
    """A call's sort key, or the function of a `map` or a `filter`."""
    keys = [keyword.value for keyword in call.keywords if keyword.arg == "key"]
    return call.args[:1] if library_name in ("map", "filter") else keys


def _spread(changed: dict[str, int], aliases: list[tuple[str, set[str]]]) -> dict[str, int]:
    """A change through one name is a change to whatever that name was taken from."""
    backwards = [(source, {name}) for name, sources in aliases for source in sources]
    reached = _reached(set(changed), backwards)
    through = {source for source, names in backwards if names & reached}
    return changed | dict.fromkeys(through, _ANY_DEPTH)


def _reached(start: set[str], flows: list[tuple[str, set[str]]]) -> set[str]:
    reached = set(start)
    while more := {name for name, sources in flows if sources & reached} - reached:
        reached |= more
    return reached


class _NotPlain(Exception):
    pass


@dataclass
class _Frame:
    """Where in a turn the reading has got to."""

    renamed: dict[str, str] = field(default_factory=dict)
    """The local names of a helper or a comprehension, made unique."""
    settled: set[str] = field(default_factory=set)
    """The names that this turn is sure to have assigned by now."""
    result: str | None = None
    """In a helper: the name that stands for what it returns."""
    in_inner_loop: bool = False
    in_try: bool = False

    def branch(self, **changes: Any) -> "_Frame":
        return _Frame(**{**vars(self), "settled": set(self.settled), **changes})


class _Turn:
    """Reads one turn of a loop, helpers included, and notes how values flow between names."""

    def __init__(self, scope: Scope, overlapping: Collection[str]) -> None:
        self._scope, self._overlapping = scope, overlapping
        self._locals = 0
        self._helper_calls = 0
        self._entered: list[Function] = []
        self.assigned: set[str] = set()
        self.inherited: set[str] = set()
        """Read where they may still have a value from before this turn."""
        self.changed: dict[str, int] = {}
        self.decisive: set[str] = set()
        """They reach a call or a condition."""
        self.flows: list[tuple[str, set[str]]] = []
        self.aliases: list[tuple[str, set[str]]] = []
        self.makes_calls = False

    def block(self, nodes: Iterable[ast.AST], frame: _Frame) -> _Frame:
        for node in nodes:
            if isinstance(node, ast.stmt):
                self._statement(node, frame)
            else:
                self._value(node, frame)
        return frame

    def _statement(self, node: ast.stmt, frame: _Frame) -> None:
        match node:
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                assert node.value is not None
                sources = self._value(node.value, frame)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.assign(target, sources, self._objects(node.value, sources), frame)
            case ast.AugAssign():
                self._update(node, frame)
            case ast.If():
                self._decide(node.test, frame)
                self._either([node.body, node.orelse], frame, frame)
            case ast.For() | ast.While():
                self._inner_loop(node, frame)
            case ast.Try(finalbody=[]):
                ways = [[*node.body, *node.orelse], *map(_handling, node.handlers)]
                self._either(ways, frame, frame.branch(in_try=True))
            case ast.Return() if frame.result is not None:
                sources = self._value(node.value, frame)
                self.flows.append((frame.result, sources))
                self.aliases.append((frame.result, self._objects(node.value, sources)))
            case ast.Assert():
                self._decide(node.test, frame)
                self._value(node.msg, frame.branch())
            case ast.Expr() | ast.Raise() | ast.Pass() | ast.Continue():
                self.block(ast.iter_child_nodes(node), frame)
            case ast.Break() if frame.in_inner_loop:
                pass
            case _:
                raise _NotPlain

    def _either(self, ways: Sequence[Sequence[ast.stmt]], frame: _Frame, start: _Frame) -> None:
        ends = [(way, self.block(way, start.branch()).settled) for way in ways]
        jumps = ast.Continue | ast.Break | ast.Raise | ast.Return
        if going_on := [names for way, names in ends if not (way and isinstance(way[-1], jumps))]:
            frame.settled = set.intersection(*going_on)

    def _inner_loop(self, node: ast.For | ast.While, frame: _Frame) -> None:
        sources = self._decide(node.iter if isinstance(node, ast.For) else node.test, frame)
        inside = frame.branch(in_inner_loop=True)
        if isinstance(node, ast.For):
            self.assign(node.target, sources, sources, inside)
        self.block(node.body, inside)
        self.block(node.orelse, frame.branch())

    def assign(self, target: ast.expr, sources: set[str], objects: set[str], frame: _Frame) -> None:
        """`sources` are the names that the value depends on, `objects` those it may be part of."""
        if isinstance(target, ast.Name):
            name = frame.renamed.get(target.id, target.id)
            self.assigned.add(name)
            frame.settled.add(name)
            self.flows.append((name, sources))
            self.aliases.append((name, objects))
        elif isinstance(target, ast.Subscript | ast.Attribute):
            key = self._value(getattr(target, "slice", None), frame)
            self._change(target.value, sources | key, frame, cannot_fail=True)
        else:
            for part in ast.iter_child_nodes(target):
                if isinstance(part, ast.expr):
                    self.assign(part, sources, objects, frame)

    def _update(self, node: ast.AugAssign, frame: _Frame) -> None:
        sources = self._value(node.value, frame)
        self._change(node.target, sources, frame, cannot_fail=isinstance(node.target, ast.Name))

    def _change(self, node: ast.expr, sources: set[str], frame: _Frame, cannot_fail: bool) -> None:
        """Note that the object at `node` is changed in place, with values from `sources`."""
        depth, root = 0, node
        while isinstance(root, ast.Subscript | ast.Attribute | ast.Call):
            depth += not isinstance(root, ast.Call)
            root = root.func if isinstance(root, ast.Call) else root.value
        # In a `try`, an error is a condition. Adding to a list or a total raises none.
        is_safe = cannot_fail and isinstance(node, ast.Name)
        names = self._value(node, frame.branch(in_try=frame.in_try and not is_safe))
        root_name = frame.renamed.get(root.id, root.id) if isinstance(root, ast.Name) else None
        for name in {root_name} & names or names:
            assert name is not None
            self.changed[name] = max(depth if name == root_name else _ANY_DEPTH, self._depth(name))
            self.flows.append((name, sources | names))

    def _depth(self, name: str) -> int:
        return self.changed.get(name, 0)

    def _decide(self, node: ast.AST, frame: _Frame) -> set[str]:
        sources = self._value(node, frame)
        self.decisive |= sources
        return sources

    def _objects(self, node: ast.AST | None, sources: set[str]) -> set[str]:
        return set() if isinstance(node, ast.BinOp | ast.Compare | ast.JoinedStr) else sources

    def _value(self, node: ast.AST | None, frame: _Frame) -> set[str]:
        """The names that an expression's value depends on."""
        match node:
            case None:
                return set()
            case ast.Name():
                return self._name(node, frame)
            case ast.Call():
                return self._call(node, frame)
            case ast.Attribute() if node.attr in library.CHANGING_METHODS:
                raise _NotPlain  # the method is passed on, to be called out of sight
            case ast.NamedExpr():
                sources = self._value(node.value, frame)
                self.assign(node.target, sources, self._objects(node.value, sources), frame)
                return sources
            case ast.IfExp():
                ways = (self._value(way, frame.branch()) for way in (node.body, node.orelse))
                return self._decide(node.test, frame).union(*ways)
            case ast.BoolOp(values=[first, *rest]) | ast.Compare(first, [_, _, *_], rest):
                return self._decide(first, frame).union(
                    *(self._decide(each, frame.branch()) for each in rest)
                )
            case ast.Lambda():
                return self._enter(node, None, frame)
        if isinstance(node, Comprehension):
            return self._comprehension(node, frame)
        return set[str]().union(*(self._value(each, frame) for each in ast.iter_child_nodes(node)))

    def _name(self, node: ast.Name, frame: _Frame) -> set[str]:
        if node.id not in frame.renamed:
            if helper := self._scope.helper(node.id):
                return self._enter(helper, None, frame)
            if tool := self._scope.tool(node.id):
                return self._make_call(tool.name)
            if (own := self._scope.library_name(node)) is not None:
                if own.startswith(_NOT_REPEATABLE):
                    raise _NotPlain
                return set()
            if node.id in (ASK, REPLAN):
                raise _NotPlain
        name = frame.renamed.get(node.id, node.id)
        if name not in frame.settled and node.id not in frame.renamed:
            self.inherited.add(name)
        if frame.in_try:
            self.decisive.add(name)
        return {name}

    def _make_call(self, name: str) -> set[str]:
        if name not in self._overlapping:
            raise _NotPlain
        self.makes_calls = True
        return set()

    def _call(self, node: ast.Call, frame: _Frame) -> set[str]:
        name, own = called_name(node), self._scope.library_name(node.func)
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        sources = set[str]().union(*(self._value(each, frame) for each in given))
        if name in frame.renamed or name in (ANSWER, REPLAN):
            raise _NotPlain
        if name == ASK or self._scope.tool(name):
            self.decisive |= sources
            return self._ask(node) if name == ASK else self._value(node.func, frame)
        if name is not None and (helper := self._scope.helper(name)):
            return self._enter(helper, sources, frame)
        if isinstance(node.func, ast.Attribute) and own is None:
            if node.func.attr in library.CHANGING_METHODS:
                self._change(node.func.value, sources, frame, node.func.attr in _COLLECTING_METHODS)
            is_collecting = node.func.attr in _COLLECTING_METHODS
            sources |= set() if is_collecting else self._value(node.func.value, frame)
        elif own is None or own.startswith(_NOT_REPEATABLE):
            raise _NotPlain
        elif own == "next" and node.args and not isinstance(node.args[0], ast.GeneratorExp):
            self._change(node.args[0], set(), frame, cannot_fail=False)
        has_key = any(keyword.arg == "key" for keyword in node.keywords)
        if has_key or (own or "").startswith((*_TAKE_A_FUNCTION, "any", "all")):
            self.decisive |= sources  # they decide what a function is called with, or whether
            if not all(map(self._scope.is_known_function, functions_passed(node, own))):
                raise _NotPlain
        return sources

    def _ask(self, node: ast.Call) -> set[str]:
        if (names := tools_of_ask(node)) is None:
            raise _NotPlain
        for name in names:
            self._make_call(tool.name if (tool := self._scope.tool(name)) else name)
        return self._make_call(ASK)

    def _own_names(self, names: Iterable[str]) -> dict[str, str]:
        self._locals += 1
        return {name: f"{name}#{self._locals}" for name in names}

    def _enter(self, function: Function, given: set[str] | None, frame: _Frame) -> set[str]:
        """Read a function's body in place of its call. `given` is `None` if it is passed on."""
        self._helper_calls += 1
        if function in self._entered or self._helper_calls > _MAX_HELPER_CALLS:
            raise _NotPlain
        own = self._own_names(name for name, node in bindings(function) if node is not function)
        result = f"<result>#{self._locals}"
        is_written_here = isinstance(function, ast.Lambda) and given is None
        renamed = {**frame.renamed, **own} if is_written_here else own
        inside = frame.branch(renamed=renamed, result=result, in_inner_loop=False)
        defaults = [*function.args.defaults, *function.args.kw_defaults]
        if any(not isinstance(default, ast.Constant | None) for default in defaults):
            raise _NotPlain
        for name, _ in bindings(function.args):
            self.assign(ast.Name(name), given or set(), given or set(), inside)
        changed_before = dict(self.changed)
        self._entered.append(function)
        body = function.body
        self.block([ast.Return(body)] if isinstance(body, ast.expr) else body, inside)
        self._entered.pop()
        if given is None and self.changed != changed_before:
            raise _NotPlain  # we cannot see what it will be given to change
        return {result}

    def _comprehension(self, node: Comprehension, frame: _Frame) -> set[str]:
        sources, inside = set[str](), frame.branch()
        for clause in node.generators:
            items = self._decide(clause.iter, inside)
            own = self._own_names(name for name, _ in bindings(clause.target))
            inside.renamed = inside.renamed | own
            self.assign(clause.target, items, items, inside)
            sources = sources.union(items, *(self._decide(test, inside) for test in clause.ifs))
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        return sources.union(*(self._value(part, inside) for part in parts))


def _handling(handler: ast.ExceptHandler) -> list[ast.stmt]:
    if handler.name is None:
        return handler.body
    return [ast.Assign([ast.Name(handler.name)], ast.Constant(None)), *handler.body]
