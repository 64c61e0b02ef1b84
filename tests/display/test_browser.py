"""What a reader sees, measured in Chromium."""

import shutil

import pytest

from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import Step
from plan_and_execute._progress.report import write_report
from tests.display import samples

pytestmark = pytest.mark.browser

THEMES = {"light": ("#fff", "#212121"), "dark": ("#111", "#eee")}

# The WCAG contrast of each piece of text, with tints and opacity blended in from the page down.
LOWEST_CONTRAST = """() => {
  const scale = colour => (colour.startsWith("color(") ? 255 : 1);
  const parse = colour => colour.match(/[\\d.]+/g).map((v, i) => v * (i < 3 ? scale(colour) : 1));
  const blend = (under, over, alpha) => under.map((v, i) => v + (over[i] - v) * alpha);
  const linear = v => (v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4;
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const visit = (element, paper, opacity) => {
    const style = getComputedStyle(element), tint = parse(style.backgroundColor);
    paper = blend(paper, tint, tint[3] ?? 1);
    opacity *= style.opacity;
    const ratios = [...element.children].map(child => visit(child, paper, opacity));
    if ([...element.childNodes].some(node => /[\\p{L}\\d]/u.test(node.nodeValue ?? ""))) {
      const ink = parse(element instanceof SVGElement ? style.fill : style.color);
      const ratio = light(blend(paper, ink, opacity)) / light(paper);
      ratios.push(Math.max(ratio, 1 / ratio));
    }
    return Math.min(...ratios);
  };
  return visit(document.body, [0, 0, 0], 1);
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 900, "height": 700}) as page:
        yield page


def show(page, *outputs, theme="light"):
    paper, ink = THEMES[theme]
    html = "".join(output._repr_html_() for output in outputs)
    page.set_content(f'<!doctype html><body style="background:{paper};color:{ink}">{html}')


@pytest.mark.parametrize("theme", THEMES)
def test_text_stands_out_in_the_notebooks_theme_whatever_the_systems(page, theme):
    page.emulate_media(color_scheme="dark" if theme == "light" else "light")
    show(
        page,
        samples.roses(),
        samples.finished(),
        samples.failed(),
        samples.paused(),
        samples.formatted(),
        theme=theme,
    )
    assert 4.5 <= page.evaluate(LOWEST_CONTRAST) <= 21


def test_steps_that_overlapped_have_bars_that_overlap(page):
    show(page, samples.finished())
    bars = [bar.bounding_box() for bar in page.locator("[style*='%;width:']").all()]
    first, second, third, _ = bars
    assert first["x"] == second["x"]
    assert second["width"] == pytest.approx(2 * first["width"], abs=1)
    assert third["x"] == pytest.approx(second["x"] + second["width"], abs=1)


def test_a_result_unfolds_at_a_click(page):
    show(page, samples.result_of(samples.chain(1), results={1: "word " * 50 + "the end"}))
    assert not page.get_by_text("the end").is_visible()
    page.locator("summary").first.click()
    assert page.get_by_text("the end").is_visible()


@pytest.mark.parametrize(
    "plan", [samples.chain(), samples.fan_out(), Plan(steps=[Step(id=1, description="W" * 900)])]
)
def test_nothing_spills_out_of_its_box_or_the_page(page, plan):
    show(page, plan, samples.result_of(plan, answer="x" * 900))
    assert page.evaluate("document.documentElement.scrollWidth") <= 900
    widths = page.eval_on_selector_all("text", "all => all.map(text => text.getBBox().width)")
    assert 0 < max(widths) <= 200


def test_awkward_text_runs_nothing_and_loads_nothing(page):
    happened = []
    page.on("request", happened.append)
    page.on("dialog", lambda dialog: (happened.append(dialog), dialog.dismiss()))
    show(page, *(samples.result_of(Plan(), answer=text) for text in samples.ACTIVE_MARKDOWN))
    show(page, *map(samples.result_saying, samples.AWKWARD))
    assert page.locator("body > .mathjax_ignore.tex2jax_ignore").count() == len(samples.AWKWARD)
    assert samples.AWKWARD[0] in page.inner_text("body")
    assert happened == []


@pytest.mark.parametrize(
    ("scheme", "ink"), [("light", "rgb(0, 0, 0)"), ("dark", "rgb(255, 255, 255)")]
)
def test_a_report_follows_the_systems_theme(page, tmp_path, scheme, ink):
    write_report(samples.finished(), tmp_path / "run.html")
    page.emulate_media(color_scheme=scheme)
    page.goto((tmp_path / "run.html").as_uri())
    assert "上海一束玫瑰花的价格" in page.inner_text("body")
    assert page.locator("svg").first.evaluate("svg => getComputedStyle(svg).fill") == ink
