"""`verbose=True` on a whole agent, with a scripted model."""

import asyncio

import pytest

from plan_and_execute import Plan, Step, create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel, tool_call


def price(flower: str) -> int:
    """The price of a flower."""
    return {"rose": 6}[flower]


def agent(**options):
    model = ScriptedModel(
        planner=[
            Plan(steps=[Step(id=1, tool="price", args={"flower": "rosa"})]),
            Plan(steps=[Step(id=2, description="Find the price")]),
        ],
        steps={"Find the price": [tool_call("price", flower="rose"), "It is 6."]},
        summarizer="A rose costs 6 RMB.",
    )
    return create_plan_and_execute_agent([price], llm=model, **options)


@pytest.mark.parametrize(
    "run", [lambda agent: agent.run("A rose?"), lambda agent: asyncio.run(agent.arun("A rose?"))]
)
def test_a_run_is_told_in_order(run, capsys):
    run(agent(verbose=True))
    lines = iter(capsys.readouterr().out.splitlines())
    for start in [
        "Task: A rose?",
        '  1. price(flower="rosa")',
        "Step 1 failed",
        "Replanning:",
        "  2. Find the price",
        '  step 2 calls price(flower="rose")',
        "  step 2 price gave: 6",
        "Step 2 completed",
        "Answer: A rose costs 6 RMB.",
    ]:
        assert any(line.startswith(start) for line in lines), start


def test_the_default_is_silent(capsys):
    assert agent().run("A rose?").status == "completed"
    assert capsys.readouterr() == ("", "")
