"""Threads that never keep the process alive.

`ThreadPoolExecutor` joins its threads at exit, so one hung tool would hang the program. Its size
is fixed too, so hung tools would starve the rest.
"""

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 5


class _Pool:
    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, work: Callable[[], object]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="plan-and-execute", daemon=True).start()
        self._work.put(work)

    def _serve(self) -> None:
        while True:
            try:
                self._work.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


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


@cache
def background_loop() -> asyncio.AbstractEventLoop:
    """One loop for async code that sync code calls, so that its clients outlive a call."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="plan-and-execute-loop", daemon=True).start()
    return loop


def _forget_threads() -> None:
    _pool.cache_clear()
    background_loop.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
