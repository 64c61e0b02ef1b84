"""Doing one of the machine's jobs with the user's planner, executor or summarizer."""

import asyncio
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from plan_and_execute._agent.executor import RECURSION_LIMIT
from plan_and_execute._agent.looking_ahead import check_old_reads, look_ahead, needs_look
from plan_and_execute._agent.options import AgentOptions, model_of
from plan_and_execute._agent.step_job import do_step
from plan_and_execute._agent.summarizer import read_structured, wanted_schema
from plan_and_execute._engine.jobs import (
    CacheJob,
    Failure,
    Job,
    LearnJob,
    Outcome,
    PlanJob,
    ReviewJob,
    StepJob,
    SummaryJob,
    ToolResult,
    run_timeout_message,
)
from plan_and_execute._engine.planning import check_enforceable
from plan_and_execute._models.replies import is_small
from plan_and_execute._plan.errors import ConfigurationError, PlanError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute._planner import cache
from plan_and_execute._planner.offer import learn_offer, offered_settings
from plan_and_execute._planner.planner import routines_of
from plan_and_execute._planner.reading import PlanReader
from plan_and_execute._routines.learning import learn
from plan_and_execute._runtime import interrupts, threads
from plan_and_execute._runtime.callbacks import ROLE_KEY, Span
from plan_and_execute._runtime.client_errors import may_have_happened
from plan_and_execute._runtime.context import JobContext, SharedRunData
from plan_and_execute._runtime.failures import FailureError, to_failure
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.loop import Post
from plan_and_execute._runtime.modes import AbandonedError, Mode, run_blocking
from plan_and_execute._runtime.overrides import call_hook, is_overridden
from plan_and_execute.events import AnswerToken


class JobAttempt:
    """One try at one job. It calls the user's code inside a `JobContext`, and judges the result."""

    def __init__(
        self,
        options: AgentOptions,
        shared: SharedRunData,
        span: Span,
        job: Job,
        journal: JobJournal,
        post: Post,
        place: str = "",
    ) -> None:
        self._options, self._job, self._span = options, job, span
        self._context = JobContext(shared, job, journal, post, place)
        self._context.safeguards = options.safeguards
        self._context.rules = options.rules_of(shared.settings)
        self._context.planner_model = model_of(options.planner)
        self._context.executor = options.executor
        roles = {StepJob: options.executor, SummaryJob: options.summarizer}
        self._role = roles.get(type(job), options.planner)

    @property
    def context(self) -> JobContext:
        return self._context

    async def run(self, mode: Mode) -> Outcome:
        """The job's outcome. Raises only what must reach the caller, such as a refused key."""
        span = await self._span.child(mode, _name(self._job), _traced_input(self._job))
        if isinstance(self._job, StepJob):
            loop = asyncio.get_running_loop() if mode is Mode.ASYNC else None
            self._context.start_part = partial(self._start_part, span, loop)
            self._context.start_sub_step = partial(self._sub_step, span)
        token = var_child_runnable_config.set(self._config(span))
        try:
            with self._context.entered():
                outcome = self._with_usage(await self._outcome(mode))
        except BaseException as error:
            await span.fail(mode, error)
            raise
        finally:
            var_child_runnable_config.reset(token)
            if isinstance(self._job, StepJob) and self._job.is_one_call:
                # They refer to this job, which would leave it to the garbage collector.
                self._context.start_part = self._context.start_sub_step = None
        if outcome.failure is not None:
            await span.fail(mode, FailureError(outcome.failure))
        else:
            results = self._context.journal.transcript.results
            output = outcome if outcome.from_call is None else results[outcome.from_call]
            await span.end(mode, {"output": output.value})
        return outcome

    def _start_part(
        self,
        span: Span,
        loop: asyncio.AbstractEventLoop | None,
        job: StepJob,
        place: str,
        look: tuple[JobJournal, dict[str, Any]] | None = None,
    ) -> "_Part":
        whole = self._context
        journal, post = (whole.journal, whole.post) if look is None else (look[0], lambda _: None)
        part = _Part(self._options, whole.run, span, job, journal, post, place)
        part._context.offered, part._role = whole.offered, self._role
        part._context.path = (*whole.path, whole.own_code.latest_try, place)
        if look is not None:
            part._context.is_looking, part._context.state = True, look[1]
        return part.on(loop)

    def _sub_step(
        self,
        span: Span,
        run: SharedRunData,
        job: StepJob,
        journal: JobJournal,
        post: Post,
        executor: Any,
    ) -> "JobAttempt":
        attempt = JobAttempt(self._options, run, span, job, journal, post)
        attempt._role = executor
        return attempt

    def seconds_left(self) -> float | None:
        """Until the job times out, which a retry can put off. `None` if it never does."""
        deadline, _ = self._deadline()
        return None if deadline is None else max(deadline - time.monotonic(), 0)

    def abandon(self, message: str | None = None) -> Outcome:
        """Give the job up, by default for its timeout. A call that is under way may yet finish."""
        context = self._context
        if not context.stop.done():
            context.stop.set_result(None)
        is_tool_step = context.step_job is not None and context.step_job.step.kind == "tool"
        is_unseen = context.own_code.is_running and (is_tool_step or not context.models.running)
        failure = Failure(message or self._deadline()[1])
        return self._with_usage(Outcome(failure=failure, may_be_running=is_unseen))

    def _deadline(self) -> tuple[float | None, str]:
        context, limits, left = self._context, self._context.limits, self._job.run_time_left
        since = time.monotonic() if context.is_in_parts else context.last_try_began
        own = None if limits.step_timeout is None else since + limits.step_timeout
        if left is not None and (own is None or context.began + left <= own):
            return context.began + left, run_timeout_message(limits)
        return own, f"Timed out at step_timeout={limits.step_timeout} s."

    def _config(self, span: Span) -> RunnableConfig:
        config = span.config(self._context)
        config["recursion_limit"] = RECURSION_LIMIT
        config["metadata"] = {**config.get("metadata", {}), ROLE_KEY: self._context.role}
        if isinstance(self._job, StepJob):
            config["configurable"] = config["configurable"] | interrupts.listening(self._context)
        return config

    async def _outcome(self, mode: Mode) -> Outcome:
        """What the context recorded outranks what the user's code returned or raised."""
        context, model = self._context, getattr(self._role, "llm", None)
        try:
            outcome = await self._perform(mode)
        except Exception as error:
            interrupts.note_interrupt(context, error)
            context.note_if_fatal(error, model)
            failure = context.last_failure or to_failure(error, model)
            outcome = Outcome(
                failure=failure,
                may_be_running=self._is_unsettled_by(error),
                is_own_failure=self._is_own_failure(),
            )
        swallowed = context.swallowed_error
        if swallowed is not None and context.last_failure is None:
            context.note_if_fatal(swallowed, model)
        if context.error_to_raise is not None:
            raise context.error_to_raise
        if context.is_waiting:
            return await self._paused(mode)
        recorded = context.limit_failure
        if isinstance(self._job, StepJob):
            recorded = recorded or context.last_failure
            recorded = recorded or (None if swallowed is None else to_failure(swallowed, model))
        is_in_doubt = context.own_code.is_in_doubt
        return Outcome(failure=recorded, is_own_failure=is_in_doubt) if recorded else outcome

    def _is_unsettled_by(self, error: Exception) -> bool:
        """Where the user's own code carries out a tool step, its timeout is the tool's."""
        job = self._context.step_job
        is_own_call = (
            job is not None and job.step.kind == "tool" and self._context.own_code.is_running
        )
        return is_own_call and may_have_happened(error)

    def _is_own_failure(self) -> bool:
        """Where the user's own code makes a tool step's call, its error too is the tool's."""
        job, transcript = self._context.step_job, self._context.journal.transcript
        is_own_call = job is not None and job.step.kind == "tool" and transcript.lacks_call
        return self._context.own_code.is_running and not is_own_call

    async def _paused(self, mode: Mode) -> Outcome:
        requests = self._context.unanswered | self._context.requests
        request = requests[min(requests)]
        if min(requests) not in self._context.requests and self._context.settings.edition > 2:
            advice = "Let that exception pass, so that the run can pause."
            return Outcome(failure=Failure(f"{request.message} {advice}", "final"))
        if self._context.own_code.has_made_effect:
            message = (
                f"The step asked for a decision ({request.message}) after calling a tool with "
                "effects outside the stock agent, so going on would repeat that call. Pass "
                "middleware to the Executor instead of replacing its agent."
            )
            return Outcome(failure=Failure(message, "final"))
        if needs_look(self._context, request):
            with suppress(AbandonedError):  # the caller is to get the interrupt that caused it
                ahead = await mode.call(look_ahead, None, self._context, request)
                request = replace(request, ahead=ahead)
        return Outcome(request=request)

    def _with_usage(self, outcome: Outcome) -> Outcome:
        spend, own_calls = self._context.take_spend(), self._context.own_code.tools_used
        if not (spend.calls or spend.tokens or own_calls):
            return outcome
        return replace(outcome, spend=spend, tools_used=tuple(dict.fromkeys(own_calls)))

    async def _perform(self, mode: Mode) -> Outcome:
        match self._job:
            case StepJob():
                if self._job.old_reads:
                    await mode.call(check_old_reads, None, self._context)
                return await do_step(mode, self._context, self._role, self._job)
            case PlanJob():
                return await self._plan(mode, self._job)
            case SummaryJob():
                return replace(await self._summarize(mode, self._job), is_cut=self._job.is_cut)
            case ReviewJob():
                return await self._review(mode)
            case LearnJob() if (source := routines_of(self._role)) is not None:
                keeps, settings = not is_small(model_of(self._role)), self._context.settings
                return Outcome(
                    await learn(mode, source, self._job, settings, keeps_functions=keeps)
                )
            case LearnJob():  # another agent has resumed the run
                pass
            case CacheJob() if (store := getattr(self._role, "_cache", None)) is not None:
                await cache.keep(mode, store, self._job.cache_key, self._job.text)
        return Outcome()

    async def _plan(self, mode: Mode, job: PlanJob) -> Outcome:
        context, planner = self._context, self._role
        if planner is None:
            raise ConfigurationError("This agent has no planner. Pass one, or pass a whole plan.")
        # An override may change or veto steps, so none may start before it returns.
        wants_steps = context.run.is_watched or (context.settings.start_early and job.is_first)
        context.streams = wants_steps and not is_overridden(planner, "plan")
        context.safeguards.screen_input(context.settings.task)  # raises if the task is blocked
        plan = await call_hook(mode, planner, "plan", context.safeguards.screen_notes(job.brief))
        if not isinstance(plan, Plan):
            raise ConfigurationError(
                f"{type(planner).__name__}.plan must return a Plan, not a {type(plan).__name__}. "
                "parse_plan(text) makes one from a model's reply."
            )
        entry = cache.entry_for(plan, context.plans_written)
        has_model = getattr(self._options.executor, "llm", True) is not None
        if not context.has_offer:
            await learn_offer(mode, context, plan)
        plan = PlanReader(offered_settings(context), job, has_model).accept(plan)
        check_enforceable(plan, context.settings.can_scope_tools)
        return Outcome(plan, cache_entry=entry, offered=context.offered)

    async def _review(self, mode: Mode) -> Outcome:
        context, planner = self._context, self._role
        if not is_overridden(planner, "review"):
            raise ConfigurationError("This run needs the planner whose review it began with.")
        assert context.run.result is not None
        task = context.safeguards.screen_input(context.settings.task)
        words = await call_hook(mode, planner, "review", task, context.run.result())
        if words is not None and not isinstance(words, str):
            raise ConfigurationError(
                f"{type(planner).__name__}.review must return None to accept the result, or a "
                f"string that says what is wrong, not a {type(words).__name__}."
            )
        if words is not None and not words.strip():
            raise PlanError("It gave no words. Only None accepts a result.")
        return Outcome(words and excerpt(words.strip(), context.settings.brief_chars))

    async def _summarize(self, mode: Mode, job: SummaryJob) -> Outcome:
        context, screen = self._context, self._context.safeguards.screen_answer
        is_written = job.answer and not job.structured
        text = screen(job.answer if is_written else await self._ask_summarizer(mode, job))
        if schema := wanted_schema(context):
            structured = read_structured(text, schema)
            return Outcome(structured, screen(job.answer) or structured.model_dump_json())
        if not (context.streams or context.settings.has_review):
            context.emit(AnswerToken, text=text)
        return Outcome(text=text)

    async def _ask_summarizer(self, mode: Mode, job: SummaryJob) -> str:
        context, safeguards = self._context, self._context.safeguards
        if self._role is None:
            raise ConfigurationError("This run needs a model to write its answer. Pass one.")
        is_whole = is_overridden(self._role, "summarize") or safeguards.screens_answer
        is_whole |= context.settings.has_review  # which may yet reject it
        context.streams = context.run.is_watched and not is_whole and not job.structured
        given = map(safeguards.screen_input, [context.settings.task, job.results])
        text = to_text(await call_hook(mode, self._role, "summarize", *given) or "")
        if not text.strip():
            raise PlanError("The reply was empty.")
        return text


class _Part(JobAttempt):
    """A call or an `ask` of code or of a look ahead. It runs where the step's own job does."""

    outcome: Future[Outcome]

    def on(self, loop: asyncio.AbstractEventLoop | None) -> "_Part":
        if loop is None:
            self.outcome = threads.submit(lambda: run_blocking(self.run(Mode.BLOCKING)))
        else:
            self.outcome = asyncio.run_coroutine_threadsafe(self.run(Mode.ASYNC), loop)
        return self

    async def _perform(self, mode: Mode) -> Outcome:
        """A call goes straight to the gate: any override has seen the step that it is part of."""
        context = self._context
        try:
            if context.step_job is None or context.step_job.step.kind != "tool":
                return await super()._perform(mode)
            result: ToolResult = (await self._role._as_guest()._call_tool(mode, context)).result
            return Outcome(result.value, failure=result.failure)
        finally:
            context.journal.transcript.tried_in_code.update(context.own_code.calls)

    def abandon(self, message: str | None = None) -> Outcome:
        outcome = super().abandon(message)
        self.outcome.cancel()
        return outcome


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
