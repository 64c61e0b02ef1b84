"""`TemporalClient`: runs tasks on the workers. It needs no model, tools or agent of its own."""

import logging
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Never, TypeAlias

from temporalio.client import Client
from temporalio.common import RawValue

from plan_and_execute._plan.errors import ConfigurationError, RunError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result import RunResult
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._store.codec import UnstorableError
from plan_and_execute._store.records import to_record
from plan_and_execute.events import Event, RunFinished, RunStarted
from plan_and_execute.temporal._payloads import fitting, pack
from plan_and_execute.temporal._remote import RemoteRun, WorkerMonitor
from plan_and_execute.temporal._server import TemporalServer, on_loop

OnEvent: TypeAlias = Callable[[Event], object] | None

logger = logging.getLogger("plan_and_execute")


class TemporalClient:
    """Starts, follows and steers runs. One client serves many threads and event loops.

    A run belongs to the server: if the caller leaves, it goes on, and `resume` joins it again.

    Args:
        address: `HOST:PORT`, or a connected `temporalio.client.Client`. By default, as for TLS
            and the API key, what the `TEMPORAL_*` variables or `temporal.toml` say.
        namespace: By default `TEMPORAL_NAMESPACE`, else `"default"`.
        task_queue: By default `TEMPORAL_TASK_QUEUE`, else `"plan-and-execute"`.
        notify: Is told, on any thread, when no worker is there, or when a run is left going.
            By default these are logged as warnings.
    """

    def __init__(
        self,
        address: str | Client | None = None,
        *,
        namespace: str | None = None,
        task_queue: str | None = None,
        notify: Callable[[str], object] | None = None,
    ) -> None:
        self._server = TemporalServer(address, namespace, task_queue)
        self._notify = notify or logger.warning
        self._monitor = WorkerMonitor(self._server, self._notify)

    def run(
        self,
        input_str: str,
        *,
        plan: Plan | None = None,
        inputs: Mapping[str, Any] | None = None,
        history: Sequence[Any] | None = None,
        run_id: str | None = None,
        on_event: OnEvent = None,
        **unsupported: Never,
    ) -> RunResult:
        """As `agent.run`: returns when the run ends or pauses. `on_event` gets its events.

        Raises:
            RunError: The server cannot be reached, or `run_id` has been used.
            Exception: What `agent.run` would raise, as the nearest class of ours or LangChain's.
        """
        request = _request(input_str, plan, inputs, history, run_id, unsupported)
        return run_blocking(self._run(Mode.BLOCKING, request, on_event))

    async def arun(
        self,
        input_str: str,
        *,
        plan: Plan | None = None,
        inputs: Mapping[str, Any] | None = None,
        history: Sequence[Any] | None = None,
        run_id: str | None = None,
        on_event: OnEvent = None,
        **unsupported: Never,
    ) -> RunResult:
        """The async twin of `run`."""
        request = _request(input_str, plan, inputs, history, run_id, unsupported)
        return await self._run(Mode.ASYNC, request, on_event)

    def start(
        self,
        input_str: str,
        *,
        plan: Plan | None = None,
        inputs: Mapping[str, Any] | None = None,
        history: Sequence[Any] | None = None,
        run_id: str | None = None,
        **unsupported: Never,
    ) -> str:
        """Begin a run without waiting for it, and return its id."""
        request = _request(input_str, plan, inputs, history, run_id, unsupported)
        return run_blocking(self._start(Mode.BLOCKING, request, None)).run_id

    async def astart(
        self,
        input_str: str,
        *,
        plan: Plan | None = None,
        inputs: Mapping[str, Any] | None = None,
        history: Sequence[Any] | None = None,
        run_id: str | None = None,
        **unsupported: Never,
    ) -> str:
        """The async twin of `start`."""
        request = _request(input_str, plan, inputs, history, run_id, unsupported)
        return (await self._start(Mode.ASYNC, request, None)).run_id

    def resume(
        self,
        run_id: str,
        decision: Any = None,
        *,
        pause_id: str | None = None,
        on_event: OnEvent = None,
    ) -> RunResult:
        """As `agent.resume`: send the decision, if any, and wait for the run to end or pause."""
        return run_blocking(self._resume(Mode.BLOCKING, run_id, decision, pause_id, on_event))

    async def aresume(
        self,
        run_id: str,
        decision: Any = None,
        *,
        pause_id: str | None = None,
        on_event: OnEvent = None,
    ) -> RunResult:
        """The async twin of `resume`."""
        return await self._resume(Mode.ASYNC, run_id, decision, pause_id, on_event)

    def retry(self, run_id: str, *, on_event: OnEvent = None) -> RunResult:
        """As `agent.retry`. Raises `RunError` for a run that was cancelled or terminated."""
        return run_blocking(self._retry(Mode.BLOCKING, run_id, on_event))

    async def aretry(self, run_id: str, *, on_event: OnEvent = None) -> RunResult:
        """The async twin of `retry`."""
        return await self._retry(Mode.ASYNC, run_id, on_event)

    def get_run(self, run_id: str) -> RunResult:
        """The run as it stands. One that is still going has an `error` that says so."""
        return run_blocking(on_loop(Mode.BLOCKING, self._remote(run_id).result()))

    async def aget_run(self, run_id: str) -> RunResult:
        """The async twin of `get_run`."""
        return await on_loop(Mode.ASYNC, self._remote(run_id).result())

    def cancel(self, run_id: str) -> RunResult:
        """End a run for good, and return what it had finished. One that has ended is left be."""
        return run_blocking(on_loop(Mode.BLOCKING, self._remote(run_id).cancel()))

    async def acancel(self, run_id: str) -> RunResult:
        """The async twin of `cancel`."""
        return await on_loop(Mode.ASYNC, self._remote(run_id).cancel())

    def _remote(self, run_id: str, on_event: OnEvent = None) -> RemoteRun:
        return RemoteRun(self._server, self._monitor, run_id, is_watched=on_event is not None)

    async def _start(self, mode: Mode, request: dict[str, Any], on_event: OnEvent) -> RemoteRun:
        remote = self._remote(request["run_id"], on_event)
        subject = "The task, with its inputs, history and plan,"
        start = _message(subject, **request, is_watched=on_event is not None)
        await on_loop(mode, remote.start(start))
        return remote

    async def _run(self, mode: Mode, request: dict[str, Any], on_event: OnEvent) -> RunResult:
        remote = await self._start(mode, request, on_event)
        started = RunStarted(run_id=remote.run_id, at=0, task=str(request["task"]))
        return await self._follow(mode, remote, started, on_event)

    async def _resume(
        self, mode: Mode, run_id: str, decision: Any, pause_id: str | None, on_event: OnEvent
    ) -> RunResult:
        remote, is_watched = self._remote(run_id, on_event), on_event is not None
        sent = _message("The decision", decision=decision, pause_id=pause_id, is_watched=is_watched)
        started = await on_loop(mode, remote.rejoin(None if decision is None else sent, pause_id))
        return await self._follow(mode, remote, started, on_event)

    async def _retry(self, mode: Mode, run_id: str, on_event: OnEvent) -> RunResult:
        remote = self._remote(run_id, on_event)
        return await self._follow(mode, remote, await on_loop(mode, remote.retry()), on_event)

    async def _follow(
        self, mode: Mode, remote: RemoteRun, first: Event | None, on_event: OnEvent
    ) -> RunResult:
        """Events are handed over here, so that they reach the caller's own thread."""
        show = on_event or (lambda event: None)
        end: RunResult | Exception | None = None
        try:
            if first is not None:
                show(first)
            while end is None:
                events, end = await on_loop(mode, remote.news())
                for event in events:
                    show(event)
        except (KeyboardInterrupt, RunError):
            self._notify(f"Run {remote.run_id} stays on Temporal. Resume it to join it again.")
            raise
        if isinstance(end, Exception):
            raise end
        show(RunFinished(run_id=end.run_id, at=end.duration, result=end))
        return end


def _request(
    task: str, plan: Any, inputs: Any, history: Any, run_id: str | None, others: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields of a `StartRequest`, which the worker checks."""
    for name in others:
        if name not in ("after", "thread_id", "reuse", "tools", "context"):
            raise TypeError(f"TemporalClient got an unexpected keyword argument {name!r}.")
        raise ConfigurationError(
            f"{name}= is not available on Temporal. Pass history= and inputs=, or use an agent "
            "with a store."
        )
    inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    run_id = uuid.uuid4().hex[:16] if run_id is None else run_id
    return {"task": task, "plan": plan, "inputs": inputs, "history": history, "run_id": run_id}


def _message(subject: str, **fields: Any) -> RawValue:
    try:
        records = {name: to_record(value) for name, value in fields.items()}
    except UnstorableError as error:
        raise RunError(f"{subject} cannot be sent to Temporal. {error}") from None
    return fitting(pack(records), f"{subject} is")
