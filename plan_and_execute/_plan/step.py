"""`Step`: one step of a plan."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from plan_and_execute._plan.values.text import call_text

StepStatus = Literal["pending", "running", "completed", "failed", "skipped"]
StepKind = Literal["tool", "code", "agent", "replan"]
Returns: TypeAlias = dict[str, Any] | list[Any] | str


class Step(BaseModel):
    """One step. `tool`, `code` or `replan` gives its kind. With none, it is an agent step."""

    model_config = ConfigDict(extra="forbid")

    id: int
    description: str = ""
    status: StepStatus = "pending"
    tool: str | None = None
    """The tool to call directly, with no model call."""
    args: dict[str, Any] = Field(default_factory=dict)
    """The tool's arguments, or the code's variables."""
    tools: list[str] | None = None
    """The only tools that this agent step can call. `None` means all."""
    returns: Returns | None = None
    """What this agent step must give back: fields with their types, a list, or a type's name."""
    for_each: str | list[Any] | None = None
    """A reference to a list, or a list. The step runs once per `${item}`."""
    depends_on: list[int] | None = None
    """Earlier steps to wait for, beside those referred to. `None` means every earlier step."""
    replan: bool = False
    """Hand the results so far back to the planner."""
    code: str | None = None
    """Python to run, with no model call. The step's output is the value of its last expression."""
    continues: int | None = None
    """An earlier code step, whose variables this one starts with."""
    variable: str | None = None
    """The name that this step's output has in the program that it was cut from."""

    @property
    def kind(self) -> StepKind:
        """What carries the step out. It follows from `tool`, `code` and `replan`."""
        if self.tool is not None:
            return "tool"
        return "code" if self.code is not None else "replan" if self.replan else "agent"


class PlanLike(Protocol):
    """The fields of a `Plan`, for the checks, files and diagrams that `Plan` itself imports."""

    @property
    def steps(self) -> Sequence[Step]: ...

    @property
    def answer(self) -> str | None: ...

    @property
    def fallback(self) -> str | None: ...


def continued_by(step: Step, steps: Mapping[int, Step]) -> list[Step]:
    """The code steps whose variables this one starts with, oldest first."""
    chain: dict[int, Step] = {}
    while step.continues is not None and step.continues in steps and step.continues not in chain:
        step = steps[step.continues]
        chain[step.id] = step
    return list(reversed(chain.values()))


def step_label(step: Step) -> str:
    """What a step does, in words: its description, or else its call or its code."""
    if step.description:
        return step.description
    if step.tool is not None:
        return call_text(step.tool, step.args)
    if step.code is not None:
        return step.code.strip()
    return "Plan the rest" if step.replan else ""
