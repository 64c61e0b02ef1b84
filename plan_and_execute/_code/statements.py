"""Code made ready for the evaluator, which is given it one top-level statement at a time."""

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count
from typing import Any

from plan_and_execute._code.expressions import (
    OPERATORS,
    ExpressionRewriter,
    assign,
    call,
    expression,
    guarded,
    node,
    ours,
    statements,
    write_for_reader,
)
from plan_and_execute._code.support import module_name
from plan_and_execute._code.unknowns import PastUnknowns
from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.library import ANSWER, ASK
from plan_and_execute._plan.python.routine import top_level
from plan_and_execute._plan.python.scope import Scope
from plan_and_execute._plan.python.syntax import (
    MAX_CACHED,
    Comprehension,
    bindings,
    names_kept,
    names_needed,
    names_read,
    outside_functions,
    parse,
)


@dataclass(frozen=True, slots=True)
class Statement:
    source: str
    line: int
    reads: frozenset[str]
    """The names whose values it may need from earlier statements."""
    binds: frozenset[str]
    functions_bind: frozenset[str]
    """The names that its functions declare `global`."""
    assigns: tuple[str, ...]
    """The variables that it gives a value, for showing. Those of loops are left out."""
    is_definition: bool
    """It only imports, or makes a function that has no state but the variables that it names."""
    is_result: bool
    """It is the last, and an expression."""
    calls_in_turn: bool
    """Each of its calls needs the one before, so a dry run would find nothing to start."""


@dataclass(frozen=True, slots=True)
class Runnable:
    statements: tuple[Statement, ...]
    keeps_answer: bool
    """`answer` is a variable, whose last value is the answer."""


@dataclass(frozen=True, slots=True)
class Rewriting:
    """One way to rewrite a piece of checked code. Equal ones give the same."""

    code: str
    scope: Scope = field(compare=False)
    view: Hashable
    passable: frozenset[str] | None
    """In a dry run: the calls that may be passed over."""
    dry: range
    """In a dry run: the numbers of the statements that may meet a placeholder."""

    @classmethod
    def of(
        cls, code: str, scope: Scope, passable: frozenset[str] | None = None, dry: range = range(0)
    ) -> "Rewriting":
        return cls(code, scope, scope.view_of(code), passable, dry)


@lru_cache(maxsize=MAX_CACHED)
def ready_to_run(wanted: Rewriting) -> Runnable:
    scope, passable = wanted.scope, wanted.passable
    for_dry_run = None if passable is None else PastUnknowns(scope, passable)
    tree = parse(wanted.code)
    keeps_answer = _is_answer_a_variable(tree)
    rewriter = _StatementRewriter(scope, keeps_answer)
    ready = []
    for number, statement in enumerate(tree.body):
        is_result = statement is tree.body[-1] and isinstance(statement, ast.Expr)
        unwritten = Statement(
            source="",
            line=statement.lineno,
            reads=frozenset(names_needed(statement, set())),
            binds=frozenset(name for name, _ in top_level(statement)),
            functions_bind=frozenset(_globals(statement)),
            assigns=_assigned(statement),
            is_definition=_is_definition(statement),
            is_result=is_result,
            calls_in_turn=_calls_side_by_side(statement, scope) == 1,
        )
        # It slows code, so it is only for the dry statements and functions that they may call.
        if for_dry_run and (number in wanted.dry or names_kept(statement)):
            statement = ast.fix_missing_locations(for_dry_run.visit(statement))
        rewritten = ast.Module(rewriter.outermost(statement, is_result), [])
        ready.append(replace(unwritten, source=ast.unparse(ast.fix_missing_locations(rewritten))))
    return Runnable(tuple(ready), keeps_answer)


def _calls_side_by_side(part: ast.AST, scope: Scope, weight: int = 1) -> int:
    """How many calls of the part need not wait for each other. Any number above 1 means many."""
    if isinstance(part, ast.Name):
        return 2 * bool(part.id == ASK or scope.tool(part.id) or scope.helper(part.id))
    if isinstance(part, ast.Call) and scope.is_call(part):
        given = [*part.args, *part.keywords]
        return max(weight, sum(_calls_side_by_side(each, scope, weight) for each in given))
    first = part.generators[0] if isinstance(part, Comprehension) else part
    once = [first, getattr(first, "iter", None)]
    repeats = isinstance(part, ast.For | ast.While | ast.Lambda | ast.comprehension | Comprehension)
    return sum(
        _calls_side_by_side(child, scope, 2 if repeats and child not in once else weight)
        for child in ast.iter_child_nodes(part)
    )


def _is_answer_a_variable(tree: ast.Module) -> bool:
    """`answer = x` ends a program, unless the program goes on to use or replace that value."""
    called = {each.func for each in ast.walk(tree) if isinstance(each, ast.Call)}
    uses = [each for each in ast.walk(tree) if isinstance(each, ast.Name) and each.id == ANSWER]
    uses = [use for use in uses if use not in called]
    whole = {target for s in outside_functions(tree) if (target := _answer_target(s))}
    unconditional = [target.lineno for s in tree.body if (target := _answer_target(s))]
    is_replaced = any(use.lineno > line for use in uses for line in unconditional)
    return is_replaced or not whole.issuperset(uses)


def _answer_target(statement: ast.AST) -> ast.Name | None:
    match statement:
        case ast.Assign(targets=[ast.Name() as target]):
            return target if target.id == ANSWER else None
        case ast.AnnAssign(target=ast.Name() as target, value=ast.expr()):
            return target if target.id == ANSWER else None
    return None


def _is_definition(statement: ast.stmt) -> bool:
    match statement:
        case ast.FunctionDef(_, args, _, []) | ast.Assign([ast.Name()], ast.Lambda(args)):
            defaults = filter(None, [*args.defaults, *args.kw_defaults])
            return all(isinstance(each, ast.Constant) for each in defaults)
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _globals(statement: ast.stmt) -> set[str]:
    declared = (part for part in ast.walk(statement) if isinstance(part, ast.Global))
    return {name for part in declared for name in part.names}


def _assigned(statement: ast.stmt) -> tuple[str, ...]:
    targets: list[ast.expr] = []
    for part in outside_functions(statement):
        if isinstance(part, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets += part.targets if isinstance(part, ast.Assign) else [part.target]
    return tuple(name for target in targets for name, _ in bindings(target))


def _takes_items(target: ast.expr) -> bool:
    is_slice = isinstance(getattr(target, "slice", None), ast.Slice)
    return is_slice or isinstance(target, ast.Tuple | ast.List)


def _may_lengthen(change: ast.AugAssign) -> bool:
    """Whether it would make a list longer, and not by way of `plus_in_place`."""
    is_list = isinstance(change.value, ast.List)
    return isinstance(change.op, ast.Mult) or (isinstance(change.op, ast.Add) and is_list)


def _noting_errors(body: list[ast.stmt]) -> ast.Try:
    return guarded(body, statements("@note_error(@error); raise"))


class _StatementRewriter(ExpressionRewriter):
    """Notes each line as it is reached and each error, and keeps `try` to its own errors."""

    def __init__(self, scope: Scope, keeps_answer: bool) -> None:
        super().__init__(scope)
        self._keeps_answer = keeps_answer
        self._numbers = count()

    def outermost(self, statement: ast.stmt, is_result: bool) -> list[ast.stmt]:
        value = statement.value if isinstance(statement, ast.Expr) else None
        is_shown = value and not (self._scope.is_call(value) or isinstance(value, ast.Constant))
        *start, last = self.visit(statement)
        if is_result:
            last = assign(ours("result", ast.Store()), call("packed", last.value))
        elif is_shown:
            last.value = call("show", last.value)
        return [_noting_errors([*start, last]), *statements("@result" * is_result)]

    def visit(self, part: ast.AST) -> Any:
        if isinstance(part, ast.pattern):
            return part
        if not isinstance(part, ast.stmt):
            return super().visit(part)
        mark = statements(f"@at = {part.lineno}")
        rewritten = super().visit(part)
        return [*mark, *(rewritten if isinstance(rewritten, list) else [rewritten])]

    def visit_Expr(self, statement: ast.Expr) -> ast.stmt:
        is_call = self._scope.is_call(statement.value)
        statement.value = made = self.visit(statement.value)
        if is_call:
            made.func = call("bare", made.func)
        return statement

    def visit_Assign(self, statement: ast.Assign) -> ast.stmt:
        if _answer_target(statement) and not self._keeps_answer:
            write_for_reader(statement.value)
            return ast.Expr(call(f"{ANSWER}_", self.visit(statement.value)))
        self.generic_visit(statement)
        if all(map(_takes_items, statement.targets)):
            statement.value = self._read_out(statement.value)
        return statement

    def visit_AnnAssign(self, statement: ast.AnnAssign) -> ast.stmt:
        if statement.value is None:
            return ast.Pass()
        return self.visit_Assign(assign(statement.target, statement.value))

    def visit_AugAssign(self, statement: ast.AugAssign) -> list[ast.stmt]:
        target = statement.target
        self.generic_visit(statement)
        if isinstance(statement.op, ast.BitOr):
            statement.value = self._read_out(statement.value)
        start: list[ast.stmt] = []
        if isinstance(target, ast.Name) and self._scope.is_deleted(target.id):
            start = [ast.Expr(self.visit(ast.Name(target.id, ast.Load())))]
        if isinstance(target, ast.Name) and _may_lengthen(statement):
            start += statements(f"if @arrays: @unless_array({target.id})")
        key = getattr(target := statement.target, "slice", None)
        if isinstance(key, ast.Slice) or not self._may_need_mending(statement.op, statement.value):
            return [*start, statement]
        if isinstance(target, ast.Subscript):  # which is worked out only once
            start = [assign(expression("@whole, @part"), node([target.value, target.slice]))]
            statement.target = target = ast.Subscript(ours("whole"), ours("part"), ast.Store())
        is_sum = isinstance(statement.op, ast.Add)
        name = "plus_in_place" if is_sum else OPERATORS[type(statement.op)]
        is_mended = call("isinstance", target, ours("MENDED_SUMS" if is_sum else "MENDED"))
        mended = assign(target, call(name, target, statement.value))
        return [*start, ast.If(is_mended, [mended], [statement])]

    def visit_Import(self, statement: ast.Import) -> list[ast.stmt]:
        lines = []
        for alias in (each for each in statement.names if each.name not in library.UNUSABLE):
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            own = module_name(module)
            native = f"import {ast.unparse(alias)}"
            lines.append(f"{alias.asname or module} = {own}" if own else native)
        return statements("\n".join(lines))

    def visit_ImportFrom(self, statement: ast.ImportFrom) -> list[ast.stmt]:
        if statement.module in library.UNUSABLE:
            return []
        if (own := module_name(statement.module or "")) is None:
            return [statement]
        return statements(
            "\n".join(f"{a.asname or a.name} = {own}.{a.name}" for a in statement.names)
        )

    def visit_Delete(self, statement: ast.Delete) -> list[ast.stmt]:
        return [new for target in statement.targets for new in self._deleting(target)]

    def _deleting(self, target: ast.expr) -> list[ast.stmt]:
        if isinstance(target, ast.Tuple | ast.List):
            return [new for item in target.elts for new in self._deleting(item)]
        if isinstance(target, ast.Name):
            must_exist = ast.Expr(self.visit(ast.Name(target.id, ast.Load())))
            return [must_exist, assign(ast.Name(target.id, ast.Store()), ours("DELETED"))]
        part = self.visit(target)
        if isinstance(key := part.slice, ast.Slice):
            key = call("slice", key.lower, key.upper, key.step)
        return [ast.Expr(call("delete", part.value, key))]

    def visit_FunctionDef(self, definition: ast.FunctionDef) -> ast.stmt:
        definition.returns = None
        is_documented = ast.get_docstring(definition) is not None
        self.generic_visit(definition)
        *start, end = statements("global @at; @caller = @at; @at = @caller")
        start += statements(f"@functions_called[{definition.name!r}] = 1" * is_documented)
        definition.body = [*start, *definition.body, end]
        return definition

    def visit_arg(self, parameter: ast.arg) -> ast.arg:
        return ast.arg(parameter.arg)

    def visit_Return(self, statement: ast.Return) -> ast.stmt:
        value = statement.value and self.visit(statement.value)
        return ast.Return(call("back_at", value, ours("caller")))

    def visit_Assert(self, statement: ast.Assert) -> ast.stmt:
        """The evaluator's own takes only a text for its message."""
        given = [self.visit(statement.msg)] if statement.msg else []
        failing = ast.Raise(call("new_error", ours("AssertionError"), *given))
        return ast.If(self._test(statement.test), [ast.Pass()], [failing])

    def visit_While(self, loop: ast.While) -> ast.stmt:
        self._with_test(loop)
        loop.test = ast.BoolOp(ast.And(), [expression(f"(@at := {loop.lineno})"), loop.test])
        return loop

    def visit_Try(self, attempt: ast.Try) -> ast.stmt:
        kinds = [handler.type for handler in attempt.handlers if handler.type]
        self.generic_visit(attempt)
        if attempt.handlers and not any(ours("BaseException").id in names_read(k) for k in kinds):
            attempt.body = [_noting_errors(attempt.body)]
            attempt.handlers.insert(0, ast.ExceptHandler(ours("UNCATCHABLE"), None, [ast.Raise()]))
        if any(handler.name for handler in attempt.handlers):  # a `KeyError` must have its key
            attempt.body[:0] = statements("@take_care()")
        if attempt.finalbody:
            line = f"@line{next(self._numbers)}"
            start, end = statements(f"{line} = @at; @at = {line}")
            attempt.finalbody = [start, *attempt.finalbody, end]
        return attempt

    def visit_Name(self, name: ast.Name) -> ast.expr:
        is_own = name.id in self._scope.bound or name.id in self._scope.tools
        if name.id in library.CATCHABLE_ONLY and not is_own:
            return call("if_raised", name.id)
        return super().visit_Name(name)
