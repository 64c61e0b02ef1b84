"""Trying a model call or a read again, in place. Retrying its step would run an override twice."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

from plan_and_execute._engine.outbox import retry_delay
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import FailureError, must_raise, to_failure
from plan_and_execute._runtime.modes import Mode
from plan_and_execute.events import Retrying

T = TypeVar("T")


async def retrying(
    mode: Mode,
    context: JobContext,
    source: Any,
    call: Callable[[], Awaitable[T]],
    may_retry: Callable[[], bool] = lambda: True,
) -> T:
    """The result of `call`, tried again after a transient error of `source`, a model or a tool."""
    tried, job = 0, context.step_job
    while True:
        try:
            return await call()
        except Exception as error:
            failure = to_failure(error, source)
            if failure.kind != "transient" or must_raise(error) or not may_retry():
                raise
            tried += failure.tries
            delay = retry_delay(failure, tried, context.limits.retries, str(id(call)))
            if delay is None or _outlasts_run(context, delay):
                raise FailureError(replace(failure, kind="error")) from error
        if job is not None and job.step.kind == "tool":  # each try has all of `step_timeout`
            context.last_try_began = time.monotonic() + delay
        step_id = job.step.id if job else None
        context.emit(
            Retrying, step_id=step_id, attempt=tried + 1, delay=delay, error=failure.message
        )
        await mode.sleep(delay)


def _outlasts_run(context: JobContext, delay: float) -> bool:
    left = context.job.run_time_left if context.job else None
    return left is not None and time.monotonic() + delay >= context.began + left
