"""Tools' names and calls' ids as providers accept them."""

import itertools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from plan_and_execute._runtime.invoking import new_call_id

_MAX_LENGTH = 64
_ACCEPTED = re.compile(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{_MAX_LENGTH - 1}}}")  # Gemini: no digit first


def provider_safe_names(names: Iterable[str]) -> dict[str, str]:
    """Map each tool name to a distinct name that providers accept. A valid name is kept."""
    wired = dict.fromkeys(names, "")
    taken = {name for name in wired if _ACCEPTED.fullmatch(name)}
    for name in wired:
        wired[name] = name if _ACCEPTED.fullmatch(name) else _free_name(_stem(name), taken)
        taken.add(wired[name])
    return wired


def _stem(name: str) -> str:
    unaccented = "".join(
        char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char)
    )
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_-")
    return stem if stem[:1].isalpha() else f"tool_{stem}".rstrip("_")


def _free_name(stem: str, taken: set[str]) -> str:
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    candidates = (stem[: _MAX_LENGTH - len(suffix)] + suffix for suffix in suffixes)
    return next(name for name in candidates if name not in taken)


def with_distinct_call_ids(reply: Any) -> Any:
    """The reply with new ids for its calls, if any is missing or repeated."""
    ids = [call["id"] for call in reply.tool_calls]
    if all(ids) and len(set(ids)) == len(ids):
        return reply
    calls = [{**call, "id": new_call_id()} for call in reply.tool_calls]
    return reply.model_copy(update={"tool_calls": calls})
