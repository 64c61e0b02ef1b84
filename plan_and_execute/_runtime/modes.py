"""Writing logic once for sync and async callers.

Shared logic is an `async def` that takes a `Mode` and waits only through it. In blocking mode
nothing ever suspends, so `run_blocking` finishes the coroutine on the spot, with no event loop.
That is why `run` works inside a notebook's running loop.
"""

import asyncio
import concurrent.futures
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from enum import Enum
from typing import Any, TypeVar

from plan_and_execute._runtime import threads

T = TypeVar("T")

abandoned: ContextVar[Future[None] | None] = ContextVar("abandoned", default=None)
"""Resolved when nobody wants the current work any more. Blocking waits then end."""

_on_background_loop: ContextVar[bool] = ContextVar("on_background_loop", default=False)


class AbandonedError(Exception):
    """The work timed out, or its run was stopped."""


class Mode(Enum):
    """How to wait: by blocking this thread, or by yielding to its event loop."""

    BLOCKING = "blocking"
    ASYNC = "async"

    async def call(
        self,
        blocking: Callable[..., T] | None,
        awaitable: Callable[..., Awaitable[T]] | None,
        *args: Any,
        **kwargs: Any,
    ) -> T:
        """Call whichever of two twins suits this mode. If it is `None`, the other serves."""
        if blocking is not None and self is Mode.BLOCKING:
            return blocking(*args, **kwargs)
        if awaitable is None:
            assert blocking is not None
            return await asyncio.wrap_future(threads.submit(lambda: blocking(*args, **kwargs)))
        if self is Mode.BLOCKING:
            return _wait_for(_on_loop(lambda: awaitable(*args, **kwargs)))
        return await awaitable(*args, **kwargs)

    async def method(self, owner: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        """Call `owner.name`, or its async twin by LangChain's naming."""
        twin = getattr(owner, f"a{name}", None)
        return await self.call(getattr(owner, name, None), twin, *args, **kwargs)

    async def settle(self, value: Any) -> Any:
        """The value, awaited if a function that looked sync has returned an awaitable."""
        return await self.call(None, _awaited, value) if inspect.isawaitable(value) else value

    async def wait(self, future: Future[T]) -> T:
        return _wait_for(future) if self is Mode.BLOCKING else await asyncio.wrap_future(future)

    async def sleep(self, seconds: float) -> None:
        if self is Mode.ASYNC:
            await asyncio.sleep(seconds)
        elif (stop := abandoned.get()) is None:
            time.sleep(seconds)
        elif concurrent.futures.wait([stop], seconds).done:
            raise AbandonedError


async def _awaited(value: Awaitable[T]) -> T:
    return await value


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine that waits only through `Mode.BLOCKING`."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        value: T = finished.value
        return value
    coroutine.close()
    raise RuntimeError("Blocking code awaited something that needs an event loop.")


def call_in_thread(work: Callable[[], T]) -> T:
    """Call `work` on another thread, so that this one comes free if the work is abandoned."""
    return _wait_for(threads.submit(work))


def _on_loop(work: Callable[[], Awaitable[T]]) -> Future[T]:
    async def marked() -> T:
        _on_background_loop.set(True)
        return await work()

    if _on_background_loop.get():  # a caller further up may be blocking that loop
        return threads.submit(lambda: asyncio.run(marked()))
    return asyncio.run_coroutine_threadsafe(marked(), threads.background_loop())


def _wait_for(future: Future[T]) -> T:
    if (stop := abandoned.get()) is not None:
        either: list[Future[Any]] = [future, stop]
        concurrent.futures.wait(either, return_when=concurrent.futures.FIRST_COMPLETED)
        if not future.done():
            future.cancel()
            raise AbandonedError
    return threads.result(future)
