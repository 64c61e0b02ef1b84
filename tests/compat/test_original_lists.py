"""Every list that `langchain_experimental` read is still read, with no step fewer."""

import random
import re

import pytest

from plan_and_execute.compat.planners.chat_planner import PlanningOutputParser

original = pytest.importorskip("langchain_experimental.plan_and_execute.planners.chat_planner")

BEFORE = ["", "Plan:\n", "Plan: ", "Sorry, no data.\n", "Known:\n- a\n- b\n\n", "## Steps\n\n"]
WITHIN = [
    *[""] * 6,
    ":",
    "\n   - a detail\n   - another",
    "\n   1. part@\n   2. part@",
    "\n\nHotels:",
    "\n```\n7. line@\n```",
    ' with {"answer": "x"}',
    ' and {"steps": ["a"]}',
    ' and {"open',
    " by 2. Round it,",
]
AFTER = ["", "\n", "\n\nNotes:\n1. note@", "\n\n### Step 1: Begin\n\nText.", "\n\nGood luck!"]


def reply(rng):
    numbers = rng.choice([[1], [1, 2, 3], [1, 1, 1], [0, 1], [3, 4], [1, 2, 1, 2], [1, 5, 300]])
    indent, gap = rng.choice(["", "", "  ", "\t"]), rng.choice(["\n", "\n\n", "\r\n"])
    items = (f"{indent}{number}. do@{rng.choice(WITHIN)}" for number in numbers)
    text = rng.choice(BEFORE) + gap.join(items) + rng.choice(AFTER)
    return re.sub("@", lambda mark: f"_{mark.start()}_", text)


def test_no_step_of_the_original_is_lost():
    rng = random.Random(0)
    for text in (reply(rng) for _ in range(2000)):
        theirs = original.PlanningOutputParser().parse(text).steps
        ours = PlanningOutputParser().parse(text).steps
        assert len(ours) >= len(theirs), text
        kept = " ".join(step.value for step in ours)
        marks = (step.value.split()[0].rstrip(":") for step in theirs)
        assert all(mark in kept or mark.startswith("note") for mark in marks), text


def test_a_plan_that_the_model_goes_on_to_begin_keeps_its_steps():
    text = "Plan:\n\n1. Look\n2. Sum\n3. Email\n\nI will begin.\n\n### Step 1: Look\n\nLooking."
    steps = PlanningOutputParser().parse(text).steps
    assert [step.value.split()[0] for step in steps] == ["Look", "Sum", "Email"]
