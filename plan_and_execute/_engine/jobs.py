"""What the machine asks for (jobs), and what becomes of a job (its outcome)."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._plan.limits import Limits
from plan_and_execute._plan.step import Step


@dataclass(frozen=True, slots=True)
class TokenUsage:
    """Model calls and their tokens."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    guessed_tokens: int = 0
    """Of calls whose provider reported none. They count against `max_tokens` only."""
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    model: str = ""
    """If it is one model's share: that model's name."""
    by_model: tuple["TokenUsage", ...] = ()

    def spent_by(self, model: str) -> "TokenUsage":
        return replace(self, by_model=(replace(self, model=model),))

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        shares = {share.model: share for share in self.by_model}
        for share in other.by_model:
            shares[share.model] = share + shares.get(share.model, TokenUsage())
        return TokenUsage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.guessed_tokens + other.guessed_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.model,
            tuple(shares.values()),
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
class Surprise:
    """A result that someone must look at before its step goes on. See `surprises.py`."""

    key: CallId
    tool: str
    name: str
    """A digest of the tool and the `gist` of the result."""
    kind: Literal["error", "timeout", "reply", "nothing", "type", "unmade"] = "error"
    """`"nothing"` says in words that there are no matches. `"type"` is only of another kind.

    `"unmade"` is an error that a step's model has read, and ended its step in spite of.
    """
    line: int = 0
    """Of the call, if it is in code."""

    @property
    def site(self) -> str:
        """Its name among the calls of its step, which is the same for each turn of a loop."""
        return f"{self.name} {self.line}"


@dataclass(frozen=True, slots=True)
class Failure:
    """Why work failed, in words that are safe to show and store."""

    message: str
    kind: FailureKind = "error"
    retry_after: float | None = None
    tries: int = 1
    """How many requests this one failure stands for, counting a client's own retries."""
    surprise: Surprise | None = None
    """If the work only stopped at one, and may yet go on."""


def cannot_be_saved(why: str) -> Failure:
    return Failure(f"It ran, but its result cannot be saved. {why}", "final")


@dataclass(frozen=True, slots=True)
class Foreseen:
    """A call under `confirm` that a step has yet to come to. Its fields are `CallStarted`'s."""

    tool: str
    args: dict[str, Any]
    fingerprint: str
    asked: str = ""
    repeated: tuple[str, ...] = ()
    """Large arguments that are left out, since they are those of the call listed before."""


@dataclass(frozen=True, slots=True)
class Ahead:
    """What a step saw when it looked past the call at which it paused."""

    calls: tuple[Foreseen, ...] = ()
    is_whole: bool = False
    """It saw to the end of the step."""


@dataclass(frozen=True, slots=True)
class PauseRequest:
    """A decision that work is waiting for."""

    kind: Literal["plan", "tool", "question", "unknown"]
    message: str
    key: CallId = CallId()
    """Where in the step the decision is needed. It is the same each time the step is replayed."""
    tool: str | None = None
    args: dict[str, Any] | None = None
    value: Any = None
    choices: tuple[str, ...] = ("approve", "edit")
    """For a tool call: what may be decided, beside refusing it."""
    planned: tuple[str, ...] = ()
    """As in `CallStarted`."""
    fingerprint: str = ""
    """What an approval is good for."""
    asked: str = ""
    """As in `CallStarted`."""
    call: int | None = None
    """For `"unknown"`: the number of the call that is in doubt, if it is not the whole step."""
    ahead: Ahead | None = None
    is_foreseen: bool = False
    """An earlier pause listed this call, so there was no need to look ahead again."""

    @property
    def is_confirmation(self) -> bool:
        """Whether it comes of `confirm`, and not of middleware that asks for itself."""
        return self.kind == "tool" and self.value is None

    @property
    def is_about_whole_step(self) -> bool:
        return self.kind == "unknown" and self.call is None and not self.key


@dataclass(frozen=True, slots=True)
class Decision:
    """What a person decided, beside what they were asked."""

    request: PauseRequest
    value: Any
    times: int = 1
    """How often they have been asked at this key."""

    @property
    def is_edit(self) -> bool:
        """Whether `value` is the arguments that they put in place of a call's own."""
        return self.request.tool is not None and isinstance(self.value, dict)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a call gave: a real `value` and the `text` that readers get, or else a `failure`."""

    value: Any = None
    text: str = ""
    failure: Failure | None = None
    message: Any = None
    """The `ToolMessage` or `Command` for the model, where it is more than the text."""
    missing: str | None = None
    """Why `value` was not kept, if it was not."""
    raised: str | None = None
    """The name of the exception's class, if the tool raised one."""
    is_skipped: bool = False
    tells_of_retry: bool = False
    """It is the last that a model saw before a retry, of which it is now to be told."""
    is_made_up: bool = False
    """Middleware gave it in place of an effect that was not made, or that failed."""
    hides_error: bool = False
    """`value` was parsed from `text`, which reads as an error."""
    raised_as: str | None = None
    """The name of the exception's own class, where `raised` is that of a base."""


@dataclass(frozen=True, slots=True)
class CodeEnding:
    """What a code step leaves beside its output or its failure."""

    notes: str = ""
    """Its effects, prints and variables, for the planner and the summarizer."""
    answer: str | None = None
    replan: str | None = None
    """What it passed to `replan`, as text."""
    stopped_at: int | None = None
    """The statement that cannot be run again, as after a limit of time. A replay ends before it."""
    failed_at: CallId | None = None
    """The key of the call whose failure ended the step, if it was not the code's own fault."""
    unreached: tuple[CallId, ...] = ()
    """The keys of reads that were made ahead and failed, and that the code never came to."""
    after_failure: tuple[str, ...] = ()
    """The places of the effects that it came to after `failed_at`, as in a `finally`."""
    variables: dict[str, str] = field(default_factory=dict)
    """Of a program: what each variable holds, in a few words, for the planner of a later turn."""
    is_cut: bool = False
    """`notes` or `replan` has only a part of something that the code did not go on to use."""
    whole_notes: str = ""
    """`notes` with nothing left out, where that differs and fits the budget."""
    data_names: tuple[str, ...] = ()
    """If `is_cut`: its variables that hold much data, or pictures."""
    called: tuple[str, ...] = ()
    """The documented functions that it called."""
    failed_line: int = 0
    """Where the code itself failed, if it did so and called such a function."""


@dataclass(frozen=True, slots=True)
class TriedCall:
    """A call in a step that an override carries out. Its result is in the transcript."""

    key: CallId
    tool: str
    name: str
    """The fingerprint of what was asked for, or of a person's edit."""
    is_effect: bool
    traits: tuple[str, ...] = ()
    """Of an effect: as in the ledger's `Call`."""
    line: str = ""
    """Of an effect: what the model of a later try is told."""
    failure: Failure | None = None
    """An effect's may be an error that it returned."""
    is_unknown: bool = False


@dataclass(slots=True)
class Transcript:
    """What a step or item has done so far. Its next job replays this, and repeats none of it."""

    replies: list[list[Any]] = field(default_factory=list)
    """The messages of each turn of the model."""
    model_calls: int = 0
    results: dict[CallId, ToolResult] = field(default_factory=dict)
    """What came out of each call, by its key."""
    asked: dict[CallId, str] = field(default_factory=dict)
    """For each key at which an effect was made: `CallStarted.asked`."""
    decisions: dict[CallId, Decision] = field(default_factory=dict)
    ending: CodeEnding = CodeEnding()
    seen_by_code: dict[str, Any] = field(default_factory=dict, compare=False)
    """Values as code first saw them, since a tool may change its own. It is never stored."""
    seen_with_inputs: dict[str, Any] = field(default_factory=dict, compare=False)
    """The same for what may hold the run's inputs. `reuse=` does not take it over."""
    tried_in_code: dict[CallId, TriedCall] = field(default_factory=dict, compare=False)
    """Kept for as long as those, which let a replay of code pass over the gate."""

    @property
    def lacks_call(self) -> bool:
        """Whether nothing has come out of the gate."""
        return not any(key.is_gated for key in self.results)


@dataclass(frozen=True, slots=True)
class EarlierCode:
    """A code step that another continues. Replaying it brings back its variables."""

    step: Step
    args: dict[str, Any]
    transcript: Transcript
    inputs: dict[str, Any] | None = None
    tools: dict[str, bool] | None = None
    """Both as they were then, if it is of another run. `tools` is as in `Turn`."""


@dataclass(frozen=True, slots=True)
class LaterItem:
    """An item that waits for its turn. `args` is `None` if its references cannot be filled."""

    item: int
    args: dict[str, Any] | None
    transcript: Transcript


@dataclass(frozen=True, slots=True)
class OldRead:
    """A read from before a retry. `digest` is of its result without `keys`: see `outdated.py`."""

    tool: str
    args: dict[str, Any]
    keys: tuple[str, ...]
    digest: str


@dataclass(frozen=True, slots=True)
class Outcome:
    """A job's `value`, or its `failure`, or the `request` at which it paused."""

    value: Any = None
    text: str | None = None
    """The value for readers, where that is not simply its JSON."""
    failure: Failure | None = None
    request: PauseRequest | None = None
    spend: TokenUsage = TokenUsage()
    """Less what the job has already recorded with its model's replies."""
    tools_used: tuple[str, ...] = ()
    """Tools that the user's own code called."""
    cache_entry: tuple[str, str] | None = None
    """The key and the text under which the planner would keep its plan."""
    from_call: CallId | None = None
    """In place of `value`: the key of the call whose result it is."""
    may_be_running: bool = False
    """It failed in the user's own code, whose effects may yet happen."""
    is_own_failure: bool = False
    """It failed in such code, and not in a call or a reply that we saw."""
    is_cut: bool = False
    """It is a summary of only a part of the results."""
    offered: tuple[str, ...] | None = None
    """Of a plan: the only tools that middleware let the planner use, if it hid any."""
    is_recovered: bool = False
    """An override has returned `Done`, whatever failed on the way."""


@dataclass(frozen=True, slots=True)
class SubStepEnding:
    """What came of a step or an item of a sub-plan. A replay gets this, and does not run it."""

    kind: str
    outcome: Outcome
    code: CodeEnding = CodeEnding()
    calls: tuple[TriedCall, ...] = ()
    stops_step: bool = False
    """Its failure is a limit or an unknown outcome, from which no override may recover."""
    is_in_doubt: bool = False
    """It failed in the user's own code, whose effects we cannot see."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Job:
    """One attempt at a piece of work, to begin after `delay` seconds."""

    key: str = ""
    delay: float = 0
    run_time_left: float | None = None
    """Seconds from its beginning until `run_timeout`."""


def run_timeout_message(limits: Limits) -> str:
    return f"Timed out at run_timeout={limits.run_timeout} s."


@dataclass(frozen=True, kw_only=True, slots=True)
class PlanJob(Job):
    """Ask the planner. The value is a checked `Plan`."""

    brief: str
    completed: tuple[Step, ...] = ()
    taken: tuple[int, ...] = ()
    """Ids that steps already have."""
    is_first: bool = True
    failed: tuple[Step, ...] = ()
    looks_at: Literal["", "result", "reply"] = ""
    """The surprise that the run has stopped at, if any. The planner may then say "go on"."""
    conversation: tuple[str, ...] = ()
    """What `brief` says, as the task and then each plan with what came of it, if that fits."""


@dataclass(frozen=True, kw_only=True, slots=True)
class StepJob(Job):
    """Carry out a step, or one item of it. Its references are already resolved."""

    step: Step
    item: int | None = None
    description: str
    context: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    has_effects: bool = True
    is_one_call: bool = False
    """It is a tool step, and no override stands around its call."""
    earlier: tuple[EarlierCode, ...] = ()
    """The code steps that this one continues, oldest first."""
    sees: tuple[int, ...] = ()
    """The steps whose results an agent step's model may pass on by reference."""
    media: tuple[Any, ...] = ()
    """The pictures and files in the results that it is shown, as content blocks."""
    is_cut: bool = False
    """Some of those results did not fit in the description and the context, so it is to fail."""
    data: str = ""
    """A digest of the results in `context`, whatever their steps' numbers."""
    must_pass: tuple[int, ...] = ()
    """The steps whose results are too long to show, and which its model must pass to a tool."""
    expected: tuple[str, ...] = ()
    """The `name` or the `site` of each surprise at which it is not to stop."""
    offered: tuple[str, ...] | None = None
    """As in `Outcome`."""
    question: str = ""
    """Of an `ask` in code: the start of `description`, which its data follows."""
    stock_texts: tuple[str, ...] = ()
    """What reads say when they find nothing. No model has looked, so no effect may be given one."""
    old_reads: tuple[OldRead, ...] = ()
    """To be made again first, to see whether they still hold."""


@dataclass(frozen=True, kw_only=True, slots=True)
class SummaryJob(Job):
    """Write the answer. If `structured`, the value is an instance of the `response_format`."""

    results: str
    structured: bool = False
    answer: str = ""
    """An answer that is already written, which middleware has yet to screen."""
    is_cut: bool = False
    """`results` has only a part of some result that no step has used."""
    media: tuple[Any, ...] = ()
    """As in `StepJob`."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ReviewJob(Job):
    """Show the planner the result. The value is `None`, or the words with which it is rejected."""


@dataclass(frozen=True, kw_only=True, slots=True)
class CacheJob(Job):
    """Keep a plan that worked, or with `None` forget one that did not."""

    cache_key: str
    text: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class LearnJob(CacheJob):
    """Bring the planner's routines up to date. The value is the run's warnings about them."""

    cache_key: str = ""
    text: str | None = None
    program: str = ""
    """The run's code, if its functions may be kept."""
    called: tuple[str, ...] = ()
    linked: tuple[str, ...] = ()
    """The functions in it that are routines already."""
    worked: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    """Both have routines' versions by their names."""
    shapes: dict[str, str] = field(default_factory=dict)
    """By tool: the `Shape` of its results in this run, as JSON."""


@dataclass(frozen=True, slots=True)
class CancelJob:
    """Give up a running job: its outcome is no longer wanted."""

    key: str
