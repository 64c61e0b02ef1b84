"""LLMCompiler's method (Kim et al., 2024), at its best and with no cost of its own.

A planner streams numbered calls, each of which starts as soon as its line and its inputs are there.
A joiner then answers, or asks for another plan. Our copy has no instructions in its prompts and no
thoughts in its replies, so the real thing could only be slower.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool

from benchmarks.race.model import Reply, compact
from benchmarks.race.workloads import Workload

_REPLAN = "Replan"
_REFERENCE = re.compile(r"\$(\d+)")
_MOST_CALLS = 32


class LLMCompiler:
    def moves(self, workload: Workload) -> list[Reply]:
        plans = [[call.text for call in calls] for calls in workload.rounds]
        if workload.references:
            plans = [[*plans[0], *(line for lines in workload.references for line in lines)]]
        replies = []
        for lines in plans:
            numbered = "".join(f"{n}. {line}\n" for n, line in enumerate(lines, 1))
            replies += [numbered, _REPLAN]
        replies[-1] = workload.answer
        if workload.reading is not None:  # its maths tool has a model write the sum
            replies.insert(1, workload.calls[-1].args["expression"])
        return [Reply(AIMessage(reply)) for reply in replies]

    def build(self, llm: BaseChatModel, tools: Sequence[BaseTool]) -> Callable[[str], str]:
        named = {tool.name: tool for tool in tools}
        listing = "\n".join(f"{t.name}({', '.join(t.args)}): {t.description}" for t in tools)

        def make(line: str, earlier: list[Future[Any]]) -> Any:
            name, _, given = line.partition(" ")[2].removesuffix(")").partition("(")
            filled = _REFERENCE.sub(
                lambda found: compact(earlier[int(found[1]) - 1].result()), given
            )
            args, tool = json.loads(f"[{filled}]"), named[name]
            if len(args) > len(tool.args):
                args = [llm.invoke(compact(args)).text]
            return tool.invoke(dict(zip(tool.args, args, strict=True)))

        def solve(task: str) -> str:
            seen, reply = task, _REPLAN
            while reply == _REPLAN:
                results: dict[str, Future[Any]] = {}
                with ThreadPoolExecutor(_MOST_CALLS) as pool:
                    for line in _lines(llm, f"{listing}\n{seen}"):
                        results[line] = pool.submit(make, line, [*results.values()])
                seen += "".join(f"\n{line} {compact(r.result())}" for line, r in results.items())
                reply = llm.invoke(seen).text
            return reply

        return solve


def _lines(llm: BaseChatModel, prompt: str) -> Iterator[str]:
    unfinished = ""
    for chunk in llm.stream(prompt):
        *lines, unfinished = (unfinished + chunk.text).split("\n")
        yield from lines
