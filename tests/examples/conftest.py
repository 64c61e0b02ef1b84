"""Runs an example as a script, with a scripted server as the configured model."""

import json
import os
import runpy
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.openai_mock import openai_mock

EXAMPLES = Path(__file__).parents[2] / "examples"
SETTINGS = ("OPENAI", "PLAN", "EXECUTOR", "SERPAPI", "TAVILY", "LANGSMITH", "LANGCHAIN")


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)}
    with mock.patch.dict(os.environ, kept, clear=True):
        yield


@pytest.fixture
def run_example():
    """Gives the script's variables, and the model's `requests`."""
    with ExitStack() as stack:

        def run(name, script):
            server = stack.enter_context(openai_mock(script))
            os.environ.update(OPENAI_BASE_URL=server.url, OPENAI_API_KEY="key", OPENAI_MODEL="mock")
            names = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
            assert callable(script) or script == [], "some replies were never asked for"
            return SimpleNamespace(**names, requests=server.requests)

        yield run


class SearchHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(parse_qs(urlsplit(self.path).query)["q"][0])

    def do_POST(self):
        self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["query"])

    def answer(self, query):
        text = self.server.pages[query]
        if text is None:
            return  # hang up
        hits = [{"title": query, "snippet": text, "content": text}]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"organic_results": hits, "results": hits}).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def search_service():
    """Answers as SerpAPI and as Tavily, from its `pages`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), SearchHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
