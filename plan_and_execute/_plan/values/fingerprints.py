"""Telling whether two calls of a tool mean the same.

Fingerprints are stored in runs. That of a call whose arguments are JSON must never change.
"""

import dataclasses
import hashlib
import json
import pickle
from collections import deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from plan_and_execute._plan.arguments import with_defaults
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.figures import is_figure, picture_of
from plan_and_execute._plan.values.tables import Table, is_table
from plan_and_execute._plan.values.text import MAX_DEPTH, to_json_data, to_text, whole_text

PRINTS_WHOLE = (str, bytes, Number, date, time, timedelta, Enum, PurePath, UUID, type(None))
_to_json = json.JSONEncoder(sort_keys=True).encode


def fingerprint(args: Mapping[str, Any], tool: ToolSpec) -> str:
    """Equal for two calls of a tool exactly when their arguments mean the same."""
    whole = with_defaults(dict(args), {"properties": tool.parameters})
    return digest([tool.name, list(args.values()) if tool.single_input else whole])


def digest(value: Any) -> str:
    """Equal for equal values. An object that has no notion of equality is equal only to itself."""
    text = _to_json(_canonical(value, ()))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _canonical(value: Any, within: tuple[int, ...]) -> Any:
    if type(value) in (str, bool, type(None)) or (type(value) is int and abs(value) < 2**64):
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) not in (dict, list) and isinstance(value, PRINTS_WHOLE):
        return to_json_data(value)
    if id(value) in within:
        return f"enclosing value {within.index(id(value))}"
    if len(within) > MAX_DEPTH:
        return _identity(value)
    inside = (*within, id(value))
    is_plain = type(value) in (dict, list)  # most are, and the other tests are slow
    if not is_plain and isinstance(value, BaseModel):
        return {f"a {type(value).__qualname__}": _canonical(dict(value), inside)}
    if not is_plain and dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {f"a {type(value).__qualname__}": _canonical(fields, inside)}
    if isinstance(value, Mapping):
        return {to_text(key): _canonical(item, inside) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [_canonical(item, inside) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_canonical(item, inside) for item in value), key=repr)
    if is_figure(value) and (picture := picture_of(value)):
        return hashlib.sha256(picture.png).hexdigest()
    return _of_table(Table(value)) if is_table(value) else _by_state(value)


def _of_table(table: Table) -> str:
    """By its cells, since a table that was saved and read back is laid out otherwise."""
    total = hashlib.sha256(repr([table.names, len(table)]).encode())
    for column in table.columns:
        cells = column.to_numpy() if hasattr(column, "to_numpy") else column
        if cells.dtype.kind in "biufmM" and not hasattr(cells, "mask"):
            total.update(str(cells.dtype).encode() + cells.tobytes())
        else:
            total.update(whole_text(cells.tolist()).encode(errors="backslashreplace"))
    return total.hexdigest()


def _by_state(value: Any) -> str:
    """Two objects can print alike and differ. Pickle sees all of one, and is never loaded."""
    if not any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1]):
        return _identity(value)
    try:
        return hashlib.sha256(pickle.dumps(value, protocol=5)).hexdigest()
    except Exception:  # an object may refuse in any way
        return _identity(value)


def _identity(value: Any) -> str:
    return f"{type(value).__name__} at {id(value)}"
