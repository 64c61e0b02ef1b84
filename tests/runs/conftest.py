import asyncio
import threading

import pytest

from plan_and_execute._engine import outbox
from tests.support.builders import PATIENCE


class Threads:
    def run(self, agent, task="The task.", **options):
        return agent.run(task, **options)

    def resume(self, agent, run_id, decision=None, **options):
        return agent.resume(run_id, decision, **options)

    def events(self, agent, task="The task.", **options):
        return list(agent.events(task, **options))


class Asyncio:
    def run(self, agent, task="The task.", **options):
        return asyncio.run(agent.arun(task, **options))

    def resume(self, agent, run_id, decision=None, **options):
        return asyncio.run(agent.aresume(run_id, decision, **options))

    def events(self, agent, task="The task.", **options):
        async def collect():
            return [event async for event in agent.aevents(task, **options)]

        return asyncio.run(collect())


_LOCAL = {"threads": Threads(), "asyncio": Asyncio()}


@pytest.fixture(params=list(_LOCAL))
def local(request):
    """Each driver that runs in this process."""
    return _LOCAL[request.param]


@pytest.fixture(params=[*_LOCAL, pytest.param("temporal", marks=pytest.mark.temporal)])
def drive(request):
    """Every driver."""
    if request.param in _LOCAL:
        yield _LOCAL[request.param]
        return
    from tests.temporal.driving import TemporalDrive

    with TemporalDrive() as temporal:
        yield temporal


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(outbox, "_FIRST_DELAY", 0.002)


@pytest.fixture
def hang():
    """A function that does not return until the test is over."""
    over = threading.Event()
    yield lambda *_: over.wait(3 * PATIENCE)
    over.set()
