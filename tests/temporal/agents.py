"""Small agents and plans for the tests here."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from plan_and_execute import Executor, Plan, PlanAndExecuteAgent


def agent_with(*tools, read_only=True, **options):
    return PlanAndExecuteAgent(None, Executor(None, tools, read_only=read_only), **options)


def call(step_id, tool, /, *, for_each=None, depends_on=None, **args):
    step = {"id": step_id, "tool": tool.__name__, "args": args}
    return step | {"for_each": for_each, "depends_on": depends_on}


def plan_of(*steps, answer=None):
    return Plan(steps=list(steps), answer=answer)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return value


def double(n: int) -> int:
    """Double a number."""
    return 2 * n


@dataclass
class Price:
    amount: int


def price(amount: int) -> Price:
    """Make a price."""
    return Price(amount)


def _noted(log, line):
    """Note a call in a file, and hold it while a file named after it exists."""
    with open(log, "a") as file:
        print(line, os.getpid(), file=file)
    until(lambda: not Path(log).with_name(f"hold-{line}").exists())
    return line


def fetch(log: str, name: str) -> str:
    """Read something."""
    return _noted(log, name)


def send(log: str, name: str) -> str:
    """Do something that must not be done twice."""
    return _noted(log, name)


served = agent_with(fetch, send, double, price, read_only=["fetch", "double"])
