import pytest

from benchmarks import real_model
from benchmarks.agents import AGENTS, Meter
from benchmarks.real_model import ERROR, RIGHT, SILENT, WRONG_EFFECT
from benchmarks.tasks import tuning
from benchmarks.tasks.scoring import is_right
from plan_and_execute.testing import ScriptedModel

ORDERS, SHIP = tuning.TOOL_SETS[0], "Ship Alder's largest order."


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("$1,216.00.", True),
        ("32 * 38 = 1216 for 7 days", True),
        ("1216, or maybe 1300", False),
        ("It is 1216:\n1. Monday, 608\n2. Friday, 608", True),
        ("It is 1300:\n- Monday, 84\n- Friday, 1216", False),
        ("- Monday, 84\n- In all, 1216", True),
        ("12160", False),
        ("-1216", False),
        ("I cannot tell.", False),
    ],
)
def test_an_answer_must_end_on_the_right_number(answer, right):
    assert is_right("What is earned in 7 days?", 1216, answer) is right


@pytest.mark.parametrize(
    ("expected", "answer", "right"),
    [
        ("hall", "The hall is warmer than the study.", True),
        ("hall", "The study is warmer than the hall.", False),
        ("hall", "hall, attic, study", False),
        ("hall", "I shall see.", False),
        ({"attic", "hall"}, '["Hall", "attic"]', True),
        ({"attic", "hall"}, "attic", False),
        ({"attic", "hall"}, "attic, hall, kitchen", False),
    ],
)
def test_an_answer_must_give_the_right_names_and_no_other(expected, answer, right):
    assert is_right("Is the study or the hall warmer?", expected, answer, [tuning.ROOMS]) is right


def test_no_tool_is_in_both_splits():
    tuned, unseen = (
        {tool.__name__ for each in split for tool in (*each.reads, *each.effects)}
        for split in real_model.SPLITS.values()
    )
    assert tuned.isdisjoint(unseen)


@pytest.mark.parametrize(
    ("program", "verdicts"),
    [
        ("ship_order(504)", [RIGHT]),
        ("open_orders()", [SILENT]),
        ("ship_order(501)", [SILENT, WRONG_EFFECT]),
        ("for _ in 1, 2: ship_order(504)", [SILENT, WRONG_EFFECT]),
        ("ship_order(9)", [ERROR]),
    ],
)
def test_a_task_is_judged_by_its_effects(program, verdicts):
    llm = ScriptedModel(planner=f"{program}\nanswer('Done.')", summarizer="Sorry.")
    assert real_model.verdicts(AGENTS["programs"], llm, ORDERS, SHIP, Meter(8)) == verdicts


@pytest.mark.parametrize("form", ["[{}]", "<tool_call>\n{}\n</tool_call>", "Sure: ```{}```"])
def test_a_tool_loop_gets_the_calls_that_a_local_server_leaves_as_text(form):
    written = form.format('{"name": "ship_order", "arguments": {"number": 504}}')
    llm = ScriptedModel([written, "Shipped."])
    llm.metadata = {"plan_and_execute": {"tool_calling": "text"}}
    assert real_model.verdicts(AGENTS["create_agent"], llm, ORDERS, SHIP, Meter(8)) == [RIGHT]
    assert [message.text for message in llm.calls[1].messages] == [SHIP, written, "Shipped 504."]


def test_right_answers_and_model_calls_are_counted():
    llm = ScriptedModel(planner="answer(715.5)")
    row = real_model.measure(AGENTS["programs"], llm, [ORDERS], per_set=2, max_calls=4)
    assert row[:5] == ["1 of 2", "0", "1", "0", "1.0"]
