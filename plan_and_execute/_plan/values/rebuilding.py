"""Rows on their way back into a table of pandas or Polars.

A library that infers types changes values: one gap turns a column of ids into floats. So each
column is built by itself, in the type that it had if that holds its cells exactly.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from typing import Any

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.values.tables import Table, TableRows, as_cell, data_class, is_table

_DEEPEST_ROWS = 3
"""A table may be a value in a dict that is among the arguments of a call."""


def with_sources(value: Any, originals: Mapping[str, tuple[Any, Any]]) -> Any:
    """A value from code, whose lists of rows remember the table that has their columns."""

    @cache
    def sources() -> list[TableRows]:
        held = (each for each, _ in originals.values())
        tables = (each for each in held if isinstance(each, TableRows) or is_table(each))
        return [each if isinstance(each, TableRows) else TableRows.of(each) for each in tables]

    def marked(part: Any, depth: int) -> Any:
        if type(part) is list and part and all(type(row) is dict for row in part):
            return _with_source(part, sources())
        if depth and type(part) is dict:
            return {key: marked(item, depth - 1) for key, item in part.items()}
        if depth and type(part) in (list, tuple):
            return type(part)(marked(item, depth - 1) for item in part)
        return part

    return marked(value, _DEEPEST_ROWS)


def _with_source(rows: list[dict[Any, Any]], sources: list[TableRows]) -> list[Any]:
    """It is the table with the most of their fields, unless one of other types has as many."""
    shared = [
        {n: column.dtype for n, column in each.layout.by_name.items() if n in rows[0]}
        for each in sources
    ]
    most = max(map(len, shared), default=0)
    best = [
        (each, types) for each, types in zip(sources, shared, strict=True) if len(types) == most
    ]
    if not most or any(repr(types) != repr(best[0][1]) for _, types in best):
        return rows
    inexact = sorted({name for each, _ in best for name in each.inexact})
    return TableRows(best[0][0].table, rows, inexact, best[0][0].has_index)


def rebuilt(library: str, kind: str, rows: list[Any], source: TableRows | None) -> Any:
    """A DataFrame or a Series of records or cells. Raises `PlanError` if a column would change."""
    module = import_module(library)
    table = None if source is None else source.layout
    was = table.by_name if table is not None and data_class(table.source)[0] == library else {}
    is_labelled = table is not None and table.is_labelled_series and list(rows[0]) == list(was)
    if kind == "Series" and not is_labelled:
        return _column(module, "", rows, None)
    names = dict.fromkeys(name for row in rows for name in row)
    if source is not None and (lost := names.keys() & source.inexact):
        raise PlanError(
            f"The column {min(lost)!r} has nanoseconds, which rows do not keep. "
            "Leave it out, or pass the whole table."
        )
    columns = {n: _column(module, n, [row.get(n) for row in rows], was.get(n)) for n in names}
    frame = module.DataFrame(columns)
    if library == "pandas" and table is not None and was:
        frame = _with_labels(frame, table)
    return frame if kind == "DataFrame" else frame.iloc[:, 0].rename(was[[*was][1]].name)


def _column(module: Any, name: Any, given: list[Any], was: Any) -> Any:
    cells = [as_cell(each) for each in given]
    if was is not None:
        column = _if_it_holds(cells, _exactly, lambda: _of_type(module, cells, was.dtype))
        if column is not None:
            return column
        is_ordered = getattr(was.dtype, "ordered", None) or type(was.dtype).__name__ == "Enum"
        if is_ordered and any(cell in [*was.dtype.categories] for cell in cells):
            raise PlanError(f"The column {name!r} has a value that is not among its categories.")
    if module.__name__ != "pandas":
        column = _if_it_holds(cells, _as_instant, lambda: module.Series(cells, strict=False))
        if column is None:
            raise PlanError(f"No type of Polars holds all the values of the column {name!r}.")
        return column
    has_gaps = {type(cell) for cell in cells} == {int, type(None)}
    inferred = _if_it_holds(
        cells, _as_instant, lambda: module.Series(module.array(cells) if has_gaps else given)
    )
    return module.Series(given, dtype=object) if inferred is None else inferred


def _of_type(module: Any, cells: list[Any], dtype: Any) -> Any:
    if module.__name__ != "pandas" or dtype.name != "category":
        return module.Series(cells, dtype=dtype)
    codes = {cell: code for code, cell in enumerate(Table(dtype.categories))} | {None: -1}
    return module.Series(module.Categorical.from_codes([codes[c] for c in cells], dtype=dtype))


def _if_it_holds(cells: list[Any], key: Callable[[Any], Any], build: Callable[[], Any]) -> Any:
    """The column that `build` makes, if it reads back as these cells."""
    with suppress(Exception):  # each library refuses in many ways
        column = build()
        if [*map(key, Table(column).rows())] == [*map(key, cells)]:
            return column
    return None


def _exactly(cell: Any) -> Any:
    return type(cell), cell.isoformat() if isinstance(cell, datetime) else cell


def _as_instant(cell: Any) -> Any:
    """In the hour that a clock repeats, times of two zones are never equal."""
    if isinstance(cell, dict):  # a struct has every field in every row
        return {name: _as_instant(item) for name, item in cell.items() if item is not None}
    if isinstance(cell, list | tuple):
        return [*map(_as_instant, cell)]
    return cell.astimezone(UTC) if isinstance(cell, datetime) and cell.tzinfo else cell


def _with_labels(frame: Any, table: Table) -> Any:
    """The frame with the index and the column labels of the table that its rows came from."""
    source = table.source if table.source.ndim == 2 else table.source.to_frame()
    levels, own = table.names[: -source.shape[1]], table.names[-source.shape[1] :]
    if levels and set(levels) < set(frame.columns):
        frame = frame.set_index(levels).rename_axis(source.index.names)
    if set(own).issuperset(frame.columns):
        return frame.set_axis(source.columns[[*map(own.index, frame.columns)]], axis=1)
    return frame
