"""A planner's program, made into a plan that this run can carry out."""

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress

from plan_and_execute._agent.planning import placeholders
from plan_and_execute._agent.planning.reading import PlanReader
from plan_and_execute._core.checks import MAX_PROBLEMS
from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.program.checks import code_problems
from plan_and_execute._core.program.cutting import Cutter
from plan_and_execute._core.program.library import ANSWER, MODULES
from plan_and_execute._core.program.scope import Scope
from plan_and_execute._core.program.syntax import at_line, called_name
from plan_and_execute._core.replies.program import program_in
from plan_and_execute._core.step import Step

_ANSWER = f"{ANSWER}("
_MAX_STREAMED_CHARS = 5000
"""Each new line has the program read again from its top, so only its start is."""


class ProgramReader(PlanReader):
    """Reads a reply as Python. One that is a plan in JSON is read as that."""

    expects_slips = False
    """A small model forgets imports, even when it is told, and answers in the middle of a loop."""

    def read(self, reply: str) -> Plan:
        if (program := program_in(reply)) is None:
            return super().read(reply)
        cutter = self._checked(program)
        cutter.cut()
        return self.accept(Plan(steps=cutter.steps, answer=cutter.answer))

    def _checked(self, program: str) -> Cutter:
        settings = self._settings
        if self.expects_slips:
            program = self._missing_imports(program) + program
        left = settings.limits.max_steps - sum(
            step.id not in settings.earlier for step in self._ran
        )
        # Steps are kept in hand for replans, which may need only one each.
        most = max(left - min(left // 5, 10), 1)
        usable = [step for step in self._ran if step.code is not None or step in self._completed]
        cutter = Cutter(
            program, settings.tool_named, usable, self.first_id, most, settings.start_early
        )
        tools = None if settings.tools is None else settings.tool_named
        inputs = settings.inputs if settings.run_id else None
        may_replan = settings.replan != "never"
        if problems := code_problems(cutter.whole, cutter.earlier, tools, inputs, may_replan):
            raise PlanError("\n".join(problems[:MAX_PROBLEMS]))
        if problems := list(placeholders.in_program(program, self._told)):
            raise PlanError("\n".join(problems[:MAX_PROBLEMS]))
        if self.expects_slips:
            self._check_loops(program)
        return cutter

    def _check_loops(self, program: str) -> None:
        """Such a loop would make its first effect and leave out the rest, with no error."""
        scope = self._scope(program)
        for loop in (node for node in ast.walk(scope.trees[-1]) if isinstance(node, ast.For)):
            turn = (node for statement in loop.body for node in ast.walk(statement))
            called = {called_name(node) for node in turn if isinstance(node, ast.Call)}
            tools = filter(None, map(scope.tool, called))
            if ANSWER in called and not all(tool.read_only for tool in tools):
                problem = "answer() would end this loop early. Call it once, after the loop."
                raise PlanError(at_line(program, loop.lineno, problem))

    def _scope(self, program: str) -> Scope:
        return Scope([*self._ran, Step(id=0, code=program)], self._settings.tools or ())

    def _missing_imports(self, program: str) -> str:
        scope = self._scope(program)
        taken = {*scope.bound, *scope.tools, *(step.variable for step in self._ran)}
        modules = {
            node.value.id
            for node in ast.walk(scope.trees[-1])
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
            if node.attr in MODULES.get(node.value.id, ())
        }
        return "".join(f"import {name}\n" for name in sorted(modules - taken))

    def _step_stream(self) -> Callable[[str], Iterator[Step]]:
        reply, given, is_open = "", 0, True

        def feed(text: str) -> Iterator[Step]:
            nonlocal reply, given, is_open
            reply += text
            lines, _, last = reply.rpartition("\n")
            # The answer is often the longest line, and it is enough to know that it has begun.
            begins_answer = last.startswith(_ANSWER) and len(last) - len(text) < len(_ANSWER)
            if not (is_open and ("\n" in text or begins_answer)):
                return
            with suppress(PlanError):  # the rest of a statement may be still to come
                program = program_in(f"{lines}\n{_ANSWER}...)" if begins_answer else f"{lines}\n")
                if is_open := program is not None and len(program) <= _MAX_STREAMED_CHARS:
                    cutter = self._checked(program or "")
                    cutter.cut(is_whole=False)
                    new, given = cutter.steps[given:], max(given, len(cutter.steps))
                    is_open = not cutter.is_closed
                    yield from new

        return feed
