"""A step's job: calling `execute_step`, and making an outcome of the string that it returns."""

from dataclasses import replace
from typing import Any

from plan_and_execute._agent.executor import (
    ErrorText,
    checked_reply,
    has_default_agent,
    toolbox_of,
)
from plan_and_execute._agent.tries import real_answer, surprise_at
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.calls import Confirm, Replay, Run
from plan_and_execute._engine.jobs import Failure, Outcome, StepJob, ToolResult
from plan_and_execute._engine.run_prompts import SPLIT_THE_WORK
from plan_and_execute._engine.shortening import Shortener
from plan_and_execute._engine.tries import FIRST_TRY
from plan_and_execute._gate.gate import ToolGate
from plan_and_execute._gate.tool_steps import run_tool_step
from plan_and_execute._gate.tried_calls import edited
from plan_and_execute._plan.references import steps_referred_to
from plan_and_execute._plan.replies.returns import read_returns
from plan_and_execute._plan.result_parts import Done
from plan_and_execute._plan.values.blocks import MAX_MEDIA
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._runtime.context import Answer, JobContext
from plan_and_execute._runtime.failures import FailureError, must_raise
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.overrides import call_hook, is_overridden
from plan_and_execute._toolbox.toolbox import RegisteredTool, guarding


async def do_step(mode: Mode, context: JobContext, executor: Any, job: StepJob) -> Outcome:
    """The step's outcome. Raises `PausedError` if it needs a decision."""
    if job.is_cut:
        raise _too_much(context)
    if len(job.media) > MAX_MEDIA:
        raise _too_much(context, f"{MAX_MEDIA} pictures and files")
    # The agent that resumes a run may have an override that the one which began it had not.
    is_custom = context.settings.custom_executor or is_overridden(executor, "execute_step")
    # A step's own first try needs no record, unless a retry may take it further after a sub-plan.
    asked = [*context.journal.transcript.asked] if is_custom else ()
    if is_custom and (context.path or any(key.is_nested for key in asked)):
        context.note_try(FIRST_TRY)
    if context.is_direct or not is_custom:
        answer = await executor._run_step(mode, context, job.description, job.context)
        return _outcome_of(answer, context, job)
    if job.step.tool is not None:
        return await _tool_step_for_override(mode, context, executor, job, job.step.tool)
    if job.has_effects:
        ToolGate(context).raise_doubt()
    return await _call_override(mode, context, executor, job, job.description)


def _too_much(context: JobContext, limit: str | None = None) -> FailureError:
    limit = limit or f"max_context_chars={context.settings.context_chars}"
    return FailureError(
        Failure(f"Its input exceeds what a model can read ({limit}). {SPLIT_THE_WORK}")
    )


def _raise_if_not_passed(context: JobContext, job: StepJob) -> None:
    """Whatever a model says of a result that it could not read, a tool must have had it."""
    replies = (message for turn in context.journal.transcript.replies for message in turn)
    args = [call["args"] for reply in replies for call in getattr(reply, "tool_calls", ())]
    if not set(job.must_pass).issubset(steps_referred_to(args)):
        raise _too_much(context)


def _raise_if_approval_is_unused(context: JobContext, job: StepJob) -> None:
    """After a pause an override runs again from its top, and may then take another way."""
    transcript = context.journal.transcript
    for key, decision in transcript.decisions.items():
        request, place = decision.request, key.subject
        is_approved = decision.value is True or isinstance(decision.value, dict)
        may_be_its_own = job.step.kind == "tool" and not key.is_nested  # it may make that itself
        is_made = may_be_its_own or place in transcript.results
        if request.is_confirmation and is_approved and not is_made:
            raise FailureError(
                Failure(
                    f"The approved call of {request.tool} was not made: after the pause, "
                    "execute_step did not ask for it again. Keep what it decides in "
                    "current_run().state.",
                    "final",
                )
            )


async def _tool_step_for_override(
    mode: Mode, context: JobContext, executor: Any, job: StepJob, tool: str
) -> Outcome:
    """The user's code may make the call in a way that we cannot see, so the gate is asked first."""
    spec, key, args = context.settings.spec_of(tool), CallId.direct(), job.args
    if (kept := context.journal.transcript.results.get(key)) is not None and kept.is_skipped:
        return _outcome_of(await executor._run_step(mode, context), context, job)
    if kept is None:
        verdict = await ToolGate(context).preview(mode, key, spec, args)
        # A person may have approved what middleware makes of it.
        may_go_on = isinstance(verdict, Run | Replay) or (
            isinstance(verdict, Confirm) and verdict.was_decided
        )
        if not may_go_on or (isinstance(verdict, Replay) and verdict.result.is_skipped):
            if has_default_agent(executor):
                answer = await executor._run_step(mode, context)
            else:
                answer = await run_tool_step(mode, context, RegisteredTool.described_by(spec))
            return _outcome_of(answer, context, job)
    args = edited(context, key, spec, args)  # the same on each replay, as tries are named by it
    shortener = Shortener(context.settings)
    shown = shortener.one(shortener.text_of(args, to_text(args)), shortener.budget)
    if shortener.has_cut and not has_default_agent(executor):  # it has only this text to go by
        raise _too_much(context)
    description = f"{job.description}\nCall the tool {tool} with: {shown}".lstrip()
    return await _call_override(mode, context, executor, job, description)


async def _call_override(
    mode: Mode, context: JobContext, executor: Any, job: StepJob, description: str
) -> Outcome:
    told = job.context
    if job.step.kind == "agent":  # the override may ask a model of its own
        description, told = map(context.safeguards.screen_input, (description, told))
    context.own_code.description = description
    if job.has_effects:
        await ToolGate(context).set_in_own_code(mode, True)
    with guarding(context, toolbox_of(executor)):
        reply = await call_hook(mode, executor, "execute_step", description, told)
    context.raise_if_waiting()
    if context.is_part and context.own_code.tries:
        context.note_try()
    if is_recovered := isinstance(reply, Done):
        context.last_failure, context.own_code.is_in_doubt = context.own_code.unknown_effect, False
        if context.swallowed_error is not None and not must_raise(context.swallowed_error):
            context.swallowed_error = None
    if context.last_failure is not None:
        return Outcome(failure=context.last_failure)
    if isinstance(reply, ErrorText):
        raise FailureError(Failure(reply.removeprefix("Error: ")))
    _raise_if_approval_is_unused(context, job)
    if is_recovered:
        answer = Answer(ToolResult(reply.value, to_text(reply.value)))
        return replace(_outcome_of(answer, context, job), is_recovered=True)
    is_judged = context.own_code.tries and has_default_agent(executor)
    given = real_answer(context, job) if is_judged else context.own_code.given
    if given is not None and (job.step.kind != "agent" or to_text(reply) == given.result.text):
        return _outcome_of(given, context, job, None if reply is None else to_text(reply))
    if isinstance(reply, str | None) or (hasattr(reply, "content") and not is_table(reply)):
        reply = str(checked_reply(reply or "").text)
    return _outcome_of(Answer(ToolResult(reply, to_text(reply))), context, job)


def _outcome_of(
    answer: Answer, context: JobContext, job: StepJob, reworded: str | None = None
) -> Outcome:
    """`reworded` is the text that an override gave in place of the answer's own."""
    result, text = answer.result, reworded or answer.result.text
    if result.failure is not None:
        return Outcome(failure=result.failure)
    if stop := surprise_at(answer, context, job):
        return Outcome(failure=stop)
    if job.must_pass:
        _raise_if_not_passed(context, job)
    if job.step.returns and not result.is_skipped:
        return Outcome(read_returns(result.value, job.step.returns))
    if answer.recorded_at is not None and not context.is_part:
        return Outcome(text=None if text == result.text else text, from_call=answer.recorded_at)
    return Outcome(result.value, None if text == to_text(result.value) else text)
