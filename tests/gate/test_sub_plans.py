"""`run_plan`: its calls are the step's own, wherever the run lives."""

import asyncio
import threading

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call

from plan_and_execute import (
    ConfigurationError,
    Done,
    Executor,
    Limits,
    PlanAndExecuteAgent,
    Planner,
    Skip,
    current_run,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.builders import PATIENCE, ask, broken, do, plan, raising, tool
from tests.support.builders import Spy, in_turn

WHOLE = plan(ask(1, "Do it all"), answer="${1}")


def running(sub_plan, tools, model=None, then=str, middleware=(), planner=None, **options):
    """Builds an agent whose own steps each run the sub-plan."""

    class Running(Executor):
        def execute_step(self, step_description, context=""):
            if current_run().depth:
                return super().execute_step(step_description, context)
            return then(self.run_plan(sub_plan))

    executor = Running(model, tools, middleware=middleware)
    return lambda **kept: PlanAndExecuteAgent(planner, executor, **options, **kept)


def test_each_kind_of_step_runs_once_across_pauses(place):
    paid, looked = [], []
    tools = [tool("look", lambda x: [1, 2], looked, read_only=True), tool("pay", log=paid)]
    steps = [
        do(1, "look", "due"),
        do(2, "pay", "${item}", for_each="${1}"),
        {"id": 3, "code": "total = sum(${2})\npay(total)\npay(total)"},
        {"id": 4, "code": "total + 1", "continues": 3},
        ask(5, "Pay ${4}"),
    ]
    model = ScriptedModel([tool_call("pay", x=4), "paid 4"])
    build = running(plan(*steps, answer="${2} ${5}"), tools, model, confirm=True)
    result, lists = place.run(build, plan=WHOLE), []
    while pause := result.pause:
        assert (pause.step_id, pause.more_may_follow) == (1, True)
        lists.append([call.args["x"] for call in pause.calls])
        result = place.resume([True] * len(pause.calls))
    assert (result.error, result.final_answer) == (None, "[1, 2] paid 4")
    assert (lists, paid, looked) == ([[1, 2], [3, 3], [4]], [1, 2, 3, 3, 4], ["due"])
    assert [(call.step_id, call.tool) for call in result.calls] == [(1, "look")] + [(1, "pay")] * 5
    assert result.usage.model_calls == 2


def test_a_large_argument_is_shown_and_listed(place):
    rows = list(range(5000))
    build = running(plan(do(1, "save", rows)), [tool("save", len)], confirm=True)
    assert place.run(build, plan=WHOLE).pause.args == {"x": rows}
    assert place.resume(True).calls[0].result == 5000


def test_an_edit_a_skip_and_a_refusal(place):
    paid = []
    steps = [do(n, "pay", n) for n in (1, 2, 3)]
    build = running(plan(*steps, answer="All paid."), [tool("pay", log=paid)], confirm=True)
    place.run(build, plan=WHOLE)
    place.resume(Skip("not now"))
    place.resume({"x": 20})
    assert "said no" in place.resume(False).error
    assert place.retry().pause.args == {"x": 3}
    told = place.resume(True).outputs[1]
    assert paid == [20, 3]
    assert "not now" in told and "pay(x=20)" in told and "All paid." not in told


def test_a_skip_and_an_edit_in_a_list_outdate_the_answer(place):
    paid = []
    steps = plan(do(1, "pay", "${item}", for_each=[1, 2, 3]), answer="All paid.")
    place.run(running(steps, [tool("pay", log=paid)], confirm=True), plan=WHOLE)
    told = place.resume([True, Skip("not now"), {"x": 30}]).outputs[1]
    assert paid == [1, 30]
    assert "not now" in told and "pay(x=30)" in told and "All paid." not in told


def test_a_pause_of_middleware(place):
    paid, review = [], [HumanInTheLoopMiddleware({"pay": True})]
    model = ScriptedModel([tool_call("pay", x=2), "ok"])
    steps = plan(do(1, "pay", 1), ask(2, "Pay again"))
    build = running(steps, [tool("pay", log=paid)], model, middleware=review)
    assert place.run(build, plan=WHOLE).pause.args == {"x": 1}
    assert place.resume(True).pause.args == {"x": 2}
    assert (place.resume(True).final_answer, paid) == ("ok", [1, 2])


def test_a_crash_in_a_call_asks_about_that_call(place):
    paid = []
    tools = [tool("pay", log=paid), tool("ship", lambda x: place.crash())]
    place.run_to_crash(running(plan(do(1, "pay", 5), do(2, "ship", 1)), tools), plan=WHOLE)
    paused = place.resume()
    assert (paused.pause.kind, paused.pause.tool) == ("unknown", "ship")
    assert (place.resume(Done("sent")).status, paid) == ("completed", [5])


@pytest.mark.parametrize(
    "step",
    [do(2, "ship", 1), {"id": 2, "code": "ship(1)"}, ask(2, "Ship")],
    ids=["tool", "code", "agent"],
)
def test_a_retry_makes_only_the_call_that_failed(place, step):
    paid, after, ship = [], [], Spy("ship", in_turn(ValueError("no van"), "sent"))
    tools = [tool("pay", log=paid), ship.tool, tool("tell", log=after)]
    model = ScriptedModel(lambda call: "Oh." if call.tool_results else tool_call("ship", x=1))
    build = running(plan(do(1, "pay", 5), step, do(3, "tell", 1)), tools, model)
    assert "no van" in place.run(build, plan=WHOLE).error
    assert after == []
    assert (place.retry().status, paid, after) == ("completed", [5], [1])


@pytest.mark.parametrize(
    ("step", "pay"),
    [
        (do(1, "pay", 5), raising(TimeoutError())),
        (ask(1, "Pay"), raising(TimeoutError())),
        (do(1, "pay", 5), lambda x: "Error: 504 gateway timeout"),
        ({"id": 1, "code": "pay(5)"}, lambda x: "Error: 504 gateway timeout"),
    ],
)
def test_nothing_follows_an_unknown_outcome_and_done_does_not_clear_it(step, pay):
    after, model = [], ScriptedModel([tool_call("pay", x=5), "Paid."])
    tools = [tool("pay", pay), tool("tell", log=after)]
    result = running(plan(step, do(2, "tell", 1)), tools, model, then=Done)().run("Go.", plan=WHOLE)
    assert result.status != "completed" and after == []


def test_a_sub_step_has_its_own_timeout_and_its_call_stays_unknown():
    release = threading.Event()
    tools = [tool("pay", lambda x: release.wait(PATIENCE))]
    build = running(plan(do(1, "pay", 5)), tools, then=Done, limits=Limits(step_timeout=0.5))
    result = build().run("Go.", plan=WHOLE)
    release.set()
    assert "step_timeout" in result.error and result.calls[0].status == "unknown"


def test_the_runs_timeout_stops_a_sub_plan():
    release, after = threading.Event(), []
    tools = [tool("look", lambda x: release.wait(PATIENCE), read_only=True), tool("pay", log=after)]
    build = running(plan(do(1, "look", 1), do(2, "pay", 1)), tools, limits=Limits(run_timeout=0.5))
    result = build().run("Go.", plan=WHOLE)
    release.set()
    assert "run_timeout" in result.error and after == []


def test_a_surprise_is_shown_before_the_next_effect(place):
    sent = []
    tools = [tool("find", lambda x: "Error: not found", read_only=True), tool("send", log=sent)]
    build = running(plan(do(1, "find", "Ann"), do(2, "send", "${1}")), tools)
    paused = place.run(build, plan=WHOLE)
    assert (paused.pause.kind, sent) == ("unknown", [])
    assert (place.resume(Done("ann@shop")).status, sent) == ("completed", ["ann@shop"])


def test_an_error_that_a_model_passes_over_stops_the_plan():
    told, model = [], ScriptedModel([tool_call("pay", x=5), "Paid."])
    tools = [tool("pay", lambda x: "Error: declined"), tool("tell", log=told)]
    result = running(plan(ask(1, "Pay"), do(2, "tell", 1)), tools, model)().run("Go.", plan=WHOLE)
    assert ("declined" in result.error, told) == (True, [])


def test_a_cancelled_run_takes_no_further_step():
    paid = []
    tools = [tool("stop", lambda x: agent.cancel("run") and None), tool("pay", log=paid)]
    agent = running(plan(do(1, "stop", 1), do(2, "pay", 1)), tools, then=Done)()
    assert agent.run("Go.", plan=WHOLE, run_id="run").status != "completed"
    assert paid == []


def test_in_a_later_turn_its_references_are_its_own(store):
    steps = plan(do(1, "pay", "${inputs.n}"), do(2, "pay", "${1}"), answer="${2}")
    build = running(steps, [tool("pay")])
    for n in (1, 2):
        result = build(store=store).run("Go.", plan=WHOLE, inputs={"n": n}, thread_id="t")
        assert result.final_answer == str(n)


def test_it_has_only_the_steps_tools():
    paid = []
    tools = [tool("look", read_only=True), tool("pay", log=paid)]
    agent = running(plan(do(1, "pay", 5)), tools)()
    for step in (do(1, "look", 1), {**ask(1, "Look"), "tools": ["look"]}):
        assert "cannot be run" in agent.run("Go.", plan=plan(step)).error
    assert paid == []


@pytest.mark.parametrize(("steps", "limit"), [(1, "5 deep"), (20, "max_steps=50")])
def test_endless_recursion_ends_at_a_limit(steps, limit):
    class Endless(Executor):
        async def aexecute_step(self, step_description, context=""):
            return Done(await self.arun_plan(plan(*(ask(n + 1, "Again") for n in range(steps)))))

    assert limit in PlanAndExecuteAgent(None, Endless(None, [])).run("Go.", plan=WHOLE).error


def test_its_model_calls_count_against_the_runs_limit():
    model, steps = ScriptedModel("ok"), plan(*(ask(n, "Think") for n in (1, 2, 3)))
    build = running(steps, [], model, then=Done, limits=Limits(max_model_calls=2))
    assert "max_model_calls=2" in build().run("Go.", plan=WHOLE).error
    assert len(model.calls) == 2


def test_with_no_answer_it_gives_the_results_that_nothing_used():
    steps = [do(1, "look", "a"), do(2, "look", "${1}b"), do(3, "look", "c")]
    tools = [tool("look", read_only=True)]

    def answer(steps):
        return running(plan(*steps, answer=None), tools)().run("Go.", plan=WHOLE).final_answer

    assert answer(steps[:2]) == "ab"
    assert answer(steps).splitlines()[1::3] == ["ab", "c"]


def test_its_agent_steps_see_what_the_step_sees_and_events_name_the_step():
    class Last(Executor):
        def execute_step(self, step_description, context=""):
            if step_description == "Sum up":
                return self.run_plan(plan(do(1, "look", "inner"), ask(2, "Think")))
            return super().execute_step(step_description, context)

    model = ScriptedModel("ok")
    agent = PlanAndExecuteAgent(None, Last(model, [tool("look", read_only=True)]))
    events = [*agent.events("Go.", plan=plan(do(7, "look", "outer"), ask(8, "Sum up")))]
    assert all(words in model.calls[0].text for words in ("outer", "inner", "Sum up", "Go."))
    assert [event.step_id for event in events if event.kind == "tool_started"] == [7, 8]


def test_a_second_plan_reuses_the_effects_of_the_first(place):
    paid = []

    class Twice(Executor):
        async def aexecute_step(self, step_description, context=""):
            if current_run().depth:
                return await super().aexecute_step(step_description, context)
            plans = [do(1, "pay", 5), do(2, "broken", 1)], [do(n, "pay", 5) for n in (1, 2)]
            return (await asyncio.gather(*(self.arun_plan(plan(*each)) for each in plans)))[-1]

    executor = Twice(None, [tool("pay", log=paid), broken(read_only=True)])
    result = place.run(lambda **kept: PlanAndExecuteAgent(None, executor, **kept), plan=WHOLE)
    assert (result.final_answer, paid) == ("ok", [5, 5]), "one is reused, and one is meant"


def test_a_tool_step_that_the_override_carried_out_is_not_done_again(place):
    sent = []

    class Own(Executor):
        def execute_step(self, step_description, context=""):
            step = current_run().step
            if step.tool == "send":
                return sent.append(step.args) or "sent"
            if step.tool:
                return super().execute_step(step_description, context)
            self.run_plan(plan(do(1, "send", 1), do(2, "broken", 1)))
            return self.run_plan(plan(do(1, "send", 1), do(2, "pay", 1)))

    executor = Own(None, [tool("send"), tool("pay"), broken()])
    place.run(
        lambda **kept: PlanAndExecuteAgent(None, executor, confirm=["pay"], **kept), plan=WHOLE
    )
    assert (place.resume(True).status, sent) == ("completed", [{"x": 1}])


def test_an_ask_in_code_may_run_a_plan(place):
    paid = []

    class InAsks(Executor):
        def execute_step(self, step_description, context=""):
            if step_description == "Pay":
                return self.run_plan(plan({"id": 1, "code": "pay(5)"}, answer="${1}"))
            return super().execute_step(step_description, context)

    executor = InAsks(None, [tool("pay", log=paid)])
    code = plan({"id": 1, "code": "[ask('Pay', tools=['pay']) for _ in 'ab']"}, answer="${1}")
    options = {"confirm": True, "limits": Limits(max_concurrency=1)}
    place.run(lambda **kept: PlanAndExecuteAgent(None, executor, **options, **kept), plan=code)
    place.resume(True)
    assert (place.resume(True).final_answer, paid) == ('["5", "5"]', [5, 5])


def test_a_planner_in_a_step_is_a_planner_to_middleware_and_is_told_the_steps_tools():
    roles = []

    @wrap_model_call
    def watch(request, handler):
        roles.append(current_run().role)
        return handler(request)

    class Planning(Executor):
        def execute_step(self, step_description, context=""):
            return Planner(self.llm).plan(step_description).answer

    model = ScriptedModel(planner=plan(answer="mine"))
    executor = Planning(model, [tool("wanted"), tool("other")], middleware=[watch])
    given = plan({**ask(1, "Go"), "tools": ["wanted"]}, answer="${1}")
    result = PlanAndExecuteAgent(None, executor).run("Go.", plan=given)
    assert (result.final_answer, roles, result.usage.model_calls) == ("mine", ["planner"], 1)
    assert "wanted(" in model.calls[0].text and "other(" not in model.calls[0].text


def test_misuse_is_refused():
    with pytest.raises(ConfigurationError, match="only inside execute_step"):
        Executor(None, []).run_plan(plan())
    with pytest.raises(ConfigurationError, match="takes a Plan"):
        running("1. Go", [])().run("Go.", plan=WHOLE)
