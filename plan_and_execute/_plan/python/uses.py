"""What code goes on to do with a call's result: test it, or pass it on."""

import ast
from collections.abc import Collection, Iterable
from typing import Literal

from plan_and_execute._plan.python.library import ANSWER, ASK, REPLAN
from plan_and_execute._plan.python.syntax import called_name, names_in, shared_tree

Use = Literal["test", "effect", "ask", "answer"]
_OWN_USES: dict[str, Use] = {REPLAN: "test", ASK: "ask", ANSWER: "answer"}
_MIXED = -1


def uses_of(code: str, function: str, line: int, effects: Collection[str]) -> list[list[Use]]:
    """For each call of `function` on that line: its result's uses, in the order written.

    Asking only whether it is empty is no test, since an error's text passes that. To hand
    it to the planner is one.
    """
    tree, found = shared_tree(code), []
    for call in ast.walk(tree):
        is_named = isinstance(call, ast.Call) and called_name(call) == function
        if is_named and call.lineno <= line <= (call.end_lineno or 0):  # type: ignore[attr-defined]
            (flow := _Flow(call, effects)).depth(tree)
            found.append(flow.uses)
    return found


class _Flow:
    """Follows one result through names and collections, though not out of a function."""

    def __init__(self, call: ast.AST, effects: Collection[str]) -> None:
        self.uses: list[Use] = []
        self._call, self._effects = call, effects
        self._names: dict[str, int | None] = {}

    def depth(self, node: ast.AST) -> int | None:
        """0 for the result or a part of it, 1 for a collection of those, and so on.

        It is `_MIXED` for what is made from them, and `None` for anything else.
        """
        match node:
            case _ if node is self._call:
                return 0
            case ast.Name(name):
                return self._names.get(name)
            case ast.Assign(targets, value):
                return self._bind(targets, self.depth(value))
            case ast.NamedExpr(target, value) | ast.AnnAssign(target, _, ast.AST() as value):
                return self._bind([target], self.depth(value))
            case ast.AugAssign(target, _, value):
                return self._bind([target], self._deepest([target, value]))
            case ast.For(target, source) | ast.comprehension(target, source):
                self._bind([target], None if (held := self.depth(source)) is None else held - 1)
                for test in getattr(node, "ifs", ()):
                    self._test(test)
                self._deepest([*getattr(node, "body", ()), *getattr(node, "orelse", ())])
                return None
            case ast.If(test) | ast.While(test) | ast.IfExp(test) | ast.Assert(test):
                self._test(test)
                return self._deepest(n for n in ast.iter_child_nodes(node) if n is not test)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                self._deepest(node.generators)
                return _around(self.depth(node.value if hasattr(node, "value") else node.elt))
            case ast.Call(ast.Attribute(ast.Name() as holder, "append" | "add"), [value]):
                return self._bind([ast.Subscript(holder, holder, ast.Store())], self.depth(value))
        return self._made_by(node, self._deepest(ast.iter_child_nodes(node)))

    def _made_by(self, node: ast.AST, held: int | None) -> int | None:
        if held is None:
            return None
        match node:
            case ast.Call() if called_name(node) in self._effects:
                self.uses.append("effect")
            case ast.Call(ast.Name(name)) if name in _OWN_USES:
                self.uses.append(_OWN_USES[name])
                return None
            case ast.Compare(ops=[op, *_]) if held == 0 and not isinstance(op, ast.Is | ast.IsNot):
                self.uses.append("test")
            case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
                return _around(held)
            case ast.Subscript():
                return held - (held > 0)
            case ast.Attribute() | ast.keyword() | ast.Call() if called_name(node) != "len":
                return held
        return _MIXED

    def _test(self, test: ast.AST) -> None:
        if isinstance(test, ast.BoolOp | ast.UnaryOp):
            for part in ast.iter_child_nodes(test):
                self._test(part)
        elif self.depth(test) == 0 and not isinstance(test, ast.Name | ast.NamedExpr):
            self.uses += ["test"] if test is not self._call else []

    def _bind(self, targets: Iterable[ast.AST], held: int | None) -> int | None:
        for target in targets:
            if not isinstance(target, ast.Subscript):
                self._names |= dict.fromkeys(names_in(target), held)
            elif held is not None:
                self._names |= dict.fromkeys(names_in(target.value), _around(held))
        return held

    def _deepest(self, nodes: Iterable[ast.AST]) -> int | None:
        return max((held for held in map(self.depth, nodes) if held is not None), default=None)


def _around(held: int | None) -> int | None:
    return held if held is None or held < 0 else held + 1
