"""What each tool has really returned, kept beside the routines.

A record's key holds a digest of its content. A writer adds the merger of those that it read, and
only then deletes them, so neither two processes nor two branches of a repository lose anything.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.arguments import json_types
from plan_and_execute._plan.files.routine_files import LEARNED
from plan_and_execute._plan.surprises import is_error, says_nothing_matches
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.redaction import redact
from plan_and_execute._plan.values.shapes import Shape, in_words, json_types_of, learned, merged
from plan_and_execute._routines.shelf import Source, storage_in
from plan_and_execute._routines.storage import Storage
from plan_and_execute._runtime.context import current_context
from plan_and_execute._runtime.modes import Mode

_RESULTS = f"{LEARNED}results"
_NOTHING = Shape.model_construct()


class Shapes:
    """The records in a storage as they are now. It blocks."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.broken: list[str] = []
        """The keys that were read, and hold no record."""
        self._keys: defaultdict[str, list[str]] = defaultdict(list)
        for key in sorted(storage.keys(_RESULTS)):
            self._keys[key.rsplit(".", 3)[0]].append(key)

    def of(self, tool: ToolSpec) -> Shape:
        """Only what was seen of the tool as it is now."""
        shapes = []
        for key in self._keys.get(_stem(tool), ()) if self._keys else ():
            if key.startswith(_start(tool)) and (data := self._storage.get(key)) is not None:
                try:
                    shapes.append(Shape.model_validate_json(data))
                except ValueError:
                    self.broken.append(key)
        return merged(*shapes) if shapes else _NOTHING

    def add(self, tool: ToolSpec, new: Shape) -> None:
        """Nothing is written unless something is new, or a record of the tool is broken."""
        known, old = self.of(tool), self._keys.get(_stem(tool), [])
        if (shape := learned(known, new, _is_private)) == known and not {*old} & {*self.broken}:
            return
        text = shape.model_dump_json(indent=1, exclude_defaults=True) + "\n"
        self._storage.put(key := f"{_start(tool)}{digest(text)[:8]}.json", text.encode())
        for other in {*old} - {key}:
            self._storage.delete(other)


async def with_shapes(
    mode: Mode, source: Source | None, context: Any, settings: RunSettings
) -> RunSettings:
    """The settings of a run that is to be planned, with what each tool has returned."""

    def told(storage: Storage) -> tuple[ToolSpec, ...]:
        shapes = Shapes(storage)
        return tuple(_with_shape(tool, shapes.of(tool)) for tool in settings.tools or ())

    if source is not None and settings.plan is None and settings.tools:
        with suppress(Exception):  # the run's warnings say so when it ends
            if (storage := await storage_in(mode, source, context)) is not None:
                return replace(settings, tools=await mode.call(told, None, storage))
    return settings


def _with_shape(tool: ToolSpec, shape: Shape) -> ToolSpec:
    if (words := in_words(shape)) in ("", tool.returns):
        return tool
    texts = tuple(text for text in shape.texts if not is_error(text, tool))
    types = json_types_of(shape)
    may_be_list = "array" in {*types, *json_types(tool.output_schema or {})}
    return replace(
        tool,
        seen=words,
        seen_types=types,
        seen_texts=texts,
        seen_for_empty=tuple(t for t in texts if may_be_list and says_nothing_matches(t, tool)),
        seen_values={path.rpartition(".")[2]: seen for path, seen in shape.values.items() if seen},
    )


def keep_shapes(storage: Storage, settings: RunSettings, found: Mapping[str, str]) -> list[str]:
    """Add what a run has `found`, as JSON by tool. Gives a warning for each broken record."""
    shapes = Shapes(storage)
    for tool in settings.tools or ():
        if tool.name in found:
            shapes.add(tool, Shape.model_validate_json(found[tool.name]))
        else:
            shapes.of(tool)
    return [f"{key!r} is no record of a tool's results, and was not used." for key in shapes.broken]


def _is_private(text: str) -> bool:
    """Whether it is a secret, or is personal data to the current job's middleware."""
    context = current_context()
    assert context is not None
    return context.safeguards.detects(text) or redact(text, context.run.secrets) != text


def _stem(tool: ToolSpec) -> str:
    """Any system can have it as a file's name."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", tool.name)[:60]
    return f"{_RESULTS}/{name}-{digest(tool.name)[:4]}"


def _start(tool: ToolSpec) -> str:
    version = digest([tool.description, tool.parameters, tool.required, tool.returns])
    return f"{_stem(tool)}.{version[:8]}."
