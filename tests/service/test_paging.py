"""When a run began, and lists of runs a page at a time."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest

from plan_and_execute import ConfigurationError
from plan_and_execute._plan.result import result_from_dict
from plan_and_execute._store import memory
from plan_and_execute._store.database import runs
from tests.storage.locations import postgres_schema
from tests.support.builders import Spy, agent_with, call, in_turn, plan

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


class StoppedClock(datetime):
    @classmethod
    def now(cls, tz=None):
        return NOON


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def tied(request, monkeypatch):
    """An agent with seven paused runs, which by the clock all began at noon."""
    monkeypatch.setattr(memory, "datetime", StoppedClock)
    monkeypatch.setattr("plan_and_execute._store.store._IDS_AT_ONCE", 2)

    def filled(store):
        agent = agent_with([Spy("pay").tool], confirm=True, store=store)
        for name in "abcdefg":
            agent.run("t", plan=plan(call("pay")), run_id=name)
        if store:
            with agent._runs.store._database.transaction() as connection:
                connection.execute(runs.update().values(created=NOON.timestamp()))
        return agent

    if request.param == "postgres":
        with postgres_schema() as url:
            yield filled(url)
    else:
        yield filled("runs.db" if request.param == "sqlite" else None)


@pytest.mark.parametrize("prunes", [False, True])
def test_pages_list_each_run_once_when_times_tie(tied, prunes):
    pages, before = [], None
    while page := tied.list_runs(before=before, limit=3, status="paused"):
        pages.append("".join(run.run_id for run in page))
        before = page[-1].created_at.astimezone(timezone(timedelta(hours=-7)))
        for run in page * prunes:
            tied.delete_run(run.run_id)
    assert pages == ["gfe", "dcb", "a"]


def test_any_time_with_a_zone_bounds_the_list(tied):
    assert tied.list_runs(before=NOON) == []
    assert len(tied.list_runs(before=NOON + timedelta(milliseconds=1))) == 7


@pytest.mark.parametrize("before", [datetime(2026, 3, 1), NOON.date(), "2026-03-01", 0])
def test_a_time_that_could_be_anywhere_is_refused(before):
    with pytest.raises(ConfigurationError, match="with a time zone"):
        agent_with().list_runs(before=before)


def test_a_run_keeps_the_time_it_began(place):
    pay = Spy("pay", in_turn(ValueError("No."), "paid"))
    paused = place.run(
        lambda **store: agent_with([pay.tool], confirm=True, **store), plan=plan(call("pay"))
    )
    assert abs(paused.created_at - datetime.now(UTC)) < timedelta(hours=1)
    assert paused.created_at.utcoffset() == timedelta(0)
    from_json = result_from_dict(json.loads(json.dumps(paused.to_dict())))
    later = [place.resume(True), place.retry(), place.get_run(), from_json]
    assert [run.created_at for run in later] == [paused.created_at] * 4
