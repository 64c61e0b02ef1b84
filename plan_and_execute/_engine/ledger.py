"""The ledger: every call of a run, folded from records, and whether one was made before.

`Ledger.find` is the one answer to that. A step that is replayed finds its own call by its id. Other
work finds what it has been offered by its fingerprint: a new plan is offered the finished effects
of those before it, a retry those that followed its failure, a run with `reuse=` those of the
run that it replaces, and a turn those of the unfinished turns before it. `calls.py` has the rules.
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise, takewhile
from typing import Any, Literal, NamedTuple

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import (
    CodeEnding,
    Decision,
    Failure,
    PauseRequest,
    Surprise,
    ToolResult,
    Transcript,
)
from plan_and_execute._engine.outlook import AnyCall, Outlook, name_of
from plan_and_execute._engine.records import (
    CallAnswered,
    CallEnded,
    CallStarted,
    CallStatus,
    CodeEnded,
    DecisionTaken,
    JobRecord,
    ModelReplied,
    PlanAdopted,
    ReadsChecked,
    SurpriseFound,
    SurpriseSettled,
    WorkId,
    WorkRetried,
)
from plan_and_execute._engine.rereads import (
    name_of_read,
    reading_of,
    rows_in,
    with_their_rows,
    words_in,
)
from plan_and_execute._engine.settings import EDITION, Inheritance, KeptCall, Reading
from plan_and_execute._plan.resolving import from_json_text
from plan_and_execute._plan.result_parts import Done, Skip
from plan_and_execute._plan.surprises import gives_data
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import to_json_data, to_text

EARLIER_RUN = -1
"""In place of a step's id, for a call that the replaced run made."""
_CUT_OFF = ToolResult(failure=Failure("The call was cut off."))


@dataclass(eq=False)
class Call:
    """One call of a tool, or one reuse of an earlier call. `number` is its place in the ledger."""

    number: int
    start: CallStarted
    status: CallStatus | Literal["running", "skipped"] = "running"
    result: ToolResult = ToolResult()
    edit: dict[str, Any] | None = None
    """The arguments that a person put in place of the call's own."""
    shown: str = ""
    """The fingerprint of the call that the person edited."""
    is_given_by_hand: bool = False
    is_retried: bool = False
    """It failed, and a retry has asked for it to be made again."""
    is_of_earlier_turn: bool = False
    """As in `KeptCall`, until this run has reused it or made it again."""
    transcript_before: tuple[int, int, int] = (0, 0, 0)
    """How many replies, results and decisions its step had when it started."""
    times: tuple[float, ...] = ()
    """When a call in code started and ended. They are only for display, and are not recorded."""

    def answers(self, call: CallStarted) -> bool:
        """Whether this is the same call, met again on a replay of its step."""
        return self.is_given_by_hand or call.fingerprint in (self.start.fingerprint, self.shown)

    @cached_property
    def traits(self) -> list[str]:
        """Its tool and its arguments' values. Calls that share one may bear on each other."""
        return traits_of(self.start.tool, self.start.args)

    @cached_property
    def words(self) -> set[str]:
        return words_in(self.start.args)

    @cached_property
    def rows(self) -> list[set[str]]:
        return rows_in(to_json_data(from_json_text(self.result.value)))

    def is_lookup(self, spec_of: Callable[[str], ToolSpec]) -> bool:
        return gives_data(spec_of(self.start.tool), self.start.args.values())

    @property
    def has_surprised(self) -> bool:
        return self.result.failure is not None and self.result.failure.surprise is not None

    @property
    def is_finished_effect(self) -> bool:
        start = self.start
        return self.status == "completed" and not start.is_read and start.reuses is None


def traits_of(tool: str, args: dict[str, Any]) -> list[str]:
    return [f"tool {tool}", *map(digest, args.values())]


def given_by_hand(done: Done) -> ToolResult:
    return ToolResult(done.value, to_text(done.value))


def skipped_result(reason: str) -> ToolResult:
    text = f"The user skipped this call, so it was not made. {reason}".rstrip()
    return ToolResult(text=text, is_skipped=True)


def last_words(replies: list[Any]) -> int:
    """How many of a model's last turns call no tool. In those, it gave up or went wrong."""
    return len(list(takewhile(lambda messages: not messages[0].tool_calls, reversed(replies))))


class Doubt(NamedTuple):
    """A surprise that nobody has settled, with what it has put in doubt."""

    surprise: Surprise
    result: ToolResult
    calls: list[Call]
    """The call that gave it, after the one that it reuses. Middleware may have made none."""


@dataclass(eq=False)
class _Gap:
    """A repeat that the plan before had yet to make. The call that comes to it is made."""


class Offers:
    """The finished effects that new work may reuse, each once: a queue for each fingerprint.

    An effect is queued as it was made and as it was asked for, which middleware may set apart.
    """

    def __init__(self, effects: Iterable[Call] = (), replies: Iterable[ModelReplied] = ()) -> None:
        self._queues: dict[str, list[Call | _Gap]] = {}
        self.effects: dict[Call, None] = {}
        self.taken: dict[Call | _Gap, None] = {}
        """In the order they were retraced."""
        self.only_for: dict[Call | _Gap, WorkId | None] = {}
        """Those that only one step may reuse, in another try, or with `None` no step."""
        self.fresh: set[Call] = set()
        """Those that no new effect has followed since they were offered."""
        self.vouched: set[str] = set()
        """The tools whose repeats a person has said to reuse, since the last new effect."""
        self.has_order = True
        """False once steps have retraced side by side, when their order says nothing."""
        self.replies: defaultdict[str, deque[ModelReplied]] = defaultdict(deque)
        """What models said on the way to those effects, by the question."""
        self.readings: dict[str, list[Reading]] = {}
        """What was read on the way to them, by name, oldest first."""
        self.outdated: set[Call] = set()
        """Those that followed a reading which has since given something else."""
        self.tools_left: set[str] = set()
        """The tools that the old work had not finished with."""
        self.written_out: set[int] = set()
        """The steps whose arguments are all in the plan, and so rest on no reading."""
        self.cleared: set[str] = set()
        """The tools that a person has said to call in spite of those."""
        self.has_waited = False
        """The new work's code has slept, as it does to see if something has changed."""
        self.are_meant = False
        """They are of earlier turns, and the plan asks for them again on purpose."""
        for effect in effects:
            self.add(effect)
        for reply in replies:
            self.replies[reply.question].append(reply)

    def __bool__(self) -> bool:
        """Whether any effect is still on offer."""
        return any(isinstance(each, Call) for name in self._queues for each in self._left(name))

    def add(self, effect: Call) -> None:
        self.effects[effect] = None
        if not effect.is_of_earlier_turn:
            self.fresh.add(effect)
        for name in {effect.start.fingerprint, effect.start.asked} - {""}:
            self._queues.setdefault(name, []).append(effect)

    def leave_gaps(self, due: Mapping[str, int], after: Mapping[str, int]) -> None:
        """Leave room for the repeats that are due, behind so many reuses."""
        for name, count in due.items():
            position = after.get(name, 0)
            self._queues.setdefault(name, [])[position:position] = [_Gap() for _ in range(count)]

    def first(self, call: AnyCall) -> Call | None:
        """The oldest effect that is this call, or else was asked for like it."""
        if not self._queues or isinstance(next(self._left(call.asked, call), None), _Gap):
            return None
        for each in self._left(call.fingerprint, call):
            if isinstance(each, Call) and each.start.fingerprint == call.fingerprint:
                return each
        alike = (each for each in self._left(call.asked, call) if isinstance(each, Call))
        return next((each for each in alike if each.start.tool in (call.tool, "")), None)

    def note_reading(self, now: Reading) -> None:
        """Compare it with the last one of its name before each effect."""
        old = self.readings.get(now.name, [])
        for then, later in pairwise([*old, now]):
            if then.entries != now.entries:
                has_shrunk = set(now.entries) < set(then.entries)
                for effect in (e for e in self.effects if then.number <= e.number < later.number):
                    # A shorter listing shows what is left to do, unless the call rewrites it.
                    is_the_rest = has_shrunk and effect.start.tool in self.tools_left
                    if not (is_the_rest and set(then.subjects).isdisjoint(effect.traits)):
                        self.outdated.add(effect)

    def restated_by(self, call: CallStarted) -> Call | None:
        """The oldest effect on offer that this call may be, worked out again from changed data."""
        if not self.outdated or call.tool in self.cleared or call.step in self.written_out:
            return None
        left = (e for e in self.outdated if e.start.tool == call.tool and e not in self.taken)
        return min(left, key=lambda effect: effect.number, default=None)

    def note_made(self, call: AnyCall, *, spends_offer: bool = True) -> Call | None:
        """A call was made anew, in the place of a gap or of an offer, which is returned."""
        if not self._queues:  # as in every run's first plan
            return None
        head = next(self._left(call.asked, call), None)
        if spent := head if isinstance(head, _Gap) else spends_offer and self.first(call):
            self.taken[spent] = None
        return spent if isinstance(spent, Call) else None

    def forecast(
        self, calls: Iterable[AnyCall], after: AnyCall | None = None
    ) -> Iterator[Call | None]:
        """What each of these calls would reuse if they came next, `after` one that is made."""
        trial = copy(self)
        trial.taken = dict(self.taken)
        if after is not None:
            trial.note_made(after)
        for call in calls:
            if (source := trial.first(call)) is None:
                trial.note_made(call)
            else:
                trial.taken[source] = None
            yield source

    def _left(self, name: str, call: AnyCall | None = None) -> Iterator[Call | _Gap]:
        work = call.work if isinstance(call, CallStarted) else ()
        left = (each for each in self._queues.get(name, ()) if each not in self.taken)
        return (each for each in left if self.only_for.get(each, work) == work)


class Ledger:
    """Every call of a run in the order they started, with each step's transcript."""

    def __init__(self, inherited: Inheritance = Inheritance(), edition: int = EDITION) -> None:
        self.calls = [
            Call(number, replace(kept.start, step=EARLIER_RUN), kept.status, kept.result)
            for number, kept in enumerate(inherited.calls)
        ]
        for call, kept in zip(self.calls, inherited.calls, strict=True):
            call.is_of_earlier_turn = kept.is_of_earlier_turn
        self._inherited, self._edition = inherited, edition
        self._replies: list[tuple[ModelReplied, int]] = []
        """Each new reply of a model, with how many calls came before it."""
        self._given: list[Reading] = []
        """What code got with no call: the time, a random value, a model's reply."""
        self.made: Counter[str] = Counter()
        """How many calls of each tool were really started."""
        self.transcripts: defaultdict[WorkId, Transcript] = defaultdict(Transcript)
        self.outlooks: defaultdict[int, Outlook] = defaultdict(Outlook)
        """By the step's id."""
        self.ever_skipped = set(inherited.skipped)
        """The `name_of` each call that a person has said to skip."""
        self.ever_shown = set(inherited.shown)
        """The same of each that has been put to a person, and that no rule can now let pass."""
        self.changed_calls: dict[str, list[tuple[dict[str, Any], set[str]]]] = {}
        """By tool: the old arguments of this plan's skipped and edited effects, and their words.

        For a skip, those of the record that they came from count too, as an invoice's id does.
        """
        self.old_reads: set[Call] = set()
        """Those that had finished at the last retry."""
        self.old_lookups: list[Call] = []
        """The same of calls that are named as lookups, but are not declared read-only."""
        self.changed_reads: dict[int, str] = {}
        """By the id of each step that has checked them: as in `ReadsChecked`."""
        self.unsettled = [call for call in self.calls if not call.is_finished_effect]
        """Effects that may have happened, or did in part, on which nobody has decided."""
        self.doubts: dict[WorkId, Doubt] = {}
        self.expected = set(inherited.expected)
        """The `name` of each surprise that the planner or a person has accepted."""
        self.unchecked: list[Call] = []
        """Reuses that no new effect or decision has followed yet."""
        self.standing_doubt: PauseRequest | None = None
        """The question about one of those that a person has yet to answer."""
        self.offers = self._on_offer(())
        self.unreached: list[frozenset[str]] = []
        """For each plan that was replaced: as in `PlanAdopted`."""
        self._earlier_offers: list[Offers] = []
        self._places: defaultdict[WorkId, dict[CallId, list[Call]]] = defaultdict(dict)

    @property
    def has_unknown(self) -> bool:
        """Whether some effect may or may not have happened."""
        running = (call for call in self.calls if call.status == "running")
        return bool(self.unknown) or any(not call.start.is_read for call in running)

    @property
    def unknown(self) -> list[Call]:
        """The unsettled effects that may still be running, and that hold this run up."""
        return [c for c in self.unsettled if c.status == "unknown" and not c.is_of_earlier_turn]

    @property
    def skipped(self) -> list[Call]:
        return [call for call in self.calls if call.status == "skipped"]

    def at(self, work: WorkId, key: CallId) -> list[Call]:
        """The calls that a step has made under one id, by slot."""
        return self._places[work].get(key, [])

    def find(self, call: CallStarted) -> tuple[list[Call], Call | None]:
        """What may stand for a call: those of its tool under its id, and an effect on offer."""
        own = [
            each
            for each in self.at(call.work, call.key)[call.slot :]
            if each.start.tool == call.tool
        ]
        return own, None if call.is_read else self.offers.first(call)

    def of(self, work: WorkId) -> Iterator[Call]:
        return (call for calls in self._places[work].values() for call in calls)

    def source_of(self, call: Call) -> Call:
        """The call that was really made: the one that this reuses, or else itself."""
        return call if call.start.reuses is None else self.calls[call.start.reuses]

    def apply(self, record: JobRecord) -> None:
        transcript = self.transcripts[record.work]
        match record:
            case CallStarted():
                self._start(record, transcript)
            case CallEnded():
                self._end(self.at(record.work, record.key)[record.slot], record)
            case CallAnswered():
                calls = self.at(record.work, record.key)
                self._cut_off(calls)  # middleware may have stopped waiting for one
                result = transcript.results[record.key] = record.result or calls[-1].result
                is_raw = calls and (calls[-1].is_finished_effect or calls[-1].is_given_by_hand)
                if is_raw and result.failure is None:
                    calls[-1].result = result  # its raw result was recorded first
                if record.reading:
                    given = Reading(record.reading, (), (digest(result.value),), len(self.calls))
                    self._given.append(given)
                    self.offers.note_reading(given)
                    self.offers.has_waited |= result == ToolResult()  # only a sleep gives nothing
            case DecisionTaken():
                transcript.decisions[record.key] = self.outlooks[record.step].take(record.number)
            case ReadsChecked():
                self.changed_reads[record.step] = record.changed
            case WorkRetried():
                self.retry(record)
            case CodeEnded():
                transcript.ending = record.ending
            case ModelReplied():
                self._note_reply(record, transcript)

    def begin_plan(
        self, record: PlanAdopted, completed: Collection[int], broken_off: Collection[int]
    ) -> None:
        self._earlier_offers.append(self.offers)
        self.changed_calls = {}  # the planner has been told of them
        self.unreached.append(frozenset(record.unreached))
        self.offers = self._on_offer(completed)
        self.offers.leave_gaps(record.due, after=record.restated)
        # Of code or a model that failed among equal calls, nobody knows how many were to come.
        unfinished = (c for c in self.calls if c.start.step in broken_off and not c.start.is_read)
        once = {self.source_of(call): call for call in unfinished}
        times = Counter(call.start.asked for call in once.values())
        self.offers.fresh -= {each for each in self.offers.effects if times[each.start.asked] > 1}

    def doubt(self, record: SurpriseFound) -> None:
        """Until it is settled, the call has failed, though an effect may have happened."""
        failure = record.failure
        assert failure is not None and failure.surprise is not None
        key, results = failure.surprise.key, self.transcripts[record.work].results
        calls = [call for call in self.at(record.work, key)[-1:] if call.status == "completed"]
        calls[:0] = [self.calls[c.start.reuses] for c in calls if c.start.reuses is not None]
        self.doubts[record.work] = Doubt(failure.surprise, results[key], calls)
        results[key] = ToolResult(failure=Failure(failure.message, "final"))  # no replay passes it
        for call in calls:
            is_made = call.is_finished_effect
            call.status = "partial" if is_made else "failed"
            call.result = replace(call.result, failure=failure)
            self.unsettled += [call] * is_made
            self.keep(call)

    def settle(self, record: SurpriseSettled) -> None:
        assert record.surprise is not None
        if record.verdict == "expected":
            self.expected.add(record.surprise.name)
        if (doubt := self.doubts.pop(record.work, None)) is None:
            return
        key, result = doubt.surprise.key, record.result or doubt.result
        is_unknown = record.verdict == "failed" and doubt.surprise.kind == "timeout"
        was_made = record.verdict == "failed" and doubt.surprise.kind == "type"
        for call in doubt.calls:
            if record.verdict == "expected" or (was_made and call.status == "partial"):
                call.status, call.result = "completed", result
            else:
                call.status = "unknown" if is_unknown and call.status == "partial" else "failed"
            if call in self.unsettled and call.status != "unknown":
                self.unsettled.remove(call)
        if record.result is not None and doubt.calls:  # a replay takes it through the middleware
            doubt.calls[-1].is_given_by_hand = True
            del self.transcripts[record.work].results[key]
        elif record.verdict == "expected":
            self.transcripts[record.work].results[key] = result
            if key in (tried := self.transcripts[record.work].tried_in_code):
                tried[key] = replace(tried[key], failure=None, is_unknown=False)
        elif record.verdict == "again":
            words = last_words(self.transcripts[record.work].replies)
            self.retry(WorkRetried(*record.work, (key,), words, (key.question(0),)))

    def kept_reply(self, question: str) -> list[Any] | None:
        """What a model said to this very question on the way to an effect that is on offer."""
        queue = self.offers.replies.get(question)
        return queue[0].messages if queue else None

    def inheritance(self, completed: Collection[int]) -> Inheritance:
        """What a run that takes this one's place must not do again. Each call names its step."""
        stands_on = {
            self.source_of(call).number: call.start
            for places in self._places.values()
            for calls in places.values()
            for call in calls
        }
        calls, numbers = [], []
        for call in self.calls:
            is_cut_off = call.status == "running" and not call.start.is_read
            if call.is_finished_effect or call in self.unsettled or is_cut_off:
                at = stands_on.get(call.number, replace(call.start, step=EARLIER_RUN))
                start = replace(call.start, step=at.step, item=at.item, key=at.key, planned=())
                status: Any = "unknown" if is_cut_off else call.status
                start = replace(start, is_listed=False)
                kept = KeptCall(start, status, call.result)
                calls.append(kept.for_later_turn() if call.is_of_earlier_turn else kept)
                numbers.append(call.number)
        readings = (replace(r, number=bisect_left(numbers, r.number)) for r in self._readings())
        skipped = tuple(sorted(self.ever_skipped))
        replies, expected = self._fed_effects(completed), tuple(sorted(self.expected))
        owed, before = self._owed(), self._inherited.owed
        is_mended = bool(before) and set(before).isdisjoint(owed)
        shown = tuple(sorted(self.ever_shown))
        return Inheritance(
            tuple(calls), replies, (*readings,), skipped, expected, owed, is_mended, shown
        )

    def _owed(self) -> tuple[str, ...]:
        owed = dict.fromkeys(self._inherited.owed)
        for call in self.calls[len(self._inherited.calls) :]:
            if call.status in ("completed", "skipped"):
                owed.pop(call.start.asked, None)
            elif call.status == "failed" and not call.start.is_read:
                owed[call.start.asked] = None
        return tuple(owed)

    def left_by_turn(self, completed: Collection[int]) -> Inheritance:
        """This run's own part of `inheritance`, without the cost of its readings."""
        own = (call for call in self.calls if not (call.start.is_read or call.is_of_earlier_turn))
        made = (c for c in own if c.start.is_made and c.status not in ("failed", "withdrawn"))
        starts = ((replace(c.start, planned=(), is_listed=False), c.result) for c in made)
        calls = tuple(KeptCall(start, "completed", result) for start, result in starts)
        return Inheritance(calls, self._fed_effects(completed)[len(self._inherited.replies) :])

    def undo_plan(self) -> None:
        """The newest plan is forgotten. Its effects are offered to the one before."""
        self.offers = self._earlier_offers.pop()
        self.unreached.pop()
        kept = {call for work in self._places for call in self.of(work)}
        for call in self.calls:
            is_new = call not in self.offers.effects and call not in kept
            if call.is_finished_effect and is_new:
                self.offers.add(call)

    def note_retry(self, spec_of: Callable[[str], ToolSpec]) -> None:
        reads = (c for c in self.calls if c.start.is_read and c.start.key.is_gated)
        self.old_reads = {c for c in reads if c.status == "completed" and not c.result.missing}
        effects = (c for c in self.calls if c.is_finished_effect and self._edition > 2)
        self.old_lookups = [call for call in effects if call.is_lookup(spec_of)]
        self.changed_reads = {}

    def retry(self, record: WorkRetried) -> None:
        transcript = self.transcripts[record.work]
        self.doubts.pop(record.work, None)  # the gate asks about an effect that is still in doubt
        self._set_aside(record.work, frozenset(record.set_aside))
        for key in record.results:
            transcript.results.pop(key, None)
        if record.tell_at is not None:
            told = transcript.results[record.tell_at]
            transcript.results[record.tell_at] = replace(told, tells_of_retry=True)
        for call in self.of(record.work):
            call.is_retried |= call.status == "failed" and call.start.key not in transcript.results
        for key in record.decisions:
            transcript.decisions.pop(key, None)
        del transcript.replies[len(transcript.replies) - record.replies :]
        transcript.model_calls, transcript.ending = 0, CodeEnding()

    def cut_off(self, work: WorkId) -> None:
        """The job has ended, so its calls that have not will never be heard of."""
        self._cut_off(self.of(work))

    def note_pause(self, step: int, request: PauseRequest) -> None:
        """A step has paused for an approval."""
        self.outlooks[step].note(request)
        self.ever_shown.add(name_of(request))
        self.ever_shown.update(map(name_of, request.ahead.calls if request.ahead else ()))

    def decide(self, work: WorkId, request: PauseRequest, value: Any) -> None:
        """Take a decision on a pause that a step raised."""
        if request.is_confirmation and isinstance(value, list):
            value, *rest = value
            coming = zip(self.outlooks[work[0]].coming, rest, strict=True)
            self.ever_skipped |= {name_of(call) for call, each in coming if isinstance(each, Skip)}
            self.outlooks[work[0]].decide(rest)
        if isinstance(value, Skip):
            self.ever_skipped.add(name_of(request))
        if request.call is not None and value is not False:
            call = self.calls[request.call]
            self.unsettled = [other for other in self.unsettled if other is not call]
            if isinstance(value, Done):
                is_kept, own = value.value is None and call.has_surprised, call.result
                call.result = replace(own, failure=None) if is_kept else given_by_hand(value)
                call.status, call.is_given_by_hand = "completed", True
                call.is_of_earlier_turn = False
                if request.key and (call.start.work, call.start.key) == (work, request.key.subject):
                    return  # the replay finds it in its place
                if self._edition > 2:  # the step that asked then stands on it
                    self.offers.add(call)
            elif call.edit is not None:
                value, request = call.edit, replace(request, fingerprint=call.shown)
        if request.key:
            decisions = self.transcripts[work].decisions
            times = decisions[request.key].times + 1 if request.key in decisions else 1
            decisions[request.key] = Decision(request, value, times)

    def keep(self, reuse: Call) -> None:
        """A person says that the reused result still holds."""
        self.unchecked = [other for other in self.unchecked if other is not reuse]
        if self.standing_doubt is not None and self.standing_doubt.call == reuse.number:
            self.standing_doubt = None

    def is_in_doubt(self, number: int) -> bool:
        """Whether there is still something to ask about a call."""
        return self.calls[number] in (*self.unsettled, *self.unchecked)

    def rewind_to(self, reuse: Call) -> None:
        """Take a step back to a reused call, and approve making it in earnest."""
        start = reuse.start
        transcript = self.transcripts[start.work]
        replies, results, decisions = reuse.transcript_before
        del transcript.replies[replies:]
        transcript.results = dict(islice(transcript.results.items(), results))
        transcript.decisions = dict(islice(transcript.decisions.items(), decisions))
        for call in [call for call in self.of(start.work) if call.number >= reuse.number]:
            self.at(start.work, call.start.key).remove(call)
            transcript.asked.pop(call.start.key, None)
            self._give_back(call)
        key = start.key.approval(start.slot)
        request = PauseRequest(
            "tool", "", key, start.tool, fingerprint=start.fingerprint, asked=start.asked
        )
        transcript.decisions[key] = Decision(request, True)

    def forget(self, work: WorkId) -> None:
        """A step or item starts over, or is gone. The calls that it made stay in the list."""
        self.cut_off(work)
        for call in self.of(work):
            self._give_back(call)
        del self._places[work]
        self.doubts.pop(work, None)
        self.transcripts.pop(work, None)

    def _on_offer(self, completed: Collection[int]) -> Offers:
        effects = (call for call in self.calls if call.is_finished_effect)
        offers = Offers(effects, self._fed_effects(completed))
        for reading in self._readings():
            offers.readings.setdefault(reading.name, []).append(reading)
        return offers

    def _readings(self) -> list[Reading]:
        """Those that a finished effect followed."""
        last = max((call.number for call in self.calls if call.is_finished_effect), default=-1)
        reads = (c for c in self.calls[: last + 1] if c.start.is_read and self._edition > 2)
        return [
            *self._inherited.readings,
            *(reading_of(c.start, c.result, c.number) for c in reads),
            *(each for each in self._given if each.number <= last and self._edition > 2),
        ]

    def _fed_effects(self, completed: Collection[int]) -> tuple[ModelReplied, ...]:
        """The replies that a finished effect followed: in their own step, or after it completed."""
        last = {c.start.work: c.number for c in self.calls if c.is_finished_effect}
        latest = max(last.values(), default=-1)
        return self._inherited.replies + tuple(
            reply
            for reply, before in self._replies
            if before <= (latest if reply.step in completed else last.get(reply.work, -1))
        )

    def _note_reply(self, record: ModelReplied, transcript: Transcript) -> None:
        if record.key:
            transcript.results[record.key] = ToolResult(record.messages)
        else:
            transcript.replies.append(record.messages)
            transcript.model_calls = record.model_calls
        if kept := self.offers.replies.get(record.question):
            kept.popleft()
        elif record.question:
            self._replies.append((record, len(self.calls)))

    def _set_aside(self, work: WorkId, places: frozenset[str]) -> None:
        transcript, calls = self.transcripts[work], list(self.of(work))
        for call in (call for call in calls if call.start.key.place in places):
            self._give_back(call)
            if call.is_finished_effect:
                self.offers.add(call)
            elif call.status == "skipped":
                call.status = "withdrawn"
        by_key = self._places[work], transcript.results, transcript.asked, transcript.decisions
        for entries in by_key:
            for key in [key for key in entries if key.place in places]:
                del entries[key]

    def _cut_off(self, calls: Iterable[Call]) -> None:
        for call in calls:
            if call.status == "running":
                status: CallStatus = "failed" if call.start.is_read else "unknown"
                self._end(call, CallEnded(*call.start.work, status=status, result=_CUT_OFF))

    def _start(self, record: CallStarted, transcript: Transcript) -> None:
        place = self._places[record.work].setdefault(record.key, [])
        if record.slot < len(place):  # another try at a read
            call = place[record.slot]
            call.start, call.status = record, "running"
        else:
            call = Call(len(self.calls), record)
            self.calls.append(call)
            place.append(call)
            self.made[record.tool] += record.is_made
        if record.skipped is not None:
            call.status, call.result = "skipped", skipped_result(record.skipped)
        if record.is_read:
            return
        transcript.asked[record.key] = record.asked
        decisions = transcript.decisions
        decision = decisions.get(record.key.approval(record.slot)) if decisions else None
        if decision is not None and isinstance(decision.value, dict):
            call.edit, call.shown = decision.value, decision.request.fingerprint
        if decision is not None and isinstance(decision.value, dict | Skip) and self._edition > 2:
            old = decision.request.args or record.args
            if record.skipped is not None or words_in(old) - call.words:
                seen = (c for c in self.calls if c.status == "completed" and call.edit is None)
                words = with_their_rows(words_in(old), (row for each in seen for row in each.rows))
                self.changed_calls.setdefault(record.tool, []).append((old, words))
        if record.is_made:
            self.unchecked = []
            is_asked = decision is not None and decision.request.kind == "unknown"
            if is_asked and self.offers.first(record) is None and self.offers.restated_by(record):
                self.offers.cleared.add(record.tool)
        elif record.reuses is not None:
            self._reuse(call, self.calls[record.reuses], transcript)

    def _reuse(self, call: Call, source: Call, transcript: Transcript) -> None:
        call.status, call.result = "completed", source.result
        lengths = len(transcript.replies), len(transcript.results), len(transcript.decisions)
        call.transcript_before = lengths
        if source in self.offers.fresh or self._edition == 2:
            self.unchecked.append(call)
        else:  # a person has said to keep it
            self.offers.vouched.add(call.start.tool)
        self.offers.taken[source], source.is_of_earlier_turn = None, False

    def _end(self, call: Call, record: CallEnded) -> None:
        call.status, call.result = record.status, record.result
        if record.status == "withdrawn":  # which frees its slot, and so its approval
            self.at(record.work, record.key).remove(call)
            self.made[call.start.tool] -= 1
        elif record.status in ("unknown", "partial"):
            self.unsettled.append(call)
        may_be_reread = record.status == "completed" and call.start.is_read and self.offers.readings
        if may_be_reread and name_of_read(call.start) in self.offers.readings:
            self.offers.note_reading(reading_of(call.start, call.result, call.number))
        if record.status in ("completed", "unknown", "partial") and not call.start.is_read:
            self.offers.fresh, self.offers.vouched = set(), set()
            before = self.at(call.start.work, call.start.key)[: call.start.slot]
            if not any(other.is_finished_effect for other in before):
                spent = self.offers.note_made(call.start, spends_offer=self._edition > 2)
                (spent or call).is_of_earlier_turn = False

    def _give_back(self, call: Call) -> None:
        if call.start.reuses is not None:
            self.keep(call)
            self.offers.taken.pop(self.source_of(call), None)
