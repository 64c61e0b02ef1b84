"""A run on a terminal: what has happened scrolls up, and what is running stays at the bottom.

A terminal has room for one live area, so all the runs shown on it share one `_Screen`.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import ClassVar, TextIO

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import Markdown, TableElement
from rich.padding import Padding
from rich.text import Text

from plan_and_execute import events
from plan_and_execute._plan.drawing import plain, run_view
from plan_and_execute._plan.drawing.answers import has_markup, markdown_of, tokens_of
from plan_and_execute._plan.drawing.exhibits import last_table
from plan_and_execute._progress.lines import EventFormatter, Line, LineView, Tone, labelled

_THEME = "ansi_dark"  # the terminal's own colours, so it suits a light one too
_STYLES: dict[Tone, str] = {
    "plain": "",
    "heading": "bold",
    "quiet": "dim",
    "started": "blue",
    "good": "green",
    "warning": "yellow",
    "bad": "bold red",
}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAMES_PER_SECOND = 10

_lock = threading.RLock()
_screens: dict[object, "_Screen"] = {}


class _FoldingTable(TableElement):
    """rich would cut a cell that is wider than its column."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for drawn in super().__rich_console__(console, options):
            for column in getattr(drawn, "columns", ()):
                column.overflow = "fold"
            yield drawn


class _Markdown(Markdown):
    elements: ClassVar = {**Markdown.elements, "table_open": _FoldingTable}


def formatted(view: run_view.RunView) -> RenderableType | None:
    """The answer's Markdown, drawn; `None` if it is plain text."""
    if not has_markup(tokens := tokens_of(markdown_of(view))):
        return None
    drawn = _Markdown("", code_theme=_THEME, hyperlinks=False)
    drawn.parsed = tokens  # rich's own parser would drop whatever looks like HTML
    return drawn


def open_terminal_view(stream: TextIO, *, answer: bool) -> "TerminalView | LineView":
    device = _device(stream)
    with _lock:
        if device not in _screens:
            screen = _Screen(stream, device)
            is_taken = hasattr(stream, "rich_proxied_file")  # by the caller's own live display
            if is_taken or screen.console.is_dumb_terminal or screen.console.options.ascii_only:
                return LineView(stream, answer=answer)
            _screens[device] = screen
        return TerminalView(_screens[device], answer=answer)


def _device(stream: TextIO) -> object:
    """The same for any two streams that reach the same terminal."""
    try:
        return os.fstat(stream.fileno()).st_rdev if stream.isatty() else None
    except (AttributeError, OSError, ValueError):
        return id(getattr(stream, "rich_proxied_file", stream))


class _Screen:
    """One terminal. Callers hold `_lock`, but for rich's thread, which only reads."""

    def __init__(self, stream: TextIO, device: object) -> None:
        self.device = device
        self.views: tuple[TerminalView, ...] = ()
        # What tools print passes through this console too, and must not be read as markup.
        self.console = Console(
            file=stream,
            force_terminal=True,
            force_jupyter=False,
            markup=False,
            emoji=False,
            highlight=False,
        )
        self._live: Live | None = None

    def settle(self) -> None:
        """Draw the live area unless no run is left, or one of them may be asking a question."""
        wanted = bool(self.views) and not any(view.paused for view in self.views)
        if not self.views:
            del _screens[self.device]
        if wanted and self._live is None:
            self._live = Live(
                self,
                console=self.console,
                refresh_per_second=_FRAMES_PER_SECOND,
                transient=True,
                redirect_stdout=_device(sys.stdout) == self.device,
                redirect_stderr=_device(sys.stderr) == self.device,
            )
            self._live.start()
        elif not wanted and self._live is not None:
            live, self._live = self._live, None
            live.stop()

    def __rich__(self) -> Group:
        """The live area."""
        rows = [row for view in self.views for row in view.rows()]
        room = max(self.console.height - 2, 2)
        if len(rows) > room:
            rows[room - 1 :] = [Text(f"  and {len(rows) - room + 1} more", style="dim")]
        for row in rows:
            row.truncate(self.console.width - 1, overflow="ellipsis")
        return Group(*rows)


class TerminalView:
    """One run's `View` on a shared `_Screen`. It closes itself when the run finishes."""

    def __init__(self, screen: _Screen, *, answer: bool) -> None:
        self.paused = False
        self._screen = screen
        self._formatter = EventFormatter(screen.device, answer=False)
        self._shows_answer = answer
        # Each is a label, a detail and a starting time on the monotonic clock.
        self._busy: list[tuple[str, str, float]] = []
        screen.views += (self,)

    def show(self, event: events.Event) -> None:
        with _lock, suppress(OSError, ValueError):
            if self not in self._screen.views:
                return
            lines = self._formatter.tell(event)
            self._busy = self._find_busy()
            self.paused = isinstance(event, events.Paused)
            if isinstance(event, events.RunFinished):
                self.close()
            else:
                self._screen.settle()
            # A step's start is shown by the live area.
            self._print([line for line in lines if line.tone != "started"])
            if isinstance(event, events.RunFinished) and self._shows_answer:
                self._show_answer()

    def _show_answer(self) -> None:
        view = self._formatter.view
        if view.error is not None:
            self._print(labelled("bad", "Error", view.error))
        heading = run_view.answer_heading(view.status)
        if (drawn := formatted(view)) is not None:
            self._print([Line("heading", f"{heading}:")])
            self._screen.console.print(Padding.indent(drawn, 2))
        elif view.answer:
            self._print(labelled("heading", heading, view.answer))
        for _, grid in last_table(view.outputs, view.answer):
            self._print([Line("plain", f"  {line}") for line in grid.lines()])

    def _print(self, lines: list[Line]) -> None:
        prefix = (self._formatter.prefix, "dim")
        styled = [Text.assemble(prefix, (lead, _STYLES[tone]), rest) for tone, lead, rest in lines]
        if styled:
            self._screen.console.print(Text("\n").join(styled), soft_wrap=True)

    def close(self) -> None:
        with _lock, suppress(OSError, ValueError):
            if self in self._screen.views:
                self._screen.views = tuple(view for view in self._screen.views if view is not self)
                self._formatter.close()
                self._screen.settle()

    def rows(self) -> list[Text]:
        """The run's part of the live area, as of this instant."""
        now = time.monotonic()
        frame = _SPINNER[int(now * _FRAMES_PER_SECOND) % len(_SPINNER)]
        return [
            Text.assemble(
                (self._formatter.prefix, "dim"),
                (f"{frame} ", "blue"),
                (f"{now - since:5.1f} s  ", "dim"),
                label,
                (f"  {detail}", "dim"),
            )
            for label, detail, since in self._busy
        ]

    def _find_busy(self) -> list[tuple[str, str, float]]:
        view = self._formatter.view
        began = time.monotonic() - view.at
        detail = view.answer[-self._screen.console.width // 3 :]
        if view.planning and view.records:
            detail = next(reversed(view.records.values())).description
        busy = [(view.activity(), _short(detail), began)]
        for record in view.records.values():
            if record.status == "running":
                label = f"Step {record.id}: {_short(view.label(record))}"
                since = began + (view.at if record.started is None else record.started)
                busy.append((label, _short(view.step_activity(record.id)), since))
        return busy


def _short(text: str) -> str:
    return plain.one_line(text, 200)
