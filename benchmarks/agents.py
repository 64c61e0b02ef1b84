"""The agents that are measured on a real model, and what a task costs each of them."""

import time
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ToolErrorMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from benchmarks.calls_in_text import CallsInText
from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute._models.replies import model_hints


@dataclass(frozen=True)
class Job:
    task: str
    tools: Sequence[BaseTool]
    read_only: Collection[str]
    system_prompt: str | None = None


def ours(plan_format: Any, llm: Any, job: Job, config: RunnableConfig) -> str:
    agent = create_plan_and_execute_agent(
        job.tools,
        llm=llm,
        read_only=job.read_only,
        system_prompt=job.system_prompt,
        plan_format=plan_format,
        confirm=(),  # nobody is there to approve a small model's calls
    )
    result = agent.run(job.task, config=config)
    if result.status != "completed":
        raise RuntimeError(result.error or result.status)
    return result.final_answer


def tool_loop(llm: Any, job: Job, config: RunnableConfig) -> str:
    """A tool's error goes back to the model, as ours does."""
    layers: list[Any] = [ToolErrorMiddleware(lambda error, request: str(error))]
    if model_hints(llm).get("tool_calling") == "text":
        layers.append(CallsInText())
    agent = create_agent(llm, job.tools, system_prompt=job.system_prompt, middleware=layers)
    return str(agent.invoke({"messages": [("user", job.task)]}, config)["messages"][-1].text)


def old_package(llm: Any, job: Job, config: RunnableConfig) -> str:
    with warnings.catch_warnings(action="ignore"):
        from langchain_experimental import plan_and_execute as old

        executor = old.load_agent_executor(llm, list(job.tools), include_task_in_prompt=True)
        chain = old.PlanAndExecute(planner=old.load_chat_planner(llm), executor=executor)
        task = "\n\n".join(filter(None, [job.system_prompt, job.task]))
        return str(chain.invoke({"input": task}, config)["output"])


Solver = Callable[[Any, Job, RunnableConfig], str]
AGENTS: dict[str, Solver] = {
    "programs": partial(ours, "python"),
    "json": partial(ours, "json"),
    "create_agent": tool_loop,
    "old": old_package,
}


class Meter(BaseCallbackHandler):
    """Adds up what tasks cost, and ends a task when its model calls are spent."""

    raise_error = True

    def __init__(self, max_calls: int) -> None:
        self._max_calls, self._calls_left = max_calls, 0
        self.tasks = self.calls = self.tokens = 0
        self.seconds = 0.0

    def attempt(self, solve: Solver, llm: Any, job: Job) -> str | Exception:
        """The answer, or the error with which the agent gave up."""
        self._calls_left, started = self._max_calls, time.perf_counter()
        try:
            return solve(llm, job, {"callbacks": [self]})
        except Exception as error:
            return error
        finally:
            self.tasks += 1
            self.seconds += time.perf_counter() - started

    def means(self) -> list[str]:
        """As `COSTS` names them."""
        calls, tokens, seconds = (n / self.tasks for n in (self.calls, self.tokens, self.seconds))
        return [f"{calls:.1f}", f"{tokens:,.0f}", f"{seconds:.1f}"]

    def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        if not self._calls_left:
            raise RuntimeError(f"No answer within {self._max_calls} model calls.")
        self._calls_left -= 1
        self.calls += 1

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        message = getattr(response.generations[0][0], "message", None)
        self.tokens += (getattr(message, "usage_metadata", None) or {}).get("total_tokens", 0)


COSTS = ["Model calls a task", "Tokens", "Seconds"]
