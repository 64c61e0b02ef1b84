"""`Plan`: the one format that models, people and files share."""

import json
import os

from pydantic import BaseModel, ConfigDict, Field

from plan_and_execute._core.step import Step
from plan_and_execute._core.text import json_fallback


class Plan(BaseModel):
    """The steps that solve a task, in an order in which they can run."""

    model_config = ConfigDict(extra="forbid")

    steps: list[Step] = Field(default_factory=list)
    answer: str | None = None
    """The final answer, as text with references. It saves the summarizer's model call."""
    fallback: str | None = None
    """Why this is the default plan (the whole task as one step), if it is."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        """Read a plan from JSON, YAML, a program in a `.py` file, or a list in `.md` or `.txt`.

        Raises:
            PlanError: The file is missing, too large, or not exactly a plan.
        """
        from plan_and_execute._core.formats.plan_files import read_plan_file

        return Plan(**read_plan_file(path)._asdict())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan atomically, in the format that the file's extension names.

        Raises:
            PlanError: That format cannot hold this plan, or the file cannot be written.
        """
        from plan_and_execute._core.formats.plan_files import write_plan_file

        write_plan_file(self, path)

    def to_mermaid(self) -> str:
        """The steps, and what each waits for, as a Mermaid flowchart."""
        from plan_and_execute._core.render.mermaid import plan_to_mermaid

        return plan_to_mermaid(self.steps)

    def to_svg(self) -> str:
        """The steps, and what each waits for, as a standalone SVG document."""
        from plan_and_execute._core.render.svg import plan_to_svg

        return plan_to_svg(self.steps)

    def _repr_html_(self) -> str:
        from plan_and_execute._core.render.plan_html import plan_to_html

        return plan_to_html(self)


def plan_json(plan: Plan, *, ids: bool = False) -> str:
    """A plan as a model should write it: compact, and without ids that merely count from 1."""
    counts = not ids and [step.id for step in plan.steps] == list(range(1, len(plan.steps) + 1))
    left_out = {"steps": {"__all__": {"status", "id"} if counts else {"status"}}, "fallback": True}
    data = plan.model_dump(exclude_defaults=True, exclude=left_out)  # type: ignore[arg-type]
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=json_fallback)
