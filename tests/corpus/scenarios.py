"""Scenarios, and the agents that play them. Only the public API is used.

A scenario is JSON data. Its tools and model keep nothing but a log of calls, so a new agent that
is given the log goes on where another left off. Stored runs name the classes below by this
module, so they must stay here.
"""

import enum
import json
import re
import zlib
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.exceptions import ModelAuthenticationError
from langchain_core.messages import AIMessage
from langchain_core.stores import InMemoryStore
from langchain_core.tools import StructuredTool
from langgraph.types import interrupt
from pydantic import BaseModel

from plan_and_execute import (
    Done,
    Executor,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    Planner,
    current_run,
    events,
)
from plan_and_execute.testing import ScriptedModel
from plan_and_execute.tools import ask_user

READS = ("look", "weigh", "flaky", "down", "broken", "picky", "survey", "take", "make", "show")
EFFECTS = ("send", "pay", "jam", "hang", "note", "stash", "duck")
FEEDBACK = "Revise what is sent."
HISTORY = [["user", "My name is Ada."], ["assistant", "Hello, Ada."]]
IDS_PER_PLAN = 10


class Verdict(BaseModel):
    summary: str
    count: int


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Parcel:
    label: str
    colour: Colour
    due: date
    price: Decimal
    sides: tuple


def build(scenario, store, log):
    """The scenario's agent. Each call of a tool is added to `log`, as `[tool, argument]`."""
    script = Script(scenario, log)
    model = ScriptedModel(script.step, planner=script.plan, summarizer=script.summary)
    model = model if scenario.get("has_model", True) else None
    cache = InMemoryStore() if scenario.get("cache") else None
    return PlanAndExecuteAgent(
        Planner(model, cache=cache) if model else None,
        _executor(scenario, model, log),
        store=store,
        limits=Limits(**scenario.get("limits", {})),
        replan=scenario.get("replan", "on_failure"),
        approve=scenario.get("approve", False),
        confirm=scenario.get("confirm"),
        on_pause=decide if scenario.get("on_pause") else None,
        response_format=Verdict if scenario.get("structured") else None,
    )


def arguments(scenario):
    """What `run` is given beside the task."""
    inputs = scenario.get("inputs")
    return {
        "plan": Plan(**scenario["plans"][0]) if scenario.get("given") else None,
        "inputs": specimens() if inputs == "specimens" else inputs,
        "history": [tuple(turn) for turn in HISTORY] if scenario.get("history") else None,
    }


def decide(pause):
    """A decision that depends on what is asked, and not on the order of the pauses."""
    if pause.kind == "plan":
        return True
    roll = _digest([pause.tool, pause.args] if pause.tool else pause.message) % 12
    if pause.kind == "question":
        return False if roll == 0 else f"reply-{roll}"
    if pause.kind == "unknown":
        return False if roll < 3 else Done(f"done-{roll}") if roll < 7 else True
    return False if roll == 0 else {"x": f"{pause.args['x']}-edited"} if roll < 4 else True


def judge(pause, verdict):
    """One of the four decisions on a plan, by name."""
    if verdict == "edit":
        return Plan(**_marked(pause.plan.model_dump(), "edited"))
    return {"yes": True, "no": False, "feedback": FEEDBACK}[verdict]


def _digest(data):
    return zlib.crc32(json.dumps(data, sort_keys=True).encode())


def _marked(plan, mark):
    """The plan, with a mark on all that it sends."""
    steps = [
        step | {"args": {"x": f"{step['args']['x']}-{mark}"}}
        if step.get("tool") in ("send", "pay")
        else step
        for step in plan["steps"]
    ]
    return plan | {"steps": steps}


class Script:
    """The model's replies."""

    def __init__(self, scenario, log):
        self._scenario, self._log = scenario, log

    def plan(self, asked):
        """Each plan has ids of its own, so the first free id tells which plan has run."""
        self._stumble("planner")
        free = re.search(r'an "id", from (\d+)', asked.text)
        ran = (int(free[1]) - 2) // IDS_PER_PLAN if free else -1
        plans = self._scenario["plans"]
        if "Review the rest" in asked.text:
            plan = plans[ran]
            rest = [step for step in plan["steps"] if step["id"] >= int(free[1])]
            return plan if self._scenario.get("keeps_plan") else plan | {"steps": rest}
        if ran + 1 >= len(plans):
            return {"steps": [], "answer": "There is no other way."}
        return _marked(plans[ran + 1], "revised") if FEEDBACK in asked.text else plans[ran + 1]

    def step(self, asked):
        if self._scenario.get("refused_key"):
            raise ModelAuthenticationError("Incorrect API key.")
        name, script = _script_for(self._scenario, asked.step)
        turn = sum(bool(getattr(message, "tool_calls", None)) for message in asked.messages)
        if turn < len(script["turns"]):
            item = f"-{_digest(asked.step) % 1000}" if script.get("per_item") else ""
            calls = [
                {"name": tool, "args": _args(tool, x + item), "id": f"{name}-{turn}-{n}"}
                for n, (tool, x) in enumerate(script["turns"][turn])
            ]
            return AIMessage("", tool_calls=calls)
        seen = ["error" if text.startswith("Error") else text for text in asked.tool_results]
        return _last_words(script, " ".join([f"did-{name}", *seen]) + _greeting(asked))

    def summary(self, asked):
        self._stumble("summarizer")
        found = sorted(set(re.findall(r"\b(?:sent|paid|did|done|reply)-[\w-]+", asked.text)))
        text = " ".join(["Summary:", *found]) + _greeting(asked)
        is_structured = "Verdict" in asked.text
        return {"summary": text, "count": len(found)} if is_structured else text

    def _stumble(self, role):
        if role in self._scenario.get("stumbles", ()) and [role, ""] not in self._log:
            self._log.append([role, ""])
            raise ConnectionError("The model dropped the line.")


def _script_for(scenario, description):
    name = found[1] if (found := re.match(r"Handle (\w+)", description)) else "other"
    return name, scenario.get("scripts", {}).get(name, {"turns": []})


def _last_words(script, text):
    if script.get("fails"):
        return "FAILED: it cannot be done"
    return json.dumps({"name": text[:40], "size": len(text)}) if script.get("returns") else text


def _greeting(asked):
    return " for Ada" if HISTORY[0][1] in asked.text else ""


def _args(tool, x):
    return {"question": f"What of {x}?"} if tool == "ask_user" else {"x": x}


class Tools:
    """Each public method is a tool."""

    def __init__(self, log):
        self._log = log

    def named(self, name):
        if name == "ask_user":
            return ask_user

        def run(x: str):
            self._log.append([name, x])
            return getattr(self, name)(x)

        metadata = {"read_only": name in READS}
        return StructuredTool.from_function(run, name=name, description=name, metadata=metadata)

    def look(self, x):
        return {"name": x, "tags": [f"{x}-a", f"{x}-b", f"{x}-c"], "none": []}

    def weigh(self, x):
        return Parcel(x, Colour.RED, date(2026, 3, 1), Decimal("9.90"), (1, 2.5))

    def flaky(self, x):
        if self._log.count(["flaky", x]) == 1:
            raise ConnectionError("The line dropped.")
        return f"steady-{x}"

    def down(self, x):
        raise ConnectionError("The line is down.")

    def broken(self, x):
        raise ValueError(f"Cannot read {x}.")

    def picky(self, x):
        return self.broken(x) if "-b" in x else f"liked-{x}"

    def survey(self, x):
        return [interrupt(f"Which {x}?"), interrupt({"question": f"Sure of {x}?", "about": x})]

    def send(self, x):
        return f"sent-{x}"

    def pay(self, x):
        return f"paid-{x}"

    def jam(self, x):
        raise ValueError(f"Cannot send {x}.")

    def hang(self, x):
        raise TimeoutError(f"No answer for {x}.")

    def note(self, x):
        current_run().state[x] = {"noted": (x, date(2026, 3, 1))}
        return f"noted-{x}"

    def take(self, x):
        return current_run().state.pop(x, "nothing")

    def make(self, x):
        return specimens() if x == "all" else specimens()[x]

    def stash(self, x):
        current_run().state.update(specimens())
        return "stashed"

    def show(self, x):
        """The run's `inputs`, `state` or `outputs`."""
        return dict(getattr(current_run(), x))


class PassThrough(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return handler(request)


class Wrapping(Executor):
    def execute_step(self, step_description, context=""):
        current_run().state[f"step {current_run().step.id}"] = "seen"
        return super().execute_step(step_description, context)


class Twice(Executor):
    def execute_step(self, step_description, context=""):
        super().execute_step(step_description, context)
        return super().execute_step(step_description, context)


class Duck:
    def __init__(self, scenario, log):
        self._scenario, self._log = scenario, log

    def execute_step(self, step_description, context=""):
        name, script = _script_for(self._scenario, step_description)
        self._log.append(["duck", name])
        return _last_words(script, f"did-{name}")


def _executor(scenario, model, log):
    kind = scenario.get("executor", "stock")
    if kind == "duck":
        return Duck(scenario, log)
    middleware = [PassThrough()] if scenario.get("pass_through") else []
    if mode := scenario.get("review"):
        middleware.append(HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode))
    tools = [Tools(log).named(name) for name in scenario["tools"]]
    executor = {"stock": Executor, "wrapping": Wrapping, "twice": Twice}[kind]
    return executor(model, tools, middleware=middleware)


def specimens():
    """One of each of the library's own classes that a user may store, by class name."""
    steps = [
        {"id": 1, "description": "Think", "returns": {"size": "number"}, "tools": []},
        {"id": 2, "tool": "pay", "args": {"x": "${item}"}, "for_each": ["a"], "depends_on": [1]},
    ]
    plan = Plan(steps=steps, answer="${2}")
    executor = Executor(ScriptedModel({"size": 3}), [Tools([]).named("pay")])
    agent = PlanAndExecuteAgent(None, executor, confirm=["pay"])
    paused = agent.run("Pay.", plan=plan, run_id="inner")
    result = agent.resume("inner", True)
    at = {"run_id": "inner", "at": 1.5}
    values = [
        plan,
        plan.steps[1],
        result.usage,
        result.steps[0],
        paused.pause,
        Done({"receipt": (1, 2)}),
        Limits(max_steps=7, run_timeout=2.5),
        result,
        events.RunStarted(**at, task="Pay.", plan=plan),
        events.StepPlanned(**at, step=plan.steps[0]),
        events.PlanReady(**at, plan=plan),
        events.StepStarted(**at, step_id=1, description="Think"),
        events.StepFinished(**at, step_id=1, status="failed", result="half", error="Broken."),
        events.ToolStarted(**at, step_id=2, item=0, tool="pay", args={"x": "a"}),
        events.ToolFinished(**at, step_id=2, item=0, tool="pay", result="paid-a"),
        events.Retrying(**at, step_id=1, attempt=2, delay=0.25, error="Dropped."),
        events.Replanning(**at, reason="A step failed."),
        events.Paused(**at, pause=paused.pause),
        events.AnswerToken(**at, text="paid"),
        events.RunFinished(**at, result=paused),
        Verdict(summary="Fine.", count=1),
        Tools([]).weigh("box"),
    ]
    return {type(value).__name__: value for value in values}
