"""The calls that a step has been seen to have ahead of it, and what a person made of them."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

from plan_and_execute._engine.jobs import Decision, Foreseen, PauseRequest
from plan_and_execute._engine.records import CallStarted
from plan_and_execute._plan.resolving import is_large
from plan_and_execute._plan.result_parts import Skip
from plan_and_execute._plan.values.fingerprints import digest

AnyCall: TypeAlias = CallStarted | Foreseen | PauseRequest


class Outlook:
    """One step's list. It is folded from records, and lapses when the step ends."""

    def __init__(self) -> None:
        self.coming: deque[Foreseen] = deque()
        """The undecided calls that follow the one last asked about."""
        self.is_whole = False
        self._decided: dict[int, Decision] = {}
        self._numbers_for: defaultdict[str, dict[int, None]] = defaultdict(dict)
        self._numbers = count()

    def __bool__(self) -> bool:
        return bool(self.coming or self._decided)

    def note(self, request: PauseRequest) -> None:
        """The step has paused at a call."""
        if request.ahead is not None:
            self.coming = deque(with_repeats(request.ahead.calls))
            self.is_whole = request.ahead.is_whole
        elif request.is_foreseen:
            self.coming.popleft()

    def decide(self, values: Sequence[Any]) -> None:
        """Take one decision for each coming call."""
        for call, value in zip(self.coming, values, strict=True):
            args = None if isinstance(value, bool) else call.args  # what was skipped or changed
            shown = PauseRequest(
                "tool",
                "",
                tool=call.tool,
                args=args,
                fingerprint=call.fingerprint,
                asked=call.asked,
            )
            number = next(self._numbers)
            self._decided[number] = Decision(shown, value)
            self._numbers_for[name_of(call)][number] = None
        self.coming.clear()

    def lapse(self) -> None:
        """The step has failed. Only the skips stand, since to forget one could make its call."""
        self.coming.clear()
        for number in [n for n, each in self._decided.items() if not isinstance(each.value, Skip)]:
            self.take(number)

    @property
    def unspent(self) -> Iterable[Decision]:
        return self._decided.values()

    def take(self, number: int) -> Decision:
        decision = self._decided.pop(number)
        del self._numbers_for[name_of(decision.request)][number]
        return decision

    def decisions_on(self, call: AnyCall) -> Iterator[tuple[int, Decision]]:
        """The unspent decisions on calls that were asked for like this one, oldest first."""
        return ((n, self._decided[n]) for n in self._numbers_for.get(name_of(call), ()))

    def decisions_for(self, call: AnyCall) -> Iterator[tuple[int, Decision]]:
        """Those of them that hold for it. An approval holds only for what was shown."""
        for number, decision in self.decisions_on(call):
            is_as_shown = decision.request.fingerprint == call.fingerprint
            if decision.request.tool == call.tool and (is_as_shown or decision.value is not True):
                yield number, decision

    def has_shown(self, call: AnyCall) -> bool:
        """Whether a list has had the call, so that it is not made but as the person says."""
        return any(self.decisions_on(call)) or name_of(call) in map(name_of, self.coming)

    def refuses(self, call: AnyCall) -> bool:
        first = next(self.decisions_for(call), None)
        return first is not None and first[1].value is False

    def expects(self, call: AnyCall) -> bool:
        """Whether the call is next in the list, and a new look would show nothing more."""
        is_next = bool(self.coming) and self.coming[0].fingerprint == call.fingerprint
        return is_next and (self.is_whole or len(self.coming) > 1)

    def undecided(self, calls: Iterable[Foreseen]) -> Iterator[Foreseen]:
        """The calls that no earlier list has decided."""
        claimed: set[int] = set()
        for call in calls:
            free = (number for number, _ in self.decisions_for(call) if number not in claimed)
            if (number := next(free, None)) is None:
                yield call
            else:
                claimed.add(number)


def name_of(call: AnyCall) -> str:
    return call.asked or call.fingerprint  # a read has no `asked`


def without_repeats(calls: Iterable[Foreseen]) -> tuple[Foreseen, ...]:
    """The calls as they are stored: a letter that goes to a thousand people is there once."""
    stored = []
    before: set[tuple[str, str]] = set()
    for call in calls:
        large = {(name, digest(value)) for name, value in call.args.items() if is_large(value)}
        repeated = tuple(sorted(name for name, _ in large & before))
        stored.append(replace(call, args=call.args | dict.fromkeys(repeated), repeated=repeated))
        before = large
    return tuple(stored)


def with_repeats(calls: Iterable[Foreseen]) -> Iterator[Foreseen]:
    args: dict[str, Any] = {}
    for call in calls:
        args = call.args | {name: args[name] for name in call.repeated}
        yield replace(call, args=args, repeated=())
