"""Showing a run as it happens, in whichever way suits the place."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Protocol, TextIO

from plan_and_execute._plan.result import RunResult
from plan_and_execute.events import Event


class View(Protocol):
    """Shows one run. A stream that breaks silences the view, and does not end the run."""

    def show(self, event: Event) -> None: ...

    def close(self) -> None:
        """Draw the last state and let go of the screen. Closing twice does no harm."""


def open_view(stream: TextIO | None = None, *, answer: bool = True) -> View:
    """A live view on a terminal, or plain lines on any other stream.

    Args:
        stream: Where to write. By default a notebook's output if there is one, else `sys.stdout`.
        answer: Whether lines on a stream end with the run's answer or error.
    """
    if stream is None and in_kernel():
        from plan_and_execute._progress.notebook import NotebookView

        return NotebookView()
    stream = sys.stdout if stream is None else stream
    if is_terminal(stream):
        from plan_and_execute._progress.terminal import open_terminal_view

        return open_terminal_view(stream, answer=answer)
    from plan_and_execute._progress.lines import LineView

    return LineView(stream, answer=answer)


def with_controls(result: RunResult, resume: Callable[..., RunResult]) -> RunResult:
    """The result, which if it is paused can now be decided in a notebook that has widgets."""

    def bundle(shown: RunResult) -> dict[str, Any]:
        if not (in_kernel() and find_spec("ipywidgets")):
            return {}
        from plan_and_execute._progress.controls import PauseCard

        return PauseCard(shown, resume).bundle()

    result._controls = None if result.pause is None else bundle
    return result


def in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None


def is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, OSError, ValueError):
        return False
