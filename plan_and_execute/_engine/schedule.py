"""Which work can start next. It is worked out from the state, and is never saved."""

import heapq
from collections import Counter, defaultdict
from itertools import islice

from plan_and_execute._engine.state import RunState, StepState, WorkItem
from plan_and_execute._plan.references import Order, needs


class Schedule:
    """A queue of the work that is ready, and what each other step of the newest plan waits for."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self.rebuild()

    def rebuild(self) -> list[StepState]:
        """Start afresh from the state. Returns the steps that wait for one that has failed."""
        run = self._run
        self._order = Order(run.settings.read_only)
        self._waiters: defaultdict[int, list[StepState]] = defaultdict(list)
        self._unmet: Counter[StepState] = Counter()
        self._blocked: set[StepState] = set()
        self._reopened: list[int] = []
        self._ready: list[WorkItem] = []
        self._busy = {*run.running, *(pause.work for pause in run.pauses)}
        return [state for state in run.current_steps if not self.add(state)]

    def add(self, state: StepState) -> bool:
        """Take the plan's next step. False if it is pending and can never start."""
        run = self._run
        if state.round == run.round:
            waits_for = [*self._order.add(state.step), *self._reopened]
        else:  # a step of an earlier plan that is done again comes before all the rest
            waits_for, self._reopened = [*needs(state.step), *self._reopened], [state.step.id]
        own = [n for n in dict.fromkeys(waits_for) if n not in run.settings.earlier]
        for needed in (self._run.steps[step_id] for step_id in own):
            self._waiters[needed.step.id].append(state)
            self._unmet[state] += needed.status != "completed"
            if needed.status in ("failed", "skipped") or needed in self._blocked:
                self._blocked.add(state)
        if state.status == "running" or (state.status == "pending" and not self._unmet[state]):
            for work in self.open_work(state):
                if work not in self._busy:
                    self.queue(work)
        return state.status != "pending" or state not in self._blocked

    def open_work(self, state: StepState) -> list[WorkItem]:
        """The work of a step that has not ended and waits for no other work of the step."""
        if state.items is None:
            return [] if state.step.replan and state.status == "running" else [state.work()]
        most = 1 if self._run.settings.takes_turns(state.step) else None
        return [state.work(item) for item in islice(state.open_items(), most)]

    def queue(self, work: WorkItem) -> None:
        heapq.heappush(self._ready, work)

    def take(self) -> WorkItem | None:
        """The ready work that comes first in the plan."""
        return heapq.heappop(self._ready) if self._ready else None

    def release_waiters(self, completed: StepState) -> None:
        for waiter in self._waiters[completed.step.id]:
            self._unmet[waiter] -= 1
            if waiter.status == "pending" and not self._unmet[waiter]:
                for work in self.open_work(waiter):
                    self.queue(work)

    def waiting_for(self, state: StepState) -> list[StepState]:
        """The steps that wait for this one, directly or not, in plan order."""
        found, reached = set(), list(self._waiters[state.step.id])
        while reached:
            if (waiter := reached.pop()) not in found:
                found.add(waiter)
                reached += self._waiters[waiter.step.id]
        return sorted(found, key=lambda waiter: waiter.position)
