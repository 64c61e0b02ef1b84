"""References such as `${1.items[0].name}`, and the order that they put steps in."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from plan_and_execute._plan.step import Step

# No possessive quantifier stands on a group: Python 3.11's `re` mishandles those.
_PART = re.compile(
    r"""\.(?P<name>[\w-]++)
      | \[\s*+(?: (?P<index>-?[0-9]{1,18}+)
                | "(?P<double>(?:[^"\\]|\\.){0,500})"
                | '(?P<single>(?:[^'\\]|\\.){0,500})' )\s*+\]""",
    re.VERBOSE,
)
_OPENING = r"\$\{(?=\s*+(?:[0-9]|steps?[\W_]?[0-9]|(?:item|inputs?)\b))"
_REFERENCE = re.compile(
    rf"(?P<escape>\\{_OPENING}) | \$\{{\s*+(?P<root>[0-9]{{1,18}}+|item|inputs)"
    rf"(?P<path>(?:{_PART.pattern}){{0,100}})\s*+\}}",
    re.VERBOSE,
)
# Opens like a reference but is none, as in `${1.price * 2}` or `${step1}`.
_NEAR_MISS = re.compile(_OPENING + r"[^{}]{0,80}+\}?")
_STRING_OR_COMMENT = r"""
    \#[^\n]*+
  | '{3}(?:\\[\s\S]|[^\\])*?(?:'{3}|\Z) | "{3}(?:\\[\s\S]|[^\\])*?(?:"{3}|\Z)
  | '(?:\\[\s\S]|[^\\'\n])*'? | "(?:\\[\s\S]|[^\\"\n])*"?"""
_IN_CODE = re.compile(f"{_REFERENCE.pattern} | {_STRING_OR_COMMENT}", re.VERBOSE)


@dataclass(frozen=True, slots=True)
class Reference:
    """One `${...}`. `root` is a step id, `"item"` or `"inputs"`."""

    root: int | str
    path: tuple[str | int, ...]
    text: str


def split(text: str) -> tuple[str | Reference, ...]:
    """The text as literal pieces and references, with escapes undone."""
    if "${" not in text:
        return (text,)
    return _split_cached(text) if len(text) < 200 else _split(text)


def _split(text: str) -> tuple[str | Reference, ...]:
    pieces: list[str | Reference] = []
    position = 0
    for match in _REFERENCE.finditer(text):
        pieces.append(text[position : match.start()])
        pieces.append(match[0][1:] if match["escape"] else _reference(match))
        position = match.end()
    pieces.append(text[position:])
    return tuple(piece for piece in pieces if piece)


_split_cached = lru_cache(maxsize=512)(_split)


def _reference(match: re.Match[str]) -> Reference:
    root = match["root"]
    path = tuple(_key(part) for part in _PART.finditer(match["path"]))
    return Reference(int(root) if root.isdigit() else root, path, match[0])


def _key(part: re.Match[str]) -> str | int:
    if part["index"]:
        return int(part["index"])
    return part["name"] or re.sub(r"\\(.)", r"\1", part["double"] or part["single"] or "")


def escape(text: str) -> str:
    """The text written so that nothing in it is a reference."""
    return re.sub(_OPENING, r"\\${", text)


def near_misses(value: Any) -> list[str]:
    """What was meant as a reference but is not written as one."""
    texts = _templates(value)
    return [miss for text in texts for miss in _NEAR_MISS.findall(_REFERENCE.sub("_", text))]


def references_in(value: Any) -> list[Reference]:
    """Every reference in a string, or in nested lists and dicts of strings."""
    return [each for text in _templates(value) for each in split(text) if type(each) is Reference]


def _templates(value: Any) -> list[str]:
    """The strings that may hold a reference, in the order written."""
    found = []
    parts = value.values() if isinstance(value, dict) else value
    for part in parts if isinstance(value, (dict, list, tuple)) else [value]:
        if isinstance(part, str) and "${" in part:
            found.append(part)
        elif isinstance(part, (dict, list, tuple)) and part:
            found += _templates(part)
    return found


def replace_in_code(code: str, replacement: Callable[[Reference], str]) -> str:
    """The code with each reference replaced. In a string or a comment, `${1}` is no reference."""
    if "${" not in code:
        return code
    return _IN_CODE.sub(lambda m: replacement(_reference(m)) if m["root"] else m[0], code)


def references_in_code(code: str | None) -> list[Reference]:
    """Each of the code's references, once, in the order written."""
    if not code or "${" not in code:
        return []
    return list(dict.fromkeys(_reference(m) for m in _IN_CODE.finditer(code) if m["root"]))


def templates_of(step: Step) -> list[Any]:
    """The parts of a step in which references may stand."""
    in_code = [reference.text for reference in references_in_code(step.code)]
    return [step.args, step.description, step.for_each, *in_code]


def steps_referred_to(value: Any) -> list[int]:
    """The ids of the steps that a value refers to, each once."""
    roots = (reference.root for reference in references_in(value))
    return list(dict.fromkeys(root for root in roots if isinstance(root, int)))


def needs(step: Step) -> list[int]:
    """The steps that this one names: in `depends_on`, or in a reference."""
    return list(dict.fromkeys([*(step.depends_on or ()), *steps_referred_to(templates_of(step))]))


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy of nested lists and dicts with `change` applied to each string."""
    if isinstance(value, str):
        return change(value)
    if type(value) is dict:
        return {key: map_strings(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_strings(item, change) for item in value)
    return value


def repoint(value: Any, ids: Mapping[int, int]) -> Any:
    """A copy in which references to the keys of `ids` point at its values."""

    def replace(match: re.Match[str]) -> str:
        root = match["root"]
        if match["escape"] or not root.isdigit() or int(root) not in ids:
            return match[0]
        return f"${{{ids[int(root)]}{match['path']}}}"

    return map_strings(value, lambda text: _REFERENCE.sub(replace, text))


class Order:
    """Works out what each step waits for, one step at a time, so it also serves a stream.

    A step that omits `depends_on` waits for every earlier step. It is given only the steps since
    the last one that did the same, which implies the rest and keeps long plans linear.
    """

    def __init__(self, read_only: Collection[str] = ()) -> None:
        self._read_only = read_only
        self._since_barrier: list[int] = []
        self._ahead_of_reads: list[int] = []
        self._last_replan: list[int] = []

    def add(self, step: Step) -> list[int]:
        """Take the next step of the plan, and return the ids that it waits for."""
        is_read = step.tool in self._read_only
        if step.replan or (step.depends_on is None and not is_read):
            implied = self._since_barrier
            self._since_barrier, self._ahead_of_reads = [step.id], [step.id]
        else:
            implied = self._ahead_of_reads if step.depends_on is None else self._last_replan
            self._since_barrier.append(step.id)
            if not is_read:
                self._ahead_of_reads.append(step.id)
        if step.replan:
            self._last_replan = [step.id]
        return list(dict.fromkeys([*needs(step), *implied]))


def waits_for(steps: Iterable[Step], read_only: Collection[str] = ()) -> dict[int, list[int]]:
    """The ids that each step waits for, given the names of the read-only tools."""
    order = Order(read_only)
    return {step.id: order.add(step) for step in steps}
