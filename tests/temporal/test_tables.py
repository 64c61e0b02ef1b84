"""Queries and charts on Temporal."""

import pandas as pd
import pytest

from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel
from plan_and_execute.tools import chart, query

pytestmark = pytest.mark.temporal


def test_a_replan_is_told_of_a_querys_result_and_charts_it(drive):
    first = 't = query("select upper(sky) s, n from d", {"d": inputs.days})\nreplan(len(t))'
    second = """
sums = query("select s, sum(n) n from t group by s order by s", {"t": t})
chart(sums, "bar", "s", "n")
answer(sums[1].n)
"""
    model = ScriptedModel(planner=[first, second])
    agent = create_plan_and_execute_agent([query, chart], llm=model, plan_format="python")
    days = pd.DataFrame({"sky": ["sun", "fog"] * 15, "n": 2})
    assert drive.run(agent, "Chart it.", inputs={"days": days}).final_answer == "30"
    assert 's: "SUN", "FOG" only' in model.calls[1].text
