"""Keeping on disk what llama.cpp made of a prompt's fixed start, which takes a CPU minutes."""

import json
import secrets
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from plan_and_execute._plan.values.fingerprints import digest

FIXED = "fixed_messages"
"""In a request: how many of its first messages are ours alone, and so may be kept."""


class Prefixes:
    """Those of one server. `folder` is its `slot_save_path`, and `model` names its weights."""

    def __init__(self, http: Any, folder: Path, model: str) -> None:
        self._http, self._folder, self._model = http, folder, model
        self._loaded: set[str] = set()
        self._lock = threading.Lock()

    def load_for(self, body: bytes) -> None:
        """See that the server knows the fixed start of this request. It blocks."""
        request = json.loads(body or "{}")
        if FIXED not in request:
            return
        messages = request["messages"][: request[FIXED]]
        name = f"{digest([self._model, messages])}.bin"
        with self._lock:
            if name not in self._loaded:
                self._load(name, [*messages, {"role": "user", "content": "?"}])
                self._loaded.add(name)

    def _load(self, name: str, messages: list[Any]) -> None:
        """A file that is missing, damaged or out of date only means that the text is read."""
        # The server moves its last prompt to its memory for a new one, but not for a file.
        self._post("/completion", prompt=".", n_predict=1)
        self._post("/slots/0?action=restore", filename=name)
        timings = self._post("/v1/chat/completions", messages=messages, max_tokens=1).get("timings")
        if timings is None or timings["prompt_n"] < timings["cache_n"]:
            return
        unfinished = self._folder / f"{secrets.token_hex()}.partial"
        saved = self._post("/slots/0?action=save", filename=unfinished.name)
        with suppress(OSError):
            # Another request may have come between, and its words must not stay on disk.
            if saved.get("n_saved") == timings["prompt_n"] + timings["cache_n"]:
                unfinished.replace(self._folder / name)
        with suppress(OSError):
            unfinished.unlink()

    def _post(self, path: str, **fields: Any) -> Any:
        return self._http.post(path, json=fields).json()
