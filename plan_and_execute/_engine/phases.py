"""The phases of a run, and every way from one to another.

    STARTING -> PLANNING <-> RUNNING -> SUMMARIZING -> ENDED <-> CACHING
                              ^   |
                              |   v
                            APPROVING

If the planner reviews results, REVIEWING comes before ENDED, and may lead back to PLANNING.
A step that waits for a decision does not change the phase, since independent steps go on.
A retry takes a run that has ended back to RUNNING.
"""

from enum import Enum, auto

from plan_and_execute._engine import records
from plan_and_execute._plan.errors import RunError


class Phase(Enum):
    STARTING = auto()
    PLANNING = auto()
    """The planner has a job. Read-only steps of the first plan may start as it streams."""
    APPROVING = auto()
    RUNNING = auto()
    SUMMARIZING = auto()
    REVIEWING = auto()
    ENDED = auto()
    CACHING = auto()
    """The result stands, and the planner's cache is being brought up to date."""


TRANSITIONS: dict[tuple[Phase, type], Phase] = {
    (Phase.STARTING, records.PlanRequested): Phase.PLANNING,
    (Phase.STARTING, records.PlanAdopted): Phase.RUNNING,
    (Phase.STARTING, records.RunEnded): Phase.ENDED,
    (Phase.PLANNING, records.PlanAdopted): Phase.RUNNING,
    (Phase.PLANNING, records.PlanRejected): Phase.RUNNING,
    (Phase.PLANNING, records.WentOn): Phase.RUNNING,
    (Phase.PLANNING, records.RunEnded): Phase.ENDED,
    (Phase.APPROVING, records.PlanDecided): Phase.RUNNING,
    (Phase.APPROVING, records.RunEnded): Phase.ENDED,
    (Phase.RUNNING, records.ApprovalRequested): Phase.APPROVING,
    (Phase.RUNNING, records.PlanAdopted): Phase.RUNNING,
    (Phase.RUNNING, records.PlanRequested): Phase.PLANNING,
    (Phase.RUNNING, records.SummaryRequested): Phase.SUMMARIZING,
    (Phase.RUNNING, records.RunEnded): Phase.ENDED,
    (Phase.SUMMARIZING, records.RunEnded): Phase.ENDED,
    (Phase.RUNNING, records.ReviewRequested): Phase.REVIEWING,
    (Phase.SUMMARIZING, records.ReviewRequested): Phase.REVIEWING,
    (Phase.REVIEWING, records.PlanRequested): Phase.PLANNING,
    (Phase.REVIEWING, records.RunEnded): Phase.ENDED,
    (Phase.ENDED, records.CacheUpdateRequested): Phase.CACHING,
    (Phase.CACHING, records.CacheUpdated): Phase.ENDED,
    (Phase.ENDED, records.RunRetried): Phase.RUNNING,
    (Phase.CACHING, records.RunRetried): Phase.RUNNING,
}
_CHANGES_PHASE = frozenset(kind for _, kind in TRANSITIONS)


def next_phase(phase: Phase, record: records.Record) -> Phase:
    """The phase after a record. Raises `RunError` if the record cannot come in this one."""
    kind = type(record)
    if kind not in _CHANGES_PHASE:
        return phase
    if (phase, kind) not in TRANSITIONS:
        raise RunError(f"The journal is damaged: {kind.__name__} cannot come in {phase.name}.")
    return TRANSITIONS[phase, kind]
