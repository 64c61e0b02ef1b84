import asyncio
from pathlib import Path

import openai
import pytest

from plan_and_execute._models.resolve import NoModelError, resolve_model
from plan_and_execute._plan.errors import ConfigurationError


@pytest.fixture
def configure(monkeypatch):
    def set_all(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(name, value)

    return set_all


def test_a_model_is_returned_as_it_is():
    model = object()
    assert resolve_model(model) is model


def test_nothing_configured_lists_the_choices():
    with pytest.raises(NoModelError, match=r"(?s)OPENAI_API_KEY.*DEEPSEEK.*DASHSCOPE.*OLLA.*local"):
        resolve_model(None)


def test_the_first_setting_wins(configure):
    for name, value, model in [
        ("OLLAMA_MODEL", "llama3.2:3b", "llama3.2:3b"),
        ("DASHSCOPE_API_KEY", "q", "qwen-plus"),
        ("DEEPSEEK_API_KEY", "d", "deepseek-flash"),
        ("OPENAI_API_KEY", "o", "gpt-5.4-mini"),
        ("PLAN_AND_EXECUTE_MODEL", "Ollama:qwen3:8b", "qwen3:8b"),
    ]:
        configure(**{name: value})
        llm = resolve_model(None)
        assert (llm.model_name, llm.max_retries, llm.stream_usage) == (model, 0, True)
        assert llm.request_timeout


def test_openai_settings_in_a_file_reach_the_server(server):
    Path(".env").write_text(
        f"OPENAI_API_KEY=from-file\nOPENAI_BASE_URL={server.url}/v1/\nOPENAI_MODEL=tiny\n"
        "OPENAI_TEMPERATURE=0\nOPENAI_MAX_TOKENS=99\n"
    )
    assert resolve_model(None).invoke("hello").text == "hi"
    [(path, headers, body)] = server.seen
    assert path == "/v1/chat/completions"
    assert "Bearer from-file" in headers
    assert (body["model"], body["temperature"], body["max_completion_tokens"]) == ("tiny", 0, 99)


@pytest.mark.parametrize("has_key", [True, False])
@pytest.mark.parametrize("provider", ["deepseek", "dashscope", "ollama"])
def test_nothing_of_openais_goes_to_another_provider(provider, has_key, server, configure):
    configure(
        OPENAI_API_KEY="private-key",
        OPENAI_ADMIN_KEY="private-admin",
        OPENAI_ORG_ID="private-org",
        OPENAI_PROJECT_ID="private-project",
        OPENAI_CUSTOM_HEADERS="X-Team: private-team\nAuthorization: Bearer private-header",
        OPENAI_API_BASE=f"{server.url}/private",
        OPENAI_BASE_URL=f"{server.url}/private",
    )
    prefix = provider.upper()
    configure(**{f"{prefix}_BASE_URL": server.url, f"{prefix}_API_KEY": "own" if has_key else ""})
    llm = resolve_model(f"{provider}:some-model")
    llm.invoke("hello")
    asyncio.run(llm.ainvoke("hello"))
    assert len(server.seen) == 2
    assert "private" not in str(server.seen)
    assert all(("Bearer own" in headers) == has_key for _, headers, _ in server.seen)


def test_another_providers_key_does_not_go_to_openais_address(server, configure):
    configure(DEEPSEEK_API_KEY="private-key", OPENAI_BASE_URL=server.url)
    resolve_model("openai:tiny").invoke("hello")
    assert "private" not in str(server.seen[0])
    assert resolve_model("deepseek-flash").openai_api_base == "https://api.deepseek.com"


def test_deepseek_gets_its_own_options(server, configure):
    configure(DEEPSEEK_API_KEY="d", DEEPSEEK_BASE_URL=server.url, DEEPSEEK_MAX_TOKENS="50")
    resolve_model(None).invoke("hello")
    body = server.seen[0][2]
    assert (body["thinking"], body["max_tokens"]) == ({"type": "disabled"}, 50)


def test_the_client_does_not_retry(server, configure):
    configure(OPENAI_BASE_URL=server.url)
    server.status = 500
    with pytest.raises(openai.InternalServerError):
        resolve_model("any-name").invoke("hello")
    assert len(server.seen) == 1


def test_ollama_with_no_model_named_uses_its_first_chat_model(server, configure):
    configure(OLLAMA_HOST=f"127.0.0.1:{server.server_port}")
    assert resolve_model(None).model_name == "llama3.2:3b"
    server.status = 500
    with pytest.raises(ConfigurationError, match="Start Ollama"):
        resolve_model(None)


@pytest.mark.parametrize("host", ["0.0.0.0", ":11434", "127.0.0.1", "http://127.0.0.1:11434/v1/"])
def test_ollama_host_is_read_as_ollama_reads_it(host, configure):
    configure(OLLAMA_HOST=host)
    assert resolve_model("ollama:x").openai_api_base == "http://127.0.0.1:11434/v1"


def test_other_providers_get_their_settings_from_the_file(server):
    Path(".env").write_text(
        f"AZURE_OPENAI_API_KEY=azure-key\nAZURE_OPENAI_ENDPOINT={server.url}\nOPENAI_API_VERSION=1"
    )
    llm = resolve_model("azure_openai:tiny")
    assert llm.invoke("hello").text == "hi"
    assert "azure-key" in server.seen[0][1]
    assert (llm.request_timeout, llm.max_retries) == (120, 0)


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        ("deepseek:x", {"OPENAI_API_KEY": "o"}, "needs DEEPSEEK_API_KEY"),
        ("gpt-5.4", {}, "needs OPENAI_API_KEY"),
        ("mystery", {}, "provider:model"),
        (" ", {}, "empty"),
        ("upstage:x", {}, "langchain-upstage"),
        (None, {"OPENAI_API_KEY": "o", "OPENAI_TEMPERATURE": "warm"}, "TEMPERATURE.*'warm'"),
        (None, {"OPENAI_API_KEY": "o", "OPENAI_MAX_TOKENS": "1.5"}, "whole number"),
        (None, {"OPENAI_BASE_URL": "localhost:8000"}, "OPENAI_BASE_URL must be an address"),
        (None, {"OPENAI_API_KEY": "a\nb"}, "Paste it again"),
    ],
)
def test_a_mistake_is_named(spec, settings, message, configure):
    configure(**settings)
    with pytest.raises(ConfigurationError, match=message):
        resolve_model(spec)
