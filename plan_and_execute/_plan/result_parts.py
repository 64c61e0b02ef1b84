"""The parts of a run's result."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    computed_field,
)

from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import StepStatus
from plan_and_execute._plan.values.text import to_json_data, with_every_field

_AS_JSON = PlainSerializer(lambda value: to_json_data(value), when_used="json")
"""For a field that holds the real values of tools."""


def _whole(args: Any, how: SerializationInfo) -> Any:
    """Arguments that a person is to approve, with the fields that their models would leave out."""
    return to_json_data(with_every_field(args)) if how.mode_is_json() else with_every_field(args)


class Usage(BaseModel):
    """Model calls, and tokens as the provider reported them."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """Those of `input_tokens` that were read from the provider's cache."""
    reasoning_tokens: int = 0
    """Those of `output_tokens` that were spent on reasoning."""
    by_role: dict[str, "Usage"] = Field(default_factory=dict)
    """On a run's total: the share of `"planner"`, `"executor"` and `"summarizer"`."""
    by_step: dict[int, "Usage"] = Field(default_factory=dict)
    """On a run's total: the share of each step that called a model."""
    by_model: dict[str, "Usage"] = Field(default_factory=dict)
    """On a run's total: the share of each model, by the name that it was asked for by."""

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
    items: Annotated[dict[int, Any], _AS_JSON] = Field(default_factory=dict)
    """Of a `for_each` step that did not complete: the finished items' outputs, by index."""


class CallRecord(BaseModel):
    """One call of a tool, with the arguments that it really got."""

    step_id: int
    tool: str
    args: Annotated[dict[str, Any], _AS_JSON]
    status: Literal["completed", "failed", "skipped", "unknown"]
    """`"unknown"` if it started and was not seen to end, so that it may have had its effect."""
    result: Annotated[Any, _AS_JSON] = None
    """The real value that came out of the middleware, or its text if that could not be kept."""
    error: str | None = None


class ComingCall(BaseModel):
    """A call that waits for approval, with the arguments that it would get."""

    model_config = ConfigDict(frozen=True)

    step_id: int
    tool: str
    args: Annotated[dict[str, Any], PlainSerializer(_whole)]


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
    args: Annotated[dict[str, Any] | None, PlainSerializer(_whole)] = None
    value: Annotated[Any, _AS_JSON] = None
    """What a tool or middleware passed to LangGraph's `interrupt()`."""
    calls: list[ComingCall] = Field(default_factory=list)
    """For `"tool"`: this call, and then those of its step that can be foreseen."""
    more_may_follow: bool = False
    """For `"tool"`: the run may come to ask about a call that is not in `calls`."""


@dataclass(frozen=True)
class Done:
    """The decision that a call which was cut off did happen, and had this result.

    From `execute_step`, it says that the step has recovered, and has this result.
    """

    value: Any = None


@dataclass(frozen=True)
class Skip:
    """The decision to leave a call unmade and go on. Its result is `None`."""

    reason: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise ConfigurationError(f"Skip takes its reason as a string, not {self.reason!r}.")
