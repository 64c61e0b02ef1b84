"""One pause lists a step's calls, and one list decides them."""

import json

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    wrap_tool_call,
)
from langchain_core.tools import tool

from plan_and_execute import (
    ConfigurationError,
    Executor,
    Limits,
    PlanAndExecuteAgent,
    Skip,
    current_run,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.approval.office import NAMES, Office, Wrapping, each_way, letters, listed, sending
from tests.support.builders import Spy, agent_with, call, plan, think


def noting(note):
    """Middleware that adds a note to each letter."""

    @wrap_tool_call
    def add_note(request, handler):
        asked = request.tool_call
        if asked["name"] != "send":
            return handler(request)
        args = {**asked["args"], "note": note(asked["args"]["to"])}
        return handler(request.override(tool_call={**asked, "args": args}))

    return [add_note]


@each_way
def test_one_pause_lists_every_call_and_one_list_decides_them(place, way):
    office = Office(confirm=True)
    paused = place.run(office.agent, plan=letters(way))
    assert (listed(paused), office.tried, paused.calls) == (NAMES, [], [])
    assert {(each.step_id, each.tool) for each in paused.pause.calls} == {(1, "send")}
    assert paused.pause.more_may_follow == (way in ("reply", "ask"))
    assert ("may follow" in paused.pause.message) == paused.pause.more_may_follow
    assert place.get_run().pause == paused.pause

    result = place.resume([True, Skip("She has paid."), {"to": "Cyd"}, True])

    assert (result.status, office.tried) == ("completed", ["Ann", "Cyd", "Di"])
    assert [(each.args["to"], each.status) for each in result.calls] == [
        ("Ann", "completed"),
        ("Bo", "skipped"),
        ("Cyd", "completed"),
        ("Di", "completed"),
    ]
    assert result.final_answer == "Summary."
    assert 'send(to="Bo"): She has paid.' in office.told()
    if way in ("reply", "ask"):
        assert "skipped this call, so it was not made. She has paid." in result.outputs[1]
    else:
        assert result.outputs[1] == ["sent to Ann", None, "sent to Cyd", "sent to Di"]


@each_way
def test_a_single_decision_decides_one_call_with_no_second_look(place, way):
    seen = []
    office = Office(confirm=["send"], middleware=noting(lambda to: seen.append(to) or ""))
    place.run(office.agent, plan=letters(way))
    assert listed(place.resume(True)) == ["Bo", "Cy", "Di"]
    assert listed(place.resume(Skip())) == ["Cy", "Di"]
    assert (office.sent, seen.count("Di")) == (["Ann"], 1)
    assert place.resume([True, True]).status == "completed"
    assert office.sent == ["Ann", "Cy", "Di"]


@each_way
@pytest.mark.parametrize("made", [0, 2])
def test_a_refusal_in_a_list_ends_the_step_there(place, way, made):
    office = Office(confirm=True)
    place.run(office.agent, plan=letters(way))
    result = place.resume([n != made for n in range(4)])
    assert (result.status, office.tried) == ("failed", NAMES[:made])
    assert f'said no to: Call send(to="{NAMES[made]}")' in result.error


@each_way
@pytest.mark.parametrize("kind", [Executor, Wrapping])
def test_only_a_call_that_has_changed_since_the_look_is_asked_about_again(place, way, kind):
    notes = dict.fromkeys(NAMES, "old")
    office = Office(confirm=True, kind=kind, middleware=noting(notes.get))
    paused = place.run(office.agent, plan=letters(way))
    assert [each.args for each in paused.pause.calls] == [{"to": n, "note": "old"} for n in NAMES]
    notes["Bo"] = "new"

    paused = place.resume([True, True, Skip(), True])

    assert [each.args for each in paused.pause.calls] == [{"to": "Bo", "note": "new"}]
    assert place.resume([True]).status == "completed"
    assert office.sent == ["Ann old", "Bo new", "Di old"]


@each_way
def test_equal_calls_each_spend_a_decision_of_their_own(way):
    office = Office(confirm=True)
    agent = office.agent()
    paused = agent.run("Send.", plan=letters(way, ["Ann"] * 4))
    result = agent.resume(paused.run_id, [True, Skip(), True, Skip()])
    assert [each.status for each in result.calls] == ["completed", "skipped"] * 2


def test_unused_decisions_lapse_when_their_step_ends(place):
    office = Office(confirm=True)
    code = "for name in ['Ann', 'Bo']:\n    if not count_sent():\n        send(name)"
    paused = place.run(office.agent, plan=plan({"code": code}, call("send", to="Bo")))
    assert (listed(paused), paused.pause.more_may_follow) == (["Ann", "Bo"], True)
    paused = place.resume([True, True])
    assert (paused.pause.step_id, listed(paused), office.sent) == (2, ["Bo"], ["Ann"])
    assert paused.pause.message == 'Call send(to="Bo")?'


@pytest.mark.parametrize(
    ("decision", "named"),
    [
        ([], "4, not 0"),
        ([True] * 3, "4, not 3"),
        ([True] * 5, "4, not 5"),
        ([True, None, True, True], r"calls\[1\]"),
        ([True, True, "yes", True], r"calls\[2\]"),
        ([True, True, True, 1], r"calls\[3\]"),
        ([True, True, [True], True], r"calls\[2\]"),
        ([True, {"too": "Bo"}, True, True], "too"),
        (Skip, "Skip\\(reason\\)"),
    ],
)
def test_a_decision_that_does_not_fit_raises_and_the_pause_stands(decision, named):
    office = Office(confirm=True)
    agent = office.agent()
    paused = agent.run("Send.", plan=letters("items"))
    with pytest.raises(ConfigurationError, match=named):
        agent.resume(paused.run_id, decision)
    assert (agent.get_run(paused.run_id).pause, office.tried) == (paused.pause, [])


@pytest.mark.parametrize("decision", [[True], Skip()])
def test_a_plan_takes_no_list_and_no_skip(decision):
    agent = Office(approve=True).agent()
    paused = agent.run("Send.", plan=letters("items"))
    assert paused.pause.calls == []
    with pytest.raises(ConfigurationError, match="'plan' pause"):
        agent.resume(paused.run_id, decision)


def test_langchains_own_review_still_asks_call_by_call():
    office = Office(middleware=[HumanInTheLoopMiddleware({"send": True})])
    agent = office.agent()
    paused = agent.run("Send.", plan=letters("items"))
    assert (listed(paused), paused.pause.message) == (["Ann"], 'Call send(to="Ann")?')
    with pytest.raises(ConfigurationError, match="under confirm"):
        agent.resume(paused.run_id, Skip())
    assert (listed(agent.resume(paused.run_id, [True])), office.sent) == (["Bo"], ["Ann"])


def test_on_pause_can_give_a_list(place):
    pauses = []

    def decide(pause):
        pauses.append(pause)
        return [Skip() if each.args["to"] == "Bo" else True for each in pause.calls]

    office = Office(confirm=True, on_pause=decide)
    assert place.run(office.agent, plan=letters("code")).status == "completed"
    assert (len(pauses), office.sent) == (1, ["Ann", "Cy", "Di"])


@each_way
def test_a_list_outlives_a_crash(place, way):
    class Crashing(dict):
        def __contains__(self, to):
            if to == "Bo" and office.tried.count("Bo") == 1:
                place.crash()
            return False

    office = Office(confirm=True, on_pause=lambda pause: [True] * len(pause.calls) or None)
    office.errors = Crashing()
    place.run_to_crash(office.agent, plan=letters(way))
    paused = place.resume()
    assert (paused.pause.kind, paused.pause.args) == ("unknown", {"to": "Bo"})
    office.errors, before = {}, paused.pause.id
    result = place.resume(True)
    assert (result.status, office.sent, before.split(":")[1]) == ("completed", NAMES, "2")


@each_way
def test_a_replan_lists_only_what_it_will_not_reuse(way):
    office = Office(confirm=True, plans=[letters("items", NAMES[:3]), letters(way, NAMES[::-1])])
    office.errors["Cy"] = ValueError("bounced")
    agent = office.agent()
    paused = agent.resume(agent.run("Send.").run_id, [True] * 3)
    office.errors.clear()
    assert listed(paused) == ["Di", "Cy"]
    assert agent.resume(paused.run_id, [True, True]).error is None
    assert office.sent == ["Ann", "Bo", "Di", "Cy"]


def test_a_replan_is_told_what_was_skipped():
    office = Office(confirm=True, plans=[letters("items"), plan(answer="Sorry.")])
    office.errors["Bo"] = ValueError("bounced")
    agent = office.agent()
    agent.resume(agent.run("Send.").run_id, [Skip("moved"), True, True, Skip("paid")])
    assert 'send(to="Ann"): moved\nsend(to="Di"): paid' in office.told("planner")


def test_a_replan_that_asks_for_skipped_calls_says_so_and_so_does_the_summary():
    office = Office(confirm=True, plans=[letters("items"), letters("code")])
    office.errors["Bo"] = ValueError("bounced")
    agent = office.agent()
    paused = agent.resume(agent.run("Send.").run_id, [Skip("moved"), True, True, Skip()])
    assert "you skipped these of the list: 1, 4." in paused.pause.message
    office.errors.clear()
    agent.resume(paused.run_id, [True] * 4)
    assert 'send(to="Ann"): moved (but the same call was made later)' in office.told()


def test_code_that_trips_on_a_skipped_result_says_why():
    agent = Office(confirm=True).agent()
    paused = agent.run("Send.", plan=plan({"code": "[send(x)[0] for x in 'ab']"}))
    assert "skipped call gives None" in agent.resume(paused.run_id, [Skip(), True]).error


@pytest.mark.parametrize(
    "ending", ["answer(f'{n} went out')", "answer = ''\nanswer += f'{n} went out'"]
)
def test_after_a_skip_the_codes_own_answer_is_not_used(ending):
    office = Office(confirm=True)
    agent = office.agent()
    code = f"n = len([send(name) for name in {NAMES}])\n{ending}"
    paused = agent.run("Send.", plan=plan({"code": code}))
    result = agent.resume(paused.run_id, [True, Skip(), True, True])
    assert result.final_answer == "Summary."
    assert "4 went out" not in office.told() and "send(Bo) -> skipped" in office.told()


def test_with_no_model_the_answer_lists_what_was_skipped():
    agent = PlanAndExecuteAgent(None, Executor(None, [Spy("pay").tool]), confirm=True)
    paused = agent.run("Pay.", plan=plan(call("pay", for_each=[1, 2], x="${item}"), answer="Paid."))
    assert agent.resume(paused.run_id, [Skip("late"), True]).final_answer == (
        "Done, except for what the user skipped:\npay(x=1): late"
    )


def test_an_override_is_not_asked_to_make_a_skipped_call(place):
    asked = []

    class Own(Executor):
        def execute_step(self, step_description, context=""):
            asked.append(step_description.partition(" with: ")[2])
            return "done my way"

    place.run(Office(confirm=True, kind=Own).agent, plan=letters("items"))
    result = place.resume([Skip(), {"to": "Bob"}, Skip(), True])
    assert [json.loads(args)["to"] for args in asked] == ["Bob", "Di"]
    assert result.outputs[1] == [None, "done my way", None, "done my way"]


def test_a_long_result_is_passed_on_by_a_step_that_has_paused_before(place):
    rows, saved = list(range(5000)), []

    def save(numbers: list[int]) -> str:
        saved.append(numbers)
        return "saved"

    tools = [Spy("load", rows, read_only=True).tool, Spy("unlock", "open").tool, save]
    model = ScriptedModel([*[tool_call("unlock")] * 2, tool_call("save", numbers="${1}"), "Saved."])
    steps = plan(call("load"), think("Unlock, and save the rows"), answer="${2}")
    options = {"confirm": ["unlock"], "limits": Limits(max_context_chars=2000)}
    place.run(
        lambda **more: PlanAndExecuteAgent(None, Executor(model, tools), **options, **more),
        plan=steps,
    )
    place.resume(True)
    assert (place.resume(True).error, saved) == (None, [rows])


def test_reads_under_confirm_are_listed_too_and_one_that_fails_stops_no_other(place):
    peek = Spy("peek", lambda x: ValueError("no") if x == 2 else x, read_only=True)
    steps = plan(call("peek", for_each=[1, 2, 3, 4], x="${item}"))
    paused = place.run(lambda **more: agent_with([peek.tool], confirm=["peek"], **more), plan=steps)
    assert (len(paused.pause.calls), peek.calls) == (4, [])
    result = place.resume([True, True, Skip(), True])
    assert (peek.calls, result.steps[0].items) == ([1, 2, 4], {0: 1, 2: None, 3: 4})


def test_confirm_true_covers_the_tools_of_middleware_and_no_read():
    @tool
    def erase(path: str) -> str:
        """Erases."""
        raise AssertionError

    class Files(AgentMiddleware):
        tools = (erase,)

    model = ScriptedModel([tool_call("peek"), tool_call("erase", path="a")])
    peek = Spy("peek", read_only=True)
    agent = agent_with([peek.tool], model, middleware=[Files()], confirm=True)
    assert (agent.run("Go.", plan=plan(think("Tidy."))).pause.tool, peek.calls) == ("erase", [None])


def test_the_look_leaves_no_events_and_no_state():
    def count(to):
        state = current_run().state
        state.setdefault("seen", []).append(to)
        states.append(state)
        return ""

    states = []
    agent = Office(confirm=True, middleware=noting(count)).agent()
    code = f"for name in {NAMES}:\n    send(name)\n    count_sent()"
    events = list(agent.events("Send.", plan=plan({"code": code})))
    assert listed(events[-1].result) == NAMES
    assert states[0] == {"seen": ["Ann"]}
    assert not [event for event in events if type(event).__name__.startswith("Tool")]


def test_middleware_makes_no_effect_of_its_own_in_a_look():
    log = Spy("log")
    office = Office(confirm=["send"], middleware=noting(lambda to: log.tool.invoke({"x": to})))
    paused = office.agent().run("Send.", plan=letters("items"))
    assert (log.calls, listed(paused), paused.pause.more_may_follow) == (["Ann"], ["Ann"], True)


def test_a_long_letter_to_many_is_stored_once(tmp_path):
    names, letter = [f"n{n}" for n in range(50)], "Dear all. " * 5000
    step = call("send", for_each=names, to="${item}", note="${inputs.letter}")
    agent = Office(confirm=True).agent(store=tmp_path / "runs.db")
    paused = agent.run("Send.", plan=plan(step), inputs={"letter": letter})
    shown = agent.get_run(paused.run_id).pause.calls
    assert [each.args for each in shown] == [{"to": name, "note": letter} for name in names]
    assert len(json.dumps(agent._runs.store.read(paused.run_id))) < 5 * len(letter)


def test_the_views_show_each_call_as_text():
    names = ["Ann", "<b>Bo</b>\n3  send  to=\x1b[2J"]
    paused = Office(confirm=True).agent().run("Send.", plan=plan(sending("items", names)))
    html = paused._repr_html_()
    assert "<table" in html and "&lt;b&gt;Bo" in html and "<b>Bo" not in html
    assert json.loads(json.dumps(paused.to_dict()))["pause"]["calls"][1]["args"]["to"] == names[1]


def test_a_replans_repeat_of_an_edited_call_gets_a_pause_of_its_own():
    office = Office(
        confirm=True, plans=[letters("items", NAMES[:2]), letters("code", NAMES[1::-1])]
    )
    office.errors["Bo"] = ValueError("bounced")
    agent = office.agent()
    paused = agent.resume(agent.run("Send.").run_id, [{"to": "Anna"}, True])
    office.errors.clear()
    assert (listed(paused), paused.pause.more_may_follow) == (["Bo"], True)
    assert 'send(to="Anna") was made' in agent.resume(paused.run_id, [True]).pause.message
