"""Rewriting code for a dry run, so that it can go on past results that are not known.

Such a result is a text with `UNKNOWN` in it, so that formatting and containers carry it along. Any
other operation on it gives such a text too, and a container that it may have changed counts as
unknown from then on. Where it would decide what the code does next, the code *gives way*: it
unwinds to the nearest piece that can be *passed over*, and whatever that piece could change becomes
unknown. With no such piece, the dry run ends. `unknowns.monty` has the functions called here.
"""

import ast
import copy
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import count
from typing import Any

from plan_and_execute._code.changes import HAVE_STATE, Changes, changes_of, jumps_from, may_call
from plan_and_execute._code.expressions import (
    assign,
    call,
    expression,
    function,
    guarded,
    node,
    ours,
    statements,
)
from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.library import OWN_NAMES
from plan_and_execute._plan.python.scope import Scope
from plan_and_execute._plan.python.syntax import OURS, Comprehension, called_name

_SHALLOW, _DEEP, _PIECEWISE = "unless_unknown", "unless_partly_unknown", "piecewise"
_FUNCTION_RULES = {
    **dict.fromkeys(["enumerate", "getattr", "hasattr", "isinstance", "iter", "bool"], _SHALLOW),
    **dict.fromkeys(["list", "map", "next", "reversed", "tuple", "type", "zip"], _SHALLOW),
    **dict.fromkeys(["itertools.chain", "itertools.islice"], _SHALLOW),
    **dict.fromkeys(["any", "all", "filter"], _PIECEWISE),
    "": "calling",
    "len": "counting",
    "dict": "pairing",
}
_METHOD_RULES = {
    **dict.fromkeys(library.CHANGING_METHODS, "changing"),
    **dict.fromkeys(["copy", "items", "keys", "values"], _SHALLOW),
    **dict.fromkeys(["append", "appendleft"], "collecting"),
    **dict.fromkeys(["sort", "remove"], "rearranging"),
    "extend": "extending",
    "get": "fetching",
}
_Eager = ast.ListComp | ast.SetComp | ast.DictComp


def _applied(rule: str, build: Callable[..., ast.expr], *operands: ast.expr) -> ast.expr:
    """A call of `rule`, with the operands and a function that does the operation on them."""
    names = [f"operand{n}" for n in range(len(operands))]
    return call(rule, function(build(*map(ours, names)), *(OURS + n for n in names)), *operands)


def _known(value: ast.expr) -> ast.expr:
    return call("known", value)


def _getters(changes: Changes) -> ast.expr:
    """For `pass_over`: a way to get at the variables that a piece reads, and those it changes."""

    def getter(name: str) -> ast.expr:
        return function(ast.Name(name, ast.Load()))

    read = [*map(getter, changes.read)]
    changed = None if changes.changed is None else [*map(getter, changes.changed)]
    return function(node([read, changed]))


class PastUnknowns(ast.NodeTransformer):
    """Changes statements in place. With no unknown value about, they mean what they meant.

    `reads` has the names of the tools, and `ask`, whose calls may be passed over.
    """

    def __init__(self, scope: Scope, reads: Collection[str]) -> None:
        self._scope, self._reads = scope, reads
        self._numbers = count()

    def visit(self, part: ast.AST) -> Any:
        if isinstance(part, ast.pattern) or self._scope.library_name(part) is not None:
            return part
        changes = self._changes([part]) if _may_give_way(part) else None
        visit: Any = self._comprehension if isinstance(part, Comprehension) else super().visit
        changed = visit(part)
        match part:
            case ast.IfExp() | ast.Assert():
                part.test = _known(part.test)
            case ast.BoolOp():
                part.values[:-1] = map(_known, part.values[:-1])
            case ast.Match():
                part.subject = call("wholly_known", part.subject)
            case ast.match_case(guard=ast.expr() as guard):
                part.guard = _known(guard)
            case ast.Starred(ctx=ast.Load()) | ast.keyword(arg=None):
                part.value = _known(part.value)
            case ast.Assign() if check := _check_for_unpacking(part.targets):
                part.value = call(check, part.value)
            case ast.Dict():
                pairs = zip(part.keys, part.values, strict=True)
                part.values = [value if key else _known(value) for key, value in pairs]
        if isinstance(part, ast.Dict | ast.Set | ast.DictComp | ast.SetComp):
            changed = call("keyed", changed)
        if isinstance(part, ast.stmt):
            return ast.copy_location(_passable([changed], changes)[0], part)
        if changes is None or changes.assigned:  # in a lambda, `:=` would assign to another name
            return changed
        return call("attempt", function(changed), _getters(changes))

    def _changes(self, parts: Sequence[ast.AST], *may_jump: type[ast.AST]) -> Changes | None:
        stays = jumps_from(parts).issubset(may_jump)
        return changes_of(parts, self._scope, self._reads) if stays else None

    def _block(self, body: list[ast.stmt], jump: type[ast.AST], then: str) -> list[ast.stmt]:
        """A loop's turn or a function's body. What ran before its first jump stays known."""
        first = next((n for n, each in enumerate(body) if jumps_from([each])), 0)
        whole, rest = self._changes(body, jump), self._changes(body[first:], jump)
        body = [*map(self.visit, body)]
        body[first:] = _passable(body[first:], rest if first else None, then)
        return _passable(body, whole, then)

    def _sure(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """For code whose errors decide what comes next: give way if it met anything unknown."""
        mark = f"@mark{next(self._numbers)}"
        start, end = statements(f"{mark} = @dry['unknowns']; @unless_met_since({mark})")
        return [start, ast.Try(body, [], [], [end])]

    def visit_FunctionDef(self, part: ast.FunctionDef) -> ast.stmt:
        part.args = self.visit(part.args)
        part.body = self._block(part.body, ast.Return, "return @another_unknown()")
        return part

    def visit_Expr(self, part: ast.Expr) -> ast.stmt:
        name = called_name(part.value)
        self.generic_visit(part)
        if name and not self._scope.tool(name) and may_call(name, self._scope):
            part.value = call("end_check", call("begin_check", name), part.value)
        return part

    def visit_If(self, part: ast.If) -> ast.stmt:
        changes = self._changes([*part.body, *part.orelse])
        self.generic_visit(part)
        testing, part.test = assign(ours("test", ast.Store()), part.test), _known(ours("test"))
        return _together([testing, *_passable([part], changes)])

    def visit_For(self, loop: ast.For) -> ast.stmt:
        loop.iter = _turns(self.visit(loop.iter), loop.target)
        loop.target, loop.orelse = self.visit(loop.target), [*map(self.visit, loop.orelse)]
        loop.body = self._block(loop.body, ast.Continue, "")
        return loop

    def visit_While(self, loop: ast.While) -> ast.stmt:
        is_endless = isinstance(loop.test, ast.Constant) and jumps_from(loop.body) <= {ast.Continue}
        tests = [call("begin_turn", loop.lineno), _known(self.visit(loop.test))]
        loop.test, loop.orelse = ast.BoolOp(ast.And(), tests), [*map(self.visit, loop.orelse)]
        body = self._block(loop.body, ast.Continue, "")
        loop.body = self._sure(body) if is_endless else body
        return loop

    def visit_Try(self, attempt: ast.Try) -> ast.stmt:
        self.generic_visit(attempt)
        attempt.body = self._sure(attempt.body) if attempt.handlers else attempt.body
        for handler in attempt.handlers:  # the error may be a placeholder's doing
            handler.body[:0] = statements("@unless_met_since(0)")
        if attempt.finalbody:
            is_reached = expression("not @dry['is_giving_way']")
            attempt.finalbody = [ast.If(is_reached, attempt.finalbody, [])]
        return attempt

    def _comprehension(self, whole: Comprehension) -> ast.expr:
        """An unknown filter or inner source leaves a gap, and the next turn begins."""
        has_gaps = isinstance(whole, _Eager)
        fields = ("key", "value") if isinstance(whole, ast.DictComp) else ("elt",)
        rest: list[ast.AST] = [getattr(whole, name) for name in fields]
        gaps = {}
        for clause in reversed(whole.generators):
            clause.ifs = [test for each in clause.ifs for test in _conjuncts(each)]
            for decider in (*reversed(clause.ifs), clause.iter):
                gaps[decider] = self._changes(rest) if has_gaps else None
                rest += [clause.target, decider] if decider is clause.iter else [decider]

        def decided(decider: ast.expr) -> ast.expr:
            changes, value = gaps[decider], self.visit(decider)
            if changes is None or changes.assigned:
                return _known(value)
            return call("unless_gap", value, _getters(changes))

        for clause in whole.generators:
            is_first = clause is whole.generators[0]
            source = self.visit(clause.iter) if is_first else decided(clause.iter)
            clause.iter, clause.ifs = _turns(source, clause.target), [*map(decided, clause.ifs)]
        for name in fields:
            setattr(whole, name, self.visit(getattr(whole, name)))
        return call("unless_gaps", expression("@dry['gaps']"), whole) if has_gaps else whole

    def visit_keyword(self, keyword: ast.keyword) -> ast.keyword:
        if keyword.arg != "returns":  # a type, which is read as it is written
            self.generic_visit(keyword)
        return keyword

    def visit_Attribute(self, part: ast.Attribute) -> ast.expr:
        if not isinstance(part.ctx, ast.Load):
            return self.visit_Subscript(ast.Subscript(part.value, node(part.attr), part.ctx))
        self.generic_visit(part)
        return _applied(_SHALLOW, lambda of: ast.Attribute(of, part.attr, part.ctx), part.value)

    def visit_Subscript(self, part: ast.Subscript) -> ast.expr:
        self.generic_visit(part)
        if isinstance(key := part.slice, ast.Slice):
            bounds = map(node, [key.lower, key.upper, key.step])
            key = _applied(_SHALLOW, partial(call, "slice"), *bounds)
        if not isinstance(part.ctx, ast.Load):
            return ast.Subscript(call("slot", part.value, key), expression("@dry['key']"), part.ctx)
        return _applied("fetching", lambda of, at: ast.Subscript(of, at, part.ctx), part.value, key)

    def visit_UnaryOp(self, part: ast.UnaryOp) -> ast.expr:
        self.generic_visit(part)
        return _applied(_SHALLOW, lambda value: ast.UnaryOp(part.op, value), part.operand)

    def visit_BinOp(self, part: ast.BinOp) -> ast.expr:
        self.generic_visit(part)
        rule = _DEEP if isinstance(part.op, ast.Mod) else _SHALLOW
        return _applied(rule, lambda a, b: ast.BinOp(a, part.op, b), part.left, part.right)

    def visit_Compare(self, part: ast.Compare) -> ast.expr:
        self.generic_visit(part)
        if len(part.ops) > 1:  # a chain may stop half way, as a condition does
            sides = [call("wholly_known", side) for side in (part.left, *part.comparators)]
            return ast.Compare(sides[0], part.ops, [*sides[1:]])
        rules = {ast.Is: _SHALLOW, ast.IsNot: _SHALLOW, ast.In: "searching", ast.NotIn: "searching"}
        rule = rules.get(type(part.ops[0]), _DEEP)
        return _applied(
            rule, lambda a, b: ast.Compare(a, part.ops, [b]), part.left, *part.comparators
        )

    def visit_FormattedValue(self, part: ast.FormattedValue) -> ast.expr:
        self.generic_visit(part)
        if part.format_spec is None:
            return part
        conversion = "" if part.conversion < 0 else chr(part.conversion)
        text = call(_DEEP, ours("formatted"), part.value, conversion, part.format_spec)
        return ast.FormattedValue(text, -1, None)

    def visit_AugAssign(self, part: ast.AugAssign) -> ast.stmt:
        self.generic_visit(part)
        target, start = part.target, []
        if isinstance(target, ast.Subscript):  # which is worked out only once
            start = [assign(expression("@owner, @key"), node([target.value, target.slice]))]
            target = ast.Subscript(ours("owner"), ours("key"), ast.Store())
        before = copy.deepcopy(target)
        before.ctx = ast.Load()
        start += [assign(expression("@old, @change"), node([before, part.value]))]
        change = ast.AugAssign(ours("old", ast.Store()), part.op, ours("change"))
        spoil = statements("@spoil(@old); @old = @skipped([@old, @change])")
        either = ast.If(expression("@is_unknown(@old) or @is_unknown(@change)"), spoil, [change])
        return _together([*start, either, assign(target, ours("old"))])

    def visit_Call(self, made: ast.Call) -> ast.expr:
        own, method = self._scope.library_name(made.func), None
        if own is None and isinstance(made.func, ast.Attribute):
            method = made.func
            made.func = method.value
        name = own or (method.attr if method else "")
        rule = _METHOD_RULES.get(name, _DEEP) if method else self._rule_of_function(made, name)
        if own == "map" and made.args and isinstance(made.args[0], ast.Name):
            made.args[0] = _spelt_out(made.args[0], len(made.args) - 1)
        if rule == _DEEP or own in ("list", "tuple", "dict"):  # they read to the end
            made.args = [*map(self._eager, made.args)]
        is_own = self._takes_unknowns(made.func)
        self.generic_visit(made)
        if own == "print" or (is_own and method is None):
            return made
        owners = [] if own else [made.func]
        arguments: list[ast.expr | ast.keyword] = [*made.args, *made.keywords]

        def build(*operands: ast.expr) -> ast.expr:
            func = made.func if own else operands[0]
            given = [*map(_with_value, arguments, operands[len(owners) :])]
            func = ast.Attribute(func, name, ast.Load()) if method else func
            return ast.Call(func, given[: len(made.args)], given[len(made.args) :])

        return _applied(rule, build, *owners, *map(_value_of, arguments))

    def _rule_of_function(self, made: ast.Call, name: str) -> str:
        """`name` is the library's, or empty."""
        is_lazy = name.startswith(("itertools.", "bisect.", *HAVE_STATE))
        is_lazy |= name.rpartition(".")[2] in library.CHANGING_METHODS  # as in `list.sort(xs)`
        rule = _FUNCTION_RULES.get(name, _PIECEWISE if is_lazy else _DEEP)
        if name == "functools.reduce" or (name in ("min", "max") and _has_key(made)):
            changes = self._changes([made])  # its source and its function take turns
            return _DEEP if changes and changes.changed == [] else _PIECEWISE
        if name == "map" and not all(isinstance(f, ast.Name | ast.Lambda) for f in made.args[:1]):
            return _PIECEWISE
        is_hidden = rule == _SHALLOW and any(isinstance(arg, ast.Starred) for arg in made.args)
        return _PIECEWISE if is_hidden else rule

    def _takes_unknowns(self, callee: ast.expr) -> bool:
        """The host sees a tool's arguments, and the code's own functions are rewritten too."""
        if not isinstance(callee, ast.Name):
            return isinstance(callee, ast.Lambda)
        name = callee.id
        return bool(name in OWN_NAMES or self._scope.tool(name) or self._scope.helper(name))

    def _eager(self, value: ast.expr) -> ast.expr:
        """A generator or a `filter` as a list, which can have gaps."""
        match value:
            case ast.GeneratorExp():
                return ast.ListComp(value.elt, value.generators)
            case ast.Call(callee, [test, source]) if self._scope.library_name(callee) == "filter":
                if self._takes_unknowns(test):
                    kept = ast.Call(test, [ours("kept")], [])
                    clause = ast.comprehension(ours("kept", ast.Store()), source, [kept], 0)
                    return ast.ListComp(ours("kept"), [clause])
        return value


def _may_give_way(part: ast.AST) -> bool:
    """Whether a decision is made in the part itself, so that it is worth making passable."""
    if isinstance(part, ast.Call):
        is_given_code = any(isinstance(arg, ast.Lambda | ast.GeneratorExp) for arg in part.args)
        return is_given_code or _has_key(part)
    is_chain = isinstance(part, ast.Compare) and len(part.ops) > 1
    is_block = isinstance(part, ast.For | ast.While | ast.Try | ast.Match)
    return is_chain or is_block or isinstance(part, ast.IfExp | ast.BoolOp | _Eager)


def _has_key(made: ast.Call) -> bool:
    return any(keyword.arg == "key" for keyword in made.keywords)


def _together(body: list[ast.stmt]) -> ast.stmt:
    return ast.If(node(True), body, [])


def _passable(body: list[ast.stmt], changes: Changes | None, then: str = "") -> list[ast.stmt]:
    if changes is None:
        return body
    passing = ast.Expr(call("pass_over", ours("error"), _getters(changes)))
    forgetting = "".join(f"{name} = @another_unknown()\n" for name in changes.assigned)
    return [guarded(body, [passing, *statements(then or forgetting)])]


def _spelt_out(callee: ast.expr, arity: int) -> ast.expr:
    """`lambda x: f(x)` for `f`, so that the call can be rewritten."""
    names = [f"passed{n}" for n in range(arity)]
    return function(ast.Call(callee, [*map(ours, names)], []), *(OURS + name for name in names))


def _check_for_unpacking(targets: list[ast.expr]) -> str | None:
    """A placeholder is a text, and so would unpack into its letters."""
    several = [each for each in targets if isinstance(each, ast.Tuple | ast.List)]
    is_nested = any(isinstance(item, ast.Tuple | ast.List) for t in several for item in t.elts)
    return "wholly_known" if is_nested else "known" if several else None


def _turns(source: ast.expr, target: ast.expr) -> ast.expr:
    check = _check_for_unpacking([target])
    return call("map_", ours(check), source) if check else call("iter_", source)


def _conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


def _value_of(argument: ast.expr | ast.keyword) -> ast.expr:
    return argument.value if isinstance(argument, ast.Starred | ast.keyword) else argument


def _with_value(argument: ast.expr | ast.keyword, value: ast.expr) -> Any:
    if isinstance(argument, ast.keyword):
        return ast.keyword(argument.arg, value)
    return ast.Starred(value, ast.Load()) if isinstance(argument, ast.Starred) else value
