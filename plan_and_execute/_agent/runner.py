"""One call of `run`, `events` or `resume`: it takes hold of the run, moves it on, and lets go."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from plan_and_execute._agent.executor import check_enforceable
from plan_and_execute._agent.job_attempt import Worker
from plan_and_execute._agent.options import AgentOptions, Runs
from plan_and_execute._core.errors import ConfigurationError, PlanError
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.result import RunResult
from plan_and_execute._engine.inputs import RunSettings
from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.revisions import checked
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.context import SharedRunData
from plan_and_execute._runtime.drivers import AsyncioDriver, ThreadDriver
from plan_and_execute._runtime.loop import Ledger, Letter, RunLoop
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._runtime.progress.view import View, open_view
from plan_and_execute._runtime.storage.memory import MemoryRuns
from plan_and_execute._runtime.tracing import Span
from plan_and_execute.events import Event, RunFinished, RunStarted


@dataclass(frozen=True)
class StartRequest:
    task: str
    plan: Plan | None = None
    inputs: Mapping[str, Any] | None = None
    history: Sequence[Any] | None = None
    run_id: str | None = None
    plan_only: bool = False
    as_message: bool = False
    """The caller passed messages, and so wants one back."""

    def settings(self, parts: AgentOptions) -> RunSettings:
        """Raises if the run cannot work, before any of it does."""
        self._check_types()
        settings = parts.settings(
            run_id=uuid.uuid4().hex[:16] if self.run_id is None else self.run_id,
            task=self.task,
            inputs=dict(self.inputs or {}),
            history=tuple(convert_to_messages(self.history or ())),
            plan_only=self.plan_only,
        )
        if self.plan is None:
            return settings
        check_enforceable(self.plan, settings.can_scope_tools)
        return replace(settings, plan=checked(self.plan, settings))

    def _check_types(self) -> None:
        if not isinstance(self.task, str):
            raise ConfigurationError(
                f"The task must be a string, not a {type(self.task).__name__}."
            )
        if not self.task.strip() and self.plan is None:
            raise ConfigurationError("The task is empty. Say what is to be done.")
        if not isinstance(self.plan, Plan | None):
            raise ConfigurationError(
                "plan must be a Plan. Use Plan.load(path) or parse_plan(text)."
            )
        if not isinstance(self.inputs, Mapping | None):
            raise ConfigurationError("inputs must be a dict of names and values.")
        if isinstance(self.history, str | Mapping):
            raise ConfigurationError("history must be a list of messages.")
        if not isinstance(self.run_id, str | None) or self.run_id == "":
            raise ConfigurationError(f"run_id must be a non-empty string, not {self.run_id!r}.")


@dataclass(frozen=True)
class ResumeRequest:
    run_id: str
    decision: Any = None
    pause_id: str | None = None


class Runner:
    def __init__(
        self,
        mode: Mode,
        parts: AgentOptions,
        runs: Runs,
        request: StartRequest | ResumeRequest,
        config: RunnableConfig | None,
        view: View | None = None,
    ) -> None:
        self._mode, self._parts, self._request, self._config = mode, parts, request, config
        is_plan_only = isinstance(request, StartRequest) and request.plan_only
        self._runs = MemoryRuns() if is_plan_only else runs
        self._view = view
        self._machine: Machine | None = None
        self._session: RunLoop | None = None
        self._span: Span | None = None

    async def result(self) -> RunResult:
        event = await self._next(is_watched=False)
        while not isinstance(event, RunFinished):
            event = await self._next(is_watched=False)
        return event.result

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
        except GeneratorExit as leaving:
            run_blocking(self._stop(leaving))
            raise

    async def aevents(self) -> AsyncIterator[Event]:
        event = None
        try:
            while not isinstance(event, RunFinished):
                yield (event := await self._next(is_watched=True))
        except BaseException as leaving:
            await self._stop(leaving)
            raise

    async def _next(self, *, is_watched: bool) -> Event:
        try:
            if self._session is None:
                event = await self._open(is_watched)
            else:
                event = await self._session.next_event() or await self._finish()
            if self._view is not None:
                self._view.show(event)
                if isinstance(event, RunFinished):
                    self._view.close()
        except BaseException as error:
            await self._stop(error)
            raise
        return event

    async def _open(self, is_watched: bool) -> Event:
        parts, agent = self._parts, self._parts.agent
        ledger, decision = await self._take_hold()
        machine = self._machine = ledger.machine
        settings = machine.settings
        try:
            if self._view is None and agent.verbose:
                self._view = open_view()
            traced = {"input": settings.task}
            span = self._span = await Span.root(self._mode, self._config, agent.get_name(), traced)
            if isinstance(self._request, StartRequest) and self._request.as_message:
                span = span.tagged(TAG_NOSTREAM)  # a chat shows our reply, not our workings
        except BaseException:
            ledger.release()
            raise
        run = SharedRunData(
            settings,
            tools=parts.toolbox.tools if parts.toolbox else (),
            plan=machine.plan,
            outputs=machine.board.outputs,
            state=machine.state,
            spend=machine.total_spend,
            response_format=agent.response_format,
            is_watched=is_watched or self._view is not None,
        )
        worker = Worker(parts.planner, parts.executor, parts.summarizer, run, span)
        driver = AsyncioDriver[Letter]() if self._mode is Mode.ASYNC else ThreadDriver[Letter]()
        plan = machine.plan() if isinstance(self._request, ResumeRequest) else None
        started = RunStarted(run_id=settings.run_id, at=machine.now, task=settings.task, plan=plan)
        self._session = RunLoop(ledger, worker, driver, agent.on_pause, parts.checked_decision)
        self._session.open(decision)
        return started

    async def _take_hold(self) -> tuple[Ledger, Any]:
        request, runs = self._request, self._runs
        if isinstance(request, StartRequest):
            settings = request.settings(self._parts)
            may_wait = settings.approve or settings.plan_only or not isinstance(runs, MemoryRuns)
            settings = replace(settings, start_early=not (may_wait or settings.custom_executor))
            is_named = request.run_id is not None
            return await self._hold(lambda: runs.create(settings, is_named=is_named)), None
        ledger = await self._hold(lambda: runs.claim(request.run_id))
        try:
            return ledger, self._checked_decision(ledger.machine, request)
        except BaseException:
            ledger.release()
            raise

    async def _hold(self, take: Callable[[], Ledger]) -> Ledger:
        if not self._would_block_loop:
            return take()
        taken = threads.submit(take)
        try:
            return await asyncio.wrap_future(taken)
        except asyncio.CancelledError:  # or the run would count as alive until the process ends
            taken.add_done_callback(_release)
            raise

    @property
    def _would_block_loop(self) -> bool:
        return self._mode is Mode.ASYNC and not isinstance(self._runs, MemoryRuns)

    def _checked_decision(self, machine: Machine, resume: ResumeRequest) -> Any:
        if not machine.is_finished:
            steps = [state.step for state in machine.board.having("pending", "running")]
            self._parts.check_can_resume(machine.settings, steps)
        if resume.decision is None or (machine.is_finished and resume.pause_id is None):
            return None
        return self._parts.checked_decision(machine, resume.decision, resume.pause_id)

    async def _finish(self) -> RunFinished:
        assert self._machine and self._session and self._span
        session, self._session = self._session, None
        await (Mode.ASYNC if self._would_block_loop else Mode.BLOCKING).call(session.close, None)
        result = self._machine.result()
        if isinstance(self._request, StartRequest) and self._request.as_message:
            result["messages"] = [AIMessage(result_as_message(result))]
        span, self._span = self._span, None
        await span.end(self._mode, result)
        return RunFinished(run_id=result.run_id, at=result.duration, result=result)

    async def _stop(self, error: BaseException) -> None:
        """The run was interrupted. The error carries what had finished."""
        session, span, self._session, self._span = self._session, self._span, None, None
        try:
            if session is not None and self._machine is not None:
                with contextlib.suppress(Exception):  # the first error is the one to report
                    session.close()
                _attach(self._machine.result(), error)
        finally:
            if self._view is not None:
                self._view.close()
        if span is not None:
            await span.fail(self._mode, error)


def _release(taken: Future[Ledger]) -> None:
    if taken.exception() is None:
        taken.result().release()


def _attach(result: RunResult, error: BaseException) -> None:
    with contextlib.suppress(AttributeError):
        error.result = result  # type: ignore[attr-defined]
    error.add_note(f"This error's .result has run {result.run_id!r} so far; resume() goes on.")


def result_as_message(result: RunResult) -> str:
    """A result as one message, in which a failure or a pause cannot pass for an answer."""
    if result.pause is not None:
        return f"Run {result.run_id} is paused: {result.pause.message}"
    if result.error is not None:
        return f"The task was not completed. {result.error}\n\n{result.final_answer}".rstrip()
    return result.final_answer
