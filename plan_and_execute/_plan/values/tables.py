"""DataFrames, Series and arrays, seen as lists of rows.

They are known by the names of their classes, so no library is imported that the user has not.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, time, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

_LIBRARIES = ("pandas", "polars", "numpy")
_TABLES = ("DataFrame", "Series", "Index", "ndarray", "ExtensionArray")
_CELLS_AT_ONCE = 2000
_IN_NANOSECONDS = re.compile(r"(?i)(datetime|timestamp|timedelta|duration).*\bns\b")
TABLE_END = "rows)"
"""How the last line of a table's text ends."""


def data_class(value: Any) -> tuple[str, str]:
    """The library that a value is from, and if it is a table, its class's name. Else blanks."""
    kind: type = type(value)
    return library_class(kind)


@lru_cache(maxsize=1024)
def library_class(kind: type) -> tuple[str, str]:
    """The same for a class, or a subclass of one."""
    ours = [k for k in kind.__mro__ if str(k.__module__).partition(".")[0] in _LIBRARIES]
    library = ours[0].__module__.partition(".")[0] if ours else ""
    return library, next((k.__name__ for k in ours if k.__name__ in _TABLES), "")


def is_table(value: Any) -> bool:
    return bool(data_class(value)[1]) and getattr(value, "ndim", 1) > 0


def plain(value: Any) -> Any:
    """Python's own value for a scalar of NumPy or pandas: `None` if missing. Else the value."""
    library, name = data_class(value)[0], type(value).__name__
    if not library or is_table(value):
        return value
    if name in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if library == "numpy" and hasattr(value, "dtype"):
        return _cells_of_array(value.reshape(1))[0] if hasattr(value, "reshape") else value
    if name == "Timestamp":
        moment = value.to_pydatetime(warn=False)
        return moment.astimezone(standard_zone(moment.tzinfo)) if moment.tzinfo else moment
    if name == "Timedelta":
        return value.to_pytimedelta()
    return str(value) if name in ("Period", "Interval") else value


def standard_zone(zone: tzinfo) -> tzinfo:
    """pandas 2 has the zones of pytz, in which a plain `datetime` never changes its offset."""
    name = getattr(zone, "zone", None)
    return ZoneInfo(name) if name else zone


class TableRows(list[Any]):
    """Rows that code made of a table, with an empty copy of it, by which a tool gets its types.

    What that copy cannot show is kept beside it: the columns whose cells were finer than Python's
    own values, and whether the index counted as columns.
    """

    def __init__(
        self,
        table: Any,
        rows: Sequence[Any] = (),
        inexact: Sequence[str] = (),
        has_index: bool = False,
    ) -> None:
        super().__init__(rows)
        self.table = getattr(table, "iloc", table)[:0]
        self.inexact, self.has_index = list(inexact), has_index

    @classmethod
    def of(cls, table: Any) -> "TableRows":
        """No rows of it."""
        inexact = [name for name, each in Table(table).by_name.items() if _has_nanoseconds(each)]
        has_index = hasattr(table, "iloc") and not _numbers_the_rows(table.index)
        return cls(table, (), inexact, has_index)

    @property
    def layout(self) -> "Table":
        return Table(self.table, self.has_index)


def _has_nanoseconds(column: Any) -> bool:
    if not _IN_NANOSECONDS.match(str(column.dtype)):
        return False
    if data_class(column)[0] == "polars":
        return bool((column.to_physical() % 1000 != 0).any())
    return hasattr(column, "dropna") and bool((column.dropna().astype("int64") % 1000 != 0).any())


class Table(Sequence[Any]):
    """A view of a table, which copies only the cells that are asked for, as Python's own values.

    A row is a record if the table has `names`, and otherwise a cell. A pandas index counts as
    columns, unless it only numbers the rows.
    """

    def __init__(self, source: Any, has_index: bool = False) -> None:
        self.source = source
        self.by_name = _columns_of(source, has_index)
        """The library's own object for each column."""
        self.names = list(self.by_name)
        self.width = len(self.names) or math.prod(getattr(source, "shape", ())[1:]) or 1
        """How many cells a row has."""

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, position: Any) -> Any:
        wanted = range(len(self))[position]
        if isinstance(wanted, int):
            return self.rows(wanted, wanted + 1)[0]
        if wanted.step == 1:
            return self.rows(wanted.start, wanted.stop)
        first = min(wanted, default=0)
        rows = self.rows(first, max(wanted, default=-1) + 1)
        return [rows[each - first] for each in wanted]

    def __iter__(self) -> Iterator[Any]:
        step = max(_CELLS_AT_ONCE // self.width, 1)
        return (row for at in range(0, len(self), step) for row in self.rows(at, at + step))

    def rows(self, start: int = 0, stop: int | None = None) -> list[Any]:
        if not self.names:
            return _cells(self.source, start, stop)
        columns = [_cells(column, start, stop) for column in self.by_name.values()]
        return [dict(zip(self.names, row, strict=True)) for row in zip(*columns, strict=True)]

    @property
    def columns(self) -> list[Any]:
        """The library's own objects: each column, or the whole if it has none."""
        return list(self.by_name.values()) or [self.source]

    def column(self, name: str) -> list[Any]:
        return _cells(self.by_name[name], 0, None)

    @property
    def is_labelled_series(self) -> bool:
        return len(self.names) == 2 and data_class(self.source) == ("pandas", "Series")

    def shape(self) -> str:
        """Its size, and its columns with their types."""
        if not self.names:
            return f"an array of {len(self):,} values ({self.source.dtype})"
        shown = [f"{name} ({column.dtype})" for name, column in [*self.by_name.items()][:60]]
        more = f" and {len(self.names) - 60:,} more" if len(self.names) > 60 else ""
        return f"a table of {len(self):,} rows with the columns {', '.join(shown)}{more}"


def _columns_of(source: Any, has_index: bool) -> dict[str, Any]:
    library, name = data_class(source)
    found: list[tuple[Any, Any]] = []
    of_index = 0
    if library == "numpy":
        found = [(field, source[field]) for field in source.dtype.names or ()]
    elif library == "polars" and name == "DataFrame":
        found = [(column.name, column) for column in source.get_columns()]
    elif library == "pandas" and name in ("DataFrame", "Series"):
        index = source.index
        if has_index or not _numbers_the_rows(index):
            levels = enumerate(index.names)
            found = [("index" if n is None else n, index.get_level_values(at)) for at, n in levels]
            of_index = len(found)
        if name == "DataFrame":
            found += source.items()
        elif found:
            found.append(("value" if source.name is None else source.name, source))
    names: dict[str, int] = {}
    for at in [*range(of_index, len(found)), *range(of_index)]:  # real columns choose first
        parts = label if isinstance(label := found[at][0], tuple) else [label]
        text = "_".join(filter(None, map(str, parts)))
        while text in names:
            text += "_"
        names[text] = at
    return {text: found[names[text]][1] for text in sorted(names, key=names.__getitem__)}


def _numbers_the_rows(index: Any) -> bool:
    """Whether it is 0, 1, 2 and so on, with no name. Any other may hold years or ids."""
    if index.nlevels > 1 or index.name is not None or index.dtype.kind not in "iu":
        return False
    is_rising = index.is_monotonic_increasing and index.is_unique
    return not len(index) or bool(is_rising and index[0] == 0 and index[-1] == len(index) - 1)


def _cells(column: Any, start: int, stop: int | None) -> list[Any]:
    part = getattr(column, "iloc", column)[start:stop]
    library, name = data_class(part)
    if library == "polars":
        return list((part.fill_nan(None) if part.dtype.is_float() else part).to_list())
    if library == "numpy":
        return _cells_of_array(part)
    if name == "DataFrame":  # it has no columns
        return [{} for _ in range(len(part))]
    if type(part.dtype).__module__.startswith("numpy"):
        return _cells_of_array(part.to_numpy())
    return [as_cell(each) for each in part.tolist()]


def _cells_of_array(array: Any) -> list[Any]:
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind in "mM" and array.dtype.name.endswith(("[ns]", "[ps]")):  # or they would be integers
        array = array.astype(f"{kind}8[us]")
    elif kind == "f" and size != 8:  # by way of text, so that a short 0.1 stays 0.1
        array = array.astype(str).astype(float)
    cells: list[Any] = array.tolist()
    has_gaps = kind == "O" or (kind == "f" and (array != array).any())
    return _each(as_cell, cells, array.ndim) if has_gaps else cells


def _each(change: Callable[[Any], Any], cells: list[Any], depth: int) -> list[Any]:
    return [change(cell) if depth == 1 else _each(change, cell, depth - 1) for cell in cells]


def as_cell(value: Any) -> Any:
    if type(value) is str:
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    return Table(value).rows() if is_table(value) else plain(value)


def table_text(table: Table, most: float, as_text: Callable[[Any], str]) -> str:
    """A table that has `names`, in Markdown: about `most` characters of its rows, and its size."""
    lines = [_line(table.names), _line(["---"] * len(table.names))]
    for row in table:
        lines.append(_line([cell_text(cell, as_text) for cell in row.values()]))
        if (most := most - len(lines[-1]) - 1) < 0:
            break
    return "\n".join([*lines, "", size_line(len(lines) - 2, len(table))])


def cell_text(cell: Any, as_text: Callable[[Any], str]) -> str:
    if isinstance(cell, datetime) and cell.tzinfo is None and cell.time() == time():
        cell = cell.date()
    return "" if cell is None else as_text(cell)


def size_line(shown: int, total: int) -> str:
    first = f"truncated: the first {shown:,} of " if shown < total else ""
    return f"({first}{total:,} {TABLE_END}"


def _line(cells: list[str]) -> str:
    escaped = (" ".join(cell.replace("|", "\\|").splitlines()) for cell in cells)
    return f"| {' | '.join(escaped)} |"
