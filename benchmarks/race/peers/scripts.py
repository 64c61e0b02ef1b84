"""What the peers' programs have in common."""

from collections.abc import Callable, Mapping, Sequence

from benchmarks.race.model import Reply
from benchmarks.race.racers import say
from benchmarks.race.workloads import Workload

Programs = Mapping[str, Sequence[str]]
"""For each workload's name, the code of each of the model's turns."""


def scripted(workload: Workload, replies: Sequence[str]) -> list[Reply]:
    """Each reply after the first must have been shown the results that it needs."""
    first, *later = replies
    has_read = workload.rounds[0 if workload.reading else -1] if workload.needs_reading else ()
    return [say(first), *(say(reply, having_read=has_read) for reply in later)]


def finishing(workload: Workload, code: str, finish: Callable[[str], str]) -> str:
    """The code, with `answer(a, b)` as a call that gives the workload's words with those values."""
    body, found, values = code.rpartition("answer(")
    if not found:
        return code
    fields = [f"{{{value}}}" for value in values.removesuffix(")").split(", ")]
    return body + finish(f'f"{workload.words.format(*fields)}"')
