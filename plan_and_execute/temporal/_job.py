"""One job of a run whose machine is somewhere else."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from typing import Any

from langchain_core.runnables import RunnableConfig
from temporalio import activity
from temporalio.common import RawValue

from plan_and_execute._agent.job_attempt import JobAttempt
from plan_and_execute._agent.options import AgentOptions
from plan_and_execute._core.errors import RunError
from plan_and_execute._core.step import Step
from plan_and_execute._engine.jobs import Ahead, Failure, Job, Outcome, StepJob
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.context import SharedRunData
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._runtime.storage import codec
from plan_and_execute._runtime.storage.records import from_record
from plan_and_execute._runtime.storage.storable import failed, storable_outcome
from plan_and_execute._runtime.storage.user_state import StateChanges, decoded
from plan_and_execute._runtime.tracing import Span
from plan_and_execute.events import Event
from plan_and_execute.temporal._dispatch import LOST
from plan_and_execute.temporal._journal import ActivityJournal
from plan_and_execute.temporal._payloads import error_record, pack, too_large
from plan_and_execute.temporal._queries import Handle, read


class RemoteJob:
    """Does a job on this worker, and makes the reply that the workflow reads."""

    def __init__(self, agent: Any, handle: Handle, *, is_watched: bool) -> None:
        self._agent, self._handle, self._is_watched = agent, handle, is_watched
        self._remote = _RemoteRunData(handle)
        self._events: list[Event] = []
        self._journal: ActivityJournal | None = None

    async def carry_out(self, settings: Any, job_input: dict[str, Any]) -> RawValue:
        """The reply: the job's records, outcome, events and changes to `state`; or an error."""
        try:
            job: Job = from_record(job_input["job"])
            options = AgentOptions.of(self._agent)
            run = self._shared_data(options, settings, job_input)
            _check_fit(options, run.settings, job)
            changes = StateChanges(run.state)
            if isinstance(job, StepJob):
                self._journal = ActivityJournal(self._handle, run.settings, job, job_input, changes)
            outcome = await self._attempt(options, run, job)
            if self._journal is not None and self._journal.is_lost:
                outcome = failed(outcome, LOST)
            return await self._reply(outcome, changes.since_last())
        except Exception as error:
            reply = {"error": error_record(error)}
            whole = pack(reply | self._unsent())
            return pack(reply) if too_large(whole) else whole
        finally:
            self._remote.close()

    def _shared_data(
        self, options: AgentOptions, settings: Any, job_input: dict[str, Any]
    ) -> SharedRunData:
        return SharedRunData(
            from_record(settings),
            tools=options.toolbox.tools if options.toolbox else (),
            plan=lambda: from_record(self._remote.record("plan")),
            outputs=_RemoteOutputs(self._remote),
            state=decoded(job_input["state"]),
            spend=from_record(job_input["spend"]),
            response_format=self._agent.response_format,
            is_watched=self._is_watched,
        )

    async def _attempt(self, options: AgentOptions, run: SharedRunData, job: Job) -> Outcome:
        config: RunnableConfig = {"metadata": {"run_id": run.settings.run_id}}
        traced = {"input": run.settings.task}
        span = await Span.root(Mode.BLOCKING, config, self._agent.get_name(), traced)
        attempt = JobAttempt(options, run, span, job, self._journal or JobJournal(), self._post)

        def work() -> Outcome:
            try:
                return run_blocking(attempt.run(Mode.BLOCKING))
            except asyncio.CancelledError:  # a tool's own
                return attempt.abandon("The call was cancelled.")
            except (KeyboardInterrupt, SystemExit) as error:  # asyncio would let it end the worker
                raise RunError(f"{job.key} raised {error!r}.") from None
            finally:
                run_blocking(span.end(Mode.BLOCKING, {}))

        working = asyncio.wrap_future(threads.submit(work))
        try:
            while not working.done() and (left := attempt.seconds_left()) != 0:
                await asyncio.wait([working], timeout=left)
            return working.result() if working.done() else attempt.abandon()
        except asyncio.CancelledError:
            outcome, why = attempt.abandon("The run was stopped."), activity.cancellation_details()
            if why is not None and why.cancel_requested:
                return outcome
            return replace(outcome, failure=Failure("Its worker was shut down.", "lost"))
        finally:
            working.cancel()
            if self._journal is not None:
                self._journal.close()

    def _post(self, message: Event | Step) -> None:
        if not isinstance(message, Step):  # a draft is of no use once the plan is whole
            self._events.append(message)

    def _unsent(self) -> dict[str, Any]:
        return {} if self._journal is None else self._journal.unsent()

    async def _reply(self, outcome: Outcome, changes: dict[str, Any]) -> RawValue:
        """As much as fits in a payload. Records then go by signal, and events not at all."""
        reply = {"outcome": storable_outcome(outcome)[1], **changes}
        while too_large(pack(reply)) and (shorter := _with_shorter_list(outcome)):
            outcome, reply["outcome"] = storable_outcome(shorter)
        events = {"events": codec.encode(self._events[:])}
        if not too_large(whole := pack(reply | self._unsent() | events)):
            return whole
        if self._journal is not None:
            try:
                await self._journal.send()
            except FailureError as error:
                return pack({"outcome": storable_outcome(failed(outcome, error.failure))[1]})
        for fallback in (pack(reply | events), bare := pack(reply)):
            if not too_large(fallback):
                return fallback
        what = "result, with its changes to state," if changes else "result"
        failure = Failure(f"It ran, but its {what} is {too_large(bare)}", "final")
        return pack({"outcome": storable_outcome(failed(outcome, failure))[1]})


def _with_shorter_list(outcome: Outcome) -> Outcome | None:
    """The pause with half of the calls that it foresees. A later one lists the rest."""
    if (request := outcome.request) is None or request.ahead is None or not request.ahead.calls:
        return None
    half = request.ahead.calls[: len(request.ahead.calls) // 2]
    return replace(outcome, request=replace(request, ahead=Ahead(half)))


def _check_fit(options: AgentOptions, began: RunSettings, job: Job) -> None:
    """A deploy may have changed the agent. Only a change that bears on this job is refused."""
    steps = [job.step] if isinstance(job, StepJob) else []
    usable = {name for step in steps for name in began.usable_by(step)}
    confirm = tuple(name for name in options.confirm if name in usable)
    replace(options, confirm=confirm).check_can_resume(began, ())


class _RemoteRunData:
    """The options of `current_run()` that grow with the run, read only if the job asks for them."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self._loop = handle, asyncio.get_running_loop()
        self._reads: dict[str, Future[Any]] = {}

    def record(self, topic: str) -> Any:
        """Blocks, so it is for the job's own threads."""
        if topic not in self._reads:
            reading = read(self._handle, topic)
            self._reads[topic] = asyncio.run_coroutine_threadsafe(reading, self._loop)
        return self._reads[topic].result()

    def close(self) -> None:
        for reading in list(self._reads.values()):
            reading.cancel()


class _RemoteOutputs(Mapping[int, Any]):
    """`current_run().outputs`, fetched when it is first looked at."""

    def __init__(self, remote: _RemoteRunData) -> None:
        self._outputs: Callable[[], dict[int, Any]] = cache(
            lambda: from_record(remote.record("outputs"))
        )

    def __getitem__(self, step_id: int) -> Any:
        return self._outputs()[step_id]

    def __iter__(self) -> Iterator[int]:
        return iter(self._outputs())

    def __len__(self) -> int:
        return len(self._outputs())
