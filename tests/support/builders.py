"""Short ways to write plans, tools and agents in tests."""

import threading

from langchain_core.tools import StructuredTool

from plan_and_execute import Executor, Plan, PlanAndExecuteAgent, Planner, Step
from plan_and_execute.testing import ScriptedModel

PATIENCE = 20
"""Seconds that a test waits for something which should happen at once."""


def call(tool, /, *, id=None, depends_on=None, for_each=None, **args):
    """A tool step, as a model would write it."""
    step = {"id": id, "tool": tool, "args": args, "depends_on": depends_on, "for_each": for_each}
    return {key: value for key, value in step.items() if value is not None}


def think(description, **fields):
    """An agent step."""
    return {"description": description, **fields}


def plan(*steps, answer=None):
    return Plan(steps=[Step(**{"id": n, **step}) for n, step in enumerate(steps, 1)], answer=answer)


def agent_with(tools=(), model=None, *, read_only=None, middleware=(), **options):
    model = model or ScriptedModel(summarizer="The summary.")
    executor = Executor(model, tools, read_only=read_only, middleware=middleware)
    return PlanAndExecuteAgent(Planner(model), executor, **options)


class Spy:
    """A tool of one argument, `x`, that notes its calls. `does` is a function or a result."""

    def __init__(self, name, does=None, *, read_only=False):
        self.calls = []

        def run(x=None):
            self.calls.append(x)
            result = does(x) if callable(does) else f"{name}:{x}" if does is None else does
            if isinstance(result, BaseException):
                raise result
            return result

        metadata = {"read_only": read_only}
        self.tool = StructuredTool.from_function(
            run, name=name, description=name, metadata=metadata
        )


def in_turn(*results):
    """A `Spy`'s results, one a call."""
    remaining = list(results)
    return lambda x: remaining.pop(0)


def meeting(count):
    """A function that returns only once `count` callers are inside it together."""
    barrier = threading.Barrier(count, timeout=PATIENCE)

    def meet(x):
        barrier.wait()
        return x

    return meet


def statuses(result):
    return [step.status for step in result.plan.steps]


def calls_to(model, role):
    return [asked for asked in model.calls if asked.role == role]
