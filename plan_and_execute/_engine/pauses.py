"""The decisions that a run waits for, and which answers each can take."""

from dataclasses import dataclass
from typing import Any

from plan_and_execute._core.checks import argument_problems
from plan_and_execute._core.errors import ConfigurationError
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.records import Done, Pause
from plan_and_execute._core.references import escape, map_strings
from plan_and_execute._core.text import call_text, excerpt
from plan_and_execute._engine.inputs import RunSettings
from plan_and_execute._engine.jobs import PauseRequest
from plan_and_execute._engine.state import WorkItem

_ANSWERS: dict[str, tuple[tuple[type, ...], str]] = {
    "plan": ((bool, Plan, str), "True, False, a Plan, or feedback as a string"),
    "tool": ((bool, dict), "True, False, or a dict of arguments"),
    "question": ((str,), "the reply as a string, or False"),
    "unknown": ((bool, Done), "True (run it again), False (fail it), or Done(its result)"),
}


@dataclass(frozen=True, slots=True)
class Waiting:
    """A pause, and the unit that it holds up. A pause on the plan holds up all."""

    pause: Pause
    request: PauseRequest
    unit: WorkItem | None


class Pauses:
    """Pauses in the order they arose. Only the first is shown."""

    def __init__(self, run_id: str) -> None:
        self.waiting: list[Waiting] = []
        self._run_id = run_id
        self._count = 0

    @property
    def holds_plan(self) -> bool:
        return any(waiting.unit is None for waiting in self.waiting[:1])

    def add(
        self, request: PauseRequest, unit: WorkItem | None = None, plan: Plan | None = None
    ) -> None:
        self._count += 1
        pause = Pause(
            id=f"{self._run_id}:{self._count}",
            run_id=self._run_id,
            kind=request.kind,
            message=request.message,
            step_id=unit.state.step.id if unit else None,
            plan=plan,
            tool=request.tool,
            # A copy, so that editing it in place changes nothing until it is sent as a decision.
            args=map_strings(request.args, str),
            value=request.value,
        )
        self.waiting.append(Waiting(pause, request, unit))


def confirmation(tool: str, args: dict[str, Any], key: str = "") -> PauseRequest:
    return PauseRequest("tool", f"Call {call_text(tool, args)}?", key, tool, args)


def check_answer(request: PauseRequest, decision: Any, settings: RunSettings) -> None:
    """Raise `ConfigurationError` unless the decision is one that this pause can take."""
    is_interrupt = request.kind == "question" and request.value is not None
    if decision is False or is_interrupt:
        return
    types, wanted = _ANSWERS[request.kind]
    if not isinstance(decision, types) or (decision == "" and request.kind == "plan"):
        shown = excerpt(repr(decision), 80)
        raise ConfigurationError(f"A {request.kind!r} pause takes {wanted}, not {shown}.")
    if request.kind != "tool":
        return
    choice = "approve" if decision is True else "edit"
    if choice not in request.choices:
        raise ConfigurationError(f"The middleware does not allow you to {choice} this call.")
    tool = settings.tool_named.get(request.tool or "")
    if tool and choice == "edit":
        literal = map_strings(decision, escape)
        if problems := list(argument_problems(literal, tool)):
            raise ConfigurationError("These arguments cannot be used: " + " ".join(problems))
