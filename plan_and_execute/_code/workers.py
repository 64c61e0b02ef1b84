"""The evaluator's processes. Each serves one piece of code and ends, so none waits around."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.limits import Limits
from plan_and_execute._runtime.modes import AbandonedError

_MAX_WORKERS = 256
_CHECKOUT_SECONDS = 0.2
_MAX_SECONDS = 86_400

_depth: ContextVar[int] = ContextVar("code_depth", default=0)
_pools: dict[int, Any] = {}
"""By how deep in other code's tools the code runs, so that it never waits for its own caller."""
_pools_made_in: list[int] = []
_busy: set[int] = set()
_lock = threading.Lock()


def monty() -> ModuleType:
    """Raises `ConfigurationError` where code cannot be run."""
    try:
        import pydantic_monty
    except ImportError as error:
        raise ConfigurationError(
            f"Code steps need pydantic-monty ({error}), which has no build for Windows on ARM. "
            "Elsewhere, install it with: pip install pydantic-monty"
        ) from error
    if _pools_made_in and _pools_made_in[0] != os.getpid():
        raise ConfigurationError(
            "Code steps cannot run in a fork of a process that has already run one. Start the "
            'process with multiprocessing\'s "spawn" method, or fork before the first run.'
        )
    return pydantic_monty


def _pool(depth: int) -> Any:
    module = monty()
    with _lock:
        if depth not in _pools:
            _pools_made_in.append(os.getpid())
            _pools[depth] = module.Monty(
                min_processes=0,
                max_processes=_MAX_WORKERS,
                max_checkouts_per_worker=1,
                checkout_timeout=_CHECKOUT_SECONDS,
                # A busy machine does not use up code's CPU time, but only Linux has that clock.
                execution_clock="cpu" if sys.platform == "linux" else "wall",
                request_timeout=_MAX_SECONDS,
            ).__enter__()
        return _pools[depth]


@contextmanager
def worker(limits: Limits, stop: Future[None]) -> Iterator[Any]:
    """A fresh session, which is ended at once if `stop` is resolved."""
    with ExitStack() as stack:
        session = _checkout(stack, _pool(_depth.get()), limits, stop)
        stack.callback(_depth.reset, _depth.set(_depth.get() + 1))
        running = [pid := session.worker_pid]
        _busy.add(pid)
        stack.callback(_busy.discard, pid)
        stack.callback(running.clear)
        stop.add_done_callback(lambda _: _end(running))
        yield session


def _checkout(stack: ExitStack, pool: Any, limits: Limits, stop: Future[None]) -> Any:
    while not stop.done():
        with suppress(TimeoutError):
            return stack.enter_context(pool.checkout(**options(limits)))
    raise AbandonedError


def options(limits: Limits) -> dict[str, Any]:
    """All that a session is set up with."""
    now = time.localtime()
    return {
        "limits": {
            "max_feed_duration_secs": min(limits.code_timeout, _MAX_SECONDS),
            "max_memory": limits.max_code_megabytes * 2**20,
            "max_suspensions": 2**31,
        },
        "os_policy": {
            **dict.fromkeys(["datetime", "sleep", "random_start"], "call_host"),
            "process_time": "elapsed",
            "timezone": {"offset_seconds": now.tm_gmtoff, "name": now.tm_zone},
        },
        "assert_message_annotations": False,
    }


def _end(pids: list[int]) -> None:
    for pid in list(pids):
        with suppress(OSError):
            os.kill(pid, signal.SIGTERM)


@atexit.register
def _end_all() -> None:
    """A worker that is waiting ends when we do. One that is computing would not notice."""
    if _pools_made_in and _pools_made_in[0] == os.getpid():
        _end(list(_busy))
