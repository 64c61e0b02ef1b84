"""Drawing a table. What would mislead is refused, or said on the figure."""

import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from langchain_core.tools import ToolException
from matplotlib import colors, dates, font_manager, ticker
from matplotlib.figure import Figure

from plan_and_execute._plan.values.figures import picture_of
from plan_and_execute._plan.values.tables import as_cell, cell_text
from plan_and_execute._plan.values.text import excerpt, listed, to_text
from plan_and_execute.tools._analysis.columns import arrow_columns, as_series

_MOST_CATEGORIES, _MOST_SERIES, _MOST_BINS, _FEW_POINTS = 60, 10, 50, 60
_ACROSS_CHARS, _TITLE_CHARS = 70, 64
_INK, _PAPER, _FONT = "#222222", "white", "DejaVu Sans"
_COLOURS = [*colors.TABLEAU_COLORS]


class Chart(Figure):
    """A notebook shows a plain figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes | None:
        return picture.png if (picture := picture_of(self)) else None


def draw(
    table: Any, kind: str, x: str, ys: list[str], series: str | None, title: str, *labels: str
) -> Figure:
    """A figure with a background of its own, so that it reads on any page.

    Raises `ToolException`, with what to change.
    """
    points = _points(arrow_columns(table), kind, x, ys, series)
    has_gap = points.y.isna() | (points.x.isna() & (kind != "bar"))
    if has_gap.all():
        raise ToolException("There is nothing to draw: no row has the values.")
    if (
        kind in ("bar", "line")
        and points[points.x.notna() | ~has_gap].duplicated(["x", "series"]).any()
    ):
        raise ToolException(
            f"Several rows have the same {x!r}{f' and {series!r}' * bool(series)}. "
            "Group them first, name a series that tells them apart, or draw a scatter."
        )
    groups = dict(iter(points.groupby("series", observed=True)))
    figure = Chart(figsize=(7.2, 4), dpi=100, layout="constrained", facecolor=_PAPER)
    axes = figure.add_subplot(facecolor=_PAPER, axisbelow=True)
    axes.set_prop_cycle(color=_COLOURS)
    across, up = axes.xaxis, axes.yaxis
    if kind == "bar":
        drawn, across, up = _bars(axes, points, groups.values())
    elif kind == "histogram":
        drawn = _histogram(axes, points.x.dropna(), groups.values())
    else:
        parts = _with_gaps(points.x, groups.values()) if kind == "line" else groups.values()
        drawn = [_line_or_dots(axes, kind, each) for each in parts]
    if kind != "bar":
        _scale(across, points.x)
    _scale(up, points.y)
    across.set_label_text(labels[0] or x)
    up.set_label_text(labels[1] or (listed(ys) if len(ys) == 1 else "" if ys else "rows"))
    up.grid(True, color="#dddddd")
    texts = [across.label, up.label, axes.set_title(textwrap.fill(title, _TITLE_CHARS))]
    if series or len(ys) > 1:
        style = {"loc": "outside right upper", "frameon": False, "title": series}
        legend = figure.legend(drawn, [*map(str, groups)], **style)  # type: ignore[call-overload]
        texts += [*legend.get_texts(), legend.get_title()]
    if has_gap.any():
        note = f"Not drawn: {has_gap.sum():,} of {len(points):,} values, missing or infinite"
        texts.append(figure.supxlabel(note, fontsize="small"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(_INK)
    axes.tick_params(colors=_INK)
    if isinstance(across.get_major_locator(), ticker.FixedLocator):
        texts += across.get_ticklabels()
    fonts = _fonts_for("".join(text.get_text() for text in texts))
    for text in texts:
        text.set(color=_INK, fontfamily=fonts, parse_math=False, usetex=False)
    return figure


def _points(columns: dict[str, Any], kind: str, x: str, ys: list[str], series: str | None) -> Any:
    """A frame of `x`, `y` and `series`. Text in `x`, and every series, is a category."""
    if (columns and not len(next(iter(columns.values())))) or not columns:
        raise ToolException("There is nothing to draw: the table has no rows.")
    if unknown := [name for name in (x, *ys, series or x) if name not in columns]:
        raise ToolException(f"There is no column {unknown[0]!r}. The table has: {listed(columns)}.")
    if bool(ys) == (kind == "histogram") or (series and len(ys) > 1):
        raise ToolException("Give one y, or several and no series. A histogram takes no y.")
    across = _measured(columns[x], is_exact=kind == "bar")
    if across is None and kind == "histogram":
        raise ToolException(f"A histogram needs numbers or dates. Count {x!r} and draw bars.")
    if across is None:
        across = _categories(as_series(columns[x]), x, _MOST_CATEGORIES, has_missing=kind == "bar")
    parts = []
    for y in dict.fromkeys(ys or [x]):
        up = _measured(columns[y], is_exact=True) if ys else pd.Series(1, across.index)
        if up is None or up.dtype.kind == "M":
            raise ToolException(f"y needs numbers, but {y!r} is of type {columns[y].type}.")
        name = as_series(columns[series]) if series else pd.Series(y, across.index, "category")
        parts.append(pd.DataFrame({"x": across, "y": up, "series": name}))
    points = pd.concat(parts, ignore_index=True)
    points["series"] = _categories(points.series, series or "y", _MOST_SERIES)
    if kind == "bar" and across.dtype != "category":
        is_ranked = points.y.is_monotonic_increasing or points.y.is_monotonic_decreasing
        points["x"] = pd.concat([as_series(columns[x])] * len(parts), ignore_index=True)
        points = points if is_ranked else points.sort_values("x", kind="stable")
        points["x"] = _categories(points.x, x, _MOST_CATEGORIES)
    return points


def _measured(column: Any, *, is_exact: bool) -> Any:
    """The column as floats or times, or `None`. Unless `is_exact`, text that spells them counts."""
    kind, types = column.type, pa.types
    if types.is_timestamp(kind) or types.is_date(kind):
        return column.to_pandas(date_as_object=False)
    is_text = not is_exact and kind in (pa.string(), pa.large_string())
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    if is_text or is_number or kind == pa.null():
        with suppress(pa.ArrowInvalid):
            numbers = column.cast(pa.float64(), safe=False).to_pandas()
            return numbers.where(np.isfinite(numbers))
        with suppress(ValueError):
            return pd.to_datetime(column.to_pandas(), format="ISO8601")
    return None


def _categories(column: Any, name: str, most: int, *, has_missing: bool = True) -> Any:
    """Its cells as labels, in the order of its categories or else of its rows."""
    is_ordered = getattr(column.dtype, "ordered", False)
    codes, values = pd.factorize(column, sort=is_ordered, use_na_sentinel=not has_missing)
    if len(values) > most:
        raise ToolException(
            f"{name!r} has {len(values):,} values, and at most {most} can be read. Keep the "
            "largest, group them, or draw a line over numbers or dates."
        )
    labels: list[str] = []
    for cell in map(as_cell, values):
        label = "(missing)" if cell is None else excerpt(cell_text(cell, to_text), 40)
        labels.append(f"{label} ({len(labels) + 1})" if label in labels else label)
    return pd.Series(pd.Categorical.from_codes(codes, labels), column.index)


def _places(x: Any) -> Any:
    if x.dtype == "category":
        return x.cat.codes.where(x.notna()).to_numpy(float)
    return dates.date2num(x.to_numpy("datetime64[us]")) if x.dtype.kind == "M" else x.to_numpy()


def _with_gaps(x: Any, groups: Iterable[Any]) -> Iterator[Any]:
    """Each series, with a gap where only others have a row, unless most of its x are its own."""
    is_shared, every = x.duplicated(keep=False), x.drop_duplicates().to_frame()
    for each in groups:
        yield every.merge(each, "left", on="x") if is_shared[each.index].mean() > 0.5 else each


def _line_or_dots(axes: Any, kind: str, points: Any) -> Any:
    if kind == "scatter":
        is_crowded = len(points) > 5000
        style = {"markersize": 1.5 if is_crowded else 4, "alpha": 0.6, "markeredgewidth": 0}
        return axes.plot(_places(points.x), points.y.to_numpy(), "o", **style)[0]
    points = points[points.x.notna()].sort_values("x")
    is_gap = points.y.isna()
    is_alone = is_gap.shift(1, fill_value=True) & is_gap.shift(-1, fill_value=True)
    marked = (is_alone | (len(points) <= _FEW_POINTS)).tolist()  # no line reaches one that is alone
    return axes.plot(_places(points.x), points.y.to_numpy(), ".-", markevery=marked)[0]


def _bars(axes: Any, points: Any, groups: Iterable[Any]) -> tuple[list[Any], Any, Any]:
    """The bars, and the axes of their labels and their lengths. Long labels go down the side."""
    labels, count = [*points.x.cat.categories], points.series.nunique()
    is_sideways = len(labels) * (max(map(len, labels)) + 1) > _ACROSS_CHARS
    across, up = (axes.yaxis, axes.xaxis) if is_sideways else (axes.xaxis, axes.yaxis)
    width, bar = 0.8 / count, axes.barh if is_sideways else axes.bar
    drawn = [
        bar(_places(each.x) + (at + 0.5) * width - 0.4, each.y.to_numpy(), width)
        for at, each in enumerate(groups)
    ]
    across.set_ticks(range(len(labels)), labels)
    limits = -0.6, len(labels) - 0.4
    if is_sideways:
        axes.figure.set_figheight(min(max(1.2 + len(labels) * max(0.2, 0.08 * count), 4), 20))
    axes.set(**{"ylim": limits[::-1]} if is_sideways else {"xlim": limits})
    return drawn, across, up


def _histogram(axes: Any, x: Any, groups: Iterable[Any]) -> list[Any]:
    """All series share their bins. Of rounded numbers, each bin spans as many as the next."""
    values = _places(x)
    edges = np.histogram_bin_edges(values, min(max(int(len(values) ** 0.5), 5), _MOST_BINS))
    is_rounded = (np.allclose(values, values.round(n), rtol=1e-14, atol=0) for n in range(4))
    if grain := next((10.0**-n for n, is_so in enumerate(is_rounded) if is_so), None):
        step = np.ceil((edges[1] - edges[0]) / grain) * grain
        edges = np.arange(values.min() - grain / 2, values.max() + step, step)
    counts = [np.histogram(_places(each.x.dropna()), edges)[0] for each in groups]
    is_alone = len(counts) == 1
    return [
        axes.stairs(each, edges, fill=is_alone, color=colour, linewidth=2)
        for each, colour in zip(counts, _COLOURS, strict=False)
    ]


def _scale(axis: Any, values: Any) -> None:
    """Ticks that read as the cells do: with no offset, and no half years."""
    if values.dtype == "category":
        labels = [*values.cat.categories]
        is_crowded = len(labels) * (max(map(len, labels)) + 1) > _ACROSS_CHARS
        axis.set_ticks(range(len(labels)), labels, rotation=90 * is_crowded)
    elif values.dtype.kind == "M":
        zone = values.dt.tz or "UTC"
        axis.set_major_locator(locator := dates.AutoDateLocator(zone, minticks=3))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
    else:
        is_whole = bool((values.dropna() % 1 == 0).all())
        steps = [1, 2, 5, 10]
        axis.set_major_locator(ticker.MaxNLocator(7, steps=steps, integer=is_whole, min_n_ticks=1))
        axis.set_major_formatter("{x:,.12g}" if values.abs().max() >= 10_000 else "{x:.12g}")


def _fonts_for(text: str) -> list[str]:
    """Matplotlib's own font, and then installed ones for what it lacks, such as Chinese."""
    fonts, lacking = [], {ord(each) for each in text if each.isprintable()}
    for name in _font_names():
        path = font_manager.findfont(font_manager.FontProperties(family=[name]))
        if found := set(filter(font_manager.get_font(path).get_char_index, lacking)):
            fonts.append(name)
        if not (lacking := lacking - found):
            return fonts or [_FONT]
    raise ToolException(
        f"No font here has {''.join(map(chr, sorted(lacking)[:10]))!r}. "
        "Use other labels, or install a font that does, such as Noto Sans CJK."
    )


def _font_names() -> Iterator[str]:
    yield _FONT
    manager = font_manager.fontManager
    for path in {*font_manager.findSystemFonts()} - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):  # Matplotlib never updates the list that it caches
            manager.addfont(path)
    names = {font.name for font in manager.ttflist if (font.style, font.weight) == ("normal", 400)}
    real = (name for name in names if "LastResort" not in name.replace(" ", ""))  # it draws boxes
    yield from sorted(real, key=lambda name: ("Sans" not in name, name))
