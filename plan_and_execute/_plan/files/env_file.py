"""Finding the project's `.env`, and telling whether it is the user's own."""

import os
import stat
import sys
from pathlib import Path


def find_env_file() -> Path | None:
    """The nearest `.env` at or above the working directory, and no higher than the project's root.

    The root is that of the repository or, outside one, the nearest folder with `pyproject.toml`.
    """
    folders = [Path.cwd(), *Path.cwd().parents]
    marks = (folder / name for name in (".git", "pyproject.toml") for folder in folders)
    root = next(filter(os.path.exists, marks), None)
    files = (
        folder / ".env" for folder in folders if not root or folder.is_relative_to(root.parent)
    )
    # Not `isfile`, since a password manager may serve it through a pipe.
    return next((file for file in files if os.path.exists(file) and not file.is_dir()), None)


def others_can_write(file: Path) -> bool:
    """Whether anyone but this user and root may have written it. Windows does not say."""
    if sys.platform == "win32":
        return False
    about = file.stat()
    is_shared = about.st_mode & stat.S_IWGRP and not _has_private_group(file)
    return bool(about.st_uid not in (0, os.geteuid()) or about.st_mode & stat.S_IWOTH or is_shared)


def _has_private_group(file: Path) -> bool:
    """Many systems give each user a group of their own, and let it write every new file."""
    try:
        return file.group() == file.owner()
    except KeyError:  # they have no names, as in a container
        return file.stat().st_gid == file.stat().st_uid
