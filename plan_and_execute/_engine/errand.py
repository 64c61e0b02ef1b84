"""The one job at a time that is not a step: planning, summarizing or caching."""

from dataclasses import replace

from plan_and_execute._engine.jobs import CacheJob, Failure, Job, PlanJob, SummaryJob
from plan_and_execute._engine.outbox import Outbox

ROLES: dict[type[Job], str] = {PlanJob: "planner", SummaryJob: "summarizer", CacheJob: "cache"}


class Errand:
    def __init__(self, dispatch: Outbox) -> None:
        self.job: Job | None = None
        self.key: str | None = None
        """The running attempt's. `None` while the job waits to be launched."""
        self._dispatch = dispatch
        self._tried = 0
        self._delay = 0.0

    def set(self, job: Job | None) -> None:
        self.job, self.key, self._tried, self._delay = job, None, 0, 0

    @property
    def is_due(self) -> bool:
        return self.job is not None and self.key is None

    def launch(self) -> None:
        assert self.job is not None
        self.key = self._dispatch.launch(self.job, ROLES[type(self.job)], self._delay)

    def retry(self, failure: Failure) -> bool:
        """Make the job due again, if this failure allows. Errands have no effects to repeat."""
        self._tried += failure.tries
        if failure.kind == "lost":
            failure = replace(failure, kind="transient")
        delay = self._dispatch.retry(failure, self._tried)
        if delay is not None:
            self.key, self._delay = None, delay
        return delay is not None
