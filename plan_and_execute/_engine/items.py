"""The items of a `for_each` step: finding them, and telling how they went."""

from dataclasses import replace
from typing import Any

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.step import Step
from plan_and_execute._core.text import excerpt, to_text
from plan_and_execute._core.values import ReferenceResolver, from_json_text, is_list, shape
from plan_and_execute._engine.jobs import Failure
from plan_and_execute._engine.state import StepState

_SEVERITY = {"limit": 2, "final": 1}
_MAX_NAMED = 5


def listed(step: Step, values: ReferenceResolver, most: int) -> list[Any]:
    """The step's items. Raises `PlanError` if they are no list, or too many."""
    source = step.for_each.strip() if isinstance(step.for_each, str) else step.for_each
    items = from_json_text(values.resolve(source))
    if not is_list(items):
        raise PlanError(f"for_each needs a list, but {source} is {shape(items)}.")
    if len(items) > most:
        raise PlanError(f"for_each has {len(items)} items, more than max_items={most}.")
    return list(items)


def text(state: StepState) -> str:
    """Each result beside its item, since a bare list would leave a reader counting."""
    return "\n".join(f"{_name(state, n)}: {each}" for n, each in sorted(state.item_texts.items()))


def finished_text(state: StepState) -> str | None:
    return f"Finished items:\n{text(state)}" if state.item_texts else None


def failure(state: StepState) -> Failure:
    """The failed items by name, as one failure of the gravest kind among them."""
    failures = sorted(state.item_failures.items())
    named = [f"Item {n} ({_name(state, n)}): {each.message}" for n, each in failures[:_MAX_NAMED]]
    if len(failures) > _MAX_NAMED:
        named.append(f"{len(failures) - _MAX_NAMED} more items failed.")
    gravest = max(state.item_failures.values(), key=lambda each: _SEVERITY.get(each.kind, 0))
    return replace(gravest, message=" ".join(named))


def _name(state: StepState, index: int) -> str:
    return excerpt(to_text((state.items or [])[index]), 80)
