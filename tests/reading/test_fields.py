"""Every field of a step comes through a reply exactly."""

import json

import pytest

from plan_and_execute import Plan, PlanError
from plan_and_execute._plan.files.text_files import CutOffError
from plan_and_execute._plan.replies.json_values import read_json
from plan_and_execute._plan.replies.reasoning import without_thinking
from plan_and_execute._plan.step import Step
from plan_and_execute._planner.plan_reply import parse_plan, program_in, read_reply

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
        {"id": 3, "description": "Count them", "returns": ["int"]},
        {"id": 5, "replan": True, "depends_on": [0, 2]},
    ],
    "answer": "It is ${2[0]}.",
}
WRITINGS = {
    "compact": json.dumps(FULL),
    "indented": json.dumps(FULL, indent=1, ensure_ascii=False),
    "trailing comma": json.dumps(FULL)[:-1] + ",}",
    "comments": json.dumps(FULL, indent=1).replace(",\n", ", // it's ]\n"),
    "python": repr(FULL),
}


@pytest.mark.parametrize("reply", WRITINGS.values(), ids=WRITINGS)
def test_every_field_survives(reply):
    assert parse_plan(reply) == Plan(**FULL)


@pytest.mark.parametrize("lead_in", ["", "Outline:\n1. Look\n2. Sum\n\n```json\n"])
@pytest.mark.parametrize("reply", [*WRITINGS.values(), json.dumps(FULL["steps"])])
def test_a_cut_at_any_offset_is_noticed(lead_in, reply):
    for end in range(1, len(reply)):
        with pytest.raises(CutOffError):
            parse_plan(lead_in + reply[:end])


def step(written, **options):
    return read_reply(f'{{"steps": [{written}]}}', **options).steps[0]


@pytest.mark.parametrize("written", ["2*3", "1 2", "${1.price}", "007", "1,000"])
def test_a_value_that_is_not_json_is_never_shortened(written):
    with pytest.raises(PlanError, match="Not valid JSON"):
        step(f'{{"tool": "t", "args": {{"x": {written}, "y": 1,}}}}')


@pytest.mark.parametrize(
    "written",
    [
        '{"tool": "search", "arguments": {"q": "x"}}',
        '{"tool_name": "search", "parameters": {"q": "x"}}',
        '{"Tool": "search", "ARGS": {"q": "x"}, "status": "completed"}',
    ],
)
def test_other_names_for_a_call(written):
    assert step(written) == Step(id=1, tool="search", args={"q": "x"})


@pytest.mark.parametrize(
    "written",
    [
        '{"tool": "search", "input": {"q": "x"}}',
        '{"tool": "search", "q": "x"}',
        '{"tool": "search", "args": "x"}',
        '{"name": "search", "arguments": {"q": "x"}}',
        '{"search": {"q": "x"}}',
        '{"id": "find", "tool": "search"}',
    ],
)
def test_any_other_form_of_call_is_sent_back(written):
    with pytest.raises(PlanError, match="Step 1"):
        step(written)


@pytest.mark.parametrize("nothing", ["null", '""'])
def test_no_tool(nothing):
    assert step(f'{{"description": "Sum it", "tool": {nothing}}}').tool is None


def test_missing_ids_count_on():
    reply = '{"steps": [{"tool": "a"}, {"id": 9, "tool": "b"}, "Sum it"]}'
    assert [step.id for step in read_reply(reply, first_id=4).steps] == [4, 9, 10]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('{"answer": "Hi"}', "Hi"),
        ('{"steps": [], "answer": "Hi", "goal": "x"}', "Hi"),
        ('{"steps": null, "answer": 1.10}', "1.10"),
        ('{"task": "Count", "answer": 0}', "0"),
        ('{"answer": "1. Red\\n2. Blue"}', "1. Red\n2. Blue"),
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
        ('I found {"n": 2}. Again: {"n": 2}', {"n": 2}),
        ("The sizes are: [1, 2.5]", [1, 2.5]),
        ("[true, null]", [True, None]),
        ("```json\n12.5\n```", 12.5),
        ('"text"', "text"),
    ],
)
def test_read_json(reply, value):
    assert read_json(reply) == value


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "About twelve [1, 2].",
        '{"n": 1}\nWait, correction: {"n": 2}',
        '{"n": 12',
        "[1, 2",
        '<think>{"n": 1}',
    ],
)
def test_read_json_refuses(reply):
    with pytest.raises(PlanError):
        read_json(reply)


@pytest.mark.parametrize(
    ("reply", "visible"),
    [
        ("<think>a</think>\nb", "b"),
        ("a</think>b", "b"),
        ("a </think> b",) * 2,
        ("`<think>` b",) * 2,
    ],
)
def test_without_thinking(reply, visible):
    assert without_thinking(reply) == visible


PROGRAM = 'pay(1)\nanswer("done")'
NOTE = 'note = """Install it:\n```sh\nmake\n```\n"""\nanswer(note)'


@pytest.mark.parametrize(
    "program",
    [
        PROGRAM,
        NOTE,
        'save("Put <reasoning>your working</reasoning> before the result")',
        'save("<think>")',
        'save("""a\n</think>\nb""")',
        '# wrap it in ``` marks\nsave("```")',
    ],
)
@pytest.mark.parametrize(
    "reply", ["@", "Here:\n```python\n@\n```\nDone.", "<think>```\nx()\n```</think>\n```\n@\n```"]
)
def test_a_programs_strings_are_kept_whole(program, reply):
    assert program_in(reply.replace("@", program)) == program


@pytest.mark.parametrize(
    "reply",
    [
        f"You wrote:\n```\nIt's due. Pay it.\n```\nSo:\n```python\n{PROGRAM}\n```",
        f"```python\n{PROGRAM}```\nThat is all.",
        '1. Run this:\n    ```python\n    pay(1)\n    answer("done")\n    ```',
        f"<code>{PROGRAM}</code>",
        f"Perhaps pay(2).</think>{PROGRAM}",
    ],
)
def test_one_program_is_found(reply):
    assert program_in(reply) == PROGRAM


@pytest.mark.parametrize("other", ["python\npay(2)", "\npay(2)", 'json\n{"steps": []}'])
def test_no_program_is_chosen_from_two(other):
    with pytest.raises(PlanError, match="code in several places"):
        program_in(f"```{other}\n```\nOr:\n```python\n{PROGRAM}\n```")
