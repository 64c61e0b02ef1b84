"""The rules for a tool call, whoever makes it: replay, reuse, ask a person, or run it.

They only read the log. `ToolGate` acts on the verdict.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from plan_and_execute._core.records import Done
from plan_and_execute._core.text import call_text, to_text
from plan_and_execute._engine.call_log import Call, CallLog, slot_key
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
    """What to do about a call that is about to start. Its arguments need not be there."""
    slot, replayed = _find_slot(call, log)
    if replayed is not None:
        return Replay(slot, replayed.result)
    decision = log.transcripts[call.work].decisions.get(slot_key(call.key, slot))
    if decision is not None and isinstance(decision.value, Done):
        return Replay(slot, ToolResult(decision.value.value, to_text(decision.value.value)))
    if not call.is_read:
        if decision is None and (source := _reusable(call, log)):
            return Reuse(slot, source.number, source.result)
        given_up = [other for other in log.at(call.work, call.key) if other.status == "running"]
        if unknown := next(
            (other for other in (*log.unsettled, *given_up) if _is_same(other, call)), None
        ):
            return Ask(ask_if_made(unknown, slot_key(call.key, slot)))
        if doubt := ask_if_undone(log):
            return Ask(doubt)
    if decision is not None and _approves(decision, call):
        return Run(slot, decision.value if isinstance(decision.value, dict) else None)
    return Confirm(slot) if call.tool in confirm else Run(slot)


def _find_slot(call: CallStarted, log: CallLog) -> tuple[int, Call | None]:
    """The call's slot, and what is in it if the step got this far before."""
    place = log.at(call.work, call.key)
    is_retry_decided = slot_key(call.key, len(place)) in log.transcripts[call.work].decisions
    for slot in range(call.slot, len(place)):
        earlier = place[slot]
        if earlier.start.tool != call.tool:
            continue
        if earlier.start.is_read and call.is_read:
            return slot, None
        is_retried = is_retry_decided and earlier.start.fingerprint == call.fingerprint
        if earlier.status == "completed" or (earlier.status == "failed" and not is_retried):
            return slot, earlier
    return len(place), None


def _approves(decision: Decision, call: CallStarted) -> bool:
    """An approval is good for the call that was shown. An edit names its own arguments."""
    if isinstance(decision.value, dict):
        return decision.request.tool == call.tool
    return decision.request.fingerprint == call.fingerprint


def _is_same(earlier: Call, call: CallStarted) -> bool:
    return earlier.start.fingerprint == call.fingerprint or earlier.start.asked == call.asked


def _reusable(call: CallStarted, log: CallLog) -> Call | None:
    """The oldest effect of an earlier plan that can stand in for this one."""
    if log.due[call.asked] > 0 and log.restated[call.asked] <= 0:
        return None
    sources = log.reusable.get(call.fingerprint) or log.reusable.get(call.asked) or ()
    return next(iter(sources), None)


def repeats_due(unmade: Iterable[str], log: CallLog) -> Counter[str]:
    """Of the calls that a plan did not get to, the repeats that it would really have made."""
    made = {call.start.asked for call in log.calls if call.is_finished_effect}
    due: Counter[str] = Counter()
    for asked, times in Counter(unmade).items():
        would_reuse = max(times - max(log.due[asked], 0), min(times, log.restated[asked]))
        if asked in made:
            due[asked] = times - min(max(would_reuse, 0), len(log.reusable.get(asked, ())))
    return +due


def ask_if_made(call: Call, key: str) -> PauseRequest:
    """The pause for an effect that started and did not finish. `True` approves it at `key`."""
    start = call.start
    message = f"Step {start.step} was cut off, and may or may not have run: {_text(call)}"
    return replace(_about(call, message), key=key, fingerprint=start.fingerprint, asked=start.asked)


def ask_if_undone(log: CallLog) -> PauseRequest | None:
    """The pause for the first reused effect that a later one may have undone, if there is one.

    A later effect may have if it has the same tool or shares an argument's value. It does not
    count if it was reused too, or if the first was made again after it.
    """
    if not log.unchecked:
        return None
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
