"""Charts and pictures that tools return."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from plan_and_execute._plan.values.tables import is_table

MAX_PICTURES = 12
PNG_START = b"\x89PNG\r\n\x1a\n"


@dataclass(frozen=True, repr=False)
class Picture:
    """What is left of a figure once it has been saved."""

    png: bytes
    title: str = ""

    def _repr_png_(self) -> bytes:
        return self.png

    def __repr__(self) -> str:
        return figure_mark(self)


def matplotlib_figure(value: Any) -> Any:
    """The figure behind a figure, its axes or an array of them, or a seaborn grid. Else `None`."""
    if is_table(value) and getattr(value, "dtype", None) == "O" and hasattr(value, "flat"):
        value = next(iter(value.flat), None)
    libraries = {str(kind.__module__).partition(".")[0] for kind in type(value).__mro__}
    if libraries.isdisjoint({"matplotlib", "seaborn"}):
        return None
    figure = getattr(value, "figure", None)
    return figure if hasattr(figure, "savefig") else None


def is_figure(value: Any) -> bool:
    if type(value) in (str, int, float, dict, list):  # most values, at a fraction of the cost
        return False
    return callable(getattr(type(value), "_repr_png_", None)) or bool(matplotlib_figure(value))


def figures_in(value: Any, depth: int = 2) -> Iterator[Any]:
    """The value if it is a figure, or else the first few in each of its lists and dicts."""
    if is_figure(value):
        yield value
    elif isinstance(value, list | tuple | dict) and depth:
        for part in islice(value.values() if isinstance(value, dict) else value, MAX_PICTURES):
            yield from figures_in(part, depth - 1)


def title_of(value: Any) -> str:
    if (figure := matplotlib_figure(value)) is None:
        return value.title if isinstance(value, Picture) else ""
    if (saved := getattr(figure, "saved_as", None)) is not None:
        return title_of(saved)
    titles = (axes.get_title(side) for axes in figure.axes for side in ("center", "left"))
    return str(figure.get_suptitle() or next(filter(None, titles), ""))


def figure_mark(value: Any) -> str:
    """What stands for a figure in text."""
    return f"[figure: {title}]" if (title := title_of(value)) else "[figure]"


def picture_of(value: Any) -> Picture | None:
    """The figure as it looks now; `None` if it cannot be drawn."""
    with suppress(Exception):  # drawing runs the user's formatters, and may fail in any way
        if (figure := matplotlib_figure(value)) is None:
            png = value._repr_png_()
            png = png[0] if isinstance(png, tuple) else png
            return Picture(png, title_of(value)) if png.startswith(PNG_START) else None
        if isinstance(saved := getattr(figure, "saved_as", None), Picture):
            return saved
        figure.savefig(file := io.BytesIO(), format="png", bbox_inches="tight")
        return Picture(file.getvalue(), title_of(figure))
    return None


def as_matplotlib(picture: Picture) -> Any:
    """A figure that shows the picture, so that a tool can still take it and save it."""
    from matplotlib.figure import Figure
    from matplotlib.image import imread

    pixels = imread(io.BytesIO(picture.png))
    figure = Figure(figsize=(pixels.shape[1] / 100, pixels.shape[0] / 100), dpi=100)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(pixels, interpolation="none")
    axes.set_axis_off()
    vars(figure).update(saved_as=picture, _repr_png_=picture._repr_png_)
    return figure
