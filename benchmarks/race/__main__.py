"""Race us against `create_agent` and other agents, on a simulated model.

python -m benchmarks.race [--rounds 3] [--repeats-only] [--chart docs/images/benchmark.svg]
"""

import argparse
import importlib.util
import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.race.chart import draw
from benchmarks.race.entries import PACKAGES, RACERS
from benchmarks.race.model import UnfairRaceError
from benchmarks.race.repeating import race_repeats, report_repeats
from benchmarks.race.tables import Results, report
from benchmarks.race.track import Lane
from benchmarks.race.workloads import WORKLOADS

# Racers mostly sleep, so several share the clock without meeting.
LANES_AT_ONCE = 8
NO_WAITING = 1e-6


def race(scale: float) -> Results:
    lanes = {
        name: [Lane(racer, workload, scale) for workload in WORKLOADS]
        for name, racer in RACERS.items()
    }
    with ThreadPoolExecutor(LANES_AT_ONCE) as pool:
        running = {name: pool.map(Lane.run, each) for name, each in lanes.items()}
        return {name: list(laps) for name, laps in running.items()}


def best_of(rounds: list[Results]) -> Results:
    return {
        name: [min(laps) for laps in zip(*(results[name] for results in rounds), strict=True)]
        for name in rounds[0]
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("benchmarks.race", description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1, help="real seconds to a simulated one")
    parser.add_argument("--rounds", type=int, default=1, help="each racer's best round counts")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="where to save an SVG chart")
    parser.add_argument("--repeats-only", action="store_true", help="only the one that repeats")
    args = parser.parse_args(argv)
    if not 0 < args.scale < math.inf or args.rounds < 1:
        parser.error("--scale and --rounds must be above 0")
    if missing := [name for name in PACKAGES if importlib.util.find_spec(name) is None]:
        parser.error(f'{missing[0]} is missing: pip install ".[dev]"')
    seconds = (45 if args.repeats_only else 160) * args.scale * args.rounds
    print(f"Racing for about {seconds:.0f} s.", file=sys.stderr)

    def best(heat: Callable[[float], Results]) -> Results:
        try:
            heat(NO_WAITING)  # so that nobody pays for a first import
            return best_of([heat(args.scale) for _ in range(args.rounds)])
        except UnfairRaceError as error:
            sys.exit(f"The race is void. {error}")

    if not args.repeats_only:
        print(report(results := best(race)), end="\n\n")
        if args.chart:
            args.chart.write_text(draw(results), encoding="utf-8")
    print(report_repeats(best(race_repeats)))


if __name__ == "__main__":
    main()
