"""Any table as Arrow columns that hold the values that code sees, and those as a DataFrame."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa
from langchain_core.tools import ToolException

from plan_and_execute._plan.resolving import fields_of, from_json_text, is_list, is_record, shape
from plan_and_execute._plan.values.rebuilding import rebuilt
from plan_and_execute._plan.values.tables import Table, TableRows, as_cell, data_class, is_table
from plan_and_execute._plan.values.text import to_text

_NUMBERS = {int, float, Decimal}
_AS_THEY_ARE = {str, int, bool, type(None), date, datetime, Decimal}


def arrow_columns(table: Any) -> dict[str, Any]:
    """By name. A column `x` whose cells no one type holds is the text `x_as_text`.

    Under its own name, its numbers would be sorted and compared as text with nobody knowing.
    """
    own, columns = _own_columns(from_json_text(table)), {}
    for name, column in own.items():
        try:
            columns[name] = _widened(_array(column))
        except (pa.ArrowException, OverflowError, TypeError):
            name += "_as_text"
            while name in own:
                name += "_"
            texts = [None if cell is None else to_text(cell) for cell in _cells(column)]
            columns[name] = pa.array(texts, pa.string())
    return columns


def _own_columns(table: Any) -> dict[str, Any]:
    if isinstance(table, TableRows):
        library = data_class(table.table)[0]
        if not table:
            return table.layout.by_name
        table = table if library == "numpy" else rebuilt(library, "DataFrame", table, table)
    if is_table(table):
        return Table(table).by_name or {getattr(table, "name", None) or "value": table}
    if is_list(table):
        rows = [row if type(row) is dict or not is_record(row) else fields_of(row) for row in table]
        if all(isinstance(row, Mapping) for row in rows):
            keys = dict.fromkeys(key for row in rows for key in row)
            names = Table(
                pd.DataFrame(columns=pd.Index([*keys], object, tupleize_cols=False))
            ).names
            return {n: [row.get(key) for row in rows] for n, key in zip(names, keys, strict=True)}
    raise ToolException(f"A table is a DataFrame or a list of records, not {shape(table)}.")


def _cells(column: Any) -> list[Any]:
    if isinstance(column, list):
        return column if set(map(type, column)) <= _AS_THEY_ARE else [*map(as_cell, column)]
    return Table(getattr(column, "array", column)).rows()  # a Series without its index


def _array(column: Any) -> Any:
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        codes = column.array.codes
        values = _of_cells(_cells(dtype.categories))
        found = pa.array(codes, mask=codes < 0)
        return pa.DictionaryArray.from_arrays(found, values, ordered=bool(dtype.ordered))
    if str(dtype).lower().startswith(("none", "object", "period", "interval", "sparse")):
        return _of_cells(_cells(column))
    if data_class(column)[0] == "polars":
        if type(dtype).__name__ == "Enum":  # older versions do not tell Arrow that it is ordered
            codes, values = column.to_physical().to_arrow(), column.dtype.categories.to_arrow()
            return pa.DictionaryArray.from_arrays(codes, values, ordered=True)
        return (column.fill_nan(None) if column.dtype.is_float() else column).to_arrow()
    return pa.array(column, from_pandas=True)


def _of_cells(cells: list[Any]) -> Any:
    """Arrow would cut a time down to the date above it, and take a time with no zone for UTC."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {datetime} and len({cell.tzinfo is None for cell in cells if cell}) > 1:
        raise TypeError
    if len(kinds) > 1 and not kinds <= _NUMBERS:
        raise TypeError
    if kinds >= {float, Decimal}:
        cells = [None if cell is None else float(cell) for cell in cells]
    try:
        array = pa.array(cells, from_pandas=True)
    except OverflowError:
        return pa.array(cells, pa.decimal128(38))
    if kinds == {datetime} and len({cell.tzinfo for cell in cells if cell}) > 1:
        return array.cast(pa.timestamp("us", "UTC"))
    return array


def _widened(array: Any) -> Any:
    """In SQL's usual type, which has every function. Only ordered texts stay categories."""
    if pa.types.is_dictionary(kind := array.type):
        if kind.ordered and kind.value_type in (pa.string(), pa.large_string()):
            return array
        kind = (array := array.cast(kind.value_type)).type
    with suppress(pa.ArrowInvalid):  # it would lose something
        if pa.types.is_integer(kind):
            return array.cast(pa.int64())
        if pa.types.is_timestamp(kind):
            return array.cast(pa.timestamp("us", kind.tz))
    if pa.types.is_floating(kind) and kind != pa.float64():
        return array.cast(pa.string()).cast(pa.float64())  # so that a short 0.1 stays 0.1
    return array


def as_frame(table: Any) -> Any:
    """A query's result in pandas. Whole numbers stay whole, and decimals exact."""
    frame = pd.DataFrame(dict(enumerate(map(as_series, table.columns))))
    return frame.set_axis(table.column_names, axis=1)


def as_series(column: Any) -> Any:
    kind = column.type
    if pa.types.is_decimal(kind) and kind.scale == 0:  # as any sum of integers is
        try:
            column = column.cast(kind := pa.int64())
        except pa.ArrowInvalid:
            return pd.Series([_python(cell) for cell in column.to_pylist()], dtype=object)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        with_gaps = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        with_gaps[pa.bool_()] = pd.BooleanDtype()
        return _widened(column).to_pandas(types_mapper=with_gaps.get if column.null_count else None)
    if pa.types.is_dictionary(kind):
        return column.cast(pa.dictionary(pa.int32(), kind.value_type, ordered=True)).to_pandas()
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        cells = column.to_pylist(maps_as_pydicts="strict")
        return pd.Series([_python(cell) for cell in cells], dtype=None if cells else object)
    if (getattr(kind, "tz", None) or "").startswith(
        ("GMT+", "GMT-")
    ):  # DuckDB's name for an offset
        column = column.cast(pa.timestamp(kind.unit, kind.tz.removeprefix("GMT")))
    return column.to_pandas()


def _python(cell: Any) -> Any:
    match cell:
        case pa.MonthDayNano(months=months, days=days, nanoseconds=nanoseconds):
            rest = timedelta(days, microseconds=nanoseconds // 1000)
            return f"{months} months, {rest}" if months else rest  # a month has no one length
        case Decimal() if cell.as_tuple().exponent == 0:
            return int(cell)
        case list():
            return [*map(_python, cell)]
        case dict():
            return {key: _python(item) for key, item in cell.items()}
    return cell
