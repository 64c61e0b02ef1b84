"""The rules for a tool call, whoever makes it: replay, reuse, ask a person, or run it.

They only read the log. `ToolGate` acts on the verdict.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from plan_and_execute._core.fingerprints import digest
from plan_and_execute._core.records import Done
from plan_and_execute._core.text import call_text, excerpt
from plan_and_execute._engine.call_log import Call, CallLog, given_by_hand, slot_key
from plan_and_execute._engine.jobs import Decision, PauseRequest, ToolResult
from plan_and_execute._engine.records import CallStarted


@dataclass(frozen=True, slots=True)
class Replay:
    """This step has made the call already, or a person has given its result."""

    slot: int
    result: ToolResult


@dataclass(frozen=True, slots=True)
class Reuse:
    """An earlier plan made the call, as number `source`."""

    slot: int
    source: int
    result: ToolResult


@dataclass(frozen=True, slots=True)
class Confirm:
    """A person must approve the call first."""

    slot: int
    made_before: str | None = None
    """What was made when an earlier plan asked for this call, if that was something else."""


@dataclass(frozen=True, slots=True)
class Ask:
    """A person must first say what became of another call."""

    request: PauseRequest


@dataclass(frozen=True, slots=True)
class Run:
    """Make the call, with a person's arguments if they edited it."""

    slot: int
    edit: dict[str, Any] | None = None


Verdict: TypeAlias = Replay | Reuse | Confirm | Ask | Run


def judge(call: CallStarted, confirm: Collection[str], log: CallLog) -> Verdict:
    """What to do about a call that is about to start."""
    place, decisions = log.at(call.work, call.key), log.transcripts[call.work].decisions
    ahead = [earlier for earlier in place[call.slot :] if earlier.start.tool == call.tool]
    slot = len(place)
    if call.is_read:  # it takes the slot of its last try, and so that try's approval
        slot = next((earlier.start.slot for earlier in ahead if earlier.start.is_read), slot)
    decision = decisions.get(slot_key(call.key, slot))
    if decision is not None and decision.request.tool != call.tool:
        decision = None
    if not call.is_read and (verdict := _judge_effect(call, slot, ahead, decision, log)):
        return verdict
    if decision is not None and isinstance(decision.value, dict):
        return Run(slot, edit=decision.value)
    if call.tool not in confirm or _approves(decision, call):
        return Run(slot)
    return Confirm(slot)


def _judge_effect(
    call: CallStarted, slot: int, ahead: list[Call], decision: Decision | None, log: CallLog
) -> Verdict | None:
    """The verdict on an effect that may have been made already, or `None` if it is new.

    `ahead` are the calls of its tool that its step made at this place before a pause or a crash.
    """
    for earlier in ahead:
        is_retried = earlier.status == "failed" and _approves(decision, call)
        if earlier.status in ("completed", "failed") and earlier.answers(call) and not is_retried:
            return Replay(earlier.start.slot, earlier.result)
    # Middleware or a person may have made something else of the same request.
    differing = next((earlier for earlier in ahead if earlier.is_finished_effect), None)
    source = differing or _reusable(call, log)
    if decision is not None and isinstance(done := decision.value, Done):
        if source is None or done.value is not None:
            return Replay(slot, given_by_hand(done))
        return (
            Replay(slot, source.result) if differing else Reuse(slot, source.number, source.result)
        )
    if decision is None and source is not None:
        # With no key we did not see it being made, and know only what was asked for.
        if not differing and (source.start.fingerprint == call.fingerprint or not source.start.key):
            return Reuse(slot, source.number, source.result)
        return Confirm(slot, made_before=_text(source))
    doubt = _ask_if_repeated(call, slot, log) or ask_if_undone(log)
    return None if doubt is None else Ask(doubt)


def _approves(decision: Decision | None, call: CallStarted) -> bool:
    """An approval is good for the call that was shown, and no other."""
    if decision is None or decision.value is not True:
        return False
    return decision.request.fingerprint == call.fingerprint


def _ask_if_repeated(call: CallStarted, slot: int, log: CallLog) -> PauseRequest | None:
    """The pause for a call that may have had its effect already, if this is one.

    A model that tries again may reword the call, so within a step one shared value is enough.
    """
    given_up = [earlier for earlier in log.at(call.work, call.key) if earlier.status == "running"]
    for earlier in (*log.unsettled, *given_up):
        start = earlier.start
        is_same = start.fingerprint == call.fingerprint or start.asked == call.asked
        is_reworded = (
            start.work == call.work
            and start.key != call.key
            and any(digest(value) in earlier.traits for value in call.args.values())
        )
        if start.tool == call.tool and (is_same or is_reworded):
            return ask_if_made(earlier, slot_key(call.key, slot))
    return None


def _reusable(call: CallStarted, log: CallLog) -> Call | None:
    """The oldest effect of an earlier plan that is this call, or else was asked for like it."""
    if log.due[call.asked] > 0 and log.restated[call.asked] <= 0:
        return None
    made, asked = (log.reusable.get(each, ()) for each in (call.fingerprint, call.asked))
    same = (source for source in made if source.start.fingerprint == call.fingerprint)
    alike = (source for source in asked if source.start.tool in (call.tool, ""))
    return next(same, None) or next(alike, None)


def repeats_due(unmade: Iterable[str], log: CallLog) -> Counter[str]:
    """Of the calls that a plan did not get to, the repeats that it would really have made."""
    made = {call.start.asked for call in log.calls if call.is_finished_effect}
    due: Counter[str] = Counter()
    for asked, times in Counter(unmade).items():
        if asked in made:
            # As in `_reusable`: restated calls are reused, due ones made, and the rest reused.
            restated = min(times, max(log.restated[asked], 0))
            rest = max(times - restated - max(log.due[asked], 0), 0)
            due[asked] = times - min(restated + rest, len(log.reusable.get(asked, ())))
    return +due


def cut_off_message(step_id: int, what: str) -> str:
    return f"Step {step_id} was cut off, and may or may not have run: {what}"


def ask_if_made(call: Call, key: str) -> PauseRequest:
    """The pause for an effect that started and did not finish. `True` approves it at `key`."""
    start, message = call.start, cut_off_message(call.start.step, _text(call))
    if call.status == "partial":
        message = (
            f"Step {start.step} failed after some of its effects: {_text(call)}. Run it again?"
        )
    elif call.result.raised is not None and call.result.failure is not None:
        message = (
            f"In step {start.step}, {_text(call)} may or may not have run "
            f"({excerpt(call.result.failure.message, 200)}). Make the call again? A tool that "
            "is declared read_only is tried again without asking."
        )
    return replace(_about(call, message), key=key, fingerprint=start.fingerprint, asked=start.asked)


def ask_if_undone(log: CallLog) -> PauseRequest | None:
    """The pause for the first reused effect that a later one may have undone, if there is one.

    A later effect may have if it has the same tool or shares an argument's value. It does not
    count if it was reused too, or if the first was made again after it.
    """
    if log.standing_doubt is not None or not log.unchecked:
        return log.standing_doubt
    reused = log.reused | {call.start.reuses for call in log.unchecked}
    later: dict[str, Call] = {}
    undone_by: dict[str, Call | None] = {}
    for call in reversed([call for call in log.calls if call.is_finished_effect]):
        undoers = (later[trait] for trait in call.traits if trait in later)
        undone_by.setdefault(call.start.fingerprint, next(undoers, None))
        if call.number not in reused and call.start.tool:
            later.update(dict.fromkeys(call.traits, call))
    for reuse in log.unchecked:
        assert reuse.start.reuses is not None
        if undoer := undone_by.get(log.calls[reuse.start.reuses].start.fingerprint):
            return _about(
                reuse,
                f"Step {reuse.start.step} reused an earlier {_text(reuse)}, but {_text(undoer)} "
                "came after that and may have undone it. Make the call again?",
            )
    return None


def _about(call: Call, message: str) -> PauseRequest:
    return PauseRequest("unknown", message, tool=call.start.tool, call=call.number)


def _text(call: Call) -> str:
    return call_text(call.start.tool, call.start.args)
