"""The calls that a code step has under way. Only the step's own thread uses this."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from plan_and_execute._engine.jobs import Failure, Outcome, StepJob
from plan_and_execute._runtime.context import JobContext, Part
from plan_and_execute._runtime.modes import AbandonedError

_SLOT_POLL_SECONDS = 0.01


class Parts:
    """Starts calls by their places, as many at once as the run allows, and watches their time."""

    def __init__(
        self,
        context: JobContext,
        start: Callable[[StepJob, str], Part],
        slots: threading.Semaphore,
    ) -> None:
        self._context, self._start_part, self._slots = context, start, slots
        self._queued: dict[str, tuple[str, StepJob]] = {}
        self._running: dict[str, tuple[Part, Callable[[], None]]] = {}
        self._ended: dict[str, Part] = {}
        self._timed_out: dict[str, Outcome] = {}
        self._changed = threading.Event()
        self.counts: Counter[str] = Counter()
        """How many have been asked for, by the name of the tool."""
        self.finished = 0
        context.stop.add_done_callback(lambda _: self._changed.set())

    def __contains__(self, place: str) -> bool:
        return place in self._queued or place in self._running or place in self._ended

    @property
    def has_room(self) -> bool:
        return not self._queued and len(self._running) < self._context.limits.max_concurrency

    def add(self, place: str, name: str, job: StepJob) -> None:
        self._queued[place] = name, job
        self.counts[name] += 1

    def has_ended(self, place: str) -> bool:
        return place in self._ended

    def success_at(self, place: str) -> Outcome | None:
        outcome = _outcome_of(self._ended[place]) if place in self._ended else None
        is_bad = outcome is None or outcome.failure or outcome.request or place in self._timed_out
        return None if is_bad else outcome

    def take(self, place: str) -> tuple[Outcome, bool]:
        """An ended call's outcome, and whether it hit a limit. Raises what the caller must see."""
        part = self._ended.pop(place)
        if place in self._timed_out:
            return self._timed_out.pop(place), True
        if part.outcome.cancelled():
            return Outcome(failure=Failure("The call was cancelled.")), True
        return part.outcome.result(), part.context.limit_failure is not None

    def advance(self, wanted: str | None = None) -> None:
        """Note what has ended, and start what may start, the call at `wanted` first."""
        for place, (part, free_slot) in list(self._running.items()):
            if not part.outcome.done() and part.seconds_left() == 0:
                self._timed_out[place] = self._charge(part.abandon())
            elif not part.outcome.done():
                continue
            elif outcome := _outcome_of(part):
                self._charge(outcome)
            free_slot()
            self._ended[place], self.finished = part, self.finished + 1
            del self._running[place]
        while self._queued and self._slots.acquire(blocking=False):
            self._start(wanted if wanted in self._queued else next(iter(self._queued)))

    def wait(self, wanted: str | None, seconds: float | None = None) -> None:
        """Until some call ends, for `seconds` at most. Raises if the step is given up."""
        self._changed.clear()
        finished = self.finished
        self.advance(wanted)
        if self.finished == finished and not self._context.stop.done():
            waits = [seconds, *(part.seconds_left() for part, _ in self._running.values())]
            waits.append(_SLOT_POLL_SECONDS if self._queued else None)
            self._changed.wait(min([threading.TIMEOUT_MAX, *(w for w in waits if w is not None)]))
            self.advance(wanted)
        if self._context.stop.done():
            raise AbandonedError

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.wait(None, left)

    def settle(self) -> None:
        """Let the reads that were made ahead finish, and start no more of them."""
        self.counts.subtract(name for name, _ in self._queued.values())
        self._queued.clear()
        while self._running:
            self.wait(None)

    def abandon(self) -> None:
        self._queued.clear()
        while self._running:
            part, free_slot = self._running.popitem()[1]
            self._charge(_outcome_of(part) or part.abandon())
            free_slot()

    def _start(self, place: str) -> None:
        held = [self._slots]

        def free_slot() -> None:
            with suppress(IndexError):
                held.pop().release()
            self._changed.set()

        part = self._start_part(self._queued.pop(place)[1], place)
        self._running[place] = part, free_slot
        part.outcome.add_done_callback(lambda _: free_slot())

    def _charge(self, outcome: Outcome) -> Outcome:
        with self._context.run.lock:
            self._context.models.unrecorded += outcome.spend
        self._context.own_code.tools_used += outcome.tools_used
        return outcome


def _outcome_of(part: Part) -> Outcome | None:
    future = part.outcome
    has_one = future.done() and not future.cancelled() and future.exception() is None
    return future.result() if has_one else None
