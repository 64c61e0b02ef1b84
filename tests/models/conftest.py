import os

import pytest

from tests.support.openai_mock import Chat
from tests.support.server import Say, whole

PREFIXES = ("OPENAI", "DEEPSEEK", "DASHSCOPE", "OLLAMA", "ANTHROPIC", "AZURE", "PLAN_AND_EXECUTE_M")


@pytest.fixture(autouse=True)
def nothing_configured(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


class Greeter(Chat):
    """It says "hi" or lists its models, unless `status` is set to an error."""

    status = 200

    def handle(self, path, body):
        if self.status != 200:
            return self.status, {}, *whole({})
        if path.endswith("/models"):
            return 200, {}, *whole({"data": [{"id": "nomic-embed-text"}, {"id": "llama3.2:3b"}]})
        return super().handle(path, body)


@pytest.fixture
def server():
    with Greeter(Say("hi")) as greeter:
        yield greeter
