"""Scenarios, and the agents that play them. Only the public API is used.

A scenario is JSON data. Its tools and model keep nothing but a log of calls, so a new agent that
is given the log goes on where another left off. Stored runs name the classes below by this
module, so they must stay here.
"""

import enum
import json
import random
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


def generate(seed):
    """A random scenario. Only the recorder calls this: tests read theirs from the corpus."""
    return _Writer(seed).scenario()


class _Writer:
    def __init__(self, seed):
        self._seed, self._random = seed, random.Random(seed)
        self._executor = self._pick(stock=14, wrapping=2, twice=2, duck=1.5)
        self._replan = self._pick(on_failure=8, always=1.3, never=1)
        self._inputs = {"city": f"city{seed}", "stops": ["n-a", "n-b"]} if self._odds(0.3) else None
        self._scripts, self._sent, self._used = {}, [], {"pay"}

    def scenario(self):
        plans = [self._plan(number) for number in range(self._random.choice([2, 3, 3]))]
        is_given, is_duck = self._odds(0.2), self._executor == "duck"
        needs_model = any("tool" not in step for step in plans[0]["steps"])
        has_model = not is_given or needs_model or self._odds(0.4)
        guard = None if is_duck else self._pick(none=3, confirm=4, batched=1.5, per_call=1.5)
        fields = {
            "task": f"Do task {self._seed}.",
            "plans": plans,
            "scripts": self._scripts,
            "tools": sorted(self._used),
            "executor": self._executor,
            "replan": self._replan,
            "inputs": self._inputs,
            "limits": self._limits(),
            "given": is_given,
            "history": self._odds(0.2),
            "approve": self._odds(0.25),
            "confirm": ["pay"] if guard == "confirm" else None,
            "review": guard if guard in ("batched", "per_call") else None,
            "pass_through": not is_duck and self._odds(0.15),
            "on_pause": self._odds(0.06),
            "keeps_plan": self._replan == "always" and self._odds(0.5),
            "structured": has_model and self._odds(0.12),
            "cache": has_model and self._odds(0.15) and self._pick(cold=2, warm=1),
            "stumbles": [role for role in ("planner", "summarizer") if self._odds(0.06)],
        }
        return {name: value for name, value in fields.items() if value} | {"has_model": has_model}

    def _odds(self, chance):
        return self._random.random() < chance

    def _pick(self, **weights):
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _limits(self):
        choices = {
            "none": {},
            # Parallel steps would race for the last call.
            "calls": {"max_model_calls": self._random.randint(1, 4), "max_concurrency": 1},
            "replans": {"max_replans": self._random.randint(0, 1)},
            "items": {"max_items": 2},
            "room": {"max_concurrency": 2, "retries": 1},
        }
        return choices[self._pick(none=8, calls=1.3, replans=1.5, items=1.5, room=1)]

    def _plan(self, number):
        self._steps, self._first = [], number * IDS_PER_PLAN + 1
        self._values, self._lists = [], []
        if self._inputs:
            self._values, self._lists = ["${inputs.city}"], ["${inputs.stops}"]
        if self._executor != "duck":
            for x in self._random.sample(self._sent, min(len(self._sent), 2)):
                self._repeat(x)
        length = len(self._steps) + self._random.randint(1 if number else 2, 2 if number else 4)
        while len(self._steps) < length:
            self._add_something(is_first_plan=number == 0)
        last = self._steps[-1]["id"]
        if number == 0 and self._replan != "never" and self._odds(0.15):
            self._add(replan=True)
        answer = self._pick(none=5, whole=4, bad=0.4)
        templates = {"whole": f"Last: ${{{last}}}", "bad": f"Last: ${{{last}.missing}}"}
        return {"steps": self._steps, "answer": templates.get(answer)}

    def _add_something(self, is_first_plan):
        kind = self._pick(
            read=4, effect=5, items=3, agent=5, question=1.6, state=0.8, flaky=0.7,
            failure=2.4 if is_first_plan else 1, due=0.7 * is_first_plan,
        )  # fmt: skip
        if self._executor == "duck" or kind == "agent":
            self._think()
        elif kind == "read":
            tool = self._pick(look=4, weigh=1)
            made = self._call(tool, self._text(), **self._waits())
            self._values.append(f"${{{made}.{'name' if tool == 'look' else 'label'}}}")
            if tool == "look":
                self._lists.append(f"${{{made}.{self._pick(tags=9, none=1)}}}")
        elif kind == "effect":
            tool, x = self._pick(send=1, pay=1), self._text()
            self._values.append(f"${{{self._call(tool, x, **self._waits())}}}")
            self._sent += [x] if tool == "send" and "$" not in x else []
        elif kind == "items":
            tool = self._pick(look=2, send=2, pay=3, picky=1, flaky=0.3)
            self._call(tool, f"{self._name()}-${{item}}", for_each=self._list(), **self._waits())
        elif kind == "question":
            made = self._call(self._pick(ask_user=1, survey=1), self._name(), **self._waits())
            self._values += [f"${{{made}}}"] * (self._steps[-1]["tool"] == "ask_user")
        elif kind == "state":
            key = self._name()
            self._call("take", key, depends_on=[self._call("note", key)])
        elif kind == "flaky":
            self._call("flaky", self._name(), **self._waits())
        elif kind == "due":
            self._sent.append(x := self._name())
            self._call("send", x)
            self._call("jam", x)
            self._call("send", x)
        elif (tool := self._pick(broken=3, jam=2, hang=1.5, down=0.6, path=2)) == "path":
            self._call("send", f"${{{self._call('look', self._name())}.missing}}")
        else:
            self._call(tool, self._name(), **self._waits())

    def _repeat(self, x):
        """A call that an earlier plan may have made."""
        if self._odds(0.65):
            self._call("send", x)
        else:
            self._scripts[self._name()] = {"turns": [[["send", x]]]}
            self._add(description=f"Handle {self._name()}")

    def _think(self):
        name, fields = self._name(), self._waits()
        turns = [
            [
                self._agent_call(f"{name}t{turn}c{n}")
                for n in range(self._random.choice([1, 1, 2, 3]))
            ]
            for turn in range(
                0 if self._executor == "duck" else self._random.choice([0, 1, 2, 2, 3])
            )
        ]
        script = {"turns": turns, "fails": self._odds(0.08), "returns": self._odds(0.25)}
        description = f"Handle {name} with {self._text()}"
        if self._odds(0.15):
            script["per_item"], fields["for_each"] = True, self._list()
            description += " and ${item}"
        else:
            self._sent += [x for turn in turns for tool, x in turn if tool == "send"]
        if script["returns"]:
            fields["returns"] = {"name": "string", "size": "integer"}
        if self._executor != "duck" and self._odds(0.4):
            fields["tools"] = sorted({tool for turn in turns for tool, _ in turn})
        self._scripts[name] = script
        made = self._add(description=description, **fields)
        if script["returns"] and "for_each" not in fields:
            self._values.append(f"size${{{made}.size}}")

    def _agent_call(self, x):
        tool = self._pick(
            look=3, send=4, pay=4, ask_user=0.7, survey=0.5, broken=0.5, flaky=0.2, hang=0.15
        )
        self._used.add(tool)
        return [tool, x]

    def _name(self):
        return f"s{self._seed}n{self._first + len(self._steps)}"

    def _text(self):
        is_literal = not self._values or self._odds(0.5)
        return self._name() + ("" if is_literal else f"-{self._random.choice(self._values)}")

    def _list(self):
        if self._lists and self._odds(0.8):
            return self._random.choice(self._lists)
        return ["i-a", "i-b", "i-c"][: self._random.randint(2, 3)]

    def _waits(self):
        earlier = [step["id"] for step in self._steps]
        some = self._random.sample(earlier, min(len(earlier), self._random.randint(0, 1)))
        return {"depends_on": some} if self._odds(0.4) else {}

    def _call(self, tool, x, **fields):
        self._used.add(tool)
        return self._add(tool=tool, args=_args(tool, x), **fields)

    def _add(self, **fields):
        self._steps.append({"id": self._first + len(self._steps), **fields})
        return self._steps[-1]["id"]
