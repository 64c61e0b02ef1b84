"""LangGraph's `interrupt()` as one of our pauses.

`interrupt()` asks a scratchpad in the config for its resume value, and a graph's scratchpads ask
their parent. Each step gets a parent scratchpad of ours, so every interrupt arrives here: from a
tool step, from middleware, or from a nested graph, and with no checkpointer.

This is the only module that leans on LangGraph's internals.
"""

import inspect
import json
from collections.abc import Mapping
from functools import partial
from itertools import count
from typing import Any

from langgraph.types import interrupt
from pydantic import TypeAdapter

from plan_and_execute._core.arguments import fingerprint
from plan_and_execute._core.text import to_text
from plan_and_execute._core.tool_spec import ToolSpec
from plan_and_execute._engine.jobs import PauseRequest
from plan_and_execute._engine.pauses import confirmation
from plan_and_execute._runtime.context import JobContext

_SHARED_WITH_STEPS = "__pregel_runtime"  # the enclosing graph's store and context


class Question(str):
    """An interrupt that can only be answered in words."""


class _Scratchpad:
    def __init__(self, scope: JobContext) -> None:
        self.resume: list[Any] = []
        self.interrupt_counter = count().__next__
        self.get_null_resume = partial(_resume_value, scope)


def detached(configurable: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's `configurable`, less what would tie a step to an enclosing graph's replay."""
    return {
        key: value
        for key, value in configurable.items()
        if key == _SHARED_WITH_STEPS or not key.startswith(("__pregel", "checkpoint_"))
    }


def listening(scope: JobContext) -> dict[str, Any]:
    """The `configurable` keys that bring a step's interrupts to its scope."""
    return {
        "__pregel_scratchpad": _Scratchpad(scope),
        "__pregel_send": lambda writes: None,
        "checkpoint_ns": "",
    }


def _resume_value(scope: JobContext, consume: bool = False) -> Any:
    """What `interrupt()` is to return, or `None` for it to raise while the user decides."""
    asked = _interrupt_arguments()
    if asked is None:
        return None
    site = scope.site or f"{scope.turn:04}"
    key = f"{site}/{scope.interrupts[site]}"
    value = asked["value"]
    requests = _reviews(value, asked.get("response_schema"), key) or [_question(value, key)]
    if undecided := [request for request in requests if request.key not in scope.decisions]:
        scope.requests.setdefault(site, undecided[0])
        return None
    scope.interrupts[site] += 1
    if requests[0].kind == "question":
        return scope.decisions[key]
    decisions = [_verdict(request, scope.decisions[request.key]) for request in requests]
    return {"decisions": decisions} if "action_requests" in value else decisions[0]


def _interrupt_arguments() -> Mapping[str, Any] | None:
    """The scratchpad is not told what is being asked, so we read it from the caller's frame."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not interrupt.__code__:
        frame = frame.f_back
    return None if frame is None else frame.f_locals


def _question(value: Any, key: str) -> PauseRequest:
    if isinstance(value, Question):
        return PauseRequest("question", str(value), key)
    words = value.get("question", value) if isinstance(value, Mapping) else value
    return PauseRequest("question", to_text(words), key, value=value)


def _reviews(value: Any, response_schema: Any, key: str) -> list[PauseRequest]:
    """The tool calls that `HumanInTheLoopMiddleware` wants reviewed, in either of its modes."""
    if not isinstance(value, Mapping):
        return []
    if value.get("type") == "tool_approval":
        return [_review(value, _allowed_by(response_schema), key, value)]
    calls = zip(value.get("action_requests", ()), value.get("review_configs", ()), strict=False)
    return [
        _review(call, config["allowed_decisions"], f"{key}.{position}", value)
        for position, (call, config) in enumerate(calls)
    ]


def _allowed_by(response_schema: Any) -> list[str]:
    schema = json.dumps(TypeAdapter(response_schema).json_schema())
    return [choice for choice in ("approve", "edit") if f'"const": "{choice}"' in schema]


def _review(call: Mapping[str, Any], choices: list[str], key: str, value: Any) -> PauseRequest:
    name, args = call["name"], dict(call["args"])
    # The key names the call, so an approval can never be spent on a different one.
    key = f"{key}/{fingerprint(args, ToolSpec(name))}"
    return PauseRequest(
        "tool", confirmation(name, args).message, key, name, args, value, tuple(choices)
    )


def _verdict(request: PauseRequest, decision: Any) -> dict[str, Any]:
    if decision is True:
        return {"type": "approve"}
    return {"type": "edit", "edited_action": {"name": request.tool, "args": decision}}
