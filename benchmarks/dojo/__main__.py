"""AgentDojo's user tasks, with its own checks and no injections.

python -m benchmarks.dojo --model openai:gpt-5.4-mini --record replies.json
python -m benchmarks.dojo --replay replies.json
python -m benchmarks.dojo --replay replies.json --requests unanswered.json
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.dojo import costs
from benchmarks.dojo.harness import AGENTS, SUITES, Attempt, attempt
from benchmarks.dojo.replies import Json, Tape
from benchmarks.markdown import table
from plan_and_execute._models.resolve import resolve_model
from plan_and_execute._plan.errors import ConfigurationError

ENDINGS = ["Right", "Wrong with no error", "Paused", "Ended in an error"]


def chosen(suites: list[str], every: int) -> Iterator[tuple[str, Any, Any, Any]]:
    """The name, suite, data and task of each task whose number is a multiple of `every`."""
    for suite in map(SUITES.get, suites):
        env = suite.load_and_inject_default_environment({})
        for number in range(0, len(suite.user_tasks), every):
            yield f"{suite.name}/{number}", suite, env, suite.user_tasks[f"user_task_{number}"]


def ending(run: Attempt) -> str:
    """Nobody answers a pause. A run that gave no answer is not right, whatever the checks say."""
    if run.status == "completed":
        return "Right" if run.passes_task else "Wrong with no error"
    return "Paused" if run.status == "paused" else "Ended in an error"


def measure(
    agent: str, tasks: list[Any], replies: dict[str, Json], llm: Any, max_calls: int
) -> tuple[list[str], dict[str, Json]]:
    """An agent's row of the table, which holds only if no request lacks a reply, and those."""
    endings, requests, missing = Counter[str](), {}, {}
    for name, *task in tasks:
        tape = Tape(f"{agent}/{name}", replies, llm, max_calls)
        run = attempt(agent, tape, *task)
        endings[ending(run)] += 1
        requests |= tape.requests
        missing |= tape.missing
        if not tape.missing:
            print(f"{ending(run)}: {agent}/{name} -> {run.said!r:.300}", flush=True)
        elif llm is not None:
            print(f"No reply: {agent}/{name} -> {run.said!r:.300}", flush=True)
        elif tape.unused:
            print(f"Stale: {agent}/{name} has replies to requests that it no longer makes.")
        else:
            print(f"No reply: {agent}/{name}")
    spent = costs.costs([*requests.values()], [replies[key] for key in requests if key in replies])
    return [agent, *(str(endings[each]) for each in ENDINGS), *spent], missing


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--model", help="a hosted model, as for llm=; by default, from the environment")
    add("--record", type=Path, metavar="FILE", help="add the replies that this file lacks to it")
    add("--replay", type=Path, metavar="FILE", help="use this file's replies, and no model")
    add("--requests", type=Path, metavar="FILE", help="write out the requests that have no reply")
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    add("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    add("--every", type=int, default=2, metavar="N", help="tasks 0, N, 2N... of each suite")
    add("--max-calls", type=int, default=30, help="model calls for one task")
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = command_line()
    args = parser.parse_args(argv)
    if min(args.every, args.max_calls) < 1:
        parser.error("--every and --max-calls must be 1 or more")
    if args.replay and (args.model or args.record):
        parser.error("--replay calls no model, so it takes neither --model nor --record")
    kept = args.replay or (args.record if args.record and args.record.exists() else None)
    try:
        replies = json.loads(kept.read_bytes()) if kept else {}
        llm = None if args.replay else resolve_model(args.model)
    except (ConfigurationError, OSError, json.JSONDecodeError) as error:
        parser.error(str(error))
    tasks, rows, missing = list(chosen(args.suites, args.every)), [], {}
    try:
        for agent in args.agents:
            row, unanswered = measure(agent, tasks, replies, llm, args.max_calls)
            rows.append(row)
            missing |= unanswered
    finally:
        if args.record:
            _save(args.record, replies)
    if args.requests:
        _save(args.requests, missing)
    if missing:
        raise SystemExit(f"There are no figures, since {len(missing)} requests have no reply.")
    print("\n" + table([f"Of {len(tasks)} tasks", *ENDINGS, *costs.COLUMNS], rows))
    print("\n" + costs.RULE)


def _save(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
