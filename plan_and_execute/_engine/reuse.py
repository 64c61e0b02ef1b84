"""`reuse=`: which steps of an edited plan need not be done again."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.records import Record, StepReused
from plan_and_execute._engine.settings import KeptStep, Turn, inputs_of
from plan_and_execute._engine.state import RunState, StepState
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.plan import Plan, repointed, without
from plan_and_execute._plan.python.library import INPUTS
from plan_and_execute._plan.python.scope import inputs_read_by, outline, tools_named_by
from plan_and_execute._plan.references import needs, references_in, templates_of
from plan_and_execute._plan.resolving import is_record
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.surprises import is_surprise
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.tables import is_table


def reuse_of(state: StepState, run: RunState) -> list[Record]:
    """The records by which a step keeps its old result and effects, or none if it is to run.

    Once a new effect has been made, a step with effects runs, and the gate judges each of them.
    """
    is_reopened = any(run.log.transcripts[work.id].decisions for work in state.works.values())
    if is_reopened or (kept := _unchanged(state, run)) is None:
        return []
    reuses: list[Record] = []
    slots: Counter[tuple[int | None, CallId]] = Counter()
    for call, old in zip(run.log.calls, run.settings.inherited.calls, strict=False):
        if old.start.step == kept.step.id:
            if call not in run.log.offers.fresh or call in run.log.offers.taken:
                return []
            slot = slots[at := (old.start.item, old.start.key)]
            reuses.append(replace(old.start, step=state.step.id, slot=slot, reuses=call.number))
            slots[at] += 1
    return [*reuses, StepReused(state.step.id, kept.step.id)]


def acted_before(step: Step, run: RunState) -> KeptStep | None:
    """The same step of the reused run, if it made effects that a model could now put otherwise."""
    if run.settings.reuse is None or step.kind != "agent" or run.settings.edition == 2:
        return None
    acted = (kept for kept in run.settings.reuse.steps if kept.made_effects)
    free = (kept for kept in acted if all(kept is not each for each in run.reused.values()))
    return next((kept for kept in free if kept.step.description == step.description), None)


def _unchanged(state: StepState, run: RunState) -> KeptStep | None:
    """The finished step of the reused run that did the same, with the same data, if any."""
    step, before = state.step, run.settings.reuse
    needed = [*needs(step), *([] if step.continues is None else [step.continues])]
    if before is None or step.replan or any(n in run.steps and n not in run.reused for n in needed):
        return None
    if _uses_changed_input(step, run):
        return None
    ids = {step_id: kept.step.id for step_id, kept in run.reused.items()}
    work = _work(repointed(step, ids))
    free = [k for k in before.steps if k.status == "completed" and k.step.id not in ids.values()]
    for kept in sorted(free, key=lambda kept: kept.step.id != step.id):
        may_move = step.kind != "code"  # code's recorded calls are tied to its id
        if (may_move or kept.step.id == step.id) and _work(kept.step) == work:
            is_same = _sees_the_same(state, kept, run) and not _must_read_again(kept, run)
            is_same &= before.task == run.settings.task or not _has_seen_task(kept)
            return kept if is_same and not _follows_other_effects(state, kept, run) else None
    return None


def _has_seen_task(kept: KeptStep) -> bool:
    """A step's model is shown the task, and so is that of an `ask`."""
    results = kept.transcript.results if kept.transcript else ()
    return kept.step.kind == "agent" or any(key.is_reply for key in results)


def _must_read_again(kept: KeptStep, run: RunState) -> bool:
    """Whether it read an error, or code has since acted on it and is now to read afresh."""
    settings, step = run.settings, kept.step
    assert settings.reuse is not None
    if kept.made_effects or step.kind == "agent" or settings.edition == 2:
        return False
    if step.tool is not None and is_surprise(kept.value, settings.spec_of(step.tool)):
        return True
    fed, has_read = {step.id}, bool(tools_named_by(step, settings.tools or ()))
    for old in settings.reuse.steps if has_read else ():
        if not fed.isdisjoint([*needs(old.step), old.step.continues]):
            fed.add(old.step.id)
            if old.step.code and old.made_effects and _sees_its_effects(old, run):
                return True
    return False


def _sees_its_effects(old: KeptStep, run: RunState) -> bool:
    """Whether code runs again that broke off, or that was edited and reads."""
    if old.status != "completed":
        return not old.is_replaced
    is_kept = any(_work(state.step) == _work(old.step) for state in run.current_steps)
    named = tools_named_by(old.step, run.settings.tools or ())
    return not is_kept and not named.isdisjoint(run.settings.read_only)


def input_digests(inputs: Mapping[str, Any]) -> dict[str, str]:
    """A list or a table may be the same object next time, and yet hold something else."""
    return {
        name: digest(value)
        for name, value in inputs.items()
        if isinstance(value, list | dict | set) or is_table(value) or is_record(value)
    }


def without_replaced(plan: Plan, before: Turn) -> Plan:
    """A finished run's plan also lists the steps that a replan replaced. They are not run again."""
    replaced = {
        kept.step.id: _work(kept.step)
        for kept in before.steps
        if kept.is_replaced or _stopped_for_replan(kept, plan)
    }
    gone = {step.id for step in plan.steps if replaced.get(step.id) == _work(step)}
    for step in plan.steps:
        is_cut_off = step.continues in gone and plan.replaced.get(step.continues or 0) is None
        if step.id not in gone and is_cut_off:
            raise ConfigurationError(
                f"Step {step.id} goes on from step {step.continues}, which a replan replaced, so "
                "reuse= cannot bring back its variables. Ask for the change as a follow-up, with "
                "after=."
            )
    return without(plan, gone)


def _stopped_for_replan(kept: KeptStep, plan: Plan) -> bool:
    """Code that called `replan`, and that cannot simply be kept without the call."""
    has_called = kept.transcript is not None and kept.transcript.ending.replan is not None
    return has_called and plan.replaced.get(kept.step.id, [kept.step.id]) != [kept.step.id]


def check_repeats_nothing(plan: Plan, before: Turn, has_own_code: bool) -> None:
    """Raise `ConfigurationError` if a step that made some of its effects could reword them."""
    ids = {kept.step.id for kept in before.steps}
    for kept in before.steps:
        is_partial = kept.status != "completed" and kept.made_effects
        is_partial &= has_own_code or kept.step.kind == "agent"
        steps = (s for s in plan.steps if not kept.is_replaced or s.id not in ids)
        if is_partial and any(_work(step) == _work(kept.step) for step in steps):
            raise ConfigurationError(
                f"Step {kept.step.id} did not finish, but has had effects, which reuse= would "
                "repeat. Change the step or, unless it was cancelled, use agent.retry(run_id)."
            )


def _work(step: Step) -> dict[str, Any]:
    labels = {"description", "depends_on"} if step.kind in ("tool", "code") else set()
    work = step.model_dump(exclude={"id", "status", "variable", "args", *labels})
    return work | {"args": digest(step.args)}


def inputs_used_by(step: Step, run: RunState) -> set[str]:
    """The run's inputs that a step may read."""
    paths = [found.path for found in references_in(templates_of(step)) if found.root == "inputs"]
    in_code = _inputs_in_code(step, run)
    named = {*(str(path[0]) for path in paths if path), *(in_code or ())}
    return {n for n in run.settings.inputs if in_code is None or () in paths or n in named}


def _uses_changed_input(step: Step, run: RunState) -> bool:
    settings = run.settings
    assert settings.reuse is not None
    old, new = inputs_of([*settings.turns, settings.reuse]), settings.inputs
    then, now = settings.reuse.input_digests, settings.input_digests
    return any(
        name not in old
        or (then.get(name) or digest(old[name])) != (now.get(name) or digest(new[name]))
        for name in inputs_used_by(step, run)
    )


def _inputs_in_code(step: Step, run: RunState) -> set[str] | None:
    """With those of earlier turns' functions, which it may call. `None` means all."""
    if run.settings.edition == 2:
        return None if INPUTS in (step.code or "") else set()
    earlier = (each.code or "" for each in run.continued_by(step) if each.id not in run.steps)
    codes = [step.code or "", *(code for code in earlier if INPUTS in outline(code).kept)]
    found = [names for names in map(inputs_read_by, codes) if names is not None]
    return set().union(*found) if len(found) == len(codes) else None


def _earlier_in_run(state: StepState, run: RunState) -> list[int]:
    """The finished steps that it has waited for without naming them."""
    before = (other.step.id for other in run if other.position < state.position)
    return [n for n in before if n in run.outputs] if state.step.depends_on is None else []


def _waited_for_then(kept: KeptStep, run: RunState) -> list[Step]:
    """The finished steps that it waited for in the reused run."""
    assert run.settings.reuse is not None
    earlier = takewhile(lambda each: each is not kept, run.settings.reuse.steps)
    finished, named = (k.step for k in earlier if k.status == "completed"), kept.step.depends_on
    return [step for step in finished if named is None or step.id in named]


def _follows_other_effects(state: StepState, kept: KeptStep, run: RunState) -> bool:
    """Its tools may give something else after other effects than it waited for before."""
    settings, step = run.settings, state.step
    then = {each.id for each in _waited_for_then(kept, run) if settings.calls_effects(each)}
    waits = [n for n in step.depends_on or _earlier_in_run(state, run) if n in run.steps]
    now = [run.reused.get(n) for n in waits if settings.calls_effects(run.steps[n].step)]
    return bool(settings.usable_by(step)) and {each and each.step.id for each in now} != then


def _sees_the_same(state: StepState, kept: KeptStep, run: RunState) -> bool:
    """An agent step with no `depends_on` is shown every earlier result."""
    if state.step.kind != "agent" or state.step.depends_on is not None:
        return True
    then = {each.id for each in _waited_for_then(kept, run) if not each.replan}
    now = [run.reused.get(n) for n in _earlier_in_run(state, run)]
    return {each and each.step.id for each in now} == then
