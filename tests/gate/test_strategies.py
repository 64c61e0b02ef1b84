"""The manual's three strategies, as it prints them, with everything that can happen to a run."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from langchain.agents.middleware import PIIMiddleware

from plan_and_execute import Executor, Limits, PlanAndExecuteAgent, Planner
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.builders import ask, do, plan, tool

PAGE = Path(__file__).parents[2] / "docs/subclassing.md"
ADDRESS = "ann@example.com"


@pytest.fixture
def manual():
    names = {"llm": ScriptedModel()}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[:3]:
        exec(code, names)
    return names


class Shop:
    """`ship` fails for as long as `outages` lasts."""

    def __init__(self, outages=0):
        self.paid, self.shipped, self.outages = [], [], outages
        self.tools = [tool("pay", log=self.paid), tool("ship", self._ship)]

    def _ship(self, x):
        if self.outages:
            self.outages -= 1
            raise ValueError("no van")
        self.shipped.append(x)
        return "shipped"


def in_turn(*replies):
    """A step's model, whose reply follows from how many results it has."""
    return lambda call: replies[len(call.tool_results)]


def pays_and_ships(call):
    if call.tool_results and "no van" in call.tool_results[-1]:
        return "FAILED: no van"
    return in_turn(tool_call("pay", x=5), tool_call("ship", x=1), "shipped")(call)


def decomposing(manual, shop, task, middleware):
    def splits(call):
        step = call.messages[-1].text.rpartition("Plan only this step: ")[2]
        return {
            task: plan(ask(1, "Take the money"), do(2, "ship", 1), answer="${2}"),
            "Take the money": plan(do(1, "pay", 5), ask(2, "Note it"), answer="${2}"),
        }.get(step.partition(" #")[0], plan(ask(1, step), answer="${1}"))

    model = ScriptedModel("noted", planner=splits)
    executor = manual["Decomposing"](model, shop.tools, middleware=middleware)
    return Planner, executor, [model]


def escalating(manual, shop, task, middleware):
    weak = ScriptedModel(in_turn(tool_call("pay", x=5), "FAILED: too hard"))
    strong = manual["strong_llm"] = ScriptedModel(pays_and_ships)
    return Planner, manual["Escalating"](weak, shop.tools, middleware=middleware), [weak, strong]


def criticised(manual, shop, task, middleware):
    model = ScriptedModel(pays_and_ships)
    return manual["Critic"], Executor(model, shop.tools, middleware=middleware), [model]


@pytest.fixture(params=[decomposing, escalating, criticised])
def case(request, manual):
    def make(outages=0, middleware=(), task="Sell it", **options):
        shop = Shop(outages)
        planner, executor, models = request.param(manual, shop, task, middleware)
        plans = [plan(ask(n, f"{task} #{n}"), answer=f"${{{n}}}") for n in (1, 2, 3)]
        if request.param is criticised:  # its first plan only pays
            plans[0] = plan(do(1, "pay", 5), answer="paid")
            plans[1:] = [
                plan({**ask(n, f"{task} #{n}"), "tools": ["pay", "ship"]}, answer=f"${{{n}}}")
                for n in (2, 3)
            ]

        def judge(call):
            return "OK" if "shipped" in call.text else "Nothing was sent."

        model = ScriptedModel(judge, planner=plans, summarizer="It stopped.")

        def build(**kept):
            return PlanAndExecuteAgent(planner(model), executor, **options, **kept)

        return SimpleNamespace(shop=shop, build=build, models=models, planner=model)

    return make


def approving(place, result):
    asked = []
    while result.pause:
        asked.append((result.pause.kind, result.pause.tool))
        result = place.resume(True)
    return result, asked


def test_under_confirm_each_call_is_asked_about_once_and_made_once(place, case):
    sale = case(confirm=True)
    result, asked = approving(place, place.run(sale.build))
    assert (result.error, result.final_answer) == (None, "shipped")
    assert asked == [("tool", "pay"), ("tool", "ship")]
    assert (sale.shop.paid, sale.shop.shipped) == ([5], [1])
    texts = [call.text for model in sale.models for call in model.calls]
    assert len(texts) == len(set(texts)), "no model is asked again on a resume"
    assert result.usage.model_calls == len(texts) + len(sale.planner.calls)


def test_a_replan_repeats_no_effect(place, case):
    sale = case(outages=1, confirm=True)
    result, asked = approving(place, place.run(sale.build))
    assert (result.error, result.final_answer) == (None, "shipped")
    assert asked == [("tool", "pay"), ("tool", "ship"), ("tool", "ship")]
    assert (sale.shop.paid, sale.shop.shipped) == ([5], [1])


def test_a_retry_goes_on_at_the_call_that_failed(place, case):
    sale = case(outages=9, confirm=False, limits=Limits(max_replans=1))
    assert place.run(sale.build).status in ("failed", "partial")
    sale.shop.outages = 0
    result = place.retry()
    assert (result.error, result.final_answer) == (None, "shipped")
    assert (sale.shop.paid, sale.shop.shipped) == ([5], [1])


def test_no_model_sees_what_middleware_masks(case):
    sale = case(middleware=[PIIMiddleware("email")], confirm=False)
    assert sale.build().run(f"Sell it to {ADDRESS}.").final_answer == "shipped"
    texts = [call.text for model in (*sale.models, sale.planner) for call in model.calls]
    assert all("[REDACTED_EMAIL]" in text and ADDRESS not in text for text in texts)
