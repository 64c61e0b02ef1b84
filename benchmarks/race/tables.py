"""The results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean

from benchmarks.race.racers import OLD, OURS, TOOL_LOOP
from benchmarks.race.track import Lap
from benchmarks.race.workloads import WORKLOADS

Results = dict[str, list[Lap]]
"""Each racer's laps, in the order of the workloads."""


def report(results: Results) -> str:
    seconds = {racer: [lap.seconds for lap in laps] for racer, laps in results.items()}
    tokens = {racer: [lap.tokens for lap in laps] for racer, laps in results.items()}
    estimates = [workload.llm_compiler for workload in WORKLOADS]
    worst = min(loop / ours for loop, ours in zip(seconds[TOOL_LOOP], seconds[OURS], strict=True))
    targets = [
        ("Faster than `create_agent`", ratio(seconds[TOOL_LOOP], seconds[OURS]), 1.9),
        ("The same, on our worst workload", worst, 1 / 1.05),
        ("Faster than `langchain-experimental`", ratio(seconds[OLD], seconds[OURS]), 5.5),
        ("Fewer tokens than `create_agent`", ratio(tokens[TOOL_LOOP], tokens[OURS]), 1.3),
        ("Faster than LLMCompiler's estimate", ratio(estimates, seconds[OURS]), 1.15),
    ]
    verdicts = [
        [name, f"{value:.2f}", f"{least:.2f}: {'met' if value >= least else 'MISSED'}"]
        for name, value, least in targets
    ]
    calls = {racer: [lap.model_calls for lap in laps] for racer, laps in results.items()}
    return "\n\n".join(
        [
            by_workload("Seconds", {**seconds, "LLMCompiler (estimate)": estimates}, ".2f"),
            by_workload("Tokens", tokens, ","),
            by_workload("Model calls", calls, ""),
            table(["Geometric mean", "Times", "Target"], verdicts),
        ]
    )


def ratio(theirs: Iterable[float], ours: Iterable[float]) -> float:
    return geometric_mean(theirs) / geometric_mean(ours)


def by_workload(title: str, figures: Mapping[str, Sequence[float]], form: str) -> str:
    rows = [
        [racer, *(format(value, form) for value in values), f"{ratio(values, figures[OURS]):.2f}"]
        for racer, values in figures.items()
    ]
    return table([title, *(workload.name for workload in WORKLOADS), "Mean, to ours"], rows)


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
