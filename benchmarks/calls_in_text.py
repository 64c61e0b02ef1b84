"""Tool calls for `create_agent`, from a local model whose server leaves them as text.

The chat templates of Granite 3 and SmolLM3 show a model its tools, but not its earlier calls, so
llama.cpp cannot tell how a call is written. Without this, a tool loop would make none.
"""

import json
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, ToolCall

_CALL = re.compile(r'\{\s*"(?:name|arguments)"')


class CallsInText(AgentMiddleware):
    """Reads each `{"name": ..., "arguments": ...}` in a reply, whatever is around it."""

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> AIMessage:
        reply = handler(request.override(messages=[*map(_as_written, request.messages)])).result[0]
        assert isinstance(reply, AIMessage)
        return reply.model_copy(update={"tool_calls": reply.tool_calls or [*_calls(reply.text)]})


def _as_written(message: AnyMessage) -> AnyMessage:
    """A reply's text still has its calls."""
    return AIMessage(message.text) if isinstance(message, AIMessage) and message.text else message


def _calls(text: str) -> Iterator[ToolCall]:
    end = 0
    for found in _CALL.finditer(text):
        if found.start() < end:
            continue
        try:
            call, end = json.JSONDecoder().raw_decode(text, found.start())
            args: Any = call.get("arguments") or {}
            args = json.loads(args) if isinstance(args, str) else args
        except ValueError:
            continue
        if "name" in call and "arguments" in call and isinstance(args, dict):
            yield ToolCall(name=str(call["name"]), args=args, id=uuid.uuid4().hex, type="tool_call")
