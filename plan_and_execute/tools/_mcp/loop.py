"""The event loop on which all MCP sessions live.

A session belongs to the loop that opened it, while callers come from any thread and any loop.
"""

import asyncio
import atexit
import concurrent.futures
import functools
import os
from collections.abc import Coroutine
from typing import Any, TypeVar

from plan_and_execute._runtime.threads import background_loop

_T = TypeVar("_T")
_EXIT_WAIT = 10  # seconds; the SDK kills a server that ignores its closed input well within this
_kept: set[asyncio.Task[None]] = set()


def submit(work: Coroutine[Any, Any, _T]) -> concurrent.futures.Future[_T]:
    """Run on the loop, from any thread. Cancelling the future cancels the work."""
    _end_tasks_at_exit(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, background_loop("mcp"))


def keep_running(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """From the loop, start a task that will be cancelled and awaited when the process exits."""
    task = asyncio.create_task(work)
    _kept.add(task)
    task.add_done_callback(_kept.discard)
    return task


def cancel_once(task: asyncio.Task[None]) -> None:
    """A second cancellation would cut short the clean-up that the first began."""
    if not task.cancelling():
        task.cancel()


@functools.cache
def _end_tasks_at_exit(process: int) -> None:
    atexit.register(_at_exit, process)


def _at_exit(process: int) -> None:
    if process == os.getpid():  # a forked child leaves its parent's servers alone
        concurrent.futures.wait([submit(_end_tasks())], _EXIT_WAIT)


async def _end_tasks() -> None:
    for task in _kept:
        cancel_once(task)
    await asyncio.gather(*_kept, return_exceptions=True)
