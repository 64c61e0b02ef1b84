"""Which run belongs to the task that a LangGraph graph has given our node."""

import hashlib
import re
from collections.abc import AsyncIterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from plan_and_execute._core.errors import ConfigurationError, RunError
from plan_and_execute._runtime import langchain_internals as internals
from plan_and_execute._runtime.modes import Mode

_TASK_IDS = re.compile(r":[^|]*")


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

    async def inherited_pause(self) -> dict[str, Any] | None:
        """The pause that this node was showing when the graph's state was updated."""
        async for checkpoint in self._before_updates():
            pauses = [each for each in internals.open_interrupts(checkpoint) if self._is_ours(each)]
            if len(pauses) > 1:
                raise RunError(
                    "The graph's state was updated while this node had several runs paused, so "
                    "it is not known which goes on here. Resume from the checkpoint before the "
                    "update, with Command(resume=..., update=...)."
                )
            if pauses:
                return dict(pauses[0])
        return None

    def _is_ours(self, asked: Any) -> bool:
        return isinstance(asked, dict) and str(asked.get("run_id")).startswith(self._node)

    async def _before_updates(self) -> AsyncIterator[CheckpointTuple]:
        for saver, place in internals.current_checkpoints(self._config):
            saved = await self._mode.method(saver, "get_tuple", place)
            while saved and saved.metadata.get("source") == "update" and saved.parent_config:
                if saved := await self._mode.method(saver, "get_tuple", saved.parent_config):
                    yield saved


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
