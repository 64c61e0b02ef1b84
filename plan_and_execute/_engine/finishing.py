"""How a run ends: with its answer, with a failure and what can still be said, or stopped short."""

from dataclasses import replace

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.values import ReferenceResolver
from plan_and_execute._engine import prompt_text
from plan_and_execute._engine.errand import Errand
from plan_and_execute._engine.inputs import RunSettings
from plan_and_execute._engine.jobs import CacheJob, Outcome, SummaryJob
from plan_and_execute._engine.outbox import Outbox
from plan_and_execute._engine.report import FinalOutcome
from plan_and_execute._engine.steps import StepRules
from plan_and_execute.events import AnswerToken


class FinishingRules:
    def __init__(
        self, settings: RunSettings, dispatch: Outbox, steps: StepRules, errand: Errand
    ) -> None:
        self.ending: FinalOutcome | None = None
        """Set once no step will start. The summary may still be on its way."""
        self.stop_reason: str | None = None
        """Set when the run must end as soon as its running steps have."""
        self.unrecovered: str | None = None
        """The failure that no new plan has yet got round."""
        self.cacheable: CacheJob | None = None
        self._settings, self._dispatch, self._steps, self._errand = (
            settings,
            dispatch,
            steps,
            errand,
        )
        self._board = steps.board

    def answer(self, template: str | None) -> None:
        """Every step has completed."""
        try:
            answer, problem = self._filled(template), None
        except PlanError as error:
            answer, problem = None, f"The plan's answer does not fit the results. {error}"
            self.forget_cached_plan()
        if self._settings.structured or (answer is None and self._settings.has_summarizer):
            self._summarize(FinalOutcome(answer or ""))
        elif answer is None and problem is None:
            texts = [state.text for state in self._board if state.step.id in self._board.outputs]
            self.end(FinalOutcome("".join(filter(None, texts[-1:]))))
        else:
            self.end(FinalOutcome(answer or "", problem))

    def give_up(self, why: str | None = None, template: str | None = None) -> None:
        """End with the failure, and with what can be said from the work that did finish."""
        try:
            answer = self._filled(template)
        except PlanError:
            answer = None
        ending = FinalOutcome(answer or "", _joined(self.unrecovered, why))
        self._steps.abandon(why or "An earlier step failed.")
        if answer is None and self._board.outputs and self._settings.has_summarizer:
            self._summarize(ending)
        else:
            self.end(ending)

    def stop(self) -> None:
        """End for `stop_reason`, with no further model call."""
        error = _joined(self.unrecovered, self._board.failures(), self.stop_reason)
        self.end(FinalOutcome(error=error))

    def on_summary(self, outcome: Outcome) -> None:
        assert self.ending is not None
        if outcome.failure is not None:
            error = _joined(self.ending.error, f"The summary failed: {outcome.failure.message}")
            self.end(FinalOutcome(error=error))
        else:
            ending = FinalOutcome(
                self.ending.answer or outcome.text or "", self.ending.error, outcome.value
            )
            self.end(ending, was_streamed=outcome.value is None)

    def end(self, ending: FinalOutcome, *, was_streamed: bool = False) -> None:
        self.ending = ending
        if ending.error is not None:
            self._steps.abandon(self.stop_reason or ending.error)
            self.forget_cached_plan()
        if ending.answer and not was_streamed:
            self._dispatch.emit(AnswerToken, text=ending.answer)
        self._errand.set(self.cacheable)

    def forget_cached_plan(self) -> None:
        if self.cacheable is not None:
            self.cacheable = replace(self.cacheable, text=None)

    def _summarize(self, ending: FinalOutcome) -> None:
        results = prompt_text.summary_prompt(self._board, self._settings)
        if ending.answer:
            results += f"\n\nThe answer: {ending.answer}"
        if ending.error is not None:  # only then, since a small model would invent a failure
            results += "\n\nSay what could not be done."
        self.ending = ending
        structured = self._settings.structured and ending.error is None
        self._errand.set(SummaryJob(results=results, structured=structured))

    def _filled(self, template: str | None) -> str | None:
        if template is None or not template.strip():
            return None
        return ReferenceResolver(self._board.outputs, self._settings.inputs).text(template)


def _joined(*sentences: str | None) -> str:
    """The sentences in order, less any that an earlier one already holds."""
    text = ""
    for sentence in filter(None, sentences):
        text = text if sentence in text else f"{text} {sentence}".strip()
    return text
