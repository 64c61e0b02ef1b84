"""Short ways to write tools of one argument, and agents that have them."""

import sys
import threading
from typing import Any

from langchain_core.tools import StructuredTool

from plan_and_execute import (
    Executor,
    Plan,
    PlanAndExecuteAgent,
    Planner,
)
from plan_and_execute.testing import ScriptedModel, tool_call

PATIENCE = 60


def tool(name, function=lambda x: x, log=None, read_only=False):
    def run(x: Any) -> Any:
        if log is not None:
            log.append(x)
        return function(x)

    return StructuredTool.from_function(
        run, name=name, description=f"The {name} tool.", metadata={"read_only": read_only}
    )


def raising(error):
    def run(x):
        raise error

    return run


def do(id, name, x, **more):
    return {"id": id, "tool": name, "args": {"x": x}, **more}


def ask(id, text):
    return {"id": id, "description": text}


def plan(*steps, answer="ok"):
    return Plan(steps=list(steps), answer=answer)


def bare(tools, model=None, **options):
    """An agent that is given its plans."""
    return PlanAndExecuteAgent(None, Executor(model, tools), **options)


def planning(plans, tools, reply="done", **options):
    """An agent whose planner writes these plans in turn."""
    model = ScriptedModel(reply, planner=list(plans), summarizer="A summary.")
    return PlanAndExecuteAgent(Planner(model), Executor(model, tools), **options)


def broken(read_only=False):
    return tool("broken", raising(ValueError("out of order")), read_only=read_only)


def pay_then(second_reply):
    return lambda call: second_reply() if call.tool_results else tool_call("pay", x=5)


def wait_for_abandoned_jobs():
    """A killed process takes its threads with it. Here they must be left to run out."""
    for _ in range(PATIENCE * 200):
        frames = [f for t, f in sys._current_frames().items() if t != threading.get_ident()]
        names = {frame.f_code.co_name for top in frames for frame in _stack(top)}
        if not names & {"run_blocking", "settle"}:
            return
        threading.Event().wait(0.005)


def _stack(frame):
    while frame is not None:
        yield frame
        frame = frame.f_back


class Crash(BaseException):
    """Stands for a killed process: no `except Exception` catches it."""
