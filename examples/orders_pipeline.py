"""Plan a pipeline once and approve it, then rerun it on other inputs with no model.

The orders go from tool to tool by reference, so no model has to copy them. PLANNER_MODEL and
EXECUTOR_MODEL name the two models; each is the configured one by default.
"""

import os
import sys
from collections import Counter

from plan_and_execute import Executor, Plan, PlanAndExecuteAgent, Planner, Step

ORDERS = {
    "north": [("Mon", 120), ("Mon", 80), ("Tue", None), ("Tue", 45), ("Wed", 310)],
    "south": [("Mon", 60), ("Tue", 240), ("Tue", 35), ("Wed", None), ("Wed", 90)],
}


def fetch_orders(shop: str) -> list[dict]:
    """This week's orders of a shop."""
    return [{"day": day, "total": total} for day, total in ORDERS[shop]]


def clean(orders: list[dict]) -> list[dict]:
    """The orders, less the cancelled ones."""
    return [order for order in orders if order["total"] is not None]


def daily_revenue(orders: list[dict]) -> dict[str, int]:
    """The revenue of each day, from clean orders."""
    revenue = Counter()
    for order in orders:
        revenue[order["day"]] += order["total"]
    return dict(revenue)


def best_and_worst(revenue: dict[str, int]) -> dict[str, str]:
    """The "best" and the "worst" day."""
    return {"best": max(revenue, key=revenue.get), "worst": min(revenue, key=revenue.get)}


def summary(revenue: dict[str, int], days: dict[str, str]) -> str:
    """The week in a sentence, from the daily revenue and the best and worst day."""
    return f"Revenue was {sum(revenue.values())}; {days['best']} was best, {days['worst']} worst."


def ask(pause):
    print("The plan:", pause.plan.model_dump_json(exclude_defaults=True), sep="\n")
    return input("Run it? [y/N] ").strip().lower() in ("y", "yes")


TOOLS = [fetch_orders, clean, daily_revenue, best_and_worst, summary]
EXAMPLE = Plan(
    steps=[
        Step(id=1, tool="fetch_orders", args={"shop": "${inputs.shop}"}),
        Step(id=2, tool="clean", args={"orders": "${1}"}),
        Step(id=3, tool="daily_revenue", args={"orders": "${2}"}),
    ],
    answer="${inputs.shop}: ${3}",
)

planner = Planner(
    os.getenv("PLANNER_MODEL"),
    system_prompt='The plan will be reused: write only tool steps, and an "answer".',
    examples=[("List the shop's revenue by day.", EXAMPLE)],
)
executor = Executor(os.getenv("EXECUTOR_MODEL") or Planner().llm, TOOLS, read_only=True)
agent = PlanAndExecuteAgent(planner, executor, approve=True, on_pause=ask)

first = agent.run("Sum up the shop's week, with its best and worst day.", inputs={"shop": "north"})
if first.error:
    sys.exit(first.error)
print(first.final_answer)
print(executor.execute_step("Write the staff a one-line note on this.", first.final_answer))
first.plan.save("weekly.yaml")

without_model = PlanAndExecuteAgent(None, Executor(None, TOOLS))
again = without_model.run("Sum up.", plan=Plan.load("weekly.yaml"), inputs={"shop": "south"})
print(again.final_answer or again.error)
