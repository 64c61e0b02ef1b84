"""The results that are worth showing as they are: tables and pictures."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from plan_and_execute._plan.drawing import plain
from plan_and_execute._plan.resolving import fields_of, is_record
from plan_and_execute._plan.values.blocks import block_fields, is_media, readable
from plan_and_execute._plan.values.figures import is_figure, picture_of
from plan_and_execute._plan.values.tables import Table, cell_text, is_table
from plan_and_execute._plan.values.text import sure_digits

_MAX_ROWS, _MAX_COLUMNS, _MAX_PICTURES = 20, 30, 12
_CELL_CHARS = 200
_MAX_PICTURE_CHARS = 8_000_000
_TABLE_RULE = re.compile(r"^\|? ?:?-{3,}+:? ?\|", re.MULTILINE)
_PICTURE_ADDRESS = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")


@dataclass(frozen=True)
class Grid:
    """The top left corner of a table, as inert text."""

    names: list[str]
    rows: list[list[str]]
    is_number: list[bool]
    """For each column."""
    size: str


@dataclass(frozen=True)
class Image:
    address: str
    """A `data:` address, so that there is nothing to fetch."""
    title: str = ""


def grid_of(value: Any) -> Grid | None:
    """The value as a grid, if it is a table or a list of records that have the same fields."""
    if is_table(value) and not is_figure(value):
        rows, names = (table := Table(value)).rows(0, _MAX_ROWS), table.names
    elif isinstance(value, list) and value:
        rows = [fields_of(row) if is_record(row) else row for row in value[:_MAX_ROWS]]
        is_even = all(isinstance(r, Mapping) and r.keys() == rows[0].keys() for r in rows)
        names = list(rows[0]) if is_even and not any(map(is_media, rows)) else []
    else:
        return None
    if not (shown := names[:_MAX_COLUMNS]):
        return None
    sizes = [(len(rows), len(value), "row"), (len(shown), len(names), "column")]
    return Grid(
        [plain.one_line(str(name), _CELL_CHARS) for name in shown],
        [[_cell(row[name]) for name in shown] for row in rows],
        [all(type(row[name]) in (int, float, type(None)) for row in rows) for name in shown],
        ", ".join(f"first {n} of " * (n < of) + plain.count(of, noun) for n, of, noun in sizes),
    )


def _cell(value: Any) -> str:
    text = sure_digits(value) if type(value) is float else cell_text(value, readable)
    return plain.one_line(text, _CELL_CHARS)


def images_in(value: Any, depth: int = 2) -> list[Image]:
    """The first few figures and image blocks in a result, or in its lists and dicts."""
    found = []
    if is_figure(value) and (picture := picture_of(value)):
        found = [
            Image(_address("image/png", base64.b64encode(picture.png).decode()), picture.title)
        ]
    elif is_media(value):
        fields = block_fields(value)
        kind = fields.get("mime_type") or fields.get("media_type")
        found = [
            Image(fields.get("url") or _address(kind, fields.get("base64") or fields.get("data")))
        ]
    elif isinstance(value, list | tuple | dict) and depth:
        parts = list(islice(value.values() if isinstance(value, dict) else value, _MAX_PICTURES))
        return [image for part in parts for image in images_in(part, depth - 1)][:_MAX_PICTURES]
    return [image for image in found if _is_safe(image.address)]


def _address(kind: Any, data: Any) -> str:
    return f"data:{kind};base64,{data}"


def _is_safe(address: Any) -> bool:
    is_small = isinstance(address, str) and len(address) <= _MAX_PICTURE_CHARS
    return is_small and bool(_PICTURE_ADDRESS.fullmatch(address))


def exhibits(outputs: Mapping[int, Any], answer: str) -> list[tuple[int, Grid | Image]]:
    """What stands under the answer, by step: each picture, and the last table if it has none."""
    images = {image: n for n, value in outputs.items() for image in images_in(value)}
    pictures = [(step_id, image) for image, step_id in images.items()]
    return [*pictures[:_MAX_PICTURES], *last_table(outputs, answer)]


def last_table(outputs: Mapping[int, Any], answer: str) -> list[tuple[int, Grid]]:
    """Nothing if the answer has a table of its own. Plain records count only from the last step."""
    if _TABLE_RULE.search(answer):
        return []
    steps = [n for n in outputs if is_table(outputs[n])] + [*outputs][-1:]
    return list(islice(((n, grid) for n in reversed(steps) if (grid := grid_of(outputs[n]))), 1))
