"""The code that a step continues, each part with what it was given when it ran."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.step import Step, continued_by
from plan_and_execute._engine.jobs import EarlierCode, Transcript
from plan_and_execute._engine.state import RunState
from plan_and_execute._engine.turns import inputs_of


def earlier_code(step: Step, run: RunState) -> tuple[EarlierCode, ...]:
    """Oldest first."""
    kept, earlier = run.settings.earlier, []
    steps = {each.step.id: each.step for each in (*kept.values(), *run)}
    inputs_then = _inputs_by_step(run)
    for before in continued_by(step, steps):
        inputs, resolver = inputs_then.get(before.id), run.resolver()
        if inputs is None:
            transcript = run.log.transcripts[before.id, None]
        else:
            transcript = kept[before.id].transcript or Transcript()
            resolver = replace(resolver, inputs=inputs)
        with suppress(PlanError):  # it failed for a reference, and never began
            earlier.append(EarlierCode(before, run.variables(before, resolver), transcript, inputs))
    return tuple(earlier)


def _inputs_by_step(run: RunState) -> dict[int, dict[str, Any]]:
    turns = run.settings.turns
    by_turn = (inputs_of(turns[: number + 1]) for number in range(len(turns)))
    pairs = zip(turns, by_turn, strict=True)
    return {kept.step.id: inputs for turn, inputs in pairs for kept in turn.steps}
