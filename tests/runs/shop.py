"""An agent that other processes can build too. Its effects are lines in a file."""

import os
import signal
import sys
import time
from datetime import date
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import PATIENCE, agent_with, call, plan, think


class Invoice(BaseModel):
    due: date
    total: Decimal


INVOICE = Invoice(due=date(2026, 3, 1), total=Decimal("9.90"))
PLAN = plan(
    call("fetch"),
    call("send", for_each=["a", "b"], x="${item} ${1.invoice.total}"),
    think("Thank them", depends_on=[2]),
    answer="${2} ${3}",
)
ANSWER = '["sent a 9.90", "sent b 9.90"] Thanked.'


def shop(store, effects, before_return=lambda x: None, **options):
    def fetch() -> dict:
        return {"invoice": INVOICE, "big": 10**30, "raw": b"\x00\xff"}

    def send(x: str) -> str:
        with open(effects, "a") as file:
            print(x, file=file)
        before_return(x)
        return f"sent {x}"

    def thank(asked):
        return "Thanked." if asked.tool_results else tool_call("send", x="thanks")

    model = ScriptedModel(planner=PLAN, steps={"Thank": thank})
    return agent_with([fetch, send], model, read_only=["fetch"], store=store, **options)


def lines_in(effects):
    return Path(effects).read_text().splitlines() if Path(effects).exists() else []


def _at_second_item(x):
    if x.startswith("b") and sys.argv[3] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if x.startswith("b"):
        print("holding", flush=True)
        time.sleep(PATIENCE)


if __name__ == "__main__":
    from tests.runs.shop import shop as importable_shop

    importable_shop(sys.argv[1], sys.argv[2], _at_second_item).run("Bill them", run_id="r")
