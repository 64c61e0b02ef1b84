"""What the stock planner and executor tell their model, through an `LLMChain` that users may edit.

What they know of the run travels in a context variable, so that custom planners, executors and
prompts get exactly the inputs that they always got.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_classic.chains.llm import LLMChain
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, get_buffer_string
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from plan_and_execute._models.sending import sendable

Model = Runnable[LanguageModelInput, str] | Runnable[LanguageModelInput, BaseMessage]


@dataclass(frozen=True, slots=True)
class RunInfo:
    """The run's task, tools and memory variables, and the words that tell a model of them."""

    task: Any = None
    tools: Sequence[BaseTool] = ()
    memory: Mapping[str, Any] = field(default_factory=dict)

    def about_tools(self) -> str:
        listing = "\n".join(f"- {tool.name}: {tool.description.strip()}" for tool in self.tools)
        return listing and f"Whoever carries out the steps has these tools:\n{listing}"

    def about_memory(self, already_shown: Collection[str]) -> str:
        """The memory variables that the prompt does not show by itself."""
        unseen = (value for name, value in self.memory.items() if name not in already_shown)
        text = "\n".join(_remembered(value) for value in unseen if value)
        return text and f"Earlier in this conversation:\n{text}"


_current: ContextVar[RunInfo] = ContextVar("run_info")


def current_run_info() -> RunInfo:
    """What is known of this run; nothing for a planner or executor that is used on its own."""
    return _current.get(RunInfo())


@contextmanager
def run_info_set(run_info: RunInfo) -> Iterator[None]:
    token = _current.set(run_info)
    try:
        yield
    finally:
        _current.reset(token)


def _remembered(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, BaseMessage) for item in value):
        return get_buffer_string(value)
    return str(value)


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
