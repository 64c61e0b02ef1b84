"""A client that asks for no thinking, until its server refuses to be asked."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

from plan_and_execute._runtime.client_errors import status_of

SWITCHES = frozenset({"thinking", "enable_thinking"})


class ChatWithoutThinking(ChatOpenAI):
    """Some models always think, and some servers do not know the switch. Both answer 400."""

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        try:
            return super()._generate(*args, **kwargs)
        except Exception as error:
            self._drop_switch_or_raise(error)
        return super()._generate(*args, **kwargs)

    async def _agenerate(self, *args: Any, **kwargs: Any) -> ChatResult:
        try:
            return await super()._agenerate(*args, **kwargs)
        except Exception as error:
            self._drop_switch_or_raise(error)
        return await super()._agenerate(*args, **kwargs)

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        try:
            yield from super()._stream(*args, **kwargs)
        except Exception as error:
            self._drop_switch_or_raise(error)
            yield from super()._stream(*args, **kwargs)

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        try:
            async for chunk in super()._astream(*args, **kwargs):
                yield chunk
        except Exception as error:
            self._drop_switch_or_raise(error)
            async for chunk in super()._astream(*args, **kwargs):
                yield chunk

    def _drop_switch_or_raise(self, error: Exception) -> None:
        if status_of(error) not in (400, 422) or "thinking" not in str(error):
            raise error
        body = self.extra_body or {}
        self.extra_body = {key: value for key, value in body.items() if key not in SWITCHES} or None
