"""Running one program in CPython, as one code step, and cut into steps."""

import ast
import time
from dataclasses import dataclass, field

from plan_and_execute import (
    Executor,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    ProgramPlanner,
    Step,
)
from plan_and_execute.testing import ScriptedModel


@dataclass
class World:
    """What a read gives depends on the effects so far, so one out of place is noticed."""

    delay: float = 0
    reads: list = field(default_factory=list)
    effects: list = field(default_factory=list)

    def tools(self):
        def get(n: int) -> int:
            self.reads.append(("get", n, len(self.effects)))
            time.sleep(self.delay)
            if n == 13:
                raise ValueError("unlucky")
            return (n * 7 + len(self.effects)) % 11

        def rows(n: int) -> list[int]:
            self.reads.append(("rows", n, len(self.effects)))
            return [(n + k * 5) % 14 for k in range(n % 4 + 1)]

        def send(n: int) -> int:
            self.effects.append(n)
            if n == 9:
                raise KeyError("bounced")
            return len(self.effects) % 3

        return [get, rows, send]


@dataclass
class Ran:
    value: object
    error: str | None
    world: World


def in_cpython(program):
    world, tree = World(), ast.parse(program)
    names = {tool.__name__: tool for tool in world.tools()}
    last = tree.body.pop()
    try:
        exec(compile(tree, "<program>", "exec"), names)
        value = eval(compile(ast.Expression(last.value), "<program>", "eval"), names)
    except Exception as error:
        return Ran(None, type(error).__name__, world)
    return Ran(value, None, world)


def in_a_plan(program, *, is_cut=False, delay=0):
    world = World(delay)
    model = ScriptedModel(planner=program, summarizer="Summary.")
    executor = Executor(model, world.tools(), read_only=["get", "rows"])
    agent = PlanAndExecuteAgent(ProgramPlanner(model), executor, replan="never")
    result = agent.run("Run it.", plan=None if is_cut else code_plan(program))
    assert result.plan.steps, result.error
    assert result.plan.fallback is None, result.plan.fallback
    return Ran(result.outputs.get(result.plan.steps[-1].id), result.error, world)


def code_plan(code, **fields):
    return Plan(steps=[Step(id=1, code=code, **fields)])


def run_code(code, tools=(), *, model=None, read_only=None, args=None, inputs=None, **limits):
    executor = Executor(model, tools, read_only=read_only)
    agent = PlanAndExecuteAgent(None, executor, limits=Limits(**limits))
    plan = code_plan(code, args=args or {}).model_copy(update={"answer": "ok"})
    return agent.run("Run it.", plan=plan, inputs=inputs)


def value_of(code, *args, **options):
    result = run_code(code, *args, **options)
    assert result.error is None, result.error
    return result.outputs[1]
