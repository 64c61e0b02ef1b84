import gc
import os
import tempfile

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


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Where a server is one of a test's parameters, all but its last case there are `matrix`."""
    latest = {}
    for item in items:
        marks = item.callspec.marks if hasattr(item, "callspec") else []
        for server in {mark.name for mark in marks} & {"postgres", "temporal"}:
            if earlier := latest.get((item.function, server)):
                earlier.add_marker("matrix")
            latest[item.function, server] = item


def pytest_collection_finish():
    """What is loaded by now stays to the end, so the garbage collector need not search it."""
    gc.freeze()


@pytest.fixture(scope="session")
def _working_folders(tmp_path_factory):
    """Apart from the others, since pytest lists a folder's neighbours each time it makes one."""
    return tmp_path_factory.mktemp("cwd")


@pytest.fixture(autouse=True)
def _no_settings_of_the_developer(monkeypatch, _working_folders):
    """No test may reach a real provider through the environment or a `.env` file."""
    for name in [name for name in os.environ if name.startswith(_SETTINGS)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.chdir(folder := tempfile.mkdtemp(dir=_working_folders))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.path.join(folder, "absent"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.join(folder, "absent"))
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
