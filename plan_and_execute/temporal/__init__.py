"""The same agent on Temporal: a `TemporalWorker` serves it, and a `TemporalClient` runs tasks.

To follow a run: the client starts a `RunWorkflow`, whose loop gives inputs to the machine and
the machine's jobs to `Activities`, on whichever worker is free.
"""

from plan_and_execute._plan.errors import import_extra

import_extra("temporalio", "temporal")

from plan_and_execute.temporal._client import TemporalClient  # noqa: E402
from plan_and_execute.temporal._worker import TemporalWorker  # noqa: E402

__all__ = ["TemporalClient", "TemporalWorker"]
