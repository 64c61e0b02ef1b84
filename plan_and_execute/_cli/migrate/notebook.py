"""Migrating a notebook. Its JSON is edited in place, so every other byte stays as it was saved."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from plan_and_execute._cli.migrate import source
from plan_and_execute._cli.migrate.leftovers import Leftover, MigrationError, Rewrite, models_in
from plan_and_execute._cli.migrate.source import split_lines

_PUNCTUATION = re.compile(r"[\s,:]*")
_CELL_MAGIC = re.compile(r"\s*%%(\w+)(.*)")
_RUNS_PYTHON = ("capture", "debug", "prun", "python", "python3", "time", "timeit")
_MAGIC = re.compile(
    r"""[ \t]*(?: (?:[\w., ]+=\s*)?[!%] | \? | [\w.*]+\?\??\s*$
                | (?:pip3?|conda|uv|cd|ls|cat|env|mkdir|run|load_ext|matplotlib)\ +\S )""",
    re.VERBOSE,
)
_OLD_IMPORT = re.compile(r"\b(?:from|import)\s+langchain(?:_experimental)?\b")
_OLD_PIN = re.compile(
    r"\binstall\b.*\blangchain(?:\[.*\])?\s*(?:[=~<]=\s*0|<\s*(?:0|1(?!\.[1-9])))"
)


@dataclass(frozen=True, slots=True)
class _Cell:
    """A notebook's code cell."""

    number: int
    code: str
    span: slice
    """Where its `source` stands in the notebook's text."""


def rewrite_notebook(text: str) -> tuple[str, list[Rewrite]]:
    """The notebook's new text, and what happened in each code cell.

    Raises:
        MigrationError: It is not a notebook of format 4.
    """
    cells = list(_code_cells(text))
    trees = {cell.number: _parse_cell(cell.code) for cell in cells}
    parsed = [tree for tree in trees.values() if tree]
    uses, models = source.uses_in(parsed), models_in(parsed)
    rewrites = [_rewrite_cell(cell, trees[cell.number], uses, models) for cell in cells]
    for cell, rewrite in reversed(list(zip(cells, rewrites, strict=True))):
        if rewrite.after != rewrite.before:
            encoded = _encoded_like(text[cell.span], rewrite.after)
            text = text[: cell.span.start] + encoded + text[cell.span.stop :]
    return text, rewrites


def _rewrite_cell(
    cell: _Cell, tree: ast.Module | None, uses: source.Uses, models: frozenset[str]
) -> Rewrite:
    code = cell.code
    rewrite = source.rewrite(code, tree, uses, models) if tree else Rewrite(code, code)
    rewrite.cell = cell.number
    for number, line in enumerate(split_lines(cell.code), 1):
        if line.lstrip().startswith("#"):
            continue
        if _OLD_PIN.search(line):
            rewrite.leftovers.append(Leftover(number, "This installs LangChain 0.x. Drop the pin."))
        elif _OLD_IMPORT.search(line) and (tree is None or _MAGIC.match(line)):
            message = "This import was not checked: it is not in Python that can be parsed."
            rewrite.leftovers.append(Leftover(number, message))
    return rewrite


def _parse_cell(code: str) -> ast.Module | None:
    """The cell's Python, with `pass` in place of each magic. `None` if it is something else."""
    lines = split_lines(code)
    if magic := _CELL_MAGIC.match(code):
        writes_python = magic[1] == "writefile" and magic[2].strip().endswith(".py")
        if magic[1] not in _RUNS_PYTHON and not writes_python:
            return None
    # Only a line that Python refuses is a magic: `% 2` may continue an expression.
    for _ in range(len(lines) + 1):
        try:
            return source.parse("".join(lines))
        except SyntaxError as error:
            magics = [n for n, line in enumerate(lines[: error.lineno or 0]) if _MAGIC.match(line)]
            if not magics:
                break
            _mask(lines, magics[-1])
        except MigrationError:
            break
    return None


def _mask(lines: list[str], row: int) -> None:
    replacement = re.split(r"\S", lines[row], maxsplit=1)[0] + "pass\n"
    for position in range(row, len(lines)):
        continues = lines[position].rstrip("\r\n").endswith("\\")
        lines[position], replacement = replacement, "\n"
        if not continues:
            return


def _code_cells(text: str) -> Iterator[_Cell]:
    try:
        notebook = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MigrationError(f"It is not valid JSON: {error}") from None
    if not (isinstance(notebook, dict) and isinstance(notebook.get("cells"), list)):
        raise MigrationError("It has no list of cells. Open it in Jupyter and save it again.")
    cells = _member(text, text.index("{"), "cells")
    for number, (cell, span) in enumerate(_values(text, cells.start), 1):
        if not isinstance(cell, dict) or cell.get("cell_type") != "code":
            continue
        try:
            code = "".join(cell["source"])
        except (KeyError, TypeError):
            raise MigrationError(f"Cell {number} has no source text.") from None
        yield _Cell(number, code, _member(text, span.start, "source"))


def _values(text: str, opening: int) -> Iterator[tuple[Any, slice]]:
    """The items of the valid JSON array at `opening`; for an object, keys and values in turn."""
    decoder, end = json.JSONDecoder(), opening + 1
    while (gap := _PUNCTUATION.match(text, end)) and text[gap.end()] not in "]}":
        value, end = decoder.raw_decode(text, gap.end())
        yield value, slice(gap.end(), end)


def _member(text: str, opening: int, key: str) -> slice:
    values = _values(text, opening)
    return {name: span for (name, _), (_, span) in zip(values, values, strict=True)}[key]


def _encoded_like(old: str, code: str) -> str:
    """`code` as a `source` value, written the way the old value was."""
    if old.startswith('"'):
        return json.dumps(code, ensure_ascii=old.isascii())
    items = list(_values(old, 0))
    spellings = {line: old[span] for line, span in items}
    opening, closing = old[: items[0][1].start], old[items[-1][1].stop :]
    separator = old[items[0][1].stop : items[1][1].start] if items[1:] else "," + opening[1:]
    lines = (
        spellings.get(line) or json.dumps(line, ensure_ascii=old.isascii())
        for line in split_lines(code)
    )
    return opening + separator.join(lines) + closing
