"""Guarding tools from an override that calls them on a thread which cannot see the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from plan_and_execute._core.errors import ConfigurationError
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.toolbox import RegisteredTool, Toolbox


@contextmanager
def guarding(context: JobContext, toolbox: Toolbox | None) -> Iterator[None]:
    """While an override runs, refuse a guarded tool to code that has lost sight of the run."""
    entries = toolbox.entries.values() if toolbox else ()
    guarded = [entry for entry in entries if context.guards(entry.spec.name)]
    for entry in guarded:
        entry.guarded_by.add(context)
    try:
        yield
    finally:
        for entry in guarded:
            entry.guarded_by.discard(context)


def refuse_outside_run(entry: RegisteredTool) -> NoReturn:
    error = ConfigurationError(
        f"{entry.spec.name!r} was called on a thread that cannot see the run, so confirm and a "
        "step's tools cannot be enforced. Start the thread with contextvars.copy_context().run."
    )
    for context in list(entry.guarded_by):
        context.error_to_raise = error
    raise error
