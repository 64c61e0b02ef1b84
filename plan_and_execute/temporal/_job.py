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

from plan_and_execute._agent.job_attempt import Worker
from plan_and_execute._agent.options import AgentOptions
from plan_and_execute._core.errors import RunError
from plan_and_execute._core.step import Step
from plan_and_execute._engine.inputs import JobFinished, RunSettings
from plan_and_execute._engine.jobs import Failure, Job, Outcome, StepJob
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.context import SharedRunData
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._runtime.storage import codec
from plan_and_execute._runtime.storage.records import from_record
from plan_and_execute._runtime.storage.runs import StateChanges, storable
from plan_and_execute._runtime.tracing import Span
from plan_and_execute.events import Event
from plan_and_execute.temporal._payloads import error_record, pack, too_large
from plan_and_execute.temporal._queries import Handle, read


class RemoteJob:
    def __init__(self, agent: Any, handle: Handle, *, is_watched: bool) -> None:
        self._agent, self._is_watched = agent, is_watched
        self._far = _RemoteRunData(handle)
        self._events: list[Event] = []

    async def carry_out(self, settings: Any, order: dict[str, Any]) -> RawValue:
        """The reply: the job's outcome, its events and its changes to `state`; or an error."""
        try:
            job: Job = from_record(order["job"])
            parts = AgentOptions.of(self._agent)
            run = self._run(parts, settings, order)
            _check_fit(parts, run.settings, job)
            changes = StateChanges(run.state)
            outcome = await self._attempt(parts, run, job)
            return self._reply(job, outcome, changes.since_last())
        except Exception as error:
            return pack({"error": error_record(error)})
        finally:
            self._far.close()

    def _run(self, parts: AgentOptions, settings: Any, order: dict[str, Any]) -> SharedRunData:
        return SharedRunData(
            from_record(settings),
            tools=parts.toolbox.tools if parts.toolbox else (),
            plan=lambda: from_record(self._far.record("plan")),
            outputs=_RemoteOutputs(self._far),
            state={name: codec.decode(data) for name, data in order["state"].items()},
            spend=from_record(order["spend"]),
            response_format=self._agent.response_format,
            is_watched=self._is_watched,
        )

    async def _attempt(self, parts: AgentOptions, run: SharedRunData, job: Job) -> Outcome:
        config: RunnableConfig = {"metadata": {"run_id": run.settings.run_id}}
        traced = {"input": run.settings.task}
        span = await Span.root(Mode.BLOCKING, config, self._agent.get_name(), traced)
        worker = Worker(parts.planner, parts.executor, parts.summarizer, run, span)
        attempt = worker.attempt(job, self._post)

        def work() -> Outcome:
            try:
                return run_blocking(attempt.run(Mode.BLOCKING))
            except asyncio.CancelledError:  # a tool's own
                return attempt.cut_off("The call was cancelled.")
            except (KeyboardInterrupt, SystemExit) as error:  # asyncio would let it end the worker
                raise RunError(f"{job.key} raised {error!r}.") from None
            finally:
                run_blocking(span.end(Mode.BLOCKING, {}))

        try:
            async with asyncio.timeout(job.timeout) as limit:
                return await asyncio.wrap_future(threads.submit(work))
        except TimeoutError:
            if not limit.expired():
                raise
            return attempt.cut_off(job.timeout_message)
        except asyncio.CancelledError:
            outcome, why = attempt.cut_off("The run was stopped."), activity.cancellation_details()
            if why is not None and why.cancel_requested:
                return outcome
            return replace(outcome, failure=Failure("Its worker was shut down.", "lost"))

    def _post(self, message: Event | Step) -> None:
        if not isinstance(message, Step):  # a draft is of no use once the plan is whole
            self._events.append(message)

    def _reply(self, job: Job, outcome: Outcome, changes: dict[str, Any]) -> RawValue:
        reply = {"outcome": _record(job, outcome), **changes}
        whole = pack(reply | {"events": codec.encode(self._events[:])})
        if not too_large(whole):
            return whole
        if not (complaint := too_large(bare := pack(reply))):
            return bare
        what = "result, with its changes to state," if changes["state"] else "result"
        failure = Failure(f"It ran, but its {what} is {complaint}", "final")
        kept = Outcome(failure=failure, spend=outcome.spend, tools_used=outcome.tools_used)
        return pack({"outcome": _record(job, kept)})


def _check_fit(parts: AgentOptions, began: RunSettings, job: Job) -> None:
    """A deploy may have changed the agent. Only a change that bears on this job is refused."""
    steps = [job.step] if isinstance(job, StepJob) else []
    usable = {name for step in steps for name in began.usable_by(step)}
    confirm = tuple(name for name in parts.confirm if name in usable)
    replace(parts, confirm=confirm).check_can_resume(began, ())


def _record(job: Job, outcome: Outcome) -> Any:
    _, record = storable(JobFinished(0, job.key, outcome))
    return record["outcome"]


class _RemoteRunData:
    """The parts of `current_run()` that grow with the run, read only if the job asks for them."""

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
    def __init__(self, far: _RemoteRunData) -> None:
        self._outputs: Callable[[], dict[int, Any]] = cache(
            lambda: from_record(far.record("outputs"))
        )

    def __getitem__(self, step_id: int) -> Any:
        return self._outputs()[step_id]

    def __iter__(self) -> Iterator[int]:
        return iter(self._outputs())

    def __len__(self) -> int:
        return len(self._outputs())
