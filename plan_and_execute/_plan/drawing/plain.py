"""Values and plans as lines that are safe to print, and the marks and colours of every view.

Text always inherits its colour, because a notebook's theme need not be the system's. These are
mid-tones, used for lines, marks and tints, that stand out on white and on near-black.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from plan_and_execute._plan.python.syntax import lines_of
from plan_and_execute._plan.references import needs
from plan_and_execute._plan.step import PlanLike, Step, step_label
from plan_and_execute._plan.values.text import call_text, to_text, visible, with_every_field

GREY = "#858b94"
BLUE = "#3b82f6"
GREEN = "#219a57"
AMBER = "#c4820e"
RED = "#e5484d"
PURPLE = "#a855f7"

COLOURS = {
    "pending": GREY,
    "running": BLUE,
    "completed": GREEN,
    "failed": RED,
    "skipped": GREY,
    "paused": AMBER,
    "waiting": AMBER,
    "partial": RED,
    "stopped": GREY,
}
MARKS = {"pending": "○", "running": "●", "completed": "✓", "failed": "✗", "skipped": "–"}
MARKS["waiting"] = "‖"

SANS = "system-ui,-apple-system,'Segoe UI',Roboto,'Noto Sans',sans-serif"
MONO = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
_COLUMN_CHARS = 40
"""A longer value is shown whole, and pushes the rest of its line along."""
_ACTIVE = re.compile(
    r"""[\x00-\x08\x0b-\x1f\x7f-\x9f]    # controls, with which every terminal escape begins
      | [\u2028-\u202e\u2066-\u2069]     # line separators, and what reverses the order of text
      | [\ud800-\udfff\ufffe\uffff]      # what UTF-8 or XML cannot hold""",
    re.VERBOSE,
)
_MARKDOWN = "\\`*_~[]()<>&#|+-=!."
_STAND_INS = "".join(chr(0xFDD0 + n) for n in range(len(_MARKDOWN)))  # Unicode's for private work
_HIDE, _SHOW = str.maketrans(_MARKDOWN, _STAND_INS), str.maketrans(_STAND_INS, _MARKDOWN)


def tint(colour: str, opacity: float) -> str:
    """A translucent colour, in the one notation that Jupyter's sanitiser keeps."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def inert(text: str) -> str:
    """The text with whatever could steer a display spelt out, as in `\\x1b`.

    Newlines and tabs are kept.
    """
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def without_marks(text: str) -> str:
    """The text with a stand-in for each mark of Markdown, until `with_marks` puts it back.

    Unlike a backslash, that also works in a code span or a link.
    """
    return text.translate(_HIDE)


def with_marks(text: str) -> str:
    return text.translate(_SHOW)


def one_line(text: str, limit: int = sys.maxsize) -> str:
    """Inert text on one line of at most `limit` characters."""
    line = inert(" ".join(text.split(maxsplit=limit)))
    return line if len(line) <= limit else line[: limit - 3].rstrip() + "..."


def exact_call(tool: str, args: Mapping[str, Any]) -> str:
    """A call on one line with nothing cut or tidied, for someone who is to approve it."""
    return exact(call_text(tool, with_every_field(args), limit=sys.maxsize))


def exact(text: str) -> str:
    """Inert text on one line, with its line breaks and invisible characters spelt out."""
    return visible(inert(text)).replace("\n", "\\n")


def aligned(rows: Sequence[Sequence[str]], is_number: Sequence[bool] = ()) -> Iterator[str]:
    """Rows of inert text as lines, in columns."""
    widths: Counter[int] = Counter()
    for row in rows:
        for at, cell in enumerate(row if len(row) == len(is_number) else row[:-1]):
            widths[at] = max(widths[at], min(len(cell), _COLUMN_CHARS))
    pads = {at: str.rjust for at, is_right in enumerate(is_number) if is_right}
    for row in rows:
        cells = (pads.get(at, str.ljust)(cell, widths[at]) for at, cell in enumerate(row))
        yield "  ".join(cells).rstrip()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def seconds(duration: float) -> str:
    if duration < 0.9995:
        return f"{duration * 1000:.0f} ms"
    if duration < 59.95:
        return f"{duration:.1f} s"
    minutes, rest = divmod(round(duration), 60)
    return f"{minutes} min {rest} s"


def step_title(step: Step) -> str:
    """A step's whole description or, if it has none, its whole call."""
    if step.tool is not None and not step.description.strip():
        return exact_call(step.tool, step.args)
    if step.kind == "code" and not step.description.strip():
        return "Run this code:"
    return visible(one_line(step_label(step)))


def code_lines(step: Step) -> list[str]:
    """A code step's lines, each with the number that its errors give, and with nothing cut."""
    lines = list(enumerate(lines_of(step.code or ""), 1))
    filled = [number for number, line in lines if line.strip()] or [1]
    width = len(str(filled[-1]))
    shown = [] if step.kind != "code" else lines[filled[0] - 1 : filled[-1]]
    return [f"{number:>{width}} | {visible(line)}".rstrip() for number, line in shown]


def step_facts(step: Step, *, is_brief: bool = False) -> list[tuple[str, str]]:
    """Everything beyond its title that decides what a step does, as inert names and values."""
    facts = []
    if step.tool is not None and step.description.strip():
        facts.append(("calls", exact_call(step.tool, step.args)))
    if step.replan:
        facts.append(("replan", "hands the results so far back to the planner"))
    elif step.kind == "code":
        facts += [(f"with {name}", to_text(value)) for name, value in step.args.items()]
    elif step.kind != "tool" and not is_brief:
        facts.append(("tools", "any" if step.tools is None else ", ".join(step.tools) or "none"))
    waits = map(str, needs(step))
    wiring = {
        "returns": step.returns,
        "depends on": None if step.depends_on is None else ", ".join(waits) or "none",
        "has the variables of": None if step.continues is None else f"step {step.continues}",
        "kept as": step.variable,
    }
    more = {"for each": step.for_each} | ({} if is_brief else wiring)
    facts += [(name, to_text(value)) for name, value in more.items() if value is not None]
    return [(exact(name), exact(value)) for name, value in facts]


def fallback_text(reason: str) -> str:
    return f"This is the default plan, the whole task as one step: {one_line(reason, 1_000)}"


def labelled(label: str, text: str) -> list[str]:
    """`label: text`. Further lines are indented, so that none can pass for a line of ours."""
    first, *rest = inert(text).strip("\n").split("\n")
    return [f"{label}: {first}", *(" " * (len(label) + 2) + line for line in rest)]


def plan_lines(plan: PlanLike, *, is_brief: bool = False) -> list[str]:
    """The plan with nothing left out, so that it can be approved from these lines.

    If brief, they say only what each step does.
    """
    lines = [] if plan.fallback is None else [fallback_text(plan.fallback)]
    for step in plan.steps:
        number = f"{step.id}. "
        status = "" if step.status == "pending" else f"[{step.status}] "
        kept_as = f"{exact(step.variable)} = " if is_brief and step.variable else ""
        facts = step_facts(step, is_brief=is_brief)
        lines.append(number + status + kept_as + step_title(step))
        lines += [" " * len(number) + line for line in code_lines(step)]
        lines += [f"{' ' * len(number)}{name}: {value}" for name, value in facts]
    if plan.answer is not None:
        lines += labelled("Answer template", visible(plan.answer))
    return lines or ["The plan has no steps."]
