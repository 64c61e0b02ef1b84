"""Where a string ends, when the model may have left out a quote, or an escape."""

import re

from plan_and_execute._core.formats.decoding import CutOffError
from plan_and_execute._core.replies.escapes import unescape

CLOSING_QUOTES = {'"': '"”', "'": "'", "“": '”“"', "”": '”"', "‘": "’", "＂": "＂", "「": "」"}
REFERENCE = r"""\$\{[\w.-]++(?:\[(?:-?\d++|"[^"\\\n]*+"|'[^'\\\n]*+')\][\w.-]*+){0,20}\}"""

_INNER_JSON = r"""\{"\w++"\s*+:[^{}\n]{0,500}+\}|\["\w[\w ]*+"(?:, ?"[\w ]*+"){0,50}\]"""
_QUOTE_FORGOTTEN = r"""(?:\}\s*+,\s*+\{|,)\s*+"\w++"\s*+:"""
_STRING_STOPS = {
    opening: re.compile(
        rf"\\.|{REFERENCE}|(?P<forgotten>{_QUOTE_FORGOTTEN})|{_INNER_JSON}"
        rf"|“[^“”\"\n]{{0,200}}+”|(?P<quote>[{closing}])",
        re.DOTALL,
    )
    for opening, closing in CLOSING_QUOTES.items()
}

# A quote ends a string only if JSON goes on after it. Otherwise it was left unescaped.
_QUOTE = """["'“”‘’＂「」]"""
_COMMENT = r"//|/\*|\#\s"
_QUOTED_KEY = rf"""(?:"(?:[^"\\\n]|\\.){{0,200}}"|{_QUOTE}[\w -]{{1,80}}+{_QUOTE})\s*+[:：=]"""
_CLOSER = r"[}\]｝］】]"
_CLOSERS = rf"(?>(?:{_CLOSER}\s*+){{1,200}})(?:[,，;{{\[｛`<\#/]|\\n|(?<=\s)|\Z|{_QUOTED_KEY})"
_AFTER_MEMBER = re.compile(
    rf"""\s*+(?: \Z | {_COMMENT} | {_CLOSERS} | {_QUOTED_KEY} | (?<=\s)\w++:\s
      | [,，;；][\s,]*+(?: \Z | {_COMMENT} | \# | {_CLOSER} | \{{ | {_QUOTED_KEY}
                       | [A-Za-z_]++\s*+[:：] | "\w++"\s++["\d\[{{] | \.\.\. | \\n ))""",
    re.VERBOSE,
)
_AFTER_ITEM = re.compile(
    rf"""\s*+(?: \Z | {_COMMENT} | {_CLOSERS} | (?<=\s)(?:{_QUOTE}[^,\]]|\{{)
      | [,，、;；][\s,\u200b]*+(?: \\n | \Z | {_COMMENT} | {_QUOTE} | [-\#\d\[\]{{}}］】…]
                         | \.\.\. | \$\{{ | (?i:true|false|null|none)\b ))""",
    re.VERBOSE,
)
_LAST_CLOSERS = re.compile(rf"(?:\s*+{_CLOSER}){{1,200}}")
_WELL_FORMED = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"', re.DOTALL)
_GOES_ON = {"key": re.compile(r"\s*+[:：]"), "member": _AFTER_MEMBER, "item": _AFTER_ITEM}


def read_string(text: str, start: int, place: str, depth: int) -> tuple[str, int]:
    """The string that opens at `start`, and where it ends.

    `place` is "key", "member" (an object's value) or "item", `depth` levels down.

    Raises:
        CutOffError: It does not end.
    """
    plain = _WELL_FORMED.match(text, start)
    if plain and _GOES_ON[place].match(text, plain.end()):
        return unescape(plain[0][1:-1]), plain.end()
    for stop in _STRING_STOPS[text[start]].finditer(text, start + 1):
        is_forgotten = stop["forgotten"] and text[start] == '"'
        if is_forgotten or (stop["quote"] and _ends_string(stop, place, depth)):
            string = unescape(text[start + 1 : stop.start()])
            return string, stop.start() if is_forgotten else stop.end()
    raise CutOffError("The reply was cut off inside a string, or a quote is never closed.")


def _ends_string(quote: re.Match[str], place: str, depth: int) -> bool:
    if place == "key" or _GOES_ON[place].match(quote.string, quote.end()):
        return True
    closers = _LAST_CLOSERS.match(quote.string, quote.end())  # anything may follow the last one
    return closers is not None and len("".join(closers[0].split())) >= depth
