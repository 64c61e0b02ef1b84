"""Runs kept in memory, for an agent that has no store."""

import threading
from collections.abc import Sequence

from plan_and_execute._core.errors import RunError
from plan_and_execute._core.result import RunResult
from plan_and_execute._engine.inputs import Input, RunSettings
from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.outbox import Command

_MAX_REMEMBERED = 32


class MemoryRuns:
    """Paused runs wait for as long as the agent lives. Of the others, only a few are kept."""

    def __init__(self) -> None:
        self._machines: dict[str, Machine] = {}
        self._held: set[str] = set()
        self._forgettable: dict[str, None] = {}
        self._lock = threading.RLock()  # a collected generator can release a run at any moment

    def create(self, settings: RunSettings, *, is_named: bool) -> "MemoryLedger":
        with self._lock:
            if settings.run_id in self._machines:
                raise RunError(
                    f"Run {settings.run_id!r} already exists. "
                    "Resume it, delete it, or choose another run_id."
                )
            machine = self._machines[settings.run_id] = Machine(settings)
            self._held.add(settings.run_id)
        return MemoryLedger(self, machine, is_wanted=is_named)

    def claim(self, run_id: str) -> "MemoryLedger":
        with self._lock:
            machine = self._idle(run_id)
            self._held.add(run_id)
            self._forgettable.pop(run_id, None)
        return MemoryLedger(self, machine, is_wanted=True)

    def read(self, run_id: str) -> RunResult:
        return self._find(run_id).result()

    def delete(self, run_id: str) -> None:
        with self._lock:
            self._idle(run_id)
            del self._machines[run_id]
            self._forgettable.pop(run_id, None)

    def release(self, machine: Machine, is_wanted: bool) -> None:
        run_id = machine.settings.run_id
        with self._lock:
            self._held.discard(run_id)
            if machine.is_finished and not is_wanted:
                del self._machines[run_id]
            elif machine.pause is None:
                self._forgettable[run_id] = None
            if len(self._forgettable) > _MAX_REMEMBERED:
                self.delete(next(iter(self._forgettable)))

    def _idle(self, run_id: str) -> Machine:
        if run_id in self._held:
            raise RunError(f"Run {run_id!r} is still running. Wait for it to pause or end.")
        return self._find(run_id)

    def _find(self, run_id: str) -> Machine:
        if run_id not in self._machines:
            raise RunError(
                f"This agent has no run {run_id!r}. Without a store, a run lives only in the "
                'agent that began it; pass store="runs.db" to keep runs.'
            )
        return self._machines[run_id]


class MemoryLedger:
    has_unsaved = False

    def __init__(self, runs: MemoryRuns, machine: Machine, *, is_wanted: bool) -> None:
        self.machine = machine
        self._runs, self._is_wanted = runs, is_wanted

    def tell(self, fact: Input) -> Sequence[Command]:
        return self.machine.handle(fact)

    def flush(self) -> None:
        """The machine is the only copy."""

    def release(self) -> None:
        self._runs.release(self.machine, self._is_wanted)
