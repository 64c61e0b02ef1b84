"""Getting a model's reply, and telling how it ended and whether it can stand as an answer."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.globals import get_llm_cache
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks

from plan_and_execute._plan.replies.reasoning import split_leading_thinking
from plan_and_execute._plan.values.classes import is_one_of
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._runtime.client_errors import is_transient, unwrapped
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import FailureError, safe_message, to_failure
from plan_and_execute._runtime.langchain_internals import is_limit_notice, lacks_async
from plan_and_execute._runtime.modes import Mode

_CANNOT_STREAM = re.compile(
    r"(?<![a-z])stream(?:s|ed|ing)?(?![a-z])|WithResponseStream|No generation(?:s| chunks)", re.I
)


class EarlyEnd(Enum):
    """A way in which a reply is not whole. The value says so to the user."""

    CUT_OFF = (
        "The reply was cut off. Raise the model's max_tokens "
        "(such as OPENAI_MAX_TOKENS or PLAN_AND_EXECUTE_LOCAL_MAX_TOKENS)."
    )
    OUT_OF_CONTEXT = "The reply was cut off by the model's context window. Lower max_context_chars."
    FILTERED = "The provider's content filter stopped the reply."
    MALFORMED = "The provider could not read the model's tool call."
    PAUSED = "The provider paused the reply before its end."
    STOPPED = "The provider stopped the reply before its end."


# LangChain's names come first in each row. The rest are for clients that it does not cover.
_REASONS = {
    EarlyEnd.CUT_OFF: "length max_tokens max_output_tokens model_length",
    EarlyEnd.OUT_OF_CONTEXT: "context_exceeded model_context_window_exceeded",
    EarlyEnd.FILTERED: "content_filter refusal safety recitation prohibited_content blocklist spii "
    "guardrail_intervened content_filtered sensitive",
    EarlyEnd.MALFORMED: "malformed_function_call malformed_tool_use unexpected_tool_call",
    EarlyEnd.PAUSED: "suspended pause_turn",
    EarlyEnd.STOPPED: "error incomplete failed cancelled abort too_many_tool_calls",
}
_END_FOR = {reason: end for end, reasons in _REASONS.items() for reason in reasons.split()}
_OWN_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_OVERLOADED = "insufficient_system_resource"  # DeepSeek
_ALWAYS_SAY_WHY = ("openai", "deepseek", "anthropic", "google_genai", "bedrock_converse")
_GAVE_UP = re.compile(
    r"""\A[\s*]* (?: FAILED[\s*]*(?:[:：–—-]|$) | Failed[\s*]*[:：](?!\s*\d) )
      | ^[ *]*FAILED\**[:：] (?=.*\Z)""",
    re.VERBOSE | re.MULTILINE,
)


def early_end(reply: AIMessage) -> EarlyEnd | None:
    """How the provider says that the reply fell short, if it does."""
    details, own = reply.response_metadata, _own_reason(reply)
    if (details.get("prompt_feedback") or {}).get("block_reason"):  # Gemini wrote nothing
        return EarlyEnd.FILTERED
    if reply.additional_kwargs.get("refusal"):  # OpenAI's, which ends as usual
        return EarlyEnd.FILTERED
    if own == "other":  # Gemini's own word, unlike LangChain's, never stands for a normal end
        return EarlyEnd.STOPPED
    if _END_FOR.get(own) is EarlyEnd.MALFORMED:  # to LangChain, one more "error"
        return EarlyEnd.MALFORMED
    reasons = (details.get("finish_state"), details.get("normalized_finish_reason"), own)
    return next((_END_FOR[reason] for reason in reasons if reason in _END_FOR), None)


def _own_reason(reply: AIMessage) -> str:
    reasons = (reply.response_metadata.get(key) for key in _OWN_REASON_KEYS)
    return next((str(reason).lower() for reason in reasons if reason), "")


def raise_if_broken_off(
    reply: AIMessage, model: Any, provider: str | None = None, *, was_streamed: bool
) -> None:
    """Raise a transient error if the reply ended early through no choice of the model's.

    A stream can do so with no error. It then lacks the reason that its provider always sends.
    """
    reason, model = _own_reason(reply), unwrapped(model)
    if reason == _OVERLOADED:
        raise IncompleteStreamError("The provider was too busy to finish the reply.")
    models = getattr(model, "runnables", [model])
    if reason or any(getattr(m, "require_finish_signal", None) is False for m in models):
        return
    is_known = reply.response_metadata.get("model_provider") in _ALWAYS_SAY_WHY
    # Ollama's client always streams, and names its provider only in the last piece.
    if (was_streamed and is_known) or provider == "ollama" or is_one_of(model, ["ChatOllama"]):
        raise IncompleteStreamError(
            "The reply broke off. If this server never sends a finish reason, give the model "
            "require_finish_signal=False."
        )


def has_broken_calls(reply: AIMessage, streamed_args: Sequence[str] | None = None) -> bool:
    """Whether a tool call is unreadable, or looks whole and may have been completed by guesswork.

    `streamed_args` are the calls' arguments as they were sent, if they were streamed.
    """
    end = early_end(reply)
    if reply.invalid_tool_calls or end is EarlyEnd.MALFORMED:
        return True
    try:
        for args in filter(str.strip, streamed_args or ()):
            json.loads(args, strict=False)
    except ValueError:
        return bool(reply.tool_calls)
    return bool(reply.tool_calls) and end not in (None, EarlyEnd.PAUSED)


def visible_text(reply: AIMessage) -> str:
    """The reply without the reasoning that leads it. A tag within the text is only a word."""
    return split_leading_thinking(str(reply.text))[0].rstrip()


def why_no_answer(reply: AIMessage) -> str | None:
    """Why a final reply is a failure and not a result, if it is."""
    text = visible_text(reply)
    if end := early_end(reply):
        return end.value
    if not text:
        return "The reply was empty."
    if is_limit_notice(text):
        return safe_message(text)
    if gave_up := _GAVE_UP.search(text):
        return safe_message(text[gave_up.end() :].strip(" *\n")) or "The step gave no reason."
    return None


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
    refusal = "".join(piece.additional_kwargs.get("refusal") or "" for piece in pieces)
    text = "".join(piece.text for piece in pieces)
    return AIMessage(text, response_metadata=metadata, additional_kwargs={"refusal": refusal})


def raise_if_latest_broke_off(context: JobContext, reply: AIMessage, model: Any) -> None:
    """For the job's latest reply, which LangChain may have streamed without being asked to."""
    was_streamed = context.models.streamed_args is not None
    provider = context.models.provider
    raise_if_broken_off(reply, model, provider, was_streamed=was_streamed)
