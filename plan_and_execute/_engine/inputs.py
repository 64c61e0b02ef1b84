"""What the machine is told. `at` is seconds since the run began, less time spent paused."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from plan_and_execute._engine.jobs import Outcome
from plan_and_execute._plan.step import Step

CANCELLED = "The run was cancelled."


@dataclass(frozen=True, slots=True)
class RunOpened:
    """The run begins, or is taken up again. Jobs that were running before are lost."""

    at: float


@dataclass(frozen=True, slots=True)
class RetryAsked:
    """A run that ended in an error is to go on, once it is opened. Any other is left as it is."""

    at: float


@dataclass(frozen=True, slots=True)
class StepStreamed:
    """A checked step has arrived in a plan that is still streaming."""

    at: float
    key: str
    step: Step


@dataclass(frozen=True, slots=True)
class JobFinished:
    """The job with this key has ended, or was given up."""

    at: float
    key: str
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class PauseDecided:
    """The standing pause is decided."""

    at: float
    decision: Any


@dataclass(frozen=True, slots=True)
class RunSuspended:
    """Start nothing until the run is opened again. The jobs in `unstarted` never began."""

    at: float
    unstarted: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RunAborted:
    """End the run for good, with this error, as soon as its running jobs have finished."""

    at: float
    reason: str


@dataclass(frozen=True, slots=True)
class RunCancelled:
    """End the run now and for good, unless it has ended. Its running jobs are cut off."""

    at: float


Input: TypeAlias = (
    RunOpened
    | RetryAsked
    | StepStreamed
    | JobFinished
    | PauseDecided
    | RunSuspended
    | RunAborted
    | RunCancelled
)
