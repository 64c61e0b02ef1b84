"""What is kept of a run that has ended. Whatever goes wrong here is only a warning."""

import logging
import threading
from itertools import count

from plan_and_execute._engine.jobs import LearnJob
from plan_and_execute._engine.lessons import may_keep_functions
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.python.routine import Routine, gist
from plan_and_execute._plan.python.syntax import parse
from plan_and_execute._routines.harvest import routines_in
from plan_and_execute._routines.shapes import keep_shapes
from plan_and_execute._routines.shelf import Shelf, Source, may_add, storage_for
from plan_and_execute._routines.storage import MAX_FILE_BYTES, Storage
from plan_and_execute._runtime.failures import to_failure
from plan_and_execute._runtime.modes import Mode

logger = logging.getLogger("plan_and_execute")
_ONLY_READS = (
    "This run adds nothing to the routines, since it may be one user's among many: it has a "
    "context, a thread_id, configurable values or an injected input. To let it learn, pass "
    "routines= a function from its context to a folder or a store."
)
_FAILED = "The routine {} failed in its own code, and is not offered until its file is edited."
_MAX_WARNINGS = 10
_MAX_NAME_BYTES = 100
_DEVICES = {"con", "prn", "aux", "nul", *(f"{p}{n}" for p in ("com", "lpt") for n in range(10))}
"""Windows allows no file of these names."""
_keeping = threading.Lock()
"""So that runs which end together keep one copy of a function."""


async def learn(
    mode: Mode, source: Source, job: LearnJob, settings: RunSettings, *, keeps_functions: bool
) -> tuple[str, ...]:
    """Bring the run's storage up to date. Gives the run's warnings about it."""
    adds = may_add(source, settings)
    warnings = [] if adds else [_ONLY_READS]

    def work(storage: Storage) -> None:
        shelf = Shelf(storage, settings)
        shelf.best(settings.task)  # finds the problems that kept a file from the planner
        problems = [*shelf.problems.items()][:_MAX_WARNINGS]
        warnings.extend(f"The routine {file!r} cannot be used. {why}" for file, why in problems)
        if adds:
            _learn(shelf, job, settings, keeps_functions)
            warnings.extend(map(_FAILED.format, job.failed))
        warnings.extend(keep_shapes(storage, settings, job.shapes if adds else {}))

    try:
        if (storage := await storage_for(mode, source, settings)) is not None:
            await mode.call(work, None, storage)
    except Exception as error:
        warnings.append(f"The routines could not be read or kept. {to_failure(error).message}")
    return tuple(warnings)


def _learn(shelf: Shelf, job: LearnJob, settings: RunSettings, keeps_functions: bool) -> None:
    for versions, note in ((job.failed, shelf.note_failure), (job.worked, shelf.note_success)):
        for name, version in versions.items():
            if (routine := shelf.routines.get(name)) and routine.version == version:
                note(routine)
    if not may_keep_functions(settings):
        logger.info("No routine is kept from a given plan, or after an earlier turn's results.")
    elif not keeps_functions:
        logger.info("No routine is kept from a small model.")
    elif not job.program:
        logger.info("No routine is kept, since no code of this run completed as first written.")
    elif new := routines_in(job.program, job.called, job.linked, settings):
        with _keeping:
            shelf, names = Shelf(shelf.storage, settings), dict[str, str]()
            for routine in new:
                names[routine.name] = _keep(shelf, routine.renamed(names), {r.name for r in new})


def _keep(shelf: Shelf, routine: Routine, siblings: set[str]) -> str:
    """Keep it under the first name that is free, unless it is there already. Gives that name."""
    stem = routine.name.strip("_").encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    stem = stem if stem.isidentifier() else "routine"
    # A routine that calls a deleted one must not come to call this one.
    missed = {name for each in shelf.routines.values() for name in each.needs}
    taken = {*(file[:-3].casefold() for file in shelf.files), *_DEVICES}
    others = shelf.reserved | missed | routine.needs | (siblings - {routine.name})
    for number in count(1):
        name = stem if number == 1 else f"{stem}_{number}"
        own, there = routine.renamed({routine.name: name}), shelf.routines.get(name)
        if there is not None and gist(parse(own.source)) == gist(parse(there.source)):
            shelf.note_success(there, is_new=True)  # whatever was noted of it, it has just worked
            break
        if name.casefold() in taken or name in others:
            continue
        if len(data := own.source.encode()) > MAX_FILE_BYTES or number > len(taken) + len(others):
            raise OSError(f"{routine.name} is too long, or no name is free for it.")
        if shelf.storage.add(f"{name}.py", data):
            shelf.note_success(own, is_new=True)
            break
    return name
