"""Evaluating tokens by recursive descent, one method for each level of precedence."""

import decimal
import functools
import math
from collections.abc import Callable
from fractions import Fraction

from langchain_core.tools import ToolException

from plan_and_execute.tools._calculator import arithmetic
from plan_and_execute.tools._calculator.arithmetic import (
    CONSTANTS,
    FOLDS,
    FUNCTIONS,
    LIST_FUNCTIONS,
    OPERATORS,
    SUMMARIES,
    Number,
)
from plan_and_execute.tools._calculator.notation import BRACKETS, tokenize

_MAX_DEPTH = 100
_MAX_WORK = 20 * arithmetic.MAX_BITS**2  # division takes time quadratic in the bits
_END = ""
_ROOTS = {"√": "sqrt", "∛": "cbrt"}
_SCALES: dict[str, Number] = {
    "percent": Fraction(1, 100),
    "‰": Fraction(1, 1000),
    "°": math.pi / 180,
    "thousand": Fraction(10**3),
    "million": Fraction(10**6),
    "billion": Fraction(10**9),
    "trillion": Fraction(10**12),
    "万": Fraction(10**4),
    "亿": Fraction(10**8),
}
_NAMES = {*CONSTANTS, *FUNCTIONS, *LIST_FUNCTIONS}
_STARTS_A_FACTOR = {"(", *_ROOTS, *_NAMES} - {"mod"}


def evaluate(expression: str) -> int | float:
    """The value of an expression, or `ToolException` with the reason that it has none."""
    try:
        return arithmetic.to_result(_Evaluation(tokenize(expression)).run())
    except ZeroDivisionError:
        raise ToolException("division by zero") from None
    except (OverflowError, decimal.DecimalException):
        raise ToolException("the numbers are too large") from None
    except RecursionError:
        raise ToolException("it is nested too deeply") from None
    except ValueError:
        raise ToolException("a function is not defined for the value it was given") from None


class _Evaluation:
    """Parses and computes one expression in one pass. Every refusal is a `ToolException`."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = [*tokens, _END]
        self._position = 0
        self._depth = 0
        self._work = 0

    def run(self) -> Number:
        if self._next == _END:
            raise ToolException("it is empty; give an expression such as 2 * (3 + 4)")
        value = self._sum()
        self._expect(_END)
        return value

    def _sum(self) -> Number:
        start = self._position
        value = self._product()
        is_rate = value == 1 or self._was_percentage(start)
        while self._next in ("+", "-"):
            sign, start = self._take(), self._position
            term = self._product()
            if self._was_percentage(start) and not is_rate:
                raise ToolException(
                    f"'a {sign} b%' has two meanings; write a * (1 {sign} b%) or a {sign} b/100"
                )
            value = self._apply(OPERATORS[sign], value, term)
        return value

    def _was_percentage(self, start: int) -> bool:
        return self._position == start + 2 and self._tokens[start + 1] == "percent"

    def _product(self) -> Number:
        value, symbol = self._signed(), "*"
        while True:
            if self._next in ("*", "/", "//", "mod"):
                symbol = self._take()
            elif self._next in ("of", "off"):
                if symbol != "*" and self._tokens[self._position - 1] == "percent":
                    raise ToolException(f"put brackets around the part with {self._next!r}")
                if self._next == "off" and self._tokens[self._position - 1] != "percent":
                    raise self._unexpected()
                symbol = self._take()
            elif self._next not in _STARTS_A_FACTOR:
                return value
            elif symbol != "*":
                raise ToolException("'a / b(c)' has two meanings; write the '*' or add brackets")
            value = self._apply(OPERATORS[symbol], value, self._signed())

    def _signed(self) -> Number:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise RecursionError
        if self._next in ("+", "-"):
            value = -self._signed() if self._take() == "-" else self._signed()
        elif self._next in _ROOTS:
            value = self._call(_ROOTS[self._take()], [self._signed()])
        else:
            value = self._suffixed()
            if self._next == "**":
                value = self._apply(OPERATORS[self._take()], value, self._signed())
        self._depth -= 1
        return value

    def _suffixed(self) -> Number:
        value = self._atom()
        if self._next == "!":
            self._take()
            value = self._call("factorial", [value])
        while self._next in _SCALES:
            value = self._apply(OPERATORS["*"], value, _SCALES[self._take()])
        return value

    def _atom(self) -> Number:
        token = self._next
        if token.lstrip(".")[:1].isdecimal():
            return self._apply(_literal, self._take())
        if token in CONSTANTS:
            return CONSTANTS[self._take()]
        if token in _NAMES:
            self._take()
            if self._next not in BRACKETS:
                raise ToolException(f"{token} needs brackets, as in {token}(2)")
            return self._call(token, self._arguments(lists=token in LIST_FUNCTIONS))
        if token not in BRACKETS:
            raise self._unexpected()
        self._take()
        value = self._sum()
        self._expect(BRACKETS[token])
        return value

    def _arguments(self, *, lists: bool) -> list[Number]:
        closing = BRACKETS[self._take()]
        values: list[Number] = []
        while self._next != closing:
            values += self._arguments(lists=False) if lists and self._next == "[" else [self._sum()]
            if self._next != closing:
                self._expect(",")
        self._take()
        return values

    def _call(self, name: str, values: list[Number]) -> Number:
        if function := FUNCTIONS.get(name):
            if len(values) not in function.counts:
                wanted = " or ".join(map(str, function.counts))
                raise ToolException(f"{name} takes {wanted} value(s), not {len(values)}")
            return self._apply(function.compute, *values)
        if not values:
            if name in ("sum", "len"):
                return Fraction(0)
            raise ToolException(f"{name} needs at least one value")
        if name == "mean":
            return self._apply(OPERATORS["/"], self._call("sum", values), len(values))
        if name in SUMMARIES:
            return self._apply(SUMMARIES[name], values)
        return functools.reduce(functools.partial(self._apply, FOLDS[name]), values)

    def _apply(self, operation: Callable[..., Number | int], *operands: object) -> Number:
        """Every operation passes through here, so that size and total work stay bounded."""
        result = operation(*operands)
        if not isinstance(result, float):
            self._work += arithmetic.bits(Fraction(result)) ** 2
        if self._work > _MAX_WORK:
            raise OverflowError
        return arithmetic.bounded(result)

    @property
    def _next(self) -> str:
        return self._tokens[self._position]

    def _take(self) -> str:
        self._position += 1
        return self._tokens[self._position - 1]

    def _expect(self, token: str) -> None:
        if self._next != token:
            raise self._unexpected()
        self._take()

    def _unexpected(self) -> ToolException:
        token = self._next
        if token == _END:
            return ToolException("it ends too soon; a number or a closing bracket is missing")
        if token == ",":
            return ToolException("a comma is out of place; write decimals with a point, as in 1.5")
        if token.isidentifier() and token not in {*_NAMES, *OPERATORS, *_SCALES}:
            return ToolException(
                f"{token!r} is not known; use numbers, + - * / ** % and {', '.join(sorted(_NAMES))}"
            )
        return ToolException(f"{token!r} is out of place; give one expression of numbers")


def _literal(text: str) -> Fraction:
    number = decimal.Decimal(text)
    if max(abs(number.adjusted()), len(text)) > arithmetic.MAX_BITS * math.log10(2):
        raise OverflowError
    return Fraction(number)
