"""The script that runs one query, and ends itself at its limits even if its parent has gone.

It reads a line of JSON and then each table as an Arrow stream. It writes the result as one, or
says what went wrong on standard error. To start quickly it imports nothing of ours.
"""

import json
import os
import re
import sys
import threading
import time
from typing import Any, NoReturn

FAILED, NOT_INSTALLED = 3, 4
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # so that the order of rows and the last digit of a sum are always the same
}
_QUERY_START = re.compile(rb"(?i)select|with|from|pivot|unpivot|\(")
_PIVOT_KEYS = re.compile(r"(?s)CREATE [^(]*(\(.*) IS NOT NULL\) ORDER BY 1 ASC\);")
_POLL_SECONDS = 0.005
_MOST_COLUMNS = 60


def _end(why: str, status: int = FAILED) -> NoReturn:
    os.write(2, why.encode(errors="replace"))
    os._exit(status)


def _too_big(what: str, megabytes: int) -> NoReturn:
    _end(f"Stopped at max_code_megabytes={megabytes}: {what}. Filter or aggregate more.")


def _watch(process: Any, held: int, seconds: float, megabytes: int) -> None:
    """`held` is the memory that the tables take, which does not count."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        if process.memory_info().rss - held > megabytes * 2**20:
            _too_big("the query needs more memory", megabytes)
        time.sleep(_POLL_SECONDS)
    _end(f"Stopped at code_timeout={seconds} s: the query had not ended.")


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _view(connection: Any, table: Any) -> Any:
    """The table, with its ordered categories as enums, which sort in their order."""
    view = connection.from_arrow(table)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if hasattr(column.type, "ordered") and len(column):
            values = ", ".join(_quoted(v, "'") for v in column.chunk(0).dictionary.to_pylist())
            name = _quoted(name, '"')
            view = view.select(f"* REPLACE ({name}::ENUM({values}) AS {name})") if values else view
    return view


def _listing(name: str, view: Any) -> str:
    kinds = (str(kind).partition("(")[0] for kind in view.types)  # an enum's type has its values
    columns = [
        f"{json.dumps(n, ensure_ascii=False)} {k}" for n, k in zip(view.columns, kinds, strict=True)
    ]
    return f"{name}({', '.join(columns[:_MOST_COLUMNS])}{', ...' * (len(columns) > _MOST_COLUMNS)})"


def _check(duckdb: Any, connection: Any, sql: str) -> None:
    """A PIVOT is of the kind MULTI, as are some statements that are no queries."""
    kinds = [statement.type.name for statement in connection.extract_statements(sql)]
    starts = (at for at, kind in duckdb.tokenize(sql) if kind.name != "comment")
    is_pivot = kinds == ["MULTI"] and _QUERY_START.match(sql.encode(), next(starts))
    if kinds != ["SELECT"] and not is_pivot:
        _end(f"Write exactly one SELECT or PIVOT. This has: {', '.join(kinds) or 'nothing'}.")


def _check_pivots(connection: Any) -> None:
    """PIVOT drops rows whose key is NULL. Only the log has the query by which it found its keys."""
    for (statement,) in connection.sql("FROM system.main.duckdb_logs() SELECT message").fetchall():
        keys = _PIVOT_KEYS.fullmatch(statement)
        if keys and connection.sql(f"{keys[1]} IS NULL))").fetchall():
            _end(
                "PIVOT would drop the rows whose ON value is NULL. Write ON "
                "coalesce(x::VARCHAR, '(missing)'), or pivot a subquery that leaves them out."
            )


def main() -> None:
    # Arrow would import these, which take longer than most queries.
    sys.modules.update(dict.fromkeys(["numpy", "pandas"]))  # type: ignore[arg-type]
    try:
        import duckdb
        import psutil
        import pyarrow as pa
    except ImportError as error:
        _end(str(error), NOT_INSTALLED)

    sql, names, zone, seconds, megabytes = json.loads(sys.stdin.buffer.readline())
    tables = {name: pa.ipc.open_stream(sys.stdin.buffer).read_all() for name in names}
    connection, views = duckdb.connect(config=_SETTINGS), {}
    try:
        if zone is not None:
            zone = f"GMT{zone}" if zone[0] in "+-" else zone
            connection.execute("SET TimeZone = " + _quoted(zone, "'"))
        connection.execute(
            f"SET memory_limit = '{megabytes}MiB'; SET enable_progress_bar = false;"
            "SET ieee_floating_point_ops = false; SET error_on_division_by_zero = false;"
            "CALL enable_logging('QueryLog');"
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        for name, table in tables.items():
            views[name] = _view(connection, table)
            connection.register(name, views[name])
        process = psutil.Process()
        limits = process, process.memory_info().rss, seconds, megabytes
        threading.Thread(target=_watch, args=limits, daemon=True).start()
        _check(duckdb, connection, sql)
        batches, size = connection.sql(sql).to_arrow_reader(2048), 0
        with pa.ipc.new_stream(sys.stdout.buffer, batches.schema) as stream:
            for batch in batches:
                if (size := size + batch.nbytes) > megabytes * 2**20:
                    _too_big("the result is larger", megabytes)
                stream.write_batch(batch)
        _check_pivots(connection)
    except duckdb.PermissionException:
        _end("A query reads only its tables, and no file, address or extension.")
    except Exception as error:  # one that comes with a later batch is raised as Arrow's
        if isinstance(error, MemoryError) or str(error).startswith("Out of Memory Error"):
            _too_big("the query needs more memory", megabytes)
        known = "; ".join(_listing(*each) for each in views.items()) or "none"
        _end(f"{error}\nThe tables are: {known}")
    sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
