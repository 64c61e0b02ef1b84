"""How many small tasks a real model gets right, with us and with our peers.

python -m benchmarks.real_model --model local
python -m benchmarks.real_model --model openai:gpt-5.4-mini --agents ours create_agent old
"""

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, tool

from benchmarks.tasks import held_out, tuning
from benchmarks.tasks.scoring import ToolSet, is_right
from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute._agent.llm.resolve import resolve_model
from plan_and_execute._core.errors import ConfigurationError
from plan_and_execute.tools import calculator

SPLITS = {"held-out": held_out.TOOL_SETS, "tuning": tuning.TOOL_SETS}


class Meter(BaseCallbackHandler):
    """Counts a task's model calls and tokens, and ends the task when its calls are spent."""

    raise_error = True

    def __init__(self, max_calls: int) -> None:
        self.max_calls, self.calls, self.tokens = max_calls, 0, 0

    def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        if self.calls == self.max_calls:
            raise RuntimeError(f"No answer within {self.max_calls} model calls.")
        self.calls += 1

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        message = getattr(response.generations[0][0], "message", None)
        self.tokens += (getattr(message, "usage_metadata", None) or {}).get("total_tokens", 0)


def ours(llm: Any, tools: Sequence[BaseTool], task: str, config: RunnableConfig) -> str:
    result = create_plan_and_execute_agent(tools, llm=llm).run(task, config=config)
    if result.status != "completed":
        raise RuntimeError(result["error"])
    return str(result["final_answer"])


def tool_loop(llm: Any, tools: Sequence[BaseTool], task: str, config: RunnableConfig) -> str:
    state = create_agent(llm, tools).invoke({"messages": [("user", task)]}, config)
    return str(state["messages"][-1].text)


def old_package(llm: Any, tools: Sequence[BaseTool], task: str, config: RunnableConfig) -> str:
    with warnings.catch_warnings(action="ignore"):
        from langchain_experimental import plan_and_execute as old

        executor = old.load_agent_executor(llm, list(tools), include_task_in_prompt=True)
        chain = old.PlanAndExecute(planner=old.load_chat_planner(llm), executor=executor)
        return str(chain.invoke({"input": task}, config)["output"])


Solver = Callable[[Any, Sequence[BaseTool], str, RunnableConfig], str]
AGENTS: dict[str, Solver] = {"ours": ours, "create_agent": tool_loop, "old": old_package}


@dataclass
class Score:
    tasks: int = 0
    right: int = 0
    calls: int = 0
    tokens: int = 0
    seconds: float = 0

    def row(self, agent: str) -> str:
        means = (self.calls / self.tasks, self.tokens / self.tasks, self.seconds / self.tasks)
        return "| {} | {} of {} | {:.1f} | {:.0f} | {:.1f} |".format(
            agent, self.right, self.tasks, *means
        )


def measure(
    solve: Solver, llm: Any, tool_sets: Sequence[ToolSet], per_set: int | None, max_calls: int
) -> Score:
    """Run each task once, printing its answer. A run that fails is wrong."""
    score = Score()
    for tool_set in tool_sets:
        tools = [*map(tool, tool_set.tools), calculator]
        for task, expected in list(tool_set.tasks.items())[:per_set]:
            meter, started = Meter(max_calls), time.perf_counter()
            try:
                answer = solve(llm, tools, task, {"callbacks": [meter]})
                right = is_right(task, expected, answer)
            except Exception as error:
                answer, right = f"{type(error).__name__}: {error}", False
            score.tasks += 1
            score.right += right
            score.calls += meter.calls
            score.tokens += meter.tokens
            score.seconds += time.perf_counter() - started
            verdict = "right" if right else f"WRONG (not {expected})"
            print(f"{verdict}: {task} -> {answer[:300]!r}", flush=True)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", help="as for llm=; by default, from the environment")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--split", choices=SPLITS, default="held-out")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="only these tool sets")
    parser.add_argument("--per-set", type=int, metavar="N", help="the first N tasks of each set")
    parser.add_argument("--max-calls", type=int, default=16, help="model calls for one task")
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
        rows.append(measure(AGENTS[agent], llm, chosen, args.per_set, args.max_calls).row(agent))
    print("\n| Agent | Right | Model calls a task | Tokens | Seconds |\n" + "| --- " * 5 + "|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
