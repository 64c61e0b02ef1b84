"""Values as text, and long text cut to size."""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, RootModel

from plan_and_execute._plan.values.figures import figure_mark, is_figure
from plan_and_execute._plan.values.tables import Table, is_table, plain, size_line, table_text

MAX_DEPTH = 200
TABLE_CHARS = 100_000
_CHARS_A_CELL = 10
_SHORTEST_CUT = 100
_LONGEST_WORD = 254  # as of an email address
_LINE = re.compile(r".+")
# With an escape before it, and with the groups of a card's or a telephone's number.
_WORD = re.compile(r"\\*+(?:[\w.@%+:/=?&#~()-]|(?<=[\d)]) (?=\(?\d{1,6}\b))+", re.ASCII)
# Fillers, joiners and variation selectors, which Python counts as printable.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)
_UNUSUAL = re.compile(r"[^\t\n -~\u3000]")


class WrittenFloat(float):
    """A number that remembers how it was typed, so that `1.10` can still reach a string."""

    text: str

    def __new__(cls, text: str) -> "WrittenFloat":
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type["WrittenFloat"], tuple[str]]:
        return WrittenFloat, (self.text,)


def to_text(value: Any) -> str:
    """A string as it is; anything else as JSON, or as its `str()` where JSON has no form.

    A table is written in Markdown. Of a large one, only the first rows are: see `whole_text`.
    """
    return value if isinstance(value, str) else whole_text(value, TABLE_CHARS)


def sure_digits(number: float) -> str:
    """The 15 digits that a float is sure of: 31.9, not 31.900000000000002."""
    return f"{number:.15g}"


def whole_text(value: Any, most: float = math.inf) -> str:
    """`to_text` with all of each table, or about `most` characters of it. Tools get this."""
    if isinstance(value, str):
        return value
    if isinstance(value, WrittenFloat):
        return value.text
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{Decimal(value):f}"  # str() refuses integers of more than 4,300 digits
    if not isinstance(value, Mapping | list | tuple | float | bool | None):
        if is_table(value) and (table := Table(value)).names:
            return table_text(table, most, to_text)
        value = json_fallback(value, most)
        if isinstance(value, str):
            return value
    try:
        return json.dumps(value, ensure_ascii=False, default=lambda v: json_fallback(v, most))
    except (TypeError, ValueError, RecursionError):
        return _as_json(value, (), most)


def _as_json(value: Any, within: tuple[int, ...], most: float) -> str:
    """For what `json` refuses: a huge integer, an odd key, or a value that holds itself."""
    if id(value) in within or len(within) > MAX_DEPTH:
        return '"..."'
    inside = (*within, id(value))
    if isinstance(value, Mapping):
        pairs = ((to_text(k), _as_json(v, inside, most)) for k, v in value.items())
        return "{" + ", ".join(f"{_as_json(key, (), 0)}: {item}" for key, item in pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join([_as_json(item, inside, most) for item in value]) + "]"
    if isinstance(value, int) and not isinstance(value, bool):
        return to_text(value)
    if isinstance(value, str | float | bool | None):
        return json.dumps(value, ensure_ascii=False)
    return _as_json(json_fallback(value, most), inside, most)


def json_fallback(value: Any, most: float = TABLE_CHARS) -> Any:
    """What stands in JSON for a value that it has no form for. `most` is as in `whole_text`."""
    if is_figure(value):
        return figure_mark(value)
    if is_table(value):
        return _first_rows(Table(value), most)
    if isinstance(value := plain(value), str | int | float | None):
        return value
    if isinstance(value, BaseModel):
        try:
            return value.model_dump()
        except ValueError:  # it holds itself
            return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, date | time):
        return value.isoformat()
    try:
        return str(value)
    except Exception:  # a result's broken __str__ must not end the run
        return f"<{type(value).__name__}>"


def _first_rows(table: Table, most: float) -> list[Any]:
    if len(table) * table.width * _CHARS_A_CELL <= most:
        return table.rows()
    rows = table.rows(0, int(most // _CHARS_A_CELL // table.width))
    return [*rows, size_line(len(rows), len(table))]


def to_json_data(value: Any, most: float = TABLE_CHARS, within: tuple[int, ...] = ()) -> Any:
    """The value in JSON's own types. What JSON lacks becomes text. `most` bounds each table."""
    if id(value) in within or len(within) > MAX_DEPTH:
        return "..."
    inside = (*within, id(value))
    if isinstance(value, Mapping):
        return {to_text(key): to_json_data(item, most, inside) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_data(item, most, inside) for item in value]
    if isinstance(value, float):
        return plain(value) if math.isfinite(value) else str(value)
    if isinstance(value, int):
        return value if value.bit_length() < 10_000 else to_text(value)
    if isinstance(value, str | None):
        return value
    return to_json_data(json_fallback(value, most), most, inside)


def excerpt(text: str, limit: int) -> str:
    """At most `limit` characters: the start and the end, with a mark for what is left out.

    No address or number is cut in two, since middleware that masks it would not know the half.
    """
    if len(text) <= limit:
        return text
    mark = f" [... truncated: {len(text):,} characters in all ...] "
    room = limit - len(mark)
    if room <= 0:
        return text[: _uncut(text, limit - 1, 0)[0]] + "…" if limit > 0 else ""
    tail = room // 4
    end, start = _uncut(text, room - tail, room)[0], _uncut(text, len(text) - tail, room)[1]
    return text[:end] + mark + text[start:]


def _uncut(text: str, at: int, room: int) -> tuple[int, int]:
    """The span that a cut here would split: a line that is short beside `room`, or else a word."""
    start = max(at - _LONGEST_WORD - 1, 0)
    for unit, most in ((_LINE, min(room // 10, _LONGEST_WORD)), (_WORD, _LONGEST_WORD)):
        for found in unit.finditer(text, start, at + _LONGEST_WORD + 1):
            if found.start() < at < found.end() and len(found[0]) <= most:
                return found.span()
    return at, at


def length_cap(lengths: Sequence[int], budget: int) -> int:
    """The longest that any one text may be, if together they are to fit the budget."""
    left = max(budget, 0)
    for position, length in enumerate(sorted(lengths)):
        share = left // (len(lengths) - position)
        if length > share:
            return share
        left -= length
    return max(budget, 0)


def listed(names: Iterable[Any]) -> str:
    return ", ".join(map(str, names)) or "none"


def visible(text: str, quote: Callable[[str], str] = ascii) -> str:
    """The text with each character that cannot be seen spelt out, as `quote` writes it."""

    def spelt(found: re.Match[str]) -> str:
        is_seen = found[0].isprintable() and not _BLANK.match(found[0])
        return found[0] if is_seen else quote(found[0])[1:-1]

    return _UNUSUAL.sub(spelt, text)


def with_every_field(value: Any, within: tuple[int, ...] = ()) -> Any:
    """The value with its records as dicts. A tool also gets the fields that a dump leaves out."""
    is_scalar = isinstance(value, str | int | float | None)
    if is_scalar or id(value) in within or len(within) > MAX_DEPTH:
        return value
    inside = (*within, id(value))
    if isinstance(value, BaseModel):
        value = value.root if isinstance(value, RootModel) else dict(iter(value))
    elif dataclasses.is_dataclass(type(value)) or isinstance(value, set | frozenset):
        value = json_fallback(value)
    if isinstance(value, Mapping):
        return {key: with_every_field(item, inside) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_every_field(item, inside) for item in value]
    return value


def call_text(tool: str, args: Mapping[str, Any], limit: int = 300) -> str:
    """A tool call as people write it: `search(query="roses")`.

    The longest arguments are shortened to fit about `limit` characters, and none is left out.
    """
    labels = {name: "" if name == "__arg1" else f"{name}=" for name in args}  # LangChain's for none
    shown = [labels[name] + quoted(value) for name, value in args.items()]
    if sum(lengths := [*map(len, shown)]) > limit:
        cap = max(length_cap(lengths, limit), min(limit, _SHORTEST_CUT))
        shown = [excerpt(each, cap) for each in shown]
    return visible(f"{tool}({', '.join(shown)})")


def quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else to_text(value)
