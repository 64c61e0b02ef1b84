"""Unfinished work in a chat, whose turns are joined only by its messages.

A reply carries a note of the effects that the next turn must not repeat unasked. So that holds even
if the run is gone, though only a run that is still kept can give their results.
"""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from plan_and_execute._agent.options import Runs
from plan_and_execute._agent.requests import StartRequest
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import ToolResult
from plan_and_execute._engine.records import CallStarted, CallStatus
from plan_and_execute._engine.settings import (
    Conversation,
    Inheritance,
    KeptCall,
    Reading,
    Turn,
    unmended,
)
from plan_and_execute._plan.result import RunResult
from plan_and_execute._runtime.safeguards import Safeguards

_KEY = "plan_and_execute"


class _Note(BaseModel):
    """Checkpointers store it, so its fields must not change."""

    done: dict[str, tuple[str, ...]]
    """As in `Turn`, by the run's id."""
    calls: list[tuple[str, str, str, CallStatus]]
    """Of each: its tool, `fingerprint`, `asked` and status."""
    readings: tuple[Reading, ...]
    owed: tuple[str, ...]


def note_of(result: RunResult, safeguards: Safeguards) -> dict[str, Any]:
    """A reply's `response_metadata`. A note with no calls says that the work has been finished."""
    turns = result._conversation.turns
    if result.pause is not None or not any(turn.left.calls for turn in turns):
        return {}
    left = result._conversation.left_over()
    note = _Note(
        done={t.run_id: (*map(safeguards.screen_error, t.done),) for t in unmended(turns, left)},
        calls=[(c.start.tool, c.start.fingerprint, c.start.asked, c.status) for c in left.calls],
        readings=left.readings,
        owed=left.owed,
    )
    return {_KEY: note.model_dump(mode="json")}


def left_in_chat(runs: Runs, request: StartRequest) -> tuple[Conversation | None, RunResult | None]:
    """What the newest note in the history tells of, and its last run if that is kept. It blocks."""
    notes = [m.response_metadata[_KEY] for m in request.messages() if _KEY in m.response_metadata]
    if not notes or not (note := _Note.model_validate(notes[-1])).calls:
        return None, None
    calls = tuple(_call(*each) for each in note.calls)
    turns, result = [], None
    for run_id, done in note.done.items():
        result = runs.read(run_id) if runs.has(run_id) else None
        left = result._conversation.turns[-1].left if result else Inheritance()
        # Like a deleted turn, it adds no history: the chat has that already.
        blank = Turn("", "", done=done, is_deleted=True, run_id=run_id)
        turns.append(replace(blank, left=left if left.calls else Inheritance(calls)))
    whole = Inheritance(calls, readings=note.readings, owed=note.owed)
    return Conversation(tuple(turns), inheritance=lambda: whole), result


def _call(tool: str, fingerprint: str, asked: str, status: CallStatus) -> KeptCall:
    start = CallStarted(0, key=CallId.direct(), tool=tool, fingerprint=fingerprint, asked=asked)
    return KeptCall(start, status, ToolResult(), is_of_earlier_turn=True)
