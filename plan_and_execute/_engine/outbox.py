"""The machine's way out: records to save, jobs and their retries, and events."""

import random
from collections.abc import Callable
from typing import Any, TypeAlias

from plan_and_execute._engine.jobs import CancelJob, Failure, Job
from plan_and_execute._engine.records import Record
from plan_and_execute._engine.state import RunState
from plan_and_execute.events import Event, Retrying

_FIRST_DELAY = 0.25
_MAX_BACKOFF = 30.0
_MAX_RETRY_AFTER = 120.0
Command: TypeAlias = Job | CancelJob | Event


def retry_delay(failure: Failure, tried: int, retries: int, seed: str) -> float | None:
    """Seconds to wait before another attempt, or `None` to give up.

    `tried` counts the requests so far, a client's own retries among them, so that the two
    kinds never multiply. The jitter comes from `seed`, so a replay decides the same.
    """
    if failure.kind != "transient" or tried + failure.tries > retries + 1:
        return None
    asked = failure.retry_after or 0
    if asked > _MAX_RETRY_AFTER:
        return None
    backoff = min(_FIRST_DELAY * 2.0 ** min(tried - 1, 16), _MAX_BACKOFF)
    jitter = random.Random(f"{seed}/{tried}").uniform(0.5, 1)
    return asked + backoff * jitter


class Outbox:
    """Gathers what the rules decide about one input. A record takes effect at once."""

    def __init__(self, run: RunState, *, is_watched: bool) -> None:
        self.is_watched = is_watched
        """Whether anyone reads events."""
        self._run = run
        self._records: list[Record] = []
        self._commands: list[Command] = []
        self._launched = 0

    def take(self) -> tuple[list[Record], list[Command]]:
        taken = self._records, self._commands
        self._records, self._commands = [], []
        return taken

    def record(self, record: Record) -> None:
        self._run.apply(record)
        self._records.append(record)

    def emit(self, event: type[Event], **fields: Any) -> None:
        if self.is_watched:
            self._commands.append(
                event(run_id=self._run.settings.run_id, at=self._run.now, **fields)
            )

    def cancel(self, key: str) -> None:
        self._commands.append(CancelJob(key))

    def launch(self, job: Callable[..., Job], name: str, delay: float = 0) -> str:
        """Ask for the job that `job` makes of a key and its times. Returns that key."""
        left = None if self._run.time_left is None else max(self._run.time_left - delay, 0)
        self._launched += 1
        key = f"{name} #{self._launched}"
        self._commands.append(job(key=key, delay=delay, run_time_left=left))
        return key

    def retry(self, failure: Failure, tried: int, step_id: int | None = None) -> float | None:
        """The delay before a job is tried again, which is announced; or `None` to give up."""
        settings = self._run.settings
        seed = f"{settings.run_id}/{step_id}/{self._launched}"
        delay = retry_delay(failure, tried, settings.limits.retries, seed)
        if delay is None or self.is_out_of_time(after=delay):
            return None
        self.emit(Retrying, step_id=step_id, attempt=tried + 1, delay=delay, error=failure.message)
        return delay

    def is_out_of_time(self, after: float = 0) -> bool:
        return self._run.time_left is not None and after >= self._run.time_left
