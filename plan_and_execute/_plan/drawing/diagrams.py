"""A plan as a diagram: where its boxes and arrows go, as SVG and as Mermaid.

Steps are put in layers, each one after all that it waits for, so steps that can overlap stand side
by side. Layers run downwards, or to the right where that is narrower: a long chain and a wide
fan-out both grow down the page.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from plan_and_execute._plan.drawing.plain import COLOURS, GREY, MARKS, SANS, count, one_line
from plan_and_execute._plan.references import needs, waits_for
from plan_and_execute._plan.step import Step, step_label

Point = tuple[float, float]

BOX_WIDTH, BOX_HEIGHT = 212, 62
_MARGIN = 6
_GAP_IN_LAYER = 14
_GAP_DOWN, _GAP_RIGHT = 34, 56
_FITS_ACROSS = 4
_PADDING = 10
_TEXT_WIDTH = BOX_WIDTH - 2 * _PADDING
_LABEL_SIZE, _HEADING_SIZE = 12, 11
_ARROWHEAD = 6
_BEND = 14
_DASHES = ' stroke-dasharray="4 3"'
# Even between quotes, Mermaid reads HTML, Markdown, maths, icons, directives and `direction TB`.
_SYNTAX = re.compile(
    r"""["#$%&*:;<>@\[\\\]`{|}~] | (?<![^\W_])_ | _(?![^\W_])
      | (?<=direction)\s | (?<=www)\.""",
    re.VERBOSE | re.IGNORECASE,
)
_LABEL_CHARS = 120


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


def flows_downwards(steps: Sequence[Step]) -> bool:
    return _is_narrow(_depths(len(steps), edges(steps)))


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


def plan_to_svg(steps: Sequence[Step]) -> str:
    """A standalone document. It brings its own background, since a file can inherit no colours."""
    paper = '<rect width="100%" height="100%" rx="8" fill="#fff"/>'
    width, height, drawing = _draw(steps)
    return _svg(steps, width, height, 'color="#1f2328"', paper + drawing) + "\n"


def inline_svg(steps: Sequence[Step]) -> str:
    """An element for a page, in the page's text colour. It shrinks a little to fit, not a lot."""
    width, height, drawing = _draw(steps)
    style = f'style="display:block;max-width:100%;min-width:{width * 0.8:.0f}px;height:auto"'
    return _svg(steps, width, height, style, drawing)


def _kind(step: Step) -> str:
    """What carries a step out, in a word or two."""
    kind = step.tool or step.kind
    return kind if step.for_each is None else f"{kind}, for each"


def _svg(steps: Sequence[Step], width: float, height: float, attributes: str, content: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" font-family="{SANS}" fill="currentColor" '
        f'role="img" aria-label="A plan of {count(len(steps), "step")}" {attributes}>'
        f"{content}</svg>"
    )


def _draw(steps: Sequence[Step]) -> tuple[float, float, str]:
    if not steps:
        return BOX_WIDTH, 34, _text("The plan has no steps.", 21, _LABEL_SIZE)
    layout = lay_out(steps)
    boxes = [_box(step, corner) for step, corner in zip(steps, layout.boxes, strict=True)]
    return layout.width, layout.height, _arrows(layout) + "".join(boxes)


def _arrows(layout: Layout) -> str:
    """Drawn as if layers ran downwards, and mirrored about the diagonal if they do not."""
    routes = {
        edge: points if layout.downwards else [(y, x) for x, y in points]
        for edge, points in layout.arrows.items()
    }
    gaps: defaultdict[float, list[tuple[Point, Point]]] = defaultdict(list)
    for points in routes.values():
        for start, end in pairwise(points):
            gaps[start[1]].append((start, end))
    # Arrows can share a trunk and still be told apart only where all have one start, or one end.
    fans = {
        top
        for top, hops in gaps.items()
        if any(len(set(ends)) == 1 for ends in zip(*hops, strict=True))
    }
    arrows = "".join(_arrow(points, fans, edge.certain) for edge, points in routes.items())
    return arrows if layout.downwards else f'<g transform="matrix(0 1 1 0 0 0)">{arrows}</g>'


def _arrow(points: list[Point], fans: set[float], solid: bool) -> str:
    x, y = points[-1]
    hops = pairwise([*points[:-1], (x, y - _ARROWHEAD)])
    path = "".join((_elbow if start[1] in fans else _curve)(start, end) for start, end in hops)
    return (
        f'<path d="M{points[0][0]:g} {points[0][1]:g}{path}" fill="none" stroke="{GREY}" '
        f'stroke-width="1.2"{"" if solid else _DASHES}/>'
        f'<path d="M{x:g} {y:g}l-4 -{_ARROWHEAD}h8z" fill="{GREY}"/>\n'
    )


def _curve(start: Point, end: Point) -> str:
    middle = (start[1] + end[1]) / 2
    return f"C{start[0]:g} {middle:g} {end[0]:g} {middle:g} {end[0]:g} {end[1]:g}"


def _elbow(start: Point, end: Point) -> str:
    (x0, y0), (x1, y1) = start, end
    middle, turn = (y0 + y1) / 2, max(-_BEND, min(_BEND, (x1 - x0) / 2))
    return (
        f"Q{x0:g} {middle:g} {x0 + turn:g} {middle:g}H{x1 - turn:g}Q{x1:g} {middle:g} {x1:g} {y1:g}"
    )


def _box(step: Step, corner: Point) -> str:
    colour = COLOURS[step.status]
    dashes = _DASHES if step.replan or step.status == "skipped" else ""
    status = "" if step.status == "pending" else f"{MARKS[step.status]} "
    heading = _wrap(f"{status}{step.id} · {_kind(step)}", _HEADING_SIZE * 1.1, lines=1)[0]
    label = _wrap(step_label(step), _LABEL_SIZE, lines=2)
    return (
        f'<g transform="translate({corner[0]:g} {corner[1]:g})">'
        f"<title>{escape(one_line(step_label(step), 500))}</title>"
        f'<rect width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="8" fill="{colour}" '
        f'fill-opacity=".1" stroke="{colour}"{dashes}/>'
        # A nested picture clips, in case the reader's font is wider than we guessed.
        f'<svg width="{BOX_WIDTH - 2}" height="{BOX_HEIGHT}">'
        f'<g font-weight="600" opacity=".7">{_text(heading, 18, _HEADING_SIZE)}</g>'
        + "".join(_text(line, 36 + 16 * row, _LABEL_SIZE) for row, line in enumerate(label))
        + "</svg></g>"
    )


def _text(text: str, baseline: int, size: int) -> str:
    return f'<text x="{_PADDING}" y="{baseline}" font-size="{size}">{escape(text)}</text>\n'


def _wrap(text: str, size: float, *, lines: int) -> list[str]:
    """The text broken to the width of a box, with an ellipsis if it needs more `lines`."""
    rest, room = one_line(text, 300), _TEXT_WIDTH / size
    wrapped: list[str] = []
    while (fits := _fitting(rest, room)) < len(rest):
        if len(wrapped) == lines - 1:
            return [*wrapped, rest[: _fitting(rest, room - 1)].rstrip() + "…"]
        breaks = [n for n in range(fits // 3, fits + 1) if _may_break(rest, n)]
        end = max(breaks, default=fits)
        wrapped.append(rest[:end].rstrip())
        rest = rest[end:].lstrip()
    return [*wrapped, rest]


def _may_break(text: str, position: int) -> bool:
    before, after = text[position - 1], text[position]
    return after == " " or before == "(" or (_is_wide(after) and after.isalpha())


def _fitting(text: str, ems: float) -> int:
    for position, character in enumerate(text):
        ems -= _ems(character)
        if ems < 0:
            return position
    return len(text)


def _ems(character: str) -> float:
    """A generous guess at a character's width, since SVG cannot wrap text by itself."""
    if unicodedata.combining(character):
        return 0
    if _is_wide(character):
        return 1 if character <= "\uffff" else 1.25
    if character in "mwMW@%":
        return 0.98
    if character in " fijlrtI.,:;'!()[]":
        return 0.37
    return 0.62 if character.isascii() and character.islower() else 0.7


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in "WF"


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
    if step.kind == "code":
        return f"[[{quoted}]]"
    return f"({quoted})" if step.kind != "tool" else f"[{quoted}]"
