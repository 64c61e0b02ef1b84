"""Plan-and-execute agents for LangChain.

Names load on first use, so that the command's `--help` does not wait for LangChain.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plan_and_execute._agent.agent import PlanAndExecuteAgent, create_plan_and_execute_agent
    from plan_and_execute._agent.executor import Executor
    from plan_and_execute._agent.summarizer import Summarizer
    from plan_and_execute._plan.errors import (
        ConfigurationError,
        PlanAndExecuteError,
        PlanError,
        RunError,
    )
    from plan_and_execute._plan.limits import Limits
    from plan_and_execute._plan.plan import Plan
    from plan_and_execute._plan.result import RunResult
    from plan_and_execute._plan.result_parts import Done, Pause, Skip
    from plan_and_execute._plan.step import Step
    from plan_and_execute._planner.plan_reply import parse_plan
    from plan_and_execute._planner.planner import Planner, ProgramPlanner
    from plan_and_execute._runtime.current_run import current_run
    from plan_and_execute.compat import PlanAndExecute as PlanAndExecute
    from plan_and_execute.compat import load_agent_executor as load_agent_executor
    from plan_and_execute.compat import load_chat_planner as load_chat_planner

# The three 0.x names are left out, so that `import *` does not load langchain-classic.
__all__ = [
    "ConfigurationError",
    "Done",
    "Executor",
    "Limits",
    "Pause",
    "Plan",
    "PlanAndExecuteAgent",
    "PlanAndExecuteError",
    "PlanError",
    "Planner",
    "ProgramPlanner",
    "RunError",
    "RunResult",
    "Skip",
    "Step",
    "Summarizer",
    "create_plan_and_execute_agent",
    "current_run",
    "parse_plan",
]

_NAMES_IN = {
    "_agent.agent": ("PlanAndExecuteAgent", "create_plan_and_execute_agent"),
    "_agent.executor": ("Executor",),
    "_planner.planner": ("Planner", "ProgramPlanner"),
    "_agent.summarizer": ("Summarizer",),
    "_plan.errors": ("ConfigurationError", "PlanAndExecuteError", "PlanError", "RunError"),
    "_plan.limits": ("Limits",),
    "_plan.plan": ("Plan",),
    "_plan.result_parts": ("Done", "Pause", "Skip"),
    "_planner.plan_reply": ("parse_plan",),
    "_plan.result": ("RunResult",),
    "_plan.step": ("Step",),
    "_runtime.current_run": ("current_run",),
    "compat": ("PlanAndExecute", "load_agent_executor", "load_chat_planner"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_IN.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _NAMES_IN.values() for name in names)
