"""How many small tasks a real model gets right, with us and with our peers.

python -m benchmarks.real_model --model local
python -m benchmarks.real_model --model openai:gpt-5.4-mini --agents programs json create_agent old
"""

import argparse
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.tools import tool

from benchmarks.agents import AGENTS, COSTS, Job, Meter, Solver
from benchmarks.markdown import table
from benchmarks.tasks import held_out, lookups, more_tuning, tuning
from benchmarks.tasks.scoring import Effect, ToolSet, is_right, plain
from plan_and_execute._models.resolve import resolve_model
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute.tools import calculator

SPLITS = {
    "held-out": held_out.TOOL_SETS,
    "tuning": tuning.TOOL_SETS + more_tuning.TOOL_SETS + lookups.TOOL_SETS,
}
RIGHT, ERROR, SILENT = "Right", "Ended in an error", "Wrong with no error"
WRONG_EFFECT = "Made a wrong effect"


def noting(effect: Callable[..., Any], made: Counter[Effect]) -> Callable[..., Any]:
    @functools.wraps(effect)
    def noted(**args: Any) -> Any:
        result = effect(**args)
        in_order = inspect.signature(effect).bind(**args).args
        made[tuple(map(plain, (effect.__name__, *in_order)))] += 1
        return result

    return noted


def verdicts(solve: Solver, llm: Any, tool_set: ToolSet, task: str, meter: Meter) -> list[str]:
    """Run one task, and print its answer. An effect that is made twice is a wrong one."""
    expected, made = tool_set.tasks[task], Counter[Effect]()
    reads = [*map(tool, tool_set.reads), calculator]
    effects = [tool(noting(each, made)) for each in tool_set.effects]
    answer = meter.attempt(solve, llm, Job(task, [*reads, *effects], [t.name for t in reads]))
    wanted = Counter(tuple(map(plain, e)) for e in (expected if isinstance(expected, list) else ()))
    if isinstance(answer, Exception):
        found = [ERROR]
    else:
        is_done = made == wanted and is_right(task, expected, answer, tool_set.kinds)
        found = [RIGHT if is_done else SILENT]
    found += [WRONG_EFFECT] * bool(made - wanted)
    print(f"{', '.join(found)}: {task} -> {answer!r} {[*made.elements()] or ''}", flush=True)
    return found


def measure(
    solve: Solver, llm: Any, tool_sets: Sequence[ToolSet], per_set: int | None, max_calls: int
) -> list[str]:
    """An agent's row of the table."""
    meter, counts = Meter(max_calls), Counter[str]()
    for tool_set in tool_sets:
        for task in list(tool_set.tasks)[:per_set]:
            counts.update(verdicts(solve, llm, tool_set, task, meter))
    misses = [str(counts[verdict]) for verdict in (ERROR, SILENT, WRONG_EFFECT)]
    return [f"{counts[RIGHT]} of {meter.tasks}", *misses, *meter.means()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", help="as for llm=; by default, from the environment")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=["programs", "create_agent"])
    parser.add_argument("--split", choices=SPLITS, default="held-out")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="only these tool sets")
    parser.add_argument("--per-set", type=int, metavar="N", help="the first N tasks of each set")
    parser.add_argument("--max-calls", type=int, default=8, help="model calls for one task")
    args = parser.parse_args()
    names = [tool_set.name for tool_set in SPLITS[args.split]]
    if set(args.sets or ()) - set(names):
        parser.error(f"the {args.split} tool sets are {', '.join(names)}")
    if args.max_calls < 1 or (args.per_set is not None and args.per_set < 1):
        parser.error("--per-set and --max-calls must be 1 or more")
    try:
        llm = resolve_model(args.model)
    except ConfigurationError as error:
        parser.error(str(error))
    chosen = [each for each in SPLITS[args.split] if each.name in (args.sets or names)]
    rows = []
    for agent in args.agents:
        print(f"\n{agent}")
        rows.append([agent, *measure(AGENTS[agent], llm, chosen, args.per_set, args.max_calls)])
    print("\n" + table(["Agent", RIGHT, ERROR, SILENT, WRONG_EFFECT, *COSTS], rows))


if __name__ == "__main__":
    main()
