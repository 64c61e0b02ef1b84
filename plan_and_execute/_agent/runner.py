"""One call of `run`, `events` or `resume`: it takes hold of the run, moves it on, and lets go."""

import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.constants import TAG_NOSTREAM

from plan_and_execute._agent.brought import Brought
from plan_and_execute._agent.chat import left_in_chat
from plan_and_execute._agent.graph_task import NodeCall
from plan_and_execute._agent.job_attempt import JobAttempt
from plan_and_execute._agent.options import AgentOptions, Runs
from plan_and_execute._agent.requests import ResumeRequest, StartRequest
from plan_and_execute._agent.results import for_caller, with_variables
from plan_and_execute._agent.runnable import ChatReply
from plan_and_execute._agent.succession import (
    brought_up_to_date,
    raise_if_taken_up,
    run_taken_up,
    taking_up,
)
from plan_and_execute._engine.phases import Phase
from plan_and_execute._engine.report import plan_of, result_of, result_under_review
from plan_and_execute._plan.errors import ConfigurationError, PlanError, RunError, was_cancelled
from plan_and_execute._plan.limits import Limits
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result import RunResult, as_message
from plan_and_execute._planner.planner import routines_of
from plan_and_execute._progress.view import View, open_view
from plan_and_execute._routines.shapes import with_shapes
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.callbacks import Span
from plan_and_execute._runtime.context import SharedRunData, current_context
from plan_and_execute._runtime.journal import Hold, RunJournal
from plan_and_execute._runtime.langchain_internals import node_attempt
from plan_and_execute._runtime.loop import AsyncioDriver, RunLoop, ThreadDriver
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._store.memory import MemoryRuns
from plan_and_execute.events import Event, RunFinished, RunStarted


class Runner:
    """One call of `run`, `events` or `resume`, which is used once.

    It takes hold of the run, drives a `RunLoop` event by event, and lets go of the run however
    the call ends. An error that interrupts it carries the run so far as `.result`.
    """

    def __init__(
        self,
        mode: Mode,
        options: AgentOptions,
        runs: Runs,
        request: StartRequest | ResumeRequest,
        config: RunnableConfig | None,
        view: View | None = None,
    ) -> None:
        self._mode, self._options, self._request, self._config = mode, options, request, config
        self._start = request if isinstance(request, StartRequest) else None
        self._kept = runs
        self._runs = MemoryRuns() if self._start and self._start.plan_only else runs
        self._view = view
        self._reply = ChatReply(config) if request.as_message else None
        self._hold, self._is_holding = Hold(), False
        self._journal: RunJournal | None = None
        self._loop: RunLoop | None = None
        self._span: Span | None = None
        self._caller: dict[str, tuple[str, Any]] = {}

    async def result(self, once_open: Callable[[str], Awaitable[None]] | None = None) -> RunResult:
        """`once_open` gets the run's id when the run is kept, and before it does anything."""
        try:
            event = await self._next(is_watched=False)
            if once_open is not None:
                await once_open(event.run_id)
            while not isinstance(event, RunFinished):
                event = await self._next(is_watched=False)
            return event.result
        except BaseException as error:
            await self._stop(error)
            raise

    async def plan(self) -> Plan:
        result = await self.result()
        if result.error is not None:
            raise PlanError(result.error)
        return result.plan

    def events(self) -> Iterator[Event]:
        event = None
        try:
            while not isinstance(event, RunFinished):
                yield (event := run_blocking(self._next(is_watched=True)))
        except BaseException as error:
            run_blocking(self._stop(error))
            raise

    def aevents(self) -> AsyncIterator[Event]:
        events = self._aevents()
        # asyncio closes a generator that is left only later, by when the caller may be resuming.
        weakref.finalize(events, self._leave).atexit = False
        return events

    async def _aevents(self) -> AsyncIterator[Event]:
        event = None
        try:
            while not isinstance(event, RunFinished):
                yield (event := await self._next(is_watched=True))
        except BaseException as error:
            await self._stop(error)
            raise

    async def _next(self, *, is_watched: bool) -> Event:
        if self._loop is None:
            event = await self._open(is_watched)
        else:
            event = await self._loop.next_event() or await self._finish()
        if self._reply is not None and self._reply.is_streamed:
            self._reply.show(event, self._answering_role())
        if self._view is not None:
            self._view.show(event)
            if isinstance(event, RunFinished):
                self._view.close()
        return event

    def _answering_role(self) -> str:
        """Only the summarizer's tokens come before the run has ended."""
        assert self._journal is not None
        run = self._journal.run
        is_summary = run.ending is None or run.spend["summarizer"].calls
        return "summarizer" if is_summary and not run.summary_request.answer else "planner"

    async def _open(self, is_watched: bool) -> Event:
        options, agent = self._options, self._options.agent
        config = ensure_config(self._config)
        in_node = await self._find_again(config)
        journal = await self._acquire_run()
        if in_node is not None:
            await in_node.note(journal.run.settings.run_id)
        is_entered_again = in_node is not None and self._start is None
        if is_entered_again and (pause := journal.run.shown_pause) and pause.number > 1:
            raise ConfigurationError(
                f"The graph has entered this node again, and run {journal.run.settings.run_id!r} "
                "is at a later pause, which an old answer must not decide. Use agent.as_node()."
            )
        run, settings = journal.run, journal.run.settings
        inputs = dict(settings.injected if self._start else self._request.inputs or {})
        brought = Brought.of(self._request.context, self._config, inputs).over(journal.brought)
        decision = self._checked_decision(journal, brought)
        self._journal, journal.brought = journal, brought
        settings.injected.update(
            {n: v for n, v in brought.inputs.items() if n in settings.injected}
        )
        self._caller = brought.caller
        if self._view is None and agent.verbose:
            self._view = open_view()
        config["configurable"] = {**config["configurable"], **brought.configurable}
        span = self._span = await Span.root(
            self._mode, config, agent.get_name(), settings, brought.context
        )
        if self._reply is not None:
            span = span.tagged(TAG_NOSTREAM)  # a chat shows our reply, not our workings
            is_watched = is_watched or self._reply.is_streamed
        tools = options.toolbox.tools if options.toolbox else ()
        shared = SharedRunData(
            settings,
            tools=[tool for tool in tools if not settings.hides(tool.name)],
            plan=partial(plan_of, run),
            outputs=run.outputs,
            state=journal.user_state,
            spend=run.total_spend,
            response_format=agent.response_format,
            is_watched=is_watched or self._view is not None,
            secrets=span.secrets,
            result=lambda: with_variables(result_under_review(run)),
            raise_if_lost=self._hold.lease and self._hold.lease.check,
        )
        plan = None if self._start else plan_of(run)
        started = RunStarted(run_id=settings.run_id, at=run.now, task=settings.task, plan=plan)
        self._loop = RunLoop(
            journal,
            partial(JobAttempt, options, shared, span),
            AsyncioDriver() if self._mode is Mode.ASYNC else ThreadDriver(),
            is_watched=shared.is_watched,
            on_pause=agent.on_pause,
            check_decision=partial(options.checked_decision, run),
        )
        is_retry = isinstance(self._request, ResumeRequest) and self._request.is_retry
        self._loop.open(decision, is_retry=is_retry)
        return started

    async def _find_again(self, config: RunnableConfig) -> NodeCall | None:
        """A graph may enter a node twice. If so, take up the run that the node began before."""
        start, toolbox = self._start, self._options.toolbox
        if not start or start.run_id is not None or start.plan_only or not node_attempt(config):
            return None
        call = NodeCall(self._mode, config, start)
        may_act = toolbox is None or not all(e.spec.read_only for e in toolbox.entries.values())
        if run_id := await call.find(self._runs, may_act):
            self._start = None
            self._request = start.again(run_id, self._options.injected, is_retry=call.has_raised)
        else:
            self._request = self._start = replace(start, run_id=call.run_id)
        return call

    async def _acquire_run(self) -> RunJournal:
        request, runs, hold = self._request, self._runs, self._hold
        if isinstance(request, ResumeRequest):
            hold.run_id, take = request.run_id, partial(runs.claim, request.run_id, hold)
        else:
            turns, last = await self._last_turn(request)
            after, reuse = request.after, request.reuse
            if after is not None or reuse is not None:
                after, reuse = await self._mode.call(brought_up_to_date, None, self._kept, request)
            caller = Brought.of(request.context, self._config, {}).caller if reuse else {}
            request = replace(request, after=after, reuse=reuse)
            if request.history and not (after or reuse or last):
                chat, last_failed = await self._mode.call(left_in_chat, None, self._kept, request)
                request, after = replace(request, chat=chat), last_failed
            settings = request.settings(self._options, last, caller)
            needs_whole_plan = settings.approve or settings.plan_only or settings.custom_executor
            start_early = isinstance(runs, MemoryRuns) and not needs_whole_plan
            limits = _within(settings.limits, self._config)
            brought = Brought.of(request.context, self._config, settings.injected)
            routines, names = routines_of(self._options.planner), brought.names
            settings = await with_shapes(self._mode, routines, brought.context, settings)
            settings = replace(settings, start_early=start_early, limits=limits, brought=names)
            hold.run_id, take = settings.run_id, partial(runs.create, settings, hold, turns + 1)
            if old := run_taken_up(settings, reuse, after or last, self._options.safeguards):
                take = partial(taking_up, runs, old, settings, take)
        if isinstance(runs, MemoryRuns):
            return take()
        if (earlier := runs.released(hold.run_id)) is not None:
            with contextlib.suppress(RunError):
                await self._mode.wait(earlier)
        # On another thread, where Ctrl-C cannot land between taking a lease and noting it.
        self._is_holding = True
        return await self._mode.wait(threads.submit(take))

    async def _last_turn(self, request: StartRequest) -> tuple[int, RunResult | None]:
        """The number and the result of the last run in the request's thread, if it has one."""
        if request.thread_id is None:
            return 0, None
        request.check_types()
        return await self._mode.call(self._kept.last_turn, None, request.thread_id)

    def _checked_decision(self, journal: RunJournal, brought: Brought) -> Any:
        request, run = self._request, journal.run
        if isinstance(request, StartRequest):
            return None
        if run.is_cancelled:
            raise was_cancelled(run.settings.run_id)
        has_ended = run.phase is Phase.ENDED
        if not has_ended or (request.is_retry and run.has_failed):
            done_again = "retried" if has_ended else "resumed"
            raise_if_taken_up(self._runs, run.settings.run_id, run.taken_up_by, done_again)
            left: Any = ("failed", "skipped") if has_ended else ("pending", "running")
            self._options.check_can_resume(run.settings, [s.step for s in run.with_status(*left)])
            brought.check_suits(run.settings, self._options.injected)
            if journal.obstacle is not None:
                raise journal.obstacle
        if request.decision is None or (has_ended and request.pause_id is None):
            return None
        return self._options.checked_decision(run, request.decision, request.pause_id)

    def _leave(self) -> Future[None] | None:
        """Stop the run and let go of it. On an event loop, a store is left to another thread."""
        try:
            if self._loop is not None:
                self._loop.stop()
            if (journal := self._journal) and journal.run.ending and not journal.run.has_failed:
                journal.brought = None
        finally:
            released = self._release()
        return released

    def _release(self) -> Future[None] | None:
        runs = self._runs
        if isinstance(runs, MemoryRuns):
            start = self._start
            is_wanted = start is None or start.run_id is not None or start.reuse is not None
            runs.release(self._hold, is_wanted=is_wanted)
        elif self._is_holding and (self._mode is Mode.ASYNC or self._hold.journal is None):
            self._is_holding = False
            return runs.release_soon(self._hold)
        elif self._is_holding:
            runs.release(self._hold)
        return None

    async def _let_go(self) -> None:
        """`_leave`, and wait for it, unless we were still waiting for the lease ourselves."""
        has_lease = self._hold.lease is not None
        if (released := self._leave()) is not None and has_lease:
            await self._mode.wait(released)

    def _result(self) -> RunResult:
        assert self._journal is not None
        with self._journal.lock:
            self._journal.mend()
            result = result_of(self._journal.run)
            result._conversation.caller = self._caller
        resume = partial(self._options.agent.resume, context=self._request.context)
        for_caller(result, partial(resume, config=self._config))
        outer, log = current_context(), self._journal.run.log
        if outer is not None and (call := outer.call) is not None:  # we are inside another's tool
            if log.has_unknown:
                call.status_if_failed = "unknown"
            elif call.status_if_failed == "failed" and any(c.is_finished_effect for c in log.calls):
                call.status_if_failed = "partial"
        return result

    async def _finish(self) -> RunFinished:
        await self._let_go()
        result = self._result()
        if self._request.clears_error:
            result.setdefault("error", None)
        if self._start and self._start.has_output_key:
            result["output"] = as_message(result, self._options.safeguards.screen_error)
        if self._reply is not None:
            result["messages"] = [self._reply.message(result, self._options.safeguards)]
            if self._options.agent.response_format is not None:
                result["structured_response"] = result.structured_response
        span, self._span = self._span, None
        if span is not None and result.error is not None:
            await span.fail(self._mode, RunError(result.error))
        elif span is not None:
            await span.end(self._mode, result)
        return RunFinished(run_id=result.run_id, at=result.duration, result=result)

    async def _stop(self, error: BaseException) -> None:
        """The run was interrupted. The error carries what had finished."""
        span, self._span = self._span, None
        try:
            with contextlib.suppress(Exception):  # the first error is the one to report
                await self._let_go()
            if self._journal is not None:
                _attach(self._result(), error)
        finally:
            if self._view is not None:
                self._view.close()
        if span is not None:
            await span.fail(self._mode, error)


def _within(limits: Limits, config: RunnableConfig | None) -> Limits:
    """The limits, with the config's `max_concurrency` if that is lower."""
    most = ensure_config(config).get("max_concurrency") or limits.max_concurrency
    return replace(limits, max_concurrency=most) if most < limits.max_concurrency else limits


def _attach(result: RunResult, error: BaseException) -> None:
    with contextlib.suppress(AttributeError):
        error.result = result  # type: ignore[attr-defined]
    error.add_note(f"This error's .result has run {result.run_id!r} so far; resume() goes on.")
