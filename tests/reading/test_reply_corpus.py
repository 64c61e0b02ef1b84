"""Awkward replies: model-written and model-labelled, after faults in public bug reports."""

import json
from pathlib import Path

import pytest

from plan_and_execute import parse_plan
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import CutOffError

FIXTURE = Path(__file__).parent / "fixtures" / "plan_replies.jsonl"
CASES = [json.loads(line) for line in FIXTURE.read_text(encoding="utf-8").splitlines()]
SENT_BACK = {
    *("unescaped-inner-quotes", "full-width-separators", "doubled-braces", "yaml-objects-fenced"),
    *("keys-action-is-tool-name", "wrapped-as-tool-call", "wrapped-in-list"),
    *("format-example-then-answer", "steps-value-is-json-string", "whole-reply-is-json-string"),
}


def test_three_plans_in_four_are_read():
    assert len(SENT_BACK) <= sum(bool(case["steps"]) for case in CASES) / 4


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reply(case):
    if case["id"] == "empty-steps-array":
        assert parse_plan(case["reply"]).steps == []
    elif case["steps"] is None or case["id"] in SENT_BACK:
        with pytest.raises(PlanError) as raised:
            parse_plan(case["reply"])
        assert isinstance(raised.value, CutOffError) == (case["kind"] == "truncated")
    else:
        descriptions = [step.description for step in parse_plan(case["reply"]).steps]
        for expected, description in zip(case["steps"], descriptions, strict=True):
            assert expected in description
            assert not [text for text in case["absent"] if text in description]
