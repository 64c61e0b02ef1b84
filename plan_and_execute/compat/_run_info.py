"""What the stock planner and executor know about the run, beyond their inputs.

It travels in a context variable, so that custom planners, executors and prompts get exactly the
inputs that they always got.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, get_buffer_string
from langchain_core.tools import BaseTool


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
