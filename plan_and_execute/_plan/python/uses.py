"""What code goes on to do with a call's result: tell it from a good one, or pass it on."""

import ast
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from plan_and_execute._plan.python.library import ANSWER, ASK, REPLAN
from plan_and_execute._plan.python.syntax import called_name, names_in, shared_tree
from plan_and_execute._plan.resolving import fields_of, from_json_text, is_record
from plan_and_execute._plan.surprises import is_verdict

Use = Literal["test", "effect", "ask", "answer"]
_OWN_USES: dict[str, Use] = {REPLAN: "test", ASK: "ask", ANSWER: "answer"}
_MIXED = -1
_TIDYING = ("lower", "upper", "casefold", "strip", "lstrip", "rstrip")
_ORDERING = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
ANY: Any = object()
"""In place of a value that is not known."""


class _Held(NamedTuple):
    """What an expression has of the result."""

    depth: int
    """0 for the result or a part of it, 1 for a collection of those, and so on.

    It is `_MIXED` for what is made from them.
    """
    value: Any = ANY
    is_verdict: bool = False
    """It is a field that says how the call went."""


_Names = dict[str, _Held | None]


def uses_of(
    code: str,
    function: str,
    line: int,
    effects: Collection[str],
    result: Any = ANY,
    given: str = "",
) -> list[list[Use]]:
    """For each call of `function` on that line: its result's uses, in the order written.

    A test must single out this `result`, by its text, its type or a field such as `ok`. A branch
    that it then does not take has no use of it. For `ANY`, each test counts but whether it is
    empty. To hand it to the planner is a test too. To look for words that the call was `given` is
    not, since an error may repeat them.
    """
    tree, found = shared_tree(code), []
    for call in ast.walk(tree):
        is_named = isinstance(call, ast.Call) and called_name(call) == function
        if is_named and call.lineno <= line <= (call.end_lineno or 0):  # type: ignore[attr-defined]
            (flow := _Flow(call, effects, result, given)).follow(tree)
            found.append(flow.uses)
    return found


class _Flow:
    """Follows one result through names and collections, though not out of a function."""

    def __init__(self, call: ast.AST, effects: Collection[str], result: Any, given: str) -> None:
        self.uses: list[Use] = []
        self._call, self._effects, self._result, self._given = call, effects, result, given
        self._names: _Names = {}

    def follow(self, node: ast.AST) -> _Held | None:
        match node:
            case _ if node is self._call:
                return _Held(0, self._result)
            case ast.Name(name):
                return self._names.get(name)
            case ast.Assign(targets, value):
                return self._bind(targets, self.follow(value))
            case ast.NamedExpr(target, value) | ast.AnnAssign(target, _, ast.AST() as value):
                return self._bind([target], self.follow(value))
            case ast.AugAssign(target, _, value):
                return self._bind([target], self._deepest([target, value]))
            case ast.For(target, source) | ast.comprehension(target, source):
                self._bind_items(target, source)
                for test in getattr(node, "ifs", ()):
                    if self._test(test) is False:
                        self._names = _for_others(self._names)
                self._deepest([*getattr(node, "body", ()), *getattr(node, "orelse", ())])
                return None
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                return self._branch(self._test(test), body, orelse)
            case ast.IfExp(test, one, other):
                return self._branch(self._test(test), [one], [other])
            case ast.Assert(test):
                return self._branch(self._test(test), [], [ast.Raise()])
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                outside = dict(self._names)
                self._deepest(node.generators)
                item = self.follow(node.value if hasattr(node, "value") else node.elt)
                self._names |= outside
                return _around(item)
            case ast.Call(ast.Attribute(ast.Name() as holder, "append" | "add"), [value]):
                return self._bind([ast.Subscript(holder, holder, ast.Store())], self.follow(value))
        return self._made_by(node, self._deepest(ast.iter_child_nodes(node)))

    def _made_by(self, node: ast.AST, held: _Held | None) -> _Held | None:
        if held is None:
            return None
        match node:
            case ast.Call() if called_name(node) in self._effects:
                self.uses.append("effect")
            case ast.Call(ast.Name(name)) if name in _OWN_USES:
                self.uses.append(_OWN_USES[name])
                return None
            case _ if (
                held.depth == 0 and (truth := _singles_out(node, held, self._given)) is not None
            ):
                self.uses.append("test")
                return _Held(_MIXED, truth)
            case ast.Compare(ops=[op, *_]) if held.depth == 0:
                is_any = self._result is ANY and not isinstance(op, ast.Is | ast.IsNot)
                self.uses += ["test"] if is_any or held.is_verdict else []
            case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
                return _around(held)
            case ast.Subscript() if held.depth > 0:
                return _inside(held)
            case ast.Subscript() | ast.Attribute() | ast.keyword() | ast.Call():
                if called_name(node) != "len":
                    return held if held.depth > 0 else _part(node, held)
        return _Held(_MIXED)

    def _test(self, test: ast.AST) -> bool | None:
        """How it comes out for this result, if that is known."""
        if isinstance(test, ast.UnaryOp):
            return None if (truth := self._test(test.operand)) is None else not truth
        if isinstance(test, ast.BoolOp):
            truths, decisive = [*map(self._test, test.values)], isinstance(test.op, ast.Or)
            return decisive if decisive in truths else None if None in truths else not decisive
        if (held := self.follow(test)) is None or held.depth > 0:
            return None
        is_bare = test is self._call or isinstance(test, ast.Name | ast.NamedExpr)
        if held.is_verdict or (self._result is ANY and held.depth == 0 and not is_bare):
            self.uses.append("test")
        is_known = held.is_verdict or isinstance(held.value, bool)
        return bool(held.value) if is_known and held.value is not ANY else None

    def _branch(self, truth: bool | None, *branches: Collection[ast.AST]) -> _Held | None:
        before, after, values = self._names, _Names(), []
        for is_shut, branch in zip((truth is False, truth is True), branches, strict=True):
            self._names = _for_others(before) if is_shut else dict(before)
            values.append(self._deepest(branch))
            names = _for_others(self._names) if any(map(_leaves, branch)) else self._names
            after |= {name: held for name, held in names.items() if held}
        self._names = after
        return max(filter(None, values), key=attrgetter("depth"), default=None)

    def _bind_items(self, target: ast.AST, source: ast.AST) -> None:
        match target, source:
            case ast.Tuple(parts), ast.Call(ast.Name("zip"), sources):
                for part, each in zip(parts, sources, strict=False):
                    self._bind_items(part, each)
                return
            case ast.Tuple([key, one]), ast.Call(ast.Name("enumerate") | ast.Attribute(_, "items")):
                self._bind([key], None)
                target = one
        held = self.follow(source)
        self._bind([target], held and _inside(held))

    def _bind(self, targets: Iterable[ast.AST], held: _Held | None) -> _Held | None:
        for target in targets:
            if not isinstance(target, ast.Subscript):
                self._names |= dict.fromkeys(names_in(target), held)
            elif held is not None:
                self._names |= dict.fromkeys(names_in(target.value), _around(held))
        return held

    def _deepest(self, nodes: Iterable[ast.AST]) -> _Held | None:
        return max(filter(None, map(self.follow, nodes)), key=attrgetter("depth"), default=None)


def _around(held: _Held | None) -> _Held | None:
    return held and (_Held(_MIXED) if held.depth < 0 else held._replace(depth=held.depth + 1))


def _inside(held: _Held) -> _Held:
    return held._replace(depth=held.depth - 1) if held.depth > 0 else _Held(_MIXED)


def _for_others(names: _Names) -> _Names:
    """The names in code that only other results get to. A collection still holds this one."""
    return {name: held for name, held in names.items() if held and held.depth != 0}


def _leaves(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr):
        return called_name(node.value) in (ANSWER, REPLAN)
    return isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break)


def _part(node: ast.AST, held: _Held) -> _Held:
    """A field of the result, or its text made tidy. A method passes on what it is called on."""
    match node:
        case ast.Call(ast.Attribute(_, name), []) if name in _TIDYING and type(held.value) is str:
            return held._replace(value=getattr(held.value, name)())
        case ast.Attribute(_, name) if name in (*_TIDYING, "get", "startswith", "endswith"):
            return held
        case ast.Call(ast.Name("str")) if held.value is not ANY:
            return held._replace(value=str(held.value))
        case ast.Call(ast.Attribute(_, "loads")):
            return held._replace(value=from_json_text(held.value))
        case (
            ast.Subscript(_, ast.Constant(key))
            | ast.Attribute(_, key)
            | ast.Call(ast.Attribute(_, "get"), [ast.Constant(key), *_])
        ):
            data: Any = (
                fields_of(held.value) if is_record(held.value) else from_json_text(held.value)
            )
            if isinstance(data, Mapping) and key in data:
                return _Held(held.depth, data[key], is_verdict(key))
    return _Held(held.depth)


def _singles_out(node: ast.AST, held: _Held, given: str) -> bool | None:
    """How a test comes out, if it is for what this result has, or for one of its verdicts."""
    value = held.value

    def is_wording(text: Any) -> bool:
        """A space, a colon or a letter is in any text."""
        is_own = isinstance(text, str) and text.casefold() not in given.casefold()
        return is_own and (sum(map(str.isalnum, text)) > 1 or not text.isascii())

    with suppress(ValueError, TypeError):  # the other side is not written out, or does not fit
        match node:
            case ast.Call(ast.Name("isinstance"), [_, kinds]):
                return "str" in names_in(kinds) if isinstance(value, str) else None
            case ast.Call(ast.Attribute(_, "startswith" | "endswith" as name), [ends]):
                parts = each if isinstance(each := ast.literal_eval(ends), tuple) else (each,)
                return getattr(str, name)(value, tuple(filter(is_wording, parts))) or None
            case ast.Compare(ast.Constant(str(text)), [ast.In() | ast.NotIn() as op]):
                is_in = is_verdict(text) if isinstance(value, Mapping) else is_wording(text)
                if is_in and isinstance(value, str | Mapping) and text in value:
                    return isinstance(op, ast.In)
            case ast.Compare(left, [op], [right]) if isinstance(value, str | int | None):
                other = ast.literal_eval(left if isinstance(left, ast.Constant) else right)
                is_met = value in other if isinstance(op, ast.In | ast.NotIn) else value == other
                if (is_met or held.is_verdict) and not isinstance(op, _ORDERING):
                    return bool(is_met) == isinstance(op, ast.Eq | ast.Is | ast.In)
    return None
