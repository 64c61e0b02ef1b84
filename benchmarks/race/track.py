"""One racer's run of one workload: timed, and checked to be the same work as everyone's."""

import functools
import json
import time
from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from benchmarks.race.model import SimulatedModel, UnfairRaceError, compact
from benchmarks.race.racers import Racer
from benchmarks.race.workloads import Workload


@dataclass(frozen=True, order=True)
class Lap:
    seconds: float
    tokens: int
    model_calls: int


class Lane:
    """A racer at the start, with a model and tools of its own. It runs once."""

    def __init__(self, racer: Racer, workload: Workload, scale: float) -> None:
        self._workload, self._scale = workload, scale
        self._seconds = {_key(call.tool.name, call.args): call.seconds for call in workload.calls}
        self._made: list[str] = []
        self._llm = SimulatedModel(replies=deque(racer.moves(workload)), scale=scale)
        tools = {call.tool.name: call.tool for call in workload.calls}
        self._solve = racer.build(self._llm, [*map(self._slowed, tools.values())])

    def run(self) -> Lap:
        """Raises `UnfairRaceError` unless it made the workload's calls and gave its answer."""
        started = time.perf_counter()
        answer = self._solve(self._workload.task)
        seconds = (time.perf_counter() - started) / self._scale
        wanted, made = Counter(self._seconds.keys()), Counter(self._made)
        if made != wanted:
            raise UnfairRaceError(
                f"The tool calls of {self._workload.name} differ. "
                f"Missing: {list(wanted - made)}. Extra: {list(made - wanted)}."
            )
        if answer != self._workload.answer:
            raise UnfairRaceError(f"The answer to {self._workload.name} differs: {answer!r}")
        return Lap(seconds, self._llm.tokens, self._llm.calls)

    def _slowed(self, tool: BaseTool) -> BaseTool:
        assert isinstance(tool, StructuredTool)
        function = tool.func
        assert function is not None

        @functools.wraps(function)
        def slow(**args: Any) -> Any:
            self._made.append(key := _key(tool.name, args))
            time.sleep(self._seconds.get(key, 0) * self._scale)
            return function(**args)

        # Without metadata, so that each racer alone says what is read-only.
        return tool.model_copy(update={"func": slow, "metadata": None})


def _key(name: str, args: dict[str, Any]) -> str:
    """JavaScript has only one kind of number."""
    return name + compact(json.loads(compact(args), parse_int=float))
