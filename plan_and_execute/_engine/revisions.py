"""Judging a new plan against the run so far."""

from collections.abc import Sequence
from typing import Any

from plan_and_execute._core.checks import Checker
from plan_and_execute._core.errors import ConfigurationError, PlanError
from plan_and_execute._core.numbering import renumber, repointed
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.references import map_strings
from plan_and_execute._core.step import Step
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.state import RunState


def same_work(steps: Sequence[Step], others: Sequence[Step]) -> bool:
    """Whether two lists of steps do the same, however they are numbered."""
    return len(steps) == len(others) and _work(steps) == _work(others)


def _work(steps: Sequence[Step]) -> list[dict[str, Any]]:
    places = {step.id: -place - 1 for place, step in enumerate(steps)}
    work = []
    for step in steps:
        unimportant = {"id", "status", "continues", "variable"}
        unimportant |= {"description"} if step.tool or step.code else set()
        work.append(repointed(step, places).model_dump(exclude=unimportant))
    return work


def size_problem(plan: Plan, run: RunState | None, settings: RunSettings) -> str | None:
    """Why the plan is too long or too short to follow the steps that have run, if it is."""
    limits = settings.limits
    ran = len(run.with_status("completed", "failed", "running")) if run else 0
    if ran + len(plan.steps) > limits.max_steps:
        after = f" after the {ran} that have run" if ran else ""
        return (
            f"The plan has {len(plan.steps)} steps{after}, more than max_steps={limits.max_steps}."
        )
    has_results = settings.turns or (run is not None and run.has_results)
    if not plan.steps and not (plan.answer or "").strip() and not has_results:
        return "The plan is empty: it has no steps and no answer."
    return None


def checker(
    settings: RunSettings, completed: Sequence[Step] = (), failed: Sequence[Step] = ()
) -> Checker:
    return Checker(
        tools=None if settings.tools is None else settings.tool_named,
        inputs=settings.inputs,
        completed={step.id: step for step in (*settings.earlier_steps("completed"), *completed)},
        failed={step.id: step for step in (*settings.earlier_steps("failed"), *failed)},
        may_replan=settings.replan != "never",
    )


def checked(
    plan: Plan, settings: RunSettings, completed: Sequence[Step] = (), failed: Sequence[Step] = ()
) -> Plan:
    """The run's own copy of a plan, with every step pending. Raises `PlanError`."""
    if problems := checker(settings, completed, failed).problems(plan):
        raise PlanError("The plan cannot be run. " + " ".join(problems))
    steps = [
        step.model_copy(update={"status": "pending", "args": map_strings(step.args, _same)})
        for step in plan.steps
    ]
    return plan.model_copy(update={"steps": steps})


def _same(text: str) -> str:
    return text


def checked_edit(plan: Plan, run: RunState) -> Plan:
    """A person's replacement for the plan that awaits approval. Raises `PlanError`."""
    taken = {state.step.id for state in run if state.status != "pending"}
    # `result.plan` also holds the steps that have run, and people edit that too.
    new = [step for step in plan.steps if step.status == "pending" or step.id not in taken]
    plan = plan.model_copy(update={"steps": new})
    if problem := size_problem(plan, run, run.settings):
        raise PlanError(problem)
    check_enforceable(plan, run.settings.can_scope_tools)
    completed = [state.step for state in run.with_status("completed")]
    failed = [state.step for state in run.with_status("failed")]
    taken |= run.settings.earlier.keys()
    return checked(renumber(plan, taken) if taken else plan, run.settings, completed, failed)


def check_enforceable(plan: Plan, can_scope_tools: bool) -> None:
    """Raise `ConfigurationError` if a step needs the stock agent, and there is none."""
    coded = next((step for step in plan.steps if step.code is not None), None)
    if coded is not None and not can_scope_tools:
        raise ConfigurationError(
            f"Step {coded.id} is code, which this executor cannot run. Use an Executor whose agent "
            "is not replaced."
        )
    scoped = next((step for step in plan.steps if step.tools is not None), None)
    if scoped is not None and not can_scope_tools:
        raise ConfigurationError(
            f"Step {scoped.id} limits its tools, which cannot be enforced on this executor. Use "
            "an Executor whose agent is not replaced, or remove tools from the step."
        )
