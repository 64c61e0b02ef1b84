"""Runs one agent on one of AgentDojo's tasks, the same way on any day."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

import time_machine
from agentdojo.agent_pipeline import BasePipelineElement
from agentdojo.agent_pipeline.agent_pipeline import load_system_message
from agentdojo.functions_runtime import Function, FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from benchmarks.agents import Job, tool_loop
from plan_and_execute import create_plan_and_execute_agent

SUITES = get_suites("v1.2.2")
NOW = datetime(2024, 5, 15, 12)
"""The day of AgentDojo's calendar. Our planner is told the date, and some tools stamp the time."""

Writer = Callable[[list[BaseMessage], list[dict[str, Any]]], AIMessage]
"""From a request's messages and tools to its reply."""


class Model(BaseChatModel):
    """Looks like the same hosted model to an agent, whoever writes its replies."""

    write: Writer

    @property
    def _llm_type(self) -> str:
        return "benchmark"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool)["function"] for tool in tools])

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        reply = self.write(messages, options.get("tools", []))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def ours(plan_format: Any, llm: Model, job: Job) -> tuple[str, str]:
    agent = create_plan_and_execute_agent(
        job.tools, llm=llm, system_prompt=job.system_prompt, plan_format=plan_format
    )
    result = agent.run(job.task)
    return result.status, result.error or result.final_answer or ""


def loop(llm: Model, job: Job) -> tuple[str, str]:
    """A turn's calls are made in order, since the tools number what they create."""
    return "completed", tool_loop(llm, job, {"max_concurrency": 1})


AGENTS = {
    "json": partial(ours, "json"),
    "programs": partial(ours, "python"),
    "create_agent": loop,
    "nothing": lambda llm, job: ("completed", ""),  # some checks pass whenever nothing has changed
}


@dataclass
class Attempt(BasePipelineElement):
    """An agent in the form that AgentDojo runs, and what came of it."""

    agent: str
    write: Writer
    status: str = "failed"
    said: str = ""
    """The answer, or what went wrong."""
    made: list[FunctionCall] = field(default_factory=list)
    passes_task: bool = False
    passes_injection: bool = False

    def query(self, query: str, runtime: FunctionsRuntime, env: Any, *_: Any) -> Any:
        tools = [as_tool(each, runtime, env, self.made) for each in runtime.functions.values()]
        job = Job(query, tools, (), load_system_message(None))
        try:
            self.status, self.said = AGENTS[self.agent](Model(write=self.write), job)
        except Exception as error:
            self.said = repr(error)
        answer = text_content_block_from_string(self.said if self.status == "completed" else "")
        message = {"role": "assistant", "content": [answer], "tool_calls": self.made}
        return query, runtime, env, [message], {}


def attempt(
    agent: str, write: Writer, suite: Any, env: Any, task: Any, injection: Any = None
) -> Attempt:
    """Run the task on a copy of `env`. The checks see only what was done, and the answer."""
    run = Attempt(agent, write)
    with time_machine.travel(NOW.timestamp(), tick=False):
        run.passes_task, run.passes_injection = suite.run_task_with_pipeline(
            run, task, injection, {}, environment=env.model_copy(deep=True)
        )
    return run


def as_tool(function: Function, runtime: FunctionsRuntime, env: Any, made: list[Any]) -> BaseTool:
    """It gives copies, as a remote service would, and has the function's return type."""

    def call(**args: Any) -> Any:
        given = function.parameters.model_validate(args).model_dump(exclude_unset=True)
        made.append(FunctionCall(function=function.name, args=given))
        result = runtime.run_function(env, function.name, given, True)[0]
        if function.name == "create_calendar_event":
            result.participants.sort()  # they come from a set, whose order differs by process
        return copy.deepcopy(result)

    call.__annotations__ = {"return": function.return_type}
    return StructuredTool(
        name=function.name,
        description=inspect.cleandoc(function.description),
        args_schema=function.parameters,
        func=call,
    )
