"""Every field of a step comes through a reply exactly."""

import json

import pytest

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.json_yaml import write_yaml
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.replies.plan import (
    CutOffError,
    parse_plan,
    read_json,
    read_reply,
    without_thinking,
)
from plan_and_execute._plan.step import Step

ARGS = {
    "Query": ' say "hi", {ok}: \\d </think> 😀\n',
    "steps": [{"n": -1.5, "on": True, "none": None, "empty": ""}, [], {}],
    "code": "007",
}
FULL = {
    "steps": [
        {"id": 0, "tool": "look up", "args": ARGS},
        {"id": 1, "description": "Read it", "tools": [], "returns": {"rows": ["number"]}},
        {"id": 2, "tool": "sum", "args": {"x": '${item["unit price"]}'}, "for_each": "${1.rows}"},
        {"id": 5, "replan": True, "depends_on": [0, 2]},
    ],
    "answer": "It is ${2[0]}.",
}
WRITINGS = {
    "compact": json.dumps(FULL),
    "indented": json.dumps(FULL, indent=1, ensure_ascii=False),
    "trailing comma": json.dumps(FULL)[:-1] + ",}",
    "missing commas": json.dumps(FULL, indent=1).replace(",\n", "\n"),
    "python": repr(FULL),
    "doubled": json.dumps(FULL, indent=1).replace("{\n", "{{\n").replace(" }", " }}") + "}",
}


@pytest.mark.parametrize("reply", [*WRITINGS.values(), write_yaml(FULL)], ids=[*WRITINGS, "yaml"])
def test_every_field_survives(reply):
    assert parse_plan(reply) == Plan(**FULL)


@pytest.mark.parametrize("lead_in", ["", "Outline:\n1. Look\n2. Sum\n\n```json\n"])
@pytest.mark.parametrize("reply", [*WRITINGS.values(), json.dumps(FULL["steps"])])
def test_a_cut_at_any_offset_is_noticed(lead_in, reply):
    for end in range(1, len(reply) - reply.startswith("{{")):
        with pytest.raises(CutOffError):
            parse_plan(lead_in + reply[:end])


def step(written, **options):
    return read_reply(f'{{"steps": [{written}]}}', **options).steps[0]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("2*3", "2*3"),
        ("max(1, 2)", "max(1, 2)"),
        ("${1.price}", "${1.price}"),
        ('"${1["unit price"]} * 2"', '${1["unit price"]} * 2'),
        ("007", "007"),
        ("https://example.com/a#b", "https://example.com/a#b"),
        ("12345678901234567890123", 12345678901234567890123),
        ("False", False),
    ],
)
def test_values_are_not_shortened_by_repair(written, value):
    assert step(f'{{"tool": "t", "args": {{"x": {written}, "y": 1,}}}}').args == {
        "x": value,
        "y": 1,
    }


@pytest.mark.parametrize(
    "written",
    [
        '{"tool": "search", "arguments": {"q": "x"}}',
        '{"tool_name": "search", "parameters": {"q": "x"}}',
        '{"Tool": "search", "toolInput": {"q": "x"}}',
        '{"tool": "search", "input": {"q": "x"}}',
        '{"action": "search", "action_input": {"q": "x"}}',
        '{"name": "search", "arguments": "{\\"q\\": \\"x\\"}"}',
        '{"function": {"name": "search", "arguments": {"q": "x"}}}',
        '{"tool": "search", "q": "x", "status": "completed"}',
        '{"search": {"q": "x"}}',
    ],
)
def test_other_names_for_a_call(written):
    assert step(written, tools=["search"]) == Step(id=1, tool="search", args={"q": "x"})


def test_a_bare_string_is_the_input():
    assert step('{"tool": "search", "args": "roses"}').args == {"input": "roses"}


@pytest.mark.parametrize("nothing", ["null", '""', '"None"'])
def test_no_tool(nothing):
    assert step(f'{{"description": "Sum it", "tool": {nothing}}}').tool is None


def test_an_action_is_a_tool_only_if_there_is_one_of_that_name():
    assert step('{"action": "search"}', tools=["search"]) == Step(id=1, tool="search")
    assert step('{"action": "search"}', tools=["sum"]) == Step(id=1, description="search")


def test_missing_ids_count_on():
    reply = '{"steps": [{"tool": "a"}, {"id": 9, "tool": "b"}, "Sum it"]}'
    assert [step.id for step in read_reply(reply, first_id=4).steps] == [4, 9, 10]


@pytest.mark.parametrize(
    ("one", "two"), [("step_1", "step_2"), ("find_1", "sum_1"), ("get", "add")]
)
def test_named_ids_become_numbers_everywhere(one, two):
    steps = [
        {"id": one, "tool": "a"},
        {"id": two, "description": f"${{{one}.x}} ${{HOME}}", "dependencies": [one]},
    ]
    plan = parse_plan(json.dumps({"steps": steps, "final_answer": f"${{{two}}}"}))
    assert plan.steps[1] == Step(id=2, description="${1.x} ${HOME}", depends_on=[1])
    assert plan.answer == "${2}"


def test_a_name_cannot_be_used_before_its_step():
    with pytest.raises(PlanError, match="'b' is referred to before"):
        parse_plan('[{"id": "a", "description": "Use ${b}"}, {"id": "b", "tool": "t"}]')


def test_a_reused_id_means_the_nearest_earlier_step():
    plan = parse_plan(
        '{"steps": [{"id": 1, "tool": "a"}, {"id": 1, "tool": "b"}], "answer": "${1}"}'
    )
    assert ([step.id for step in plan.steps], plan.answer) == ([1, 2], "${2}")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('{"answer": "Hi"}', "Hi"),
        ('{"steps": [], "answer": "Hi", "fallback": "x"}', "Hi"),
        ('{"steps": null, "answer": 1.10}', "1.10"),
        ('{"task": "Count", "answer": 0}', "0"),
        ('{"answer": "1. Red\\n2. Blue"}', "1. Red\n2. Blue"),
        ('{"steps": [{"answer": "Hi"}]}', "Hi"),
        ('{"steps": [], "answer": ""}', None),
        ("[]", None),
    ],
)
def test_a_direct_answer(reply, answer):
    assert parse_plan(reply) == Plan(answer=answer)


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ('<think>{"n": 1}</think>It is:\n```json\n{n: 2,}\n```\nSee [1].', {"n": 2}),
        ('You asked for {"n": "number"}. I found {"n": 2}.', {"n": 2}),
        ('{"n": 2}\nThat fits {"n": "number"}.', {"n": 2}),
        ("The sizes are [1, 2.5]", [1, 2.5]),
        ("[true, null]", [True, None]),
        ("```json\n12.5\n```", 12.5),
        ('"text"', "text"),
    ],
)
def test_read_json(reply, value):
    assert read_json(reply) == value


@pytest.mark.parametrize("reply", ["", "About twelve [1].", '{"n": 12', "[1, 2", '<think>{"n": 1}'])
def test_read_json_refuses(reply):
    with pytest.raises(PlanError):
        read_json(reply)


@pytest.mark.parametrize(
    ("reply", "visible"),
    [("<think>a</think>\nb", "b"), ("a</think>b", "b"), ("<think>a", ""), ("`<think>` b",) * 2],
)
def test_without_thinking(reply, visible):
    assert without_thinking(reply) == visible
