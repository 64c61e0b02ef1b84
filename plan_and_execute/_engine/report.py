"""A run's state as the `RunResult`, `Plan` and `Pause` that users see. Each is their own copy."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

from plan_and_execute._engine.jobs import Foreseen, TokenUsage, Transcript
from plan_and_execute._engine.ledger import EARLIER_RUN, Call
from plan_and_execute._engine.lessons import routines_called
from plan_and_execute._engine.outlook import AnyCall, name_of
from plan_and_execute._engine.records import RunEnded
from plan_and_execute._engine.replaced import replaced_steps
from plan_and_execute._engine.reuse import inputs_used_by
from plan_and_execute._engine.run_prompts import departures, effect_lines, skipped_calls
from plan_and_execute._engine.settings import Conversation, Inheritance, KeptStep, Turn, latest
from plan_and_execute._engine.state import RunState, StepState, WaitingPause
from plan_and_execute._plan.drawing.plain import count, fallback_text, inert
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.scope import may_replan
from plan_and_execute._plan.references import map_strings
from plan_and_execute._plan.resolving import copy_data
from plan_and_execute._plan.result import RunResult, RunStatus, as_message, make_result
from plan_and_execute._plan.result_parts import CallRecord, ComingCall, Pause, StepRecord, Usage
from plan_and_execute._plan.step import Step, step_label
from plan_and_execute._plan.values.text import excerpt, visible

MORE_MAY_FOLLOW = "More calls may follow that cannot be listed yet."
SMALL_MODEL_ADVICE = (
    "A small model's calls need approval. If a tool only reads, declare that with "
    'read_only=["name"], or tool.metadata = {"read_only": True}.'
)
_MAY_BE_MADE = ("completed", "partial", "unknown", "running")
_UNFINISHED = RunEnded(error="The run has not finished: it was interrupted, or is still going.")


def plan_of(run: RunState) -> Plan:
    """Every step of the run, with its status."""
    plan = (run.plan or Plan()).model_copy(update={"steps": [_step(state) for state in run]})
    given = run.settings.plan.replaced if run.settings.plan else {}
    plan.replaced = given | (replaced_steps(run, plan) if run.round else {})
    return plan


def _step(state: StepState) -> Step:
    args = map_strings(state.step.args, str)
    return state.step.model_copy(update={"status": state.status, "args": args})


def pause_id_of(run: RunState, pause: WaitingPause) -> str:
    return ":".join(filter(None, [run.settings.run_id, str(pause.number), run.settings.nonce]))


def pause_of(run: RunState) -> Pause | None:
    """The decision that the run is waiting for, if any."""
    if (pause := run.shown_pause) is None:
        return None
    request, work = pause.request, pause.work
    step_id, args = work.state.step.id if work else None, request.args
    if request.call is not None:
        start = run.log.calls[request.call].start
        step_id, args = step_id if start.step == EARLIER_RUN else start.step, start.args
    elif work is not None and args is not None:
        args = run.with_planned(work, args, request.planned)
    if request.kind == "tool" and args is not None:
        args = run.settings.shown(request.tool or "", args)
    calls, message = _coming_calls(run, pause, args or {}), request.message
    more_may_follow = bool(calls) and not _is_whole(run, pause)
    if len(calls) > 1:
        message += f" Listed after it: {count(len(calls) - 1, 'call')}."
    if calls and (again := _skipped_before(run, pause)):
        which = "this call" if len(calls) == 1 else f"these of the list: {excerpt(again, 200)}"
        message += f" Earlier, you skipped {which}."
    if more_may_follow and _has_looked(pause):
        message += f" {MORE_MAY_FOLLOW}"
    if run.settings.confirms_by_default and pause is run.first_confirmation:
        message += f" {SMALL_MODEL_ADVICE}"
    return Pause(
        id=pause_id_of(run, pause),
        run_id=run.settings.run_id,
        kind=request.kind,
        message=inert(message if request.kind == "question" else visible(message)),
        step_id=step_id,
        plan=run.plan.model_copy(deep=True) if run.plan and request.kind == "plan" else None,
        tool=request.tool,
        args=copy_data(args),
        value=copy_data(request.value),
        calls=calls,
        more_may_follow=more_may_follow,
    )


def calls_after(run: RunState, pause: WaitingPause) -> Sequence[Foreseen]:
    """The calls that a pause lists after its own."""
    if pause.work is None or not _has_looked(pause):
        return ()
    return run.log.outlooks[pause.work.state.step.id].coming


def _skipped_before(run: RunState, pause: WaitingPause) -> str:
    """The numbers, as the table shows them, of the calls that have been skipped once already."""
    calls: list[AnyCall] = [pause.request, *calls_after(run, pause)]
    return ", ".join(
        str(n) for n, call in enumerate(calls, 1) if name_of(call) in run.log.ever_skipped
    )


def _has_looked(pause: WaitingPause) -> bool:
    return pause.request.ahead is not None or pause.request.is_foreseen


def _coming_calls(run: RunState, pause: WaitingPause, args: dict[str, Any]) -> list[ComingCall]:
    if pause.work is None or pause.request.kind != "tool":
        return []
    step_id, own = pause.work.state.step.id, _one_copy_of_each()
    later = ((c.tool, run.settings.shown(c.tool, c.args)) for c in calls_after(run, pause))
    calls = [(pause.request.tool, args), *later]
    return [ComingCall(step_id=step_id, tool=tool or "", args=own(each)) for tool, each in calls]


def _is_whole(run: RunState, pause: WaitingPause) -> bool:
    """Whether the pause lists all that the run will ask about, if nothing fails or changes."""
    assert pause.work is not None
    settings, paused = run.settings, pause.work.state
    if not (_has_looked(pause) and run.log.outlooks[paused.step.id].is_whole):
        return False
    if settings.replan == "always" and settings.plan is None:
        return False
    left = (s for s in run.current_steps if s is not paused and s.status in ("pending", "running"))
    return not any(may_replan(s.step) or settings.calls_confirmed(s.step) for s in left)


def status_of(run: RunState) -> RunStatus:
    if run.shown_pause is not None:
        return "paused"
    if run.ending is not None and run.ending.error is None:
        return "completed"
    return "partial" if run.has_results else "failed"


def result_of(run: RunState, *, is_live: bool = False) -> RunResult:
    """The run as it stands, finished or not. `is_live` says that a process is at work on it."""
    pause = pause_of(run)
    ending = run.ending or (RunEnded() if pause or is_live else _UNFINISHED)
    usage = _usage(run.total_spend)
    usage.by_role = {role: _usage(share) for role, share in run.spend.items()}
    usage.by_model = {share.model: _usage(share) for share in run.total_spend.by_model}
    usage.by_step = {state.step.id: _usage(state.spend) for state in run if state.spend.calls}
    # While the run can go on, editing a result must not change what later steps get.
    own = _the_same if run.ending else _one_copy_of_each()
    ids = [*run.settings.earlier, *run.steps]
    calls = [c for c in run.log.calls if c.start.is_listed and c.status != "withdrawn"]
    result = make_result(
        run_id=run.settings.run_id,
        task=run.settings.task,
        plan=plan_of(run),
        status="running" if is_live and not (pause or run.ending) else status_of(run),
        thread_id=run.settings.thread_id,
        created_at=run.settings.created_at,
        steps=[_step_record(state, run, own) for state in run],
        calls=[_call_record(call, own) for call in calls],
        outputs={n: own(run.outputs[n]) for n in ids if n in run.outputs},
        warnings=[*_warnings(run), *run.cache_warnings],
        routines=routines_called(run),
        usage=usage,
        duration=run.now,
        answer=ending.answer,
        error=ending.error,
        pause=pause,
        structured_response=ending.structured,
    )
    result._state, result._call_times = run, [call.times for call in calls]
    turns = (*run.settings.turns, _turn_of(run, as_message(result)))
    inheritance = partial(run.log.inheritance, {*run.outputs})
    nonce, is_replacement = run.settings.nonce, run.settings.reuse is not None
    result._conversation = Conversation(turns, nonce, is_replacement, inheritance, run.taken_up_by)
    result._conversation.is_completed = result.status == "completed"
    return result


def result_under_review(run: RunState) -> RunResult:
    """The result that the caller will get, if the review accepts it."""
    ended = copy(run)
    ended.ending = run.under_review
    return result_of(ended)


def _turn_of(run: RunState, reply: str) -> Turn:
    settings, calls = run.settings, run.log.calls
    with_effects = {c.start.step for c in calls if not c.start.is_read and c.status in _MAY_BE_MADE}
    with_effects |= {n for n, kept in run.reused.items() if kept.made_effects}
    with_skips = {*run.reused, *(call.start.step for call in run.log.skipped)}
    departed = departures(run)
    steps = tuple(
        KeptStep(
            state.step,
            state.status,
            run.outputs.get(step_id),
            state.text,
            _replayable(run, state),
            step_id in with_effects,
            tuple(skipped_calls(run, step_id)) if step_id in with_skips else (),
            state.is_input_cut,
            state.round < run.round and (state.step.replan or state.status != "completed"),
            tuple(departed.get(step_id, ())),
        )
        for step_id, state in run.steps.items()
    )
    inputs = settings.inputs_beyond(settings.turns)
    before = latest(settings.turns, settings.reuse)
    model_calls = before.model_calls + run.total_spend.calls
    tool_calls = dict(Counter(before.tool_calls) + run.log.made)
    is_over_or_paused = status_of(run) in ("completed", "paused")
    has_code = any(kept.transcript for kept in steps)
    return Turn(
        settings.task,
        reply,
        steps,
        settings.history,
        inputs,
        settings.input_digests,
        model_calls,
        tool_calls,
        {tool.name: tool.read_only for tool in settings.tools or () if has_code},
        () if status_of(run) == "completed" else tuple(effect_lines(run)),
        injected=settings.injected,
        run_id=settings.run_id,
        left=Inheritance() if is_over_or_paused else run.log.left_by_turn(run.outputs),
    )


def _replayable(run: RunState, state: StepState) -> Transcript | None:
    """What a code step's replay needs, as it stands: a retry may yet add to it."""
    if state.step.kind != "code" or (own := run.log.transcripts.get((state.step.id, None))) is None:
        return None
    return Transcript(
        results=dict(own.results),
        decisions={key: each for key, each in own.decisions.items() if each.value is False},
        ending=own.ending,
        seen_by_code=own.seen_by_code,
        seen_with_inputs=own.seen_with_inputs,
    )


def _warnings(run: RunState) -> list[str]:
    readers = [f"Step {state.step.id}" for state in run if state.is_input_cut]
    readers += ["The summarizer"] * run.summary_request.is_cut
    limit = f"max_context_chars={run.settings.context_chars}"
    cuts = [f"{who} saw only a part of its input, which was cut to fit {limit}." for who in readers]
    fallback = [fallback_text(run.plan.fallback)] if run.plan and run.plan.fallback else []
    return cuts + fallback + (_unused(run) if run.settings.edition > 2 else [])


def _unused(run: RunState) -> list[str]:
    """A warning for each new input that a given plan does not read."""
    settings = run.settings
    if settings.plan is None or not (given := settings.inputs_beyond(settings.turns)):
        return []
    if settings.custom_executor or any(may_replan(state.step) for state in run):
        return []
    answer = Step(id=0, description=settings.plan.answer or "")
    used = [inputs_used_by(step, run) for step in (*settings.plan.steps, answer)]
    unused = (name for name in given if not any(name in each for each in used))
    return [f"The plan never uses the input {name!r}." for name in unused]


def _the_same(value: Any) -> Any:
    return value


def _one_copy_of_each() -> Callable[[Any], Any]:
    copies: dict[int, Any] = {}
    return lambda value: copy_data(value, copies)


def _usage(spend: TokenUsage) -> Usage:
    return Usage(
        model_calls=spend.calls,
        input_tokens=spend.input_tokens,
        output_tokens=spend.output_tokens,
        cached_tokens=spend.cached_tokens,
        reasoning_tokens=spend.reasoning_tokens,
    )


def _step_record(state: StepState, run: RunState, own: Callable[[Any], Any]) -> StepRecord:
    finished_items = {} if state.status == "completed" else state.item_outputs
    under_way = (work.attempts for work in run.running if work.state is state)
    return StepRecord(
        id=state.step.id,
        description=step_label(state.step),
        status=state.status,
        result=state.text,
        error=state.failure.message if state.failure else None,
        attempts=max([state.attempts, *under_way]),
        started=state.started,
        finished=state.finished,
        tools_used=list(state.tools_used),
        items={index: own(value) for index, value in sorted(finished_items.items())},
    )


def _call_record(call: Call, own: Callable[[Any], Any]) -> CallRecord:
    result = call.result
    status: Any = {"running": "unknown", "partial": "failed"}.get(call.status, call.status)
    return CallRecord(
        step_id=call.start.step,
        tool=call.start.tool,
        args=own(call.start.args),
        status=status,
        result=own(result.value) if result.missing is None else result.text,
        error=result.failure.message if result.failure else None,
    )
