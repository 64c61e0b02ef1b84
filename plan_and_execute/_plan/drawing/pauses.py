"""A pause as it is put to a person: what is asked, each exact call, and how to decide."""

from collections.abc import Mapping, Sequence
from typing import Any

from plan_and_execute._plan.drawing.exhibits import Grid, Name, exact_grid, table_name, with_names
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
from plan_and_execute._plan.values.rows import rows_of
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import call_text, with_every_field

_LINES_IN_SIGHT = 20
_DECISIONS = {
    "plan": ("True", 'False, "your feedback", or an edited plan'),
    "tool": ("True", 'False, Skip("why"), or a dict of arguments'),
    "list": ("[True] * {}", 'False, or a list with Skip("why") for some'),
    "question": ('"your reply"', "False"),
    "unknown": ("True", "False, or Done(its_result) if it did happen"),
}


def set_apart(pause: Pause) -> tuple[Pause, dict[str, Grid | str]]:
    """The pause with a name in place of each table or text of many lines, and what those name.

    One that several calls get is there once. In a list of calls, only large tables leave the line.
    """
    names: dict[Grid | str, str] = {}
    is_list = len(pause.calls) > 1

    def named(value: Any) -> Any:
        shown: Grid | str
        if isinstance(value, str) and value.count("\n") > 1 and not is_list:
            lines = [*map(exact, value.split("\n"))]
            shown, name = "\n".join(lines), f"text of {len(lines):,} lines"
        elif (table := rows_of(value)) is not None and (not is_list or is_large(value)):
            shown, name = exact_grid(table, is_whole=not is_table(value)), table_name(table)
        else:
            return value
        return Name(names.setdefault(shown, f"{name} #{len(names) + 1}" if names else name))

    def brief(args: Mapping[str, Any]) -> dict[str, Any]:
        return with_names(with_every_field(args), named)

    tool, whole = pause.tool or "", with_every_field(pause.args or {})
    args = brief(whole)
    message = pause.message.replace(call_text(tool, whole), call_text(tool, args))
    calls = [call.model_copy(update={"args": brief(call.args)}) for call in pause.calls * is_list]
    shown = pause.model_copy(update={"message": message, "args": args, "calls": calls})
    return shown, {f"<{name}>": each for each, name in names.items()}


def question_of(pause: Pause) -> str:
    """What is asked and, where that is about one call, the exact call."""
    message = inert(pause.message)
    is_one = pause.tool is not None and len(pause.calls) < 2
    call = exact_call(pause.tool or "", pause.args or {}) if is_one else ""
    return message if call in message else f"{message}\n{call}"


def pause_text(pause: Pause) -> str:
    """The question, each call and what was set apart. If that is long, the calls come again."""
    pause, apart = set_apart(pause)
    asked = [question_of(pause), *(aligned(call_rows(pause.calls), [True]) if pause.calls else ())]
    below = []
    for name, each in apart.items():
        lines = each.split("\n") if isinstance(each, str) else each.lines()
        below += [name, *(f"  {line}" for line in lines)]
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
