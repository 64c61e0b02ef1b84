"""An office that sends letters, and each way in which a step can send several."""

import json

import pytest
from langchain_core.messages import AIMessage

from plan_and_execute import Executor, PlanAndExecuteAgent, Planner
from plan_and_execute.testing import ScriptedModel
from tests.support.builders import call, calls_to, plan

NAMES = ["Ann", "Bo", "Cy", "Di"]
each_way = pytest.mark.parametrize("way", ["items", "code", "code items", "reply", "ask"])


def sending(way, names=NAMES):
    """A step that sends one letter to each name."""
    return {
        "items": call("send", for_each=names, to="${item}"),
        "code": {"code": f"[send(name) for name in {names}]"},
        "code items": {"code": "send(${item})", "for_each": names},
        "reply": {"description": json.dumps(names)},
        "ask": {"code": f"ask({json.dumps(names)!r}, tools=[send])"},
    }[way]


def letters(way, names=NAMES):
    return plan(sending(way, names), answer="All were sent.")


def listed(result):
    return [each.args["to"] for each in result.pause.calls]


class Wrapping(Executor):
    def execute_step(self, step_description, context=""):
        return super().execute_step(step_description, context)


class Office:
    def __init__(self, *, kind=Executor, middleware=(), plans=(), **options):
        self.sent, self.tried, self.errors = [], [], {}
        self.model = ScriptedModel(self._reply, planner=list(plans), summarizer="Summary.")
        self._kind, self._middleware, self._options = kind, middleware, options

    def agent(self, **options):
        def send(to: str, note: str = "") -> str:
            self.tried.append(to)
            if to in self.errors:
                raise self.errors[to]
            self.sent.append(f"{to} {note}".strip())
            return f"sent to {to}"

        def count_sent() -> int:
            return len(self.sent)

        tools = [send, count_sent]
        executor = self._kind(
            self.model, tools, read_only=["count_sent"], middleware=self._middleware
        )
        return PlanAndExecuteAgent(Planner(self.model), executor, **self._options, **options)

    def told(self, role="summarizer"):
        return calls_to(self.model, role)[-1].text

    def _reply(self, asked):
        if any(result.startswith("Error") for result in asked.tool_results):
            return "FAILED: a letter came back."
        if asked.tool_results:
            return " / ".join(asked.tool_results)
        names = enumerate(json.loads(asked.step))
        calls = [{"name": "send", "args": {"to": name}, "id": f"c{n}"} for n, name in names]
        return AIMessage("", tool_calls=calls)
