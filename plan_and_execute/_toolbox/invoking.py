"""Invoking a LangChain tool so that its real value, artifact and errors all come through."""

import asyncio
import inspect
import itertools
import re
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial
from types import GeneratorType
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import tool_call
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool
from langgraph.types import Command

from plan_and_execute._engine.jobs import Failure, ToolResult
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.values.blocks import blocks_text, has_media, is_media, readable
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._runtime.failures import FailureError, safe_message, to_failure
from plan_and_execute._runtime.langchain_internals import (
    capturing_result,
    hiding_arguments,
    running,
)
from plan_and_execute._runtime.modes import AbandonedError, Mode, abandoned
from plan_and_execute._toolbox.adapting import adaptations_of, adapted, hides_error, unadapted
from plan_and_execute._toolbox.classic import protect_stdout, without_label
from plan_and_execute._toolbox.mcp import as_ours, is_mcp_tool
from plan_and_execute._toolbox.toolbox import RegisteredTool

_NO_HAND_OFF = (
    "The tool returned Command(graph=Command.PARENT), but a step cannot hand over to the graph "
    "around its agent. Return a value, and route on the agent's answer."
)
_LAZY: tuple[type, ...] = (
    GeneratorType,
    map,
    filter,
    zip,
    enumerate,
    reversed,
    type(iter([])),
    type(reversed([])),
)
_ENDLESS: tuple[type, ...] = (itertools.count, itertools.cycle, itertools.repeat)
_SCALARS = frozenset({str, int, float, bool, type(None)})


def read_result(value: Any) -> ToolResult:
    """What a tool returned, as a value and a text. Raises if it is an error in disguise."""
    match value:
        case Command():
            return _of_commands([value], value)
        case list() if _is_command_list(value):
            return _of_commands(value, value)
        case ToolMessage(artifact=artifact):
            text = text_of(value)
            return ToolResult(text if artifact is None else artifact, text, message=value)
        case RunResult(status="completed"):
            return ToolResult(value, value.final_answer)
        case RunResult():
            raise FailureError(Failure(value.error or f"Run {value.run_id} is paused."))
        case {"error": Exception() as error}:  # how langchain-tavily reports a failure
            if status := re.match(r"Error (\d{3}):", str(error)):
                error.status = int(status[1])  # type: ignore[attr-defined]
            raise error
    return ToolResult(value, readable(value))


def _is_command_list(value: list[Any]) -> bool:
    """Whether this is the list of commands, and perhaps messages, that a tool may return."""
    are_replies = all(isinstance(each, Command | ToolMessage) for each in value)
    return are_replies and any(isinstance(each, Command) for each in value)


def _of_commands(commands: list[Any], returned: Any) -> ToolResult:
    if any(getattr(each, "graph", None) == Command.PARENT for each in commands):
        raise FailureError(Failure(_NO_HAND_OFF, "final"))
    parts = [message for each in commands for message in messages_in(each)]
    text = "\n".join(each.text for each in parts)
    if any(each.status == "error" for each in parts):  # its update is still to be made
        return ToolResult(None, text, Failure(safe_message(text)), returned)
    artifact = parts[-1].artifact if parts else None
    return ToolResult(text if artifact is None else artifact, text, message=returned)


def messages_in(reply: Command[Any] | ToolMessage) -> list[ToolMessage]:
    if isinstance(reply, ToolMessage):
        return [reply]
    messages = reply.update.get("messages", ()) if isinstance(reply.update, dict) else ()
    return [each for each in messages if isinstance(each, ToolMessage)]


def text_of(message: ToolMessage) -> str:
    if isinstance(message.content, list) and has_media(message.content):
        return blocks_text(message.content)
    return str(message.text) or to_text(message.content)


def content_for(value: Any, text: str) -> Any:
    """What a model is sent for a result: pictures and files as blocks, and all else as text."""
    return value if has_media(value) else [value] if is_media(value) else text


class _HugeInt(int):
    """LangChain prints a call's arguments, and Python refuses to print over 4,300 digits."""

    def __repr__(self) -> str:
        return to_text(self)


def _is_huge(value: Any) -> bool:
    return type(value) is int and value.bit_length() > 14_000


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:16]}"


async def invoke_tool(
    mode: Mode,
    entry: RegisteredTool,
    args: dict[str, Any],
    call_id: str | None,
    config: RunnableConfig | None,
) -> ToolResult:
    """Raises what the tool raises, or `FailureError` if it returns an error."""
    protect_stdout()  # an earlier call may have been the first to import what threatens it
    adaptations = adaptations_of(entry.tool)
    # Plain arguments keep the real value. Only a tool call gives artifacts and handled errors.
    tool, raw = unadapted(entry.tool) if adaptations else entry.tool, list[Any]()
    args = {name: _HugeInt(value) if _is_huge(value) else value for name, value in args.items()}
    if "config" in args and isinstance(tool, StructuredTool):
        # Its `_run` would take an argument of that name for LangChain's own.
        tool = running(tool, tool.func, tool.coroutine)
    has_artifact = tool.response_format == "content_and_artifact"
    given: Any = args
    if has_artifact or entry.needs_call or tool.handle_tool_error or tool.handle_validation_error:
        given = tool_call(name=tool.name, args=args, id=call_id or new_call_id())
        tool = capturing_result(hiding_arguments(tool) if entry.injected else tool, raw)
    elif entry.spec.single_input:
        [given] = args.values()
    blocking = tool.invoke if entry.runs_blocking else None
    output = await mode.call(blocking, tool.ainvoke if entry.runs_async else None, given, config)
    if isinstance(output, ToolMessage) and output.status == "error":
        # The error behind the message may show that the call timed out.
        cause = raw[-1] if raw and isinstance(raw[-1], Exception) else None
        failure = to_failure(cause) if cause else Failure("")
        raise FailureError(replace(failure, message=safe_message(text_of(output), tool))) from cause
    result = read_result(await _finished(mode, raw[-1] if raw and not has_artifact else output))
    result = as_ours(result, tool) if is_mcp_tool(tool) else result
    if result.message is None:
        as_text = entry.spec.returns == "str" or any(each.parse for each in adaptations)
        if (plain := without_label(result.value, tool, as_text=as_text)) is not result.value:
            result = ToolResult(plain, readable(plain))
    if not adaptations or result.failure is not None:
        return result
    parsed = await adapted(result, entry.tool, partial(_applied, mode))
    if parsed is not result and hides_error(result.value, parsed.value, entry.spec, args.values()):
        return replace(parsed, text=result.text, hides_error=True)
    return parsed


async def _applied(mode: Mode, function: Callable[[Any], Any], value: Any) -> Any:
    return await _finished(mode, await mode.call(function, None, value))


async def _finished(mode: Mode, value: Any) -> Any:
    """A coroutine, a generator or a `map` has not done its work yet."""
    if inspect.isasyncgen(value):
        value = await mode.call(None, _alisted, value)
    value = await mode.settle(value)
    return await mode.call(_listed, None, value) if _holds_lazy(value) else value


def _is_lazy(value: Any) -> bool:
    """Not every iterator: a file or a cursor is a thing in itself, for the next tool to use."""
    is_from_itertools = type(value).__module__ == "itertools" and not isinstance(value, _ENDLESS)
    return is_from_itertools or isinstance(value, _LAZY)


def _holds_lazy(value: Any) -> bool:
    seen, waiting = set(), [value]
    while waiting:
        if type(part := waiting.pop()) in (dict, list, tuple) and id(part) not in seen:
            seen.add(id(part))
            items = part.values() if type(part) is dict else part
            waiting += [item for item in items if type(item) not in _SCALARS]
        elif _is_lazy(part):
            return True
    return False


def _listed(value: Any, within: tuple[int, ...] = ()) -> Any:
    """The value with a list in place of each lazy part. Each turn may be an effect."""
    inside = (*within, id(value))
    if _is_lazy(value):
        items = []
        for item in value:
            items.append(_listed(item, inside))
            if (stop := abandoned.get()) is not None and stop.done():
                getattr(value, "close", lambda: None)()
                raise AbandonedError
        return items
    if id(value) in within or not _holds_lazy(value):
        return value
    if type(value) is dict:
        return {key: _listed(item, inside) for key, item in value.items()}
    return type(value)([_listed(item, inside) for item in value])


async def _alisted(lazy: AsyncIterator[Any]) -> list[Any]:
    items = []
    async for item in lazy:
        items.append(item)
        await asyncio.sleep(0)  # or one that never waits could not be cancelled
    return items
