"""LangChain's guarding middleware, made to hold for a whole run.

In `create_agent` one graph makes every call. Here each step has a graph of its own, and the
planner and the summarizer have none. `_gate/model_calls.py` takes their calls through any
`wrap_model_call`. PII and call limits work in other hooks, so we screen and count ourselves.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import (
    LLMToolSelectorMiddleware,
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    PIIDetectionError,
    PIIMiddleware,
    ToolCallLimitMiddleware,
)
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.runtime import Runtime

from plan_and_execute._engine.settings import CallLimit
from plan_and_execute._plan.limits import Limits
from plan_and_execute._plan.references import map_strings

_WITHHELD = "(Withheld, since it has personal data.)"


class Safeguards:
    """What the layers for PII and call limits ask, among an executor's layers."""

    def __init__(self, layers: Sequence[Any] = ()) -> None:
        self.layers = layers

    def _of(self, kind: type) -> list[Any]:
        return [layer for layer in self.layers if isinstance(layer, kind)]

    def screen_input(self, text: str) -> str:
        """The text as a model may see it. Raises if a layer's strategy is to block."""
        return str(self._screened("before_model", HumanMessage(text)).text) if self.layers else text

    def screen_message(self, message: BaseMessage) -> BaseMessage:
        """The same for a message of an override's, which may put a result in any role."""
        if not self._of(PIIMiddleware):
            return message
        update = {"content": self._screened("before_model", HumanMessage(message.content)).content}
        if calls := getattr(message, "tool_calls", None):
            masked = [{**c, "args": map_strings(c["args"], self.screen_input)} for c in calls]
            return message.model_copy(update={**update, "tool_calls": masked})
        return message.model_copy(update=update)

    def screen_notes(self, text: str) -> str:
        """What the planner is told beside the task. A line that is blocked is withheld."""
        try:
            return self.screen_input(text)
        except PIIDetectionError:
            lines = (self.screen_history(HumanMessage(line)).text for line in text.split("\n"))
            return self.screen_input("\n".join(lines))

    def screen_history(self, message: BaseMessage) -> BaseMessage:
        """All of it is input now, whoever said it. What is blocked does not stop a later turn."""
        if not self._of(PIIMiddleware):
            return message
        try:
            content = self._screened("before_model", HumanMessage(message.content)).content
        except PIIDetectionError:
            content = _WITHHELD
        return message.model_copy(update={"content": content})

    def detects(self, text: str) -> bool:
        """Whether a layer finds personal data in the text, wherever that layer is set to look."""
        return any(layer.detector(text) for layer in self._of(PIIMiddleware))

    @property
    def screens_answer(self) -> bool:
        return any(layer.apply_to_output for layer in self._of(PIIMiddleware))

    def screen_answer(self, text: str) -> str:
        return str(self._screened("after_model", AIMessage(text)).text)

    def screen_error(self, text: str) -> str:
        """An error on its way into a chat's reply."""
        try:
            return self.screen_answer(text)
        except PIIDetectionError:
            return _WITHHELD

    def _screened(self, hook: str, message: BaseMessage) -> BaseMessage:
        for layer in self._of(PIIMiddleware):
            update = getattr(layer, hook)({"messages": [message]}, Runtime())
            [message] = (update or {}).get("messages", [message])
        return message

    @property
    def fallback_models(self) -> list[Any]:
        return [model for layer in self._of(ModelFallbackMiddleware) for model in layer.models]

    @property
    def selects_tools(self) -> bool:
        """Whether a layer chooses tools by the last message alone, which must then say it all."""
        return bool(self._of(LLMToolSelectorMiddleware))

    @property
    def has_thread_limit(self) -> bool:
        layers = self._of(ModelCallLimitMiddleware) + self._of(ToolCallLimitMiddleware)
        return any(layer.thread_limit is not None for layer in layers)

    def limits_within(self, limits: Limits, calls_in_thread: int) -> Limits:
        """The limits, with no more model calls than the layers have left for a new run."""
        bounds = [_left(layer, calls_in_thread) for layer in self._of(ModelCallLimitMiddleware)]
        own = [] if limits.max_model_calls is None else [limits.max_model_calls]
        return replace(limits, max_model_calls=min(bounds + own)) if bounds else limits

    def call_limits(self, calls_in_thread: Mapping[str, int]) -> tuple[CallLimit, ...]:
        """The tool calls that the layers have left for a new run."""
        limits = []
        for layer in self._of(ToolCallLimitMiddleware):
            tool = layer.tool_name
            made = sum(n for name, n in calls_in_thread.items() if tool in (None, name))
            limits.append(CallLimit(tool, _left(layer, made), layer.exit_behavior != "continue"))
        return tuple(limits)


def _left(layer: Any, made_in_thread: int) -> int:
    in_thread = None if layer.thread_limit is None else max(layer.thread_limit - made_in_thread, 0)
    return int(min(most for most in (layer.run_limit, in_thread) if most is not None))


NO_SAFEGUARDS = Safeguards()
