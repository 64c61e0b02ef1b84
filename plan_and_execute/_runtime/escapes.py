"""Finding personal data in JSON and in `repr`s, where the `n` of a `\\n` would stick to a value."""

import copy
import re
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain.agents.middleware import PIIMiddleware

# JSON inside JSON has more than one backslash.
_ESCAPE = re.compile(r"""(?<!\\)\\++([bfnrt"'/]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})""")
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_SIDES = "start", "end"


def reading_escapes(layer: Any) -> Any:
    """A copy of a `PIIMiddleware` that reads each escape as its character. Any other as it is."""
    if isinstance(layer, PIIMiddleware):
        layer = copy.copy(layer)
        layer.detector = partial(_matches, layer.detector)
    return layer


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
