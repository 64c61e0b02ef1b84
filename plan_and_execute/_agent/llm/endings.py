"""How a model's reply ended, and whether it can stand as an answer."""

import json
import re
from collections.abc import Sequence
from enum import Enum
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage

from plan_and_execute._core.classes import is_one_of
from plan_and_execute._core.replies.reasoning import split_leading_thinking
from plan_and_execute._runtime.clients import unwrapped
from plan_and_execute._runtime.failures import safe_message
from plan_and_execute._runtime.langchain_internals import is_limit_notice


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
