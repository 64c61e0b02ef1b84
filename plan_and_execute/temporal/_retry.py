"""`retry` on Temporal. A workflow that has ended cannot go on, so a new one takes its id.

The new one copies the old one's journal into its own history, and then needs the old no more.
"""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue

from plan_and_execute._store.records import to_record
from plan_and_execute.temporal._dispatch import HEARTBEAT_TIMEOUT
from plan_and_execute.temporal._loop import WorkflowLoop
from plan_and_execute.temporal._payloads import (
    COPY,
    MAX_PAYLOAD_BYTES,
    pack,
    size,
    too_large,
    unpack,
)

_PAGE_BYTES = MAX_PAYLOAD_BYTES // 2


def _entries(loop: WorkflowLoop, start: int = 0) -> list[Any]:
    return [loop.run.settings, loop.state, *loop.records][start:]


def why_not(loop: WorkflowLoop, *, is_cancelled: bool) -> str | None:
    """Why a workflow that has ended cannot be retried, if it cannot."""
    if is_cancelled:
        return "it was cancelled"
    complaints = (too_large(pack([to_record(entry)])) for entry in _entries(loop))
    return next((f"part of it is {each}" for each in complaints if each), None)


def journal_page(loop: WorkflowLoop, start: int) -> list[Any]:
    """The entries from `start` on that one payload can hold. After the last there are none."""
    page: list[Any] = []
    room = _PAGE_BYTES
    for entry in map(to_record, _entries(loop, start)):
        if (room := room - size(pack(entry))) < 0 and page:
            break
        page.append(entry)
    return page


async def reopen_run(start: dict[str, Any]) -> dict[str, Any]:
    """What `open_run` gives for a new run, with the journal of the workflow that this follows."""
    entries: list[Any] = []
    while True:
        reply = await workflow.execute_activity(
            COPY,
            pack({"from": start["retries"], "start": len(entries)}),
            result_type=RawValue,
            start_to_close_timeout=timedelta(minutes=10),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
        )
        if isinstance(page := unpack(reply), dict):  # in place of an empty page: the worker's part
            settings, state, *records = entries
            return start | page | {"settings": settings, "state": state, "records": records}
        entries += page
