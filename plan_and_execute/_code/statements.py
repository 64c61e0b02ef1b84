"""Code made ready for the evaluator, which is given it one top-level statement at a time."""

import ast
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from typing import Any

from plan_and_execute._code.expressions import (
    ExpressionRewriter,
    assign,
    call,
    expression,
    guarded,
    ours,
    statements,
)
from plan_and_execute._code.unknowns import past_unknowns
from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.library import ANSWER, ASK
from plan_and_execute._plan.python.scope import Scope
from plan_and_execute._plan.python.syntax import (
    bindings,
    called_name,
    names_in,
    names_kept,
    names_read,
    outside_functions,
    parse,
)


@dataclass(frozen=True, slots=True)
class Statement:
    source: str
    line: int
    reads: frozenset[str]
    changes: frozenset[str]
    """The names that it binds, or whose objects it may change."""
    assigns: tuple[str, ...]
    """The variables that it gives a value, for showing. Those of loops are left out."""
    is_lazy: bool
    """It has a function or a generator, which reads its names only when it is used."""
    is_result: bool
    """It is the last, and an expression."""


@dataclass(frozen=True, slots=True)
class Runnable:
    statements: tuple[Statement, ...]
    keeps_answer: bool
    """`answer` is a variable, whose last value is the answer."""


def ready_to_run(
    code: str, scope: Scope, overlapping: Collection[str], look_from: int | None = None
) -> Runnable:
    """Checked code, rewritten. `overlapping` names the calls that may be made ahead.

    For a look ahead, `look_from` is the first statement that may meet an unknown result.
    """
    tree = parse(code)
    keeps_answer = _is_answer_a_variable(tree)
    rewriter = _StatementRewriter(tree, scope, overlapping, keeps_answer)
    ready = []
    for number, statement in enumerate(tree.body):
        is_result = statement is tree.body[-1] and isinstance(statement, ast.Expr)
        reads, changes, assigns = names_read(statement), _changed(statement), _assigned(statement)
        is_lazy = bool(names_kept(statement))
        if look_from is not None and (is_lazy or number >= look_from):
            statement = past_unknowns(statement, scope)
        rewritten = rewriter.top_level(statement, is_result)
        source = ast.unparse(ast.fix_missing_locations(ast.Module(rewritten, [])))
        names = frozenset(reads), frozenset(changes)
        ready.append(Statement(source, statement.lineno, *names, assigns, is_lazy, is_result))
    return Runnable(tuple(ready), keeps_answer)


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


def _changed(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    parts = set(outside_functions(statement))
    changed = {name for name, binder in bindings(statement) if binder in parts}
    for part in ast.walk(statement):
        is_stored = not isinstance(getattr(part, "ctx", ast.Load()), ast.Load)
        is_changed = is_stored or getattr(part, "attr", None) in library.CHANGING_METHODS
        if isinstance(part, ast.Attribute | ast.Subscript) and is_changed:
            changed |= names_in(part.value)
    return changed


def _assigned(statement: ast.stmt) -> tuple[str, ...]:
    targets: list[ast.expr] = []
    for part in outside_functions(statement):
        if isinstance(part, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets += part.targets if isinstance(part, ast.Assign) else [part.target]
    return tuple(name for target in targets for name, _ in bindings(target))


class _StatementRewriter(ExpressionRewriter):
    """Notes each line as it is reached, marks plain loops, and keeps `try` to its own errors."""

    def __init__(
        self, tree: ast.Module, scope: Scope, overlapping: Collection[str], keeps_answer: bool
    ) -> None:
        super().__init__(tree, scope, overlapping)
        self._keeps_answer = keeps_answer
        self._numbers = count()

    def top_level(self, statement: ast.stmt, is_result: bool) -> list[ast.stmt]:
        if not isinstance(statement, ast.Expr):
            return self.visit(statement)  # type: ignore[no-any-return]
        is_call = self._is_call(statement.value)
        *start, last = self.visit(statement)
        if is_result or not (is_call or isinstance(statement.value, ast.Constant)):
            last.value = call("packed" if is_result else "show", last.value)
        return [*start, last]

    def visit(self, part: ast.AST) -> Any:
        if isinstance(part, ast.pattern):
            return part
        if not isinstance(part, ast.stmt):
            return super().visit(part)
        mark = statements(f"@at[0] = {part.lineno}")
        rewritten = super().visit(part)
        return [*mark, *(rewritten if isinstance(rewritten, list) else [rewritten])]

    def _is_call(self, value: ast.expr) -> bool:
        return called_name(value) == ASK or self._scope.tool(called_name(value)) is not None

    def visit_Expr(self, statement: ast.Expr) -> ast.stmt:
        is_call = self._is_call(statement.value)
        statement.value = made = self.visit(statement.value)
        if is_call:
            made.func = call("bare", made.func)
        return statement

    def visit_Assign(self, statement: ast.Assign) -> ast.stmt:
        if _answer_target(statement) and not self._keeps_answer:
            return ast.Expr(call(f"{ANSWER}_", self.visit(statement.value)))
        self.generic_visit(statement)
        if all(isinstance(target, ast.Tuple | ast.List) for target in statement.targets):
            statement.value = self._read_out(statement.value)
        return statement

    def visit_AnnAssign(self, statement: ast.AnnAssign) -> ast.stmt:
        if statement.value is None:
            return ast.Pass()
        return self.visit_Assign(assign(statement.target, statement.value))

    def visit_AugAssign(self, statement: ast.AugAssign) -> list[ast.stmt]:
        target = statement.target
        self.generic_visit(statement)
        statement.value = self._read_out(statement.value)
        if isinstance(target, ast.Name) and self._scope.is_deleted(target.id):
            return [ast.Expr(self.visit(ast.Name(target.id, ast.Load()))), statement]
        return [statement]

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
        self.generic_visit(definition)
        start, end = statements("@caller = @at[0]; @at[0] = @caller")
        definition.body = [start, *definition.body, end]
        return definition

    def visit_arg(self, parameter: ast.arg) -> ast.arg:
        return ast.arg(parameter.arg)

    def visit_Return(self, statement: ast.Return) -> ast.stmt:
        value = statement.value and self.visit(statement.value)
        return ast.Return(call("back_at", value, ours("caller")))

    def visit_While(self, loop: ast.While) -> ast.stmt:
        self.generic_visit(loop)
        loop.test = ast.BoolOp(ast.And(), [call("back_at", True, loop.lineno), loop.test])
        return loop

    def visit_For(self, loop: ast.For) -> list[ast.stmt]:
        shared = self._sharing(loop.target, loop.iter, loop.body)
        self.generic_visit(loop)
        if shared is None or not (shared.makes_calls or self._has_generators):
            return [loop]
        name = f"loop{next(self._numbers)}"
        begin = assign(ours(name, ast.Store()), call("Loop", loop.iter, self._site(shared)))
        afterwards, loop.orelse, loop.iter = loop.orelse, [], expression(f"@{name}.items")
        loop.body = [guarded(loop.body, f"@{name}.abandon_turn(@error)")]
        turns = guarded([loop], f"@{name}.fail(@error)")
        return [begin, turns, *statements(f"@{name}.leave()"), *afterwards]

    def visit_Try(self, attempt: ast.Try) -> ast.stmt:
        kinds = [handler.type for handler in attempt.handlers if handler.type]
        names_others = any(names_read(kind) & library.CATCHABLE_ONLY for kind in kinds)
        self.generic_visit(attempt)
        if names_others:
            attempt.body = [guarded(attempt.body, "@state['raised'] = @error; raise")]
        if attempt.handlers:
            attempt.handlers.insert(0, ast.ExceptHandler(ours("UNCATCHABLE"), None, [ast.Raise()]))
        if attempt.finalbody:
            line = f"@line{next(self._numbers)}"
            start, end = statements(f"{line} = @at[0]; @at[0] = {line}")
            attempt.finalbody = [start, *attempt.finalbody, end]
        return attempt

    def visit_Name(self, name: ast.Name) -> ast.expr:
        is_own = name.id in self._scope.bound or name.id in self._scope.tools
        if name.id in library.CATCHABLE_ONLY and not is_own:
            return call("if_raised", name.id)
        return super().visit_Name(name)
