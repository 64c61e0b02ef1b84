"""A run in a notebook: one output, redrawn in place."""

import contextvars
import threading
import time
from typing import Any
from uuid import uuid4

from IPython.display import publish_display_data

from plan_and_execute._plan.drawing import plain, run_view
from plan_and_execute._plan.drawing.run_html import run_to_html
from plan_and_execute._plan.drawing.run_view import RunView
from plan_and_execute._progress.updates import apply_event, mark_stopped
from plan_and_execute.events import Event, Paused, RunFinished

_SECONDS_BETWEEN_DRAWS = 0.2
_NEVER = float("-inf")


class NotebookView:
    """Events that come too fast are drawn together, by a timer if no later event does it."""

    def __init__(self) -> None:
        self._view = RunView()
        self._display_id = uuid4().hex
        self._lock = threading.Lock()
        self._drawn_at = _NEVER
        self._timer: threading.Timer | None = None
        self._closed = False

    def show(self, event: Event) -> None:
        with self._lock:
            if self._closed:
                return
            apply_event(self._view, event)
            is_due = time.monotonic() - self._drawn_at >= _SECONDS_BETWEEN_DRAWS
            if isinstance(event, RunFinished):
                self._closed = True
                text = "\n".join(run_view.run_lines(self._view))
                self._draw(text, event.result._repr_mimebundle_())
            elif isinstance(event, Paused) or is_due:
                self._draw()
            elif self._timer is None:
                # The kernel finds the cell that an output belongs to in the context.
                in_context = contextvars.copy_context().run
                self._timer = threading.Timer(_SECONDS_BETWEEN_DRAWS, in_context, [self._catch_up])
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        with self._lock:
            if not self._closed and self._drawn_at != _NEVER:
                mark_stopped(self._view)
                self._draw()
            self._closed = True

    def _catch_up(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self._draw()

    def _draw(self, text: str | None = None, controls: dict[str, Any] | None = None) -> None:
        """`text` is for front ends that show no HTML."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        view = self._view
        text = text or f"Run {view.status}: {plain.one_line(view.task, 300)}"
        publish_display_data(  # type: ignore[no-untyped-call]
            {"text/html": run_to_html(view), "text/plain": text, **(controls or {})},
            transient={"display_id": self._display_id},
            update=self._drawn_at != _NEVER,
        )
        self._drawn_at = time.monotonic()
