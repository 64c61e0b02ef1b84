"""An answer's Markdown, read so that it can run nothing and fetch nothing."""

from collections.abc import Iterator, Sequence
from functools import cache
from html import escape
from typing import Any
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token

from plan_and_execute._plan.drawing import plain
from plan_and_execute._plan.drawing.html import CELL, MUTED, RULE, TABLE, as_text, code_block, span
from plan_and_execute._plan.drawing.plain import GREY, MONO, tint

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


@cache
def _parser() -> MarkdownIt:
    """Raw HTML is only text. So are pictures, whose address a page would fetch unasked."""
    parser = MarkdownIt("js-default", {"breaks": True}).disable(["image", "reference"])
    vars(parser)["validateLink"] = lambda url: url.lower().startswith(("http://", "https://"))
    return parser


def tokens_of(text: str) -> list[Token]:
    return _parser().parse(plain.inert(text))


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
