"""`plan-and-execute migrate`: rewrite LangChain 0.x imports, and say what is left to do."""

import difflib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from plan_and_execute._cli.migrate.files import files_in, migrate_file, replace_file
from plan_and_execute._cli.migrate.findings import MigrationError, Rewrite
from plan_and_execute._cli.migrate.statements import split_lines
from plan_and_execute._core.redaction import redact
from plan_and_execute._core.render.plain import count, inert, one_line


@dataclass(slots=True)
class _Report:
    """What one `migrate` command has changed, failed at, and left for a person to do."""

    seen: set[str] = field(default_factory=set)
    changed: int = 0
    failures: int = 0
    leftovers: list[str] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)

    def add_leftovers(self, path: Path, rewrite: Rewrite) -> None:
        place = _place(path, rewrite)
        self.leftovers += [f"{place}:{left.line}: {left.message}" for left in rewrite.leftovers]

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
        migration = on_disk = migrate_file(path)
        if write and migration.content is not None:
            replace_file(path, migration.content)
            on_disk = migrate_file(path)  # its leftovers are on other lines now
    except (MigrationError, OSError) as error:
        report.fail(path, error)
        return
    report.changed += migration.content is not None
    for rewrite in on_disk.rewrites:
        report.add_leftovers(path, rewrite)
    for rewrite in migration.rewrites:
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
    encoding = stream.encoding or "utf-8"
    for line in lines:
        print(
            inert(redact(line)).encode(encoding, "backslashreplace").decode(encoding), file=stream
        )
