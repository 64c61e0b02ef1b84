"""A loopback server that replies from a script. A subclass gives it a provider's protocol."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "dummy-key-0123456789"


@dataclass
class Say:
    """A reply. `finish` is the provider's own word; `breaks` is an error sent inside a stream.

    If it breaks `"quietly"`, the stream just has no end. If it `drops`, the connection is closed
    half way through.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = None
    breaks: str | None = None
    drops: bool = False


@dataclass
class Fail:
    status: int
    body: dict
    headers: dict = field(default_factory=dict)


def pieces(text):
    return [text[at : at + 16] for at in range(0, len(text), 16)]


def sse(events, named=False):
    lines = (
        (f"event: {event['type']}\n" if named else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    )
    return "text/event-stream", "".join(lines).encode()


def whole(data):
    return "application/json", json.dumps(data).encode()


class Mock:
    """A loopback server that gives its replies in order, and then repeats the last.

    A reply may be a function of the request's body. `requests` keeps each body, and `seen` each
    path, headers and body.
    """

    def __init__(self, *script):
        self.script, self.requests, self.refused, self.seen = list(script), [], [], []
        self.served = 0
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
                mock.seen.append((self.path, str(self.headers), body))
                self.answer(*mock.handle(self.path, body))

            do_GET = do_POST

            def answer(self, status, headers, kind, data, drops=False):
                self.send_response(status)
                for name, value in {"Content-Type": kind, **headers}.items():
                    self.send_header(name, value)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data[: len(data) // 2] if drops else data)

            def log_message(self, *args):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server_port = self.server.server_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.server.shutdown()
        self.server.server_close()

    def handle(self, path, body):
        self.requests.append(body)
        if problem := self.problem(body):
            self.refused.append(problem)
            reply = self.bad_request(problem)
        else:
            reply = self.script[min(self.served, len(self.script) - 1)]
            self.served += 1
            reply = reply(body) if callable(reply) else reply
        if isinstance(reply, Fail):
            return reply.status, reply.headers, *whole(reply.body)
        return 200, {}, *self.render(reply, body, path), getattr(reply, "drops", False)

    def problem(self, body):
        return None

    def bad_request(self, problem):
        return Fail(400, {"error": {"type": "invalid_request_error", "message": problem}})

    def render(self, reply, body, path):
        return whole(reply)

    def call_id(self, position):
        return f"call_{len(self.requests)}_{position}"
