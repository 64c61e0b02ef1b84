"""A store on each database, with real files, processes and servers."""

import os
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sql

from plan_and_execute._plan.errors import ConfigurationError, RunError
from plan_and_execute._store.store import Store
from tests.storage.locations import execute

FIRST = {"kind": "start"}
on_postgres = pytest.mark.parametrize(
    "store_location", [pytest.param("postgres", marks=pytest.mark.postgres)], indirect=True
)
on_sqlite = pytest.mark.parametrize("store_location", ["sqlite"], indirect=True)


@pytest.fixture
def store(store_location):
    with closing(Store(store_location, heartbeat=0.02, stale_after=0.2)) as opened:
        yield opened


def statuses(store):
    return [(run.run_id, run.status) for run in store.runs()]


def test_entries_come_back_in_order_in_another_store(store, store_location):
    odd = {"z": "玫瑰 \0 \ud800 '; DROP TABLE x; --", "a": [1.5, None]}
    journal = store.create("run", "task", FIRST)
    journal.append(odd)
    journal.append({"n": 2})
    assert store.read("run") == [FIRST, odd, {"n": 2}]
    journal.release("paused")
    with closing(Store(store_location, create=False)) as other:
        claimed = other.claim("run")
        claimed.append({"n": 3})
    assert claimed.entries == [FIRST, odd, {"n": 2}]
    assert list(claimed.entries[1]) == ["z", "a"]
    assert store.read("run")[-1] == {"n": 3}
    assert statuses(store) == [("run", "interrupted")]


def test_runs_are_listed_newest_first(store_location):
    with closing(Store(store_location)) as store:
        journal = store.create("b", "买花\0", FIRST)
        journal.release("completed")
        journal.release("failed")
        store.create("a", "second", FIRST)
        assert statuses(store) == [("a", "running"), ("b", "completed")]
        oldest = store.runs()[1]
    assert oldest.task == "买花\0"
    assert oldest.created <= oldest.updated
    assert abs(oldest.created - datetime.now(UTC)) < timedelta(hours=1)


def test_reused_unknown_and_impossible_ids(store):
    store.create("run", "task", FIRST).release("completed")
    with pytest.raises(RunError, match="already exists"):
        store.create("run", "other", {})
    assert store.read("run") == [FIRST]
    for method in (store.read, store.claim, store.delete):
        with pytest.raises(RunError, match="no run 'nope'"):
            method("nope")
        for run_id in ("", "a\0", "\ud800", "x" * 256, 7):
            with pytest.raises(RunError, match="A run id is"):
                method(run_id)


def test_a_run_held_here_can_be_neither_claimed_nor_deleted(store, store_location):
    journal = store.create("run", "task", FIRST)
    with closing(Store(store_location)) as other:
        for method in (store.claim, store.delete, other.claim):
            with pytest.raises(RunError, match="running in this process"):
                method("run")
    journal.release("completed")
    with pytest.raises(RunError, match="no longer holds"):
        journal.append({})
    store.delete("run")
    assert store.runs() == []
    assert store.create("run", "again", {"new": 1}).entries == store.read("run")


HOLDER = """
import sys
from plan_and_execute._store.store import Store
Store(sys.argv[1], heartbeat=0.02).create("run", "task", {}).append({"n": 1})
print("holding", flush=True)
sys.stdin.read()
"""


def test_a_live_process_keeps_its_run_and_a_killed_one_loses_it(store, store_location):
    command = [sys.executable, "-c", HOLDER, store_location]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"holding"
        with closing(Store(store_location, heartbeat=0.02, stale_after=60)) as patient:
            for method in (patient.claim, patient.delete):
                with pytest.raises(RunError, match="alive in another process"):
                    method("run")
        holder.kill()
    assert store.claim("run").entries == [{}, {"n": 1}]


def abandon(location, last_beat):
    execute(location, f"UPDATE plan_and_execute_runs SET holder = 'gone', last_beat = {last_beat}")


@pytest.mark.parametrize("last_beat", [0, 1e11], ids=["clock ahead", "clock behind"])
def test_a_process_that_lost_its_lease_cannot_write(store, store_location, last_beat):
    with closing(Store(store_location, heartbeat=60)) as frozen:
        old = frozen.create("run", "task", FIRST)
        abandon(store_location, last_beat)
        new = store.claim("run")
        with pytest.raises(RunError, match="taken over"):
            old.append({"from": "old"})
        old.release("failed")
    new.append({"from": "new"})
    assert store.read("run") == [FIRST, {"from": "new"}]


def test_a_silent_run_is_listed_as_interrupted(store, store_location):
    store.create("run", "task", FIRST).release("running")
    abandon(store_location, 0)
    assert statuses(store) == [("run", "interrupted")]


def test_of_many_claims_one_wins(store, store_location):
    store.create("run", "task", FIRST).release("running")
    abandon(store_location, 0)
    stores = [Store(store_location, heartbeat=0.02, stale_after=60) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        claims = [pool.submit(other.claim, "run") for other in stores]
    for other in stores:
        other.close()
    outcomes = sorted(type(claim.exception()).__name__ for claim in claims)
    assert outcomes == ["NoneType"] + ["RunError"] * 5


def write_run(store, name):
    journal = store.create(name, "task", FIRST)
    for number in range(5):
        journal.append({name: number})
    journal.release("completed")


def test_threads_share_a_store_and_one_heartbeat(store):
    before = set(threading.enumerate())
    names = [f"run{number}" for number in range(20)]
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda name: write_run(store, name), names))
    for name in names:
        assert store.read(name) == [FIRST, *({name: number} for number in range(5))]
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


CREATOR = """
import sys
from plan_and_execute._store.store import Store
store = Store(sys.argv[1])
print("ready", flush=True)
sys.stdin.read()
store.create(sys.argv[2], "task", {}).release("completed")
"""


def test_processes_create_one_store_at_once(store, store_location):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", CREATOR, store_location]
    processes = [subprocess.Popen([*command, name], **pipes) for name in "abc"]
    for process in processes:
        with process.stdout:
            process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert sorted(run.run_id for run in store.runs()) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("DELETE FROM plan_and_execute_entries WHERE position = 1", "entry 1 is missing"),
        ("DELETE FROM plan_and_execute_entries WHERE position = 5", "entry 5 is missing"),
        ("DELETE FROM plan_and_execute_entries", "entry 0 is missing"),
        ("UPDATE plan_and_execute_entries SET body = '{}' WHERE position = 2", "entry 2"),
        ("UPDATE plan_and_execute_runs SET version = 3", "Run 'run' is in a newer format"),
        ("UPDATE plan_and_execute_format SET version = 2", "The store .* newer format"),
    ],
)
def test_damage_and_newer_formats_are_reported(store, store_location, damage, message):
    write_run(store, "run")
    store.close()
    execute(store_location, damage)
    for method in (store.read, store.claim):
        with pytest.raises(RunError, match=message):
            method("run")
    assert execute(store_location, "SELECT holder FROM plan_and_execute_runs") == [(None,)]


def test_an_entry_that_is_refused_leaves_no_gap(store):
    journal = store.create("run", "task", FIRST)
    with pytest.raises(RunError, match="not JSON"):
        journal.append({"n": object()})
    journal.append({"n": 2})
    assert store.read("run") == [FIRST, {"n": 2}]


@on_sqlite
def test_a_full_disk_leaves_the_journal_whole(store):
    def limit_pages(count):
        with store._database.transaction() as connection:
            connection.exec_driver_sql(f"PRAGMA max_page_count = {count}").close()

    journal = store.create("run", "task", FIRST)
    limit_pages(1)
    with pytest.raises(RunError, match="disk is full"):
        journal.append({"big": "x" * 100_000})
    limit_pages(10_000)
    journal.append({"n": 2})
    assert store.read("run") == [FIRST, {"n": 2}]


@pytest.mark.parametrize("content", [b"x", b"notes\n", b"name,price\n" * 500, None])
def test_a_file_that_is_not_ours_is_left_untouched(tmp_path, content):
    path = tmp_path / "theirs.db"
    if content is None:
        with closing(sqlite3.connect(path)) as theirs:
            theirs.execute("CREATE TABLE runs (id)")
    else:
        path.write_bytes(content)
    before = path.read_bytes()
    with closing(Store(path)) as store, pytest.raises(RunError, match="not a plan-and-execute"):
        store.create("run", "task", FIRST)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="a file there has its folder's permissions")
def test_a_new_store_is_for_its_owner_alone(tmp_path):
    before = os.umask(0o022)
    try:
        with closing(Store(tmp_path / "runs.db")) as store:
            store.create("run", "A task.", FIRST)
            modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    finally:
        os.umask(before)
    assert modes == dict.fromkeys(["runs.db", "runs.db-wal", "runs.db-shm"], 0o600)


def test_paths_that_lead_nowhere(tmp_path):
    for store, message in [
        (Store(tmp_path / "missing" / "runs.db"), "folder .* does not exist"),
        (Store(tmp_path), "is a folder"),
        (Store(tmp_path / "runs.db", create=False), "runs.db does not exist"),
    ]:
        with pytest.raises(RunError, match=message):
            store.runs()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("location", ["运行 #1?%20.db", "sqlite:///runs.db", ":memory:"])
def test_a_location_outlasts_a_change_of_directory(tmp_path, monkeypatch, location):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    with closing(Store(location)) as store:
        monkeypatch.chdir("elsewhere")
        write_run(store, "run")
        assert statuses(store) == [("run", "completed")]
    assert list(Path().iterdir()) == []
    expected = [] if location == ":memory:" else [location.removeprefix("sqlite:///")]
    assert [path.name for path in tmp_path.glob("*.db")] == expected


@pytest.mark.parametrize(
    "location",
    ["", None, "mysql://me:hunter2@127.0.0.1/db", "postgresql://me:hunter2@127.0.0.1:port/db"],
)
def test_a_location_that_cannot_work_is_refused(location):
    with pytest.raises(ConfigurationError) as refusal:
        Store(location)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "form", ["postgres://me:hunter2@{}/db", "postgresql://{}?password=hunter2"]
)
def test_an_unreachable_server_is_reported_without_the_password(form):
    pytest.importorskip("psycopg")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        store = Store(form.format(f"127.0.0.1:{unused.getsockname()[1]}"))
        with pytest.raises(RunError, match="connection failed") as failure:
            store.runs()
    assert "hunter2" not in f"{failure.value} {failure.value.__context__} {store!r}"


def drop_connections(location):
    name = sql.make_url(location).query["application_name"]
    execute(
        location,
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        f"WHERE application_name = '{name}' AND pid <> pg_backend_pid()",
    )


@on_postgres
def test_a_lost_connection_leaves_the_journal_whole(store_location):
    with closing(Store(store_location, heartbeat=60)) as store:
        journal = store.create("run", "task", FIRST)
        drop_connections(store_location)
        journal.append({"n": 1})
        engine = store._database._engine
        sql.event.listen(engine, "commit", lambda _: drop_connections(store_location), once=True)
        with pytest.raises(RunError, match="connection failed or was lost"):
            journal.append({"n": 2})
        journal.append({"n": 3})
        assert store.read("run") == [FIRST, {"n": 1}, {"n": 3}]
