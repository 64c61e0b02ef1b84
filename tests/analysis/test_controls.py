"""The buttons of a paused card, pressed without a browser."""

import pickle

import pytest

from plan_and_execute.testing import ScriptedModel
from tests.support.builders import Spy, agent_with, call, plan, think

widgets = pytest.importorskip("ipywidgets")

from plan_and_execute._progress.controls import PauseCard  # noqa: E402
from plan_and_execute.tools import ask_user  # noqa: E402


def parts(widget, kind):
    inside = [part for child in getattr(widget, "children", ()) for part in parts(child, kind)]
    return [widget] * isinstance(widget, kind) + inside


def button(card, label):
    return next(b for b in parts(card.widget, widgets.Button) if b.description == label)


def press(card, label, words=""):
    parts(card.widget, widgets.Text)[0].value = words
    button(card, label).click()


def card_for(agent, steps=None):
    result = agent.run("t", plan=steps)
    return result, PauseCard(result, agent.resume)


def test_the_ticked_calls_are_made_over_all_pages():
    mail = Spy("mail")
    steps = plan(call("mail", for_each=list(range(30)), x="${item}"))
    result, card = card_for(agent_with([mail.tool], confirm=True), steps)
    press(card, "Tick none")
    parts(card.widget, widgets.Checkbox)[1].value = True
    parts(card.widget, widgets.Dropdown)[0].value = 25
    parts(card.widget, widgets.Checkbox)[2].value = True
    press(card, "Approve ticked")
    assert (mail.calls, result.status, parts(card.widget, widgets.Button)) == (
        [1, 27],
        "completed",
        [],
    )


def test_a_second_click_does_not_approve_the_next_call():
    pay = Spy("pay")
    result, card = card_for(
        agent_with([pay.tool], confirm=True), plan(call("pay", x=1), call("pay", x=2))
    )
    approve = button(card, "Approve")
    approve.click()
    approve.click()
    assert (pay.calls, result.pause.args) == ([1], {"x": 2})
    press(card, "Refuse")
    assert pay.calls == [1] and "said no" in result.error


def test_feedback_brings_a_new_plan_and_a_question_takes_a_reply():
    asking = plan(call("ask_user", question="Who?"), answer="${1}")
    model = ScriptedModel(planner=[plan(think("Guess")), asking])
    result, card = card_for(agent_with([ask_user], model, approve=True))
    press(card, "Send feedback")
    assert len(model.calls) == 1
    press(card, "Send feedback", "Ask me.")
    press(card, "Approve")
    press(card, "Reply", "Ann")
    assert result.final_answer == "Ann" and "Ask me." in model.calls[1].text


def test_a_card_that_was_decided_elsewhere_says_so():
    pay = Spy("pay")
    agent = agent_with([pay.tool], confirm=True)
    result, card = card_for(agent, plan(call("pay", x=1), call("pay", x=2)))
    agent.resume(result.run_id, True)
    press(card, "Approve")
    assert pay.calls == [1] and "stale" in parts(card.widget, widgets.HTML)[-1].value


def test_outside_a_kernel_a_result_has_no_widget():
    result, _ = card_for(agent_with([Spy("pay").tool], confirm=True), plan(call("pay")))
    assert (
        result._repr_mimebundle_() == {}
        and pickle.loads(pickle.dumps(result)).pause == result.pause
    )
