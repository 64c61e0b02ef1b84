import pytest

from plan_and_execute import Limits, PlanError
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, calls_to, plan, statuses, think

REPLAN = {"replan": True}


@pytest.fixture
def spies():
    return {
        "look": Spy("look", read_only=True),
        "pay": Spy("pay"),
        "bad": Spy("bad", ValueError("it is closed")),
    }


@pytest.fixture
def run(local, spies):
    def run(*plans, given=None, steps=None, **options):
        model = ScriptedModel(planner=list(plans), steps=steps, summarizer="The summary.")
        agent = agent_with([spy.tool for spy in spies.values()], model, **options)
        return local.run(agent, plan=given), calls_to(model, "planner")

    return run


def test_the_planner_sees_what_happened_and_new_steps_refer_to_old(run, spies):
    spies["bad"] = Spy("bad", ValueError("it is closed"), read_only=True)
    first = plan(call("look", x="a"), call("bad"), call("pay", x="never"))
    result, asked = run(first, {"steps": [call("pay", x="${1}")], "answer": "${4}"})
    task, _, brief = (message.text for message in asked[1].messages[1:])
    assert task.endswith("The task.") and "look:a" in brief and "it is closed" in brief
    assert (result.status, result.final_answer) == ("completed", "pay:look:a")
    assert statuses(result) == ["completed", "failed", "skipped", "completed"]


def test_a_reused_id_means_the_nearest_earlier_step(run):
    first = plan(call("look", x="old"), call("bad"))
    second = plan(call("look", x="${1}+"), call("pay", x="${1}", depends_on=[1]), answer="${2}")
    result, _ = run(first, second)
    assert result.outputs == {1: "look:old", 3: "look:look:old+", 4: "pay:look:look:old+"}
    assert result.final_answer == result.outputs[4]


def test_a_reference_to_the_failed_step_goes_back_to_the_model(run):
    _, asked = run(plan(call("bad")), {"steps": [call("pay", x="${1}")]}, plan(call("look")))
    assert "${1} does not refer to an earlier step with a result" in asked[2].text


def test_a_read_may_be_redone_and_one_plan_may_pay_twice(run, spies):
    first = plan(call("look"), call("pay", x=1), call("pay", x=1), call("bad"))
    run(first, plan(call("look"), call("pay", x=1.0), call("pay", x=1), call("pay", x=2)))
    assert (len(spies["look"].calls), spies["pay"].calls) == (2, [1, 1, 2])


def test_an_effect_inside_a_failed_agent_step_is_not_repeated(run, spies):
    steps = {
        "First": [tool_call("pay", x=1), "FAILED: no receipt"],
        "Second": [tool_call("pay", x=1), lambda asked: asked.tool_results[0]],
    }
    result, _ = run(plan(think("First")), plan(think("Second")), steps=steps)
    assert (result.outputs, spies["pay"].calls) == ({2: "pay:1"}, [1])


@pytest.mark.parametrize("step", [call("slow"), think("Go")], ids=["tool", "agent"])
@pytest.mark.parametrize("by", ["us", "its client"])
def test_an_effect_that_timed_out_is_not_replanned(run, spies, hang, step, by):
    spies["slow"] = Spy("slow", hang if by == "us" else TimeoutError())
    steps = {"Go": [tool_call("slow"), "FAILED: too slow"]}
    limits = Limits(step_timeout=2 if by == "us" else None)
    result, asked = run(plan(step), steps=steps, limits=limits)
    assert len(asked) == 1 and "may still be running" in result.error


@pytest.mark.parametrize(
    ("second", "error"),
    [
        (plan(call("look"), call("bad")), "changed nothing"),
        (plan(call("bad", id=9)), "changed nothing"),
        (plan(answer="Sorry."), "no other way"),
        ("Hmm.", "could not be used"),
    ],
)
def test_a_replan_that_helps_nothing_ends_the_run(run, spies, second, error):
    result, _ = run(plan(call("look"), call("bad")), second, second)
    assert result.status == "partial" and error in result.error and "it is closed" in result.error
    assert len(spies["bad"].calls) == 1


def test_max_replans(run):
    result, asked = run(*(plan(call("bad", x=n)) for n in range(9)))
    assert len(asked) == 3 and "max_replans=2" in result.error and result.status == "failed"


def test_never_forbids_replans_and_replan_steps(run):
    result, asked = run(plan(call("bad"), REPLAN), plan(call("bad")), replan="never")
    assert len(asked) == 2 and "not allowed" in asked[1].text and result.status == "failed"
    with pytest.raises(PlanError, match="not allowed"):
        run(given=plan(REPLAN), replan="never")


def test_a_given_plan_is_replanned_only_at_its_replan_steps(run, spies):
    assert run(given=plan(call("bad")), replan="always")[1] == []
    given = plan(call("look", x=1), REPLAN, call("pay", x="replaced", depends_on=[]))
    result, asked = run({"steps": [call("pay", x="${1}")], "answer": "${3}"}, given=given)
    assert (result.final_answer, len(asked), spies["pay"].calls) == ("pay:look:1", 1, ["look:1"])


def test_max_steps_bounds_replan_steps(run):
    plans = (plan(call("look", x=n), REPLAN) for n in range(20))
    result, asked = run(*plans, limits=Limits(max_steps=7))
    assert len(asked) == 4 and "max_steps=7" in result.error and result.status == "partial"


def test_always_revises_after_each_step(run, spies):
    first = plan(call("look", x=1), call("look", x="dropped"))
    result, asked = run(
        first, {"steps": [call("pay", x="${1}")]}, {"answer": "${2}"}, replan="always"
    )
    assert (result.final_answer, len(asked), spies["look"].calls) == ("pay:look:1", 3, [1])


def test_always_with_a_planner_that_restates_its_plan(run, spies):
    same = plan(call("pay", x=1), call("look", x=2))
    result, _ = run(same, same, same, replan="always")
    assert (result.status, spies["pay"].calls, spies["look"].calls) == ("completed", [1], [2])


def test_errors_do_not_run_together():
    model = ScriptedModel(planner=plan(call("buy")))
    result = agent_with([Spy("buy", ValueError("shop closed")).tool], model).run("t")
    assert result.error.endswith("shop closed. The replan changed nothing.")
