"""Steps handed over while a reply arrives."""

import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._planner.plan_reply import read_reply
from plan_and_execute._planner.streaming import StepStream
from tests.reading.test_fields import FULL
from tests.reading.test_replies import OTHER, PLAN, SAME_PLAN, filled
from tests.reading.test_reply_corpus import CASES


def streamed(chunks, **options):
    stream = StepStream(**options)
    return [step for chunk in chunks for step in stream.feed(chunk)]


def test_a_step_arrives_with_its_closing_brace():
    stream = StepStream(first_id=3)
    assert stream.feed('{"steps": [{"tool": "a", "args": {"q": "}\\"}"}') == []
    [step] = stream.feed("}")
    assert (step.id, step.args) == (3, {"q": '}"}'})


@pytest.mark.parametrize(
    "before",
    ["", "\ufeff\n", "```json\n", "Here it is:\n\n```\n", f"<think>{OTHER}</think>\n```json\n"],
)
def test_every_step_streams(before):
    reply = before + json.dumps({"goal": "a [b]", **FULL})
    assert streamed(reply) == streamed([reply]) == read_reply(reply).steps


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>{PLAN}",
        f"<think><reflection>a</reflection>{PLAN}",
        f"Let me draft {PLAN}",
        f"A first try:\n{PLAN}",
        f"Hm.\nSo:\n```json\n{PLAN}",
        f"[{PLAN}]",
        '{"steps": [{"tool": "a" "args": {}}, {"tool": "b"}]}',
        '{"steps": ["Get it", {"tool": "b"}]}',
        '{"steps": [{"description": "..."}]}',
    ],
)
def test_silence_at_anything_odd(reply):
    assert streamed(reply) == streamed([reply]) == []


def test_silence_from_a_reused_id_on():
    reply = '[{"id": 1, "tool": "a"}, {"id": 1, "tool": "b"}, {"id": 2, "tool": "c"}]'
    assert [step.tool for step in streamed(reply)] == ["a"]


def test_a_long_plan_streams_until_one_step_is_too_long():
    steps = [{"tool": "a", "args": {"q": "x" * size}} for size in [1000] * 50 + [50_000, 1]]
    reply = json.dumps({"steps": steps})
    assert len(streamed(reply[at : at + 50] for at in range(0, len(reply), 50))) == 50


def test_known_replies_stream_a_prefix_unless_they_take_their_plan_back():
    replies = [case["reply"] for case in CASES if case["steps"]]
    replies += [filled(reply) for kind in SAME_PLAN.values() for reply in kind]
    for reply in replies:
        steps = streamed(reply)
        with suppress(PlanError):
            assert reply.startswith(OTHER) or steps == read_reply(reply).steps[: len(steps)], reply


TEXT = st.lists(st.sampled_from([*'ab {}[]",:\\\n中“”', "</think>", "${1}", "${s_1}"])).map("".join)
STEP = st.fixed_dictionaries(
    {"description": TEXT.map("Do ".__add__)},
    optional={
        "id": st.integers(0, 6) | st.just("2"),
        "tool": st.sampled_from(["search", "", None]),
        "args": st.dictionaries(TEXT, TEXT | st.lists(TEXT, max_size=2), max_size=2),
        "depends_on": st.lists(st.integers(0, 3), max_size=2),
    },
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.lists(STEP, min_size=1, max_size=4),
    st.sampled_from(["", "```json\n", f"<think>{OTHER}</think>"]),
    st.sampled_from(["]}", ",]}", '], answer: "x"}']),
    st.lists(st.integers(0, 400)),
    st.integers(1, 3),
)
def test_any_chunking_gives_a_prefix_of_the_plan(steps, before, end, cuts, first_id):
    reply = f'{before}{{"steps": {json.dumps(steps, ensure_ascii=False)[:-1]}{end}'
    chunks = [reply[a:b] for a, b in pairwise([0, *sorted(cuts), None])]
    early = streamed(chunks, first_id=first_id)
    assert early == streamed([reply], first_id=first_id)
    try:
        final = read_reply(reply, first_id=first_id).steps
    except PlanError as error:
        assert "Two steps" in str(error) or 'needs a "tool"' in str(error)
    else:
        assert early == final[: len(early)]
