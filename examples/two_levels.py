"""Two-level planning: one agent splits a trip by city, and another plans the costing of each."""

from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.tools import calculator


def hotel_price(city: str) -> int:
    """The price in euros of a night in Lisbon or Vienna."""
    return {"Lisbon": 90, "Vienna": 120}[city]


def food_price(city: str) -> int:
    """The price in euros of a day's meals in Lisbon or Vienna."""
    return {"Lisbon": 35, "Vienna": 50}[city]


specialist = create_plan_and_execute_agent([hotel_price, food_price, calculator], read_only=True)
cost_of_stay = specialist.as_tool(
    name="cost_of_stay",
    description="Works out the cost of a stay in one city, and replies in a sentence.",
)

# As the specialist has no effects, the two stays can be costed at the same time.
organiser = create_plan_and_execute_agent([cost_of_stay, calculator], read_only=True, verbose=True)

result = organiser.run("What will 3 nights in Lisbon and 2 in Vienna cost, with meals?")
print(result.final_answer or result.error)
