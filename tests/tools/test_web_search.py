import asyncio
import json
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from langchain_core.tools import ToolException

from plan_and_execute._plan.errors import ConfigurationError, MissingExtraError
from plan_and_execute.tools import web_search

KEY = "0123456789abcdef"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        asked = parse_qs(urlsplit(self.path).query)
        self.answer(asked["q"][0], asked["api_key"][0])

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(asked["query"], self.headers["Authorization"].removeprefix("Bearer "))

    def answer(self, query, key):
        reply = self.server.reply(query) if key == KEY else (401, {})
        if reply is not None:
            status, body = reply
            self.send_response(status)
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *args):
        pass


def one_hit(query):
    link = "https://example.com/a"
    return 200, {
        "organic_results": [{"title": "Roses", "link": link, "snippet": query}],
        "results": [{"title": "Roses", "url": link, "content": query}],
    }


@pytest.fixture(autouse=True)
def no_keys(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("SERPAPI_API_KEY", "TAVILY_API_KEY", "TAVILY_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["SERPAPI", "TAVILY"])
def service(request, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        if request.param == "SERPAPI":
            monkeypatch.setattr(pytest.importorskip("serpapi").SerpApiClient, "BACKEND", url)
        else:
            pytest.importorskip("langchain_tavily")
        Path(".env").write_text(f"{request.param}_API_KEY={KEY}\nTAVILY_BASE_URL={url}/")
        server.reply = one_hit
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_results_have_links_and_nothing_shows_the_key(service, caplog):
    caplog.set_level(logging.DEBUG)
    tool = web_search()
    assert tool.invoke({"query": "玫瑰 & a=b"}) == "1. Roses\nhttps://example.com/a\n玫瑰 & a=b"
    assert asyncio.run(tool.ainvoke("x")).endswith("\nx")
    assert (tool.name, list(tool.args)) == ("web_search", ["query"])
    assert tool.metadata == {"read_only": True}
    assert "/search" in caplog.text
    assert KEY not in repr(tool) + caplog.text


def test_searches_overlap_and_keep_their_own_results(service):
    together = threading.Barrier(4)

    def reply(query):
        together.wait(30)
        return one_hit(query)

    service.reply = reply
    with ThreadPoolExecutor(4) as pool:
        assert [text[-1] for text in pool.map(web_search().invoke, "abcd")] == list("abcd")


@pytest.mark.parametrize("service", ["SERPAPI"], indirect=True)
def test_a_direct_answer_comes_first(service):
    service.reply = lambda query: (200, {"answer_box": {"answer": 0}, **one_hit(query)[1]})
    assert web_search().invoke("x").startswith("answer: 0\n\n1. Roses")


@pytest.mark.parametrize(
    "body", [{"results": []}, {"error": "Google hasn't returned any results for this query."}]
)
def test_no_results_is_a_result(service, body):
    service.reply = lambda query: (200, body)
    assert web_search().invoke("x") == "No results found."


@pytest.mark.parametrize(
    ("reply", "status", "message"),
    [
        ((401, {"error": f"Invalid: {KEY}"}), 401, "Invalid: [hidden]"),
        ((429, {"detail": {"error": "Slow down"}}), 429, "Slow down"),
        ((503, b"<html>"), 503, "HTTP 503"),
        ((200, b'{"results": ['), 502, "not search results"),
    ],
)
def test_an_error_carries_what_a_retry_needs(service, reply, status, message):
    service.reply = lambda query: reply
    with pytest.raises(ToolException) as failure:
        web_search().invoke("x")
    assert message in str(failure.value)
    assert (failure.value.status_code, failure.value.retry_after) == (status, 7)


def test_silence_and_a_dropped_connection_raise_with_no_chain(service):
    over = threading.Event()
    service.reply = lambda query: None
    with pytest.raises(ConnectionError) as dropped:
        web_search().invoke("x")
    service.reply = lambda query: over.wait(30) and None
    with pytest.raises(TimeoutError) as silent:
        web_search(timeout=0.05).invoke("x")
    over.set()
    for error in (dropped.value, silent.value):
        assert KEY not in str(error)
        assert (error.__cause__, error.__context__) == (None, None)


def test_no_key_names_both():
    with pytest.raises(ConfigurationError, match=r"SERPAPI_API_KEY.*TAVILY_API_KEY"):
        web_search()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setenv("SERPAPI_API_KEY", KEY)
    monkeypatch.setitem(sys.modules, "serpapi", None)
    with pytest.raises(MissingExtraError, match=r'pip install "google-search-results>='):
        web_search()
