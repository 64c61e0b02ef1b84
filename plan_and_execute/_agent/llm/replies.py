"""Getting a model's reply, streamed where that helps."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.globals import get_llm_cache
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks

from plan_and_execute._agent.llm import endings
from plan_and_execute._core.text import to_text
from plan_and_execute._runtime.client_errors import is_transient
from plan_and_execute._runtime.clients import unwrapped
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import FailureError, to_failure
from plan_and_execute._runtime.langchain_internals import lacks_async
from plan_and_execute._runtime.modes import Mode

_CANNOT_STREAM = re.compile(
    r"(?<![a-z])stream(?:s|ed|ing)?(?![a-z])|WithResponseStream|No generation(?:s| chunks)", re.I
)


def as_message(reply: Any) -> AIMessage:
    """Completion models, and chains that end in a parser, give no message of their own."""
    if isinstance(reply, AIMessage):
        return reply
    return AIMessage(reply.text if isinstance(reply, BaseMessage) else to_text(reply))


def as_reply(context: JobContext, output: Any) -> AIMessage:
    """The output of the job's latest model call, with how it ended even if it is only text."""
    ending, context.models.ending = context.models.ending, {}
    if isinstance(output, AIMessage):
        return output
    return AIMessage(as_message(output).text, response_metadata=ending)


def model_hints(model: Any) -> Mapping[str, Any]:
    """What the code that built a model has told us about it."""
    hints: Mapping[str, Any] = (getattr(unwrapped(model), "metadata", None) or {}).get(
        "plan_and_execute", {}
    )
    return hints


def is_small(model: Any) -> bool:
    return bool(model_hints(model).get("small"))


def _with_streamed_usage(model: Any) -> Any:
    """`ChatOpenAI` with a base URL reports no usage on a stream unless it is asked to."""
    if getattr(unwrapped(model), "stream_usage", 0) is not None:
        return model
    change: dict[str, Any] = {"stream_usage": True}
    if isinstance(model, RunnableWithFallbacks):
        first, *others = map(_with_streamed_usage, model.runnables)
        change = {"runnable": first, "fallbacks": others}
    elif hasattr(model, "bound"):
        change = {"bound": _with_streamed_usage(model.bound)}
    return model.model_copy(update=change)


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
    model: Runnable[Any, Any],
    given: Any,
    on_text: Callable[[str], None],
) -> AIMessage | None:
    """The whole reply, with `on_text` called on each piece; `None` if the server cannot stream."""
    pieces: list[AIMessage] = []
    model = _with_streamed_usage(model)

    def take(chunk: Any) -> None:
        context.raise_if_over()
        pieces.append(as_message(chunk))
        on_text(pieces[-1].text)

    def read() -> None:
        for chunk in model.stream(given):
            take(chunk)

    async def aread() -> None:
        async for chunk in model.astream(given):
            take(chunk)

    try:
        await mode.call(read, None if is_sync_only(model, streaming=True) else aread)
    except Exception as error:
        if pieces and (is_transient(error) or type(error).__name__ == "APIError"):
            raise IncompleteStreamError(f"The reply broke off: {error}") from error
        if is_transient(error):  # `with_retry` does nothing for a stream, and must not count
            raise FailureError(to_failure(error, unwrapped(model))) from None
        is_refusal = isinstance(error, NotImplementedError) or _CANNOT_STREAM.search(str(error))
        if is_refusal and not pieces:
            return None
        raise
    details = (detail for piece in pieces for detail in piece.response_metadata.items())
    metadata = context.models.ending | {key: value for key, value in details if value}
    return AIMessage("".join(piece.text for piece in pieces), response_metadata=metadata)


def raise_if_broken_off(context: JobContext, reply: AIMessage, model: Any) -> None:
    """For the job's latest reply, which LangChain may have streamed without being asked to."""
    was_streamed = context.models.streamed_args is not None
    provider = context.models.provider
    endings.raise_if_broken_off(reply, model, provider, was_streamed=was_streamed)
