import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plan_and_execute._plan.drawing.diagrams import BOX_HEIGHT, BOX_WIDTH, edges, lay_out
from plan_and_execute._plan.drawing.plain import one_line
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import Step
from tests.display import samples

SVG = "{http://www.w3.org/2000/svg}"


@st.composite
def graphs(draw):
    return [
        Step(id=n, depends_on=draw(st.none() | st.lists(st.integers(0, n + 1), max_size=3)))
        for n in range(1, draw(st.integers(2, 16)))
    ]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(graphs())
def test_boxes_stay_apart_and_arrows_pass_between_them(steps):
    layout = lay_out(steps)
    for (x0, y0), (x1, y1) in combinations(layout.boxes, 2):
        assert abs(x0 - x1) > BOX_WIDTH or abs(y0 - y1) > BOX_HEIGHT
    for x, y in layout.boxes:
        assert 0 <= x <= layout.width - BOX_WIDTH
        assert 0 <= y <= layout.height - BOX_HEIGHT
        for points in layout.arrows.values():
            assert not any(
                x <= px <= x + BOX_WIDTH and y <= py <= y + BOX_HEIGHT for px, py in points[1:-1]
            )


@pytest.mark.parametrize("plan", [samples.chain(), samples.fan_out()])
def test_fifty_steps_fit_the_width_of_a_page(plan):
    picture = ElementTree.fromstring(plan.to_svg())
    assert float(picture.get("width")) < 900
    assert len(picture.findall(f".//{SVG}title")) == 50


def test_waits_that_others_imply_are_not_drawn():
    assert [edge[:2] for edge in edges(samples.roses().steps)] == [(0, 2), (1, 2), (2, 3)]


def test_a_wait_that_read_only_tools_would_skip_is_dashed():
    steps = [Step(id=1, tool="a"), Step(id=2, tool="b"), Step(id=3, tool="c", args={"x": "${2}"})]
    assert Plan(steps=steps).to_mermaid().endswith("s1 -.-> s2\n    s2 --> s3\n")


@pytest.mark.parametrize(
    "steps", [[], [Step(id=1), Step(id=1)], [Step(id=-1, depends_on=[7]), Step(id=0, replan=True)]]
)
def test_a_plan_that_could_not_run_can_still_be_drawn(steps):
    plan = Plan(steps=steps)
    assert len(ElementTree.fromstring(plan.to_svg()).findall(f".//{SVG}title")) == len(steps)
    assert plan.to_mermaid().startswith("flowchart TD\n    ")


@pytest.mark.parametrize("text", samples.AWKWARD)
def test_text_stays_text_in_svg(text):
    picture = ElementTree.fromstring(samples.plan_saying(text).to_svg().encode())
    tags = {element.tag.removeprefix(SVG) for element in picture.iter()}
    assert tags == {"svg", "g", "rect", "path", "text", "title"}
    assert picture.find(f".//{SVG}title").text == one_line(text)


@pytest.mark.parametrize("text", samples.AWKWARD)
def test_text_stays_text_in_mermaid(text):
    _, first, _, arrow = samples.plan_saying(text).to_mermaid().splitlines()
    label = re.fullmatch(r' {4}s1\("(.*)"\)', first)[1].replace("#quot;", "#34;")
    assert not re.search(r'["<>&`$%*#;]|fa:|direction ', re.sub(r"#\d+;", "", label))
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == f"1 · {one_line(text)}"
    assert arrow == "    s1 --> s2"
