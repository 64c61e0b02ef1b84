"""A Temporal server in memory, which goes on from a stored history.

A real server cannot be given a history. This one replays it, keeps the workflow, and then runs
the activities that it asks for. Of the library it uses only `TemporalClient` and `TemporalWorker`.
"""

import asyncio
import contextlib
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock

from temporalio import activity
from temporalio.api.enums.v1 import TimeoutType
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHistory
from temporalio.common import RawValue
from temporalio.converter import DataConverter
from temporalio.testing import ActivityEnvironment
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from plan_and_execute.temporal import TemporalClient, TemporalWorker

_PAYLOADS = DataConverter.default.payload_converter
_LOST = {"timeout_failure_info": {"timeout_type": TimeoutType.TIMEOUT_TYPE_HEARTBEAT}}


@contextlib.contextmanager
def going_on(case, agent):
    """A `TemporalClient` for the case's run, which the agent serves.

    Jobs that the history leaves open were waiting in the queue if the case's state is `"queued"`.
    Otherwise their worker has died.
    """
    server = _Server(agent)
    try:
        server.load(WorkflowHistory.from_json(case["run_id"], case["history"]))
        if case["state"] != "queued":
            server.latest.lose_activities()
        yield TemporalClient(server)
    finally:
        for execution in server.executions:
            execution.close()


class _WorkerMade(Exception):
    pass


def _what_a_worker_serves(agent, client):
    def refuse(*_, **options):
        raise _WorkerMade(options)

    try:
        with mock.patch.object(Worker, "__init__", refuse), TemporalWorker(agent, client):
            raise AssertionError("TemporalWorker made no Worker.")
    except _WorkerMade as made:
        return made.args[0]


class _Server(Client):
    """What a client and an activity need of a connection."""

    namespace, identity, data_converter = "default", "stand-in", DataConverter.default
    service_client = SimpleNamespace(config=SimpleNamespace(target_host="stand-in"))
    workflow_service = property(lambda self: self)
    latest = property(lambda self: self.executions[-1])

    def __init__(self, agent):
        self.executions = []
        served = _what_a_worker_serves(agent, self)
        self._workflows = served["workflows"]
        self.activities = {
            activity._Definition.must_from_callable(each).name: each
            for each in served["activities"]
        }

    def load(self, history):
        server = self

        class Keeping(UnsandboxedWorkflowRunner):
            def create_instance(self, details):
                execution = _Execution(server, details)
                server.executions.append(execution)
                return execution.for_replay()

        # Debug mode lifts the two seconds that a busy machine can miss.
        replayer = Replayer(
            workflows=self._workflows, unsandboxed_workflow_runner=Keeping(), debug_mode=True
        )
        asyncio.run(replayer.replay_workflow(history))
        # A server hands out the result that it has stored, and not the one of a replay.
        completed = history.events[-1].workflow_execution_completed_event_attributes
        for stored in completed.result.payloads:
            self.latest.returned = stored

    def get_workflow_handle(self, workflow_id, *, run_id=None, **_):
        return next((each for each in self.executions if each.run_id == run_id), self.latest)

    def get_async_activity_handle(self, **_):
        return mock.AsyncMock()

    async def describe_task_queue(self, request):
        return SimpleNamespace(pollers=["stand-in"])

    async def start_workflow_execution(self, request, **_):
        before = self.latest
        info = dataclasses.replace(before.details.info, run_id=f"retry-{len(self.executions)}")
        self.executions.append(_Execution(self, dataclasses.replace(before.details, info=info)))
        self.latest.send(initialize_workflow={"arguments": request.input.payloads})


class _Execution:
    """One workflow, and the handle on it."""

    def __init__(self, server, details):
        self.details, self.id, self.run_id = details, details.info.workflow_id, details.info.run_id
        self.returned = None
        self._server = server
        self._instance = UnsandboxedWorkflowRunner().create_instance(details)
        self._activate = self._instance.activate
        self._thread = ThreadPoolExecutor(1)  # a workflow is an event loop of its own
        self._last = WorkflowActivation(run_id=self.run_id)
        self._activities, self._timers, self._memo = {}, set(), {}

    def for_replay(self):
        """The instance, which now outlasts the end of its replay."""

        def activate(activation):
            if any(job.HasField("remove_from_cache") for job in activation.jobs):
                return WorkflowActivationCompletion(run_id=self.run_id, successful={})
            self._last.CopyFrom(activation)
            return self._take(activation)

        self._instance.activate = activate
        return self._instance

    def send(self, **job):
        """Tell the workflow of something new. Returns its commands."""
        del self._last.jobs[:]
        self._last.jobs.add(**job)
        self._last.is_replaying = False
        completion = self._thread.submit(self._take, self._last).result()
        assert completion.HasField("successful"), completion
        return completion.successful.commands

    def lose_activities(self):
        failure = {"activity_failure_info": {}, "cause": _LOST}
        for seq in list(self._activities):
            self.send(resolve_activity={"seq": seq, "result": {"failed": {"failure": failure}}})

    def close(self):
        self.send(remove_from_cache={})
        self._thread.shutdown()

    def _take(self, activation):
        for job in activation.jobs:
            self._activities.pop(job.resolve_activity.seq, None)
            self._timers.discard(job.fire_timer.seq)
        completion = self._activate(activation)
        for command in completion.successful.commands:
            match command.WhichOneof("variant"):
                case "schedule_activity":
                    self._activities[command.schedule_activity.seq] = command.schedule_activity
                case "start_timer":
                    self._timers.add(command.start_timer.seq)
                case "modify_workflow_properties":
                    self._memo |= command.modify_workflow_properties.upserted_memo.fields
                case "complete_workflow_execution":
                    self.returned = command.complete_workflow_execution.result
                case "fail_workflow_execution":
                    raise AssertionError(command.fail_workflow_execution.failure.message)
        return completion

    async def _settle(self):
        """Run activities, one at a time, until the workflow has ended or waits for a person."""
        while self.returned is None and (self._activities or self._timers):
            if not self._activities:
                self.send(fire_timer={"seq": min(self._timers)})
                continue
            asked = self._activities[min(self._activities)]
            environment = ActivityEnvironment(self._server)
            environment.info = dataclasses.replace(
                environment.info,
                activity_id=asked.activity_id,
                workflow_id=self.id,
                workflow_run_id=self.run_id,
                started_time=datetime.now(UTC),
            )
            function = self._server.activities[asked.activity_type]
            reply = await environment.run(function, *map(RawValue, asked.arguments))
            result = {"completed": {"result": reply.payload}}
            self.send(resolve_activity={"seq": asked.seq, "result": result})

    async def describe(self):
        await self._settle()
        statuses = WorkflowExecutionStatus
        return SimpleNamespace(
            status=statuses.RUNNING if self.returned is None else statuses.COMPLETED,
            run_id=self.run_id,
            workflow_type=self.details.info.workflow_type,
            task_queue="stand-in",
            history_length=0,
            start_time=datetime.now(UTC),
            memo_value=self._memo_value,
        )

    async def _memo_value(self, name, default):
        return _PAYLOADS.from_payload(self._memo[name]) if name in self._memo else default

    async def result(self):
        return RawValue(self.returned)

    def fetch_history_events(self, **_):
        raise AssertionError("The run has neither paused nor ended, and has nothing to do.")

    async def signal(self, name, message):
        signal = {"signal_name": name, "input": [message.payload], "originating_event_id": 1}
        self.send(signal_workflow=signal)

    async def query(self, name, request, **_):
        query = {"query_id": "1", "query_type": name, "arguments": [request.payload]}
        [command] = self.send(query_workflow=query)
        assert command.respond_to_query.HasField("succeeded"), command
        return _PAYLOADS.from_payload(command.respond_to_query.succeeded.response)

    async def execute_update(self, name, request, *, id):
        update = {"id": id, "protocol_instance_id": id, "name": name, "run_validator": True}
        for command in self.send(do_update=update | {"input": [request.payload]}):
            assert not command.update_response.HasField("rejected"), command
