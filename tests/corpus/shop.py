"""The tools, models and person of the stories in `stories.py`. Only the public API is used.

Nothing here keeps more than a log of calls, so a new agent that is given the log goes on where
another left off. Stored runs name the classes below by this module, so they must stay here.
"""

import enum
import json
import re
import zlib
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

import pandas as pd
import polars as pl
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from pydantic import BaseModel

from plan_and_execute import Done, Plan, Skip, create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel
from plan_and_execute.tools import ask_user
from tests.corpus.cases import describe

READS = ("orders", "price", "page", "sales")
EFFECTS = ("send", "pay", "switch", "file", "export")
_MOST_STOPS = 30


@dataclass
class Turn:
    """One call of `run`."""

    plan: dict | None = None
    """The plan that is passed. Without one, the planner gives the next of the story's replies."""
    follows: str | None = None
    """`"after"` or `"reuse"`: how the turn before is passed."""
    inputs: dict | None = None


@dataclass
class Story:
    """An agent, what it is asked, and what its models reply."""

    replies: list = field(default_factory=list)
    """The planner's, in order: programs as text, and JSON plans as dicts."""
    turns: list[Turn] = field(default_factory=lambda: [Turn()])
    thread: str | None = None
    rounds: dict = field(default_factory=dict)
    """For an agent step or an `ask` with these words: the calls in each of its model's replies."""
    middleware: tuple[str, ...] = ()
    retries: int = 0
    """How often a run that ends in an error is retried."""
    one_by_one: bool = False
    """The person decides the first call of each list alone."""
    options: dict = field(default_factory=dict)
    opens_only: bool = False
    """The release that stored it went on wrongly, so no ending is recorded."""


class Status(enum.Enum):
    OPEN = "open"
    LATE = "late"


class Order(BaseModel):
    id: int
    customer: str
    status: Status
    due: date


@dataclass
class Receipt:
    number: str
    fee: Decimal


def table(name):
    """The table `pandas`, `polars`, `large-pandas` or `large-polars`."""
    rows = range(4_100 if name.startswith("large") else 4)
    columns = {
        "region": [("north", "south")[n % 2] for n in rows],
        "units": [n % 7 for n in rows],
        "share": [n % 4 / 4 for n in rows],
        "is_new": [n % 3 == 0 for n in rows],
        "day": [date(2026, 3, 1 + n % 5) for n in rows],
    }
    return (pd if name.endswith("pandas") else pl).DataFrame(columns)


class Tools:
    """Each public method but `named` is a tool. Words in its argument make it fail.

    With `full` it fails once, with `stuck` twice, and with `bad` always. With `slow` it times out
    once, although it has had its effect.
    """

    def __init__(self, log):
        self._log = log

    def named(self, name):
        method = getattr(self, name)
        metadata = {"read_only": name in READS}
        return StructuredTool.from_function(method, name=name, description=name, metadata=metadata)

    def orders(self) -> list[Order]:
        self._call("orders", "")
        return [
            Order(id=n, customer=name, status=list(Status)[n % 2], due=date(2026, 3, n))
            for n, name in enumerate(["ann", "bo", "cy", "di"], 1)
        ]

    def price(self, x: str) -> int:
        self._call("price", x)
        return zlib.crc32(x.encode()) % 90 + 10

    def page(self, n: int) -> dict:
        self._call("page", str(n))
        return {"names": [f"p{n}a", f"p{n}b"], "next": n + 1 if n < 2 else 0}

    def sales(self, x: str):
        self._call("sales", x)
        return table(x)

    def send(self, x: str) -> str:
        self._call("send", x)
        return f"sent-{x}"

    def pay(self, x: str) -> Receipt:
        self._call("pay", x)
        return Receipt(f"r-{x}", Decimal("0.30"))

    def switch(self, x: str) -> str:
        self._call("switch", x)
        return f"now-{x}"

    def file(self, order: Order) -> str:
        self._call("file", f"{type(order).__name__} {order.id} {order.status.name} {order.due}")
        return f"filed-{order.id}"

    def export(self, rows: Any) -> str:
        self._call("export", _table_name(rows) or f"{len(rows)} rows")
        return "exported"

    def _call(self, tool, x):
        self._log.append([tool, x])
        tries = self._log.count([tool, x])
        if "bad" in x or ("full" in x and tries < 2) or ("stuck" in x and tries < 3):
            raise ValueError(f"No room for {x}.")
        if "slow" in x and tries < 2:
            raise TimeoutError(f"No answer for {x}.")


class Signing(AgentMiddleware):
    """Changes what is sent."""

    def wrap_tool_call(self, request, handler):
        return handler(_with_ending(request, "-signed"))


class Copying(AgentMiddleware):
    """Makes two calls of one."""

    def wrap_tool_call(self, request, handler):
        if request.tool_call["name"] == "send":
            handler(_with_ending(request, "-copy"))
        return handler(request)


def _with_ending(request, ending):
    call = request.tool_call
    if call["name"] != "send":
        return request
    return request.override(tool_call=call | {"args": {"x": call["args"]["x"] + ending}})


MIDDLEWARE = {
    "signing": Signing,
    "copying": Copying,
    "review": lambda: HumanInTheLoopMiddleware({"send": True}),
}


def build(story, store, log):
    """The story's agent. It adds each call of a tool or a model to `log`, as `[who, what]`."""

    def step(asked):
        words = next((words for words in story.rounds if words in asked.step), None)
        rounds = story.rounds.get(words, [])
        done = sum(bool(getattr(message, "tool_calls", None)) for message in asked.messages)
        subject = "".join(sorted(set(re.findall(r"#(\w+)", asked.step))))
        log.append(["model", f"{words or subject} {done}"])
        if done < len(rounds):
            calls = [
                {"name": tool, "args": {"x": x}, "id": f"call-{done}-{n}"}
                for n, (tool, x) in enumerate(rounds[done])
            ]
            return AIMessage("", tool_calls=calls)
        if any("No room" in text for text in asked.tool_results):
            return "FAILED: there was no room"
        return json.dumps({"size": len(subject)}) if "Measure" in asked.step else f"note-{subject}"

    def plan(asked):
        log.append(["planner", str(number := sum(call[0] == "planner" for call in log))])
        return story.replies[number]

    is_python = any(isinstance(reply, str) for reply in story.replies)
    return create_plan_and_execute_agent(
        [*map(Tools(log).named, READS + EFFECTS), ask_user],
        llm=ScriptedModel(step, planner=plan, summarizer="Summed up."),
        middleware=[MIDDLEWARE[name]() for name in story.middleware],
        plan_format="python" if is_python else "json",
        store=store,
        **story.options,
    )


def decide(story, pause, log):
    """The person's decision. It depends on words in the call, and not on the order of pauses."""
    if pause.kind == "plan":
        return True
    if pause.kind == "question":
        return "blue"
    if pause.kind == "unknown":
        x = pause.args.get("x", "")
        if [pause.tool, x] not in log or pause.tool == "switch" or "again" in x:
            return True
        return Done(getattr(Tools([]), pause.tool)(x.replace("slow", "late")))
    decisions = [_decision(call.args.get("x", ""), log) for call in pause.calls]
    return decisions[0] if story.one_by_one or len(decisions) == 1 else decisions


def _decision(x, log):
    if "skip" in x:
        return Skip("Not today.")
    if "edit" in x:
        return {"x": x.replace("edit", "changed")}
    return "refuse" not in x or ["person", "retries"] in log


def start(story, agent, name, number):
    """Run a turn, counted from 1."""
    turn, options = story.turns[number - 1], {}
    if turn.follows:
        options[turn.follows] = agent.get_run(f"{name}-{number - 1}")
    if story.thread:
        options["thread_id"] = story.thread
    plan = Plan(**turn.plan) if turn.plan else None
    run_id = f"{name}-{number}"
    return agent.run(f"Do job {number}.", plan=plan, inputs=turn.inputs, run_id=run_id, **options)


def play(story, agent, result, log, on_stop=lambda result: None):
    """Take a run to its end, and then the story's later turns. Returns how each of them ended.

    `agent` may be a `TemporalClient`. `on_stop` gets each result on the way.
    """
    name, _, first = result.run_id.rpartition("-")
    endings = []
    for number in range(int(first), len(story.turns) + 1):
        result = start(story, agent, name, number) if endings else result
        for _ in range(_MOST_STOPS):
            on_stop(result)
            if pause := result.pause:
                log.append(["pause", _shown(pause)])
                result = agent.resume(result.run_id, decide(story, pause, log), pause_id=pause.id)
            elif result.error and log.count(["person", "retries"]) < story.retries:
                log.append(["person", "retries"])
                result = agent.retry(result.run_id)
            else:
                break
        else:
            raise AssertionError(f"Run {result.run_id} never ends.")
        endings.append(result)
    return endings


def _shown(pause):
    calls = pause.calls if pause.kind == "tool" else [pause] * bool(pause.tool)
    shown = [f"{call.tool}({call.args.get('x', '')})" for call in calls]
    return " ".join([pause.kind, *shown])


def outputs_of(result):
    """As JSON data that names each part's class, and each table that is whole."""
    return {
        str(step_id): _table_name(value) or describe(value, set())
        for step_id, value in result.outputs.items()
    }


def _table_name(value):
    if not isinstance(value, pd.DataFrame | pl.DataFrame):
        return None
    name = "large-" * (len(value) > 100) + ("pandas" if type(value) is pd.DataFrame else "polars")
    if pd.__version__.startswith("2.") and type(value) is pd.DataFrame:
        value = value.astype({"region": object})  # it was recorded with the text type of pandas 3
    return f"the table {name}" if value.equals(table(name)) else "another table"


def ending(case, results, log):
    """What must not change about the rest of a stored case's story.

    Outputs are those of the stored steps alone, since a later release may cut a new program into
    other steps.
    """
    calls, stored = log[len(case["calls"]) :], case["result"]["steps"]
    outputs = outputs_of(results[0])
    return {
        "runs": [[result.status, result.final_answer] for result in results],
        "outputs": {str(step["id"]): outputs.get(str(step["id"])) for step in stored},
        "effects": [call for call in calls if call[0] in EFFECTS],
        "pauses": [what for who, what in calls if who == "pause"],
    }


def repeats(case, log):
    """The reads and model calls that were made before the case was stored, and again after it."""
    before, after = log[: len(case["calls"])], log[len(case["calls"]) :]
    return sorted({" ".join(c) for c in after if c in before and c[0] in (*READS, "model")})
