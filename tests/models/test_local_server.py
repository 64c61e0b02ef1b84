"""How the embedded model shares its machine. No model is loaded."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from plan_and_execute._models import local
from plan_and_execute._runtime.context import current_context
from tests.support.builders import agent_with, plan, think


@pytest.mark.parametrize(
    ("quota", "threads"), [("200000 100000", 2), ("50000 100000", 1), ("max 100000", 16)]
)
def test_threads_keep_to_a_containers_quota(monkeypatch, tmp_path, quota, threads):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(local, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(local.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert local._default_threads() == threads


@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_that_waits_behind_another_gets_its_time_again(monkeypatch, is_async):
    both_asked, contexts, join = threading.Barrier(2), [], local._Queue.join

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            both_asked.wait(20)
            choice = {"message": {"role": "assistant", "content": "Ok."}, "finish_reason": "stop"}
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def note(queue, request):
        contexts.append((current_context(), current_context().last_try_began))
        join(queue, request)

    monkeypatch.setattr(local._Queue, "join", note)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        server = local._Server(None, f"http://127.0.0.1:{http.server_port}", "key", 1, True)
        model = local._connect(server, "mock", 16)
        model.disable_streaming = True
        steps = plan(think("A", depends_on=[]), think("B", depends_on=[]), answer="${1}${2}")
        agent = agent_with([], model)
        result = (
            asyncio.run(agent.arun("t", plan=steps)) if is_async else agent.run("t", plan=steps)
        )
        http.shutdown()
    assert result.final_answer == "Ok.Ok."
    assert sorted(context.last_try_began != before for context, before in contexts) == [False, True]
