"""Tables in plans, in code and in prompts."""

import json
import subprocess
import sys
from datetime import datetime
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents.middleware import ToolRetryMiddleware

from plan_and_execute import Limits, PlanError
from plan_and_execute._engine.shortening import shortened
from plan_and_execute._plan.values.text import to_text
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, plan, think

ROWS = [
    {"region": "north", "units": 2, "price": 1.5},
    {"region": "south", "units": 3, "price": None},
]
each_library = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


def outputs(value, *steps, tools=()):
    agent = agent_with([Spy("load", lambda x: value).tool, *tools])
    result = agent.run("t", plan=plan(call("load"), *steps, answer="Done."))
    return result.error or result.outputs[len(steps) + 1]


@each_library
def test_a_table_is_rows_inside_a_plan_and_itself_when_whole(library):
    table, echo = library.DataFrame(ROWS), Spy("echo", lambda x: x).tool
    assert outputs(table, call("echo", x="${1}"), tools=[echo]).equals(table)
    assert outputs(table, call("echo", x="${1.region}"), tools=[echo]) == ["north", "south"]
    assert outputs(table, call("echo", x="${1[-1]}"), tools=[echo]) == ROWS[1]
    assert outputs(table, call("echo", for_each="${1}", x="${item}"), tools=[echo]) == ROWS
    assert "columns region" in outputs(table, call("echo", x="${1.city}"), tools=[echo])


@pytest.mark.parametrize(
    ("value", "rows"),
    [
        (np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (np.array([0.1, np.nan], "float32"), [0.1, None]),
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        (pl.Series([1, None]), [1, None]),
        (pd.DataFrame(ROWS).groupby("region").units.sum()[:1], [{"region": "north", "units": 2}]),
        (pd.DataFrame(ROWS)[["units"]][1:], [{"index": 1, "units": 3}]),
        (
            pd.DataFrame(ROWS).groupby("region").agg({"units": ["sum"]})[:1],
            [{"region": "north", "units_sum": 2}],
        ),
        (
            pd.DataFrame({"day": pd.to_datetime(["2026-03-01", None])}),
            [{"day": datetime(2026, 3, 1)}, {"day": None}],
        ),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [{"a": 1, "a_": 2}]),
    ],
)
def test_what_the_rows_are(value, rows):
    assert outputs(value, {"code": "[row for row in ${1}]"}) == rows


def total(table: pd.DataFrame) -> int:
    """Add up the units."""
    return table.units.sum()


def test_arguments_become_what_the_parameter_takes():
    def polars_total(table: pl.DataFrame | None) -> int:
        """Add up the units."""
        return table["units"].sum()

    def count(rows: list[dict]) -> int:
        """Count the rows."""
        return len(rows)

    def mean(values: np.ndarray) -> float:
        """The mean."""
        return values.mean()

    tools, table = [total, polars_total, count, mean], pd.DataFrame(ROWS)
    assert outputs(ROWS, call("total", table="${1}"), tools=tools) == 5
    assert outputs(ROWS, call("polars_total", table="${1}"), tools=tools) == 5
    assert outputs(table, call("count", rows="${1}"), tools=tools) == 2
    assert outputs(table, call("mean", values="${1.units}"), tools=tools) == 2.5
    assert outputs(table, {"code": "total([r for r in ${1} if r.price])"}, tools=tools) == 2


def test_a_tool_that_takes_text_gets_every_row():
    def mail(body: str) -> str:
        """Send a mail."""
        return body

    table = pd.DataFrame({"n": range(50_000)})
    for body in ("${1}", "Here: ${1}"):
        assert "| 49999 |" in outputs(table, call("mail", body=body), tools=[mail])


@pytest.mark.parametrize("size", [10, 30_000], ids=["small", "large"])
@pytest.mark.parametrize(
    "code",
    [
        "len(t)",
        "[t[0], t[-1], t[2:8:3], t[::-1][0]]",
        "sum(row['n'] for row in t)",
        "sorted(t, key=lambda row: -row['n'])[0]",
        "max(t, key=lambda row: row['n'])",
        "[n for n, row in enumerate(t) if row['n'] == 3]",
        "next(reversed(t))",
        "len(list(t)) if t else 0",
    ],
)
def test_in_code_a_table_means_what_its_list_of_records_means(code, size):
    rows = [{"n": n} for n in range(size)]
    step = {"code": code, "args": {"t": "${1}"}}
    assert outputs(pd.DataFrame(rows), step) == eval(code, {"t": rows})


@pytest.mark.parametrize("size", [0, 10, 30_000])
def test_in_code_it_has_columns_and_passes_on_as_itself(size):
    table = pd.DataFrame({"units": range(size), "count": 1})
    code = "t = ${1}\n[t, sum(t.units), sum(t['count']), sum(t.count), total(t)]"
    same, *sums = outputs(table, {"code": code}, tools=[total])
    assert same is table and sums == [sum(range(size)), size, size, sum(range(size))]


def test_the_rows_of_a_large_table_cross_only_when_read():
    table = pd.DataFrame({"units": np.ones(1_000_000, int), "note": "a note"})
    agent = agent_with(
        [Spy("load", lambda x: table).tool, total], limits=Limits(max_code_megabytes=16)
    )
    steps = plan({"code": "t = load()\n[len(t), t[500000].units, total(t)]"}, answer="${1}")
    assert agent.run("t", plan=steps).final_answer == "[1000000, 1, 1000000]"


def test_a_change_to_a_row_is_kept_or_refused_and_never_reaches_the_table():
    step = {"code": "t = ${1}\nfor row in t:\n    row['n'] += 1\nt"}
    small = pd.DataFrame({"n": [1]})
    assert outputs(small, step) == [{"n": 2}] and small.n[0] == 1
    assert "Make new records" in outputs(pd.DataFrame({"n": range(30_000)}), step)


def test_pandas_methods_are_refused_with_their_line():
    with pytest.raises(PlanError, match=r"line 2.*groupby.*pandas' methods"):
        outputs(pd.DataFrame(ROWS), {"code": "t = ${1}\nt.groupby('region')"})
    for size in (1, 30_000):
        failure = outputs(pd.DataFrame({"n": range(size)}), {"code": "t = ${1}\nt.iloc[0]"})
        assert "line 2" in failure and "iloc" in failure


@pytest.mark.parametrize("middleware", [[], [ToolRetryMiddleware()]], ids=["plain", "middleware"])
def test_an_agent_step_passes_a_table_by_reference(place, middleware):
    def note(text: str) -> str:
        """Write a note."""
        return text

    calls = [tool_call("total", table="${7}"), tool_call("note", text="${1}")]
    calls.append(tool_call("note", text="${7}"))
    model = ScriptedModel([*calls, tool_call("total", table="${1}"), "Five."])
    tools = [Spy("load", lambda x: pd.DataFrame(ROWS)).tool, total, note]

    def build(**options):
        return agent_with(tools, model, confirm=["total"], middleware=middleware, **options)

    paused = place.run(build, plan=plan(call("load"), think("Add it up"), answer="${2}"))
    assert paused.pause.args["table"].equals(pd.DataFrame(ROWS))
    assert place.resume(True).final_answer == "Five." and '"${1}"' in model.calls[0].text
    refused, *results = model.calls[-1].tool_results
    assert "${7} is not available" in refused
    assert results[0].startswith("| region | units | price |\n") and results[1:] == ["${7}", "5"]


def test_models_see_the_columns_the_size_and_whole_rows(place):
    table = pd.DataFrame({"store": [f"store-{n}" for n in range(5000)], "revenue": 7})
    model = ScriptedModel("Seen.")

    def build(**options):
        return agent_with([Spy("load", lambda x: table).tool], model, **options)

    place.run(partial(build, limits=Limits(max_context_chars=24_000)), plan=plan(call("load")))
    lines = model.calls[0].text.splitlines()
    rows = [line for line in lines if line.startswith("| store-")]
    assert "| store | revenue |" in lines and all(row.endswith("| 7 |") for row in rows)
    assert f"(truncated: the first {len(rows):,} of 5,000 rows)" in lines and len(rows) > 1000


@pytest.mark.parametrize("size", [10, 250_000])
def test_the_result_says_when_a_fetched_result_was_cut(place, size):
    model = ScriptedModel([tool_call("load"), "Seen."])
    build = partial(agent_with, [Spy("load", "x" * size).tool], model)
    for result in (place.run(build, plan=plan(think("Fetch"), answer="Done.")), place.get_run()):
        assert len(result.warnings) == (size > 10) == ("was cut" in result._repr_html_())


def test_long_fields_are_cut_before_records_are_dropped():
    files = [{"id": n, "content": 'a "b"\n' * 300, "size": 7000 + n} for n in range(26)]
    assert [each["size"] for each in json.loads(shortened(to_text(files), 24_000))] == [
        *range(7000, 7026)
    ]
    *kept, mark = json.loads(shortened(to_text({"files": files}), 1000))["files"]
    assert mark == f"(truncated: the first {len(kept)} of 26 rows)"


values = st.recursive(
    st.text(max_size=300) | st.integers(),
    lambda v: st.lists(v) | st.dictionaries(st.text(max_size=3), v),
)


@settings(derandomize=True)
@given(values, st.integers(0, 1500))
def test_what_is_shortened_fits(value, most):
    assert len(shortened(to_text(value), most)) <= most


def test_an_item_sees_what_stands_beside_its_list_but_not_the_list():
    page = {"items": [f"ticket-{n}" for n in range(5)], "policy": "Be kind."}
    model = ScriptedModel("Sorted.")
    each = think("Classify ${item}", for_each="${1.items}")
    agent_with([Spy("load", page).tool], model).run("t", plan=plan(call("load"), each, answer="."))
    assert {(c.text.count("ticket-"), "Be kind." in c.text) for c in model.calls} == {(1, True)}


def test_the_summarizer_sees_a_small_result_that_a_later_step_used():
    months = [{"month": f"month-{n}", "note": "x" * 60} for n in range(12)]
    model, tools = (
        ScriptedModel("A table."),
        [Spy("load", months).tool, Spy("chart", "drawn", read_only=True).tool],
    )
    agent_with(tools, model).run("t", plan=plan(call("load"), call("chart", x="${1}")))
    assert model.calls[0].text.count("month-") == 12


@pytest.mark.parametrize("step", [think("Describe it"), {"code": "ask('Describe it', ${1})"}])
def test_an_agent_step_sees_the_picture_that_a_tool_step_gave(place, step):
    block = {"type": "image", "base64": "QUJD" * 100, "mime_type": "image/png"}
    model = ScriptedModel("A form.")
    steps = plan(call("shot"), step, answer="${2}")
    place.run(
        lambda **options: agent_with([Spy("shot", [block]).tool], model, **options), plan=steps
    )
    assert model.calls[0].messages[-1].content[1:] == [block]


def test_scalars_are_written_as_plain_values():
    value = {"n": np.int64(5), "ok": np.True_, "mean": np.float64(0.5), "day": pd.NaT, "x": pd.NA}
    result = agent_with([Spy("load", value).tool]).run("t", plan=plan(call("load"), answer="${1}"))
    plain = {"n": 5, "ok": True, "mean": 0.5, "day": None, "x": None}
    assert json.loads(result.final_answer) == result.to_dict()["outputs"]["1"] == plain


def test_no_table_library_is_imported_for_a_user_who_has_none():
    script = """
import sys
from plan_and_execute import *
def load() -> list:
    "Rows."
    return [{"n": 1}]
steps = [Step(id=1, tool="load"), Step(id=2, code="len(${1})")]
agent = PlanAndExecuteAgent(None, Executor(None, [load]), store="runs.db")
agent.run("t", plan=Plan(steps=steps), thread_id="a")._repr_html_()
print(sorted({"pandas", "polars", "matplotlib", "ipywidgets"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("size", [2, 30_000])
@pytest.mark.parametrize(
    "code",
    ["t[t.n == 1]", "t[t['n'] != 1]", "c = t.n\nt[c == 1]", "t.n * 2", "t.n + t.n", "t[t.n > 0]"],
)
def test_what_pandas_would_do_to_a_column_is_refused_and_not_done_another_way(code, size):
    error = outputs(pd.DataFrame({"n": range(size)}), {"code": "t = ${1}\n" + code})
    assert "an operator on a whole column" in error


@pytest.mark.parametrize("size", [2, 30_000])
@pytest.mark.parametrize(
    "use",
    [
        "a * 2",
        "2 * a",
        "a + a",
        "a + 1",
        "a + [1]",
        "a / 2",
        "-a",
        "a == 1",
        "a != a",
        "a < a",
        "a > 0",
        "a[1:] * 2",
        "a += a",
        "a *= 2",
        "a += [1]",
        "a.max()",
        "a.values",
        "m[0] * 2",
        "[row * 2 for row in m]",
    ],
)
def test_nor_is_it_done_to_a_column_or_an_array_in_a_variable(use, size):
    values = pd.DataFrame({"n": range(size)}), np.arange(size), np.ones((size, 2))
    for source in ("t.n", "b"):
        code = f"t, b, m = ${{1}}\na = {source}\ntry:\n    {use}\nexcept Exception:\n    pass"
        assert "This is not available" in outputs(values, {"code": code})


def test_a_column_read_again_and_again_is_not_kept_each_time():
    code = "t = ${1}\nfirst = t.n\nn = sum(t.n[i] for i in range(600))\nlist(first) * 2\nfirst * 2"
    assert "line 5" in outputs(pd.DataFrame({"n": range(2000)}), {"code": code})


@pytest.mark.parametrize("size", [2, 30_000])
def test_a_table_answers_for_its_labels_and_shape(size):
    frame = pd.DataFrame({"k": [f"k{n}" for n in range(size)], "tax": 1}).set_index("k")
    code = """t, s = ${1}
['tax' in t, 'k' in t, t.columns, t.empty, t.shape, 'k1' in s, 1 in s, dict(s)['k1'], s.shape]"""
    found = outputs((frame, frame.tax), {"code": code})
    assert found == [True, False, ["tax"], False, (size, 1), True, False, 1, (size,)]


@pytest.mark.parametrize("use", ["getattr(t, 'dtypes', 0)", "t.loc", "s['a']", "dict(s[:1])"])
def test_no_except_hides_what_a_table_lacks(use):
    code = f"t, s = ${{1}}\ntry:\n    {use}\nexcept Exception:\n    pass"
    values = pd.DataFrame({"n": [1]}), pd.Series({"a": 1})
    assert "This is not available" in outputs(values, {"code": code})


@pytest.mark.parametrize(
    "code",
    ["[r for r in ['a', 'b'] if r == t] == ['a']", "t == 'a'", "t in ('b', 'a')", "not t != 'a'"],
)
def test_an_array_compares_as_its_one_cell_or_is_refused(code):
    step = {"code": "t = ${1}\n" + code}
    assert outputs(pd.Series(["a"]).values, step) is True
    assert "an operator on a whole column" in outputs(pd.Series(["a", "b"]).values, step)


@pytest.mark.parametrize("size", [3, 30_000])
def test_a_number_is_not_taken_for_a_position_where_it_could_be_a_label(size):
    series = pd.Series(range(size), index=range(1, size + 1))
    assert "dict(s)[n]" in outputs(series, {"code": "${1}[1]"})
    assert outputs(series, {"code": "[dict(${1})[1], list(${1})[1].value]"}) == [0, 1]


@pytest.mark.parametrize("held", ["t = ${1}[0]", "t = ${1}[0].at"])
@pytest.mark.parametrize(
    "use", ["t + hours(24)", "t + hours(1)", "t += hours(24)", "t.replace(day=30) - t"]
)
def test_a_timestamp_is_not_counted_across_a_change_of_the_clocks(held, use):
    moment = pd.Timestamp("2026-03-29 01:30", tz="Europe/Berlin")
    value = pd.DataFrame({"at": [moment]}) if held.endswith("at") else [moment]
    start = f"import datetime as d\nhours = lambda n: d.timedelta(hours=n)\n{held}\n"
    assert "a change of the clocks" in outputs(value, {"code": start + use})
    found = outputs(value, {"code": start + "[t - hours(24), t.astimezone(d.UTC) + hours(24)]"})
    assert found == [moment - pd.Timedelta(hours=24), moment + pd.Timedelta(hours=24)]


@pytest.mark.parametrize(
    "code",
    [
        *("f'to {t}'", "'to ' + str(t)", "'to {}'.format(t)", "'to {t}'.format(t=t)"),
        *("'to {0[0]}'.format(t)", "'to %s' % t", "'%s %s' % ('to', t)", "'to %(t)s' % {'t': t}"),
    ],
)
def test_an_array_of_one_text_is_written_as_that_text(code):
    assert outputs(pd.Series(["a"]).values, {"code": "t = ${1}\n" + code}) == "to a"


@pytest.mark.parametrize(("code", "part"), [("f'{t}'", "{'n': 29999}]"), ("str(t)", "list(table)")])
def test_a_large_table_in_a_text_has_its_rows_or_is_refused(code, part):
    text = outputs(pd.DataFrame({"n": range(30_000)}), {"code": "t = ${1}\n" + code})
    assert part in text


def test_a_table_in_an_answer_begins_a_line_and_nan_is_missing_in_polars_too():
    load = Spy("load", lambda x: pl.DataFrame({"n": [float("nan")]})).tool
    result = agent_with([load]).run("t", plan=plan(call("load"), answer="Totals: ${1}"))
    assert result.final_answer.startswith("Totals: \n\n| n |\n| --- |\n|  |")
    assert "<table" in result._repr_html_().partition("Totals:")[2].partition("(1 rows)")[0]


@pytest.mark.parametrize("index", [[2021, 2022, 2023], [1, 2, 3], [0, 2, 1], [0, 0, 2]])
def test_an_index_that_does_not_number_the_rows_is_kept(index):
    look = Spy("look", lambda _: pd.DataFrame({"revenue": [10, 30, 20]}, index=index))
    result = agent_with([look.tool]).run("Go.", plan=plan(call("look"), answer="${1.index}"))
    assert result.final_answer == str(index)


@pytest.mark.parametrize("store", [None, "runs.db"])
@pytest.mark.parametrize("make", [lambda: pd.DataFrame({0: [1, 2]}), lambda: np.array([[1, 2]])])
def test_a_tool_cannot_change_the_table_of_a_later_step(make, store):
    def double(x):
        x[0][0] = x[0][0] * 2

    tools = [Spy("load", lambda _: make()), Spy("double", lambda x: double([x]))]
    tools += [Spy("double_each", double), Spy("total", lambda x: int(x[0].sum()))]
    steps = [call("load"), call("double", x="${1}"), call("double_each", x=["${1}"])]
    agent = agent_with([each.tool for each in tools], store=store)
    result = agent.run("Go.", plan=plan(*steps, call("total", x="${1}"), answer="${4}"))
    assert result.final_answer == "3"


@pytest.mark.parametrize("store", [None, "runs.db"])
@pytest.mark.parametrize("size", [2, 20_001])
@pytest.mark.parametrize("library", [pd, pl])
def test_a_filter_that_leaves_no_row_keeps_the_columns(library, size, store):
    def total(sales: library.DataFrame) -> int:
        """Total."""
        return int(sales["revenue"].sum())

    load = Spy("load", lambda _: library.DataFrame({"revenue": [1] * size}))
    keep = "[row for row in ${1} if row.revenue > 5]"
    inside = {"code": f"none = {keep}\ntotal([row for row in none])"}
    steps = plan(call("load"), {"code": keep}, call("total", sales="${2}"), inside, answer="${2}")
    result = agent_with([load.tool, total], store=store).run("Go.", plan=steps)
    assert result.error is None
    assert result.final_answer == "| revenue |\n| --- |\n\n(0 rows)"
    assert [result.outputs[n] for n in (2, 3, 4)] == [[], 0, 0]


@pytest.mark.parametrize("found", [["ann@x.org"], ["ann@x.org", "bo@x.org"]])
def test_an_array_of_one_cell_is_that_cell_for_a_text_parameter(found):
    pd = pytest.importorskip("pandas")
    got = []

    def typed(to: str):
        """Send."""
        got.append(to)

    def documented(to):
        """Send.

        Parameters
        ----------
        to : str, optional
        """
        got.append(to)

    def either(to):
        """Send.

        Args:
            to (str or list): Whom.
        """
        got.append(to)

    tools = [Spy("find", pd.Series(found).values).tool, typed, documented, either]
    calls = (call(tool.__name__, to="${1}") for tool in tools[1:])
    agent_with(tools).run("Send.", plan=plan(call("find"), *calls, answer="Sent."))
    assert [isinstance(to, str) and to == found[0] for to in got] == [len(found) == 1] * 2 + [False]


@pytest.mark.parametrize("code", ["repr(t)", "f'{[t]}'", "'%r' % (t,)", "'{}'.format({'a': t})"])
def test_a_large_tables_shape_is_not_taken_for_its_text(code):
    assert "list(table)" in outputs(
        pd.DataFrame({"n": range(30_000)}), {"code": "t = ${1}\n" + code}
    )


@pytest.mark.parametrize("size", [2, 30_000])
def test_a_table_is_written_as_csv(size):
    code = (
        "import csv, io\nt = ${1}\nout = io.StringIO()\nw = csv.DictWriter(out, t.columns)\n"
        "w.writeheader()\nw.writerows(t)\nout.getvalue()"
    )
    table = pd.DataFrame({"n": range(size)})
    assert outputs(table, {"code": code}) == table.to_csv(index=False, lineterminator="\r\n")


@pytest.mark.parametrize("code", ["1 if t.n else 2", "not t['n']", "bool(t.n)", "t.n or 1"])
def test_a_column_with_a_false_cell_has_no_truth(code):
    assert "truth of a whole column" in outputs(
        pd.DataFrame({"n": [0]}), {"code": "t = ${1}\n" + code}
    )


def test_a_table_and_a_column_of_true_cells_or_none_have_one():
    code = "t = ${1}\n[bool(t), bool(t.a), bool(t.a[:0])]"
    assert outputs(pd.DataFrame({"n": [0], "a": ["x"]}), {"code": code}) == [True, True, False]
