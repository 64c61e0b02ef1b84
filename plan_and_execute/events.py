"""What `agent.events()` yields. Each is a Pydantic model whose `kind` names its class."""

from typing import Any, Literal, TypeAlias

from pydantic import (
    BaseModel,
    ConfigDict,
    InstanceOf,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
)

from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result import RunResult, result_from_dict
from plan_and_execute._plan.result_parts import Pause
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import to_json_data

__all__ = [
    "AnswerToken",
    "Event",
    "Paused",
    "PlanReady",
    "Replanning",
    "Retrying",
    "RunFinished",
    "RunStarted",
    "StepFinished",
    "StepPlanned",
    "StepStarted",
    "ToolFinished",
    "ToolStarted",
]


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    run_id: str
    at: float
    """Seconds since the run began, less time spent paused."""

    # A return annotation would replace each field's type in the JSON schema.
    @field_serializer("*", mode="wrap", when_used="json")
    def _as_json(self, value: Any, usual: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        data = to_json_data(value)
        encodable = _encodable(data)
        return usual(value) if encodable == data else encodable


def _encodable(data: Any) -> Any:
    """JSON data with each lone surrogate, which UTF-8 cannot hold, spelt out as in `\\udce9`."""
    if isinstance(data, str):
        return data if data.isascii() else data.encode(errors="backslashreplace").decode()
    if isinstance(data, dict):
        return {_encodable(key): _encodable(item) for key, item in data.items()}
    return [_encodable(item) for item in data] if isinstance(data, list) else data


class RunStarted(_Event):
    """The first event. A run that is resumed has the plan it had, with each step's status."""

    kind: Literal["run_started"] = "run_started"
    task: str
    plan: Plan | None = None


class StepPlanned(_Event):
    """A step has arrived in a plan that is still streaming. `PlanReady` has the last word."""

    kind: Literal["step_planned"] = "step_planned"
    step: Step


class PlanReady(_Event):
    """The whole plan. After a replan it holds the steps that already ran, then the new ones."""

    kind: Literal["plan_ready"] = "plan_ready"
    plan: Plan


class StepStarted(_Event):
    kind: Literal["step_started"] = "step_started"
    step_id: int
    description: str


class StepFinished(_Event):
    """A step has ended. `result` is an excerpt of its output."""

    kind: Literal["step_finished"] = "step_finished"
    step_id: int
    status: Literal["completed", "failed", "skipped"]
    result: str | None = None
    error: str | None = None


class ToolStarted(_Event):
    """A tool is being called. `args` are in JSON's types; `item` is the `for_each` index."""

    kind: Literal["tool_started"] = "tool_started"
    step_id: int
    item: int | None = None
    tool: str
    args: dict[str, Any]


class ToolFinished(_Event):
    """A tool call has ended. `result` is an excerpt of its output."""

    kind: Literal["tool_finished"] = "tool_finished"
    step_id: int
    item: int | None = None
    tool: str
    result: str | None = None
    error: str | None = None


class Retrying(_Event):
    """Attempt number `attempt` follows in `delay` seconds.

    `step_id` is `None` for the planner and the summarizer. A summary that is retried starts its
    `AnswerToken`s afresh.
    """

    kind: Literal["retrying"] = "retrying"
    step_id: int | None = None
    attempt: int
    delay: float
    error: str


class Replanning(_Event):
    kind: Literal["replanning"] = "replanning"
    reason: str


class Paused(_Event):
    kind: Literal["paused"] = "paused"
    pause: Pause


class AnswerToken(_Event):
    """The next piece of the final answer."""

    kind: Literal["answer_token"] = "answer_token"
    text: str


class RunFinished(_Event):
    """The last event, also of a run that failed or paused."""

    kind: Literal["run_finished"] = "run_finished"
    result: InstanceOf[RunResult]

    @field_serializer("result")
    def _result_as_json(self, result: RunResult, info: SerializationInfo) -> dict[str, Any]:
        data = result.to_dict()
        return _encodable(data) if info.mode_is_json() else data

    @field_validator("result", mode="plain", json_schema_input_type=dict[str, Any])
    @classmethod
    def _result_from_json(cls, result: Any) -> RunResult:
        return result if isinstance(result, RunResult) else result_from_dict(result)


Event: TypeAlias = (
    RunStarted
    | StepPlanned
    | PlanReady
    | StepStarted
    | StepFinished
    | ToolStarted
    | ToolFinished
    | Retrying
    | Replanning
    | Paused
    | AnswerToken
    | RunFinished
)
