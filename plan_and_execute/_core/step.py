"""`Step`: one step of a plan."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

from plan_and_execute._core.text import call_text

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


class PlanLike(Protocol):
    """The fields of a `Plan`, for the checks, files and diagrams that `Plan` itself imports."""

    @property
    def steps(self) -> Sequence[Step]: ...

    @property
    def answer(self) -> str | None: ...

    @property
    def fallback(self) -> str | None: ...


def step_label(step: Step) -> str:
    """What a step does, in words: its description, or else its call."""
    if step.description:
        return step.description
    if step.tool is not None:
        return call_text(step.tool, step.args)
    return "Plan the rest" if step.replan else ""
