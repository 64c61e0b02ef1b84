"""Where in a code step a request is made. A replay passes the same places."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

from plan_and_execute._code.session import Request
from plan_and_execute._engine.call_ids import CallId


@dataclass(frozen=True, slots=True)
class Place:
    key: str
    foresight_key: CallId = CallId()
    """Where a look ahead keeps the result, if this is an `ask` or a reading of the clock."""


@dataclass
class Places:
    """Names the requests of one top-level statement.

    Effects are counted. A read is known by its arguments and by the effects before it, so it has
    the same name whether it is made ahead or in its turn, and is made again after an effect.
    """

    statement: int
    edition: int
    """Stored runs of edition 2 gave some different arguments one name."""
    effects: int = 0
    reads: Counter[str] = field(default_factory=Counter)
    readings: Counter[str] = field(default_factory=Counter)
    """Each `ask` and reading of the clock, counted with no regard to effects."""

    def next(self, request: Request, *, is_effect: bool) -> Place:
        if is_effect:
            self.effects, self.reads = self.effects + 1, Counter()
            return Place(f"{self.statement}.{self.effects} ")
        written = (_written if self.edition > 2 else _loosely)([request.name, request.given])
        asked = hashlib.sha256(written.encode()).hexdigest()[:16]
        self.reads[asked] += 1
        key = f"{self.statement}.{self.effects}.{asked}.{self.reads[asked]} "
        if request.kind == "tool":
            return Place(key)
        self.readings[asked] += 1
        return Place(key, CallId(name=f"foreseen {self.statement}.{asked}.{self.readings[asked]}"))


def statement_of(place: str) -> int:
    return int(place.partition(".")[0])


def request_at(place: str) -> str:
    """The digest of what was asked for there. An effect's place has none."""
    return "".join(place.split(".")[2:3])


def result_key(place: str) -> CallId:
    """The key under which the transcript has what came of a request."""
    return CallId.direct(place)


def _written(data: object) -> str:
    """Tagged data as text that any process would write alike, and no other data would give."""
    if isinstance(data, dict | list | tuple):
        parts = data.items() if isinstance(data, dict) else data
        return f"{type(data).__name__}({','.join(map(_written, parts))})"
    return hex(data) if type(data) is int else type(data).__name__ + ascii(str(data))


def _loosely(data: object) -> str:
    if isinstance(data, dict):
        data = list(data.items())
    if isinstance(data, list | tuple):
        return f"[{','.join(map(_loosely, data))}]"
    return hex(data) if type(data) is int else ascii(data if isinstance(data, str) else str(data))
