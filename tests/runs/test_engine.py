"""The suite that every driver passes."""

import threading
from datetime import date

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from plan_and_execute import (
    ConfigurationError,
    Executor,
    Limits,
    PlanAndExecuteAgent,
    PlanError,
    Planner,
    RunError,
    current_run,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import ask_user, calculator
from tests.support.builders import (
    PATIENCE,
    Spy,
    agent_with,
    call,
    calls_to,
    in_turn,
    meeting,
    plan,
    statuses,
    think,
)

TASK = "How many bouquets does 100 RMB buy?"


class Order(BaseModel):
    day: date
    total: float


def test_tool_steps_agent_steps_and_the_answer(drive):
    search = Spy("search", "About 23 RMB a bouquet.")
    model = ScriptedModel(
        planner=plan(
            call("search", x="roses"),
            think("Find the price", depends_on=[1], tools=[], returns={"price": "number"}),
            call("calculator", expression="floor(100 / ${2.price})"),
            answer="100 RMB buys ${3} bouquets.",
        ),
        steps={"Find the price": '```json\n{"price": "23"}\n```'},
    )
    result = drive.run(agent_with([search.tool, calculator], model), TASK)
    assert result == {
        "input": TASK,
        "plan": result.plan,
        "intermediate_steps": ["About 23 RMB a bouquet.", '{"price": 23}', "4"],
        "final_answer": "100 RMB buys 4 bouquets.",
    }
    assert (result.status, statuses(result)) == ("completed", ["completed"] * 3)
    assert result.outputs == {1: "About 23 RMB a bouquet.", 2: {"price": 23}, 3: 4}
    [asked] = calls_to(model, "executor")
    assert TASK in asked.text and "About 23 RMB" in asked.text and asked.tools == []
    assert result.usage.model_calls == 2
    assert result.usage.by_role["planner"].model_calls == result.usage.by_step[2].model_calls == 1


def test_plain_sentences_run_in_order_and_are_summarized(drive):
    model = ScriptedModel(
        planner="1. Boil water\n2. Pour it",
        steps={"Boil": "It boils.", "Pour": "It is poured."},
        summarizer="Tea is ready.",
    )
    result = drive.run(agent_with([], model), "Make tea", history=[HumanMessage("I like oolong")])
    assert result.final_answer == "Tea is ready."
    assert [asked.role for asked in model.calls] == [
        "planner",
        "executor",
        "executor",
        "summarizer",
    ]
    assert "It boils." in model.calls[2].text and "It is poured." in model.calls[3].text
    assert all("I like oolong" in asked.text for asked in model.calls)


def test_a_direct_reply_costs_one_call(drive):
    model = ScriptedModel(planner={"answer": "Hello!"})
    result = drive.run(agent_with([], model), "Hi")
    assert (result.final_answer, result.status, len(model.calls)) == ("Hello!", "completed", 1)


def test_real_values_pass_by_reference(drive):
    orders = [Order(day=date(2026, 1, 2), total=9.5)]
    fetch, take = Spy("fetch", orders), Spy("take", "ok")
    steps = plan(
        call("fetch"),
        call("take", x="${1}"),
        call("take", x={"when": "${1[0].day}", "note": "${inputs.shop} sold $${1[0].total}"}),
        answer="done",
    )
    drive.run(agent_with([fetch.tool, take.tool]), TASK, plan=steps, inputs={"shop": "North"})
    assert take.calls == [orders, {"when": date(2026, 1, 2), "note": "North sold $9.5"}]


@pytest.mark.parametrize(("read_only", "depends_on"), [(True, None), (False, [])])
def test_independent_steps_overlap(drive, read_only, depends_on):
    meet = Spy("meet", meeting(3), read_only=read_only)
    steps = plan(*(call("meet", x=n, depends_on=depends_on) for n in range(3)), answer="met")
    assert drive.run(agent_with([meet.tool]), TASK, plan=steps).outputs == {1: 0, 2: 1, 3: 2}


def test_a_chain_does_not_wait_for_a_slower_one(drive):
    fast_chain_ended = threading.Event()
    slow = Spy("slow", lambda x: fast_chain_ended.wait(PATIENCE), read_only=True)
    fast = Spy("fast", read_only=True)
    last = Spy("last", lambda x: fast_chain_ended.set(), read_only=True)
    steps = plan(call("slow"), call("fast"), call("last", x="${2}"), answer="${1}")
    result = drive.run(agent_with([slow.tool, fast.tool, last.tool]), TASK, plan=steps)
    assert result.final_answer == "true"


def test_tools_with_effects_keep_their_order(drive):
    write = Spy("write")
    drive.run(agent_with([write.tool]), TASK, plan=plan(*(call("write", x=n) for n in range(6))))
    assert write.calls == list(range(6))


def test_for_each_overlaps_and_keeps_order(drive):
    cities, look = Spy("cities", '["a", "b", "c"]'), Spy("look", meeting(3), read_only=True)
    steps = plan(call("cities"), call("look", for_each="${1}", x="${item}!"), answer="${2}")
    result = drive.run(agent_with([cities.tool, look.tool]), TASK, plan=steps)
    assert result.outputs[2] == ["a!", "b!", "c!"]


def test_for_each_of_agent_steps(drive):
    model = ScriptedModel(steps={"Rate": lambda asked: {"length": len(asked.step)}})
    step = think("Rate ${item.name}", for_each="${inputs.all}", returns={"length": "integer"})
    inputs = {"all": [{"name": "a"}, {"name": "bbb"}]}
    result = drive.run(agent_with([], model), TASK, plan=plan(step, answer="ok"), inputs=inputs)
    assert result.outputs[1] == [{"length": 6}, {"length": 8}]


def test_a_failed_item_is_named_and_the_others_are_kept(drive):
    look = Spy("look", lambda x: KeyError(x) if x == "Oz" else x.upper(), read_only=True)
    steps = plan(call("look", for_each=["Rome", "Oz", "Lima"], x="${item}"))
    result = drive.run(agent_with([look.tool]), TASK, plan=steps)
    assert "Item 1 (Oz): KeyError" in result.error
    assert result.steps[0].items == {0: "ROME", 2: "LIMA"}


def test_a_failure_skips_its_waiters_and_spares_the_rest(drive):
    bad, good = Spy("bad", ValueError("no stock")), Spy("good")
    steps = plan(
        call("bad"),
        call("good", x="${1}"),
        call("good", x="alone", depends_on=[]),
        answer="All went well.",
    )
    result = drive.run(agent_with([bad.tool, good.tool]), TASK, plan=steps)
    assert statuses(result) == ["failed", "skipped", "completed"]
    assert (result.status, result["error"]) == ("partial", "Step 1 failed: ValueError: no stock")
    assert result.outputs == {3: "good:alone"}
    assert result.final_answer == "The summary."
    assert result.intermediate_steps == ["Error: ValueError: no stock", "good:alone"]


def test_a_bad_path_fails_with_the_real_shape(drive):
    fetch = Spy("fetch", {"cost": 3})
    steps = plan(call("fetch"), call("fetch", x="${1.price}"))
    result = drive.run(agent_with([fetch.tool]), TASK, plan=steps)
    assert "no 'price' in an object with the keys [\"cost\"]" in result.error


@pytest.mark.parametrize(("read_only", "attempts"), [(True, 3), (False, 1)])
def test_only_read_only_tools_are_retried(drive, read_only, attempts):
    flaky = Spy("flaky", in_turn(ConnectionError(), ConnectionError(), "ok"), read_only=read_only)
    result = drive.run(agent_with([flaky.tool]), TASK, plan=plan(call("flaky")))
    assert len(flaky.calls) == result.steps[0].attempts == attempts
    assert result.status == ("completed" if read_only else "failed")


def test_a_hung_step_fails_and_the_run_goes_on(drive, hang):
    stuck, fine = Spy("stuck", hang, read_only=True), Spy("fine", read_only=True)
    agent = agent_with([stuck.tool, fine.tool], limits=Limits(step_timeout=2))
    result = drive.run(agent, TASK, plan=plan(call("stuck"), call("fine")))
    assert statuses(result) == ["failed", "completed"]
    assert "step_timeout=2" in result.error


def test_a_replan_recovers_without_repeating_an_effect(drive):
    pay, mail, post = Spy("pay", "receipt"), Spy("mail", OSError("no mail")), Spy("post")
    first = plan(call("pay", x=5), call("mail", x="${1}"))
    second = plan(call("pay", x=5), call("post", x="${1}"), answer="Sent ${2}.")
    model = ScriptedModel(planner=[first, second])
    result = drive.run(agent_with([pay.tool, mail.tool, post.tool], model), TASK)
    assert (result.status, result.final_answer) == ("completed", "Sent post:receipt.")
    assert "error" not in result and pay.calls == [5]
    assert statuses(result) == ["completed", "failed", "completed", "completed"]
    assert "no mail" in result.steps[1].error


def test_the_budget_of_calls_holds_under_parallel_steps(drive):
    model = ScriptedModel("Done.")
    steps = plan(*(think(f"Part {n}", depends_on=[]) for n in range(6)))
    result = drive.run(agent_with([], model, limits=Limits(max_model_calls=3)), TASK, plan=steps)
    assert len(model.calls) == result.usage.model_calls == len(result.outputs) == 3
    assert result.status == "partial" and "max_model_calls=3" in result.error


def test_approval_and_confirmation(drive):
    pay = Spy("pay")
    model = ScriptedModel(planner=plan(call("pay", x=500), answer="${1}"))
    agent = agent_with([pay.tool], model, approve=True, confirm=["pay"])
    first = drive.run(agent, TASK)
    assert (first.status, first.pause.kind, first.final_answer) == ("paused", "plan", "")
    second = drive.resume(agent, first.run_id, True)
    assert (second.pause.tool, second.pause.args, pay.calls) == ("pay", {"x": 500}, [])
    with pytest.raises(RunError, match="stale"):
        drive.resume(agent, first.run_id, True, pause_id=first.pause.id)
    last = drive.resume(agent, first.run_id, {"x": 5}, pause_id=second.pause.id)
    assert (last.final_answer, pay.calls, len(model.calls)) == ("pay:5", [5], 1)


def test_resuming_inside_an_agent_step_repeats_nothing(drive):
    book = Spy("book")
    replies = [tool_call("book", x="hall"), tool_call("ask_user", question="When?"), "Booked."]
    model = ScriptedModel(steps={"Arrange": replies})
    agent = agent_with([book.tool, ask_user], model)
    paused = drive.run(agent, TASK, plan=plan(think("Arrange it"), answer="${1}"))
    assert (paused.pause.kind, paused.pause.message) == ("question", "When?")
    assert drive.resume(agent, paused.run_id, "Friday").final_answer == "Booked."
    assert (book.calls, len(model.calls)) == (["hall"], 3)
    assert model.calls[-1].tool_results == ["book:hall", "Friday"]


def test_a_subclass_sees_its_run(drive):
    class Noting(Executor):
        def execute_step(self, step_description, context=""):
            run = current_run()
            run.state.setdefault("notes", []).append(AIMessage(step_description))
            seen = [run.task, run.step.id, statuses(run), run.outputs, run.inputs]
            return f"{seen} {[note.text for note in run.state['notes']]}"

    model = ScriptedModel()
    agent = PlanAndExecuteAgent(Planner(model), Noting(model, []))
    steps = plan(think("a"), think("b"), answer="${2}")
    result = drive.run(agent, "T", plan=steps, inputs={"k": 1})
    expected = ["T", 2, ["completed", "running"], {1: result.outputs[1]}, {"k": 1}]
    assert result.final_answer == f"{expected} ['a', 'b']"


def test_a_plan_that_does_not_fit_the_tools_raises_before_any_effect(drive):
    pay = Spy("pay")
    with pytest.raises(PlanError, match=r"Step 2: there is no tool 'mial'. Tools: pay"):
        drive.run(agent_with([pay.tool]), TASK, plan=plan(call("pay"), call("mial")))
    assert pay.calls == []


def test_an_empty_task_raises(drive):
    with pytest.raises(ConfigurationError, match="empty"):
        drive.run(agent_with(), "  ")
