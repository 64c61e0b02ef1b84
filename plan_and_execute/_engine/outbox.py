"""The machine's way out: it turns decisions into timed jobs and events."""

from dataclasses import replace
from typing import Any, TypeAlias

from plan_and_execute._engine.inputs import RunSettings
from plan_and_execute._engine.jobs import CancelJob, Failure, Job
from plan_and_execute._engine.retry import retry_delay
from plan_and_execute.events import Event, Retrying

Command: TypeAlias = Job | CancelJob | Event


class Outbox:
    def __init__(self, settings: RunSettings) -> None:
        self.now = 0.0
        self._settings = settings
        self._commands: list[Command] = []
        self._launched = 0

    def take(self) -> list[Command]:
        commands, self._commands = self._commands, []
        return commands

    def emit(self, event: type[Event], **fields: Any) -> None:
        self._commands.append(event(run_id=self._settings.run_id, at=self.now, **fields))

    def drop(self, key: str) -> None:
        self._commands.append(CancelJob(key))

    def launch(self, job: Job, name: str, delay: float = 0) -> str:
        """Ask for a job, within whichever timeout comes first. Returns its key."""
        limits = self._settings.limits
        timeout, message = (
            limits.step_timeout,
            f"Timed out at step_timeout={limits.step_timeout} s.",
        )
        if limits.run_timeout is not None:
            left = limits.run_timeout - self.now - delay
            if timeout is None or left <= timeout:
                timeout, message = max(left, 0), self.out_of_time_message
        self._launched += 1
        key = f"{name} #{self._launched}"
        job = replace(job, key=key, delay=delay, timeout=timeout, timeout_message=message)
        self._commands.append(job)
        return key

    def retry(self, failure: Failure, tried: int, step_id: int | None = None) -> float | None:
        """The delay before another attempt, which is announced; or `None` to give up."""
        seed = f"{self._settings.run_id}/{step_id}/{self._launched}"
        delay = retry_delay(failure, tried, self._settings.limits.retries, seed)
        if delay is None or self.is_out_of_time(after=delay):
            return None
        self.emit(Retrying, step_id=step_id, attempt=tried + 1, delay=delay, error=failure.message)
        return delay

    def is_out_of_time(self, after: float = 0) -> bool:
        most = self._settings.limits.run_timeout
        return most is not None and self.now + after >= most

    @property
    def out_of_time_message(self) -> str:
        return f"Timed out at run_timeout={self._settings.limits.run_timeout} s."
