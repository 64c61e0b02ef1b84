"""An answer as Markdown, in which only what a model or the plan's author wrote is markup."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from html import escape
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.common.normalize_url import normalizeLink
from markdown_it.token import Token

from plan_and_execute._plan.drawing.html import CELL, MUTED, RULE, TABLE, as_text, code_block, span
from plan_and_execute._plan.drawing.plain import GREY, MONO, inert, tint, with_marks, without_marks
from plan_and_execute._plan.drawing.run_view import RunView
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.references import references_in
from plan_and_execute._plan.resolving import ReferenceResolver
from plan_and_execute._plan.values.figures import figure_mark, figures_in, title_of

_TABLE_RULE = re.compile(r"^\|(?: ?:?-{3,}+:? ?\|)++$", re.MULTILINE)
_IN_CELL = re.compile(rf"(?P<grid>{_TABLE_RULE.pattern}|\\?\|)|[^|\\]++|\\", re.MULTILINE)
_NUMBER = re.compile(r"(-?[\d,.]+(e[-+]\d+|%)?)?")
_SPACED = "margin:4px 0"
_STYLES = {
    **dict.fromkeys(["p", "ul", "ol"], _SPACED),
    **{f"h{n}": f"margin:8px 0 4px;font-size:{max(20 - 2 * n, 15)}px" for n in range(1, 7)},
    "blockquote": f"{_SPACED};padding-left:10px;border-left:{RULE}",
    "table": f"{TABLE};display:block;overflow:auto;max-height:480px;{_SPACED}",
    "tr": "background:none",
    "th": f"{CELL};text-align:left",
    "td": f"{CELL};text-align:left",
    "a": "color:inherit;text-decoration:underline",
}
_CODE = f"font-family:{MONO};font-size:90%;color:inherit;background-color:{tint(GREY, 0.16)}"


def markdown_of(view: RunView) -> str:
    """The view's answer, with stand-ins in its data."""
    if view.usage is None:  # only a model's answer arrives in pieces
        return view.answer
    template = view.plan.answer or ""
    by_model = [_is_by_model(view, found.root) for found in references_in(template)]

    def hidden(texts: list[str]) -> list[str]:
        return [t if own else _as_data(t) for t, own in zip(texts, by_model, strict=True)]

    with suppress(PlanError):  # it needs an input or an earlier turn, which a result lacks
        filled = ReferenceResolver(dict(view.results) | view.outputs, {}).answer(template, hidden)
        if with_marks(filled) == view.answer:
            return filled
    summarizer = view.usage.by_role.get("summarizer")
    if summarizer and summarizer.model_calls:
        return view.answer
    sources = by_model or [_is_by_model(view, step.id) for step in view.plan.steps[-1:]]
    return view.answer if all(sources) else _as_data(view.answer)


def with_titles(text: str, view: RunView, as_data: Callable[[str], str] = without_marks) -> str:
    """For a page that shows the run's figures: the text with each one's title for its mark."""
    results = view.results if "figure" in text else ()
    for figure in (each for _, value in results for each in figures_in(value)):
        mark, title = figure_mark(figure), as_data(title_of(figure) or "Figure")
        text = text.replace(mark, title).replace(as_data(mark), title)
    return text


def _is_by_model(view: RunView, source: int | str) -> bool:
    step = view.step(source) if isinstance(source, int) else None
    if step is None or view.usage is None:
        return False
    has_asked = step.kind == "code" and step.id in view.usage.by_step
    return has_asked or step.kind in ("agent", "replan")


def _as_data(text: str) -> str:
    """A table keeps its grid, and all else is shown as it is."""
    if not _TABLE_RULE.search(text):
        return without_marks(text)
    return _IN_CELL.sub(lambda found: found["grid"] or without_marks(found[0]), text)


@cache
def _parser() -> MarkdownIt:
    """Raw HTML is only text. So are pictures, whose address a page would fetch unasked."""
    parser = MarkdownIt("js-default", {"breaks": True}).disable(["image", "reference"])
    vars(parser)["validateLink"] = lambda url: url.lower().startswith(("http://", "https://"))
    vars(parser)["normalizeLink"] = lambda url: normalizeLink(with_marks(url))
    return parser


def tokens_of(text: str) -> list[Token]:
    """What `markdown_of` gives, parsed, and made inert again: `&#x202e;` is now a character."""
    tokens = _parser().parse(inert(text))
    for token in flattened(tokens):
        token.content = inert(with_marks(token.content))
    _align_numbers(tokens)
    return tokens


def _align_numbers(tokens: list[Token]) -> None:
    """A table's column of numbers goes to the right, unless the table says otherwise."""
    cells: list[tuple[Token, str]] = []
    for token, inside in pairwise([*tokens, Token("", "", 0)]):
        if token.type in ("th_open", "td_open"):
            cells.append((token, "".join(part.content for part in inside.children or ())))
        elif token.type == "table_close":
            width = sum(cell.tag == "th" for cell, _ in cells)
            for column in (cells[at::width] for at in range(width)):
                if all(_NUMBER.fullmatch(text) for _, text in column[1:]):
                    for cell, _ in column:
                        cell.attrs.setdefault("style", "text-align:right")
            cells = []


def flattened(tokens: Sequence[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from flattened(token.children or ())


def has_markup(tokens: Sequence[Token]) -> bool:
    kinds = {token.type.removesuffix("_open").removesuffix("_close") for token in flattened(tokens)}
    return not kinds <= {"paragraph", "inline", "text", "softbreak"}


def prose_html(text: str) -> str:
    """The Markdown as HTML with inline styles. A link names its host, whatever its words say."""
    parts, host = [], ""
    for token in flattened(tokens_of(text)):
        if token.type == "link_open":
            host = _host_of(str(token.attrs["href"]))
        parts.append(_html_of(token))
        if token.type == "link_close" and host not in "".join(parts[-2:]):
            parts.append(" " + span(MUTED, f"({as_text(host)})").rstrip())
    return "".join(parts)


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or url
    except ValueError:
        return url


def _html_of(token: Token) -> str:
    if token.hidden or token.type == "inline":
        return ""
    if token.nesting < 0:
        return f"</{token.tag}>"
    if token.nesting > 0:
        given: dict[str, Any] = {k: v for k, v in token.attrs.items() if k in ("href", "start")}
        given["style"] = f"{_STYLES.get(token.tag, '')};{token.attrs.get('style', '')}"
        given |= {"rel": "noopener noreferrer", "target": "_blank"} if token.tag == "a" else {}
        attributes = "".join(f' {name}="{escape(str(value))}"' for name, value in given.items())
        return f"<{token.tag}{attributes}>"
    match token.type:
        case "fence" | "code_block":
            return code_block(token.content.rstrip("\n"), token.info.strip().partition(" ")[0])
        case "code_inline":
            return f'<code style="{_CODE}">{as_text(token.content)}</code>'
        case "softbreak" | "hardbreak":
            return "\n"
        case "hr":
            return f'<div style="margin:8px 0;border-top:{RULE}"></div>'
    return as_text(token.content)
