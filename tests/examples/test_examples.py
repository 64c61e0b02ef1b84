import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from plan_and_execute.testing import tool_call
from tests.examples.conftest import EXAMPLES

SEARCH_KEY = "0123456789abcdef"


def step(tool, **args):
    return {"tool": tool, "args": args}


def said(request):
    return "\n".join(message["content"] or "" for message in request["messages"])


@pytest.fixture
def serpapi(search_service, monkeypatch):
    pytest.importorskip("langchain_community")
    client = pytest.importorskip("serpapi").SerpApiClient
    monkeypatch.setattr(client, "BACKEND", search_service.url)
    Path(".env").write_text(f"SERPAPI_API_KEY={SEARCH_KEY}")
    return search_service


def test_roses(run_example, serpapi, capsys):
    serpapi.pages = {"玫瑰花价格": "一束玫瑰约 30 元"}
    steps = [
        step("Search", query="玫瑰花价格"),
        {"description": "找出一束的价格", "tools": [], "returns": {"price": "number"}},
        step("Calculator", question="100 // ${2.price}"),
    ]
    # With no stop sequence, a model goes on to make up a result of its own.
    sum_as_code = "```text\n100 // 30\n```\n```output\n999\n```\nAnswer: 999"
    plan = {"steps": steps, "answer": "100 元能买 ${3} 束玫瑰花。"}

    ran = run_example("roses.py", [plan, {"price": 30}, sum_as_code])

    assert capsys.readouterr().out.endswith("100 元能买 3 束玫瑰花。\n")
    assert "一束玫瑰约 30 元" in said(ran.requests[1])
    assert "100 // 30" in said(ran.requests[2])
    assert not any(request.get("stop") for request in ran.requests)


def test_roses_keeps_the_key_out_of_a_failed_search(run_example, serpapi, capsys):
    serpapi.pages = {"玫瑰": None}
    plan = {"steps": [step("Search", query="玫瑰")]}

    ran = run_example("roses.py", [plan])  # a lost connection is not replanned

    assert ran.result.status == "failed"
    assert SEARCH_KEY not in "".join([*capsys.readouterr(), *map(said, ran.requests)])


def test_roses_without_a_key_says_which_to_set(run_example):
    pytest.importorskip("langchain_community")
    with pytest.raises(SystemExit, match="Set SERPAPI_API_KEY"):
        run_example("roses.py", [])


def test_replanning(run_example, search_service, capsys):
    pytest.importorskip("langchain_tavily")
    os.environ.update(TAVILY_API_KEY=SEARCH_KEY, TAVILY_BASE_URL=search_service.url)
    search_service.pages = {
        "champions": "Wang Chuqin and Sun Yingsha won.",
        "Wang Chuqin Sun Yingsha hometowns": "He is from Jilin, she from Shijiazhuang.",
    }
    script = [
        {"steps": [step("web_search", query="champions"), step("web_search", query="hometowns")]},
        {"steps": [step("web_search", query="Wang Chuqin Sun Yingsha hometowns")]},
        {"answer": "Jilin and Shijiazhuang."},
    ]

    ran = run_example("replanning.py", script)

    assert "Jilin and Shijiazhuang.\nTools used: web_search\n" in capsys.readouterr().out
    assert "Wang Chuqin and Sun Yingsha won." in said(ran.requests[1])
    assert "He is from Jilin" in said(ran.requests[2])
    assert "Chuqin" in " ".join(ElementTree.parse("plan.svg").getroot().itertext())


def test_replanning_without_a_key_warns_and_goes_on(run_example, capsys):
    run_example("replanning.py", [{"answer": "Jilin and Shijiazhuang."}])

    printed = capsys.readouterr()
    assert re.search("Warning: going on without search.*TAVILY_API_KEY", printed.err)
    assert "Jilin and Shijiazhuang.\nTools used: none\n" in printed.out
    assert Path("plan.svg").exists()


def test_shared_conversation(run_example):
    sentences = ["Get the USD rate", "Get the EUR rate", "Add up the two amounts"]
    calls = [
        tool_call("exchange_rate", currency="USD"),
        tool_call("exchange_rate", currency="EUR"),
        tool_call("calculator", expression="100 * 7.25 + 50 * 7.85"),
    ]

    def model(request):
        last = request["messages"][-1]
        if "Plan the task" in said(request):
            return {"steps": [{"description": text, "depends_on": []} for text in sentences]}
        if last["role"] == "tool":
            return last["content"]
        return calls.pop(0) if calls else f"{last['content'].split()[-1]} RMB"

    ran = run_example("shared_conversation.py", model)

    assert ran.result.final_answer == "1117.5 RMB"
    first, last = ran.requests[1], ran.requests[-2]
    assert all(sentence in said(first) for sentence in sentences)
    results = [message["content"] for message in last["messages"] if message["role"] == "tool"]
    assert results == ["7.25", "7.85", "1117.5"]


def test_framework_report(run_example):
    findings = ["Django has an admin site.", "FastAPI checks types."]
    report = "# Django or FastAPI\n\n| Django | FastAPI |\n| --- | --- |\n| admin | types |"
    outline = "Here you are:\n1. Study Django\n2. Study FastAPI"

    ran = run_example("framework_report.py", [outline, *findings, report])

    assert "numbered list" in said(ran.requests[0])
    assert [step.description for step in ran.result.plan.steps] == ["Study Django", "Study FastAPI"]
    assert all(words in said(ran.requests[-1]) for words in ["Markdown report", *findings])
    assert Path("report.md").read_text() == report


WEEKLY = {
    "steps": [
        step("fetch_orders", shop="${inputs.shop}"),
        step("clean", orders="${1}"),
        step("daily_revenue", orders="${2}"),
        step("best_and_worst", revenue="${3}"),
        step("summary", revenue="${3}", days="${4}"),
    ],
    "answer": "${inputs.shop}: ${5}",
}


def test_orders_pipeline(run_example, monkeypatch, capsys):
    os.environ.update(PLANNER_MODEL="openai:large", EXECUTOR_MODEL="openai:small")
    monkeypatch.setattr("builtins.input", lambda prompt: "y")

    ran = run_example("orders_pipeline.py", [WEEKLY, "Well done on Wednesday."])

    assert capsys.readouterr().out.splitlines()[-3:] == [
        "north: Revenue was 555; Wed was best, Tue worst.",
        "Well done on Wednesday.",
        "south: Revenue was 425; Tue was best, Mon worst.",
    ]
    assert [request["model"] for request in ran.requests] == ["large", "small"]
    assert "List the shop's revenue by day." in said(ran.requests[0])
    assert not any("310" in said(request) for request in ran.requests)
    assert ran.again.usage.model_calls == 0


def test_orders_pipeline_stops_at_a_refused_plan(run_example, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "")
    with pytest.raises(SystemExit, match="refused"):
        run_example("orders_pipeline.py", [WEEKLY])
    assert not Path("weekly.yaml").exists()


def test_two_levels(run_example):
    def model(request):
        task = request["messages"][-1]["content"]
        if stay := re.fullmatch(r"(\d) nights in (\w+)", task.splitlines()[-1]):
            prices = [step(tool, city=stay[2]) for tool in ("hotel_price", "food_price")]
            total = step("calculator", expression=stay[1] + " * (${1} + ${2})")
            return {"steps": [*prices, total], "answer": "It costs ${3} euros."}
        if costs := re.findall(r"It costs (\d+) euros", task):
            return json.dumps({"costs": [*map(int, costs)]})
        stays = ["3 nights in Lisbon", "2 nights in Vienna"]
        steps = [
            {**step("cost_of_stay", task="${item}"), "for_each": stays},
            {"description": "List the costs", "tools": [], "returns": {"costs": "list"}},
            step("calculator", expression="sum(${2.costs})"),
        ]
        return {"steps": steps, "answer": "${3} euros in all."}

    result = run_example("two_levels.py", model).result

    assert result.outputs[1] == ["It costs 375 euros.", "It costs 340 euros."]
    assert result.final_answer == "715 euros in all."


def test_the_index_lists_every_example():
    listed = re.findall(r"^\| \[(.+?)\]", (EXAMPLES / "README.md").read_text(), re.MULTILINE)
    files = [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.ipynb")]
    assert sorted(listed) == sorted(path.name for path in files)
