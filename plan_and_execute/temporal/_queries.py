"""Reading from a workflow by query, which adds nothing to its history.

An answer of any size comes in pages, since a query's payload is limited like any other.
"""

import asyncio
import hashlib
import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeAlias

from temporalio.client import WorkflowHandle, WorkflowQueryFailedError
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from plan_and_execute._core.errors import RunError
from plan_and_execute.temporal._payloads import MAX_PAYLOAD_BYTES, READ, pack, unpack

Handle: TypeAlias = WorkflowHandle[Any, Any]

_PAGE_BYTES = MAX_PAYLOAD_BYTES - 1000
_KEPT_ANSWERS = 4
_FIRST_TIMEOUT, _MAX_TIMEOUT = timedelta(seconds=20), timedelta(minutes=5)
_NO_ANSWER_YET = (
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)


class Pages:
    """The workflow's side. A long answer is kept, so that its pages agree as the run moves on."""

    def __init__(self, look_up: Callable[[str, Any], Any]) -> None:
        self._look_up = look_up
        self._answers: dict[str, bytes] = {}

    def answer(self, request: RawValue) -> bytes:
        """The answer's name, its length and a page. If the name is new, it is the first page."""
        asked = unpack(request)
        name, start = asked["book"], asked["start"]
        if (answer_bytes := self._answers.get(name)) is None:
            answer_bytes = pack(self._look_up(asked["topic"], asked["detail"])).payload.data
            name = hashlib.sha256(answer_bytes).hexdigest()
            start = start if name == asked["book"] else 0
        if len(answer_bytes) > _PAGE_BYTES:
            self._answers = dict([*self._answers.items(), (name, answer_bytes)][-_KEPT_ANSWERS:])
        return f"{name} {len(answer_bytes)} ".encode() + answer_bytes[start : start + _PAGE_BYTES]


async def read(handle: Handle, topic: str, detail: Any = None) -> Any:
    """What the workflow has on a topic. A worker must answer, so this waits for one."""
    name, answer_bytes, timeout = b"", b"", _FIRST_TIMEOUT
    while True:
        request = pack(
            {"topic": topic, "detail": detail, "book": name.decode(), "start": len(answer_bytes)}
        )
        try:
            answer = await handle.query(READ, request, result_type=bytes, rpc_timeout=timeout)
        except WorkflowQueryFailedError as error:
            raise RunError(f"Run {handle.id!r} cannot be read: {error}") from None
        except RPCError as error:
            if error.status not in _NO_ANSWER_YET:
                raise
            timeout = min(2 * timeout, _MAX_TIMEOUT)  # a long history is slow to replay
            await asyncio.sleep(1)
            continue
        answered, length, page = answer.split(b" ", 2)
        name, answer_bytes = answered, (answer_bytes if answered == name else b"") + page
        if len(answer_bytes) == int(length):
            return json.loads(answer_bytes)
