"""The machine's state as a `RunResult`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from plan_and_execute._core.plan import Plan
from plan_and_execute._core.records import Pause, StepRecord, Usage
from plan_and_execute._core.references import map_strings
from plan_and_execute._core.result import RunResult, RunStatus, make_result
from plan_and_execute._core.step import Step, step_label
from plan_and_execute._engine.inputs import RunSettings
from plan_and_execute._engine.jobs import TokenUsage
from plan_and_execute._engine.state import StepGraph, StepState


@dataclass(frozen=True, slots=True)
class FinalOutcome:
    answer: str = ""
    error: str | None = None
    structured: Any = None


_UNFINISHED = FinalOutcome(error="The run has not finished: it was interrupted, or is still going.")


def snapshot(board: StepGraph, plan: Plan | None) -> Plan:
    return (plan or Plan()).model_copy(update={"steps": [_copy(state) for state in board]})


def _copy(state: StepState) -> Step:
    args = map_strings(state.step.args, str)
    return state.step.model_copy(update={"status": state.status, "args": args})


def report(
    settings: RunSettings,
    board: StepGraph,
    plan: Plan,
    spend: Mapping[str, TokenUsage],
    now: float,
    ending: FinalOutcome | None,
    pause: Pause | None,
) -> RunResult:
    ending = ending or (FinalOutcome() if pause else _UNFINISHED)
    status: RunStatus = "paused" if pause else "completed"
    if ending.error is not None:
        status = "partial" if board.outputs else "failed"
    usage = _usage(sum(spend.values(), TokenUsage()))
    usage.by_role = {role: _usage(share) for role, share in spend.items()}
    usage.by_step = {state.step.id: _usage(state.spend) for state in board if state.spend.calls}
    return make_result(
        run_id=settings.run_id,
        task=settings.task,
        plan=plan,
        status=status,
        steps=[_record(state) for state in board],
        outputs={s.step.id: board.outputs[s.step.id] for s in board if s.step.id in board.outputs},
        usage=usage,
        duration=now,
        answer=ending.answer,
        error=ending.error,
        pause=pause,
        structured_response=ending.structured,
    )


def _usage(spend: TokenUsage) -> Usage:
    return Usage(
        model_calls=spend.calls, input_tokens=spend.input_tokens, output_tokens=spend.output_tokens
    )


def _record(state: StepState) -> StepRecord:
    return StepRecord(
        id=state.step.id,
        description=step_label(state.step),
        status=state.status,
        result=state.text,
        error=state.failure.message if state.failure else None,
        attempts=state.attempts,
        started=state.started,
        finished=state.finished,
        tools_used=list(state.tools_used),
        items={} if state.status == "completed" else dict(sorted(state.item_outputs.items())),
    )
