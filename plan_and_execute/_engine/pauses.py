"""Which decisions each kind of pause can take."""

from collections.abc import Sequence
from typing import Any

from plan_and_execute._engine.jobs import Foreseen, PauseRequest
from plan_and_execute._engine.planning import checked_edit
from plan_and_execute._engine.report import calls_after, pause_id_of
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.state import RunState
from plan_and_execute._plan.arguments import argument_problems
from plan_and_execute._plan.errors import ConfigurationError, PlanError, RunError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.references import escape, map_strings
from plan_and_execute._plan.replies.returns import read_returns
from plan_and_execute._plan.resolving import copy_data
from plan_and_execute._plan.result_parts import Done, Skip
from plan_and_execute._plan.values.text import call_text, excerpt, with_every_field

_ANSWERS: dict[str, tuple[tuple[type, ...], str]] = {
    "plan": ((bool, Plan, str), "True, False, a Plan, or feedback as a string"),
    "tool": (
        (bool, dict, Skip),
        "True, False, a dict of arguments, Skip(reason), or a list of those for pause.calls",
    ),
    "question": ((str,), "the reply as a string, or False"),
    "unknown": ((bool, Done), "True (run it again), False (fail it), or Done(its result)"),
}


def confirmation_message(tool: str, args: dict[str, Any]) -> str:
    return f"Call {call_text(tool, with_every_field(args))}?"


def checked_decision(
    run: RunState, decision: Any, pause_id: str | None = None, *, has_planner: bool = True
) -> Any:
    """The decision, ready for the machine. Raises, and the pause stands, if it does not fit."""
    if (pause := run.shown_pause) is None:
        raise RunError(
            f"Run {run.settings.run_id!r} is not waiting for a decision, so this one is "
            "stale. Resume it without one."
        )
    if pause_id not in (None, current := pause_id_of(run, pause)):
        raise RunError(f"Pause {pause_id!r} is stale: the run now waits at {current!r}.")
    request = pause.request
    is_interrupt = request.kind == "question" and request.value is not None
    if decision is None or decision is False or is_interrupt:
        return decision
    if request.kind == "tool" and isinstance(decision, list | tuple):
        return _checked_list(request, calls_after(run, pause), decision, run.settings)
    if request.kind == "tool":
        return _checked_for_call(request, request.tool, decision, run.settings)
    _check_type(request, decision)
    if isinstance(decision, Plan):
        return checked_edit(decision, run)
    if request.kind == "plan" and isinstance(decision, str) and not has_planner:
        raise ConfigurationError(
            "A string is feedback for the planner, and this agent has none. "
            "Decide with True, False or a Plan."
        )
    returns = pause.work.state.step.returns if pause.work and request.tool is None else None
    # With our own executor, only a version 1 run pauses on a whole step. It takes any value.
    if isinstance(decision, Done) and returns and run.settings.custom_executor:
        try:
            return Done(read_returns(decision.value, returns))
        except PlanError as error:
            raise ConfigurationError(
                f"Done needs the fields that the step returns. {error}"
            ) from None
    return decision


def _check_type(request: PauseRequest, decision: Any) -> None:
    types, wanted = _ANSWERS[request.kind]
    if not isinstance(decision, types) or (decision == "" and request.kind == "plan"):
        shown = excerpt(repr(decision), 80)
        raise ConfigurationError(f"A {request.kind!r} pause takes {wanted}, not {shown}.")


def _checked_list(
    request: PauseRequest, after: Sequence[Foreseen], values: Sequence[Any], settings: RunSettings
) -> Any:
    tools = [request.tool, *(call.tool for call in after)]
    if len(values) != len(tools):
        raise ConfigurationError(
            f"The list must have one decision for each of pause.calls: {len(tools):,}, "
            f"not {len(values):,}."
        )
    checked = []
    for index, (tool, value) in enumerate(zip(tools, values, strict=True)):
        try:
            checked.append(_checked_for_call(request, tool, value, settings))
        except ConfigurationError as error:
            raise ConfigurationError(f"For pause.calls[{index}]: {error}") from None
    return checked if after else checked[0]


def _checked_for_call(
    request: PauseRequest, name: str | None, decision: Any, settings: RunSettings
) -> Any:
    _check_type(request, decision)
    if isinstance(decision, Skip) and not request.is_confirmation:
        raise ConfigurationError(
            "Skip is for tools under confirm, and this pause is the middleware's. "
            "Decide with True, False or a dict of arguments."
        )
    if decision is False or isinstance(decision, Skip):
        return decision
    choice = "approve" if decision is True else "edit"
    if choice not in request.choices:
        raise ConfigurationError(f"The middleware does not allow you to {choice} this call.")
    if decision is True:
        return decision
    tool = settings.tool_named.get(name or "")
    if tool and (problems := list(argument_problems(map_strings(decision, escape), tool))):
        raise ConfigurationError("These arguments cannot be used: " + " ".join(problems))
    return copy_data(dict(decision))
