"""`SerpAPIWrapper` and `LLMMathChain` in plain `Tool`s."""

import importlib
import io
import sys
from pathlib import Path

import pytest
from langchain_core.tools import Tool

from plan_and_execute.testing import ScriptedModel
from plan_and_execute.tools import adapt
from tests.support.builders import agent_with, call, meeting, plan

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
KEY = "0123456789abcdef"


def searching(get_dict):
    """A wrapper from the module as it is installed, whose engine is `get_dict(params)`."""
    pytest.importorskip("serpapi")
    module = importlib.reload(pytest.importorskip("langchain_community.utilities.serpapi"))
    wrapper = module.SerpAPIWrapper(serpapi_api_key=KEY)
    wrapper.search_engine = type("Engine", (dict,), {"get_dict": get_dict})
    return wrapper


@pytest.mark.parametrize("read_only", [True, False])
def test_searches_overlap_and_leave_stdout_alone(local, monkeypatch, read_only):
    meet = meeting(2)

    def get_dict(params):
        print(meet("searching"), end="")
        return {"answer_box": {"answer": params["q"]}}

    wrapper = searching(get_dict)
    search = Tool("Search", lambda query: wrapper.run(query), "Search.")
    monkeypatch.setattr(sys, "stdout", console := io.StringIO())
    steps = plan(*(call("Search", input=q, depends_on=[]) for q in "ab"), answer="${1}${2}")
    assert local.run(agent_with([search], read_only=read_only), plan=steps).final_answer == "ab"
    assert sys.stdout is console and console.getvalue() == "searching" * 2


@pytest.mark.parametrize("is_bound", [True, False])
def test_the_key_reaches_no_error_and_no_store(is_bound):
    def get_dict(params):
        raise OSError(f"Max retries exceeded with url: /search?api_key={params['api_key']}&q=a")

    wrapper = searching(get_dict)
    search = Tool("Search", wrapper.run if is_bound else lambda q: wrapper.run(q), "Search.")
    result = agent_with([search], store="runs.db").run("Go.", plan=plan(call("Search", input="a")))
    stored = b"".join(path.read_bytes() for path in Path().glob("runs.db*"))
    assert "Max retries" in result.error and b"Max retries" in stored
    assert KEY not in repr(result) and KEY.encode() not in stored


@pytest.mark.parametrize(("method", "path"), [("run", "${1}"), ("invoke", "${1.answer}")])
def test_a_math_chains_label_is_dropped(local, method, path):
    pytest.importorskip("numexpr")
    from langchain_classic.chains import LLMMathChain

    chain = LLMMathChain.from_llm(ScriptedModel("```text\n-174 // 6\n```"))
    steps = plan(call("Work", input="Split it."), answer=f"Each has {path}.")
    result = local.run(agent_with([Tool("Work", getattr(chain, method), "Works.")]), plan=steps)
    assert result.final_answer == "Each has -29."


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("Calculator", "Answer: 29", 29),
        ("Calculator", "Answer: 31.900000000000002", 31.9),
        ("Calculator", "Answer: 2.169459462491557", 2.169459462491557),
        ("Calculator", "Answer: $1,200", "$1,200"),
        ("Calculator", "Answer: 29\nQuestion: Why?", None),
        ("MathNotes", "Answer: use the formula.", None),
        ("ReadFile", "Answer: 29", None),
    ],
)
def test_only_a_calculators_number_loses_its_label(name, text, value):
    agent = agent_with([Tool(name, lambda _: text, "A tool.")])
    assert agent.run("Go.", plan=plan(call(name, input="a"))).outputs == {1: value or text}


@pytest.mark.parametrize("parse", [None, float, lambda text: int(text.strip())])
def test_code_adds_a_math_chains_results_as_numbers(parse):
    pytest.importorskip("numexpr")
    from langchain_classic.chains import LLMMathChain

    chain = LLMMathChain.from_llm(ScriptedModel(lambda call: "```text\n3 * 4\n```"))
    work = adapt(Tool("Work", chain.run, "Works."), parse=parse)
    result = agent_with([work]).run("Go.", plan=plan({"code": "Work('a') + Work('b')"}))
    assert result.outputs == {1: 24}


def test_a_search_that_gives_a_list_is_no_surprise():
    wrapper = searching(lambda params: {"news_results": [{"title": "Roses"}]})
    search = Tool("Search", wrapper.run, "Search.")
    result = agent_with([search]).run("Go.", plan=plan(call("Search", input="a"), answer="${1}"))
    assert result.status == "completed" and "Roses" in result.final_answer
