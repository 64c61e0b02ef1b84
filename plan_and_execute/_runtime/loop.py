"""The loop between the machine and the world: tell it a fact, record that, obey its commands.

Nothing starts unless the caller is asking for the next event, so a caller who leaves stops the
run. The loop is written once; the driver makes it blocking or async.
"""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

from plan_and_execute._core.records import Pause
from plan_and_execute._core.step import Step
from plan_and_execute._engine.inputs import (
    Input,
    JobFinished,
    PauseDecided,
    RunOpened,
    RunSuspended,
    StepStreamed,
)
from plan_and_execute._engine.jobs import CancelJob, Job, Outcome
from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.outbox import Command
from plan_and_execute._runtime.drivers import Driver
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.threads import promise
from plan_and_execute.events import Event, Paused

Letter: TypeAlias = tuple[str, float, Outcome | Step | Event | BaseException]
"""From a job: its key, the time, and its outcome, its progress, or an error to raise."""

_WAKE_UP: Letter = ("", 0, Outcome())


class Attempt(Protocol):
    async def run(self, mode: Mode) -> Outcome: ...

    def cut_off(self, message: str) -> Outcome: ...


class Worker(Protocol):
    def attempt(self, job: Job, post: Callable[[Event | Step], None]) -> Attempt: ...


class Ledger(Protocol):
    """Where a run's facts are kept. It is ours until it is released."""

    machine: Machine

    def tell(self, fact: Input) -> Sequence[Command]:
        """Hand the machine a fact and note it, for `flush` to save."""

    @property
    def has_unsaved(self) -> bool: ...

    def flush(self) -> None: ...

    def release(self) -> None: ...


@dataclass(slots=True)
class _Flight:
    job: Job
    due: float | None
    """When it is to start, or if it has started, when it times out."""
    attempt: Attempt | None = None
    cancel: Callable[[], object] | None = None


class RunLoop:
    """A run from the moment it is begun or resumed until it ends, pauses or is left."""

    def __init__(
        self,
        ledger: Ledger,
        worker: Worker,
        driver: Driver[Letter],
        on_pause: Callable[[Pause], Any] | None,
        check_decision: Callable[[Machine, Any], Any],
    ) -> None:
        self._ledger, self._worker, self._driver, self._on_pause = ledger, worker, driver, on_pause
        self._machine, self._check_decision = ledger.machine, check_decision
        self._origin = time.monotonic() - self._machine.now
        self._commands: deque[Command] = deque()
        self._events: deque[Event] = deque()
        self._flights: dict[str, _Flight] = {}
        self._announced: Pause | None = None
        self._asked: Pause | None = None
        self._is_asking = False

    def open(self, decision: Any = None) -> None:
        if self._machine.is_finished:
            return
        if decision is not None:
            self._tell(
                RunSuspended(self._now())
            )  # so that the decision comes before anything starts
            self._tell(PauseDecided(self._now(), decision))
        self._tell(RunOpened(self._now()))

    async def next_event(self) -> Event | None:
        """Move the run on to its next event. `None` means that it has ended or paused."""
        while not self._events:
            await self._save()
            pause = None if self._commands else self._machine.pause
            if pause is not None and pause is not self._announced:
                self._announced = pause
                return Paused(run_id=pause.run_id, at=self._machine.now, pause=pause)
            if pause is not None and pause is not self._asked and self._on_pause is not None:
                self._asked = pause
                await self._ask(self._on_pause, pause)
            elif self._commands or self._flights:
                await self._move()
            else:
                return None
        return self._events.popleft()

    def close(self) -> None:
        """Stop whatever is running, keep whatever has finished, and let go of the run."""
        try:
            waiting = [command for command in self._commands if isinstance(command, Job)]
            waiting += [flight.job for flight in self._flights.values() if flight.attempt is None]
            arrived = self._driver.drain()
            flights = list(self._flights.values())
            for flight in flights:
                self._cut_off(flight, "The run was stopped.")
            if waiting or flights:
                self._tell(RunSuspended(self._now(), tuple(job.key for job in waiting)))
            for key, at, content in arrived:
                if isinstance(content, Outcome) and key in self._flights:
                    self._tell(JobFinished(at, key, content))
            self._ledger.flush()
        finally:
            self._ledger.release()

    def _now(self) -> float:
        return round(time.monotonic() - self._origin, 6)

    def _tell(self, fact: Input) -> None:
        if fact.at < self._machine.now:
            fact = replace(fact, at=self._machine.now)
        self._commands += self._ledger.tell(fact)

    async def _save(self) -> None:
        if self._ledger.has_unsaved:
            await self._driver.mode.call(self._ledger.flush, None)

    async def _move(self) -> None:
        await self._save()
        if self._commands:
            self._obey(self._commands.popleft())
        else:
            await self._wait()

    def _obey(self, command: Command) -> None:
        if isinstance(command, Job):
            flight = self._flights[command.key] = _Flight(command, self._now() + command.delay)
            if not command.delay:
                self._start(flight)
        elif not isinstance(command, CancelJob):
            self._events.append(command)
        elif dropped := self._flights.pop(command.key, None):
            # Its tokens were spent all the same.
            self._tell(JobFinished(self._now(), command.key, self._cut_off(dropped, "Dropped.")))

    def _start(self, flight: _Flight) -> None:
        job, driver = flight.job, self._driver

        def post(content: Outcome | Step | Event | BaseException) -> None:
            driver.post((job.key, self._now(), content))

        async def work() -> None:
            try:
                post(await attempt.run(driver.mode))
            except asyncio.CancelledError:  # ours is ignored; a tool's own fails its step
                post(attempt.cut_off("The call was cancelled."))
            except BaseException as error:
                post(error)

        attempt = flight.attempt = self._worker.attempt(job, post)
        flight.due = None if job.timeout is None else self._now() + job.timeout
        flight.cancel = driver.start(work)

    def _cut_off(self, flight: _Flight, message: str) -> Outcome:
        outcome = flight.attempt.cut_off(message) if flight.attempt else Outcome()
        if flight.cancel is not None:
            flight.cancel()
        return outcome

    async def _wait(self) -> None:
        timed = [
            (flight.due, key) for key, flight in self._flights.items() if flight.due is not None
        ]
        due, key = min(timed, default=(None, ""))
        letter = await self._driver.receive(None if due is None else max(due - self._now(), 0))
        if letter is not None:
            self._read(*letter)
        elif self._flights[key].attempt is None:
            self._start(self._flights[key])
        else:
            flight = self._flights.pop(key)
            outcome = self._cut_off(flight, flight.job.timeout_message)
            self._tell(JobFinished(self._now(), key, outcome))

    def _read(self, key: str, at: float, content: Outcome | Step | Event | BaseException) -> None:
        if key not in self._flights:
            return  # it timed out or was dropped
        if isinstance(content, BaseException):
            raise content
        if isinstance(content, Outcome):
            del self._flights[key]
            self._tell(JobFinished(at, key, content))
        elif isinstance(content, Step):
            self._tell(StepStreamed(at, key, content))
        else:
            self._events.append(content.model_copy(update={"at": at}))

    async def _ask(self, on_pause: Callable[[Pause], Any], pause: Pause) -> None:
        """`on_pause` holds the caller's thread, so independent steps are tended from another."""
        mode, idle_since = self._driver.mode, promise()
        self._is_asking = True
        self._driver.start(lambda: self._tend(idle_since))
        try:
            decision = await ask(mode, on_pause, pause)
        finally:
            self._is_asking = False
            self._driver.post(_WAKE_UP)
            idle = await mode.wait(idle_since)
        if not self._flights:
            self._origin += self._now() - idle  # a person's time is not the run's
        if decision is not None and self._machine.pause is pause:
            self._tell(PauseDecided(self._now(), self._check_decision(self._machine, decision)))

    async def _tend(self, idle_since: Future[float]) -> None:
        try:
            while self._is_asking and (self._commands or self._flights):
                await self._move()
            await self._save()
            idle_since.set_result(self._now())
        except BaseException as error:
            idle_since.set_exception(error)


async def ask(mode: Mode, on_pause: Callable[[Pause], Any], pause: Pause) -> Any:
    """What `on_pause` decides, whether it is sync or async."""
    if inspect.iscoroutinefunction(on_pause):
        return await mode.call(None, on_pause, pause)
    return await mode.settle(await mode.call(on_pause, None, pause))
