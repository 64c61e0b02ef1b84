"""Messages in the form that every provider accepts."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from plan_and_execute._agent.llm.endings import visible_text
from plan_and_execute._core.references import map_strings
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._runtime.conversation import messages_of
from plan_and_execute._runtime.langchain_internals import unsigned

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_OPENING = "(The conversation begins.)"


def sendable(messages: Sequence[BaseMessage]) -> list[Any]:
    """The messages with one system message, at the front, and only text that can be encoded."""
    system = [message for message in messages if isinstance(message, SystemMessage)]
    others = [message for message in messages if not isinstance(message, SystemMessage)]
    if len(system) > 1:
        system = [system[0].model_copy(update={"content": _joined([m.content for m in system])})]
    return [_encodable_message(message) for message in [*system, *others]]


def _joined(contents: list[Any]) -> Any:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(filter(None, contents))
    lists = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents if c)
    return [block for blocks in lists for block in blocks]  # these may carry cache marks


def _encodable_message(message: BaseMessage) -> BaseMessage:
    fields = {name: getattr(message, name, None) for name in ("content", "tool_calls")}
    changes = {name: new for name, old in fields.items() if (new := encodable(old)) != old}
    return message.model_copy(update=changes) if changes else message


def encodable(value: Any) -> Any:
    """The value with U+FFFD for each lone surrogate, as in a text that was cut inside an emoji."""

    def mended(text: str) -> str:
        if text.isascii() or not _SURROGATE.search(text):
            return text
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    return map_strings(value, mended)


def history_of(settings: RunSettings) -> list[Any]:
    """The run's history, fit to stand before one of our requests.

    System messages come first, and then the user speaks. Each tool call is followed by its result,
    or is left out. So is reasoning, which providers tie to the prompt that it was written for.
    """
    history = messages_of(settings)
    turns = list(_turns(history))
    if turns and not isinstance(turns[0], HumanMessage):
        turns.insert(0, HumanMessage(_OPENING))
    return sendable([*(m for m in history if isinstance(m, SystemMessage)), *turns])


def _turns(history: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    results = _results_by_call(history)
    for position, message in enumerate(history):
        if isinstance(message, AIMessage):
            answered = results.get(position, {})
            calls = {call["id"]: call for call in message.tool_calls if call["id"] in answered}
            if (text := visible_text(message)) or calls:
                made, marks = list(calls.values()), unsigned(calls)
                yield AIMessage(text, tool_calls=made, name=message.name, additional_kwargs=marks)
                yield from (answered[call_id] for call_id in calls)
        elif isinstance(message, ToolMessage):
            if results.get(-1, {}).get(message.tool_call_id) is message:  # its call was trimmed
                yield HumanMessage(f"A tool returned: {message.text}")
        elif not isinstance(message, SystemMessage) and str(message.content or "").strip():
            yield message


def _results_by_call(history: Sequence[BaseMessage]) -> dict[int, dict[Any, ToolMessage]]:
    """By the position of the reply that made the call, or -1 if none did; then by the call's id."""
    made_at: dict[Any, int] = {}
    results: dict[int, dict[Any, ToolMessage]] = {}
    for position, message in enumerate(history):
        if isinstance(message, AIMessage):
            made_at |= {call["id"]: position for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            call_id = message.tool_call_id
            results.setdefault(made_at.get(call_id, -1), {})[call_id] = message
    return results
