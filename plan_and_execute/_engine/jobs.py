"""What the machine asks for (jobs), and what becomes of a job (its outcome)."""

from dataclasses import dataclass, field
from typing import Any, Literal

from plan_and_execute._core.step import Step


@dataclass(frozen=True, slots=True)
class TokenUsage:
    """Model calls and their tokens."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    guessed_tokens: int = 0
    """Of calls whose provider reported none. They count against `max_tokens` only."""

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        return TokenUsage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.guessed_tokens + other.guessed_tokens,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.guessed_tokens


FailureKind = Literal[
    "error",  # a new plan may get round it
    "transient",  # the same call may work later
    "final",  # no replan: a person refused, or an effect may still be under way
    "limit",  # the run's budget is spent, so nothing more starts
    "lost",  # whoever was doing the job is gone
]


@dataclass(frozen=True, slots=True)
class Failure:
    message: str
    kind: FailureKind = "error"
    retry_after: float | None = None
    tries: int = 1
    """How many requests this one failure stands for, counting a client's own retries."""


@dataclass(frozen=True, slots=True)
class PauseRequest:
    """A decision that work is waiting for. `key` says where in the step it is needed."""

    kind: Literal["plan", "tool", "question", "unknown"]
    message: str
    key: str = ""
    tool: str | None = None
    args: dict[str, Any] | None = None
    value: Any = None
    choices: tuple[str, ...] = ("approve", "edit")
    """For a tool call: what may be decided, beside refusing it."""


@dataclass(slots=True)
class Transcript:
    """What a paused agent step has done, so that going on repeats none of it."""

    replies: list[Any] = field(default_factory=list)
    results: dict[str, Any] = field(default_factory=dict)
    calls: int = 0


@dataclass(frozen=True, slots=True)
class Outcome:
    """A job's `value`, or its `failure`, or the `request` at which it paused."""

    value: Any = None
    text: str | None = None
    """The value for readers, where that is not simply its JSON."""
    failure: Failure | None = None
    request: PauseRequest | None = None
    transcript: Transcript | None = None
    spend: TokenUsage = TokenUsage()
    tools_used: tuple[str, ...] = ()
    effects: dict[str, Any] = field(default_factory=dict)
    """The results of an agent step's finished calls with effects, by fingerprint."""
    cache_entry: tuple[str, str] | None = None
    """The key and the text under which the planner would keep its plan."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Job:
    """One attempt at a piece of work: wait `delay` seconds, then give it `timeout` seconds."""

    key: str = ""
    delay: float = 0
    timeout: float | None = None
    timeout_message: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class PlanJob(Job):
    """Ask the planner. The value is a checked `Plan`."""

    brief: str
    completed: tuple[Step, ...] = ()
    taken: tuple[int, ...] = ()
    """Ids that steps already have."""
    is_first: bool = True


@dataclass(frozen=True, kw_only=True, slots=True)
class StepJob(Job):
    """Carry out a step, or one item of it. Its references are already resolved."""

    step: Step
    item: int | None = None
    description: str
    context: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    has_effects: bool = True
    transcript: Transcript | None = None
    decisions: dict[str, Any] = field(default_factory=dict)
    earlier_effects: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, slots=True)
class SummaryJob(Job):
    """Write the answer. If `structured`, the value is an instance of the `response_format`."""

    results: str
    structured: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class CacheJob(Job):
    """Keep a plan that worked, or with `None` forget one that did not."""

    cache_key: str
    text: str | None


@dataclass(frozen=True, slots=True)
class CancelJob:
    """Give up a running job: its outcome is no longer wanted."""

    key: str
