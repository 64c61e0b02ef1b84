"""What search services really answer."""

import pytest

from plan_and_execute import Executor, PlanAndExecuteAgent
from tests.providers.agents import tool_step
from tests.support.server import KEY, Fail, Mock


def serpapi_text(serve, monkeypatch, reply):
    serpapi = pytest.importorskip("serpapi")
    from plan_and_execute.tools import web_search

    monkeypatch.setattr(serpapi.SerpApiClient, "BACKEND", serve(Mock, reply).url)
    monkeypatch.setenv("SERPAPI_API_KEY", KEY)
    return web_search().invoke({"query": "anything"})


def test_serpapi_direct_answer_of_another_kind(serve, monkeypatch):
    box = {"type": "population_result", "place": "Lilliput", "population": "41,000", "year": "2020"}
    assert "41,000" in serpapi_text(serve, monkeypatch, {"answer_box": box})


def test_serpapi_knowledge_graph_facts(serve, monkeypatch):
    graph = {"title": "Ada Example", "description": "A florist.", "born": "3 May 1980"}
    assert "3 May 1980" in serpapi_text(serve, monkeypatch, {"knowledge_graph": graph})


def test_langchains_tavily_tool_is_retried(serve):
    module = pytest.importorskip("langchain_tavily")
    hit = {"title": "Roses", "url": "https://example.com/roses", "content": "Six each."}
    mock = serve(Mock, Fail(429, {"detail": {"error": "Slow down."}}), {"results": [hit]})
    tool = module.TavilySearch(tavily_api_key=KEY, api_base_url=mock.url)
    agent = PlanAndExecuteAgent(None, Executor(None, [tool], read_only=True))
    assert agent.run("t", plan=tool_step(tool.name, query="roses")).status == "completed"
