"""Runs kept in a store. A run is restored by replaying its journal through a new machine.

The first entry holds the settings. Each later one holds a fact, the keys of the jobs that it
starts, and any part of `current_run().state` that has changed. An entry is saved before its jobs
are called.
"""

import logging
import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

# Replaying finds classes only among those that are loaded, and transcripts hold messages.
import langchain_core.messages.ai  # noqa: F401

from plan_and_execute._core.errors import RunError
from plan_and_execute._core.result import RunResult
from plan_and_execute._engine.inputs import (
    Input,
    JobFinished,
    PauseDecided,
    RunSettings,
    StepStreamed,
)
from plan_and_execute._engine.jobs import Failure, Job, Outcome
from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.outbox import Command
from plan_and_execute._runtime.storage import codec
from plan_and_execute._runtime.storage.lease import Lease
from plan_and_execute._runtime.storage.records import from_record, to_record
from plan_and_execute._runtime.storage.store import Store

logger = logging.getLogger("plan_and_execute")


class StoredRuns:
    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        self.store = Store(location, create=create)

    def create(self, settings: RunSettings, *, is_named: bool = True) -> "StoredLedger":
        try:
            first = to_record(settings)
        except codec.UnstorableError as error:
            raise RunError(f"The run's inputs, history or plan cannot be saved. {error}") from None
        return StoredLedger(
            Machine(settings), self.store.create(settings.run_id, settings.task, first)
        )

    def claim(self, run_id: str) -> "StoredLedger":
        journal = self.store.claim(run_id)
        try:
            return StoredLedger(replay(journal.entries), journal)
        except BaseException:
            journal.release("interrupted")
            raise

    def read(self, run_id: str) -> RunResult:
        return self.peek(run_id).result()

    def peek(self, run_id: str) -> Machine:
        """The run, for looking at only: it needs no lease, nor the user's classes."""
        return replay(self.store.read(run_id), lenient=True)

    def delete(self, run_id: str) -> None:
        self.store.delete(run_id)


def replay(entries: Sequence[dict[str, Any]], *, lenient: bool = False) -> Machine:
    machine = Machine(from_record(entries[0], lenient=lenient))
    for position, entry in enumerate(entries[1:], 1):
        started = _keys(machine.handle(from_record(entry["fact"], lenient=lenient)))
        if started != entry.get("starts", []):
            raise RunError(
                f"Run {machine.settings.run_id!r} does not replay as it was saved (entry "
                f"{position}), so going on could repeat a step. Open it with the version of "
                "plan-and-execute, and of your own classes, that saved it."
            )
        for name, value in entry.get("state", {}).items():
            machine.state[name] = codec.decode(value, lenient=lenient)
        for name in entry.get("unset", ()):
            machine.state.pop(name, None)
    return machine


def _keys(commands: Sequence[Command]) -> list[str]:
    return [command.key for command in commands if isinstance(command, Job)]


class StoredLedger:
    def __init__(self, machine: Machine, journal: Lease) -> None:
        self.machine = machine
        self._journal = journal
        self._unsaved: list[dict[str, Any]] = []
        self._state = StateChanges(machine.state)
        self._is_sound = True
        self._saving = threading.Lock()

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def tell(self, fact: Input) -> Sequence[Command]:
        if isinstance(fact, StepStreamed) or not self._is_sound:
            return self.machine.handle(fact)  # with a store, a draft is only shown
        fact, record = storable(fact)
        self._is_sound = False  # until noted: after Ctrl-C in here, nothing may follow the gap
        commands = self.machine.handle(fact)
        entry = {"fact": record, "starts": _keys(commands), **self._state.since_last()}
        self._unsaved.append({key: value for key, value in entry.items() if value})
        self._is_sound = True
        return commands

    def flush(self) -> None:
        with self._saving:
            batch = self._unsaved[:]
            try:
                self._journal.append(batch)
            except BaseException:
                self._is_sound = False
                self._unsaved.clear()
                raise
            del self._unsaved[: len(batch)]

    def release(self) -> None:
        machine = self.machine
        is_at_rest = self._is_sound and (machine.is_finished or machine.pause is not None)
        try:
            self._journal.release(machine.result().status if is_at_rest else "interrupted")
        except RunError as error:  # the lease lapses by itself, and the run's own news matters more
            logger.warning("%s", error)


def storable(fact: Input) -> tuple[Input, Any]:
    """The fact and its record. A result that cannot be stored becomes its step's failure."""
    try:
        return fact, to_record(fact)
    except codec.UnstorableError as error:
        if isinstance(fact, PauseDecided):
            raise RunError(f"The decision cannot be saved. {error}") from None
        if not isinstance(fact, JobFinished):
            raise
        failure = Failure(f"It ran, but its result cannot be saved. {error}", "final")
        outcome = Outcome(
            failure=failure, spend=fact.outcome.spend, tools_used=fact.outcome.tools_used
        )
        return storable(replace(fact, outcome=outcome))


class StateChanges:
    """Follows `current_run().state`, so that only what changed is saved again."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        self._unstorable: set[str] = set()
        self._saved = self._encoded()

    def since_last(self) -> dict[str, Any]:
        before, self._saved = self._saved, self._encoded()
        changed = {k: v for k, v in self._saved.items() if k not in before or before[k] != v}
        return {"state": changed, "unset": [name for name in before if name not in self._state]}

    def _encoded(self) -> dict[str, Any]:
        encoded = {}
        for name, value in dict(self._state).items():
            try:
                encoded[name] = codec.encode(value)
            except RuntimeError:  # a running step is changing it, and will finish later
                continue
            except codec.UnstorableError as error:
                if name not in self._unstorable:
                    self._unstorable.add(name)
                    logger.warning("state[%r] will not survive a resume. %s", name, error)
        return encoded
