"""Where a diagram's boxes and arrows go.

Steps are put in layers, each one after all that it waits for, so steps that can overlap stand side
by side. Layers run downwards, or to the right where that is narrower: a long chain and a wide
fan-out both grow down the page.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from plan_and_execute._core.order import waits_for
from plan_and_execute._core.references import needs
from plan_and_execute._core.step import Step

Point = tuple[float, float]

BOX_WIDTH, BOX_HEIGHT = 212, 62
_MARGIN = 6
_GAP_IN_LAYER = 14
_GAP_DOWN, _GAP_RIGHT = 34, 56
_FITS_ACROSS = 4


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
            between_tools = step.tool is not None and steps[parent].tool is not None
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
