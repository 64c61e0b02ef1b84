"""Giving each run a step container that holds no other run's steps."""

import copy
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from plan_and_execute.compat.schema import BaseStepContainer

# Kept in the container's `__dict__`, where Pydantic's dumps and comparisons ignore it. It has to
# live there: several agents may be handed the same container.
_FIRST_STATE = "_first_state"

_lock = threading.Lock()
_in_use: set[int] = set()


@contextmanager
def container_for_run(container: BaseStepContainer) -> Iterator[BaseStepContainer]:
    """The container as it was before its first run; or a copy, while another run is filling it."""
    with _lock:
        first = vars(container).get(_FIRST_STATE)
        mine = copy.copy(container) if id(container) in _in_use else container
        if first is None:
            state = (vars(container), container.__pydantic_private__)
            vars(container)[_FIRST_STATE] = _detached(list(state))
        else:
            fields, private = _detached(first)
            vars(mine).update(fields)
            mine.__pydantic_private__ = private
        _in_use.add(id(mine))
    try:
        yield mine
    finally:
        _in_use.discard(id(mine))


def _detached(value: Any) -> Any:
    """Copies collections only: a user's container may also hold a connection or a widget."""
    if type(value) is list:
        return [_detached(item) for item in value]
    if type(value) is dict:
        return {key: _detached(item) for key, item in value.items()}
    return copy.copy(value) if isinstance(value, list | dict | set | deque) else value
