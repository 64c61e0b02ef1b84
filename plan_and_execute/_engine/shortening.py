"""Cutting results to fit a prompt, so that as much as possible of what they say is left."""

import json
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.references import map_strings
from plan_and_execute._plan.resolving import from_json_text
from plan_and_execute._plan.values.blocks import readable
from plan_and_execute._plan.values.tables import TABLE_END, Table, is_table, size_line
from plan_and_execute._plan.values.text import TABLE_CHARS, excerpt, length_cap

_SIZE = re.compile(rf"([\d,]+) {re.escape(TABLE_END)}")
_PART_OF_TABLE = re.compile(rf"\(truncated: the first [\d,]+ of {_SIZE.pattern}")
_SHORTEST_FIELD = 80
_ROOM_FOR_MARK = 70
_MAX_JSON_CHARS = 10_000_000
_DIGITS, _PUNCTUATION = string.digits.encode(), string.punctuation.encode()
_JSON_MARGIN = 8


class Entry(NamedTuple):
    """A headed text for a prompt."""

    title: str
    text: str
    brief: str | None = None
    """What may stand in for the text where there is no room, if the reader can do without it."""


class Shortener:
    """Fits the texts of one prompt, and remembers whether the reader has missed anything."""

    def __init__(self, settings: RunSettings) -> None:
        self.budget, self._weighs = settings.context_chars, settings.budget_from == "window"
        self.has_cut = False

    def size(self, text: str) -> int:
        """How much of the budget a text takes.

        A window holds tokens. A digit or a Chinese character takes about one, as do three letters.
        """
        if not self._weighs:
            return len(text)
        data = text.encode(errors="replace")
        digits, marks = (len(data) - len(data.translate(None, c)) for c in (_DIGITS, _PUNCTUATION))
        return len(data) + 2 * digits + marks

    def text_of(self, value: Any, text: str | None = None) -> str:
        """A value's usual text, or a `text` that holds that, with the rows that it leaves out.

        It is whole, or else longer than the budget.
        """
        if text is not None and (isinstance(value, str) or len(text) > self.budget):
            return text
        is_markdown = is_table(value) and Table(value).names  # in JSON, a row's size is a guess
        most = max(self.budget * (1 if is_markdown else _JSON_MARGIN), TABLE_CHARS)
        whole = readable(value, most)
        return whole if text is None else text.replace(readable(value), whole)

    def shared(self, texts: Sequence[str], budget: int) -> list[str]:
        """The texts within `budget` together. The longest are cut first."""
        most = length_cap([*map(self.size, texts)], budget)
        return [self.one(text, most) for text in texts]

    def one(self, text: str, most: int) -> str:
        if (size := self.size(text)) <= most:
            return text
        self.has_cut = True
        return shortened(text, most * len(text) // size)

    def within(self, entries: Sequence[Entry], budget: int, spare: int | None = None) -> str:
        """The entries within `budget`.

        Those that have a brief share the room that the others leave, or at most `spare`.
        """
        room = budget - sum(self.size(entry.title) + 3 for entry in entries)
        texts = [e.text if e.brief is None else min(e.text, e.brief, key=len) for e in entries]
        left = min(room - sum(map(self.size, texts)), room if spare is None else spare)
        for at, entry in sorted(enumerate(entries), key=lambda each: len(each[1].text)):
            may_fit = len(entry.text) - len(texts[at]) <= left
            if may_fit and (more := self.size(entry.text) - self.size(texts[at])) <= left:
                texts[at], left = entry.text, left - more
        texts = self.shared(texts, max(room, budget // 2))
        headed = (f"{entry.title}\n{text}" for entry, text in zip(entries, texts, strict=True))
        return self.one("\n\n".join(headed), budget)


def shortened(text: str, most: int) -> str:
    """At most `most` characters, with a mark wherever something is left out.

    A table keeps whole rows. JSON has its long fields cut before any record is dropped.
    """
    if len(text) <= most:
        return text
    short = _fewer_rows(text, most) or _shorter_json(text, most)
    return short if short and len(short) <= most else excerpt(text, most)


def _fewer_rows(text: str, most: int) -> str | None:
    table, _, last = text.rpartition("\n\n")
    if not (text.startswith("| ") and len(last) < _ROOM_FOR_MARK and (size := _SIZE.search(last))):
        return None
    lines = f"{table}\n"[: max(most - _ROOM_FOR_MARK, 0)].split("\n")[:-1]
    if len(lines) < 3:
        return None
    return "\n".join([*lines, "", size_line(len(lines) - 2, int(size[1].replace(",", "")))])


def _shorter_json(text: str, most: int) -> str | None:
    data = from_json_text(text) if len(text) <= _MAX_JSON_CHARS else text
    if isinstance(data, str):
        return None
    try:
        fields: list[str] = []
        map_strings(data, fields.append)
        lengths = [len(_written(field)) for field in fields]
        cap = length_cap(lengths, most - (len(_written(data)) - sum(lengths)))
        data = map_strings(data, lambda field: _field(field, max(cap, _SHORTEST_FIELD)))
        return _written(_fewer_items(data, most))
    except RecursionError:
        return None


def _field(text: str, most: int) -> str:
    """`most` counts the quotes and escapes that JSON adds."""
    written = len(_written(text))
    if written <= most:
        return text
    short = excerpt(text, most * len(text) // written - 2)
    return excerpt(text, len(short) - max(len(_written(short)) - most, 0))


def _fewer_items(data: Any, most: int) -> Any:
    """The data with the end left off its largest list."""
    if (excess := len(_written(data)) - most) <= 0:
        return data
    if isinstance(data, dict) and data:
        key = max(data, key=lambda key: len(_written(data[key])))
        return data | {key: _fewer_items(data[key], len(_written(data[key])) - excess)}
    if not isinstance(data, list) or not data:
        return data
    kept, room = [], most - _ROOM_FOR_MARK
    for item in data:
        if (room := room - len(_written(item)) - 2) < 0:
            break
        kept.append(item)
    kept = kept or [_fewer_items(data[0], most - _ROOM_FOR_MARK)]
    size = _PART_OF_TABLE.fullmatch(data[-1]) if isinstance(data[-1], str) else None
    total = int(size[1].replace(",", "")) if size else len(data)
    return [*kept, size_line(len(kept), total)] if len(kept) < total else kept


def _written(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)
