"""Temporal histories that release 0.1.0 wrote still replay to the same result."""

import asyncio
import json

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from tests.corpus.cases import as_recorded, load, name_of

REQUEST = {"topic": "result", "detail": None, "book": "", "start": 0}


class Querying(UnsandboxedWorkflowRunner):
    """Puts the `read` query to a replayed workflow just before eviction, which would cancel it."""

    def create_instance(self, details):
        instance = super().create_instance(details)
        activate = instance.activate

        def query_first(activation):
            if any(job.HasField("remove_from_cache") for job in activation.jobs):
                self.reply = activate(_query(activation))
            return activate(activation)

        instance.activate = query_first
        return instance


def _query(eviction):
    payload = Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(REQUEST).encode())
    job = {"query_workflow": {"query_id": "1", "query_type": "read", "arguments": [payload]}}
    return WorkflowActivation(run_id=eviction.run_id, is_replaying=True, jobs=[job])


def replayed_result(history):
    """The only place in these tests that knows private modules."""
    from plan_and_execute.temporal._payloads import result_from
    from plan_and_execute.temporal._workflow import RunWorkflow

    runner = Querying()
    replayer = Replayer(
        workflows=[RunWorkflow], unsandboxed_workflow_runner=runner, debug_mode=True
    )
    asyncio.run(replayer.replay_workflow(history))
    [answer] = [c for c in runner.reply.successful.commands if c.HasField("respond_to_query")]
    assert answer.respond_to_query.HasField("succeeded"), answer
    _name, _length, page = answer.respond_to_query.succeeded.response.data.split(b" ", 2)
    return result_from(json.loads(page))


@pytest.mark.parametrize("case", load("histories"), ids=name_of)
def test_it_replays_to_the_recorded_result(case):
    result = replayed_result(WorkflowHistory.from_json(case["name"], case["history"]))
    assert as_recorded(result.to_dict(), case["result"]) == case["result"]
