"""The loop between the machine and the world: give it an input, and carry out its commands.

Nothing starts unless the caller is asking for the next event, so a caller who leaves stops the
run. The loop is written once; the driver makes it blocking or async.
"""

import asyncio
import contextlib
import inspect
import queue
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from langgraph.errors import GraphInterrupt

from plan_and_execute._engine import inputs
from plan_and_execute._engine.jobs import CancelJob, Job, Outcome, StepJob
from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.outbox import Command
from plan_and_execute._engine.phases import Phase
from plan_and_execute._engine.report import pause_of
from plan_and_execute._engine.state import WaitingPause
from plan_and_execute._plan.errors import ConfigurationError, RunError
from plan_and_execute._plan.result_parts import Pause
from plan_and_execute._plan.step import Step
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.journal import JobJournal, RunJournal, SharedJobJournal
from plan_and_execute._runtime.modes import AbandonedError, Mode, run_blocking
from plan_and_execute._runtime.threads import promise
from plan_and_execute.events import Event, Paused

Message = TypeVar("Message")
Work: TypeAlias = Callable[[], Awaitable[None]]
Post: TypeAlias = Callable[[Event | Step], None]


class Driver(Protocol[Message]):
    """Starts jobs, and carries their messages to the loop."""

    mode: Mode

    def start(self, work: Work) -> Callable[[], object]:
        """Begin work that never raises. Returns a function that cancels it, as far as can be."""

    def post(self, message: Message) -> None:
        """Send a message to `receive`, from any thread."""

    async def receive(self, timeout: float | None) -> Message | None:
        """The next message, or `None` once the timeout has passed."""

    def drain(self) -> list[Message]:
        """The messages that have arrived and not been received."""


class ThreadDriver(Generic[Message]):
    """For `run`: each job has a daemon thread, and the caller's thread waits."""

    mode = Mode.BLOCKING

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()

    def start(self, work: Work) -> Callable[[], object]:
        async def awaited() -> None:
            await work()

        threads.spawn(lambda: run_blocking(awaited()))
        return lambda: None  # a thread cannot be cancelled; its context stops further calls

    def post(self, message: Message) -> None:
        self._inbox.put(message)

    async def receive(self, timeout: float | None) -> Message | None:
        for seconds in threads.slices(timeout):
            with contextlib.suppress(queue.Empty):
                return self._inbox.get(timeout=seconds)
        return None

    def drain(self) -> list[Message]:
        return [self._inbox.get() for _ in range(self._inbox.qsize())]


class AsyncioDriver(Generic[Message]):
    """For `arun`: each job is a task on the caller's event loop."""

    mode = Mode.ASYNC

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._inbox: asyncio.Queue[Message] = asyncio.Queue()
        self._tasks: set[asyncio.Future[None]] = set()

    def start(self, work: Work) -> Callable[[], object]:
        task = asyncio.ensure_future(work())
        self._tasks.add(task)  # the loop holds tasks only weakly
        task.add_done_callback(self._tasks.discard)
        return lambda: self._on_loop(task.cancel)

    def post(self, message: Message) -> None:
        self._on_loop(self._inbox.put_nowait, message)

    def _on_loop(self, function: Callable[..., object], *args: object) -> None:
        with contextlib.suppress(RuntimeError):  # abandoned work can outlive the loop
            if threading.get_ident() == self._thread:
                function(*args)
            else:
                self._loop.call_soon_threadsafe(function, *args)

    async def receive(self, timeout: float | None) -> Message | None:
        if not self._inbox.empty():
            return self._inbox.get_nowait()
        try:
            async with asyncio.timeout(timeout):
                return await self._inbox.get()
        except TimeoutError:
            return None

    def drain(self) -> list[Message]:
        return [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]


@dataclass(slots=True)
class JobMessage:
    """From a job to the loop: its outcome, its progress, or an error to raise."""

    key: str
    at: float
    content: Outcome | Step | Event | BaseException


_WAKE_UP = JobMessage("", 0, Outcome())


class Attempt(Protocol):
    """What the loop needs of a `JobAttempt`."""

    async def run(self, mode: Mode) -> Outcome: ...

    def seconds_left(self) -> float | None: ...

    def abandon(self, message: str | None = None) -> Outcome: ...


@dataclass(slots=True)
class _RunningJob:
    job: Job
    due: float | None
    """When it is to start, or if it has started, when it times out."""
    attempt: Attempt | None = None
    cancel: Callable[[], object] | None = None


class RunLoop:
    """Drives a run from the moment it is begun or resumed until it ends, pauses or is left.

    Records are saved before anything can depend on them: before a job starts, an event is seen,
    a person is asked, or the loop waits. A job that is one tool call saves them itself, in the
    same write as the start of its call.
    """

    def __init__(
        self,
        journal: RunJournal,
        start_job: Callable[[Job, JobJournal, Post], Attempt],
        driver: Driver[JobMessage],
        *,
        is_watched: bool,
        on_pause: Callable[[Pause], Any] | None,
        check_decision: Callable[[Any], Any],
    ) -> None:
        self._journal, self._start_job, self._driver = journal, start_job, driver
        self._is_watched, self._on_pause = is_watched, on_pause
        self._check_decision = check_decision
        self._run = journal.run
        self._machine = Machine(journal.run, is_watched=is_watched)
        self._origin = time.monotonic() - journal.run.now
        self._commands: deque[Command] = deque()
        self._events: deque[Event] = deque()
        self._jobs: dict[str, _RunningJob] = {}
        self._announced: WaitingPause | None = None
        self._asked: WaitingPause | None = None
        self._is_asking = self._is_stopped = self._job_will_save = False
        self._jobs_lock = threading.RLock()
        """Held to start a job or to give one up, since a cancellation comes from any thread."""
        journal.on_cancel = self._on_cancel

    def open(self, decision: Any = None, *, is_retry: bool = False) -> None:
        if is_retry:
            self._tell(inputs.RetryAsked(self._run.now))
        if self._run.phase is Phase.ENDED:
            return
        if decision is not None:  # it comes before anything starts
            self._tell(inputs.RunSuspended(self._now()))
            self._tell(inputs.PauseDecided(self._now(), decision))
        self._tell(inputs.RunOpened(self._now()))

    async def next_event(self) -> Event | None:
        """Move the run on to its next event. `None` means that it has ended or paused."""
        try:
            return await self._next_event()
        except (RunError, AbandonedError):
            if self._is_cancelled:  # and so a save or a job was refused
                return None
            raise

    async def _next_event(self) -> Event | None:
        while not self._events:
            if self._is_cancelled:
                return None
            pause = None if self._commands else self._run.shown_pause
            if pause is not None and pause is not self._announced:
                self._announced, shown = pause, self._shown_pause()
                self._events.append(Paused(run_id=shown.run_id, at=self._run.now, pause=shown))
            elif pause is not None and pause is not self._asked and self._on_pause is not None:
                self._asked = pause
                await self._ask(self._on_pause, pause)
            elif self._commands or self._jobs:
                await self._advance()
            else:
                return None
        if self._is_watched:
            await self._save()
        return self._events.popleft()

    def stop(self) -> None:
        """Give up whatever is running, and record whatever has finished. It does not wait."""
        self._is_stopped, self._journal.on_cancel = True, None
        unstarted = [command.key for command in self._commands if isinstance(command, Job)]
        unstarted += [key for key, running in self._jobs.items() if running.attempt is None]
        arrived = self._driver.drain()
        for running in self._jobs.values():
            self._abandon(running, "The run was stopped.")
        jobs, self._jobs = self._jobs, {}
        if not self._journal.is_torn and (unstarted or jobs):
            self._tell(inputs.RunSuspended(self._now(), tuple(unstarted)))
            for message in arrived:
                if isinstance(message.content, Outcome) and message.key in jobs:
                    self._tell(inputs.JobFinished(message.at, message.key, message.content))
        self._commands.clear()

    @property
    def _is_cancelled(self) -> bool:
        return self._journal.run.is_cancelled

    def _on_cancel(self) -> None:
        """The run's end is on record. The caller may be away, so its jobs are stopped from here."""
        with self._jobs_lock:
            self._is_stopped = True
            for running in list(self._jobs.values()):
                self._abandon(running, inputs.CANCELLED)
        self._driver.post(_WAKE_UP)

    def _now(self) -> float:
        return round((time.monotonic() - self._origin) * 1e6) / 1e6  # quicker than with `ndigits`

    def _tell(self, given: inputs.Input) -> None:
        given = self._journal.storable_input(given)
        with self._journal.lock:
            # If it is torn, a job was interrupted, and is about to say so.
            if not (self._journal.is_torn or self._is_cancelled):
                self._commands += self._journal.commit(lambda: self._machine.handle(given))
        self._job_will_save = False

    async def _save(self) -> None:
        if self._journal.has_unsaved:
            await self._driver.mode.call(self._journal.save, None)

    async def _advance(self) -> None:
        if not self._commands:
            if not self._job_will_save:
                await self._save()
            await self._wait()
            return
        command = self._commands[0]
        if isinstance(command, Job) and not (isinstance(command, StepJob) and command.is_one_call):
            await self._save()
        self._dispatch(self._commands.popleft())

    def _dispatch(self, command: Command) -> None:
        if isinstance(command, Job):
            running = self._jobs[command.key] = _RunningJob(command, self._now() + command.delay)
            if not command.delay:
                self._start(running)
        elif not isinstance(command, CancelJob):
            self._events.append(command)
        elif dropped := self._jobs.pop(command.key, None):
            # Its tokens were spent all the same.
            outcome = self._abandon(dropped, "Dropped.")
            self._tell(inputs.JobFinished(self._now(), command.key, outcome))

    def _start(self, running: _RunningJob) -> None:
        job, driver = running.job, self._driver

        def post(content: Outcome | Step | Event | BaseException) -> None:
            driver.post(JobMessage(job.key, self._now(), content))

        def is_wanted() -> bool:
            is_over = self._is_stopped or self._is_cancelled
            return not is_over and self._machine.is_running(job.key)

        async def work() -> None:
            try:
                post(await attempt.run(driver.mode))
            except asyncio.CancelledError:
                # If we cancelled it, nobody reads this. If a tool did, its step fails.
                post(attempt.abandon("The call was cancelled."))
            except BaseException as error:
                post(error)

        if isinstance(job, StepJob):
            clock = self._now if job.step.code else None
            journal: JobJournal = SharedJobJournal(
                self._journal, (job.step.id, job.item), is_wanted, clock
            )
            self._job_will_save = job.is_one_call
        else:
            journal = JobJournal()
        attempt = self._start_job(job, journal, post)
        left = attempt.seconds_left()
        with self._jobs_lock:
            if not self._is_stopped:
                running.attempt, running.due = attempt, None if left is None else self._now() + left
                running.cancel = driver.start(work)

    def _abandon(self, running: _RunningJob, message: str | None = None) -> Outcome:
        with self._jobs_lock:
            outcome = running.attempt.abandon(message) if running.attempt else Outcome()
            if running.cancel is not None:
                running.cancel()
        return outcome

    async def _wait(self) -> None:
        timed = [(each.due, key) for key, each in self._jobs.items() if each.due is not None]
        due, key = min(timed, default=(None, ""))
        message = await self._driver.receive(None if due is None else max(due - self._now(), 0))
        if message is not None:
            self._read(message)
        elif (running := self._jobs[key]).attempt is None:
            self._start(running)
        elif left := running.attempt.seconds_left():  # a retry has won it more time
            running.due = self._now() + left
        else:
            outcome = self._abandon(self._jobs.pop(key))
            self._tell(inputs.JobFinished(self._now(), key, outcome))

    def _read(self, message: JobMessage) -> None:
        key, at, content = message.key, message.at, message.content
        if key not in self._jobs:
            return  # it timed out or was dropped
        if isinstance(content, BaseException):
            raise content
        if isinstance(content, Outcome):
            del self._jobs[key]
            self._tell(inputs.JobFinished(at, key, content))
        elif isinstance(content, Step):
            self._tell(inputs.StepStreamed(at, key, content))
        else:
            self._events.append(content.model_copy(update={"at": at}))

    def _shown_pause(self) -> Pause:
        shown = pause_of(self._run)
        assert shown is not None
        return shown

    async def _ask(self, on_pause: Callable[[Pause], Any], pause: WaitingPause) -> None:
        """`on_pause` holds the caller's thread, so independent steps are run from another."""
        await self._save()
        mode, idle_since, shown = self._driver.mode, promise(), self._shown_pause()
        self._is_asking = True
        self._driver.start(lambda: self._run_while_asking(idle_since))
        try:
            decision = await ask(mode, on_pause, shown)
        finally:
            self._is_asking = False
            self._driver.post(_WAKE_UP)
            idle = await mode.wait(idle_since)
        if not self._jobs:
            self._origin += self._now() - idle  # a person's time is not the run's
        if decision is not None and self._run.shown_pause is pause:
            self._tell(inputs.PauseDecided(self._now(), self._check_decision(decision)))

    async def _run_while_asking(self, idle_since: Future[float]) -> None:
        try:
            while self._is_asking and not self._is_stopped and (self._commands or self._jobs):
                await self._advance()
            await self._save()
            idle_since.set_result(self._now())
        except BaseException as error:
            idle_since.set_exception(error)


async def ask(mode: Mode, on_pause: Callable[[Pause], Any], pause: Pause) -> Any:
    """What `on_pause` decides, whether it is sync or async."""
    try:
        if inspect.iscoroutinefunction(on_pause):
            return await mode.call(None, on_pause, pause)
        return await mode.settle(await mode.call(on_pause, None, pause))
    except GraphInterrupt:
        raise ConfigurationError(
            "on_pause called interrupt(). The graph would start the task again, and the decision "
            "could go to a call that nobody saw. Use agent.as_node(), with no on_pause."
        ) from None
