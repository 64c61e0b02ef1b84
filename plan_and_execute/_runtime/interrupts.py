"""LangGraph's `interrupt()` as one of our pauses.

Every `interrupt()` of a step asks us what to return: from a tool, from middleware or from a nested
graph. With no decision yet it raises `GraphInterrupt`, which says what was asked, and
`note_interrupt` makes that the step's pause. Answers are matched to questions by their order in
one place of the step, as in LangGraph. The approval of a call is also tied to the calls that were
in sight when it was asked for, so it cannot be spent on others.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from langgraph.errors import GraphInterrupt

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import Decision, PauseRequest
from plan_and_execute._engine.pauses import confirmation_message
from plan_and_execute._plan.resolving import copy_data
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._runtime.context import JobContext, PendingCall
from plan_and_execute._runtime.langchain_internals import answering_interrupts, parallel_task_index

_UNSEEN = "The step called interrupt(), and caught the GraphInterrupt that holds its question."


class Question(str):
    """An interrupt that can only be answered in words."""


def listening(context: JobContext) -> dict[str, Any]:
    """The `configurable` keys that bring a step's interrupts to its context."""
    return answering_interrupts(partial(_answer_interrupt, context))


def note_calls(context: JobContext, tool_calls: list[Any]) -> None:
    """Say which calls an approval would be about, if one were asked for here next."""
    context.calls_in_sight[_call_key(context)] = tool_calls


def note_interrupt(
    context: JobContext, error: BaseException, call: PendingCall | None = None
) -> None:
    """If the error is an unanswered `interrupt()`, make its question the step's pause."""
    if not isinstance(error, GraphInterrupt) or not error.args or not error.args[0]:
        return
    place = call.key if call else _place(context)
    if (unseen := context.unanswered.pop(place, None)) is None:
        return
    asked = error.args[0][0]
    requests = _reviews(asked.value, asked.response_schema, unseen) or [
        _question(asked.value, unseen.key)
    ]
    undecided = (request for request in requests if _decision(context, request.key, unseen) is None)
    context.requests.setdefault(place, next(undecided, requests[0]))


def _call_key(context: JobContext) -> CallId | None:
    return None if context.call is None else context.call.key


def _place(context: JobContext) -> CallId:
    if context.call is not None:
        return context.call.key
    return context.stand_in.call.key.around() if context.stand_in else context.turn_key


def _answer_interrupt(context: JobContext) -> Any:
    """What `interrupt()` is to return, or `None` for it to raise while the user decides."""
    place = _place(context)
    answered = context.interrupts.get(place, 0)
    key = place.question(answered)
    in_sight = context.calls_in_sight.get(_call_key(context), [])
    if context.call is None and (index := parallel_task_index()) is not None:
        in_sight = in_sight[index : index + 1]  # a replaced agent gives each call a task
    seen = " ".join(digest([call["name"], call["args"]]) for call in in_sight)
    unseen = PauseRequest("question", _UNSEEN, key, value=_UNSEEN, fingerprint=seen)
    if (answer := _decided(context, unseen)) is None:
        if context.unanswered.setdefault(place, unseen).fingerprint != seen:
            # Two tasks are asking, and either may be heard first. No approval fits both.
            context.unanswered[place] = replace(unseen, fingerprint="several")
    else:
        context.interrupts[place] = answered + 1
    return answer


def _decided(context: JobContext, unseen: PauseRequest) -> Any:
    if (alone := _decision(context, unseen.key, unseen)) is not None:
        return copy_data(alone.value) if alone.request.kind == "question" else _verdict(alone)
    if (first := _decision(context, unseen.key.part(0), unseen)) is None:
        return None
    count = len(first.request.value["action_requests"])
    decisions = [_decision(context, unseen.key.part(n), unseen) for n in range(count)]
    if None in decisions:
        return None
    return {"decisions": [_verdict(decision) for decision in decisions if decision]}


def _decision(context: JobContext, key: CallId, now: PauseRequest) -> Decision | None:
    decision = context.journal.transcript.decisions.get(key)
    if decision is None or decision.request.kind == "question":
        return decision
    return (
        decision
        if set(decision.request.fingerprint.split()) <= set(now.fingerprint.split())
        else None
    )


def _question(value: Any, key: CallId) -> PauseRequest:
    if isinstance(value, Question):
        return PauseRequest("question", str(value), key)
    words = value.get("question", value) if isinstance(value, Mapping) else value
    return PauseRequest("question", to_text(words), key, value=copy_data(value))


def _reviews(value: Any, response_schema: Any, unseen: PauseRequest) -> list[PauseRequest]:
    """The tool calls that `HumanInTheLoopMiddleware` wants reviewed, in either of its modes."""
    if not isinstance(value, Mapping):
        return []
    value = copy_data(value)

    def review(call: Mapping[str, Any], choices: list[str], key: CallId) -> PauseRequest:
        name, args = call["name"], dict(call["args"])
        message = confirmation_message(name, args)
        return PauseRequest(
            "tool", message, key, name, args, value, tuple(choices), fingerprint=unseen.fingerprint
        )

    if value.get("type") == "tool_approval":
        schema = json.dumps(response_schema)
        allowed = [choice for choice in ("approve", "edit") if f'"const": "{choice}"' in schema]
        return [review(value, allowed, unseen.key)]
    calls = zip(value.get("action_requests", ()), value.get("review_configs", ()), strict=False)
    return [
        review(call, config["allowed_decisions"], unseen.key.part(position))
        for position, (call, config) in enumerate(calls)
    ]


def _verdict(decision: Decision) -> dict[str, Any]:
    if decision.value is True:
        return {"type": "approve"}
    edited = {"name": decision.request.tool, "args": copy_data(decision.value)}
    return {"type": "edit", "edited_action": edited}
