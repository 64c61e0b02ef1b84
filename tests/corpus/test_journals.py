"""Saved runs of each version still open whole, and end as the code that saved them would."""

import pytest

from plan_and_execute._engine.machine import Machine
from tests.corpus.cases import as_recorded, ending, finish, load, name_of, reader, restore

VERSION_2 = load("journals-2")
CASES = load("journals") + VERSION_2
UNFINISHED = [case for case in CASES if "ending" in case]
# Version 1 dropped a repeat which the old plan had yet to make, if an agent step asked for it.
CORRECTED_EFFECTS = {"277-killed": [["send", "s479n4"]]}


@pytest.fixture(scope="module")
def all_runs(tmp_path_factory):
    return reader(restore(tmp_path_factory.mktemp("corpus") / "runs.db", *CASES))


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_it_opens_whole(all_runs, case):
    opened = all_runs.get_run(case["name"]).to_dict()
    assert as_recorded(opened, case["result"]) == case["result"]


def test_each_has_a_time_of_its_own_to_page_by(all_runs):
    times = [run.created_at for run in all_runs.list_runs(limit=3)]
    assert times[0] > times[1] > times[2]
    assert all_runs.list_runs(before=times[0], limit=1)[0].created_at == times[1]


def test_an_unfinished_one_can_be_cancelled():
    cases = UNFINISHED[::8]
    agent = reader(restore("runs.db", *cases))
    for name in (case["name"] for case in cases):
        before, result = agent.get_run(name), agent.cancel(name)
        assert (result.error, result.outputs) == ("The run was cancelled.", before.outputs)
        assert agent.get_run(name).to_dict() == result.to_dict()


def test_reading_a_version_2_run_decides_nothing(all_runs, monkeypatch):
    monkeypatch.delattr(Machine, "handle")
    statuses = [all_runs.get_run(case["name"]).status for case in VERSION_2]
    assert statuses == [case["result"]["status"] for case in VERSION_2]


@pytest.mark.parametrize("case", UNFINISHED, ids=name_of)
def test_it_resumes_to_the_recorded_ending(case):
    store, log = restore("runs.db", case), list(case["calls"])
    result = finish(case, store, log, is_async=UNFINISHED.index(case) % 2 == 1)
    effects = sorted(case["ending"]["effects"] + CORRECTED_EFFECTS.get(case["name"], []))
    assert ending(result, log[len(case["calls"]) :]) == case["ending"] | {"effects": effects}
    assert reader(store).get_run(case["name"]).to_dict() == result.to_dict()
