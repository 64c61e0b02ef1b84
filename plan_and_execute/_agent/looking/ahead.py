"""What a paused step has ahead of it: the rest of its reply, of its code, or of its items."""

from contextlib import suppress
from dataclasses import replace

from plan_and_execute._agent.looking.rehearsal import CannotForesee, Rehearsal
from plan_and_execute._core.arguments import unknown_arguments
from plan_and_execute._core.step import Step
from plan_and_execute._engine.jobs import Ahead, PauseRequest, StepJob
from plan_and_execute._engine.outlook import without_repeats
from plan_and_execute._runtime.context import JobContext


def needs_look(context: JobContext, request: PauseRequest) -> bool:
    job = context.step_job
    if job is None or context.is_looking or request.is_foreseen or request.ahead is not None:
        return False
    is_call_in_code = bool(context.scope) and job.step.tool is not None  # the code looks for it
    is_one_of_many = job.item is not None and not context.settings.takes_turns(job.step)
    return request.is_confirmation and not is_call_in_code and not is_one_of_many


def look_ahead(context: JobContext) -> Ahead:
    """The calls under `confirm` that follow the one at which the job has paused. It blocks."""
    assert context.step_job is not None
    job, rehearsal, is_whole = context.step_job, Rehearsal(context), False
    with context.in_parts(), suppress(CannotForesee):
        if job.step.tool is None and job.step.code is None:
            _look_at_reply(context, job, rehearsal)  # the model may then ask for anything
        else:
            is_whole = _look_at_work(context, job, rehearsal)
    return Ahead(without_repeats(rehearsal.calls), is_whole)


def _look_at_reply(context: JobContext, job: StepJob, rehearsal: Rehearsal) -> None:
    paused_at = min(context.requests)
    for key, (tool, args) in sorted(context.held_calls.items()):
        spec = context.settings.spec_of(tool)
        would_be_made = context.allows(tool) and not unknown_arguments(args, spec)
        is_to_come = key > paused_at and key not in context.journal.transcript.results
        if is_to_come and would_be_made and tool in context.settings.confirm:
            step = Step(id=job.step.id, tool=tool)
            rehearsal.outcome_of(StepJob(step=step, item=job.item, description="", args=args))


def _look_at_work(context: JobContext, job: StepJob, rehearsal: Rehearsal) -> bool:
    """Returns whether the step can make no other call under `confirm`."""
    from plan_and_execute._agent.looking.code import look_at_code

    journal, is_code, is_whole = context.journal, job.step.code is not None, True
    if is_code:
        is_whole = look_at_code(context, job, journal.transcript, rehearsal, min(context.requests))
    for later in () if job.item is None else journal.later_items():
        if later.args is None:
            return False
        item_job = replace(job, item=later.item, args=later.args)
        if is_code:
            is_whole &= look_at_code(context, item_job, later.transcript, rehearsal)
        else:
            rehearsal.outcome_of(item_job)
    return is_whole
