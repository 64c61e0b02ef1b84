"""The tool, plans and agents that these tests share."""

from plan_and_execute import Executor, Plan, PlanAndExecuteAgent
from plan_and_execute.compat import PlanAndExecute, load_agent_executor, load_chat_planner
from tests.support.server import Say


def price(item: str) -> int:
    """The price of an item."""
    return 6


def one_step(**fields):
    return Plan(steps=[{"id": 1, "description": "Do it.", **fields}], answer="${1}")


def run_step(model, tools=(), **options):
    """One agent step, whose result is the answer."""
    agent = PlanAndExecuteAgent(None, Executor(model, tools), **options)
    return agent.run("Do the task.", plan=one_step())


ANSWER = Say('{"answer": "Six."}')


def tool_step(name, answer="${1}", **args):
    return Plan(steps=[{"id": 1, "tool": name, "args": args}], answer=answer)


def compat_agent(model, tools=()):
    executor = load_agent_executor(model, tools)
    return PlanAndExecute(planner=load_chat_planner(model), executor=executor)
