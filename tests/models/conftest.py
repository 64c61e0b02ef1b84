import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PREFIXES = ("OPENAI", "DEEPSEEK", "DASHSCOPE", "OLLAMA", "ANTHROPIC", "AZURE", "PLAN_AND_EXECUTE_M")
REPLY = {
    "choices": [{"message": {"role": "assistant", "content": "hi"}, "finish_reason": "stop"}],
    "data": [{"id": "nomic-embed-text"}, {"id": "llama3.2:3b"}],
}


@pytest.fixture(autouse=True)
def nothing_configured(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, str(self.headers), json.loads(body or "{}")))
        self.send_response(self.server.status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(REPLY).encode())

    do_GET = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    """An OpenAI-compatible server that keeps each request's path, headers and body in `seen`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as http:
        http.seen, http.status, http.url = [], 200, f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()
