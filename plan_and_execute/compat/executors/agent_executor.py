"""`load_agent_executor`, and the loop in which its agent calls tools.

Bad arguments go back to the model. They are found before the call, so that an error raised
inside a tool, even a validation error, still reaches the caller.
"""

import contextlib
import json
from collections.abc import Sequence
from typing import Any, Literal

import pydantic
from langchain_classic.agents.agent import AgentExecutor, ExceptionTool
from langchain_core.agents import AgentAction, AgentStep
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import BaseTool, Tool
from pydantic import v1 as pydantic_v1

from plan_and_execute._plan.values.text import to_text
from plan_and_execute.compat._prompting import Model, StockChain
from plan_and_execute.compat.executors._step_agent import StepAgent
from plan_and_execute.compat.executors.base import ChainExecutor

__all__ = ["HUMAN_MESSAGE_TEMPLATE", "TASK_PREFIX", "ChainExecutor", "load_agent_executor"]

_FEEDBACK = ExceptionTool()
"""Echoes its input. `AgentExecutor` reports unreadable replies through it too."""
_SYSTEM_PROMPT = (
    "You carry out one step of a plan. Do only that step, with a tool if it needs one. "
    "Then give its result in full: later steps and the user see nothing else of your work."
)

# Both are read each time an executor is made, because people assign to them.
HUMAN_MESSAGE_TEMPLATE = (
    "Finished so far:\n{previous_steps}\n\nYour step: {current_step}\n\n{agent_scratchpad}"
)
TASK_PREFIX = "The whole task: {objective}\n\n"


class ToolLoop(AgentExecutor):
    """An `AgentExecutor` that checks each call's tool and arguments before it makes the call."""

    name: str | None = "AgentExecutor"

    def _perform_agent_action(self, *args: Any, **kwargs: Any) -> AgentStep:
        return super()._perform_agent_action(*_checked(*args, **kwargs))

    async def _aperform_agent_action(self, *args: Any, **kwargs: Any) -> AgentStep:
        return await super()._aperform_agent_action(*_checked(*args, **kwargs))


def _checked(
    tools: dict[str, BaseTool], colors: dict[str, str], action: AgentAction, run_manager: Any = None
) -> tuple[dict[str, BaseTool], dict[str, str], AgentAction, Any]:
    tool = tools.get(action.tool)
    if tool is None:
        return tools, colors, action, run_manager
    tool_input = _fitted(tool, action.tool_input)
    if problem := _problem(tool, tool_input):
        feedback = f"{tool.name} was not called. Correct its arguments: {problem}"
        action = action.model_copy(update={"tool": _FEEDBACK.name, "tool_input": feedback})
        return {_FEEDBACK.name: _FEEDBACK}, {_FEEDBACK.name: "red"}, action, run_manager
    return tools, colors, action.model_copy(update={"tool_input": tool_input}), run_manager


def _fitted(tool: BaseTool, given: str | dict[str, Any]) -> str | dict[str, Any]:
    """The input in the shape that the tool takes, with nothing left out."""
    if isinstance(tool, Tool) and tool.args_schema is None:
        if isinstance(given, str):
            return given
        if given.keys() in ({"__arg1"}, {"tool_input"}):
            return to_text(*given.values())
        return given if len(given) == 1 else to_text(given or "")
    if isinstance(given, dict):
        return given
    names = list(tool.args)
    if not names:
        return {}
    takes_text = tool.args[names[0]].get("type", "string") == "string"
    if len(names) > 1 or not takes_text:
        with contextlib.suppress(ValueError, RecursionError):
            decoded = json.loads(given)
            if isinstance(decoded, dict) and decoded.keys() <= set(names):
                return decoded
            if not takes_text:
                return {names[0]: decoded}
    return {names[0]: given} if isinstance(tool.args_schema, dict) else given


def _problem(tool: BaseTool, tool_input: str | dict[str, Any]) -> str | None:
    if tool.handle_validation_error or (isinstance(tool, Tool) and tool.args_schema is None):
        return None
    arguments = tool_input if isinstance(tool_input, dict) else {next(iter(tool.args)): tool_input}
    if isinstance(tool.args_schema, dict):
        missing = [name for name in tool.args_schema.get("required", ()) if name not in arguments]
        return "; ".join(f"{name}: Field required" for name in missing)
    try:
        tool.get_input_schema()(**arguments)
    except (pydantic.ValidationError, pydantic_v1.ValidationError) as error:
        return "; ".join(
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()
        )
    return None


def load_agent_executor(
    llm: Model,
    tools: Sequence[BaseTool],
    verbose: bool = False,
    include_task_in_prompt: bool | None = None,
    *,
    system_prompt: str = _SYSTEM_PROMPT,
    tool_calling: Literal["auto", "native", "text"] = "auto",
    **options: Any,
) -> ChainExecutor:
    """An executor that works on each step with `llm` and `tools`.

    Args:
        llm: Any chat or completion model.
        tools: They are neither changed nor renamed.
        verbose: Print each action and its result.
        include_task_in_prompt: By default a step is shown the `objective` if there is one.
            `True` requires one, and `False` hides it.
        system_prompt: Sent as written; braces in it are not variables.
        tool_calling: `"auto"` changes to `"text"` if the model or its server refuses tools.
            Choose `"text"` for a server that drops them silently.
        **options: Those of `AgentExecutor`, such as `max_iterations`, `max_execution_time`,
            `handle_parsing_errors` and `callbacks`.

    Raises:
        TypeError: An option is unknown.
    """
    known = ToolLoop.model_fields.keys() - {"agent", "tools"}
    if unknown := options.keys() - known:
        raise TypeError(
            f"load_agent_executor() has no option {', '.join(sorted(unknown))}. "
            f"It has: {', '.join(sorted({*known, 'system_prompt', 'tool_calling'}))}."
        )
    system = system_prompt.replace("{", "{{").replace("}", "}}")
    human = (TASK_PREFIX if include_task_in_prompt else "") + HUMAN_MESSAGE_TEMPLATE
    prompt = ChatPromptTemplate([("system", system), ("human", human)])
    agent = StepAgent(
        llm_chain=StockChain(llm=llm, prompt=prompt),
        tools=list(tools),
        tool_calling=tool_calling,
        task_prefix=TASK_PREFIX if include_task_in_prompt is None else "",
    )
    return ChainExecutor(chain=ToolLoop(agent=agent, tools=tools, verbose=verbose, **options))
