"""What a model says in place of a plan, or beside a call, is neither lost nor carried out."""

import pytest
from langchain_core.messages import AIMessage

from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.builders import ask, plan, tool

QUESTION = "Which Ann do you mean, ${1} or Ann Roe?"


def agent_for(model, sent, **options):
    return create_plan_and_execute_agent([tool("mail", log=sent)], llm=model, **options)


def test_the_default_plans_model_hears_the_planner_and_the_user_is_warned(tmp_path):
    def heeds(call):
        return f"FAILED: {QUESTION}" if QUESTION in call.text else tool_call("mail", x="ann")

    said = [f"<think>A secret.</think>{QUESTION}", "No.", plan(answer="I must ask.")]
    sent, model = [], ScriptedModel(heeds, planner=said)
    agent = agent_for(model, sent, store=tmp_path / "runs.db", approve=True)
    result = agent.resume(agent.run("Mail Ann.").run_id, True)
    [step] = [call for call in model.calls if call.step]
    assert step.step == "Mail Ann." and "holds no plan" in step.text and "secret" not in step.text
    assert "decline" in model.calls[1].text
    assert (result.status, sent) == ("failed", []) and "Ann Roe" in result.error


def test_a_run_on_the_default_plan_says_so():
    result = agent_for(ScriptedModel("Hello.", planner="Hm."), []).run("Greet.")
    [warning] = result.warnings
    assert result.status == "completed" and "default plan" in warning and "Hm." in warning


def test_a_providers_refusal_is_final():
    model = ScriptedModel("Sent.", planner=AIMessage("", additional_kwargs={"refusal": "No."}))
    assert (agent_for(model, []).run("Mail.").status, len(model.calls)) == ("failed", 1)


@pytest.mark.parametrize(
    "words",
    [
        "I can't archive mail. Here is how to do it by hand:",
        "Here is a plan that you can follow yourself:",
        "抱歉，我做不到。步骤如下：",
    ],
)
def test_advice_in_a_list_is_not_carried_out(words):
    replies = [f"{words}\n1. Copy the mail\n2. Delete it", plan(answer="I cannot.")]
    result = agent_for(ScriptedModel(planner=replies), []).run("Archive it.")
    assert (result.final_answer, result.steps) == ("I cannot.", [])


@pytest.mark.parametrize(("name", "paid"), [("input", 5), ("query", 5), ("dollars", 500)])
def test_only_an_argument_whose_name_says_nothing_is_renamed(name, paid):
    def pay(cents: int) -> int:
        """Pay."""
        return cents

    calls = ({"tool": "pay", "args": args} for args in ({name: 5}, {"cents": 500}))
    model = ScriptedModel(planner=[{"steps": [call], "answer": "${1}"} for call in calls])
    assert create_plan_and_execute_agent([pay], llm=model).run("Pay.").outputs[1] == paid


def beside_a_call(text):
    return tool_call("mail", x="ann").model_copy(update={"content": text})


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "mail", "arguments": {"x": "bo"}}</tool_call>',
        '{"action": "mail", "action_input": {"x": "bo"}}\nAnd now Ann.',
        'mail(x="bo")',
    ],
)
def test_a_call_as_text_beside_a_real_one_goes_back(text):
    replies = [beside_a_call(text), tool_call("mail", x="bo"), tool_call("mail", x="ann"), "Sent."]
    sent, model = [], ScriptedModel(replies)
    assert agent_for(model, sent).run("Mail.", plan=plan(ask(1, "Mail"))).status == "completed"
    assert sent == ["bo", "ann"] and "Nothing was done" in model.calls[1].text


@pytest.mark.parametrize(
    "text", ["I will mail Ann.", '{"name": "mail", "arguments": {"x": "ann"}}']
)
def test_words_or_a_copy_beside_a_real_call_are_let_be(text):
    sent, model = [], ScriptedModel([beside_a_call(text), "Sent."])
    agent_for(model, sent).run("Mail.", plan=plan(ask(1, "Mail")))
    assert sent == ["ann"]
