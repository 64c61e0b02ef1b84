"""Saying so when a client is waiting on a task queue that no worker serves."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterator

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.service import RPCError

from plan_and_execute._core.errors import RunError
from plan_and_execute.temporal._queries import Handle, read
from plan_and_execute.temporal._server import TemporalServer

_FIRST_LOOK_SECONDS = 1
_LOOK_SECONDS = 15
_ANSWER_SECONDS = 8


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
