"""An `AgentExecutor` that checks a tool's arguments first.

Bad arguments go back to the model. They are found before the call, so that an error raised
inside a tool, even a validation error, still reaches the caller.
"""

import contextlib
import json
from typing import Any

import pydantic
from langchain_classic.agents.agent import AgentExecutor, ExceptionTool
from langchain_core.agents import AgentAction, AgentStep
from langchain_core.tools import BaseTool, Tool
from pydantic import v1 as pydantic_v1

from plan_and_execute._core.text import to_text

_FEEDBACK = ExceptionTool()
"""Echoes its input. `AgentExecutor` reports unreadable replies through it too."""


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
    if len(names) > 1 or tool.args[names[0]].get("type", "string") != "string":
        with contextlib.suppress(ValueError, RecursionError):
            decoded = json.loads(given)
            if isinstance(decoded, dict) and decoded.keys() <= set(names):
                return decoded
            if tool.args[names[0]].get("type", "string") != "string":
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
