import os
import subprocess
import sys
from pathlib import Path

from plan_and_execute import Skip, create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel
from tests.examples.conftest import EXAMPLES
from tests.support.openai_mock import openai_mock

PROGRAM = """
due, page = [], 1
while page:
    found = list_invoices(page)
    due += [i for i in found.invoices if i.is_overdue and i.amount > 500]
    page = found.next_page
disputed = [has_dispute(i.customer) for i in due]
for i, is_disputed in zip(due, disputed):
    if is_disputed:
        open_ticket(i.id)
    else:
        send_reminder(i.id)
answer(f"I dealt with {len(due)} invoices.")
"""
WANTED = [
    f"{'send_reminder' if n % 97 % 7 else 'open_ticket'} {n}"
    for n in range(1, 601)
    if n % 4 and n * 379 % 1500 > 400
]
# Runs the example, and ends its process at once when the outbox is opened for the 100th time.
KILLED = """
import itertools, os, runpy, sys
opened = itertools.count(1)
def kill(event, args):
    if event == "open" and str(args[0]) == "outbox.txt" and next(opened) == 100:
        os._exit(9)
sys.addaudithook(kill)
runpy.run_path(sys.argv[1])
"""


def outbox():
    return Path("outbox.txt").read_text().splitlines()


def test_one_model_call_makes_exactly_the_right_effects(run_example):
    ran = run_example("invoices.py", [PROGRAM])
    assert (outbox(), len(ran.requests)) == (WANTED, 1)
    assert ran.result.final_answer == f"I dealt with {len(WANTED)} invoices."


def test_after_a_kill_it_goes_on_at_that_call(run_example):
    with openai_mock([PROGRAM]) as server:
        settings = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key", "OPENAI_MODEL": "mock"}
        command = [sys.executable, "-c", KILLED, EXAMPLES / "invoices.py"]
        assert subprocess.run(command, env=os.environ | settings, check=False).returncode == 9
    assert outbox() == WANTED[:99]

    result = run_example("invoices.py", []).result

    assert (outbox(), result.status, result.usage.model_calls) == (WANTED, "completed", 1)
    assert sum(call.tool == "list_invoices" for call in result.calls) == 12


def test_the_invoice_job_takes_one_pause(run_example):
    example = run_example("invoices.py", [PROGRAM])
    Path("outbox.txt").unlink()
    model = ScriptedModel(planner=PROGRAM, summarizer=lambda asked: asked.text)
    agent = create_plan_and_execute_agent(
        example.agent.executor.tools,
        llm=model,
        plan_format="python",
        read_only=["list_invoices", "has_dispute"],
        confirm=True,
    )
    pause = agent.run(example.TASK).pause
    assert [f"{call.tool} {call.args['invoice']}" for call in pause.calls] == WANTED
    assert not pause.more_may_follow and not Path("outbox.txt").exists()

    rest = [True] * (len(WANTED) - 2)
    result = agent.resume(pause.run_id, [Skip("Paid today."), {"invoice": 999}, *rest])

    assert (result.status, outbox()) == ("completed", ["send_reminder 999", *WANTED[2:]])
    assert "send_reminder(invoice=2): Paid today." in result.final_answer


def test_reminders_are_sent_once_as_reviewed(run_example, monkeypatch, capsys):
    program = (
        "for i in list_invoices():\n    if i.days_overdue > 30:\n"
        "        send_reminder(i.id, i.email)\nanswer('All sent.')"
    )
    typed = ["5", "8 boss@customer8.example", "", ""]
    monkeypatch.setattr("builtins.input", lambda prompt: typed.pop(0))

    ran = run_example("reminders.py", [program, "One bounced.", "Invoice 5 was skipped."])

    assert [invoice for invoice, _ in ran.sent] == [2, *range(8, 101, 3)]
    assert ran.sent[1] == (8, "boss@customer8.example")
    assert capsys.readouterr().out.endswith("Invoice 5 was skipped.\n")
