"""The routines that a run can use, and the few of them that best match its task."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

from langchain_core.runnables import ensure_config
from langgraph.runtime import get_runtime

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.routine_files import note_key
from plan_and_execute._plan.files.text_files import plain_lines
from plan_and_execute._plan.python.code_checks import code_problems
from plan_and_execute._plan.python.library import BUILTINS, INPUTS, OWN_NAMES
from plan_and_execute._plan.python.routine import Routine, with_callees
from plan_and_execute._plan.python.scope import functions_of, tools_named_by
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.ranking import best_matches
from plan_and_execute._routines.storage import MAX_FILE_BYTES, Storage, storage_at
from plan_and_execute._runtime.modes import Mode

Source = Storage | Callable[[Any], Any]
"""What a planner holds of its `routines=`."""
_MAX_CACHED_FILES = 20_000
_MOST_SHOWN = 5
_SHOWN_CHARS = 8000
"""Only the best match may take the source that is shown past this."""
_QUOTATION = re.compile(r"""(?<!\w)(['"])(?=.{40})(?:(?!\1\W).){40,}?\1(?!\w)""", re.DOTALL)


async def storage_for(mode: Mode, source: Source, settings: RunSettings) -> Storage | None:
    """That of the current job's run. A function may give `None`, for a run that has none."""
    context = get_runtime().context if callable(source) and settings.run_id else None
    return await storage_in(mode, source, context)


async def storage_in(mode: Mode, source: Source, context: Any) -> Storage | None:
    """The same for a run with this context."""
    if not callable(source):
        return source
    place = await mode.settle(await mode.call(source, None, context))
    return None if place is None else storage_at(place)


def may_add(source: Source, settings: RunSettings) -> bool:
    """A run that may be one user's among many adds only to a place that was chosen for it."""
    threads = [settings.thread_id, ensure_config()["configurable"].get("thread_id")]  # a graph's
    is_one_of_many = settings.brought or settings.injected or threads != [None, None]
    return callable(source) or not is_one_of_many


class Shelf:
    """The routines in a storage as they are now, for a run with these settings. It blocks.

    Beside each version of a routine is a note: the tools that it worked with, or that it failed.
    A person's edit makes a new version, which has no note.
    """

    def __init__(self, storage: Storage, settings: RunSettings) -> None:
        self.storage, self._settings = storage, settings
        self.routines: dict[str, Routine] = {}
        self.problems: dict[str, str] = {}
        """By file: why it cannot be used, as far as that has been looked into."""
        self._fits: dict[str, bool] = {}
        self._functions = functions_of(settings.tools or ())
        self.reserved = {*self._functions, *BUILTINS, *OWN_NAMES, INPUTS}
        """The names that no routine can have."""
        self.files = storage.programs()
        for file, data in sorted(self.files.items()):
            if isinstance(found := _routine_in(file, data), str):
                self.problems[file] = found
            elif found.name in self.reserved:
                self.problems[file] = "A tool, or a function of Python's, has that name."
            else:
                self.routines[found.name] = found

    def best(self, task: str) -> dict[str, Routine]:
        """The usable ones that best match, best first, each followed by those that it calls."""
        every = [*self.routines.values()]
        # A long quotation, such as a mail's text, says nothing of what is to be done with it.
        order = best_matches(_QUOTATION.sub(" ", task), (routine.about for routine in every))
        if len(every) <= _MOST_SHOWN:  # the task may be in other words, or another language
            order = [*dict.fromkeys([*order, *range(len(every))])]
        shown: dict[str, Routine] = {}
        for routine in islice(filter(self.is_usable, (every[at] for at in order)), _MOST_SHOWN):
            more = shown | with_callees([routine.name], self.routines)
            if not shown or sum(len(each.source) for each in more.values()) <= _SHOWN_CHARS:
                shown = more
        return shown

    def is_usable(self, routine: Routine) -> bool:
        """Whether it, and each that it calls, can run with this run's tools."""
        for name, each in with_callees([routine.name], self.routines).items():
            if name not in self._fits:
                self._fits[name] = self._is_fit(each)
            if not self._fits[name]:
                return False
        return True

    def _is_fit(self, routine: Routine) -> bool:
        note = self.storage.get(note_key(routine.version))
        has_failed = self.storage.get(self._failure_key(routine)) is not None
        if has_failed or (note is not None and note.strip() != self._note_on(routine)):
            return False
        callees = dict.fromkeys(routine.needs & self.routines.keys())
        step = Step(id=0, code=routine.source, args=callees)
        problems = code_problems(step, [], self._settings.tool_named, {})
        if problems and not self._settings.is_scoped:
            self.problems[f"{routine.name}.py"] = problems[0]
        return not problems

    def _note_on(self, routine: Routine) -> bytes:
        """What its tools are now, with the order of their parameters."""
        tools = map(self._settings.spec_of, sorted(tools_of([routine], self._settings)))
        seen = {
            t.name: digest([t.description, [*t.parameters.items()], t.required, t.returns])
            for t in tools
        }
        return json.dumps({"routine": routine.name, "tools": seen}).encode()

    def note_success(self, routine: Routine, *, is_new: bool = False) -> None:
        """From now on it is offered only while its tools stay as they are."""
        if is_new or self.storage.get(note_key(routine.version)) is None:
            self.storage.put(note_key(routine.version), self._note_on(routine))
        if is_new:
            self.storage.delete(self._failure_key(routine))

    def note_failure(self, routine: Routine) -> None:
        note = json.dumps({"routine": routine.name, "failed": True})
        self.storage.put(self._failure_key(routine), note.encode())

    def _failure_key(self, routine: Routine) -> str:
        """One that it calls may be why it failed, so an edit of that one counts too."""
        callees = with_callees(sorted(routine.needs), self.routines).values()
        return note_key(digest([each.version for each in (routine, *callees)]))


def tools_of(routines: Iterable[Routine], settings: RunSettings) -> set[str]:
    """The names of the run's tools that the routines call, or lend to `ask`."""
    steps = (Step(id=0, code=routine.source) for routine in routines)
    return {name for step in steps for name in tools_named_by(step, settings.tools or ())}


@lru_cache(maxsize=_MAX_CACHED_FILES)
def _routine_in(file: str, data: bytes | OSError) -> Routine | str:
    """The file's routine, or why it has none."""
    if isinstance(data, OSError):
        return f"It cannot be read: {data.strerror or data}."
    if len(data) > MAX_FILE_BYTES:
        return f"It is over the limit of {MAX_FILE_BYTES:,} bytes."
    try:
        routine = Routine.of(plain_lines(data.decode(json.detect_encoding(data))))
    except UnicodeError:
        return "Save it as UTF-8."
    except PlanError as error:
        return str(error)
    is_named = unicodedata.normalize("NFKC", file) == f"{routine.name}.py"
    return routine if is_named else f"Name it after its function: {routine.name}.py."
