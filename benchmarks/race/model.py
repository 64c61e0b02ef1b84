"""The simulated model: it gives its replies in order, and takes as long as a real one would."""

import json
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

SECONDS_A_CALL = 0.6
PROMPT_TOKENS_A_SECOND = 10_000
REPLY_TOKENS_A_SECOND = 60
CHARS_A_TOKEN = 4


class UnfairRaceError(Exception):
    """A racer did other work than the rest, so its time means nothing."""


@dataclass(frozen=True)
class Reply:
    message: AIMessage
    needs: Sequence[str] = ()
    """What the prompt must hold for a model to be able to write this."""


class SimulatedModel(BaseChatModel):
    replies: deque[Reply]
    scale: float = 1
    """Real seconds to a simulated second."""
    calls: int = 0
    tokens: int = 0

    @property
    def _llm_type(self) -> str:
        return "simulated"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> ChatResult:
        reply, first_token_at = self._begin(messages, kwargs.get("tools", ()))
        self._wait_for(count_tokens(written(reply)), first_token_at)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(
        self, messages: list[BaseMessage], *_: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply, first_token_at = self._begin(messages, kwargs.get("tools", ()))
        text = reply.text
        for count, start in enumerate(range(0, len(text), CHARS_A_TOKEN), 1):
            self._wait_for(count, first_token_at)
            token = text[start : start + CHARS_A_TOKEN]
            yield ChatGenerationChunk(message=AIMessageChunk(content=token))
        self._wait_for(count_tokens(written(reply)), first_token_at)
        yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_calls=reply.tool_calls))

    def _begin(self, messages: list[BaseMessage], tools: Sequence[Any]) -> tuple[AIMessage, float]:
        """The next reply, and the time at which the model starts to write it."""
        asked_at = time.perf_counter()
        if not self.replies:
            raise UnfairRaceError("The model was asked more often than its best moves need.")
        reply = self.replies.popleft()
        prompt = "".join([*map(compact, tools), *map(written, messages)])
        if unseen := [fact for fact in reply.needs if fact not in prompt]:
            raise UnfairRaceError(f"The model was never shown {unseen[0]!r}.")
        self.calls += 1
        self.tokens += count_tokens(prompt) + count_tokens(written(reply.message))
        reading = SECONDS_A_CALL + count_tokens(prompt) / PROMPT_TOKENS_A_SECOND
        return reply.message, asked_at + reading * self.scale

    def _wait_for(self, tokens: int, first_token_at: float) -> None:
        # By deadline: a server goes on writing while its client is busy.
        due = first_token_at + tokens / REPLY_TOKENS_A_SECOND * self.scale
        time.sleep(max(due - time.perf_counter(), 0))


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def count_tokens(text: str) -> int:
    return math.ceil(len(text) / CHARS_A_TOKEN)


def written(message: BaseMessage) -> str:
    """The characters that a message costs. Roles and call ids are free."""
    calls: list[ToolCall] = getattr(message, "tool_calls", [])
    return message.text + "".join(
        compact({"name": call["name"], "arguments": call["args"]}) for call in calls
    )
