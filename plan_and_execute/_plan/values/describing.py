"""What the planner is told of a table: enough to write a right filter, and no row.

Each column's facts have a line, so that middleware which blocks one withholds no other. A value
is shown whole and with no escape, or not at all, since such middleware would not know a part.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any

from plan_and_execute._plan.resolving import shape
from plan_and_execute._plan.values.redaction import redact, secrets_in
from plan_and_execute._plan.values.shapes import format_of
from plan_and_execute._plan.values.tables import Table, as_cell, cell_text, data_class, is_table
from plan_and_execute._plan.values.text import excerpt, quoted, to_text

_MOST_COLUMNS, _MOST_VALUES, _LONGEST_VALUE, _SAMPLE = 60, 20, 60, 200
_ROWS_A_CATEGORY = 5
_ORDERED = (int, float, Decimal, date, time, timedelta)
_AS_THEY_ARE = {str, int, float, bool, type(None), date, datetime, Decimal}


def described(value: Any, most: int) -> str:
    """A value's `shape`. A table or a list of records has its columns too, in `most` characters."""
    if is_table(value) and (table := Table(value)).names:
        opening, names = f"a table of {len(table):,} rows with the columns ", table.names
        columns = (_Column(each) for each in table.by_name.values())
    elif isinstance(value, list) and value and all(type(row) is dict for row in value):
        opening = f"{shape(value)}, and the fields "
        names = [*dict.fromkeys(chain.from_iterable(value))]
        columns = (_Column([row.get(name) for row in value]) for name in names)
    else:
        return shape(value)
    typed, lines, room = [], [], most - len(opening) - 30
    for name, column in islice(zip(map(str, names), columns, strict=True), _MOST_COLUMNS):
        label = name if name.isidentifier() else quoted(name)
        label = excerpt(label, 2 * _LONGEST_VALUE)
        if (room := room - len(entry := f"{label} ({column.type_text})") - 2) < 0:
            break
        typed.append(entry)
        if facts := "; ".join(column.facts(name)):
            lines.append((not column.counts, f"\n  {label}: {facts}"))
    # Nothing but a look at the table could make up for its few values, so they come first.
    shown = {line for _, line in sorted(lines) if (room := room - len(line)) >= 0}
    more = f" and {len(names) - len(typed):,} more" * (len(typed) < len(names))
    details = redact("".join(line for _, line in lines if line in shown))
    return opening + ", ".join(typed) + more + details


class _Column:
    """A summary of a column."""

    def __init__(self, column: Any) -> None:
        self._present = present = _present(column)
        spread = getattr(present, "iloc", present)[:: len(present) // _SAMPLE + 1]
        is_list = isinstance(present, list)
        self._sample = spread if is_list else Table(getattr(spread, "array", spread)).rows()
        self._kinds = {*map(type, present if is_list else self._sample)}
        self._missing = len(column) - len(present)
        self.counts = self._counts() if self._kinds == {str} else {}
        """How often each text occurs, if there are few."""

    @property
    def type_text(self) -> str:
        """As code sees the cells."""
        names = sorted(kind.__name__ for kind in self._kinds) + ["None"] * bool(self._missing)
        return "|".join(names) or "empty"

    def facts(self, name: str) -> Iterator[str]:
        if self._missing:
            yield f"{self._missing:,} missing"
        if not self._kinds or secrets_in({name: [*self._sample, *self.counts]}):
            return
        if self._kinds == {str}:
            yield from self._of_texts()
        elif all(issubclass(kind, _ORDERED) and kind is not bool for kind in self._kinds):
            yield from self._range()

    def _counts(self) -> Mapping[str, int]:
        if len({*self._sample}) > _MOST_VALUES:
            return {}
        present = self._present
        if isinstance(present, list):
            counts = dict(Counter(present))
        elif data_class(present)[0] == "polars":
            counts = dict(present.alias("").value_counts().sort("").head(_MOST_VALUES + 1).rows())
        else:
            found = present.value_counts(sort=False)
            counts = {as_cell(k): n for k, n in found[found > 0].head(_MOST_VALUES + 1).items()}
        return counts if len(counts) <= _MOST_VALUES else {}

    def _of_texts(self) -> Iterator[str]:
        """A text that one row has may be a name or a note, unless most others repeat."""
        filled = sum(count for text, count in self.counts.items() if text.strip())
        least = 1 if filled >= _ROWS_A_CATEGORY * len(self.counts) else 2
        shown = [quoted(t) for t, count in self.counts.items() if count >= least and _may_show(t)]
        if shown:
            others = len(self.counts) - len(shown)
            yield ", ".join(shown) + (f" and {others} not shown" if others else " only")
        elif len(forms := {*map(format_of, self._sample)}) == 1 and "str" not in forms:
            yield (form := forms.pop())
            yield from self._range() if form.startswith("text YYYY-MM") else ()

    def _range(self) -> Iterator[str]:
        present = self._present
        with suppress(TypeError, ArithmeticError):  # cells that cannot be compared
            is_list = isinstance(present, list)
            is_category = str(getattr(present, "dtype", "")) == "category"
            cells = present if is_list else present.unique().tolist() if is_category else None
            ends = (present.min(), present.max()) if cells is None else (min(cells), max(cells))
            low, high = map(as_cell, ends)
            zone = f" ({low.tzinfo})" if isinstance(low, datetime) and low.tzinfo else ""
            yield f"{cell_text(low, to_text)} to {cell_text(high, to_text)}{zone}"


def _present(column: Any) -> Any:
    """The cells that are not missing: a Series if they have one type, for speed, or else a list."""
    library = data_class(column)[0]
    if library == "pandas" and column.dtype != object:
        return (column if hasattr(column, "iloc") else column.to_series()).dropna()
    if library == "polars" and not (column.dtype.is_object() or column.dtype.is_nested()):
        return (column.fill_nan(None) if column.dtype.is_float() else column).drop_nulls()
    if library:
        column = column.tolist() if library == "pandas" else Table(column).rows()
    cells = column if {*map(type, column)} <= _AS_THEY_ARE else map(as_cell, column)
    return [c for c in cells if c is not None and (type(c) is not float or c == c)]


def _may_show(text: str) -> bool:
    return len(text) <= _LONGEST_VALUE and text.isprintable() and quoted(text) == f'"{text}"'
