"""What the code of one job can see, and where it records what its return value cannot hide."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from langchain_core.tools import BaseTool
from pydantic import BaseModel

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import (
    Failure,
    Job,
    Outcome,
    PauseRequest,
    StepJob,
    SummaryJob,
    TokenUsage,
    ToolResult,
    TriedCall,
)
from plan_and_execute._engine.records import InputCut, TryBegan
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.tries import FIRST_TRY, Path
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.resolving import fields_of, is_large, is_record
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.redaction import hiding, secrets_in
from plan_and_execute._runtime.failures import FailureError, must_raise, scrubbed, to_failure
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.loop import Attempt
from plan_and_execute._runtime.modes import AbandonedError, abandoned
from plan_and_execute._runtime.safeguards import NO_SAFEGUARDS
from plan_and_execute.events import Event

Role = Literal["planner", "executor", "summarizer"]
_ROLES: dict[type, Role] = {StepJob: "executor", SummaryJob: "summarizer"}


class PausedError(Exception):
    """Unwinds a step that is waiting for a decision."""

    def __init__(self) -> None:
        super().__init__("The step is waiting for a decision.")


@dataclass(eq=False)
class SharedRunData:
    """What the jobs of one run share."""

    settings: RunSettings
    tools: Sequence[BaseTool] = ()
    plan: Callable[[], Plan] = Plan
    outputs: Mapping[int, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    spend: TokenUsage = field(default_factory=TokenUsage)
    """Counted as it happens, so that parallel steps cannot overdraw the budget."""
    response_format: type[BaseModel] | None = None
    is_watched: bool = False
    """Whether anyone reads its events."""
    secrets: Sequence[str] = ()
    """Those in the caller's config and the injected inputs, which errors must not show."""
    result: Callable[[], RunResult] | None = None
    """For a review. It may block."""
    needs_asked: dict[str, Future[None]] = field(default_factory=dict)
    """By tool: the question under way about whether the task may need it."""
    raise_if_lost: Callable[[], None] | None = None
    """With a store: raises `RunError` if the run is no longer this process's. It blocks."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    depth: int = 0
    """How many sub-plans the job is in."""
    path: Path = ()
    """Of its sub-step. See `_engine/tries.py`."""
    code_slots: threading.Semaphore = field(init=False)
    """One for each call that code steps may have under way."""

    def __post_init__(self) -> None:
        injected = self.settings.injected
        # All of an injected input is secret, but for bulk data, where only the names can tell.
        whole = [
            fields_of(value) if is_record(value) else value
            for value in injected.values()
            if isinstance(value, str) or not is_large(value)
        ]
        self.secrets = [*self.secrets, *secrets_in({**injected, "secrets": whole})]
        self.code_slots = threading.Semaphore(self.settings.limits.max_concurrency)


@dataclass(eq=False, slots=True)
class PendingCall:
    """One call of a step on its way through the gate, and through the middleware inside it."""

    key: CallId
    tool: str
    args: dict[str, Any]
    asked: str
    """The fingerprint of `tool` and `args`, unless the tool is read-only."""
    large_args: dict[str, str | None] = field(default_factory=dict)
    """The plan's own large arguments, each with its digest if middleware could change it."""
    next_slot: int = 0
    last: ToolResult | None = None
    """What the gate last handed back to the middleware."""
    unrecorded: dict[int, ToolResult] = field(default_factory=dict)
    """By slot: results that are not recorded until the middleware has had its say."""
    is_unmade: bool = False
    """It was reused or skipped."""
    has_effects: bool = False
    is_in_tool: bool = False
    tools_started: int = 0
    """While it is in its tool: that tool, and then any that the tool starts."""
    is_unknown: bool = False
    is_unwanted: bool = False
    is_waived: bool = False
    """Both as in `CallStarted`."""
    status_if_failed: Literal["failed", "partial", "unknown"] = "failed"
    """If the tool runs an agent of ours, that run's effects are the tool's."""


class Answer(NamedTuple):
    """What came of a call or of a step's work."""

    result: ToolResult
    recorded_at: CallId | None = None
    """Where the step's transcript has that very result, so that it need not be stored again."""
    is_words: bool = False
    """It is a model's reply, with no other value behind its text."""
    call: tuple[str, dict[str, Any]] | None = None
    """The `return_direct` tool that gave it, with its arguments."""


@dataclass(slots=True)
class Exchange:
    """How far an agent step has got with its model. A replay passes the same turns."""

    turn: int = 0
    call_ids: dict[str, CallId] = field(default_factory=dict)
    """Ours for each tool call of this turn, by the provider's."""
    held_calls: dict[CallId, tuple[str, dict[str, Any]]] = field(default_factory=dict)
    """The tool and arguments of each call of this turn that a pause has held up."""
    effect_turns: dict[CallId, Future[bool]] = field(default_factory=dict)
    """Resolved when an effect has had its turn, with whether it is waiting."""
    found: list[str] = field(default_factory=list)
    """A few words on each result, for the error of a step that runs out of calls."""
    loaded: dict[str, None] = field(default_factory=dict)
    """If its tools are too many: the names of those that its model is shown, in order."""
    direct: Answer | None = None
    """The latest answer of a `return_direct` tool, whose real value its message cannot carry."""
    has_own_answer: bool = False
    """The model itself, and not middleware, has made its latest turn one with no call."""
    has_acted: bool = False
    """A call with effects has worked."""


@dataclass(slots=True)
class OwnCode:
    """What we know of the user's own code in a step: an override, or a replaced agent."""

    is_running: bool = False
    tools_used: list[str] = field(default_factory=list)
    """Those that it called round the gate."""
    has_made_effect: bool = False
    direct_calls: int = 0
    """How often the step's own tool has been asked for."""
    given: Answer | None = None
    """The real value that `super()` last gave it as text."""
    is_in_doubt: bool = False
    """As in `SubStepEnding`."""
    calls: dict[CallId, TriedCall] = field(default_factory=dict)
    """Those that have come out of the gate, in order."""
    tries: list[int] = field(default_factory=list)
    """For each call of `super()`, another executor or `run_plan`: how many `calls` came before."""
    failed_tries: list[tuple[int, Failure]] = field(default_factory=list)
    """Each with how many `calls` there were when it ended."""
    code: Answer | None = None
    """What came of a code step's own code."""
    description: str = ""
    """The step, as it was told it."""
    first_request: tuple[object, str] | None = None
    """The executor and the text of its first `execute_step`."""
    latest_try: str = FIRST_TRY
    turn: Future[None] | None = None
    """Resolved when the last try that it has asked for has ended."""
    sub_steps: list[int] = field(default_factory=list)
    """The size of each sub-plan of the step, at any depth."""
    names: Counter[str] = field(default_factory=Counter)

    def next_name(self, what: str) -> str:
        """A name for a digest's next use, which is the same on each replay."""
        self.names[what] += 1
        return f"{what[:16]}.{self.names[what]}"

    def give_up_name(self, what: str) -> None:
        self.names[what] -= 1

    @property
    def unknown_effect(self) -> Failure | None:
        """Of one that may have happened. As with a replan, no other way may then be tried."""
        return next((call.failure for call in self.calls.values() if call.is_unknown), None)


@dataclass(slots=True)
class StandIn:
    """What takes the model's place while the agent's graph carries a tool step's call."""

    call: PendingCall
    has_asked: bool = False
    error: Exception | None = None


@dataclass(slots=True)
class ModelUse:
    """A job's model calls, as the callback handler sees them."""

    unrecorded: TokenUsage = field(default_factory=TokenUsage)
    own_calls: int = 0
    """The step's own, in this job and earlier ones. Models inside its tools do not count."""
    running: int = 0
    streamed_args: list[str] | None = None
    """If the latest reply was streamed: its tool calls' arguments, as they were sent."""
    ending: dict[str, Any] = field(default_factory=dict)
    """What the provider said of the latest reply. Text from a parser or a completion lacks it."""
    provider: str | None = None
    """Of the latest call, whichever of a model's fallbacks took it."""


class InnerJob(Attempt, Protocol):
    """A `JobAttempt` that another job has made."""

    @property
    def context(self) -> "JobContext": ...


class Part(InnerJob, Protocol):
    """One call or `ask` of a code step. It is under way as a small job with its own context."""

    outcome: Future[Outcome]


class StartPart(Protocol):
    """Starts a part at a place. One that only looks ahead has a journal and a state of its own."""

    def __call__(
        self, job: StepJob, place: str, look: tuple[JobJournal, dict[str, Any]] | None = None, /
    ) -> Part: ...


class JobContext:
    """Per-job state, reached through a context variable.

    `execute_step` returns only a string, and an override may catch our exceptions. So failures,
    pauses and token usage are recorded here too. When the job ends,
    `JobAttempt` reads them in this order: an error to raise, a pause, a limit, a failure, and only
    then the return value. With no job, a planner or executor is being called directly.
    """

    def __init__(
        self,
        run: SharedRunData | None = None,
        job: Job | None = None,
        journal: JobJournal | None = None,
        post: Callable[[Event | Step], None] | None = None,
        place: str = "",
    ) -> None:
        self.run = run or SharedRunData(RunSettings(run_id="", task="", tools=None))
        self.settings, self.limits = self.run.settings, self.run.settings.limits
        self.job, self.safeguards = job, NO_SAFEGUARDS
        self.planner_model: Any = None
        self.executor: Any = None
        """The agent's own."""
        self.rules: Mapping[str, Callable[..., bool]] = {}
        """By tool: `Rule.waives`, where the run began with a rule and this agent has one."""
        self.step_job = job if isinstance(job, StepJob) else None
        self.offered = self.step_job.offered if self.step_job else None
        """The only tools that middleware let the planner use, if it hid any."""
        self.has_offer = False
        """The planner's request has come out of the middleware, so `offered` is known."""
        self.held_back: set[str] = set()
        """The tools that `ToolSearchMiddleware` would have a model search for."""
        self.journal = journal or JobJournal()
        self.post = post or (lambda message: None)
        self.state = self.run.state
        """`current_run().state`."""
        self.is_looking = False
        """It is a part of a look ahead, and may make no effect."""
        self.stop: Future[None] = Future()
        self.began = self.last_try_began = time.monotonic()

        # How the job ends.
        self.error_to_raise: BaseException | None = None
        self.requests: dict[CallId, PauseRequest] = {}
        """The decisions that it needs, by where in the step. The first is the one to ask."""
        self.limit_failure: Failure | None = None
        self.last_failure: Failure | None = None
        """Of our own code's latest try. Another try by an override clears it."""
        self.swallowed_error: BaseException | None = None
        """Seen in a model call or graph, and not made good by a later model call."""
        self.plans_written: list[tuple[Plan, tuple[str, str]]] = []
        """By a planner that has a cache, each with its entry for that."""

        self.models = ModelUse(own_calls=0 if place else self.journal.transcript.model_calls)
        self.streams = False
        """Whether the planner's steps, or the answer's tokens, are wanted as they arrive."""
        self._has_noted_cut = False

        self.stand_in: StandIn | None = None
        self.own_code = OwnCode()

        # LangGraph's `interrupt()`.
        self.interrupts: dict[CallId, int] = {}
        """How many have been answered at each call or turn."""
        self.unanswered: dict[CallId, PauseRequest] = {}
        self.calls_in_sight: dict[CallId | None, list[Any]] = {}

        # A code step or a look ahead, and their parts.
        self.place = place
        """Of a part: the request that it answers, which is in each of its calls' ids."""
        self.start_part: StartPart | None = None
        self.is_in_parts = False

        # Sub-plans.
        self.start_sub_step: Callable[..., InnerJob] | None = None
        self.path = self.run.path
        """What the names of its tries are added to."""
        self.is_direct = False
        """It is a sub-step that passes over any override."""

    @property
    def role(self) -> Role:
        return _ROLES.get(type(self.job), "planner")

    @cached_property
    def exchange(self) -> Exchange:
        return Exchange()

    @property
    def is_part(self) -> bool:
        """Whether the job is one call or `ask` of a step, and not the step itself."""
        return bool(self.place)

    @contextmanager
    def entered(self) -> Iterator[None]:
        context_token, stop_token = _current.set(self), abandoned.set(self.stop)
        try:
            with hiding(self.run.secrets) if self.run.secrets else nullcontext():
                yield
        finally:
            _current.reset(context_token)
            abandoned.reset(stop_token)

    @property
    def call(self) -> PendingCall | None:
        """The tool call of this job that the current code is inside, if any."""
        return _calls.get().get(self)

    @contextmanager
    def inside(self, call: PendingCall) -> Iterator[None]:
        token = _calls.set({**_calls.get(), self: call})
        try:
            yield
        finally:
            _calls.reset(token)

    @property
    def turn_key(self) -> CallId:
        return CallId(self.place, self.exchange.turn)

    def recorded_reply(self) -> list[Any] | None:
        """What the model said at this turn, if the step has been here before."""
        transcript, turn = self.journal.transcript, self.exchange.turn
        if self.is_part:
            kept = transcript.results.get(self.turn_key)
            return None if kept is None else kept.value
        return transcript.replies[turn] if turn < len(transcript.replies) else None

    @contextmanager
    def in_parts(self) -> Iterator[None]:
        """Meanwhile each part has a timeout of its own, and the step has none."""
        self.is_in_parts = True
        try:
            yield
        finally:
            self.last_try_began, self.is_in_parts = time.monotonic(), False

    def is_waiting_at(self, key: CallId) -> bool:
        """Whether the call with this key needs a decision."""
        return self.is_waiting and any(
            place.subject == key for place in [*self.requests, *self.unanswered]
        )

    @property
    def is_waiting(self) -> bool:
        return bool(self.requests or self.unanswered)

    def allows(self, tool: str) -> bool:
        if self.settings.hides(tool) or self.withholds(tool):
            return False
        step = self.step_job.step if self.step_job else None
        return step is None or step.tools is None or tool in step.tools or tool == step.tool

    def withholds(self, tool: str) -> bool:
        is_listed = self.offered is not None and tool in self.settings.tool_named
        return is_listed and tool not in (self.offered or ())

    def guards(self, tool: str) -> bool:
        """Whether a call of the tool must not go round our checks."""
        if tool not in self.settings.tool_named:
            return self.settings.hides(tool)
        return not self.allows(tool) or self.settings.confirms(tool)

    def emit(self, event: type[Event], **fields: Any) -> None:
        """Send an event. The loop stamps it with the run's time."""
        if self.run.is_watched:
            self.post(event(run_id=self.settings.run_id, at=0, **fields))

    def note_cut(self) -> None:
        """Record, once, that the step's model is shown only a part of some result."""
        if self.step_job is not None and not self._has_noted_cut:
            self._has_noted_cut = True
            self.journal.write(InputCut(*self.journal.work))

    def note_try(self, *name: str) -> None:
        """Record whose the next effects are. With no name, they are those of the code around."""
        if self.step_job is not None and self.step_job.has_effects and self.settings.edition > 2:
            self.journal.write(TryBegan(*self.journal.work, (*self.path, *name)))

    def take_spend(self) -> TokenUsage:
        """What the job's models have used since this was last called."""
        with self.run.lock:
            spend, self.models.unrecorded = self.models.unrecorded, TokenUsage()
        return spend

    @property
    def is_over(self) -> bool:
        return self.stop.done() or self.error_to_raise is not None

    def raise_if_waiting(self) -> None:
        if self.is_waiting:
            raise PausedError

    def raise_if_over(self) -> None:
        if self.stop.done():
            raise AbandonedError
        if self.error_to_raise is not None:
            raise self.error_to_raise
        if self.limit_failure is not None:
            raise FailureError(self.limit_failure)

    def fail_at_limit(self, failure: Failure) -> FailureError:
        """Record a limit that was hit. Nothing clears it. Returns the error to raise."""
        self.limit_failure = self.limit_failure or failure
        return FailureError(failure)

    def fail(self, failure: Failure) -> None:
        """Record how a try failed. After an effect that may have happened, no other may follow."""
        surprise, self.last_failure = failure.surprise, failure
        self.own_code.failed_tries.append((len(self.own_code.calls), failure))
        is_of_effect = surprise is not None and surprise.tool not in self.settings.read_only
        if failure.kind == "final" or (surprise and surprise.kind == "timeout" and is_of_effect):
            self.fail_at_limit(failure)

    def note_if_fatal(self, error: BaseException, source: Any) -> None:
        """Keep the first error that must reach the caller, whoever catches it on the way."""
        if must_raise(error):
            self.error_to_raise = self.error_to_raise or scrubbed(error, source)

    def record_error(self, error: Exception, source: Any) -> Failure:
        """Record an error of our own code, so that an override cannot swallow it."""
        self.note_if_fatal(error, source)
        self.last_failure = to_failure(error, source)
        return self.last_failure


_current: ContextVar[JobContext | None] = ContextVar("job_context", default=None)
_own: ContextVar[JobContext | None] = ContextVar("own_code", default=None)
_calls: ContextVar[Mapping[JobContext, PendingCall]] = ContextVar("calls", default={})  # noqa: B039


def current_context() -> JobContext | None:
    return _current.get()


def jobs_around() -> Iterable[JobContext]:
    """Those whose tool calls the current code is inside, of this run and of any around it."""
    return _calls.get().keys()


def in_own_code() -> JobContext | None:
    """The current context, if an override that it called is running, and not our code below it."""
    context = _own.get()
    return context if context is _current.get() and context and context.call is None else None


@contextmanager
def own_code(*, is_own: bool = True) -> Iterator[None]:
    token = _own.set(_current.get() if is_own else None)
    try:
        yield
    finally:
        _own.reset(token)


def our_code() -> AbstractContextManager[None]:
    return own_code(is_own=False)


def screened(text: str) -> str:
    """Text on its way to the planner, as the run's PII middleware lets it pass."""
    return text if (context := _current.get()) is None else context.safeguards.screen_notes(text)


def current_job(kind: type[Job]) -> JobContext | None:
    """The current context, if it is doing that kind of job itself and not inside a tool call."""
    context = _current.get()
    if context is None or context.call is not None:
        return None
    is_direct = context.job is None and kind is StepJob
    return context if isinstance(context.job, kind) or is_direct else None
