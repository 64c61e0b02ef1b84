from html.parser import HTMLParser

import pytest

from plan_and_execute._plan.drawing.plain import inert
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import Step
from tests.display import samples


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.attributes, self.text, self.open_tags = set(), set(), "", []
        self.feed(shown._repr_html_().encode().decode())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}
        self.open_tags.append(tag)

    def handle_endtag(self, tag):
        assert self.open_tags.pop() == tag

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("text", samples.AWKWARD)
@pytest.mark.parametrize("make", [samples.plan_saying, samples.result_saying])
def test_text_stays_text(make, text):
    page, harmless = Page(make(text)), Page(make("hello"))
    assert (page.tags, page.attributes) == (harmless.tags, harmless.attributes)
    assert inert(text) in page.text
    assert page.open_tags == []


def test_nothing_runs_loads_or_reaches_other_outputs():
    page = Page(samples.result_saying("hello"))
    assert not page.tags & {"script", "style", "link", "img", "a"}
    assert not page.attributes & {"id", "src", "href"}


def test_a_result_has_its_answer_results_and_usage():
    page = Page(samples.finished())
    assert "Answer100 RMB buys 2 bouquets." in page.text
    assert "result 3" in page.text
    assert "2 model calls, 1,234 tokens" in page.text
    assert "open" not in page.attributes


def test_an_error_comes_before_whatever_answer_there_is():
    text = Page(samples.failed()).text
    assert text.index("ErrorStep 3 failed") < text.index("Incomplete answerI could not")


def test_a_pause_shows_what_is_to_be_decided():
    assert "Waiting for a decisionCall pay?\npay(amount=80)" in Page(samples.paused()).text
    asked = samples.pause(kind="plan", tool=None, plan=samples.roses())
    page = Page(samples.result_of(Plan(), status="paused", pause=asked))
    assert "open" in page.attributes
    assert 'calculator(expression="floor(100 / ${3.price})")' in page.text


def test_the_default_plan_says_why_it_was_used():
    plan = Plan(steps=[Step(id=1, description="Do it")], fallback="the reply was cut off")
    assert "the reply was cut off" in Page(plan).text
    assert "the reply was cut off" in Page(samples.result_of(plan)).text


def test_a_plan_shows_whole_arguments():
    step = Step(id=1, description="Say hello", tool="send", args={"body": "x" * 5000})
    assert f'send(body="{"x" * 5000}")' in Page(Plan(steps=[step])).text


def test_huge_results_do_not_bloat_the_notebook():
    results = dict.fromkeys(range(1, 51), "x" * 1_000_000)
    html = samples.result_of(samples.chain(), results=results)._repr_html_()
    assert len(html) < 250_000
    assert html.count("1,000,000 characters in all") == 50


def test_steps_that_took_no_time_still_have_bars():
    html = samples.result_of(samples.chain(2), times={1: (0, 0), 2: (0, 0)})._repr_html_()
    assert html.count("width:1.5%") == 2
