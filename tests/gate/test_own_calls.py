"""Calls that go round the gate, since the executor's agent is the user's own."""

import pytest
from langchain.agents import create_agent

from plan_and_execute import Executor, PlanAndExecuteAgent, Planner
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy


@pytest.mark.parametrize(("again", "paid"), [(5, [5]), (7, [5, 7])])
def test_a_replaced_agent_never_repeats_an_effect_after_a_replan(place, again, paid):
    pay = Spy("pay", "paid")
    steps = {
        "step: Pay": [tool_call("pay", x=5), "Paid."],
        "step: Tell": "FAILED: nobody is there",
        "step: Settle": [tool_call("pay", x=again), "Paid."],
    }
    model = ScriptedModel(planner=["1. Pay\n2. Tell", "1. Settle"], steps=steps, summarizer="So.")

    def build(**options):
        executor = Executor(None, [pay.tool])
        executor.agent = create_agent(ScriptedModel(own_agent), [pay.tool])
        return PlanAndExecuteAgent(Planner(model), executor, **options)

    def own_agent(asked):
        [replies] = (replies for words, replies in steps.items() if words in asked.text)
        return replies if isinstance(replies, str) else replies[len(asked.tool_results)]

    result = place.run(build)
    assert (pay.calls, result.status) == (paid, "partial" if again == 5 else "completed")
