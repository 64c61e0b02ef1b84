"""An answer's Markdown, and the tables and figures that are shown beside it."""

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from plan_and_execute import Plan
from plan_and_execute._plan.drawing.answers import flattened
from plan_and_execute._progress.report import result_to_markdown
from plan_and_execute.testing import ScriptedModel
from tests.display import samples
from tests.display.test_html import Page
from tests.display.test_progress import Terminal, play, without_escapes
from tests.support.builders import Spy, agent_with, call, plan, think


def analysed(answer="Done."):
    (figure := Figure(figsize=(2, 1))).suptitle("By <region>")
    table = pd.DataFrame({"region": ["<b>north</b>", "a|b"] * 30, "revenue": [1.5, None] * 30})
    return samples.result_of(samples.chain(2), outputs={1: table, 2: figure}, answer=answer)


def test_markdown_is_drawn():
    page = Page(samples.formatted())
    assert {"h2", "strong", "table", "a"} <= page.tags and "**" not in page.text
    assert "the shop (example.com)" in page.text
    assert "color-mix" in samples.formatted()._repr_html_()


@pytest.mark.parametrize("text", samples.ACTIVE_MARKDOWN)
def test_an_answer_runs_nothing_and_fetches_nothing(text):
    result = samples.result_of(Plan(), answer=text)
    page = Page(result)
    assert not page.tags & {"script", "img", "iframe", "style"} and page.open_tags == []
    assert page.attributes <= {"style", "class", "dir", "href", "rel", "target", "start"}
    assert result._repr_html_().count("href=") == result._repr_html_().count('href="http')
    report = MarkdownIt("js-default", {"html": True}).parse(result_to_markdown(result))
    assert not {token.type for token in flattened(report)} & {"html_block", "html_inline", "image"}
    assert [token.content for token in report if token.level == 1][-1] == "Plan"
    assert "mermaid" not in [token.info for token in report]


def test_a_table_is_a_table_and_a_figure_a_picture():
    page = Page(analysed())
    assert {"table", "img"} <= page.tags and "b" not in page.tags
    assert "<b>north</b>1.5" in page.text and "first 20 of 60 rows, 2 columns" in page.text
    assert 'src="data:image/png;base64,' in analysed()._repr_html_()


def test_a_table_is_not_repeated_under_an_answer_that_has_one():
    assert "From step 1" in Page(analysed()).text
    assert "From step 1" not in Page(analysed(samples.MARKDOWN)).text


def test_an_image_block_is_shown_only_if_it_holds_its_data():
    held = {"type": "image", "base64": "QUJD", "mime_type": "image/png"}
    linked = {"type": "image", "url": "http://127.0.0.1:9/a.png"}
    html = samples.result_of(samples.chain(1), outputs={1: [held, linked]})._repr_html_()
    assert html.count("<img") == 1 and 'src="data:image/png;base64,QUJD"' in html


def test_the_report_has_them_too():
    tokens = list(
        flattened(MarkdownIt("js-default").parse(result_to_markdown(analysed("**So.**"))))
    )
    kinds = [token.type for token in tokens]
    assert (kinds.count("td_open"), kinds.count("image")) == (40, 1)
    assert "a|b" in [token.content for token in tokens]
    code = result_to_markdown(samples.result_of(plan({"code": "1 + 1"})))
    assert "```python\n1 + 1\n```" in code


def test_and_so_has_a_terminal():
    def shown(result):
        finished = samples.event("RunFinished", result=result)
        return without_escapes(play([finished], Terminal()).getvalue())

    assert "first 20 of 60 rows" in shown(analysed())
    drawn = shown(analysed(samples.MARKDOWN + "\n\nIf a<b then <i>c</i>."))
    assert "**" not in drawn and "| --- |" not in drawn and "a<b then <i>c</i>" in drawn


def test_a_paused_card_has_the_line_that_resumes():
    assert "result = agent.resume('r1', True)" in Page(samples.paused()).text


DATA = ["2*3*4", "__init__.py", "a\\_b &amp; `c`", "# 5\n- 6\n1. x\n1. y", "[a](http://b.example)"]


def answered(value, *steps, answer=None, **options):
    look = Spy("look", lambda _: value).tool
    return agent_with([look]).run(
        "Look.", plan=plan(call("look"), *steps, answer=answer), **options
    )


@pytest.mark.parametrize("value", DATA)
def test_data_in_an_answer_is_not_markdown(value):
    for result in (
        answered(value, answer="**It:**\n${1}"),
        answered(value, answer="```\n${1}\n```"),
        answered(value, {"code": "answer(f'{x}')", "args": {"x": "${1}"}}),
        answered("", answer="${inputs.x}", inputs={"x": value}),
    ):
        assert value in Page(result).text.partition("Answer")[2].partition("Steps")[0]
        report = MarkdownIt().parse(result_to_markdown(result).partition("## Plan")[0])
        assert any(value in token.content for token in report if token.type == "fence")


def test_the_words_around_data_are_still_markdown():
    table = pd.DataFrame({"file": ["__init__.py", "a|*b*"]})
    page = Page(answered(table, answer="**Files:** ${1}"))
    assert {"strong", "table"} <= page.tags and "file__init__.pya|*b*(2 rows)" in page.text
    linked = answered("https://a.example/x_(1)", answer="[It](${1})")._repr_html_()
    assert 'href="https://a.example/x_(1)"' in linked
    model = ScriptedModel("It is **big**.")
    assert (
        "strong"
        in Page(agent_with([], model).run("Go.", plan=plan(think("a"), answer="${1}"))).tags
    )


def test_an_entity_cannot_steer_a_terminal():
    finished = samples.event("RunFinished", result=samples.result_of(Plan(), answer="*a* &#x202e;"))
    assert "\\u202e" in play([finished], Terminal()).getvalue()
