"""Rewriting code so that it can go on past effects that have not been made.

The result of such an effect is a text with `UNKNOWN` in it, so that formatting and containers
carry it along. Any other operation on it gives such a text too. Where it would decide what the code
does next, the code stops. A wrong guess costs only a second pause, since no approval is good for
a call other than the one shown. `unknowns.monty` has the functions called here.
"""

import ast
import copy
from collections.abc import Callable, Collection
from typing import Any

from plan_and_execute._code.expressions import assign, call, function, node, ours
from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.library import ASK, REPLAN
from plan_and_execute._plan.python.scope import Scope, tools_of_ask
from plan_and_execute._plan.python.syntax import OURS, called_name, names_in, names_kept, names_read

UNKNOWN = f"<{OURS}unknown>"

_SHALLOW, _DEEP = "unless_unknown", "unless_partly_unknown"
_IGNORE_CONTENTS = frozenset(
    {"dict", "enumerate", "filter", "getattr", "hasattr", "isinstance", "iter", "list"}
    | {"map", "next", "reversed", "tuple", "type", "zip", "bool", "any", "all"}
)
_FETCHING_METHODS = frozenset({"clear", "copy", "get", "items", "keys", "pop", "popleft", "values"})


def past_unknowns(statement: ast.stmt, scope: Scope) -> ast.stmt:
    """The statement, changed in place. With no unknown value about, it means what it meant."""
    changed: ast.stmt = ast.fix_missing_locations(_Rewriter(scope).visit(statement))
    return changed


def statements_to_look_at(scope: Scope, tools: Collection[str]) -> int:
    """How many statements of the last step to run, to meet every call of these tools."""
    nodes = [each for tree in scope.trees for each in ast.walk(tree)]
    calls = [each for each in nodes if isinstance(each, ast.Call)]
    leading = {name for name, tool in scope.tools.items() if tool.name in tools}
    if any(called_name(each) == ASK and tools_of_ask(each) != [] for each in calls):
        leading.add(ASK)
    leading.add(REPLAN)
    called, own = {each.func for each in calls}, scope.trees[-1].body
    if any(isinstance(n, ast.Name) and n.id in leading and n not in called for n in nodes):
        return len(own)  # it goes by other names too
    lazy = [statement for tree in scope.trees for statement in tree.body if names_kept(statement)]
    while found := [statement for statement in lazy if names_kept(statement) & leading]:
        leading = leading.union(*map(names_in, found))
        lazy = [statement for statement in lazy if statement not in found]
    return max((n for n, each in enumerate(own, 1) if names_read(each) & leading), default=0)


def catches_errors(scope: Scope) -> bool:
    """Whether an effect that fails could lead the code another way."""
    return any(isinstance(n, ast.ExceptHandler) for tree in scope.trees for n in ast.walk(tree))


def _applied(rule: str, build: Callable[..., ast.expr], *operands: ast.expr) -> ast.expr:
    """A call of `rule`, with the operands and a function that does the operation on them."""
    names = [f"operand{n}" for n in range(len(operands))]
    return call(rule, function(build(*map(ours, names)), *(OURS + n for n in names)), *operands)


def _known(value: ast.expr) -> ast.expr:
    return call("known", value)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def visit(self, part: ast.AST) -> Any:
        if isinstance(part, ast.pattern) or self._scope.library_name(part) is not None:
            return part
        changed = super().visit(part)
        match part:
            case ast.If() | ast.IfExp() | ast.Assert():
                part.test = _known(part.test)
            case ast.While():
                part.test = ast.BoolOp(
                    ast.And(), [call("begin_turn", part.lineno), _known(part.test)]
                )
            case ast.BoolOp():
                part.values[:-1] = map(_known, part.values[:-1])
            case ast.For():
                part.iter = _known(part.iter)
            case ast.comprehension():
                part.iter, part.ifs = _known(part.iter), [*map(_known, part.ifs)]
            case ast.Match():
                part.subject = call("wholly_known", part.subject)
            case ast.match_case(guard=ast.expr() as guard):
                part.guard = _known(guard)
            case ast.Starred(ctx=ast.Load()) | ast.Assign(targets=[ast.Tuple() | ast.List()]):
                part.value = _known(part.value)
        return changed

    def visit_keyword(self, keyword: ast.keyword) -> ast.keyword:
        if keyword.arg != "returns":  # a type, which is read as it is written
            self.generic_visit(keyword)
        return keyword

    def visit_Attribute(self, part: ast.Attribute) -> ast.expr:
        self.generic_visit(part)
        if not isinstance(part.ctx, ast.Load):
            return part
        return _applied(_SHALLOW, lambda of: ast.Attribute(of, part.attr, part.ctx), part.value)

    def visit_Subscript(self, part: ast.Subscript) -> ast.expr:
        self.generic_visit(part)
        if not isinstance(part.ctx, ast.Load):
            return part
        if not isinstance(key := part.slice, ast.Slice):
            return _applied(
                _SHALLOW, lambda of, at: ast.Subscript(of, at, part.ctx), part.value, key
            )
        return _applied(
            _SHALLOW,
            lambda of, *bounds: ast.Subscript(of, ast.Slice(*bounds), part.ctx),
            *map(node, [part.value, key.lower, key.upper, key.step]),
        )

    def visit_UnaryOp(self, part: ast.UnaryOp) -> ast.expr:
        self.generic_visit(part)
        return _applied(_SHALLOW, lambda value: ast.UnaryOp(part.op, value), part.operand)

    def visit_BinOp(self, part: ast.BinOp) -> ast.expr:
        self.generic_visit(part)
        return _applied(_SHALLOW, lambda a, b: ast.BinOp(a, part.op, b), part.left, part.right)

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
        text = call(_SHALLOW, ours("formatted"), part.value, conversion, part.format_spec)
        return ast.FormattedValue(text, -1, None)

    def visit_AugAssign(self, part: ast.AugAssign) -> ast.stmt:
        if any(isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(part.target)):
            self.generic_visit(part)  # its target can be worked out only once
            part.value = _known(part.value)
            return part
        before = copy.deepcopy(part.target)
        before.ctx = ast.Load()
        self.generic_visit(part)
        first = assign(ours("change", ast.Store()), part.value)
        tests = [call("is_unknown", value) for value in (ours("change"), self.visit(before))]
        part.value, spoilt = ours("change"), assign(copy.deepcopy(part.target), ours("UNKNOWN"))
        either = ast.If(ast.BoolOp(ast.Or(), [*tests]), [spoilt], [part])
        return ast.copy_location(ast.If(node(True), [first, either], []), part)

    def visit_Call(self, made: ast.Call) -> ast.expr:
        own, method = self._scope.library_name(made.func), None
        if own is None and isinstance(made.func, ast.Attribute):
            method = made.func
            made.func = method.value
        self.generic_visit(made)
        if own in (None, "print") and method is None:
            return made  # a tool, whose arguments the host sees, or the code's own function
        name = own or (method.attr if method else "")
        _guard_decisions(made, name)
        rule, owners = _rule_for(name, is_method=method is not None), [made.func] * bool(method)
        arguments: list[ast.expr | ast.keyword] = [*made.args, *made.keywords]

        def build(*operands: ast.expr) -> ast.expr:
            func = made.func if method is None else ast.Attribute(operands[0], name, ast.Load())
            given = [*map(_with_value, arguments, operands[len(owners) :])]
            return ast.Call(func, given[: len(made.args)], given[len(made.args) :])

        return _applied(rule, build, *owners, *map(_value_of, arguments))


def _rule_for(name: str, *, is_method: bool) -> str:
    if name == "len" and not is_method:
        return "counting"
    if not is_method:
        return _SHALLOW if name in _IGNORE_CONTENTS or name.startswith("itertools.") else _DEEP
    if name in _FETCHING_METHODS:
        return _SHALLOW
    return "collecting" if name in library.CHANGING_METHODS else _DEEP


def _guard_decisions(made: ast.Call, name: str) -> None:
    """Some functions hide a condition: they test, sort or search what they are given."""
    for keyword in made.keywords:
        if keyword.arg == "key" and name in ("sorted", "sort", "min", "max", "itertools.groupby"):
            keyword.value = call("deciding", keyword.value)
    if name in ("sort", "remove", "discard"):
        made.func = call("wholly_known", made.func)
    if not made.args or isinstance(first := made.args[0], ast.Starred):
        return
    if name in ("any", "all"):
        made.args[0] = call("map_", ours("known"), first)
    elif name in ("filter", "itertools.takewhile", "itertools.dropwhile", "itertools.filterfalse"):
        made.args[0] = call("testing", first)
    elif name in ("remove", "discard"):
        made.args[0] = call("wholly_known", first)
    elif name == "extend":
        made.args[0] = call("as_many", first)


def _value_of(argument: ast.expr | ast.keyword) -> ast.expr:
    return argument.value if isinstance(argument, ast.Starred | ast.keyword) else argument


def _with_value(argument: ast.expr | ast.keyword, value: ast.expr) -> Any:
    if isinstance(argument, ast.keyword):
        return ast.keyword(argument.arg, value)
    return ast.Starred(value, ast.Load()) if isinstance(argument, ast.Starred) else value
