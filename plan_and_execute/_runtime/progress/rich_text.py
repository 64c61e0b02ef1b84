"""Answers, tables and code, drawn for a terminal."""

from rich import box
from rich.console import RenderableType
from rich.markdown import Markdown
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from plan_and_execute._core.render.exhibits import Grid
from plan_and_execute._core.render.prose import has_markup, tokens_of

_THEME = "ansi_dark"  # the terminal's own colours, so it suits a light one too


def formatted(answer: str) -> RenderableType | None:
    """The answer's Markdown, drawn; `None` if it is plain text."""
    if not has_markup(tokens := tokens_of(answer)):
        return None
    drawn = Markdown("", code_theme=_THEME, hyperlinks=False)
    drawn.parsed = tokens  # rich's own parser would drop whatever looks like HTML
    return drawn


def table(grid: Grid) -> RenderableType:
    drawn = Table(box=box.SIMPLE_HEAD, caption=grid.size, caption_justify="left")
    for name, is_number in zip(grid.names, grid.is_number, strict=True):
        drawn.add_column(Text(name), justify="right" if is_number else "left", overflow="fold")
    for row in grid.rows:
        drawn.add_row(*map(Text, row))
    return drawn


def python(line: str) -> Text:
    return Syntax("", "python", theme=_THEME).highlight(line)[: len(line)]
