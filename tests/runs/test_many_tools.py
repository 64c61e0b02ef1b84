"""Tools that are too many to show whole, and the ranking that chooses among them."""

import pytest

from benchmarks.many_tools import thousand_tools
from plan_and_execute import Executor, PlanAndExecuteAgent, Planner, ProgramPlanner
from plan_and_execute._plan.values.ranking import best_matches
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import calls_to, plan, think

FAR, TASK = "stripe_restore_invoice", "Archive the Jira issues about login."
made = []


@pytest.fixture(scope="module")
def executor():
    return Executor(None, thousand_tools(made.append), read_only=True)


@pytest.fixture
def run(executor):
    def run(model, kind=Planner, **options):
        made.clear()
        executor.llm = model
        return PlanAndExecuteAgent(kind(model), executor).run(TASK, **options)

    return run


def using(kind, tool, **args):
    if kind is ProgramPlanner:
        return f"x = {tool}({', '.join(f'{k}={v!r}' for k, v in args.items())})\nanswer(x)"
    return {"steps": [{"tool": tool, "args": args}], "answer": "${1}"}


@pytest.mark.parametrize("kind", [Planner, ProgramPlanner])
def test_the_planner_sees_every_name_and_the_best_matches_whole(run, executor, kind):
    model = ScriptedModel(planner=using(kind, "jira_archive_issue", id="1"))
    assert run(model, kind).final_answer == "jira_archive_issue"
    [asked] = model.calls
    assert len(asked.text) < 50_000 and all(tool.name in asked.text for tool in executor.tools)
    assert "jira_archive_issue(id" in asked.text and f"{FAR}(" not in asked.text


@pytest.mark.parametrize("kind", [Planner, ProgramPlanner])
@pytest.mark.parametrize("first", [{"id": "guess"}, {"wrong": 1}, FAR, "restoring Stripe invoices"])
def test_no_tool_runs_until_the_planner_has_seen_it_and_that_costs_no_try(run, kind, first):
    first = using(kind, FAR, **first) if isinstance(first, dict) else f"TOOLS: {first}"
    model = ScriptedModel(planner=[first, using(kind, "no_such"), using(kind, FAR, id="7")])
    result = run(model, kind)
    assert (made, [call.args for call in result.calls]) == ([FAR], [{"id": "7"}])
    assert [f"{FAR}(id: str (" in asked.text for asked in model.calls] == [False, True, True]


def test_a_replan_still_sees_the_tools_that_were_used(run):
    first = {"steps": [{"tool": FAR, "args": {"id": "7"}}, {"replan": True}]}
    again = {"steps": [{"id": 3, "tool": FAR, "args": {"id": "8"}}], "answer": "Done."}
    model = ScriptedModel(planner=[f"TOOLS: {FAR}", first, again])
    assert (run(model).final_answer, made) == ("Done.", [FAR, FAR])


def test_a_planner_that_only_ever_asks_ends_in_the_default_plan(run):
    model = ScriptedModel("Done.", planner="TOOLS: zebra")
    assert run(model).plan.fallback and len(calls_to(model, "planner")) == 2
    assert len(calls_to(model, "executor")[0].tools) < 40


@pytest.mark.parametrize(
    "first", [tool_call("load_more_tools", names=[FAR]), tool_call(FAR, id="guess")]
)
def test_a_step_gets_the_best_matches_and_loads_any_other(run, first):
    model = ScriptedModel([first, tool_call(FAR, id="7"), "Done."])
    result = run(model, plan=plan(think("Do it"), answer="${1}"))
    assert (result.final_answer, [call.args for call in result.calls]) == ("Done.", [{"id": "7"}])
    assert [FAR in asked.tools for asked in model.calls] == [False, True, True]
    assert "jira_archive_issue" in model.calls[0].tools and FAR in model.calls[0].text


TEXTS = [
    "sendEmail: Send a message to a person",
    "list_categories: The categories of a shop",
    "查询天气：查询一个城市的天气预报",
    "查询订单：按编号查询订单的状态",
    "退款：为一个订单退款",
    "HTTPServer status",
]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("Emailing Ann", 0),
        ("Which category?", 1),
        ("明天北京的天气怎么样", 2),
        ("帮我查一下订单A7的状态", 3),
        ("给订单A7退款", 4),
        ("Is the server up?", 5),
    ],
)
def test_texts_are_ranked_by_their_rare_words(query, best):
    assert best_matches(query, TEXTS)[0] == best


def test_a_text_that_shares_no_word_is_no_match():
    assert best_matches("zebra", TEXTS) == best_matches("a", []) == best_matches("", [""]) == []
