"""What an override may do within one step: try more than once, and run sub-plans.

It is all recorded as the step's own work. A sub-step's ids only begin with its *scope*. Each try
has a *path*, which names a try and the sub-step or `ask` within it by turns. Two paths that part at
a try are rivals: one is another way to do the other's work, so it is offered the other's effects,
as a replan is. Two that part at a sub-step are one plan, whose repeats are meant.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import SubStepEnding, Transcript
from plan_and_execute._engine.ledger import Call, Ledger
from plan_and_execute._engine.records import CallStarted, TryBegan
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.surprises import (
    gist,
    leaves_doubt,
    reads_as_error,
    says_nothing_matches,
)
from plan_and_execute._plan.values.blocks import readable
from plan_and_execute._plan.values.fingerprints import digest

T = TypeVar("T")
Path = tuple[str, ...]
FIRST_TRY = "1"
ENDING = CallId(name="ending")
"""Where a sub-step's `SubStepEnding` is kept, within its scope."""


def begin_try(record: TryBegan, tries: list[tuple[int, Path]], log: Ledger) -> None:
    """Put the rivals' effects on offer to the step. A replay does so again, to the same end.

    `tries` has the step's paths so far, each with the number of its first call.
    """
    offers = log.offers
    own, of_rivals = list[Call](), dict[Call, None]()
    for call in sorted(log.of(record.work), key=lambda call: call.number):
        if call.status == "completed" and not call.start.is_read:
            at = bisect_right(tries, call.number, key=lambda each: each[0])
            if _are_rivals(tries[at - 1][1] if at else (FIRST_TRY,), record.path):
                of_rivals[log.source_of(call)] = None
            else:
                own.append(call)
    tries.append((len(log.calls), record.path))
    for call in own:
        of_rivals.pop(source := log.source_of(call), None)
        if source in offers.effects:
            offers.only_for[source] = None
        if source is not call:
            offers.taken.setdefault(source)
    last_made = max((call.number for call in own if call.start.is_made), default=-1)
    for effect in of_rivals:
        if effect not in offers.effects:
            offers.add(effect)
        offers.only_for[effect] = record.work
        offers.taken.pop(effect, None)
        (offers.fresh.add if effect.number > last_made else offers.fresh.discard)(effect)


def _are_rivals(one: Path, other: Path) -> bool:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, 1) % 2 == 0


def has_failed(call: Call, settings: RunSettings, log: Ledger) -> bool:
    """An error that someone has said to go on from, as from a `return_direct` tool, is none."""
    if call.status != "completed" or call.is_given_by_hand:
        return call.status in ("failed", "partial")
    value, spec = call.result.value, settings.spec_of(call.start.tool)
    args = call.start.args.values()
    is_error = reads_as_error(value, spec, args) and not says_nothing_matches(value, spec)
    if not (is_error or call.result.hides_error):
        return False
    return digest([spec.name, gist(readable(value), args)]) not in log.expected


def give_up_on(calls: Iterable[Call], settings: RunSettings, log: Ledger) -> None:
    """The step has made these again, or has failed. So those that returned an error did fail."""
    for call in calls:
        is_error = call.is_finished_effect and has_failed(call, settings, log)
        if is_error and not leaves_doubt(call.result.text):
            call.status = "failed"


def reworded_by(call: CallStarted, settings: RunSettings, log: Ledger) -> Call | None:
    """An effect of a rival try, not yet retraced, that this call may be in other words."""
    offers = log.offers
    if not offers.only_for or settings.spec_of(call.tool).idempotent:
        return None
    alike = [each for each in log.of(call.work) if each.start.tool == call.tool]
    if any(each.start.asked == call.asked for each in alike):
        return None  # it is a call of its own, such as the one that failed
    left = (log.source_of(each) for each in alike)
    left = (c for c in left if offers.only_for.get(c) == call.work and c not in offers.taken)
    return next((each for each in left if not has_failed(each, settings, log)), None)


def part_of(whole: Transcript, scope: str) -> Transcript:
    """A sub-step's transcript, as if it were a step of its own."""

    def within(entries: Mapping[CallId, T]) -> dict[CallId, T]:
        own = (key for key in entries if key.place.startswith(scope))
        return {key.out_of(scope): entries[key] for key in own}

    results = within(whole.results)
    turns = sorted(key for key in results if key.is_reply and not key.place)
    replies = [results.pop(key).value for key in turns]
    part = Transcript(replies, len(replies), results, within(whole.asked), within(whole.decisions))
    if (ended := ending_in(part)) is not None:
        part.ending = ended.code
    return part


def ending_in(part: Transcript) -> SubStepEnding | None:
    """`None` if the sub-step has not ended, or its value could not be kept."""
    ended: SubStepEnding | None = part.results[ENDING].value if ENDING in part.results else None
    return ended


def failed_sub_steps(whole: Transcript) -> Iterator[tuple[str, SubStepEnding]]:
    """Each with its scope, at any depth."""
    for key, result in whole.results.items():
        if isinstance(result.value, SubStepEnding) and result.value.outcome.failure is not None:
            yield key.place, result.value
