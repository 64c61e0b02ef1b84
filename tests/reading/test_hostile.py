"""Input past the limits is refused, and no input gives anything but a value or a `PlanError`."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.json_yaml import read_scalar
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.replies.json_values import read_json
from plan_and_execute._plan.step import Step
from plan_and_execute._planner.plan_reply import parse_plan, program_in
from plan_and_execute._planner.streaming import StepStream
from tests.reading.test_fields import WRITINGS
from tests.reading.test_files import FIXTURES
from tests.reading.test_replies import SAME_PLAN, SENT_BACK, filled

SEEDED = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def nested(levels, end=""):
    """A plan that is `levels` deep in all."""
    value = "[" * (levels - 4) + "]" * (levels - 4)
    return f'{{"steps": [{{"tool": "t", "args": {{"x": {value}}}}}{end}]}}'


BOMB = "steps:\n- tool: t\n  args:\n    a0: &a0 [x, x]\n" + "".join(
    f"    a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)
PAST_A_LIMIT = {
    "large": ("txt", "1. " + "x" * 2**20, "1 MB"),
    "large in bytes": ("txt", "1. " + "中" * 2**19, "1 MB"),
    "deep": ("json", nested(101), "100 levels"),
    "deep with a slip": ("json", nested(101, ","), "100 levels"),
    "very deep": ("json", "[" * 500_000, "100 levels"),
    "deep YAML": ("yaml", "steps:\n- tool: t\n  args:\n    x: " + "[" * 500_000, "100 levels"),
    "alias bomb": ("yaml", BOMB, "aliases expand"),
}


@pytest.mark.parametrize(("extension", "text", "message"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit(tmp_path, extension, text, message):
    (path := tmp_path / f"plan.{extension}").write_text(text, encoding="utf-8")
    with pytest.raises(PlanError, match=message):
        Plan.load(path)
    with pytest.raises(PlanError, match="YAML" if text is BOMB else message):
        parse_plan(text)


@pytest.mark.parametrize("extension", ["json", "yaml"])
def test_at_the_limit_of_depth(tmp_path, extension):
    plan = parse_plan(nested(100, ","))
    plan.save(path := tmp_path / f"plan.{extension}")
    assert Plan.load(path) == plan


KEYS = st.sampled_from([*Step.model_fields, "steps", "plan", "answer", "action", "name", "1", ""])
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
DATA = st.recursive(
    SCALARS | KEYS | st.text(max_size=8) | st.sampled_from(["1e5", "True", "NO", "a\x85b", "<<"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)
SAMPLES = [
    *WRITINGS.values(),
    *map(filled, SENT_BACK),
    *(filled(reply) for kind in SAME_PLAN.values() for reply in kind),
    *(path.read_text(encoding="utf-8") for path in sorted(FIXTURES.glob("version-1.*"))),
]
SPLINTERS = st.sampled_from(
    [*"{}[]\"':,\\\n -#*&!|十²\0\ud800", "```", "<think>", "</think>", "${", "/*", "9" * 5000, ""]
)


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(SAMPLES))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        patch = draw(SPLINTERS | st.text(max_size=3))
        text = text[:start] + patch + text[start + draw(st.integers(0, 6)) :]
    return text


def read_every_way(text, folder):
    StepStream().feed(text)
    for read in (parse_plan, program_in, read_json, read_scalar):
        with suppress(PlanError):
            read(text)
    for extension in ("json", "yaml", "md"):
        (path := folder / f"plan.{extension}").write_bytes(text.encode(errors="surrogatepass"))
        with suppress(PlanError):
            assert isinstance(Plan.load(path), Plan)


@SEEDED
@given(damaged() | st.text())
def test_any_text(tmp_path, text):
    read_every_way(text, tmp_path)


@SEEDED
@given(DATA, st.sampled_from(["{}", '{{"steps": [{}]}}']))
def test_any_data(tmp_path, data, frame):
    read_every_way(frame.format(json.dumps(data)), tmp_path)


@settings(SEEDED, max_examples=100)
@given(DATA, st.sampled_from(["json", "yaml"]))
def test_any_arguments_round_trip(tmp_path, value, extension):
    plan = Plan(steps=[Step(id=1, tool="t", args={"x": value})])
    plan.save(path := tmp_path / f"plan.{extension}")
    assert repr(Plan.load(path)) == repr(plan)
