"""A run saved as a file, in the format that the file's extension names."""

import os
from collections.abc import Callable
from html import escape
from pathlib import Path

from plan_and_execute._core.errors import ConfigurationError
from plan_and_execute._core.formats.files import write_atomically
from plan_and_execute._core.render.markdown import result_to_markdown
from plan_and_execute._core.render.mermaid import plan_to_mermaid
from plan_and_execute._core.render.plain import one_line
from plan_and_execute._core.render.run_html import run_to_html
from plan_and_execute._core.render.run_view import RunView
from plan_and_execute._core.render.svg import plan_to_svg
from plan_and_execute._core.result import RunResult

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


def _page(result: RunResult) -> str:
    body = run_to_html(RunView.of(result), unfold_plan=True)
    return _PAGE.format(title=escape(one_line(result.input, 80)), body=body)


_FORMATS: dict[str, Callable[[RunResult], str]] = {
    ".html": _page,
    ".htm": _page,
    ".md": result_to_markdown,
    ".svg": lambda result: plan_to_svg(result.plan.steps),
    ".mmd": lambda result: plan_to_mermaid(result.plan.steps),
}


def check_report_path(path: str | os.PathLike[str]) -> None:
    """Refuse, before a run, a path that its report could not be written to.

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
    check_report_path(path)
    target = Path(os.path.expanduser(path))
    try:
        write_atomically(target, _FORMATS[target.suffix.lower()](result).encode())
    except OSError as error:
        raise _refusal(target, error.strerror or str(error)) from error


def _refusal(target: Path, problem: str) -> ConfigurationError:
    return ConfigurationError(f"Cannot write the report {str(target)!r}: {problem}.")
