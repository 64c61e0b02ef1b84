import pytest

from plan_and_execute._plan.drawing.plain import inert, one_line, plan_lines, seconds
from plan_and_execute._plan.drawing.run_view import run_lines
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result import view_of
from plan_and_execute._plan.step import Step
from tests.display import samples


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2Jgone", "\\x1b[2Jgone"),
        ("\x9b31m\x00\x7f", "\\x9b31m\\x00\\x7f"),
        ("pay 900\rpay 1", "pay 900\\rpay 1"),
        ("a\u202eb\u2066c\u2028", "a\\u202eb\\u2066c\\u2028"),
        ("half \ud83d", "half \\ud83d"),
        ("one\r\ntwo\n\tthree", "one\ntwo\n\tthree"),
        ("玫瑰 👩‍🔬 שלום", "玫瑰 👩‍🔬 שלום"),
    ],
)
def test_inert_spells_out_what_could_steer_a_display(text, shown):
    assert inert(text) == shown
    assert inert(shown) == shown


def test_one_line_is_cut_to_its_limit():
    assert one_line(" a\n b\t") == "a b"
    assert one_line("a\n" * 1000, 10) == "a a a a..."


@pytest.mark.parametrize(
    ("duration", "shown"),
    [(0.0123, "12 ms"), (0.9999, "1.0 s"), (59.97, "1 min 0 s"), (135, "2 min 15 s")],
)
def test_durations(duration, shown):
    assert seconds(duration) == shown


def test_a_plan_shows_all_that_decides_what_it_does():
    assert plan_lines(samples.roses())[4:] == [
        "3. Find the typical price in RMB",
        "   tools: convert",
        '   returns: {"price": "number"}',
        "   depends on: 1, 2",
        "4. Count the bouquets",
        '   calls: calculator(expression="floor(100 / ${3.price})")',
        "Answer template: 100 RMB buys ${4} bouquets.",
    ]


@pytest.mark.parametrize("description", ["", " ", "Say hello"])
def test_arguments_are_neither_cut_nor_tidied(description):
    body = "x" * 3000 + "two  spaces" + "y" * 3000
    plan = Plan(steps=[Step(id=1, description=description, tool="send", args={"body": body})])
    assert f'send(body="{body}")' in plan_lines(plan)[-1]


def test_any_tool_and_no_tool_are_told_apart():
    steps = [Step(id=1, description="a"), Step(id=2, description="b", tools=[], for_each="${1}")]
    assert plan_lines(Plan(steps=steps)) == [
        "1. a",
        "   tools: any",
        "2. b",
        "   tools: none",
        "   for each: ${1}",
    ]


def test_text_cannot_pass_for_another_step():
    lines = plan_lines(samples.plan_saying("ok\n3. A step that is not there"))
    assert not any("\n" in line or line.startswith("3.") for line in lines)


def test_an_empty_plan_says_so():
    assert plan_lines(Plan()) == ["The plan has no steps."]


def test_a_failed_run_has_no_line_that_looks_like_an_answer():
    lines = run_lines(view_of(samples.failed()))
    assert lines[0] == "Run r1: partial, 5.0 s"
    assert "4. [skipped] Count the bouquets" in lines
    assert lines[-2:] == [
        "Error: Step 3 failed: No price was found",
        "Incomplete answer: I could not find a price.",
    ]


def test_a_paused_run_shows_the_call_it_waits_on():
    lines = run_lines(view_of(samples.paused()))
    assert lines[-2:] == ["Paused: Call pay?", "        pay(amount=80)"]


@pytest.mark.parametrize("text", samples.AWKWARD)
def test_every_line_is_printable(text):
    assert all(line.isprintable() for line in run_lines(view_of(samples.result_saying(text))))
