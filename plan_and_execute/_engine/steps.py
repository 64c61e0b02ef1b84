"""The life of a step: from ready, through jobs, retries and pauses, to its end."""

from collections.abc import Callable, Iterable
from typing import Any

from plan_and_execute._core.arguments import fingerprint, fit_arguments
from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.records import Done
from plan_and_execute._core.step import step_label
from plan_and_execute._core.text import call_text, excerpt, to_text
from plan_and_execute._core.tool_spec import ToolSpec
from plan_and_execute._core.values import ReferenceResolver
from plan_and_execute._engine import items, prompt_text
from plan_and_execute._engine.calls import Effects
from plan_and_execute._engine.inputs import RunSettings
from plan_and_execute._engine.jobs import Failure, Outcome, PauseRequest, StepJob
from plan_and_execute._engine.outbox import Outbox
from plan_and_execute._engine.pauses import Pauses, confirmation
from plan_and_execute._engine.state import StepGraph, StepState, WorkItem
from plan_and_execute.events import StepFinished, StepStarted

EVENT_CHARS = 2000
_MAX_LOSSES = 5


class StepRules:
    """Moves the board's steps along. What to do when none can move is the machine's business."""

    def __init__(self, settings: RunSettings, dispatch: Outbox) -> None:
        self.board = StepGraph(settings.read_only)
        self.running: dict[str, WorkItem] = {}
        self.pauses = Pauses(settings.run_id)
        self._settings, self._dispatch = settings, dispatch
        self._effects = Effects()

    def new_round(self) -> None:
        """Make room for another plan."""
        unrun = [state for state in self.board.round if state.status in ("pending", "skipped")]
        self._effects.new_round(filter(None, map(self._planned_call, unrun)))
        self.board.new_round()

    def keep_first(self, count: int) -> None:
        """Drop the steps that started early and are not in the final plan."""
        cut = set(self.board.keep_first(count))
        for key in [key for key, unit in self.running.items() if unit.state in cut]:
            del self.running[key]
            self._dispatch.drop(key)
        self.pauses.waiting = [
            waiting
            for waiting in self.pauses.waiting
            if waiting.unit is None or waiting.unit.state not in cut
        ]

    def start_ready(self, may_start: Callable[[StepState], bool]) -> None:
        held, room = [], self._settings.room
        while len(self.running) < room and (unit := self.board.take()):
            if may_start(unit.state):
                self._start(unit)
            else:
                held.append(unit)
        for unit in held:
            self.board.queue(unit)

    def finish(self, key: str, outcome: Outcome) -> None:
        unit = self.running.pop(key)
        state = unit.state
        state.spend += outcome.spend
        state.tools_used.update(dict.fromkeys(outcome.tools_used))
        self._effects.made.update(outcome.effects)
        if outcome.request is not None:
            unit.transcript = outcome.transcript
            unit.attempts -= 1  # going on after a pause is the same attempt
            self.pauses.add(outcome.request, unit)
        elif outcome.failure is None:
            self._succeed(unit, outcome.value, outcome.text)
        elif outcome.failure.kind == "lost" and (
            unit.attempts < _MAX_LOSSES or self._settings.has_effects(state.step)
        ):
            self._recover(unit)
        else:
            self._retry_or_fail(unit, outcome.failure)

    def take_back(self, keys: Iterable[str]) -> None:
        """A job that never began is as if it had not been asked for."""
        for unit in [self.running.pop(key) for key in keys if key in self.running]:
            unit.attempts -= 1
            self.board.queue(unit)

    def lose_running(self) -> None:
        lost, self.running = self.running, {}
        for unit in lost.values():
            self._recover(unit)

    def decide(self, request: PauseRequest, unit: WorkItem, decision: Any) -> None:
        if decision is False:
            self._fail(unit, Failure(f"The user said no to: {request.message}", "final"))
        elif request.kind == "unknown" and isinstance(decision, Done):
            self._succeed(unit, decision.value)
        else:
            if request.key:
                unit.decisions = {**unit.decisions, request.key: decision}
            elif request.kind == "tool":
                unit.confirmed = True
                unit.args = unit.args if decision is True else self._fitted(unit, decision)
            self.board.queue(unit)

    def end(self, state: StepState, failure: Failure | None = None) -> None:
        """Complete or fail a step, and tell of it and of the steps that are skipped for it."""
        state.failure, state.finished = failure, self._dispatch.now
        if failure is None:
            self.board.complete(state)
        skipped = self.board.fail(state) if failure else []
        for ended in (state, *skipped):
            self.announce_end(ended)

    def announce_end(self, state: StepState) -> None:
        self._dispatch.emit(
            StepFinished,
            step_id=state.step.id,
            status=state.status,
            result=state.text and excerpt(state.text, EVENT_CHARS),
            error=state.failure and state.failure.message,
        )

    def abandon(self, reason: str) -> None:
        """End every step that has not ended."""
        self.pauses.waiting.clear()
        for state in self.board.having("running"):
            state.text = items.finished_text(state)
            self.end(state, Failure(reason, "final"))
        for state in self.board.having("pending"):
            state.status = "skipped"
            self.announce_end(state)

    def _start(self, unit: WorkItem) -> None:
        state, step = unit.state, unit.state.step
        if state.status == "pending":
            state.status, state.started = "running", self._dispatch.now
            self._dispatch.emit(StepStarted, step_id=step.id, description=step_label(step))
        if step.replan:
            return  # it runs until the machine has the new plan
        try:
            if step.for_each is not None and unit.item is None:
                self._expand(state)
            elif step.tool is None:
                self._launch(unit)
            else:
                self._start_call(unit, step.tool)
        except PlanError as error:
            self._fail(unit, Failure(str(error)))

    def _expand(self, state: StepState) -> None:
        values = self._values(WorkItem(state))
        state.items = items.listed(state.step, values, self._settings.limits.max_items)
        state.open_items = len(state.items[:1] if self._is_serial(state) else state.items)
        for index in range(state.open_items):
            self.board.queue(WorkItem(state, index))
        if not state.items:
            self._gather(state)

    def _is_serial(self, state: StepState) -> bool:
        return self._settings.calls_effects(state.step)

    def _start_call(self, unit: WorkItem, tool: str) -> None:
        if unit.args is None:
            unit.args = self._fitted(unit, self._values(unit).arguments(unit.state.step.args))
        is_new, unit.is_new = unit.is_new, False
        call = self._fingerprint(unit) if is_new and self._effects.earlier else None
        if call is not None and self._effects.reuse(call):
            self._succeed(unit, self._effects.earlier[call])
        elif tool in self._settings.confirm and not unit.confirmed:
            self.pauses.add(confirmation(tool, unit.args), unit)
        else:
            self._launch(unit)

    def _launch(self, unit: WorkItem, delay: float = 0) -> None:
        state, step, settings = unit.state, unit.state.step, self._settings
        description = context = ""
        if step.tool is None or settings.custom_executor:
            description, context = prompt_text.step_prompt(
                step, self._values(unit), self.board, settings
            )
        job = StepJob(
            step=step,
            item=unit.item,
            description=description,
            context=context,
            args=unit.args or {},
            has_effects=settings.has_effects(step),
            transcript=unit.transcript,
            decisions=unit.decisions,
            earlier_effects=self._effects.earlier,
        )
        unit.attempts += 1
        state.attempts = max(state.attempts, unit.attempts)
        name = f"step {step.id}" if unit.item is None else f"step {step.id}[{unit.item}]"
        self.running[self._dispatch.launch(job, name, delay)] = unit

    def _retry_or_fail(self, unit: WorkItem, failure: Failure) -> None:
        unit.tried += failure.tries
        step = unit.state.step
        may_repeat = not self._settings.has_effects(step)
        delay = self._dispatch.retry(failure, unit.tried, step.id) if may_repeat else None
        if delay is None:
            self._fail(unit, failure)
        else:
            self._launch(unit, delay)

    def _recover(self, unit: WorkItem) -> None:
        step = unit.state.step
        if not self._settings.has_effects(step):
            self.board.queue(unit)
            return
        what = call_text(step.tool, unit.args or {}) if step.tool else step_label(step)
        message = f"Step {step.id} was cut off, and may or may not have run: {what}"
        self.pauses.add(PauseRequest("unknown", message, tool=step.tool, args=unit.args), unit)

    def _succeed(self, unit: WorkItem, value: Any, text: str | None = None) -> None:
        state = unit.state
        text = to_text(value) if text is None else text
        if state.step.tool is not None and self._settings.calls_effects(state.step):
            self._effects.made[self._fingerprint(unit)] = value
        if unit.item is None:
            self.board.outputs[state.step.id], state.text = value, text
            self.end(state)
            return
        state.item_outputs[unit.item], state.item_texts[unit.item] = value, text
        if self._is_serial(state) and unit.item + 1 < len(state.items or ()):
            self.board.queue(WorkItem(state, unit.item + 1))
        else:
            self._close_item(state)

    def _fail(self, unit: WorkItem, failure: Failure) -> None:
        if unit.item is None:
            self.end(unit.state, failure)
        else:
            unit.state.item_failures[unit.item] = failure
            self._close_item(unit.state)

    def _close_item(self, state: StepState) -> None:
        state.open_items -= 1
        if not state.open_items:
            self._gather(state)

    def _gather(self, state: StepState) -> None:
        if state.item_failures:
            state.text = items.finished_text(state)
            self.end(state, items.failure(state))
        else:
            outputs = [output for _, output in sorted(state.item_outputs.items())]
            self.board.outputs[state.step.id], state.text = outputs, items.text(state) or "[]"
            self.end(state)

    def _planned_call(self, state: StepState) -> str | None:
        """The fingerprint of a tool step that has not run, if its arguments are known yet."""
        if state.step.tool is None or state.step.for_each is not None:
            return None
        unit = WorkItem(state)
        try:
            unit.args = self._fitted(unit, self._values(unit).arguments(state.step.args))
        except PlanError:
            return None
        return self._fingerprint(unit)

    def _values(self, unit: WorkItem) -> ReferenceResolver:
        item = (
            None if unit.item is None or unit.state.items is None else unit.state.items[unit.item]
        )
        return ReferenceResolver(self.board.outputs, self._settings.inputs, item)

    def _spec(self, unit: WorkItem) -> ToolSpec:
        name = unit.state.step.tool or ""
        return self._settings.tool_named.get(name) or ToolSpec(name)

    def _fitted(self, unit: WorkItem, args: dict[str, Any]) -> dict[str, Any]:
        return fit_arguments(args, self._spec(unit))

    def _fingerprint(self, unit: WorkItem) -> str:
        return fingerprint(unit.args or {}, self._spec(unit))
