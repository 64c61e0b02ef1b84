"""The stored form of values that contain no others. The names here are part of the format."""

import base64
import ipaddress
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic

from plan_and_execute._core.text import WrittenFloat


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
    *(Scalar(kind.__name__, kind, str, kind) for kind in _WRITTEN_AS_TEXT),
]
SCALAR_BY_TYPE = {scalar.type: scalar for scalar in _SCALARS}
SCALAR_BY_NAME = {scalar.name: scalar for scalar in _SCALARS}
