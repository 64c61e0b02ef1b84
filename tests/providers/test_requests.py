"""What we send: each turn as it was first sent, history in order, and pictures as blocks."""

import itertools
import json

import pytest
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.stores import InMemoryStore
from langchain_core.tools import tool

from plan_and_execute import Executor, Limits, Plan, PlanAndExecuteAgent, Planner, parse_plan
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.providers.agents import ANSWER, compat_agent, price, run_step
from tests.providers.mocks import PROVIDERS, Chat, Claude, Gemini
from tests.support.builders import Spy, agent_with, call, plan, think
from tests.support.server import Say

each_provider = pytest.mark.parametrize("kind", PROVIDERS)


def page(number: int) -> str:
    """Read a page."""
    return f"page {number} " * 2000


def turns(request):
    return request.get("messages") or request.get("input") or request["contents"]


@each_provider
def test_a_step_only_ever_adds_to_its_conversation(serve, kind):
    reads = [Say(calls=[("page", {"number": n})]) for n in (1, 2, 3)]
    slip = Say('<tool_call>{"name": "page", "arguments": {"number": 4}}</tool_call>')
    mock = serve(kind, reads[0], slip, *reads[1:], Say("Six."), Say('{"total": 6}'))
    steps = plan(
        call("page", number=0), think("Add up", returns={"total": "number"}), answer="${2.total}"
    )
    limits = Limits(max_context_chars=24_000)
    result = agent_with([page], mock.model(), limits=limits).run("t", plan=steps)
    assert (mock.refused, result.final_answer, len(mock.requests)) == ([], "6", 6)
    for before, after in itertools.pairwise(map(turns, mock.requests)):
        assert after[: len(before)] == before


def test_each_turn_beyond_the_limit_gets_a_sixth_of_it():
    huge = Spy("huge", "x" * 100_000)
    model = ScriptedModel([*[tool_call("huge", x=n) for n in range(3)], "Read."])
    run_step(model, [huge.tool], limits=Limits(max_context_chars=6000))
    first, *later = map(len, model.calls[-1].tool_results)
    assert 4900 < first <= 5000 and later == [1000, 1000]


def test_correction_stays_in_the_conversation(serve):
    cut_off = Say(calls=[("price", {})], finish="max_tokens")
    mock = serve(Claude, cut_off, Say(calls=[("price", {"item": "rose"})]), Say("Six."))
    result = run_step(mock.model(), [price])
    assert (mock.refused, result.final_answer) == ([], "Six.")


def chat_so_far(mock):
    asked = [SystemMessage("You are a florist."), HumanMessage("Hello.")]
    return [asked[1], mock.model().invoke(asked)]


def test_history_with_thinking_from_another_prompt(serve):
    mock = serve(Claude, Say("Good day."), Say("1. Think"), Say("Thought."), Say("Six."))
    result = agent_with([price], mock.model()).run("What does it cost?", history=chat_so_far(mock))
    assert (mock.refused, result.final_answer) == ([], "Six.")
    assert all("Good day." in json.dumps(request) for request in mock.requests[1:])


ASKED = HumanMessage("What does a rose cost?")
CALLS = AIMessage("", tool_calls=[{"name": "transfer", "args": {}, "id": f"c{n}"} for n in (1, 2)])
FIRST, SECOND = (ToolMessage("Moved.", tool_call_id=f"c{n}", name="transfer") for n in (1, 2))
HISTORIES = {
    "a hand-off": [ASKED, CALLS, FIRST, SECOND],
    "open calls": [ASKED, CALLS],
    "one open call": [ASKED, CALLS, SECOND],
    "a trimmed call": [FIRST, ASKED],
    "a late result": [ASKED, CALLS, FIRST, HumanMessage("Well?"), SECOND, ASKED],
    "repeated ids": [ASKED, CALLS, FIRST, SECOND] * 2,
    "roles": [ChatMessage("Hi.", role="user"), ChatMessage("Hello.", role="assistant"), ASKED],
    "a greeting": [AIMessage("Hello."), ASKED],
    "blank turns": [HumanMessage("Hi."), AIMessage(""), HumanMessage(" "), ASKED],
    "system messages": [SystemMessage("Be brief."), ASKED, SystemMessage("Be kind."), ASKED],
}


@pytest.mark.filterwarnings("ignore:Tool messages")  # Bedrock's client turns them into text
@pytest.mark.parametrize("name", HISTORIES)
@each_provider
def test_any_history_is_accepted_in_each_role(serve, kind, name):
    mock = serve(kind, Say("1. Think"), Say("Thought."), Say("Six."))
    model = mock.model()
    planner = Planner(model, examples=[("Say hello.", Plan(answer="Hello."))])
    agent = PlanAndExecuteAgent(planner, Executor(model, [price]))
    result = agent.invoke({"messages": HISTORIES[name]})
    assert (mock.refused, result.error, result.final_answer) == ([], None, "Six.")
    has_result = any(isinstance(message, ToolMessage) for message in HISTORIES[name])
    assert all(("Moved." in json.dumps(request)) == has_result for request in mock.requests)


def test_gemini_is_told_that_a_call_in_the_history_has_no_signature(serve):
    mock = serve(Gemini, ANSWER)
    agent_with([], mock.model()).invoke({"messages": HISTORIES["a hand-off"]})
    [call, _] = mock.requests[0]["contents"][1]["parts"]
    assert call["thoughtSignature"] == "skip_thought_signature_validator"


class CallsItsChain(Planner):
    def plan(self, input_str):
        return parse_plan(self.chain.invoke({"input": input_str}).text)


@pytest.mark.parametrize("tool_calling", ["native", "text"])
@pytest.mark.parametrize("planner", [Planner, CallsItsChain])
def test_only_the_first_message_is_a_system_message(planner, tool_calling):
    model = ScriptedModel("7", planner="1. Name a prime")
    agent = PlanAndExecuteAgent(planner(model), Executor(model, [price], tool_calling=tool_calling))
    agent.invoke({"messages": HISTORIES["system messages"]})
    assert len(model.calls) == 3
    for first, *rest in (asked.messages for asked in model.calls):
        assert "Be brief.\n\nBe kind." in first.text and "system" not in [m.type for m in rest]


def test_half_an_emoji_is_mended_in_prompts_and_kept_in_values(serve):
    post = Spy("post", "Open at nine \ud83d")
    steps = Say(json.dumps({"steps": [call("post"), think("Read ${1}")]}))
    mock = serve(Chat, steps, Say(calls=[("post", {"x": "\ud83d"})]), Say("Nine."))
    result = agent_with([post.tool], mock.model()).run(
        "When? \udc00", history=[("human", "\ud83d")]
    )
    assert (result.final_answer, result.outputs[1]) == ("Nine.", "Open at nine \ud83d")
    mock = serve(Chat, Say("1. Read"), Say(calls=[("post", {})]), Say("Nine."))
    assert compat_agent(mock.model(), [post.tool]).invoke("When?")["output"] == "Nine."


def kinds_sent(serve, blocks):
    def fetch() -> list:
        """Fetch the invoice."""
        return blocks

    mock = serve(Claude, Say(calls=[("fetch", {})]), Say("Six."))
    run_step(mock.model(), [fetch])
    result = mock.requests[1]["messages"][-1]["content"][0]
    return [block["type"] for block in Claude.blocks(result["content"])]


PDF = {"type": "file", "base64": "QUJD" * 10, "mime_type": "application/pdf"}


PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 10_000}}


@pytest.mark.parametrize("text", ["Here.", "Long. " * 10_000], ids=["short", "cut"])
def test_files_and_pictures_reach_the_model_as_blocks(serve, text):
    blocks = [{"type": "text", "text": text}, PDF, PICTURE]
    assert kinds_sent(serve, blocks) == ["text", "document", "image"]


def test_records_that_only_look_like_blocks_stay_text(serve):
    listing = [{"type": "file", "name": "a.txt", "url": "https://example.com/a.txt"}]
    assert kinds_sent(serve, listing) == ["text"]


@pytest.mark.parametrize(
    "steps",
    [
        [call("shot"), think("Judge it")],
        [call("shot"), think("Judge ${1}")],
        [call("shot", for_each=[1, 2], x="${item}"), think("Judge", for_each="${1}")],
        [{"code": "ask('Judge it', shot())\n[shot()]"}],
    ],
)
def test_a_picture_in_an_earlier_result_is_a_mark(steps):
    shot = Spy("shot", [{"type": "text", "text": "The home page"}, PICTURE])
    model = ScriptedModel("Tidy.")
    assert agent_with([shot.tool], model).run("t", plan=plan(*steps)).status == "completed"
    assert "[image: image/png]" in model.calls[0].text
    assert not any("QUJD" in asked.text for asked in model.calls)


def longest_compat_prompt(value):
    @tool
    def export(name: str):
        """Export a report."""
        return value

    model = ScriptedModel(["1. Read the report", tool_call("export", name="sales"), "Read."])
    compat_agent(model, [export]).invoke("What does the report say?")
    return max(len(call.text) for call in model.calls)


def test_compat_shortens_a_huge_result():
    assert longest_compat_prompt("word " * 300_000) < 200_000


def answers_about(first, second):
    model = ScriptedModel(planner=[{"answer": "12.50"}, {"answer": "80.00"}])
    agent = PlanAndExecuteAgent(Planner(model, cache=InMemoryStore()), Executor(model, []))
    question = {"type": "text", "text": "What is the total on this receipt?"}
    return [
        agent.invoke({"messages": [HumanMessage([question, block])]})["final_answer"]
        for block in (first, second)
    ]


def test_a_cached_plan_is_not_used_for_another_picture():
    urls = ["data:image/png;base64,QUFB", "data:image/png;base64,QkJC"]
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    assert answers_about(*pictures) == ["12.50", "80.00"]
