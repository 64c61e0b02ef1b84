"""Which decisions each kind of pause can take."""

from typing import Any

from plan_and_execute._core.arguments import argument_problems
from plan_and_execute._core.errors import ConfigurationError, PlanError, RunError
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.records import Done
from plan_and_execute._core.references import escape, map_strings
from plan_and_execute._core.replies.returns import read_returns
from plan_and_execute._core.text import call_text, excerpt
from plan_and_execute._core.values import copy_data
from plan_and_execute._engine.jobs import PauseRequest
from plan_and_execute._engine.report import pause_id_of
from plan_and_execute._engine.revisions import checked_edit
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.state import RunState

_ANSWERS: dict[str, tuple[tuple[type, ...], str]] = {
    "plan": ((bool, Plan, str), "True, False, a Plan, or feedback as a string"),
    "tool": ((bool, dict), "True, False, or a dict of arguments"),
    "question": ((str,), "the reply as a string, or False"),
    "unknown": ((bool, Done), "True (run it again), False (fail it), or Done(its result)"),
}


def confirmation_message(tool: str, args: dict[str, Any]) -> str:
    return f"Call {call_text(tool, args)}?"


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
    types, wanted = _ANSWERS[request.kind]
    if not isinstance(decision, types) or (decision == "" and request.kind == "plan"):
        shown = excerpt(repr(decision), 80)
        raise ConfigurationError(f"A {request.kind!r} pause takes {wanted}, not {shown}.")
    if request.kind == "tool":
        _check_call(request, decision, run.settings)
        return copy_data(dict(decision)) if isinstance(decision, dict) else decision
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


def _check_call(request: PauseRequest, decision: Any, settings: RunSettings) -> None:
    choice = "approve" if decision is True else "edit"
    if choice not in request.choices:
        raise ConfigurationError(f"The middleware does not allow you to {choice} this call.")
    tool = settings.tool_named.get(request.tool or "")
    if tool and choice == "edit":
        literal = map_strings(decision, escape)
        if problems := list(argument_problems(literal, tool)):
            raise ConfigurationError("These arguments cannot be used: " + " ".join(problems))
