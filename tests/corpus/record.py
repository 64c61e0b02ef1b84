"""How the corpus was recorded. It works only at commit 4818a7d, and no test imports it.

    TEST_TEMPORAL_ADDRESS=HOST:PORT python -m tests.corpus.record journals objects histories

The data stands for what users have stored, so it is never regenerated. A case that fails is a run
that an upgrade would break.
"""

import asyncio
import base64
import contextlib
import itertools
import json
import logging
import lzma
import multiprocessing
import os
import random
import socket
import sqlite3
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

from langchain_core.exceptions import ModelAuthenticationError
from plan_and_execute.storage.journal import Journal
from plan_and_execute.storage.runs import replay
from temporalio.client import Client

import plan_and_execute
from plan_and_execute import Done, Plan
from plan_and_execute.temporal import TemporalWorker
from tests.corpus.cases import DATA, describe, ending, finish, reader, restore
from tests.corpus.scenarios import arguments, build, decide, generate, judge, specimens
from tests.temporal.driving import TemporalDrive
from tests.temporal.histories import anonymous, history_of

ROOT = Path(__file__).parents[2]
RUNS, TASKS, ENTRIES = (f"plan_and_execute_{name}" for name in ("runs", "tasks", "entries"))
JOURNALS = {
    "ended": 90,
    "ended-after-stop": 15,
    "ended-after-kill": 45,
    "paused-plan": 16,
    "paused-tool": 34,
    "paused-question": 16,
    "paused-unknown": 16,
    "stopped": 16,
    "killed": 36,
    "killed-after-decision": 16,
    "killed-twice": 10,
}
_scratch = tempfile.TemporaryDirectory()
_numbers = itertools.count(1)


def new_path():
    return os.path.join(_scratch.name, f"{next(_numbers)}.db")


def save(name, cases):
    text = "".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases)
    check_anonymous(text)
    packed = lzma.compress(text.encode(), preset=9 | lzma.PRESET_EXTREME)
    (DATA / f"{name}.jsonl.xz").write_bytes(packed)


def check_anonymous(text):
    for mark in (socket.gethostname(), str(ROOT), sys.prefix, _scratch.name, "127.0.0.1"):
        assert mark not in text, mark


def save_schema():
    agent = reader(path := new_path())
    agent.delete_run(agent.run("Make the tables.", plan=Plan(answer="Made.")).run_id)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        lines = ["-- An empty version-1 store.", "PRAGMA journal_mode = WAL;"]
        (DATA / "schema.sql").write_text("\n".join([*lines, *connection.iterdump(), ""]))


def verdict(dice):
    return dice.choice(["yes"] * 4 + ["edit", "edit", "feedback", "feedback", "no"])


def any_decision(pause, dice):
    return judge(pause, verdict(dice)) if pause.kind == "plan" else decide(pause)


class Life:
    """One run in a store, which can be stopped, killed and photographed."""

    current = None

    def __init__(self, name, scenario):
        self.name, self.scenario, self.dice = name, scenario, random.Random(name + scenario["task"])
        self.store, self.log, self.marks = new_path(), [], {0: 0}
        Life.current = self

    def start(self, events=None):
        """Run it, or leave after so many events."""
        task, options = self.scenario["task"], arguments(self.scenario)
        agent = build(self.scenario, self.store, self.log)
        if self.scenario.get("cache") == "warm":
            agent.plan(task, inputs=options["inputs"], history=options["history"])
        if events is None:
            agent.run(task, run_id=self.name, **options)
            return
        with contextlib.closing(agent.events(task, run_id=self.name, **options)) as stream:
            list(itertools.islice(stream, events))
        time.sleep(0.1)  # for the calls that were under way

    def go_on(self):
        """To the end. Returns the run as it stood at each pause."""
        agent, pauses = build(self.scenario, self.store, self.log), []
        result = agent.get_run(self.name)
        if self.rows()[RUNS][0][2] == "interrupted":
            result = agent.resume(self.name)
        while result.pause:
            pauses.append(self.case())
            result = agent.resume(self.name, any_decision(result.pause, self.dice))
        return pauses

    def kill(self, where):
        """Cut the journal after an entry that `where` allows. False if there is none."""
        rows, entries = self.rows(), self.entries()
        lengths = [n for n in range(1, len(entries)) if where(entries[:n])]
        if not lengths:
            return False
        length = self.dice.choice(lengths)
        rows[ENTRIES] = rows[ENTRIES][:length]
        rows[RUNS][0][2], rows[RUNS][0][5] = "interrupted", length
        # The calls that the last entry starts were made, or were not.
        del self.log[self.marks[length - self.dice.randint(0, 1)] :]
        self.store = restore(new_path(), {"rows": rows})
        return True

    def rows(self):
        with contextlib.closing(sqlite3.connect(self.store)) as connection:
            query = "SELECT * FROM {} ORDER BY 1, 2"
            return {
                table: [list(row) for row in connection.execute(query.format(table))]
                for table in (RUNS, TASKS, ENTRIES)
            }

    def entries(self):
        return [json.loads(row[3]) for row in self.rows()[ENTRIES]]

    def case(self):
        rows = self.rows()
        return {
            "name": self.name,
            "state": rows[RUNS][0][2],
            "scenario": self.scenario,
            "rows": rows,
            "calls": list(self.log),
            "result": reader(self.store).get_run(self.name).to_dict(),
        }


def mark_appends():
    """Note how many calls had been made when each entry was saved."""
    append = Journal.append

    def marking(journal, entries):
        if life := Life.current:
            for position in range(journal._length, journal._length + len(entries)):
                life.marks[position] = len(life.log)
        append(journal, entries)

    Journal.append = marking


def in_an_effect(entries):
    machine = replay(entries)
    units = machine._steps.running.values()
    return any(machine.settings.has_effects(unit.state.step) for unit in units)


def after_a_decision(entries):
    return entries[-1].get("fact", {}).get("record") == "decided"


def live(kind, life):
    """The run in the state that `kind` names, or `None` if it never gets there."""
    life.start(life.dice.randint(2, 14) if "stop" in kind else None)
    if "stop" in kind:
        if (case := life.case())["state"] != "interrupted":
            return None
        if kind == "stopped":
            return case
    pauses = life.go_on()
    if kind in ("killed", "killed-after-decision"):
        where = after_a_decision if kind != "killed" else lambda entries: True
        return life.case() if life.kill(where) else None
    if kind in ("ended-after-kill", "paused-unknown", "killed-twice"):
        if not life.kill(in_an_effect if life.dice.random() < 0.8 else lambda entries: True):
            return None
        cut, pauses = len(life.entries()), life.go_on()
        if kind == "killed-twice":
            is_killed = life.kill(lambda entries: any(after_a_decision([e]) for e in entries[cut:]))
            return life.case() if is_killed else None
    if kind.startswith("ended"):
        return life.case()
    pauses = [case for case in pauses if kind == f"paused-{case['result']['pause']['kind']}"]
    return life.dice.choice(pauses) if pauses else None


class Jittery(list):
    """A log that shuffles the order in which parallel calls finish."""

    def append(self, call):
        time.sleep(random.random() * 0.03)
        super().append(call)


def steady_ending(case):
    """How the run ends, or `None` if that depends on timing."""
    Life.current, endings = None, []
    for kind, is_async in itertools.product((list, Jittery), (False, True)):
        store, log = restore(new_path(), case), kind(case["calls"])
        result = finish(case, store, log, is_async=is_async)
        assert reader(store).get_run(case["name"]).to_dict() == result.to_dict(), case["name"]
        endings.append(ending(result, log[len(case["calls"]) :]))
    return endings[0] if all(other == endings[0] for other in endings) else None


def journals():
    cases, seeds = [], itertools.count(1)
    for kind, count in JOURNALS.items():
        wanted = len(cases) + count
        while len(cases) < wanted:
            life = Life(f"{len(cases) + 1:03}-{kind}", generate(next(seeds)))
            if (case := live(kind, life)) is None:
                continue
            case["rows"][TASKS][0][0] = len(cases) + 1  # so that all can share one store
            if kind == "paused-plan":
                case["verdict"] = ["yes", "edit", "feedback", "no"][len(cases) % 4]
            if not kind.startswith("ended"):
                case["ending"] = steady_ending(case)
                if case["ending"] is None:
                    print("Left out, since its ending varies:", life.scenario["task"], kind)
                    continue
            cases.append(case)
    return cases


def given(*calls, **options):
    """A scenario whose plan is these calls, each a tool and its argument, one after another."""
    steps = [
        {"id": n, "tool": tool, "args": {"x": x}, "depends_on": [n - 1] if n > 1 else []}
        for n, (tool, x) in enumerate(calls, 1)
    ]
    tools = sorted({tool for tool, _ in calls})
    return {"task": "Do it.", "plans": [{"steps": steps}], "tools": tools, "given": True} | options


def objects():
    """Each run pauses at `pay`. The step after it shows what a tool sees once it is resumed."""
    pay, options = ("pay", "fee"), {"confirm": ["pay"], "has_model": False}
    each = [("make", name) for name in specimens()]
    scenarios = {
        "each-a-result": given(*each, pay, ("show", "outputs"), **options),
        "inside-a-result": given(("make", "all"), pay, ("show", "outputs"), **options),
        "through-middleware": given(*each, pay, ("show", "outputs"), pass_through=True, **options),
        "inputs": given(("show", "inputs"), pay, ("show", "inputs"), inputs="specimens", **options),
        "state": given(("stash", ""), ("show", "state"), pay, ("show", "state"), **options),
        "decision": given(("send", "a"), pay, ("show", "outputs"), **options),
    }
    cases = []
    for name, scenario in scenarios.items():
        life = Life(name, scenario)
        life.start()
        agent = build(scenario, life.store, life.log)
        if name == "decision":
            life.kill(in_an_effect)
            agent = build(scenario, life.store, life.log)
            agent.resume(name)
            agent.resume(name, Done(specimens()))
        case = life.case()
        result = case.pop("result")
        assert result["pause"] and result["pause"]["tool"] == "pay", (name, result.get("error"))
        case["outputs"] = describe(agent.get_run(name).outputs, set())
        result = finish(case, restore(new_path(), case), list(life.log))
        cases.append(case | {"final_outputs": describe(result.outputs, set())})
    return cases


class Holding(list):
    """A log that holds up the first call of one tool."""

    def __init__(self, tool):
        self.tool, self.reached, self.released = tool, threading.Event(), threading.Event()

    def append(self, call):
        super().append(call)
        if call[0] == self.tool and not self.reached.is_set():
            self.reached.set()
            self.released.wait(60)


class Dying(list):
    def append(self, call):
        if call[0] == "send":
            os._exit(0)


def serve_until_send(scenario, address, where):
    TemporalWorker(build(scenario, None, Dying()), address, **where).run()


class Remote:
    """One run on Temporal."""

    def __init__(self, drive, scenario, log=None):
        self.drive, self.scenario, self.log = drive, scenario, [] if log is None else log
        self.run_id, self.client = uuid.uuid4().hex[:12], drive.client
        self.dice = random.Random(scenario["task"])

    def serve(self):
        self.drive.serve(build(self.scenario, None, self.log))

    def start(self):
        self.client.start(self.scenario["task"], run_id=self.run_id, **arguments(self.scenario))

    def play(self, until=None, on_event=None):
        """Run it to its end, or to the first pause of a kind."""
        self.serve()
        options = {"run_id": self.run_id, "on_event": on_event, **arguments(self.scenario)}
        result = self.client.run(self.scenario["task"], **options)
        while result.pause and result.pause.kind != until:
            decision = any_decision(result.pause, self.dice)
            result = self.client.resume(self.run_id, decision, on_event=on_event)
        return result

    def hold(self):
        self.serve()
        self.start()
        assert self.log.reached.wait(60)

    def case(self, name):
        time.sleep(0.3)
        history = self._history()
        result = self.client.get_run(self.run_id).to_dict()
        assert history == self._history(), f"{name} is still moving."
        return {"name": name, "scenario": self.scenario, "history": history, "result": result}

    def end(self):
        async def terminate():
            handle = (await Client.connect(self.drive.address)).get_workflow_handle(self.run_id)
            if (await handle.describe()).close_time is None:
                await handle.terminate()

        asyncio.run(terminate())
        if isinstance(self.log, Holding):
            self.log.released.set()

    def _history(self):
        history = anonymous(history_of(self.drive.address, self.run_id).to_json_dict())
        started = history["events"][0]["workflowExecutionStartedEventAttributes"]
        started["taskQueue"] = {"name": "recorded"}
        return without_traces(history)


def without_traces(data):
    if isinstance(data, list):
        return [without_traces(part) for part in data]
    if not isinstance(data, dict):
        return data
    if "metadata" in data and "data" in data:
        check_anonymous(base64.b64decode(data["data"]).decode())
    return {name: without_traces(part) for name, part in data.items() if name != "stackTrace"}


@contextlib.contextmanager
def remote(scenario, log=None):
    with TemporalDrive() as drive:
        run = Remote(drive, scenario, log)
        try:
            yield run
        finally:
            run.end()


def random_histories():
    wishes = [
        *[("ended", {})] * 4,
        *[("watched", {})] * 3,
        ("ended", {"executor": "twice"}),
        ("ended", {"executor": "duck"}),
        ("ended", {"replan": "always"}),
        ("ended", {"structured": True}),
        ("ended", {"cache": "cold"}),
        ("ended", {"approve": True}),
        ("ended", {"approve": True, "confirm": ["pay"]}),
        ("ended", {"review": "batched"}),
        ("ended", {"limits": {"max_model_calls": 2, "max_concurrency": 1}}),
        ("on-pause", {"on_pause": True, "approve": True}),
        ("on-pause", {"on_pause": True, "confirm": ["pay"]}),
        *[("paused-plan", {"approve": True})] * 2,
        *[("paused-tool", {"confirm": ["pay"]})] * 2,
        ("paused-tool", {"review": "batched"}),
        ("paused-tool", {"review": "per_call"}),
        *[("paused-question", {})] * 2,
    ]
    scenarios = map(generate, itertools.count(10_000))
    for kind, wish in wishes:
        until = kind.removeprefix("paused-") if kind.startswith("paused") else None
        for scenario in scenarios:
            if not all(scenario.get(name) == value for name, value in wish.items()):
                continue
            with remote(scenario) as run:
                result = run.play(until, (lambda event: None) if kind == "watched" else None)
                if bool(result.pause) == bool(until):
                    yield run.case(kind)
                    break


def staged_histories():
    plain = given(("look", "a"), ("send", "b"), ("look", "c"))
    for tool, name in (("look", "read"), ("send", "effect")):
        with remote(plain, Holding(tool)) as run:
            run.hold()
            yield run.case(f"{name}-in-flight")
            run.client.cancel(run.run_id)
            yield run.case(f"cancelled-in-{name}")
    for name, decision in (("again", True), ("refused", False), ("done", Done("done-b"))):
        with remote(plain, Holding("send")) as run:
            run.hold()
            run.serve()  # the old worker stops with grace=0
            assert run.client.resume(run.run_id).pause.kind == "unknown"
            if decision is True:
                yield run.case("worker-stopped-paused-unknown")
            run.client.resume(run.run_id, decision)
            yield run.case(f"worker-stopped-{name}")
    with remote(plain, Holding("look")) as run:
        run.hold()
        run.serve()
        assert run.client.resume(run.run_id).status == "completed"
        yield run.case("worker-stopped-in-read")
    with remote(plain) as run:
        where = (plain, run.drive.address, run.drive.where)
        worker = multiprocessing.get_context("spawn").Process(target=serve_until_send, args=where)
        worker.start()
        run.start()
        worker.join()
        run.serve()
        assert run.client.resume(run.run_id).pause.kind == "unknown"
        yield run.case("worker-died-paused-unknown")
    with remote(given(("send", "a"), ("pay", "b"), confirm=["pay"])) as run:
        run.play("tool")
        run.client.cancel(run.run_id)
        yield run.case("cancelled-in-pause")
    stumbles = ["planner", "summarizer"]
    for name, tool in (("retried", "flaky"), ("retried-in-vain", "down")):
        with remote(given(("look", "a"), (tool, "b"), given=False, stumbles=stumbles)) as run:
            run.play()
            yield run.case(name)
    refused = given(("send", "a"), refused_key=True)
    refused["plans"][0]["steps"].append({"id": 2, "description": "Think"})
    with remote(refused) as run:
        with contextlib.suppress(ModelAuthenticationError):
            run.play()
        yield run.case("refused-key")


def histories():
    cases = [*random_histories(), *staged_histories()]
    return [case | {"name": f"{n:02}-{case['name']}"} for n, case in enumerate(cases, 1)]


if __name__ == "__main__":
    assert Path(plan_and_execute.__file__).is_relative_to(ROOT), plan_and_execute.__file__
    logging.getLogger("plan_and_execute").setLevel(logging.ERROR)
    mark_appends()
    save_schema()
    for part in sys.argv[1:]:
        save(part, {"journals": journals, "objects": objects, "histories": histories}[part]())
