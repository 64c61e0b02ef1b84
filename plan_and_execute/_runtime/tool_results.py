"""What a tool returned, as a value for the plan, a text for readers and content for a model."""

import re
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from plan_and_execute._core.blocks import blocks_text, has_media, is_media, readable
from plan_and_execute._core.result import RunResult
from plan_and_execute._core.text import to_text
from plan_and_execute._engine.jobs import Failure, ToolResult
from plan_and_execute._runtime.failures import FailureError, safe_message

_NO_HAND_OFF = (
    "The tool returned Command(graph=Command.PARENT), but a step cannot hand over to the graph "
    "around its agent. Return a value, and route on the agent's answer."
)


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
