"""What a run that has ended says of its functions and of its tools' results."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from plan_and_execute._engine.jobs import LearnJob
from plan_and_execute._engine.ledger import EARLIER_RUN
from plan_and_execute._engine.run_prompts import departures
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.state import RunState, StepState
from plan_and_execute._plan.python.scope import outline
from plan_and_execute._plan.surprises import is_error, says_nothing_matches
from plan_and_execute._plan.values.shapes import shape_of


def routines_of(run: RunState) -> dict[str, str]:
    """The version of each routine that the run's plans hold."""
    plans = filter(None, [*run.earlier_plans, run.plan])
    return {name: version for plan in plans for name, version in plan.routines.items()}


def routines_called(run: RunState) -> list[str]:
    routines = routines_of(run)
    return [name for name in _called(run) if name in routines] if routines else []


def may_keep_functions(settings: RunSettings) -> bool:
    """Not if the planner has read a result, even of an earlier turn: a tool wrote that text."""
    has_results = any(turn.steps for turn in settings.turns)
    has_replies = any(message.type not in ("human", "system") for message in settings.history)
    return settings.plan is None and not (has_results or has_replies or settings.plan_only)


def learn_job(run: RunState) -> LearnJob:
    routines, has_worked = routines_of(run), _went_as_written(run)
    codes = (state.step.code for state in run if state.step.code)
    plans = [plan.routines if plan else {} for plan in [*run.earlier_plans, run.plan]]
    failed = ((_failed_function(run, state), plans[state.round]) for state in run)
    return LearnJob(
        program="\n".join(codes) if has_worked and may_keep_functions(run.settings) else "",
        called=tuple(_called(run)),
        linked=tuple(routines),
        worked={name: routines[name] for name in routines_called(run) if has_worked},
        failed={name: held[name] for name, held in failed if name and name in held},
        shapes=dict(_shapes(run)),
    )


def _shapes(run: RunState) -> Iterator[tuple[str, str]]:
    """Of each tool that declares no fields. A person's reply or result is not the tool's."""
    calls = defaultdict(list)
    for call in run.log.calls:
        start, result = call.start, call.result
        tool = run.settings.tool_named.get(start.tool)
        if tool is None or "{" in (tool.returns or "") or start.step == EARLIER_RUN:
            continue
        is_answered = start.key.question(0) in run.log.transcripts[start.work].decisions
        is_own = start.is_made and not (call.is_given_by_hand or is_answered or result.missing)
        has_returned = call.status == "completed"
        if call.has_surprised:  # were any other learned, the next outage would be no surprise
            is_text = start.is_read and isinstance(result.value, str)
            has_returned = is_text and says_nothing_matches(result.value, tool)
        if is_own and has_returned and not is_error(result.value, tool, start.args.values()):
            calls[tool.name].append((start.args, result.value))
    for name, own in calls.items():
        with suppress(Exception):  # a result may be any object, and the run has already ended
            yield name, shape_of(run.settings.tool_named[name], own).model_dump_json()


def _called(run: RunState) -> dict[str, None]:
    return {name: None for state in run for name in run.code_ending(state).called}


def _went_as_written(run: RunState) -> bool:
    decisions = (each for own in run.log.transcripts.values() for each in own.decisions.values())
    is_overruled = any(d.value is not True and d.request.kind != "question" for d in decisions)
    was_replanned = run.round or run.replans or run.times_gone_on
    has_departed = run.has_skips or run.has_refusal or departures(run) or run.log.expected
    return not (run.has_failed or was_replanned or has_departed or is_overruled)


def _failed_function(run: RunState, state: StepState) -> str | None:
    """The function whose own code failed, unless it meant to, or its caller or a person is why."""
    ending, settings = run.code_ending(state), run.settings
    may_be_edited = settings.plan is not None or (settings.approve and state.round > 0)
    if not ending.failed_line or may_be_edited or run.has_skips:
        return None
    code = outline(state.step.code or "")
    if not code.helpers.keys() >= {*ending.called}:  # the line may be one of an earlier step
        return None
    statements = (each for each in ast.walk(code.tree) if isinstance(each, ast.stmt))
    around = [s for s in statements if s.lineno <= ending.failed_line <= (s.end_lineno or 0)]
    if not around or not isinstance(function := around[0], ast.FunctionDef):
        return None
    later = (each for each in run if each.round > state.round and each.status == "completed")
    same = (each for each in later if function.name not in outline(each.step.code or "").helpers)
    has_worked = any(function.name in run.code_ending(each).called for each in same)
    is_meant = any(isinstance(each, ast.Raise | ast.Assert) for each in around)
    return None if has_worked or is_meant else function.name
