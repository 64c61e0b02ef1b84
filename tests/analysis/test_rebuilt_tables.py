"""Rows that code passes on reach a tool as the table that they came from."""

from datetime import datetime
from decimal import Decimal
from functools import partial
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import polars.testing
import pytest

from tests.support.builders import Spy, agent_with, call, plan

BIG, NEW_YORK = 1234567890123456789, ZoneInfo("America/New_York")
TIMES = [datetime(2026, month, 1, 9, tzinfo=NEW_YORK) for month in (1, 7, 8)]
SIZES = ["small", "medium", "large"]
IN_PANDAS = pd.DataFrame(
    {
        "id": pd.array([BIG, None, 5], "Int64"),
        "at": pd.DatetimeIndex(TIMES).tz_convert("America/New_York"),
        "size": pd.Categorical(["large", "small", None], SIZES, ordered=True),
        "band": pd.cut([1, 5, 9], [0, 4, 10]),
        "share": pd.array([0.1, 0.2, None], "float32"),
        "index": [7, 8, 9],
        "n": pd.array([2, 1, 0], "int8"),
    }
).set_axis(["x", "y", "z"])
IN_POLARS = pl.DataFrame(
    {
        "id": [BIG, None, 5],
        "at": pl.Series(TIMES, dtype=pl.Datetime("ms", "America/New_York")),
        "size": pl.Series(["large", "small", None], dtype=pl.Enum(SIZES)),
        "price": pl.Series([Decimal("1.50"), None, None], dtype=pl.Decimal(9, 2)),
        "n": pl.Series([2, 1, 0], dtype=pl.Int8),
    }
)


def received(table, code, place=None, kind=None):
    """What a tool gets of the rows that `code` makes of `t`, two steps later. Or the error."""
    got = []

    def take(rows) -> int:
        """Take a table."""
        got.append(rows)
        return len(rows)

    take.__annotations__["rows"] = kind or type(table)
    build = partial(agent_with, [Spy("load", lambda x: table).tool, take])
    made = {"code": code, "args": {"t": "${1}"}}
    steps = plan(call("load"), made, {"code": "${2}[:]"}, call("take", rows="${3}"), answer=".")
    if place is None:
        return build().run("t", plan=steps).error or got[0]
    place.run(partial(build, confirm=["take"]), plan=steps)
    return place.resume(True).error or got[0]


def test_filtered_and_sorted_rows_keep_their_types_and_index(place):
    got = received(IN_PANDAS, "sorted([r for r in t if r.n], key=lambda r: r.n)", place)
    pd.testing.assert_frame_equal(got, IN_PANDAS.iloc[[1, 0]], check_exact=True)


def test_so_they_do_in_polars(place):
    got = received(IN_POLARS, "sorted([r for r in t if r.n], key=lambda r: r.n)", place)
    polars.testing.assert_frame_equal(got, IN_POLARS[[1, 0]], check_exact=True)


def test_a_changed_column_takes_the_type_that_holds_it():
    code = "[{**r, 'n': r.n / 2, 'next': r.id and r.id + 1} for r in t]"
    wanted = IN_PANDAS.assign(n=[1.0, 0.5, 0.0], next=IN_PANDAS.id + 1)
    pd.testing.assert_frame_equal(received(IN_PANDAS, code), wanted, check_exact=True)
    wanted = IN_POLARS.with_columns(n=pl.Series([1.0, 0.5, 0.0]), next=pl.col("id") + 1)
    polars.testing.assert_frame_equal(received(IN_POLARS, code), wanted, check_exact=True)


def test_labels_of_several_levels_and_a_series_come_back():
    grouped = IN_PANDAS.groupby(["index", "n"]).agg({"id": ["min", "max"]})
    pd.testing.assert_frame_equal(received(grouped, "t[:2]"), grouped[:2])
    pd.testing.assert_series_equal(received(IN_PANDAS.id, "t[:2]"), IN_PANDAS.id[:2])
    assert received(IN_PANDAS, "t.id", kind=pd.Series).tolist() == [BIG, pd.NA, 5]


@pytest.mark.parametrize("left", [slice(1, None), [0, 2, 3]])
def test_the_row_numbers_that_a_filter_left_are_the_index_again(place, left):
    table = pd.DataFrame({"n": range(4)}).iloc[left]
    pd.testing.assert_frame_equal(received(table, "t[:2]", place), table[:2])


def test_rows_of_a_large_table_keep_their_types():
    table = pd.DataFrame({"n": pd.array(range(30_000), "uint16")})
    pd.testing.assert_frame_equal(received(table, "t[:3]"), table[:3])


def test_a_real_column_keeps_its_name_beside_an_index():
    assert received(IN_PANDAS, "[t['index'], t['index_']]", kind=list) == [[7, 8, 9], [*"xyz"]]


@pytest.mark.parametrize(
    ("table", "code", "name"),
    [
        (pd.DataFrame({"at": pd.to_datetime([1, None, 2000])}), "t[:1]", "at"),
        (pl.DataFrame({"at": pl.Series([1, 2000]).cast(pl.Datetime("ns"))}), "t[:1]", "at"),
        (IN_PANDAS, "[t[0], {**t[1], 'size': 'huge'}]", "size"),
        (IN_POLARS, "[t[0], {**t[1], 'size': 'huge'}]", "size"),
        (IN_POLARS, "[t[0], {**t[1], 'id': 0.5}]", "id"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(table, code, name):
    assert f"column {name!r}" in received(table, code)
