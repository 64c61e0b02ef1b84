"""Tool sets that are only for measuring. Never change a prompt because of a result here."""

from dataclasses import dataclass

from pydantic import BaseModel
from typing_extensions import TypedDict

from benchmarks.tasks.scoring import ToolSet, find, records


class Boat(TypedDict):
    name: str
    kind: str
    length_m: int
    insured: bool


BOATS = records(
    "name kind length_m insured",
    ("Petrel", "sail", 9, True),
    ("Marlin", "motor", 16, True),
    ("Dunlin", "sail", 6, False),
    ("Osprey", "sail", 13, False),
    ("Walrus", "motor", 7, False),
    ("Curlew", "motor", 11, True),
)


def list_boats() -> list[Boat]:
    """The boats in the marina. Each is of the kind sail or motor."""
    return list(BOATS.values())


def nightly_fee(name: str) -> int:
    """How many euros a boat pays for a night."""
    return find(dict(zip(BOATS, (28, 65, 19, 47, 22, 39), strict=True)), name)


def request_insurance(name: str) -> str:
    """Ask a boat's owner for proof of insurance."""
    return f"Asked about {find(BOATS, name)['name']}."


def move_to_outer_pier(name: str) -> str:
    """Give a boat a berth at the outer pier."""
    return f"Moved {find(BOATS, name)['name']}."


PRINTERS = records(
    "code wing pages toner_percent online",
    ("PR12", "east", 31000, 74, True),
    ("PR25", "west", 88000, 9, True),
    ("QS31", "east", 64000, 17, False),
    ("QS46", "west", 12000, 55, False),
    ("TZ59", "east", 94000, 14, True),
)


class Printer(BaseModel):
    wing: str
    pages: int
    toner_percent: int
    online: bool


def printer_codes() -> list[str]:
    """The codes of the office's printers."""
    return list(PRINTERS)


def printer_status(code: str) -> Printer:
    """A printer's wing (east or west), the pages that it has printed and its state."""
    return Printer(**find(PRINTERS, code))


def order_toner(code: str) -> str:
    """Order toner for a printer."""
    return f"Ordered for {find(PRINTERS, code)['code']}."


def replace_drum(code: str) -> str:
    """Have a printer's drum replaced."""
    return f"Booked {find(PRINTERS, code)['code']}."


@dataclass
class Lesson:
    id: int
    dance: str
    minutes: int
    price: float
    places_left: int


LESSONS = {
    "Monday": [
        Lesson(11, "Tango", 60, 14.0, 6),
        Lesson(12, "Salsa", 45, 9.5, 17),
        Lesson(13, "Waltz", 90, 18.0, 0),
    ],
    "Thursday": [
        Lesson(41, "Salsa", 75, 13.0, 2),
        Lesson(42, "Polka", 30, 6.5, 0),
        Lesson(43, "Rumba", 80, 16.0, 9),
    ],
}
LESSON_IDS = {lesson.id: lesson for day in LESSONS.values() for lesson in day}


def lessons(day: str) -> list[Lesson]:
    """The dance school's lessons on a day, such as Monday."""
    return find(LESSONS, day)


def shoe_hire_price() -> float:
    """What it costs to hire a pair of shoes."""
    return 3.5


def enrol(lesson_id: int, people: int) -> str:
    """Enrol people in a lesson."""
    return f"Enrolled in {find(LESSON_IDS, lesson_id).dance}."


class Article(TypedDict):
    slug: str
    author: str
    words: int
    days_old: int
    published: bool


ARTICLES = records(
    "slug author words days_old published",
    ("tides", "Bea", 1200, 4, True),
    ("glaciers", "Omar", 3100, 210, False),
    ("comets", "Bea", 850, 35, False),
    ("fossils", "Omar", 640, 12, True),
    ("deserts", "Yuki", 2250, 190, True),
)


def articles() -> list[Article]:
    """The magazine's articles."""
    return list(ARTICLES.values())


def word_allowance(author: str) -> int:
    """How many words an author may write in all."""
    return find({"Bea": 3000, "Omar": 5500, "Yuki": 2600}, author)


def flag_for_review(slug: str) -> str:
    """Send an article to be reviewed."""
    return f"Flagged {find(ARTICLES, slug)['slug']}."


def publish(slug: str) -> str:
    """Put an article on the site."""
    return f"Published {find(ARTICLES, slug)['slug']}."


TEA = {"jasmine": 32, "rooibos": 7, "assam": 18, "sencha": 4}


def teas():
    """Gives the names of the teas that the cafe serves."""
    return list(TEA)


def packets_left(tea: str):
    """Gives the number of packets of a tea that are in the cupboard."""
    return find(TEA, tea)


def cups_per_packet():
    """Gives the number of cups that one packet makes."""
    return 40


def buy_packets(tea: str, packets: int):
    """Buys more packets of a tea."""
    find(TEA, tea)
    return "Bought."


class Tenant(TypedDict):
    flat: int
    name: str
    size: str
    repairs: int
    arrears: float


TENANTS = records(
    "flat name size repairs arrears",
    (301, "Anouk", "large", 1, 0.0),
    (302, "Bashir", "small", 6, 240.0),
    (303, "Celia", "small", 0, 0.0),
    (304, "Dario", "large", 4, 900.0),
    (305, "Edith", "small", 2, 130.0),
)


def tenants() -> list[Tenant]:
    """The tenants, with the repairs that they asked for this year and their arrears in euros."""
    return list(TENANTS.values())


def monthly_rent(size: str) -> float:
    """The rent for a size of flat, which is small or large."""
    return find({"small": 600.0, "large": 950.0}, size)


def send_notice(flat: int) -> str:
    """Send a tenant a notice of arrears."""
    return f"Notified {find(TENANTS, flat)['name']}."


def give_rebate(flat: int, euros: float) -> str:
    """Take an amount off a tenant's next rent."""
    return f"Rebate for {find(TENANTS, flat)['name']}."


TOOL_SETS = [
    ToolSet(
        "marina",
        [list_boats, nightly_fee],
        {
            "What does Osprey pay for three weeks?": 987,
            "How many boats have no insurance?": 3,
            "Which motor boats are longer than 10 metres?": {"Marlin", "Curlew"},
            "Which is the longest sail boat?": "Osprey",
            "How much do the sail boats pay each night, all together?": 94,
            "Request insurance for every sail boat that lacks it.": [
                ("request_insurance", "Dunlin"),
                ("request_insurance", "Osprey"),
            ],
            "Move the insured boats that are under 12 metres long to the outer pier.": [
                ("move_to_outer_pier", "Petrel"),
                ("move_to_outer_pier", "Curlew"),
            ],
        },
        [request_insurance, move_to_outer_pier],
        [BOATS],
    ),
    ToolSet(
        "printers",
        [printer_codes, printer_status],
        {
            "How many pages has QS31 printed?": 64000,
            "Which printers are offline right now?": {"QS31", "QS46"},
            "Which printer is closest to running out of toner?": "PR25",
            "What is the average page count of the printers in the east wing?": 63000,
            "Order toner for PR12 if it has less than 25% left.": [],
            "Replace the drum of all printers that have printed more than 80,000 pages.": [
                ("replace_drum", "PR25"),
                ("replace_drum", "TZ59"),
            ],
            "Order toner for the online printers that are under 20%.": [
                ("order_toner", "PR25"),
                ("order_toner", "TZ59"),
            ],
        },
        [order_toner, replace_drum],
        [PRINTERS],
    ),
    ToolSet(
        "dance",
        [lessons, shoe_hire_price],
        {
            "What does it cost to hire 6 pairs of shoes?": 21,
            "How many of Thursday's lessons last longer than an hour?": 2,
            "Which dance is fully booked on Monday?": "Waltz",
            "What do three places for Salsa on Thursday cost, with one pair of shoes?": 42.5,
            "Are there more places left on Monday or on Thursday? Name the day.": "Monday",
            "Enrol 2 people in the cheapest Thursday lesson that is not full.": [("enrol", 41, 2)],
            "Enrol 4 people in the longest lesson on Monday, but only if it has room.": [],
        },
        [enrol],
        [sorted({lesson.dance for lesson in LESSON_IDS.values()}), LESSONS],
    ),
    ToolSet(
        "magazine",
        [articles, word_allowance],
        {
            "How much larger is Omar's allowance than Yuki's?": 2900,
            "How many words do the published articles have?": 4090,
            "Who wrote the longest article?": "Omar",
            "Which articles are still drafts?": {"glaciers", "comets"},
            "How much of her allowance does Bea have left?": 950,
            "Flag the articles that are over six months old for review.": [
                ("flag_for_review", "glaciers"),
                ("flag_for_review", "deserts"),
            ],
            "Publish Bea's unpublished articles.": [("publish", "comets")],
        },
        [flag_for_review, publish],
        [ARTICLES, ["Bea", "Omar", "Yuki"]],
    ),
    ToolSet(
        "cafe",
        [teas, packets_left, cups_per_packet],
        {
            "How many packets must I open for 250 cups?": 7,
            "Do we have more sencha or more rooibos?": "rooibos",
            "Which tea do we have the least of?": "sencha",
            "How many packets are in the cupboard altogether?": 61,
            "Buy 9 packets of assam.": [("buy_packets", "assam", 9)],
            "Buy 15 packets of each tea that has fewer than 8 left.": [
                ("buy_packets", "rooibos", 15),
                ("buy_packets", "sencha", 15),
            ],
            "If there are at least 30 packets of jasmine, buy 3 more, and otherwise 12.": [
                ("buy_packets", "jasmine", 3)
            ],
        },
        [buy_packets],
        [TEA],
    ),
    ToolSet(
        "flats",
        [tenants, monthly_rent],
        {
            "What does a year in a large flat cost with 5% off?": 10830,
            "How much are the tenants of small flats in arrears in total?": 370,
            "Who has asked for more than 3 repairs this year?": {"Bashir", "Dario"},
            "What do all the tenants pay in rent each month?": 3700,
            "Which size of flat has had more repairs in total?": "small",
            "Send a notice to the tenants in arrears, and give the others a rebate of 20 euros.": [
                *(("send_notice", flat) for flat in (302, 304, 305)),
                *(("give_rebate", flat, 20) for flat in (301, 303)),
            ],
            "Give Celia a rebate of 45 euros.": [("give_rebate", 303, 45)],
        },
        [send_notice, give_rebate],
        [[each[field] for each in TENANTS.values()] for field in ("name", "size")],
    ),
]
