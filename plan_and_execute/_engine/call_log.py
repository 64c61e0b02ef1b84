"""A run's tool calls and its steps' transcripts, folded from records. `calls.py` has the rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Literal

from plan_and_execute._core.fingerprints import digest
from plan_and_execute._core.records import Done
from plan_and_execute._core.text import to_text
from plan_and_execute._engine.jobs import Decision, Failure, PauseRequest, ToolResult, Transcript
from plan_and_execute._engine.records import (
    CallAnswered,
    CallEnded,
    CallStarted,
    JobRecord,
    ModelReplied,
    PlanAdopted,
    WorkId,
)

_CUT_OFF = ToolResult(failure=Failure("The call was cut off."))


@dataclass(eq=False)
class Call:
    """One call of a tool, or one reuse of an earlier call. `number` is its place in the log."""

    number: int
    start: CallStarted
    status: Literal["running", "completed", "failed", "unknown", "withdrawn"] = "running"
    result: ToolResult = ToolResult()
    edit: dict[str, Any] | None = None
    """The arguments that a person put in place of the call's own."""
    is_as_asked: bool = True
    """No person has edited a call of its step, so `start.asked` says what it did."""
    transcript_before: tuple[int, int, int] = (0, 0, 0)
    """How many replies, results and decisions its step had when it started."""

    @cached_property
    def traits(self) -> list[str]:
        """Its tool and its arguments' values. Calls that share one may bear on each other."""
        return [f"tool {self.start.tool}", *map(digest, self.start.args.values())]

    @property
    def is_finished_effect(self) -> bool:
        start = self.start
        return self.status == "completed" and not start.is_read and start.reuses is None


def tool_step_key(number: int = 1) -> str:
    """The key of a tool step's call. An override may ask for it more than once."""
    return f"call {number}"


def slot_key(key: str, slot: int) -> str:
    """The key of the decision that lets one call be made. The next call has the next slot."""
    return f"{key}/confirm {slot}"


class CallLog:
    """Every call of a run in the order they started, and what a replan may reuse of them."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.transcripts: defaultdict[WorkId, Transcript] = defaultdict(Transcript)
        self.unsettled: list[Call] = []
        """Effects of unknown outcome on which nobody has decided."""
        self.unchecked: list[Call] = []
        """Reuses that no new effect or decision has followed yet."""
        self.reusable: dict[str, dict[Call, None]] = {}
        """The effects of earlier plans that this one has not reused, by either fingerprint."""
        self.reused: set[int] = set()
        """The numbers of the calls that this plan has reused."""
        self.due: Counter[str] = Counter()
        self.restated: Counter[str] = Counter()
        """What is left of the two counts in `PlanAdopted`."""
        self._places: defaultdict[WorkId, dict[str, list[Call]]] = defaultdict(dict)

    @property
    def has_unknown(self) -> bool:
        """Whether some effect may or may not have happened."""
        running = (call for call in self.calls if call.status == "running")
        return bool(self.unsettled) or any(not call.start.is_read for call in running)

    def at(self, work: WorkId, key: str) -> list[Call]:
        """The calls in one place of a step, by slot."""
        return self._places[work].get(key, [])

    def of(self, work: WorkId) -> Iterator[Call]:
        return (call for calls in self._places[work].values() for call in calls)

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
                if calls and calls[-1].is_finished_effect:  # replayed, and now through at last
                    calls[-1].result = result
            case ModelReplied():
                transcript.replies.append(record.messages)
                transcript.model_calls = record.model_calls

    def begin_plan(self, record: PlanAdopted) -> None:
        self.due, self.restated = Counter(record.due), Counter(record.restated)
        self.reused = set()
        self.reusable = {}
        for call in self.calls:
            if call.is_finished_effect:
                self._offer(call)

    def cut_off(self, work: WorkId) -> None:
        """The job has ended, so its calls that have not will never be heard of."""
        self._cut_off(self.of(work))

    def decide(self, work: WorkId, request: PauseRequest, value: Any) -> None:
        """Take a decision on a pause that a step raised."""
        if request.call is not None and value is not False:
            call = self.calls[request.call]
            self.unsettled = [other for other in self.unsettled if other is not call]
            if isinstance(value, Done):
                call.status = "completed"
                call.result = ToolResult(value.value, to_text(value.value))
            elif call.edit is not None:
                value = call.edit
        if request.key:
            self.transcripts[work].decisions[request.key] = Decision(request, value)

    def keep(self, reuse: Call) -> None:
        """A person says that the reused result still holds."""
        self.unchecked = [other for other in self.unchecked if other is not reuse]

    def rewind_to(self, reuse: Call) -> None:
        """Take a step back to a reused call, and approve making it in earnest."""
        start = reuse.start
        transcript, (replies, results, decisions) = (
            self.transcripts[start.work],
            reuse.transcript_before,
        )
        del transcript.replies[replies:]
        transcript.results = dict(islice(transcript.results.items(), results))
        transcript.decisions = dict(islice(transcript.decisions.items(), decisions))
        for call in [call for call in self.of(start.work) if call.number >= reuse.number]:
            self.at(start.work, call.start.key).remove(call)
            transcript.asked.pop(call.start.key, None)
            self._give_back(call)
        key = slot_key(start.key, start.slot)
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
        self.transcripts.pop(work, None)

    def _cut_off(self, calls: Iterable[Call]) -> None:
        for call in calls:
            if call.status == "running":
                status: Any = "failed" if call.start.is_read else "unknown"
                self._end(call, CallEnded(*call.start.work, status=status, result=_CUT_OFF))

    def _start(self, record: CallStarted, transcript: Transcript) -> None:
        place = self._places[record.work].setdefault(record.key, [])
        if record.slot < len(place):  # another try at a read
            call = place[record.slot]
            call.start, call.status = record, "running"
            return
        call = Call(len(self.calls), record)
        self.calls.append(call)
        place.append(call)
        if record.is_read:
            return
        transcript.asked[record.key] = record.asked
        if edits := {k: d.value for k, d in transcript.decisions.items() if type(d.value) is dict}:
            call.edit, call.is_as_asked = edits.get(slot_key(record.key, record.slot)), False
        if record.reuses is None:
            self.unchecked = []
        else:
            self._reuse(call, self.calls[record.reuses], transcript)

    def _reuse(self, call: Call, source: Call, transcript: Transcript) -> None:
        call.status, call.result = "completed", source.result
        lengths = len(transcript.replies), len(transcript.results), len(transcript.decisions)
        call.transcript_before = lengths
        self.unchecked.append(call)
        self.reused.add(source.number)
        self.restated[call.start.asked] -= 1
        for fingerprint in _fingerprints(source):
            self.reusable.get(fingerprint, {}).pop(source, None)

    def _end(self, call: Call, record: CallEnded) -> None:
        call.status, call.result = record.status, record.result
        if record.status == "withdrawn":  # which frees its slot, and so its approval
            self.at(record.work, record.key).remove(call)
        elif record.status == "unknown":
            self.unsettled.append(call)
        if record.status in ("completed", "unknown") and call.start.asked in self.due:
            self.due[call.start.asked] -= 1

    def _offer(self, call: Call) -> None:
        for fingerprint in _fingerprints(call):
            self.reusable.setdefault(fingerprint, {})[call] = None

    def _give_back(self, call: Call) -> None:
        if call.start.reuses is not None:
            self.keep(call)
            self.reused.discard(call.start.reuses)
            self.restated[call.start.asked] += 1
            self._offer(self.calls[call.start.reuses])


def _fingerprints(call: Call) -> set[str]:
    """Middleware may add a time or an id to each call, so a call is also known by its ask."""
    return {call.start.fingerprint, call.start.asked if call.is_as_asked else ""} - {""}
