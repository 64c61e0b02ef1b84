"""Operators and functions. A `Fraction` is exact; a `float` is an approximation."""

import decimal
import math
import operator
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from langchain_core.tools import ToolException

Number = Fraction | float

MAX_BITS = 100_000
"""Of a value on the way to the result: about 30,000 digits."""
_RESULT_LIMIT = 10**4300  # Python refuses to print longer integers, or to write them as JSON.
_WIDE = decimal.Context(prec=60)


def bits(number: Number) -> int:
    """The room that a number takes, which is also a measure of the work it causes."""
    if isinstance(number, float):
        return 64
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def bounded(value: Number | int) -> Number:
    """The value; its approximation if it is too long to keep exact; else `OverflowError`."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    number = Fraction(value)
    return number if bits(number) <= MAX_BITS else float(number)


def to_result(number: Number) -> int | float:
    """An `int` if the number is known to be whole, else the nearest `float`."""
    if isinstance(number, float) or number.denominator != 1:
        return float(number)
    if abs(number) >= _RESULT_LIMIT:
        raise OverflowError
    return int(number)


def _whole(number: Number) -> int:
    if number != int(number):
        raise ToolException(f"a whole number is needed in place of {float(number)}")
    return int(number)


def _power(base: Number, exponent: Number) -> Number:
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    if base < 0 and exponent != int(exponent):
        raise ToolException("a root or fractional power of a negative number is not a real number")
    if isinstance(base, float) or isinstance(exponent, float):
        return math.pow(base, exponent)
    if base in (0, 1, -1):
        return base ** (exponent.numerator % 2 + 2) if exponent else Fraction(1)
    if exponent.denominator == 1 and (bits(base) - 1) * abs(exponent) <= MAX_BITS:
        return base**exponent.numerator
    if exponent.denominator > 1 and (root := _exact_root(base, exponent.denominator)) is not None:
        return _power(root, Fraction(exponent.numerator))
    # In floats, the base's rounding error would be multiplied by the exponent.
    return float(_WIDE.power(_to_decimal(base), _to_decimal(exponent)))


def _to_decimal(number: Fraction) -> decimal.Decimal:
    return _WIDE.divide(number.numerator, number.denominator)


def _exact_root(number: Fraction, degree: int) -> Fraction | None:
    if degree == 2:
        root = Fraction(math.isqrt(number.numerator), math.isqrt(number.denominator))
    elif degree <= bits(number) < 1000:
        root = Fraction(*(round(part ** (1 / degree)) for part in number.as_integer_ratio()))
    else:
        return None
    return root if root**degree == number else None


def _cube_root(number: Number) -> Number:
    root = _power(-number if number < 0 else number, Fraction(1, 3))
    return -root if number < 0 else root


def _log(number: Number, base: Number = math.e) -> Number:
    # Whole numbers go in as integers, which may be larger than any float.
    found = math.log(*(int(part) if part == int(part) else part for part in (number, base)))
    nearest = Fraction(round(found))
    if math.isclose(found, nearest) and _power(base, nearest) == number:
        return nearest
    return found


def _round(number: Number, places: Number = Fraction(0)) -> Number:
    """Halves go away from zero, as on paper."""
    scale = _power(Fraction(10), Fraction(_whole(places)))
    rounded = math.floor(abs(Fraction(number)) * scale + Fraction(1, 2)) / scale
    return -rounded if number < 0 else rounded


def _wave(function: Callable[[Number], float], angle: Number) -> float:
    """A sine or cosine, which is zero where only the rounding of pi keeps it from being so."""
    value = function(angle)
    is_rounding = isinstance(angle, float) and abs(value) < min(4 * math.ulp(angle), 1e-9)
    return 0.0 if is_rounding else value


def _tangent(angle: Number) -> float:
    if _wave(math.cos, angle) == 0:
        raise ToolException("tan is not defined at 90°, or at any odd multiple of it")
    return math.tan(angle) if _wave(math.sin, angle) else 0.0


def _permutations(total: Number, chosen: Number) -> int:
    n, k = _whole(total), _whole(chosen)
    if k <= n and k * (n.bit_length() - 2) > MAX_BITS:
        raise OverflowError
    return math.perm(n, k)


def _combinations(total: Number, chosen: Number) -> int:
    n, k = _whole(total), _whole(chosen)
    if min(k, n - k) * n.bit_length() > 2 * MAX_BITS:
        raise OverflowError
    return math.comb(n, k)


OPERATORS: dict[str, Callable[[Any, Any], Number | int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "mod": operator.mod,
    "**": _power,
    "of": operator.mul,
    "off": lambda rate, price: (1 - rate) * price,
}
CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}


@dataclass(frozen=True)
class MathFunction:
    """A function of a fixed number of arguments."""

    compute: Callable[..., Number | int]
    counts: tuple[int, ...] = (1,)


_FLOAT_FUNCTIONS = "exp asin acos atan sinh cosh tanh degrees radians"
FUNCTIONS = {
    **{name: MathFunction(getattr(math, name)) for name in _FLOAT_FUNCTIONS.split()},
    "sin": MathFunction(lambda angle: _wave(math.sin, angle)),
    "cos": MathFunction(lambda angle: _wave(math.cos, angle)),
    "tan": MathFunction(_tangent),
    "abs": MathFunction(abs),
    "floor": MathFunction(math.floor),
    "ceil": MathFunction(math.ceil),
    "trunc": MathFunction(math.trunc),
    "float": MathFunction(operator.pos),
    "round": MathFunction(_round, (1, 2)),
    "sqrt": MathFunction(lambda number: _power(number, Fraction(1, 2))),
    "cbrt": MathFunction(_cube_root),
    "pow": MathFunction(_power, (2,)),
    "mod": MathFunction(operator.mod, (2,)),
    "ln": MathFunction(_log),
    "log": MathFunction(_log, (1, 2)),
    "log2": MathFunction(lambda number: _log(number, Fraction(2))),
    "log10": MathFunction(lambda number: _log(number, Fraction(10))),
    "factorial": MathFunction(lambda number: _permutations(number, number)),
    "perm": MathFunction(_permutations, (2,)),
    "comb": MathFunction(_combinations, (2,)),
    "atan2": MathFunction(math.atan2, (2,)),
    "hypot": MathFunction(math.hypot, (2, 3)),
}

# These take any number of arguments, or a list. Folds go pair by pair, so each step is bounded.
FOLDS: dict[str, Callable[[Any, Any], Number | int]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": min,
    "max": max,
    "gcd": lambda left, right: math.gcd(_whole(left), _whole(right)),
    "lcm": lambda left, right: math.lcm(_whole(left), _whole(right)),
}
SUMMARIES: dict[str, Callable[[list[Any]], Number | int]] = {
    "len": len,
    "median": statistics.median,
}
LIST_FUNCTIONS = {*FOLDS, *SUMMARIES, "mean"}
