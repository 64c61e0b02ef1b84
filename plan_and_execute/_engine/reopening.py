"""`retry`: taking a run that ended in an error back to the calls that did not finish.

Its steps start again from their tops and replay what they recorded, as after a pause. So all that
is decided here is what they are to forget.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from plan_and_execute._engine import records
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import Transcript
from plan_and_execute._engine.ledger import last_words
from plan_and_execute._engine.outbox import Outbox
from plan_and_execute._engine.repairs import unrepaired
from plan_and_execute._engine.state import RunState, WorkItem
from plan_and_execute._engine.steps import StepRules
from plan_and_execute._engine.tries import ENDING, failed_sub_steps, part_of
from plan_and_execute._plan.result_parts import Done, Skip


def reopen(run: RunState, outbox: Outbox, steps: StepRules) -> None:
    has_completed = all(state.status == "completed" for state in run.current_steps)
    failed = unrepaired(run) if has_completed else None
    outbox.record(records.RunRetried(run.round if failed is None else failed.round))
    if run.plan is None:
        outbox.record(records.DraftsDropped(0))
    elif run.settings.approve and all(state.started is None for state in run.current_steps):
        outbox.record(records.ApprovalRequested())
    for work in list(_unfinished(run)):
        outbox.record(_what_to_forget(work, run))
        if _has_unseen_effects(work, run):
            steps.ask_about(work)
    steps.skip(steps.reschedule())


def _unfinished(run: RunState) -> Iterator[WorkItem]:
    for state in run.current_steps:
        if state.status != "completed":
            items = [None] if state.items is None else state.open_items()
            yield from (state.works[item] for item in items if item in state.works)


def _has_unseen_effects(work: WorkItem, run: RunState) -> bool:
    """Whether doing the work again could repeat something, with the gate none the wiser."""
    calls = [call for call in run.log.of(work.id) if not call.start.is_read]
    if work.state.step.kind == "tool" and any(call in run.log.unsettled for call in calls):
        return False  # the gate asks about that call
    return work.is_in_doubt or any(c.status != "failed" and not c.start.key.is_gated for c in calls)


def _what_to_forget(work: WorkItem, run: RunState) -> records.WorkRetried:
    transcript = run.log.transcripts[work.id]
    unknown = [c.start.key for c in run.log.unknown if c.start.work == work.id]
    unknown = unknown if run.settings.edition > 2 else []
    failed = [key for key, result in transcript.results.items() if result.failure is not None]
    results, replies, tell_at = led_to_failure(work.state.step.kind, transcript)
    set_aside = [*transcript.ending.after_failure]
    for scope, ended in failed_sub_steps(transcript):
        keys, turns, at = led_to_failure(ended.kind, part := part_of(transcript, scope))
        keys += [CallId(turn=n) for n in range(len(part.replies) - turns, len(part.replies))]
        results += [key.inside(scope) for key in (*keys, ENDING)]
        set_aside += [scope + place for place in ended.code.after_failure]
        tell_at = tell_at or (at.inside(scope) if at else None)
    for key in (key for key in failed if key not in results):
        # A surprise stops a try, and leaves no ending of a sub-step to say so.
        failure, is_of_try = transcript.results[key].failure, key.is_nested or work.state.step.tool
        if is_of_try and failure is not None and failure.kind == "final" and key not in unknown:
            results.append(key)
    for key in unknown:  # the step may have gone on from it, so a person is asked on the way
        if key not in results:
            results += [key, *(_of_ask(key.place, transcript, failed) if key.place else ())]
            results += [CallId.direct(key.place)] * bool(key.place)
    lapsed = _lapsed(transcript, results)
    return records.WorkRetried(*work.id, tuple(results), replies, lapsed, (*set_aside,), tell_at)


def led_to_failure(kind: str, transcript: Transcript) -> tuple[list[CallId], int, CallId | None]:
    """Of a step or a sub-step: the `results`, `replies` and `tell_at` of `WorkRetried`."""
    ending, replies, tell_at = transcript.ending, 0, None
    keys = [key for key in transcript.results if key != ENDING]
    own = [key for key in keys if key.is_gated and not key.is_nested]
    failed = [key for key in own if transcript.results[key].failure is not None]
    if kind == "tool":
        results = [key for key in own[-1:] if key in failed]
    elif kind == "agent":
        replies = last_words(transcript.replies)
        last_turn = _of_turn(own, len(transcript.replies) - replies)
        results = [key for key in last_turn if key in failed]
        if len(results) < len(failed):  # it may have worked round those, so it is for it to say
            tell_at = max((key for key in last_turn if key not in failed), default=None)
    else:  # the others were caught, and the code has acted on them
        results = []
        for key in filter(None, [ending.failed_at, *ending.unreached]):
            results += [key] * (key in failed) + _of_ask(key.place, transcript, failed)
    # No call rests on what an override's own model said last.
    results += takewhile(lambda key: key.is_own_reply, reversed(keys))
    return results, replies, tell_at


def _of_turn(keys: Iterable[CallId], turn: int, place: str = "") -> list[CallId]:
    return [key for key in keys if (key.place, key.turn) == (place, turn) and not key.is_reply]


def _of_ask(place: str, transcript: Transcript, failed: list[CallId]) -> list[CallId]:
    """An `ask` in code keeps its model's turns among the results."""
    turns = [key for key in transcript.results if key.place == place and key.is_reply]
    kept = len(turns) - last_words([transcript.results[key].value for key in turns])
    return turns[kept:] + _of_turn(failed, kept, place)


def _lapsed(transcript: Transcript, forgotten: list[CallId]) -> tuple[CallId, ...]:
    """A refusal is asked again, and so is any approval of a call that is yet to be made."""
    return tuple(
        key
        for key, decision in transcript.decisions.items()
        if not isinstance(decision.value, Done | Skip)
        and (
            decision.value is False
            or key.subject in forgotten
            or (decision.request.is_confirmation and key.subject not in transcript.results)
        )
    )
