"""A drop-in replacement for `langchain_experimental.plan_and_execute`, submodules included."""

from plan_and_execute.compat.agent_executor import PlanAndExecute
from plan_and_execute.compat.executors.agent_executor import load_agent_executor
from plan_and_execute.compat.planners.chat_planner import load_chat_planner

__all__ = ["PlanAndExecute", "load_agent_executor", "load_chat_planner"]
