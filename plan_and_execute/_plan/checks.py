"""Checking a plan before any of it runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from plan_and_execute._plan.arguments import argument_problems
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.code_checks import code_problems, ending_problems
from plan_and_execute._plan.references import (
    Reference,
    near_misses,
    references_in,
    split,
    templates_of,
)
from plan_and_execute._plan.resolving import ReferenceResolver
from plan_and_execute._plan.step import PlanLike, Step, continued_by
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.classes import is_type
from plan_and_execute._plan.values.text import listed

MAX_PROBLEMS = 10


@dataclass(frozen=True)
class Checker:
    """What a plan may rely on. `None` means that it is not known, and so not checked."""

    tools: Mapping[str, ToolSpec] | None = None
    inputs: Mapping[str, Any] | None = None
    completed: Mapping[int, Step] = field(default_factory=dict)
    """The steps of earlier plans in this run that have a result."""
    failed: Mapping[int, Step] = field(default_factory=dict)
    """Those that failed. Code may continue one."""
    may_replan: bool = True

    def problems(self, plan: PlanLike) -> list[str]:
        """The first few things wrong with the plan, each naming its step and the remedy."""
        earlier = dict(self.completed)
        found: list[str] = []
        for step in plan.steps:
            found += self.step_problems(step, earlier)
            if step.code is not None and step is not plan.steps[-1]:
                found += [f"Step {step.id}: {problem}" for problem in ending_problems(step.code)]
            earlier[step.id] = step
            if len(found) >= MAX_PROBLEMS:
                return found[:MAX_PROBLEMS]
        in_answer = self._in_references(plan.answer, earlier, has_item=False)
        return (found + [f"The answer: {problem}" for problem in in_answer])[:MAX_PROBLEMS]

    def step_problems(self, step: Step, earlier: Mapping[int, Step]) -> list[str]:
        """What is wrong with one step, given the steps before it by id."""
        args, description, for_each, *in_code = templates_of(step)
        found = [
            *self._in_fields(step, earlier),
            *self._in_references(for_each, earlier, has_item=False),
            *self._in_references([args, description, in_code], earlier, for_each is not None),
            *self._in_tools(step),
            *self._in_code(step, earlier),
        ]
        return [f"Step {step.id}: {problem}" for problem in found]

    def _in_fields(self, step: Step, earlier: Mapping[int, Step]) -> Iterator[str]:
        if step.id in earlier:
            yield "an earlier step has the same id. Give each step its own."
        for needed in step.depends_on or ():
            if needed not in earlier:
                yield f"depends_on has {needed}, which is not an earlier step with a result."
        if step.replan and not self.may_replan:
            yield 'replan steps are not allowed (replan="never"). Plan the whole task.'
        if step.replan and (step.tool is not None or step.for_each is not None):
            yield "a replan step cannot have tool or for_each. Make it a step of its own."
        if step.code is not None and (step.tool is not None or step.replan):
            yield "a code step cannot have tool or replan. Code calls a tool as a function."
        doer = "tool" if step.tool is not None else "code" if step.code is not None else None
        if doer is None and step.args:
            yield "it has args but no tool. Name the tool to call."
        if doer is None and not step.replan and not step.description.strip():
            yield "it needs a description or a tool."
        if doer is not None and (step.returns or step.tools):
            yield f"returns and tools are for agent steps. Remove them, or remove {doer}."
        if isinstance(step.for_each, str) and not _is_one_reference(step.for_each):
            yield f'for_each must be one reference to a list, like "${{1}}", not {step.for_each!r}.'

    def _in_references(
        self, value: Any, earlier: Mapping[int, Step], has_item: bool
    ) -> Iterator[str]:
        for miss in near_misses(value):
            yield (
                f"{miss} is not a reference. Write ${{1}}, ${{1.field}} or ${{1[0]}} with nothing "
                "else in the braces, or \\${ for plain text."
            )
        for reference in references_in(value):
            if isinstance(reference.root, int):
                yield from _in_step_reference(reference, earlier.get(reference.root))
            elif reference.root == "item" and not has_item:
                yield f"{reference.text} can only be used in a step that has for_each."
            elif reference.root == "inputs" and self.inputs is not None:
                if any(is_type(self.inputs.get(str(name))) for name in reference.path[:1]):
                    continue  # its value is still to come
                try:
                    ReferenceResolver({}, self.inputs).lookup(reference)
                except PlanError:
                    given = listed(self.inputs)
                    yield f"the input {reference.text} was not given. Inputs: {given}."

    def _in_code(self, step: Step, earlier: Mapping[int, Step]) -> Iterator[str]:
        known = {**self.failed, **earlier} if step.continues is not None else {}
        if step.continues is not None:
            before = known.get(step.continues)
            if step.code is None:
                yield "only a code step can have continues. Remove it."
                return
            if before is None or before.code is None:
                yield (
                    f"it continues step {step.continues}, which is not an earlier code step. Add "
                    "that step, or remove continues and have this code set its own variables."
                )
                return
            if (step.depends_on, step.for_each, before.for_each) != (None, None, None):
                yield "continues cannot go with depends_on or for_each."
        if step.code is not None:
            chain = continued_by(step, known)
            yield from code_problems(step, chain, self.tools, self.inputs, self.may_replan)

    def _in_tools(self, step: Step) -> Iterator[str]:
        if self.tools is None:
            return
        for name in [step.tool] if step.tool is not None else step.tools or []:
            if name not in self.tools:
                yield f"there is no tool {name!r}. Tools: {listed(self.tools)}."
        if step.tool is not None and step.tool in self.tools:
            yield from argument_problems(step.args, self.tools[step.tool])


def _in_step_reference(reference: Reference, source: Step | None) -> Iterator[str]:
    if source is None:
        yield f"{reference.text} does not refer to an earlier step with a result."
    elif source.replan:
        yield f"{reference.text} refers to a replan step, which has no result."
    elif isinstance(source.returns, dict) and source.returns and source.for_each is None:
        field_named = [str(key) for key in reference.path[:1]]
        if not source.returns.keys() >= set(field_named):
            yield f"{reference.text}: step {source.id} returns only {listed(source.returns)}."


def _is_one_reference(text: str) -> bool:
    pieces = split(text.strip())
    return len(pieces) == 1 and isinstance(pieces[0], Reference)
