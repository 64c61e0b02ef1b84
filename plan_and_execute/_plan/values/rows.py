"""Rows as a person reads them, whether they are a DataFrame or a list of records."""

import dataclasses
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from plan_and_execute._plan.values.blocks import is_media, readable
from plan_and_execute._plan.values.figures import is_figure
from plan_and_execute._plan.values.tables import (
    Table,
    TableRows,
    as_cell,
    cell_text,
    is_table,
    plain,
    table_text,
)
from plan_and_execute._plan.values.text import TABLE_CHARS, json_fallback, sure_digits, to_text


class _Records(Table):
    """A list of records, seen as a table. A field that a record lacks is a missing cell."""

    def __init__(self, records: list[Any], fields: list[Any]) -> None:
        self.source, self._fields = records, {to_text(field): field for field in fields}
        self.names, self.width = [*self._fields], len(self._fields)

    def rows(self, start: int = 0, stop: int | None = None) -> list[Any]:
        fields, rows = self._fields.items(), self.source[start:stop]
        return [{name: as_cell(row.get(field)) for name, field in fields} for row in rows]


def rows_of(value: Any) -> Table | None:
    """The value as a table with named columns, if it is one or is a list of like records."""
    if isinstance(value, TableRows) and not value:
        value = value.table
    if is_table(value):
        return table if not is_figure(value) and (table := Table(value)).names else None
    if not isinstance(value, list) or not all(map(_fields, value[:1])):
        return None
    if not all(records := [*map(_fields, value)]):
        return None
    fields = list(dict.fromkeys(field for record in records for field in record))
    is_half_full = 0 < len(fields) * len(records) <= 2 * sum(map(len, records))
    table = _Records(records, fields)
    return table if is_half_full and table.width == len(fields) else None


def _fields(row: Any) -> Mapping[Any, Any]:
    """Nothing unless it is a record."""
    if isinstance(row, BaseModel) or dataclasses.is_dataclass(type(row)):
        row = json_fallback(row)
    elif isinstance(row, tuple) and hasattr(row, "_asdict"):
        row = row._asdict()
    return row if isinstance(row, Mapping) and not is_media(row) else {}


def answer_text(value: Any) -> str:
    """A value as it stands in an answer. Rows are a table in Markdown, which ends with their count.

    Only a DataFrame, which may have millions, is ever cut.
    """
    if (table := rows_of(value)) is None:
        return cell_text(value, readable) if isinstance(plain(value), datetime) else readable(value)
    text = table_text(table, TABLE_CHARS if is_table(value) else math.inf, rounded_text)
    return text.rpartition("\n\n")[0] + "\n\n(1 row)" if len(table) == 1 else text


def in_sentence(value: Any, begins_line: bool) -> str | None:
    """Rows, or a date at midnight, for an answer's f-string. `None` leaves the value to Python."""
    if isinstance(value, datetime):
        return cell_text(value, str)
    return None if rows_of(value) is None else "\n\n" * (not begins_line) + answer_text(value)


def rounded_text(value: Any) -> str:
    """A fraction loses its rounding error. A whole number keeps every digit."""
    is_fraction = type(value) is float and not value.is_integer()
    return readable(float(sure_digits(value)) if is_fraction else value)
