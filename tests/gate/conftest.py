"""The places where a run can live, behind one interface."""

import asyncio
import threading
import uuid

import pytest

from plan_and_execute._engine import outbox
from tests.gate.builders import Crash
from tests.storage.locations import postgres_schema
from tests.support.builders import PATIENCE


class InProcess:
    """With a store, every call is on a new agent, as it would be in another process."""

    def __init__(self, store=None, *, is_async=False):
        self._store, self._is_async = store, is_async
        self._agent = None
        self.run_id = uuid.uuid4().hex

    def run(self, build, **options):
        self._build = build
        return self._call("run", "The task.", run_id=self.run_id, **options)

    def resume(self, decision=None):
        return self._call("resume", self.run_id, decision)

    def retry(self):
        return self._call("retry", self.run_id)

    def cancel(self):
        return self._call("cancel", self.run_id)

    def get_run(self):
        return self._next_agent().get_run(self.run_id)

    def crash(self):
        raise Crash

    def run_to_crash(self, build, **options):
        with pytest.raises(Crash):
            self.run(build, **options)

    def _next_agent(self):
        if self._store or self._agent is None:
            self._agent = self._build(store=self._store)
        return self._agent

    def _call(self, method, *args, **options):
        if self._is_async:
            return asyncio.run(getattr(self._next_agent(), f"a{method}")(*args, **options))
        return getattr(self._next_agent(), method)(*args, **options)


class OnTemporal:
    def __init__(self, drive):
        self._drive = drive
        self._crashed, self.over = threading.Event(), threading.Event()
        self.run_id = uuid.uuid4().hex

    def run(self, build, **options):
        self._agent = build()
        return self._drive.run(self._agent, "The task.", run_id=self.run_id, **options)

    def resume(self, decision=None):
        return self._drive.resume(self._agent, self.run_id, decision)

    def retry(self):
        return self._drive.serve(self._agent).retry(self.run_id)

    def cancel(self):
        return self._drive.serve(self._agent).cancel(self.run_id)

    def get_run(self):
        return self._drive.client.get_run(self.run_id)

    def crash(self):
        self._crashed.set()
        self.over.wait(3 * PATIENCE)

    def run_to_crash(self, build, **options):
        self._agent = build()
        self._drive.serve(self._agent).start("The task.", run_id=self.run_id, **options)
        assert self._crashed.wait(PATIENCE)
        self._drive.stop()


@pytest.fixture(
    params=[
        "memory",
        "memory-async",
        "sqlite",
        pytest.param("postgres-async", marks=pytest.mark.postgres),
        pytest.param("temporal", marks=pytest.mark.temporal),
    ]
)
def place(request):
    kind, _, is_async = request.param.partition("-")
    if kind == "temporal":
        from tests.temporal.driving import TemporalDrive

        with TemporalDrive() as drive:
            yield (temporal := OnTemporal(drive))
            temporal.over.set()
    elif kind == "postgres":
        with postgres_schema() as url:
            yield InProcess(url, is_async=True)
    else:
        yield InProcess("runs.db" if kind == "sqlite" else None, is_async=bool(is_async))


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(outbox, "_FIRST_DELAY", 0.002)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"
