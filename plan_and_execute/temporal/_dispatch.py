"""How the workflow calls its activities, and how much of that Temporal has room for."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutError

from plan_and_execute._engine.jobs import Failure, Job
from plan_and_execute._store.version1 import OldJob
from plan_and_execute.temporal._payloads import ASK, COPY, JOB, OPEN, pack, size, unpack

MAX_JOBS_AT_ONCE = 500
"""Jobs of one run. Their payloads can leave in one message, which must stay under 4 MB."""
_INLINE_BYTES = 3000

# Temporal ends a workflow at 51,200 events or 50 MB, and refuses updates after 2,000 and signals
# after 10,000. We stop sooner, which leaves room for the jobs under way and for the result.
MAX_EVENTS = 47_000
MAX_HISTORY_BYTES = 30_000_000
MAX_DECISIONS = 1990
MAX_SIGNALS = 9000
ROOMY_BYTES = 20_000_000
"""Past this, code's large arguments and results are kept only as excerpts, so that it can go on."""

LOST = Failure("Its worker was lost, so it may or may not have run.", "lost")

HEARTBEAT_TIMEOUT = timedelta(seconds=15)
"""A worker that sends no heartbeat for this long is taken for dead."""
_NO_LIMIT = timedelta(days=3650)


def if_small(data: Any) -> Any:
    """The data, or `None` for the worker to read it by query.

    A large value that a thousand jobs need would otherwise be in the history a thousand times.
    """
    return data if size(pack(data)) <= _INLINE_BYTES else None


def room_left(signals: int) -> dict[str, Any]:
    """For a job that is under way: the bytes left for large values, and why it must stop, if so."""
    spare = ROOMY_BYTES - workflow.info().get_current_history_size()
    return {"bytes": spare, "why_none": history_limit_reached(0, signals)}


def history_limit_reached(decisions: int, signals: int) -> str | None:
    """Which of Temporal's limits on a history this run is about to reach, if any."""
    info = workflow.info()
    if info.get_current_history_size() > MAX_HISTORY_BYTES:
        return (
            f"its history is over {MAX_HISTORY_BYTES:,} bytes, near Temporal's limit. Have tools "
            "return a path or URL instead of large data, or split the task into several runs."
        )
    if info.get_current_history_length() > MAX_EVENTS:
        return (
            f"its history is over {MAX_EVENTS:,} events, near Temporal's limit. Have a tool take "
            "many items in one call, or split the task into several runs."
        )
    if signals > MAX_SIGNALS:
        return (
            f"its steps have saved their calls {signals:,} times, near Temporal's limit. Have a "
            "tool take many items in one call, or split the task into several runs."
        )
    if decisions >= MAX_DECISIONS:
        return (
            f"it has taken {decisions:,} decisions, near Temporal's limit. Decide with on_pause, "
            "or split the task into several runs."
        )
    return None


async def open_run(start: RawValue) -> Any:
    """Local, so that a run's first answer does not queue behind other runs' steps."""
    reply = await workflow.execute_local_activity(
        OPEN, start, result_type=RawValue, start_to_close_timeout=timedelta(minutes=1)
    )
    return unpack(reply)


async def reopen_run(start: dict[str, Any]) -> dict[str, Any]:
    """What `open_run` gives for a new run, with the journal of the workflow that this follows.

    A workflow that has ended cannot go on, so for a `retry` a new one takes its id. It copies the
    old one's journal into its own history, and then needs the old no more.
    """
    entries: list[Any] = []
    while True:
        asked = {"from": start["retries"], "start": len(entries)}
        page = await _call(COPY, asked, timedelta(minutes=10))
        if isinstance(page, dict):  # in place of an empty page: the worker's part
            settings, state, *records = entries
            return start | page | {"settings": settings, "state": state, "records": records}
        entries += page


async def do_job(job: Job, payload: dict[str, Any]) -> Any:
    """One attempt, since only the machine knows what is safe to repeat.

    The worker enforces the job's timeout, so time in the queue does not count against it.
    """
    if job.delay:
        await workflow.sleep(job.delay)
    options: dict[str, Any] = {
        "activity_id": job.key,
        "retry_policy": RetryPolicy(maximum_attempts=1),
        "cancellation_type": workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    }
    for _ in range(job.redeliveries if isinstance(job, OldJob) else 0):
        try:
            return await _call(JOB, payload, **options)
        except ActivityError as error:
            if not isinstance(error.cause, TimeoutError) or error.cause.last_heartbeat_details:
                raise
    return await _call(JOB, payload, **options)


async def ask(pause: Any) -> Any:
    """Call the agent's `on_pause`. If its worker dies, another asks again."""
    return await _call(ASK, pause)


async def _call(activity: str, data: Any, timeout: timedelta = _NO_LIMIT, **options: Any) -> Any:
    reply = await workflow.execute_activity(
        activity,
        pack(data),
        result_type=RawValue,
        start_to_close_timeout=timeout,
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        **options,
    )
    return unpack(reply)
