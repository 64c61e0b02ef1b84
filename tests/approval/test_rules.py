"""Approval by rule: `confirm={"refund": lambda args: ...}`."""

from datetime import date
from decimal import Decimal
from functools import partial
from typing import Annotated

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.tools import InjectedToolArg, StructuredTool, Tool
from pydantic import AfterValidator

from plan_and_execute import ConfigurationError, Executor, PlanAndExecuteAgent, Skip
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.test_new_effects import SUM_UP, builder, obeys
from tests.support.builders import Spy, agent_with, call, in_turn, plan, think


def from_(least):
    return lambda args: args["amount"] >= least


@pytest.fixture
def paid():
    return []


@pytest.fixture
def build(paid):
    def refund(amount: int = 70, notes: list[str] | None = None) -> str:
        """Refund."""
        paid.append(amount if not notes else (amount, notes))
        return "ok"

    return partial(agent_with, [refund], confirm={"refund": from_(50)})


AMOUNTS = [5, 60, 7, 80, 9]
CALLERS = {
    "items": plan(call("refund", for_each=AMOUNTS, amount="${item}")),
    "code": plan({"code": f"for n in {AMOUNTS}:\n    refund(amount=n)"}),
    "model": plan(think("Refund them.")),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_only_the_calls_that_need_a_person_are_listed(place, build, paid, caller):
    calls = [tool_call("refund", amount=n).tool_calls[0] for n in AMOUNTS]
    reply = tool_call("refund").model_copy(update={"tool_calls": calls})
    model = ScriptedModel(lambda asked: "Done." if asked.tool_results else reply, summarizer="s")
    paused = place.run(partial(build, model), plan=CALLERS[caller])
    assert ([each.args["amount"] for each in paused.pause.calls], paid) == ([60, 80], [5])
    assert place.resume([True, Skip()]).status == "completed"
    assert paid == [5, 60, 7, 9]


@pytest.mark.parametrize(
    ("args", "pauses"), [({}, True), ({"amount": "500"}, True), ({"amount": "5"}, False)]
)
def test_defaults_and_conversions_are_seen(build, args, pauses):
    assert bool(build().run("t", plan=plan(call("refund", **args))).pause) is pauses


def test_the_rule_gets_what_the_function_gets_less_what_is_injected():
    seen = []

    def pay(
        cents: Annotated[int, AfterValidator(abs)],
        fee: Decimal,
        day: date,
        user: Annotated[str, InjectedToolArg],
        memo: str | None = None,
    ) -> str:
        """Pay."""
        seen.append({"cents": cents, "fee": fee, "day": day, "memo": memo})
        return user

    agent = agent_with([pay], confirm={pay: lambda args: bool(seen.append(args))})
    steps = plan(call("pay", cents=-5, fee="1.10", day="2026-03-01"))
    assert agent.run("t", plan=steps, inputs={"user": "ann"}).outputs == {1: "ann"}
    wanted = {"cents": 5, "fee": Decimal("1.10"), "day": date(2026, 3, 1), "memo": None}
    assert seen == [wanted, wanted]


def test_tools_without_a_pydantic_schema():
    seen = []
    schema = {"properties": {"n": {"type": "integer"}, "to": {"type": "string", "default": "all"}}}
    tools = [
        Tool("say", lambda text: "ok", "Say."),
        StructuredTool(name="send", args_schema=schema, func=lambda **_: "ok"),
    ]
    confirm = dict.fromkeys(["say", "send"], lambda args: bool(seen.append(args)))
    agent_with(tools, confirm=confirm).run("t", plan=plan(call("say", text=7), call("send", n="3")))
    assert seen == [{"text": "7"}, {"n": 3, "to": "all"}]


@wrap_tool_call
def tenfold(request, handler):
    args = {"amount": request.tool_call["args"]["amount"] * 10}
    return handler(request.override(tool_call={**request.tool_call, "args": args}))


def test_it_judges_the_call_that_middleware_makes(build, paid):
    paused = build(middleware=[tenfold]).run("t", plan=plan(call("refund", amount=6)))
    assert (paused.pause.args["amount"], paid) == (60, [])


def test_it_judges_an_edit_that_was_made_in_middleware(build, paid):
    agent = build(middleware=[HumanInTheLoopMiddleware({"refund": True})])
    paused = agent.run("t", plan=plan(call("refund", amount=6)))
    assert (agent.resume(paused.run_id, {"amount": 600}).pause.args["amount"], paid) == (600, [])
    assert (agent.resume(paused.run_id, True).status, paid) == ("completed", [600])


def test_it_cannot_change_the_call(build, paid):
    def meddle(args):
        args["amount"] = 999
        args["notes"].append("and more")
        return False

    build(confirm={"refund": meddle}).run("t", plan=plan(call("refund", amount=5, notes=["a"])))
    assert paid == [(5, ["a"])]


async def too_late(args):
    return False


@pytest.mark.parametrize(
    "rule", [lambda args: args["sum"], lambda args: None, lambda args: 0, lambda: False, too_late]
)
def test_anything_but_a_plain_no_pauses(build, paid, caplog, rule):
    paused = build(confirm={"refund": rule}).run("t", plan=plan(call("refund", amount=5)))
    assert (paused.pause.kind, paid) == ("tool", [])
    assert "The confirm rule for 'refund'" in caplog.text


def test_numpy_can_say_no(build):
    np = pytest.importorskip("numpy")
    agent = build(confirm={"refund": lambda args: np.int64(args["amount"]) > 99})
    assert agent.run("t", plan=plan(call("refund"))).status == "completed"


def test_true_false_and_tools_that_are_not_named():
    spies = [Spy(name) for name in "abc"]
    agent = agent_with([spy.tool for spy in spies], confirm={"a": False, "c": True})
    assert agent.run("t", plan=plan(call("a"), call("b"), call("c"))).pause.tool == "c"
    assert [len(spy.calls) for spy in spies] == [1, 1, 0]


@pytest.mark.parametrize(
    ("confirm", "said"),
    [({"refnd": False}, "not a tool"), ({"refund": None}, "must be"), ({"refund": 50}, "must be")],
)
def test_a_mistake_is_refused(build, confirm, said):
    with pytest.raises(ConfigurationError, match=said):
        build(confirm=confirm)


@pytest.mark.parametrize(
    ("confirm", "made"),
    [
        ({"refund": from_(50)}, [60, 5]),
        ({"refund": from_(500)}, [60, 5]),
        ({"refund": from_(1)}, [60]),
        ({"refund": True}, [60]),
        ({"refund": False}, [60]),
        (False, [60]),
        (None, [60]),
    ],
)
def test_the_rule_of_the_agent_that_resumes_decides(build, paid, confirm, made):
    steps = plan(call("refund", amount=60), call("refund", amount=5))
    run_id = build(store="runs.db").run("t", plan=steps).run_id
    result = build(store="runs.db", confirm=confirm).resume(run_id, True)
    assert (paid, result.status) == (made, "completed" if 5 in made else "paused")


def test_a_skip_holds_though_the_rule_changes_its_mind(build, paid):
    hours = {"is_night": True}
    agent = build(confirm={"refund": lambda args: hours["is_night"]})
    paused = agent.run("t", plan=plan(call("refund", for_each=[1, 2, 3], amount="${item}")))
    hours["is_night"] = False
    agent.resume(paused.run_id, [Skip(), Skip(), True])
    assert paid == [3]


@pytest.mark.parametrize("value", [False, lambda args: False])
def test_a_call_that_needs_nobody_is_still_checked_as_a_new_effect(place, value):
    sent, model = [], ScriptedModel(obeys, planner=[SUM_UP])
    paused = place.run(builder(model, sent, confirm={"mail": value}))
    assert "did not name this tool" in paused.pause.message and not sent
    assert (place.resume(True).status, sent) == ("completed", ["eve"])


def test_an_override_runs_only_for_a_call_that_may_be_made(build, paid):
    class Own(Executor):
        def execute_step(self, step, context):
            paid.append("override")
            return super().execute_step(step, context)

    executor = Own(None, build().executor.tools)
    agent = PlanAndExecuteAgent(None, executor, confirm={"refund": from_(50)})
    paused = agent.run("t", plan=plan(call("refund", amount=5), call("refund", amount=60)))
    assert paid == ["override", 5]
    agent.resume(paused.run_id, True)
    assert paid == ["override", 5, "override", 60]


@pytest.mark.temporal
def test_a_worker_without_the_rule_asks_about_every_call(build, paid):
    from tests.temporal.driving import TemporalDrive

    steps = plan(call("refund", amount=60), call("refund", amount=5))
    with TemporalDrive() as drive:
        run_id = drive.run(build(), "t", plan=steps).run_id
        result = drive.resume(build(confirm=False), run_id, True)
    assert (paid, result.pause.args["amount"]) == ([60], 5)


def test_a_call_that_needed_nobody_is_not_repeated_by_a_retry(build, paid):
    flaky = Spy("flaky", in_turn(ValueError("No."), "ok"))
    agent = agent_with([*build().executor.tools, flaky.tool], confirm={"refund": from_(50)})
    failed = agent.run("t", plan=plan({"code": "refund(amount=5)\nflaky()"}))
    assert (agent.retry(failed.run_id).status, paid) == ("completed", [5])


def test_a_rule_cannot_loosen_a_run_that_began_without_one(build, paid):
    steps = plan(call("refund", amount=60), call("refund", amount=5))
    run_id = build(store="runs.db", confirm=["refund"]).run("t", plan=steps).run_id
    assert (build(store="runs.db").resume(run_id, True).status, paid) == ("paused", [60])


def test_a_skipped_call_is_asked_about_again_in_a_replan(place, build, paid):
    hours, broken = {"is_night": True}, Spy("broken", ValueError("No."))
    first = plan(call("refund"), call("broken"))
    model = ScriptedModel(planner=[first, plan(call("refund", amount=1), call("refund"))])
    tools, confirm = [*build().executor.tools, broken.tool], {"refund": lambda _: hours["is_night"]}
    place.run(partial(agent_with, tools, model, confirm=confirm))
    hours["is_night"] = False
    assert (place.resume(Skip()).pause.args["amount"], paid) == (70, [1])


def test_a_refused_call_is_asked_about_again_in_a_retry(place, build, paid):
    hours = {"is_night": True}
    confirm = {"refund": lambda _: hours["is_night"]}
    place.run(partial(build, confirm=confirm), plan=plan(call("refund")))
    hours["is_night"] = False
    assert place.resume(False).status == "failed"
    assert (place.retry().status, paid) == ("paused", [])


@pytest.mark.parametrize("store", [None, "runs.db"])
@pytest.mark.parametrize("way", ["reuse", "after"])
@pytest.mark.parametrize("amount", [1, 2])
def test_a_listed_call_stays_with_the_person_in_later_work(build, paid, store, way, amount):
    hours = {"is_night": True}
    agent = build(confirm={"refund": lambda _: hours["is_night"]}, store=store)
    paused = agent.run("t", plan=plan(call("refund", for_each=[1, 2], amount="${item}")))
    hours["is_night"] = False
    steps = plan(call("refund", amount=3), call("refund", amount=amount))
    again = agent.run("t", plan=steps, **{way: agent.cancel(paused.run_id)})
    assert (agent.get_run(again.run_id).pause.args["amount"], paid) == (amount, [3])


@pytest.mark.parametrize(
    ("rule", "pauses"),
    [
        (lambda args: "DROP" in args.get("query", ""), [True, False]),
        (lambda args: "DROP" in args["input"], [True, False]),
        (lambda args: "DROP" in args.get("sql", ""), [True, True]),
        (lambda args: "sql" in args, [True, True]),
    ],
)
def test_a_name_that_the_tool_lacks_pauses(rule, pauses):
    agent = agent_with([Tool("sql", lambda query: "ok", "Run SQL.")], confirm={"sql": rule})
    results = [agent.run("t", plan=plan(call("sql", query=q))) for q in ("DROP t", "SELECT 1")]
    assert [bool(each.pause) for each in results] == pauses
    assert results[0].pause.args == {"query": "DROP t"}


@pytest.mark.parametrize(("name", "pauses"), [("force", False), ("forced", True)])
def test_an_optional_argument_may_be_missing(name, pauses):
    schema = {"properties": {"force": {"type": "boolean"}}}
    tool = StructuredTool(name="push", args_schema=schema, func=lambda **_: "ok")
    agent = agent_with([tool], confirm={"push": lambda args: name in args or args.get(name, False)})
    assert bool(agent.run("t", plan=plan(call("push"))).pause) is pauses


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("outer", "inner", "made"),
    [
        (["refund"], None, []),
        (["refund"], {"refund": from_(500)}, []),
        ({"refund": from_(50)}, False, [5]),
        ({"refund": from_(50)}, {"refund": from_(500)}, [5]),
        ({"refund": from_(500)}, {"refund": from_(50)}, [5]),
        ({"refund": from_(500)}, ["refund"], []),
        ({"refund": from_(500)}, None, [5, 60]),
    ],
)
def test_confirm_holds_for_an_agent_inside_a_tool(build, paid, outer, inner, made, is_nested):
    steps = plan(call("refund", amount=5), call("refund", amount=60), answer="Done.")
    clerk = build(ScriptedModel(planner=[steps]), confirm=inner).as_tool(name="clerk")
    ask = plan(call("clerk", task="t"), answer="Done.")
    if is_nested:
        clerk = agent_with([clerk], ScriptedModel(planner=[ask]), replan="never")
        clerk = clerk.as_tool(name="clerk")
    result = agent_with([clerk, *build().executor.tools], confirm=outer).run("t", plan=ask)
    assert (paid, "is paused" in (result.error or "")) == (made, 60 not in made)
