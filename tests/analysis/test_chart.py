"""`tools.chart`: what it draws, and what it refuses to."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from langchain_core.tools import ToolException
from matplotlib import font_manager

from plan_and_execute.tools import chart


def drawn(table, kind, x="x", y="y", **more):
    """The axes, once the figure has been drawn with no warning."""
    table = pd.DataFrame(table) if isinstance(table, dict) else table
    figure = chart.invoke({"table": table, "kind": kind, "x": x, "y": y, **more})
    with warnings.catch_warnings(action="error"):
        figure.draw_without_rendering()
    return figure.axes[0]


def ticks(axis):
    return [each.get_text() for each in axis.get_ticklabels()]


def heights(axes):
    return [[bar.get_height() for bar in bars] for bars in axes.containers]


@pytest.mark.parametrize("make", [list, pd.DataFrame, pl.DataFrame])
def test_bars_keep_the_order_of_the_rows(make):
    rows = [{"x": "b", "y": Decimal("2.5")}, {"x": None, "y": Decimal(4)}, {"x": "a", "y": None}]
    axes = drawn(make(rows), "bar", title="Sales", y_label="Euros")
    assert ticks(axes.xaxis) == ["b", "(missing)", "a"]
    assert heights(axes)[0][:2] == [2.5, 4]
    assert (axes.get_title(), axes.get_xlabel(), axes.get_ylabel()) == ("Sales", "x", "Euros")
    assert "Not drawn: 1 of 3 values" in axes.figure.get_supxlabel()


def test_bars_over_numbers_are_sorted_unless_they_are_a_ranking():
    years = [2015, 2013, 2014]
    assert ticks(drawn({"x": years, "y": [2, 3, 1]}, "bar").xaxis) == ["2013", "2014", "2015"]
    assert ticks(drawn({"x": years, "y": [3, 2, 1]}, "bar").xaxis) == ["2015", "2013", "2014"]


def test_long_labels_go_down_the_side():
    axes = drawn({"x": ["a" * 38, "b" * 38], "y": [1, 2]}, "bar")
    assert ticks(axes.yaxis) == ["a" * 38, "b" * 38]
    assert [bar.get_width() for bar in axes.patches] == [1, 2]


def test_a_series_and_several_columns_draw_the_same():
    long = {"x": ["a", "b", "a", "b"], "y": [1, 2, 3, 4], "s": ["_p", "_p", "q", "q"]}
    wide = {"x": ["a", "b"], "_p": [1, 2], "q": [3, 4]}
    for axes in (drawn(long, "bar", series="s"), drawn(wide, "bar", y=["_p", "q"])):
        assert heights(axes) == [[1, 2], [3, 4]]
        assert [each.get_text() for each in axes.figure.legends[0].get_texts()] == ["_p", "q"]


@pytest.mark.parametrize(
    "x",
    [
        [10, 1, 2],
        ["10", "1", "2"],
        ["2026-10", "2026-01", "2026-02"],
        [date(2026, 10, 1), date(2026, 1, 1), date(2026, 2, 1)],
        pd.to_datetime(["2026-10-01", "2026-01-01", "2026-02-01"]).tz_localize("Asia/Tokyo"),
        pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"], ordered=True),
    ],
)
def test_a_line_runs_from_left_to_right(x):
    [line] = drawn({"x": x, "y": [3, 1, 2]}, "line").lines
    assert [*line.get_ydata()] == [1, 2, 3]


def test_a_line_breaks_at_a_gap_and_marks_a_point_between_two():
    y = np.ones(100)
    y[[49, 51]] = np.nan, np.inf
    [line] = drawn({"x": range(100), "y": y}, "line").lines
    assert np.isnan(line.get_ydata()).sum() == 2
    assert np.flatnonzero(line.get_markevery()).tolist() == [50]


def test_years_are_whole_and_have_no_offset():
    shown = ticks(drawn({"x": [2014, 2015], "y": [1, 2]}, "line").xaxis)
    assert {"2014", "2015"} <= {*shown} and all(map(str.isdigit, shown))


@pytest.mark.parametrize("x", [[1, 2, 3, 4, 5, 6], [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]])
def test_a_histogram_of_rounded_numbers_has_even_bins(x):
    [steps] = drawn({"x": x * 100 + [None]}, "histogram", y=None).patches
    assert steps.get_data().values.tolist() == [100] * 6


def test_a_scatter_may_repeat_x():
    [dots] = drawn({"x": [1, 1], "y": [2, 3]}, "scatter").lines
    assert dots.get_xydata().tolist() == [[1, 2], [1, 3]]


@pytest.mark.parametrize(
    ("table", "kind", "more", "words"),
    [
        ({"x": ["a", "a"], "y": [1, 2]}, "bar", {}, "Several rows have the same 'x'"),
        ({"x": [1, 1], "y": [1, 2]}, "line", {}, "Several rows have the same 'x'"),
        ({"x": [f"n{n}" for n in range(61)], "y": 1}, "bar", {}, "'x' has 61 values"),
        ({"x": range(11), "y": 1}, "scatter", {"series": "x"}, "at most 10"),
        ({"x": [1], "y": ["1"]}, "line", {}, "y needs numbers"),
        ({"x": [1], "z": [1]}, "line", {}, "no column 'y'. The table has: x, z"),
        ({"x": [1], "y": [None]}, "line", {}, "nothing to draw"),
        ([], "bar", {}, "no rows"),
        ({"x": [1], "y": [1]}, "histogram", {}, "takes no y"),
        ({"x": ["a"]}, "histogram", {"y": None}, "needs numbers or dates"),
    ],
)
def test_what_would_mislead_is_refused(table, kind, more, words):
    with pytest.raises(ToolException, match=words):
        drawn(table, kind, **more)


def test_dollars_are_not_mathematics():
    label = r"$5_ to \x $10"
    axes = drawn({"x": [label], "y": [1], "s": [label]}, "bar", series="s", title=label)
    assert (axes.get_title(), ticks(axes.xaxis)) == (label, [label])


def test_chinese_is_drawn_in_a_font_that_has_it_or_refused(monkeypatch):
    table, fonts = {"x": ["晴天"], "y": [1]}, font_manager.fontManager.ttflist
    if any("CJK" in path for path in font_manager.findSystemFonts()):
        assert ticks(drawn(table, "bar", title="天气").xaxis) == ["晴天"]
    own = [font for font in fonts if font.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    with pytest.raises(ToolException, match="No font"):
        drawn(table, "bar")


def test_a_dark_style_leaves_it_readable():
    with matplotlib.rc_context({"text.color": "white", "figure.facecolor": "none"}):
        axes = drawn({"x": [1], "y": [1]}, "bar", title="Sales")
    assert axes.figure.get_facecolor() == (1, 1, 1, 1) and axes.title.get_color() != "white"


def test_charts_that_are_drawn_at_once_do_not_mix():
    def png(n):
        return chart.func([{"x": "a", "y": n}], "bar", "x", "y", title=f"${n}")._repr_png_()

    with ThreadPoolExecutor(4) as pool:
        pictures = [*pool.map(png, [1, 2, 1, 2])]
    assert pictures[:2] == pictures[2:] and pictures[0] != pictures[1]


def test_nothing_is_imported_until_a_call_and_pyplot_never():
    script = """
import sys
from plan_and_execute.tools import chart, query
assert not {"duckdb", "pandas", "matplotlib", "pyarrow"} & sys.modules.keys()
assert chart.func([{"x": 1, "y": 1}], "line", "x", "y")._repr_png_()
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_line_breaks_where_only_other_series_have_rows():
    table = {"x": [4, 1, 2, 3, 4, 1], "y": [5, 1, 1, 1, 1, 7], "s": [*"baaaab"]}
    broken, whole = drawn(table, "line", series="s").lines
    np.testing.assert_array_equal(broken.get_ydata(), [7, np.nan, np.nan, 5])
    assert [*whole.get_xdata()] == [*broken.get_xdata()] == [1, 2, 3, 4]


def test_series_that_each_have_their_own_x_are_whole_lines():
    table = {"x": [0, 1, 3, 0, 2, 4], "y": [1, 2, 3, 4, 5, 6], "s": [*"aaabbb"]}
    lines = drawn(table, "line", series="s").lines
    assert [[*line.get_ydata()] for line in lines] == [[1, 2, 3], [4, 5, 6]]
