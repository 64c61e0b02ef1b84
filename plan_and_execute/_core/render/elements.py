"""The pieces that our HTML is built from. They take markup; `as_text` makes text into markup.

Every style is inline. Nothing then leaks into the page, outputs cannot clash, and the look
survives the sanitiser that removes style sheets from an untrusted notebook.
"""

from html import escape

from plan_and_execute._core.render import plain
from plan_and_execute._core.render.exhibits import Grid, Image
from plan_and_execute._core.render.theme import GREY, MONO, SANS, tint

RULE = f"1px solid {tint(GREY, 0.25)}"
MUTED = "opacity:0.72;font-size:12px"
PROSE = "white-space:pre-wrap;overflow-wrap:anywhere"
CODE = f"{PROSE};font-family:{MONO};font-size:12px"
CLIPPED = "overflow:hidden;text-overflow:ellipsis;white-space:nowrap"
TABLE = "border-collapse:collapse;table-layout:auto;margin:0;font-size:13px;color:inherit"
CELL = f"padding:2px 10px;vertical-align:top;overflow-wrap:normal;border-bottom:{RULE}"
_SUMMARY = "cursor:pointer;display:list-item;list-style-position:outside;margin-left:16px"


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


def table(rows: list[list[str]]) -> str:
    """Rows of text, which it escapes, under the first as a heading. A long table scrolls."""
    style = f"{CODE};padding:2px 8px;text-align:left;vertical-align:top;border-bottom:{RULE}"
    lines = []
    for number, row in enumerate(rows):
        tag = "td" if number else "th"
        cells = (f'<{tag} style="{style}">{as_text(cell)}</{tag}>' for cell in row)
        lines.append(f"<tr>{''.join(cells)}</tr>")
    whole = f'<table style="border-collapse:collapse">{"".join(lines)}</table>'
    return div("margin-top:6px;max-height:480px;overflow:auto", whole)


def fact_list(facts: list[tuple[str, str]]) -> str:
    return "".join(
        div("", span(MUTED, f"{as_text(name)}:"), span(CODE, as_text(value)))
        for name, value in facts
    )


def grid(shown: Grid) -> str:
    lines = []
    for number, row in enumerate([shown.names, *shown.rows]):
        tag, sides = "td" if number else "th", ("right" if n else "left" for n in shown.is_number)
        cells = (
            f'<{tag} style="{CELL};text-align:{side}">{as_text(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        lines.append(f'<tr style="background:none">{"".join(cells)}</tr>')
    whole = f'<table style="{TABLE}">{"".join(lines)}</table>'
    return div("margin-top:4px;max-height:280px;overflow:auto", whole) + div(MUTED, shown.size)


def image(shown: Image) -> str:
    """On white, since a chart with no background of its own is drawn for paper."""
    style = "display:block;max-width:100%;margin:4px 0 0;border-radius:6px;background-color:#fff"
    return (
        f'<img src="{shown.address}" alt="{as_text(shown.title or "A figure")}" style="{style}"/>'
    )
