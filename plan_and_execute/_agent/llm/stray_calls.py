"""Tool calls that cannot be made as they were written, and so go back to the model."""

import re
from collections.abc import Collection
from typing import Any

from langchain_core.messages import AIMessage

from plan_and_execute._core.formats.files import unfenced
from plan_and_execute._core.text import excerpt, to_text
from plan_and_execute._core.values import from_json_text

BROKEN_CALL = "No tool was called: a call was cut off, or its arguments were not valid JSON."

_QUOTE_CHARS = 2000
_MAX_TRIES = 10
_NAME_KEYS = ("name", "tool", "tool_name", "function")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "tool_input")
# What chat templates put before a call, when the server has not taken it out.
_MARKER = re.compile(
    r"^[ \t]*(?:<[\w:|｜▁]{0,12}(?:tool[_▁]?calls?|function_calls?|python_tag)[\w|｜▁]{0,20}>"
    r"|\[TOOL_CALLS\]|(?=<function=|<invoke name=))",
    re.MULTILINE | re.IGNORECASE,
)
_JSON_START = re.compile(r"^[\[{]", re.MULTILINE)
_IN_PYTHON = re.compile(r"\[?\s*(?:print\()?(?:\w+\.)?([\w-]+)\(.*\)\s*\]?", re.DOTALL)


def is_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Whether a reply ends in a call of one of the tools, in the notation of some model or other.

    It is only recognised, never read: the same text could be a quotation.
    """
    text = unfenced(text.strip()).strip()
    if (marker := _MARKER.search(text)) and text.endswith((">", "}", "]", ")")):
        start = text[marker.end() : marker.end() + 2000]
        return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", start) for name in tools)
    if called := _IN_PYTHON.fullmatch(text):
        return called[1] in tools
    text = text.removesuffix("```").rstrip()
    starts = [found.start() for found in _JSON_START.finditer(text)][-_MAX_TRIES:]
    endings = (from_json_text(text[start:]) for start in starts)
    return any(
        _is_call(each[0] if isinstance(each, list) and each else each, tools) for each in endings
    )


def _is_call(data: Any, tools: Collection[str]) -> bool:
    if not isinstance(data, dict):
        return False
    data = data["function"] if isinstance(data.get("function"), dict) else data
    is_named = any(isinstance(data.get(key), str) and data[key] in tools for key in _NAME_KEYS)
    return is_named and "description" not in data and any(key in data for key in ARGUMENT_KEYS)


def calls_in_words(reply: AIMessage) -> str:
    """A reply whose calls were not made, as text. Servers refuse a broken call in a request."""
    calls = [*reply.tool_calls, *reply.invalid_tool_calls]
    tried = (
        f"I tried to call {call['name'] or 'a tool'} with: "
        + excerpt(to_text(call["args"] or {}), _QUOTE_CHARS)
        for call in calls
    )
    return "\n".join(filter(None, [reply.text.strip(), *tried])) or "I tried to call a tool."
