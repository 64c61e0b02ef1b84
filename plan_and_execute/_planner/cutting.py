"""Cutting a program into the steps of a plan. How it is cut never changes what it means.

Straight calls become tool and agent steps, which overlap and can start while the program is still
being written. The statements between them become code steps, each continuing the last. Once code
calls a tool, all the rest stays code.
"""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from plan_and_execute._plan.python.library import ANSWER, OWN_NAMES
from plan_and_execute._plan.python.scope import Scope, outline
from plan_and_execute._plan.python.syntax import (
    called_name,
    lines_of,
    names_in,
    names_kept,
    shared_tree,
)
from plan_and_execute._plan.python.writing import name_of_result
from plan_and_execute._plan.references import references_in_code
from plan_and_execute._plan.step import Step, continued_by
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._planner.straight import Known, NotStraight, StraightCalls, schema_of_shape


class Variables:
    """Where each of a program's variables is: in a step's output, or in the evaluator."""

    def __init__(self, tools: Mapping[str, ToolSpec]) -> None:
        self._tools = tools
        self.known: dict[str, Known] = {}
        """Those that no code has touched, so that a reference or a constant can stand for them."""
        self._not_passed: dict[str, int] = {}
        """Outputs of steps that no code has been given yet."""
        self._mentioned: set[str] = set()
        self._kept: set[str] = set()
        self.last_code: Step | None = None

    def take_code(self, names: set[str], kept: set[str]) -> None:
        """`kept` are those of its names that are in functions and generators."""
        self._mentioned |= names
        self._kept |= kept
        for name in self.known.keys() & (self._kept | names):
            del self.known[name]

    def has(self, name: str) -> bool:
        return name in self._mentioned or name in self._not_passed

    def for_code(self) -> dict[str, str]:
        """The `args` of a code step that holds the statements taken so far."""
        return {
            name: f"${{{n}}}" for name, n in self._not_passed.items() if name in self._mentioned
        }

    def take_step(self, step: Step) -> None:
        if step.kind == "code" and step.for_each is None:
            self.last_code = step
            for name in step.args:
                self._not_passed.pop(name, None)
        elif step.variable is not None:
            self._not_passed[step.variable] = step.id
            self.known[step.variable] = Known.of_step(step.id, self._schema(step))

    def _schema(self, step: Step) -> Mapping[str, Any]:
        tool = self._tools.get(step.tool or "")
        schema = (tool.output_schema or {}) if tool else schema_of_shape(step.returns or "str")
        return schema if step.for_each is None else {"type": "array", "items": schema}


@dataclass(frozen=True, slots=True)
class Cut:
    steps: list[Step]
    answer: str | None
    is_closed: bool
    """No further step can be cut, whatever lines may follow."""


class Cutter:
    """Cuts one program.

    Args:
        program: Its text, which need not have been checked.
        tools: By name.
        ran: The steps of earlier plans that it can build on, in order.
        first_id: For its first step.
        most: How many steps it may have.
        splits_reads: Code that only reads gets a step of its own, so that it can start early.
    """

    def __init__(
        self,
        program: str,
        tools: Mapping[str, ToolSpec],
        ran: Sequence[Step],
        first_id: int,
        most: int,
        splits_reads: bool = False,
    ) -> None:
        self._lines, self._tools = lines_of(program), tools
        self._first_id, self._most = first_id, most
        self._variables = Variables(tools)
        ran = [_named_if_used(step, program) for step in ran]
        for step in ran:
            if step.kind == "code" and step.for_each is None:
                self._variables.take_code(outline(step.code).names, outline(step.code).kept)
            self._variables.take_step(step)
        last = self._variables.last_code
        self.earlier = [*continued_by(last, {s.id: s for s in ran}), last] if last else []
        """The code steps that the program continues."""
        names = dict.fromkeys(step.variable for step in ran if step.variable)
        self.whole = Step(id=first_id, code=program, args=names)
        """The program as one step, for checking."""
        self._scope = Scope([*self.earlier, self.whole], tools.values())
        self._steps: list[Step] = []
        self._answer: str | None = None
        self._is_closed = bool(references_in_code(program))
        """No further step can be cut: the rest is one code step."""
        self._has_read = False
        """Code has called a read-only tool, which no straight call may now overtake."""
        tools_by_name = self._scope.tools.items()
        closing = (name for name, tool in tools_by_name if not (splits_reads and tool.read_only))
        self._closing_names = OWN_NAMES.union(closing)
        self._uncut: list[ast.stmt] = []
        self._last_cut_line = 0
        self._checks: list[Step] = []
        """The steps whose results the program does nothing with. They are there to fail."""

    def cut(self, *, is_whole: bool = True) -> Cut:
        """Cut it, once. If more is to come, there are only the steps that will stand."""
        body = self._scope.trees[-1].body
        for before, statement, after in zip([None, *body], body, [*body[1:], None], strict=False):
            self._is_closed |= _share_a_line(before, statement) or _share_a_line(statement, after)
            if self._is_closed or self._has_read or not self._cut_out(statement, after is None):
                self._keep(statement)
        if is_whole:
            self._end_code_step()
        return Cut(self._steps, self._answer, self._is_closed)

    def _cut_out(self, statement: ast.stmt, is_last: bool) -> bool:
        """Make steps of the statement's straight calls. Returns whether that leaves nothing."""
        value, name = _value_and_name(statement)
        if value is None:
            return False
        is_answer = called_name(value) == ANSWER and isinstance(statement, ast.Expr)
        is_simple = isinstance(statement, ast.Expr) or name not in (None, ANSWER)
        whole = value if is_simple else None
        calls = StraightCalls(self._scope, self._variables.known, partial(self._add, whole, name))
        with suppress(NotStraight):
            if is_answer and isinstance(value, ast.Call) and len(value.args) == 1:
                text = calls.value(value.args[0])
                if is_last and not calls.may_have_failed and self._take_answer(text):
                    return True
            else:
                calls.value(value)
        if whole in calls.cut:
            self._last_cut_line = statement.end_lineno or 0
            return True
        self._put_references(calls.cut)
        return False

    def _take_answer(self, text: Known) -> bool:
        """A plan's own answer needs no step."""
        is_text = isinstance(text.template, str) and bool(text.template.strip())
        if is_text and not self._uncut:
            self._answer = text.template
        return self._answer is not None

    def _add(
        self, whole: ast.expr | None, name: str | None, node: ast.expr, fields: dict[str, Any]
    ) -> int:
        has_room = len(self._steps) + bool(self._uncut) + 2 <= self._most  # this one, and the rest
        if not has_room or (node is not whole and node.lineno != node.end_lineno):
            raise NotStraight
        is_check, variable = node is whole and name is None, name if node is whole else None
        awaited = self._awaited(fields.get("tool"), is_check, variable)
        # An `ask` waits only for what it is shown, so nothing before it may matter.
        may_ask = not (self._uncut or awaited) and all(map(self._only_reads, self._steps))
        if "tool" not in fields and not may_ask:
            raise NotStraight
        if awaited and not self._uncut and self._tools[fields["tool"]].read_only:
            fields["depends_on"] = awaited
        self._end_code_step()
        step_id = self._append(**fields, variable=variable)
        self._checks += self._steps[-1:] * is_check
        return step_id

    def _awaited(self, tool: str | None, is_check: bool, variable: str | None) -> list[int]:
        """The reads that a new read may not overtake, since their failure would show through it.

        Checks by one tool go together. A variable keeps its value until the reads between are done.
        """
        reads = [*takewhile(self._only_reads, reversed(self._steps))][::-1]
        if variable is not None and self._variables.has(variable):
            return [step.id for step in reads]
        checks = (step for step in reads if step in self._checks)
        return [step.id for step in checks if not (is_check and step.tool == tool)]

    def _only_reads(self, step: Step) -> bool:
        return step.code is None and (step.tool is None or self._tools[step.tool].read_only)

    def _append(self, **fields: Any) -> int:
        self._steps.append(step := Step(id=self._first_id + len(self._steps), **fields))
        self._variables.take_step(step)
        return step.id

    def _put_references(self, cut: Mapping[ast.expr, int]) -> None:
        for node in sorted(cut, key=lambda node: -node.col_offset):
            line = self._lines[node.lineno - 1].encode()
            start, end = line[: node.col_offset].decode(), line[node.end_col_offset :].decode()
            self._lines[node.lineno - 1] = f"{start}${{{cut[node]}}}{end}"

    def _keep(self, statement: ast.stmt) -> None:
        if not self._is_closed:
            self._note_calls(statement)
        constant = self._constant_of(statement)
        self._uncut.append(statement)
        self._variables.take_code(names_in(statement), names_kept(statement))
        self._variables.known |= constant

    def _note_calls(self, statement: ast.stmt) -> None:
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
        names = names_in(shared_tree(self._text(first, statement.end_lineno or 0)))
        self._is_closed = not names.isdisjoint(self._closing_names)
        # A step's last expression would be passed out, which reads a generator to its end.
        may_split = self._has_read and not isinstance(self._uncut[-1], ast.Expr)
        if self._is_closed and may_split and len(self._steps) + 2 <= self._most:
            self._end_code_step()
        self._has_read |= not names.isdisjoint(self._scope.tools)

    def _constant_of(self, statement: ast.stmt) -> dict[str, Known]:
        value, name = _value_and_name(statement)
        with suppress(NotStraight):
            if value is not None and name is not None:
                return {name: StraightCalls(self._scope, {}, None).value(value)}
        return {}

    def _text(self, first: int, last: int) -> str:
        return "\n".join(self._lines[first - 1 : last])

    def _end_code_step(self) -> None:
        """Blank lines stand for those before, so that an error names the program's own line."""
        if not self._uncut:
            return
        start, end = self._last_cut_line, self._uncut[-1].end_lineno or 0
        last = self._variables.last_code
        self._uncut, self._last_cut_line = [], end
        code = "\n" * start + self._text(start + 1, end)
        self._append(code=code, args=self._variables.for_code(), continues=last and last.id)


def _value_and_name(statement: ast.stmt) -> tuple[ast.expr | None, str | None]:
    """What a statement works out first, and the one variable that it is assigned to."""
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
            return value, name
        case ast.Assign(_, value) | ast.Expr(value) | ast.For(_, value) | ast.If(value):
            return value, None
    return None, None


def _share_a_line(first: ast.stmt | None, second: ast.stmt | None) -> bool:
    return first is not None and second is not None and first.end_lineno == second.lineno


def _named_if_used(step: Step, program: str) -> Step:
    """A replan is shown a result that had no variable under a name of ours, and may use that."""
    name = name_of_result(step.id)
    is_used = step.kind != "code" and step.variable is None and name in outline(program).read
    return step.model_copy(update={"variable": name}) if is_used else step
