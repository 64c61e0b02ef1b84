"""More tool sets on which the small model's prompts are tuned."""

from dataclasses import dataclass

from pydantic import BaseModel
from typing_extensions import TypedDict

from benchmarks.tasks.scoring import ToolSet, find, records


class Animal(TypedDict):
    name: str
    species: str
    age: int
    vaccinated: bool


ANIMALS = records(
    "name species age vaccinated",
    ("Biscuit", "dog", 7, True),
    ("Mochi", "cat", 2, False),
    ("Rufus", "dog", 1, False),
    ("Tansy", "cat", 11, True),
    ("Ziggy", "dog", 4, True),
    ("Olive", "cat", 5, False),
)


def list_animals() -> list[Animal]:
    """The animals in the shelter. Each is a dog or a cat."""
    return list(ANIMALS.values())


def daily_food_grams(name: str) -> int:
    """How many grams of food an animal gets in a day."""
    return find(dict(zip(ANIMALS, (380, 60, 240, 55, 450, 70), strict=True)), name)


def book_vaccination(name: str) -> str:
    """Book an animal in with the vet for its vaccination."""
    return f"Booked {find(ANIMALS, name)['name']}."


def offer_for_adoption(name: str) -> str:
    """Put an animal on the adoption page."""
    return f"Listed {find(ANIMALS, name)['name']}."


VANS = records(
    "plate depot km charge_percent in_use",
    ("KV11", "north", 48000, 82, True),
    ("KV24", "south", 121000, 15, False),
    ("LM30", "north", 97000, 28, False),
    ("LM47", "south", 23000, 21, True),
    ("PT58", "north", 110000, 64, False),
)


class Van(BaseModel):
    depot: str
    km: int
    charge_percent: int
    in_use: bool


def van_plates() -> list[str]:
    """The number plates of our electric vans."""
    return list(VANS)


def van_details(plate: str) -> Van:
    """A van's depot (north or south), its mileage and its state."""
    return Van(**find(VANS, plate))


def start_charging(plate: str) -> str:
    """Start to charge a van."""
    return f"{find(VANS, plate)['plate']} is charging."


def book_service(plate: str) -> str:
    """Book a van in at the garage."""
    return f"Booked {find(VANS, plate)['plate']}."


@dataclass
class Showing:
    id: int
    film: str
    hour: int
    price: float
    free_seats: int


SHOWINGS = {
    "Friday": [
        Showing(71, "Red Canyon", 17, 8.0, 0),
        Showing(72, "Moon Ferry", 19, 11.5, 42),
        Showing(73, "Quiet Wolves", 21, 9.5, 3),
    ],
    "Saturday": [
        Showing(81, "Moon Ferry", 14, 7.0, 25),
        Showing(82, "Tin Garden", 18, 12.0, 60),
        Showing(83, "Red Canyon", 22, 10.0, 9),
    ],
}
SHOWING_IDS = {showing.id: showing for day in SHOWINGS.values() for showing in day}


def showings(day: str) -> list[Showing]:
    """The cinema's programme for a day, such as Friday. Hours are on the 24-hour clock."""
    return find(SHOWINGS, day)


def popcorn_price() -> float:
    """What a box of popcorn costs."""
    return 4.5


def reserve_seats(showing_id: int, seats: int) -> str:
    """Reserve seats for a showing."""
    return f"Reserved for {find(SHOWING_IDS, showing_id).film}."


class File(TypedDict):
    name: str
    owner: str
    size_mb: float
    days_unused: int
    shared: bool


FILES = records(
    "name owner size_mb days_unused shared",
    ("roadmap", "Hana", 12.0, 3, True),
    ("backup", "Ivo", 840.0, 400, False),
    ("photos", "Hana", 615.0, 95, False),
    ("payroll", "Ivo", 4.5, 20, True),
    ("webinar", "Lucia", 720.0, 380, True),
)


def drive_files() -> list[File]:
    """The files on the team's drive."""
    return list(FILES.values())


def quota_mb(owner: str) -> float:
    """How many MB a person may keep on the drive."""
    return find({"Hana": 1000.0, "Ivo": 2000.0, "Lucia": 750.0}, owner)


def archive_file(name: str) -> str:
    """Move a file to the archive."""
    return f"Archived {find(FILES, name)['name']}."


def stop_sharing(name: str) -> str:
    """Make a file private."""
    return f"{find(FILES, name)['name']} is private."


PAINT = {"ochre": 14, "teal": 3, "crimson": 27, "ivory": 6}


def colours():
    """Gives the names of the paint colours that the shop sells."""
    return list(PAINT)


def tins_in_stock(colour: str):
    """Gives the number of tins of a colour that are on the shelf."""
    return find(PAINT, colour)


def square_metres_per_tin():
    """Gives the area of wall that one tin covers."""
    return 12


def mix_tins(colour: str, tins: int):
    """Mixes new tins of a colour."""
    find(PAINT, colour)
    return "Mixed."


class Member(TypedDict):
    number: int
    name: str
    plan: str
    visits: int
    owes: float


MEMBERS = records(
    "number name plan visits owes",
    (201, "Greta", "gold", 18, 0.0),
    (202, "Hamid", "basic", 0, 25.0),
    (203, "Joy", "basic", 22, 0.0),
    (204, "Kenji", "gold", 3, 110.0),
    (205, "Lars", "basic", 8, 50.0),
)


def gym_members() -> list[Member]:
    """The members, with their visits this month and the euros that they owe."""
    return list(MEMBERS.values())


def monthly_fee(plan: str) -> float:
    """The fee of a plan, which is basic or gold."""
    return find({"basic": 25.0, "gold": 55.0}, plan)


def send_reminder(number: int) -> str:
    """Remind a member to pay."""
    return f"Reminded {find(MEMBERS, number)['name']}."


def give_credit(number: int, euros: float) -> str:
    """Add credit to a member's account."""
    return f"Credited {find(MEMBERS, number)['name']}."


TOOL_SETS = [
    ToolSet(
        "shelter",
        [list_animals, daily_food_grams],
        {
            "How many grams does Ziggy eat in two weeks?": 6300,
            "How many animals have not been vaccinated?": 3,
            "Which cats are older than 3?": {"Tansy", "Olive"},
            "Which is the oldest dog?": "Biscuit",
            "How much food do the cats get each day, all together?": 185,
            "Book a vaccination for every cat that has not had one.": [
                ("book_vaccination", "Mochi"),
                ("book_vaccination", "Olive"),
            ],
            "Offer the vaccinated animals that are under 10 years old for adoption.": [
                ("offer_for_adoption", "Biscuit"),
                ("offer_for_adoption", "Ziggy"),
            ],
        },
        [book_vaccination, offer_for_adoption],
        [ANIMALS],
    ),
    ToolSet(
        "vans",
        [van_plates, van_details],
        {
            "How many km has LM30 done?": 97000,
            "Which vans are being used right now?": {"KV11", "LM47"},
            "Which van has the lowest battery?": "KV24",
            "What is the average mileage of the vans at the north depot?": 85000,
            "Charge KV11 if its battery is below 50%.": [],
            "Book a service for all vans that have done more than 100,000 km.": [
                ("book_service", "KV24"),
                ("book_service", "PT58"),
            ],
            "Charge the idle vans that are under 30%.": [
                ("start_charging", "KV24"),
                ("start_charging", "LM30"),
            ],
        },
        [start_charging, book_service],
        [VANS],
    ),
    ToolSet(
        "cinema",
        [showings, popcorn_price],
        {
            "What do 4 boxes of popcorn cost?": 18,
            "How many of Saturday's showings start after 16:00?": 2,
            "Which film is sold out on Friday?": "Red Canyon",
            "What do two tickets for Moon Ferry on Friday cost, with one popcorn?": 27.5,
            "Are there more free seats on Friday or on Saturday? Name the day.": "Saturday",
            "Reserve 2 seats for the cheapest Friday showing that is not sold out.": [
                ("reserve_seats", 73, 2)
            ],
            "Reserve 12 seats for the last showing on Saturday, but only if it has room.": [],
        },
        [reserve_seats],
        [sorted({showing.film for showing in SHOWING_IDS.values()}), SHOWINGS],
    ),
    ToolSet(
        "drive",
        [drive_files, quota_mb],
        {
            "How much larger is Ivo's quota than Lucia's?": 1250,
            "How many MB do the shared files take up?": 736.5,
            "Who owns the largest file?": "Ivo",
            "Which files are private?": {"backup", "photos"},
            "How much of her quota does Hana have left?": 373,
            "Archive the files that nobody has used for over a year.": [
                ("archive_file", "backup"),
                ("archive_file", "webinar"),
            ],
            "Stop sharing Ivo's shared files.": [("stop_sharing", "payroll")],
        },
        [archive_file, stop_sharing],
        [FILES, ["Hana", "Ivo", "Lucia"]],
    ),
    ToolSet(
        "paint",
        [colours, tins_in_stock, square_metres_per_tin],
        {
            "How many tins must I buy for 50 square metres of wall?": 5,
            "Do we have more ivory or more teal?": "ivory",
            "Which colour do we have the most of?": "crimson",
            "How many tins are in stock altogether?": 50,
            "Mix 8 tins of ochre.": [("mix_tins", "ochre", 8)],
            "Mix 20 tins of each colour that has fewer than 10 left.": [
                ("mix_tins", "teal", 20),
                ("mix_tins", "ivory", 20),
            ],
            "If there are at least 25 tins of crimson, mix 2 more, and otherwise 15.": [
                ("mix_tins", "crimson", 2)
            ],
        },
        [mix_tins],
        [PAINT],
    ),
    ToolSet(
        "gym",
        [gym_members, monthly_fee],
        {
            "What does a year of the gold plan cost with 10% off?": 594,
            "How much do the basic members owe in total?": 75,
            "Who has come fewer than 5 times this month?": {"Hamid", "Kenji"},
            "What do all the members pay in fees each month?": 185,
            "Which plan has more visits in total?": "basic",
            "Remind the members who owe money, and give the others 5 euros of credit.": [
                *(("send_reminder", number) for number in (202, 204, 205)),
                *(("give_credit", number, 5) for number in (201, 203)),
            ],
            "Give Joy 12 euros of credit.": [("give_credit", 203, 12)],
        },
        [send_reminder, give_credit],
        [[each[field] for each in MEMBERS.values()] for field in ("name", "plan")],
    ),
]
