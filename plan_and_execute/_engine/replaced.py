"""Which steps of a run that was replanned are no part of what it took to succeed."""

from plan_and_execute._engine.state import RunState, StepState
from plan_and_execute._plan.checks import Checker
from plan_and_execute._plan.plan import Plan, without
from plan_and_execute._plan.references import steps_referred_to, templates_of


def replaced_steps(run: RunState, plan: Plan) -> dict[int, list[int] | None]:
    """The value of `Plan.replaced`, for a plan that lists every step of the run.

    An earlier plan's step goes if it did not finish, handed over to the planner, uses a step that
    goes, or had its effects retraced. Later steps must then make all its effects, in their order.
    """
    effects = {state.step.id: _effects(state, run) for state in run}
    last_to_make = {effect: n for n, made in effects.items() for effect in made}
    newest = [state.step.id for state in run.current_steps]
    has_settled = all(state.status == "completed" for state in run.current_steps)
    gone: dict[int, list[int] | None] = {}
    for state in (state for state in run if state.round < run.round):
        step, own = state.step, effects[state.step.id]
        makers = sorted({last_to_make[effect] for effect in own})
        is_kept = state.status == "completed" and set(makers) <= {step.id}
        is_kept &= not step.replan and run.code_ending(state).replan is None
        is_kept &= gone.keys().isdisjoint([step.continues, *steps_referred_to(templates_of(step))])
        if not is_kept:
            # Code may have changed the variables of the step that it continues.
            stands_alone = step.continues is None or step.continues in gone
            gone[step.id] = makers or newest[:1] if step.id not in makers and stands_alone else None
        elif own and (not has_settled or any(effects[n] for n in gone)):
            gone[step.id] = None  # it may yet be retraced, or would overtake an effect
    return dict.fromkeys(gone) if gone and _problems(without(plan, gone), run) else gone


def _effects(state: StepState, run: RunState) -> set[int]:
    """The numbers of the effects that the step made or reused, or may have made."""
    calls = (call for work in state.works.values() for call in run.log.of(work.id))
    return {
        call.number if call.start.reuses is None else call.start.reuses
        for call in calls
        if not call.start.is_read and call.status not in ("failed", "skipped")
    }


def _problems(plan: Plan, run: RunState) -> list[str]:
    settings = run.settings
    earlier = {step.id: step for step in settings.earlier_steps("completed")}
    tools = None if settings.tools is None else settings.tool_named
    return Checker(tools, completed=earlier).problems(plan)
