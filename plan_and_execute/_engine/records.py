"""What has been decided or done in a run. A run is its settings and these records, in order.

They are the journal's format. What a record means never changes: see `RunState.apply`.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import (
    CodeEnding,
    Failure,
    PauseRequest,
    Surprise,
    TokenUsage,
    ToolResult,
)
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import Step

Cause = Literal["task", "failure", "replan step", "review", "rejection"]
"""`"review"` is of the plan, after a step. `"rejection"` is by `Planner.review`, of the result."""
CallStatus = Literal["completed", "failed", "partial", "unknown", "withdrawn"]
WorkId: TypeAlias = tuple[int, int | None]
"""A step's id, and the index of one of its items or `None`."""


@dataclass(frozen=True, slots=True)
class TimePassed:
    at: float


@dataclass(frozen=True, slots=True)
class TokensUsed:
    """By a job that is no step's, or whose step has been dropped."""

    role: str
    spend: TokenUsage


# Plans


@dataclass(frozen=True, slots=True)
class PlanRequested:
    """The planner is to be asked. There is no `reason` for the first plan."""

    cause: Cause = "task"
    reason: str = ""
    feedback: str | None = None


@dataclass(frozen=True, slots=True)
class StepDrafted:
    """A step of the first plan may start, although the plan is still streaming."""

    step: Step


@dataclass(frozen=True, slots=True)
class DraftsDropped:
    """All but the first `kept` drafted steps are forgotten."""

    kept: int


@dataclass(frozen=True, slots=True)
class PlanAdopted:
    """A plan replaces the steps that have not started. Calls are known by `CallStarted.asked`."""

    plan: Plan
    due: dict[str, int] = field(default_factory=dict)
    """How many repeats of a finished call the plan before had yet to make."""
    restated: dict[str, int] = field(default_factory=dict)
    """How many more times this plan has such a call. Those come first, and are reused."""
    unreached: tuple[str, ...] = ()
    """The effects that the plan before had yet to try, as far as they are known."""
    offered: tuple[str, ...] | None = None
    """The only tools that its steps may call, if middleware hid others from its planner."""


@dataclass(frozen=True, slots=True)
class PlanRejected:
    """The planner failed, or its plan is not taken."""


@dataclass(frozen=True, slots=True)
class ApprovalRequested:
    """The newest plan waits for a person."""


@dataclass(frozen=True, slots=True)
class PlanDecided:
    """The records that follow say what the decision was."""


@dataclass(frozen=True, slots=True)
class FailureChanged:
    """The failure that no new plan has yet got round, or `None` once one has."""

    failure: str | None = None


@dataclass(frozen=True, slots=True)
class CacheEntryChanged:
    """What the planner's cache is to hold when the run ends. `None` removes the entry."""

    key: str
    text: str | None = None


# Steps


@dataclass(frozen=True, slots=True)
class StepBegan:
    step: int


@dataclass(frozen=True, slots=True)
class ItemsListed:
    step: int
    items: list[Any]


@dataclass(frozen=True, slots=True)
class OfWork:
    """The base of the records about one step, or one item of it."""

    step: int
    item: int | None = None

    @property
    def work(self) -> WorkId:
        return self.step, self.item


@dataclass(frozen=True, slots=True)
class JobStarted(OfWork):
    pass


@dataclass(frozen=True, slots=True)
class JobEnded(OfWork):
    """Any call of the job that has not ended is cut off."""

    spend: TokenUsage = TokenUsage()
    tools_used: tuple[str, ...] = ()
    attempt: Literal["made", "paused", "unneeded"] = "made"
    """After `"paused"`, the next job is the same attempt. `"unneeded"` counts as none."""
    may_be_running: bool = False
    """It failed or was given up in the user's own code, whose effects we cannot see."""


@dataclass(frozen=True, slots=True)
class WorkEnded(OfWork):
    """A step or an item has its output, or has failed. A `for_each` step's is its items'."""

    value: Any = None
    text: str | None = None
    from_call: CallId | None = None
    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class SurpriseFound(OfWork):
    """The call of the failure's `surprise` is in doubt, and the work goes no further."""

    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class SurpriseSettled(OfWork):
    """What is to become of a surprise.

    The work goes on with an `"expected"` one, as will any work that gets the same. It goes on with
    a `"handled"` one, and with any other from that site. `"again"` has the call made again.
    """

    surprise: Surprise | None = None
    verdict: Literal["expected", "handled", "again", "failed"] = "expected"
    result: ToolResult | None = None
    """What a person has put in its place."""


@dataclass(frozen=True, slots=True)
class WentOn:
    """The planner has said "go on", so the standing request was for no replan after all."""


@dataclass(frozen=True, slots=True)
class StepReused:
    """A step completes with the result of one in the run that is reused."""

    step: int
    source: int


@dataclass(frozen=True, slots=True)
class StepSkipped:
    step: int


@dataclass(frozen=True, slots=True)
class StepsReopened:
    """A reused call is to be made after all. Its step goes back to it; `later` ones start over."""

    call: int
    later: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class PauseRaised:
    """With no `step`, the pause holds up the answer."""

    request: PauseRequest
    step: int | None = None
    item: int | None = None


@dataclass(frozen=True, slots=True)
class DecisionMade:
    """On the oldest pause. For a call under `confirm`, a list also decides those after it."""

    decision: Any


# What jobs write


@dataclass(frozen=True, slots=True)
class ModelReplied(OfWork):
    messages: list[Any] = field(default_factory=list)
    model_calls: int = 0
    """The step's own, so far, for `max_step_calls`."""
    spend: TokenUsage = TokenUsage()
    key: CallId = CallId()
    """For an `ask` in code: the reply's place. Several may be under way, so it is no turn."""
    question: str = ""
    """A digest of what the model was asked and shown, by which later work can keep the reply."""


@dataclass(frozen=True, slots=True)
class InputCut(OfWork):
    """Its model was shown only a part of some result."""


@dataclass(frozen=True, slots=True)
class CodeEnded(OfWork):
    ending: CodeEnding = CodeEnding()


@dataclass(frozen=True, slots=True)
class OwnCodeChanged(OfWork):
    """An override's own code, whose effects we cannot see, begins or ceases to run."""

    is_running: bool = True


@dataclass(frozen=True, slots=True)
class TryBegan(OfWork):
    """The effects that follow are those of this try by an override. See `tries.py`."""

    path: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class CallStarted(OfWork):
    """A tool is about to be called. For an effect, this is saved first."""

    key: CallId = CallId()
    """Empty for a call that the user's own code made unseen."""
    slot: int = 0
    """Middleware may make several calls in one place. This counts them."""
    tool: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    planned: tuple[str, ...] = ()
    """Large arguments that are left out, since they are the plan's own with references filled."""
    fingerprint: str = ""
    """Of the call as it is made. Without one, it is never reused."""
    asked: str = ""
    """The fingerprint of the call as the plan or the model wrote it, before any middleware."""
    is_read: bool = False
    reuses: int | None = None
    """The number of an earlier call whose result stands in. The tool is then not called."""
    is_listed: bool = True
    """Whether it belongs in `result.calls`."""
    skipped: str | None = None
    """The reason that a person gave for leaving it unmade. The tool is then not called."""
    is_unwanted: bool = False
    """Neither the plan nor the task calls for its tool, so it needs approval."""
    is_waived: bool = False
    """Its tool's rule in `confirm` says that it needs nobody."""

    @property
    def is_made(self) -> bool:
        return self.reuses is None and self.skipped is None


@dataclass(frozen=True, slots=True)
class CallEnded(OfWork):
    """A call has ended.

    `"partial"` is a failure after some of its effects. `"withdrawn"` means that the tool was not
    called after all, or asked a question and will run again from its top.
    """

    key: CallId = CallId()
    slot: int = 0
    status: CallStatus = "completed"
    result: ToolResult = ToolResult()


@dataclass(frozen=True, slots=True)
class CallAnswered(OfWork):
    """What came out of the middleware. `None` means the result of the last call at this key."""

    key: CallId = CallId()
    result: ToolResult | None = None
    reading: str = ""
    """If code got it with no call, as it does the time: a digest of what it asked for."""


@dataclass(frozen=True, slots=True)
class DecisionTaken(OfWork):
    """A call has come that a list decided. The decision now stands at `key`, and only there."""

    key: CallId = CallId()
    number: int = 0
    """Which of the step's decisions it is: see `Outlook`."""


@dataclass(frozen=True, slots=True)
class NeedAnswered(OfWork):
    """Whether the task may need a tool that the plan did not name. The first answer holds."""

    tool: str = ""
    is_needed: bool = False


@dataclass(frozen=True, slots=True)
class ReadsChecked(OfWork):
    """The job's `old_reads` have been made again."""

    changed: str = ""
    """The first that gave something else, in words."""


@dataclass(frozen=True, slots=True)
class CallRetried(OfWork):
    pass


# The end


@dataclass(frozen=True, slots=True)
class StopRequested:
    """The run is to end as soon as its running jobs have."""

    reason: str


@dataclass(frozen=True, slots=True)
class SummaryRequested:
    """No step will start. The summarizer is asked, beside the answer and error so far."""

    answer: str = ""
    error: str | None = None
    is_cut: bool = False
    """Only in older journals: the summarizer was shown only a part of some result."""


@dataclass(frozen=True, slots=True)
class RunEnded:
    answer: str = ""
    error: str | None = None
    structured: Any = None
    is_cancelled: bool = False
    """It cannot be resumed or retried."""


@dataclass(frozen=True, slots=True)
class ReviewRequested:
    """The run will end like this, if `Planner.review` accepts it."""

    ending: RunEnded


@dataclass(frozen=True, slots=True)
class CacheUpdateRequested:
    pass


@dataclass(frozen=True, slots=True)
class CacheUpdated:
    warnings: tuple[str, ...] = ()


# Going on after an error


@dataclass(frozen=True, slots=True)
class RunRetried:
    """The error is set aside, and the unfinished steps of plan number `round` wait again.

    Any later plans, which repaired nothing, are forgotten.
    """

    round: int = 0


@dataclass(frozen=True, slots=True)
class RunTakenUp:
    """Another run goes on with this one's work, or with `None` did not start after all."""

    by: str | None = None


@dataclass(frozen=True, slots=True)
class WorkRetried(OfWork):
    """What the next job is not to replay."""

    results: tuple[CallId, ...] = ()
    """By key. The calls that failed there may be made again."""
    replies: int = 0
    """How many of the model's last turns."""
    decisions: tuple[CallId, ...] = ()
    set_aside: tuple[str, ...] = ()
    """Places in code. Their effects may now come elsewhere or never, so they become reusable."""
    tell_at: CallId | None = None
    """The key of the result with which the model is to hear of the retry."""


JobRecord: TypeAlias = (
    ModelReplied
    | InputCut
    | CodeEnded
    | OwnCodeChanged
    | TryBegan
    | DecisionTaken
    | CallStarted
    | CallEnded
    | CallAnswered
    | NeedAnswered
    | ReadsChecked
    | CallRetried
    | WorkRetried
)
Record: TypeAlias = (
    TimePassed
    | TokensUsed
    | PlanRequested
    | StepDrafted
    | DraftsDropped
    | PlanAdopted
    | PlanRejected
    | ApprovalRequested
    | PlanDecided
    | FailureChanged
    | CacheEntryChanged
    | StepBegan
    | StepReused
    | ItemsListed
    | JobStarted
    | JobEnded
    | WorkEnded
    | SurpriseFound
    | SurpriseSettled
    | WentOn
    | StepSkipped
    | StepsReopened
    | PauseRaised
    | DecisionMade
    | JobRecord
    | StopRequested
    | SummaryRequested
    | RunEnded
    | ReviewRequested
    | CacheUpdateRequested
    | CacheUpdated
    | RunRetried
    | RunTakenUp
)
