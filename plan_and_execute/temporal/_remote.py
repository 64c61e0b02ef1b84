"""One run on the server, as a client starts it, follows it and decides its pauses."""

import asyncio
import contextlib
import math
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import datetime, timedelta
from typing import Any

from temporalio.api.common.v1 import Payloads, WorkflowType
from temporalio.api.enums.v1 import EventType, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    StartWorkflowExecutionRequest,
)
from temporalio.client import (
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
)
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from plan_and_execute._plan.errors import ConfigurationError, RunError, was_cancelled
from plan_and_execute._plan.result import RunResult
from plan_and_execute._store import codec
from plan_and_execute._store.records import from_record
from plan_and_execute.events import Event, RunStarted
from plan_and_execute.temporal import _payloads
from plan_and_execute.temporal._payloads import Handle, error_from, pack, read, result_from, unpack
from plan_and_execute.temporal._server import TemporalServer

_FIRST_LOOK_SECONDS = 1
_LOOK_SECONDS = 15
_ANSWER_SECONDS = 8
_WORKFLOW_TASK_TIMEOUT = timedelta(seconds=20)
"""Long enough to replay most runs, and short enough to get a run off a dead worker in time."""
_MOVED = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
_MEMO_CHANGED = EventType.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED


class WorkerMonitor:
    """Shared by a client's runs, so that a thousand of them ask, and are told, once."""

    def __init__(self, server: TemporalServer, notify: Callable[[str], object]) -> None:
        self._server, self._notify = server, notify
        self._looked: dict[str, float] = {}
        self._unserved: set[str] = set()

    @contextlib.contextmanager
    def watching(self, handle: Handle, task_queue: Callable[[], str]) -> Iterator[None]:
        watch = asyncio.create_task(self._watch(handle, task_queue))
        try:
            yield
        finally:
            watch.cancel()

    async def _watch(self, handle: Handle, task_queue: Callable[[], str]) -> None:
        await asyncio.sleep(_FIRST_LOOK_SECONDS)
        while True:
            name = task_queue()
            if time.monotonic() - self._looked.get(name, -math.inf) >= _LOOK_SECONDS:
                self._looked[name] = time.monotonic()
                with contextlib.suppress(RPCError, RunError):  # the wait itself reports these
                    await self._look(handle, name)
            await asyncio.sleep(_FIRST_LOOK_SECONDS)

    async def _look(self, handle: Handle, name: str) -> None:
        # The server goes on listing a worker for minutes after it has gone.
        if await self._lists_workers(name) and await _answers(handle):
            self._unserved.discard(name)
        elif name not in self._unserved:
            self._unserved.add(name)
            self._notify(
                f"No worker is serving the task queue {name!r}; waiting for one. Start it with: "
                f"plan-and-execute worker MODULE:AGENT --temporal {self._server.address} "
                f"--namespace {self._server.namespace} --task-queue {name}\n"
                "If workers are running, see their logs: after a deploy they may be unable to "
                "replay this run, which then waits for a rollback."
            )

    async def _lists_workers(self, name: str) -> bool:
        request = DescribeTaskQueueRequest(
            namespace=self._server.namespace,
            task_queue=TaskQueue(name=name),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        client = await self._server.client()
        return bool((await client.workflow_service.describe_task_queue(request)).pollers)


async def _answers(handle: Handle) -> bool:
    try:
        await asyncio.wait_for(read(handle, "nothing"), _ANSWER_SECONDS)
    except TimeoutError:
        return False
    return True


class RemoteRun:
    """A client's side of one run. Its methods belong on the event loop of `on_loop`."""

    def __init__(
        self, server: TemporalServer, monitor: WorkerMonitor, run_id: str, *, is_watched: bool
    ) -> None:
        if not isinstance(run_id, str) or not run_id or not run_id.isprintable():
            raise ConfigurationError(f"run_id must be a non-empty string, not {run_id!r}.")
        self.run_id = run_id
        self._server, self._monitor, self._is_watched = server, monitor, is_watched
        self._task_queue = server.task_queue
        self._started: datetime | None = None
        self._seen = 0
        self._history: AsyncIterator[Any] | None = None
        self._news_after: int | None = None
        self._returned: dict[str, Any] = {}

    async def start(self, start: RawValue) -> None:
        client = await self._server.client()
        with self._server.errors():
            try:
                await client.start_workflow(
                    _payloads.WORKFLOW,
                    start,
                    id=self.run_id,
                    task_queue=self._task_queue,
                    task_timeout=_WORKFLOW_TASK_TIMEOUT,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )
            except WorkflowAlreadyStartedError:
                raise RunError(
                    f"Run {self.run_id!r} already exists. Resume it, or choose another run_id."
                ) from None

    async def rejoin(self, decision: RawValue | None, pause_id: str | None) -> Event | None:
        """Send the decision, if any. For a watcher, returns the event that opens what follows."""
        async with self._reached() as handle:
            if not (is_open := _is_open(await self._describe(handle))):
                await self._ending(handle)
                if self._returned.get("is_cancelled"):
                    raise was_cancelled(self.run_id)
            started = await self._position(handle, is_open) if self._is_watched else None
            if decision is not None:
                is_taken = is_open and await self._decide(handle, decision)
                if not is_taken and pause_id is not None:
                    raise RunError(f"Run {self.run_id!r} has ended, so {pause_id!r} is stale.")
            return started

    async def retry(self) -> Event | None:
        """Have a run that ended in an error go on. Returns the event that opens what follows."""
        async with self._reached() as latest:
            if _is_open(described := await self._describe(latest)):
                return await self.rejoin(None, None)
            client = await self._server.client()
            ended = client.get_workflow_handle(
                self.run_id, run_id=described.run_id, result_type=RawValue
            )
            result, error = await self._ending(ended)
            if result is not None and result.error is None:
                return await self.rejoin(None, None)
            if result is None:
                raise RunError(f"Run {self.run_id!r} cannot be retried. {error}")
            if why_not := await read(ended, "why no retry"):
                raise RunError(f"Run {self.run_id!r} cannot be retried: {why_not}.")
            await self._start_after(described.run_id)
        self._returned = {}
        return _opening(result)

    async def _start_after(self, execution: str) -> None:
        """Two callers may retry at once. The server starts one workflow for one `request_id`."""
        client = await self._server.client()
        start = pack({"retries": execution, "is_watched": self._is_watched})
        request = StartWorkflowExecutionRequest(  # the SDK's own call takes no `request_id`
            request_id=str(uuid.uuid5(uuid.NAMESPACE_OID, execution)),
            namespace=client.namespace,
            identity=client.identity,
            workflow_id=self.run_id,
            workflow_type=WorkflowType(name=_payloads.WORKFLOW),
            task_queue=TaskQueue(name=self._task_queue),
            input=Payloads(payloads=await client.data_converter.encode([start])),
        )
        request.workflow_task_timeout.FromTimedelta(_WORKFLOW_TASK_TIMEOUT)
        try:
            await client.workflow_service.start_workflow_execution(request, retry=True)
        except RPCError as error:
            if error.status is not RPCStatusCode.ALREADY_EXISTS:
                raise

    async def cancel(self) -> RunResult:
        async with self._reached() as handle:
            if _is_open(await self._describe(handle)):
                await handle.cancel()
                with contextlib.suppress(WorkflowFailureError):
                    await handle.result()
        return await self.result()

    async def result(self) -> RunResult:
        """The run as it stands, even if it ended with an error that was raised."""
        async with self._reached() as handle:
            if _is_open(await self._describe(handle)):
                return await self._read_result(handle)
            result, error = await self._ending(handle)
            if result is not None:
                return result
            assert error is not None
            if (record := await read(handle, "result")) is None:
                raise error
            # The workflow was ended from outside, so its machine never heard of it.
            status = "partial" if record["outputs"] else "failed"
            return result_from(record | {"status": status, "error": str(error), "pause": None})

    async def news(self) -> tuple[list[Event], RunResult | Exception | None]:
        """Wait for more events, or for the run to pause or end, with its result or its error."""
        async with self._reached() as handle:
            await self._wait(handle)
            described = await self._describe(handle)
            self._news_after = described.history_length
            if not _is_open(described):
                result, error = await self._ending(handle)
                return await self._events(handle), error or result
            events = await self._events(handle)
            if await described.memo_value(_payloads.PAUSED, False):
                result = await self._read_result(handle)
                if result.pause is not None:  # unless someone else has just decided
                    return events, result
            return events, None

    @contextlib.asynccontextmanager
    async def _reached(self) -> AsyncIterator[Handle]:
        client = await self._server.client()
        handle = client.get_workflow_handle(self.run_id, result_type=RawValue)
        with self._server.errors(), self._monitor.watching(handle, lambda: self._task_queue):
            yield handle

    async def _describe(self, handle: Handle) -> WorkflowExecutionDescription:
        try:
            described = await handle.describe()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            described = None
        if described is None or described.workflow_type != _payloads.WORKFLOW:
            raise RunError(
                f"Temporal has no run {self.run_id!r} in the namespace {self._server.namespace!r}. "
                "A run that has ended is kept only for the namespace's retention period."
            )
        self._task_queue, self._started = described.task_queue, described.start_time
        return described

    async def _wait(self, handle: Handle) -> None:
        """The server pushes the history, so there is no polling."""
        if self._news_after is None:
            return
        self._history = self._history or handle.fetch_history_events(wait_new_event=True)
        wanted = _MOVED if self._is_watched else _MEMO_CHANGED
        try:
            async for event in self._history:
                if event.event_id > self._news_after and event.event_type == wanted:
                    return
        except RPCError as error:
            if "branch token" not in error.message:
                raise
            self._history = None  # the server no longer knows our place in it, so we start again

    async def _position(self, handle: Handle, is_open: bool) -> Event | None:
        if not is_open:  # no event will follow, so no worker is needed
            self._is_watched = False
            return _opening(await self.result())
        if (position := await read(handle, "position")) is None:
            return None
        self._seen = position.pop("seen")
        plan = from_record(position.pop("plan"), lenient=True)
        return RunStarted(run_id=self.run_id, plan=plan, **position)

    async def _events(self, handle: Handle) -> list[Event]:
        if not self._is_watched:
            return []
        if self._seen >= self._returned.get("first", math.inf):
            records = self._returned["events"][self._seen - self._returned["first"] :]
        else:
            records = await read(handle, "events", self._seen) or []
        self._seen += len(records)
        events: list[Event] = codec.decode(records, lenient=True)
        return events

    async def _decide(self, handle: Handle, decision: RawValue) -> bool:
        """Whether the run was still there to take it. With one id, it is taken only once."""
        update_id = uuid.uuid4().hex
        while True:
            try:
                await handle.execute_update(_payloads.DECIDE, decision, id=update_id)
                return True
            except WorkflowUpdateFailedError as error:
                raise error_from(error.cause) from None
            except RPCError as error:
                if error.status is RPCStatusCode.NOT_FOUND:
                    return False
                if error.status is not RPCStatusCode.FAILED_PRECONDITION:
                    raise
            await asyncio.sleep(1)  # a worker is still replaying a long history

    async def _read_result(self, handle: Handle) -> RunResult:
        while (record := await read(handle, "result")) is None:
            if not _is_open(await self._describe(handle)):
                raise RunError(f"Run {self.run_id!r} ended before it began.")
            await asyncio.sleep(0.2)  # a worker is opening it
        return result_from(record, self._started)

    async def _ending(self, handle: Handle) -> tuple[RunResult | None, Exception | None]:
        """Of a run that has ended: its result, the error that it raises, or both."""
        error = None
        try:
            self._returned = unpack(await handle.result())
        except WorkflowFailureError as failure:
            if not isinstance(failure.cause, ApplicationError):
                return None, RunError(f"Temporal ended run {self.run_id!r}: {failure.cause}")
            error = error_from(failure.cause)
            if not failure.cause.details:
                return None, error
            self._returned = failure.cause.details[0]
        record = self._returned.get("result")
        result = result_from(record, self._started) if record else await self._read_result(handle)
        if error is not None:
            error.result = result  # type: ignore[attr-defined]
            error.add_note(f"This error's .result has what run {self.run_id!r} had finished.")
        return result, error


def _opening(ended: RunResult) -> RunStarted:
    return RunStarted(run_id=ended.run_id, at=ended.duration, task=ended.input, plan=ended.plan)


def _is_open(described: WorkflowExecutionDescription) -> bool:
    return described.status is WorkflowExecutionStatus.RUNNING
