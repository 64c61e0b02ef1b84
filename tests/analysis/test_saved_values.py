"""Tables, their scalars and figures, saved and read back."""

import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

from plan_and_execute import RunError
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._store import codec
from tests.support.builders import agent_with, call, plan


def read_back(value):
    return codec.decode(json.loads(json.dumps(codec.encode(value), allow_nan=False)))


MOMENTS = pd.date_range("2026-03-28", periods=3)
EVERY_TYPE = pd.DataFrame(
    {
        "int": [1, 2, 2**62],
        "float": [0.1, np.nan, np.inf],
        "small": np.array([1, 2, 3], "uint8"),
        "flag": [True, False, True],
        "text": ["北京", None, ""],
        "string": pd.array(["a", None, "c"], "string"),
        "object": pd.Series(["a", None, "c"], dtype=object),
        "mixed": [Decimal("1.10"), [1, 2], date(2026, 1, 1)],
        "gaps": pd.array([1, None, 3], "Int64"),
        "maybe": pd.array([True, None, False], "boolean"),
        "moment": [pd.Timestamp("2026-01-01 00:00:00.000000001"), pd.NaT, pd.Timestamp(0)],
        "zoned": MOMENTS.tz_localize("Europe/Oslo"),
        "utc": MOMENTS.tz_localize("UTC"),
        "offset": pd.to_datetime(["2026-01-01 00:00+05:30"] * 3),
        "span": pd.to_timedelta([1, 2, None], "h"),
        "month": MOMENTS.to_period("M"),
        "kind": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
        "bin": pd.cut([1, 5, 9], 2),
    }
)


@pytest.mark.parametrize(
    "frame",
    [
        EVERY_TYPE,
        EVERY_TYPE[:0],
        EVERY_TYPE.set_index(MOMENTS),
        EVERY_TYPE.set_index(["kind", "zoned"]),
        EVERY_TYPE.pivot_table("int", "flag", "month", ["sum", "max"]),
        EVERY_TYPE[["int", "int"]].iloc[[2, 0]],
        EVERY_TYPE[["int", "string", "zoned"]].convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(),
        pd.DataFrame(index=["a"]),
    ],
)
def test_a_frame_reads_back_equal(frame):
    pd.testing.assert_frame_equal(read_back(frame), frame, check_exact=True)
    assert digest(read_back(frame)) == digest(frame) and to_text(read_back(frame)) == to_text(frame)


@pytest.mark.parametrize("name", EVERY_TYPE)
def test_so_does_a_column_and_each_of_its_scalars(name):
    pd.testing.assert_series_equal(read_back(EVERY_TYPE[name]), EVERY_TYPE[name])
    for value in EVERY_TYPE[name].array:
        assert (type(read_back(value)), repr(read_back(value))) == (type(value), repr(value))


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6).reshape(2, 3).T,
        np.array([], float),
        np.array(["a", "bc"]),
        np.array([{"a": 1}, None], object),
        np.array([(1, 2.5)], [("n", "i4"), ("x", "f8")]),
        np.array(5),
    ],
)
def test_so_does_an_array(array):
    np.testing.assert_array_equal(read_back(array), array, strict=True)
    assert read_back(array).flags.writeable


def test_so_does_a_polars_table():
    frame = pl.DataFrame({"n": [1, None], "day": [date(2026, 1, 1), None], "tags": [["a"], []]})
    assert read_back(frame).equals(frame) and read_back(frame["n"]).equals(frame["n"])


def test_tables_that_differ_in_one_cell_are_different_arguments():
    table = pd.DataFrame({"n": range(100_000), "text": "a"})
    for column, cell in (("n", -1), ("text", "b")):
        (other := table.copy()).loc[99_000, column] = cell
        assert digest(other) != digest(table)


def test_a_cell_that_cannot_be_saved_is_named():
    with pytest.raises(RunError, match="type object"):
        codec.encode(pd.DataFrame({"x": [object()]}))


def test_a_figure_is_saved_as_a_picture_that_a_tool_can_still_take(place):
    def chart() -> Figure:
        """Draw a chart."""
        (axes := Figure(figsize=(2, 1)).subplots()).set_title("Sales")
        return axes.figure

    def save(figure: Figure) -> str:
        """Save a chart."""
        figure.savefig("chart.png")
        return "saved"

    steps = plan(call("chart"), call("save", figure="${1}"), answer="${1}")
    place.run(lambda **more: agent_with([chart, save], confirm=["save"], **more), plan=steps)
    assert place.resume(True).final_answer == "[figure: Sales]"
    assert Path("chart.png").read_bytes().startswith(b"\x89PNG")
    assert 'alt="Sales"' in place.get_run()._repr_html_()
