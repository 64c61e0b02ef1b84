"""A run as Temporal sees it: one workflow, with an update, a signal and a query."""

import asyncio
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from plan_and_execute._engine.calls import judge
from plan_and_execute._engine.inputs import CANCELLED
from plan_and_execute._engine.report import pause_of, plan_of, result_of, result_under_review
from plan_and_execute._engine.step_inputs import later_items
from plan_and_execute._plan.errors import RunError
from plan_and_execute._store import codec
from plan_and_execute._store.records import from_record, to_record
from plan_and_execute.temporal import _dispatch, _payloads
from plan_and_execute.temporal._loop import WorkflowLoop
from plan_and_execute.temporal._payloads import error_record, pack, result_record, too_large, unpack

_LAST_EVENTS = 200
_JOURNAL_PAGE_BYTES = _payloads.MAX_PAYLOAD_BYTES // 2


# Results are instances of the user's classes, which a sandbox would load afresh for each run.
@workflow.defn(name=_payloads.WORKFLOW, sandboxed=False)
class RunWorkflow:
    """An exception in here, or a history that does not replay, fails only the workflow's task.

    Temporal tries that task again until it works. So after a bad deploy, runs wait for a rollback.
    """

    def __init__(self) -> None:
        self._loop: WorkflowLoop | None = None
        self._pages = _payloads.Pages(self._look_up)
        self._is_cancelled = False

    @workflow.run
    async def run(self, start: RawValue) -> RawValue:
        running = asyncio.create_task(self._run(start))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            self._is_cancelled = True
            if self._loop is not None:
                self._loop.abort(CANCELLED)
            return await running

    async def _run(self, start: RawValue) -> RawValue:
        is_retry = "retries" in (asked := unpack(start))
        opened = await (_dispatch.reopen_run(asked) if is_retry else _dispatch.open_run(start))
        if "error" in opened:
            raise _raised(opened["error"])
        try:
            loop = self._loop = WorkflowLoop(opened)
            if is_retry:
                loop.retry()
            if self._is_cancelled:
                loop.abort(CANCELLED)
            loop.open()
        except Exception as error:  # nothing has been done yet, so there is nothing to wait for
            raise _raised(error_record(error)) from None
        await loop.drive()
        ending = _ending(loop, is_cancelled=self._is_cancelled)
        if loop.error is not None:
            raise _raised(loop.error, ending)
        return ending

    @workflow.update(name=_payloads.DECIDE)
    def decide(self, request: RawValue) -> None:
        loop, asked = self._opened, unpack(request)
        loop.decisions += 1
        loop.is_watched |= asked["is_watched"]
        loop.decide(loop.checked(asked["decision"], asked["pause_id"]))

    @decide.validator
    def _check(self, request: RawValue) -> None:
        """A decision that is refused here leaves no trace in the history."""
        asked = unpack(request)
        try:
            self._opened.checked(asked["decision"], asked["pause_id"])
        except Exception as error:
            raise _raised(error_record(error)) from None

    @workflow.signal(name=_payloads.WRITE)
    def write(self, message: RawValue) -> None:
        if (loop := self._loop) is not None:
            loop.signals += 1
            entries = unpack(message)
            loop.take_entries(entries["job"], entries)

    @workflow.query(name=_payloads.READ)
    def read(self, request: RawValue) -> bytes:
        return self._pages.answer(request)

    def _look_up(self, topic: str, detail: Any) -> Any:
        if (loop := self._loop) is None or topic == "nothing":
            return None
        run = loop.run
        match topic:
            case "result":
                return result_record(result_of(run))
            case "result under review":
                return result_record(result_under_review(run))
            case "events":
                return codec.encode(loop.events[detail:])
            case "position":
                task, plan = run.settings.task, to_record(plan_of(run))
                return {"seen": len(loop.events), "at": run.now, "task": task, "plan": plan}
            case "job":
                return loop.job_input(detail)
            case "verdict":
                return to_record(judge(from_record(detail), run.settings, run.log))
            case "reply":
                return to_record(run.log.kept_reply(detail))
            case "need":
                return run.is_needed(*detail)
            case "room":
                return _dispatch.room_left(loop.signals)
            case "later items":
                return to_record(later_items(run, tuple(detail)))
            case "journal":
                return _journal_page(loop, detail)
            case "why no retry":
                return _why_no_retry(loop, is_cancelled=self._is_cancelled)
            case "pause":
                return _payloads.pause_record(pause_of(run))
            case "settings":
                return to_record(run.settings)
            case "plan":
                return to_record(plan_of(run))
            case "outputs":
                return to_record(run.outputs)
        raise RunError(f"This worker cannot tell a run's {topic}. Upgrade plan-and-execute on it.")

    @property
    def _opened(self) -> WorkflowLoop:
        if self._loop is None:
            raise RunError(f"Run {workflow.info().workflow_id!r} is not waiting for a decision.")
        return self._loop


def _entries(loop: WorkflowLoop, start: int = 0) -> list[Any]:
    return [loop.run.settings, loop.state, *loop.records][start:]


def _why_no_retry(loop: WorkflowLoop, *, is_cancelled: bool) -> str | None:
    """Why a workflow that has ended cannot be retried, if it cannot."""
    if is_cancelled:
        return "it was cancelled"
    complaints = (too_large(pack([to_record(entry)])) for entry in _entries(loop))
    return next((f"part of it is {each}" for each in complaints if each), None)


def _journal_page(loop: WorkflowLoop, start: int) -> list[Any]:
    """The entries from `start` on that one payload can hold. After the last there are none."""
    page: list[Any] = []
    room = _JOURNAL_PAGE_BYTES
    for entry in map(to_record, _entries(loop, start)):
        if (room := room - _payloads.size(pack(entry))) < 0 and page:
            break
        page.append(entry)
    return page


def _ending(loop: WorkflowLoop, *, is_cancelled: bool) -> RawValue:
    """As much as fits. The rest is read by query, for which a worker must replay the whole run."""
    least = {"is_cancelled": True} if is_cancelled and loop.run.has_failed else {}
    ending = {"result": result_record(result_of(loop.run)), **least}
    if loop.is_watched:
        first = max(len(loop.events) - _LAST_EVENTS, 0)
        whole = pack(ending | {"first": first, "events": codec.encode(loop.events[first:])})
        if not too_large(whole):
            return whole
    return pack(least) if too_large(bare := pack(ending)) else bare


def _raised(error: dict[str, str], *details: RawValue) -> ApplicationError:
    return ApplicationError(error["message"], *details, type=error["type"], non_retryable=True)
