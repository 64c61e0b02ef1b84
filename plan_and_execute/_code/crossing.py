"""Values on their way into the evaluator and out of it. `prelude.monty` has the other half.

Scalars, lists and dicts with text for keys cross as they are. Anything else is a tuple that starts
with a tag. A model or a dataclass is a dict inside, and any other object only a label; the
labels are the same on each replay, and lead back to the real things. `real.monty` has what acts for
an id, a path or a zone.
"""

import copy
import re
from collections import Counter, deque, namedtuple
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from numbers import Integral, Rational, Real
from pathlib import Path, PurePath, PurePosixPath
from string import Template
from typing import Any

from pydantic import BaseModel

from plan_and_execute._plan.python import library
from plan_and_execute._plan.resolving import fields_of, is_record
from plan_and_execute._plan.values.figures import figure_mark, is_figure
from plan_and_execute._plan.values.fingerprints import PRINTS_WHOLE, digest
from plan_and_execute._plan.values.tables import (
    Table,
    TableRows,
    data_class,
    is_table,
    plain,
    standard_zone,
)
from plan_and_execute._plan.values.text import excerpt, to_text

SMALL_TABLE_CELLS = 20_000
_MAX_DEPTH = 50
_AS_THEY_ARE = frozenset({int, float, complex, bool, type(None), bytes, Decimal, timezone})
MAY_BE_JSON = re.compile(r"\s*[\[{]")
ZONE = "zone: "
"""Begins the label of a zone with rules, which is also the name of each of its offsets in code."""


class CodePath(PurePosixPath):
    """One that code has made. It is the same on any machine, until a tool gets it as a `Path`."""


@dataclass(eq=False)
class Crossed:
    """A value as code sees it. It is a copy, so later changes to the value do not show in it."""

    name: str
    data: Any = None
    is_untagged: bool = True
    needs_care: bool = False
    """It holds a table, a zone, or something else that the evaluator has no type for."""
    has_dates: bool = False
    has_json: bool = False
    traits: dict[str, Any] = field(default_factory=dict)
    """More about each object and table, by label. Stored runs have digests of `data` without it."""
    members: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """The attributes of each enum's member, by its value's `repr` and its name."""
    pandas_zones: list[str] = field(default_factory=list)
    """The labels of the zones of its `Timestamp`s, which pandas does not add to as Python does."""
    originals: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """By label: the real thing, and for a record or a table what it then held."""
    _unnumbered: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """More of them. Stored runs know the others by their numbers, so these must not take one."""

    @classmethod
    def of(cls, value: Any, name: str) -> "Crossed":
        crossed = cls(name)
        crossed.data = crossed._tagged(value, ())
        crossed.originals |= crossed._unnumbered
        return crossed

    @property
    def sent(self) -> tuple[Any, ...]:
        flags = self.is_untagged, self.needs_care, self.has_dates, self.has_json
        return self.data, *flags, self.traits, self.members, self.pandas_zones

    def _tagged(self, value: Any, within: tuple[int, ...]) -> Any:
        if type(value) in _AS_THEY_ARE:
            return value
        if _is_text(value):
            self.has_json = self.has_json or MAY_BE_JSON.match(value) is not None
            return value
        if type(value) in (date, timedelta, datetime, time):
            self.has_dates = True
            return self._moment(value)
        if id(value) in within or len(within) > _MAX_DEPTH:
            return self._opaque(value)
        inside = (*within, id(value))
        if isinstance(value, TableRows):  # so that `with_sources` finds its table
            self._label(value)
        if isinstance(value, list | deque):
            items = [self._tagged(item, inside) for item in value]
            return items if isinstance(value, list) else self._tag("deque", value.maxlen, items)
        if isinstance(value, Mapping):
            return self._mapping(value, inside)
        if isinstance(value, tuple):
            items = [self._tagged(item, inside) for item in value]
            if names := getattr(value, "_fields", None):
                self._unnumbered[_label_of_tuples(type(value).__name__, names)] = type(value), None
                return self._tag("named", type(value).__name__, list(names), items)
            return self._tag("tuple", items)
        if isinstance(value, set | frozenset):  # in an order that another process would give too
            items = [self._tagged(item, inside) for item in sorted(value, key=to_text)]
            return self._tag("set" if isinstance(value, set) else "frozenset", items)
        if is_figure(value):
            return self._object(value, self._label(value), figure_mark(value))
        if is_table(value):
            return self._table(Table(value), inside)
        if is_record(value):
            fields = {name: self._tagged(item, inside) for name, item in fields_of(value).items()}
            is_closed = getattr(value, "model_extra", None) is None
            return self._tag("record", self._label(value, fields), is_closed, fields)
        if isinstance(value, datetime) and value.tzinfo and data_class(value)[0] == "pandas":
            self.pandas_zones.append(self._zone_label(standard_zone(value.tzinfo)))
        simpler = _plain_form(plain(value))
        if isinstance(value, Enum) and (key := (repr(simpler), value.name)) not in self.members:
            self.members[key] = [name for name in dir(value) if not hasattr(simpler, name)]
        return self._opaque(value) if simpler is value else self._tagged(simpler, inside)

    def _moment(self, value: Any) -> Any:
        """The evaluator has only fixed offsets. One that is named for its zone leads back to it."""
        zone = getattr(value, "tzinfo", None)
        if zone is None or zone.utcoffset(None) is not None:
            return value
        if isinstance(value, time) or (offset := value.utcoffset()) is None:
            return self._opaque(value)
        return value.replace(tzinfo=timezone(offset, self._zone_label(zone)))

    def _zone_label(self, zone: tzinfo) -> str:
        self.needs_care = True
        self._unnumbered[label := f"{ZONE}{zone!r}"] = zone, None
        return label

    def _mapping(self, value: Mapping[Any, Any], inside: tuple[int, ...]) -> Any:
        """One with its own way of looking up is a record, which names that way."""
        data: Any
        if all(map(_is_text, value)) and not isinstance(value, Counter):
            data = {key: self._tagged(item, inside) for key, item in value.items()}
        else:
            pairs = [[self._tagged(part, inside) for part in pair] for pair in value.items()]
            data = self._tag("counter" if isinstance(value, Counter) else "dict", pairs)
        if type(value) in (dict, Counter) or (way := _way_of_looking_up(value)) is None:
            return data
        self._unnumbered[label := f"{self.name} mapping {len(self._unnumbered)}"] = value, data
        self.needs_care = True
        return self._tag("record", label, way, data)

    def _table(self, table: Table, inside: tuple[int, ...]) -> tuple[Any, ...]:
        """A small table crosses at once. A large one's rows stay here until `rows_for` is asked."""
        zones = (getattr(column.dtype, "tz", None) for column in table.columns)
        self.pandas_zones += [self._zone_label(standard_zone(zone)) for zone in zones if zone]
        is_small = len(table) * table.width <= SMALL_TABLE_CELLS
        rows = self._tagged(table.rows(), inside) if is_small else None
        about = [table.names, len(table), max(SMALL_TABLE_CELLS // table.width, 1), table.shape()]
        held = rows if is_small else copy.copy(table.source)
        self.traits[label := self._label(table.source, held)] = _traits_of_table(table)
        return self._tag("table", label, about, rows)

    def _object(self, value: Any, label: str, mark: str) -> tuple[Any, ...]:
        self.traits[label] = _traits_of(value)
        return self._tag("object", label, mark)

    def _tag(self, *parts: Any) -> tuple[Any, ...]:
        self.is_untagged = False
        self.needs_care |= parts[0] in ("table", "stand-in", "object")
        return parts

    def _label(self, value: Any, fields: Any = None, label: str = "") -> str:
        label = label or f"{self.name} #{len(self.originals)}"
        self.originals[label] = value, fields
        return label

    def _opaque(self, value: Any) -> tuple[Any, ...]:
        """Equal ids and paths get one label, and so are equal in code too."""
        if isinstance(value, tzinfo):
            return self._tag(
                "stand-in", self._zone_label(value), "ZoneInfo", str(value), repr(value)
            )
        if type(value) is Template:
            label = self._label(value, label=digest(["Template", value.template]))
            return self._tag("stand-in", label, "Template", "<Template>", "<Template>")
        if isinstance(value, PRINTS_WHOLE):
            text = value.as_posix() if isinstance(value, PurePath) else to_text(value)
            text = text.encode(errors="backslashreplace").decode()
            label = self._label(value, label=digest([type(value).__name__, text]))
            if (kind := library.kind_of(value)) not in library.STAND_INS:
                return self._object(value, label, text)
            written = f"{'PosixPath' if kind == 'Path' else kind}({text!r})"
            return self._tag("stand-in", label, kind, text, written)
        return self._object(value, self._label(value), f"<{excerpt(type(value).__name__, 80)}>")


def _traits_of(value: Any) -> tuple[Any, ...]:
    """Its `str`, `repr` and truth, whether it has its own `==`, and what to hash in its place.

    `None` is one that cannot be had. Only an object that stands for a value is asked for its text
    or truth: those of a connection or a query may change, or take work.
    """

    def attempt(function: Any) -> Any:
        with suppress(Exception):  # an object may refuse in any way
            found = function(value)
            is_unfit = isinstance(found, str) and (" at 0x" in found or not _is_text(found))
            return None if is_unfit else found
        return None

    own = {name for kind in type(value).__mro__[:-1] for name in vars(kind)}
    text, written, truth = None, None, own.isdisjoint({"__bool__", "__len__"}) or None
    if is_figure(value):
        text = written = figure_mark(value)
    elif own & {"__str__", "__eq__"}:
        text, written, truth = map(attempt, (str, repr, bool))
    hashed = attempt(hash)
    return text, written, truth, "__eq__" in own, text if text and hashed == hash(text) else hashed


def _traits_of_table(table: Table) -> tuple[Any, ...]:
    """Its class, its shape past the rows, and a DataFrame's own columns if their names are text.

    The last is whether pandas would take a number for a label, where code would count rows.
    """
    kind = data_class(source := table.source)[1]
    has_names = kind == "DataFrame" and all(map(_is_text, source.columns))
    is_by_number = kind == "Series" and bool(table.names) and table.columns[0].dtype.kind in "iuf"
    return kind, source.shape[1:], [*source.columns] if has_names else None, is_by_number


def _way_of_looking_up(mapping: Mapping[Any, Any]) -> str | None:
    """`"caseless"`, or the name of the built-in type that fills in a missing key, or `"other"`."""
    if hasattr(mapping, "__missing__") and not isinstance(mapping, Counter):
        factory = getattr(mapping, "default_factory", object)
        is_built_in = isinstance(factory, type) and library.kind_of(factory)
        return factory and (factory.__name__ if is_built_in else "other")
    keys = [*mapping]
    others = {key.swapcase() for key in keys if isinstance(key, str)}.difference(keys)
    return "caseless" if others and all(key in mapping for key in others) else None


def _label_of_tuples(name: str, fields: Any) -> str:
    return f"class {name}({', '.join(fields)})"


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
        case Real() if not isinstance(value, Rational):  # a float would lose some of a fraction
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
    if type(data) is datetime and (label := data.tzname() or "") in originals:
        moment = data.replace(tzinfo=originals[label][0])
        return moment if moment.utcoffset() == data.utcoffset() else moment.replace(fold=1)
    if type(data) is not tuple:
        return data
    tag, inside = data[0], data[-1]
    if tag == "type":
        return library.KINDS[inside]
    if tag == "object":
        original = originals[data[1]][0]
        return Path(original) if isinstance(original, CodePath) else original
    if tag == "table":  # the table itself, unless code has changed its rows
        table, before = originals[data[1]]
        if inside is None or (not is_table(before) and _exactly(inside) == _exactly(before)):
            return table
        return restored(inside, originals) or TableRows.of(table)
    if tag == "record":
        return _record(*originals[data[1]], inside, originals)
    items = restored(inside, originals)
    if tag == "named":
        kind, _ = originals.get(_label_of_tuples(data[1], data[2]), (None, None))
        return tuple.__new__(kind or namedtuple(data[1], data[2]), items)
    if tag in ("dict", "counter"):
        return dict(items) if tag == "dict" else Counter(dict(items))
    return {"tuple": tuple, "set": set, "frozenset": frozenset}[tag](items)


def _exactly(data: Any) -> Any:
    """Equal for tagged data, on its way in or out, only if nothing could tell the values apart."""
    if type(data) is dict:
        return {key: _exactly(item) for key, item in data.items()}
    if type(data) is list:
        return [*map(_exactly, data)]
    if type(data) is not tuple:
        return data if type(data) in (str, int) else (repr(data),)
    if data[0] in ("object", "stand-in"):
        return "object", data[1]
    if data[0] == "deque":  # which comes back as a list
        return _exactly(data[-1])
    return data[0], data[1] if len(data) > 2 else None, _exactly(data[-1])


def _like(old: Any, new: Any) -> Any:
    """An enum is its value in code, so a field that held members gets members."""
    if isinstance(old, Enum):
        return next((each for each in type(old) if each.value == new), new)
    if isinstance(old, list) and old and isinstance(new, list):
        return [_like(old[0], item) for item in new]
    return new


def _record(original: Any, before: Any, now: Any, originals: Mapping[str, tuple[Any, Any]]) -> Any:
    """The record itself; a copy if code changed a field; a dict if it added or removed one."""
    was, exact = _exactly(before), _exactly(now)
    if exact == was:
        return original
    if isinstance(original, MutableMapping) and hasattr(original, "copy"):
        own = original.copy()
        own.clear()
        own.update(restored(now, originals))
        return own
    if isinstance(original, Mapping) or type(now) is not dict or now.keys() != before.keys():
        return restored(now, originals)
    old, names = fields_of(original), [name for name in now if exact[name] != was[name]]
    changed = {name: _like(old.get(name), restored(now[name], originals)) for name in names}
    if isinstance(original, BaseModel):
        return original.model_copy(update=changed)
    own = copy.copy(original)
    for name, value in changed.items():
        object.__setattr__(own, name, value)
    return own
