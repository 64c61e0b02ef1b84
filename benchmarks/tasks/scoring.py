"""What a task is, and when it has been done right."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")
_LIST_ITEM = re.compile(r"^ *(?:[-*]|\d+\.) .*", re.MULTILINE)

Effect = tuple[Any, ...]
"""A tool's name, and then its arguments."""
Expected = float | str | set[str] | list[Effect]
"""A number, a name, several names, or the effects to be made, in any order."""


@dataclass(frozen=True)
class ToolSet:
    name: str
    reads: Sequence[Callable[..., Any]]
    """The calculator is added to these."""
    tasks: Mapping[str, Expected]
    effects: Sequence[Callable[..., Any]] = ()
    kinds: Sequence[Collection[str]] = ()
    """The names in its data, by kind, such as all the towns."""


def is_right(
    task: str, expected: Expected, answer: str, kinds: Sequence[Collection[str]] = ()
) -> bool:
    """Whether it ends on the expected number, or has the expected names and no more of their kind.

    What it repeats from the task is passed over, but a single name must come first. Numbers in a
    list are details, and count only if there are no others. Rounding to two decimals is allowed.
    A task with effects is judged by those alone.
    """
    if isinstance(expected, list):
        return True
    if isinstance(expected, str | set):
        wanted = {expected} if isinstance(expected, str) else expected
        names = next((kind for kind in kinds if wanted <= set(kind)), wanted)
        said = _names(answer, names)
        is_exact = wanted <= set(said) <= {*wanted, *_names(task, names)}
        return is_exact and (isinstance(expected, set) or said[0] == expected)
    given = set(_numbers(task)) - {expected}
    stated = _numbers(_LIST_ITEM.sub("", answer), but=given) or _numbers(answer, but=given)
    return bool(stated) and math.isclose(stated[-1], expected, abs_tol=0.00501)


def _numbers(text: str, but: Collection[float] = ()) -> list[float]:
    found = (float(number.replace(",", "")) for number in _NUMBER.findall(text))
    return [number for number in found if number not in but]


def _names(text: str, names: Collection[str]) -> list[str]:
    """Those that the text has, in its order."""
    found = {name: re.search(rf"\b{re.escape(name)}s?\b", text, re.IGNORECASE) for name in names}
    return [name for _, name in sorted((at.start(), name) for name, at in found.items() if at)]


def plain(name: object) -> str:
    """Letter case, a plural, "the" and underscores are forgiven, and nothing else."""
    text = f"{name:g}" if isinstance(name, float) else str(name)
    return text.lower().replace("_", " ").strip().removeprefix("the ").removesuffix("s")


def find(table: Mapping[Any, T], key: object) -> T:
    for name, value in table.items():
        if plain(name) == plain(key):
            return value
    raise ValueError(f"Nothing is known about {key!r}.")


def records(fields: str, *rows: tuple[Any, ...]) -> dict[Any, Any]:
    """Dicts with these fields, by the value of the first."""
    return {row[0]: dict(zip(fields.split(), row, strict=True)) for row in rows}
