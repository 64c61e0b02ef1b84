"""Finding personal data where something sticks to a value.

In JSON and in `repr`s it is the `n` of a `\\n`. In a pivot's column, it is the `_` of `_total`.
"""

import copy
import re
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain.agents.middleware import PIIMiddleware

from plan_and_execute._runtime.context import current_context

# JSON inside JSON has more than one backslash.
_ESCAPE = re.compile(r"""(?<!\\)\\++([bfnrt"'/]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})""")
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_SIDES = "start", "end"
_AFTER_DOMAIN = re.compile(r"(@[A-Za-z0-9.-]+)_")


def reading_escapes(layer: Any) -> Any:
    """A copy of a `PIIMiddleware` that reads each escape as its character. Any other as it is."""
    if isinstance(layer, PIIMiddleware):
        layer = copy.copy(layer)
        layer.detector = partial(_matches, partial(_also_in_names, layer.detector))
    return layer


def _also_in_names(detect: Callable[[str], list[Any]], text: str) -> list[Any]:
    """In a run with tables, any `_` may part two values, though an address may have its own."""
    context = current_context() if "_" in text else None
    if context is None or not context.settings.has_tables:
        return detect(text)
    readings = dict.fromkeys([text, _AFTER_DOMAIN.sub(r"\1;", text), text.replace("_", ";")])
    found = [match for each in readings for match in detect(each)]
    merged: list[Any] = []
    for match in sorted(found, key=lambda match: (match["start"], -match["end"])):
        if not merged or match["start"] >= merged[-1]["end"]:
            merged.append(match)
        elif match["end"] > merged[-1]["end"]:
            merged[-1] = merged[-1] | {"end": match["end"]}
    return merged


def _matches(detect: Callable[[str], list[Any]], text: str) -> list[Any]:
    """A backslash may be just that, as in a path, so what is found as written counts too."""
    places, extra = list[int](), [0]

    def character(escape: re.Match[str]) -> str:
        places.append(escape.start() - extra[-1])
        extra.append(extra[-1] + len(escape[0]) - 1)
        return (
            chr(int(code, 16)) if (code := escape[1][1:]) else _CONTROLS.get(escape[1], escape[1])
        )

    if (plain := _ESCAPE.sub(character, text)) == text:
        return detect(text)
    found = [
        match | {side: match[side] + extra[bisect_left(places, match[side])] for side in _SIDES}
        for match in detect(plain)
    ]
    taken = {at for match in found for at in range(match["start"], match["end"])}
    return found + [m for m in detect(text) if taken.isdisjoint(range(m["start"], m["end"]))]
