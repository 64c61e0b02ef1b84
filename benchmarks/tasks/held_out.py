"""Tool sets that are only for measuring. Never change a prompt because of a result here."""

from pydantic import BaseModel

from benchmarks.tasks.scoring import ToolSet, find


def hourly_wage(employee: str) -> float:
    """Get an employee's pay per hour."""
    return find({"Ines": 32.0, "Tomas": 27.5, "Wei": 41.0}, employee)


def hours_worked(employee: str) -> int:
    """Get the hours that an employee worked this week."""
    return find({"Ines": 38, "Tomas": 44, "Wei": 21}, employee)


def manager_of(employee: str) -> str:
    """Get the name of an employee's manager."""
    return find({"Ines": "Wei", "Tomas": "Ines"}, employee)


class Book(BaseModel):
    author: str
    pages: int
    year: int


def book_details(title: str) -> Book:
    """Fetch a book's catalogue record."""
    books = {
        "Salt Harbour": Book(author="Odile Marsh", pages=420, year=1987),
        "Night Orchard": Book(author="Pavel Renn", pages=256, year=2011),
        "Glass Tide": Book(author="Odile Marsh", pages=180, year=1994),
    }
    return find(books, title)


def copies_available(title: str) -> int:
    """Count the copies of a book on the shelves."""
    return find({"Salt Harbour": 6, "Night Orchard": 11, "Glass Tide": 8}, title)


def exchange_rate(from_currency: str, to_currency: str) -> float:
    """How much one unit of a currency is worth in another. Use three-letter codes."""
    dollars = {"USD": 1.0, "EUR": 1.25, "GBP": 1.6, "JPY": 0.008}
    return find(dollars, from_currency) / find(dollars, to_currency)


def share_price(ticker: str) -> float:
    """Latest price of one share, in USD."""
    return find({"ZORB": 64.0, "QUIL": 18.5, "NUMA": 212.0}, ticker)


def shares_owned(ticker: str) -> int:
    """The number of shares of a stock that the user owns."""
    return find({"ZORB": 35, "QUIL": 120, "NUMA": 7}, ticker)


def power_watts(appliance: str):
    """Returns the power that an appliance draws, in watts."""
    return find({"kettle": 2200, "fridge": 150, "heater": 1800, "fan": 45}, appliance)


def meter_reading(month: str):
    """Returns the electricity used in a month, in kWh."""
    return find({"January": 410, "February": 365, "March": 290}, month)


def tariff():
    """Returns the price of one kWh."""
    return 0.3


def crop_yield(crop: str) -> str:
    """Report how much a crop yields."""
    tonnes = find({"wheat": 8, "barley": 6, "maize": 11}, crop)
    return f"The yield of {crop} is {tonnes} tonnes per hectare."


def field_record(name: str) -> dict:
    """The farm's record of a field: its hectares and its crop."""
    hectares, crop = find(
        {"Longacre": (14, "wheat"), "Millpond": (9, "maize"), "Stony": (23, "barley")}, name
    )
    return {"hectares": hectares, "crop": crop}


def goals_scored(team: str, season: int) -> int:
    """Goals that a team scored in a season."""
    goals = {"Otters 2023": 54, "Otters 2024": 71, "Ravens 2023": 62, "Ravens 2024": 48}
    return find(goals, f"{team} {season}")


def stadium_capacity(team: str) -> int:
    """Seats in a team's stadium."""
    return find({"Otters": 18000, "Ravens": 26500}, team)


TOOL_SETS = [
    ToolSet(
        "payroll",
        [hourly_wage, hours_worked, manager_of],
        {
            "How much did Ines earn this week?": 1216,
            "How many hours did Tomas and Wei work in total?": 65,
            "Who is the manager of Tomas?": "Ines",
            "What is the hourly wage of Ines's manager?": 41,
            "What would Tomas earn for 12 hours?": 330,
            "Wei gets a 5% raise. What is the new hourly wage?": 43.05,
            "By how much does Wei's hourly wage exceed that of Tomas?": 13.5,
        },
    ),
    ToolSet(
        "library",
        [book_details, copies_available],
        {
            "Who wrote Night Orchard?": "Pavel Renn",
            "How many pages do Salt Harbour and Glass Tide have together?": 600,
            "I read 30 pages a day. How many days will Salt Harbour take me?": 14,
            "How many years after Salt Harbour was Night Orchard published?": 24,
            "If 4 copies of Night Orchard are borrowed, how many are left?": 7,
            "How many pages are in all the available copies of Glass Tide?": 1440,
        },
    ),
    ToolSet(
        "money",
        [exchange_rate, share_price, shares_owned],
        {
            "Convert 240 EUR to USD.": 300,
            "What are my ZORB shares worth?": 2240,
            "How many whole QUIL shares can I get for $500?": 27,
            "What is the price of one NUMA share in GBP?": 132.5,
            "What would 10 ZORB shares and 2 NUMA shares cost?": 1064,
            "I bought a NUMA share at $175. What is my profit on it now?": 37,
        },
    ),
    ToolSet(
        "energy",
        [power_watts, meter_reading, tariff],
        {
            "How many watts do the kettle and the heater draw together?": 4000,
            "What did the electricity used in January cost?": 123,
            "What was the average use over January, February and March?": 355,
            "How much less electricity was used in March than in February?": 75,
            "How many kWh does the heater use in 5 hours?": 9,
            "How many times more power does the heater draw than the fan?": 40,
        },
    ),
    ToolSet(
        "farm",
        [crop_yield, field_record],
        {
            "How many tonnes of maize will 20 hectares give?": 220,
            "Which crop grows in the field Stony?": "barley",
            "How many hectares are Longacre and Millpond together?": 23,
            "Seed costs $90 a hectare. What does it cost to sow Stony?": 2070,
            "How many more tonnes per hectare does wheat yield than barley?": 2,
        },
    ),
    ToolSet(
        "league",
        [goals_scored, stadium_capacity],
        {
            "How many goals did the Ravens score in 2023?": 62,
            "How many goals did the Otters score in 2023 and 2024 combined?": 125,
            "The Ravens played 32 games in 2024. How many goals per game did they score?": 1.5,
            "The Otters' stadium is 85% full. How many people are there?": 15300,
            "Tickets cost $20. What does a sold-out Ravens game bring in?": 530000,
            "In 2024, how many more goals did the Otters score than the Ravens?": 23,
        },
    ),
]
