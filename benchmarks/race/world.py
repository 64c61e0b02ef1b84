"""The tools of the workloads. They are instant here, and their data is made up."""

from collections import Counter
from typing import Any

from typing_extensions import TypedDict

PAGE_CHARS = 1600

RENTS = {"Lisbon": 1450, "Vienna": 1100, "Dublin": 2050, "Warsaw": 900}
FINDINGS = {
    "heat pump installation cost": "Installing one costs about 12,000 euros.",
    "heat pump efficiency in frost": "They stay efficient down to -15 C.",
    "home heating grants 2025": "Grants cover up to a third of the cost.",
    "gas price forecast": "Gas is expected to get dearer each year.",
    "electricity night tariffs": "Night tariffs cut the bill by a fifth.",
    "outdoor unit noise limits": "The limit is 45 dB at the boundary.",
    "radiator sizes for low heat": "Most homes need two larger radiators.",
    "heat pump service life": "A unit lasts for about twenty years.",
    "why the Danube ferry is closed": "The ferry is closed for high water until Friday.",
    **{f"average rent in {city}": f"Rent in {city} is {n} euros." for city, n in RENTS.items()},
}
CITIES = [
    *("Amsterdam", "Athens", "Berlin", "Brussels", "Budapest", "Copenhagen", "Dublin", "Helsinki"),
    *("Lisbon", "Madrid", "Oslo", "Paris", "Prague", "Rome", "Vienna", "Warsaw"),
]


def exchange_rate(currency: str) -> float:
    """The price of one unit of a currency, in RMB."""
    return {"USD": 7.25, "EUR": 7.85}[currency]


def search(query: str) -> str:
    """Search the web, and give the text of the best page."""
    padding = ("The page goes on about other things. " * 50)[: PAGE_CHARS // 2 - 20]
    return f"{padding} {FINDINGS[query]} {padding}"


def fetch_orders(month: str) -> list[dict[str, Any]]:
    """The orders of a month, such as 2025-03."""
    return [
        {"id": 101 + n, "day": f"{month[-2:]}-0{1 + n % 7}", "total": n % 10 * 23 % 97 * 1.5}
        for n in range(40)
    ]


def clean_orders(orders: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The orders, less the cancelled ones."""
    return [order for order in orders if order["total"]]


def daily_revenue(orders: list[dict[str, Any]]) -> dict[str, float]:
    """The revenue of each day."""
    days = sorted({order["day"] for order in orders})
    return {day: sum(order["total"] for order in orders if order["day"] == day) for day in days}


def rank_days(revenue: dict[str, float]) -> dict[str, float]:
    """The days and their revenue, best first."""
    return dict(Counter(revenue).most_common())


class Report(TypedDict):
    total: float
    best: str
    worst: str


def sales_report(ranking: dict[str, float]) -> Report:
    """The headline figures of a ranking of days."""
    best, *_, worst = ranking
    return {"total": sum(ranking.values()), "best": best, "worst": worst}


def latest_order(customer: str) -> str:
    """The number of a customer's latest order."""
    return f"ORD-{ord(customer[0])}"


def parcel_of(order: str) -> str:
    """The tracking code of an order's parcel."""
    return order.replace("ORD", "PCL")


def track_parcel(code: str) -> str:
    """The carrier's latest note on a parcel."""
    return ["Left with a neighbour.", "Held at customs.", "Out for delivery."][int(code[4:]) % 3]


def list_cities() -> list[str]:
    """The cities in which we have an office."""
    return CITIES


def get_weather(city: str) -> str:
    """Today's weather in a city."""
    n = CITIES.index(city)
    return f"{city}: {8 + n * 5 % 17} C, {['sunny', 'cloudy', 'rain', 'windy'][n % 4]}"


class Invoice(TypedDict):
    id: int
    customer: str
    amount: int
    days_late: int


class Customer(TypedDict):
    name: str
    in_dispute: bool


class Page(TypedDict):
    invoices: list[Invoice]
    next: str | None


INVOICES: list[Invoice] = [
    {"id": 101 + n, "customer": f"C{n}", "amount": 50 + n * 173 % 900, "days_late": n * 29 % 61}
    for n in range(100)
]


def open_invoices() -> list[Invoice]:
    """The invoices that are not yet paid."""
    return INVOICES[:40]


def flag_invoices(ids: list[int]) -> str:
    """Flag invoices for the collections team."""
    return "Flagged."


def overdue_invoices() -> list[Invoice]:
    """The invoices that are past their due date."""
    return [invoice for invoice in INVOICES if invoice["days_late"] > 30][:12]


def get_customer(name: str) -> Customer:
    """A customer's record."""
    return {"name": name, "in_dispute": int(name[1:]) % 3 == 0}


def send_reminder(invoice: int) -> str:
    """Remind the customer of an invoice."""
    return "Sent."


def open_ticket(invoice: int) -> str:
    """Have a person look into an invoice."""
    return "Opened."


def invoice_page(cursor: str) -> Page:
    """One page of this year's invoices. The first page's cursor is "start"."""
    first = 0 if cursor == "start" else int(cursor) // 7919
    following = f"{(first + 20) * 7919}" if first + 20 < len(INVOICES) else None
    return {"invoices": INVOICES[first : first + 20], "next": following}


EFFECTS = ("flag_invoices", "send_reminder", "open_ticket")
