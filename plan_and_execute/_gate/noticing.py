"""Noticing a result that no model is about to read, and that one should.

`_engine/surprises.py` decides who then looks at it.
"""

from collections.abc import Collection
from typing import Any

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import Failure, Surprise, ToolResult
from plan_and_execute._plan.surprises import is_surprise, leaves_doubt, says_nothing_matches
from plan_and_execute._plan.values.blocks import media_in, readable
from plan_and_execute._plan.values.text import excerpt, quoted
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import safe_message

_ARGUMENT_CHARS = 200


def surprise_in(
    context: JobContext,
    key: CallId,
    tool: str,
    args: Collection[Any],
    result: ToolResult,
    line: int = 0,
) -> Failure | None:
    """The failure with which the step is to stop at this result of its own call, if it is to."""
    job, spec = context.step_job, context.settings.spec_of(tool)
    if job is None or result.failure or result.is_skipped or context.settings.edition == 2:
        return None
    answered = context.journal.transcript.decisions.get(key.question(0))
    is_reply = answered is not None and spec.read_only and answered.request.value is None
    needs_look = is_reply or result.is_made_up
    if not needs_look and (not is_surprise(result.value, spec, args) or media_in([result.value])):
        return None
    text = readable(result.value)
    kind: Any = "reply" if is_reply else "timeout" if leaves_doubt(text) else "error"
    if kind == "error" and spec.read_only and says_nothing_matches(text):
        kind = "nothing"
    question = answered.request.message if answered and is_reply else ""
    surprise = Surprise(key, tool, Surprise.name_of(tool, text, question), kind, line)
    if surprise.name in job.expected or surprise.site in job.expected:
        return None
    call = f"{tool}({excerpt(', '.join(map(quoted, args)), _ARGUMENT_CHARS)})"
    call += " was not carried out. Middleware" if result.is_made_up else ""
    said = f"The user replied: {text}" if is_reply else safe_message(f"{call} returned: {text}")
    return Failure(said, surprise=surprise)
