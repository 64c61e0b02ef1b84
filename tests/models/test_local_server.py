"""How the embedded model shares its machine. No model is loaded."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise

import openai
import pytest

from plan_and_execute import Limits
from plan_and_execute._models import local
from plan_and_execute._models.prefixes import FIXED, Prefixes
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


class Llama(BaseHTTPRequestHandler):
    """It counts each message as a token, and reads only those that its slot lacks."""

    def do_GET(self):
        self.reply(self.server.progress())

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        if "filename" in body:
            return self.reply(self.with_file(server.folder / body["filename"]))
        asked = [message["content"] for message in body.get("messages", ())]
        pairs = zip(server.slot, asked, strict=False)
        cached = [*(old == new for old, new in pairs), False].index(False)
        server.read += asked[cached:]
        server.slot = [*asked]
        server.meanwhile()
        choice = {"message": {"role": "assistant", "content": "Ok."}, "finish_reason": "stop"}
        timings = {"cache_n": cached, "prompt_n": len(asked) - cached}
        return self.reply({"choices": [choice], "timings": timings})

    def with_file(self, file):
        try:
            if self.path.endswith("restore"):
                self.server.slot = json.loads(file.read_text())
            else:
                file.write_text(json.dumps(self.server.slot))
        except (OSError, ValueError):
            return {"error": "No."}
        return {"n_saved": len(self.server.slot)}

    def reply(self, body):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def llama(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Llama) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.folder, server.progress, server.meanwhile = tmp_path / "prompts", list, list
        server.folder.mkdir()
        yield server
        server.shutdown()


def started(llama, weights="model"):
    """A model as a new process would have it."""
    llama.slot, llama.read, url = [], [], f"http://127.0.0.1:{llama.server_port}"
    http = openai.DefaultHttpxClient(base_url=url, trust_env=False)
    prefixes = Prefixes(http, llama.folder, weights)
    model = local._connect(local._Server(None, url, "key", 1, True, 8192, http, prefixes), "m", 16)
    model.disable_streaming = True
    return model


def read_for(llama, task, weights="model", is_async=False):
    model = started(llama, weights).bind(extra_body={FIXED: 3})
    said = ["one", "two", "three", task]
    assert (asyncio.run(model.ainvoke(said)) if is_async else model.invoke(said)).text == "Ok."
    return [text for text in llama.read if text != "?"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_fixed_start_is_read_once_for_each_model_and_no_task_is_kept(llama, is_async):
    assert read_for(llama, "secret", is_async=is_async) == ["one", "two", "three", "secret"]
    [file] = llama.folder.iterdir()
    assert "secret" not in file.read_text()
    assert read_for(llama, "next", is_async=is_async) == ["next"]
    assert read_for(llama, "next", "other model") == ["one", "two", "three", "next"]


@pytest.mark.parametrize("damage", ["{", '["yesterday", "two", "three"]'])
def test_a_file_that_does_not_serve_is_replaced(llama, damage):
    read_for(llama, "task")
    [file] = llama.folder.iterdir()
    file.write_text(damage)
    assert read_for(llama, "task") == ["one", "two", "three", "task"]
    assert read_for(llama, "task") == ["task"]


def test_nothing_is_kept_if_another_request_comes_between(llama):
    llama.meanwhile = lambda: llama.slot.append("secret")
    read_for(llama, "task")
    assert [*llama.folder.iterdir()] == []


def test_the_model_works_with_nowhere_to_keep_a_file(llama):
    llama.folder.rmdir()
    assert read_for(llama, "task") == ["one", "two", "three", "task"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_gets_its_time_again_whenever_the_server_gets_on(llama, monkeypatch, is_async):
    contexts, seen, enough = [], [], threading.Event()
    reports = iter([0, 0, 0, 1, 2, 2, 2])

    def progress():
        seen.append(contexts[0].last_try_began)
        if (report := next(reports, None)) is None:
            enough.set()
        return report

    def load_for(prefixes, body):
        contexts.append(current_context())

    ticks = count(local.time.monotonic())
    monkeypatch.setattr(local, "time", type("Clock", (), {"monotonic": ticks.__next__}))
    monkeypatch.setattr(local, "_WATCH_SECONDS", 0.05)
    monkeypatch.setattr(Prefixes, "load_for", load_for)
    llama.progress, llama.meanwhile = progress, lambda: enough.wait(20)
    agent, steps = agent_with([], started(llama)), plan(think("A"), answer="${1}")
    result = asyncio.run(agent.arun("t", plan=steps)) if is_async else agent.run("t", plan=steps)
    assert result.final_answer == "Ok."
    assert [before != after for before, after in pairwise(seen[:8])] == [
        *(True, False, False),
        *(True, True, False, False),
    ]


def test_a_server_that_has_stalled_times_out(llama):
    over = threading.Event()
    llama.meanwhile = lambda: over.wait(20)
    agent = agent_with([], started(llama), limits=Limits(step_timeout=0.2, retries=0))
    assert "step_timeout" in agent.run("t", plan=plan(think("A"), answer="${1}")).error
    over.set()
