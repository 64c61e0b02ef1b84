import os

import pytest

_SETTINGS = (
    "ANTHROPIC_",
    "AWS_",
    "DASHSCOPE_",
    "DEEPSEEK_",
    "GEMINI_",
    "GOOGLE_",
    "LANGCHAIN_",
    "LANGSMITH_",
    "OLLAMA_",
    "OPENAI_",
    "PLAN_AND_EXECUTE_MODEL",
    "SERPAPI_",
    "TAVILY_",
    "TEMPORAL_",
)


@pytest.fixture(autouse=True)
def _no_settings_of_the_developer(monkeypatch, tmp_path_factory):
    """No test may reach a real provider through the environment or a `.env` file."""
    for name in [name for name in os.environ if name.startswith(_SETTINGS)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("cwd"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "absent"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder / "absent"))
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
