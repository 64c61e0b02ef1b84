"""Features together, under interrupts: what is made was approved, once, and reads back."""

import asyncio
import itertools
import json
import os
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage

import plan_and_execute
from plan_and_execute import Done, Executor, Plan, PlanAndExecuteAgent, Planner, RunError, Skip
from plan_and_execute._engine.state import RunState
from plan_and_execute._runtime.journal import SharedJobJournal
from plan_and_execute._runtime.modes import AbandonedError
from plan_and_execute._store.store import Lease
from plan_and_execute.testing import ScriptedModel
from tests.gate.builders import Crash, wait_for_abandoned_jobs
from tests.support.builders import Spy, agent_with, call, plan

_names = (f"run-{n}" for n in itertools.count())


class Wrapping(Executor):
    def execute_step(self, step_description, context=""):
        return super().execute_step(step_description, context)


class Shop:
    """Each payment has a name of its own. The price changes whenever a person is asked."""

    def __init__(self, groups, replan_from, features):
        self.features, self.paid, self.approved = features, [], Counter()
        self.prices, self.fee = {"amount": 10}, 0
        self.skipped = set()
        self._groups, self._replan_from = groups, replan_from

    def agent(self, store):
        def price() -> dict:
            return self.prices

        def pay(name: str, amount: int) -> str:
            self.paid.append((name, amount))
            return f"paid {name} card 4111"

        @wrap_tool_call
        def add_fee_and_redact(request, handler):
            asked = request.tool_call
            if asked["name"] != "pay":
                return handler(request)
            args = {**asked["args"], "amount": asked["args"]["amount"] + self.fee}
            reply = handler(request.override(tool_call={**asked, "args": args}))
            return reply.model_copy(update={"content": reply.text.replace("4111", "****")})

        layers = [add_fee_and_redact] * ("middleware" in self.features)
        if "review" in self.features:
            layers.append(HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call"))
        model = ScriptedModel(self._reply, planner=self._plan, summarizer="Summary.")
        kind = Wrapping if "subclass" in self.features else Executor
        tools = [price, pay, Spy("broken", ValueError("no"), read_only=True).tool]
        executor = kind(model, tools, read_only=["price"], middleware=layers)
        confirm = ["pay"] * bool({"confirm", "lists"} & self.features)
        return PlanAndExecuteAgent(Planner(model), executor, confirm=confirm, store=store)

    def _plan(self, asked):
        is_replan = "What has happened" in asked.text
        first = 100 if is_replan else 1
        steps = [call("price")]
        for number, (kind, count, is_free) in enumerate(self._groups):
            if is_replan and number < (self._replan_from or 0):
                continue
            names, amount = [f"{number}.{n}" for n in range(count)], f"${{{first}.amount}}"
            after = {"depends_on": [first] if is_free else None}
            if kind == "agent":
                steps.append(
                    {
                        "description": f'{{"names": {json.dumps(names)}, "amount": {amount}}}',
                        **after,
                    }
                )
            elif kind == "code":
                code = f"for name in {names}:\n    price()\n    pay(name, {amount})"
                steps.append({"code": code, **after})
            elif kind == "items":
                steps.append(call("pay", for_each=names, name="${item}", amount=amount, **after))
            else:
                steps += [call("pay", name=name, amount=amount, **after) for name in names]
        if not is_replan and self._replan_from is not None:
            steps.append(call("broken"))
        return Plan(steps=[{**step, "id": n} for n, step in enumerate(steps, first)], answer="ok")

    def _reply(self, asked):
        """Two calls a reply."""
        step = json.loads(asked.step)
        names = step["names"][len(asked.tool_results) :][:2]
        calls = [
            {"name": "pay", "args": {"name": n, "amount": step["amount"]}, "id": n} for n in names
        ]
        return AIMessage("" if calls else "Paid.", tool_calls=calls)

    def decide(self, pause, changes):
        if pause.tool is None:  # an override was cut off in its own code, which does nothing
            return True
        shown = pause.args["name"], pause.args["amount"]
        if pause.kind == "unknown" and shown in self.paid:
            return Done("paid")
        if "changing" in self.features and changes:
            changes.pop()
            self.prices["amount"] += 100
            self.fee += 1
        if "lists" in self.features and pause.calls:
            return [self._choice(**each.args) for each in pause.calls]
        if "lists" in self.features and "asked for before" in pause.message:
            return Done()
        if "has changed since" in pause.message:  # it is asked about alone, and approved after all
            self.skipped.discard(shown[0])
        self.approved[shown] += 1
        return True

    def _choice(self, name, amount):
        if name in ("0.1", "2.0"):
            self.skipped.add(name)
            return Skip()
        is_edited = name in ("0.2", "1.0")
        amount += 1000 * is_edited
        self.approved[name, amount] += 1
        return {"name": name, "amount": amount} if is_edited else True


@contextmanager
def interrupted_at(position, owner, method, *, is_after, is_fatal):
    """Stop at one call of a method. After a kill, no later call works either."""
    real, calls, lock = getattr(owner, method), itertools.count(), threading.Lock()

    def stopping(*args):
        with lock:
            number = next(calls)
        if number < position or (number > position and not is_fatal):
            return real(*args)
        if is_after and number == position:
            real(*args)
        raise Crash

    with mock.patch.object(owner, method, stopping):
        yield


OTHER_FEATURES = [
    combination
    for size in (1, 2, 3, 0)
    for combination in itertools.combinations(["changing", "subclass", "async"], size)
]
groups = st.tuples(
    st.sampled_from(["steps", "items", "agent", "code"]), st.integers(1, 3), st.booleans()
)
stops = st.tuples(st.integers(0, 24), st.booleans(), st.booleans())


@pytest.mark.parametrize("asking", ["nobody", "confirm", "lists", "review"])
@pytest.mark.parametrize("layers", ["bare", "middleware"])
@pytest.mark.parametrize("place", ["memory", "store"])
@settings(
    derandomize=True,
    deadline=None,
    database=None,
    phases=["generate"],  # shrinking a failure here takes many minutes
    max_examples=int(os.environ.get("TEST_MIXED_EXAMPLES", "6")),
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    groups=st.lists(groups, min_size=1, max_size=3),
    replan_from=st.sampled_from([0, 1, None]),
    others=st.sampled_from(OTHER_FEATURES),
    stops=st.lists(stops, min_size=4, max_size=8),
)
def test_every_effect_was_approved_is_made_once_and_reads_back(
    place, layers, asking, groups, replan_from, others, stops
):
    features = {place, layers, asking, *others}
    shop, run_id = Shop(groups, replan_from, features), next(_names)
    store = "runs.db" if "store" in features else None
    agent, changes, stops = shop.agent(store), [1, 1], list(stops)

    def go(method, *args, **options):
        """The result, or `None` if it was interrupted."""
        position, is_after, is_ctrl_c = stops.pop(0) if stops else (10**9, False, True)
        is_kill = bool(store) and not is_ctrl_c
        where = (Lease, "append") if is_kill else (RunState, "apply")
        position = position % 5 if is_kill else position * 2
        with interrupted_at(position, *where, is_after=is_after, is_fatal=is_kill):
            try:
                if "async" in features:
                    return asyncio.run(getattr(agent, f"a{method}")(*args, **options))
                return getattr(agent, method)(*args, **options)
            except (Crash, RunError) as error:
                assert isinstance(error, Crash) or "was interrupted" in str(error)
                wait_for_abandoned_jobs()
                return None

    result = go("run", "Pay.", run_id=run_id)
    for _ in range(200):
        if result is not None and result.pause is None:
            break
        agent = shop.agent(store) if store else agent
        decision = shop.decide(result.pause, changes) if result else None
        result = go("resume", run_id, decision)

    assert result.status == "completed", result.error
    assert max(Counter(shop.paid).values()) == 1
    assert {name for name, _ in shop.paid} == {
        f"{number}.{n}" for number, (_, count, _) in enumerate(groups) for n in range(count)
    } - shop.skipped
    if asking != "nobody":
        assert Counter(shop.paid) <= shop.approved
    if "changing" not in features:
        assert len({name for name, _ in shop.paid}) == len(shop.paid)
    made = [c for c in result.calls if c.tool == "pay" and c.status == "completed"]
    assert sorted((c.args["name"], c.args["amount"]) for c in made) == sorted(shop.paid)
    read_back = (shop.agent(store) if store else agent).get_run(run_id).to_dict()
    assert read_back == result.to_dict()
    assert "middleware" not in features or "4111" not in str(result.outputs)


def test_a_look_ahead_that_is_given_up_does_not_hide_the_interrupt(monkeypatch):
    has_looked = threading.Event()

    def given_up(journal):
        has_looked.set()
        raise AbandonedError

    def interrupted(_):
        has_looked.wait(10)
        time.sleep(0.2)  # so that the other job's end arrives first
        raise Crash

    monkeypatch.setattr(SharedJobJournal, "later_items", given_up)
    tools = [Spy("pay").tool, Spy("read", interrupted, read_only=True).tool]
    steps = plan(call("read"), call("pay", for_each=[1, 2], x="${item}", depends_on=[]))
    with pytest.raises(Crash):
        agent_with(tools, confirm=["pay"]).run("Pay.", plan=steps)
    assert has_looked.is_set()


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_ctrl_c_in_any_function_of_ours_repeats_and_skips_no_effect(store):
    ours, steps = str(Path(plan_and_execute.__file__).parent), [call("pay", x=x) for x in range(3)]
    for position in itertools.count(0, 3 if store else 1):
        pay, calls, run_id = Spy("pay"), itertools.count(), next(_names)
        agent = agent_with([pay.tool], store=store)

        def trace(frame, event, arg, calls=calls, position=position):
            file = frame.f_code.co_filename
            is_pure = "_plan" in Path(file).parts
            if is_pure or frame.f_code.co_name == "<genexpr>":  # nor while one is collected
                return
            if file.startswith(ours) and next(calls) == position:
                raise KeyboardInterrupt

        result, before = None, sys.gettrace()
        with suppress(KeyboardInterrupt):
            try:
                sys.settrace(trace)
                result = agent.run("Pay.", plan=plan(*steps, answer="ok"), run_id=run_id)
            finally:
                sys.settrace(before)
        if result is not None and next(calls) <= position:
            assert position > 200
            return
        wait_for_abandoned_jobs()
        try:
            result = agent.resume(run_id)
        except RunError as error:
            assert ("no run" in str(error), pay.calls) == (True, []), position
            continue
        while result.pause:
            was_made = result.pause.args["x"] in pay.calls
            result = agent.resume(run_id, Done() if was_made else True)
        assert (result.status, pay.calls) == ("completed", [0, 1, 2]), position
