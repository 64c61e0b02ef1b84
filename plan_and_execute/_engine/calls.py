"""The rules for a tool call, whoever makes it: replay, reuse, ask a person, skip or run it.

They only read the ledger. `ToolGate` acts on the verdict.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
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
from plan_and_execute._engine.ledger import EARLIER_RUN, Call, Ledger, given_by_hand, skipped_result
from plan_and_execute._engine.outdated import why_outdated
from plan_and_execute._engine.outlook import name_of
from plan_and_execute._engine.records import CallStarted, DecisionTaken
from plan_and_execute._engine.settings import CallLimit, RunSettings
from plan_and_execute._engine.tries import has_failed, reworded_by
from plan_and_execute._plan.arguments import fit_arguments
from plan_and_execute._plan.drawing.plain import count
from plan_and_execute._plan.result_parts import Done, Skip
from plan_and_execute._plan.values.fingerprints import digest, fingerprint
from plan_and_execute._plan.values.text import call_text, excerpt

IF_DONE = 'The decision "done" does not make it, and uses the old result'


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
    is_repeat: bool = False
    """It is the very call in `made_before`, but things may have changed since."""
    is_restated: bool = False
    """It may be the call in `made_before`, worked out again from data that has changed."""
    reason: str | None = None
    """If it needs approval even without `confirm`: what the person is told of that."""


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
    decision: Decision | None = None
    """For a job that has only a copy of its transcript."""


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
        if given := next((earlier for earlier in own if earlier.is_given_by_hand), None):
            return Replay(given.start.slot, given.result)

    def under(decision: Decision | None) -> Verdict:
        if decision is not None and decision.request.tool != call.tool:
            decision = None
        if not call.is_read and (
            verdict := _judge_effect(call, slot, own, offer, decision, settings, log)
        ):
            return verdict
        if decision is not None and _is_about(decision.request, call):
            if isinstance(decision.value, dict):
                return Run(slot, edit=decision.value)
            if isinstance(decision.value, Skip):
                return Skipped(slot, decision.value.reason)
        is_confirmed = settings.confirms(call.tool, is_read=call.is_read)
        if call.is_waived:  # unless a person has been asked, since a rule may change its mind
            is_confirmed = name_of(call) in log.ever_shown
        needs_approval = call.is_unwanted or is_confirmed
        reason = None if call.is_read else _reason_to_ask(call, needs_approval, settings, log)
        is_free = not needs_approval and reason is None
        return Run(slot) if is_free or _approves(decision, call) else Confirm(slot, reason=reason)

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
        record = DecisionTaken(*call.work, call.key.approval(slot), number)
        return Take(record, under(decision), decision)
    was_decided = any(outlook.decisions_on(call))
    return replace(verdict, is_foreseen=outlook.expects(call), was_decided=was_decided)


def _judge_effect(
    call: CallStarted,
    slot: int,
    own: list[Call],
    offer: Call | None,
    decision: Decision | None,
    settings: RunSettings,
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
    is_of_earlier_try = settings.custom_executor and offer and offer.start.work == call.work
    gave_error = bool(offer and is_of_earlier_try and has_failed(offer, settings, log))
    if gave_error and call.key.turn >= 0:  # a model has read that, and asks all the same
        offer = None
    restated = None if differing or offer else log.offers.restated_by(call)
    source = differing or offer or restated or reworded_by(call, settings, log)
    if decision is not None and isinstance(done := decision.value, Done):
        if source is None or (done.value is not None and source.result.value is not done.value):
            return Replay(slot, given_by_hand(done))
        return (
            Replay(slot, source.result) if differing else Reuse(slot, source.number, source.result)
        )
    if decision is None and source is not None:
        if restated:
            return Confirm(slot, made_before=_text(source), is_restated=True)
        # With no id we did not see it being made, and know only what was asked for.
        if differing or (source.start.fingerprint != call.fingerprint and source.start.key):
            return Confirm(slot, made_before=_text(source))
        is_polled = log.offers.has_waited and source.is_lookup(settings.spec_of)
        is_fresh = source in log.offers.fresh and not (is_polled or gave_error)
        if is_fresh or call.tool in log.offers.vouched or settings.edition == 2:
            return Reuse(slot, source.number, source.result)
        if not (settings.spec_of(call.tool).idempotent or log.offers.are_meant):
            return Confirm(slot, made_before=_text(source), is_repeat=True)
    doubt = _ask_if_repeated(call, slot, log) or ask_if_undone(settings, log)
    return None if doubt is None else Ask(doubt)


def _reason_to_ask(
    call: CallStarted, is_confirmed: bool, settings: RunSettings, log: Ledger
) -> str | None:
    may_be_outdated = log.changed_reads or log.changed_calls or log.old_lookups
    if may_be_outdated and (why := why_outdated(call, is_confirmed, log)):
        return why
    if is_confirmed:
        return None
    if log.transcripts[call.work].decisions and _exceeds_review(call, settings, log):
        return "Middleware has changed or repeated the call that was approved."
    return "" if (outlook := log.outlooks.get(call.step)) and outlook.has_shown(call) else None


def _exceeds_review(call: CallStarted, settings: RunSettings, log: Ledger) -> bool:
    """An approval that `HumanInTheLoopMiddleware` got is good for one effect, as it was shown."""
    if settings.edition == 2:
        return False
    spec, approved, is_reviewed = settings.spec_of(call.tool), 0, False
    for key, each in log.transcripts[call.work].decisions.items():
        shown = each.request
        if shown.kind == "tool" and not shown.is_confirmation and shown.tool == call.tool:
            args = each.value if each.is_edit else shown.args or {}
            name = fingerprint(fit_arguments(args, spec), spec)
            is_reviewed |= key.subject == call.key or name == call.asked
            approved += name == call.fingerprint
    made = (c for c in log.of(call.work) if c.start.fingerprint == call.fingerprint)
    return is_reviewed and approved <= sum(not each.is_retried for each in made)


def _is_about(shown: PauseRequest, call: CallStarted) -> bool:
    """An edit or a skip holds for the call that was asked for, whatever middleware adds to it."""
    return name_of(shown) in (call.asked, call.fingerprint)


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


def not_reused(ahead: Ahead, own: PauseRequest, settings: RunSettings, log: Ledger) -> Ahead:
    """Of the calls that follow `own`, those for which nothing is on offer.

    The others follow a new effect, so each gets a pause of its own.
    """
    pairs = list(zip(ahead.calls, log.offers.forecast(ahead.calls, after=own), strict=True))
    is_whole = ahead.is_whole and all(
        settings.edition == 2 and source.start.fingerprint == call.fingerprint
        for call, source in pairs
        if source
    )
    return Ahead(tuple(call for call, source in pairs if not source), is_whole)


def repeats_due(unmade: Sequence[Foreseen], log: Ledger) -> Counter[str]:
    """Of the calls that a plan did not get to, the repeats that it would really have made."""
    made = {call.start.asked for call in log.calls if call.is_finished_effect}
    pairs = zip(unmade, log.offers.forecast(unmade), strict=True)
    return Counter(call.asked for call, source in pairs if not source and call.asked in made)


def cut_off_message(who: str, what: str) -> str:
    return f"{who} was cut off, and may or may not have run: {what}"


def ask_about_surprise(failure: Failure) -> str:
    return f"{failure.message}\nMake the call again? {IF_DONE}."


def ask_if_made(call: Call, key: CallId) -> PauseRequest:
    """The pause for an effect that started and did not finish. `True` approves it at `key`."""
    start, who = call.start, _step_of(call)
    message = cut_off_message(who, _text(call))
    if call.has_surprised and call.result.failure is not None:
        message = ask_about_surprise(call.result.failure)
    elif call.status == "partial":
        message = f"{who} failed after some or all of its effects: {_text(call)}. Run it again?"
    elif call.result.raised is not None and call.result.failure is not None:
        message = (
            f"In {who.lower()}, {_text(call)} may or may not have run "
            f"({excerpt(call.result.failure.message, 200)}). Make the call again? A tool that "
            "is declared read_only is tried again without asking."
        )
    return replace(_about(call, message), key=key, fingerprint=start.fingerprint, asked=start.asked)


def ask_if_undone(settings: RunSettings, log: Ledger) -> PauseRequest | None:
    """The pause for the reused effects that a later one may have undone, if there are any."""
    if log.standing_doubt is not None or not log.unchecked:
        return log.standing_doubt
    doubts = list(_undone_in_edition_2(log) if settings.edition == 2 else _undone(log))
    if not doubts:
        return None
    (reuse, undoer), more = doubts[0], ""
    if len(doubts) > 1 and settings.edition > 2:
        more = f' So it is with {count(len(doubts) - 1, "later call")}, which "done" keeps too.'
    if_done = f" {IF_DONE}." * (settings.edition > 2)
    source = log.source_of(reuse)
    if source.start.fingerprint != reuse.start.fingerprint and settings.edition > 2:
        more = f" When this was asked for before, {_text(source)} was made.{more}"
    return _about(
        reuse,
        f"Step {reuse.start.step} reused an earlier {_text(reuse)}, but {_text(undoer)} "
        f"came after that and may have undone it.{more} Make the call again?{if_done}",
    )


def _undone(log: Ledger) -> Iterator[tuple[Call, Call]]:
    """Each unchecked reuse, with an effect that followed it then and has not followed it now."""
    offers = log.offers
    turn = {each: n * offers.has_order for n, each in enumerate(offers.taken)}
    undone_by: dict[int | None, Call] = {}
    earliest: Call | None = None
    for effect in sorted(offers.effects, key=lambda effect: -effect.number):
        if earliest is not None and turn.get(earliest, -1) < turn.get(effect, -1):
            undone_by[effect.number] = earliest
        else:
            earliest = effect
    return ((r, undone_by[r.start.reuses]) for r in log.unchecked if r.start.reuses in undone_by)


def _undone_in_edition_2(log: Ledger) -> Iterator[tuple[Call, Call]]:
    """Only an effect with the same tool or a shared value counted, and only in another step."""
    later: dict[str, Call] = {}
    undone_by: dict[str, Call | None] = {}
    reused = {*log.offers.taken, *map(log.source_of, log.unchecked)}
    for call in reversed([call for call in log.calls if call.is_finished_effect]):
        undoers = (later[trait] for trait in call.traits if trait in later)
        undone_by.setdefault(call.start.fingerprint, next(undoers, None))
        if call not in reused and call.start.tool:
            later.update(dict.fromkeys(call.traits, call))
    for reuse in log.unchecked:
        source = log.source_of(reuse).start
        if source.work != reuse.start.work and (undoer := undone_by.get(source.fingerprint)):
            yield reuse, undoer


def _step_of(call: Call) -> str:
    return "The earlier run" if call.start.step == EARLIER_RUN else f"Step {call.start.step}"


def _about(call: Call, message: str) -> PauseRequest:
    return PauseRequest("unknown", message, tool=call.start.tool, call=call.number)


def _text(call: Call) -> str:
    if call.is_of_earlier_turn and not call.start.args:  # they may have gone with their run
        return f"A call of {call.start.tool}"
    return call_text(call.start.tool, call.start.args)
