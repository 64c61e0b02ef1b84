"""Models that are chosen by name, with their keys, addresses and thinking switches."""

from pathlib import Path

import pytest

from plan_and_execute import Planner, create_plan_and_execute_agent
from tests.providers.agents import ANSWER, one_step, price, run_step
from tests.providers.mocks import Chat, Claude, DeepSeek
from tests.support.server import KEY, Say


class ThinkingOnly(Chat):
    def problem(self, body):
        return "enable_thinking must be true" if body.get("enable_thinking") is False else None


@pytest.mark.parametrize("given", [None, one_step()], ids=["streamed", "whole"])
def test_a_model_that_always_thinks_is_asked_not_to_only_once(serve, local, monkeypatch, given):
    mock = serve(ThinkingOnly, ANSWER)
    monkeypatch.setenv("DASHSCOPE_API_KEY", KEY)
    monkeypatch.setenv("DASHSCOPE_BASE_URL", mock.url + "/v1")
    agent = create_plan_and_execute_agent([], llm="qwen:qwen3-235b-a22b-thinking-2507")
    assert [local.run(agent, plan=given).status for _ in range(2)] == ["completed"] * 2
    assert len(mock.refused) == 1


def test_deepseek_as_a_compatible_server(serve, monkeypatch):
    """It thinks by default, and then wants the reasoning back with each tool call."""
    mock = serve(DeepSeek, Say(calls=[("price", {"item": "rose"})]), Say("Six."))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url + "/v1")
    monkeypatch.setenv("OPENAI_MODEL", "deepseek-flash")
    result = create_plan_and_execute_agent([price]).run("Do the task.", plan=one_step())
    assert (result.error, result.final_answer) == (None, "Six.")


def test_deepseek_by_name(serve, monkeypatch):
    mock = serve(DeepSeek, Say(calls=[("price", {"item": "rose"})]), Say("Six."))
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    monkeypatch.setenv("DEEPSEEK_BASE_URL", mock.url + "/v1")
    assert run_step("deepseek:deepseek-flash", [price]).final_answer == "Six."


def test_key_from_dotenv_goes_to_the_address_beside_it(serve, monkeypatch):
    """`stand_in` takes the place of the client's default address. The other name outranks it."""
    pytest.importorskip("langchain_anthropic")
    meant, stand_in = serve(Claude, ANSWER), serve(Claude, ANSWER)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", stand_in.url)
    Path(".env").write_text(f"ANTHROPIC_API_KEY={KEY}\nANTHROPIC_API_URL={meant.url}\n")
    create_plan_and_execute_agent([], llm="anthropic:claude-sonnet-5-5").run("Do the task.")
    assert (len(meant.requests), len(stand_in.requests)) == (1, 0)


@pytest.mark.parametrize(
    ("name", "key", "address"),
    [
        ("claude-sonnet-5-5", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ("google_genai:gemini-3-flash-preview", "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
        ("google_genai:gemini-3-flash-preview", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    ],
)
def test_each_client_is_built_with_the_address_in_dotenv(name, key, address):
    Path(".env").write_text(f"{key}={KEY}\n{address}=http://127.0.0.1:9\n")
    model = Planner(name).llm
    assert "http://127.0.0.1:9" in [
        getattr(model, n, None) for n in ("base_url", "anthropic_api_url")
    ]
