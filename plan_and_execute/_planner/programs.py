"""A planner's program, made into a plan that this run can carry out."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from plan_and_execute._plan.checks import MAX_PROBLEMS
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.inputs import declarations
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.code_checks import code_problems
from plan_and_execute._plan.python.library import ANSWER
from plan_and_execute._plan.python.linking import linked
from plan_and_execute._plan.python.routine import Routine
from plan_and_execute._plan.python.scope import Scope, outline
from plan_and_execute._plan.python.writing import as_python
from plan_and_execute._plan.step import Step
from plan_and_execute._planner import reading, slips
from plan_and_execute._planner.cutting import Cutter
from plan_and_execute._planner.plan_reply import program_in
from plan_and_execute._planner.reading import PlanReader
from plan_and_execute._runtime.context import screened

_ANSWER = f"{ANSWER}("
_MAX_STREAMED_CHARS = 5000
"""Each new line has the program read again from its top, so only its start is."""


class ProgramReader(PlanReader):
    """Reads a reply as Python. One that is a plan in JSON is read as that."""

    expects_slips = False
    """The model is a small one."""
    routines: dict[str, Routine] | None = None
    """Those that the model was shown, if the planner has `routines=`."""

    def _read(self, reply: str) -> Plan:
        if (program := program_in(reply)) is None:
            return super()._read(reply)
        whole, versions = program, dict[str, str]()
        if self.routines:
            whole, versions = linked(program, self.routines, self._ran, self._settings.earlier)
        cutter = self._checked(whole)
        if self.expects_slips:
            self._raise_doubts(program)
        cut = cutter.cut()
        steps, types = [*cut.steps], declarations(self._settings.inputs) * self._settings.plan_only
        for at in [at for at, step in enumerate(steps) if types and step.code][:1]:
            steps[at] = steps[at].model_copy(update={"code": f"{types}{steps[at].code}"})
        return self.accept(Plan(steps=steps, answer=cut.answer, routines=versions))

    def _checked(self, program: str) -> Cutter:
        settings = self._settings
        if self.expects_slips:
            variables = [step.variable for step in self._ran]
            program = slips.missing_imports(self._scope(program), variables) + program
        left = settings.limits.max_steps - sum(
            step.id not in settings.earlier for step in self._ran
        )
        # Steps are kept in hand for replans, which may need only one each.
        most = max(left - min(left // 5, 10), 1)
        if self.routines is not None and outline(program).helpers:
            most = 1  # a function stays with its call, so that a failure's line says whose it is
        usable = [step for step in self._ran if step.kind == "code" or step in self._completed]
        cutter = Cutter(
            program, settings.tool_named, usable, self.first_id, most, settings.start_early
        )
        tools = None if settings.tools is None else settings.tool_named
        inputs = settings.inputs if settings.run_id else None
        may_replan = settings.replan != "never"
        if problems := code_problems(cutter.whole, cutter.earlier, tools, inputs, may_replan):
            raise PlanError("\n".join(problems[:MAX_PROBLEMS]))
        if problems := list(reading.in_program(program, self._told)):
            raise PlanError("\n".join(problems[:MAX_PROBLEMS]))
        if self.expects_slips:
            slips.check_loops(program, self._scope(program))
        return cutter

    def _scope(self, program: str) -> Scope:
        return Scope([*self._ran, Step(id=0, code=program)], self._settings.tools or ())

    def _raise_doubts(self, program: str) -> None:
        task = screened(self._settings.task)  # a doubt may quote it
        ran = (step for step in self._ran if step.id not in self._settings.earlier)
        done = "\n".join(map(as_python, ran))
        if doubts := slips.doubts(program, self._scope(program), task, done):
            raise PlanError("\n".join(doubts[:MAX_PROBLEMS]))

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
                    cut = self._checked(program or "").cut(is_whole=False)
                    new, given = cut.steps[given:], max(given, len(cut.steps))
                    is_open = not cut.is_closed
                    yield from new

        return feed
