"""The rules for a tool call, whoever makes it: replay, reuse, ask a person, skip or run it.

They only read the ledger. `ToolGate` acts on the verdict.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import (
    Ahead,
    Decision,
    Failure,
    Foreseen,
    PauseRequest,
    ToolResult,
)
from plan_and_execute._engine.ledger import Call, Ledger, given_by_hand, skipped_result
from plan_and_execute._engine.records import CallStarted, DecisionTaken
from plan_and_execute._engine.settings import CallLimit, RunSettings
from plan_and_execute._plan.result_parts import Done, Skip
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import call_text, excerpt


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
    is_foreseen: bool = False
    """As in `PauseRequest`."""
    was_decided: bool = False
    """A person has decided on this request, though not as it now stands."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """A person has said to go on without the call."""

    slot: int
    reason: str

    @property
    def result(self) -> ToolResult:
        return skipped_result(self.reason)


@dataclass(frozen=True, slots=True)
class Ask:
    """A person must first say what became of another call."""

    request: PauseRequest


@dataclass(frozen=True, slots=True)
class Run:
    """Make the call, with a person's arguments if they edited it."""

    slot: int
    edit: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class OverLimit:
    """The call is not made, since the run has made as many as it may."""

    slot: int
    limit: CallLimit

    @property
    def failure(self) -> Failure:
        which = "tools" if self.limit.tool is None else self.limit.tool
        message = f"Tool call limit reached: this run may call {which} {self.limit.most} times."
        return Failure(message, "limit" if self.limit.ends_run else "error")

    @property
    def result(self) -> ToolResult:
        return ToolResult(failure=self.failure)


Verdict: TypeAlias = Replay | Reuse | Confirm | Skipped | Ask | Run | OverLimit


@dataclass(frozen=True, slots=True)
class Take:
    """A list has decided the call. Once `record` is written, the verdict is `then`."""

    record: DecisionTaken
    then: Verdict


def judge(call: CallStarted, settings: RunSettings, log: Ledger) -> Verdict | Take:
    """What to do about a call that is about to start."""
    verdict = _judge_unlimited(call, settings, log)
    then = verdict.then if isinstance(verdict, Take) else verdict
    # Another try at a read takes the slot of the last, and is not counted again.
    if isinstance(then, Run | Confirm) and then.slot >= len(log.at(call.work, call.key)):
        for limit in (each for each in settings.call_limits if each.covers(call.tool)):
            if sum(n for tool, n in log.made.items() if limit.covers(tool)) >= limit.most:
                return OverLimit(then.slot, limit)
    return verdict


def _judge_unlimited(call: CallStarted, settings: RunSettings, log: Ledger) -> Verdict | Take:
    place, decisions = log.at(call.work, call.key), log.transcripts[call.work].decisions
    own, offer = log.find(call)
    slot = len(place)
    if call.is_read:  # it takes the slot of its last try, and so that try's approval
        slot = next((earlier.start.slot for earlier in own if earlier.start.is_read), slot)

    def under(decision: Decision | None) -> Verdict:
        if decision is not None and decision.request.tool != call.tool:
            decision = None
        if not call.is_read and (verdict := _judge_effect(call, slot, own, offer, decision, log)):
            return verdict
        if decision is not None and isinstance(decision.value, dict):
            return Run(slot, edit=decision.value)
        if decision and isinstance(decision.value, Skip) and decision.request.asked == call.asked:
            return Skipped(slot, decision.value.reason)
        if not settings.confirms(call.tool, is_read=call.is_read) or _approves(decision, call):
            return Run(slot)
        return Confirm(slot)

    standing = decisions.get(call.key.approval(slot)) if decisions else None
    if not isinstance(verdict := under(standing), Confirm):
        return verdict
    if standing is not None:
        return replace(verdict, was_decided=standing.request.asked in ("", call.asked))
    # A list never showed a second try at a call, nor one that differs from an earlier plan's.
    if verdict.made_before or any(earlier.start.tool == call.tool for earlier in place):
        return verdict
    outlook = log.outlooks[call.step]
    if outlook.refuses(call):  # the machine ends the work when it hears of the pause
        return replace(verdict, is_foreseen=True)
    for number, decision in outlook.decisions_for(call):
        return Take(DecisionTaken(*call.work, call.key.approval(slot), number), under(decision))
    was_decided = any(outlook.decisions_on(call))
    return replace(verdict, is_foreseen=outlook.expects(call), was_decided=was_decided)


def _judge_effect(
    call: CallStarted,
    slot: int,
    own: list[Call],
    offer: Call | None,
    decision: Decision | None,
    log: Ledger,
) -> Verdict | None:
    """The verdict on an effect that may have been made already, or `None` if it is new."""
    for earlier in own:
        is_retried = earlier.status == "failed" and (
            earlier.is_retried or _approves(decision, call)
        )
        has_ended = earlier.status in ("completed", "failed", "skipped")
        if has_ended and earlier.answers(call) and not is_retried:
            return Replay(earlier.start.slot, earlier.result)
    # Middleware or a person may have made something else of the same request.
    differing = next((earlier for earlier in own if earlier.is_finished_effect), None)
    source = differing or offer
    if decision is not None and isinstance(done := decision.value, Done):
        if source is None or done.value is not None:
            return Replay(slot, given_by_hand(done))
        return (
            Replay(slot, source.result) if differing else Reuse(slot, source.number, source.result)
        )
    if decision is None and source is not None:
        # With no id we did not see it being made, and know only what was asked for.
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


def _ask_if_repeated(call: CallStarted, slot: int, log: Ledger) -> PauseRequest | None:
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
            return ask_if_made(earlier, call.key.approval(slot))
    return None


def not_reused(ahead: Ahead, own: PauseRequest, log: Ledger) -> Ahead:
    """Of the calls that follow `own`, those for which nothing is on offer.

    One that an earlier plan made in another form is left out too: it gets a pause of its own.
    """
    pairs = list(zip(ahead.calls, log.offers.forecast(ahead.calls, after=own), strict=True))
    are_same = all(source.start.fingerprint == call.fingerprint for call, source in pairs if source)
    return Ahead(tuple(call for call, source in pairs if not source), ahead.is_whole and are_same)


def repeats_due(unmade: Sequence[Foreseen], log: Ledger) -> Counter[str]:
    """Of the calls that a plan did not get to, the repeats that it would really have made."""
    made = {call.start.asked for call in log.calls if call.is_finished_effect}
    pairs = zip(unmade, log.offers.forecast(unmade), strict=True)
    return Counter(call.asked for call, source in pairs if not source and call.asked in made)


def cut_off_message(step_id: int, what: str) -> str:
    return f"Step {step_id} was cut off, and may or may not have run: {what}"


def ask_if_made(call: Call, key: CallId) -> PauseRequest:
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


def ask_if_undone(log: Ledger) -> PauseRequest | None:
    """The pause for the first reused effect that a later one may have undone, if there is one.

    A later effect may have if it has the same tool or shares an argument's value. It does not
    count if it was reused too, or if the first was made again after it.
    """
    if log.standing_doubt is not None or not log.unchecked:
        return log.standing_doubt
    reused = log.offers.taken | {log.calls[call.start.reuses or 0] for call in log.unchecked}
    later: dict[str, Call] = {}
    undone_by: dict[str, Call | None] = {}
    for call in reversed([call for call in log.calls if call.is_finished_effect]):
        undoers = (later[trait] for trait in call.traits if trait in later)
        undone_by.setdefault(call.start.fingerprint, next(undoers, None))
        if call not in reused and call.start.tool:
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
