"""Writing a file all at once."""

import os
import secrets
import shutil
from pathlib import Path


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
