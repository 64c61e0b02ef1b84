"""The workload that repeats: ten requests of the kind of `filter`, each with other values."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from langchain_core.messages import AIMessage

from benchmarks.markdown import table
from benchmarks.race.entries import COMPILER, OURS, OURS_IN_JSON, RACERS, TOOL_LOOP
from benchmarks.race.model import Reply
from benchmarks.race.racers import Ours, Racer
from benchmarks.race.track import Lane, Lap
from benchmarks.race.workloads import FLAGGED, Workload, filtering

ROUTINES = "programs with routines"
VALUES = [(500 - 40 * n, 30 + n * 7 % 20) for n in range(10)]
REQUESTS = [filtering(amount, days) for amount, days in VALUES]
_CALLS = {
    request.task: f"answer(flag_late_invoices({amount},{days}))"
    for request, (amount, days) in zip(REQUESTS, VALUES, strict=True)
}
_FUNCTION = f'''\
def flag_late_invoices(amount, days):
    """Flag the open invoices for more than an amount that are over a number of days late."""
    x=[i.id for i in open_invoices() if i.amount>amount and i.days_late>days]
    if not x:
        return "No open invoice is that large and that late."
    flag_invoices(x)
    return f"{FLAGGED.replace("{count}", "{len(x)}")}"
'''


@dataclass(frozen=True)
class WithRoutines(Ours):
    """Its model writes the function in full for the first request, and must later be shown it."""

    def moves(self, workload: Workload) -> list[Reply]:
        call = _CALLS[workload.task]
        if workload is REQUESTS[0]:
            return [Reply(AIMessage(_FUNCTION + call))]
        return [Reply(AIMessage(call), needs=[_FUNCTION.partition("\n")[2].strip()])]


def race_repeats(scale: float) -> dict[str, list[Lap]]:
    """Each racer's laps. Its requests come one after another, and its routines start empty."""

    def laps(racer: Racer) -> list[Lap]:
        return [Lane(racer, request, scale).run() for request in REQUESTS]

    with TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        racers: dict[str, Racer] = {ROUTINES: WithRoutines(writes_python=True, routines=folder)}
        racers |= {name: RACERS[name] for name in (OURS, OURS_IN_JSON, TOOL_LOOP, COMPILER)}
        return dict(zip(racers, pool.map(laps, racers.values()), strict=True))


def report_repeats(results: dict[str, list[Lap]]) -> str:
    def row(name: str, laps: Sequence[Lap]) -> list[str]:
        first, *later = seconds = [lap.seconds for lap in laps]
        times = (f"{each:.2f}" for each in (first, sum(later) / len(later), sum(seconds)))
        tokens, calls = sum(lap.tokens for lap in laps), sum(lap.model_calls for lap in laps)
        return [name, *times, f"{tokens:,}", str(calls)]

    heading = ["Ten requests", "First (s)", "Each later (s)", "All (s)", "Tokens", "Model calls"]
    return table(heading, [row(name, laps) for name, laps in results.items()])
