"""Threads that never keep the process alive.

`ThreadPoolExecutor` joins its threads at exit, so one hung tool would hang the program. Its size
is fixed too, so hung tools would starve the rest.
"""

import asyncio
import contextvars
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 5
_SLICE_SECONDS = 0.1
_loops: dict[str, asyncio.AbstractEventLoop] = {}


class _Pool:
    """Reuses idle threads, and starts another when there is none.

    It has only C queues and no lock, which Ctrl-C could leave held.
    """

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._idle: queue.SimpleQueue[None] = queue.SimpleQueue()

    def submit(self, work: Callable[[], object]) -> None:
        if not self._claim_idle():
            threading.Thread(target=self._serve, name="plan-and-execute", daemon=True).start()
        self._work.put(work)

    def _claim_idle(self) -> bool:
        try:
            self._idle.get_nowait()
        except queue.Empty:
            return False
        return True

    def _serve(self) -> None:
        while True:
            try:
                self._work.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                if self._claim_idle():
                    return
            else:
                self._idle.put(None)


@cache
def _pool() -> _Pool:
    return _Pool()


def spawn(work: Callable[[], object]) -> None:
    """Call `work`, which must not raise, on a thread of its own with the caller's context."""
    context = contextvars.copy_context()
    _pool().submit(lambda: context.run(work))


def promise() -> Future[Any]:
    """A future that a waiter who gives up cannot cancel."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def submit(work: Callable[[], T]) -> Future[T]:
    """Like `spawn`, with the result or the error in a future."""
    future: Future[T] = promise()

    def settle() -> None:
        try:
            future.set_result(work())
        except StopIteration as error:  # asyncio's futures refuse this one
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    spawn(settle)
    return future


def slices(timeout: float | None = None) -> Iterator[float]:
    """Short waits that add up to a long one, so that Ctrl-C is noticed between them.

    A signal does not end a wait on Windows, nor anywhere if it comes just as the wait begins.
    """
    end = math.inf if timeout is None else time.monotonic() + timeout
    while (left := end - time.monotonic()) > _SLICE_SECONDS:
        yield _SLICE_SECONDS
    yield max(left, 0)


def result(future: Future[T]) -> T:
    """`future.result()`, which Ctrl-C can always interrupt."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(_SLICE_SECONDS)
    return future.result()


def background_loop(name: str = "loop") -> asyncio.AbstractEventLoop:
    """The event loop of that name, on a thread of its own, so that its clients outlive a call."""
    if name not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(name, loop) is loop:
            thread_name = f"plan-and-execute-{name}"
            threading.Thread(target=loop.run_forever, name=thread_name, daemon=True).start()
        else:
            loop.close()
    return _loops[name]


def _forget_threads() -> None:
    _pool.cache_clear()
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
