"""Workflow histories: fetching one, and recording the one that test_replay.py replays.

    TEST_TEMPORAL_ADDRESS=HOST:PORT python -m tests.temporal.histories NEW_FILE.json

Add recordings; do not replace them. One that stops replaying stands for the runs that an upgrade
would break.
"""

import asyncio
import json
import sys
from pathlib import Path

from temporalio.client import Client

from plan_and_execute import create_plan_and_execute_agent, current_run
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.temporal.agents import call, double, plan_of
from tests.temporal.driving import TemporalDrive

OF_THE_MACHINE = {"identity", "binaryChecksum", "workerVersion", "taskQueue", "deploymentVersion"}


def history_of(address, run_id):
    async def fetch():
        return await (await Client.connect(address)).get_workflow_handle(run_id).fetch_history()

    return asyncio.run(fetch())


def eventful_agent():
    """Its run has items, a retry, a failure, a replan, both ways of deciding, and a summary."""

    def flaky() -> int:
        """Work at the second try."""
        if not current_run().state.get("tried"):
            current_run().state["tried"] = True
            raise ConnectionError("reset")
        return 5

    def broken() -> int:
        """Never work."""
        raise ValueError("out of order")

    def send(n: int) -> str:
        """Send a number."""
        return f"sent {n}"

    first = plan_of(call(1, double, for_each=[1, 2], n="${item}"), call(2, flaky), call(3, broken))
    llm = ScriptedModel(
        planner=[first, plan_of({"id": 4, "description": "Send ${2}"})],
        steps={"Send": [tool_call("send", n=5), "Sent."]},
        summarizer="Five was sent.",
    )
    return create_plan_and_execute_agent(
        [double, flaky, broken, send],
        llm=llm,
        read_only=["double", "flaky", "broken"],
        approve=True,
        confirm=["send"],
        on_pause=lambda pause: pause.kind == "plan" or None,
    )


def anonymous(data):
    if isinstance(data, dict):
        return {name: anonymous(part) for name, part in data.items() if name not in OF_THE_MACHINE}
    return [anonymous(part) for part in data] if isinstance(data, list) else data


def record(path):
    with TemporalDrive() as drive:
        paused = drive.run(eventful_agent(), "Send the number.")
        assert drive.client.resume(paused.run_id, True).status == "completed"
        events = anonymous(history_of(drive.address, paused.run_id).to_json_dict())["events"]
    events[0]["workflowExecutionStartedEventAttributes"]["taskQueue"] = {"name": "recorded"}
    lines = ",\n".join(json.dumps(event) for event in events)
    Path(path).write_text(f'{{"events": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    record(sys.argv[1])
