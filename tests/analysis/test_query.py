"""`tools.query`: its values, what it refuses, and its limits."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from langchain_core.tools import ToolException

from plan_and_execute import Limits, Plan, Step, create_plan_and_execute_agent
from plan_and_execute._plan.values.tables import Table
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import chart, query

DAYS = [{"sky": "sun", "wind": 1}, {"sky": "fog", "wind": None}, {"sky": "sun", "wind": 4}]
BY_SKY = "select sky, sum(wind) as wind from d group by sky order by sky"
TOTALS = [{"sky": "fog", "wind": None}, {"sky": "sun", "wind": 5}]
ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n"


def frame(sql, **tables):
    return query.invoke({"sql": sql, "tables": tables})


def rows(sql, **tables):
    return Table(frame(sql, **tables)).rows()


def refusal(sql, **tables):
    with pytest.raises(ToolException) as raised:
        frame(sql, **tables)
    return str(raised.value)


def agent_for(model=None, **options):
    return create_plan_and_execute_agent([query, chart], llm=model or ScriptedModel(), **options)


def one_query(sql):
    return Plan(steps=[Step(id=1, tool="query", args={"sql": sql, "tables": {}})], answer="${1}")


def workers():
    found = []
    for child in psutil.Process().children():
        try:
            found += [child] * child.cmdline()[-1].endswith("worker.py")
        except (psutil.Error, IndexError):  # it has just ended
            continue
    return found


# In a run


@pytest.mark.parametrize("make", [list, pl.DataFrame, lambda r: pd.DataFrame(r).convert_dtypes()])
def test_a_json_plan_groups_an_input_and_charts_it(make, tmp_path):
    steps = [
        {"tool": "query", "args": {"sql": BY_SKY, "tables": {"d": "${inputs.days}"}}},
        {"tool": "chart", "args": {"table": "${1}", "kind": "bar", "x": "sky", "y": "wind"}},
    ]
    model = ScriptedModel(planner={"steps": steps, "answer": "${1[1].wind}"})
    agent = agent_for(model, confirm=True, store=tmp_path / "runs.db")
    result = agent.run("Wind by sky.", inputs={"days": make(DAYS)})
    assert (result.status, result.final_answer) == ("completed", "5")
    assert Table(agent.get_run(result.run_id).outputs[1]).rows() == TOTALS
    assert "<img" in result._repr_html_()
    assert "query(sql: str, tables: dict[str, DataFrame]) -> DataFrame" in model.calls[0].text


def test_a_program_queries_rows_that_it_has_filtered():
    sizes = pd.Categorical(["small", "large", "tiny"], ["tiny", "small", "large"], ordered=True)
    program = """
kept = [r for r in inputs.t if r.n > 1]
none = [r for r in inputs.t if r.n > 9]
top = query("select max(size) s, (select count(n) from b) n from a", {"a": kept, "b": none})
answer(f"{top[0].s} {top[0].n}")
"""
    agent = agent_for(ScriptedModel(planner=program), plan_format="python")
    inputs = {"t": pd.DataFrame({"size": sizes, "n": [1, 2, 3]})}
    assert asyncio.run(agent.arun("The largest?", inputs=inputs)).final_answer == "large 0"


@pytest.mark.parametrize("make", [list, pd.DataFrame, pl.DataFrame])
def test_a_steps_model_passes_inputs_and_results_by_reference(make, tmp_path):
    both = {"d": "${inputs.days}", "e": "${1}"}
    steps = [
        {"tool": "query", "args": {"sql": "select 'sun' as sky, 10 as k", "tables": {}}},
        {"description": "Weigh the wind, and chart it."},
    ]
    replies = [
        tool_call("query", sql="from d", tables={"d": "${inputs.rate}"}),
        tool_call("query", sql="select sum(wind * k) n from d join e using (sky)", tables=both),
        tool_call("chart", table="${inputs.days}", kind="histogram", x="wind"),
        "It is 50.",
    ]
    model = ScriptedModel(replies, planner={"steps": steps, "answer": "${2}"})
    agent = agent_for(model, store=tmp_path / "runs.db")
    result = agent.run("Weigh it.", inputs={"days": make(DAYS), "rate": "private"})
    assert result.status == "completed"
    assert [call.tool for call in result.calls] == ["query", "query", "chart"]
    assert Table(result.calls[1].result).rows() == [{"n": 50}]
    assert "${inputs.days} is " in model.calls[1].text and "private" not in model.calls[-1].text


def test_a_replan_is_told_the_tables_and_their_columns():
    plans = [f'answer(query("{sql}", {{"d": inputs.days}}))' for sql in ("select x from d", BY_SKY)]
    model = ScriptedModel(planner=plans)
    result = agent_for(model, plan_format="python").run("By sky.", inputs={"days": DAYS})
    assert "| sun | 5 |" in result.final_answer
    assert 'The tables are: d("sky" VARCHAR, "wind" BIGINT)' in model.calls[1].text


# Values


def test_whole_numbers_stay_whole_and_decimals_exact():
    table = pd.DataFrame(
        {
            "id": pd.array([2**53 + 1, None], "Int64"),
            "small": np.array([100, 100], "int8"),
            "big": [2**63 - 1] * 2,
            "price": [Decimal("0.10"), Decimal("0.20")],
            "short": np.array([0.1, np.nan], "float32"),
        }
    )
    sums = "sum(id) id, sum(small * small) small, sum(big) big, sum(price) price, sum(short) short"
    more = "[sum(small)] as nested, 1 / 0 as ratio"
    found = rows(f"select {sums}, {more} from t union all by name select null as id", t=table)
    wanted = {"id": 2**53 + 1, "small": 20_000, "big": 2**64 - 2, "price": Decimal("0.30")}
    assert repr(found[0]) == repr(wanted | {"short": 0.1, "nested": [200], "ratio": None})
    assert set(found[1].values()) == {None}


@pytest.mark.parametrize("zone", [ZoneInfo("Asia/Tokyo"), timezone(timedelta(hours=5.5))])
def test_days_and_hours_are_those_of_the_tables_zone(zone):
    moment = datetime(2026, 3, 2, 0, 15, tzinfo=zone)
    table = pd.DataFrame({"t": pd.DatetimeIndex([moment]).as_unit("ns")})
    [row] = rows("select t, t::date d, hour(t) h from t", t=table)
    assert (row["t"].isoformat(), row["d"], row["h"]) == (moment.isoformat(), date(2026, 3, 2), 0)


def test_columns_of_every_usual_type_come_back_as_code_sees_them():
    table = pd.DataFrame(
        {
            "band": pd.cut([1, 12], [0, 5, 20]),
            "kind": pd.Categorical(["it's", None]),
            "grade": pd.Categorical([2, 1], ordered=True),
            "month": pd.period_range("2026-01", periods=2, freq="M"),
            "took": pd.to_timedelta([90, None], "s"),
            "day": [date(2026, 1, 1), None],
            "is_ok": [True, None],
            "tags": [["a"], []],
            "nothing": [None, None],
        },
        index=pd.Index([2020, 2021], name="year"),
    )
    polars = pl.DataFrame(
        {
            "x": [1.5, float("nan")],
            "kind": pl.Series(["b", None], dtype=pl.Categorical),
            "size": pl.Series(["s", "l"], dtype=pl.Enum(["s", "l"])),
            "at": [datetime(2026, 1, 1, tzinfo=UTC), None],
        }
    )
    assert rows("from t", t=table) == Table(table).rows()
    assert rows("from t order by size", t=polars) == Table(polars).rows()


def test_odd_column_names_are_those_that_code_sees():
    table = pd.DataFrame([[1, 2, 3, 4]], columns=["x", "x", 2026, ("a", "b")])
    assert rows("from t", t=table) == [{"x": 1, "x_": 2, "2026": 3, "a_b": 4}]
    assert '"a_1" BIGINT, "A_2" BIGINT' in refusal('select "A" from t', t=[{"a": 1, "A": 2}])


def test_records_may_differ_in_their_fields_and_types():
    @dataclass
    class Late:
        n: float
        late: str

    records = [{"n": 1, "code": 9, "at": date(2026, 1, 1)}] * 3000
    records += [{"code": "n/a", "at": datetime(2026, 1, 1, 12)}, Late(0.5, "yes")]
    sql = "select sum(n) n, max(late) late, max(try_cast(code_as_text as int)) c, max(at_as_text) t"
    wanted = {"n": 3000.5, "late": "yes", "c": 9, "t": "2026-01-01T12:00:00"}
    assert rows(f"{sql} from t", t=records) == [wanted]


def test_empty_tables():
    empty = pd.DataFrame(DAYS)[:0]
    assert rows("select count(*) n from a, b, c", a=[], b=empty, c=pd.DataFrame()) == [{"n": 0}]
    assert [*frame(BY_SKY, d=empty)] == ["sky", "wind"]


def test_a_pivot_needs_no_list_of_its_values():
    sql = "-- 天气\npivot d on sky using sum(wind); -- wide"
    assert rows(sql, d=DAYS) == [{"fog": None, "sun": 5}]


@pytest.mark.parametrize(
    "sql",
    [
        "pivot d on wind using count(*)",
        "pivot d on sky, wind + 1",
        "with e as (from d where sky is not null) select * from (pivot e on wind)",
    ],
)
def test_a_pivot_does_not_drop_rows_whose_key_is_missing(sql):
    assert "coalesce" in refusal(sql, d=DAYS)


def test_a_pivot_takes_missing_keys_that_are_named_or_left_out():
    winds = [{"wind": day["wind"]} for day in DAYS]
    named = "pivot d on coalesce(wind::VARCHAR, '(missing)')"
    assert rows(named, d=winds) == [{"(missing)": 1, "1": 1, "4": 1}]
    assert rows("pivot (from d where wind > 0) on wind", d=winds) == [{"1": 1, "4": 1}]


def test_what_is_no_table_is_refused():
    assert "not the text 'days'" in refusal("from t", t="days")
    assert "apart" in refusal("from t", t=DAYS, T=DAYS)


# What a query cannot do


@pytest.mark.parametrize(
    "sql",
    [
        "select * from read_csv('kept.csv')",
        "select * from 'kept.csv'",
        "select * from glob('*')",
        "with done as (copy (select 1) to 'new.csv') select 1",
        "copy (select 1) to 'new.csv'",
        "attach 'new.db'",
        "load json",
        "set enable_external_access = true",
        "select * from enable_profiling()",
        "select 1; select 2",
        "create table u as pivot d on sky",
        "select * from tables",
        "",
    ],
)
def test_a_query_only_reads_its_tables(sql, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.csv").write_text("a\nprivate\n")
    assert "private" not in refusal(sql, d=DAYS)
    assert [each.name for each in tmp_path.iterdir()] == ["kept.csv"]


def test_a_query_sees_nothing_of_the_environment(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "user:password@127.0.0.1:1")
    assert rows("select current_setting('http_proxy') p") == [{"p": ""}]


# Limits


@pytest.mark.parametrize(
    ("sql", "limit", "words"),
    [
        (ENDLESS, {"code_timeout": 0.2}, "code_timeout=0.2 s"),
        ("select length(repeat('x', 900_000_000))", {}, "=32: the query needs more memory"),
        ("select count(distinct i::text) from range(1e9::int) t(i)", {}, "needs more memory"),
        ("select * from range(1e9::int)", {}, "max_code_megabytes=32: the result is larger"),
    ],
)
def test_a_query_stops_at_the_code_limits(sql, limit, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    limits = Limits(**{"max_code_megabytes": 32, "code_timeout": 100} | limit)
    result = agent_for(limits=limits, replan="never").run("Go.", plan=one_query(sql))
    assert result.status == "failed" and words in result.error
    assert not [*tmp_path.iterdir()]


def test_outside_a_run_the_default_limits_hold():
    assert "max_code_megabytes=256" in refusal("select length(repeat('x', 900_000_000))")


@pytest.mark.parametrize("ending", ["timeout", "async timeout", "cancel"])
def test_a_query_that_nobody_waits_for_is_ended(ending):
    limits = Limits(code_timeout=1000, step_timeout=None if ending == "cancel" else 2, retries=0)
    agent, plan = agent_for(limits=limits, replan="never"), one_query(ENDLESS)

    async def watched():
        is_sync = ending == "timeout"
        run = (
            asyncio.to_thread(agent.run, "Go.", plan=plan)
            if is_sync
            else agent.arun("Go.", plan=plan)
        )
        task = asyncio.ensure_future(run)
        while not workers() and not task.done():
            await asyncio.sleep(0.02)
        if ending == "cancel":
            task.cancel()
        await asyncio.wait([task])
        while workers():
            await asyncio.sleep(0.02)
        return task.cancelled() or "step_timeout" in task.result().error

    assert asyncio.run(asyncio.wait_for(watched(), 60))


def test_an_unnamed_index_of_numbers_is_a_column_only_if_the_query_names_it():
    table = pd.DataFrame({"n": [1, 2, 2]})[1:]
    assert rows("select distinct * from d", d=table) == [{"n": 2}]
    assert rows("select max(index) as last from d", d=table) == [{"last": 2}]
    assert rows("select * from d limit 1", d=table.set_axis(["a", "b"])) == [{"index": "a", "n": 2}]
