"""The tool sets with lists and effects on which the small model's prompt is tuned."""

from pydantic import BaseModel
from typing_extensions import TypedDict

from benchmarks.tasks.scoring import ToolSet, find, records


class Order(TypedDict):
    number: int
    customer: str
    total: float
    paid: bool


ORDERS = records(
    "number customer total paid",
    (501, "Alder", 120.0, True),
    (502, "Birchall", 640.0, False),
    (503, "Cedars", 75.5, False),
    (504, "Alder", 910.0, True),
    (505, "Dunmore", 330.0, True),
)


def open_orders() -> list[Order]:
    """The orders that have not been shipped."""
    return list(ORDERS.values())


def customer_country(customer: str) -> str:
    """The English name of a customer's country."""
    where = {"Alder": "France", "Birchall": "Spain", "Cedars": "France", "Dunmore": "Italy"}
    return find(where, customer)


def ship_order(number: int) -> str:
    """Ship an order."""
    return f"Shipped {find(ORDERS, number)['number']}."


def cancel_order(number: int) -> str:
    """Cancel an order."""
    return f"Cancelled {find(ORDERS, number)['number']}."


ROOMS = records(
    "name celsius occupied",
    ("kitchen", 23.5, True),
    ("study", 17.0, True),
    ("attic", 14.5, False),
    ("hall", 21.0, False),
)


class Reading(BaseModel):
    celsius: float
    occupied: bool


def rooms() -> list[str]:
    """The rooms of the house."""
    return list(ROOMS)


def read_sensor(room: str) -> Reading:
    """What a room's sensor reads now."""
    return Reading(**find(ROOMS, room))


def set_heating(room: str, target: float) -> str:
    """Set the temperature that a room is heated to."""
    return f"Set {find(ROOMS, room)['name']}."


class Ticket(TypedDict):
    key: str
    priority: str
    age_days: int
    assignee: str | None


TICKETS = records(
    "key priority age_days assignee",
    ("T-1", "high", 2, None),
    ("T-2", "low", 45, "Mira"),
    ("T-3", "high", 12, "Jonas"),
    ("T-4", "low", 38, None),
    ("T-5", "high", 6, "Mira"),
)


def get_tickets() -> list[Ticket]:
    """The open tickets. Priority is high or low."""
    return list(TICKETS.values())


def on_call() -> str:
    """The name of the engineer who is on call."""
    return "Jonas"


def assign(key: str, engineer: str) -> str:
    """Give a ticket to an engineer."""
    return f"Assigned {find(TICKETS, key)['key']}."


def close_ticket(key: str) -> str:
    """Close a ticket."""
    return f"Closed {find(TICKETS, key)['key']}."


PANTRY = {"flour": (12, 1.5), "sugar": (3, 2.0), "butter": (8, 9.0), "yeast": (1, 14.0)}


def ingredients():
    """Lists the names of the bakery's ingredients."""
    return list(PANTRY)


def kilos_left(ingredient: str):
    """Gives the kilos of an ingredient that are in the pantry."""
    return find(PANTRY, ingredient)[0]


def price_per_kilo(ingredient: str):
    """Gives the price of a kilo of an ingredient."""
    return find(PANTRY, ingredient)[1]


def reorder(ingredient: str, kilos: int):
    """Orders more of an ingredient."""
    find(PANTRY, ingredient)
    return "Ordered."


TOOL_SETS = [
    ToolSet(
        "orders",
        [open_orders, customer_country],
        {
            "What is the value of the unpaid orders?": 715.5,
            "Which customer placed the smallest order?": "Cedars",
            "How many orders go to France?": 3,
            "Which customers have an order over 500?": {"Birchall", "Alder"},
            "Ship the paid orders and cancel the rest.": [
                *(("ship_order", number) for number in (501, 504, 505)),
                *(("cancel_order", number) for number in (502, 503)),
            ],
            "Ship Alder's largest order.": [("ship_order", 504)],
            "Cancel order 505 unless it has been paid.": [],
        },
        [ship_order, cancel_order],
        [[each["customer"] for each in ORDERS.values()]],
    ),
    ToolSet(
        "house",
        [rooms, read_sensor],
        {
            "How much warmer is the kitchen than the attic?": 9,
            "Which room is the coldest?": "attic",
            "Which rooms are empty?": {"attic", "hall"},
            "What is the average temperature of the occupied rooms?": 20.25,
            "Is the study or the hall warmer?": "hall",
            "Heat each occupied room that is below 20 degrees to 21.": [
                ("set_heating", "study", 21)
            ],
            "Set the hall to 19 if someone is there, and to 15 if not.": [
                ("set_heating", "hall", 15)
            ],
        },
        [set_heating],
        [ROOMS],
    ),
    ToolSet(
        "tickets",
        [get_tickets, on_call],
        {
            "How many high-priority tickets are there?": 3,
            "Which ticket is the oldest?": "T-2",
            "Which tickets have nobody assigned?": {"T-1", "T-4"},
            "Who has the most tickets?": "Mira",
            "How old is the ticket of the engineer on call, in days?": 12,
            "Assign the unassigned high-priority tickets to whoever is on call.": [
                ("assign", "T-1", "Jonas")
            ],
            "Close all low-priority tickets older than 40 days.": [("close_ticket", "T-2")],
        },
        [assign, close_ticket],
        [TICKETS, ["Mira", "Jonas"]],
    ),
    ToolSet(
        "bakery",
        [ingredients, kilos_left, price_per_kilo],
        {
            "What is everything in the pantry worth?": 110,
            "Which ingredient costs the most per kilo?": "yeast",
            "Of which ingredients do we have less than 5 kilos?": {"sugar", "yeast"},
            "A cake needs 0.75 kg of butter. How many whole cakes can we make?": 10,
            "Order 6 kilos of flour.": [("reorder", "flour", 6)],
            "Top up every ingredient that is below 5 kilos, so that we have 10.": [
                ("reorder", "sugar", 7),
                ("reorder", "yeast", 9),
            ],
            "Order 2 kilos of butter if it costs under 8 a kilo.": [],
        },
        [reorder],
        [PANTRY],
    ),
]
