"""Which tools a model is shown whole, when there are too many to show them all."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from plan_and_execute._plan.tools import ToolSpec, signature
from plan_and_execute._plan.values.ranking import best_matches

_MOST_CHARS = 40_000
_MATCHES, _MATCHES_CHARS = 30, 15_000
_MATCHES_FOR_WORDS = 5


def are_too_many(tools: Iterable[ToolSpec]) -> bool:
    return any(size > _MOST_CHARS for size in accumulate(map(_size, tools)))


def matching(task: str, tools: Sequence[ToolSpec], most: int = _MATCHES) -> list[str]:
    """The names of the tools that best match a task. A word in a name counts double."""
    texts = (f"{t.name} {t.name} {t.description} {' '.join(t.parameters)}" for t in tools)
    best = [tools[position] for position in best_matches(task, texts)[:most]]
    before = accumulate(map(_size, best), initial=0)
    return [tool.name for tool, size in zip(best, before, strict=False) if size < _MATCHES_CHARS]


def looked_up(asked: Iterable[str], tools: Sequence[ToolSpec]) -> list[str]:
    """The tools that a model has asked to see. What is no tool's name is searched for."""
    names = {tool.name for tool in tools}
    found = ([a] if a in names else matching(a, tools, _MATCHES_FOR_WORDS) for a in asked)
    return [name for each in found for name in each]


def _size(tool: ToolSpec) -> int:
    return len(signature(tool)) + len(tool.description)
