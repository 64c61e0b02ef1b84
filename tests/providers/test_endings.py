"""Replies that a provider did not finish."""

import json

import pytest
from langchain_core.language_models import BaseLLM
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import Generation, LLMResult

from plan_and_execute import Limits
from tests.providers.agents import ANSWER, compat_agent, one_step, price, run_step
from tests.providers.mocks import Bedrock, Chat, Claude, DeepSeek, Gemini, Ollama, Responses
from tests.support.builders import Spy, agent_with, call, plan
from tests.support.server import Say

CUT_OFF = [
    (Chat, "length"),
    (Responses, "max_output_tokens"),
    (Claude, "max_tokens"),
    (Claude, "model_context_window_exceeded"),
    (Gemini, "MAX_TOKENS"),
    (Bedrock, "max_tokens"),
    (Bedrock, "model_context_window_exceeded"),
    (Ollama, "length"),
    (DeepSeek, "length"),
]
FILTERED = [
    (Chat, "content_filter"),
    (Responses, "content_filter"),
    (Claude, "refusal"),
    *((Gemini, reason) for reason in ("SAFETY", "RECITATION", "PROHIBITED_CONTENT", "SPII")),
    (Bedrock, "guardrail_intervened"),
    (Bedrock, "content_filtered"),
]
OTHERS = [
    (Gemini, "OTHER"),
    (Gemini, "MALFORMED_FUNCTION_CALL"),
    (DeepSeek, "insufficient_system_resource"),
]
HALF_A_LIST = "1. Look up the price\n2. Delete every order exce"


@pytest.mark.parametrize(("kind", "finish"), CUT_OFF + FILTERED + OTHERS)
def test_an_unfinished_reply_is_no_result_and_no_answer(serve, kind, finish):
    model = serve(kind, Say("The total is 1", finish=finish)).model()
    assert run_step(model, limits=Limits(max_step_calls=2)).status == "failed"
    *_, end = agent_with([price], model).events("t", plan=plan(call("price", item="rose")))
    assert end.result.error and "The total" not in end.result.final_answer


@pytest.mark.parametrize(("kind", "finish"), CUT_OFF + OTHERS + [(Claude, "pause_turn")])
def test_an_unfinished_plan_is_asked_for_again(serve, kind, finish):
    mock = serve(kind, Say(HALF_A_LIST, finish=finish), ANSWER)
    result = agent_with([price], mock.model()).run("Do the task.")
    assert (result.plan.steps, result.final_answer) == ([], "Six.")


@pytest.mark.parametrize(("kind", "finish"), FILTERED)
def test_a_refused_plan_ends_the_run_in_one_request(serve, kind, finish):
    mock = serve(kind, Say(HALF_A_LIST, finish=finish))
    result = agent_with([price], mock.model()).run("Do the task.")
    assert (result.status, len(mock.requests)) == ("failed", 1) and "filter" in result.error


@pytest.mark.parametrize(("kind", "finish"), CUT_OFF + FILTERED)
def test_the_call_in_an_unfinished_reply_is_not_made(serve, kind, finish):
    pay = Spy("pay")
    mock = serve(kind, Say(calls=[("pay", {"x": 1})], finish=finish), Say("FAILED: no."))
    assert run_step(mock.model(), [pay.tool]).status == "failed"
    assert (pay.calls, mock.refused) == ([], [])


@pytest.mark.parametrize("kind", [Gemini, Ollama])
def test_a_stream_with_no_finish_reason_is_tried_again(serve, kind):
    mock = serve(kind, Say(HALF_A_LIST, breaks="quietly"), ANSWER)
    result = agent_with([price], mock.model()).run("Do the task.")
    assert (result.plan.steps, result.final_answer) == ([], "Six.")


def test_ollama_streams_even_a_steps_reply(serve):
    mock = serve(Ollama, Say("The total is 1", breaks="quietly"), Say("Six."))
    assert run_step(mock.model()).final_answer == "Six."
    lenient = serve(Ollama, Say("Six.", breaks="quietly")).model(require_finish_signal=False)
    assert run_step(lenient).final_answer == "Six."


def test_a_paused_turn_goes_on(serve):
    paused = Say("I will search first.", finish="pause_turn")
    mock = serve(Claude, paused, Say("Six."))
    assert (run_step(mock.model()).final_answer, mock.refused) == ("Six.", [])
    assert mock.requests[1]["messages"][-1]["role"] == "assistant"


@pytest.mark.parametrize(("kind", "finish"), CUT_OFF)
def test_compat_runs_no_half_plan_and_gives_no_half_answer(serve, kind, finish):
    mock = serve(kind, Say(HALF_A_LIST, finish=finish), Say("The total is 1", finish=finish))
    with pytest.raises(ValueError, match="cut off"):
        compat_agent(mock.model()).invoke("Do the task.")
    assert "Delete every order" not in json.dumps(mock.requests)


class CutOffCompletions(BaseLLM):
    _llm_type = "completions"

    def _generate(self, prompts, *args, **kwargs):
        half = Generation(text=HALF_A_LIST, generation_info={"finish_reason": "length"})
        return LLMResult(generations=[[half]])


def test_a_completion_model_says_that_it_was_cut_off_too(local):
    result = local.events(agent_with([], CutOffCompletions(), replan="never"))[-1].result
    assert "cut off" in result.plan.fallback and "cut off" in result.error
    summary = agent_with([price], CutOffCompletions()).run("t", plan=plan(call("price", item="a")))
    assert "cut off" in summary.error
    with pytest.raises(ValueError, match="cut off"):
        compat_agent(CutOffCompletions()).invoke("t")


def test_so_does_a_chain_that_ends_in_a_parser(serve):
    agent = agent_with([], serve(Chat, Say(HALF_A_LIST, finish="length"), ANSWER).model())
    agent.planner.chain |= StrOutputParser()
    assert agent.run("t").final_answer == "Six."


def test_and_ollama_behind_fallbacks(serve):
    model = serve(Ollama, Say(HALF_A_LIST, breaks="quietly"), ANSWER).model()
    assert agent_with([], model.with_fallbacks([model])).run("t").final_answer == "Six."


@pytest.mark.parametrize(
    "ending", [{"finish": "length"}, {"finish": "stop"}, {"breaks": "quietly"}]
)
def test_streamed_arguments_that_are_cut_off_never_reach_the_tool(serve, local, ending):
    pay, half = Spy("pay"), Say(calls=[("pay", '{"x":12')], **ending)
    mock = serve(Chat, half, Say(calls=[("pay", {"x": 1250})]), Say("Paid."))
    result = local.run(agent_with([pay.tool], mock.model(streaming=True)), plan=one_step())
    assert (pay.calls, result.final_answer) == ([1250], "Paid.")


def test_a_steps_streamed_text_that_breaks_off_is_retried(serve, local):
    mock = serve(Chat, Say("It is 12", breaks="quietly"), Say("It is 1250."))
    result = local.run(agent_with([], mock.model(streaming=True)), plan=one_step())
    assert result.final_answer == "It is 1250."
