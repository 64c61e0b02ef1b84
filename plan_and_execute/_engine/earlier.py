"""What the planner and the steps are told of earlier turns: names and shapes, but not the data."""

from collections.abc import Iterator

from plan_and_execute._core.blocks import readable
from plan_and_execute._core.step import step_label
from plan_and_execute._core.tables import is_table
from plan_and_execute._core.text import excerpt
from plan_and_execute._core.values import is_large, shape
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.turns import KeptStep

_SHARE_OF_CONTEXT = 4
_LABEL_CHARS = 120
_WHOLE_CHARS = 200
_LINE_CHARS = 1500


def earlier_results(settings: RunSettings, *, as_variables: bool = False) -> str:
    """A line for each result. If they are too many: the large ones, and then the newest."""
    lines: dict[str, tuple[bool, str]] = {}
    for kept in settings.earlier.values():
        for name, holds, is_data in _named(kept, as_variables):
            lines.pop(name, None)
            lines[name] = is_data, excerpt(f"{name}: {holds}", _LINE_CHARS)
    room, shown = settings.limits.max_context_chars // _SHARE_OF_CONTEXT, set()
    for name in sorted(lines, key=lambda name: lines[name][0])[::-1]:
        if (size := len(lines[name][1]) + 1) <= room:
            room -= size
            shown.add(name)
    listed = [line for name, (_, line) in lines.items() if name in shown]
    if len(listed) < len(lines):
        listed.append(f"({len(lines) - len(listed):,} others are not listed.)")
    heading = "Results of earlier turns, which need not be fetched or worked out again:"
    return "\n".join([heading, *listed]) if listed else ""


def _named(kept: KeptStep, as_variables: bool) -> Iterator[tuple[str, str, bool]]:
    """Each name that the step gives, what that holds, and whether it is more than a few words."""
    step, variables = kept.step, kept.transcript.ending.variables if kept.transcript else {}
    if as_variables:
        yield from ((n, holds, holds.startswith("a ")) for n, holds in variables.items())
    if kept.status == "completed" and not step.replan and (kept.value is not None or not step.code):
        is_data = is_table(kept.value) or is_large(kept.value)
        holds = shape(kept.value) if is_data else excerpt(readable(kept.value), _WHOLE_CHARS)
        name = (as_variables and step.variable) or f"${{{step.id}}}"
        label = " ".join(excerpt(step_label(step).strip(), _LABEL_CHARS).split())
        yield name, f"{holds} (from {label})", is_data
