"""Doing the machine's jobs with the user's planner, executor and summarizer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from plan_and_execute._agent.executor import (
    RECURSION_LIMIT,
    ErrorText,
    check_enforceable,
    toolbox_of,
)
from plan_and_execute._agent.llm.replies import as_message, why_no_answer
from plan_and_execute._agent.planning import cache
from plan_and_execute._agent.planning.reading import PlanReader
from plan_and_execute._agent.summarizer import read_structured, wanted_schema
from plan_and_execute._core.errors import ConfigurationError, PlanError
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.replies.returns import read_returns
from plan_and_execute._core.step import Step
from plan_and_execute._core.text import excerpt, to_text
from plan_and_execute._engine.jobs import (
    CacheJob,
    Failure,
    Job,
    Outcome,
    PlanJob,
    StepJob,
    SummaryJob,
)
from plan_and_execute._runtime import interrupts
from plan_and_execute._runtime.callbacks import JobCallbackHandler
from plan_and_execute._runtime.context import JobContext, SharedRunData
from plan_and_execute._runtime.failures import FailureError, must_raise, scrubbed, to_failure
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.overrides import call_hook, is_overridden
from plan_and_execute._runtime.tool_gate import guarding
from plan_and_execute._runtime.tracing import Span
from plan_and_execute.events import AnswerToken, Event


@dataclass(frozen=True)
class Worker:
    """The parts of an agent, at work on one run."""

    planner: Any
    executor: Any
    summarizer: Any
    run: SharedRunData
    span: Span

    def attempt(self, job: Job, post: Callable[[Event | Step], None]) -> "JobAttempt":
        return JobAttempt(self, job, post)


class JobAttempt:
    """One try at one job."""

    def __init__(self, worker: Worker, job: Job, post: Callable[[Event | Step], None]) -> None:
        self._worker, self._job = worker, job
        self._scope = JobContext(worker.run, job, post)

    async def run(self, mode: Mode) -> Outcome:
        """The job's outcome. Raises only what must reach the caller, such as a refused key."""
        span = await self._worker.span.child(mode, _name(self._job), _traced_input(self._job))
        token = var_child_runnable_config.set(self._config(span))
        try:
            with self._scope.entered():
                outcome = await self._judged(mode)
        except BaseException as error:
            await span.fail(mode, error)
            raise
        finally:
            var_child_runnable_config.reset(token)
        if outcome.failure is not None:
            await span.fail(mode, FailureError(outcome.failure))
        else:
            await span.end(mode, {"output": outcome.value})
        return outcome

    def cut_off(self, message: str) -> Outcome:
        """Stop waiting. The work starts no further call, but one that is under way may finish."""
        scope, job = self._scope, self._scope.step_job
        if not scope.stop.done():
            scope.stop.set_result(None)
        is_out_of_sight = scope.settings.custom_executor and not scope.models_running
        has_effects = job is not None and job.has_effects
        is_unsettled = (
            has_effects and job is not None and (job.step.tool is not None or is_out_of_sight)
        )
        return self._recorded(Outcome(failure=Failure(message)), is_unsettled)

    def _config(self, span: Span) -> RunnableConfig:
        config = span.config(JobCallbackHandler(self._scope))
        config["recursion_limit"] = RECURSION_LIMIT
        if isinstance(self._job, StepJob):
            config["configurable"] = config["configurable"] | interrupts.listening(self._scope)
        return config

    async def _judged(self, mode: Mode) -> Outcome:
        """What the scope recorded outranks what the user's code returned or raised."""
        scope, model = self._scope, getattr(self._role, "llm", None)
        try:
            outcome = await self._perform(mode)
        except Exception as error:
            if must_raise(error):
                scope.fatal = scope.fatal or scrubbed(error, model)
            outcome = Outcome(failure=scope.failure or to_failure(error, model))
        if scope.error is not None and must_raise(scope.error) and scope.failure is None:
            scope.fatal = scope.fatal or scrubbed(scope.error, model)
        if scope.fatal is not None:
            raise scope.fatal
        if scope.requests:
            return self._recorded(self._paused())
        failure = scope.verdict
        if isinstance(self._job, StepJob):
            swallowed = None if scope.error is None else to_failure(scope.error, model)
            failure = failure or scope.failure or swallowed
        return self._recorded(Outcome(failure=failure) if failure else outcome)

    def _paused(self) -> Outcome:
        scope = self._scope
        request = scope.requests[min(scope.requests)]
        if scope.made_untracked_effect:
            message = (
                f"The step asked for a decision ({request.message}) after calling a tool with "
                "effects outside the stock agent, so going on would repeat that call. Pass "
                "middleware to the Executor instead of replacing its agent."
            )
            return Outcome(failure=Failure(message, "final"))
        return Outcome(request=request, transcript=scope.transcript)

    def _recorded(self, outcome: Outcome, is_unsettled: bool = False) -> Outcome:
        scope, failure = self._scope, outcome.failure
        if (
            failure is not None
            and failure.kind != "limit"
            and (is_unsettled or scope.effects_running)
        ):
            warning = "It has effects and may still be running, so the run is not replanned."
            failure = Failure(f"{failure.message} {warning}", "final")
        return replace(
            outcome,
            failure=failure,
            spend=scope.spend,
            tools_used=tuple(scope.tools_used),
            effects=dict(scope.effects),
        )

    @property
    def _role(self) -> Any:
        if isinstance(self._job, StepJob):
            return self._worker.executor
        return (
            self._worker.summarizer if isinstance(self._job, SummaryJob) else self._worker.planner
        )

    async def _perform(self, mode: Mode) -> Outcome:
        match self._job:
            case PlanJob():
                return await self._plan(mode, self._job)
            case StepJob():
                return await self._step(mode, self._job)
            case SummaryJob():
                return await self._summarize(mode, self._job)
            case CacheJob() if (store := getattr(self._role, "_cache", None)) is not None:
                await cache.keep(mode, store, self._job.cache_key, self._job.text)
        return Outcome()

    async def _plan(self, mode: Mode, job: PlanJob) -> Outcome:
        scope, planner = self._scope, self._role
        if planner is None:
            raise ConfigurationError("This agent has no planner. Pass one, or pass a whole plan.")
        # An override may change or veto steps, so none may start before it returns.
        wants_steps = scope.run.is_watched or (scope.settings.start_early and job.is_first)
        scope.streams = wants_steps and not is_overridden(planner, "plan")
        plan = await call_hook(mode, planner, "plan", job.brief)
        if not isinstance(plan, Plan):
            raise ConfigurationError(
                f"{type(planner).__name__}.plan must return a Plan, not a {type(plan).__name__}. "
                "parse_plan(text) makes one from a model's reply."
            )
        plan = PlanReader(scope.settings, job).accept(plan)
        check_enforceable(plan, scope.settings.can_scope_tools)
        return Outcome(plan, cache_entry=scope.cache_entry)

    async def _step(self, mode: Mode, job: StepJob) -> Outcome:
        scope, step = self._scope, job.step
        description = job.description
        if step.tool is not None and scope.settings.custom_executor:
            args = excerpt(to_text(job.args), scope.limits.max_context_chars)
            description = f"{description}\nCall the tool {step.tool} with: {args}".lstrip()
        with guarding(scope, toolbox_of(self._role) if scope.settings.custom_executor else None):
            reply = await call_hook(mode, self._role, "execute_step", description, job.context)
        if isinstance(reply, ErrorText) and scope.failure is None:
            raise FailureError(Failure(reply.removeprefix("Error: ")))
        if scope.failure is not None or scope.requests:
            return Outcome()
        if scope.output is not None and (step.tool is not None or reply == scope.output[1]):
            value, text = scope.output[0], to_text(reply) if reply else scope.output[1]
        elif isinstance(reply, str | None) or hasattr(reply, "content"):
            value = text = _answer_in(reply)
        else:
            value, text = reply, to_text(reply)
        if step.returns:
            return Outcome(read_returns(value, step.returns))
        return Outcome(value, None if text == to_text(value) else text)

    async def _summarize(self, mode: Mode, job: SummaryJob) -> Outcome:
        scope = self._scope
        if self._role is None:
            raise ConfigurationError("This run needs a model to write its answer. Pass one.")
        is_stock = not is_overridden(self._role, "summarize")
        scope.streams = scope.run.is_watched and is_stock and not job.structured
        text = await call_hook(mode, self._role, "summarize", scope.settings.task, job.results)
        text = to_text(text or "")
        if not text.strip():
            raise PlanError("The reply was empty.")
        if schema := wanted_schema(scope):
            structured = read_structured(text, schema)
            return Outcome(structured, structured.model_dump_json())
        if not scope.streams:
            scope.emit(AnswerToken, text=text)
        return Outcome(text=text)


def _answer_in(reply: Any) -> str:
    message = as_message(reply or "")
    if why := why_no_answer(message):
        raise FailureError(Failure(why))
    return str(message.text)


def _name(job: Job) -> str:
    return job.key.rpartition(" #")[0]


def _traced_input(job: Job) -> dict[str, Any]:
    match job:
        case PlanJob():
            return {"input": job.brief}
        case StepJob():
            return {"description": job.description, "tool": job.step.tool, "args": job.args}
        case SummaryJob():
            return {"results": job.results}
    return {}
