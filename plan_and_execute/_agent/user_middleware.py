"""What the user's middleware means for how a step is run and read."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from plan_and_execute._engine.jobs import Failure, ToolResult
from plan_and_execute._runtime.failures import safe_message
from plan_and_execute._runtime.langchain_internals import without_edit_notice
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.tool_results import content_for, messages_in, read_result, text_of

Layers: TypeAlias = Sequence[AgentMiddleware[Any, Any]]
ToolReply: TypeAlias = ToolMessage | Command[Any] | list[Any]

_WRAPPING_HOOKS = ("wrap_model_call", "wrap_tool_call")
_HOOKS = (*_WRAPPING_HOOKS, "before_agent", "before_model", "after_model", "after_agent")


def runs_in(mode: Mode, layers: Layers) -> bool:
    """Middleware that wrote only one twin of a hook decides which way the graph runs."""
    ours, other = ("", "a") if mode is Mode.BLOCKING else ("a", "")
    return not any(
        _writes(layer, other + hook) and not _writes(layer, ours + hook)
        for layer in layers
        for hook in (_WRAPPING_HOOKS if mode is Mode.ASYNC else _HOOKS)
    )


def _writes(layer: AgentMiddleware[Any, Any], hook: str) -> bool:
    return getattr(type(layer), hook) is not getattr(AgentMiddleware, hook)


def reply_for(result: ToolResult, call_id: str | None, name: str) -> ToolReply:
    """A call's result, as middleware and the model get it."""
    message = result.message
    if isinstance(message, ToolMessage):
        return message.model_copy(update={"tool_call_id": call_id, "id": None})
    if message is not None:
        is_list = isinstance(message, list)
        return (
            [_answering(m, call_id) for m in message] if is_list else _answering(message, call_id)
        )
    if result.failure is not None:
        text = f"Error: {result.failure.message}"
        return ToolMessage(text, tool_call_id=call_id, name=name, status="error")
    return ToolMessage(content_for(result.value, result.text), tool_call_id=call_id, name=name)


def _answering(reply: Any, call_id: str | None) -> Any:
    """A command that is reused from another call must answer this one."""
    replies = messages_in(reply)
    if not replies or any(each.tool_call_id == call_id for each in replies):
        return reply
    moved = replies[-1].model_copy(update={"tool_call_id": call_id, "id": None})
    if isinstance(reply, ToolMessage):
        return moved
    messages = [moved if each is replies[-1] else each for each in reply.update["messages"]]
    return replace(reply, update={**reply.update, "messages": messages})


def result_of_reply(reply: Any, given: ToolResult | None, layers: Layers) -> ToolResult:
    """What came out of the middleware, which was `given` a result if it passed the call on.

    Middleware has the last word: what it redacted must not live on in the real value.
    """
    if not isinstance(reply, ToolMessage):
        is_ours = given is not None and read_result(reply).text == given.text
        return replace(given, message=reply) if given and is_ours else read_result(reply)
    text = without_edit_notice(text_of(reply) if reply.content else "", layers)
    if given is not None and _is_same(
        reply, reply_for(given, reply.tool_call_id, reply.name or "")
    ):
        return given
    if reply.status == "error":
        return ToolResult(text=text, failure=Failure(safe_message(text)), message=reply)
    if given is None or given.failure is not None:
        return read_result(reply)
    if text == given.text and text != text_of(reply):
        return replace(given, message=reply)
    is_replaced = reply.artifact is not None and reply.artifact is not given.value
    value = reply.artifact if is_replaced else _value_in(text, given)
    if reply.artifact is not None:
        reply = reply.model_copy(update={"artifact": value})
    is_only_text = reply.content == text and reply.artifact is None
    return ToolResult(value, text, message=None if is_only_text else reply)


def _is_same(reply: ToolMessage, sent: ToolReply) -> bool:
    if not isinstance(sent, ToolMessage):
        return reply.text == read_result(sent).text
    is_same_artifact = reply.artifact is sent.artifact
    return is_same_artifact and (reply.content, reply.status) == (sent.content, sent.status)


def _value_in(text: str, given: ToolResult) -> Any:
    """The value in a text that middleware rewrote. A note beside the old text leaves the old."""
    if isinstance(given.value, str):
        return text
    try:
        return given.value if text == given.text else json.loads(text)
    except (ValueError, RecursionError):
        is_annotated = re.search(rf"(?<![\w.]){re.escape(given.text)}(?![\w*]|\.\d)", text)
        return given.value if is_annotated else text
