"""From a small model's expression to a plan. The replies here are scripted."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.language_models import FakeListChatModel

from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute._agent.planning.small_examples import EXAMPLES
from plan_and_execute._agent.planning.small_models import small_model_request, tidy
from plan_and_execute._core.checks import Checker
from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.replies.plan import read_reply
from plan_and_execute._core.tool_spec import ToolSpec

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def spec(name, returns=None, description="", **options):
    return ToolSpec(name, description, {"of": TEXT}, ("of",), returns, **options)


CALCULATOR = ToolSpec("calculator", "", {"expression": TEXT}, ("expression",), "int|number")
TOOLS = [
    spec("price", "number", read_only=True),
    spec("roll", "int"),
    spec("owner", "str"),
    spec("untyped"),
    ToolSpec("search", "", {"query": TEXT}, ("query",), "str"),
    spec("loose", "dict", "Has the key 'size'."),
    spec("book", "{pages: int (all, with notes), shelf no?: {room: str}|null}"),
    spec("orders", "list[{total: number}]"),
    ToolSpec("发 邮件", "", {"to": TEXT, "from": TEXT, "copies": NUMBER}, ("to",)),
    CALCULATOR,
]


def plan_for(expression, *, task="", tools=TOOLS, first_id=1):
    reply = tidy(f"answer = {expression}", task, tools, first_id=first_id)
    plan = read_reply(reply, first_id=first_id)
    assert Checker({tool.name: tool for tool in tools}).problems(plan) == []
    return plan


def outline(plan):
    return [(step.tool, *step.args.values()) if step.tool else step.returns for step in plan.steps]


@pytest.mark.parametrize(
    ("expression", "steps", "answer"),
    [
        ("floor(300 / 23)", [("calculator", "floor(300 / 23)")], "${1}"),
        ('"Hello! ${1}"', [], "Hello! \\${1}"),
        ('price(owner("a"))', [("owner", "a"), ("price", "${1}")], "${2}"),
        ('owner("a")', [("owner", "a")], "${1}"),
        ('search("a")', [("search", "a")], None),
        ('price("a"), price("b")', [("price", "a"), ("price", "b")], None),
        ('book("a")["pages"]', [("book", "a")], "${1.pages}"),
        (
            'owner(book("a")["shelf no"]["room"])',
            [("book", "a"), ("owner", '${1["shelf no"].room}')],
            "${2}",
        ),
        (
            '(price("a") + -1) * price("a")',
            [("price", "a"), ("calculator", "(${1} + -1) * ${1}")],
            "${2}",
        ),
        (
            'roll("a") + roll("a")',
            [("roll", "a"), ("roll", "a"), ("calculator", "${1} + ${2}")],
            "${3}",
        ),
        (
            'owner("a") * 2',
            [("owner", "a"), {"owner": "number"}, ("calculator", "${2.owner} * 2")],
            "${3}",
        ),
        ('loose("a")["size"] * 2', [("loose", "a"), ("calculator", "${1.size} * 2")], "${2}"),
        (
            'loose("a")["guess"] * 2',
            [("loose", "a"), {"guess": "number"}, ("calculator", "${2.guess} * 2")],
            "${3}",
        ),
        (
            'sum(orders("a")["total"])',
            [("orders", "a"), ("calculator", "${item.total}"), ("calculator", "sum(${2})")],
            "${3}",
        ),
        (
            '发_邮件("It costs $" + price("a"), _from="me", copies=1 + 1)',
            [("price", "a"), ("calculator", "1 + 1"), ("发 邮件", "It costs $${1}", "me", "${2}")],
            None,
        ),
    ],
)
def test_an_expression_becomes_steps(expression, steps, answer):
    plan = plan_for(expression)
    assert (outline(plan), plan.answer) == (steps, answer)


def test_the_sentence_is_kept_unless_it_makes_up_a_number():
    reply = '6 * price("a")\nprint(f"{}")'
    assert plan_for(reply.format("6 cost ${answer}."), task="Buy 6").answer == "6 cost $${2}."
    assert plan_for(reply.format("At $4, {answer}."), task="Buy 6").answer == "${2}"


def test_a_result_of_unknown_type_is_read_by_the_model_only_after_a_failure():
    assert outline(plan_for('untyped("a") * 2'))[1:] == [("calculator", "${1} * 2")]
    again = plan_for('untyped("a") * 2', first_id=3)
    assert outline(again)[1:] == [{"untyped": "number"}, ("calculator", "${4.untyped} * 2")]
    assert again.steps[1].tools == []


def test_with_no_calculator_arithmetic_goes_to_a_tool_for_it_or_to_the_model():
    multiply = ToolSpec("multiply", "", {"a": NUMBER, "b": NUMBER}, ("a", "b"), "number")
    plan = plan_for('price("a") * 2 + 1', tools=[TOOLS[0]])
    assert plan.steps[1].description == "Calculate ${1} * 2 + 1"
    plan = plan_for('price("a") * 2', tools=[TOOLS[0], multiply])
    assert outline(plan) == [("price", "a"), ("multiply", "${1}", 2)]


@pytest.mark.parametrize(
    "expression",
    ['price("a', "price.x", "x + 1", 'price("a", "b")', "(" * 5000, "1+" * 9000 + "1", "1\nmore"],
)
def test_anything_else_is_refused(expression):
    with pytest.raises(PlanError):
        tidy(f"answer = {expression}", "", TOOLS)


def test_a_reply_in_the_usual_format_is_left_alone():
    assert tidy('{"steps": []}', "", TOOLS) == '{"steps": []}'


PIECES = [
    *'()[]{},:+-*1 ."',
    '"a"',
    '["a"]',
    "[0]",
    "price(",
    "orders(",
    "len(",
    "b'a'",
    "1j",
    "...",
]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_expression_gives_a_plan_or_our_error(expression):
    try:
        reply = tidy(f"answer = {expression}", "", TOOLS)
    except PlanError:
        return
    assert reply.startswith("{")


def test_only_the_last_turn_depends_on_the_tools_and_none_on_the_task():
    request = small_model_request("one task", TOOLS)
    assert request.examples == small_model_request("another", TOOLS).examples
    assert request.examples[:-1] == list(EXAMPLES)
    assert 'book(of: str) -> {"pages": float, "shelf no": {"room": str}}' in request.examples[-1][0]
    assert "calculator" not in request.examples[-1][0]


@pytest.mark.parametrize("made_up", ["42", '"It costs 42."'])
def test_a_made_up_answer_after_a_failure_does_not_complete_the_run(made_up):
    def price(item: str) -> float:
        """An item's price."""
        raise ValueError("No such item.")

    replies = ['# its price\nanswer = price("pen")', *[f"# a guess\nanswer = {made_up}"] * 4]
    llm = FakeListChatModel(responses=replies, metadata={"plan_and_execute": {"small": True}})
    result = create_plan_and_execute_agent([price], llm=llm).run("What does a pen cost?")
    assert result.status != "completed"
    assert "No such item" in result["error"]


def test_the_comment_must_name_the_tasks_quantities_but_not_its_names_and_dates():
    task = "Order B-42 of 2031-05-06, at 10:30: 花了1,200元, less 2.5%."
    grammar = small_model_request(task, TOOLS).options["extra_body"]["grammar"]
    assert '(("1,200" | "1200") missing1 | ("2.5") missing0)' in grammar
    assert "comment ::= missing01\n" in grammar
    only_sums = small_model_request(task, [CALCULATOR]).options["extra_body"]["grammar"]
    assert "comment ::= missing\nmissing ::= prose" in only_sums
