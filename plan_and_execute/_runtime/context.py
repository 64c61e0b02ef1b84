"""What the work of one job can see, and where it records what its return value cannot hide."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.tools import BaseTool
from pydantic import BaseModel

from plan_and_execute._core.plan import Plan
from plan_and_execute._core.step import Step
from plan_and_execute._engine.inputs import RunSettings
from plan_and_execute._engine.jobs import (
    Failure,
    Job,
    PauseRequest,
    StepJob,
    TokenUsage,
    Transcript,
)
from plan_and_execute._runtime.failures import FailureError, must_raise, scrubbed, to_failure
from plan_and_execute._runtime.modes import AbandonedError, abandoned
from plan_and_execute.events import Event


class PausedError(Exception):
    """Unwinds a step that is waiting for a decision."""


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
    lock: threading.Lock = field(default_factory=threading.Lock)


class JobContext:
    """One attempt at one job. Without a job, a planner or executor is being called directly."""

    def __init__(
        self,
        run: SharedRunData | None = None,
        job: Job | None = None,
        post: Callable[[Event | Step], None] | None = None,
    ) -> None:
        self.run = run or SharedRunData(RunSettings(run_id="", task="", tools=None))
        self.settings, self.limits = self.run.settings, self.run.settings.limits
        self.job = job
        self.step_job = job if isinstance(job, StepJob) else None
        self.post = post or (lambda message: None)
        self.stop: Future[None] = Future()

        self.failure: Failure | None = None
        """Of our own code's latest try. Another try by an override clears it."""
        self.error: BaseException | None = None
        """Seen in a model call or graph, and not made good by a later model call."""
        self.verdict: Failure | None = None
        """A limit was hit. Nothing clears it."""
        self.fatal: BaseException | None = None
        self.requests: dict[str, PauseRequest] = {}

        self.spend = TokenUsage()
        self.models_running = 0
        self.effects_running = 0
        self.effects: dict[str, Any] = {}
        self.made_untracked_effect = False
        self.tools_used: dict[str, None] = {}
        self.findings: list[str] = []
        self.output: tuple[Any, str] | None = None
        """The step's real value and its text, where the two differ."""
        self.cache_entry: tuple[str, str] | None = None
        self.streams = False
        """Whether the planner's steps, or the answer's tokens, are wanted as they arrive."""

        saved = (self.step_job and self.step_job.transcript) or Transcript()
        self.transcript = Transcript(list(saved.replies), dict(saved.results), saved.calls)
        self.turn = 0
        self.sites: dict[str, str] = {}
        """For each tool call of this turn, a key that is the same when the step is replayed."""
        self.interrupts: Counter[str] = Counter()
        self.direct_call: DirectCall | None = None
        self.direct_calls = 0
        self.used_confirmation = False
        self.last_effect: Future[None] | None = None
        """Resolved when the latest call with effects has ended."""
        self.streamed_args: list[str] | None = None
        """If the latest reply was streamed: its tool calls' arguments, as they were sent."""

    @contextmanager
    def entered(self) -> Iterator[None]:
        scope_token, stop_token = _current.set(self), abandoned.set(self.stop)
        try:
            yield
        finally:
            _current.reset(scope_token)
            abandoned.reset(stop_token)

    @property
    def site(self) -> str | None:
        """The key of the tool call of this scope that the current code is inside, if any."""
        return _sites.get().get(self)

    @contextmanager
    def at_site(self, site: str) -> Iterator[None]:
        token = _sites.set({**_sites.get(), self: site})
        try:
            yield
        finally:
            _sites.reset(token)

    @property
    def decisions(self) -> Mapping[str, Any]:
        return self.step_job.decisions if self.step_job else {}

    def allows(self, tool: str) -> bool:
        allowed = self.step_job.step.tools if self.step_job else None
        return allowed is None or tool in allowed

    def guards(self, tool: str) -> bool:
        """Whether a call of the tool must not go round our checks."""
        is_barred = tool in self.settings.tool_named and not self.allows(tool)
        return is_barred or tool in self.settings.confirm

    def emit(self, event: type[Event], **fields: Any) -> None:
        """Send an event. The session stamps it with the run's time."""
        if self.run.is_watched:
            self.post(event(run_id=self.settings.run_id, at=0, **fields))

    def raise_if_over(self) -> None:
        if self.stop.done():
            raise AbandonedError
        if self.fatal is not None:
            raise self.fatal
        if self.verdict is not None:
            raise FailureError(self.verdict)

    def fail_at_limit(self, failure: Failure) -> FailureError:
        """Record a limit that was hit. Returns the error to raise."""
        self.verdict = self.verdict or failure
        return FailureError(failure)

    def note(self, error: Exception, source: Any) -> Failure:
        """Record an error of our own code, so that an override cannot swallow it."""
        if must_raise(error):
            self.fatal = self.fatal or scrubbed(error, source)
        self.failure = to_failure(error, source)
        return self.failure


@dataclass(slots=True)
class DirectCall:
    """A tool step on its way through the agent's middleware, with no model behind it."""

    tool: str
    args: dict[str, Any]
    is_sent: bool = False
    failure: Failure | None = None


_current: ContextVar[JobContext | None] = ContextVar("scope", default=None)
_sites: ContextVar[Mapping[JobContext, str]] = ContextVar("tool_sites", default={})  # noqa: B039


def current_context() -> JobContext | None:
    return _current.get()


def current_job(kind: type[Job]) -> JobContext | None:
    """The current scope, if it is doing that kind of job itself and not inside one of its tools."""
    scope = _current.get()
    if scope is None or scope.site is not None:
        return None
    return scope if isinstance(scope.job, kind) or (scope.job is None and kind is StepJob) else None
