"""The results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from operator import truediv
from statistics import geometric_mean

from benchmarks.markdown import table
from benchmarks.race.entries import COMPILER, OLD, OURS, OURS_IN_JSON, PEERS, TOOL_LOOP
from benchmarks.race.track import Lap
from benchmarks.race.workloads import WORKLOADS

Results = dict[str, list[Lap]]
"""Each racer's laps, in the order of the workloads."""


def report(results: Results) -> str:
    seconds = {racer: [lap.seconds for lap in laps] for racer, laps in results.items()}
    tokens = {racer: [lap.tokens for lap in laps] for racer, laps in results.items()}
    calls = {racer: [lap.model_calls for lap in laps] for racer, laps in results.items()}

    def compared(name: str, figures: Mapping[str, Sequence[float]], peer: str) -> list[list[str]]:
        means, worst = [], []
        for ours in (figures[OURS], figures[OURS_IN_JSON]):
            means.append(f"{ratio(figures[peer], ours):.2f}")
            worst.append(f"{min(map(truediv, figures[peer], ours)):.2f}")
        return [[f"{name} than {peer}", *means], ["The same, on our worst workload", *worst]]

    comparisons = [
        *compared("Faster", seconds, TOOL_LOOP),
        *compared("Fewer tokens", tokens, TOOL_LOOP),
        *(row for peer in (*PEERS, COMPILER, OLD) for row in compared("Faster", seconds, peer)),
    ]
    return "\n\n".join(
        [
            by_workload("Seconds", seconds, ".2f"),
            by_workload("Tokens", tokens, ","),
            by_workload("Model calls", calls, ""),
            table(["Times, by geometric mean", OURS, OURS_IN_JSON], comparisons),
        ]
    )


def ratio(theirs: Iterable[float], ours: Iterable[float]) -> float:
    return geometric_mean(theirs) / geometric_mean(ours)


def by_workload(title: str, figures: Mapping[str, Sequence[float]], form: str) -> str:
    rows = [
        [racer, *(format(value, form) for value in values), f"{ratio(values, figures[OURS]):.2f}"]
        for racer, values in figures.items()
    ]
    return table([title, *(workload.name for workload in WORKLOADS), f"Mean, to {OURS}"], rows)
