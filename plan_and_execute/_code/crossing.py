"""Values on their way into the evaluator and out of it. `prelude.monty` has the other half.

Scalars, lists and dicts with text for keys cross as they are. Anything else is a tuple that starts
with a tag. A model or a dataclass is a dict inside, and any other object only a label; the
labels are the same on each replay, and lead back to the real things.
"""

import copy
from collections import Counter, deque, namedtuple
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any

from pydantic import BaseModel

from plan_and_execute._plan.resolving import fields_of, is_record
from plan_and_execute._plan.values.figures import figure_mark, is_figure
from plan_and_execute._plan.values.fingerprints import PRINTS_WHOLE, digest
from plan_and_execute._plan.values.tables import Table, TableRows, is_table, plain
from plan_and_execute._plan.values.text import excerpt, to_text

SMALL_TABLE_CELLS = 20_000
_MAX_DEPTH = 50
_AS_THEY_ARE = frozenset(
    {int, float, bool, type(None), bytes, Decimal, date, datetime, time, timedelta, timezone}
)


@dataclass(eq=False)
class Crossed:
    """A value as code sees it. It is a copy, so later changes to the value do not show in it."""

    name: str
    data: Any = None
    is_untagged: bool = True
    originals: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """By label: the real thing, and for a record or a table what it then held."""

    @classmethod
    def of(cls, value: Any, name: str) -> "Crossed":
        crossed = cls(name)
        crossed.data = crossed._tagged(value, ())
        return crossed

    @property
    def sent(self) -> tuple[Any, bool]:
        return self.data, self.is_untagged

    def _tagged(self, value: Any, within: tuple[int, ...]) -> Any:
        if type(value) in _AS_THEY_ARE or _is_text(value):
            return value
        if id(value) in within or len(within) > _MAX_DEPTH:
            return self._opaque(value)
        inside = (*within, id(value))
        if isinstance(value, TableRows):  # so that `with_sources` finds its table
            self._label(value)
        if isinstance(value, list | deque):
            return [self._tagged(item, inside) for item in value]
        if isinstance(value, Mapping):
            if all(map(_is_text, value)) and not isinstance(value, Counter):
                return {key: self._tagged(item, inside) for key, item in value.items()}
            pairs = [[self._tagged(part, inside) for part in pair] for pair in value.items()]
            return self._tag("counter" if isinstance(value, Counter) else "dict", pairs)
        if isinstance(value, tuple):
            items = [self._tagged(item, inside) for item in value]
            if names := getattr(value, "_fields", None):
                return self._tag("named", type(value).__name__, list(names), items)
            return self._tag("tuple", items)
        if isinstance(value, set | frozenset):  # in an order that another process would give too
            items = [self._tagged(item, inside) for item in sorted(value, key=to_text)]
            return self._tag("set" if isinstance(value, set) else "frozenset", items)
        if is_figure(value):
            return self._tag("object", self._label(value), figure_mark(value))
        if is_table(value):
            return self._table(Table(value), inside)
        if is_record(value):
            fields = {name: self._tagged(item, inside) for name, item in fields_of(value).items()}
            is_closed = getattr(value, "model_extra", None) is None
            return self._tag("record", self._label(value, fields), is_closed, fields)
        simpler = _plain_form(plain(value))
        return self._opaque(value) if simpler is value else self._tagged(simpler, inside)

    def _table(self, table: Table, inside: tuple[int, ...]) -> tuple[Any, ...]:
        """A small table crosses at once. A large one's rows stay here until `rows_for` is asked."""
        is_small = len(table) * table.width <= SMALL_TABLE_CELLS
        rows = self._tagged(table.rows(), inside) if is_small else None
        about = [table.names, len(table), max(SMALL_TABLE_CELLS // table.width, 1), table.shape()]
        held = rows if is_small else copy.copy(table.source)
        return self._tag("table", self._label(table.source, held), about, rows)

    def _tag(self, *parts: Any) -> tuple[Any, ...]:
        self.is_untagged = False
        return parts

    def _label(self, value: Any, fields: Any = None, label: str = "") -> str:
        label = label or f"{self.name} #{len(self.originals)}"
        self.originals[label] = value, fields
        return label

    def _opaque(self, value: Any) -> tuple[Any, ...]:
        """Equal ids and paths get one label, and so are equal in code too."""
        if isinstance(value, PRINTS_WHOLE):
            text = to_text(value).encode(errors="backslashreplace").decode()
            label = self._label(value, label=digest([type(value).__name__, text]))
            return self._tag("object", label, text)
        return self._tag("object", self._label(value), f"<{excerpt(type(value).__name__, 80)}>")


def _is_text(value: Any) -> bool:
    """Whether it is a string that UTF-8 can hold."""
    if type(value) is not str:
        return False
    return value.isascii() or value.encode(errors="ignore").decode() == value


def _plain_form(value: Any) -> Any:
    """The built-in value that an enum, a NumPy number or a subclass of a scalar stands for."""
    match value:
        case Enum():
            return value.value
        case str() if type(value) is not str:
            return "".join([value, ""])
        case Integral():
            return int(value)
        case Real():
            return float(value)
        case datetime():
            return datetime.combine(value.date(), value.timetz())
        case bytearray():
            return bytes(value)
        case range():
            return list(value)
    return value


def rows_for(label: str, wanted: Any, originals: Mapping[str, tuple[Any, Any]]) -> Crossed:
    """A part of a large table: a column by its name, a row by its position, or a slice's bounds."""
    table = Table(originals[label][1])
    if isinstance(wanted, str):
        return Crossed.of(table.column(wanted), f"{label} {wanted!r}")
    rows = table[slice(*wanted) if isinstance(wanted, list) else wanted]
    return Crossed.of(rows, f"{label} {wanted}")


def restored(data: Any, originals: Mapping[str, tuple[Any, Any]]) -> Any:
    """The real value of what code has passed out."""
    if type(data) is list:
        return [restored(item, originals) for item in data]
    if type(data) is dict:
        return {key: restored(item, originals) for key, item in data.items()}
    if type(data) is not tuple:
        return data
    tag, inside = data[0], data[-1]
    if tag == "object":
        return originals[data[1]][0]
    if tag == "table":  # the table itself, unless code has changed its rows
        table, before = originals[data[1]]
        if inside is None or (not is_table(before) and inside == before):
            return table
        return restored(inside, originals) or TableRows.of(table)
    if tag == "record":
        return _record(*originals[data[1]], inside, originals)
    items = restored(inside, originals)
    if tag == "named":
        kind: Any = namedtuple(data[1], data[2])  # type: ignore[misc]
        return kind(*items)
    if tag in ("dict", "counter"):
        return dict(items) if tag == "dict" else Counter(dict(items))
    return {"tuple": tuple, "set": set, "frozenset": frozenset}[tag](items)


def _record(
    original: Any, before: Any, now: dict[str, Any], originals: Mapping[str, tuple[Any, Any]]
) -> Any:
    """The record itself; a copy if code changed a field; a dict if it added or removed one."""
    if now.keys() != before.keys():
        return restored(now, originals)
    changed = {name: restored(now[name], originals) for name in now if now[name] != before[name]}
    if not changed:
        return original
    if isinstance(original, BaseModel):
        return original.model_copy(update=changed)
    own = copy.copy(original)
    for name, value in changed.items():
        object.__setattr__(own, name, value)
    return own
