"""Invoking a LangChain tool so that its real value, artifact and errors all come through."""

import functools
import inspect
import uuid
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.types import Command

from plan_and_execute._core.result import RunResult
from plan_and_execute._core.text import to_text
from plan_and_execute._engine.jobs import Failure
from plan_and_execute._runtime.failures import FailureError, safe_message
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.toolbox import RegisteredTool


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A tool's real value, the text that readers get, and its own message if it made one."""

    value: Any
    text: str
    message: ToolMessage | Command[Any] | None = None


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:16]}"


async def invoke_tool(
    mode: Mode,
    entry: RegisteredTool,
    args: dict[str, Any],
    call_id: str | None,
    config: RunnableConfig | None,
) -> ToolResult:
    """Plain arguments keep the real value. Only a tool call gives artifacts and handled errors."""
    tool, raw = entry.tool, list[Any]()
    if "config" in args and isinstance(tool, StructuredTool):
        # Its `_run` would take an argument of that name for LangChain's own.
        tool = _running(tool, tool.func, tool.coroutine)
    has_artifact = tool.response_format == "content_and_artifact"
    given: Any = args
    if has_artifact or entry.injected or tool.handle_tool_error or tool.handle_validation_error:
        given = {
            "type": "tool_call",
            "name": tool.name,
            "args": args,
            "id": call_id or new_call_id(),
        }
        tool = tool if has_artifact else _spying(tool, raw)
    elif entry.spec.single_input:
        [given] = args.values()
    blocking = tool.invoke if entry.runs_blocking else None
    output = await mode.call(blocking, tool.ainvoke if entry.runs_async else None, given, config)
    if isinstance(output, ToolMessage) and output.status == "error":
        raise FailureError(Failure(safe_message(_text_of(output), tool)))
    return _read(await _finished(mode, raw[-1] if raw else output))


async def _finished(mode: Mode, value: Any) -> Any:
    """A coroutine or a generator has not done its work yet."""
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        is_async = inspect.isasyncgen(value)
        return await mode.call(None if is_async else _listed, _alisted if is_async else None, value)
    return await mode.settle(value)


def _listed(items: Iterator[Any]) -> list[Any]:
    return list(items)


async def _alisted(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def _read(value: Any) -> ToolResult:
    match value:
        case Command(update=update):
            messages = update.get("messages", ()) if isinstance(update, dict) else ()
            text = "\n".join(each.text for each in messages if isinstance(each, ToolMessage))
            return ToolResult(text, text, value)
        case ToolMessage(artifact=artifact):
            text = _text_of(value)
            return ToolResult(text if artifact is None else artifact, text, value)
        case RunResult(status="completed"):
            return ToolResult(value, value.final_answer)
        case RunResult():
            raise FailureError(Failure(value.error or f"Run {value.run_id} is paused."))
        case {"error": Exception() as error}:  # how langchain-tavily reports a failure
            raise error
    return ToolResult(value, to_text(value))


def _text_of(message: ToolMessage) -> str:
    return str(message.text) or to_text(message.content)


def _spying(tool: BaseTool, raw: list[Any]) -> BaseTool:
    """A copy that notes the tool's return value before LangChain flattens it into text."""

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        raw.append(tool._run(*args, **kwargs))
        return raw[-1]

    @functools.wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        raw.append(await tool._arun(*args, **kwargs))
        return raw[-1]

    return _running(tool, run, arun)


def _running(tool: BaseTool, run: Any, arun: Any) -> BaseTool:
    copy = tool.model_copy()
    vars(copy).update(_run=run or arun, _arun=arun or run)
    return copy
