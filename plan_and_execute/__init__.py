"""Plan-and-execute agents for LangChain.

Names load on first use, so that the command's `--help` does not wait for LangChain.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plan_and_execute.agent import PlanAndExecuteAgent, create_plan_and_execute_agent
    from plan_and_execute.compat import PlanAndExecute as PlanAndExecute
    from plan_and_execute.compat import load_agent_executor as load_agent_executor
    from plan_and_execute.compat import load_chat_planner as load_chat_planner
    from plan_and_execute.errors import ConfigurationError, PlanAndExecuteError, PlanError, RunError
    from plan_and_execute.execution.executor import Executor
    from plan_and_execute.execution.summarizer import Summarizer
    from plan_and_execute.limits import Limits
    from plan_and_execute.plan.models import Plan, Step
    from plan_and_execute.plan.reading.replies import parse_plan
    from plan_and_execute.planning.planner import Planner
    from plan_and_execute.result import Done, Pause, RunResult
    from plan_and_execute.run_context import current_run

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
    "RunError",
    "RunResult",
    "Step",
    "Summarizer",
    "create_plan_and_execute_agent",
    "current_run",
    "parse_plan",
]

_NAMES_IN = {
    "agent": ("PlanAndExecuteAgent", "create_plan_and_execute_agent"),
    "compat": ("PlanAndExecute", "load_agent_executor", "load_chat_planner"),
    "errors": ("ConfigurationError", "PlanAndExecuteError", "PlanError", "RunError"),
    "execution.executor": ("Executor",),
    "execution.summarizer": ("Summarizer",),
    "limits": ("Limits",),
    "plan.models": ("Plan", "Step"),
    "plan.reading.replies": ("parse_plan",),
    "planning.planner": ("Planner",),
    "result": ("Done", "Pause", "RunResult"),
    "run_context": ("current_run",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_IN.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _NAMES_IN.values() for name in names)
