"""A plan as an SVG picture. It uses no ids and no style sheet, so any number can share a page."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from itertools import pairwise

from plan_and_execute._core.render.layout import BOX_HEIGHT, BOX_WIDTH, Layout, Point, lay_out
from plan_and_execute._core.render.plain import count, one_line
from plan_and_execute._core.render.theme import COLOURS, GREY, MARKS, SANS
from plan_and_execute._core.step import Step, step_label

_PADDING = 10
_TEXT_WIDTH = BOX_WIDTH - 2 * _PADDING
_LABEL_SIZE, _HEADING_SIZE = 12, 11
_ARROWHEAD = 6
_BEND = 14
_DASHES = ' stroke-dasharray="4 3"'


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
    kind = "replan" if step.replan else "code" if step.code is not None else step.tool or "agent"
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
