"""The errors we raise. A run that goes wrong returns a result instead; see `RunResult`."""

import importlib
from contextlib import suppress
from types import ModuleType


class PlanAndExecuteError(Exception):
    """The base of every error of ours."""


class ConfigurationError(PlanAndExecuteError, ValueError):
    """The library was called or set up in a way that cannot work."""


class PlanError(PlanAndExecuteError, ValueError):
    """A reply, file or `Plan` is not a plan that can be run."""


class RunError(PlanAndExecuteError):
    """A run cannot be found, saved, resumed or reached."""


class StillPausedError(RunError):
    """A turn was to follow a paused run, as when a notebook's cell is run again."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this alone. It would wrap a long line in the middle of a run's id."""
        return [f"RunError: {self}".replace(". ", ".\n")]


class MissingExtraError(ConfigurationError, ImportError):
    """A feature needs packages that are not installed."""


def install_command(extra: str) -> str:
    """It names the extra's own packages. Ours is not on PyPI, where anyone could take the name."""
    from importlib import metadata  # which is slow to import

    with suppress(metadata.PackageNotFoundError):
        needs = (each.partition("; ") for each in metadata.requires("plan-and-execute") or ())
        if own := [f'"{need}"' for need, _, when in needs if f'extra == "{extra}"' in when]:
            return f"pip install {' '.join(own)}"
    return f'pip install ".[{extra}]", in the clone'


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the {extra!r} extra ({error}). Install it with: {install_command(extra)}"
        ) from error


def check_is_run_id(run_id: object) -> None:
    if not isinstance(run_id, str):
        raise RunError(
            f"A run id is a string, such as result.run_id, not a {type(run_id).__name__}."
        )


def was_cancelled(run_id: str) -> RunError:
    return RunError(f"Run {run_id!r} cannot be resumed or retried: it was cancelled.")


def thread_is_busy(thread_id: str, run_id: str | None = None) -> RunError:
    which = f" (run {run_id!r})" if run_id else ""
    return RunError(
        f"Thread {thread_id!r} has another turn under way{which}, so this one was not started. "
        "Send it again when that one has ended."
    )
