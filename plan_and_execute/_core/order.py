"""Which steps wait for which."""

from collections.abc import Collection, Iterable

from plan_and_execute._core.references import needs
from plan_and_execute._core.step import Step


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
        is_read = step.tool is not None and step.tool in self._read_only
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
