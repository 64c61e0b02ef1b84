"""Go through 600 invoices, a page at a time, with one model call.

The model writes a short program. The run is saved as it goes, so if you kill this script and start
it again, it goes on at the call where it stopped. Each reminder and ticket is a line in outbox.txt.
"""

from pathlib import Path

from pydantic import BaseModel

from plan_and_execute import Done, RunError, create_plan_and_execute_agent

OUTBOX = Path("outbox.txt")
TASK = (
    "For each overdue invoice over 500: if the customer has no dispute, send a reminder, "
    "and otherwise open a ticket."
)


class Invoice(BaseModel):
    id: int
    customer: int
    amount: float
    is_overdue: bool


class Page(BaseModel):
    invoices: list[Invoice]
    next_page: int | None


INVOICES = [
    Invoice(id=n, customer=n % 97, amount=100 + n * 379 % 1500, is_overdue=n % 4 > 0)
    for n in range(1, 601)
]


def list_invoices(page: int = 1) -> Page:
    """One page of the invoices. Pages count from 1."""
    end = page * 50
    return Page(invoices=INVOICES[end - 50 : end], next_page=page + 1 if INVOICES[end:] else None)


def has_dispute(customer: int) -> bool:
    """Whether a customer is in a dispute with us."""
    return customer % 7 == 0


def send_reminder(invoice: int) -> str:
    """Remind the customer of an invoice."""
    return post(f"send_reminder {invoice}")


def open_ticket(invoice: int) -> str:
    """Have a person look into an invoice."""
    return post(f"open_ticket {invoice}")


def post(line: str) -> str:
    with OUTBOX.open("a") as outbox:
        print(line, file=outbox)
    return "done"


def decide(pause):
    """A kill in the middle of a call leaves it in doubt. The outbox shows whether it was made."""
    OUTBOX.touch()
    was_made = f"{pause.tool} {pause.args['invoice']}" in OUTBOX.read_text().splitlines()
    return Done("done") if was_made else True


agent = create_plan_and_execute_agent(
    [list_invoices, has_dispute, send_reminder, open_ticket],
    plan_format="python",
    read_only=["list_invoices", "has_dispute"],
    store="invoices.db",
    on_pause=decide,
)
try:
    agent.get_run("invoices")
except RunError:
    result = agent.run(TASK, run_id="invoices")
else:
    result = agent.resume("invoices")
print(result.error or result.final_answer)
print(f"Tool calls: {len(result.calls)}. Model calls: {result.usage.model_calls}.")
