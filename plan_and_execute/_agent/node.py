"""The agent as a node of a LangGraph graph, whose pauses interrupt that graph.

A graph answers an interrupt by running its node again from the top, so the run is found again.
Each pause is asked in a small graph of its own, which the checkpointer remembers with its answer.
A decision therefore meets only the pause that was shown.
"""

import uuid
from dataclasses import replace
from functools import cache
from typing import Any, TypedDict

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import merge_configs
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from plan_and_execute._agent.graph_task import GraphTask
from plan_and_execute._agent.options import AgentOptions
from plan_and_execute._agent.requests import ResumeRequest, StartRequest
from plan_and_execute._agent.runnable import read_input
from plan_and_execute._plan.errors import ConfigurationError, PlanError, RunError
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.result_parts import Pause
from plan_and_execute._plan.values.text import to_json_data
from plan_and_execute._runtime.langchain_internals import (
    current_checkpoints,
    spent_resume,
    times_before_in_node,
)
from plan_and_execute._runtime.modes import Mode, run_blocking

_WRITTEN = ("messages", "structured_response")
_VISIT = "plan_and_execute_visit"


class _Question(TypedDict, total=False):
    pause: dict[str, Any] | None
    decision: Any
    ended_in: str
    """The id of the visit that got its decision, or found that it needed none."""


def _ask_person(state: _Question, config: RunnableConfig) -> _Question:
    visit, pause_id = config["configurable"][_VISIT]
    is_open = state["pause"] is not None and state["pause"]["id"] == pause_id
    return {"decision": interrupt(state["pause"]) if is_open else None, "ended_in": visit}


@cache
def _asking() -> Any:
    return StateGraph(_Question).add_node("ask", _ask_person).add_edge(START, "ask").compile()


def agent_node(agent: Any) -> Runnable[Any, dict[str, Any]]:
    def visit(state: Any, config: RunnableConfig) -> dict[str, Any]:
        return run_blocking(_Visit(Mode.BLOCKING, agent, config, state).update())

    async def avisit(state: Any, config: RunnableConfig) -> dict[str, Any]:
        return await _Visit(Mode.ASYNC, agent, config, state).update()

    return RunnableLambda(visit, avisit, name="plan_and_execute")


class _Visit:
    """One time that the graph runs the node: the first for its task, or a later one."""

    def __init__(self, mode: Mode, agent: Any, config: RunnableConfig, state: Any) -> None:
        self._mode, self._agent, self._config = mode, agent, config
        self._start = read_input(state, {})
        if not config.get("configurable", {}).get("checkpoint_ns"):
            raise ConfigurationError("as_node() works inside a graph. Elsewhere, call the agent.")
        if times_before_in_node(config, "as_node"):
            raise ConfigurationError(
                "A node can call as_node() once, since its run is found again by the node's task. "
                "Give each call a node of its own, or use Send."
            )
        self._task, self._id = GraphTask(mode, config, self._start.task), uuid.uuid4().hex

    async def update(self) -> dict[str, Any]:
        shown, earlier = await self._task.look_back(self._is_paused)
        result, problem = await self._start_or_go_on(earlier), None
        while (pause := result.pause) is not None:
            asked = await self._ask(_shown(pause, problem))
            if asked["ended_in"] != self._id or asked["decision"] is None:
                continue  # an earlier question, which the graph is replaying
            if pause.id not in shown:
                continue  # the graph had an answer at hand before anyone saw the question
            try:
                result = await self._run(ResumeRequest(result.run_id, asked["decision"], pause.id))
                problem = None
            except (ConfigurationError, PlanError) as error:
                if hasattr(error, "result"):  # the decision was taken, and the run then raised
                    raise
                problem = str(error)  # raised, it would be replayed and raised for ever
        return {key: result[key] for key in _WRITTEN if key in result}

    async def _start_or_go_on(self, earlier: str | None) -> RunResult:
        run_id = earlier or self._task.run_id
        if await self._mode.call(self._agent._runs.has, None, run_id):
            return await self._run(self._start.again(run_id, AgentOptions.of(self._agent).injected))
        if earlier or await self._has_paused_before():  # starting afresh would repeat effects
            raise RunError(
                f"The graph is waiting for run {run_id!r}, which this agent no longer has. It was "
                'deleted, or it ended with its process; store="runs.db" keeps runs. Give the graph '
                "new input to start afresh."
            )
        return await self._run(replace(self._start, run_id=run_id))

    async def _run(self, request: StartRequest | ResumeRequest) -> RunResult:
        runner = self._agent._runner(self._mode, replace(request, as_message=True), self._config)
        result: RunResult = await runner.result(once_open=self._task.note)
        if result.pause is not None:
            await self._erase_last_answer()  # again, in case the graph saved it only meanwhile
        return result

    async def _is_paused(self, run_id: str) -> bool:
        runs, call = self._agent._runs, self._mode.call
        return await call(runs.has, None, run_id) and bool(
            (await call(runs.read, None, run_id)).pause
        )

    async def _has_paused_before(self) -> bool:
        while (asked := await self._ask(None))["pause"] is None:
            if asked["ended_in"] == self._id:
                return False
        return True

    async def _ask(self, pause: dict[str, Any] | None) -> _Question:
        """On a replay, this gives each earlier question with its answer before it asks anew."""
        question = {"pause": pause}
        config = merge_configs(
            self._config, {"configurable": {_VISIT: (self._id, pause and pause["id"])}}
        )
        # With the graph's durability="exit", a question that has its answer would not be saved.
        saving = {"durability": "sync"} if any(current_checkpoints(config)) else {}
        asked: _Question = await self._mode.method(_asking(), "invoke", question, config, **saving)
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
