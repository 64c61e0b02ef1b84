"""The workflow's calls, as a worker answers them with its agent.

The user's code runs on threads, never on the worker's event loop, so that waiting in it
does not hold up a heartbeat. An error that must reach the client travels in the reply, without its
traceback or its causes, which could hold keys.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from plan_and_execute._agent.options import AgentOptions
from plan_and_execute._agent.requests import StartRequest
from plan_and_execute._planner.planner import routines_of
from plan_and_execute._routines.shapes import with_shapes
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.loop import ask
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._store.records import from_record, to_record
from plan_and_execute.temporal import _payloads
from plan_and_execute.temporal._dispatch import MAX_JOBS_AT_ONCE
from plan_and_execute.temporal._job import RemoteJob
from plan_and_execute.temporal._payloads import Handle, error_record, fitting, pack, read, unpack

HEARTBEAT_SECONDS = 2
_REMEMBERED_RUNS = 100


class Activities:
    """Opens a run, does a job, asks `on_pause`, and copies a journal for a retry."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._settings: dict[str | None, Any] = {}

    @activity.defn(name=_payloads.OPEN)
    async def open(self, start: RawValue) -> RawValue:
        """The run's settings. The client has no agent, so it cannot make or check them."""
        return await _on_thread(self._open, unpack(start))

    @activity.defn(name=_payloads.JOB)
    async def job(self, packed: RawValue) -> RawValue:
        payload, handle = unpack(packed), _workflow()
        if "version" not in payload:  # version 1 sent it, and will send it again as it is now
            return pack({"unstarted": True})
        with _heartbeats():
            settings = payload["settings"] or await self._read_settings(handle)
            job_input = payload["input"] or await read(handle, "job", activity.info().activity_id)
            job = RemoteJob(self._agent, handle, is_watched=payload["is_watched"])
            return await job.carry_out(settings, job_input)

    @activity.defn(name=_payloads.ASK)
    async def ask(self, packed: RawValue) -> RawValue:
        with _heartbeats():
            pause = unpack(packed) or await read(_workflow(), "pause")
            return await _on_thread(self._ask, pause)

    @activity.defn(name=_payloads.COPY)
    async def copy(self, packed: RawValue) -> RawValue:
        asked = unpack(packed)
        with _heartbeats():
            page = await read(_workflow(asked["from"]), "journal", asked["start"])
        return pack(page or self._about_agent())

    def _about_agent(self) -> dict[str, Any]:
        return {
            "has_on_pause": self._agent.on_pause is not None,
            "has_planner": self._agent.planner is not None,
            "version": _payloads.VERSION,
        }

    def _open(self, start: dict[str, Any]) -> RawValue:
        fields = {name: from_record(record) for name, record in start.items()}
        is_watched = fields.pop("is_watched", False)
        settings = StartRequest(**fields).settings(AgentOptions.of(self._agent))
        routines = routines_of(self._agent.planner)
        settings = run_blocking(with_shapes(Mode.BLOCKING, routines, None, settings))
        at_once = min(settings.limits.max_concurrency, MAX_JOBS_AT_ONCE)
        limits = replace(settings.limits, max_concurrency=at_once)
        reply = {
            "settings": to_record(replace(settings, limits=limits, jobs_share_memory=False)),
            "is_watched": is_watched,
            **self._about_agent(),
        }
        return fitting(pack(reply), "The task, with its inputs, history, plan and tools, is")

    def _ask(self, record: Any) -> RawValue:
        on_pause, pause = self._agent.on_pause, _payloads.pause_from(record)
        decision = run_blocking(ask(Mode.BLOCKING, on_pause, pause)) if on_pause and pause else None
        return fitting(pack({"decision": to_record(decision)}), "The decision of on_pause is")

    async def _read_settings(self, handle: Handle) -> Any:
        settings = self._settings.pop(handle.run_id, None) or await read(handle, "settings")
        self._settings[handle.run_id] = settings
        if len(self._settings) > _REMEMBERED_RUNS:
            del self._settings[next(iter(self._settings))]
        return settings


def _workflow(execution: str | None = None) -> Handle:
    """The activity's own, or an earlier execution of the same id."""
    info = activity.info()
    return activity.client().get_workflow_handle(
        info.workflow_id or "", run_id=execution or info.workflow_run_id
    )


async def _on_thread(work: Callable[[Any], RawValue], argument: Any) -> RawValue:
    def reply() -> RawValue:
        try:
            return work(argument)
        except BaseException as error:
            return pack({"error": error_record(error)})

    return await asyncio.wrap_future(threads.submit(reply))


@contextlib.contextmanager
def _heartbeats() -> Iterator[None]:
    """They show that this worker is alive, and their answers carry a cancellation."""

    async def beat() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            activity.heartbeat(_payloads.BEGUN)

    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        beating.cancel()
