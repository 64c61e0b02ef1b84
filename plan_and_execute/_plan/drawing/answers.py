"""An answer as Markdown, in which only what a model or the plan's author wrote is markup."""

import re
from collections.abc import Callable
from contextlib import suppress

from plan_and_execute._plan.drawing.plain import with_marks, without_marks
from plan_and_execute._plan.drawing.run_view import RunView
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.references import references_in
from plan_and_execute._plan.resolving import ReferenceResolver
from plan_and_execute._plan.values.figures import figure_mark, figures_in, title_of

_TABLE_RULE = re.compile(r"^\|(?: ?:?-{3,}+:? ?\|)++$", re.MULTILINE)
_IN_CELL = re.compile(rf"(?P<grid>{_TABLE_RULE.pattern}|\\?\|)|[^|\\]++|\\", re.MULTILINE)


def markdown_of(view: RunView) -> str:
    """The view's answer, with stand-ins in its data."""
    if view.usage is None:  # only a model's answer arrives in pieces
        return view.answer
    template = view.plan.answer or ""
    by_model = [_is_by_model(view, found.root) for found in references_in(template)]

    def hidden(texts: list[str]) -> list[str]:
        return [t if own else _as_data(t) for t, own in zip(texts, by_model, strict=True)]

    with suppress(PlanError):  # it needs an input or an earlier turn, which a result lacks
        filled = ReferenceResolver(dict(view.results) | view.outputs, {}).answer(template, hidden)
        if with_marks(filled) == view.answer:
            return filled
    summarizer = view.usage.by_role.get("summarizer")
    if summarizer and summarizer.model_calls:
        return view.answer
    sources = by_model or [_is_by_model(view, step.id) for step in view.plan.steps[-1:]]
    return view.answer if all(sources) else _as_data(view.answer)


def with_titles(text: str, view: RunView, as_data: Callable[[str], str] = without_marks) -> str:
    """For a page that shows the run's figures: the text with each one's title for its mark."""
    results = view.results if "figure" in text else ()
    for figure in (each for _, value in results for each in figures_in(value)):
        mark, title = figure_mark(figure), as_data(title_of(figure) or "Figure")
        text = text.replace(mark, title).replace(as_data(mark), title)
    return text


def _is_by_model(view: RunView, source: int | str) -> bool:
    step = view.step(source) if isinstance(source, int) else None
    if step is None or view.usage is None:
        return False
    has_asked = step.kind == "code" and step.id in view.usage.by_step
    return has_asked or step.kind in ("agent", "replan")


def _as_data(text: str) -> str:
    """A table keeps its grid, and all else is shown as it is."""
    if not _TABLE_RULE.search(text):
        return without_marks(text)
    return _IN_CELL.sub(lambda found: found["grid"] or without_marks(found[0]), text)
