"""A plan as a diagram: where its boxes and arrows go, as SVG and as Mermaid.

Steps are put in layers, each one after all that it waits for, so steps that can overlap stand side
by side. Layers run downwards, or to the right where that is narrower: a long chain and a wide
fan-out both grow down the page.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from plan_and_execute._plan.drawing.plain import COLOURS, GREY, MARKS, MONO, count, one_line
from plan_and_execute._plan.references import needs, waits_for
from plan_and_execute._plan.step import Step, step_label

Point = tuple[float, float]

BOX_WIDTH, BOX_HEIGHT = 212, 62
_MARGIN = 6
_GAP_IN_LAYER = 14
_GAP_DOWN, _GAP_RIGHT = 34, 56
_FITS_ACROSS = 4
_PADDING = 10
_COLUMNS = 26
"""Of text in a box. SVG cannot wrap text by itself, so the font is one of a fixed width."""
_CONSOLE = Console()
_ARROWHEAD = 6
_DASHES = ' stroke-dasharray="4 3"'
# Even between quotes, Mermaid reads HTML, Markdown, maths, icons, directives and `direction TB`.
_SYNTAX = re.compile(
    r"""["#$%&*:;<>@\[\\\]`{|}~] | (?<![^\W_])_ | _(?![^\W_])
      | (?<=direction)\s | (?<=www)\.""",
    re.VERBOSE | re.IGNORECASE,
)
_LABEL_CHARS = 120
_SHAPES = {"tool": ("[", "]"), "code": ("[[", "]]"), "agent": ("(", ")"), "replan": ("{{", "}}")}


class Edge(NamedTuple):
    """A wait, between positions in the plan: an unchecked plan may repeat an id."""

    earlier: int
    later: int
    certain: bool
    """False if the wait falls away when both tools are read-only, which a plan does not say."""


@dataclass(frozen=True)
class Layout:
    """A diagram's geometry, in pixels from its top left corner."""

    width: float
    height: float
    downwards: bool
    boxes: list[Point]
    """The top left corner of each step's box, in plan order."""
    arrows: dict[Edge, list[Point]]
    """Where each arrow enters and leaves the gaps between layers."""


class _Slot(NamedTuple):
    """A place in a layer: a step's box, or a lane for the arrows on their way to that step."""

    step: int
    layer: int


def edges(steps: Sequence[Step]) -> list[Edge]:
    """The waits to draw. One that a step does not name is left out if others imply it."""
    waits = waits_for(steps)
    position: dict[int, int] = {}
    ancestors: list[set[int]] = []
    found = []
    for index, step in enumerate(steps):
        parents = {position[id_] for id_ in waits[step.id] if id_ in position}
        named = {position[id_] for id_ in needs(step) if id_ in position}
        indirect = set[int]().union(*(ancestors[parent] for parent in parents))
        for parent in sorted(named | (parents - indirect)):
            between_tools = step.kind == "tool" and steps[parent].kind == "tool"
            found.append(Edge(parent, index, certain=parent in named or not between_tools))
        ancestors.append(parents | indirect)
        position[step.id] = index
    return found


def _depths(size: int, waits: list[Edge]) -> list[int]:
    depths = [0] * size
    for earlier, later, _ in waits:
        depths[later] = max(depths[later], depths[earlier] + 1)
    return depths


def _is_narrow(depths: list[int]) -> bool:
    layers = Counter(depths)
    return max(layers.values(), default=0) <= max(_FITS_ACROSS, len(layers))


def lay_out(steps: Sequence[Step]) -> Layout:
    """Place at least one step."""
    waits = edges(steps)
    depths = _depths(len(steps), waits)
    downwards = _is_narrow(depths)
    boxes = [_Slot(index, depth) for index, depth in enumerate(depths)]
    routes = [
        [boxes[start], *(_Slot(end, n) for n in range(depths[start] + 1, depths[end] + 1))]
        for start, end, _ in waits
    ]
    breadth, length = (BOX_WIDTH, BOX_HEIGHT) if downwards else (BOX_HEIGHT, BOX_WIDTH)
    pitch = length + (_GAP_DOWN if downwards else _GAP_RIGHT)
    middles, extent = _spread(boxes, routes, breadth, centred=downwards)

    def point(slot: _Slot, along: float, aside: float = 0) -> Point:
        x, y = _MARGIN + middles[slot] + aside, _MARGIN + slot.layer * pitch + along
        return (x, y) if downwards else (y, x)

    size = (extent + 2 * _MARGIN, max(depths) * pitch + length + 2 * _MARGIN)
    return Layout(
        width=size[0] if downwards else size[1],
        height=size[1] if downwards else size[0],
        downwards=downwards,
        boxes=[point(box, 0, -breadth / 2) for box in boxes],
        arrows={
            edge: [point(slot, end) for slot in route for end in (0, length)][1:-1]
            for edge, route in zip(waits, routes, strict=True)
        },
    )


def _spread(
    boxes: list[_Slot], routes: list[list[_Slot]], breadth: int, *, centred: bool
) -> tuple[dict[_Slot, float], float]:
    """The middle of each slot across its layer, and the breadth of the whole."""
    parents: dict[_Slot, set[_Slot]] = {box: set() for box in boxes}
    for route in routes:
        for parent, slot in pairwise(route):
            parents.setdefault(slot, set()).add(parent)
    room = dict.fromkeys(parents, _GAP_IN_LAYER) | dict.fromkeys(boxes, breadth + _GAP_IN_LAYER)
    layers: list[list[_Slot]] = [[] for _ in range(max(box.layer for box in boxes) + 1)]
    for slot in parents:
        layers[slot.layer].append(slot)

    middles: dict[_Slot, float] = {}
    for layer in layers:
        # Keeping each slot near its parents avoids most crossings.
        layer.sort(key=lambda slot: fmean([middles[parent] for parent in parents[slot]] or [0]))
        ends = accumulate(room[slot] for slot in layer)
        placed = {slot: end - room[slot] / 2 for slot, end in zip(layer, ends, strict=True)}
        # Layers line up by their boxes, so that a lane beside a chain does not bend it.
        of_boxes = [middle for slot, middle in placed.items() if slot == boxes[slot.step]]
        anchor = (of_boxes[0] + of_boxes[-1]) / 2 if centred else of_boxes[0]
        middles |= {slot: middle - anchor for slot, middle in placed.items()}
    low = min(middle - room[slot] / 2 for slot, middle in middles.items())
    high = max(middle + room[slot] / 2 for slot, middle in middles.items())
    return {slot: middle - low for slot, middle in middles.items()}, high - low


def plan_to_svg(steps: Sequence[Step], *, is_inline: bool = False) -> str:
    """A document with a background of its own, since a file can inherit no colours.

    If inline, an element in its page's text colour, which shrinks a little to fit.
    """
    if steps:
        layout = lay_out(steps)
        width, height = layout.width, layout.height
        parts = [_arrow(layout, edge) for edge in layout.arrows]
        parts += map(_box, steps, layout.boxes)
    else:
        width, height, parts = BOX_WIDTH, 34, [_text("The plan has no steps.", 21)]
    look = f'style="display:block;max-width:100%;min-width:{width * 0.8:.0f}px;height:auto"'
    if not is_inline:
        look = 'color="#1f2328"'
        parts.insert(0, '<rect width="100%" height="100%" rx="8" fill="#fff"/>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" font-family="{MONO}" fill="currentColor" '
        f'role="img" aria-label="A plan of {count(len(steps), "step")}" {look}>'
        f"{''.join(parts)}</svg>\n"
    )


def _arrow(layout: Layout, edge: Edge) -> str:
    """Drawn as if layers ran downwards, and mirrored about the diagonal if they do not."""
    *points, (x, y) = (point if layout.downwards else point[::-1] for point in layout.arrows[edge])
    curves = "".join(
        f"C{x0:g} {(y0 + y1) / 2:g} {x1:g} {(y0 + y1) / 2:g} {x1:g} {y1:g}"
        for (x0, y0), (x1, y1) in pairwise([*points, (x, y - _ARROWHEAD)])
    )
    arrow = (
        f'<path d="M{points[0][0]:g} {points[0][1]:g}{curves}" fill="none" stroke="{GREY}" '
        f'stroke-width="1.2"{"" if edge.certain else _DASHES}/>'
        f'<path d="M{x:g} {y:g}l-4 -{_ARROWHEAD}h8z" fill="{GREY}"/>\n'
    )
    return arrow if layout.downwards else f'<g transform="matrix(0 1 1 0 0 0)">{arrow}</g>'


def _box(step: Step, corner: Point) -> str:
    colour = COLOURS[step.status]
    dashes = _DASHES if step.replan or step.status == "skipped" else ""
    status = "" if step.status == "pending" else f"{MARKS[step.status]} "
    each = "" if step.for_each is None else ", for each"
    [heading] = _wrap(f"{status}{step.id} · {step.tool or step.kind}{each}", lines=1)
    label = _wrap(step_label(step), lines=2)
    return (
        f'<g transform="translate({corner[0]:g} {corner[1]:g})">'
        f"<title>{escape(one_line(step_label(step), 500))}</title>"
        f'<rect width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="8" fill="{colour}" '
        f'fill-opacity=".1" stroke="{colour}"{dashes}/>'
        # A nested picture clips, in case the reader's font is wider than most.
        f'<svg width="{BOX_WIDTH - 2}" height="{BOX_HEIGHT}">'
        f'<g font-weight="600" opacity=".7">{_text(heading, 18)}</g>'
        + "".join(_text(line, 36 + 16 * row) for row, line in enumerate(label))
        + "</svg></g>"
    )


def _text(text: str, baseline: int) -> str:
    return f'<text x="{_PADDING}" y="{baseline}" font-size="12">{escape(text)}</text>\n'


def _wrap(text: str, *, lines: int) -> list[str]:
    """The text broken to the width of a box, with an ellipsis if it needs more `lines`."""
    line = Text(one_line(text, 300))
    first = line.wrap(_CONSOLE, _COLUMNS)[: lines - 1]
    rest = Text(line.plain[sum(map(len, first)) :].strip())
    rest.truncate(_COLUMNS, overflow="ellipsis")
    return [each.plain for each in [*first, rest] if each]


def plan_to_mermaid(steps: Sequence[Step]) -> str:
    """Tool steps are square, code steps framed, agent steps round and replan steps six-sided."""
    waits = edges(steps)
    lines = [f"s{index + 1}{_node(step)}" for index, step in enumerate(steps)]
    lines += [
        f"s{earlier + 1} {'-->' if certain else '-.->'} s{later + 1}"
        for earlier, later, certain in waits
    ]
    for status in sorted({step.status for step in steps} - {"pending"}):
        members = ",".join(f"s{n + 1}" for n, step in enumerate(steps) if step.status == status)
        dashes = ",stroke-dasharray:4 3" if status == "skipped" else ""
        lines.append(f"classDef {status} stroke:{COLOURS[status]},stroke-width:2px{dashes}")
        lines.append(f"class {members} {status}")
    heading = "flowchart TD" if _is_narrow(_depths(len(steps), waits)) else "flowchart LR"
    return "\n    ".join([heading, *(lines or ['empty["The plan has no steps."]'])]) + "\n"


def _node(step: Step) -> str:
    each = "" if step.for_each is None else " (for each)"
    label = f"{step.id} · {one_line(step_label(step), _LABEL_CHARS)}{each}"
    label = _SYNTAX.sub(lambda mark: "#quot;" if mark[0] == '"' else f"#{ord(mark[0])};", label)
    opening, closing = _SHAPES[step.kind]
    return f'{opening}"{label}"{closing}'
