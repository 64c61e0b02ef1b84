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
    then = _inputs_and_tools_by_step(run)
    for before in continued_by(step, steps):
        (inputs, tools), resolver = then.get(before.id, (None, None)), run.resolver()
        if inputs is None:
            transcript = run.log.transcripts[before.id, None]
        else:
            transcript = kept[before.id].transcript or Transcript()
            resolver = replace(resolver, inputs=inputs)
        with suppress(PlanError):  # it failed for a reference, and never began
            args = run.variables(before, resolver)
            earlier.append(EarlierCode(before, args, transcript, inputs, tools))
    return tuple(earlier)


def _inputs_and_tools_by_step(run: RunState) -> dict[int, tuple[dict[str, Any], dict[str, bool]]]:
    turns = run.settings.turns
    by_turn = (inputs_of(turns[: number + 1]) for number in range(len(turns)))
    pairs = zip(turns, by_turn, strict=True)
    return {kept.step.id: (inputs, turn.tools) for turn, inputs in pairs for kept in turn.steps}
