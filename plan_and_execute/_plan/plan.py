"""`Plan`: the one format that models, people and files share."""

import json
import operator
import os
from collections.abc import Collection, Mapping

from pydantic import BaseModel, ConfigDict, Field

from plan_and_execute._plan.drawing.plain import plan_lines
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.excerpts import without_closing_replan
from plan_and_execute._plan.references import needs, replace_in_code, repoint, steps_referred_to
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import json_fallback


class Plan(BaseModel):
    """The steps that solve a task, in an order in which they can run."""

    model_config = ConfigDict(extra="forbid")

    steps: list[Step] = Field(default_factory=list)
    answer: str | None = None
    """The final answer, as text with references. It saves the summarizer's model call."""
    fallback: str | None = None
    """Why this is the default plan (the whole task as one step), if it is."""
    replaced: dict[int, list[int] | None] = Field(default_factory=dict, exclude_if=operator.not_)
    """Of a run that was replanned: each step that it gave up, with those that took its place.

    They are left out when the plan is saved or run. `None` marks one that the rest depends on.
    One that takes its own place stays, and loses only the `replan(...)` that it ended with.
    """
    routines: dict[str, str] = Field(default_factory=dict, exclude_if=operator.not_)
    """The kept routines whose source is in its code, each with a digest of that source."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        """Read a plan from JSON, YAML, a program in a `.py` file, or a list in `.md` or `.txt`.

        A routine's parameters are the run's inputs, and what it returns is the answer.

        Raises:
            PlanError: The file is missing, too large, or not exactly a plan.
        """
        from plan_and_execute._plan.files.plan_files import read_plan_file

        fields, routines = read_plan_file(path)
        return Plan(**fields._asdict(), routines=routines)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan atomically, in the format that the file's extension names.

        Raises:
            PlanError: That format cannot hold this plan, it builds on steps that it lacks, a step
                that a replan replaced cannot be left out, or the file cannot be written.
        """
        from plan_and_execute._plan.files.plan_files import write_plan_file

        write_plan_file(repeatable(self), path)

    def to_mermaid(self) -> str:
        """The steps, and what each waits for, as a Mermaid flowchart."""
        from plan_and_execute._plan.drawing.diagrams import plan_to_mermaid

        return plan_to_mermaid(self.steps)

    def to_svg(self) -> str:
        """The steps, and what each waits for, as a standalone SVG document."""
        from plan_and_execute._plan.drawing.diagrams import plan_to_svg

        return plan_to_svg(self.steps)

    def __str__(self) -> str:
        return "\n".join(plan_lines(self, is_brief=True))

    def _repr_html_(self) -> str:
        from plan_and_execute._plan.drawing.html import plan_to_html

        return plan_to_html(self)


def repeatable(plan: Plan) -> Plan:
    """Only what it took to succeed, each effect once. Raises `PlanError` if that cannot be had."""
    ids = {step.id for step in plan.steps}
    for step_id, successors in plan.replaced.items():
        if successors is None or (step_id in ids and not ids.issuperset(successors)):
            raise PlanError(
                f"This plan's run was replanned, and step {step_id} can be neither repeated nor "
                "left out. Run the task again for a new plan, or mend the steps of its first plan "
                "and pass them to Plan(steps=..., answer=...)."
            )
    if not plan.replaced:
        return plan
    gone = [n for n, successors in plan.replaced.items() if successors != [n]]
    return without(plan, gone).model_copy(update={"replaced": {}})


def without(plan: Plan, gone: Collection[int]) -> Plan:
    """A copy that lacks these steps, and each closing `replan(...)` that has been answered.

    The calls after a step that is gone still wait for those before it.
    """
    steps: list[Step] = []
    before: list[int] = []
    for step in plan.steps:
        if step.id in gone:
            before = [kept.id for kept in steps]
            continue
        waits_for = step.depends_on
        if waits_for is not None:
            waits_for = [*waits_for, *(before if step.kind != "agent" else ())]
            waits_for = [n for n in dict.fromkeys(waits_for) if n not in gone]
        continues = None if step.continues in gone else step.continues
        steps.append(step.model_copy(update={"depends_on": waits_for, "continues": continues}))
        if step.code is not None and plan.replaced.get(step.id) == [step.id]:
            steps[-1].code = without_closing_replan(step.code)
    return plan.model_copy(update={"steps": steps})


def is_there_for_tools(step: Step, plan: Plan) -> bool:
    """Whether an agent step names its tools, or else nobody reads its words."""
    read = {*steps_referred_to(plan.answer), *(n for each in plan.steps for n in needs(each))}
    return bool(step.tools or (plan.answer and step.id not in read))


def plan_json(plan: Plan, *, ids: bool = False) -> str:
    """A plan as a model should write it: compact, and without ids that merely count from 1."""
    counts = not ids and [step.id for step in plan.steps] == list(range(1, len(plan.steps) + 1))
    left_out = {"steps": {"__all__": {"status", "id"} if counts else {"status"}}, "fallback": True}
    left_out["routines"] = True
    data = plan.model_dump(exclude_defaults=True, exclude=left_out)  # type: ignore[arg-type]
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=json_fallback)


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
