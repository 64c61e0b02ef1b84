"""Whether a deleted run's results must stay, since a later run has made them its own."""

from plan_and_execute._engine.settings import Turn
from plan_and_execute._engine.state import RunState
from plan_and_execute._plan.python.library import INPUTS
from plan_and_execute._plan.python.scope import outline
from plan_and_execute._plan.references import needs, references_in, templates_of
from plan_and_execute._plan.step import Step


def rests_on(run: RunState, turn: Turn) -> bool:
    """Whether a run needs a turn that it holds, to be read or to go on."""
    if turn is run.settings.reuse:
        return True
    if run.ending is None:  # its planner may yet use anything
        return bool(turn.steps or turn.inputs)
    ids = {kept.step.id for kept in turn.steps}
    between = run.settings.turns[run.settings.turns.index(turn) + 1 :]
    later = [kept.step for each in between for kept in each.steps] + [each.step for each in run]
    return any(ids & {*needs(step), step.continues} or _reads_inputs(step, turn) for step in later)


def _reads_inputs(step: Step, turn: Turn) -> bool:
    paths = [each.path for each in references_in(templates_of(step)) if each.root == INPUTS]
    paths += [()] if INPUTS in outline(step.code or "").read else []
    return bool(turn.inputs) and any(not path or path[0] in turn.inputs for path in paths)
