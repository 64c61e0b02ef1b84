"""The agent as a node of a LangGraph graph, whose pauses interrupt that graph.

A graph answers an interrupt by running its node again from the top. So the run takes its id from
the graph's task, and is found again. Each pause is asked in a small graph of its own, which the
checkpointer remembers with its answer. A decision therefore meets only the pause that was shown.
"""

import hashlib
import uuid
from dataclasses import replace
from functools import cache
from typing import Any, TypedDict

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from plan_and_execute._agent.requests import ResumeRequest, StartRequest
from plan_and_execute._agent.runnable import read_input
from plan_and_execute._core.errors import ConfigurationError, PlanError, RunError
from plan_and_execute._core.records import Pause
from plan_and_execute._core.result import RunResult
from plan_and_execute._core.text import to_json_data
from plan_and_execute._runtime.langchain_internals import spent_resume
from plan_and_execute._runtime.modes import Mode, run_blocking

_WRITTEN = ("messages", "structured_response")


class _Question(TypedDict, total=False):
    mark: str
    pause: dict[str, Any] | None
    decision: Any


def _ask_person(state: _Question) -> _Question:
    return {} if state["pause"] is None else {"decision": interrupt(state["pause"])}


@cache
def _asking() -> Any:
    return StateGraph(_Question).add_node("ask", _ask_person).add_edge(START, "ask").compile()


def agent_node(agent: Any) -> Runnable[Any, dict[str, Any]]:
    def visit(state: Any, config: RunnableConfig) -> dict[str, Any]:
        return run_blocking(_Visit(Mode.BLOCKING, agent, config).update(state))

    async def avisit(state: Any, config: RunnableConfig) -> dict[str, Any]:
        return await _Visit(Mode.ASYNC, agent, config).update(state)

    return RunnableLambda(visit, avisit, name="plan_and_execute")


class _Visit:
    """One time that the graph runs the node: the first for its task, or a later one."""

    def __init__(self, mode: Mode, agent: Any, config: RunnableConfig) -> None:
        self._mode, self._agent, self._config = mode, agent, config
        given = config.get("configurable", {})
        if not (task := given.get("checkpoint_ns")):
            raise ConfigurationError("as_node() works inside a graph. Elsewhere, call the agent.")
        place = ascii([given.get("thread_id"), task]).encode()
        self._run_id = hashlib.sha256(place).hexdigest()[:24]

    async def update(self, state: Any) -> dict[str, Any]:
        if await self._mode.call(self._agent._runs.has, None, self._run_id):
            result = await self._run(ResumeRequest(self._run_id))
        else:
            await self._check_is_new()
            result = await self._run(replace(read_input(state, {}), run_id=self._run_id))
        problem = None
        while (pause := result.pause) is not None:
            asked = await self._ask(_shown(pause, problem))
            if (asked["pause"] or {}).get("id") != pause.id:
                continue  # an earlier question, which the graph is replaying
            try:
                result = await self._run(ResumeRequest(self._run_id, asked["decision"], pause.id))
                problem = None
            except (ConfigurationError, PlanError) as error:
                if hasattr(error, "result"):  # the decision was taken, and the run then raised
                    raise
                problem = str(error)  # raised, it would be replayed and raised for ever
        return {key: result[key] for key in _WRITTEN if key in result}

    async def _run(self, request: StartRequest | ResumeRequest) -> RunResult:
        runner = self._agent._runner(self._mode, replace(request, as_message=True), self._config)
        result: RunResult = await runner.result()
        if result.pause is not None:
            await self._erase_last_answer()  # again, in case the graph saved it only meanwhile
        return result

    async def _check_is_new(self) -> None:
        """Starting afresh a run that had paused would repeat its effects."""
        mark = uuid.uuid4().hex
        while (asked := await self._ask(None, mark))["mark"] != mark:
            if asked["pause"] is not None:
                raise RunError(
                    f"The graph is waiting for run {self._run_id!r}, which this agent no longer "
                    'has. Give the agent store="runs.db", so that its runs outlive the process.'
                )

    async def _ask(self, pause: dict[str, Any] | None, mark: str = "") -> _Question:
        """On a replay, this gives each earlier question with its answer before it asks anew."""
        question = {"pause": pause, "mark": mark}
        asked: _Question = await self._mode.method(_asking(), "invoke", question, self._config)
        if asked["pause"] is not None:
            await self._erase_last_answer()
        return asked

    async def _erase_last_answer(self) -> None:
        if (found := spent_resume(self._config)) is not None:
            await self._mode.method(found[0], "put_writes", *found[1])


def _shown(pause: Pause, problem: str | None) -> dict[str, Any]:
    """In JSON's types, which any checkpointer can keep."""
    shown: dict[str, Any] = to_json_data(pause)
    return shown | ({} if problem is None else {"problem": problem})
