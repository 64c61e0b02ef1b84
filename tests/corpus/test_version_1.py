"""Version 1 is read by its own rules, whatever becomes of today's."""

import inspect
import json
import sys

import pytest
from temporalio.client import WorkflowHistory

from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.report import result_of
from plan_and_execute._engine.state import RunState
from plan_and_execute._plan.errors import RunError
from plan_and_execute._store.records import from_record
from plan_and_execute._store.version1 import convert
from tests.corpus.cases import as_recorded, load, reader, restore
from tests.corpus.test_histories import replayed_result


@pytest.fixture
def broken_rules(monkeypatch):
    """Break every method of the machine, and of each class of rules that it is made of."""

    def broken(*args, **options):
        raise AssertionError("One of today's rules was used.")

    parts = vars(sys.modules[Machine.__module__])
    rules = [Machine, *(part for name, part in parts.items() if name.endswith("Rules"))]
    assert len(rules) > 1
    for each in rules:
        for name, _ in inspect.getmembers(each, inspect.isfunction):
            monkeypatch.setattr(each, name, broken)


def test_journals_open_with_todays_rules_broken(broken_rules, tmp_path):
    cases = load("journals")
    runs = reader(restore(tmp_path / "runs.db", *cases))
    for case in cases:
        assert as_recorded(runs.get_run(case["name"]).to_dict(), case["result"]) == case["result"]


def test_histories_replay_with_todays_rules_broken(broken_rules):
    for case in load("histories"):
        result = replayed_result(WorkflowHistory.from_json(case["name"], case["history"]))
        assert as_recorded(result.to_dict(), case["result"]) == case["result"]


def journal(year):
    """A run that filled a text into a sum, as version 1 saved it."""
    step = {"record": "step", "id": 1, "tool": "calc", "args": {"expression": "${inputs.year} * 2"}}
    plan = {"record": "plan", "steps": {"record": "list", "items": [step]}}
    tool = {"record": "tool", "name": "calc", "parameters": {"expression": {"type": "string"}}}
    settings = {"record": "settings", "run_id": "r", "task": "t", "plan": plan}
    settings |= {"inputs": {"year": year}, "tools": {"record": "tuple", "items": [tool]}}
    outcome = {"record": "outcome", "value": 0}
    finished = {"record": "finished", "at": 1, "key": "step 1 #1", "outcome": outcome}
    opened = {"fact": {"record": "opened", "at": 0}, "starts": ["step 1 #1"]}
    return [settings, opened, {"fact": finished}]


@pytest.mark.parametrize("year", ["2020-2021", "2,020", "2000+20"])
def test_a_sum_is_read_as_it_was_made(year):
    """Today the first is refused, and the others are rewritten."""
    entries = journal(year)
    result = result_of(RunState(from_record(entries[0]), convert(entries)))
    assert result.status == "completed"
    assert [call.args for call in result.calls] == [{"expression": f"{year} * 2"}]


def test_a_journal_that_started_other_jobs_is_refused():
    entries = json.loads(json.dumps(journal("2020")).replace("step 1 #1", "step 2 #1"))
    with pytest.raises(RunError, match=r"does not replay as it was saved \(entry 1\)"):
        convert(entries)
