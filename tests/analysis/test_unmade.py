"""Nothing that was written beforehand rests on an effect that a step's model did not get."""

import pytest

from plan_and_execute import Done
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, calls_to, in_turn, plan, think
from tests.support.openai_mock import openai_mock

each_error = pytest.mark.parametrize("error", [ValueError("full"), "Error: mailbox full"])
SEND = think("Send", tools=["mail"])


def building(tools, model, **options):
    return lambda **more: agent_with([each.tool for each in tools], model, **options, **more)


@each_error
@pytest.mark.parametrize(("step", "answer"), [(SEND, "${1}"), (think("Send"), "Sent.")])
def test_the_planner_sees_that_a_step_left_its_effect_unmade(place, error, step, answer):
    plans = [plan(step, answer=answer), plan(answer="It bounced.")]
    model = ScriptedModel([tool_call("mail", x="al"), "Sent."], planner=plans)
    result = place.run(building([Spy("mail", error)], model))
    assert (result.status, result.final_answer) == ("failed", "It bounced.")
    assert 'mail(x="al") failed' in calls_to(model, "planner")[1].text


@each_error
def test_retry_then_makes_the_call_again(place, error):
    mail = Spy("mail", in_turn(error, "sent"))
    plans = [plan(SEND, answer="Sent."), plan(answer="No.")]
    model = ScriptedModel([tool_call("mail"), "It bounced.", "Fine."], planner=plans)
    place.run(building([mail], model))
    assert (place.retry().final_answer, len(mail.calls)) == ("Sent.", 2)


@each_error
@pytest.mark.parametrize(
    ("decision", "tries", "outputs", "answer"),
    [(True, 2, {1: "Fine."}, "Sent."), (Done(), 1, {1: "No."}, "The summary.")],
)
def test_a_person_who_gave_the_plan_is_asked(place, error, decision, tries, outputs, answer):
    mail = Spy("mail", in_turn(error, "sent"))
    model = ScriptedModel([tool_call("mail", x="al"), "No.", "Fine."], summarizer="The summary.")
    pause = place.run(building([mail], model), plan=plan(SEND, answer="Sent.")).pause
    assert (pause.kind, pause.args) == ("unknown", {"x": "al"})
    result = place.resume(decision)
    assert (len(mail.calls), result.outputs, result.final_answer) == (tries, outputs, answer)


@each_error
@pytest.mark.parametrize(("reply", "shipped"), [("go on", 1), ('{"answer": "No."}', 0)])
def test_a_planned_effect_waits_for_a_look_though_the_model_went_on(place, error, reply, shipped):
    mail, ship = Spy("mail", in_turn(error, "sent")), Spy("ship")
    turns = [tool_call("mail", x="al"), tool_call("mail", x="bo"), "One bounced."]
    plans = [plan(SEND, call("ship"), answer="All done."), reply]
    model = ScriptedModel(turns, planner=plans, summarizer="The summary.")
    result = place.run(building([mail, ship], model))
    assert (result.status == "completed", len(ship.calls)) == (bool(shipped), shipped)
    assert (result.final_answer, mail.calls) == ("The summary." if shipped else "No.", ["al", "bo"])


@each_error
@pytest.mark.parametrize(("second", "answer"), [("bo", "The summary."), ("al", "Sent.")])
def test_only_the_same_call_keeps_the_answer(local, error, second, answer):
    turns = [tool_call("mail", x="al"), tool_call("mail", x=second), "Done."]
    model = ScriptedModel(turns, summarizer="The summary.")
    agent = building([Spy("mail", in_turn(error, "sent"))], model)()
    assert local.run(agent, plan=plan(SEND, answer="Sent.")).final_answer == answer
    assert all('mail(x="al") failed' in each.text for each in calls_to(model, "summarizer"))


@each_error
def test_a_tool_loop_answers_from_a_failed_call_with_no_further_model_call(local, error):
    job = plan(think("Does it exist?"), answer="${1}")
    model = ScriptedModel([tool_call("read"), "It does not."], planner=[job])
    result = local.run(building([Spy("read", error)], model)())
    assert (result.status, result.final_answer, len(model.calls)) == (
        "completed",
        "It does not.",
        3,
    )


@pytest.mark.parametrize("step", [SEND, {"code": "for n in [1]:\n    ask('Send', tools=[mail])"}])
def test_the_answer_does_not_claim_an_effect_that_was_never_asked_for(local, step):
    model = ScriptedModel("I sent it.", summarizer="The summary.")
    result = local.run(building([Spy("mail")], model)(), plan=plan(step, answer="Sent."))
    assert result.final_answer == "The summary."
    assert "made no call of" in calls_to(model, "summarizer")[0].text


@pytest.mark.parametrize("step", [SEND, think("Send")])
def test_a_server_that_drops_tools_gets_them_as_text(local, step):
    def reply(body):
        said = str(body["messages"])
        if "action_input" not in said or "Observation: mail" in said:
            return "I sent it."
        return {"action": "mail", "action_input": {"x": "al"}}

    mail = Spy("mail")
    with openai_mock(reply) as server:
        agent = building([mail], server.model())()
        assert local.run(agent, plan=plan(step, answer="Sent.")).final_answer == "Sent."
    assert mail.calls == ["al"]


def test_a_server_that_has_made_a_call_is_believed(local):
    script = [tool_call("mail"), "Sent.", "There was no need."]
    with openai_mock(script) as server:
        agent = building([Spy("mail")], server.model())()
        result = local.run(agent, plan=plan(SEND, SEND, answer="${2}"))
    assert (result.final_answer, script) == ("There was no need.", [])
