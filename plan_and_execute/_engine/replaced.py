"""Which steps of a run that was replanned are no part of what it took to succeed."""

from collections.abc import Sequence

from plan_and_execute._engine.state import RunState, StepState
from plan_and_execute._plan.checks import Checker
from plan_and_execute._plan.plan import Plan, repeatable
from plan_and_execute._plan.python.code_checks import ending_problems
from plan_and_execute._plan.python.course import course_of
from plan_and_execute._plan.python.excerpts import (
    heirs_of,
    names_from_outside,
    without_closing_replan,
)
from plan_and_execute._plan.python.scope import Scope
from plan_and_execute._plan.references import steps_referred_to, templates_of
from plan_and_execute._plan.step import Step


def replaced_steps(run: RunState, plan: Plan) -> dict[int, list[int] | None]:
    """The value of `Plan.replaced`, for a plan that lists every step of the run.

    An earlier plan's step goes if it did not finish, handed over to the planner before its end,
    uses a step that goes, or had its effects retraced. Later steps must then make all its effects,
    in their order, or be the same program, mended. They may use none of its variables.
    """
    effects = {state.step.id: _effects(state, run) for state in run}
    last_to_make = {effect: n for n, made in effects.items() for effect in made}
    newest = [state.step.id for state in run.current_steps]
    has_settled = all(state.status == "completed" for state in run.current_steps)
    mended = _mended_rounds(run)
    gone: dict[int, list[int] | None] = {}
    shortened: dict[int, list[int] | None] = {}
    for state in (state for state in run if state.round < run.round):
        step, own = state.step, effects[state.step.id]
        makers = sorted({last_to_make[effect] for effect in own})
        has_replanned = run.code_ending(state).replan is not None
        is_kept = state.status == "completed" and set(makers) <= {step.id} and not step.replan
        is_kept &= not (has_replanned and ending_problems(without_closing_replan(step.code or "")))
        is_kept &= gone.keys().isdisjoint(steps_referred_to(templates_of(step)))
        is_kept &= not (step.continues in gone and _use_variables([step], step.continues, run))
        if state.round in mended:
            gone[step.id] = newest
        elif not is_kept:
            gone[step.id] = None if step.id in makers else makers or newest[:1]
        elif own and (not has_settled or any(effects[n] for n in gone)):
            gone[step.id] = None  # it may yet be retraced, or would overtake an effect
        elif has_replanned:
            shortened[step.id] = [step.id]
    for step_id in gone.keys() & {step.continues for step in plan.steps}:
        heirs = [heir for heir in heirs_of(step_id, plan.steps) if heir.id not in gone]
        if _use_variables(heirs, step_id, run):
            gone[step_id] = None
    replaced = gone | shortened
    if replaced and None not in gone.values():
        rest = repeatable(plan.model_copy(update={"replaced": replaced}))
        return dict.fromkeys(gone) | shortened if _problems(rest, run) else replaced
    return replaced


def _use_variables(steps: Sequence[Step], step_id: int | None, run: RunState) -> bool:
    """Whether they read a variable that this step set, or was given and so may have changed."""
    chain = run.continued_by(Step(id=0, continues=step_id)) if steps else []
    return not names_from_outside(steps).isdisjoint(Scope(chain, ()).bound)


def _mended_rounds(run: RunState) -> set[int]:
    """The plans whose code failed, and which the last plan repeats from a listing of its own."""
    failed = {state.round for state in run.with_status("failed") if state.step.kind == "code"}
    if not (failed := failed - {run.round}):
        return set()
    tools = run.settings.tool_named.values()
    courses = {
        n: course_of([state.step for state in run if state.round == n], tools)
        for n in (*failed, run.round)
    }
    return {n for n in failed if courses[n] is not None and courses[n] == courses[run.round]}


def _effects(state: StepState, run: RunState) -> set[int]:
    """The numbers of the effects that the step made or reused, or may have made."""
    return {
        run.log.source_of(call).number
        for call in run.calls_of(state)
        if not call.start.is_read and call.status not in ("failed", "skipped")
    }


def _problems(plan: Plan, run: RunState) -> list[str]:
    settings = run.settings
    earlier = {step.id: step for step in settings.earlier_steps("completed")}
    tools = None if settings.tools is None else settings.tool_named
    return Checker(tools, completed=earlier).problems(plan)
