"""Several runs, a line each."""

from typing import Any

from plan_and_execute._plan.drawing.plain import aligned, one_line
from plan_and_execute._plan.result import RunResult

_TASK_CHARS = 70


class RunList(list[RunResult]):
    """A list of results that shows itself as a table."""

    def __getitem__(self, position: Any) -> Any:
        found = super().__getitem__(position)
        return RunList(found) if isinstance(found, list) else found

    def __repr__(self) -> str:
        return "\n".join(aligned(self._rows())) if self else "[]"

    def _repr_html_(self) -> str:
        from plan_and_execute._plan.drawing.html import CELL, card, table

        rows = table(self._rows(), style=f"{CELL};white-space:nowrap")
        return card(rows if self else "There are no runs.")

    def _rows(self) -> list[list[str]]:
        rows = [["run id", "status", "began", "task"]]
        for run in self:
            began = f"{run.created_at.astimezone():%Y-%m-%d %H:%M}" if run.created_at else ""
            task = one_line(run.input, _TASK_CHARS)
            rows.append([one_line(run.run_id), listed_status(run), began, task])
        return rows


def listed_status(run: RunResult) -> str:
    """As the command lists it, which tells a cancelled run from one that went wrong."""
    return "cancelled" if hasattr(run, "_state") and run._state.is_cancelled else run.status
