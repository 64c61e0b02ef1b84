"""Noticing a result that no model is about to read, and that one should.

`_engine/surprises.py` decides who then looks at it.
"""

from collections.abc import Callable, Collection
from typing import Any

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import Failure, StepJob, Surprise, ToolResult
from plan_and_execute._plan.surprises import (
    gist,
    is_of_another_kind,
    is_surprise,
    leaves_doubt,
    reads_as_error,
    says_nothing_matches,
)
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.blocks import media_in, readable
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import excerpt, quoted, to_text
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import safe_message

_ARGUMENT_CHARS = 200


def surprise_in(
    context: JobContext,
    key: CallId,
    tool: str,
    arguments: Callable[[], Collection[Any]],
    result: ToolResult,
    line: int = 0,
) -> Failure | None:
    """The failure with which the step is to stop at this result of its own call, if it is to."""
    job, spec = context.step_job, context.settings.spec_of(tool)
    if job is None or result.failure or result.is_skipped or context.settings.edition == 2:
        return None
    decisions = context.journal.transcript.decisions
    answered = decisions.get(key.question(0)) if decisions else None
    is_reply = answered is not None and spec.read_only and answered.request.value is None
    if not (is_reply or result.is_made_up or result.hides_error or is_surprise(result.value, spec)):
        return None
    args, text = arguments(), result.text if result.hides_error else readable(result.value)
    kind: Any = "reply" if is_reply else _kind_of(result, text, spec, args)
    if kind is None:
        return None
    about = [answered.request.message, text] if answered and is_reply else [gist(text, args)]
    surprise = Surprise(key, tool, digest([tool, *about]), kind, line)
    if surprise.name in job.expected or surprise.site in job.expected:
        return None
    if is_reply:
        return Failure(f"The user replied: {text}", surprise=surprise)
    call = f"{tool}({excerpt(', '.join(map(quoted, args)), _ARGUMENT_CHARS)})"
    call += " was not carried out. Middleware" if result.is_made_up else ""
    did = "was made, but in place of the declared type returned" if kind == "type" else "returned"
    advice = "\nIf that is a cache, declare the tool read_only." * result.is_made_up
    return Failure(safe_message(f"{call} {did}: {text}{advice}"), surprise=surprise)


def stock_text_in(job: StepJob, tool: ToolSpec) -> Failure | None:
    """The failure of an effect whose arguments hold a read's words for "nothing found"."""
    texts = () if tool.read_only else job.stock_texts
    if found := [text for text in texts if text in to_text(job.args)]:
        return Failure(f"A read returned {found[0]!r}, and {tool.name} was not called with that.")
    return None


def _kind_of(result: ToolResult, text: str, spec: ToolSpec, args: Collection[Any]) -> str | None:
    is_error = result.is_made_up or result.hides_error or reads_as_error(result.value, spec, args)
    is_in_commands = isinstance(result.message, list)  # which is what `-> list` then describes
    is_odd = is_error or (is_of_another_kind(result.value, spec) and not is_in_commands)
    if not result.is_made_up and (not is_odd or media_in([result.value])):
        return None
    if leaves_doubt(text):
        return "timeout"
    if says_nothing_matches(text if result.hides_error else result.value, spec):
        return "nothing"
    return "error" if is_error or spec.read_only else "type"
