"""Whether an override's tries have done a step's work is judged from their calls."""

import pytest

from plan_and_execute import Done, Executor, PlanAndExecuteAgent, Planner, current_run
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.builders import ask, broken, do, plan, raising, tool
from tests.support.builders import Spy, in_turn

PAY = {
    "tool": do(1, "pay", 5),
    "each": do(1, "pay", "${item}", for_each=[5]),
    "code": {"id": 1, "code": "pay(5)"},
    "agent": ask(1, "Pay"),
}
each_kind = pytest.mark.parametrize("step", PAY.values(), ids=PAY)
each_error = pytest.mark.parametrize("error", [ValueError("busy"), "Error: busy"], ids=str)


def calling(*calls):
    """A model that makes these calls, and gives up at an error."""

    def reply(asked):
        results = asked.tool_results
        if results and "Error" in results[-1]:
            return "FAILED: no luck"
        return [*(tool_call(name, x=x) for name, x in calls), "Fine."][len(results)]

    return ScriptedModel(reply)


def repairing(repair, tools, model=None, plans=None, **options):
    """`repair` gets the executor and the step's own `super()`, once that has failed."""

    class Repairing(Executor):
        def execute_step(self, step_description, context=""):
            stock = super().execute_step
            reply = stock(step_description, context)
            if current_run().depth or not reply.startswith("Error"):
                return reply
            return repair(self, lambda: stock(step_description, context))

    executor = Repairing(model or calling(("pay", 5)), tools)
    planner = plans and Planner(ScriptedModel(planner=plans))
    return lambda **kept: PlanAndExecuteAgent(planner, executor, **options, **kept)


def escalating(strong):
    return lambda executor, _: Executor(strong, executor.tools).execute_step("Mend it")


def planning(*steps):
    return lambda executor, _: executor.run_plan(plan(*steps))


def again(_, stock):
    return stock()


@each_kind
def test_a_replan_that_only_reads_repairs_nothing(step):
    tools = [tool("pay", raising(ValueError("busy"))), tool("look", read_only=True)]
    plans = [plan(step), plan(do(2, "look", 1))]
    result = repairing(lambda *_: "", tools, plans=plans)().run("Go.")
    assert (result.status, "Step 1 failed" in result.error) == ("partial", True)


@each_kind
@each_error
@pytest.mark.parametrize("repair", [planning(), escalating(calling(("look", 1)))])
def test_a_try_that_makes_no_effect_mends_none(step, error, repair):
    told = []
    tools = [Spy("pay", error).tool, tool("look", read_only=True), tool("tell", log=told)]
    plans = [plan(step, do(2, "tell", 1))]
    result = repairing(repair, tools, plans=plans, replan="never")().run("Go.")
    assert ("busy" in result.error, told) == (True, [])


def test_an_error_that_no_try_mended_needs_a_repair_too():
    tools = [Spy("pay", "Error: busy").tool, tool("look", read_only=True)]
    plans = [plan(PAY["tool"]), plan(do(2, "look", 1))]
    build = repairing(escalating(ScriptedModel("FAILED: no")), tools, plans=plans)
    assert build().run("Go.").status == "partial"


def test_the_next_item_of_a_loop_stands_in_for_nothing():
    pay = Spy("pay", in_turn(ValueError("busy"), "paid"))
    code = {"id": 1, "code": "for n in (5, 6):\n    pay(n)"}
    result = repairing(escalating(calling(("pay", 6))), [pay.tool])().run("Go.", plan=plan(code))
    assert "made up for this: pay(x=5)" in result.error


def test_words_do_not_finish_code_that_had_effects_to_come_or_whose_values_are_needed():
    agent = repairing(escalating(ScriptedModel("false")), [broken(read_only=True), tool("pay")])()
    result = agent.run("Go.", plan=plan({"id": 1, "code": "pay(broken(1))"}))
    assert "made no effect" in result.error
    result = agent.run("Go.", plan=plan({"id": 1, "code": "broken(1)"}, do(2, "pay", "${1}")))
    assert ("need the code's values" in result.error, len(result.calls)) == (True, 1)


@each_kind
@each_error
def test_a_stronger_model_really_makes_the_call(place, step, error):
    pay, told = Spy("pay", in_turn(error, "paid")), []
    build = repairing(escalating(calling(("pay", 5))), [pay.tool, tool("tell", log=told)])
    result = place.run(build, plan=plan(step, do(2, "tell", 1)))
    assert (result.error, pay.calls, told) == (None, [5, 5], [1])
    assert [call.status for call in result.calls] == ["failed", "completed", "completed"]


@each_kind
def test_a_sub_plan_mends_the_step(place, step):
    pay = Spy("pay", in_turn(ValueError("busy"), "paid"))
    build = repairing(planning(do(1, "pay", 5)), [pay.tool, tool("tell")])
    assert (place.run(build, plan=plan(step, do(2, "tell", 1))).error, pay.calls) == (None, [5, 5])


@pytest.mark.parametrize(
    ("asked", "value"), [([1], False), ([2], True), ([1, 2], False), ([2, 3], None), ([], None)]
)
def test_a_tool_step_has_its_tools_real_result_or_fails(place, asked, value):
    outages = [ValueError("busy")]
    check = tool("check", lambda x: raising(outages.pop())(x) if outages else x > 1, read_only=True)
    build = repairing(escalating(calling(*(("check", x) for x in asked))), [check])
    result = place.run(build, plan=plan(do(1, "check", 1)))
    assert result.outputs.get(1) is value and (result.error is None) == (value is not None)


@pytest.mark.parametrize("has_sub_plan", [False, True])
def test_a_replan_is_told_what_a_failed_step_had_made(has_sub_plan):
    repair = planning(do(1, "mail", "Hi"), do(2, "broken", 1)) if has_sub_plan else lambda *_: ""
    model = calling(*[("mail", "Hi")] * (not has_sub_plan), ("broken", 1))
    plans = [plan(ask(1, "Go")), plan()]
    agent = repairing(repair, [tool("mail"), broken()], model, plans)()
    agent.run("Go.")
    assert 'Do not repeat them:\nmail(x="Hi") -> Hi\n\n' in agent.planner.llm.calls[1].text


@pytest.mark.parametrize(("decision", "sent"), [(Done(), ["Hi"]), (True, ["Hi", "Hello"])])
def test_an_effect_in_other_words_is_put_to_a_person(place, decision, sent):
    mails, first = [], calling(("mail", "Hi"), ("broken", 1))
    tools = [tool("mail", log=mails), broken(read_only=True)]
    build = repairing(escalating(calling(("mail", "Hello"))), tools, first)
    pause = place.run(build, plan=plan(ask(1, "Go"))).pause
    assert (pause.kind, pause.args, mails) == ("unknown", {"x": "Hello"}, ["Hi"])
    assert (place.resume(decision).outputs, mails) == ({1: "Fine."}, sent)


@pytest.mark.parametrize(
    ("later", "is_idempotent"), [([2], False), ([1, 2, 3], False), ([3, 2], True)]
)
def test_what_is_no_repeat_takes_no_pause(later, is_idempotent):
    pay = Spy("pay", in_turn("paid", ValueError("busy"), "paid", "paid"))
    pay.tool.metadata = {"idempotent": is_idempotent}
    repair = escalating(calling(*(("pay", x) for x in later)))
    agent = repairing(repair, [pay.tool], calling(("pay", 1), ("pay", 2)))()
    assert agent.run("Go.", plan=plan(ask(1, "Go"))).status == "completed"
    assert pay.calls.count(1) == 1


def test_later_tries_go_by_an_edit(place):
    pay, strong = Spy("pay", in_turn(ValueError("busy"), "paid")), calling(("pay", 3))

    class Escalating(Executor):
        def execute_step(self, step_description, context=""):
            super().execute_step(step_description, context)
            return Executor(strong, self.tools).execute_step(step_description, context)

    executor = Escalating(None, [pay.tool])
    place.run(
        lambda **kept: PlanAndExecuteAgent(None, executor, confirm=True, **kept),
        plan=plan(PAY["tool"], answer="${1}"),
    )
    assert place.resume({"x": 3}).pause.args == {"x": 3}
    assert (place.resume(True).outputs, pay.calls) == ({1: "paid"}, [3, 3])
    assert "pay(x=3) failed" in strong.calls[0].text
    assert not any("5" in call.messages[1].text for call in strong.calls)


@each_kind
@pytest.mark.parametrize("repair", [lambda *_: Done("queued"), planning(do(1, "post", 5))])
def test_a_timeout_in_words_is_an_unknown_outcome(step, repair):
    posted = []
    tools = [Spy("pay", "Error: gateway timed out").tool, tool("post", log=posted)]
    result = repairing(repair, tools, plans=[plan(step), plan()])().run("Go.")
    assert result.status != "completed"
    assert ([call.status for call in result.calls], posted) == (["unknown"], [])


@each_kind
def test_a_person_may_say_that_such_a_call_worked(place, step):
    pay = Spy("pay", "Error: gateway timed out")
    build = repairing(lambda *_: Done("queued"), [pay.tool])
    assert place.run(build, plan=plan(step)).pause.kind == "unknown"
    assert (place.resume(Done()).error, pay.calls) == (None, [5])


@pytest.mark.parametrize("kind", ["tool", "code"])
def test_no_second_try_repeats_an_error_in_words_unasked(place, kind):
    pay = Spy("pay", in_turn("Error: busy", "paid"))
    paused = place.run(repairing(again, [pay.tool]), plan=plan(PAY[kind]))
    assert (paused.pause.kind, pay.calls) == ("unknown", [5])
    assert (place.resume(True).outputs, pay.calls) == ({1: "paid"}, [5, 5])


@pytest.mark.parametrize("confirm", [False, True])
def test_code_goes_on_from_the_call_that_raised(place, confirm):
    pay = Spy("pay", in_turn(1, ValueError("busy"), 2, 3, 4))
    steps = plan({"id": 1, "code": "[pay(n) for n in (5, 6, 7, 5)]"})
    result = place.run(repairing(again, [pay.tool], confirm=confirm), plan=steps)
    while result.pause and result.pause.kind == "tool":
        result = place.resume(True)
    assert (result.outputs, pay.calls) == ({1: [1, 2, 3, 4]}, [5, 6, 6, 7, 5])


def test_a_replay_does_not_give_code_a_further_try(place):
    def repair(executor, stock):
        stock()
        return executor.run_plan(plan(do(1, "post", 5)))

    pay = Spy("pay", ValueError("busy"))
    place.run(repairing(repair, [pay.tool, tool("post")], confirm=["post"]), plan=plan(PAY["code"]))
    assert (place.resume(True).error, pay.calls) == (None, [5, 5])


def test_code_in_a_sub_plan_is_tried_again_too(place):
    class Both(Executor):
        def execute_step(self, step_description, context=""):
            if not current_run().depth:
                return self.run_plan(plan(PAY["code"], answer="${1}"))
            super().execute_step(step_description, context)
            return super().execute_step(step_description, context)

    executor = Both(None, [Spy("pay", in_turn(ValueError("busy"), "paid")).tool])
    steps = plan(ask(1, "Go"))
    result = place.run(lambda **kept: PlanAndExecuteAgent(None, executor, **kept), plan=steps)
    assert result.outputs == {1: "paid"}


@pytest.mark.parametrize("kind", ["tool", "code"])
@pytest.mark.parametrize("replan", ["never", "on_failure"])
def test_a_retry_comes_back_to_an_error_in_words_in_a_sub_plan(place, kind, replan):
    pay, plans = Spy("pay", in_turn("Error: busy", "paid")), [plan(ask(1, "Go")), plan()]
    model = ScriptedModel("FAILED: too hard")
    build = repairing(planning(PAY[kind]), [pay.tool], model, plans, replan=replan)
    assert "busy" in place.run(build).error
    result = place.retry()
    result = place.resume(True) if result.pause else result
    assert (result.error, pay.calls) == (None, [5, 5])
