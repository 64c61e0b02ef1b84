"""Version 2 runs with code, lists of decisions, retries, turns and tables open whole, and go on
with no effect repeated or lost."""

import pytest
from temporalio.client import WorkflowHistory

from tests.corpus.cases import as_recorded, load, name_of, reader
from tests.corpus.resuming import agent_for, go_on, restore_story
from tests.corpus.shop import ending, outputs_of, repeats
from tests.corpus.stand_in import going_on
from tests.corpus.stories import STORIES
from tests.corpus.test_histories import replayed_result

JOURNALS, HISTORIES = load("story-journals"), load("story-histories")


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=name_of)


def unfinished(cases):
    return [case for case in cases if "ending" in case]


def check_whole(result, recorded):
    assert as_recorded(result.to_dict(), recorded["result"]) == recorded["result"]
    assert outputs_of(result) == recorded["outputs"]


def check_ending(case, results, log):
    assert ending(case, results, log) == case["ending"]
    assert set(repeats(case, log)) <= set(case["repeats"])


@each(JOURNALS)
def test_a_journal_opens_whole(case):
    agent = reader(restore_story("runs.db", case))
    runs = [*case["earlier"], case]
    listed = agent.list_runs(thread_id=STORIES[case["story"]].thread)
    assert [result.run_id for result in listed] == [run["run_id"] for run in reversed(runs)]
    for run in runs:
        check_whole(agent.get_run(run["run_id"]), run)


@each(unfinished(JOURNALS))
def test_a_journal_goes_on_to_the_recorded_ending(case):
    store, log = restore_story("runs.db", case), list(case["calls"])
    agent = agent_for(case, store, log, is_async=JOURNALS.index(case) % 2 == 1)
    results = go_on(case, agent, log)
    check_ending(case, results, log)
    assert reader(store).get_run(results[-1].run_id).to_dict() == results[-1].to_dict()


@each(HISTORIES)
def test_a_history_replays_to_the_recorded_result(case):
    check_whole(replayed_result(WorkflowHistory.from_json(case["run_id"], case["history"])), case)


@each([case for case in HISTORIES if case["state"] in ("completed", "partial", "failed")])
def test_a_client_reads_the_result_that_the_server_has_stored(case):
    with going_on(case, agent_for(case, None, [])) as client:
        check_whole(client.get_run(case["run_id"]), case)


@each(unfinished(HISTORIES))
def test_a_history_goes_on_to_the_recorded_ending(case):
    log = list(case["calls"])
    with going_on(case, agent_for(case, None, log)) as client:
        check_ending(case, go_on(case, client, log), log)
