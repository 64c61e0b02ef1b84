"""Cutting tools' results to fit a step's prompts, without changing what was sent before."""

from collections.abc import Sequence
from itertools import groupby

from langchain_core.messages import AnyMessage, ToolMessage

from plan_and_execute._agent.llm.sending import history_of
from plan_and_execute._core.blocks import is_media
from plan_and_execute._core.shortening import Shortener
from plan_and_execute._core.text import length_cap
from plan_and_execute._engine.jobs import StepJob
from plan_and_execute._engine.step_prompts import room_for_turn
from plan_and_execute._runtime.context import JobContext


def within_budget(messages: Sequence[AnyMessage], context: JobContext) -> list[AnyMessage]:
    """The messages, with each turn's results cut to the room that the turns before have left.

    So a result is cut alike in every request. Claude refuses a conversation whose earlier turns
    have changed, and any provider's prompt cache misses.
    """
    budget = context.limits.max_context_chars
    used = _in_prompt(context.step_job, context.settings.task)
    of_history = {
        m.tool_call_id for m in history_of(context.settings) if isinstance(m, ToolMessage)
    }
    earlier = [m for m in messages if isinstance(m, ToolMessage) and m.tool_call_id in of_history]
    cap_in_history = length_cap([len(m.text) for m in earlier], budget)
    sent: list[AnyMessage] = []
    shortener = Shortener()
    for are_results, grouped in groupby(messages, lambda m: isinstance(m, ToolMessage)):
        turn = list(grouped)
        if not are_results:
            sent += turn
        elif getattr(turn[0], "tool_call_id", None) in of_history:
            sent += [_cut(message, cap_in_history, Shortener()) for message in turn]
        else:
            cap = length_cap([len(m.text) for m in turn], room_for_turn(budget, used))
            sent += [_cut(message, cap, shortener) for message in turn]
            used += sum(min(len(message.text), cap) for message in turn)
    if shortener.has_cut:
        context.note_cut()
    return sent


def _in_prompt(job: StepJob | None, task: str) -> int:
    """About how many characters of earlier steps' results the step's prompt holds."""
    return 0 if job is None else max(len(job.context) + len(job.description) - len(task), 0)


def _cut(message: AnyMessage, most: int, shortener: Shortener) -> AnyMessage:
    """The message with at most that much text. Pictures and files stay."""
    if (text := shortener.one(str(message.text), most)) == message.text:
        return message
    media = [] if isinstance(message.content, str) else list(filter(is_media, message.content))
    content = [{"type": "text", "text": text}, *media] if media else text
    return message.model_copy(update={"content": content})
