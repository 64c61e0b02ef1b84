"""A store that other processes and agents use too."""

import os
import subprocess
import sys
import uuid

import pytest
import sqlalchemy as sql

from plan_and_execute._store.store import Store
from tests.support.builders import Spy, agent_with, call, plan

DAEMON = """
import os, subprocess, sys, time
from plan_and_execute._store.store import Store

LOOK = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('ANALYZE').connection.close()"
store = Store(sys.argv[1])
store.create("r", "t", {}).release("paused")
parent, (ready, tell) = os.getpid(), os.pipe()
if os.fork():
    os.read(ready, 1)
    sys.exit()
store.read("r")
os.write(tell, b".")
while os.getppid() == parent:
    time.sleep(0.05)
subprocess.run([sys.executable, "-c", LOOK, sys.argv[1]], check=True)
store.claim("r").append({"by": "the child"})
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_keeps_what_it_saves_after_its_parent_has_left(tmp_path):
    path = tmp_path / "runs.db"
    subprocess.run([sys.executable, "-c", DAEMON, path], check=True, capture_output=True)
    assert Store(path).read("r") == [{}, {"by": "the child"}]


def test_a_resume_reads_the_journal_only_if_another_has_gone_on(store_location, monkeypatch):
    add, reads, read = Spy("add", lambda x: x + 1), [], Store._read
    monkeypatch.setattr(Store, "_read", lambda *args: reads.append(1) or read(*args))
    one, other = (agent_with([add.tool], confirm=True, store=store_location) for _ in range(2))
    counting = plan({"code": "n = 0\nwhile n < 8:\n  n = add(n)\nn"}, answer="${1}")
    result = one.run("t", plan=counting)
    for agent in [one] * 5 + [other, one, one]:
        result = agent.resume(result.run_id, True, pause_id=result.pause.id)
    assert (result.final_answer, add.calls, len(reads)) == ("8", list(range(8)), 3)
    assert other.get_run(result.run_id).calls == result.calls


@pytest.mark.postgres
def test_postgres_may_be_sql_ascii_and_have_several_hosts():
    url = sql.make_url(os.environ["TEST_POSTGRES_URL"]).set(drivername="postgresql+psycopg")
    name, server = f"ascii_{uuid.uuid4().hex}", f"{url.host}:{url.port}"
    engine = sql.create_engine(url, poolclass=sql.NullPool, isolation_level="AUTOCOMMIT")
    location = url.set(database=name).render_as_string(hide_password=False)
    with engine.connect() as admin:
        create = f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"
        admin.exec_driver_sql(create)
        try:
            store = location.replace(server, f"{server},{server}")
            agent = agent_with([Spy("echo", lambda x: x).tool], store=store)
            agent.run("é", plan=plan(call("echo", x="é"), answer="${1}"), run_id="é")
            assert agent.get_run("é").final_answer == "é"
        finally:
            admin.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
