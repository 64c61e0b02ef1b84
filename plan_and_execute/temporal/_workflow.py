"""A run as Temporal sees it: one workflow, with an update to decide and a query to read."""

import asyncio
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from plan_and_execute._core.errors import RunError
from plan_and_execute._runtime.storage import codec
from plan_and_execute._runtime.storage.records import to_record
from plan_and_execute.temporal import _dispatch, _payloads
from plan_and_execute.temporal._loop import WorkflowLoop
from plan_and_execute.temporal._payloads import error_record, pack, unpack
from plan_and_execute.temporal._queries import Pages
from plan_and_execute.temporal._results import pause_record, result_record

_CANCELLED = "The run was cancelled."
_LAST_EVENTS = 200


# Results are instances of the user's classes, which a sandbox would load afresh for each run.
# And by default an exception in here would be retried for ever, with the client left waiting.
@workflow.defn(name=_payloads.WORKFLOW, sandboxed=False, failure_exception_types=[Exception])
class RunWorkflow:
    def __init__(self) -> None:
        self._session: WorkflowLoop | None = None
        self._pages = Pages(self._look_up)
        self._is_cancelled = False

    @workflow.run
    async def run(self, start: RawValue) -> RawValue:
        running = asyncio.create_task(self._run(start))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            self._is_cancelled = True
            if self._session is not None:
                self._session.abort(_CANCELLED)
            return await running

    async def _run(self, start: RawValue) -> RawValue:
        opened = await _dispatch.open_run(start)
        if "error" in opened:
            raise _raised(opened["error"])
        try:
            session = self._session = WorkflowLoop(opened)
            if self._is_cancelled:
                session.abort(_CANCELLED)
            await session.drive()
            ending = _ending(session)
        except Exception as error:
            raise _raised(error_record(error)) from None
        if session.error is not None:
            raise _raised(session.error, ending)
        return ending

    @workflow.update(name=_payloads.DECIDE)
    def decide(self, request: RawValue) -> None:
        session, asked = self._opened, unpack(request)
        session.decisions += 1
        session.is_watched |= asked["is_watched"]
        session.decide(session.checked(asked["decision"], asked["pause_id"]))

    @decide.validator
    def _check(self, request: RawValue) -> None:
        """A decision that is refused here leaves no trace in the history."""
        asked = unpack(request)
        try:
            self._opened.checked(asked["decision"], asked["pause_id"])
        except Exception as error:
            raise _raised(error_record(error)) from None

    @workflow.query(name=_payloads.READ)
    def read(self, request: RawValue) -> bytes:
        return self._pages.answer(request)

    def _look_up(self, topic: str, detail: Any) -> Any:
        if (session := self._session) is None or topic == "nothing":
            return None
        machine = session.machine
        match topic:
            case "result":
                return result_record(machine.result())
            case "events":
                return codec.encode(session.events[detail:])
            case "position":
                task, plan = machine.settings.task, to_record(machine.plan())
                return {"seen": len(session.events), "at": machine.now, "task": task, "plan": plan}
            case "order":
                return session.order(detail)
            case "pause":
                return pause_record(machine.pause)
            case "settings":
                return to_record(machine.settings)
            case "plan":
                return to_record(machine.plan())
            case "outputs":
                return to_record(machine.board.outputs)
        raise RunError(f"This worker cannot tell a run's {topic}. Upgrade plan-and-execute on it.")

    @property
    def _opened(self) -> WorkflowLoop:
        if self._session is None:
            raise RunError(f"Run {workflow.info().workflow_id!r} is not waiting for a decision.")
        return self._session


def _ending(session: WorkflowLoop) -> RawValue:
    """As much as fits. The rest is read by query, for which a worker must replay the whole run."""
    ending = {"result": result_record(session.machine.result())}
    if session.is_watched:
        first = max(len(session.events) - _LAST_EVENTS, 0)
        whole = pack(ending | {"first": first, "events": codec.encode(session.events[first:])})
        if not _payloads.too_large(whole):
            return whole
    return pack({}) if _payloads.too_large(bare := pack(ending)) else bare


def _raised(error: dict[str, str], *details: RawValue) -> ApplicationError:
    return ApplicationError(error["message"], *details, type=error["type"], non_retryable=True)
