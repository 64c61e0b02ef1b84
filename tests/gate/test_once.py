"""An effect is made as it was approved, once, and in order."""

import sys
import threading
import urllib.error
import urllib.parse
from dataclasses import make_dataclass

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException

from plan_and_execute import Executor, PlanAndExecuteAgent, Planner
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.builders import PATIENCE, ask, bare, broken, do, plan, planning, raising, tool

# A result that its tool changes later


def test_the_call_that_is_made_is_the_one_that_was_approved(store):
    pending, shipped, approved = ["a", "b", "c"], [], []
    tools = [
        tool("pending", lambda x: pending, read_only=True),
        tool("cancel", lambda x: pending.remove(x) or "cancelled"),
        tool("ship", log=shipped),
    ]
    agent = bare(tools, store=store, confirm=["ship"])
    steps = do(1, "pending", 0), do(2, "cancel", "a"), do(3, "ship", "${item}", for_each="${1}")
    result = agent.run("Ship.", plan=plan(*steps))
    while result.pause:
        approved.append(result.pause.args["x"])
        result = agent.resume(result.run_id, True, pause_id=result.pause.id)
    assert shipped == approved


def assert_reads_back(store, change):
    cart = ["a", "b"]
    tools = [
        tool("cart", lambda x: cart, read_only=True),
        tool("change", lambda x: change(cart, x) or "changed"),
        tool("ship"),
    ]
    agent = bare(tools, store=store)
    steps = do(1, "cart", 0), do(2, "change", "b"), do(3, "ship", "${item}", for_each="${1}")
    result = agent.run("Ship.", plan=plan(*steps))
    assert result.status == "completed"
    saved = agent.get_run(result.run_id)
    assert (saved.status, saved.outputs[3]) == ("completed", result.outputs[3])


def test_a_completed_run_can_be_read_back(store):
    assert_reads_back(store, list.append)


# An effect that timed out may have happened


def payments_after(error):
    paid = []
    pay = tool("pay", lambda x: raising(error)(x) if len(paid) == 1 else "paid", log=paid)
    plans = plan(do(1, "pay", 5)), plan(do(2, "look", 0), do(3, "pay", 5))
    planning(plans, [pay, tool("look", read_only=True)]).run("Pay.")
    return paid


def test_an_effect_whose_timeout_is_wrapped_is_not_made_again():
    error = RuntimeError("The payment service failed.")
    error.__cause__ = TimeoutError("The read operation timed out")
    assert payments_after(error) == [5]


def test_an_effect_that_timed_out_in_an_agent_step_is_not_made_again():
    paid = []
    pay = tool("pay", lambda x: raising(TimeoutError())(x) if len(paid) == 1 else "paid", log=paid)
    plans = plan(ask(1, "Pay 5."), do(2, "broken", 0)), plan(do(3, "pay", 5))

    def reply(call):
        return "It timed out." if call.tool_results else tool_call("pay", x=5)

    planning(plans, [pay, broken()], reply).run("Pay.")
    assert paid == [5]


def test_an_effect_that_timed_out_in_an_inner_agent_is_not_made_again():
    paid = []
    pay = tool("pay", lambda x: raising(TimeoutError())(x) if len(paid) == 1 else "paid", log=paid)
    inner = planning([plan(do(1, "pay", 5))] * 2, [pay])
    call = {"tool": "clerk", "args": {"task": "Pay 5."}}
    plans = plan({"id": 1, **call}), plan(do(2, "look", 0), {"id": 3, **call})
    planning(plans, [inner.as_tool(name="clerk"), tool("look", read_only=True)]).run("Pay.")
    assert paid == [5]


# The order of the calls in one reply


def orders_of_calls(names, runs):
    log, seen = [], set()
    calls = [{"name": name, "args": {"x": n}, "id": f"c{n}"} for n, name in enumerate(names)]
    model = ScriptedModel(lambda c: "done" if c.tool_results else AIMessage("", tool_calls=calls))
    agent = bare([tool(name, log=log) for name in dict.fromkeys(names)], model)
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for _ in range(runs):
            log.clear()
            agent.run("Work.", plan=plan(ask(1, "Make the calls.")))
            seen.add(tuple(log))
    finally:
        sys.setswitchinterval(before)
    return seen


def test_effects_in_one_reply_are_made_in_the_order_written():
    assert orders_of_calls(["append"] * 6, runs=15) == {(0, 1, 2, 3, 4, 5)}


# Reuse in a replan


def test_an_effect_that_was_undone_is_made_again():
    switched = []
    plans = (
        plan(do(1, "switch", "on"), do(2, "switch", "off"), do(3, "broken", 0)),
        plan(do(4, "switch", "on"), answer="It is on."),
    )
    result = planning(plans, [tool("switch", log=switched), broken()]).run("Leave it on.")
    assert result.status != "completed" or switched == ["on", "off", "on"]


def shipments(*plans):
    shipped = []

    def ship(x):
        if x == "lily":
            raise ValueError("sold out")
        shipped.append(x)

    result = planning(plans, [tool("ship", ship)]).run("Ship two roses and one other flower.")
    assert result.status == "completed"
    return shipped


def test_a_repeat_that_a_for_each_had_yet_to_make_is_still_made():
    first = plan(do(1, "ship", "${item}", for_each=["rose", "lily", "rose"]))
    second = plan(do(2, "ship", "${item}", for_each=["tulip", "rose"]))
    assert shipments(first, second) == ["rose", "tulip", "rose"]


def mails_sent(kind):
    sent = []
    tools = [tool("who", lambda x: kind(["ann"]), read_only=True), tool("mail", log=sent), broken()]
    plans = (
        plan(do(1, "who", 0), do(2, "mail", "${1}"), do(3, "broken", 0)),
        plan(do(4, "who", 0), do(5, "mail", "${4}")),
    )
    planning(plans, tools).run("Mail them.")
    return len(sent)


def test_an_effect_with_equal_arguments_is_reused():
    assert mails_sent(frozenset) == 1


def test_a_long_reply_does_not_hang_on_one_thread():
    log, calls = [], [{"name": "add", "args": {"x": n}, "id": f"c{n}"} for n in range(30)]
    model = ScriptedModel([AIMessage("", tool_calls=calls), "done"])
    agent = bare([tool("add", log=log)], model)
    agent.run("Add.", plan=plan(ask(1, "Add.")), config={"max_concurrency": 1})
    assert log == list(range(30))


def caused_by(cause):
    error = ToolException("It failed.")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "payments"),
    [
        (ExceptionGroup("several", [ValueError(), TimeoutError()]), [5]),
        (urllib.error.HTTPError("", 504, "Gateway Timeout", {}, None), [5]),
        (caused_by(ConnectionResetError()), [5]),
        (urllib.error.URLError(ConnectionRefusedError()), [5, 5]),
        (ValueError("declined"), [5, 5]),
    ],
)
def test_only_an_effect_that_surely_failed_is_made_again(error, payments):
    assert payments_after(error) == payments


def test_an_inner_agent_that_failed_after_an_effect_is_not_called_again_unasked():
    paid = []
    steps = plan(do(1, "pay", 5), do(2, "broken", 0))
    inner = planning([steps] * 2, [tool("pay", log=paid), broken()], replan="never")
    call = {"tool": "clerk", "args": {"task": "Pay 5."}}
    plans = plan({"id": 1, **call}), plan(do(2, "look", 0), {"id": 3, **call})
    result = planning(plans, [inner.as_tool(name="clerk"), tool("look", read_only=True)]).run(
        "Pay."
    )
    assert (result.pause.kind, result.pause.tool, paid) == ("unknown", "clerk", [5])
    assert result.calls[0].status == "failed"


def test_records_of_two_classes_are_two_calls():
    placed, orders = [], [make_dataclass(name, ["count"])(5) for name in ("Buy", "Sell")]
    tools = [tool("order", orders.__getitem__, read_only=True), tool("place", log=placed)]
    tools.append(broken(read_only=True))
    plans = (
        plan(do(1, "order", 0), do(2, "place", "${1}"), do(3, "broken", 0)),
        plan(do(4, "order", 1), do(5, "place", "${4}")),
    )
    assert (planning(plans, tools).run("Trade.").status, placed) == ("completed", orders)


def test_a_model_that_rewords_a_call_which_timed_out_is_stopped():
    paid = []

    def pay(amount: int, memo: str = "") -> str:
        paid.append(amount)
        raise TimeoutError

    model = ScriptedModel([tool_call("pay", amount=5), tool_call("pay", amount=5, memo="again")])
    result = bare([pay], model).run("Pay.", plan=plan(ask(1, "Pay 5.")))
    assert (result.pause.kind, paid) == ("unknown", [5])


@pytest.mark.parametrize(
    ("then", "replan"), [({"id": 2, "replan": True}, "on_failure"), (do(2, "look", 0), "always")]
)
def test_after_an_unknown_effect_the_planner_is_not_asked_for_any_reason(then, replan):
    def reply(call):
        return "It timed out." if call.tool_results else tool_call("pay", x=5)

    tools = [tool("pay", raising(TimeoutError())), tool("look", read_only=True)]
    result = planning([plan(ask(1, "Pay 5."), then)], tools, reply, replan=replan).run("Pay.")
    assert (result.status, result.usage.by_role["planner"].model_calls) == ("failed", 1)


def test_parallel_steps_that_meet_one_doubt_ask_once_and_repeat_nothing():
    made, asked, decided = [], [], threading.Event()

    @wrap_tool_call
    def slow_to_end(request, handler):
        try:
            return handler(request)
        finally:
            if request.tool.name == "audit":
                decided.wait(PATIENCE)

    def decide(pause):
        asked.append(pause.tool)
        threading.Timer(0.2, decided.set).start()
        return True

    tools = [*(tool(name, log=made) for name in ("door", "pay", "audit")), broken(read_only=True)]
    plans = [
        plan(do(1, "door", "open"), do(2, "door", "shut"), do(3, "broken", 0)),
        plan(
            do(4, "door", "open"),
            *(do(n, t, t, depends_on=[4]) for n, t in [(5, "pay"), (6, "audit")]),
        ),
    ]
    executor = Executor(None, tools, middleware=[slow_to_end])
    agent = PlanAndExecuteAgent(Planner(ScriptedModel(planner=plans)), executor, on_pause=decide)
    assert (agent.run("Go.").status, asked) == ("completed", ["door"])
    assert (made[:3], sorted(made[3:])) == (["open", "shut", "open"], ["audit", "pay"])


def test_an_overrides_own_effect_waits_for_a_doubt():
    class Mailing(Executor):
        def execute_step(self, step_description, context=""):
            if step_description != "Mail.":
                return super().execute_step(step_description, context)
            made.append("mail")
            return "Mailed."

    made = []
    plans = [
        plan(do(1, "door", "open"), do(2, "door", "shut"), do(3, "broken", 0)),
        plan(do(4, "door", "open"), ask(5, "Mail.")),
    ]
    executor = Mailing(None, [tool("door", log=made), broken(read_only=True)])
    agent = PlanAndExecuteAgent(Planner(ScriptedModel(planner=plans)), executor, on_pause=bool)
    assert (agent.run("Go.").status, made) == ("completed", ["open", "shut", "open", "mail"])
