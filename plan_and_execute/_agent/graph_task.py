"""Which run belongs to a task of a graph.

A graph keeps a task's id through interrupts, retries and restarts, so that names a new run. But
`update_state` gives the work of an unfinished step to new tasks. So each task leaves a note of its
run with the step's checkpoint, where the task that follows an update finds it.
"""

import hashlib
import re
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from plan_and_execute._agent.options import Runs
from plan_and_execute._agent.requests import StartRequest
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._runtime import langchain_internals as internals
from plan_and_execute._runtime.modes import Mode

_TASK_IDS = re.compile(r":[^|]*")
_NOTE = "plan_and_execute_run"
"""A channel that no graph has. A note is stored, so its keys must not change."""
_AMBIGUOUS = (
    "The graph's state was updated in a step where this node can have several runs, and it is not "
    "known which goes on here. Resume from the checkpoint before the update, with "
    "Command(resume=..., update=...)."
)


class GraphTask:
    """The task that the node is running in. `asked` is what the graph's state asks of it."""

    def __init__(self, mode: Mode, config: RunnableConfig, asked: str, *kind: str) -> None:
        self._mode, self._config, self._asked = mode, config, _digest(asked)
        thread, task = (config["configurable"].get(n) for n in ("thread_id", "checkpoint_ns"))
        self._node = _digest(thread, _TASK_IDS.sub("", task or ""), *kind)
        self._task = self.run_id = self._node + _digest(thread, task)
        """For a new run. Its first half is the same for all the node's runs in this thread."""
        self._is_noted = False

    async def note(self, run_id: str) -> None:
        """Leave word of this task's run in each graph around it."""
        writes = [(_NOTE, {"run_id": run_id, "task": self._task, "asked": self._asked})]
        writer = str(uuid.uuid5(uuid.NAMESPACE_OID, self.run_id))
        for saver, place in () if self._is_noted else internals.current_checkpoints(self._config):
            await self._mode.method(saver, "put_writes", place, writes, writer)
        self._is_noted = True

    async def look_back(
        self, is_paused: Callable[[str], Awaitable[bool]]
    ) -> tuple[set[str], str | None]:
        """The ids of the pauses that an answer can be meant for, and the run to take up, if any."""
        shown, before_update, own, left = set[str](), set[str](), None, None
        for saver, place in internals.current_checkpoints(self._config):
            if (saved := await self._mode.method(saver, "get_tuple", place)) is None:
                continue
            if place["configurable"]["checkpoint_ns"] == "":
                shown |= {pause["id"] for pause in self._pauses_at(saved)}
            notes = {note["task"]: note["run_id"] for note in self._notes_at(saved)}
            own = notes.pop(self.run_id, own)
            while left is None and _is_update(update := saved):
                saved = await self._mode.method(saver, "get_tuple", update.parent_config)
                runs = self._runs_at(saved) if saved else {}
                is_over = runs and await self._has_moved_on(saver, saved, update)
                for run_id in list(runs):
                    if run_id in notes.values() or (is_over and not await is_paused(run_id)):
                        del runs[run_id]
                if (left := self._among(runs)) and len(internals.last_interrupts(saved)) == 1:
                    before_update = {pause["id"] for pause in self._pauses_at(saved)}
        return shown or before_update, own or left

    def _pauses_at(self, saved: CheckpointTuple) -> list[dict[str, Any]]:
        return [asked for asked in internals.last_interrupts(saved) if self._is_ours(asked)]

    def _notes_at(self, saved: CheckpointTuple) -> list[dict[str, str]]:
        writes = saved.pending_writes or ()
        return [note for _, channel, note in writes if channel == _NOTE and self._is_ours(note)]

    def _is_ours(self, written: Any) -> bool:
        return isinstance(written, dict) and str(written.get("run_id")).startswith(self._node)

    def _runs_at(self, saved: CheckpointTuple) -> dict[str, str]:
        """The node's runs in a step, each with what it was asked. An older version left no note."""
        paused = {pause["run_id"]: self._asked for pause in self._pauses_at(saved)}
        return paused | {note["run_id"]: note["asked"] for note in self._notes_at(saved)}

    def _among(self, runs: dict[str, str]) -> str | None:
        """Ours. `Send` or a loop in a subgraph gives a node several, and order is no guide."""
        if len(runs) > 1 or (runs and internals.parallel_task_index() is not None):
            runs = {run_id: asked for run_id, asked in runs.items() if asked == self._asked}
            if len(runs) != 1:
                raise RunError(_AMBIGUOUS)
        return next(iter(runs), None)

    async def _has_moved_on(self, saver: Any, saved: CheckpointTuple, update: Any) -> bool:
        """Whether the graph had finished a step since, so that the update goes back in time."""
        where = dict(saved.config["configurable"])
        del where["checkpoint_id"]
        query = {"filter": {"source": "loop"}, "before": update.config, "limit": 1}

        async def alisted(place: RunnableConfig) -> list[CheckpointTuple]:
            return [each async for each in saver.alist(place, **query)]

        newest = await self._mode.call(
            lambda place: list(saver.list(place, **query)), alisted, {"configurable": where}
        )
        return any(each.checkpoint["id"] > saved.checkpoint["id"] for each in newest)


class NodeCall(GraphTask):
    """A run that a node starts without `as_node()`. A node may start many, in any order.

    So each is known by its request, and by how many equal requests came before it.
    """

    def __init__(self, mode: Mode, config: RunnableConfig, start: StartRequest) -> None:
        start.check_types()
        earlier = [getattr(each, "run_id", None) for each in (start.after, start.reuse)]
        history = [(message.type, message.content) for message in start.messages()]
        given = [start.task, start.plan, start.inputs, history, start.thread_id, start.tools]
        asked = digest([*given, earlier])
        asked += str(internals.times_before_in_node(config, asked))
        super().__init__(mode, config, asked, "call")
        self.run_id = self._run_of(self._asked)
        self.has_raised = internals.node_attempt(config) != 1
        """Whether the node ended in an error when it was entered before."""

    async def note(self, run_id: str) -> None:
        """Also in memory, since a `RetryPolicy` needs no checkpointer."""
        internals.times_before_in_node(self._config, _NOTE + self._asked)
        await super().note(run_id)

    async def find(self, runs: Runs, may_act: bool) -> str | None:
        """The run that goes on here, if any. Raises if a new one could repeat effects."""
        own, others = await self._earlier_runs()
        if await self._mode.call(runs.has, None, own or self.run_id):
            return own or self.run_id
        for run_id in ([own] if own else others) * may_act:
            if not await self._mode.call(runs.has, None, run_id):
                why = "this agent no longer has it. It was deleted, or not kept for want of a store"
            elif _has_acted(await self._mode.call(runs.read, None, run_id)):
                why = "the request is now another. Build it from values that stay the same"
            else:
                continue
            raise RunError(
                f"The graph has entered this node again, so a new run could repeat effects. The "
                f"node began run {run_id!r} before, and {why}. New input starts the graph afresh."
            )
        return None

    async def _earlier_runs(self) -> tuple[str | None, list[str]]:
        """Of the runs of earlier entries: this request's, and those not yet asked for again."""
        seen = internals.asked_in_node(self._config)
        tries = {(n, text.removeprefix(_NOTE)) for n, text in seen if text.startswith(_NOTE)}
        attempt = internals.node_attempt(self._config)
        found = {self._run_of(asked): asked for n, asked in tries if n != attempt}
        for saver, place in internals.current_checkpoints(self._config):
            if (saved := await self._mode.method(saver, "get_tuple", place)) is None:
                continue
            self.has_raised |= internals.has_raised(saved, self._config)
            own = (note for note in self._notes_at(saved) if note["task"] == self._task)
            found |= {note["run_id"]: note["asked"] for note in own}
            while _is_update(update := saved):
                saved = await self._mode.method(saver, "get_tuple", update.parent_config)
                left = self._notes_at(saved) if saved else []
                if left and not await self._has_moved_on(saver, saved, update):
                    found |= {note["run_id"]: note["asked"] for note in left}
        same = [run_id for run_id, asked in found.items() if asked == self._asked]
        if len(same) > 1:
            raise RunError(_AMBIGUOUS)
        others = [run_id for run_id, asked in found.items() if (attempt, asked) not in tries]
        return next(iter(same), None), others

    def _run_of(self, asked: str) -> str:
        return self._node + _digest(self._task, asked)


def _has_acted(result: RunResult) -> bool:
    """A pause counts, since the graph may be about to give the answer to it."""
    return result.pause is not None or bool(result._conversation.inheritance().calls)


def _is_update(saved: CheckpointTuple | None) -> bool:
    return bool(saved and saved.metadata.get("source") == "update" and saved.parent_config)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
