"""What a task is, and when an answer to it is right."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")


@dataclass(frozen=True)
class ToolSet:
    name: str
    tools: Sequence[Callable[..., Any]]
    """The calculator is added to these."""
    tasks: Mapping[str, float | str]
    """Each task, with its answer."""


def is_right(task: str, expected: float | str, answer: str) -> bool:
    """Whether the answer states the expected text, or ends on the expected number.

    Numbers repeated from the task are passed over. Rounding to two decimals is allowed.
    """
    if isinstance(expected, str):
        return expected.lower() in answer.lower()
    given = set(_numbers(task)) - {expected}
    stated = [number for number in _numbers(answer) if number not in given]
    return bool(stated) and math.isclose(stated[-1], expected, abs_tol=0.00501)


def _numbers(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in _NUMBER.findall(text)]


def find(table: Mapping[str, T], key: str) -> T:
    """A look-up that forgives letter case, a plural, "the" and underscores, and nothing else."""

    def plain(name: str) -> str:
        return name.lower().replace("_", " ").strip().removeprefix("the ").removesuffix("s")

    for name, value in table.items():
        if plain(name) == plain(key):
            return value
    raise ValueError(f"Nothing is known about {key!r}.")
