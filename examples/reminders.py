"""See every reminder before any is sent, change your mind about some, and go on after a bounce.

The run pauses once, with the whole list. One address bounces the first time that it is used.
"""

from pydantic import BaseModel

from plan_and_execute import Skip, create_plan_and_execute_agent


class Invoice(BaseModel):
    id: int
    email: str
    days_overdue: int


sent: list[tuple[int, str]] = []
full_mailboxes = {"accounts@customer38.example"}


def list_invoices() -> list[Invoice]:
    """All unpaid invoices."""
    return [
        Invoice(id=n, email=f"accounts@customer{n}.example", days_overdue=n * 20 % 60)
        for n in range(1, 101)
    ]


def send_reminder(invoice: int, email: str) -> str:
    """Send a reminder of an invoice to an address."""
    if email in full_mailboxes:
        full_mailboxes.remove(email)
        raise ValueError(f"The mailbox of {email} is full.")
    sent.append((invoice, email))
    return "sent"


def review(pause):
    """One decision for each call."""
    for call in pause.calls:
        print(call.tool, call.args)
    print(pause.message)
    changes = {}
    while line := input("An invoice to skip, an invoice and a new address, or Enter to send: "):
        invoice, _, email = line.partition(" ")
        edit = {"invoice": int(invoice), "email": email}
        changes[int(invoice)] = edit if email else Skip("Not this month.")
    return [changes.get(call.args["invoice"], True) for call in pause.calls]


agent = create_plan_and_execute_agent(
    [list_invoices, send_reminder],
    plan_format="python",
    read_only=["list_invoices"],
    confirm=True,
    on_pause=review,
    replan="never",
)
result = agent.run("Send a reminder for each invoice that is over 30 days overdue.")
if result.error:
    print(result.error, "Trying again.")
    result = agent.retry(result.run_id)
print(result.error or result.final_answer)
