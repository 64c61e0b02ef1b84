"""A planner's output, made into a plan that this run can carry out."""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from plan_and_execute._engine.jobs import PlanJob
from plan_and_execute._engine.planning import checked, checker
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.surprises import GO_ON, says_go_on
from plan_and_execute._plan.checks import MAX_PROBLEMS
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.inputs import unused_inputs
from plan_and_execute._plan.plan import Plan, renumber
from plan_and_execute._plan.python.syntax import bindings, shared_tree
from plan_and_execute._plan.references import map_strings, needs, references_in, steps_referred_to
from plan_and_execute._plan.replies.reasoning import split_leading_thinking
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._planner.plan_reply import read_reply
from plan_and_execute._planner.streaming import StepStream
from plan_and_execute._runtime.current_run import messages_of

_STEP = r"(?:steps?|task|result|output)[ ._\[-]?\d+\]?"
_RESULT = r"(?:(?:prev(?:ious)?|last|step)[ _]?)?(?:result|output|answer)|prev(?:ious)?(?:_step)?"
_PATH = r"(?:[._\[][\w.\[\]'\"]{0,80})?"
_ANYWHERE = re.compile(
    rf"""(?<![${{])\{{\{{?\ ?(?:{_STEP}{_PATH}|inputs\.\w+)\ ?\}}\}}? | \${_STEP}{_PATH}
       | <[\w\ ]{{0,40}}(?<![a-z])step[ _]?\d+[\w\ .']{{0,40}}>""",
    re.VERBOSE | re.IGNORECASE,
)
# These may well be text, so they count only where they name an earlier step.
_BY_NUMBER = re.compile(
    rf"(?<![\w$\\}}\])^{{.])(?:\#E|\{{\{{?\ ?(?=\d+{_PATH}\ ?\}}))(\d{{1,9}})\b"
    rf"{_PATH}(?:\ ?\}}\}}?)?"
)
# Within a longer argument, these are more likely a script's own variables.
_IN_DOLLARS = re.compile(rf"\$\{{(?:{_RESULT}){_PATH}\}}")
_WHOLE = re.compile(rf"\$?\{{\{{?\ ?(?:{_RESULT}){_PATH}\ ?\}}\}}?")
_ITEM = re.compile(r"(?<![${])\{\{?\ ?item(?:[.\[][^{}]{0,80})?\ ?\}\}?|\$item\b")
_FIELD = re.compile(r"(?<![{\w\\])\{([^\W\d]\w*)[^{}\s]{0,80}\}")


def normalize_step(step: Step, tools: Mapping[str, ToolSpec], has_model: bool = True) -> Step:
    """With its slips corrected. `has_model`: the executor could carry out an agent step."""
    if step.tool is None:
        names = step.tools and [_tool_name(name, tools) for name in step.tools]
        return step if names == step.tools else step.model_copy(update={"tools": names})
    name = _tool_name(step.tool, tools)
    change: dict[str, Any] = {"tool": name, "tools": None, "returns": None}
    if (tool := tools.get(name)) is not None:
        needs_args = tool.parameters if has_model else tool.required
        if needs_args and not step.args and step.description.strip():
            # A sentence with a hint, not a call: a model has to find the arguments.
            change = {"tool": None}
        elif len(step.args) == len(own := tool.required or tool.parameters) == 1:
            # Any other name has a meaning, which may not be the parameter's: dollars for cents.
            is_unnamed = step.args.keys() <= {"input", "query"} - tool.parameters.keys()
            if is_unnamed and not tool.single_input:
                change["args"] = dict(zip(own, step.args.values(), strict=True))
    return step.model_copy(update=change)


def _tool_name(written: str, tools: Mapping[str, ToolSpec]) -> str:
    if written in tools:
        return written
    alike = [name for name in tools if _letters(name) == _letters(written)]
    return alike[0] if len(alike) == 1 else written


def _letters(name: str) -> str:
    return "".join(char for char in name.casefold() if char.isalnum())


def in_step(step: Step, earlier: Collection[int], told: str) -> Iterator[str]:
    """A problem for each placeholder that a step passes on. What the planner was `told` is text."""
    texts: list[str] = []
    map_strings([step.args, step.for_each], texts.append)
    for text in texts:
        found = _in_text(text, earlier) + (_ITEM.findall(text) if step.for_each else [])
        yield from _problems(f"Step {step.id}", found, told)
    for text in _passed_by(shared_tree(step.code)) if step.kind == "code" else ():
        quoted = [each.text for each in references_in(text) if each.root in earlier]
        yield from _problems(f"Step {step.id}", _in_text(text, earlier), told)
        for written in (written for written in quoted if written not in told):
            yield f"Step {step.id}: inside quotes, {written} is only text. Join it with +."


def in_answer(answer: str | None, steps: Collection[int], told: str) -> Iterator[str]:
    """The same for the answer."""
    if answer and steps:
        found = _in_text(answer, steps) + _IN_DOLLARS.findall(answer)
        yield from _problems("The answer", found, told)


def in_program(program: str, told: str) -> Iterator[str]:
    """A problem for each string that names a variable in braces, and is no f-string."""
    tree = shared_tree(program)
    variables = {name for name, _ in bindings(tree)}
    for text in _passed_by(tree):
        for field in _FIELD.finditer(text):
            if field[1] in variables and field[0] not in told:
                yield f"{field[0]} would stay as text. Put an f before the string's first quote."


def _in_text(text: str, earlier: Collection[int]) -> list[str]:
    found = _ANYWHERE.findall(text)
    if "{0}" not in text:  # or it is a template for `format`
        found += [each[0] for each in _BY_NUMBER.finditer(text) if int(each[1]) in earlier]
    return [*found, text] if earlier and _WHOLE.fullmatch(text) else found


def _problems(where: str, placeholders: list[str], told: str) -> Iterator[str]:
    for written in dict.fromkeys(placeholders):
        if written.rstrip(".") not in told:
            yield (
                f"{where}: {written} is not a reference, and would stay as text. "
                "Write ${1}, ${1.field}, ${item} or ${inputs.name}."
            )


def _passed_by(tree: ast.Module) -> Iterator[str]:
    """The plain strings that code gives straight to a function."""
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            for given in [*call.args, *(keyword.value for keyword in call.keywords)]:
                if isinstance(given, ast.Constant) and isinstance(given.value, str):
                    yield given.value


class PlanReader:
    """Reads, renumbers and checks plans for one planning job, against the steps that have run."""

    def __init__(self, settings: RunSettings, job: PlanJob | None, has_model: bool = True) -> None:
        self._settings, self._has_model = settings, has_model
        job = job or PlanJob(brief=settings.task)
        self._completed = (*settings.earlier_steps("completed"), *job.completed)
        self._failed = (*settings.earlier_steps("failed"), *job.failed)
        self._taken = (*settings.earlier, *job.taken)
        self._brief, self._steps_left = job.brief, settings.limits.max_steps - len(job.completed)
        ran = {step.id: step for step in (*self._completed, *self._failed)}
        self._ran = [ran[step_id] for step_id in self._taken if step_id in ran]
        self._may_go_on = bool(job.looks_at)
        self.first_id = max(self._taken, default=0) + 1

    def read(self, reply: str) -> Plan:
        """Raises `PlanError`, in words that a model can act on."""
        if self._may_go_on and says_go_on(split_leading_thinking(reply)[0]):
            return Plan(answer=GO_ON)
        return self._read(reply)

    def _read(self, reply: str) -> Plan:
        plan = read_reply(reply, first_id=self.first_id)
        if not self._settings.can_scope_tools and any(s.kind == "code" for s in plan.steps):
            raise PlanError('There are no "code" steps here. Use tools and descriptions.')
        if self._settings.earlier and self._may_count_from_1(plan, reply):
            raise PlanError(
                f'Give each step an "id", from {self.first_id}. Without ids, a reference such as '
                "${1} could mean a new step or an earlier turn's."
            )
        return self.accept(plan)

    def _may_count_from_1(self, plan: Plan, reply: str) -> bool:
        """Whether a reply has no ids, and its references would also fit steps numbered from 1."""
        named = [*map(needs, plan.steps), steps_referred_to(plan.answer)]
        if not any(named) or any(n > before for before, ids in enumerate(named) for n in ids):
            return False
        from_1 = read_reply(reply, first_id=1)
        return [step.id for step in from_1.steps] != [step.id for step in plan.steps]

    def accept(self, plan: Plan) -> Plan:
        if self._may_go_on and not plan.steps and says_go_on(plan.answer or ""):
            return Plan(answer=GO_ON)
        if plan.answer == GO_ON and not self._may_go_on:
            raise PlanError('There is nothing to "go on" with. Write a plan.')
        if len(plan.steps) > self._settings.limits.max_steps:
            return plan  # the machine refuses it by name, which no repair should hide
        plan, tools = renumber(plan, self._taken), self._settings.tool_named
        steps = [normalize_step(step, tools, self._has_model) for step in plan.steps]
        plan = plan.model_copy(update={"steps": steps})
        plan = checked(plan, self._settings, self._completed, self._failed)
        if problems := list(self._placeholders(plan)):
            raise PlanError("\n".join(problems[:MAX_PROBLEMS]))
        if self._settings.plan_only and (unused := unused_inputs(plan, self._settings.inputs)):
            names = ", ".join(f"inputs.{name}" for name in unused)
            raise PlanError(f"The plan does not use {names}. It must work for any value of each.")
        return plan

    def _placeholders(self, plan: Plan) -> Iterator[str]:
        earlier = {step.id for step in self._completed}
        for step in plan.steps:
            yield from in_step(step, earlier, self._told)
            earlier.add(step.id)
        yield from in_answer(plan.answer, earlier, self._told)

    @cached_property
    def _told(self) -> str:
        """What the planner has read, and so may be quoting."""
        settings = self._settings
        texts = [self._brief, *(message.text for message in messages_of(settings))]
        texts += [f"{tool.description} {tool.parameters}" for tool in settings.tools or ()]
        return "\n".join([*texts, *(v for v in settings.inputs.values() if isinstance(v, str))])

    def drafts(self, on_step: Callable[[Step], None]) -> Callable[[str], None]:
        """A function to feed the streaming reply to. It goes quiet at the first bad step."""
        steps_in = self._step_stream()
        check = checker(self._settings, self._completed, self._failed)
        earlier = dict(check.completed)
        is_sound, most = True, len(earlier) + self._steps_left

        def feed(text: str) -> None:
            nonlocal is_sound
            for written in steps_in(text):
                step = normalize_step(written, self._settings.tool_named)
                is_new = step.id not in self._taken and len(earlier) < most
                is_sound = is_sound and is_new and not check.step_problems(step, earlier)
                is_sound = is_sound and not any(in_step(step, earlier, self._told))
                if is_sound:
                    earlier[step.id] = step
                    on_step(step)

        return feed

    def _step_stream(self) -> Callable[[str], Iterable[Step]]:
        return StepStream(self.first_id).feed
