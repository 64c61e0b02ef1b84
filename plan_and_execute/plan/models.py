"""`Step` and `Plan`: the one format that models, people and files share."""

import os
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

StepStatus = Literal["pending", "running", "completed", "failed", "skipped"]


class Step(BaseModel):
    """One step: a tool step if it has `tool`, a replan step if `replan`, else an agent step."""

    model_config = ConfigDict(extra="forbid")

    id: int
    description: str = ""
    status: StepStatus = "pending"
    tool: str | None = None
    """The tool to call directly, with no model call."""
    args: dict[str, Any] = Field(default_factory=dict)
    tools: list[str] | None = None
    """The only tools that this agent step can call. `None` means all."""
    returns: dict[str, Any] | None = None
    """The fields that this agent step must give back, each with its type."""
    for_each: str | list[Any] | None = None
    """A reference to a list, or a list. The step runs once per `${item}`."""
    depends_on: list[int] | None = None
    """Earlier steps to wait for, beside those referred to. `None` means every earlier step."""
    replan: bool = False
    """Hand the results so far back to the planner."""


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
        """Read a plan from JSON, YAML, or a list in a `.md` or `.txt` file.

        Raises:
            PlanError: The file is missing, too large, or not exactly a plan.
        """
        from plan_and_execute.plan.reading.files import load_plan

        return load_plan(path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan atomically, in the format that the file's extension names.

        Raises:
            PlanError: That format cannot hold this plan, or the file cannot be written.
        """
        from plan_and_execute.plan.reading.files import save_plan

        save_plan(self, path)

    def to_mermaid(self) -> str:
        """The steps, and what each waits for, as a Mermaid flowchart."""
        from plan_and_execute.display.mermaid import plan_to_mermaid

        return plan_to_mermaid(self)

    def to_svg(self) -> str:
        """The steps, and what each waits for, as a standalone SVG document."""
        from plan_and_execute.display.diagram import plan_to_svg

        return plan_to_svg(self)

    def _repr_html_(self) -> str:
        from plan_and_execute.display.html import plan_to_html

        return plan_to_html(self)
