"""Calling a model through an `LLMChain`, whose prompt and model the user may have replaced."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_classic.chains.llm import LLMChain
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable

from plan_and_execute._models.sending import sendable

Model = Runnable[LanguageModelInput, str] | Runnable[LanguageModelInput, BaseMessage]


class StockChain(LLMChain):
    """An `LLMChain` that spares users a deprecation warning about a class they did not choose."""

    name: str | None = "LLMChain"


def render(chain: LLMChain, inputs: Mapping[str, Any]) -> list[BaseMessage]:
    """The chain's prompt, filled in."""
    if missing := set(chain.input_keys).difference(inputs):
        raise ValueError(f"Missing some input keys: {missing}")
    variables = {name: inputs[name] for name in chain.input_keys}
    return list(chain.prompt.format_prompt(**variables).to_messages())


def sending(chain: LLMChain, messages: Sequence[BaseMessage], **changes: Any) -> LLMChain:
    """A copy of the chain that sends these messages, with their system messages made one.

    Braces in them stay text.
    """
    return chain.model_copy(update={"prompt": ChatPromptTemplate(sendable(messages)), **changes})


def with_background(messages: Sequence[BaseMessage], *notes: str) -> list[BaseMessage]:
    """The messages, with notes put before the user's request."""
    *earlier, last = messages
    if isinstance(last, HumanMessage) and isinstance(last.content, str):
        return [*earlier, last.model_copy(update={"content": _joined(*notes, last.content)})]
    return [*messages, SystemMessage(text)] if (text := _joined(*notes)) else list(messages)


def _joined(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)
