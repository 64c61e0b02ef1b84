"""Reading runs of format version 1, which stored what the machine was told and not what it decided.

They are converted by making those decisions again. `Version1Machine` is today's machine with the
old rules wherever the two differ: it confirms and reuses a tool step's call itself, and knows an
agent step only by its outcome. If a change to the engine makes `tests/corpus` fail, keep the rule
as it was here.
"""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from plan_and_execute._engine import inputs, records
from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.finishing import FinishingRules
from plan_and_execute._engine.jobs import Failure, Job, Outcome, PauseRequest, ToolResult
from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.outbox import Outbox
from plan_and_execute._engine.pauses import confirmation_message
from plan_and_execute._engine.state import RunState, WaitingPause, WorkItem
from plan_and_execute._engine.steps import MAY_BE_RUNNING, StepRules
from plan_and_execute._plan.arguments import fit_arguments, with_defaults
from plan_and_execute._plan.errors import PlanError, RunError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.values.fingerprints import PRINTS_WHOLE, digest, fingerprint
from plan_and_execute._plan.values.text import to_json_data, to_text
from plan_and_execute._store.records import FORMS, form, from_record

_OLD_KEY = re.compile(r"(?P<place>[^/]*)/(?P<rest>[^/]*)(?:/\w+)?")


@dataclass(frozen=True)
class _OldTranscript:
    replies: list[Any] = field(default_factory=list)
    results: dict[str, Any] = field(default_factory=dict)
    calls: int = 0


@dataclass(frozen=True, slots=True)
class _OldOutcome(Outcome):
    transcript: _OldTranscript | None = None
    effects: dict[str, Any] = field(default_factory=dict)
    """The results of an agent step's finished effects, by fingerprint."""


_FORMS = FORMS | {
    "opened": form(inputs.RunOpened, "at"),
    "finished": form(inputs.JobFinished, "at key outcome"),
    "decided": form(inputs.PauseDecided, "at decision"),
    "halted": form(inputs.RunSuspended, "at unstarted"),
    "transcript": form(_OldTranscript, "replies results calls"),
    "outcome": form(_OldOutcome, " ".join([*FORMS["outcome"].fields, "transcript", "effects"])),
}


def read_old(data: Any, *, lenient: bool = False) -> Any:
    """An input or an outcome, as version 1 stored it."""
    return from_record(data, lenient=lenient, forms=_FORMS)


def is_version_1(entries: Sequence[dict[str, Any]]) -> bool:
    return "fact" in entries[-1]


def convert(entries: Sequence[dict[str, Any]], *, lenient: bool = False) -> list[records.Record]:
    """The records of a version 1 journal."""
    machine = Version1Machine(RunState(from_record(entries[0], lenient=lenient)), is_watched=False)
    converted = []
    for position, entry in enumerate(entries[1:], 1):
        decided, commands = machine.handle(read_old(entry["fact"], lenient=lenient))
        converted += decided
        if [job.key for job in commands if isinstance(job, Job)] != entry.get("starts", []):
            raise RunError(
                f"Run {machine.run.settings.run_id!r} does not replay as it was saved (entry "
                f"{position}), so going on could repeat a step. Open it with the version of "
                "your own classes that saved it."
            )
    return converted


class _Version1Steps(StepRules):
    """Version 1's rules for steps. They write the records that today's rules need to go on."""

    def __init__(self, run: RunState, outbox: Outbox) -> None:
        super().__init__(run, outbox)
        self._args: dict[WorkItem, dict[str, Any]] = {}
        self._seen: set[WorkItem] = set()
        self._confirmed: set[WorkItem] = set()
        self._made: dict[str, Any] = {}
        self._earlier: dict[str, Any] = {}
        self._due: Counter[str] = Counter()

    def finish(self, key: str, outcome: Outcome) -> None:
        work, failure = self.jobs[key], outcome.failure
        if isinstance(outcome, _OldOutcome):
            self._record_effects(work, outcome.effects)
            self._record_transcript(work, outcome.transcript or _OldTranscript())
        if outcome.request is not None:
            outcome = replace(outcome, request=self._with_new_key(work, outcome.request))
        super().finish(key, outcome)
        if work.state.step.tool is not None and failure is not None and failure.kind != "lost":
            status: records.CallStatus = (
                "unknown" if MAY_BE_RUNNING in failure.message else "failed"
            )
            self._record_as_call(work, ToolResult(failure=failure), status)

    def decide(self, pause: WaitingPause, decision: Any) -> None:
        work, request = pause.work, pause.request
        if work and work.state.step.tool and request.key == CallId.direct().approval(0):
            self._confirmed.add(work)
            if isinstance(decision, dict):
                self._args[work] = fit_arguments(
                    decision, self._settings.spec_of(request.tool or "")
                )
        super().decide(pause, decision)

    def count_repeats(self, plan: Plan) -> tuple[dict[str, int], dict[str, int]]:
        due: Counter[str] = Counter()
        for state in self._run.current_steps:
            is_one_call = state.step.tool is not None and state.step.for_each is None
            if is_one_call and state.status in ("pending", "skipped"):
                with suppress(PlanError):
                    due[self._old_fingerprint(WorkItem(state))] += 1
        for call in due.keys() & self._earlier.keys():
            due[call] = min(due[call], self._due[call])
        self._due, self._earlier = due, dict(self._made)
        return super().count_repeats(plan)

    def _arguments(self, work: WorkItem) -> dict[str, Any]:
        return self._args[work] if work in self._args else super()._arguments(work)

    def _launch(self, work: WorkItem, delay: float = 0) -> None:
        tool, is_new = work.state.step.tool, work not in self._seen
        if tool is not None:
            args = self._args[work] = self._arguments(work)
            self._seen.add(work)
            if is_new and self._earlier and self._reuse(work):
                return
            if tool in self._settings.confirm and work not in self._confirmed:
                request = PauseRequest(
                    "tool",
                    confirmation_message(tool, args),
                    CallId.parse("call 1/confirm"),
                    tool,
                    args,
                )
                self._outbox.record(
                    records.PauseRaised(self._with_new_key(work, request), *work.id)
                )
                return
        super()._launch(work, delay)
        if self._has_effects(work):  # nothing was saved from inside a job
            self._outbox.record(records.OwnCodeChanged(*work.id))

    def _reuse(self, work: WorkItem) -> bool:
        call = self._old_fingerprint(work)
        if self._due[call] > 0:
            self._due[call] -= 1
            return False
        if call in self._earlier:
            self._end_work(work, records.WorkEnded(*work.id, self._earlier[call]))
        return call in self._earlier

    def _succeed(self, work: WorkItem, outcome: Outcome) -> None:
        if work.state.step.tool is not None:
            self._record_as_call(
                work, ToolResult(outcome.value, outcome.text or to_text(outcome.value))
            )
            if self._settings.calls_effects(work.state.step):
                self._made[self._old_fingerprint(work)] = outcome.value
        self._end_work(work, records.WorkEnded(*work.id, outcome.value, outcome.text))

    def _kind_of_attempt(self, work: WorkItem, outcome: Outcome) -> Any:
        return "made" if outcome.request is None else "paused"

    def _must_take_turns(self, work: WorkItem) -> bool:
        return False

    def _record_effects(self, work: WorkItem, effects: Mapping[str, Any]) -> None:
        """Only their fingerprints and results were kept, which is enough to reuse them."""
        self._made.update(effects)
        for made, value in effects.items():
            slot = len(self._run.log.at(work.id, CallId()))
            self._outbox.record(
                records.CallStarted(
                    *work.id, CallId(), slot, fingerprint=made, asked=made, is_listed=False
                )
            )
            result = ToolResult(value, to_text(value))
            self._outbox.record(records.CallEnded(*work.id, CallId(), slot, result=result))

    def _record_transcript(self, work: WorkItem, old: _OldTranscript) -> None:
        known = self._run.log.transcripts[work.id]
        for messages in old.replies[len(known.replies) :]:
            self._outbox.record(records.ModelReplied(*work.id, messages, old.calls))
        for text, result in old.results.items():
            if (key := CallId.parse(text)) not in known.results:
                self._outbox.record(records.CallAnswered(*work.id, key, _as_result(result)))

    def _with_new_key(self, work: WorkItem, request: PauseRequest) -> PauseRequest:
        if (old := _OLD_KEY.fullmatch(str(request.key))) is None:
            return request
        place, tool, args = old["place"], request.tool or "", request.args or {}
        if work.state.step.tool is not None and place[:4].isdigit() and int(place[:4]) >= 10:
            # Through middleware, a tool step's call number n took the turns from 10 n.
            place = f"call {int(place[:4]) // 10}" + ("" if "." in place else " around")
        if old["rest"] == "confirm":
            made = fingerprint(args, self._settings.spec_of(tool))
            return replace(
                request, key=CallId.parse(place).approval(0), fingerprint=made, asked=made
            )
        seen = digest([tool, args]) if request.kind == "tool" else ""
        return replace(request, key=CallId.parse(place).question(old["rest"]), fingerprint=seen)

    def _old_fingerprint(self, work: WorkItem) -> str:
        """It told fewer values apart by their content. For JSON it is the same as today's."""
        args, spec = self._arguments(work), self._settings.spec_of(work.state.step.tool or "")
        whole = with_defaults(args, {"properties": spec.parameters})
        meaning = _old_canonical(list(args.values()) if spec.single_input else whole)
        return digest([spec.name, json.loads(json.dumps(meaning))])


class _Version1Finishing(FinishingRules):
    full_stop = ""


class Version1Machine(Machine):
    """Makes the decisions that version 1 made, from the same inputs."""

    step_rules = _Version1Steps
    finishing_rules = _Version1Finishing


def _as_result(old: Any) -> ToolResult:
    """An agent step kept the tool's message, and a tool step its output or its failure."""
    if isinstance(old, tuple):
        output, failure = old
        return ToolResult(*output) if output else ToolResult(failure=Failure(*failure))
    text = str(getattr(old, "text", ""))
    failure = Failure(text) if getattr(old, "status", None) == "error" else None
    return ToolResult(text, text, failure, old)


def _old_canonical(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {to_text(key): _old_canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_old_canonical(item) for item in value]
    if isinstance(value, BaseModel):
        return _old_canonical(value.model_dump())
    if isinstance(value, (*PRINTS_WHOLE, set)) or dataclasses.is_dataclass(value):
        return to_json_data(value)
    return f"{type(value).__name__} at {id(value)}"
