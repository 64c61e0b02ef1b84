"""Telling when new work may have worked a finished effect out again, from data that it changed.

Code that adds 5 to a total asks for another write the second time, so no fingerprint finds it.
This only decides whether a person is asked.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from plan_and_execute._engine.jobs import ToolResult
from plan_and_execute._engine.records import CallStarted
from plan_and_execute._engine.settings import Reading
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import to_text

_NUMBER = re.compile(r"\s*-?[\d.,]+\s*")


def name_of_read(call: CallStarted) -> str:
    return digest([call.tool, call.args])


def reading_of(call: CallStarted, result: ToolResult, number: int) -> Reading:
    value = result.value if result.missing is None else result.text
    if isinstance(text := value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
        value = value if isinstance(value, list) else text.splitlines()
    entries = value if isinstance(value, list | tuple) else [value]
    subjects = tuple(map(digest, call.args.values()))
    return Reading(name_of_read(call), subjects, tuple(map(digest, entries)), number)


class Change:
    """A read that gave `then` to the old work, and something else to the new."""

    def __init__(self, then: Reading, now: Reading) -> None:
        self._subjects = then.subjects
        self._is_listing = len(then.entries) > 1
        self._has_shrunk = self._is_listing and set(now.entries) < set(then.entries)

    def may_explain(self, shared: set[str], is_adjusted: bool) -> bool:
        """Whether it may be all that sets apart two calls, given the digests of what they share."""
        if self._has_shrunk:  # it shows what is left to do, unless the call rewrites the list
            return not shared.isdisjoint(self._subjects)
        return bool(shared) or (is_adjusted and not self._is_listing)


def is_adjusted(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Whether a call's only argument is a number again, or its old text with more."""
    if len(old) != 1 or len(new) != 1:
        return False
    then, now = map(to_text, [*old.values(), *new.values()])
    return then in now or all(_NUMBER.fullmatch(text) for text in (then, now))
