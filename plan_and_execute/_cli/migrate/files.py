"""Finding, reading and replacing the files to migrate."""

import codecs
import os
import re
import tokenize
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from plan_and_execute._cli.migrate.findings import Leftover, MigrationError, Rewrite
from plan_and_execute._cli.migrate.notebook import rewrite_notebook
from plan_and_execute._cli.migrate.source import rewrite_script
from plan_and_execute._cli.migrate.statements import split_lines
from plan_and_execute._core.formats.files import write_atomically

_SUFFIXES = (".py", ".pyi", ".pyw", ".ipynb")
_NOT_THE_USERS = ("__pycache__", "dist-packages", "node_modules", "site-packages", "venv")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_IMPORTS_COMPAT = re.compile(r"[^#]*?\b(?:from|import) plan_and_execute(?:\.| import )compat\b")
_MAX_MEGABYTES = {"script": 5, "notebook": 200}


@dataclass(frozen=True, slots=True)
class Migration:
    """A file's migration, not yet written."""

    rewrites: list[Rewrite]
    content: bytes | None
    """`None` if nothing changes."""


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


def migrate_file(path: Path) -> Migration:
    """Raises `MigrationError` or `OSError`."""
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
    return Migration(rewrites, None if after == before else after.encode(encoding))


def replace_file(path: Path, content: bytes) -> None:
    """Swap in the new content at once, keeping the file's mode. A link is written through."""
    if not os.access(path, os.W_OK):
        raise MigrationError("It is read-only.")
    write_atomically(path, content)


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
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise MigrationError("It is UTF-16, which Python and Jupyter refuse. Save it as UTF-8.")
    try:
        encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)
        text = data.decode(encoding)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise MigrationError(f"Its text cannot be read ({error}). Save it as UTF-8.") from None
    if text.encode(encoding) != data:
        raise MigrationError(f"It would not survive rewriting as {encoding}. Save it as UTF-8.")
    return text, encoding
