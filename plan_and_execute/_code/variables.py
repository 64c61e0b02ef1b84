"""A run's variables, brought back by replaying its code on what it recorded. No call is made."""

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from plan_and_execute._code.replay import EvaluatorEnded, Values, prepare
from plan_and_execute._code.session import CodeError, Request, Session
from plan_and_execute._engine.jobs import StepJob
from plan_and_execute._engine.settings import RunSettings, Turn
from plan_and_execute._engine.state import RunState
from plan_and_execute._engine.step_inputs import earlier_code
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.python.library import INPUTS
from plan_and_execute._plan.python.scope import outline
from plan_and_execute._plan.python.syntax import OURS
from plan_and_execute._plan.resolving import copy_data
from plan_and_execute._plan.step import Step


def variables_of(run: RunState, turns: tuple[Turn, ...]) -> dict[str, Any]:
    """What a turn that followed these, the last of which is the run's own, would start with.

    Raises:
        RunError: The replay hit a limit.
    """
    after = RunState(replace(run.settings, turns=turns, reuse=None))
    kept_steps = [k for k in after.settings.remembered if k.status not in ("pending", "skipped")]
    last_of: dict[int | None, int] = {}
    """For each code step: the last that goes on from it, and so has its variables."""
    for step in reversed([kept.step for kept in kept_steps if kept.transcript]):
        last_of.setdefault(step.continues, last_of.setdefault(step.id, step.id))

    @cache
    def left_by(step_id: int) -> dict[str, Any]:
        step = Step(id=0, code="None", continues=step_id)
        earlier = [*earlier_code(step, after)]
        for at, each in enumerate(earlier):  # the caller may since have changed an input
            first = run.log.transcripts.get((each.step.id, None), each.transcript)
            seen = {k: v for k, v in first.seen_with_inputs.items() if k == f"{each.step.id} args"}
            earlier[at] = replace(each, transcript=replace(each.transcript, seen_with_inputs=seen))
        job = StepJob(key="", step=step, description="", earlier=tuple(earlier))
        return _replayed(job, after.settings)

    variables: dict[str, Any] = {}
    for kept in kept_steps:
        step = kept.step
        if kept.transcript is not None:
            left, names = left_by(last_of[step.id]), outline(step.code or "").names | {*step.args}
            variables = {name: value for name, value in variables.items() if name not in step.args}
            variables |= {name: left[name] for name in sorted(names & left.keys())}
        elif step.variable is not None and kept.status == "completed":
            variables[step.variable] = kept.value
    return variables if run.ending else copy_data(variables)  # later steps may need the originals


def _replayed(job: StepJob, settings: RunSettings) -> dict[str, Any]:
    try:
        while True:
            with suppress(EvaluatorEnded), Session.open(settings.limits, Future()) as session:
                values = prepare(session, job, settings)[1]
                own = values.names - values.fixed - {INPUTS}
                names = (name for name in own if not name.startswith(OURS))
                return {name: each for name in names for each in _read(session, values, name)}
    except CodeError as error:
        raise RunError(f"The run's variables cannot be brought back. {error}") from None


def _read(session: Session, values: Values, name: str) -> list[Any]:
    """The variable's value, or nothing if it has none that can leave the evaluator."""
    is_lazy = f"isinstance({name}, {OURS}Lazy) or {OURS}is_iterator({name})"
    try:
        state = session.start(f"[] if {OURS}{is_lazy} else [{OURS}packed({name})]")
        while isinstance(state, Request):  # a generator inside it would make a call
            state = session.unwind()
    except CodeError as error:
        if error.is_limit:
            raise
        return []
    return [values.restored(each) for each in state.value]
