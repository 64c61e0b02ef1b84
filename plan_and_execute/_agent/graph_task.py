"""Which run belongs to the task that a LangGraph graph has given our node."""

import hashlib
import re
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from plan_and_execute._core.errors import ConfigurationError, RunError
from plan_and_execute._runtime import langchain_internals as internals
from plan_and_execute._runtime.modes import Mode

_TASK_IDS = re.compile(r":[^|]*")


class Inherited(NamedTuple):
    """The run whose pause the node was showing when the graph's state was updated."""

    run_id: str
    shown: set[str]
    """The id of that pause, unless an answer could be meant for another node."""
    has_result: bool
    """The old task finished, or the update was made in its name."""


class GraphTask:
    """A graph keeps a task's id through interrupts, retries and restarts, so that names the run.

    Only `update_state` gives the same work a new task. A run's id therefore has one half for the
    node, by which the new task knows the run that the old one left paused.
    """

    def __init__(self, mode: Mode, config: RunnableConfig) -> None:
        self._mode, self._config = mode, config
        given = config.get("configurable", {})
        if not (task := given.get("checkpoint_ns")):
            raise ConfigurationError("as_node() works inside a graph. Elsewhere, call the agent.")
        if not internals.is_first_in_node(config):
            raise ConfigurationError(
                "A node can call as_node() once, since its run is found again by the node's task. "
                "Give each call a node of its own, or use Send."
            )
        thread = given.get("thread_id")
        self._node = _digest(thread, _TASK_IDS.sub("", task))
        self.run_id = self._node + _digest(thread, task)

    async def look_back(self) -> tuple[set[str], Inherited | None]:
        """The ids of the pauses that an answer can be meant for, and any run that was left us."""
        shown, inherited = set[str](), None
        for saver, place in internals.current_checkpoints(self._config):
            is_outermost = place["configurable"]["checkpoint_ns"] == ""
            saved = await self._mode.method(saver, "get_tuple", place)
            if saved and is_outermost:
                shown |= {pause["id"] for pause, _ in self._pauses_at(saved)}
            while inherited is None and _is_update(saved):
                saved = await self._mode.method(saver, "get_tuple", saved.parent_config)
                inherited = saved and self._left_at(saved)
        return shown or (inherited.shown if inherited else set()), inherited

    def _pauses_at(self, saved: CheckpointTuple) -> list[tuple[dict[str, Any], bool]]:
        return [
            (asked, has_result)
            for asked, has_result in internals.last_interrupts(saved)
            if isinstance(asked, dict) and str(asked.get("run_id")).startswith(self._node)
        ]

    def _left_at(self, saved: CheckpointTuple) -> Inherited | None:
        if len(pauses := self._pauses_at(saved)) > 1:
            raise RunError(
                "The graph's state was updated while this node had several runs paused, so "
                "it is not known which goes on here. Resume from the checkpoint before the "
                "update, with Command(resume=..., update=...)."
            )
        for pause, has_result in pauses:
            is_alone = len(internals.last_interrupts(saved)) == 1
            return Inherited(pause["run_id"], {pause["id"]} if is_alone else set(), has_result)
        return None


def _is_update(saved: CheckpointTuple | None) -> bool:
    return bool(saved and saved.metadata.get("source") == "update" and saved.parent_config)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
