"""A run saved as a file: a page, a diagram, or Markdown that fetches nothing."""

import os
import re
from collections.abc import Callable
from html import escape
from pathlib import Path

from plan_and_execute._plan.drawing import plain, run_view
from plan_and_execute._plan.drawing.answers import (
    has_markup,
    markdown_of,
    prose_html,
    tokens_of,
    with_titles,
)
from plan_and_execute._plan.drawing.diagrams import plan_to_mermaid, plan_to_svg
from plan_and_execute._plan.drawing.exhibits import Grid, grid_of, pictures
from plan_and_execute._plan.drawing.pauses import pause_text
from plan_and_execute._plan.drawing.plain import one_line
from plan_and_execute._plan.drawing.run_html import run_to_html
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.files.text_files import write_atomically
from plan_and_execute._plan.result import RunResult, view_of
from plan_and_execute._plan.result_parts import StepRecord
from plan_and_execute._plan.values.text import excerpt

# What CommonMark or GitHub reads as markup: anywhere, as a bare link, or at the start of a line.
_MARKUP = re.compile(
    r"[\\`*_\[\]<>&|~$#@]|:[\w/+-]|www\.|^[ \t]*[-+=:]|^[ \t]*\d+[.)](?!\S)|^[ \t]+\S",
    re.MULTILINE | re.IGNORECASE,
)
# HTML, pictures, links that are not to the web, their definitions, diagrams, formulas and entities.
_ACTIVE = re.compile(
    r"<[\w/!?]|!\[|\]\((?!https?://)|\]:|(?:```|~~~)\s*+(?:mermaid|math)|\$\$|&#?\w+;", re.I
)
_NUMBER = re.compile(r"[-+]?[\d.:e+T-]+")
_RESULT_CHARS = 4_000
_PAGE = """\
<!doctype html>
<html>
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title>
</head>
<body style="max-width:960px;margin:24px auto;padding:0 12px">
{body}
</body>
</html>
"""


def result_to_markdown(result: RunResult) -> str:
    view = view_of(result).as_drawn()
    summary = f"{plain.seconds(result.duration)}, {run_view.usage_text(result.usage)}"
    blocks = [f"# Run {_code(result.run_id)}", f"**{result.status.capitalize()}**: {summary}"]
    blocks += [f"Routines: {_code(', '.join(result.routines))}"] if result.routines else []
    blocks += ["## Task", _prose(result.input)]
    if result.error is not None:
        blocks += ["## Error", _fenced(result.error)]
    if result.pause is not None:
        blocks += ["## Waiting for a decision", _fenced(pause_text(result.pause))]
    if result.final_answer:
        blocks += [f"## {run_view.answer_heading(result.status)}", _answer(view)]
    blocks += [f"![A figure]({image.address})" for _, image in pictures(view.results)]
    blocks += [f"Note: {_code(warning)}" for warning in result.warnings]
    plan = result.pause.plan if result.pause and result.pause.plan else view.plan
    blocks.append("## Plan")
    if plan.steps:
        blocks.append(_fenced(plan_to_mermaid(plan.steps), "mermaid"))
    blocks.append(_fenced("\n".join(plain.plan_lines(plan))))
    for record in view.records.values():
        blocks += _step(record, view)
    return "\n\n".join(blocks) + "\n"


def _step(record: StepRecord, view: run_view.RunView) -> list[str]:
    facts = [f"- {name}: {_code(value)}" for name, value in run_view.record_facts(record)]
    step, grid = view.step(record.id), grid_of(view.outputs.get(record.id))
    code = ((step and step.code) or "").strip()
    blocks = [
        f"## Step {record.id} ({run_view.outcome_text(record)})",
        "" if record.description == code else _prose(excerpt(record.description, _RESULT_CHARS)),
        code and _fenced(excerpt(code, _RESULT_CHARS), "python"),
        "\n".join(facts),
    ]
    for name, text in (("Error", record.error), ("Result", None if grid else record.result)):
        if text:
            blocks += [f"{name}:", _fenced(excerpt(with_titles(text, view, str), _RESULT_CHARS))]
    blocks += ["Result:", _table(grid), f"({grid.size})"] if grid else []
    return [block for block in blocks if block]


def _table(grid: Grid) -> str:
    rule = ["--:" if is_number else "---" for is_number in grid.is_number]
    names, *rows = ([_cell(text) for text in row] for row in [grid.names, *grid.rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, rule, *rows])


def _cell(text: str) -> str:
    is_plain = not _MARKUP.search(text) or _NUMBER.fullmatch(text)
    return text if is_plain else _code(text).replace("|", "\\|")


def _answer(view: run_view.RunView) -> str:
    """Its own Markdown goes in a quotation, which it cannot leave, unless a reader would fetch."""
    marked = with_titles(markdown_of(view), view)
    text = plain.inert(with_titles(view.answer, view, str)).strip("\n")
    if not has_markup(tokens_of(marked)):
        return _prose(text)
    is_misread = prose_html(marked) != prose_html(text)  # its data would be taken for markup
    return (
        _fenced(text) if is_misread or _ACTIVE.search(text) else "> " + text.replace("\n", "\n> ")
    )


def _prose(text: str) -> str:
    """Paragraphs where that is safe, else a code block. Escapes would spoil the file as text."""
    text = plain.inert(text).strip("\n")
    return _fenced(text) if _MARKUP.search(text) else re.sub(r"(?<=.)\n(?=.)", "  \n", text)


def _fenced(text: str, language: str = "text") -> str:
    fence = _backticks(text, at_least=3)
    body = plain.inert(text).rstrip("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def _code(text: str) -> str:
    ticks = _backticks(text, at_least=1)
    pad = " " if "`" in text else ""
    return f"{ticks}{pad}{plain.one_line(text)}{pad}{ticks}"


def _backticks(text: str, *, at_least: int) -> str:
    """More backticks than stand together anywhere in the text."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _page(result: RunResult) -> str:
    body = run_to_html(view_of(result), unfold_plan=True)
    return _PAGE.format(title=escape(one_line(result.input, 80)), body=body)


_FORMATS: dict[str, Callable[[RunResult], str]] = {
    ".html": _page,
    ".htm": _page,
    ".md": result_to_markdown,
    ".svg": lambda result: plan_to_svg(result.plan.steps),
    ".mmd": lambda result: plan_to_mermaid(result.plan.steps),
}


def check_report_path(path: str | os.PathLike[str]) -> Path:
    """The file to write. This can be asked before a run, so that its report is not lost.

    Raises:
        ConfigurationError: The extension is unknown, or the place cannot be written.
    """
    target = Path(os.path.expanduser(path))
    try:
        problem = _problem(target)
    except (OSError, ValueError) as error:
        problem = str(error)
    if problem:
        raise _refusal(target, problem)
    return target


def _problem(target: Path) -> str | None:
    if target.suffix.lower() not in _FORMATS:
        return "end its name in .html or .md, or in .svg or .mmd for the diagram alone"
    if target.resolve().is_dir():
        return "it is a folder; name a file"
    if not target.parent.is_dir():
        return f"there is no folder {str(target.parent)!r}; create it first"
    if not all(os.access(place, os.W_OK) for place in (target, target.parent) if place.exists()):
        return "you may not write there; choose another place"
    return None


def write_report(result: RunResult, path: str | os.PathLike[str]) -> None:
    """Write a run as `.html` or `.md`, or its diagram as `.svg` or `.mmd`, atomically.

    Raises:
        ConfigurationError: The extension is unknown, or the file cannot be written.
    """
    target = check_report_path(path)
    try:
        write_atomically(target, _FORMATS[target.suffix.lower()](result).encode())
    except OSError as error:
        raise _refusal(target, error.strerror or str(error)) from error


def _refusal(target: Path, problem: str) -> ConfigurationError:
    return ConfigurationError(f"Cannot write the report {str(target)!r}: {problem}.")
