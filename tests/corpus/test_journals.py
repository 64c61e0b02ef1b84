"""Runs that release 0.1.0 saved still open whole, and end as that release would end them."""

import pytest

from tests.corpus.cases import as_recorded, ending, finish, load, name_of, reader, restore

CASES = load("journals")
UNFINISHED = [case for case in CASES if "ending" in case]
# That release dropped a repeat which the old plan had yet to make, if an agent step asked for it.
CORRECTED_EFFECTS = {"277-killed": [["send", "s479n4"]]}


@pytest.fixture(scope="module")
def all_runs(tmp_path_factory):
    return reader(restore(tmp_path_factory.mktemp("corpus") / "runs.db", *CASES))


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_it_opens_whole(all_runs, case):
    opened = all_runs.get_run(case["name"]).to_dict()
    assert as_recorded(opened, case["result"]) == case["result"]


@pytest.mark.parametrize("case", UNFINISHED, ids=name_of)
def test_it_resumes_to_the_recorded_ending(case):
    store, log = restore("runs.db", case), list(case["calls"])
    result = finish(case, store, log, is_async=UNFINISHED.index(case) % 2 == 1)
    effects = sorted(case["ending"]["effects"] + CORRECTED_EFFECTS.get(case["name"], []))
    assert ending(result, log[len(case["calls"]) :]) == case["ending"] | {"effects": effects}
    assert reader(store).get_run(case["name"]).to_dict() == result.to_dict()
