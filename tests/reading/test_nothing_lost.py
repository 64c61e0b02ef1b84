"""Replies in which a part could be dropped or changed unseen. Model-written and model-labelled."""

import json

import pytest

from plan_and_execute import parse_plan
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import CutOffError
from plan_and_execute._planner.streaming import StepStream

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
        f"Call the API with:\n```json\n{CALL}\n```",
        'Send this:\n   ```json\n   {"tasks": ["a"]}\n   ```',
    ],
)
def test_json_in_a_step_is_its_data(step, is_last):
    steps = ["Log in", step] if is_last else [step, "Report"]
    assert descriptions("Plan:\n1. {}\n2. {}".format(*steps)) == steps


FENCE = "```"
THREE = "Here is the plan:\n\n1. Read both meters.\n2. Subtract.\n3. Report the usage.\n\n"


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (f"{THREE}I will begin.\n\n### Step 1: Read both meters\n\nI am reading.", "several lists"),
        (f"{DRAFT}\nThe corrected total would be wrong, so do not use this one:\n{PLAN}", "2 JSON"),
        (f"{DRAFT}\nWait, that is wrong. Corrected:\n{PLAN}", "2 JSON"),
        (f'{THREE}Send it so:\n\n{FENCE}json\n{{"answer": "usage"}}\n{FENCE}', "list and JSON"),
        (f"{THREE}Let me begin.\n\n{CALL}", "list and JSON"),
        (f"1. Think\n2. Write it out:\n{FENCE}json\n{PLAN}\n{FENCE}", "list and JSON"),
        (f"1. Save {DRAFT} to a file\n2. Report", "list and JSON"),
        ('1. Explain {"a" here\n2. Sum', "list and JSON"),
        (f"{PLAN}\nThen, find C.", "list and JSON"),
        ('I will read both meters, and reply with {"answer": "usage"}', "among other text"),
        (f"I will read both meters, and then call [{CALL}]", "among other text"),
        ('I will log in, and POST {"tasks": ["wash"]}', "among other text"),
        ('{"steps": ["Find A"]}, "Find B"]}', "closed too early"),
        ('{"steps": ["Find A"]}, "answer": "${1}"}', "closed too early"),
        ("1. Find A 2. Find B 3. Find C", "one to a line"),
        ("第一步：查面积；第二步：求和。", "one to a line"),
        ("The plan is short. 1. Find A\n2. Find B\n3. Find C", "in order"),
        ("1. Find A\n2. Find B\n4. Find D", "in order"),
        ("Option 1:\n1. Find A\n2. Find B\n\nOption 2:\n1. Guess\n2. Wildly", "several lists"),
        ('[{"id": 1, "tool": "a"}, {"id": 1, "tool": "b"}]', "Two steps have the id 1"),
        ('[{"tool": "pay", "args": {"x": 1}, "reason": "late"}]', 'unknown key "reason"'),
        ('[{"action": "pay", "args": {"x": 1}}]', 'needs a "tool"'),
        ('[{"description": "Gather", "substeps": ["Find A"]}]', 'unknown key "substeps"'),
        ('[{"tool": "pay", "args": {"x": 1, "x": 2}}]', "written twice"),
        (r'[{"tool": "open", "args": {"path": "C:\new\data"}}]', r"near .*C:.*for a backslash"),
        ('{"steps": ["Cut a 12" plank"]}', r"near .*12.*for a quote"),
        (YAML, "YAML"),
        ("Hello! I can help with:\n- maths\n- search\nWhat do you need?", "no plan"),
        ("你好！我可以：\n- 计算\n- 搜索\n请问您需要什么帮助？", "no plan"),
        ("I can't help with that. However, you could:\n1. Ask a lawyer\n2. Call them", "no plan"),
        ("The largest are:\n1. Tokyo\n2. Delhi", "no plan"),
    ],
)
def test_refused_with_advice(reply, advice):
    with pytest.raises(PlanError, match=advice):
        parse_plan(reply)


def test_a_list_goes_on_after_a_titled_list_within_a_step():
    assert descriptions("1. Get\nDetails:\n- a\n- b\n2. Sum") == ["Get Details:\n- a\n- b", "Sum"]


def test_a_label_within_a_step_is_no_new_task():
    assert len(descriptions("Step 1: Get\nTask: find A\nSteps:\n1. a\n2. b\nStep 2: Sum")) == 2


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


@pytest.mark.parametrize("empty", [None, "", [], {}])
def test_an_empty_condition_and_an_argument_of_that_name_are_harmless(empty):
    steps = [{"tool": "t", "args": {"when": "now"}, "if": empty}, {"tool": "t", "loop": empty}]
    assert [step.args for step in parse_plan(json.dumps(steps)).steps] == [{"when": "now"}, {}]


def beside(**keys):
    return json.dumps(json.loads(PLAN) | keys)


@pytest.mark.parametrize(
    "reply",
    [
        f"Part one:\n{PLAN}\n\nPart two:\n{MORE}",
        f"{PLAN}\n{MORE}",
        f"```json\n{PLAN}\n```\nThen draft the mail:\n```json\n{MORE}\n```",
        f"Here is the plan for A:\n{PLAN}\nHere is the plan for C:\n{MORE}",
        f"Part one:\n{PLAN}\n\nPart two:\n{MORE[:-3]}",
        f'Part one:\n{{"steps": [{{"id": 1}}]}}\n\nPart two:\n{MORE}',
        f"{PLAN}\n{PLAN}\nAnd:\n{MORE}",
        '["Find A", "Find B"]\n\nHotels:\n["Find C"]',
        f'{PLAN}\n\nHotels:\n[{{"description": "Find C"}}]',
        f'{PLAN}\nThen: ["Find C"]',
        f"{PLAN}\nAfter that:\n```json\n{CALL}\n```",
        f"{PLAN}\n\nThen do these:\n- Find C",
        f"{LIST}\n\nThen do these:\n{MORE}",
        f"Part one:\n{YAML}\n\nPart two:\nsteps:\n- description: Find C",
        f"```yaml\n{YAML}\n```\n```yaml\nsteps:\n- description: Find C\n```",
        f"{YAML}\n\nThen do these:\n1. Find C",
        f"{YAML}\ncleanup:\n- description: Find C",
        beside(more_steps=[{"description": "Find C"}]),
        beside(more_steps=["Find C"]),
        beside(cleanup=["Find C"]),
        beside(tasks=["Find C"]),
        beside(hotels=[json.loads(CALL)]),
        beside(hotels=json.loads(MORE)),
        beside(then=json.loads(CALL)),
        f'{{"plan": {PLAN}, "cleanup": [{CALL}]}}',
        f'{{"phase_1": {PLAN}, "cleanup": [{CALL}]}}',
        f'{{"phases": [{beside(cleanup=["Find C"])}]}}',
        f'{{"workflow": [{CALL}], "cleanup": ["Find C"]}}',
        f"{LIST}\n\nThen do these:\n- Find C\n- Find D",
        f"{LIST}\nThen do these:\n- Find C",
        f"{LIST}\n\nThat is half.\n\nThen:\n- Find C\n- Find D",
        "- Find A\n- Find B\n\nFinally, do these:\n- Find C\n- Find D",
        f"{LIST}\n\n**Additional steps:**\n- Find C\n- Find D",
        f"{LIST}\n\n## Cleanup\n- Find C\n- Find D",
        f"{LIST}\n\nFor hotels:\n- Find C\n- Find D",
        f"{LIST}\n\n接下来执行：\n- Find C\n- Find D",
        "- Find A\n- Find B\n\nThen do these:\n1. Find C\n2. Find D",
        f"{LIST}\n\nThen follow these steps:\n1. Find C\n2. Find D",
    ],
)
def test_a_second_list_of_steps_is_refused(reply):
    with pytest.raises(PlanError):
        parse_plan(reply)


@pytest.mark.parametrize(
    "reply",
    [
        f"{PLAN}\nOnce more:\n{PLAN}",
        f"{PLAN}\n\n**Notes:**\n1. A comes first\n2. B needs it",
        f"```thinking\n{DRAFT}\n```\n{PLAN}",
        f"```reasoning\nPerhaps\n```json\n{DRAFT}\n```\nNo.\n```\n{LIST}",
        f"{LIST}\nWhat do you need after that?",
        f"I'm sorry, that is hard.\n{LIST}\n<END_OF_PLAN>",
        beside(notes=["Mind the units"], goal="Find both", cleanup=[]),
    ],
)
def test_what_is_no_second_list_of_steps(reply):
    assert descriptions(reply) == ["Find A", "Find B"]


def test_bullets_under_a_lone_then_stay_with_the_last_step():
    assert descriptions(f"{LIST}\n\nThen:\n- Find C") == ["Find A", "Find B\nThen:\n- Find C"]


def test_a_thinking_fence_that_never_closes():
    with pytest.raises(CutOffError):
        parse_plan(f"```thinking\n{DRAFT}")


def test_a_steps_title_is_kept_beside_its_description():
    [step] = parse_plan('[{"title": "Email Bob the price", "description": "Be polite"}]').steps
    assert step.description == "Email Bob the price: Be polite"


def test_a_last_step_whose_body_may_be_a_closing_remark_goes_back():
    with pytest.raises(PlanError, match="where the last step ends"):
        parse_plan("1. **Find**\n\nLook up the price.\n\n2. **Send**\n\nMail it to Bob.")


@pytest.mark.parametrize("written", ["1. Back up\n2. Delete", '{"steps": ["Back up", "Delete"]}'])
@pytest.mark.parametrize(
    "after", ["Also mail Ann.", "Actually, keep it.", "You may skip step 2.", "另外通知用户。"]
)
def test_words_that_change_the_plan_send_it_back(written, after):
    with pytest.raises(PlanError, match="after the plan"):
        parse_plan(f"{written}\n\n{after}")
    assert len(parse_plan(f"{written}\n\nDon't hesitate to ask for changes.").steps) == 2
