"""Through the real llama.cpp server. The model is tiny, so little is asked of its judgement."""

import asyncio
import os
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from langchain_core.callbacks import BaseCallbackHandler

from plan_and_execute import Executor, Limits, Plan, Step, create_plan_and_execute_agent
from plan_and_execute._models import local
from plan_and_execute._models.resolve import resolve_model
from plan_and_execute._planner import small_models
from plan_and_execute._runtime import threads
from plan_and_execute.events import AnswerToken
from tests.models import tiny_examples

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(900)]

MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture(scope="module")
def llm():
    return resolve_model(MODEL).model_copy(update={"max_tokens": 120})


@pytest.fixture(autouse=True)
def plainer_examples(monkeypatch):
    monkeypatch.setattr(small_models, "EXAMPLES", tiny_examples.EXAMPLES)


def depth(lake: str) -> float:
    """A lake's depth in metres."""
    return 731.0


def test_it_plans_and_runs_a_tool_step_with_one_model_call(llm):
    result = create_plan_and_execute_agent([depth], read_only=["depth"], llm=llm).run(
        "How deep is Lake Ost?"
    )
    assert (result.status, result["plan"].fallback) == ("completed", None)
    assert result["plan"].steps[0].tool == "depth"
    assert "731" in result["final_answer"]
    assert result.usage.by_role["planner"].model_calls == 1
    assert result.usage.input_tokens > result.usage.output_tokens > 0


def test_a_tool_that_is_not_declared_read_only_waits_for_approval(llm):
    plan = Plan(steps=[Step(id=1, tool="depth", args={"lake": "Ost"})])
    paused = create_plan_and_execute_agent([depth], llm=llm).run("How deep is it?", plan=plan)
    assert paused.pause.tool == "depth" and "read_only" in paused.pause.message


def test_it_plans_from_any_event_loop(llm):
    agent = create_plan_and_execute_agent([depth], read_only=["depth"], llm=llm)
    for _ in range(2):
        assert 731 in asyncio.run(agent.arun("How deep is Lake Ost?")).outputs.values()


def held_to_grammar(llm, **options):
    return llm.bind(extra_body={"grammar": small_models._GRAMMAR}, **options)


def test_the_server_holds_it_to_the_grammar(llm):
    held = held_to_grammar(llm, temperature=0.7, seed=0)
    first, *lines = held.invoke("Write a long story with many paragraphs.").text.splitlines()
    assert first.startswith("# ") and "" not in lines
    assert not any(line.startswith(("answer(", "#")) for line in lines[:-1])


@pytest.mark.parametrize(
    ("program", "is_allowed"),
    [
        ('if x:\n    answer("a")\nelse:\n    answer("b")', True),
        ("for x in xs:\n    f(x)\nanswer(1)", True),
        ("for x in xs:\n    answer(x)", False),
    ],
)
def test_the_grammar_lets_a_branch_end_the_reply_but_no_loop_answer(llm, program, is_allowed):
    text = f"# copy\n{program}"
    turns = [("user", "Again."), ("assistant", text)] * 4
    held = held_to_grammar(llm)
    assert llm.invoke([*turns, ("user", "Again.")]).text == text
    assert (held.invoke([*turns, ("user", "Again.")]).text == text) == is_allowed


def test_a_new_process_does_not_read_a_fixed_start_again(llm, tmp_path):
    [weights] = (path for path in local._servers if path.stem.endswith(llm.model_name))
    code = (
        "from plan_and_execute._models.resolve import resolve_model\n"
        f"llm = resolve_model({f'local:{weights}'!r})\n"
        "for word in 'apple', 'pear', 'apple':\n"
        "    said = [('system', f'{word} ' * 100), ('user', 'Hello.')]\n"
        "    reply = llm.invoke(said, max_tokens=1, extra_body={'fixed_messages': 1})\n"
        "    print(reply.usage_metadata['input_token_details']['cache_read'])"
    )
    env, saved = os.environ | {"HF_ASSETS_CACHE": str(tmp_path)}, []
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env)
        assert [int(cached) > 100 for cached in done.stdout.split()] == [True] * 3
        saved.append({file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.bin")})
    assert saved[0] == saved[1] and len(saved[0]) == 2  # a start that is read again is saved again


def test_the_server_reports_its_progress_while_it_reads(llm):
    [server] = (each for path, each in local._servers.items() if path.stem.endswith(llm.model_name))
    reading, reports = threads.submit(lambda: llm.invoke("apple " * 600, max_tokens=1)), set()
    while not reading.done():
        reports.add(server.http.get("/slots").content)
    assert reading.result() and len(reports) >= 4


def test_an_agent_step_gets_its_tools_as_text(llm):
    sent = []

    class Listener(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, *, invocation_params, **kwargs):
            sent.append((messages[0][0].text, invocation_params.get("tools")))

    executor = Executor(
        llm.model_copy(update={"callbacks": [Listener()], "max_tokens": 40}), [depth]
    )
    assert executor.execute_step("Find the depth of Lake Ost.")
    system, native_tools = sent[0]
    assert "A lake's depth in metres." in system
    assert "action_input" in system
    assert not native_tools


def test_the_answer_streams(llm):
    agent = create_plan_and_execute_agent(
        [depth], read_only=["depth"], llm=llm, limits=Limits(retries=0)
    )
    plan = Plan(steps=[Step(id=1, tool="depth", args={"lake": "Ost"})])
    *events, last = agent.events("How deep is Lake Ost?", plan=plan)
    pieces = [event.text for event in events if isinstance(event, AnswerToken)]
    assert len(pieces) > 1
    assert "".join(pieces) == last.result["final_answer"]
    assert last.result.usage.output_tokens > 0


def test_there_is_one_server_on_loopback_and_it_wants_its_key(llm):
    assert resolve_model(MODEL).openai_api_base == llm.openai_api_base
    assert llm.openai_api_base.startswith("http://127.0.0.1:")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct.open(f"{llm.openai_api_base}/chat/completions", data=b"{}")


def test_a_process_runs_offline_past_a_proxy_and_exits_in_silence(llm, server):
    code = (
        "from plan_and_execute._models.resolve import resolve_model\n"
        f"print(resolve_model({MODEL!r}).invoke('The capital of France?', max_tokens=12).text)"
    )
    env = os.environ | {"HF_ENDPOINT": server.url, "http_proxy": server.url, "no_proxy": ""}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr, server.seen) == (0, "", [])
    assert "Paris" in done.stdout
