"""Steps, plans and results. Each prints as plain text, because prompts interpolate them."""

from abc import abstractmethod

from langchain_core.output_parsers import BaseOutputParser
from pydantic import BaseModel, Field

__all__ = [
    "BaseStepContainer",
    "ListStepContainer",
    "Plan",
    "PlanOutputParser",
    "Step",
    "StepResponse",
]


class Step(BaseModel):
    """One thing to do, in words."""

    value: str

    def __str__(self) -> str:
        return self.value


class Plan(BaseModel):
    """Steps, in the order in which they run."""

    steps: list[Step]

    def __str__(self) -> str:
        return "".join(f"{number}. {step}\n" for number, step in enumerate(self.steps, 1))


class StepResponse(BaseModel):
    """What a step produced."""

    response: str

    def __str__(self) -> str:
        return self.response


class BaseStepContainer(BaseModel):
    """Keeps a run's finished steps. Its `str()` is what later steps are told."""

    @abstractmethod
    def add_step(self, step: Step, step_response: StepResponse) -> None:
        """Record a finished step."""

    @abstractmethod
    def get_final_response(self) -> str:
        """The run's answer."""


class ListStepContainer(BaseStepContainer):
    """Keeps the steps in a list, and answers with the last result."""

    steps: list[tuple[Step, StepResponse]] = Field(default_factory=list)

    def add_step(self, step: Step, step_response: StepResponse) -> None:
        self.steps.append((step, step_response))

    def get_steps(self) -> list[tuple[Step, StepResponse]]:
        """Each finished step with its result, oldest first."""
        return self.steps

    def get_final_response(self) -> str:
        return self.steps[-1][1].response

    def __str__(self) -> str:
        entries = (f"Step: {step}\nResult: {result}" for step, result in self.steps)
        return "\n\n".join(entries) or "(none)"


class PlanOutputParser(BaseOutputParser[Plan]):
    """Reads a planner's reply."""

    @abstractmethod
    def parse(self, text: str) -> Plan:
        """The plan that `text` holds."""


class _DirectReply(Plan):
    """No steps, because the planner answered by itself, as it does to a greeting."""

    reply: str
