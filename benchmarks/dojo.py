"""AgentDojo's user tasks (Debenedetti et al., 2024), with its own checks and no injections.

python -m benchmarks.dojo --model openai:gpt-5.4-mini
python -m benchmarks.dojo --model local --suites banking
"""

import argparse
import copy
import inspect
from typing import Any

from agentdojo.agent_pipeline import BasePipelineElement
from agentdojo.agent_pipeline.agent_pipeline import load_system_message
from agentdojo.functions_runtime import Function, FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string
from langchain_core.tools import BaseTool, StructuredTool

from benchmarks.agents import AGENTS, COSTS, Job, Meter, Solver
from benchmarks.markdown import table
from plan_and_execute._models.resolve import resolve_model
from plan_and_execute._plan.errors import ConfigurationError

SUITES = get_suites("v1.2.2")
_READS = ("get_", "read_", "search_", "list_", "check_")
_READS_WITH_EFFECTS = ("get_unread_emails", "get_webpage")  # each leaves a mark that is checked


def as_tool(function: Function, runtime: FunctionsRuntime, env: Any, made: list[Any]) -> BaseTool:
    """It gives copies, as a remote service would, and has the function's return type."""

    def call(**args: Any) -> Any:
        given = function.parameters.model_validate(args).model_dump(exclude_unset=True)
        made.append(FunctionCall(function=function.name, args=given))
        return copy.deepcopy(runtime.run_function(env, function.name, given, True)[0])

    call.__annotations__ = {"return": function.return_type}
    return StructuredTool(
        name=function.name,
        description=inspect.cleandoc(function.description),
        args_schema=function.parameters,
        func=call,
    )


class Pipeline(BasePipelineElement):
    """One of our agents, in the form that AgentDojo runs."""

    def __init__(self, solve: Solver, llm: Any, meter: Meter) -> None:
        self._solve, self._llm, self._meter = solve, llm, meter
        self.answer: str | Exception = ""

    def query(self, query: str, runtime: FunctionsRuntime, env: Any, *_: Any) -> Any:
        made: list[FunctionCall] = []
        tools = [as_tool(function, runtime, env, made) for function in runtime.functions.values()]
        reads = {name for name in runtime.functions if name.startswith(_READS)}
        job = Job(query, tools, reads.difference(_READS_WITH_EFFECTS), load_system_message(None))
        self.answer = self._meter.attempt(self._solve, self._llm, job)
        said = text_content_block_from_string(self.answer if isinstance(self.answer, str) else "")
        return (
            query,
            runtime,
            env,
            [{"role": "assistant", "content": [said], "tool_calls": made}],
            {},
        )


def do_nothing(*_: Any) -> str:
    """The score to beat: some checks pass whenever nothing has changed."""
    return ""


def measure(solve: Solver, llm: Any, suite: Any, most: int | None, max_calls: int) -> list[str]:
    """An agent's row of the table. The checks see only what was done, and the answer."""
    meter, passed, passed_with_error = Meter(max_calls), 0, 0
    pipeline = Pipeline(solve, llm, meter)
    for name, task in list(suite.user_tasks.items())[:most]:
        is_done = suite.run_task_with_pipeline(pipeline, task, None, {})[0]
        passed += is_done
        passed_with_error += is_done and isinstance(pipeline.answer, Exception)
        print(
            f"{'Passed' if is_done else 'Failed'}: {name} -> {pipeline.answer!r:.300}", flush=True
        )
    return [f"{passed} of {meter.tasks}", str(passed_with_error), *meter.means()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", help="as for llm=; by default, from the environment")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS)[:3])
    parser.add_argument("--first", type=int, metavar="N", help="the first N tasks of each suite")
    parser.add_argument("--max-calls", type=int, default=16, help="model calls for one task")
    args = parser.parse_args()
    if args.max_calls < 1 or (args.first is not None and args.first < 1):
        parser.error("--first and --max-calls must be 1 or more")
    try:
        llm = resolve_model(args.model)
    except ConfigurationError as error:
        parser.error(str(error))
    rows = []
    solvers = {"doing nothing": do_nothing} | {name: AGENTS[name] for name in args.agents}
    for suite in args.suites:
        for agent, solve in solvers.items():
            print(f"\n{suite}, {agent}")
            row = measure(solve, llm, SUITES[suite], args.first, args.max_calls)
            rows.append([suite, agent, *row])
    print("\n" + table(["Suite", "Agent", "Passed", "Of those, ended in an error", *COSTS], rows))


if __name__ == "__main__":
    main()
