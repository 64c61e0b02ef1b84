"""However a job is broken off and taken up again, each of its effects is made once and in order."""

import contextlib
import itertools
import os
import urllib.error
from dataclasses import dataclass

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from plan_and_execute import (
    Done,
    Limits,
    Plan,
    RunError,
    Skip,
    create_plan_and_execute_agent,
)
from plan_and_execute.testing import ScriptedModel

SURE_FAULTS = [ValueError("declined"), KeyError("account"), ConnectionRefusedError(), Exception()]
UNSURE_FAULTS = [
    TimeoutError(),
    ConnectionResetError(),
    urllib.error.HTTPError("", 502, "Bad Gateway", {}, None),
]
SURE_FAULTS += ["Error: the account is frozen", {"ok": False}, "余额不足"]
UNSURE_FAULTS += ["Error: the request timed out", '{"status": 502}']
FALSE_ALARM = "Done, though the receipt failed to print."
_stores = itertools.count()


@dataclass
class Order:
    ref: int
    tool: str
    amount: int | None
    """`None` is half of the balance, as it is read just before."""
    faults: list
    """For each try: the error that it raises or returns, and whether the bank acts first."""
    decision: object


class Bank:
    """Its two effects do not commute, so one that is repeated, left out or moved shows."""

    def __init__(self, orders):
        self.orders, self.money, self.made, self.read = orders, 100, [], []

    def tools(self):
        def add(ref: int, amount: int) -> str:
            """Add to the balance."""
            return self._try(ref, "add", amount)

        def scale(ref: int, amount: int) -> str:
            """Multiply the balance."""
            return self._try(ref, "scale", amount)

        def balance() -> int:
            """The balance."""
            self.read.append((len(self.made), self.money))
            return self.money

        return [add, scale, balance]

    def apply(self, ref, tool, amount):
        self.money = after(self.money, tool, amount)
        self.made.append((ref, tool, amount))

    def has_made(self, ref):
        return any(each[0] == ref for each in self.made)

    def _try(self, ref, tool, amount):
        faults = self.orders[ref].faults
        error, acts = faults.pop() if faults else (None, True)
        self.last_said = error
        if acts:
            self.apply(ref, tool, amount)
        if isinstance(error, Exception):
            raise error
        return error or "ok"

    def decide(self, pause):
        """As a person would who looks at the account."""
        if pause.kind == "unknown":
            return Done("ok") if self.has_made(pause.args["ref"]) else True
        return [self._decision(call.args) for call in pause.calls]

    def _decision(self, args):
        decision = self.orders[args["ref"]].decision
        return args | {"amount": 7} if decision == "edit" else decision


def after(money, tool, amount):
    return money + amount if tool == "add" else money * amount


def written(orders, form, first_id=1):
    """The orders as tool steps, as one piece of code, or as a code step each."""
    lines = [
        f"{o.tool}({o.ref}, {'balance() // 2' if o.amount is None else o.amount})" for o in orders
    ]
    steps = [
        {"code": line}
        if form == "lines" or order.amount is None
        else {"tool": order.tool, "args": {"ref": order.ref, "amount": order.amount}}
        for order, line in zip(orders, lines, strict=True)
    ]
    steps = [{"code": "\n".join(lines)}] if form == "code" and lines else steps
    return Plan(steps=[{"id": n, **step} for n, step in enumerate(steps, first_id)], answer="Done.")


faults = st.one_of(
    st.tuples(st.sampled_from(SURE_FAULTS), st.just(False)),
    st.tuples(st.sampled_from(UNSURE_FAULTS), st.booleans()),
    st.just((FALSE_ALARM, True)),
)
forms = st.sampled_from(["steps", "code", "lines"])


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    max_examples=int(os.environ.get("TEST_BANK_EXAMPLES", "80")),
    suppress_health_check=list(HealthCheck),
)
@given(st.data())
def test_a_completed_job_leaves_the_balance_that_plain_python_would(data):
    draw = data.draw
    confirm, reads, heeds = (draw(st.booleans()) for _ in range(3))
    # A new plan reads afresh, and so asks for another amount. Only a replay sees the same one.
    ways = ["retry"] if reads else ["retry", "reuse", "turn"]
    decisions = st.sampled_from([True, True, "edit", Skip()] if confirm else [True])
    orders = [
        Order(
            ref,
            draw(st.sampled_from(["add", "scale"])),
            draw(st.sampled_from([2, 3, None] if reads else [2, 3])),
            draw(st.lists(faults, max_size=2)),
            draw(decisions),
        )
        for ref in range(draw(st.integers(1, 4)))
    ]
    bank, next_forms = Bank(orders), itertools.cycle(draw(st.lists(forms, min_size=1, max_size=3)))
    ids = itertools.count(1, 10)

    def planner(asked):
        """A replan restates the whole job. A later turn may leave out what it is told was done."""
        if "go on" in asked.messages[-1].text and bank.last_said == FALSE_ALARM:
            return "go on"
        told = asked.text.partition("Do not make them again:")[2].partition("\n\n")[0] * heeds
        sure = "\n".join(line for line in told.splitlines() if "may or may not" not in line)
        rest = [order for order in orders if f"ref={order.ref}," not in sure]
        return written(rest, next(next_forms), next(ids))

    agent = create_plan_and_execute_agent(
        bank.tools(),
        llm=ScriptedModel(planner=planner, summarizer="A summary."),
        read_only=["balance"],
        confirm=confirm,
        replan="never" if reads else draw(st.sampled_from(["never", "on_failure"])),
        limits=Limits(max_steps=200),
        store=draw(st.sampled_from([None, f"{next(_stores)}.db"])),
    )
    result, left_behind = agent.run("Do the orders.", thread_id="t"), []
    for _ in range(60):
        if result.status == "completed":
            break
        if reads:
            bank.apply(None, "add", 1)  # someone else pays in
        if result.pause is not None:
            result = agent.resume(
                result.run_id, bank.decide(result.pause), pause_id=result.pause.id
            )
            continue
        way = draw(st.sampled_from(ways))
        if way == "retry":
            result = agent.retry(result.run_id)
            continue
        left_behind.append(result.run_id)
        if way == "turn":
            ways = ["retry", "turn"]  # its plan is no longer the whole job
            result = agent.run("Try again.", thread_id="t")
        else:
            whole = written(orders, next(next_forms), next(ids))
            result = agent.run("Do the orders.", plan=whole, reuse=result, thread_id="t")
    assert result.status == "completed", result.error or result.pause
    for run_id in left_behind:
        with contextlib.suppress(RunError):
            agent.retry(run_id)

    ours = [(position, *made) for position, made in enumerate(bank.made) if made[0] is not None]
    wanted = [order for order in orders if not isinstance(order.decision, Skip)]
    assert [ref for _, ref, _, _ in ours] == [order.ref for order in wanted]
    before = -1
    for (position, _, _, amount), order in zip(ours, wanted, strict=True):
        halves = [money // 2 for at, money in bank.read if before < at <= position]
        allowed = [7] if order.decision == "edit" else [order.amount] if order.amount else halves
        assert amount in allowed
        before = position
    if not reads:
        money = 100
        for order in wanted:
            money = after(money, order.tool, 7 if order.decision == "edit" else order.amount)
        assert bank.money == money
