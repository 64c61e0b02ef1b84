"""The tables, and the form of an entry in them. A change here is a new format version."""

import json
import zlib
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    String,
    Table,
    Text,
)

from plan_and_execute._core.errors import RunError

TABLES_VERSION = 1
JOURNAL_VERSION = 2
"""Of one run. A store may hold runs of any version up to this."""
MAX_RUN_ID = 255

metadata = MetaData()
versions = Table("plan_and_execute_format", metadata, Column("version", Integer, nullable=False))
runs = Table(
    "plan_and_execute_runs",
    metadata,
    Column("run_id", String(MAX_RUN_ID), primary_key=True),
    Column("version", Integer, nullable=False),
    Column("status", String(32), nullable=False),
    # Times are seconds since 1970 by the database's clock, the one clock that all processes share.
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("length", Integer, nullable=False),  # so that a missing last entry is noticed
    Column("holder", String(32)),  # of the lease; null when nobody is running it
    Column("beats", BigInteger, nullable=False),
    Column("last_beat", Double, nullable=False),
)
# Apart from `runs`, whose row is rewritten at every append: a task may be long.
tasks = Table(
    "plan_and_execute_tasks",
    metadata,
    Column("number", Integer, primary_key=True),  # counts up, and so gives the order of creation
    Column("run_id", String(MAX_RUN_ID), nullable=False, unique=True),
    Column("task", Text, nullable=False),  # as JSON, since PostgreSQL's text cannot hold NUL
)
entries = Table(
    "plan_and_execute_entries",
    metadata,
    Column("run_id", String(MAX_RUN_ID), primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("checksum", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
)
# The first release had none of the tables below, and does not mind them.
threads = Table(
    "plan_and_execute_threads",
    metadata,
    Column("thread_id", String(255), primary_key=True),
    Column("turn", Integer, primary_key=True, autoincrement=False),  # so two cannot both be next
    Column("run_id", String(MAX_RUN_ID), nullable=False, unique=True),
)
# What a run left for later turns. It is kept once, for as long as any run follows it.
turns = Table(
    "plan_and_execute_turns",
    metadata,
    Column("digest", String(64), primary_key=True),
    Column("body", Text, nullable=False),
)
turns_used = Table(
    "plan_and_execute_turns_used",
    metadata,
    Column("run_id", String(MAX_RUN_ID), primary_key=True),
    Column("digest", String(64), ForeignKey(turns.c.digest), primary_key=True, index=True),
)


def check_version(version: object, newest: int, subject: str) -> None:
    if version not in range(1, newest + 1):
        is_newer = isinstance(version, int) and version > newest
        raise RunError(
            f"{subject} is in a newer format ({version}) than this release reads "
            f"({newest}). Upgrade plan-and-execute."
            if is_newer
            else f"{subject} is damaged: its format version is {version!r}."
        )


def entry_row(run_id: str, position: int, entry: dict[str, Any]) -> dict[str, Any]:
    try:
        body = json.dumps(entry, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise RunError(f"An entry of run {run_id!r} is not JSON data: {error}.") from error
    return {"run_id": run_id, "position": position, "checksum": _sum(position, body), "body": body}


def read_entry(run_id: str, position: int, checksum: int, body: object) -> dict[str, Any]:
    """The entry that is expected at this position."""
    if not isinstance(body, str) or checksum != _sum(position, body):
        raise damaged(run_id, position)
    entry: dict[str, Any] = json.loads(body)
    return entry


def damaged(run_id: str, position: int) -> RunError:
    return RunError(
        f"The journal of run {run_id!r} is damaged: entry {position} is missing or was changed. "
        "Restore the store from a backup, or delete the run."
    )


def _sum(position: int, body: str) -> int:
    return zlib.crc32(f"{position}:{body}".encode())
