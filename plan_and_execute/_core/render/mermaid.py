"""A plan as a Mermaid flowchart."""

import re
from collections.abc import Sequence

from plan_and_execute._core.render.layout import edges, flows_downwards
from plan_and_execute._core.render.plain import one_line
from plan_and_execute._core.render.theme import COLOURS
from plan_and_execute._core.step import Step, step_label

# Even between quotes, Mermaid reads HTML, Markdown, maths, icons, directives and `direction TB`.
_SYNTAX = re.compile(
    r"""["#$%&*:;<>@\[\\\]`{|}~] | (?<![^\W_])_ | _(?![^\W_])
      | (?<=direction)\s | (?<=www)\.""",
    re.VERBOSE | re.IGNORECASE,
)
_LABEL_CHARS = 120


def plan_to_mermaid(steps: Sequence[Step]) -> str:
    """Tool steps are square, code steps framed, agent steps round and replan steps six-sided."""
    lines = [f"s{index + 1}{_node(step)}" for index, step in enumerate(steps)]
    lines += [
        f"s{earlier + 1} {'-->' if certain else '-.->'} s{later + 1}"
        for earlier, later, certain in edges(steps)
    ]
    for status in sorted({step.status for step in steps} - {"pending"}):
        members = ",".join(f"s{n + 1}" for n, step in enumerate(steps) if step.status == status)
        dashes = ",stroke-dasharray:4 3" if status == "skipped" else ""
        lines.append(f"classDef {status} stroke:{COLOURS[status]},stroke-width:2px{dashes}")
        lines.append(f"class {members} {status}")
    heading = "flowchart TD" if flows_downwards(steps) else "flowchart LR"
    return "\n    ".join([heading, *(lines or ['empty["The plan has no steps."]'])]) + "\n"


def _entity(found: re.Match[str]) -> str:
    return "#quot;" if found[0] == '"' else f"#{ord(found[0])};"


def _node(step: Step) -> str:
    each = "" if step.for_each is None else " (for each)"
    label = f"{step.id} · {one_line(step_label(step), _LABEL_CHARS)}{each}"
    quoted = '"' + _SYNTAX.sub(_entity, label) + '"'
    if step.replan:
        return "{{" + quoted + "}}"
    if step.code is not None:
        return f"[[{quoted}]]"
    return f"({quoted})" if step.tool is None else f"[{quoted}]"
