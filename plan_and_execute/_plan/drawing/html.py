"""The pieces that our HTML is built from, and a plan made of them.

Every style is inline. Nothing then leaks into the page, outputs cannot clash, and the look
survives the sanitiser that removes style sheets from an untrusted notebook.
"""

from collections.abc import Sequence
from html import escape
from itertools import chain, groupby, repeat
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from plan_and_execute._plan.drawing import plain
from plan_and_execute._plan.drawing.diagrams import edges, plan_to_svg
from plan_and_execute._plan.drawing.exhibits import Grid, Image
from plan_and_execute._plan.drawing.plain import AMBER, BLUE, GREEN, GREY, MONO, PURPLE, SANS, tint
from plan_and_execute._plan.step import PlanLike, Step
from plan_and_execute._plan.values.text import visible

RULE = f"1px solid {tint(GREY, 0.25)}"
MUTED = "opacity:0.72;font-size:12px"
PROSE = "white-space:pre-wrap;overflow-wrap:anywhere"
CODE = f"{PROSE};font-family:{MONO};font-size:12px"
CLIPPED = "overflow:hidden;text-overflow:ellipsis;white-space:nowrap"
TABLE = "border-collapse:collapse;table-layout:auto;margin:0;font-size:13px;color:inherit"
CELL = f"padding:2px 10px;vertical-align:top;overflow-wrap:normal;border-bottom:{RULE}"
_SUMMARY = "cursor:pointer;display:list-item;list-style-position:outside;margin-left:16px"
_DASHED_ARROWS = "A dashed arrow carries no data. Read-only tools do not wait for it."


def as_text(text: str) -> str:
    return escape(plain.inert(text))


def div(style: str, *content: str) -> str:
    return f'<div style="{style}">{"".join(content)}</div>'


def span(style: str, content: str) -> str:
    return f'<span style="{style}">{content}</span> '


def details(style: str, summary: str, body: str, *, unfolded: bool = False) -> str:
    return (
        f'<details style="{style}"{" open" if unfolded else ""}>'
        f'<summary style="{_SUMMARY}">{summary}</summary>{body}</details>'
    )


def card(*content: str) -> str:
    style = (
        f"font-family:{SANS};font-size:13px;line-height:1.5;text-align:left;max-width:960px;"
        f"box-sizing:border-box;margin:4px 0;padding:14px 16px;border:{RULE};border-radius:10px"
    )
    # The classes keep MathJax, old and new, from reading "$5 or $6" as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(content)}</div>'


def panel(heading: str, text: str, colour: str) -> str:
    """A tinted box around `text`, which it escapes."""
    return box(heading, as_text(text), colour)


def box(heading: str, content: str, colour: str, size: int = 13) -> str:
    return div(
        f"margin-top:10px;padding:8px 12px;border-radius:6px;border-left:3px solid {colour};"
        f"background-color:{tint(colour, 0.11)}",
        div(f"{MUTED};font-weight:600", heading),
        f'<div dir="auto" style="{PROSE};font-size:{size}px;text-align:start">{content}</div>',
    )


def fact_list(facts: list[tuple[str, str]]) -> str:
    return "".join(
        div("", span(MUTED, f"{as_text(name)}:"), span(CODE, as_text(value)))
        for name, value in facts
    )


def table(rows: Sequence[Sequence[str]], is_number: Sequence[bool] = (), style: str = CELL) -> str:
    """Rows of text, which it escapes, under the first as a heading. A long table scrolls."""
    lines = []
    for number, row in enumerate(rows):
        tag = "td" if number else "th"
        sides = chain(("right" if each else "left" for each in is_number), repeat("left"))
        cells = (
            f'<{tag} style="{style};text-align:{side}">{as_text(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=False)
        )
        lines.append(f'<tr style="background:none">{"".join(cells)}</tr>')
    whole = f'<table style="{TABLE}">{"".join(lines)}</table>'
    return div("margin-top:4px;max-height:280px;overflow:auto", whole)


def grid(shown: Grid, style: str = CELL) -> str:
    return table([shown.names, *shown.rows], shown.is_number, style) + div(MUTED, shown.size)


def image(shown: Image) -> str:
    """On white, since a chart with no background of its own is drawn for paper."""
    style = "display:block;max-width:100%;margin:4px 0 0;border-radius:6px;background-color:#fff"
    return (
        f'<img src="{shown.address}" alt="{as_text(shown.title or "A figure")}" style="{style}"/>'
    )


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
BLOCK = f"{CODE};margin:4px 0;padding:6px 10px;border-radius:6px;background-color:"


def code_block(text: str, language: str = "") -> str:
    return div(BLOCK + tint(GREY, 0.11), "\n".join(_coloured_lines(text, language)))


def step_code(step: Step, most_lines: int | None = None) -> str:
    """A code step's numbered lines; nothing for any other step."""
    lines = [line.partition(" |") for line in plain.code_lines(step)]
    coloured = _coloured_lines("\n".join(code for _, _, code in lines[:most_lines]), "python")
    numbered = [f"{n}{bar}{code}" for (n, bar, _), code in zip(lines, coloured, strict=False)]
    more = ["..."] if len(numbered) < len(lines) else []
    return div(BLOCK + tint(GREY, 0.11), "\n".join([*numbered, *more])) if lines else ""


def _coloured_lines(text: str, language: str) -> list[str]:
    text = plain.inert(text)
    if language.lower() not in _LANGUAGES or len(text) > _MAX_COLOURED_CHARS:
        return as_text(text).split("\n")
    tokens = get_lexer_by_name(language.lower()).get_tokens_unprocessed(text)
    pieces = []
    for colour, group in groupby(tokens, _colour_of):
        lines = as_text("".join(token[2] for token in group)).split("\n")
        # Mixed with the theme's own text colour, so that it can be read on any background.
        tag = f'<span style="color:color-mix(in srgb,{colour} 55%,currentColor)">'
        pieces.append("\n".join(f"{tag}{n}</span>" if colour and n else n for n in lines))
    return "".join(pieces).split("\n")


def _colour_of(token: tuple[int, Any, str]) -> str | None:
    return next((colour for family, colour in _COLOURS.items() if token[1] in family), None)


def plan_to_html(plan: PlanLike) -> str:
    """A diagram, and under it every step in full."""
    heading = div("font-weight:600;font-size:15px", plan_heading(plan))
    return card(heading, fallback_panel(plan), plan_body(plan))


def fallback_panel(plan: PlanLike) -> str:
    if plan.fallback is None:
        return ""
    return panel("Note", plain.fallback_text(plan.fallback), AMBER)


def plan_heading(plan: PlanLike) -> str:
    return f"Plan of {plain.count(len(plan.steps), 'step')}"


def plan_body(plan: PlanLike) -> str:
    parts = []
    if plan.steps:
        # A sanitiser that drops the SVG's tags leaves its words behind: size 0 hides them.
        frame = "margin:8px 0;max-height:560px;overflow:auto;font-size:0px"
        parts.append(div(frame, plan_to_svg(plan.steps, is_inline=True)))
    if not all(edge.certain for edge in edges(plan.steps)):
        parts.append(div(f"{MUTED};margin-bottom:8px", _DASHED_ARROWS))
    parts += [_listed_step(step) for step in plan.steps]
    if plan.answer is not None:
        parts.append(panel("Answer template", visible(plan.answer), GREY))
    return "".join(parts)


def _listed_step(step: Step) -> str:
    facts = plain.step_facts(step)
    if step.status != "pending":
        facts.append(("status", step.status))
    is_call = step.kind == "tool" and not step.description
    title = div(CODE if is_call else PROSE, as_text(plain.step_title(step)))
    return div(
        f"display:flex;align-items:baseline;padding:5px 0;border-top:{RULE}",
        span(f"{MUTED};min-width:28px", str(step.id)),
        div("min-width:0", title, step_code(step), fact_list(facts)),
    )
