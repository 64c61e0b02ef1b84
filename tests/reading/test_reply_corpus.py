"""Awkward replies: model-written and model-labelled, after faults in public bug reports."""

import json
from pathlib import Path

import pytest

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.replies.plan import CutOffError, parse_plan

FIXTURE = Path(__file__).parent / "fixtures" / "plan_replies.jsonl"
CASES = [json.loads(line) for line in FIXTURE.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reply(case):
    if case["id"] == "empty-steps-array":
        assert parse_plan(case["reply"]).steps == []
    elif case["steps"] is None:
        with pytest.raises(PlanError) as raised:
            parse_plan(case["reply"])
        assert isinstance(raised.value, CutOffError) == (case["kind"] == "truncated")
    else:
        descriptions = [step.description for step in parse_plan(case["reply"]).steps]
        for expected, description in zip(case["steps"], descriptions, strict=True):
            assert expected in description
            assert not [text for text in case["absent"] if text in description]
