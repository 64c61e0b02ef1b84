"""The tries of an override: each call of `super()`, of another executor or of `run_plan`.

Whether they have done the step's work is judged from the calls that they made, and never from
their words. `_engine/tries.py` says which of those calls a later try may reuse.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from plan_and_execute._agent.sub_plans import SubPlan
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import Failure, StepJob, ToolResult, TriedCall, cannot_be_saved
from plan_and_execute._engine.records import CallAnswered, WorkRetried
from plan_and_execute._engine.reopening import led_to_failure
from plan_and_execute._engine.repairs import stands_in
from plan_and_execute._engine.run_prompts import used_by
from plan_and_execute._engine.tries import FIRST_TRY
from plan_and_execute._gate.gate import ToolGate
from plan_and_execute._gate.noticing import surprise_in
from plan_and_execute._gate.tried_calls import described, edited
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.references import escape
from plan_and_execute._plan.replies.returns import read_returns
from plan_and_execute._plan.step import Returns, Step
from plan_and_execute._plan.surprises import gives_data
from plan_and_execute._runtime.context import Answer, JobContext
from plan_and_execute._runtime.failures import FailureError, must_raise, to_failure
from plan_and_execute._runtime.journal import JobJournal
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.threads import promise

_EARLIER = "Earlier tries at this step made these calls. Do not repeat one that worked:"
_OR_DONE = "To complete the step all the same, return Done(value) from execute_step."


async def take_try(
    mode: Mode, context: JobContext, work: Callable[[], Awaitable[Answer]], *, is_ours: bool = True
) -> ToolResult:
    """What came of one try. They take turns, since each may reuse the last's calls."""
    own = context.own_code
    with context.run.lock:
        before, own.turn = own.turn, (turn := promise())
    try:
        if before is not None:
            await mode.wait(before)
        context.raise_if_waiting()
        context.raise_if_over()
        # While the work is ours, the journal knows where a crash leaves it.
        is_handed_over = own.is_running and is_ours and not own.has_made_effect
        if is_handed_over:
            await ToolGate(context).set_in_own_code(mode, False)
        own.tries.append(len(own.calls))
        answer = await work()
        own.given = None if answer.is_words or answer.result.failure else answer
        if answer.result.failure is not None:
            context.fail(answer.result.failure)
        if is_handed_over:
            await ToolGate(context).set_in_own_code(mode, True)
        return answer.result
    finally:
        turn.set_result(None)


async def try_plan(
    mode: Mode,
    context: JobContext,
    executor: Any,
    plan: Plan,
    told: str,
    *,
    is_direct: bool = False,
) -> Answer:
    """The work of `run_plan`. The arguments are `SubPlan`'s."""
    _raise_if_unknown(context)
    context.last_failure = context.swallowed_error = None
    try:
        told = _with_earlier_effects(told, context)
        text = await SubPlan(context, executor, plan, told, is_direct=is_direct).answer(mode)
    except (FailureError, PlanError) as error:
        return Answer(ToolResult(failure=to_failure(error)))
    except Exception as error:
        if must_raise(error):
            context.record_error(error, executor.llm)
        raise
    return Answer(ToolResult(text, text), is_words=True)


async def try_step(
    mode: Mode, context: JobContext, executor: Any, job: StepJob, description: str, told: str
) -> Answer:
    """The work of `execute_step`, for the `Executor` that it was called on."""
    own, returns, guest = context.own_code, job.step.returns, executor._as_guest()
    if job.step.kind != "agent" and _is_asked_for_more(context, executor, job, description):
        plan = Plan(steps=[Step(id=1, description=escape(description), returns=returns)])
        return await try_plan(mode, context, guest, plan, told or job.context, is_direct=True)
    if job.step.kind == "agent":  # the gate asks a person about a tool step's own call
        _raise_if_unknown(context)
    if len(own.tries) > 1:
        name = own.next_name("try")
        # Code goes on from where it stopped, so it is no rival of itself.
        own.latest_try = FIRST_TRY if job.step.kind == "code" else name
        context.note_try(own.latest_try)
        told = _with_earlier_effects(told, context)
    if own.names["try"] >= (most := context.limits.max_step_calls):
        raise context.fail_at_limit(Failure(f"Stopped at max_step_calls={most} tries."))
    if job.step.kind == "code":
        answer = await _run_code(mode, context, guest)
    else:
        answer = await guest._run_step(mode, context, description, told)
    if answer.result.failure is not None or answer.result.is_skipped:
        return answer
    if (stop := surprise_at(answer, context, job)) is not None:
        context.fail(stop)
        context.last_failure = None  # it counts only if the override goes on with it
    elif returns and (problem := returns_problem(answer.result.value, returns)):
        return Answer(ToolResult(failure=Failure(problem)))
    return answer


def _is_asked_for_more(context: JobContext, executor: Any, job: StepJob, text: str) -> bool:
    """Whether the text is an instruction for a model, and not the step's own call or code.

    At first, words may be added around the step's. After that only the very same request, to the
    same executor or one with no model, is for the call again.
    """
    own = context.own_code
    if own.first_request is None:
        own.first_request = executor, text
        is_step = text in ("", job.step.description) or own.description in text
    else:
        is_step = text in (own.first_request[1], own.description)
        is_step &= own.first_request[0] is executor or executor.llm is None
    return not is_step and executor._own_agent is None


async def _run_code(mode: Mode, context: JobContext, executor: Any) -> Answer:
    own, journal = context.own_code, context.journal
    mark = CallId.own(own.next_name("code"))  # or each replay would make the call once more
    if own.code and own.code.result.failure and mark not in journal.transcript.results:
        _forget(own.code.result.failure, journal)
        journal.write(CallAnswered(*journal.work, mark, ToolResult()))
    answer: Answer = await executor._run_step(mode, context)
    own.code = answer
    tried, results = journal.transcript.tried_in_code, journal.transcript.results
    own.calls |= {key: call for key, call in [*tried.items()] if key in results}
    return answer


def _forget(failure: Failure, journal: JobJournal) -> None:
    """As on `retry`, code is to come to the call at which it failed as if for the first time."""
    transcript, surprise = journal.transcript, failure.surprise
    keys = [key for key in led_to_failure("code", transcript)[0] if not key.is_own_reply]
    places = [*transcript.ending.after_failure]
    if surprise is not None and surprise.kind == "error":
        places.append(surprise.key.place)
    journal.write(WorkRetried(*journal.work, tuple(keys), set_aside=tuple(places)))
    for entries in (transcript.results, transcript.asked):  # the job's may be only a copy
        for key in [key for key in entries if key in keys or key.place in places]:
            del entries[key]


def _raise_if_unknown(context: JobContext) -> None:
    if (failure := context.own_code.unknown_effect) is not None:
        raise context.fail_at_limit(failure)


def _with_earlier_effects(told: str, context: JobContext) -> str:
    lines = [call.line for call in context.own_code.calls.values() if call.is_effect]
    is_later = len(context.own_code.tries) > 1
    return "\n".join([f"{told}\n\n{_EARLIER}", *lines]) if lines and is_later else told


def real_answer(context: JobContext, job: StepJob) -> Answer | None:
    """The value that the tries have left for the step. `None` if the override's words may serve.

    Raises:
        FailureError: They have not done the step's work.
    """
    own = context.own_code
    if job.step.kind == "tool":
        return own.given or _result_of_tool(context, job)
    if own.code is not None and own.code.result.failure is None:
        return own.code
    if (unmade := _unmade_effect(context, job)) is not None:
        raise _not_done(context, f"No later try made up for this: {unmade.line}")
    if job.step.kind == "code":
        acting = (step for step in context.run.plan().steps if step.kind != "agent")
        if job.step.id in used_by([*acting]):
            raise _not_done(context, "Later steps need the code's values, and it did not finish.")
        later = [*own.calls.values()][own.tries[-1] :]
        if job.has_effects and not any(c.is_effect and not c.failure for c in later):
            raise _not_done(context, "The code did not finish, and the last try made no effect.")
    return own.given


def _result_of_tool(context: JobContext, job: StepJob) -> Answer | None:
    """What the step's call, or the one call that stands in for it, gave in the latest try."""
    own, spec = context.own_code, context.settings.spec_of(job.step.tool or "")
    if spec.name in own.tools_used:  # round the gate, so only the user's code has the result
        return None
    wanted = described(CallId(), spec, edited(context, CallId.direct(), spec, job.args))
    calls = [*own.calls.values()]
    for start in reversed(own.tries):
        worked = [call for call in calls[start:] if not call.failure]
        same = [call for call in worked if call.name == wanted.name]
        alike = same or [c for c in worked if c.tool == spec.name or _stands_in(c, wanted)]
        if len({call.name for call in alike}) > 1:
            raise _not_done(context, f"Several calls were made in place of that of {spec.name}.")
        if alike:
            if (result := context.journal.transcript.results.get(alike[-1].key)) is None:
                return None  # an override has carried out that sub-step itself
            if result.missing is not None:
                raise FailureError(cannot_be_saved(result.missing))
            return Answer(result, alike[-1].key, call=(alike[-1].tool, job.args))
    raise _not_done(context, f"No try made the call of {spec.name}.")


def _unmade_effect(context: JobContext, job: StepJob) -> TriedCall | None:
    """An effect of a failed try that failed itself, and has had no new one in its place."""
    own, owed, made = context.own_code, list[TriedCall](), set[str]()
    end = own.failed_tries[-1][0] if own.failed_tries else 0
    for number, call in enumerate(own.calls.values()):
        same = [each for each in owed if each.name == call.name]
        if not call.is_effect:
            continue
        if call.failure is None:
            # Another call of a tool that code was calling may be for the next item of its loop.
            alike = (each for each in owed if job.step.kind != "code" or each.tool != call.tool)
            same += [each for each in alike if call.name not in made and _stands_in(call, each)]
            owed = [each for each in owed if each not in same[:1]]
            made.add(call.name)
        elif number < end and not gives_data(context.settings.spec_of(call.tool)):
            is_owed = same or any(_rewords(call, each) for each in owed)
            owed += [] if is_owed else [call]
    return next(iter(owed), None)


def _stands_in(new: TriedCall, failed: TriedCall) -> bool:
    return new.is_effect and failed.is_effect and stands_in(new.traits, failed.traits)


def _rewords(call: TriedCall, earlier: TriedCall) -> bool:
    """Whether a model may have asked for it after reading how the earlier one failed."""
    is_later = (call.key.place, call.key.turn) != (earlier.key.place, earlier.key.turn)
    return call.tool == earlier.tool and call.key.turn >= 0 and is_later


def _not_done(context: JobContext, why: str) -> FailureError:
    """A surprise is passed on as it is, since someone may yet say that its call did work."""
    failures = [failure for _, failure in context.own_code.failed_tries]
    if surprises := [failure for failure in failures if failure.surprise]:
        return FailureError(surprises[0])
    message = f"{failures[0].message}\n{why}" if failures else f"{why} {_OR_DONE}"
    return FailureError(Failure(message))


def surprise_at(answer: Answer, context: JobContext, job: StepJob) -> Failure | None:
    """The failure with which the step is to stop, if its answer is a tool's surprising result."""
    key, (tool, args) = answer.recorded_at, answer.call or (job.step.tool, job.args)
    return surprise_in(context, key, tool, args.values, answer.result) if key and tool else None


def returns_problem(value: Any, returns: Returns) -> str | None:
    try:
        read_returns(value, returns)
    except PlanError as error:
        return str(error)
    return None
