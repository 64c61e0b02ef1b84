"""A sub-step's way to the run's journal, in which all that it does is its step's work."""

from dataclasses import replace
from typing import Any, TypeVar

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.calls import Ask, Take, Verdict
from plan_and_execute._engine.jobs import LaterItem, ToolResult
from plan_and_execute._engine.records import (
    CallAnswered,
    CallEnded,
    CallStarted,
    CodeEnded,
    DecisionTaken,
    JobRecord,
    ModelReplied,
    WorkRetried,
)
from plan_and_execute._engine.tries import part_of
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.modes import Mode

T = TypeVar("T")


class SubJournal(JobJournal):
    """Puts the scope on each id that goes out, and takes it off each that comes back.

    `outer` is the step's journal. `own` is the one that the sub-plan's machine has for the
    sub-step: it is given only the transcript.
    """

    def __init__(self, outer: JobJournal, own: JobJournal, scope: str) -> None:
        self.work, self.lock, self.transcript = outer.work, outer.lock, own.transcript
        self.unsettled: set[tuple[CallId, int]] = set()
        """The effects of this job that are under way, or of unknown outcome."""
        self._outer, self._own, self._scope = outer, own, scope
        with self.lock:
            part, kept = part_of(outer.transcript, scope), self.transcript
        kept.replies, kept.model_calls, kept.ending = part.replies, part.model_calls, part.ending
        kept.results, kept.asked, kept.decisions = part.results, part.asked, part.decisions

    def judge(self, call: CallStarted) -> Verdict | Take:
        return self._inward(self._outer.judge(replace(call, key=call.key.inside(self._scope))))

    def _inward(self, verdict: T) -> T:
        if isinstance(verdict, Take):
            record = replace(verdict.record, key=verdict.record.key.out_of(self._scope))
            return replace(verdict, record=record, then=self._inward(verdict.then))
        if isinstance(verdict, Ask):
            request = replace(verdict.request, key=verdict.request.key.out_of(self._scope))
            return replace(verdict, request=request)
        return verdict

    def kept_reply(self, question: str) -> list[Any] | None:
        return self._outer.kept_reply(question)

    def is_needed(self, tool: str, has_read: bool) -> bool | None:
        return self._outer.is_needed(tool, True)  # whoever wrote the sub-plan may have

    def later_items(self) -> list[LaterItem]:
        return self._own.later_items()

    def write(self, record: JobRecord) -> None:
        own = self.transcript
        with self.lock:
            match record:
                case CodeEnded():
                    own.ending = record.ending
                case ModelReplied():
                    key = record.key or CallId(turn=len(own.replies))
                    self._outer.write(replace(record, key=key.inside(self._scope)))
                    if record.key:
                        own.results[key] = ToolResult(record.messages)
                    else:
                        own.replies.append(record.messages)
                case CallStarted() | CallEnded() | CallAnswered() | DecisionTaken():
                    self._write_of_call(record)
                case WorkRetried():
                    keys = tuple(key.inside(self._scope) for key in record.results)
                    places = tuple(self._scope + place for place in record.set_aside)
                    self._outer.write(replace(record, results=keys, set_aside=places))
                case _:
                    self._outer.write(record)

    def _write_of_call(
        self, record: CallStarted | CallEnded | CallAnswered | DecisionTaken
    ) -> None:
        key, whole, own = record.key.inside(self._scope), self._outer.transcript, self.transcript
        self._outer.write(replace(record, key=key))
        if isinstance(record, CallStarted) and not record.is_read:
            own.asked[record.key] = record.asked
            if record.is_made:
                self.unsettled.add((key, record.slot))
        elif isinstance(record, CallEnded) and record.status != "unknown":
            self.unsettled.discard((key, record.slot))
        elif isinstance(record, CallAnswered) and key in whole.results:
            own.results[record.key] = whole.results[key]
        elif isinstance(record, DecisionTaken) and key in whole.decisions:
            own.decisions[record.key] = whole.decisions[key]

    async def save(self, mode: Mode, *, is_for_effect: bool = True) -> None:
        await self._outer.save(mode, is_for_effect=is_for_effect)
