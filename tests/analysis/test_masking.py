"""Middleware that masks or rewrites a result that holds a table."""

import pandas as pd
import polars as pl
import pytest
from langchain.agents.middleware import PIIMiddleware, wrap_tool_call
from langchain_core.tools import tool

from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import query
from tests.support.builders import Spy, agent_with, call, plan, think

ANN, MASKED, MANY = "ann@example.com", "[REDACTED_EMAIL]", 12_000
LOAD = plan(call("load"), answer="Loaded.")


def on_results(kind="email", **options):
    return [PIIMiddleware(kind, apply_to_tool_results=True, **options)]


def loaded(value, layers):
    return agent_with([Spy("load", lambda x: value).tool], middleware=layers).run("t", plan=LOAD)


def contacts(row, library=pd):
    return library.DataFrame(
        {"n": range(MANY), "to": [ANN if n == row else "nobody" for n in range(MANY)]}
    )


@pytest.mark.parametrize(("library", "row"), [(pd, 0), (pd, MANY - 1), (pl, 0)])
def test_a_masked_table_is_whole_wherever_the_address_is(place, library, row):
    table = contacts(row, library)
    tools = [Spy("load", lambda x: table).tool]
    code = {"code": f"t = ${{1}}\n[len(t), t[{row}].to, t[-2].n]"}
    result = place.run(
        lambda **o: agent_with(tools, middleware=on_results(), **o),
        plan=plan(call("load"), code, answer="Done."),
    )
    assert result.outputs[2] == [MANY, MASKED, MANY - 2]
    assert isinstance(result.outputs[1], library.DataFrame) and table["to"][row] == ANN


def test_a_late_address_is_blocked():
    result = loaded(contacts(MANY - 1), on_results(strategy="block"))
    assert result.status == "failed" and "email" in result.error and 1 not in result.outputs


@pytest.mark.parametrize("row", [0, MANY - 1])
def test_a_steps_model_gets_no_address_and_is_told_of_the_rows_it_lacks(row):
    table, model = contacts(row), ScriptedModel([tool_call("load"), "Seen."])
    agent = agent_with([Spy("load", lambda x: table).tool], model, middleware=on_results())
    result = agent.run("t", plan=plan(think("Look"), answer="${1}"))
    [seen] = model.calls[-1].tool_results
    assert ANN not in seen and (f"| {MANY - 1} |" in seen or "only a part" in result.warnings[0])


def test_labels_numbers_and_nested_cells_are_masked_and_other_columns_keep_their_types():
    columns = {ANN: [[ANN]], "bob@example.com": [4111111111111111], "n": pd.array([1], "int8")}
    table = pd.DataFrame(columns, pd.Index([ANN], name="who"))
    layers = on_results() + on_results("credit_card")
    found = loaded({"owner": ANN, "rows": table}, layers).outputs[1]
    row = {MASKED: [MASKED], f"{MASKED}_": "[REDACTED_CREDIT_CARD]", "n": 1}
    assert found["owner"] == MASKED and found["rows"].to_dict("index") == {MASKED: row}
    assert found["rows"].n.dtype == "int8"


def test_a_table_that_is_an_artifact_is_masked():
    @tool(response_format="content_and_artifact")
    def load():
        """Load."""
        return "One row.", pd.DataFrame({"to": [ANN]})

    result = agent_with([load], middleware=on_results()).run("t", plan=LOAD)
    assert result.outputs[1].to.tolist() == [MASKED]


def test_a_match_across_cells_fails_the_step():
    result = loaded(pd.DataFrame({"a": ["x"], "b": ["y"]}), on_results("pair", detector=r"x \| y"))
    assert result.status == "failed" and "not within one cell" in result.error


@pytest.mark.parametrize(
    ("value", "why"),
    [(contacts(0)[:2], "read back as rows"), ({"rows": contacts(0)}, "only the first rows")],
    ids=range(2),
)
def test_a_rewritten_text_does_not_stand_in_for_a_table(value, why):
    @wrap_tool_call
    def rename(request, handler):
        reply = handler(request)
        return reply.model_copy(update={"content": reply.content.replace("ann", "bob")})

    result = loaded(value, [rename])
    assert result.status == "failed" and why in result.error


def test_values_in_a_pivots_column_names_are_masked():
    rows = [{"a": "ann_lee@example.com", "b": "bob@example.org", "ip": "192.0.2.17", "n": 1}]
    pivots = (f"pivot d on {on} using sum(n) as total group by n" for on in ("a, b", "n, ip"))
    steps = [call("query", sql=sql, tables={"d": "${inputs.d}"}) for sql in pivots]
    model = ScriptedModel("Seen.")
    agent = agent_with([query], model, middleware=[PIIMiddleware("email"), PIIMiddleware("ip")])
    assert agent.run("t", plan=plan(*steps), inputs={"d": rows}).status == "completed"
    text = model.calls[-1].text
    assert f"| {MASKED}_{MASKED}_total |" in text and "| 1_[REDACTED_IP]_total |" in text


def test_an_underscore_parts_nothing_in_a_run_with_no_table():
    model = ScriptedModel("Seen.")
    agent = agent_with([], model, middleware=[PIIMiddleware("pin", detector=r"\b\d{4}\b")])
    agent.run("Find order_1234", plan=plan(think("Look"), answer="${1}"))
    assert "order_1234" in model.calls[0].text
