"""The agent among other Runnables: its inputs, its reply in a chat, and its form as a tool."""

import dataclasses
import uuid
from collections.abc import Mapping
from contextvars import copy_context
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    convert_to_messages,
)
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.graph.message import push_message
from pydantic import BaseModel

from plan_and_execute._agent.chat import note_of
from plan_and_execute._agent.requests import StartRequest
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.result import RunResult, as_message
from plan_and_execute._plan.spellings import check_options
from plan_and_execute._runtime.callbacks import ROLE_KEY
from plan_and_execute._runtime.langchain_internals import (
    callers_own,
    is_in_history_wrapper,
    streams_messages,
)
from plan_and_execute._runtime.safeguards import Safeguards
from plan_and_execute.events import AnswerToken, Event, Retrying

_RUN_OPTIONS = (
    "plan",
    "inputs",
    "history",
    "run_id",
    "after",
    "thread_id",
    "reuse",
    "tools",
    "context",
)
_ONLY_ATTACHMENT = "Respond to the attachment in my last message."


class ChatReply:
    """Passes the answer's tokens to `stream_mode="messages"`, under the id of the whole message.

    The graph then knows that message, and does not stream it again.
    """

    def __init__(self, config: RunnableConfig | None) -> None:
        self._config = ensure_config(config)
        self.is_streamed = streams_messages(self._config)
        self._begin()

    def _begin(self) -> None:
        self._id = str(uuid.uuid4())
        self._pieces: list[str] = []

    def show(self, event: Event, role: str) -> None:
        if isinstance(event, Retrying) and event.step_id is None:
            self._begin()
        elif isinstance(event, AnswerToken):
            self._pieces.append(event.text)
            copy_context().run(self._push, event.text, role)

    def _push(self, text: str, role: str) -> None:
        metadata = {**self._config["metadata"], ROLE_KEY: role}
        var_child_runnable_config.set({**self._config, "metadata": metadata})
        push_message(AIMessageChunk(content=text, id=self._id), state_key=None)

    def message(self, result: RunResult, safeguards: Safeguards) -> AIMessage:
        """If it says more than the tokens did, as of a failure, the graph streams it too."""
        text = as_message(result, safeguards.screen_error)
        own_id = self._id if text == "".join(self._pieces) else None
        return AIMessage(text, id=own_id, response_metadata=note_of(result, safeguards))


def read_input(
    given: Any, options: Mapping[str, Any], config: RunnableConfig | None = None
) -> StartRequest:
    """What `invoke` was given, as the start of a run."""
    check_options(options, _RUN_OPTIONS)
    configurable = (config or {}).get("configurable") or {}
    if is_in_history_wrapper(configurable):
        options = {**options, "has_output_key": True}
    elif "thread_id" in callers_own(configurable) and not options.keys() & {"thread_id", "after"}:
        raise ConfigurationError(
            "A thread_id in config keeps a conversation only in a graph. Write "
            "agent.invoke(input, thread_id=...), or add thread_id=None if only your tools read it."
        )
    if isinstance(given, str):
        return StartRequest(given, **options)
    if isinstance(given, PromptValue):
        given = given.to_messages()
    if isinstance(given, list | BaseMessage):
        given = {"messages": given}
    elif isinstance(given, BaseModel) or dataclasses.is_dataclass(given):  # a graph's state
        given = {name: getattr(given, name, None) for name in ("input", "messages", "error")}
    if isinstance(given, Mapping) and given.get("error") is not None:
        options = {**options, "clears_error": True}
    if isinstance(given, Mapping) and given.get("input") is not None:
        beside = {name: given[name] for name in ("inputs", "history") if name in given}
        as_in_0_x = {"history": given.get("chat_history") or None}
        return StartRequest(given["input"], **{**as_in_0_x, **beside, **options})
    if isinstance(given, Mapping) and given.get("messages"):
        messages = given["messages"]
        return _from_messages(
            convert_to_messages(messages if isinstance(messages, list) else [messages]), options
        )
    raise ConfigurationError(
        'The input must be a task as a string, {"input": task} or {"messages": [...]}, '
        f"not {list(given) if isinstance(given, Mapping) else type(given).__name__}."
    )


def _from_messages(messages: list[BaseMessage], options: Mapping[str, Any]) -> StartRequest:
    """The task is the user's last message; all the others are history."""
    asked = next((m for m in reversed(messages) if isinstance(m, HumanMessage)), messages[-1])
    # It stays in the history too if it has an image, or if later messages answer it.
    is_text = all(block["type"] == "text" for block in asked.content_blocks)
    history = messages[:-1] if is_text and asked is messages[-1] else messages
    task = str(asked.text) if is_text or asked.text.strip() else _ONLY_ATTACHMENT
    return StartRequest(task, **{"history": history, **options}, as_message=True)


def agent_tool(
    agent: Runnable[Any, RunResult], name: str | None, description: str | None
) -> BaseTool:
    def solve(task: str) -> str:
        return _answer(agent.invoke(task))

    async def asolve(task: str) -> str:
        return _answer(await agent.ainvoke(task))

    return StructuredTool.from_function(
        solve,
        asolve,
        name=name or "plan_and_execute",
        description=description or "Plans and carries out a task of several steps, and answers.",
        handle_tool_error=True,
    )


def _answer(result: RunResult) -> str:
    if result.status != "completed":
        raise ToolException(as_message(result))
    return "\n\n".join([result.final_answer, *(f"Warning: {w}" for w in result.warnings)])
