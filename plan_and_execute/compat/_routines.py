"""Logic written once for blocking and async callers.

A routine is a generator that yields each call it needs, and is sent the result or thrown the error.
"""

import inspect
from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")


class Call:
    """`target.method(...)`. An async caller uses the `a`-prefixed twin, if there is one."""

    def __init__(self, target: object, method: str, /, *args: Any, **kwargs: Any) -> None:
        self._target, self._method, self._args, self._kwargs = target, method, args, kwargs

    def make(self) -> Any:
        return getattr(self._target, self._method)(*self._args, **self._kwargs)

    async def amake(self) -> Any:
        twin = getattr(self._target, f"a{self._method}", None)
        result = twin(*self._args, **self._kwargs) if twin else self.make()
        return await result if inspect.isawaitable(result) else result


Routine: TypeAlias = Generator[Call, Any, T]


def drive(routine: Routine[T]) -> T:
    """Run a routine to its end, on this thread."""
    resume: Any = routine.send
    outcome: Any = None
    while True:
        try:
            call = resume(outcome)
        except StopIteration as finished:
            result: T = finished.value
            return result
        try:
            resume, outcome = routine.send, call.make()
        except BaseException as error:
            resume, outcome = routine.throw, error


async def adrive(routine: Routine[T]) -> T:
    """Run a routine to its end, in this task."""
    resume: Any = routine.send
    outcome: Any = None
    while True:
        try:
            call = resume(outcome)
        except StopIteration as finished:
            result: T = finished.value
            return result
        try:
            resume, outcome = routine.send, await call.amake()
        except BaseException as error:
            resume, outcome = routine.throw, error
