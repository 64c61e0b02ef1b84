"""A step's job: calling `execute_step`, and making an outcome of the string that it returns."""

from typing import Any

from plan_and_execute._agent.executor import ErrorText, has_default_agent, toolbox_of
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.calls import Confirm, Replay, Run
from plan_and_execute._engine.jobs import Failure, Outcome, StepJob
from plan_and_execute._gate.gate import ToolGate
from plan_and_execute._gate.tool_steps import run_tool_step
from plan_and_execute._models.replies import as_message, why_no_answer
from plan_and_execute._plan.replies.returns import read_returns
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.overrides import call_hook, is_overridden
from plan_and_execute._toolbox.toolbox import RegisteredTool, guarding


async def do_step(mode: Mode, context: JobContext, executor: Any, job: StepJob) -> Outcome:
    """The outcome of a step that has neither failed nor paused, as far as its context shows."""
    if job.is_cut:
        context.note_cut()
    # The agent that resumes a run may have an override that the one which began it had not.
    is_custom = context.settings.custom_executor or is_overridden(executor, "execute_step")
    is_call_in_code = bool(context.scope) and job.step.kind == "tool"  # its step has been seen
    if is_call_in_code or not is_custom:
        reply = await executor._run_step(mode, context, job.description, job.context, None)
    elif job.step.tool is None:
        if job.has_effects:
            ToolGate(context).raise_doubt()
        reply = await _call_override(mode, context, executor, job, job.description)
    else:
        reply = await _tool_step_for_override(mode, context, executor, job, job.step.tool)
    if isinstance(reply, ErrorText) and context.last_failure is None:
        raise FailureError(Failure(reply.removeprefix("Error: ")))
    if context.last_failure is not None or context.is_waiting:
        return Outcome()
    if is_custom and job.step.kind != "tool":  # a tool step's call it may have made itself
        _raise_if_approval_is_unused(context)
    return _outcome_of(reply, context, job)


def _raise_if_approval_is_unused(context: JobContext) -> None:
    """After a pause an override runs again from its top, and may then take another way."""
    transcript = context.journal.transcript
    for key, decision in transcript.decisions.items():
        request, place = decision.request, key.subject
        is_approved = decision.value is True or isinstance(decision.value, dict)
        if request.is_confirmation and is_approved and place not in transcript.results:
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
) -> Any:
    """The user's code may make the call in a way that we cannot see, so the gate is asked first."""
    spec, key, args = context.settings.spec_of(tool), CallId.direct(), job.args
    if (kept := context.journal.transcript.results.get(key)) is not None and kept.is_skipped:
        return await executor._run_step(mode, context, "", "", None)
    if kept is None:
        verdict = ToolGate(context).preview(key, spec, args)
        # A person may have approved what middleware makes of it.
        may_go_on = isinstance(verdict, Run | Replay) or (
            isinstance(verdict, Confirm) and verdict.was_decided
        )
        if not may_go_on or (isinstance(verdict, Replay) and verdict.result.is_skipped):
            if has_default_agent(executor):
                return await executor._run_step(mode, context, "", "", None)
            return await run_tool_step(mode, context, RegisteredTool.described_by(spec))
        args = verdict.edit if isinstance(verdict, Run) and verdict.edit is not None else args
    shown = excerpt(to_text(args), context.limits.max_context_chars)
    description = f"{job.description}\nCall the tool {tool} with: {shown}".lstrip()
    return await _call_override(mode, context, executor, job, description)


async def _call_override(
    mode: Mode, context: JobContext, executor: Any, job: StepJob, description: str
) -> Any:
    told = job.context
    if job.step.kind == "agent":  # the override may ask a model of its own
        description, told = map(context.safeguards.screen_input, (description, told))
    if job.has_effects:
        await ToolGate(context).set_in_own_code(mode, True)
    with guarding(context, toolbox_of(executor)):
        return await call_hook(mode, executor, "execute_step", description, told)


def _outcome_of(reply: Any, context: JobContext, job: StepJob) -> Outcome:
    output = context.output
    returns = None if output is not None and output.is_skipped else job.step.returns
    if output is not None and (job.step.kind != "agent" or reply == output.text):
        value, text = output.value, to_text(reply) if reply else output.text
        results = {} if context.scope else context.journal.transcript.results
        kept = [key for key, each in results.items() if each is output]
        if kept and not returns:
            return Outcome(text=None if text == output.text else text, from_call=kept[0])
    elif isinstance(reply, str | None) or (hasattr(reply, "content") and not is_table(reply)):
        value = text = _answer_in(reply)
    else:
        value, text = reply, to_text(reply)
    if returns:
        return Outcome(read_returns(value, returns))
    return Outcome(value, None if text == to_text(value) else text)


def _answer_in(reply: Any) -> str:
    message = as_message(reply or "")
    if why := why_no_answer(message):
        raise FailureError(Failure(why))
    return str(message.text)
