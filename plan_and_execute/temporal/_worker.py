"""`TemporalWorker`: serves one agent on a task queue."""

import asyncio
import contextlib
import signal
import threading
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from temporalio.client import Client
from temporalio.worker import Worker

from plan_and_execute._plan.errors import ConfigurationError, RunError
from plan_and_execute._plan.values.redaction import redact
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute.temporal._server import TemporalServer, on_loop

if TYPE_CHECKING:
    from plan_and_execute._agent.agent import PlanAndExecuteAgent

_HANDOVER = timedelta(seconds=5)
"""How long a run's next move waits for the worker that has it in memory, before any may take it."""


class TemporalWorker:
    """Serves an agent: `run()` until a signal comes, or in the background inside a `with`.

    Every worker on a task queue must serve the same agent. Its `store` and `verbose` are not used.

    Args:
        agent: The agent.
        address: `HOST:PORT`, or a connected `temporalio.client.Client`. By default, as for TLS
            and the API key, what the `TEMPORAL_*` variables or `temporal.toml` say.
        namespace: By default `TEMPORAL_NAMESPACE`, else `"default"`.
        task_queue: By default `TEMPORAL_TASK_QUEUE`, else `"plan-and-execute"`.
        max_jobs: Steps, items, plans and summaries that this worker does at once, of all runs.
        grace: Seconds that jobs get to finish when the worker stops. Then they count as lost.
        plain_inputs: Serve tools that take injected inputs although the client has no payload
            codec. What a client sends for them is then in the run's history as plain text.
    """

    def __init__(
        self,
        agent: "PlanAndExecuteAgent",
        address: str | Client | None = None,
        *,
        namespace: str | None = None,
        task_queue: str | None = None,
        max_jobs: int = 100,
        grace: float = 25,
        plain_inputs: bool = False,
    ) -> None:
        # Here and below: a program that only uses the client never loads LangChain's agents.
        from plan_and_execute._agent.agent import PlanAndExecuteAgent

        if not isinstance(agent, PlanAndExecuteAgent):
            raise ConfigurationError(
                f"A worker serves a PlanAndExecuteAgent, not a {type(agent).__name__}."
            )
        if type(max_jobs) is not int or max_jobs < 1:
            raise ConfigurationError(f"max_jobs must be a whole number above 0, not {max_jobs!r}.")
        if not isinstance(grace, int | float) or not 0 <= grace < 10**9:
            raise ConfigurationError(f"grace must be a number of seconds, not {grace!r}.")
        self._agent, self._max_jobs, self._grace = agent, max_jobs, grace
        self._plain_inputs = plain_inputs
        self._server = TemporalServer(address, namespace, task_queue)
        self._serving: tuple[Worker, asyncio.Task[None]] | None = None

    def __str__(self) -> str:
        server = self._server
        return f"task queue {server.task_queue!r} in {server.namespace!r} at {server.address}"

    def run(self) -> None:
        """Serve until Ctrl-C or SIGTERM, then stop gracefully. A second Ctrl-C stops at once.

        Raises:
            RunError: The server cannot be reached.
        """
        with contextlib.nullcontext() if self._serving else self:
            self._wait()

    def __enter__(self) -> Self:
        run_blocking(on_loop(Mode.BLOCKING, self._start()))
        return self

    def __exit__(self, *error: object) -> None:
        run_blocking(on_loop(Mode.BLOCKING, self._stop()))

    def _wait(self) -> None:
        assert self._serving is not None
        is_main = threading.current_thread() is threading.main_thread()
        before = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
        try:
            run_blocking(on_loop(Mode.BLOCKING, asyncio.wait([self._serving[1]])))
        except KeyboardInterrupt:
            pass
        finally:
            if before is not None:
                signal.signal(signal.SIGTERM, before)

    async def _start(self) -> None:
        if self._serving is not None:
            raise ConfigurationError("This worker is already serving. Make another.")
        worker = self._build(await self._server.client())
        serving = asyncio.create_task(worker.run())
        self._serving = worker, serving
        while not worker.is_running and not serving.done():  # it first checks the namespace
            await asyncio.wait([serving], timeout=0.01)
        if serving.done():
            await self._stop()

    def _build(self, client: Client) -> Worker:
        from plan_and_execute._agent.options import AgentOptions
        from plan_and_execute.temporal._activities import HEARTBEAT_SECONDS, Activities
        from plan_and_execute.temporal._workflow import RunWorkflow

        # Only a worker knows which inputs are injected, and by a run's start they have been sent.
        injected = AgentOptions.of(self._agent).injected
        if injected and not (self._plain_inputs or client.data_converter.payload_codec):
            raise ConfigurationError(
                f"A tool takes the injected input {min(injected)!r}, and Temporal would keep it as "
                "plain text. Give workers and clients a temporalio Client with a payload codec "
                "that encrypts. If clients send no secret in inputs, pass plain_inputs=True, or "
                "--plain-inputs."
            )
        activities = Activities(self._agent)
        return Worker(
            client,
            task_queue=self._server.task_queue,
            workflows=[RunWorkflow],
            activities=[activities.open, activities.job, activities.ask, activities.copy],
            max_concurrent_activities=self._max_jobs,
            graceful_shutdown_timeout=timedelta(seconds=self._grace),
            max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
            sticky_queue_schedule_to_start_timeout=_HANDOVER,
        )

    async def _stop(self) -> None:
        assert self._serving is not None
        (worker, serving), self._serving = self._serving, None
        if not serving.done():
            await worker.shutdown()
        try:
            await serving
        except RuntimeError as error:
            raise RunError(f"The worker cannot go on: {redact(str(error))}") from None
