"""The results that are worth showing as they are: tables and pictures."""

import base64
import re
from collections import UserString
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

from plan_and_execute._plan.drawing import plain
from plan_and_execute._plan.values.blocks import block_fields, is_media, readable
from plan_and_execute._plan.values.figures import MAX_PICTURES, is_figure, picture_of
from plan_and_execute._plan.values.rows import rows_of
from plan_and_execute._plan.values.tables import Table, cell_text, is_table
from plan_and_execute._plan.values.text import sure_digits, whole_text

_MAX_ROWS, _MAX_COLUMNS = 20, 30
_CELL_CHARS = 200
_MAX_EXACT_CELLS = 5_000
_NUMBERS = (int, float, Decimal, type(None))
_MAX_PICTURE_CHARS = 8_000_000
_TABLE_RULE = re.compile(r"^\|? ?:?-{3,}+:? ?\|", re.MULTILINE)
_PICTURE_ADDRESS = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")


@dataclass(frozen=True)
class Grid:
    """The top left corner of a table, as inert text."""

    names: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    is_number: tuple[bool, ...]
    """For each column."""
    size: str

    def lines(self) -> list[str]:
        return [*plain.aligned([self.names, *self.rows], self.is_number), f"({self.size})"]


@dataclass(frozen=True)
class Image:
    address: str
    """A `data:` address, so that there is nothing to fetch."""
    title: str = ""


def grid_of(value: Any) -> Grid | None:
    """The first rows and columns of a table or a list of records, tidied for reading."""

    def text(cell: Any) -> str:
        whole = sure_digits(cell) if type(cell) is float else cell_text(cell, readable)
        return plain.one_line(whole, _CELL_CHARS)

    table = rows_of(value)
    return None if table is None else _grid(table, _MAX_ROWS, _MAX_COLUMNS, text)


def exact_grid(table: Table, *, is_whole: bool) -> Grid:
    """Rows for someone who is to approve them. No cell is cut, and no column left out."""
    most = len(table) if is_whole else max(_MAX_EXACT_CELLS // table.width, 1)
    return _grid(table, most, table.width, lambda cell: plain.exact(cell_text(cell, whole_text)))


def _grid(table: Table, most_rows: int, most_columns: int, text: Callable[[Any], str]) -> Grid:
    rows, names = table.rows(0, most_rows), table.names[:most_columns]
    sizes = [(len(rows), len(table), "row"), (len(names), table.width, "column")]
    return Grid(
        tuple(map(text, names)),
        tuple(tuple(text(row[name]) for name in names) for row in rows),
        tuple(all(type(row[name]) in _NUMBERS for row in rows) for name in names),
        ", ".join(f"first {n:,} of " * (n < of) + plain.count(of, noun) for n, of, noun in sizes),
    )


class Name(UserString):
    """Stands for a value in a call. Unlike a text, it is written with no quotation marks."""

    def __str__(self) -> str:
        return f"<{self.data}>"


def table_name(table: Table) -> str:
    return f"table of {plain.count(len(table), 'row')}"


def _named_if_table(value: Any) -> Any:
    return value if (table := rows_of(value)) is None else Name(table_name(table))


def with_names(
    args: Mapping[str, Any], named: Callable[[Any], Any] = _named_if_table
) -> dict[str, Any]:
    """The arguments as `named` gives them. It also gets each value of a dict, such as of tables."""
    return {
        name: {k: named(v) for k, v in value.items()} if isinstance(value, dict) else named(value)
        for name, value in args.items()
    }


def images_in(value: Any, depth: int = 2) -> list[Image]:
    """The first few figures and image blocks in a result, or in its lists and dicts."""
    if isinstance(value, list | tuple | dict) and depth and not is_media(value):
        parts = islice(value.values() if isinstance(value, dict) else value, MAX_PICTURES)
        return [image for part in parts for image in images_in(part, depth - 1)][:MAX_PICTURES]
    address = title = ""
    if is_figure(value) and (picture := picture_of(value)):
        address = f"data:image/png;base64,{base64.b64encode(picture.png).decode()}"
        title = picture.title
    elif is_media(value):
        fields = block_fields(value)
        kind = fields.get("mime_type") or fields.get("media_type")
        data = fields.get("base64") or fields.get("data")
        address = str(fields.get("url") or f"data:{kind};base64,{data}")
    is_safe = len(address) <= _MAX_PICTURE_CHARS and _PICTURE_ADDRESS.fullmatch(address)
    return [Image(address, title)] if is_safe else []


def pictures(results: Iterable[tuple[int, Any]]) -> list[tuple[int, Image]]:
    """The first few pictures in these results of steps, each once, with its step."""
    found: dict[Image, int] = {}
    for step_id, value in {id(value): (n, value) for n, value in results}.values():
        if len(found) < MAX_PICTURES:  # drawing one takes time
            found |= dict.fromkeys(images_in(value), step_id)
    return [(step_id, image) for image, step_id in found.items()][:MAX_PICTURES]


def last_table(outputs: Mapping[int, Any], answer: str) -> list[tuple[int, Grid]]:
    """Nothing if the answer has a table of its own. Plain records count only from the last step."""
    if _TABLE_RULE.search(answer):
        return []
    steps = [n for n in outputs if is_table(outputs[n])] + [*outputs][-1:]
    return list(islice(((n, grid) for n in reversed(steps) if (grid := grid_of(outputs[n]))), 1))
