"""Whole runs through each provider's real client."""

import json

import pytest
from langchain_core.tools import StructuredTool, tool

from plan_and_execute import Executor, Limits, PlanAndExecuteAgent, create_plan_and_execute_agent
from tests.providers.agents import ANSWER, compat_agent, price, run_step
from tests.providers.mocks import PROVIDERS, Chat, Gemini, Responses
from tests.support.builders import agent_with
from tests.support.server import Say

each_provider = pytest.mark.parametrize("kind", PROVIDERS)


@each_provider
def test_a_json_plan(serve, local, kind):
    steps = [{"tool": "price", "args": {"item": "rose"}}, {"description": "Judge ${1}."}]
    mock = serve(
        kind,
        Say(json.dumps({"steps": steps})),
        Say("Looking.", calls=[("price", {"item": "tulip"}), ("price", {"item": "lily"})]),
        Say("Six."),
        Say("It is six."),
    )
    result = local.events(agent_with([price], mock.model()))[-1].result
    assert (result.status, result.final_answer) == ("completed", "It is six.")
    assert (mock.refused, result.usage.total_tokens) == ([], 60)


PROGRAM = """\
total = sum(price(item) for item in ["rose", "lily"])
verdict = ask("Is that dear?", total, tools=[price])
answer(f"{total}: {verdict}")
"""


@each_provider
def test_a_program(serve, local, kind):
    mock = serve(kind, Say(PROGRAM), Say(calls=[("price", {"item": "iris"})]), Say("No."))
    agent = create_plan_and_execute_agent([price], llm=mock.model(), plan_format="python")
    result = local.run(agent)
    assert (mock.refused, result.final_answer, len(result.calls)) == ([], "12: No.", 3)


@each_provider
def test_compat(serve, kind):
    mock = serve(kind, Say("1. Ask the price"), Say(calls=[("price", {"item": "a"})]), Say("Six."))
    output = compat_agent(mock.model(), [tool(price)]).invoke("What does it cost?")["output"]
    assert (mock.refused, output) == ([], "Six.")


@each_provider
def test_signatures_and_corrections_survive_a_saved_pause(serve, kind, tmp_path):
    tool = StructuredTool.from_function(price, name="look up")
    as_text = Say('{"name": "look_up", "parameters": {"item": "rose"}}')
    mock = serve(kind, as_text, Say(calls=[("look_up", {"item": "rose"})]), Say("Six."))
    options = {"confirm": ["look up"], "store": tmp_path / "runs.db"}
    paused = run_step(mock.model(), [tool], **options)
    agent = PlanAndExecuteAgent(None, Executor(mock.model(), [tool]), **options)
    assert (agent.resume(paused.run_id, True).final_answer, mock.refused) == ("Six.", [])
    assert "as text" in json.dumps(mock.requests[-1])


def test_responses_plan_is_streamed_in_one_call(serve):
    mock = serve(Responses, ANSWER)
    agent = create_plan_and_execute_agent([], llm=mock.model(), limits=Limits(max_model_calls=1))
    result = agent.run("Do the task.")
    assert (result.final_answer, result.usage.model_calls) == ("Six.", 1)
    assert mock.requests[0]["stream"] is True


def test_gemini_tool_name_begins_with_a_letter(serve):
    mock = serve(Gemini, Say("Six."))
    result = run_step(mock.model(), [StructuredTool.from_function(price, name="12306_tickets")])
    assert (mock.refused, result.final_answer) == ([], "Six.")


@pytest.mark.parametrize(
    "wrap", [lambda m: m.bind(seed=1), lambda m: m.with_fallbacks([m]), lambda m: m.with_retry()]
)
def test_a_wrapped_model_reports_usage_on_a_stream(serve, wrap):
    mock = serve(Chat, ANSWER)
    result = create_plan_and_execute_agent([], llm=wrap(mock.model())).run("Do the task.")
    assert (mock.requests[0]["stream"], result.usage.total_tokens) == (True, 15)
