"""The tables of a store, and what differs between SQLite and PostgreSQL."""

import json
import os
import re
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sql
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, String, Table, Text
from sqlalchemy.exc import ArgumentError, OperationalError, SQLAlchemyError

from plan_and_execute._plan.errors import ConfigurationError, RunError, import_extra
from plan_and_execute._plan.values.redaction import redact

TABLES_VERSION = 1
JOURNAL_VERSION = 2
"""Of one run. A store may hold runs of any version up to this."""
MAX_RUN_ID = 255

metadata = sql.MetaData()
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
_LOCK_WAIT = 30  # seconds
_SMALLEST_SQLITE_FILE = 512
_TABLES_LOCK = 0x706C616E  # any number that every process agrees on
_NOT_OURS = "is not a plan-and-execute store, and was left as it is. Choose another path."
# Without these, a server that vanishes is waited for until the system gives up, minutes later.
_POSTGRES_TIMEOUTS = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
_SEVERAL_HOSTS = re.compile(r"(?P<before>[^/]*//([^/@]*@)?)(?P<hosts>[^/@?]*,[^/@?]*)(?=[/?]|$)")
_POOL_OPTIONS = {"pool_size": 1, "max_overflow": 0, "pool_timeout": 1}  # each with its least value


def check_version(version: object, newest: int, subject: str) -> None:
    if isinstance(version, int) and version > newest:
        raise RunError(
            f"{subject} is in a newer format ({version}) than this release reads "
            f"({newest}). Upgrade plan-and-execute."
        )
    if version not in range(1, newest + 1):
        raise RunError(f"{subject} is damaged: its format version is {version!r}.")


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


def open_database(location: str | os.PathLike[str], *, create: bool) -> "Database":
    """The database at a SQLite path or a URL. Nothing is touched until its first transaction."""
    if not isinstance(location, str | os.PathLike) or not os.fspath(location).strip():
        raise ConfigurationError(f"store must be a SQLite path or a URL, not {location!r}.")
    if not isinstance(location, str) or "://" not in location:
        return _SQLite(os.fspath(location), create=create)
    try:
        url = _read_url(location.strip())
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database if url.host or 'host' in url.query else ''}":
        raise ConfigurationError(
            "The store's URL cannot be read. Write postgresql://user:password@host:port/database, "
            "with special characters in the password percent-encoded."
        )
    backend = url.get_backend_name()
    if backend == "sqlite":
        return _SQLite(url.database or ":memory:", create=create)
    if backend in ("postgres", "postgresql"):
        return _PostgreSQL(url, create=create)
    raise ConfigurationError(f"A store is a SQLite path or a postgresql:// URL, not {backend}://.")


def _read_url(text: str) -> sql.URL:
    """SQLAlchemy takes libpq's `host1:port,host2:port` only in the query."""
    if (found := _SEVERAL_HOSTS.match(text)) is None:
        return sql.make_url(text)
    servers = [urlsplit(f"//{each}") for each in found["hosts"].split(",")]
    hosts = ",".join(each.hostname or "" for each in servers)
    ports = ",".join(str(each.port or "") for each in servers)
    url = sql.make_url(found["before"] + text[found.end() :])
    return url.update_query_dict({"host": hosts, "port": ports})


class Database:
    """Transactions on a database whose tables are known to be there, and ours."""

    now: sql.ColumnElement[float]
    """The database's clock, in seconds since 1970."""

    def __init__(self, engine: sql.Engine, name: str, *, create: bool) -> None:
        self.name = name
        self._engine = engine
        self._create = create
        self._secrets: list[str] = []
        self._turn: AbstractContextManager[Any] = nullcontext()
        self._is_ready = self._has_threads = False
        # Not at exit, when a daemon thread may still be using a connection.
        weakref.finalize(self, engine.dispose).atexit = False
        _forks.add(self)

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        """Commit at the end, or roll back and raise `RunError`."""
        try:
            with self._turn:
                if not self._is_ready:
                    self._prepare()
                    self._is_ready = True
                with self._engine.begin() as connection:
                    yield connection
        except (SQLAlchemyError, OSError, UnicodeError) as error:
            cause = getattr(error, "orig", None) or error
            raise RunError(self._explain(cause)) from None

    def close(self) -> None:
        with self._turn:
            self._engine.dispose()
            self._is_ready = self._has_threads = False

    def before_fork(self, held: ExitStack) -> None:
        """Get ready to be copied. What is put in `held` lasts until the fork is over."""

    def after_fork_in_child(self) -> None:
        """Let go of the parent's connections, and leave them open for it."""

    def _prepare(self) -> None:
        with self._engine.begin() as connection:
            if not self._has_tables(connection):
                if not self._create:
                    raise RunError(f"There are no saved runs in {self.name}.")
                self.lock_shared_tables(connection)
                if not self._has_tables(connection):  # another process may have been first
                    metadata.create_all(connection)
                    connection.execute(versions.insert(), {"version": TABLES_VERSION})
            version = connection.scalar(sql.select(versions.c.version))
        check_version(version, TABLES_VERSION, f"The store {self.name}")

    def has_thread_tables(self, connection: sql.Connection) -> bool:
        """An older store gets them only once it needs them, since it may be read-only."""
        self._has_threads = self._has_threads or sql.inspect(connection).has_table(turns_used.name)
        return self._has_threads

    def add_thread_tables(self) -> None:
        with self.transaction() as connection:
            if not self.has_thread_tables(connection):
                self.lock_shared_tables(connection)
                metadata.create_all(connection)

    def erase_log(self) -> None:
        """Leave no copy of deleted rows in a log that is ours to clear."""

    def _has_tables(self, connection: sql.Connection) -> bool:
        raise NotImplementedError

    def lock_shared_tables(self, connection: sql.Connection) -> None:
        """Until the transaction ends, nobody else changes the schema or the saved turns."""
        raise NotImplementedError

    def _explain(self, cause: BaseException) -> str:
        if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            return f"{self.name} {_NOT_OURS}"
        detail = redact(str(cause).strip().partition("\n")[0], self._secrets)
        return f"The store {self.name} cannot be used: {detail}. What was already saved is kept."


class _Forks:
    """Takes this process's databases through a fork. No connection may be used on both sides."""

    def __init__(self) -> None:
        self._databases: weakref.WeakSet[Database] = weakref.WeakSet()
        self._lock, self._held = threading.RLock(), ExitStack()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before, after_in_parent=self._after, after_in_child=self._in_child
            )

    def add(self, database: Database) -> None:
        with self._lock:
            self._databases.add(database)

    def _before(self) -> None:
        self._held.enter_context(self._lock)
        for database in self._databases:
            database.before_fork(self._held)

    def _in_child(self) -> None:
        for database in self._databases:
            database.after_fork_in_child()
        self._after()

    def _after(self) -> None:
        self._held.pop_all().close()  # once the lock is free, another thread's fork may add to it


_forks = _Forks()


class _SQLite(Database):
    """A file, in write-ahead mode, with one connection that threads take in turn."""

    now = sql.literal_column("(julianday('now') - 2440587.5) * 86400.0", sql.Double)

    def __init__(self, path: str, *, create: bool) -> None:
        self._path = None if path == ":memory:" else Path(path).expanduser().absolute()
        name = str(self._path or path)
        engine = sql.create_engine(
            sql.URL.create("sqlite", database=name),
            poolclass=sql.StaticPool,
            connect_args={"timeout": _LOCK_WAIT, "check_same_thread": False},
        )
        super().__init__(engine, redact(name), create=create)
        # SQLite has one writer anyway, and its own way of waiting is to sleep and try again.
        self._turn = threading.RLock()

    def before_fork(self, held: ExitStack) -> None:
        """A child of a process that has the file open takes no locks on it, and loses its work."""
        held.enter_context(self._turn)
        if self._path is not None:
            self.close()

    def _prepare(self) -> None:
        if self._path is not None:
            self._check_path(self._path)
        super()._prepare()
        with self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = FULL")
            connection.exec_driver_sql("PRAGMA secure_delete = ON").close()
            if self._create:
                _switch_to_wal(connection)

    def erase_log(self) -> None:
        with self._turn, self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()

    def _check_path(self, path: Path) -> None:
        if path.is_dir():
            raise RunError(f"{self.name} is a folder. Name a file in it, such as runs.db.")
        if not path.parent.is_dir():
            raise RunError(f"The folder for the store {self.name} does not exist. Create it first.")
        if not path.exists():
            if not self._create:
                raise RunError(f"The store {self.name} does not exist.")
            path.touch(mode=0o600)  # it holds tools' results; SQLite's side files get the same mode
        elif 0 < path.stat().st_size < _SMALLEST_SQLITE_FILE:  # SQLite would overwrite one byte
            raise RunError(f"{self.name} {_NOT_OURS}")

    def _has_tables(self, connection: sql.Connection) -> bool:
        names = connection.exec_driver_sql("SELECT name FROM sqlite_master").scalars().all()
        if names and versions.name not in names:
            raise RunError(f"{self.name} {_NOT_OURS}")
        return bool(names)

    def lock_shared_tables(self, connection: sql.Connection) -> None:
        if not connection.connection.in_transaction:  # one that has written has the lock
            connection.exec_driver_sql("BEGIN IMMEDIATE")


def _switch_to_wal(connection: sql.Connection) -> None:
    """Unlike other statements, this one may fail at once when another process has the file."""
    deadline = time.monotonic() + _LOCK_WAIT
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            return
        except OperationalError as error:
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class _PostgreSQL(Database):
    """A server, through a pool of connections that give up on a lock or a lost peer."""

    now = sql.literal_column("extract(epoch from clock_timestamp())::float8", sql.Double)

    def __init__(self, url: sql.URL, *, create: bool) -> None:
        import_extra("psycopg", "postgres")
        query = {**_POSTGRES_TIMEOUTS, **url.difference_update_query(_POOL_OPTIONS).query}
        engine = sql.create_engine(
            url.set(drivername="postgresql+psycopg", query=query),
            **_pool_options(url),
            pool_pre_ping=True,
            # A pooler may not keep prepared statements, and SQL_ASCII would give bytes for text.
            connect_args={"prepare_threshold": None, "client_encoding": "utf8"},
            isolation_level="READ COMMITTED",
        )
        sql.event.listen(engine, "connect", _limit_lock_waits)
        super().__init__(engine, url.set(query={}).render_as_string(), create=create)
        self._secrets = [url.password or "", *url.normalized_query.get("password", ())]

    def after_fork_in_child(self) -> None:
        self._engine.dispose(close=False)

    def _has_tables(self, connection: sql.Connection) -> bool:
        return sql.inspect(connection).has_table(versions.name)

    def lock_shared_tables(self, connection: sql.Connection) -> None:
        connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_TABLES_LOCK)))

    def _explain(self, cause: BaseException) -> str:
        message = super()._explain(cause)
        state = getattr(cause, "sqlstate", "") or "08"
        is_lost = type(cause).__module__.startswith("psycopg") and state.startswith(("08", "57P"))
        return f"The connection failed or was lost. {message}" if is_lost else message


def _pool_options(url: sql.URL) -> dict[str, int]:
    options = {name: str(url.query[name]) for name in _POOL_OPTIONS if name in url.query}
    for name, text in options.items():
        if not text.isdecimal() or int(text) < _POOL_OPTIONS[name]:
            raise ConfigurationError(
                f"{name} in the store's URL must be a whole number, {_POOL_OPTIONS[name]} or more."
            )
    return {name: int(text) for name, text in options.items()}


def _limit_lock_waits(driver_connection: Any, _record: object) -> None:
    driver_connection.execute(f"SET lock_timeout = '{_LOCK_WAIT}s'")
    driver_connection.commit()
