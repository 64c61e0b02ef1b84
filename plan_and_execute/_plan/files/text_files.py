"""Text files: read however an editor saved them, and written all at once.

The limits on size and depth are here too. Replies share them with files.
"""

import json
import os
import re
import secrets
import shutil
from pathlib import Path
from typing import Any

from plan_and_execute._plan.errors import PlanError

MAX_BYTES = 2**20
MAX_DEPTH = 100
TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."


_FENCED = re.compile(r"```[\w-]*+[ \t]*+\n(.*)```\s*+", re.DOTALL)


class LimitError(PlanError):
    """The input is too large or too deep, so no other way of reading it is tried."""


class CutOffError(PlanError):
    """The text stops before its end, as a reply does at the model's token limit."""


def read_text(path: str | os.PathLike[str]) -> str:
    """A UTF-8, UTF-16 or UTF-32 file, with no BOM and with `\\n` line endings.

    Raises:
        PlanError: It cannot be read, is in another encoding, or is over 1 MB.
    """
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise PlanError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from error
    if len(data) > MAX_BYTES:
        raise LimitError(f"{name} is over the limit of 1 MB.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    else:
        return plain_lines(text)
    # Raised out here, as the decoder's error holds the file's bytes, and those may be keys.
    raise PlanError(f"{name}, line {line}, is not UTF-8 or UTF-16 text. Save the file as UTF-8.")


def plain_lines(text: str) -> str:
    """The text with no BOM and with `\\n` line endings."""
    return re.sub(r"\r\r?\n|\r", "\n", text.lstrip("\ufeff"))


def check_size(text: str) -> None:
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise LimitError("It is over the limit of 1 MB.")


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return
        level = [
            each for item in nested for each in (item.values() if isinstance(item, dict) else item)
        ]
    raise LimitError(TOO_DEEP)


def unfenced(text: str) -> str:
    """The inside of a reply that is one code block; any other as it is."""
    match = _FENCED.fullmatch(text)
    return match[1].rstrip() if match else text


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Put the data at the path, or leave what is there. A link is written through."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                _copy_permissions(target, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(source: Path, to: Path) -> None:
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container, on the host's files
        os.chown(to, source.stat().st_uid, source.stat().st_gid)
    shutil.copymode(source, to)
