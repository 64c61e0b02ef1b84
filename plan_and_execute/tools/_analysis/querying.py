"""Running one query in a process of its own.

DuckDB's memory limit and its interrupt do not reach inside a function such as `repeat` or `range`,
so only ending its process stops every query.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from langchain_core.tools import ToolException

from plan_and_execute._plan.errors import import_extra
from plan_and_execute._plan.limits import Limits
from plan_and_execute._plan.values.tables import TableRows, is_table
from plan_and_execute._plan.values.text import excerpt, listed
from plan_and_execute._runtime.context import current_context
from plan_and_execute._runtime.modes import call_in_thread
from plan_and_execute.tools._analysis import worker
from plan_and_execute.tools._analysis.columns import arrow_columns, as_frame

_ENVIRONMENT = ("PATH", "SYSTEMROOT", "LD_LIBRARY_PATH", "PYTHONHOME", "TZ")
"""All that the process gets of ours. SQL can read a proxy's password from DuckDB's settings."""


def run_query(sql: str, tables: Mapping[str, Any]) -> Any:
    """The result as a pandas DataFrame. Raises `ToolException` with what a replan needs."""
    limits = context.limits if (context := current_context()) else Limits()
    if len({name.lower() for name in tables}) < len(tables):
        raise ToolException(f"SQL cannot tell these tables' names apart: {listed(tables)}.")
    given = {name: _for_sql(table, sql) for name, table in tables.items()}
    request = [sql, [*given], _zone_of(given), limits.code_timeout, limits.max_code_megabytes]
    env = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
    env["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, sys.path)))
    command, pipe = [sys.executable, "-P", str(Path(worker.__file__))], subprocess.PIPE
    process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env)

    def exchange() -> Any:
        with suppress(OSError):  # it has ended, and its status says why
            process.stdin.write(json.dumps(request).encode() + b"\n")
            for table in given.values():
                with pa.ipc.new_stream(process.stdin, table.schema) as stream:
                    stream.write_table(table)
        return process.communicate()

    try:
        result, said = call_in_thread(exchange)
    finally:
        process.kill()
    if process.returncode == 0:
        return as_frame(pa.ipc.open_stream(result).read_all())
    if process.returncode == worker.NOT_INSTALLED:
        for module in ("duckdb", "psutil"):
            import_extra(module, "analysis")
    said = excerpt(said.decode(errors="replace").strip(), 1900)
    raise ToolException(said or f"The query's process ended with status {process.returncode}.")


def _for_sql(table: Any, sql: str) -> Any:
    """SQL ignores case, and would give `a` for `A`. So such columns are numbered: `a_1`, `A_2`."""
    columns = arrow_columns(table)
    if (index := _unnamed_index(table)) and not re.search(rf"(?i)\b{index}\b", sql):
        columns.pop(index, None)
    columns = columns or {"(no columns)": pa.nulls(len(table))}
    alike = Counter(name.lower() for name in columns)
    names = [f"{n}_{at}" if alike[n.lower()] > 1 else n for at, n in enumerate(columns, 1)]
    return pa.table([*columns.values()], names)


def _unnamed_index(table: Any) -> str | None:
    """The column for row numbers such as a filter leaves. It would make every row distinct."""
    rows = TableRows.of(table) if is_table(table) else table
    if not isinstance(rows, TableRows) or not rows.has_index:
        return None
    index = rows.table.index
    return rows.layout.names[0] if index.names == [None] and index.dtype.kind in "iu" else None


def _zone_of(tables: Mapping[str, Any]) -> str | None:
    """SQL has one zone for all its days and hours: that of the tables, or UTC if they differ."""
    zones = {getattr(kind, "tz", None) for each in tables.values() for kind in each.schema.types}
    zones.discard(None)
    return "UTC" if len(zones) > 1 else next(iter(zones), None)
