"""Six more tool sets with lists and effects, on which the prompt is tuned too."""

from dataclasses import dataclass

from pydantic import BaseModel
from typing_extensions import TypedDict

from benchmarks.tasks.scoring import ToolSet, find, records


class Loan(TypedDict):
    id: int
    title: str
    member: str
    days_overdue: int


LOANS = records(
    "id title member days_overdue",
    (31, "Salt Harbour", "Ines", 0),
    (32, "Night Orchard", "Tomas", 19),
    (33, "Glass Tide", "Wei", 4),
    (34, "Iron Meadow", "Tomas", 0),
    (35, "Paper Moths", "Odile", 26),
    (36, "Low Country", "Wei", 9),
)


def list_loans() -> list[Loan]:
    """All the books that are on loan."""
    return list(LOANS.values())


def page_count(title: str) -> int:
    """The number of pages of a book."""
    titles = [each["title"] for each in list_loans()]
    return find(dict(zip(titles, (420, 256, 180, 310, 96, 505), strict=True)), title)


def renew_loan(loan_id: int) -> str:
    """Extend a loan by two weeks."""
    return f"Renewed {find(LOANS, loan_id)['title']}."


def charge_fine(loan_id: int, amount: float) -> str:
    """Charge a fine, in euros, on a loan."""
    return f"Charged {find(LOANS, loan_id)['member']}."


SERVERS = records(
    "name region disk_percent healthy",
    ("atlas", "east", 91, True),
    ("birch", "west", 47, False),
    ("comet", "east", 63, True),
    ("delta", "west", 88, True),
    ("ember", "east", 38, False),
)


class Status(BaseModel):
    region: str
    disk_percent: int
    healthy: bool


def server_names() -> list[str]:
    """The names of our servers."""
    return list(SERVERS)


def server_status(name: str) -> Status:
    """The state of a server. Its region is east or west."""
    return Status(**find(SERVERS, name))


def restart_server(name: str) -> str:
    """Restart a server."""
    return f"{find(SERVERS, name)['name']} is restarting."


def clear_logs(name: str) -> str:
    """Delete a server's old logs."""
    return f"Cleared {find(SERVERS, name)['name']}."


@dataclass
class Flight:
    code: str
    price: float
    minutes: int
    stops: int


FLIGHTS = {
    "Porto": [Flight("PX1", 180, 150, 0), Flight("PX2", 95, 320, 1), Flight("PX3", 140, 165, 0)],
    "Riga": [Flight("RG7", 210, 130, 0), Flight("RG8", 120, 290, 1), Flight("RG9", 260, 115, 0)],
}
CODES = {flight.code: flight for flights in FLIGHTS.values() for flight in flights}


def search_flights(destination: str) -> list[Flight]:
    """Tomorrow's flights to a city. Prices are in euros, for one person."""
    return find(FLIGHTS, destination)


def bag_fee() -> float:
    """What one checked bag costs, in euros."""
    return 35.0


def book_flight(code: str) -> str:
    """Book a seat on a flight."""
    return f"Booked {find(CODES, code).code}."


STUDENTS = records(
    "name year score",
    ("Amara", 2, 81),
    ("Bruno", 1, 46),
    ("Celia", 2, 58),
    ("Dmitri", 1, 93),
    ("Esme", 2, 39),
    ("Farid", 1, 67),
)


class Student(TypedDict):
    name: str
    year: int
    score: int


def exam_results() -> list[Student]:
    """Each student's year of study and exam score."""
    return list(STUDENTS.values())


def absences(student: str) -> int:
    """How many lessons a student has missed."""
    return find(dict(zip(STUDENTS, (1, 7, 0, 2, 3, 6), strict=True)), student)


def schedule_resit(student: str) -> str:
    """Enter a student for a second exam."""
    return f"Entered {find(STUDENTS, student)['name']}."


def issue_certificate(student: str) -> str:
    """Issue a student's certificate."""
    return f"Issued to {find(STUDENTS, student)['name']}."


MOISTURE = {"tomato": 22, "basil": 48, "pepper": 17, "lettuce": 61}


def beds():
    """Returns the names of the beds in the greenhouse."""
    return list(MOISTURE)


def soil_moisture(bed: str):
    """Returns the moisture of a bed's soil, in percent."""
    return find(MOISTURE, bed)


def tank_litres():
    """Returns the litres of water that are in the tank."""
    return 130


def water_bed(bed: str, litres: int):
    """Waters a bed."""
    find(MOISTURE, bed)
    return "Watered."


class Claim(TypedDict):
    ref: str
    employee: str
    category: str
    amount: float
    has_receipt: bool


CLAIMS = records(
    "ref employee category amount has_receipt",
    ("E1", "Noor", "travel", 240.0, True),
    ("E2", "Emil", "meals", 38.5, False),
    ("E3", "Noor", "meals", 61.5, True),
    ("E4", "Sana", "travel", 410.0, False),
    ("E5", "Emil", "equipment", 150.0, True),
)


def pending_claims() -> list[Claim]:
    """The expense claims that wait for a decision. Categories: travel, meals, equipment."""
    return list(CLAIMS.values())


def budget(category: str) -> float:
    """This month's budget for a category of expenses."""
    return find({"travel": 900.0, "meals": 80.0, "equipment": 500.0}, category)


def approve_claim(ref: str) -> str:
    """Approve an expense claim."""
    return f"Approved {find(CLAIMS, ref)['ref']}."


def reject_claim(ref: str) -> str:
    """Reject an expense claim."""
    return f"Rejected {find(CLAIMS, ref)['ref']}."


TOOL_SETS = [
    ToolSet(
        "library",
        [list_loans, page_count],
        {
            "I read 30 pages a day. How many days will Salt Harbour take me?": 14,
            "How many loans are overdue?": 4,
            "Which books does Tomas have?": {"Night Orchard", "Iron Meadow"},
            "Who has the book that is most overdue?": "Odile",
            "How many pages do the books lent to Wei have in total?": 685,
            "Renew every loan that is not overdue.": [("renew_loan", 31), ("renew_loan", 34)],
            "Fine each loan that is more than 14 days overdue, at 0.5 euros for each day "
            "overdue.": [("charge_fine", 32, 9.5), ("charge_fine", 35, 13)],
        },
        [renew_loan, charge_fine],
        [[each[field] for each in LOANS.values()] for field in ("title", "member")],
    ),
    ToolSet(
        "servers",
        [server_names, server_status],
        {
            "How full is the disk of comet, in percent?": 63,
            "Which servers are not healthy?": {"birch", "ember"},
            "Which server has the emptiest disk?": "ember",
            "What is the average disk use in the east region?": 64,
            "Restart delta if it is not healthy.": [],
            "Clear the logs on all servers whose disk is over 85% full.": [
                ("clear_logs", "atlas"),
                ("clear_logs", "delta"),
            ],
            "Restart the unhealthy servers in the west.": [("restart_server", "birch")],
        },
        [restart_server, clear_logs],
        [SERVERS],
    ),
    ToolSet(
        "flights",
        [search_flights, bag_fee],
        {
            "What do 3 checked bags cost?": 105,
            "How many direct flights are there to Riga?": 2,
            "Which flight to Porto is the fastest?": "PX1",
            "What does the cheapest flight to Riga cost with one bag?": 155,
            "Is it cheaper to fly to Riga or to Porto? Name the city.": "Porto",
            "Book the cheapest direct flight to Porto.": [("book_flight", "PX3")],
            "Book the fastest flight to Riga, but only if it costs less than 250 euros.": [],
        },
        [book_flight],
        [CODES, FLIGHTS],
    ),
    ToolSet(
        "exams",
        [exam_results, absences],
        {
            "How many more lessons has Bruno missed than Esme?": 4,
            "What is the mean score of the first-year students?": 68.67,
            "Who has the best score in year 2?": "Amara",
            "Which students have missed more than 5 lessons?": {"Bruno", "Farid"},
            "What is the gap between the highest and the lowest score?": 54,
            "Schedule a resit for everyone who scored below 50.": [
                ("schedule_resit", "Bruno"),
                ("schedule_resit", "Esme"),
            ],
            "Give a certificate to each student with at least 60 points and fewer than 5 "
            "absences.": [("issue_certificate", "Amara"), ("issue_certificate", "Dmitri")],
        },
        [schedule_resit, issue_certificate],
        [STUDENTS],
    ),
    ToolSet(
        "greenhouse",
        [beds, soil_moisture, tank_litres],
        {
            "How many full 12-litre cans can I fill from the tank?": 10,
            "Which is wetter, the basil or the lettuce?": "lettuce",
            "Which bed is the driest?": "pepper",
            "How many beds have a moisture above 20%?": 3,
            "Give the basil 4 litres.": [("water_bed", "basil", 4)],
            "Water every bed that is under 30% with 5 litres.": [
                ("water_bed", "tomato", 5),
                ("water_bed", "pepper", 5),
            ],
            "If the tank has over 200 litres, give the tomato bed 10 litres, and otherwise 3.": [
                ("water_bed", "tomato", 3)
            ],
        },
        [water_bed],
        [MOISTURE],
    ),
    ToolSet(
        "expenses",
        [pending_claims, budget],
        {
            "What would the meals budget be after a 15% increase?": 92,
            "How much has Noor claimed in all?": 301.5,
            "Who has a claim without a receipt?": {"Emil", "Sana"},
            "How much of the travel budget is left if all travel claims are paid?": 250,
            "Which category has the highest total of claims?": "travel",
            "Approve the claims that have a receipt, and reject the others.": [
                *(("approve_claim", ref) for ref in ("E1", "E3", "E5")),
                *(("reject_claim", ref) for ref in ("E2", "E4")),
            ],
            "Approve Emil's equipment claim.": [("approve_claim", "E5")],
        },
        [approve_claim, reject_claim],
        [[each[field] for each in CLAIMS.values()] for field in ("employee", "category")],
    ),
]
