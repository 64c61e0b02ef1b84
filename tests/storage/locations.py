"""Import `store_location` into a conftest to run tests on both databases."""

import os
import uuid
from contextlib import contextmanager

import pytest
import sqlalchemy as sql


def execute(location, statement):
    """Run SQL on a store's database, behind the store's back. Returns the rows, if any."""
    if "://" in location:
        url = sql.make_url(location).set(drivername="postgresql+psycopg")
    else:
        url = sql.URL.create("sqlite", database=location)
    with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        result = connection.execute(sql.text(statement))
        return result.all() if result.returns_rows else None


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def store_location(request, tmp_path):
    """A string for `store=`: a new SQLite file, or a new schema at TEST_POSTGRES_URL."""
    if request.param == "sqlite":
        yield str(tmp_path / "runs.db")
        return
    with postgres_schema() as url:
        yield url


@contextmanager
def postgres_schema():
    server = os.environ.get("TEST_POSTGRES_URL")
    if not server:
        pytest.fail("Set TEST_POSTGRES_URL; `.ci/postgres start DIR` prints one.")
    schema = f"test_{uuid.uuid4().hex}"
    execute(server, f"CREATE SCHEMA {schema}")
    options = {"options": f"-csearch_path={schema}", "application_name": schema}
    yield sql.make_url(server).update_query_dict(options).render_as_string(hide_password=False)
    # An agent's pool is closed only when it is collected, and the server takes 100 connections.
    ours = f"pg_stat_activity WHERE application_name = '{schema}'"
    execute(server, f"SELECT pg_terminate_backend(pid) FROM {ours}")
    execute(server, f"DROP SCHEMA {schema} CASCADE")
