"""A run's answer as one chat message, which a graph may be streaming."""

import uuid
from contextvars import copy_context

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.graph.message import push_message

from plan_and_execute._core.result import RunResult
from plan_and_execute._engine.report import as_message
from plan_and_execute._runtime.langchain_internals import streams_messages
from plan_and_execute._runtime.safeguards import Safeguards
from plan_and_execute._runtime.tracing import ROLE_KEY
from plan_and_execute.events import AnswerToken, Event, Retrying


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
        return AIMessage(text, id=self._id if text == "".join(self._pieces) else None)
