"""Rows are a table, and a figure a picture, wherever they appear."""

import re
from dataclasses import dataclass
from datetime import datetime

import pandas as pd
import pytest
from matplotlib.figure import Figure

from plan_and_execute import Executor, PlanAndExecuteAgent, create_plan_and_execute_agent
from plan_and_execute._plan.drawing.run_view import run_lines
from plan_and_execute._plan.result import view_of
from plan_and_execute._progress.report import result_to_markdown
from plan_and_execute.testing import ScriptedModel
from tests.display import samples
from tests.display.test_answers import answered
from tests.display.test_html import Page
from tests.display.test_progress import Terminal, play, without_escapes
from tests.gate.conftest import place  # noqa: F401
from tests.support.builders import Spy, agent_with, call, plan

MONTHS = [{"month": datetime(2015, 7, 1), "mm": 0.1 + 0.2}, {"month": datetime(2015, 8, 1)}]
MONTHS_TEXT = "| month | mm |\n| --- | --- |\n| 2015-07-01 | 0.3 |\n| 2015-08-01 |  |\n\n(2 rows)"


@dataclass
class Day:
    sky: str


def chart(table: pd.DataFrame, title: str) -> Figure:
    """Draw it."""
    (figure := Figure(figsize=(2, 1))).suptitle(title)
    return figure


def save_csv(table: pd.DataFrame, path: str, header: bool = True) -> str:
    """Write a table."""
    return "written"


def pay(transfers: list[dict]) -> str:
    """Pay them."""
    return "paid"


def days(size=4):
    return pd.DataFrame({"sky": ["sun", "<b>fog</b>"] * (size // 2), "wind": range(size)})


def writing(*programs, **options):
    model = ScriptedModel(planner=list(programs), summarizer="So.")
    return create_plan_and_execute_agent(
        [chart, save_csv], llm=model, plan_format="python", read_only=["chart"], **options
    )


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (MONTHS, f"\n\n{MONTHS_TEXT}"),
        ([Day("a|b")], "\n\n| sky |\n| --- |\n| a\\|b |\n\n(1 row)"),
        ([{2015: 1}], "\n\n| 2015 |\n| --- |\n| 1 |\n\n(1 row)"),
        ([{1: "a", "1": "b"}], '[{"1": "a", "1": "b"}]'),
        ([{"a": 1}, {"b": 2}, {"c": 3}], '[{"a": 1}, {"b": 2}, {"c": 3}]'),
        ([{"a": 1}, 2], '[{"a": 1}, 2]'),
        ([], "[]"),
        (None, "null"),
        (pd.NaT, "null"),
        ([{"a": pd.NaT, "b": float("nan")}], "\n\n| a | b |\n| --- | --- |\n|  |  |\n\n(1 row)"),
        (datetime(2015, 7, 1), "2015-07-01"),
        (datetime(2015, 7, 1, 9), "2015-07-01T09:00:00"),
    ],
)
def test_records_in_an_answer_are_a_table(value, text):
    assert answered(value, answer="So:${1}").final_answer == f"So:{text}"


def test_so_is_the_last_result_where_there_is_no_model():
    agent = PlanAndExecuteAgent(None, Executor(None, [Spy("look", lambda _: MONTHS).tool]))
    result = agent.run("Look.", plan=plan(call("look")))
    assert result.final_answer == MONTHS_TEXT
    assert "result: month        mm" in "\n".join(run_lines(view_of(result)))


def test_rows_that_code_passes_to_answer_are_a_table():
    result = writing("answer([r for r in inputs.months])").run("Go.", inputs={"months": MONTHS})
    assert result.final_answer == MONTHS_TEXT and "table" in Page(result).tags
    sides = re.findall(r'(left|right);?">(month|mm|2015-07-01|0.3)<', result._repr_html_())
    assert [side for side, _ in sides[:4]] == ["left", "right", "left", "right"]


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ('answer(f"By month:\\n{rows}")', f"By month:\n{MONTHS_TEXT}"),
        ('answer("So" + f": {rows}" if rows else "")', f"So: \n\n{MONTHS_TEXT}"),
        ('answer = f"{rows}"', MONTHS_TEXT),
        ('answer(f"On {rows[0].month}, {[(1, 2)]}")', "On 2015-07-01, [(1, 2)]"),
        ("answer(f\"{[{'a': 1}]!r} {len(f'{[dict(a=1)]}')}\")", "[{'a': 1}] 10"),
        ('answer(f"{inputs.days[:1]}")', "| sky | wind |\n| --- | --- |\n| sun | 0 |\n\n(1 row)"),
    ],
)
def test_so_are_rows_in_the_text_of_an_answer(ending, text):
    agent = writing(f"rows = list(inputs.months)\n{ending}")
    result = agent.run("Go.", inputs={"months": MONTHS, "days": days(20_000)})
    assert (result.final_answer, result.usage.model_calls) == (text, 1)


def test_a_terminal_cuts_no_cell_of_an_answer():
    result = answered([{"a": "x" * 300, "b": "y" * 300}], answer="${1}")
    finished = samples.event("RunFinished", result=result)
    drawn = without_escapes(play([finished], Terminal()).getvalue()).partition("Answer")[2]
    assert (drawn.count("x"), drawn.count("y"), "|" in drawn) == (300, 300, False)


def test_an_answer_has_every_record_and_says_where_it_cuts_a_dataframe():
    records = [{"n": n, "text": "x" * 50} for n in range(5_000)]
    assert answered(records, answer="${1}").final_answer.count("x" * 50) == 5_000
    cut = answered(pd.DataFrame(records), answer="${1}")
    size = f"(truncated: the first {cut.final_answer.count('x' * 50):,} of 5,000 rows)"
    assert cut.final_answer.endswith(size) and size in Page(cut).text


DRAWING = 'for n in [1]:\n    figure = chart(inputs.days[:2], "A *b*")\n'


@pytest.mark.parametrize(
    "ending", ['answer("Here.")', "answer(figure)", 'answer(f"See {figure}.")']
)
def test_a_chart_that_code_draws_is_shown_once_with_no_mark(place, ending):  # noqa: F811
    result = place.run(lambda **more: writing(DRAWING + ending, **more), inputs={"days": days()})
    for each in (result, place.get_run()):
        html, report = each._repr_html_(), result_to_markdown(each)
        assert (html.count("<img"), report.count("![A figure]")) == (1, 1)
        assert "[figure" not in html + report
    assert ("See A *b*." in Page(result).text) == ("See" in ending)


def test_a_later_run_shows_a_chart_only_if_it_keeps_the_step_or_names_the_chart():
    agent = writing(DRAWING + 'answer("Here.")', "answer(1 + 1)", 'answer(f"See {figure}")')
    first = agent.run("Go.", inputs={"days": days()})
    later = [
        agent.run("Again.", plan=first.plan, reuse=first),
        agent.run("Add.", after=first),
        agent.run("Show it.", after=first),
    ]
    assert [each._repr_html_().count("<img") for each in later] == [1, 0, 1]


def test_a_table_that_waits_for_approval_is_shown_once(place):  # noqa: F811
    program = 'rows = [day for day in inputs.days]\nsave_csv(rows, "out/a.csv")'
    result = place.run(
        lambda **more: writing(program, confirm=True, **more), inputs={"days": days()}
    )
    asked = 'Call save_csv(table=<table of 4 rows>, path="out/a.csv", header=true)?'
    page = Page(result)
    card = page.text.partition("Steps")[0]
    assert asked in card and card.count("<b>fog</b>") == 2 and "|" not in card
    assert "table" in page.tags and "b" not in page.tags
    for shown in (page.text, result_to_markdown(result)):
        assert "waiting" in shown and "running" not in shown
    lines = [line.strip() for line in str(result).splitlines()]
    assert lines[:4] == [
        f"Paused: {asked}",
        "<table of 4 rows>",
        "sky         wind",
        "sun            0",
    ]


def test_records_that_wait_for_approval_are_whole_and_exact():
    transfers = [{"to": f"shop {n}", "amount": 0.1 + 0.2} for n in range(300)]
    transfers[-1]["to"] = "a\u200b\x1b\n" + "z" * 500
    result = agent_with([pay], confirm=True).run(
        "Pay.", plan=plan(call("pay", transfers=transfers))
    )
    for shown in (Page(result).text.partition("Steps")[0], str(result)):
        assert shown.count("0.30000000000000004") == 300
        assert "a\\u200b\\x1b\\n" + "z" * 500 in shown
    assert str(result).splitlines()[-2].strip() == "Call pay(transfers=<table of 300 rows>)?"


def test_a_table_that_is_passed_as_text_is_shown_once_line_by_line():
    def write(path: str, text: str) -> str:
        """Write a file."""
        return "written"

    step = call("write", path="a.md", text="${inputs.days}\nPaused: no\r\n")
    result = agent_with([write], confirm=True).run("Go.", plan=plan(step), inputs={"days": days()})
    card = Page(result).text.partition("Steps")[0]
    assert 'Call write(path="a.md", text=<text of 10 lines>)?' in card and "\\n" not in card
    assert card.count("| sun | 0 |\n| <b>fog</b> | 1 |") == 1
    assert "\n          Paused: no\\r\n" in str(result)


def test_a_list_of_calls_shows_each_of_their_tables_once():
    step = call("save_csv", for_each="${inputs.tables}", table="${item}", path="a.csv")
    tables = [days(), days(), days(10_000)]
    agent = agent_with([save_csv], confirm=True)
    text = str(agent.run("Save.", plan=plan(step), inputs={"tables": tables}))
    assert text.count("(4 rows, 2 columns)") == 1 and "table=<table of 10,000 rows #2>" in text
    assert "(first 2,500 of 10,000 rows, 2 columns)" in text
