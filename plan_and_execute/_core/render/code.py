"""Code as HTML, with its words coloured."""

from itertools import groupby
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from plan_and_execute._core.render import plain
from plan_and_execute._core.render.elements import CODE, as_text, div
from plan_and_execute._core.render.theme import AMBER, BLUE, GREEN, GREY, PURPLE, tint
from plan_and_execute._core.step import Step

_COLOURS = {
    Keyword: PURPLE,
    Operator.Word: PURPLE,
    String: GREEN,
    Number: AMBER,
    Comment: GREY,
    Name.Builtin: BLUE,
    Name.Function: BLUE,
    Name.Tag: BLUE,
}
_LANGUAGES = ("python", "py", "json", "sql", "yaml", "bash", "sh", "javascript", "js", "r")
_MAX_COLOURED_CHARS = 10_000
_BLOCK = f"{CODE};margin:4px 0;padding:6px 10px;border-radius:6px;background-color:"


def code_block(text: str, language: str = "") -> str:
    return div(_BLOCK + tint(GREY, 0.11), "\n".join(_coloured_lines(text, language)))


def step_code(step: Step, most_lines: int | None = None) -> str:
    """A code step's numbered lines; nothing for any other step."""
    lines = [line.partition(" |") for line in plain.code_lines(step)]
    coloured = _coloured_lines("\n".join(code for _, _, code in lines[:most_lines]), "python")
    numbered = [f"{n}{bar}{code}" for (n, bar, _), code in zip(lines, coloured, strict=False)]
    more = ["..."] if len(numbered) < len(lines) else []
    return div(_BLOCK + tint(GREY, 0.11), "\n".join([*numbered, *more])) if lines else ""


def _coloured_lines(text: str, language: str) -> list[str]:
    text = plain.inert(text)
    if language.lower() not in _LANGUAGES or len(text) > _MAX_COLOURED_CHARS:
        return as_text(text).split("\n")
    lexer = get_lexer_by_name(language.lower())
    tokens = lexer.get_tokens_unprocessed(text)
    pieces = []
    for colour, group in groupby(tokens, lambda token: _colour_of(token[1])):
        lines = as_text("".join(token[2] for token in group)).split("\n")
        pieces.append("\n".join(_in_colour(line, colour) for line in lines))
    return "".join(pieces).split("\n")


def _colour_of(kind: Any) -> str | None:
    return next((colour for family, colour in _COLOURS.items() if kind in family), None)


def _in_colour(markup: str, colour: str | None) -> str:
    """Mixed with the theme's own text colour, so that it can be read on any background."""
    style = f"color:color-mix(in srgb,{colour} 55%,currentColor)"
    return f'<span style="{style}">{markup}</span>' if colour and markup else markup
