"""What stays the same comes first in a prompt, so that a provider's cache can serve it."""

import datetime
import json
import os

import pytest
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from plan_and_execute import Executor, PlanAndExecuteAgent, Planner, create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel
from tests.support.builders import Spy, call, calls_to, plan, think

SCHEMA = "CREATE TABLE orders (\n  id INTEGER,\n  total REAL\n)"


def test_examples_come_before_what_changes_in_each_run():
    model = ScriptedModel(planner={"answer": "Hello."})
    planner = Planner(model, examples=[("The example's task.", plan(answer="Done."))])
    for user in ("Ann", "Bob"):
        PlanAndExecuteAgent(planner, Executor(None, [])).run("Greet.", inputs={"user": user})
    assert "The example's task." in os.path.commonprefix([c.text for c in model.calls])  # noqa: RUF071


@pytest.mark.parametrize(
    ("plan_format", "first"),
    [
        ("python", "replan(schema())"),
        ("python", "s = schema()\nreplan('The schema:', s)"),
        ("python", "if True:\n    s = schema()\n    replan(s)"),
        ("json", {"steps": [call("schema"), {"replan": True}]}),
    ],
)
def test_each_replan_adds_to_the_conversation_and_shows_each_thing_once(local, plan_format, first):
    second = {"steps": [call("bad", id=7), call("schema", id=8)]}
    model = ScriptedModel(planner=[first, second, {"answer": "No."}], summarizer="No.")
    tools = [Spy("schema", SCHEMA).tool, Spy("bad", ValueError("Closed.")).tool]
    agent = create_plan_and_execute_agent(tools, llm=model, plan_format=plan_format)
    local.run(agent, "What is there?")
    one, two, three = calls_to(model, "planner")
    assert three.messages[:3] == two.messages[:3] and two.messages[:2] == one.messages
    assert two.messages[3].text.startswith(three.messages[3].text)
    assert three.text.count('an "id", from') == (plan_format == "json")
    assert [three.text.count(each) for each in ("CREATE", "Closed.", "What is there")] == [1, 1, 1]
    assert "The rest of the plan was not run." in three.messages[-1].text


@pytest.mark.parametrize(
    "program", ["answer(ask('Why?', read()))", "if 1: x = ask('Why?', read())"]
)
def test_an_ask_has_its_data_and_the_date_before_its_question(program):
    model = ScriptedModel("So.", planner=program)
    tools = [Spy("read", "One\nTwo").tool]
    create_plan_and_execute_agent(tools, llm=model, plan_format="python").run("t")
    today = f"Today is {datetime.date.today():%A %Y-%m-%d}."
    assert calls_to(model, "executor")[0].text.endswith(f"One\nTwo\n\n{today}\n\nYour step: Why?")


def test_the_summarizer_is_told_the_date():
    model = ScriptedModel(planner="read()", summarizer="So.")
    create_plan_and_execute_agent([Spy("read").tool], llm=model, plan_format="python").run("t")
    assert f"Today is {datetime.date.today():%A %Y-%m-%d}." in calls_to(model, "summarizer")[0].text


@pytest.fixture
def to_claude():
    """The bodies that Claude's client would send for a plan, a step and a summary."""
    anthropic, bodies = pytest.importorskip("langchain_anthropic"), []

    class Claude(anthropic.ChatAnthropic):
        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            bodies.append(self._get_request_payload(messages, **kwargs))
            reply = "Done." if bodies[1:] else json.dumps({"steps": [think("A")]})
            return ChatResult(generations=[ChatGeneration(message=AIMessage(reply))])

    def run(**options):
        model = Claude(model="claude-sonnet-4-5", api_key="none", disable_streaming=True)
        agent = create_plan_and_execute_agent([Spy("read").tool], llm=model, **options)
        assert agent.run("t", history=[("human", "Hi."), ("ai", "Yes?")]).final_answer == "Done."
        return bodies

    return run


def test_the_fixed_part_is_marked_for_claude(to_claude):
    bodies = to_claude()
    assert ["cache_control" in body["system"][-1] for body in bodies] == [True] * 3
    assert "read(" in bodies[0]["system"][-1]["text"]
    assert "cache_control" in bodies[0]["messages"][-2]["content"][-1]


@pytest.mark.parametrize("has_middleware", [False, True])
def test_a_users_marks_are_kept_within_claudes_rules(to_claude, has_middleware):
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    rule = {"type": "text", "text": "A rule.", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    layers = [AnthropicPromptCachingMiddleware(ttl="1h")] * has_middleware
    for body in to_claude(system_prompt=SystemMessage([rule]), middleware=layers):
        assert rule in body["system"] and "cache_control" in body["system"][-1]
        text = json.dumps(body)
        assert text.count('"cache_control"') <= 4 and ("cache_control" in body) == has_middleware
        assert not has_middleware or text.count('"1h"') == text.count('"cache_control"')
