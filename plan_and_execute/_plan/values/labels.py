"""Which of a tool's own words may be kept: the names of fields, categories and stock texts.

Nothing tells a name from a word for certain, so a word is kept only on evidence that it is no data.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Number
from typing import Any

from plan_and_execute._plan.tools import ToolSpec

FIELD = r"[^\W\d][\w /-]{0,39}"
_MAX_WORDS, _MAX_CHARS, _MAX_UNSPACED, _MAX_KEYS = 5, 40, 10, 60
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\da-zA-Z_]+")
_LABEL = re.compile(r"[^\W\d_](?:[^\W\d]|[ ,'&/-])*[.!。]?")
_AS_IN_CODE = re.compile(r"[a-z][A-Za-z_/]*")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]")
_CHINESE_OUTCOME = re.compile("[没未无已]|成功|完成|为空|找不到")
_CHINESE_FIELD = re.compile(
    ".{0,2}(?:名|名称|状态|类型|日期|时间|金额|价格|数量|编号|标题|内容|地址)"
)
_OUTCOMES = frozenset(
    _WORD.findall(
        "no not none nothing empty ok okay done success successful successfully sent saved "
        "created updated deleted removed added found all open closed active inactive pending "
        "completed paid unpaid cancelled canceled shipped delivered new low medium high"
    )
)
_CATEGORIES = frozenset(
    _WORD.findall(
        "status state type kind category priority severity level stage phase tier plan role list "
        "board column queue folder inbox outbox channel source method mode currency unit language "
        "country region department team interest colour color size format visibility result "
        "outcome"
    )
)
"""A field's values are kept if its name ends in one of these, or they are all outcomes."""
_NAMES = frozenset(
    _WORD.findall(
        "id key name first last title subject body text message content description summary note "
        "notes comment label tag tags code number no url link path file email phone address city "
        "date time datetime timestamp at by of to from is has start end due duration day days "
        "month year amount price cost total count quantity balance rate score value min max "
        "average data item items results rows records next previous cursor page more error user "
        "customer owner author sender recipient assignee account order product version width "
        "height weight sku qty stock invoice ticket event task job location company street zip "
        "rating reason details info meta metadata response output query headers offset limit "
        "temperature"
    )
)
_COMMON = _OUTCOMES | _CATEGORIES | _NAMES


def is_label(text: str) -> bool:
    """Whether it is at most five plain words, with no digit or address among them."""
    if len(text) > _MAX_CHARS or len(_UNSPACED.findall(text)) > _MAX_UNSPACED:
        return False
    return bool(_LABEL.fullmatch(text)) and len(_WORD.findall(text)) <= _MAX_WORDS


class Vocabulary:
    """Judges the words of one tool's results, given the arguments that it was called with."""

    def __init__(self, tool: ToolSpec, arguments: Iterable[Any] = ()) -> None:
        self._about = about = f"{tool.name} {tool.description} {tool.parameters}"
        self._known = _COMMON.union(_words(about))
        texts = (each[:200] for each in arguments if isinstance(each, str))
        self._given = {word for text in texts for word in _words(text)} - self._known

    def fields(self, record: Mapping[Any, Any], *, is_one_of_many: bool) -> dict[str, Any]:
        """The entries whose keys name fields. The other keys are data, such as names or dates.

        A key is a field's if its words are common or are the tool's own. So is one that is spelt
        as in code, unless such keys are most of the record and hold one kind of value, as a tally
        by name does. Rows of text, as from a CSV file, are no tally.
        """
        keys = list(islice(record, _MAX_KEYS))
        known = [key for key in keys if _is_field(key) and self._is_known(key)]
        others = [key for key in keys if key not in known]
        likely = [key for key in others if _is_field(key) and _AS_IN_CODE.fullmatch(key)]
        likely = [key for key in likely if self._given.isdisjoint(_words(key))]
        kinds = {_kind(record[key]) for key in others} - {type(None)}
        is_row = is_one_of_many and bool(known) and kinds <= {str}
        is_tally = len(others) >= len(known) and len(kinds) <= 1 and not is_row
        if is_tally or len(likely) < len(others) / 2 or not (known or is_one_of_many):
            likely = []
        kept = {*known, *likely} if 3 * (len(known) + len(likely)) >= len(keys) else set()
        return {key: record[key] for key in keys if key in kept}

    def categories(self, field: str, values: list[str]) -> list[str]:
        """Those of a field's repeated values that can be kept. People and places repeat too."""
        *_, last = ["", *(word for word in _words(field) if word not in ("name", "code"))]
        is_category = last in _CATEGORIES or field.endswith(("状态", "类型"))
        is_closed = is_category or all(_OUTCOMES.issuperset(_words(each)) for each in values)
        labels = (each for each in values if is_closed and is_label(each))
        # A phrase may end in a name, as "Waiting on Priya" does.
        return [each for each in labels if self._known.issuperset(_words(each)[2:])]

    def may_be_stock(self, text: str) -> bool:
        """Whether a whole result reads as a remark, such as "No events found.", and not a name."""
        if not is_label(text) or not self._given.isdisjoint(_words(text)):
            return False
        first, *rest = _WORD.findall(text)
        if _UNSPACED.match(first):
            found = _CHINESE_OUTCOME.search(text)
            is_named = any(word in text for word in self._given if _UNSPACED.match(word))
            return found is not None and text[: found.start()] in self._about and not is_named
        may_be_names = [first, *(word for word in rest if word[0].isupper())]
        return all(map(self._is_known, may_be_names)) and bool(rest or first.lower() in _OUTCOMES)

    def _is_known(self, text: str) -> bool:
        words = _words(text)
        if not text.isascii():
            return text in self._about or bool(_CHINESE_FIELD.fullmatch(text))
        if _AS_IN_CODE.fullmatch(text) and words[-1] in ("id", "at", "date", "url", "name"):
            return True
        return bool(words) and self._known.issuperset(words) and not words[-1].isdigit()


def declared_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an object, whose class names them."""
    return {name: value for name, value in islice(fields.items(), _MAX_KEYS) if _is_field(name)}


def _is_field(key: Any) -> bool:
    is_spelt = isinstance(key, str) and re.fullmatch(FIELD, key) is not None
    return is_spelt and 0 < len(_WORD.findall(key)) <= _MAX_WORDS


def _words(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]


def _kind(value: Any) -> type:
    return Number if isinstance(value, Number) else type(value)
