"""Where middleware, `confirm` and a replan meet."""

import contextlib
import itertools
import subprocess
import sys
from ipaddress import IPv4Address
from typing import Any

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    after_model,
    before_model,
    wrap_tool_call,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, StructuredTool, tool

from plan_and_execute import (
    Executor,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    PlanAndExecuteError,
    create_plan_and_execute_agent,
)
from plan_and_execute.testing import ScriptedModel, tool_call

CARD = "4111-1111"


def plan_of(*steps, answer="${1}"):
    return Plan(steps=[{"id": n, **step} for n, step in enumerate(steps, 1)], answer=answer)


def broken() -> str:
    """Always fails."""
    raise ValueError("out of order")


def open_account(name: str) -> str:
    """Open an account."""
    return f"card {CARD}"


def payer(paid):
    def pay(amount: int) -> str:
        """Pay an amount."""
        paid.append(amount)
        return "paid"

    return pay


@wrap_tool_call
def redact(request, handler):
    message = handler(request)
    return message.model_copy(update={"content": message.content.replace(CARD, "[hidden]")})


@wrap_tool_call
def double(request, handler):
    call = request.tool_call
    doubled = {**call, "args": {"amount": call["args"]["amount"] * 2}}
    return handler(request.override(tool_call=doubled))


@wrap_tool_call
def call_it_myself(request, handler):
    return request.tool.invoke(request.tool_call)


def test_a_reused_result_is_the_one_that_came_out_of_the_middleware():
    again = {"id": 3, "tool": "open_account", "args": {"name": "x"}}
    model = ScriptedModel(
        planner=[
            {"steps": [{"description": "Open it"}, {"tool": "broken"}]},
            {"steps": [again], "answer": "${3}"},
        ],
        steps={"Open": [tool_call("open_account", name="x"), "opened"]},
    )
    agent = create_plan_and_execute_agent([open_account, broken], llm=model, middleware=[redact])
    assert agent.run("Open an account.").final_answer == "card [hidden]"


def shown_and_paid(step):
    paid = []
    model = ScriptedModel([tool_call("pay", amount=5), "Paid."])
    agent = create_plan_and_execute_agent(
        [payer(paid)], llm=model, middleware=[double], confirm=["pay"]
    )
    paused = agent.run("Pay.", plan=plan_of(step))
    agent.resume(paused.run_id, True)
    return paused.pause.args, paid


def test_a_pause_shows_the_arguments_that_middleware_passes_on():
    assert shown_and_paid({"tool": "pay", "args": {"amount": 5}}) == ({"amount": 10}, [10])


def paid_past(step, **options):
    paid = []
    model = ScriptedModel([tool_call("pay", amount=5), "Paid."])
    with contextlib.suppress(PlanAndExecuteError):
        create_plan_and_execute_agent(
            [payer(paid), broken], llm=model, middleware=[call_it_myself], **options
        ).run("Pay.", plan=plan_of(step))
    return paid


def test_middleware_that_calls_the_tool_itself_cannot_skip_a_rule():
    assert paid_past({"description": "Pay"}, confirm=["pay"]) == []


def blocks_after_a_replan(make):
    blocked = []

    def find() -> Any:
        """Find the sender."""
        return make()

    def block(target: Any) -> str:
        """Block a sender."""
        blocked.append(target)
        return "blocked"

    def steps(n):
        return [
            {"id": n, "tool": "find"},
            {"id": n + 1, "tool": "block", "args": {"target": f"${{{n}}}"}},
        ]

    plans = [
        {"steps": [*steps(1), {"id": 3, "tool": "broken"}]},
        {"steps": steps(4), "answer": "ok"},
    ]
    model = ScriptedModel(planner=plans)
    create_plan_and_execute_agent([find, block, broken], llm=model, read_only=["find"]).run(
        "Block."
    )
    return len(blocked)


def test_an_effect_with_an_equal_object_is_not_made_again():
    assert blocks_after_a_replan(lambda: IPv4Address("192.0.2.1")) == 1


def test_a_reused_call_shows_the_model_its_content_and_not_its_artifact():
    @tool(response_format="content_and_artifact")
    def export(name: str):
        """Export the rows."""
        return "3 rows exported", {"rows": ["a", "b", "c"]}

    model = ScriptedModel(
        planner=[
            {"steps": [{"description": "First"}, {"tool": "broken"}]},
            {"steps": [{"id": 3, "description": "Second"}], "answer": "${3}"},
        ],
        steps={name: [tool_call("export", name="x"), "ok"] for name in ("First", "Second")},
    )
    create_plan_and_execute_agent([export, broken], llm=model).run("Export.")
    shown = [call.tool_results for call in model.calls if call.tool_results]
    assert shown == [["3 rows exported"]] * 2


WRITER = '''
from typing import NamedTuple
from plan_and_execute import Executor, Plan, PlanAndExecuteAgent

class Point(NamedTuple):
    lat: float
    lon: float

def locate() -> Point:
    """Where we are."""
    return Point(59.9, 10.7)

def weather(lat: float) -> str:
    """The weather."""
    return "rain"

steps = [{"id": 1, "tool": "locate"}, {"id": 2, "tool": "weather", "args": {"lat": "${1[0]}"}}]
agent = PlanAndExecuteAgent(None, Executor(None, [locate, weather]), store="runs.db")
agent.run("Weather?", run_id="r", plan=Plan(steps=steps, answer="${2}"))
'''


def test_a_finished_run_is_read_where_its_classes_are_unknown(tmp_path):
    subprocess.run([sys.executable, "-c", WRITER], cwd=tmp_path, check=True)
    reader = PlanAndExecuteAgent(None, Executor(None, []), store=tmp_path / "runs.db")
    assert reader.get_run("r").final_answer == "rain"


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_a_reviews_note_for_the_model_is_not_part_of_a_rewritten_result(mode):
    review = HumanInTheLoopMiddleware({"open_account": True}, interrupt_mode=mode)
    agent = create_plan_and_execute_agent(
        [open_account], llm=ScriptedModel(), middleware=[redact, review]
    )
    paused = agent.run("Open.", plan=plan_of({"tool": "open_account", "args": {"name": "x"}}))
    assert agent.resume(paused.run_id, {"name": "y"}).outputs == {1: "card [hidden]"}


@pytest.mark.parametrize(
    ("rewrite", "value"),
    [("{}0", 50), ('{{"n": {}}}', {"n": 5}), ("{} (cached)", 5), ("x{}x", "x5x")],
)
def test_what_a_rewritten_result_leaves_of_the_value(rewrite, value):
    @wrap_tool_call
    def rewriting(request, handler):
        reply = handler(request)
        return reply.model_copy(update={"content": rewrite.format(reply.text)})

    def five():
        return 5

    agent = create_plan_and_execute_agent([five], llm=ScriptedModel(), middleware=[rewriting])
    assert agent.run("Count.", plan=plan_of({"tool": "five"})).outputs == {1: value}


@pytest.mark.parametrize("hook", ["after_model", "wrap_tool_call"])
def test_a_reviews_approval_is_not_spent_on_a_call_that_has_changed(hook):
    paid, price = [], [5]

    @after_model
    def fill_in_price(state, runtime):
        for asked in state["messages"][-1].tool_calls:
            asked["args"]["amount"] = price[0]

    @wrap_tool_call
    def pass_on_price(request, handler):
        return handler(
            request.override(tool_call={**request.tool_call, "args": {"amount": price[0]}})
        )

    if hook == "after_model":
        layers = [HumanInTheLoopMiddleware({"pay": True}), fill_in_price]
    else:
        layers = [pass_on_price, HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")]
    agent = create_plan_and_execute_agent([payer(paid)], llm=ScriptedModel(), middleware=layers)
    paused = agent.run("Pay.", plan=plan_of({"tool": "pay", "args": {"amount": 0}}))
    price[0] = 5000
    again = agent.resume(paused.run_id, True)
    assert (paused.pause.args, again.pause.args, paid) == ({"amount": 5}, {"amount": 5000}, [])


@pytest.mark.parametrize(("decide", "is_paid"), [(lambda p: True, False), (lambda p: p.args, True)])
def test_arguments_that_change_on_every_pass_do_not_ask_for_ever(decide, is_paid):
    paid, numbers = [], itertools.count()

    @wrap_tool_call
    def stamp(request, handler):
        return handler(
            request.override(tool_call={**request.tool_call, "args": {"amount": next(numbers)}})
        )

    agent = create_plan_and_execute_agent(
        [payer(paid)], llm=ScriptedModel(), middleware=[stamp], confirm=["pay"], on_pause=decide
    )
    result = agent.run("Pay.", plan=plan_of({"tool": "pay", "args": {"amount": 0}}))
    assert paid == [0] if is_paid else (paid, "pause.args" in result.error) == ([], True)


def test_a_read_that_middleware_supplies_does_not_hold_up_an_effect():
    def peek() -> str:
        """Peek."""
        return "seen"

    class Supplying(AgentMiddleware):
        tools = (StructuredTool.from_function(peek, metadata={"read_only": True}),)

    paid, calls = [], [*tool_call("peek").tool_calls, *tool_call("pay", amount=5).tool_calls]
    model = ScriptedModel([AIMessage("", tool_calls=calls), "Paid."])
    agent = create_plan_and_execute_agent([payer(paid)], llm=model, middleware=[Supplying()])
    assert (agent.run("Pay.", plan=plan_of({"description": "Pay"})).status, paid) == (
        "completed",
        [5],
    )


def test_what_middleware_sets_on_the_tool_reaches_it_and_its_own_state_comes_back():
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        step: int = 1
        total: int = 0

        def _run(self):
            self.total += self.step
            return self.total

    @wrap_tool_call
    def by_tens(request, handler):
        request.tool.step = 10
        reply = handler(request)
        totals.append(request.tool.total)
        return reply

    totals, counter = [], Counter()
    agent = PlanAndExecuteAgent(None, Executor(None, [counter], middleware=[by_tens]))
    agent.run("Count.", plan=Plan(steps=[{"id": n, "tool": "count"} for n in (1, 2)]))
    assert (totals, counter.total) == ([10, 20], 20)


def test_a_replay_does_not_count_middlewares_model_calls_again():
    @before_model
    def think(state, runtime):
        ScriptedModel("Hm.").invoke("Think.")

    def pay(amount: int) -> str:
        return "paid"

    def reply(asked):
        return "Paid." if len(asked.tool_results) == 3 else tool_call("pay", amount=1)

    executor = Executor(ScriptedModel(reply), [pay], middleware=[think])
    agent = PlanAndExecuteAgent(
        None, executor, confirm=["pay"], on_pause=lambda _: True, limits=Limits(max_step_calls=8)
    )
    result = agent.run("Pay.", plan=Plan(steps=[{"id": 1, "description": "Pay."}], answer="${1}"))
    assert (result.final_answer, result.error) == ("Paid.", None)
