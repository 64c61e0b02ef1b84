"""A pause as it is put to a person: what is asked, each exact call, and how to decide."""

from collections.abc import Mapping, Sequence
from typing import Any

from plan_and_execute._plan.drawing.exhibits import Grid, exact_grid, tables_in_brief
from plan_and_execute._plan.drawing.plain import (
    aligned,
    exact,
    exact_call,
    inert,
    labelled,
    plan_lines,
)
from plan_and_execute._plan.resolving import is_large
from plan_and_execute._plan.result_parts import ComingCall, Pause
from plan_and_execute._plan.values.text import call_text, with_every_field

_LINES_IN_SIGHT = 20
_DECISIONS = {
    "plan": ("True", 'False, "your feedback", or an edited plan'),
    "tool": ("True", 'False, Skip("why"), or a dict of arguments'),
    "list": ("[True] * {}", 'False, or a list with Skip("why") for some'),
    "question": ('"your reply"', "False"),
    "unknown": ("True", "False, or Done(its_result) if it did happen"),
}


def set_apart(pause: Pause) -> tuple[Pause, dict[str, Grid]]:
    """The pause with a name in place of each table among its arguments, and those tables.

    A table that several calls get is there once. In a list of calls, a few records stay in line.
    """
    names: dict[Grid, str] = {}
    is_list = len(pause.calls) > 1

    def name_of(value: Any, name: str) -> str | None:
        if is_list and not is_large(value):
            return None
        return names.setdefault(exact_grid(value), f"{name} #{len(names) + 1}" if names else name)

    def brief(args: Mapping[str, Any]) -> dict[str, Any]:
        return tables_in_brief(with_every_field(args), name_of)

    tool, whole = pause.tool or "", with_every_field(pause.args or {})
    args = brief(whole)
    message = pause.message.replace(call_text(tool, whole), call_text(tool, args))
    calls = [call.model_copy(update={"args": brief(call.args)}) for call in pause.calls * is_list]
    shown = pause.model_copy(update={"message": message, "args": args, "calls": calls})
    return shown, {name: grid for grid, name in names.items()}


def question_of(pause: Pause) -> str:
    """What is asked and, where that is about one call, the exact call."""
    message = inert(pause.message)
    is_one = pause.tool is not None and len(pause.calls) < 2
    call = exact_call(pause.tool or "", pause.args or {}) if is_one else ""
    return message if call in message else f"{message}\n{call}"


def pause_text(pause: Pause) -> str:
    """The question, each call and each table. After long tables, the calls come again."""
    pause, tables = set_apart(pause)
    asked = [question_of(pause), *(aligned(call_rows(pause.calls), [True]) if pause.calls else ())]
    below = [line for name, grid in tables.items() for line in (f"<{name}>", *grid.lines("  "))]
    return "\n".join([*asked, *below, *asked * (len(below) > _LINES_IN_SIGHT)])


def pause_lines(pause: Pause) -> list[str]:
    plan = plan_lines(pause.plan) if pause.plan is not None else []
    return [*labelled("Paused", pause_text(pause)), *(f"  {line}" for line in plan)]


def resume_line(pause: Pause) -> str:
    """The Python that decides a pause."""
    decision, others = _DECISIONS["list" if len(pause.calls) > 1 else pause.kind]
    decision = decision.format(len(pause.calls))
    return f"result = agent.resume({pause.run_id!r}, {decision})  # or {others}"


def call_rows(calls: Sequence[ComingCall]) -> list[list[str]]:
    """A heading, and for each call its number, its tool and each argument, with nothing cut."""
    rows = [["#", "tool", "arguments"]]
    for number, call in enumerate(calls, 1):
        arguments = (exact_call("", {name: value})[1:-1] for name, value in call.args.items())
        rows.append([str(number), exact(call.tool), *arguments])
    return rows
