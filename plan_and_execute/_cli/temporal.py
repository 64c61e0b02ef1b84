"""The command's use of Temporal: serving an agent, and reaching the workers that do."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from plan_and_execute._cli import output
from plan_and_execute.temporal import TemporalClient, TemporalWorker

if TYPE_CHECKING:
    from plan_and_execute._agent.agent import PlanAndExecuteAgent


def serve_agent(
    agent: "PlanAndExecuteAgent",
    address: str | None,
    *,
    namespace: str | None,
    task_queue: str | None,
    max_jobs: int | None,
) -> int:
    options: dict[str, Any] = {} if max_jobs is None else {"max_jobs": max_jobs}
    with TemporalWorker(
        agent, address, namespace=namespace, task_queue=task_queue, **options
    ) as worker:
        output.say(f"Serving the {worker}. Ctrl-C stops.")
        worker.run()
        output.say("Stopping once the jobs under way have finished. Ctrl-C again stops at once.")
    return 0


def connect(
    address: str | None,
    *,
    namespace: str | None,
    task_queue: str | None,
    notify: Callable[[str], None],
) -> TemporalClient:
    return TemporalClient(address, namespace=namespace, task_queue=task_queue, notify=notify)
