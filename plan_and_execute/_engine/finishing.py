"""How a run ends: with its answer, with a failure and what can still be said, or stopped short."""

from itertools import chain

from plan_and_execute._engine import records
from plan_and_execute._engine.jobs import Outcome, SummaryJob
from plan_and_execute._engine.outbox import Outbox
from plan_and_execute._engine.records import RunEnded, SummaryRequested
from plan_and_execute._engine.repairs import unrepaired
from plan_and_execute._engine.run_prompts import (
    departures,
    has_read_anew,
    skipped_calls,
    summary_prompt,
    unused_media,
    was_planned_from_a_part,
)
from plan_and_execute._engine.shortening import Shortener
from plan_and_execute._engine.state import RunState
from plan_and_execute._engine.steps import StepRules
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.references import references_in
from plan_and_execute._plan.values.blocks import MAX_MEDIA
from plan_and_execute._plan.values.rows import answer_text, rows_of
from plan_and_execute.events import AnswerToken

_FROM_A_PART = (
    "The answer rests on only a part of the results: they exceed max_context_chars={}, or hold "
    "pictures that the model was not shown. Have the plan pass them to a tool, to code, or to a "
    "model one piece at a time. If the model can read more, raise Limits(max_context_chars=...)."
)


class FinishingRules:
    """Ends a run once no step will start, with the summarizer's help where that is needed."""

    def __init__(self, run: RunState, outbox: Outbox, steps: StepRules) -> None:
        self._run, self._settings, self._outbox, self._steps = run, run.settings, outbox, steps

    def answer(self, template: str | None) -> None:
        """Every step has completed."""
        if failed := unrepaired(self._run):
            self._outbox.record(records.FailureChanged(failed.failure_text))
            self.give_up("No later call is known to have made up for it.", template)
            return
        doubt = self._doubt_about(template)
        if self._run.has_skips or (self._has_words(template) and departures(self._run)):
            self._answer_afresh(doubt)
            return
        try:
            answer, problem = self._filled(template), None
        except PlanError as error:
            answer, problem = None, f"The plan's answer does not fit the results. {error}"
            self.forget_cached_plan()
        if doubt and answer is None and self._settings.has_summarizer:
            self._request_summary(error=doubt)
        elif doubt:
            self.end(RunEnded(answer or "", doubt))
        elif self._settings.structured or (answer is None and self._settings.has_summarizer):
            self._request_summary(answer or "")
        elif answer is None and problem is None:
            self.end(RunEnded(self._last_result()))
        else:
            self.end(RunEnded(answer or "", problem))

    def _last_result(self) -> str:
        run = self._run
        for state in [state for state in run if state.step.id in run.outputs][-1:]:
            is_rows = self._settings.edition > 2 and rows_of(run.outputs[state.step.id]) is not None
            return answer_text(run.outputs[state.step.id]) if is_rows else state.text or ""
        return ""

    def _doubt_about(self, template: str | None) -> str | None:
        """The error, if a replan has answered from the part of the data that it was shown."""
        run = self._run
        if not (run.round and self._settings.edition > 2 and was_planned_from_a_part(run)):
            return None
        is_sound = not self._has_words(template) and has_read_anew(run, template)
        return None if is_sound else _FROM_A_PART.format(self._settings.context_chars)

    def _has_words(self, template: str | None) -> bool:
        """Whether the answer has words of its own, which only hold if all went as foreseen."""
        is_result = [found.text for found in references_in(template)] == [(template or "").strip()]
        return bool(template) and not is_result and self._settings.edition > 2

    def _answer_afresh(self, error: str | None) -> None:
        """An answer that was written beforehand would claim calls that were not made."""
        if self._settings.has_summarizer:
            self._request_summary(error=error)
            return
        skipped, changed = skipped_calls(self._run), chain(*departures(self._run).values())
        title = "Done, except for what the user skipped:" if skipped else "Done, with changes:"
        self.end(RunEnded("\n".join([title, *skipped, *changed]), error))

    def give_up(self, why: str | None = None, template: str | None = None) -> None:
        """End with the failure, and with what can be said from the work that did finish."""
        try:
            answer = self._filled(template)
        except PlanError:
            answer = None
        error = _joined(self._run.unrecovered, why)
        self._steps.abandon(why or "An earlier step failed.")
        has_news = self._run.has_results or self._run.log.doubts
        if answer is None and has_news and self._settings.has_summarizer:
            self._request_summary(error=error)
        else:
            self.end(RunEnded(answer or "", error))

    def stop(self) -> None:
        """End for the state's `stop_reason`, with no further model call."""
        run = self._run
        self.end(RunEnded(error=_joined(run.unrecovered, run.failures(), run.stop_reason)))

    def _request_summary(self, answer: str = "", error: str | None = None) -> None:
        self._outbox.record(SummaryRequested(answer, error))

    def job(self) -> SummaryJob:
        """The job that the standing request for a summary calls for."""
        request, shortener = self._run.summary_request, Shortener(self._settings)
        results = summary_prompt(self._run, shortener)
        if request.error is not None:  # only then, since a small model would invent a failure
            results += "\n\nSay what could not be done."
        if self._run.plan_request.cause == "rejection":
            results += f"\n\nThis is a second try. {self._run.plan_request.reason}"
        if self._run.has_skips:
            results += "\n\nSay which calls the user skipped."
        is_structured = self._settings.structured and request.error is None
        answer = request.answer if self._settings.screens_answer else ""
        media = unused_media(self._run)
        is_cut = (shortener.has_cut or len(media) > MAX_MEDIA) and (is_structured or not answer)
        return SummaryJob(
            results=results,
            structured=is_structured,
            answer=answer,
            is_cut=is_cut,
            media=media[:MAX_MEDIA],
        )

    def on_summary(self, outcome: Outcome) -> None:
        request = self._run.summary_request
        if outcome.failure is not None:
            why = f"The summary failed: {outcome.failure.message}"
            self.end(RunEnded(error=_joined(request.error, why)))
        else:
            written = "" if self._settings.screens_answer else request.answer
            cut = _FROM_A_PART.format(self._settings.context_chars) if outcome.is_cut else None
            error = _joined(request.error, cut) if cut else request.error
            ending = RunEnded(written or outcome.text or "", error, outcome.value)
            was_streamed = outcome.value is None and not self._settings.has_review
            self._review_or_close(ending, was_streamed=was_streamed)

    def end(self, ending: RunEnded) -> None:
        if ending.answer and self._settings.screens_answer:
            self._outbox.record(SummaryRequested(ending.answer, ending.error))
        else:
            self._review_or_close(ending)

    def end_unanswered(self, *why: str | None) -> None:
        self.close(RunEnded(error=_joined(*why)))

    def _review_or_close(self, ending: RunEnded, *, was_streamed: bool = False) -> None:
        if self._settings.has_review and ending.error is None:
            self._outbox.record(records.ReviewRequested(ending))
        else:
            self.close(ending, was_streamed=was_streamed)

    def close(self, ending: RunEnded, *, was_streamed: bool = False) -> None:
        """End with an answer that nobody else has to see first."""
        if ending.error is not None:
            self._steps.abandon(self._run.stop_reason or ending.error)
            self.forget_cached_plan()
        self._outbox.record(ending)
        if ending.answer and not was_streamed:
            self._outbox.emit(AnswerToken, text=ending.answer)
        if self._run.cache_entry is not None or self._settings.has_routines:
            self._outbox.record(records.CacheUpdateRequested())

    def forget_cached_plan(self) -> None:
        if (entry := self._run.cache_entry) is not None and entry.text is not None:
            self._outbox.record(records.CacheEntryChanged(entry.key))

    def _filled(self, template: str | None) -> str | None:
        if template is None or not template.strip():
            return None
        resolver = self._run.resolver()
        return (resolver.answer if self._settings.edition > 2 else resolver.text)(template)


def _joined(*sentences: str | None) -> str:
    """The sentences in order, less any that an earlier one already holds."""
    text = ""
    for sentence in filter(None, sentences):
        if sentence not in text:
            stop = "" if not text or text.endswith(tuple(".!?。！？")) else "."
            text = f"{text}{stop} {sentence}".strip()
    return text
