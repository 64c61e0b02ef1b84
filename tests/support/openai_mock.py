"""A chat-completions server on loopback that replies from a script, faults included."""

import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_core.messages import AIMessage

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


@dataclass
class Status:
    """An HTTP error."""

    code: int
    message: str = "It went wrong."
    headers: dict = field(default_factory=dict)


@dataclass
class Dropped:
    """A reply that breaks off after `text`. If `cleanly`, HTTP itself sees nothing wrong."""

    text: str
    cleanly: bool = False


@dataclass
class Server:
    url: str = ""
    requests: list = field(default_factory=list)
    times: list = field(default_factory=list)

    def model(self, **options):
        from langchain_openai import ChatOpenAI

        defaults = {"model": "mock", "api_key": "key-of-the-mock", "max_retries": 0}
        return ChatOpenAI(base_url=self.url, **defaults | options)


@contextmanager
def openai_mock(script, *, streams=True):
    """`script` is a list of replies, or a function from the request's body to a reply.

    A reply is text, a dict (sent as JSON), an `AIMessage`, a `Status` or a `Dropped`.
    """
    server = Server()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(body)
            server.times.append(time.monotonic())
            reply = script(body) if callable(script) else script.pop(0)
            if isinstance(reply, Status):
                error = json.dumps({"error": {"message": reply.message}})
                self.send(reply.code, "application/json", error, reply.headers)
            elif streams and body.get("stream"):
                self.send(200, "text/event-stream", _stream(reply, body), missing=_missing(reply))
            else:
                self.send(200, "application/json", _whole(reply), missing=_missing(reply))

        def send(self, code, kind, text, headers=None, missing=0):
            data = text.encode()
            self.send_response(code)
            length = {"Content-Type": kind, "Content-Length": str(len(data) + missing)}
            for name, value in {**length, **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *args):
            pass

    http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{http.server_port}/v1"
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        http.shutdown()
        http.server_close()


def _missing(reply):
    return 1000 if isinstance(reply, Dropped) and not reply.cleanly else 0


def _message(reply):
    if not isinstance(reply, AIMessage):
        text = reply.text if isinstance(reply, Dropped) else reply
        reply = AIMessage(text if isinstance(text, str) else json.dumps(text, ensure_ascii=False))
    calls = [{**call, "args": json.dumps(call["args"])} for call in reply.tool_calls]
    message = {"role": "assistant", "content": reply.text}
    for index, call in enumerate([*calls, *reply.invalid_tool_calls]):
        function = {"name": call["name"], "arguments": call["args"]}
        wired = {"index": index, "id": call["id"], "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(wired)
    return message, reply.response_metadata.get("finish_reason", "stop")


def _whole(reply):
    message, finish = _message(reply)
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return json.dumps({"id": "1", "model": "mock", "choices": [choice], "usage": USAGE})


def _stream(reply, body):
    message, finish = _message(reply)
    text = message["content"]
    deltas = [{"role": "assistant", "content": text[i : i + 20]} for i in range(0, len(text), 20)]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    if not isinstance(reply, Dropped):
        last = {**message, "content": ""}
        chunks.append({"choices": [{"index": 0, "delta": last, "finish_reason": finish}]})
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": USAGE})
    lines = [f"data: {json.dumps({'id': '1', 'model': 'mock', **chunk})}\n\n" for chunk in chunks]
    return "".join(lines) + ("" if isinstance(reply, Dropped) else "data: [DONE]\n\n")
