"""Records a model's replies, and gives each back only for the request that it was written for.

A recording is a JSON object from a request's id to `{"text": ..., "calls": [{"name", "args"}]}`.
The id is the agent, the task and a digest of the request, so the file holds no request.
"""

import hashlib
import json
import threading
import time
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

Json = dict[str, Any]
_WAIT_FOR_OTHERS = 0.5
"""Seconds in which requests that are made side by side can join one that has no reply."""


class Tape:
    """The model of one agent on one task. With an `llm`, it adds what `replies` lacks."""

    def __init__(self, name: str, replies: dict[str, Json], llm: Any, max_calls: int) -> None:
        self._name, self._replies, self._llm, self._max_calls = name, replies, llm, max_calls
        self._lock, self._has_stopped = threading.Lock(), False
        self.requests: dict[str, Json] = {}

    @property
    def missing(self) -> dict[str, Json]:
        """The requests that have no reply."""
        return {key: each for key, each in self.requests.items() if key not in self._replies}

    @property
    def unused(self) -> list[str]:
        """The task's replies to requests that were not made."""
        own = (key for key in self._replies if key.startswith(f"{self._name}/"))
        return [key for key in own if key not in self.requests]

    def __call__(self, messages: list[BaseMessage], tools: list[Json]) -> AIMessage:
        key = self._note(
            {"tools": tools, "messages": [{"role": m.type, **_as_json(m)} for m in messages]}
        )
        if key not in self._replies:
            self._replies[key] = self._ask(messages, tools)
        reply = self._replies[key]
        calls = [
            {**call, "id": f"call_{len(messages)}_{n}"}
            for n, call in enumerate(reply.get("calls", []))
        ]
        return AIMessage(reply["text"], tool_calls=calls)

    def _note(self, request: Json) -> str:
        """The request's id. One that is made again gets a reply of its own."""
        digest = hashlib.sha256(json.dumps(request).encode()).hexdigest()[:12]
        with self._lock:
            if self._has_stopped:  # what an agent asks now is about our own error
                raise LookupError("An earlier request had no reply.")
            if len(self.requests) == self._max_calls:
                raise RuntimeError(f"No answer within {self._max_calls} model calls.")
            key = f"{self._name}/{digest}"
            while key in self.requests:
                key += "+"
            self.requests[key] = request
        return key

    def _ask(self, messages: list[BaseMessage], tools: list[Json]) -> Json:
        try:
            if self._llm is None:
                time.sleep(_WAIT_FOR_OTHERS)
                raise LookupError("This request has no reply.")
            return _as_json((self._llm.bind_tools(tools) if tools else self._llm).invoke(messages))
        except Exception:
            self._has_stopped = True
            raise


def _as_json(message: BaseMessage) -> Json:
    """Without ids, which differ from run to run."""
    calls = [{"name": c["name"], "args": c["args"]} for c in getattr(message, "tool_calls", [])]
    return {"text": str(message.text), **({"calls": calls} if calls else {})}
