"""The calls with effects that a run has made, so that a replan does not make them again."""

from collections import Counter
from collections.abc import Iterable
from typing import Any


class Effects:
    """Calls are known by their fingerprints. Within one plan, twice means twice."""

    def __init__(self) -> None:
        self.made: dict[str, Any] = {}
        self.earlier: dict[str, Any] = {}
        """The results of the calls that earlier plans made."""
        self._still_due: Counter[str] = Counter()

    def new_round(self, unrun: Iterable[str]) -> None:
        """`unrun` are the old plan's remaining calls. A repeat that it meant to make stays due."""
        due = Counter(unrun)
        for call in due.keys() & self.earlier.keys():
            due[call] = min(due[call], self._still_due[call])
        self._still_due, self.earlier = due, dict(self.made)

    def reuse(self, call: str) -> bool:
        """Whether the earlier result stands in for this call. Ask once for each."""
        if self._still_due[call] > 0:
            self._still_due[call] -= 1
            return False
        return call in self.earlier
