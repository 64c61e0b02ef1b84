"""A paused run's card, with the buttons that decide it. Needs the `notebook` extra."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from plan_and_execute._plan.drawing import plain
from plan_and_execute._plan.drawing.html import CODE, as_text, panel
from plan_and_execute._plan.drawing.pauses import set_apart
from plan_and_execute._plan.drawing.plain import BLUE, RED
from plan_and_execute._plan.drawing.run_html import run_to_html
from plan_and_execute._plan.result import RunResult, become, view_of
from plan_and_execute._plan.result_parts import Done, Pause, Skip
from plan_and_execute._runtime.failures import to_failure

_WIDGET = "application/vnd.jupyter.widget-view+json"
_CALLS_A_PAGE = 25


class PauseCard:
    """After each decision it shows what came of it, and `result` itself becomes that result."""

    def __init__(self, result: RunResult, resume: Callable[..., RunResult]) -> None:
        self._result, self._resume = result, resume
        self._card, self._news = widgets.HTML(), widgets.HTML()
        self._controls = widgets.VBox()
        self.widget = widgets.VBox([self._card, self._controls, self._news])
        self._draw()

    def bundle(self) -> dict[str, Any]:
        return {_WIDGET: self.widget._repr_mimebundle_()[_WIDGET]}

    def _draw(self) -> None:
        pause = self._result.pause
        self._card.value = run_to_html(view_of(self._result), has_controls=True)
        self._controls.children = [] if pause is None else self._controls_for(pause)

    def _controls_for(self, pause: Pause) -> list[Any]:
        words = widgets.Text(layout={"width": "24em"})
        ticks = _Ticks(pause) if len(pause.calls) > 1 else None
        choices: dict[str, Callable[[], Any]]
        if ticks is not None:
            words.placeholder = "Why the others are skipped (optional)"
            choices = {"Approve ticked": lambda: [on or Skip(words.value) for on in ticks.values]}
        elif pause.kind == "plan":
            words.placeholder = "What should change?"
            choices = {"Approve": lambda: True, "Send feedback": lambda: words.value}
        elif pause.kind == "tool":
            words.placeholder = "Why it is skipped (optional)"
            choices = {"Approve": lambda: True, "Skip": lambda: Skip(words.value)}
        elif pause.kind == "question":
            words.placeholder = "Your reply"
            choices = {"Reply": lambda: words.value}
        else:
            words.placeholder = "Its result, if it did happen"
            choices = {
                "Do it again": lambda: True,
                "It happened": lambda: Done(words.value or None),
            }
        choices["Refuse"] = lambda: False
        buttons = [self._button(label, choice, pause) for label, choice in choices.items()]
        buttons[0].button_style = "primary"
        row = widgets.HBox([*buttons, words], layout={"flex_flow": "row wrap"})
        return [ticks.widget, row] if ticks else [row]

    def _button(self, label: str, choice: Callable[[], Any], pause: Pause) -> Any:
        button = widgets.Button(description=label)
        button.on_click(lambda _: self._decide(choice(), pause))
        return button

    def _decide(self, decision: Any, pause: Pause) -> None:
        """The pause's id goes along, so that a second click cannot decide the next pause."""
        if self._result.pause is None or self._result.pause.id != pause.id:
            self._draw()
            return
        if decision == "":
            self._news.value = panel("Not sent", "Type your words into the box first.", RED)
            return
        self._news.value = panel("Running", "The run goes on.", BLUE)
        self._controls.layout.display = "none"
        try:
            self._take(self._resume(pause.run_id, decision, pause_id=pause.id))
            self._news.value = ""
        except Exception as error:  # a callback's error would be shown nowhere
            self._news.value = panel("Error", to_failure(error).message, RED)
            if isinstance(so_far := getattr(error, "result", None), RunResult):
                self._take(so_far)
        finally:
            self._controls.layout.display = None

    def _take(self, new: RunResult) -> None:
        become(self._result, new)
        self._draw()


class _Ticks:
    """A box to tick for each call. A browser is slow with many, so they come in pages."""

    def __init__(self, pause: Pause) -> None:
        self._calls, self.values = set_apart(pause)[0].calls, [True] * len(pause.calls)
        self._rows, self._count, self._first = widgets.VBox(), widgets.Label(), 0
        tools = [self._ticking_all("Tick all", True), self._ticking_all("Tick none", False)]
        if len(self.values) > _CALLS_A_PAGE:
            firsts = range(0, len(self.values), _CALLS_A_PAGE)
            pages = widgets.Dropdown(options=[(f"From call {at + 1:,}", at) for at in firsts])
            pages.observe(lambda change: self._show(change["new"]), "value")
            tools.append(pages)
        self.widget = widgets.VBox([self._rows, widgets.HBox([*tools, self._count])])
        self._show(0)

    def _ticking_all(self, label: str, is_on: bool) -> Any:
        def tick(_: object) -> None:
            self.values[:] = [is_on] * len(self.values)
            self._show(self._first)

        button = widgets.Button(description=label)
        button.on_click(tick)
        return button

    def _show(self, first: int) -> None:
        self._first = first
        self._rows.children = [*map(self._row, range(len(self.values))[first:][:_CALLS_A_PAGE])]
        self._show_count()

    def _row(self, index: int) -> Any:
        def tick(change: dict[str, Any]) -> None:
            self.values[index] = change["new"]
            self._show_count()

        call, layout = self._calls[index], {"width": "2em", "flex": "none"}
        box = widgets.Checkbox(self.values[index], indent=False, layout=layout)
        box.observe(tick, "value")
        text = as_text(f"{index + 1}. {plain.exact_call(call.tool, call.args)}")
        return widgets.HBox(
            [box, widgets.HTML(f'<div style="{CODE};line-height:1.5;padding-top:4px">{text}</div>')]
        )

    def _show_count(self) -> None:
        self._count.value = f"{sum(self.values):,} of {len(self.values):,} ticked"
