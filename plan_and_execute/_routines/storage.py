"""Where `routines=` keeps things: a folder or a LangChain store, as bytes by key. It all blocks."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from langchain_core.stores import BaseStore

from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.files.routine_files import LEARNED
from plan_and_execute._plan.files.text_files import write_atomically

Place: TypeAlias = str | os.PathLike[str] | BaseStore[str, Any]
RoutinesOption: TypeAlias = Place | Callable[[Any], Any]
MAX_FILE_BYTES = 40_000


@dataclass(frozen=True)
class Folder:
    path: Path

    def programs(self) -> dict[str, bytes | OSError]:
        """Each `.py` file as it is now. One that is too long is cut just past the limit."""
        if not self.path.exists():
            return {}
        with os.scandir(self.path) as entries:
            return {entry.name: _content(entry) for entry in entries if _is_program(entry.name)}

    def get(self, key: str) -> bytes | None:
        try:
            return (self.path / key).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, key: str, data: bytes) -> None:
        (path := self.path / key).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)

    def keys(self, folder: str) -> list[str]:
        return [f"{folder}/{path.name}" for path in (self.path / folder).glob("*.json")]

    def delete(self, key: str) -> None:
        (self.path / key).unlink(missing_ok=True)

    def add(self, key: str, data: bytes) -> bool:
        """Like `put`, but it does nothing, and gives `False`, if the key is taken."""
        (path := self.path / key).parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(data)
        except FileExistsError:
            return False
        return True


@dataclass(frozen=True)
class Store:
    """Has the methods of `Folder`."""

    store: BaseStore[str, Any]

    def programs(self) -> dict[str, bytes | OSError]:
        keys = [key for key in self.store.yield_keys() if _is_program(key)]
        found = zip(keys, self.store.mget(keys), strict=True)
        return {key: _as_bytes(data) for key, data in found if data is not None}

    def get(self, key: str) -> bytes | None:
        [data] = self.store.mget([key])
        return None if data is None else _as_bytes(data)

    def put(self, key: str, data: bytes) -> None:
        self.store.mset([(key, data)])

    def keys(self, folder: str) -> list[str]:
        return [key.replace(os.sep, "/") for key in self.store.yield_keys(prefix=folder)]

    def delete(self, key: str) -> None:
        self.store.mdelete([key])

    def add(self, key: str, data: bytes) -> bool:
        """A store has no lock, so each writer first makes a claim. Only a lone one writes."""
        claims = f"{LEARNED}claims/{key}"
        self.put(claim := f"{claims}/{secrets.token_hex(8)}", b"claimed")
        try:
            is_alone = len([*self.store.yield_keys(prefix=claims)]) == 1
            if is_free := is_alone and self.get(key) is None:
                self.put(key, data)
            return is_free
        finally:
            self.store.mdelete([claim])


Storage: TypeAlias = Folder | Store


def storage_at(place: Any) -> Storage:
    """Raises `ConfigurationError` if it is neither a path nor a store."""
    if hasattr(place, "mget"):
        return Store(place)
    if isinstance(place, os.PathLike) or (isinstance(place, str) and place):
        return Folder(Path(place).expanduser().absolute())
    raise ConfigurationError(
        "routines must be a folder, a LangChain store that takes bytes, or a function from the "
        f"run's context to either, not {place!r}."
    )


def _is_program(name: str) -> bool:
    return name.lower().endswith(".py") and not name.startswith((".", "__")) and "/" not in name


def _as_bytes(data: Any) -> bytes:
    return data if isinstance(data, bytes) else str(data).encode(errors="replace")


def _content(entry: os.DirEntry[str]) -> bytes | OSError:
    try:
        if not entry.is_file():
            return OSError("it is not a file")
        with open(entry.path, "rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return error
