"""Values to JSON data and back, so that they look the same after a resume.

What JSON holds faithfully is left as it is. Anything else becomes `{"$": tag, "value": ...}`.
The order of a dict's keys is part of the value: do not write the data with `sort_keys`.
"""

import base64
import ipaddress
import math
import re
import reprlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic

from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.values.figures import Picture
from plan_and_execute._plan.values.tables import TableRows
from plan_and_execute._plan.values.text import WrittenFloat
from plan_and_execute._store import tables
from plan_and_execute._store.instances import KINDS, find_class, kind_of, name_class

_TAG = "$"
_MAX_DEPTH = 150
_EXACT_IN_ANY_JSON = 2**53
_UNSAFE_CHARACTER = re.compile("[\0\ud800-\udfff]")
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
_FACTORIES = {factory.__name__: factory for factory in (list, dict, set, int, float, str)}
_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Scalar:
    """How one exact type becomes simpler values, and comes back from them."""

    name: str
    type: type
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


def _to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _dump_clock(value: datetime | time) -> list[Any]:
    """A zone from another library (pytz, dateutil) is kept as its offset and name."""
    zone: str | list[Any] | None = None
    if isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        zone = value.tzinfo.key
    elif (offset := value.utcoffset()) is not None:
        name = value.tzname()
        is_named = name and name != timezone(offset).tzname(None)
        zone = [offset.total_seconds(), name] if is_named else [offset.total_seconds()]
    return [value.replace(tzinfo=None).isoformat(), zone, value.fold]


def _load_clock(kind: type[datetime] | type[time], parts: list[Any]) -> datetime | time:
    text, zone, fold = parts
    if isinstance(zone, str):
        zone = ZoneInfo(zone)
    elif zone is not None:
        zone = timezone(timedelta(seconds=zone[0]), *zone[1:])
    return kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


_WRITTEN_AS_TEXT: list[type] = [
    Decimal,
    UUID,
    PurePosixPath,
    PureWindowsPath,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
    pydantic.AnyUrl,
    pydantic.AnyHttpUrl,
    pydantic.HttpUrl,
    pydantic.FileUrl,
]
_SCALARS = [
    # Hexadecimal, because Python will not convert more than 4,300 decimal digits.
    Scalar("int", int, hex, lambda text: int(text, 16)),
    Scalar("float", float, repr, float),
    Scalar(
        "str",
        str,
        lambda text: _to_base64(text.encode("utf-8", "surrogatepass")),
        lambda text: base64.b64decode(text).decode("utf-8", "surrogatepass"),
    ),
    Scalar("bytes", bytes, _to_base64, base64.b64decode),
    Scalar("bytearray", bytearray, _to_base64, lambda text: bytearray(base64.b64decode(text))),
    Scalar("complex", complex, lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    Scalar("range", range, lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    Scalar("date", date, date.isoformat, date.fromisoformat),
    Scalar("time", time, _dump_clock, lambda parts: _load_clock(time, parts)),
    Scalar("datetime", datetime, _dump_clock, lambda parts: _load_clock(datetime, parts)),
    Scalar(
        "timedelta",
        timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: timedelta(*parts),
    ),
    Scalar("Fraction", Fraction, lambda f: [*f.as_integer_ratio()], lambda parts: Fraction(*parts)),
    Scalar("Path", type(Path()), str, Path),
    Scalar("WrittenFloat", WrittenFloat, lambda number: number.text, WrittenFloat),
    Scalar(
        "NoRows",
        TableRows,
        lambda r: [r.table, [*r], r.inexact, r.has_index],
        lambda parts: TableRows(*parts),
    ),
    *(Scalar(kind.__name__, kind, str, kind) for kind in _WRITTEN_AS_TEXT),
]
SCALAR_BY_TYPE = {scalar.type: scalar for scalar in _SCALARS}
SCALAR_BY_NAME = {scalar.name: scalar for scalar in _SCALARS}


class UnstorableError(RunError):
    """A value has no stored form that would bring it back the same."""


def encode(value: Any) -> Any:
    """The value in JSON's own types.

    Raises:
        UnstorableError: Naming the type that cannot be stored, and where in the value it is.
    """
    try:
        return _Encoder().encode(value)
    except RecursionError:
        raise UnstorableError("A value nested this deeply cannot be stored.") from None


def decode(data: Any, *, lenient: bool = False) -> Any:
    """The value that `encode` was given.

    Args:
        data: What `encode` returned.
        lenient: Give a dict of its fields for an instance whose class is not loaded.

    Raises:
        RunError: If a class is not loaded or no longer fits, or the data is damaged.
    """
    try:
        return _decode(data, lenient)
    except _SIGNS_OF_DAMAGE as error:
        raise RunError(f"A saved value is damaged ({type(error).__name__}: {error}).") from error


def is_plain(value: Any) -> bool:
    """Whether a value is a scalar that is its own stored form."""
    kind = type(value)
    if kind is str:
        return not _UNSAFE_CHARACTER.search(value)
    if kind is int:
        return bool(abs(value) <= _EXACT_IN_ANY_JSON)
    return math.isfinite(value) if kind is float else value is None or kind is bool


def _tagged(tag: str, value: Any, **details: Any) -> dict[str, Any]:
    return {_TAG: tag, **details, "value": value}


class _Encoder:
    """Encodes one value, and keeps track of where in it an error would be."""

    def __init__(self) -> None:
        self._path: list[Any] = []
        self._enclosing: set[int] = set()

    def encode(self, value: Any, *place: Any) -> Any:
        if is_plain(value):
            return value
        if scalar := SCALAR_BY_TYPE.get(type(value)):
            return _tagged(scalar.name, self.encode(scalar.dump(value)))
        self._path.append(place)
        if id(value) in self._enclosing:
            raise self._refusal(value, "it contains itself")
        if len(self._path) > _MAX_DEPTH:
            raise self._refusal(value, f"it is nested more than {_MAX_DEPTH} deep")
        self._enclosing.add(id(value))
        data = self._container(value)
        self._enclosing.remove(id(value))
        self._path.pop()
        return data

    def _container(self, value: Any) -> Any:
        cls = type(value)
        if cls is list:
            return self._items(value)
        if cls is dict and _TAG not in value and all(type(k) is str and is_plain(k) for k in value):
            return {key: self.encode(item, key) for key, item in value.items()}
        if cls in _COLLECTIONS.values():
            return _tagged(cls.__name__, self._items(value))
        if cls in _MAPPINGS.values():
            return _tagged(cls.__name__, self._pairs(value))
        if cls is defaultdict and value.default_factory in _FACTORIES.values():
            factory = value.default_factory.__name__
            return _tagged("defaultdict", self._pairs(value), factory=factory)
        if cls is deque:
            return _tagged("deque", self._items(value), maxlen=value.maxlen)
        if cls is RunResult:
            return _tagged("RunResult", self._pairs(value), attributes=self.encode(vars(value)))
        if (cls.__module__, cls.__name__) == ("langchain_core.messages.base", "TextAccessor"):
            return self.encode(str(value))  # a message's `.text`: a string in all but name
        if cls is not Picture and (kind := kind_of(cls)):
            parts = KINDS[kind].take_apart(value)
            encoded = {name: self.encode(part) for name, part in parts.items()}
            return _tagged(kind, encoded, name=name_class(cls))
        if apart := tables.take_apart(value):
            return _tagged(apart[0], self.encode(apart[1]))
        raise self._refusal(value, "use JSON types, a dataclass or a Pydantic model instead")

    def _items(self, items: Iterable[Any]) -> list[Any]:
        return [
            item if is_plain(item) else self.encode(item, index) for index, item in enumerate(items)
        ]

    def _pairs(self, mapping: dict[Any, Any]) -> list[list[Any]]:
        return [[self.encode(key), self.encode(item, key)] for key, item in mapping.items()]

    def _refusal(self, value: Any, reason: str) -> UnstorableError:
        cls = type(value)
        name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
        path = "".join(_path_step(key) for place in self._path[:20] for key in place)
        where = f" (at value{path})" if path else ""
        return UnstorableError(f"A value of type {name}{where} cannot be stored: {reason}.")


def _path_step(key: Any) -> str:
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{reprlib.repr(key)}]"


def _decode(data: Any, lenient: bool) -> Any:
    if isinstance(data, list):
        return [item if type(item) is str else _decode(item, lenient) for item in data]
    if not isinstance(data, dict):
        return data
    if _TAG not in data:
        return {key: _decode(item, lenient) for key, item in data.items()}
    tag, value = data[_TAG], _decode(data["value"], lenient)
    if tag in SCALAR_BY_NAME:
        return SCALAR_BY_NAME[tag].load(value)
    if tag in tables.FORMS:
        return _table(tag, value, lenient)
    if tag in KINDS:
        return _instance(tag, data["name"], value, lenient)
    try:
        return _container(tag, value, data, lenient)
    except TypeError:
        if lenient:  # a dict that stands in for an instance can be no key or member of a set
            return value
        raise


def _container(tag: str, items: list[Any], data: dict[str, Any], lenient: bool) -> Any:
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](items)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(items))
    if tag == "defaultdict":
        return defaultdict(_FACTORIES[data["factory"]], items)
    if tag == "deque":
        return deque(items, data["maxlen"])
    if tag == "RunResult":
        result = RunResult(items)
        vars(result).update(_decode(data["attributes"], lenient))
        return result
    raise RunError(f"A saved value has the unknown type {tag!r}. Upgrade plan-and-execute.")


def _table(form: str, parts: Any, lenient: bool) -> Any:
    try:
        library = None if form == "picture" else import_module(form.partition(".")[0])
        return tables.FORMS[form](library, parts)
    except ImportError as error:
        if form == "matplotlib.Figure":
            return Picture(*parts)
        if lenient:
            return f"[a saved {form}, which needs {error.name} to be read]"
        raise RunError(f"A saved value is a {form}. Install {error.name} to read it.") from None


def _instance(tag: str, name: str, parts: dict[str, Any], lenient: bool) -> Any:
    kind, fields = KINDS[tag], parts["fields"]
    try:
        if (cls := find_class(name, kind, fields)) is None:
            module, _, qualname = name.partition(":")
            raise RunError(
                f"A saved value is a {qualname}, and no such {tag} class is loaded. "
                f"Import or define {module}.{qualname} before resuming."
            )
        return kind.put_together(cls, parts)
    except RunError:
        if lenient:
            return fields["value"] if tag == "enum" else {**fields, **parts.get("extra", {})}
        raise
