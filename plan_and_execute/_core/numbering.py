"""Giving every step an id of its own."""

from collections.abc import Collection, Mapping

from plan_and_execute._core.plan import Plan
from plan_and_execute._core.references import replace_in_code, repoint
from plan_and_execute._core.step import Step


def renumber(plan: Plan, taken: Collection[int] = ()) -> Plan:
    """A copy in which no step reuses an id, whether of this plan or one in `taken`.

    A reference means the nearest earlier step that was written with that id.
    """
    used = set(taken)
    spare = max([0, *used, *(step.id for step in plan.steps)]) + 1
    moved: dict[int, int] = {}
    steps = []
    for written in plan.steps:
        step = repointed(written, moved)
        if step.id in used:
            moved[written.id] = step.id = spare
            spare += 1
        used.add(step.id)
        steps.append(step)
    return plan.model_copy(update={"steps": steps, "answer": repoint(plan.answer, moved)})


def repointed(step: Step, ids: Mapping[int, int]) -> Step:
    """A copy of the step that names the values of `ids` where it named the keys."""
    if not ids:
        return step.model_copy()
    update = {
        field: repoint(getattr(step, field), ids) for field in ("args", "description", "for_each")
    }
    if step.depends_on is not None:
        update["depends_on"] = [ids.get(earlier, earlier) for earlier in step.depends_on]
    if step.code is not None:
        update["code"] = replace_in_code(step.code, lambda found: repoint(found.text, ids))
    if step.continues is not None:
        update["continues"] = ids.get(step.continues, step.continues)
    return step.model_copy(update=update)
