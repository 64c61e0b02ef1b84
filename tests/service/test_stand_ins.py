"""Middleware that answers in place of a tool or a model has not made the effect."""

import pytest
from langchain.agents.middleware import (
    LLMToolEmulator,
    before_model,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.messages import AIMessage, ToolMessage

from plan_and_execute import Done, current_run
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, calls_to, plan, think

SAID = "Ask your manager."


@wrap_tool_call
def deny(request, handler):
    return ToolMessage(SAID, tool_call_id=request.tool_call["id"])


@wrap_tool_call
def soften(request, handler):
    try:
        return handler(request)
    except ValueError:
        return ToolMessage(SAID, tool_call_id=request.tool_call["id"])


@wrap_model_call
def guard(request, handler):
    return AIMessage(SAID) if current_run().role == "executor" else handler(request)


@wrap_model_call
def veto(request, handler):
    response = handler(request)
    return AIMessage(SAID) if response.result[0].tool_calls else response


@before_model(can_jump_to=["end"])
def jump(state, runtime):
    return {"messages": [AIMessage(SAID)], "jump_to": "end"}


@pytest.mark.parametrize("layer", [deny, soften])
@pytest.mark.parametrize("step", [call("save"), {"code": "save('a')"}])
def test_the_planner_hears_of_an_effect_that_was_not_made(local, step, layer):
    model = ScriptedModel(planner=[{"steps": [step], "answer": "Saved."}, {"answer": "I may not."}])
    agent = agent_with([Spy("save", ValueError()).tool], model, middleware=[layer])
    assert local.run(agent, "Save.").final_answer == "I may not."
    assert f"was not carried out. Middleware returned: {SAID}" in model.calls[1].text


@pytest.mark.parametrize("step", [call("save"), {"code": "save('a')"}])
def test_so_does_a_person_who_gave_the_plan(place, step):
    def build(**options):
        return agent_with([Spy("save").tool], middleware=[deny], **options)

    paused = place.run(build, plan=plan(step, answer="Saved."))
    assert paused.pause.kind == "unknown" and SAID in paused.pause.message
    assert place.resume(Done()).final_answer == "Saved."


def test_a_read_may_come_from_a_cache_and_anything_from_the_emulator():
    given, tools = plan(call("save"), answer="${1}"), [(save := Spy("save")).tool]
    cached = agent_with(tools, middleware=[deny], read_only=True)
    emulated = agent_with(tools, middleware=[LLMToolEmulator(model=ScriptedModel(SAID))])
    assert [agent.run("t", plan=given).final_answer for agent in (cached, emulated)] == [SAID] * 2
    assert save.calls == []


@pytest.mark.parametrize("layer", [guard, veto, jump])
@pytest.mark.parametrize("scope", [{"tools": ["send"]}, {}])
def test_a_step_that_middleware_ends_before_its_effect_has_failed(local, layer, scope):
    plans = [{"steps": [think("Send it", **scope)], "answer": "Sent."}, {"answer": "I may not."}]
    model, send = ScriptedModel(tool_call("send"), planner=plans), Spy("send")
    result = local.run(agent_with([send.tool], model, middleware=[layer]), "Send.")
    assert (result.final_answer, send.calls) == ("I may not.", [])
    assert SAID in calls_to(model, "planner")[1].text


@pytest.mark.parametrize("scope", [{"tools": []}, {}])
def test_middleware_may_give_the_words_that_a_step_is_there_for(scope):
    agent = agent_with([Spy("send").tool], ScriptedModel(), middleware=[guard])
    assert agent.run("t", plan=plan(think("Advise", **scope), answer="${1}")).final_answer == SAID


def test_or_the_last_words_once_the_effect_is_made():
    @wrap_model_call
    def finish(request, handler):
        return AIMessage("Done.") if send.calls else handler(request)

    send, given = Spy("send"), plan(think("Send it", tools=["send"]), answer="Sent.")
    agent = agent_with([send.tool], ScriptedModel(tool_call("send")), middleware=[finish])
    assert (agent.run("t", plan=given).final_answer, len(send.calls)) == ("Sent.", 1)


def test_the_answer_does_not_claim_a_models_call_that_middleware_answered():
    model = ScriptedModel([tool_call("send"), "I may not."], summarizer="Not sent.")
    agent = agent_with([Spy("send").tool], model, middleware=[deny])
    assert agent.run("t", plan=plan(think("Send it"), answer="Sent.")).final_answer == "Not sent."
    assert SAID in calls_to(model, "summarizer")[0].text
