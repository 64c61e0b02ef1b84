"""More replies of each kind in the corpus. Model-written and model-labelled."""

import json

import pytest

from plan_and_execute import parse_plan
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import CutOffError

A, B = "Find the height of Etna", "Convert it to feet"
STEPS = [{"id": 1, "description": A}, {"id": 2, "description": B}]
PLAN = json.dumps({"steps": STEPS})
PRETTY = json.dumps({"steps": STEPS}, indent=2)
OTHER = '{"steps": [{"id": 1, "description": "Guess wildly"}]}'
LIST = f"1. {A}\n2. {B}"
YAML = f"steps:\n  - id: 1\n    description: {A}\n  - id: 2\n    description: {B}"


def filled(template):
    return template.replace("@A", A).replace("@B", B)


SAME_PLAN = {
    "fenced": [
        f"```\n{PRETTY}\n```",
        f"```JSON\n{PLAN}```",
        f"~~~json\n{PRETTY}\n~~~",
        f"```json {PLAN} ```",
        f"`{PLAN}`",
        f"```python\nplan = {PRETTY}\n```",
    ],
    "prose": [
        f"Sure! {PLAN} Hope that helps.",
        f"I use {{braces}} and [brackets] [1], and it's fine:\n{PLAN}",
    ],
    "run-on": [
        f"{PLAN}</s>",
    ],
    "thinking": [
        f"<THINK>{OTHER}</THINK>{PLAN}",
        f"<reasoning>\n1. a\n2. b\n</reasoning>\n{LIST}",
        f"<think>a</think>\n<think>{OTHER}</think>\n{PLAN}",
        f"<think><reflection>no</reflection>{OTHER}</think>{PLAN}",
        f"<think>I end with </think> later. {OTHER}\n</think>\n{PLAN}",
        f'<think>{{"steps": [{{"description": "half</think>{PLAN}',
        f"[THINK]{OTHER}[/THINK]{PLAN}",
        f"◁think▷{OTHER}◁/think▷{PLAN}",
        f"<|channel|>analysis<|message|>{OTHER}<|end|><|channel|>final<|message|>{PLAN}",
        f"{OTHER}\n</think>\n{PLAN}",
        f"1. Guess\n2. Wildly</think>{LIST}",
        f'Say: "hm, {{ no</think>{PLAN}',
        f'Draft: {{"steps": [{{"description": "half\n</think>\n{PLAN}',
        f"{OTHER}, 'tis poor</think>{PLAN}",
        f"1. 草稿写完了</think>计划如下\n{PLAN}",
    ],
    "slips": [
        "{'steps': [{'id': 1, 'description': '@A', 'tool': None}, {'description': '@B'}]}",
    ],
    "shapes": [
        json.dumps(STEPS),
        "['@A', '@B']",
        '{"Steps": [{"ID": 1, "Description": "@A"}, {"ID": 2, "Description": "@B"}]}',
        '{"步骤": [{"序号": 1, "描述": "@A"}, {"序号": 2, "描述": "@B"}]}',
        '{"plan": {"goal": "x", "steps": ["@A", "@B"]}}',
        '{"steps": [{"id": null, "description": "@A"}, {"id": 2.0, "description": "@B"}]}',
        f"<plan>{PLAN}</plan>",
    ],
    "lists": [
        "(1) @A\n(2) @B",
        "1: @A\n2: @B",
        "1 - @A\n2 - @B",
        "1.@A\n2.@B",
        "1. @A\n1. @B",
        "1. @A\n   2. @B",
        "[1] @A\n[2] @B",
        "1.) @A\n2.) @B",
        "I. @A\nII. @B",
        "1，@A\n2，@B",
        "第一，@A\n第二，@B",
        f"<answer>\n{LIST}\n</answer>",
        f"{LIST}\nBy following these steps you will have it.",
        "a) @A\nb) @B",
        "#1 @A\n#2 @B",
        "1️⃣ @A\n2️⃣ @B",
        "（1）@A\n（2）@B",
        "１．@A\n２．@B",
        "一、@A\n二、@B",
        "① @A\n② @B",
        "步骤一：@A\n步骤二：@B",
        "第1步 @A\n第2步 @B",
        "STEP 1. @A\nSTEP 2. @B",
        "Step One: @A\nStep Two: @B",
        "First, @A\nThen, @B",
        "**Step 1:** @A\n**Step 2**: @B",
        "- **Step 1:** @A\n- **Step 2:** @B",
        "**1.** @A\n**2.** @B",
        "Step 1:\n@A\n\nStep 2:\n@B\n\nThat is all.",
        "## Step 1\n\n@A\n\n---\n\n## Step 2\n\n@B\n\n## Summary\nDone.",
        "| # | Step |\n|---|---|\n| 1 | @A |\n| 2 | @B |",
        "• @A\n• @B",
        "- [ ] @A\n- [ ] @B",
        "Plan:\n- @A\n- @B\n\nNotes:\n1. Units\n2. Sources",
        "Plan: 1. @A\n2. @B",
        f"```\n{LIST}\n```\nAnything else?",
        f"<plan>\n{LIST}\n</plan>",
        f"{LIST}\nLet me know if you need more!",
        f"{LIST}\nAnything else I can do?",
        f"I can't help with live data, but here is a plan:\n{LIST}",
        f"{LIST}\n<END_OF_PLAN>\n3. Guess",
        f"{LIST}<|im_end|>",
        f"\ufeff{LIST}".replace("\n", "\r"),
        "1.\u00a0@A\n\n2.\t@B",
    ],
    "yaml": [
        "steps:\n  - @A\n  - @B",
    ],
}
SENT_BACK = [
    f"```json\n{PLAN[:-1]}\n```",
    f'```json\n{{"city": "Catania"}}\n```\nThe plan:\n```json\n{PLAN}\n```',
    f"Considerations:\n1. Units\n2. Sources\n\n{PRETTY}",
    f'The tools are ["search", "calculator"].\n{PLAN}\nUse {{"x": 1}} as you like :-}}',
    f"The set {{a: 1 is open.\n```json\n{PLAN}\n```",
    f'The set {{"a" is open. Plan: {PLAN}',
    f"{PLAN}\n\nFor example, you could also do {OTHER}",
    f"{PLAN}\nStep 2 has to wait for step 1.\n```json\n{PLAN[:50]}",
    f"{PLAN}}}",
    f"{PLAN}\n{PLAN}\n{PLAN[:40]}",
    f"{PLAN}\n\nHuman: Actually, another task\nAssistant: {OTHER}",
    f"{OTHER}\n\nWait, that is wrong. Corrected:\n{PLAN}",
    f'{PLAN}\nObservation: {{"answer": "10,900 feet"}}',
    f"{LIST}\n\nHuman: next\n1. Guess\n2. Wildly\n3. Again",
    f"Okay.\n<think>{OTHER}</think>\n{PLAN}",
    f"{PLAN}\n<think>Or {OTHER}</think>",
    f"Draft: {OTHER} will do </think> here it is {PLAN}",
    "{“steps”: [{“id”: 1, “description”: “@A”}, {“id”: 2, “description”: “@B”}]}",
    '{"steps": [{"description": "@A”}, {"description": "@B"}]}',
    '｛"steps"：［｛"description"："@A"｝，｛"description"："@B"｝］｝',
    '{"steps": [{"id": 1 "description": "@A"} {"id": 2 "description": "@B"}]}',
    '{"steps": [{"description": "@A"\n"id": 1}\n{"description": "@B"}]}',
    '{"steps": [{"description": "@A", {"description": "@B"}]}',
    '{"steps": [{"description": "@A"}, {"description": "@B"]}',
    '{"steps": [{"description": "@A"}}, {"description": "@B"}]}',
    '{"steps": [{"description": "@A"}, {"description": "@B"}}',
    '{"steps": [{"description": "@A"},, {"description": "@B"},]}',
    '{"steps": [{"description" "@A"}, {description": "@B"}]}',
    '{"steps": [{"description": "@A}, {"description": "@B"}]}',
    "{steps: [{id: 1, description: @A}, {id: 2, description: @B}]}",
    '{"steps": [ # it\'s two }\n"@A", // "first" ]\n"@B" /* ] */ ]}',
    '{"steps": ["@A"\n"@B"]}',
    '{"steps": ["@A"、"@B"]}',
    '{{"steps": [{"description": "@A"}, {"description": "@B"}]}}',
    '{\\n  "steps": [\\n "@A",\\n "@B"]\\n}',
    '{\\"steps\\": [\\"@A\\", \\"@B\\"]}',
    '{"steps":\u00a0["@A",\u200b"@B"]}',
    '"steps": [{"description": "@A"}, {"description": "@B"}]',
    f"Here you go: {json.dumps(STEPS)}",
    'The plan is ["@A", "@B"]',
    '{"plan": "Two parts", "steps": ["@A", "@B"]}',
    '{"steps": {"1": "@A", "2": "@B"}}',
    '{"step1": "@A", "step2": "@B"}',
    '{"steps": [{"step_1": "@A"}, {"step_2": "@B"}]}',
    '{"steps": [{"step": "Step 1", "instruction": "@A"}, {"step": "2", "text": "@B"}]}',
    '{"steps": [{"id": "a", "what": "@A"}, {"id": "b", "what": "@B"}]}',
    '{"steps": [{"id": 1, "description": "@A"}, {"id": 1, "description": "@B"}]}',
    '{"steps": [{"id": "1.1", "description": "@A"}, {"id": "1.2", "description": "@B"}]}',
    '{"workflow": [{"description": "@A"}, {"description": "@B"}]}',
    '{"plan": [{"phase": "x", "steps": ["@A"]}, {"phase": "y", "steps": ["@B"]}]}',
    '{"steps": "1. @A\\n2. @B"}',
    f'{{"result": {{"data": {PLAN}}}}}',
    f'{{"action": "Final Answer", "action_input": {PLAN}}}',
    f'{{"tool": "Plan", "args": {PLAN}}}',
    json.dumps({"function": {"name": "Plan", "arguments": PLAN}}),
    json.dumps({"content": f"```json\n{PLAN}\n```"}),
    json.dumps({"steps": [json.dumps(step) for step in STEPS]}),
    json.dumps(json.dumps(PLAN)),
    json.dumps(LIST),
    "\n".join(map(json.dumps, STEPS)),
    f"1. {json.dumps(STEPS[0])}\n2. {json.dumps(STEPS[1])}",
    f'{{"type": "object", "properties": {{"steps": {{"type": "array"}}}}}}\n{PLAN}',
    f'{{"properties": {PLAN}, "required": ["steps"]}}',
    f'{{"steps": [{{"id": 1, "description": "<what to do>"}}, ...]}}\n{PLAN}',
    f'Format: {{"steps": [{{"id": int, "description": str}}]}}\n{PLAN}',
    f'{{"steps": [...]}}\n{LIST}',
    f'{{"steps": [{{"id": 1}}]}} is the shape.\n{PLAN}',
    f'{{"steps": []}} would be empty, so:\n{PLAN}',
    f"For example:\n{OTHER}\nMine:\n{PLAN}",
    f"{OTHER} was your example. Here is the plan:\n{PLAN}",
    f'{PLAN}\nThis follows {{"steps": [{{"description": "..."}}]}}.',
    "1. @A; 2. @B",
    f"We know:\n- it is in Sicily\n- it erupts\n\n{LIST}",
    f"Facts:\n1. Sicily\n2. Volcano\n3. High\n\nPlan:\n{LIST}",
    f"{LIST}\n\nWhy this plan works:\n1. Short\n2. Simple",
    f"{LIST}\n\n{LIST}",
    YAML,
    f"Here it is:\n\n{YAML}\n\nHope that helps.",
    f"---\ngoal: height\n{YAML}\n...",
    "- id: 1\n  description: @A\n- id: 2\n  description: @B",
    "```yml\nplan:\n- \"@A\"\n- '@B'\n```",
    "plan:\n  steps:\n    - description: >\n        @A\n    - {description: @B}",
    "Steps:\n  - ID: 1\n    Description: @A # first\n  - ID: 2\n    Description: @B",
    "steps: [@A, @B]",
]


@pytest.mark.parametrize("reply", [reply for kind in SAME_PLAN.values() for reply in kind])
def test_the_same_plan_written_another_way(reply):
    steps = parse_plan(filled(reply)).steps
    assert [(step.id, step.description) for step in steps] == [(1, A), (2, B)]


@pytest.mark.parametrize("reply", SENT_BACK)
def test_a_reply_that_would_need_a_guess_is_sent_back(reply):
    with pytest.raises(PlanError):
        parse_plan(filled(reply))


@pytest.mark.parametrize(
    "text",
    [
        'Search for "Etna", then "Vesuvius"',
        "Find Hadrian's wall, {not} [this], // nor /* that */ # one",
        r"Open C:\data\logs and match \d+",
        "搜索“长城”，记录：长度",
        "Explain the <think> tag",
        "Put <reasoning>your working</reasoning> first",
        "Split at x</think>y",
        'Use ${1["unit price"]}',
        'Send {"a": "b", "c": True,} to it',
    ],
)
@pytest.mark.parametrize("write", [json.dumps, repr])
def test_text_in_a_string_is_never_respelled(text, write):
    reply = f"{{steps: [{{description: {write(text)}, id: 1}}, {write(text)},]}}"
    assert [step.description for step in parse_plan(reply).steps] == [text, text]


@pytest.mark.parametrize(
    ("reply", "descriptions"),
    [
        ("1. Get:\n   1. a\n   2. b\n2. Sum", ["Get:\n1. a\n2. b", "Sum"]),
        ("1. Get\n- a\n- b\n2. Sum\n- c", ["Get\n- a\n- b", "Sum\n- c"]),
        ("Step 1 get it\nStep 2 sum it", ["get it", "sum it"]),
        ("- Get\n  - a\n- Sum", ["Get\n- a", "Sum"]),
        ("Step 1: Get\n1. a\n2. b\nStep 2: Sum", ["Get\n1. a\n2. b", "Sum"]),
        ("### 1. Get\n1. a\n2. b\n### 2. Sum", ["Get\n1. a\n2. b", "Sum"]),
        (
            "1. Get the figure for\n2024. Keep it\n2. Sum",
            ["Get the figure for\n2024. Keep it", "Sum"],
        ),
        ("1. Get\n\n   the rest\n\n2. Sum\n0.5 of it", ["Get the rest", "Sum 0.5 of it"]),
        ("1. Run\n```\n2. x\n```\n2. Sum", ["Run\n```\n2. x\n```", "Sum"]),
        ('1. Send {"task": "x"}\n2. Sort ["b", "a"]', ['Send {"task": "x"}', 'Sort ["b", "a"]']),
        ("1. Explain the </think> tag\n2. Sum", ["Explain the </think> tag", "Sum"]),
        ("1.3.5 公斤苹果\n2.找零", ["3.5 公斤苹果", "找零"]),
        ("首先，查面积。\n然后，求和。", ["查面积。", "求和。"]),
        ("Step 1: Get\nStep 1.1: Part\nStep 2: Sum", ["Get Step 1.1: Part", "Sum"]),
        ("- Task: get it\n- Action: sum it", ["Task: get it", "Action: sum it"]),
        ("steps:\n- Find the #1 song\n- Sum: all", ["Find the #1 song", "Sum: all"]),
        ('["3.5 kg of apples", "- 4 is cold"]', ["3.5 kg of apples", "- 4 is cold"]),
        ('{"steps": ["Step 1", "Step 2"]}', ["Step 1", "Step 2"]),
        ('{"steps": [{"description": "First step"}]}', ["First step"]),
        ('{"steps": [{"title": "Get", "text": "the area"}]}', ["Get: the area"]),
    ],
)
def test_where_steps_begin_and_end(reply, descriptions):
    assert [step.description for step in parse_plan(reply).steps] == descriptions


@pytest.mark.parametrize(
    "reply",
    [
        " \n\t",
        "null",
        "{}",
        "42",
        "```json\n```",
        "<think>1. a\n2. b</think>",
        f"<think>{PLAN}</think>I cannot do that.",
        '{"error": "I cannot help with that"}',
        '{"steps": [{"id": 1, "description": "..."}]}',
        '{"steps": [{"id": 1, "description": ""}]}',
        '{"steps": [1, 2]}',
        '{"steps": ["Get it", ..., "Sum it"]}',
        '{"steps": [{"description": "Get it", "description": "Sum it"}]}',
        '{"steps": [{"description": "Get it"}]}, {"description": "Sum it"}]}',
        '{"steps": [{"tool": "pay", "args": {"amount": 1,000}}]}',
        "I can't help with that. You could:\n- ask a lawyer\n- call them",
        "Could you clarify:\n1. Which city?\n2. Which year?",
        "I'm sorry, but that is not possible because:\n1. It is illegal\n2. It is harmful",
        "The answer is 42.\n\n- Source: an almanac",
        "1969. That was the year.",
        "-5 degrees is the answer.",
        "12:30 is when it leaves.",
        "**Paris** is the capital.",
        "First, thank you for asking.",
        "The primes are [2, 3, 5].",
        'The colours are ["red", "blue"].',
        "Step 1 is always the hardest.",
        '{"steps": [], "answer": "..."}',
        f"Hm.\n<thinking>\nThe plan:\n{LIST}",
        f"Hm. <think>{PLAN}</think> I cannot do that.",
        f"```json\n{PLAN[:-2]}\n```",
        json.dumps(PLAN)[:-12],
        f"{json.dumps(STEPS[0])},",
    ],
)
def test_no_plan(reply):
    with pytest.raises(PlanError):
        parse_plan(reply)


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>{PLAN}",
        f"Outline:\n{LIST}\n\n```json\n{PLAN[:70]}",
        f"Outline:\n{LIST}\n\n```json\n{{",
        f'Format: {{"steps": ["..."]}}\n{PLAN[:70]}',
        f"{OTHER}\nWait, actually:\n{PLAN[:70]}",
        f"{json.dumps(STEPS[0])}\n{json.dumps(STEPS[1])[:20]}",
        f"{LIST}\n3.",
        f"{LIST}\n3",
        f"{LIST},",
    ],
)
def test_cut_off(reply):
    with pytest.raises(CutOffError):
        parse_plan(reply)
