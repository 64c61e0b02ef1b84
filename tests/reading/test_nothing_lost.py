"""Replies in which a part could be dropped or changed unseen. Model-written and model-labelled."""

import json

import pytest

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.replies.plan import CutOffError, parse_plan, read_json
from plan_and_execute._plan.replies.streaming import StepStream

LIST = "1. Find A\n2. Find B"
PLAN = '{"steps": [{"description": "Find A"}, {"description": "Find B"}]}'
DRAFT = '{"steps": [{"description": "Guess"}]}'
MORE = '{"steps": [{"description": "Find C"}]}'
YAML = "steps:\n- description: Find A\n- description: Find B"
CALL = '{"tool": "x", "args": {"a": 1}}'


def descriptions(reply):
    return [step.description for step in parse_plan(reply).steps]


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize(
    "step",
    [
        'POST {"tasks": ["wash", "cook"]} to the todo API',
        'Call the API with {"actions": ["a", "b"]}.',
        f"Save {DRAFT} to a file",
        f"Call the API with:\n```json\n{CALL}\n```",
        'Send this:\n   ```json\n   {"tasks": ["a"]}\n   ```',
        CALL,
    ],
)
def test_json_in_a_step_is_its_data(step, is_last):
    steps = ["Log in", step] if is_last else [step, "Report"]
    assert descriptions("Plan:\n1. {}\n2. {}".format(*steps)) == steps


@pytest.mark.parametrize(
    "reply",
    [
        f"1. Think\n2. Write it out:\n```json\n{PLAN}\n```",
        f"1. Plan: {PLAN}\n2. Reason: it is short",
        f"- Units\n- Sources\n```json\n{PLAN}\n```\n- Mind the units",
        "Part 1: get information\n1. Find A\n\nPart 2: write the summary\n1. Find B",
        "Steps for one:\n1. Find A\n\nSteps for the other:\n1. Find B",
        "Plan:\n- Find A\n- Find B\n\nThis plan:\n- is short\n- is enough",
        "Part one:\n- Find A\n\nPart two:\n- Find B",
        "## Phase one of two\n\n- Find A\n\nThen:\n- Find B\n\nNotes:\n- Units\n- Sources",
        "第一部分：\n1. Find A\n\n第二部分：\n1. Find B",
        f"Option 1:\n{LIST}\n\nOption 2:\n1. Guess\n2. Wildly",
        f"{LIST}\n\nExpected output:\n1. A number\n2. A unit",
        f"{LIST}\n\nFor reference:\n1. An atlas\n2. A map",
        f"First thoughts:\n1. Hm\n2. Well\n\nPlan:\n{LIST}",
        "We know:\n- this\n- that\n\nTo do:\n- Find A\n- Find B",
        '{"phases": [{"name": "p1", "steps": ["Find A"]}, {"name": "p2", "tasks": ["Find B"]}]}',
        '[{"phase": 1, "steps": ["Find A"]}, {"phase": 2, "steps": ["Find B"]}]',
        '{"plan": {"phase_1": {"steps": ["Find A"]}, "phase_2": {"steps": ["Find B"]}}}',
        '{"parts": [{"steps": [{"steps": ["Find A"]}]}, {"steps": ["Find B"]}]}',
        f"I'm sorry, I don't have real-time data. However, you can do this:\n{LIST}",
        f"I'm sorry, that is hard.\n{LIST}\n<END_OF_PLAN>",
        "I can't provide live prices, but I can look them up:\n- Find A\n- Find B",
        f"抱歉，我无法直接查询实时价格，但可以这样做：\n{LIST}",
        f"{LIST}\n\nQuestion: What is C?\nPlan:\n1. Find C",
        f"{LIST}\nQ: What is C?\nPlan:\n1. Find C",
        f"Plan:\n{LIST}\n\nTask: What is C?\n{DRAFT}",
        f"Question: What are A and B?\nPlan:\n{LIST}\n\nQuestion: What is C?\nPlan:\n1. Find C",
        f"Tools:\n- search\n- sum\n\nQuestion: What are A and B?\nPlan:\n{LIST}",
        f"```thinking\n{DRAFT}\n```\n{PLAN}",
        f"```reasoning\nPerhaps\n```json\n{DRAFT}\n```\nNo.\n```\n{LIST}",
        f"{LIST}\nWhat do you need after that?",
        "Sure, I can help with that:\n- Find A\n- Find B\nShall I start?",
    ],
)
def test_the_whole_plan_and_nothing_else(reply):
    assert descriptions(reply) == ["Find A", "Find B"]


def test_parts_are_numbered_on_and_like_steps_told_apart():
    reply = "For flights:\n1. Find flights\n2. Pick one\n\nFor hotels:\n1. Find hotels\n2. Pick one"
    steps = parse_plan(f"{reply}\n3. Answer\n\nNotes:\n1. Cheap\n2. Soon").steps
    assert [(step.id, step.description) for step in steps] == [
        (1, "Find flights"),
        (2, "For flights: Pick one"),
        (3, "Find hotels"),
        (4, "For hotels: Pick one"),
        (5, "Answer"),
    ]


def test_a_list_goes_on_after_a_titled_list_within_a_step():
    assert descriptions("1. Get\nDetails:\n- a\n- b\n2. Sum") == ["Get Details:\n- a\n- b", "Sum"]


def test_a_label_within_a_step_is_no_new_task():
    assert len(descriptions("Step 1: Get\nTask: find A\nSteps:\n1. a\n2. b\nStep 2: Sum")) == 2


@pytest.mark.parametrize(
    "inner", [["Find A", "Find B"], [{"id": "1.1", "description": "Find A"}, {"task": "Find B"}]]
)
@pytest.mark.parametrize("key", ["substeps", "sub_tasks", "steps"])
def test_sub_steps_stay_with_their_step(key, inner):
    reply = json.dumps({"steps": [{"description": "Gather", key: inner}]})
    assert descriptions(reply) == ["Gather\n- Find A\n- Find B"]
    assert StepStream().feed(reply) == parse_plan(reply).steps


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (f"Flights:\n{LIST}\n\nHotels:\n1. Find C\n2. Find D", "several lists"),
        (f"[{PLAN}, {DRAFT}]", "several lists"),
        (f'{{"if": "x", "then": {PLAN}, "else": {DRAFT}}}', "several lists"),
        (f'{{"steps": [{{"description": "Gather", "substeps": [{CALL}]}}]}}', "one flat"),
        ("steps:\n- tool: delete\n  when: it is empty", "replan"),
        ("Hello! I can help with:\n- maths\n- search\nWhat do you need?", "no plan"),
        ("Hi! I can:\n- do sums\n- search\n\nHow can I help you today?", "no plan"),
        ("你好！我可以：\n- 计算\n- 搜索\n请问您需要什么帮助？", "no plan"),
        ("I can't help with that. However, you could:\n1. Ask a lawyer\n2. Call them", "no plan"),
        ("I'm sorry, I have no live data, because:\n1. I am offline\n2. I am old", "no plan"),
    ],
)
def test_refused_with_advice(reply, advice):
    with pytest.raises(PlanError, match=advice):
        parse_plan(reply)


@pytest.mark.parametrize(
    "step",
    [
        *(
            {"tool": "delete", "args": {}, key: "${1} == 0"}
            for key in ("condition", "if", "When", "unless", "else", "loop", "while", "only_if")
        ),
        {"tool": "delete", "condition": False},
        {"description": "Delete it", "if": "it is empty"},
        {"if": "it is empty", "steps": [{"tool": "delete"}]},
    ],
)
def test_a_condition_is_never_dropped(step):
    reply = json.dumps({"steps": [{"tool": "count"}, step, {"tool": "report"}]})
    with pytest.raises(PlanError, match=r'Step 2 has .*\{"replan": true\}'):
        parse_plan(reply)
    assert [step.tool for step in StepStream().feed(reply)] == ["count"]


@pytest.mark.parametrize("empty", [None, "", [], {}, "none"])
def test_an_empty_condition_and_an_argument_of_that_name_are_harmless(empty):
    steps = [{"tool": "t", "args": {"when": "now"}, "if": empty}, {"tool": "t", "loop": empty}]
    assert [step.args for step in parse_plan(json.dumps(steps)).steps] == [{"when": "now"}, {}]


def beside(**keys):
    return json.dumps(json.loads(PLAN) | keys)


@pytest.mark.parametrize(
    ("reply", "where"),
    [
        (f"Part one:\n{PLAN}\n\nPart two:\n{MORE}", "Part two:"),
        (f"{PLAN}\n{MORE}", ""),
        (f"```json\n{PLAN}\n```\nThen draft the mail:\n```json\n{MORE}\n```", "Then draft"),
        (f"Here is the plan for A:\n{PLAN}\nHere is the plan for C:\n{MORE}", "for C"),
        (f"Part one:\n{PLAN}\n\nPart two:\n{MORE[:-3]}", "Part two:"),
        (f'Part one:\n{{"steps": [{{"id": 1}}]}}\n\nPart two:\n{MORE}', "Part two:"),
        (f"{PLAN}\n{PLAN}\nAnd:\n{MORE}", "And:"),
        ('["Find A", "Find B"]\n\nHotels:\n["Find C"]', "Hotels:"),
        (f'{PLAN}\n\nHotels:\n[{{"description": "Find C"}}]', "Hotels:"),
        (f'{PLAN}\nThen: ["Find C"]', "Then:"),
        (f"{PLAN}\nAfter that:\n```json\n{CALL}\n```", "After that:"),
        (f"{PLAN}\n\nThen do these:\n- Find C", "Then do these:"),
        (f"{LIST}\n\nThen do these:\n{MORE}", "Then do these:"),
        (f"Part one:\n{YAML}\n\nPart two:\nsteps:\n- description: Find C", "Part two:"),
        (f"```yaml\n{YAML}\n```\n```yaml\nsteps:\n- description: Find C\n```", ""),
        (f"{YAML}\n\nThen do these:\n1. Find C", "Then do these:"),
        (f"{YAML}\ncleanup:\n- description: Find C", "cleanup"),
        (beside(more_steps=[{"description": "Find C"}]), "more_steps"),
        (beside(more_steps=["Find C"]), "more_steps"),
        (beside(cleanup=["Find C"]), "cleanup"),
        (beside(tasks=["Find C"]), "tasks"),
        (beside(hotels=[json.loads(CALL)]), "hotels"),
        (beside(hotels=json.loads(MORE)), "hotels"),
        (beside(then=json.loads(CALL)), "then"),
        (f'{{"plan": {PLAN}, "cleanup": [{CALL}]}}', "cleanup"),
        (f'{{"phase_1": {PLAN}, "cleanup": [{CALL}]}}', "cleanup"),
        (f'{{"phases": [{beside(cleanup=["Find C"])}]}}', "cleanup"),
        (f'{{"workflow": [{CALL}], "cleanup": ["Find C"]}}', "cleanup"),
        (f"{LIST}\n\nThen do these:\n- Find C\n- Find D", "Then do these:"),
        (f"{LIST}\nThen do these:\n- Find C", "Then do these:"),
        (f"{LIST}\n\nThat is half.\n\nThen:\n- Find C\n- Find D", "Then"),
        ("- Find A\n- Find B\n\nFinally, do these:\n- Find C\n- Find D", ""),
        (f"{LIST}\n\n**Additional steps:**\n- Find C\n- Find D", "Additional steps"),
        (f"{LIST}\n\n## Cleanup\n- Find C\n- Find D", "Cleanup"),
        (f"{LIST}\n\nFor hotels:\n- Find C\n- Find D", "For hotels:"),
        (f"{LIST}\n\n接下来执行：\n- Find C\n- Find D", "接下来"),
        ("- Find A\n- Find B\n\nThen do these:\n1. Find C\n2. Find D", "Then do these:"),
        (f"{LIST}\n\nThen follow these steps:\n1. Find C\n2. Find D", "Then follow"),
    ],
)
def test_a_second_list_of_steps_is_refused(reply, where):
    with pytest.raises(PlanError, match=f'several lists.*{where}.*one "steps" list'):
        parse_plan(reply)


@pytest.mark.parametrize(
    "reply",
    [
        f"{PLAN}\nOnce more:\n{PLAN}",
        f"{PLAN}\nOr:\n{MORE}",
        f"{PLAN}\nAn example of the format:\n{MORE}",
        f"{MORE}\nHere is the plan for your task:\n{PLAN}",
        f'{PLAN}\nWith nothing to do it would be {{"steps": []}}',
        f"{PLAN}\n\nExplanation:\n1. A comes first\n2. B needs it",
        f"{PLAN}\n\nUser: more\nThen do these:\n- Find C",
        f"{LIST}\n\nFinally, the plan as JSON:\n{PLAN}",
        f"{YAML}\n\nAgain:\n{YAML}",
        f"steps:\n- description: Guess\n\nWait, corrected:\n{YAML}",
        beside(notes=["Mind the units"], keywords=["a", "b"], cleanup=[], num_steps=2),
        beside(tools=[{"name": "x", "description": "Finds"}], completed_steps=["Log in"]),
        beside(tasks=json.loads(PLAN)["steps"], cities=[{"name": "Oslo", "value": 1}]),
        f"{LIST}\n\nThings to watch:\n- Units\n- Sources",
        "- Find A\n- Find B\n\nFinally, some tips:\n- Units\n- Sources",
        f"{LIST}\n\nAfter this you will have:\n- A number\n- A unit",
    ],
)
def test_what_is_no_second_list_of_steps(reply):
    assert descriptions(reply) == ["Find A", "Find B"]


def test_bullets_under_a_lone_then_stay_with_the_last_step():
    assert descriptions(f"{LIST}\n\nThen:\n- Find C") == ["Find A", "Find B\nThen:\n- Find C"]


def test_a_thinking_fence_that_never_closes():
    with pytest.raises(CutOffError):
        parse_plan(f"```thinking\n{DRAFT}")


@pytest.mark.parametrize(
    "reply",
    [
        '{"v":1}\nWait, correction: {"v":2}',
        '{"v":1}\n不对，应为 {"v":2}',
        '{"v":2}\nOops, see [1, 2]',
    ],
)
def test_read_json_honours_a_correction(reply):
    assert read_json(reply) == {"v": 2}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"C:\new\data\table.csv", None),
        (r"Open C:\Program Files\new\bin now", None),
        (r"\\server\share\reports\new", None),
        (r"docs\notes\draft.txt", None),
        (r"\frac{1}{2} \times \pi \neq \beta", None),
        (r"\bword\b \d+", None),
        (r"import re\nre.findall('\d', s)", "import re\nre.findall('\\d', s)"),
        (r"Say \"\pi\"\n\sum \u00e9", 'Say "\\pi"\n\\sum é'),
        (r"a\tb\nc:\\d \${1}", "a\tb\nc:\\d \\${1}"),
    ],
)
def test_backslashes_that_were_not_doubled(written, meant):
    assert read_json(f'{{"x": "{written}", "y": "a\\tb"}}') == {"x": meant or written, "y": "a\tb"}
