"""Putting real values in the place of references."""

import copy
import dataclasses
import json
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from typing import Any

from pydantic import BaseModel

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.references import Reference, map_strings, references_in, split
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.blocks import readable
from plan_and_execute._plan.values.figures import figure_mark, is_figure
from plan_and_execute._plan.values.rows import answer_text, rows_of
from plan_and_execute._plan.values.tables import Table, TableRows, is_table
from plan_and_execute._plan.values.text import MAX_DEPTH, excerpt, to_text, whole_text

_CALCULATES = re.compile(r"calc|math|arithmetic|计算|^eval", re.IGNORECASE)
_POWER_FOLLOWS = re.compile(r"\s*(\*\*|[\^!⁰¹²³⁴-⁹⁻])")
_NEGATIVE = re.compile(r"\s*-[\d.]")
_RANGE = re.compile(r"[\d%]\s*+(?:[-–—−~～至到]|to\b)\s*+[$€£¥]?\.?\d")
_OPERATION = re.compile(r"[\d)%]\s*+[-+*/×÷^⁄]\s*+[-\w(*.$]")
_GROUPED = re.compile(r"\s*+[-+]?[$€£¥]?\d{1,3}(?:,\d{3})+(?:\.\d+)?\s*+")
_MAX_CHARS = 200
_MISSING = object()
_LARGE_CHARS = 500
_CONTAINERS = (list, dict, set, bytearray, deque, OrderedDict, defaultdict, Counter, TableRows)


def is_calculator(tool: ToolSpec) -> bool:
    """Whether its `expression` is a sum, and not a pattern, a query or a schedule."""
    return bool(_CALCULATES.search(f"{tool.name} {tool.description}"))


def as_operand(value: Any, written_as: str, after: str, *, is_in_sum: bool) -> str:
    """The value's text, for the place of the reference `written_as`, with `after` following it.

    Raises:
        PlanError: It is a range or a date, which a calculator would take for a subtraction.
    """
    text = whole_text(value)
    if is_in_sum and isinstance(value, str) and len(text) <= _MAX_CHARS:
        if _RANGE.search(text):
            raise PlanError(
                f"{written_as} is the text {excerpt(text, 80)!r}, which is not one number. "
                "Have a step take the number that is meant from it first."
            )
        if _OPERATION.search(text):
            return f"({text})"
        text = text.replace(",", "") if _GROUPED.fullmatch(text) else text  # or it is two arguments
    is_signed = _NEGATIVE.match(text) and _POWER_FOLLOWS.match(after)  # `-3**2` is not 9
    return f"({text})" if is_signed or isinstance(value, Fraction) else text


@dataclass(frozen=True, slots=True)
class ReferenceResolver:
    """What references can stand for. Reading a path calls nothing on a value."""

    outputs: Mapping[int, Any]
    inputs: Mapping[str, Any]
    item: Any = None
    parsed: dict[str, Any] = field(default_factory=dict)
    """The JSON texts that paths have looked into, so that each is parsed once for all items."""
    writes_none: bool = False
    """A missing value inside an argument's text is written out, as in runs of edition 2."""

    def lookup(self, reference: Reference) -> Any:
        """The value of one reference. Raises `PlanError` with the shape that is really there."""
        if isinstance(reference.root, int):
            if reference.root not in self.outputs:
                raise PlanError(f"{reference.text} refers to a step that has no result.")
            value = self.outputs[reference.root]
        else:
            value = self.item if reference.root == "item" else self.inputs
        is_shared = False
        for key in reference.path:
            if isinstance(value, str) and value not in self.parsed:
                self.parsed[value] = from_json_text(value)
            is_shared |= isinstance(value, str)
            parent = self.parsed[value] if isinstance(value, str) else value
            value = _child(parent, key)
            if value is _MISSING:
                raise PlanError(f"{reference.text}: there is no {key!r} in {shape(parent)}.")
        return copy_data(value) if is_shared else value

    def resolve(self, template: Any) -> Any:
        """Fill in a value. A string that is one whole reference becomes the real thing."""

        def fill(text: str) -> Any:
            pieces = split(text)
            if len(pieces) == 1 and isinstance(pieces[0], Reference):
                return self.lookup(pieces[0])
            return "".join(map(self._as_text, pieces))

        return map_strings(template, fill)

    def text(self, template: str, fitted: Callable[[list[str]], list[str]] = list) -> str:
        """Fill in a text for a model. `fitted` may shorten the values' texts, all together."""
        values = [*map(self.lookup, references_in(template))]
        are_tables = [is_table(value) and bool(Table(value).names) for value in values]
        return _filled(template, fitted([*map(readable, values)]), are_tables)

    def answer(self, template: str, shown: Callable[[list[str]], list[str]] = list) -> str:
        """Fill in an answer, in which a list of records is a table too."""
        values = [*map(self.lookup, references_in(template))]
        are_tables = [rows_of(value) is not None for value in values]
        return _filled(template, shown([*map(answer_text, values)]), are_tables)

    def arguments(self, args: Mapping[str, Any], tool: ToolSpec) -> dict[str, Any]:
        """Fill in a tool's arguments."""
        return {
            name: self._expression(value, tool) if name == "expression" else self.resolve(value)
            for name, value in args.items()
        }

    def _expression(self, template: Any, tool: ToolSpec) -> Any:
        pieces = split(template) if isinstance(template, str) else ()
        if len(pieces) < 2:
            return self.resolve(template)
        filled = [self._as_text(piece) for piece in pieces]
        for place, piece in enumerate(pieces):
            if isinstance(piece, Reference):
                after = "".join(filled[place + 1 : place + 2])
                is_in_sum = is_calculator(tool) and not after.startswith(("'", '"'))
                value = self.lookup(piece)
                filled[place] = as_operand(value, piece.text, after, is_in_sum=is_in_sum)
        return "".join(filled)

    def _as_text(self, piece: str | Reference) -> str:
        if isinstance(piece, str):
            return piece
        if (value := self.lookup(piece)) is None and not self.writes_none:
            raise PlanError(f"{piece.text} has no value, so it cannot be a part of a text.")
        return whole_text(value)


def _filled(template: str, texts: list[str], are_tables: list[bool]) -> str:
    filled, values = "", zip(texts, are_tables, strict=True)
    for piece in split(template):
        text, is_grid = (piece, False) if isinstance(piece, str) else next(values)
        if is_grid and filled and not filled.endswith("\n"):  # in Markdown, it must begin a line
            filled += "\n\n"
        filled += text
    return filled


def copy_data(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of containers, models and dataclasses. Any other object, such as a table, is shared.

    Values that are copied with the same `copies` share what their originals shared.
    """
    copies = {} if copies is None else copies
    return _copied(value, lambda part: type(part) in _CONTAINERS or is_record(part), copies, 0)


def own_argument(value: Any) -> Any:
    """An argument with a copy of each container and table, for a tool to change at will.

    Any other object may be a thing in itself, such as a connection, and is shared. pandas 3 and
    Polars share the cells until one is changed.
    """
    return _copied(value, lambda part: type(part) in _CONTAINERS or is_table(part), {}, 0)


def _copied(value: Any, wanted: Callable[[Any], bool], copies: dict[int, Any], depth: int) -> Any:
    if isinstance(value, str | int | float | None) or depth > MAX_DEPTH:
        return value
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is tuple:
        return tuple([_copied(item, wanted, copies, depth + 1) for item in value])
    if not wanted(value):
        return value
    own = copies[id(value)] = copy.copy(value)
    if is_record(value):
        for name, item in fields_of(value).items():
            if name not in (getattr(value, "model_extra", None) or ()):
                object.__setattr__(own, name, _copied(item, wanted, copies, depth + 1))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            own[key] = _copied(item, wanted, copies, depth + 1)
    return own


def is_large(value: Any) -> bool:
    """Whether a value is worth referring to rather than copying. It looks at little of it."""
    if isinstance(value, int | float | None):
        return False
    size, waiting = 0, [value]
    while waiting and size <= _LARGE_CHARS:
        part = waiting.pop()
        size += 5 + (len(part) if isinstance(part, str | bytes) else 0)
        size += _LARGE_CHARS * is_table(part)
        if is_record(part):
            part = fields_of(part)
        if isinstance(part, (tuple, frozenset, *_CONTAINERS)):
            waiting += islice(part.values() if isinstance(part, dict) else part, _LARGE_CHARS)
    return size > _LARGE_CHARS


def is_passed_whole(value: Any) -> bool:
    """Whether a step's model is to pass this result on by reference, and not write it out."""
    return is_figure(value) or (is_large(value) and not isinstance(value, str))


def from_json_text(value: Any) -> Any:
    """The list or object that a string holds, if it holds one; otherwise the value itself."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _child(value: Any, key: str | int) -> Any:
    as_index = int(key) if re.fullmatch(r"-?[0-9]{1,18}", str(key)) else None
    if isinstance(value, Mapping):
        spellings = [key, str(key)] if as_index is None else [key, str(key), as_index]
        return next((value[name] for name in spellings if name in value), _MISSING)
    if is_table(value):
        return _in_table(Table(value), key, as_index)
    if as_index is not None and is_list(value):
        return value[as_index] if -len(value) <= as_index < len(value) else _MISSING
    return fields_of(value).get(str(key), _MISSING)


def _in_table(table: Table, key: str | int, as_index: int | None) -> Any:
    if isinstance(key, str) and key in table.names:
        return table.column(key)
    if isinstance(key, str) and table.is_labelled_series:
        labels, values = map(table.column, table.names)
        return next((v for at, v in zip(labels, values, strict=True) if str(at) == key), _MISSING)
    is_row = as_index is not None and -len(table) <= as_index < len(table)
    return table[as_index] if is_row else _MISSING


def is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def fields_of(value: Any) -> dict[str, Any]:
    """An object's public data fields: no properties, and no methods."""
    if isinstance(value, BaseModel):
        fields = {**vars(value), **(value.model_extra or {})}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    elif isinstance(value, tuple):
        fields = dict(zip(getattr(value, "_fields", ()), value, strict=False))
    else:
        fields = dict(getattr(value, "__dict__", {}))
    return {name: item for name, item in fields.items() if name[:1] != "_" and not callable(item)}


def shape(value: Any) -> str:
    """A value in a few words, for someone who must correct a path into it."""
    if is_figure(value):
        return figure_mark(value)
    if is_table(value):
        return Table(value).shape()
    if isinstance(value, Mapping):
        return f"an object with the keys {excerpt(to_text(list(value)[:40]), 500)}"
    if fields := fields_of(value):
        return f"a {type(value).__name__} with the fields {excerpt(to_text(list(fields)), 500)}"
    if is_list(value):
        first = f", the first being {excerpt(to_text(value[0]), 200)}" if value else ""
        return f"a list of {len(value)} items{first}"
    kind = "text" if isinstance(value, str) else type(value).__name__
    return f"the {kind} {excerpt(to_text(value), 200)!r}"
