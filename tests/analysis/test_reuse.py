"""`reuse=`: an edited plan runs only what has changed."""

import pytest

from plan_and_execute import ConfigurationError, Executor, PlanAndExecuteAgent, Skip
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, in_turn, plan, think

STEPS = [call("load"), call("pick", x=["${1}", 1]), call("show", x="${2}"), call("mail", x="hi")]


def made_again(edited, first=STEPS, store=None, inputs=(None, None)):
    """The tools that the second run calls, and a mark for each model call. Only `mail` acts."""
    model = ScriptedModel("Thought.")
    tools = [Spy(name).tool for name in ("load", "pick", "show", "mail")]
    agent = agent_with(tools, model, store=store, read_only=["load", "pick", "show"])
    before = agent.run("t", plan=plan(*first, answer="."), inputs=inputs[0], run_id="first")
    before, asked = agent.get_run("first") if store else before, len(model.calls)
    result = agent.run(
        "t", plan=plan(*edited, answer="."), reuse=before, inputs=inputs[1], run_id="b"
    )
    assert result.status == "completed" and agent.get_run("b").outputs == result.outputs
    return [each.tool for each in result.calls] + ["model"] * (len(model.calls) - asked)


@pytest.mark.parametrize("store", [None, "runs.db"])
@pytest.mark.parametrize(
    ("edited", "again"),
    [
        (STEPS, []),
        ([STEPS[0], call("pick", x=["${1}", 2]), *STEPS[2:]], ["pick", "show"]),
        ([STEPS[0], call("pick", x=["${1}", True]), *STEPS[2:]], ["pick", "show"]),
        ([call("load", x=2), *STEPS[1:]], ["load", "pick", "show"]),
        ([{**STEPS[0], "description": "A new label"}, *STEPS[1:]], []),
        ([*STEPS, STEPS[3]], ["mail"]),
        ([call("show"), STEPS[0], call("pick", x=["${2}", 1]), STEPS[3]], ["show"]),
    ],
)
def test_only_changed_steps_and_what_depends_on_them_run(edited, again, store):
    assert made_again(edited, store=store) == again


def test_an_agent_step_depends_on_all_that_it_is_shown():
    first = [call("load"), call("pick"), think("Judge"), think("Read", depends_on=[1])]
    assert made_again(first, first) == []
    assert made_again([first[0], call("pick", x=2), *first[2:]], first) == ["pick", "model"]
    assert made_again([first[0], *first[2:]], first) == ["model"]


def test_a_read_is_made_again_after_an_effect_that_is():
    first = [call("mail"), call("show")]
    assert made_again([call("mail", x=2), first[1]], first) == ["mail", "show"]


def test_a_changed_input_is_a_change():
    steps, before = [call("load", x="${inputs.a}"), call("pick", x="${inputs.b}")], {"a": 1, "b": 2}
    assert made_again(steps, steps, inputs=(before, {"b": 3})) == ["pick"]
    assert made_again(steps, steps, inputs=(before, None)) == []


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_edited_code_goes_on_from_the_variables_of_code_that_is_not_run_again(store):
    first = [
        {"code": "rows = [load(n) for n in (1, 2)]"},
        {"code": "pick(rows[0])", "continues": 1},
    ]
    assert made_again([first[0], {**first[1], "code": "show(rows[1])"}], first, store) == ["show"]


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_an_edit_takes_the_place_of_a_threads_last_turn(local, store):
    load, pick = Spy("load"), Spy("pick")
    agent = agent_with([load.tool, pick.tool], store=store)
    first = local.run(agent, plan=plan(call("load"), answer="."), thread_id="a")
    second = local.run(agent, plan=plan(call("pick", id=2, x="${1}"), answer="."), thread_id="a")
    for x in ("again ${1}", "once more"):
        second.plan.steps[0].args["x"] = x
        local.run(agent, plan=second.plan, reuse=second, thread_id="a")
    assert (
        local.run(agent, plan=plan(answer="${2}"), thread_id="a").final_answer == "pick:once more"
    )
    assert (len(load.calls), pick.calls[1]) == (1, "again load:None")
    with pytest.raises(ConfigurationError, match="not the last turn"):
        local.run(agent, plan=first.plan, reuse=first, thread_id="a")


def test_a_reused_effect_needs_no_approval_and_a_skip_is_not_forgotten():
    mail = Spy("mail")
    agent = PlanAndExecuteAgent(None, Executor(None, [mail.tool]), confirm=True)
    steps = plan(call("mail", for_each=[1, 2], x="${item}"), answer="All sent.")
    first = agent.resume(agent.run("t", plan=steps).run_id, [True, Skip("no")])
    again = agent.run("t", plan=steps, reuse=first)
    assert mail.calls == [1] and again.final_answer == first.final_answer != "All sent."


def test_a_step_that_failed_half_way_makes_only_the_rest():
    mail = Spy("mail", in_turn("sent", ValueError("No."), "sent"))
    agent, steps = agent_with([mail.tool]), plan(call("mail", for_each=[1, 2], x="${item}"))
    assert agent.run("t", plan=steps, reuse=agent.run("t", plan=steps)).status == "completed"
    assert mail.calls == [1, 2, 2]


def test_an_agent_step_that_failed_half_way_is_not_asked_afresh():
    mail, steps = Spy("mail"), plan(think("Mail them"))
    agent = agent_with([mail.tool], ScriptedModel([tool_call("mail", x=1), "FAILED: stuck"]))
    with pytest.raises(ConfigurationError, match="retry"):
        agent.run("t", plan=steps, reuse=agent.run("t", plan=steps))
    assert mail.calls == [1]


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_an_input_that_was_changed_in_place_has_changed(store):
    agent, rows = agent_with([Spy("total", sum).tool], store=store), [1, 2]
    steps = plan(call("total", x="${inputs.rows}"), answer="${1}")
    first = agent.run("t", plan=steps, inputs={"rows": rows})
    assert agent.run("t", plan=steps, reuse=first).calls == []
    rows.append(4)
    assert agent.run("t", plan=steps, reuse=first, inputs={"rows": rows}).final_answer == "7"


@pytest.mark.parametrize("middle", [{"replan": True}, call("mail", x="bad")])
def test_steps_that_a_replan_replaced_are_not_run_again(middle):
    mail = Spy("mail", lambda x: ValueError("Bounced.") if x == "bad" else "sent")
    rest = [call("mail", id=3, x="good"), call("pick", id=4, x=1)]
    model = ScriptedModel(
        planner=[{"steps": [call("load"), middle]}, {"steps": rest}], summarizer="."
    )
    agent = agent_with([Spy("load").tool, mail.tool, Spy("pick").tool], model, read_only=["pick"])
    first = agent.run("t")
    edited = first.plan.model_copy(deep=True)
    edited.steps[-1].args["x"] = 2
    again = agent.run("t", plan=edited, reuse=first)
    assert (again.error, [(each.tool, each.args) for each in again.calls]) == (
        None,
        [("pick", {"x": 2})],
    )


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_a_result_from_before_a_retry_does_not_repeat_the_retry(store):
    mail = Spy("mail", in_turn(ValueError("Bounced."), "sent", "sent again"))
    agent, steps = agent_with([mail.tool], store=store), plan(call("mail"), answer="${1}")
    agent.retry((failed := agent.run("t", plan=steps)).run_id)
    assert agent.run("t", plan=steps, reuse=failed).final_answer == "sent"


def test_a_reused_step_keeps_its_warning():
    model = ScriptedModel([tool_call("load"), "Thought."])
    agent = agent_with([Spy("load", "word " * 50_000).tool], model)
    first = agent.run("t", plan=plan(think("Count"), answer="${1}"))
    again = agent.run("t", plan=plan(think("Count"), answer="So: ${1}"), reuse=first)
    assert again.warnings == first.warnings != []
