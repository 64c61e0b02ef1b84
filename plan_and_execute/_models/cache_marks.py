"""Marks for the prompt cache of a provider that caches nothing without them: Claude's."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from plan_and_execute._plan.values.classes import is_one_of
from plan_and_execute._runtime.client_errors import unwrapped

_KEY = "cache_control"
_MOST_MARKS = 4


def needs_marks(model: Any) -> bool:
    return is_one_of(unwrapped(model), ["ChatAnthropic"])


def marked(
    messages: Sequence[BaseMessage], at: int, model: Any, settings: Mapping[str, Any]
) -> Any:
    """The message at a position, marked as the end of what later requests will share.

    Marks that are there already are kept. Claude refuses too many, and one that is to last longer
    than one before it.
    """
    message = messages[at]
    if not needs_marks(model) or not message.text or getattr(message, "tool_calls", None):
        return message
    *blocks, last = blocks_of(message.content)
    given = {**getattr(model, "model_kwargs", {}), **getattr(model, "kwargs", {}), **settings}
    later = _marks([*(b for m in messages[at + 1 :] for b in blocks_of(m.content)), given])
    earlier = _marks([b for m in messages[: at + 1] for b in blocks_of(m.content)])
    if _KEY in last or len(earlier) + len(later) >= _MOST_MARKS - 1:  # a tool may have the last
        return message
    mark = later[0] if later else {"type": "ephemeral"}
    return message.model_copy(update={"content": [*blocks, {**last, _KEY: mark}]})


def blocks_of(content: Any) -> list[Any]:
    parts = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts if p]


def _marks(blocks: Sequence[Mapping[str, Any]]) -> list[Any]:
    return [block[_KEY] for block in blocks if block.get(_KEY)]
