"""One JSON value as a model writes it, slips and all.

json-repair completes what was cut off, and shortens values that it does not expect (`2*3` becomes
`2`). So we find where the value ends and lift every key and scalar out first. It mends the
skeleton that is left, and its work is accepted only if each of them comes back in its place.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.json_yaml import plain_scalar
from plan_and_execute._plan.files.text_files import (
    MAX_DEPTH,
    TOO_DEEP,
    CutOffError,
    LimitError,
    check_depth,
)

_CLOSING_QUOTES = {'"': '"”', "'": "'", "“": '”“"', "”": '”"', "‘": "’", "＂": "＂", "「": "」"}
_REFERENCE = r"""\$\{[\w.-]++(?:\[(?:-?\d++|"[^"\\\n]*+"|'[^'\\\n]*+')\][\w.-]*+){0,20}\}"""

_INNER_JSON = r"""\{"\w++"\s*+:[^{}\n]{0,500}+\}|\["\w[\w ]*+"(?:, ?"[\w ]*+"){0,50}\]"""
_QUOTE_FORGOTTEN = r"""(?:\}\s*+,\s*+\{|,)\s*+"\w++"\s*+:"""
_STRING_STOPS = {
    opening: re.compile(
        rf"\\.|{_REFERENCE}|(?P<forgotten>{_QUOTE_FORGOTTEN})|{_INNER_JSON}"
        rf"|“[^“”\"\n]{{0,200}}+”|(?P<quote>[{closing}])",
        re.DOTALL,
    )
    for opening, closing in _CLOSING_QUOTES.items()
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

_PUNCTUATION = dict(zip("{}[]:,｛｝［］【】：，、;；", "{}[]:,{}[][]:,,,,", strict=True))
_PYTHON_WORDS = {"True": True, "False": False, "None": None, "undefined": None}

_GAP = re.compile(r"(?:[\s\ufeff\u200b]++|(?://|#).*+|/\*(?s:.*?)(?:\*/|\Z)|\\[nt])*")
_END_OF_BLOCK = re.compile(r"```|</\w|<\|")
_BARE_KEY = re.compile(r"""[^\n:：=,，{}\[\]"]++""")
_BARE_VALUE = re.compile(
    rf"""(?:{_REFERENCE}|\([^()\n]*+\)|[^\s,，{{}}\[\]｝］"]"""
    r"""|[ \t]++(?!//|/\*|\#\s)|"(?![\w ]*+"\s*:))+"""
)
_DOUBLED_REFERENCE = re.compile(r"\$\{(\{[^{}]*+\})\}")
_MORE_ITEMS = re.compile(r"\s*+[,\]]")

# Backslashes in a string, which a model may have meant as they stand.
_UNICODE = r"(?:\\u[0-9a-fA-F]{4})++"
_VALID_ESCAPE = re.compile(rf"""{_UNICODE}|\\["\\/bfnrt']""")
_INVALID_ESCAPE = re.compile(r"\\(?!\$\{)")  # `\${1}` is the plan format's own escape
_LATEX_N = r"(?:u|e|eq|abla|ot|otin|eg|ewline)(?![A-Za-z])"
_MEANT_ESCAPE = re.compile(
    rf"""{_UNICODE}|\\["\\/']|(?:\\r)?\\n(?!{_LATEX_N})(?:\\t)*+|\\[rt](?![A-Za-z\\])"""
)
_PATH_OR_MEANT = re.compile(
    rf"(?P<path>(?:^\\)?(?:\\[\w.$-]{{2,}}+(?: [\w.$()-]++)*+)++)|{_MEANT_ESCAPE.pattern}"
)
_DRIVE = re.compile(r"(?<=\b[A-Za-z]:)")


@dataclass(frozen=True, slots=True)
class JsonSpan:
    """A stretch of text that is JSON: its value, or else why it has none."""

    start: int
    end: int
    value: Any = None
    error: PlanError | None = None


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An object. Two values for one key are mostly two steps run together, so neither is picked."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) is not value and mapping[key] != value:
            raise PlanError(f"The key {key[:80]!r} is written twice in one object.")
    return mapping


STRICT = json.JSONDecoder(
    strict=False,
    parse_float=plain_scalar,
    parse_int=plain_scalar,
    parse_constant=str,
    object_pairs_hook=_unrepeated,
)


def read_value(text: str, start: int) -> JsonSpan:
    """The object or array that opens at `start`.

    Raises:
        LimitError: It is nested too deep.
    """
    try:
        value, end = STRICT.raw_decode(text, start)
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    except ValueError:
        pass
    else:
        check_depth(value)
        return JsonSpan(start, end, value)
    skeleton = _Skeleton(text, start)
    try:
        skeleton.scan()
        return JsonSpan(start, skeleton.position, skeleton.value())
    except LimitError:
        raise
    except PlanError as error:
        return JsonSpan(start, skeleton.position, error=error)


class _Skeleton:
    """A value's punctuation, with `"k0"`, `"v1"`... standing for its keys and scalars."""

    def __init__(self, text: str, start: int) -> None:
        self.text = text
        self.position = start
        self.is_template = text.startswith("{{", start)
        self.tokens: list[str] = []
        self.scalars: list[Any] = []
        self.open: list[str] = []
        self.after_key = False
        self.restored = 0
        self.unfilled = 0

    def scan(self) -> None:
        """Move to the end of the value."""
        while self.open or not self.tokens:
            if gap := _GAP.match(self.text, self.position):
                self.position = gap.end()
            char = self.text[self.position : self.position + 1]
            if char in _PUNCTUATION or (char == "=" and self.after_key):
                self.position += 1
                self._punctuate(_PUNCTUATION.get(char, ":"))
            elif char and not _END_OF_BLOCK.match(self.text, self.position):
                self._scalar(char)
            elif char and self.open == ["{"] and self.tokens[-1] == "]":
                self._close()  # the model went on to close its fence, so it had finished
            else:
                raise CutOffError("The reply was cut off before its JSON was complete.")

    @property
    def _at_key(self) -> bool:
        return bool(self.open) and self.open[-1] != "[" and not self.after_key

    def _punctuate(self, mark: str) -> None:
        if mark in "{[":
            self._open(mark)
        elif mark == "]":
            if "[" in self.open:
                self._close_objects()
                self._close()
        elif mark == "}":
            self._close_brace()
        else:
            self.tokens.append(mark)
        self.after_key = self.after_key and mark == ":"

    def _open(self, mark: str) -> None:
        if mark == "{" and self._at_key and "[" in self.open:
            self._close_objects()
        self._add(mark)
        self.open.append("{{" if mark == "{" and self._take("{") else mark)
        if len(self.open) > MAX_DEPTH:
            raise LimitError(TOO_DEEP)

    def _close_brace(self) -> None:
        if self.open[-1] == "[":
            if _MORE_ITEMS.match(self.text, self.position):
                return  # one brace too many
            self._close()
        if self.open and self._close() == "{{":
            self._take("}")

    def _close_objects(self) -> None:
        while self.open[-1] != "[":
            self._close()

    def _close(self) -> str:
        if self.tokens[-1] == ",":
            self.tokens.pop()
        opening = self.open.pop()
        self.unfilled += 1
        self.tokens.append("]" if opening == "[" else "}")
        return opening

    def _take(self, char: str) -> bool:
        is_next = self.text.startswith(char, self.position)
        self.position += is_next
        return is_next

    def _add(self, token: str) -> None:
        # Where a comma is missing, json-repair would drop a `[]` or `{}` that follows.
        if self.tokens and self.tokens[-1][0] in '"]}' and not self.after_key:
            self.tokens.append(",")
        self.tokens.append(token)

    def _scalar(self, char: str) -> None:
        is_key = self._at_key
        self._add(f'"{"k" if is_key else "v"}{len(self.scalars)}"')
        self.scalars.append(self._string() if char in _CLOSING_QUOTES else self._bare())
        self.after_key = is_key

    def _bare(self) -> Any:
        match = (_BARE_KEY if self._at_key else _BARE_VALUE).match(self.text, self.position)
        word = match[0] if match else self.text[self.position]
        self.position += len(word)
        word = word.strip()
        if self._at_key:
            self._take('"')
            return word
        return _PYTHON_WORDS[word] if word in _PYTHON_WORDS else plain_scalar(word)

    def _string(self) -> str:
        place = "key" if self._at_key else "item" if self.open[-1] == "[" else "member"
        try:
            string, self.position = _read_string(self.text, self.position, place, len(self.open))
        except CutOffError:
            self.position = len(self.text)
            raise
        return _DOUBLED_REFERENCE.sub(r"$\1", string) if self.is_template else string

    def value(self) -> Any:
        """The value, with the keys and scalars back in."""
        skeleton = " ".join(self.tokens)
        try:
            shape = json.loads(skeleton)
        except ValueError:
            shape = _mended(skeleton)
        value = self._filled(shape)
        if self.restored != len(self.scalars) or self.unfilled:
            raise self._garbled()
        return value

    def _filled(self, shape: Any) -> Any:
        self.unfilled -= isinstance(shape, list | dict)
        if isinstance(shape, list):
            return [self._filled(item) for item in shape]
        if isinstance(shape, dict):
            return _unrepeated([(self._next("k", k), self._filled(v)) for k, v in shape.items()])
        return self._next("v", shape)

    def _next(self, role: str, stand_in: Any) -> Any:
        if stand_in != f"{role}{self.restored}":
            raise self._garbled()
        self.restored += 1
        return self.scalars[self.restored - 1]

    def _garbled(self) -> PlanError:
        near = self.scalars[max(self.restored - 1, 0) :][:1]
        return PlanError(f"The JSON is broken near {str(near)[1:-1][:80] or 'its start'}.")


def _mended(skeleton: str) -> Any:
    import json_repair  # few replies need it

    try:
        shape = json_repair.loads(skeleton, skip_json_loads=True)
    except (ValueError, RecursionError) as error:
        raise PlanError("The JSON is broken beyond repair.") from error
    check_depth(shape)
    return shape


def _read_string(text: str, start: int, place: str, depth: int) -> tuple[str, int]:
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


def unescape(written: str) -> str:
    r"""The text between a string's quotes.

    One escape that JSON does not have shows that backslashes were not doubled. Then `\t` in
    `C:\data\table` or `\times` stays as written, and `\n` breaks a line only outside such words.
    """
    if not _INVALID_ESCAPE.search(_VALID_ESCAPE.sub("", written)):
        return _VALID_ESCAPE.sub(_decoded, written)
    return _PATH_OR_MEANT.sub(_decoded_unless_path, written)


def _decoded_unless_path(piece: re.Match[str]) -> str:
    if not piece["path"]:
        return _decoded(piece)
    if _DRIVE.match(piece.string, piece.start()) or "\\" in _VALID_ESCAPE.sub("", piece[0]):
        return re.sub(_UNICODE, _decoded, piece[0])
    return _MEANT_ESCAPE.sub(_decoded, piece[0])


def _decoded(escape: re.Match[str]) -> str:
    return "'" if escape[0] == "\\'" else str(json.loads(f'"{escape[0]}"'))
