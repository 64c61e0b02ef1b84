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

from plan_and_execute.temporal._server import Server

_FIRST_LOOK_SECONDS = 1
_LOOK_SECONDS = 5
_LONGEST_POLL_SECONDS = 75
"""A live worker asks for work at least once a minute. The server lists a dead one for longer."""


class Lookout:
    """Shared by a client's runs, so that a thousand of them ask, and are told, once."""

    def __init__(self, server: Server, notify: Callable[[str], object]) -> None:
        self._server, self._notify = server, notify
        self._looked: dict[str, float] = {}
        self._unserved: set[str] = set()

    @contextlib.contextmanager
    def watching(self, task_queue: Callable[[], str]) -> Iterator[None]:
        watch = asyncio.create_task(self._watch(task_queue))
        try:
            yield
        finally:
            watch.cancel()

    async def _watch(self, task_queue: Callable[[], str]) -> None:
        await asyncio.sleep(_FIRST_LOOK_SECONDS)
        while True:
            name = task_queue()
            if time.monotonic() - self._looked.get(name, -math.inf) >= _LOOK_SECONDS:
                self._looked[name] = time.monotonic()
                with contextlib.suppress(RPCError):  # the wait itself reports a server's trouble
                    await self._look(name)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _look(self, name: str) -> None:
        server = self._server
        request = DescribeTaskQueueRequest(
            namespace=server.namespace,
            task_queue=TaskQueue(name=name),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        described = await (await server.client()).workflow_service.describe_task_queue(request)
        recently = time.time() - _LONGEST_POLL_SECONDS
        if any(poller.last_access_time.seconds > recently for poller in described.pollers):
            self._unserved.discard(name)
        elif name not in self._unserved:
            self._unserved.add(name)
            self._notify(
                f"No worker is serving the task queue {name!r}; waiting for one. Start it with: "
                f"plan-and-execute worker MODULE:AGENT --temporal {server.address} "
                f"--namespace {server.namespace} --task-queue {name}"
            )
