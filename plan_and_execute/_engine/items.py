"""The items of a `for_each` step: finding them, and telling how they failed."""

import sys
from dataclasses import replace
from typing import Any

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.step import Step
from plan_and_execute._core.tables import Table, is_table
from plan_and_execute._core.values import ReferenceResolver, from_json_text, is_list, shape
from plan_and_execute._engine.jobs import Failure, LaterItem, Transcript
from plan_and_execute._engine.records import WorkId
from plan_and_execute._engine.state import RunState
from plan_and_execute._engine.work import StepState, WorkItem

_SEVERITY = {"limit": 2, "final": 1}
_MAX_NAMED = 5


def list_items(step: Step, resolver: ReferenceResolver, most: int) -> list[Any]:
    """The step's items. Raises `PlanError` if they are no list, or too many."""
    source = step.for_each.strip() if isinstance(step.for_each, str) else step.for_each
    items = from_json_text(resolver.resolve(source))
    items = Table(items) if is_table(items) else items
    if not is_list(items):
        raise PlanError(f"for_each needs a list, but {source} is {shape(items)}.")
    try:
        if len(items) <= most:
            return list(items)
        size = str(len(items))
    except OverflowError:
        size = f"over {sys.maxsize}"
    raise PlanError(f"for_each has {size} items, more than max_items={most}.")


def later_items(run: RunState, work: WorkId) -> list[LaterItem]:
    """The items that wait behind this one."""
    state, later = run.steps[work[0]], []
    for item in state.open_items((work[1] or 0) + 1):
        try:
            args = run.given_to(WorkItem(state, item))
        except PlanError:
            args = None
        later.append(LaterItem(item, args, run.log.transcripts.get((work[0], item), Transcript())))
    return later


def combined_failure(state: StepState) -> Failure:
    """The failed items by name, as one failure of the gravest kind among them."""
    failures = sorted(state.item_failures.items())
    named = [
        f"Item {n} ({state.item_name(n)}): {each.message}" for n, each in failures[:_MAX_NAMED]
    ]
    if len(failures) > _MAX_NAMED:
        named.append(f"{len(failures) - _MAX_NAMED} more items failed.")
    gravest = max(state.item_failures.values(), key=lambda each: _SEVERITY.get(each.kind, 0))
    return replace(gravest, message=" ".join(named))
