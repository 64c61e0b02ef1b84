"""The two ways to wait and call: on threads, or on the caller's event loop. They decide nothing."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeAlias, TypeVar

from plan_and_execute._runtime import threads
from plan_and_execute._runtime.modes import Mode, run_blocking

Message = TypeVar("Message")
Work: TypeAlias = Callable[[], Awaitable[None]]


class Driver(Protocol[Message]):
    """Starts jobs, and carries their messages to the loop."""

    mode: Mode

    def start(self, work: Work) -> Callable[[], object]:
        """Begin work that never raises. Returns a function that cancels it, as far as can be."""

    def post(self, message: Message) -> None:
        """Send a message to `receive`, from any thread."""

    async def receive(self, timeout: float | None) -> Message | None:
        """The next message, or `None` once the timeout has passed."""

    def drain(self) -> list[Message]:
        """The messages that have arrived and not been received."""


class ThreadDriver(Generic[Message]):
    """For `run`: each job has a daemon thread, and the caller's thread waits."""

    mode = Mode.BLOCKING

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()

    def start(self, work: Work) -> Callable[[], object]:
        async def awaited() -> None:
            await work()

        threads.spawn(lambda: run_blocking(awaited()))
        return lambda: None  # a thread cannot be cancelled; its context stops further calls

    def post(self, message: Message) -> None:
        self._inbox.put(message)

    async def receive(self, timeout: float | None) -> Message | None:
        for seconds in threads.slices(timeout):
            with contextlib.suppress(queue.Empty):
                return self._inbox.get(timeout=seconds)
        return None

    def drain(self) -> list[Message]:
        return [self._inbox.get() for _ in range(self._inbox.qsize())]


class AsyncioDriver(Generic[Message]):
    """For `arun`: each job is a task on the caller's event loop."""

    mode = Mode.ASYNC

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._inbox: asyncio.Queue[Message] = asyncio.Queue()
        self._tasks: set[asyncio.Future[None]] = set()

    def start(self, work: Work) -> Callable[[], object]:
        task = asyncio.ensure_future(work())
        self._tasks.add(task)  # the loop holds tasks only weakly
        task.add_done_callback(self._tasks.discard)
        return lambda: self._on_loop(task.cancel)

    def post(self, message: Message) -> None:
        self._on_loop(self._inbox.put_nowait, message)

    def _on_loop(self, function: Callable[..., object], *args: object) -> None:
        with contextlib.suppress(RuntimeError):  # abandoned work can outlive the loop
            if threading.get_ident() == self._thread:
                function(*args)
            else:
                self._loop.call_soon_threadsafe(function, *args)

    async def receive(self, timeout: float | None) -> Message | None:
        if not self._inbox.empty():
            return self._inbox.get_nowait()
        try:
            async with asyncio.timeout(timeout):
                return await self._inbox.get()
        except TimeoutError:
            return None

    def drain(self) -> list[Message]:
        return [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]
