"""`plan-and-execute migrate`: rewrite LangChain 0.x imports, and say what is left to do."""

import difflib
import os
import re
import sys
import tokenize
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from plan_and_execute._cli.migrate.leftovers import Leftover, MigrationError, Rewrite
from plan_and_execute._cli.migrate.notebook import rewrite_notebook
from plan_and_execute._cli.migrate.source import rewrite_script, split_lines
from plan_and_execute._plan.drawing.plain import count, inert, one_line
from plan_and_execute._plan.files.text_files import write_atomically
from plan_and_execute._plan.values.redaction import redact

_SUFFIXES = (".py", ".pyi", ".pyw", ".ipynb")
_NOT_THE_USERS = ("__pycache__", "dist-packages", "node_modules", "site-packages", "venv")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_IMPORTS_COMPAT = re.compile(r"[^#]*?\b(?:from|import) plan_and_execute(?:\.| import )compat\b")
_MAX_MEGABYTES = {"script": 5, "notebook": 200}


def files_in(path: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """The path itself, or the scripts and notebooks under a directory.

    Hidden directories, environments and links are passed over.
    """
    if not os.path.isdir(path):
        yield path
        return
    for folder, subfolders, names in os.walk(path, onerror=on_error):
        subfolders[:] = sorted(name for name in subfolders if _is_the_users(Path(folder, name)))
        for name in sorted(names):
            file = Path(folder, name)
            is_code = file.suffix.lower() in _SUFFIXES and not name.startswith("._")
            if is_code and not file.is_symlink():
                yield file


def migrate_file(path: Path) -> tuple[list[Rewrite], bytes | None]:
    """What happens in it, and its new content, if any. Raises `MigrationError` or `OSError`."""
    kind = "notebook" if path.suffix.lower() == ".ipynb" else "script"
    before, encoding = _read(path, kind)
    if kind == "notebook":
        after, rewrites = rewrite_notebook(before)
    else:
        rewrites = [rewrite_script(before)]
        after = rewrites[0].after
    if shadow := _shadow_in(path.parent):
        for rewrite in rewrites:
            rewrite.leftovers += _hidden_import(rewrite.after, shadow)
    return rewrites, None if after == before else after.encode(encoding)


def _shadow_in(folder: Path) -> Path | None:
    """The user's own module that a script in this folder would import in place of our package."""
    module, package = folder / "plan_and_execute.py", folder / "plan_and_execute"
    if os.path.isfile(module):
        return module
    is_ours = os.path.isdir(package / "compat")
    return package if os.path.isfile(package / "__init__.py") and not is_ours else None


def _hidden_import(code: str, shadow: Path) -> list[Leftover]:
    advice = f"{shadow} hides the plan_and_execute package from code run in its folder. Rename it."
    lines = enumerate(split_lines(code), 1)
    return [Leftover(number, advice) for number, line in lines if _IMPORTS_COMPAT.match(line)][:1]


def _is_the_users(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _NOT_THE_USERS:
        return False
    return not any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _read(path: Path, kind: str) -> tuple[str, str]:
    """The file's text, with its line ends untouched, and the encoding that restores it."""
    size = path.stat().st_size
    if not path.is_file() or path.suffix.lower() not in ("", *_SUFFIXES):
        raise MigrationError("It is not a Python script or a notebook.")
    if size > _MAX_MEGABYTES[kind] * 1_000_000:
        raise MigrationError(f"It is over {_MAX_MEGABYTES[kind]} MB, the limit for a {kind}.")
    data = path.read_bytes()
    try:
        encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)
        text = data.decode(encoding)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise MigrationError(f"Its text cannot be read ({error}). Save it as UTF-8.") from None
    if text.encode(encoding) != data:
        raise MigrationError(f"It would not survive rewriting as {encoding}. Save it as UTF-8.")
    return text, encoding


@dataclass(slots=True)
class _Report:
    """What one `migrate` command has changed, failed at, and left for a person to do."""

    seen: set[str] = field(default_factory=set)
    changed: int = 0
    failures: int = 0
    leftovers: list[str] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)

    def fail(self, path: object, error: MigrationError | OSError) -> None:
        self.failures += 1
        reason = getattr(error, "strerror", None) or error
        _show([one_line(f"{path}: not migrated. {reason}")], sys.stderr)


def run_migrate(paths: Sequence[str], *, write: bool) -> int:
    """Print the diff for these files and directories and, with `write`, apply it.

    Returns:
        The exit code: 1 if a file could not be read, parsed or written, else 0.
    """
    report = _Report()
    for given in paths:
        for path in files_in(Path(given), lambda error: report.fail(error.filename, error)):
            if os.path.realpath(path) not in report.seen:
                report.seen.add(os.path.realpath(path))
                _migrate(path, report, write=write)
    _show(_summary(report, write=write), sys.stdout)
    return 1 if report.failures else 0


def _migrate(path: Path, report: _Report, *, write: bool) -> None:
    try:
        rewrites, content = migrate_file(path)
        on_disk = rewrites
        if write and content is not None:
            if not os.access(path, os.W_OK):
                raise MigrationError("It is read-only.")
            write_atomically(path, content)
            on_disk, _ = migrate_file(path)  # its leftovers are on other lines now
    except (MigrationError, OSError) as error:
        report.fail(path, error)
        return
    report.changed += content is not None
    for rewrite in on_disk:
        place = _place(path, rewrite)
        report.leftovers += [f"{place}:{left.line}: {left.message}" for left in rewrite.leftovers]
    for rewrite in rewrites:
        report.packages |= rewrite.packages
        report.unchecked |= rewrite.unchecked
        _show(_diff(_place(path, rewrite), rewrite), sys.stdout)


def _place(path: Path, rewrite: Rewrite) -> str:
    return one_line(str(path) if rewrite.cell is None else f"{path} (cell {rewrite.cell})")


def _diff(place: str, rewrite: Rewrite) -> Iterator[str]:
    before, after = (
        [line.rstrip("\r\n") for line in split_lines(code)]
        for code in (rewrite.before, rewrite.after)
    )
    # No context: in old scripts, the line after the imports often sets a key.
    return difflib.unified_diff(before, after, place, place, n=0, lineterm="")


def _summary(report: _Report, *, write: bool) -> Iterator[str]:
    if report.leftovers:
        yield from ["", "Change by hand:", *(f"  {line}" for line in report.leftovers)]
    if report.packages:
        yield from ["", "This code needs:", f"  pip install {' '.join(sorted(report.packages))}"]
        yield "An integration, such as a vector store or a tool, may need a package of its own too."
    if report.unchecked:
        names = ", ".join(sorted(report.unchecked))
        yield f"Imports from {names} could not be checked. Install, then migrate again."
    yield ""
    files = f"{report.changed} of {count(len(report.seen), 'file')}"
    if write or not report.changed:
        yield f"Changed {files}."
    else:
        yield f"Would change {files}. Add --write to do it."
    if report.failures:
        yield f"{count(report.failures, 'file')} could not be migrated."


def _show(lines: Iterable[str], stream: TextIO) -> None:
    for line in lines:
        print(inert(redact(line)), file=stream)
