"""What a run gives back."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field, field_serializer

from plan_and_execute.plan.models import Plan, StepStatus
from plan_and_execute.plan.text import to_json_data

RunStatus = Literal["completed", "paused", "partial", "failed"]


class Usage(BaseModel):
    """Model calls, and tokens as the provider reported them."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    by_role: dict[str, "Usage"] = Field(default_factory=dict)
    """On a run's total: the share of `"planner"`, `"executor"` and `"summarizer"`."""
    by_step: dict[int, "Usage"] = Field(default_factory=dict)
    """On a run's total: the share of each step that called a model."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class StepRecord(BaseModel):
    """What became of one step. Times are seconds since the run began, less time spent paused."""

    id: int
    description: str
    status: StepStatus
    result: str | None = None
    """The output as text; `RunResult.outputs` has the real value."""
    error: str | None = None
    attempts: int = 0
    started: float | None = None
    finished: float | None = None
    tools_used: list[str] = Field(default_factory=list)
    items: dict[int, Any] = Field(default_factory=dict)
    """Of a `for_each` step that did not complete: the finished items' outputs, by index."""

    @field_serializer("items", when_used="json")
    def _items_as_json(self, items: dict[int, Any]) -> Any:
        return to_json_data(items)


class Pause(BaseModel):
    """A decision that a run is waiting for."""

    model_config = ConfigDict(frozen=True)

    id: str
    kind: Literal["plan", "tool", "question", "unknown"]
    message: str
    """What is asked, in words. For a `"question"`, the question."""
    run_id: str
    step_id: int | None = None
    plan: Plan | None = None
    """For `"plan"`: the steps that are to run."""
    tool: str | None = None
    args: dict[str, Any] | None = None
    value: Any = None
    """What a tool or middleware passed to LangGraph's `interrupt()`."""

    @field_serializer("args", "value", when_used="json")
    def _values_as_json(self, value: Any) -> Any:
        return to_json_data(value)


@dataclass(frozen=True)
class Done:
    """The decision that a step which was cut off did happen, and had this result."""

    value: Any = None


class RunResult(dict[str, Any]):
    """A dict of `input`, `plan`, `intermediate_steps`, `final_answer` and, if any, `error`.

    Those are attributes too, beside the ones below.
    """

    run_id: str
    status: RunStatus
    outputs: dict[int, Any]
    """The real value of each completed step, by id."""
    steps: list[StepRecord]
    usage: Usage
    pause: Pause | None
    structured_response: Any
    """An instance of the agent's `response_format`, if it has one and the run completed."""
    duration: float
    """Seconds, less time spent paused."""

    @property
    def input(self) -> str:
        return str(self["input"])

    @property
    def plan(self) -> Plan:
        plan: Plan = self["plan"]
        return plan

    @property
    def intermediate_steps(self) -> list[str]:
        steps: list[str] = self["intermediate_steps"]
        return steps

    @property
    def final_answer(self) -> str:
        return str(self["final_answer"])

    @property
    def error(self) -> str | None:
        return self.get("error")

    def to_dict(self) -> dict[str, Any]:
        """The keys and the attributes in JSON's own types, as `--json` prints them."""
        data: dict[str, Any] = to_json_data({**self, **vars(self)})
        return data

    def _repr_html_(self) -> str:
        from plan_and_execute.display.html import result_to_html

        return result_to_html(self)


def make_result(
    *,
    run_id: str,
    task: str,
    plan: Plan,
    status: RunStatus,
    steps: list[StepRecord],
    outputs: dict[int, Any],
    usage: Usage,
    duration: float,
    answer: str = "",
    error: str | None = None,
    pause: Pause | None = None,
    structured_response: Any = None,
) -> RunResult:
    ran = [_as_text(step) for step in steps if step.status in ("completed", "failed")]
    result = RunResult(input=task, plan=plan, intermediate_steps=ran, final_answer=answer)
    if error is not None:
        result["error"] = error
    result.run_id, result.status, result.pause = run_id, status, pause
    result.outputs, result.steps, result.usage = outputs, steps, usage
    result.structured_response, result.duration = structured_response, duration
    return result


def _as_text(step: StepRecord) -> str:
    if step.status == "completed":
        return step.result or ""
    return "\n".join(filter(None, [f"Error: {step.error}", step.result]))
