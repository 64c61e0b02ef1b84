"""Look-ups with one or two sums, on which the small model's prompt is tuned too."""

from typing_extensions import TypedDict

from benchmarks.tasks.scoring import ToolSet, find


def get_price(item: str) -> float:
    """The price of one item, in dollars."""
    return find({"notebook": 3.5, "pen": 1.25, "stapler": 8.0, "lamp": 24.0}, item)


def get_stock(item: str) -> int:
    """How many of an item are in stock."""
    return find({"notebook": 140, "pen": 620, "stapler": 17, "lamp": 9}, item)


def population(town: str) -> int:
    """Look up the number of people who live in a town."""
    return find({"Arden": 48200, "Belmar": 12600, "Corvin": 91500}, town)


def area_km2(town: str) -> float:
    """Look up a town's area in square kilometres."""
    return find({"Arden": 40.0, "Belmar": 18.0, "Corvin": 75.0}, town)


def county_seat(county: str) -> str:
    """Look up the name of the town that is a county's seat."""
    return find({"Westmoor": "Corvin", "Eastfold": "Belmar"}, county)


class Food(TypedDict):
    calories: int
    protein_g: float
    group: str


def nutrition(food: str) -> Food:
    """Nutrition facts for one serving of a food."""
    foods = {"egg": (78, 6.5, "protein"), "banana": (105, 1.5, "fruit"), "rice": (206, 4, "grain")}
    calories, protein, group = find(foods, food)
    return {"calories": calories, "protein_g": protein, "group": group}


def calories_burned_per_minute(activity: str) -> float:
    """Calories that an activity burns each minute."""
    return find({"running": 12.0, "walking": 5.0, "swimming": 9.0}, activity)


def distance(origin: str, destination: str) -> float:
    """Road distance between two cities in km."""
    roads = {"Kelso Lorne": 240.0, "Lorne Marlow": 135.0, "Kelso Marlow": 330.0}
    return find(roads, " ".join(sorted([origin, destination])))


def vehicle_speed(vehicle: str):
    """Average speed of a vehicle in km/h."""
    return find({"bus": 60, "car": 90, "truck": 50}, vehicle)


def toll(city: str) -> str:
    """Describe the toll for driving into a city."""
    return f"Entering {city} costs {find({'Kelso': 7, 'Lorne': 12, 'Marlow': 4}, city)} euros."


def nightly_rate(hotel: str, room_type: str):
    """Look up the cost of one night. The room type is single or double."""
    return find(
        {"Astor single": 80, "Astor double": 130, "Brio single": 65}, f"{hotel} {room_type}"
    )


def get_booking(booking_id: str) -> dict:
    """Get a booking's guest, hotel and nights."""
    bookings = {"B-17": ("Noor", "Astor", 4), "B-42": ("Emil", "Brio", 9)}
    return dict(zip(("guest", "hotel", "nights"), find(bookings, booking_id), strict=True))


def room_count(hotel: str) -> str:
    """Look up how many rooms a hotel has."""
    return str(find({"Astor": 120, "Brio": 48}, hotel))


TOOL_SETS = [
    ToolSet(
        "shop",
        [get_price, get_stock],
        {
            "How much do 6 notebooks cost?": 21,
            "What is the total for 2 lamps and 4 pens?": 53,
            "How many staplers are in stock?": 17,
            "I pay for 3 staplers with $50. How much change do I get?": 26,
            "How many whole notebooks can I buy with $80?": 22,
            "What is the value of all the lamps in stock?": 216,
            "What does a lamp cost after a 25% discount?": 18,
            "How much more expensive is a stapler than a pen?": 6.75,
        },
    ),
    ToolSet(
        "census",
        [population, area_km2, county_seat],
        {
            "What is the combined population of Arden and Belmar?": 60800,
            "How many more people live in Corvin than in Arden?": 43300,
            "What is the population density of Belmar?": 700,
            "Which town is the seat of Eastfold?": "Belmar",
            "How many people live in the seat of Westmoor?": 91500,
            "What is the average area of Arden and Belmar?": 29,
            "If Arden grows by 10 percent, what will its population be?": 53020,
        },
    ),
    ToolSet(
        "diet",
        [nutrition, calories_burned_per_minute],
        {
            "How many calories are in 3 eggs?": 234,
            "How much protein is in two eggs and a banana?": 14.5,
            "Which food group is rice in?": "grain",
            "How many calories does 45 minutes of swimming burn?": 405,
            "How many minutes of walking burn off a banana?": 21,
            "How many calories do I burn by running for 2 hours?": 1440,
        },
    ),
    ToolSet(
        "roads",
        [distance, vehicle_speed, toll],
        {
            "How far is it from Kelso to Marlow?": 330,
            "How many hours does the bus take from Kelso to Lorne?": 4,
            "I drive from Kelso to Lorne and then on to Marlow. How many km is that?": 375,
            "How far does a truck get in 7 hours?": 350,
            "What do I pay in tolls if I drive into Lorne 5 times?": 60,
            "Fuel costs 0.2 euros per km. What is the fuel cost from Lorne to Marlow?": 27,
        },
    ),
    ToolSet(
        "hotels",
        [nightly_rate, get_booking, room_count],
        {
            "What do five nights in a double room at the Astor cost?": 650,
            "How much cheaper is a single room at the Brio than at the Astor?": 15,
            "Who is the guest on booking B-42?": "Emil",
            "How many nights do bookings B-17 and B-42 add up to?": 13,
            "The Brio has 6 floors. How many rooms are on each?": 8,
            "I have $400 and stay 2 nights in a single at the Astor. How much is left?": 240,
            "What percentage of the Astor's rooms is 30 rooms?": 25,
        },
    ),
    ToolSet(
        "sums",
        [],
        {
            "A bouquet of roses costs 23 RMB. How many whole bouquets can I buy with 300 RMB?": 13,
            "What is 1234 times 5678?": 7006652,
            "A bill of $84 plus a 15% tip is split between 4 people. What does each pay?": 24.15,
            "What is the square root of 7569?": 87,
            "A bus holds 45 people. How many buses are needed for 200 people?": 5,
        },
    ),
]
