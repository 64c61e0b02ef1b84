"""Getting a model's reply, streamed where that helps, and judging whether it is whole."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.globals import get_llm_cache
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable

from plan_and_execute._core.replies.reasoning import split_leading_thinking
from plan_and_execute._core.text import to_text
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import safe_message, to_failure, unwrapped
from plan_and_execute._runtime.langchain_internals import is_limit_notice, lacks_async
from plan_and_execute._runtime.modes import Mode

CUT_OFF = "The reply was cut off. Raise the model's max_tokens (such as OPENAI_MAX_TOKENS)."

_FINISH_KEYS = ("finish_reason", "stop_reason", "done_reason")
_GAVE_UP = re.compile(
    r"""\A[\s*]* (?: FAILED[\s*]*(?:[:：–—-]|$) | Failed[\s*]*[:：](?!\s*\d) )
      | ^[ *]*FAILED\**[:：] (?=.*\Z)""",
    re.VERBOSE | re.MULTILINE,
)
_CANNOT_STREAM = re.compile(r"stream|No generation(s| chunks)", re.IGNORECASE)


def as_message(reply: Any) -> AIMessage:
    """Completion models, and chains that end in a parser, give no message of their own."""
    if isinstance(reply, AIMessage):
        return reply
    return AIMessage(reply.text if isinstance(reply, BaseMessage) else to_text(reply))


def model_hints(model: Any) -> Mapping[str, Any]:
    """What the code that built a model has told us about it."""
    hints: Mapping[str, Any] = (getattr(unwrapped(model), "metadata", None) or {}).get(
        "plan_and_execute", {}
    )
    return hints


def finish_reason(reply: AIMessage) -> str | None:
    reasons = (reply.response_metadata.get(key) for key in _FINISH_KEYS)
    return next((str(reason).lower() for reason in reasons if reason), None)


def is_cut_off(reply: AIMessage) -> bool:
    return finish_reason(reply) in ("length", "max_tokens")


def visible_text(reply: AIMessage) -> str:
    """The reply without the reasoning that leads it. A tag within the text is only a word."""
    return split_leading_thinking(str(reply.text))[0].rstrip()


def why_unfinished(reply: AIMessage) -> str | None:
    if finish_reason(reply) in ("content_filter", "safety", "refusal"):
        return "The provider's content filter stopped the reply."
    return CUT_OFF if is_cut_off(reply) else None


def why_no_answer(reply: AIMessage) -> str | None:
    """Why a final reply is a failure and not a result, if it is."""
    text = visible_text(reply)
    if why := why_unfinished(reply):
        return why
    if not text:
        return "The reply was empty."
    if is_limit_notice(text):
        return safe_message(text)
    if gave_up := _GAVE_UP.search(text):
        return safe_message(text[gave_up.end() :].strip(" *\n")) or "The step gave no reason."
    return None


def with_streamed_usage(model: Any) -> Any:
    """`ChatOpenAI` with a base URL reports no usage on a stream unless it is asked to."""
    return model.bind(stream_usage=True) if getattr(model, "stream_usage", 0) is None else model


def is_sync_only(chain: Any, *, streaming: bool = False) -> bool:
    """Whether the chain's model would run in asyncio's pool, which is small and joined at exit."""
    return lacks_async(unwrapped(getattr(chain, "last", chain)), streaming=streaming)


async def invoke(mode: Mode, chain: Runnable[Any, Any], given: Any) -> Any:
    """Call a model, or a chain that ends in one."""
    return await mode.call(chain.invoke, None if is_sync_only(chain) else chain.ainvoke, given)


def may_stream(model: Any) -> bool:
    """A stream would go round LangChain's response cache."""
    cache = getattr(unwrapped(model), "cache", None)
    return cache is False or (cache is None and get_llm_cache() is None)


async def stream_reply(
    mode: Mode,
    context: JobContext,
    chain: Runnable[Any, Any],
    given: Any,
    on_text: Callable[[str], None],
) -> AIMessage | None:
    """The whole reply, with `on_text` called on each piece; `None` if the server cannot stream."""
    pieces: list[AIMessage] = []

    def take(chunk: Any) -> None:
        context.raise_if_over()
        pieces.append(as_message(chunk))
        on_text(pieces[-1].text)

    def read() -> None:
        for chunk in chain.stream(given):
            take(chunk)

    async def aread() -> None:
        async for chunk in chain.astream(given):
            take(chunk)

    try:
        await mode.call(read, None if is_sync_only(chain, streaming=True) else aread)
    except Exception as error:
        is_transient = to_failure(error).kind == "transient"
        if pieces and (is_transient or type(error).__name__ == "APIError"):
            raise IncompleteStreamError(f"The reply broke off: {error}") from error
        is_refusal = isinstance(error, NotImplementedError) or _CANNOT_STREAM.search(str(error))
        if is_refusal and not pieces and not is_transient:
            return None
        raise
    metadata = {key: value for piece in pieces for key, value in piece.response_metadata.items()}
    return AIMessage("".join(piece.text for piece in pieces), response_metadata=metadata)


def raise_if_broken_off(context: JobContext, reply: AIMessage) -> None:
    """A stream can end early with no error. It then lacks the finish reason that is always sent."""
    is_openai = reply.response_metadata.get("model_provider") == "openai"
    if context.models.streamed_args is not None and is_openai and not finish_reason(reply):
        raise IncompleteStreamError("The reply broke off.")


def has_unfinished_calls(context: JobContext, reply: AIMessage) -> bool:
    """Whether a tool call that looks whole may have been completed by guesswork."""
    try:
        for args in filter(str.strip, context.models.streamed_args or ()):
            json.loads(args, strict=False)
    except ValueError:
        return True
    return why_unfinished(reply) is not None
