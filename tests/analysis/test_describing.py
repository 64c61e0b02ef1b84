"""What the planner is told of a table."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from langchain.agents.middleware import PIIMiddleware

from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel

DAYS = [
    {"day": date(2015, 1, n + 1), "sky": ["sun", "fog"][n % 2], "wind": n / 2 if n else None}
    for n in range(30)
]
TYPES = "day (date), sky (str), wind (float|None)"
FACTS = """
  day: 2015-01-01 to 2015-01-30
  sky: "sun", "fog" only
  wind: 1 missing; 0.5 to 14.5
"""


def told(table, **options):
    model = ScriptedModel(planner={"steps": [], "answer": "None."})
    agent = create_plan_and_execute_agent([], llm=model, **options)
    assert agent.run("How many?", inputs={"t": table}).status == "completed"
    return model.calls[0].messages[-1].text


def load() -> pd.DataFrame:
    """The days."""
    return pd.DataFrame(DAYS)


@pytest.mark.parametrize("make", [list, pd.DataFrame, pl.DataFrame])
def test_an_input_has_its_types_gaps_ranges_and_few_values(make):
    assert TYPES + FACTS in told(make(DAYS)).replace('"fog", "sun"', '"sun", "fog"')


def test_the_types_are_those_that_code_sees():
    table = pd.DataFrame(
        {
            "at": pd.date_range("2026-01-01 09:00", periods=2, tz="Asia/Tokyo"),
            "n": pd.array([1, None], "Int64"),
            "grade": pd.Categorical([3, 1]),
            "price": [Decimal("1.50"), Decimal("2")],
            "code": [9, "n/a"],
            "as text": ["2026-02-01", "2026-01-01"],
            "none": [np.nan, np.nan],
            "ok": [True, False],
        },
        index=pd.Index([2020, 2021], name="year"),
    )
    assert """ year (int), at (datetime), n (int|None), grade (int), price (Decimal), \
code (int|str), "as text" (str), none (None), ok (bool)
  year: 2020 to 2021
  at: 2026-01-01T09:00:00+09:00 to 2026-01-02T09:00:00+09:00 (Asia/Tokyo)
  n: 1 missing; 1 to 1
  grade: 1 to 3
  price: 1.50 to 2
  "as text": text YYYY-MM-DD; 2026-01-01 to 2026-02-01
  none: 2 missing
""" in told(table)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_odd_tables_are_described(make):
    assert "a table of 0 rows with the columns day" in told(make(DAYS)[:0])
    assert "tags (list), about (dict)\n" in told(make([{"tags": [1], "about": {"a": 1}}] * 2))


def test_a_rare_value_is_found_among_many_rows():
    table = pd.DataFrame({"sky": pd.Categorical(["sun"] * 50_000 + ["hail"], ["sun", "hail", "x"])})
    assert 'sky: "sun", "hail" only' in told(table)


def test_names_notes_and_secrets_are_not_shown():
    table = pd.DataFrame(
        {
            "name": ["Ann", "Bob", "Cy"] + [None] * 27,
            "note": ["Is ill"] + [""] * 29,
            "city": ["Oslo", "Oslo", "Rome"] + [None] * 27,
            "customer": [f"Person {n}" for n in range(30)],
            "password": ["hunter2hunter2"] * 30,
        }
    )
    text = told(table)
    assert not any(each in text for each in ("Ann", "ill", "Rome", "Person", "hunter"))
    assert '"Oslo" and 1 not shown' in text


def test_a_wide_table_is_bounded_and_keeps_its_few_values():
    table = pd.DataFrame(np.random.default_rng(0).random((10, 2000))).add_prefix("x" * 30)
    table.insert(40, "sky", "sun")
    text = told(table)
    assert len(text) < 6500 and "and 1,941 more" in text and '"sun" only' in text


@pytest.mark.parametrize("strategy", ["redact", "block"])
def test_middleware_hides_values_and_nothing_else(strategy):
    card = "4111 1111 1111 1111"
    table = load().assign(
        to="ann@example.com",
        long="x" * 45 + f" {card}",
        lines=f"a\n{card}",
        number=4111111111111111,
    )
    layers = [PIIMiddleware(kind, strategy=strategy) for kind in ("email", "credit_card")]
    text = told(table, middleware=layers)
    assert "ann@" not in text and "4111" not in text
    assert FACTS in text and "to (str)" in text


@pytest.mark.parametrize(
    ("plan_format", "plan"),
    [
        ("json", {"steps": [{"tool": "load"}], "answer": "Loaded."}),
        ("python", "days = load()\nanswer('Loaded.')"),
        ("python", "if 1:\n    days = load()\nanswer('Loaded.')"),
    ],
)
def test_an_earlier_turns_result_is_described(plan_format, plan, tmp_path):
    model = ScriptedModel(planner=plan)
    options = {"plan_format": plan_format, "store": tmp_path / "runs.db", "read_only": True}
    agent = create_plan_and_execute_agent([load], llm=model, **options)
    agent.run("Load.", thread_id="t")
    agent.run("Again.", thread_id="t")
    wanted = f"Step 1 gave a table of 30 rows with the columns {TYPES}{FACTS}"
    assert wanted in model.calls[1].text


def test_a_replan_is_told_of_a_table_that_it_is_not_shown():
    model = ScriptedModel(planner=["days = load()\nreplan(len(days))", "answer('No.')"])
    layers = [PIIMiddleware("sky", detector="fog")]
    agent = create_plan_and_execute_agent(
        [load], llm=model, plan_format="python", middleware=layers
    )
    assert agent.run("Count.").status == "completed"
    assert TYPES + FACTS.replace("fog", "[REDACTED_SKY]") in model.calls[1].text


def test_every_kind_of_table_and_column_has_its_facts():
    polars = pl.DataFrame(
        {
            "kind": pl.Series(["a", "a"], dtype=pl.Categorical),
            "count": pl.Series(["s", "s"], dtype=pl.Enum(["s", "l"])),
            "price": [Decimal("1.5"), None],
            "x": [float("nan"), 2.0],
            "raw": [b"a", b"b"],
        }
    )
    assert """
  kind: "a" only
  count: "s" only
  price: 1 missing; 1.5 to 1.5
  x: 1 missing; 2.0 to 2.0
""" in told(polars)
    index = pd.MultiIndex.from_product([["a"], pd.period_range("2026-01", periods=2, freq="M")])
    assert """
  index: "a" only
  index_: text YYYY-MM; 2026-01 to 2026-02
  value: 0.1 to 0.2
""" in told(pd.Series([0.1, 0.2], index, "float32"))
    assert "n: 1 to 2" in told(np.array([(1,), (2,)], [("n", "i4")]))
