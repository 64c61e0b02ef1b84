"""Numbered and bulleted lists in running text."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

_HAN = "一二三四五六七八九十"
_NUMBER = rf"(\d{{1,6}}|[{_HAN}]{{1,3}})"
_ROMAN = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X"]
_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_NUMBER_OR_WORD = rf"(\d{{1,6}}|[{_HAN}]{{1,3}}|{'|'.join(_WORDS)})"
_STEP = r"(?:step|task|phase|étape|paso|passo|schritt|шаг|步骤|步驟|任务|ステップ|단계)"
_VERB = "(?:is|was|will|can|should|must|and|of|has|gives|needs|uses)"  # a sentence about a step
_SEPARATOR = rf"(?:[*_]*+ ?(?:[:：)）\]】、，,．]|\.(?!\d)|[-–—]++\s)|(?=[\s*_]|$)(?! {_VERB}\b))"
_MARKERS = {
    "step": rf"(?:[-*•] [*_]*+)?[\[【]?{_STEP} ?#?{_NUMBER_OR_WORD}{_SEPARATOR}",
    "第": rf"(?:[-*•] [*_]*+)?【?第 ?{_NUMBER} ?步骤?{_SEPARATOR}?",
    "第一，": rf"第{_NUMBER}[，、：]",
    "1.": r"(\d{1,6})[*_]*+(?:\\?[.．](?![\d)])|[、。]|[:：，](?!\d)| [-–—] (?!\d)|\ufe0f?\u20e3)",
    "1)": r"(\d{1,6})\.?[)）]",
    "(1)": rf"[(（\[【]{_NUMBER}[)）\]】][.、:]?",
    "一、": rf"([{_HAN}]{{1,3}})[、.．]",
    "#1": r"#(\d{1,3})[.:]? ",
    "①": r"([①-⑳])[.、]?",
    "table": r"\| *+(?:step )?(\d{1,6})\.? *+\|",
    "I.": r"(?-i:(I{1,3}|IV|VI{0,3}|IX|X))\.\s",
    "a.": r"\(?([a-z])[.)]\s",
    "ordinal": r"(?:first|second|third|then|next|finally|lastly)(?:ly)?[,:]"
    r"|(?:首先|其次|然后|接着|最后)[，,：]?",
    "bullet": r"(?:[-*+–—](?:\s|$|(?=[一-鿿]))|[•·●▪◦‣・])\s*+(?:\[[ x]\]\s)?",
}
_PATTERNS = {
    style: re.compile(
        ("()" if style == "bullet" else r"(?:#{1,6} *+)?(?:[^\w\s\0-\x7f]{1,2} )??(\*\*|__|)")
        + f"(?:{marker})",
        re.IGNORECASE,
    )
    for style, marker in _MARKERS.items()
}
_MAX_JUMP = 100  # a line that opens with "2024." goes on with a sentence
_RULE = re.compile(r"(?:[-*_=] ?){3,}$")
_HEADING = re.compile(r"#{1,6}\s|\*\*[^*]++\*\*[:：]?$|.{0,80}[:：]$")
_ASIDE = re.compile(
    r"\W*+(?:(?:additional |important )?(?:notes?|tips?|assumptions?|caveats?|considerations?)\b"
    r"|(?:why|explanation|rationale|alternatives?)\b"
    r"|注意|备注|说明[:：*]|注[:：]|提示|假设)",
    re.IGNORECASE,
)
_SIGN_OFF = re.compile(
    r"(?:I )?hope |let me know|(?:would|do) you|shall I|feel free|good luck|please let|happy to"
    r"|anything else|is there any|(?:by )?following th|这样|通过以上|按照(?:以上|上述|这)"
    r"|th(?:is|ese) (?:plan|steps|should|will)|希望|如需|如果?[您你有]|以上|请告诉|祝"
    r"|what (?:do you need|would you like|can I (?:do|help))|how (?:can|may) I (?:help|assist)"
    r"|(?:请问)?[您你]?(?:需要|想|有)[^。\n]{0,8}什么[^。\n]{0,12}[?？]",
    re.IGNORECASE,
)


class Marker(NamedTuple):
    """How a line opens a list item, and the `text` that follows. A bullet has no `number`."""

    style: str
    number: int | None
    indent: int
    is_heading: bool
    text: str


@dataclass(slots=True)
class Item:
    """One item of a list: its lines as written, less the marker of the first."""

    number: int | None
    lines: list[str]

    @property
    def text(self) -> str:
        """The item on one line, except that its sub-items and code keep theirs."""
        pieces, in_code = [], False
        for line in self.lines:
            is_fence = line.lstrip().startswith("```")
            if in_code or is_fence:
                pieces.append("\n" + line)
            elif line.strip():
                pieces.append(("\n" if marker_of(line) else " ") + line.strip())
            in_code ^= is_fence
        return "".join(pieces).strip()


@dataclass(slots=True)
class TextList:
    """One list, with the lines between it and its neighbours."""

    before: list[str]
    first: Marker
    items: list[Item] = field(default_factory=list)
    after: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return next((line.strip() for line in reversed(self.before) if line.strip()), "")

    def numbers(self) -> list[int | None]:
        """The items' numbers. Markdown lets every item be `1.`, which says nothing."""
        numbers = [item.number for item in self.items]
        return [None] * len(numbers) if len(numbers) > 1 and len(set(numbers)) == 1 else numbers

    def continues_at(self, marker: Marker) -> bool:
        last = self.items[-1].number
        is_next = last is not None and marker.number == last + 1
        is_level = marker.indent <= self.first.indent + 1
        if marker.style != self.first.style:
            is_alike = {marker.style, self.first.style} <= {"1.", "1)", "step"}
            return is_next and is_level and is_alike and not self._has_sub_items
        if self.first.is_heading and not marker.is_heading:
            return False
        if last is None or marker.number is None or marker.number == last:
            return is_level and not any(self.after[:2])
        if marker.number < last or marker.number > last + _MAX_JUMP:
            return is_level and not self.after and marker.number < last
        # Text that was stripped has lost the indent of its first line only.
        return is_level or (is_next and not self._has_sub_items)

    def is_ended_by_title(self, marker: Marker) -> bool:
        """Whether this is a lone "Then:" after bullets, which heads more of them."""
        is_lone = marker.style == "ordinal" and not marker.text
        return is_lone and self.first.style == "bullet" and marker.indent <= self.first.indent

    def resumes_at(self, marker: Marker, inner: "TextList") -> bool:
        """Whether this is the next item, so that `inner` was only a list within the last one."""
        last = self.items[-1].number
        is_next = last is not None and marker.number == last + 1
        return is_next and marker.style == self.first.style != inner.first.style

    def take_in(self, inner: "TextList") -> None:
        self.items[-1].lines += [*self.after, *(f"- {item.text}" for item in inner.items)]
        self.after = inner.after

    def holds(self, line: str, marker: Marker | None) -> bool:
        """Whether a line that is not the next item belongs to the last one."""
        if any(self.after[:2]) or _RULE.match(line):
            return False
        if _indent(line) > self.first.indent + 1:
            return True
        if marker:
            is_minor = marker.style in ("bullet", "a.", "ordinal") or not self.after
            is_list_in_prose = self.first.style in ("bullet", "ordinal")
            return self._has_bodies or (is_minor and not is_list_in_prose)
        line = line.strip()
        if is_aside(line) or _SIGN_OFF.match(line) or line.startswith("#"):
            return False
        if self._has_bodies and (len(self.items[-1].lines) == 1 or not self.after):
            return True
        return not self.after and not _HEADING.match(line)

    @property
    def _has_sub_items(self) -> bool:
        return any(map(marker_of, self.items[-1].lines[1:4]))

    @property
    def _has_bodies(self) -> bool:
        lead = self.items[-1].lines[0]
        return self.first.is_heading or not lead or lead.endswith((":", "："))


def find_lists(text: str) -> list[TextList]:
    """The outermost lists of a text, in order."""
    lists: list[TextList] = []
    loose: list[str] = []
    in_fence = in_code = False
    for line in _spaced(text).split("\n"):
        line = line.rstrip()
        current = lists[-1] if lists else None
        is_fence = line.lstrip().startswith("```") and line.count("```") == 1
        if is_fence and (in_fence or current is None):
            in_fence = not in_fence  # a fence around the list itself
            loose.append("" if current is None else "---")
            continue
        marker = None if in_code or is_fence else marker_of(line)
        in_code ^= is_fence
        if current and marker and current.is_ended_by_title(marker):
            marker = None
        elif current and marker and len(lists) > 1 and lists[-2].resumes_at(marker, current):
            current = lists[-2]
            current.take_in(lists.pop())
            loose = current.after
        if not line:
            if not loose or loose[-1]:
                loose.append(line)
        elif current and marker and current.continues_at(marker):
            current.items[-1].lines += [held for held in loose if not _is_divider(held)]
            current.items.append(Item(marker.number, [marker.text]))
            loose.clear()
        elif current and (
            ((in_code or is_fence) and not any(loose[:2])) or current.holds(line, marker)
        ):
            current.items[-1].lines.append(line)
            loose.clear()
        elif marker:
            lists.append(TextList(loose, marker, [Item(marker.number, [marker.text])]))
            loose = lists[-1].after
        else:
            loose.append(line)
    return lists


def _spaced(text: str) -> str:
    """In a list with no space after its numbers, "2.100 RMB" is item 2 if no other line is."""
    taken = {int(number) for number in re.findall(r"^(\d{1,3})\.[^\d\s]", text, re.MULTILINE)}

    def spaced(match: re.Match[str]) -> str:
        number = int(match[1])
        is_missing = number and number not in taken and taken & {number - 1, number + 1}
        return f"{match[0]} " if is_missing else match[0]

    return re.sub(r"^(\d{1,3})\.(?=\d)", spaced, text, flags=re.MULTILINE)


def marker_of(line: str) -> Marker | None:
    """How the line opens a list item, if it does."""
    content = line.lstrip().removeprefix("> ")
    if not content or _RULE.match(content):
        return None
    for style, pattern in _PATTERNS.items():
        if match := pattern.match(content):
            text = content[match.end() :]
            is_bold_line = bool(match[1]) and text.endswith(match[1])
            for emphasis in ("**", "__"):
                text = text.replace(emphasis, "", match[0].count(emphasis) % 2)
            if style == "table":
                text = " - ".join(filter(None, map(str.strip, text.split("|"))))
            number = _number(match[2]) if pattern.groups > 1 else None
            is_heading = content.startswith("#") or is_bold_line
            return Marker(style, number, _indent(line), is_heading, text.strip())
    return None


def is_aside(line: str) -> bool:
    """Whether it opens notes or assumptions, and not steps."""
    return bool(_ASIDE.match(line))


def _is_divider(line: str) -> bool:
    return bool(_RULE.match(line)) or line.startswith("#")


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].replace("\u3000", "  ").expandtabs(4))


def _number(written: str) -> int:
    if written in _ROMAN:
        return _ROMAN.index(written) + 1
    written = written.lower()
    if written.isdecimal():
        return int(written)
    if written in _WORDS:
        return _WORDS.index(written) + 1
    if written.isascii():
        return ord(written) - ord("a") + 1
    tens, ten, units = written.rpartition("十")
    value = unicodedata.numeric(units[0], 1) if units else 0
    return int(value + (10 * unicodedata.numeric(tens[:1] or "一") if ten else 0))
