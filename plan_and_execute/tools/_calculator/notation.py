"""From arithmetic as people and models write it to plain tokens."""

import re
import unicodedata
from dataclasses import dataclass, field

from langchain_core.tools import ToolException

from plan_and_execute.tools._calculator.arithmetic import FUNCTIONS, LIST_FUNCTIONS

MAX_LENGTH = 100_000
BRACKETS = {"(": ")", "[": "]", "{": "}"}

_SYNONYMS = {
    spelling: token
    for token, spellings in {
        "*": r"x × ✕ ✖ · ⋅ ∙ ∗ times \times \cdot 乘 乘以",
        "/": r"÷ ∕ ⁄ \div 除以",
        "+": "plus 加",
        "-": "− – minus 减",
        "**": "^",
        "pi": r"π \pi",
        "sqrt": r"\sqrt",
        "mean": "avg average",
        "trunc": "int",
        "abs": "fabs",
        "ceil": "ceiling",
        "pow": "power",
        "len": "count",
        "asin": "arcsin",
        "acos": "arccos",
        "atan": "arctan",
    }.items()
    for spelling in spellings.split()
}
_CURRENCY_SIGN = "[$€£¥₹₩₽]"
_CURRENCY_WORD = r"(?:usd|eur|gbp|rmb|cny|jpy|dollars?|euros?|yuan|美元|欧元|人民币|元)"
_CURRENCY = re.compile(rf"{_CURRENCY_SIGN}|{_CURRENCY_WORD}")
_LEAD_IN = re.compile(r"(?:python|text|math)\n|(?:what is|calculate|compute|计算)\s?:?|=")
_WRAPPING = " \t\r\n`\"'“”‘’"
_SUPERSCRIPT = re.compile("[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_FRACTION_SIGN = re.compile(r"(?<![\d.,])(\d*) ?([¼-¾⅐-⅞])")
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
# 2000 is more often an amount. After it, a date has a leading zero, or is written as 2000-12-25.
_DATE = re.compile(
    rf"""(?<![\d.]) (?: {_YEAR} - (?:0\d|1[0-2]) - [0-3]\d
                      | {_YEAR} (?:(?<!00)|(?=[-/]0|[-/]\d\d?[-/]0))
                        (?:-{_MONTH}-|/{_MONTH}/) {_DAY}
                      | (?:{_MONTH}/{_DAY}/|{_DAY}/{_MONTH}/|{_MONTH}-{_DAY}-|{_DAY}-{_MONTH}-)
                        {_YEAR} ) (?![\d.])""",
    re.VERBOSE,
)
_X_AS_TIMES = re.compile(r"(?<=[^-+*/^=,(\[{ ])(?: ?x ?(?![-+−*/^=,)\]} ]|$)| x [-+−](?! ))")
_TUPLE_ARGUMENT = re.compile(rf"({'|'.join(LIST_FUNCTIONS)}) ?\( ?\(([^()]*)\) ?\)")
_TOKEN = re.compile(
    r"""(?P<number> (?: (?<![\d,]) [1-9]\d{0,2} (?:,\d{3})+ (?!\d|,\d) (?:\.\d*)?
                      | \d+ (?:_\d+)* (?:\.\d*)? | \.\d+ ) (?:e[+-]?\d+)? )
      | (?:(?:math|np|numpy)\.)? (?P<name> log10 | log2 | atan2 | \\?[a-z_]+ )
      | \*\* | // | [乘除]以 | [美欧]元 | 人民币 | \S""",
    re.VERBOSE | re.ASCII,
)


@dataclass
class _Bracket:
    """An open bracket, and what has been seen directly inside it."""

    owner: str
    """The token before it."""
    is_list: bool = False
    has_separators: bool = False
    unsettled: list[int] = field(default_factory=list)
    """Where numbers such as `1,200` stand, which may be one number or two."""


def tokenize(expression: str) -> list[str]:
    """Numbers, lower-case names and operators. `%` becomes `mod` or `percent`."""
    if len(expression) > MAX_LENGTH:
        raise ToolException(f"it is longer than {MAX_LENGTH:,} characters")
    text = _unwrap(_plain_characters(expression))
    if date := _DATE.search(text):
        raise ToolException(
            f"{date[0]} looks like a date; if it is not, put spaces around the signs"
        )
    if re.search(r"(?<![\d.,])0x\d", text):
        raise ToolException("'0x' may be hexadecimal or zero times; write decimal numbers and '*'")
    if len(set(re.findall(_CURRENCY_SIGN, text))) > 1 and not re.search("[*/×÷x]", text):
        raise ToolException("it mixes currencies; convert them first")
    return _scan(_TUPLE_ARGUMENT.sub(r"\1([\2])", text))


def _plain_characters(text: str) -> str:
    # These come first, because NFKC alone would turn 5² into 52 and 1½ into 11/2.
    text = _SUPERSCRIPT.sub(r"**(\g<0>)", text)
    text = _FRACTION_SIGN.sub(lambda found: f"({found[1] or 0}+{found[2]})", text)
    if odd := re.search(r"[\d.][₀-₉¼-¾⅐-⅞]|[①-⓿]", text):
        raise ToolException(f"{odd[0]!r} is not a number")
    return "".join(
        str(unicodedata.decimal(character, character))
        for character in unicodedata.normalize("NFKC", text).lower()
        if unicodedata.category(character) != "Cf"
    )


def _unwrap(text: str) -> str:
    """Drop the quotes, fences, "what is" and "= ?" around an expression."""
    text = text.replace("\r\n", "\n").strip(_WRAPPING)
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :]
    return " ".join(text.lstrip(_WRAPPING).rstrip(_WRAPPING + "=?。;").split())


def _scan(text: str) -> list[str]:
    tokens: list[str] = []
    brackets = [_Bracket(owner="")]
    for found in _TOKEN.finditer(text):
        word = found["name"] or found[0]
        token = word if word == "x" and _is_variable(found) else _SYNONYMS.get(word, word)
        if _CURRENCY.fullmatch(token):
            continue
        if token == "%":
            token = _percent_or_modulo(text, found.start())
        elif token in BRACKETS:
            brackets.append(_Bracket(tokens[-1] if tokens else "", is_list=token == "["))
        elif token in BRACKETS.values() and len(brackets) > 1:
            _settle_commas(brackets.pop(), tokens)
        elif token == ",":
            brackets[-1].has_separators = True
            if re.match(r",0\d\d", text[found.start() : found.start() + 4]):
                raise ToolException("its commas are unclear; write numbers without commas")
        elif found["number"] and "," in token:
            if _CURRENCY.fullmatch(text[found.start() - 1 : found.start()]):
                token = token.replace(",", "")
            else:
                brackets[-1].unsettled.append(len(tokens))
        tokens.append(token)
    return [part for token in tokens for part in _split_number(token)]


def _is_variable(x: re.Match[str]) -> bool:
    """`3 x 4` and `3 x -4` are products; `x = 4` and `3x - 4` are algebra."""
    is_spaced = x.string[x.start() - 1 : x.start()] == " "
    return not _X_AS_TIMES.match(x.string, x.start() - is_spaced)


def _settle_commas(bracket: _Bracket, tokens: list[str]) -> None:
    """Decide whether the commas in this bracket's `1,200`s part arguments, and mark those that do.

    They mark thousands unless the bracket takes several values and could be read that way.
    """
    numbers = [tokens[position] for position in bracket.unsettled]
    function = FUNCTIONS.get(bracket.owner)
    takes_any_count = bracket.is_list or bracket.owner in LIST_FUNCTIONS
    takes_two = function is not None and 2 in function.counts and bracket.owner != "round"
    if not numbers or any(",0" in number for number in numbers):
        return
    if not takes_any_count and (not takes_two or bracket.has_separators):
        return
    if bracket.has_separators or bracket.owner == "log":
        raise ToolException(
            f"{numbers[0]} may be one number or several; leave out thousands separators, "
            "and put a space after each comma between values"
        )
    for position in bracket.unsettled:
        tokens[position] = tokens[position].replace(",", " , ")


def _split_number(token: str) -> list[str]:
    if not token[0].isdigit():
        return [token]
    return token.split() if " " in token else [token.replace(",", "")]


def _percent_or_modulo(text: str, position: int) -> str:
    """`17 % 5` and `17%5` are remainders; `25% * 80` and `25% - 5%` are percentages."""
    spaced_before = text[position - 1 : position] == " "
    following = text[position + 1 : position + 12]
    spaced_after = following.startswith(" ")
    following = following.lstrip()
    if re.match(r"[\d.(\[{√$]|(?!of|x|times|plus|minus)[a-z]", following):
        if spaced_before or not spaced_after:
            return "mod"
    elif not re.match(r"[+\-−](?![\d.]+%)[\d.(]", following):
        return "percent"
    elif spaced_before:
        return "mod"
    raise ToolException("'%' may be a percentage or a remainder; write '15% * 80' or '15 mod 4'")
