"""An in-process worker and a client on a task queue of their own."""

import contextlib
import os
import uuid

from plan_and_execute.temporal import TemporalClient, TemporalWorker


class TemporalDrive:
    """`run` and `resume` as an agent has them, through the server at TEST_TEMPORAL_ADDRESS."""

    def __init__(self):
        self.address = os.environ["TEST_TEMPORAL_ADDRESS"]
        self.task_queue = f"test-{uuid.uuid4().hex}"
        self.where = {"namespace": "default", "task_queue": self.task_queue}
        self.notices = []
        self.client = TemporalClient(self.address, **self.where, notify=self.notices.append)
        self._serving = contextlib.ExitStack()
        self._agent = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def serve(self, agent, **options):
        """Replace the worker, unless it already serves this agent."""
        if agent is not self._agent:
            self.stop()
            options = {"grace": 0, **self.where, **options}
            self._serving.enter_context(TemporalWorker(agent, self.address, **options))
            self._agent = agent
        return self.client

    def stop(self):
        self._agent = None
        self._serving.close()

    def run(self, agent, task, **options):
        return self.serve(agent).run(task, **options)

    def resume(self, agent, run_id, decision=None, **options):
        return self.serve(agent).resume(run_id, decision, **options)
