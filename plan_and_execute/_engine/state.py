"""The steps of a run: how far each has got, and which can start."""

import heapq
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from plan_and_execute._core.order import Order
from plan_and_execute._core.step import Step, StepStatus
from plan_and_execute._engine.jobs import Failure, TokenUsage, Transcript


@dataclass(eq=False, slots=True)
class StepState:
    step: Step
    position: int
    status: StepStatus = "pending"
    unmet: int = 0
    waiters: list[int] = field(default_factory=list)
    text: str | None = None
    failure: Failure | None = None
    attempts: int = 0
    started: float | None = None
    finished: float | None = None
    spend: TokenUsage = field(default_factory=TokenUsage)
    tools_used: dict[str, None] = field(default_factory=dict)
    items: list[Any] | None = None
    """The `for_each` list, once it is known."""
    open_items: int = 0
    item_outputs: dict[int, Any] = field(default_factory=dict)
    item_texts: dict[int, str] = field(default_factory=dict)
    item_failures: dict[int, Failure] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class WorkItem:
    """What one job works on: a step, or one item of a `for_each` step."""

    state: StepState
    item: int | None = None
    attempts: int = 0
    tried: int = 0
    args: dict[str, Any] | None = None
    is_new: bool = True
    confirmed: bool = False
    transcript: Transcript | None = None
    decisions: dict[str, Any] = field(default_factory=dict)

    def __lt__(self, other: "WorkItem") -> bool:
        return (self.state.position, self.item or 0) < (other.state.position, other.item or 0)


class StepGraph:
    """Steps in plan order. A round is the steps of the newest plan."""

    def __init__(self, read_only: Collection[str]) -> None:
        self.states: dict[int, StepState] = {}
        self.outputs: dict[int, Any] = {}
        self.round: list[StepState] = []
        self._read_only = read_only
        self._order = Order(read_only)
        self._ready: list[WorkItem] = []

    def __iter__(self) -> Iterator[StepState]:
        return iter(list(self.states.values()))

    def having(self, *statuses: StepStatus) -> list[StepState]:
        return [state for state in self if state.status in statuses]

    def failures(self) -> str:
        """This round's failures in words; empty if there are none."""
        failed = ((state.step.id, state.failure) for state in self.round)
        return " ".join(f"Step {n} failed: {failure.message}" for n, failure in failed if failure)

    def new_round(self) -> None:
        """Forget the steps that have not started, to make room for another plan."""
        self.forget([state for state in self.round if state.status == "pending"])
        self.round, self._order = [], Order(self._read_only)

    def keep_first(self, count: int) -> list[StepState]:
        """Cut the round short, and return the steps that were cut."""
        self.round, cut = self.round[:count], self.round[count:]
        self.forget(cut)
        self._order = Order(self._read_only)
        for state in self.round:
            self._order.add(state.step)
        return cut

    def forget(self, states: list[StepState]) -> None:
        gone = {state.step.id for state in states}
        for step_id in gone:
            del self.states[step_id]
            self.outputs.pop(step_id, None)
        for state in self.states.values():
            state.waiters = [waiter for waiter in state.waiters if waiter not in gone]
        self._ready = sorted(unit for unit in self._ready if unit.state.step.id not in gone)

    def add(self, step: Step) -> StepState:
        """Append a step. It is skipped at once if it waits for one that did not complete."""
        state = StepState(step, position=len(self.states))
        for needed in (self.states[step_id] for step_id in self._order.add(step)):
            if needed.status in ("failed", "skipped"):
                state.status = "skipped"
            elif needed.status != "completed":
                state.unmet += 1
                needed.waiters.append(step.id)
        self.states[step.id] = state
        self.round.append(state)
        if state.status == "pending" and not state.unmet:
            self.queue(WorkItem(state))
        return state

    def queue(self, unit: WorkItem) -> None:
        heapq.heappush(self._ready, unit)

    def take(self) -> WorkItem | None:
        """The ready unit that comes first in the plan."""
        return heapq.heappop(self._ready) if self._ready else None

    def complete(self, state: StepState) -> None:
        state.status = "completed"
        for waiter in (self.states[step_id] for step_id in state.waiters):
            waiter.unmet -= 1
            if waiter.status == "pending" and not waiter.unmet:
                self.queue(WorkItem(waiter))

    def fail(self, state: StepState) -> list[StepState]:
        """Fail a step, and return the steps that are skipped because they wait for it."""
        state.status = "failed"
        skipped, reached = [], list(state.waiters)
        while reached:
            waiter = self.states[reached.pop()]
            if waiter.status == "pending":
                waiter.status = "skipped"
                skipped.append(waiter)
                reached += waiter.waiters
        return sorted(skipped, key=lambda waiter: waiter.position)
