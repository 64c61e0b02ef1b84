"""What each provider's errors mean: try again, raise, or turn to the text protocol."""

import pytest

from plan_and_execute import create_plan_and_execute_agent
from tests.providers.agents import ANSWER, price, run_step
from tests.providers.mocks import (
    PROVIDERS,
    Bedrock,
    Chat,
    Claude,
    Gemini,
    Ollama,
    bedrock_error,
    claude_error,
    gemini_error,
)
from tests.providers.server import KEY, Fail, Say, sse
from tests.support.builders import agent_with


def error(kind, status, message="No."):
    if kind is Claude:
        return claude_error(status, "api_error", message, {"retry-after-ms": "1"})
    if kind is Gemini:
        return gemini_error(status, "SOME_STATUS", message)
    if kind is Bedrock:
        names = {429: "ThrottlingException", 503: "ServiceUnavailableException"}
        return bedrock_error(status, names.get(status, "AccessDeniedException"), message)
    return Fail(status, {"error": message if kind is Ollama else {"message": message}})


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_busy_provider_is_asked_again_in_each_role(serve, local, kind, status):
    busy = error(kind, status)
    mock = serve(kind, busy, Say("1. Think"), busy, Say("Thought."), busy, Say("Six."))
    result = local.events(agent_with([], mock.model()))[-1].result
    assert (result.final_answer, len(mock.requests)) == ("Six.", 6)


@pytest.mark.parametrize("status", [401, 403, 404])
@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_refusal_is_raised_at_once(serve, kind, status):
    mock = serve(kind, error(kind, status, f"Not for {KEY}."))
    with pytest.raises(Exception, match="Not for") as caught:
        agent_with([price], mock.model()).run("Do the task.")
    assert len(mock.requests) == 1
    assert kind is Ollama or KEY not in str(caught.value)  # Ollama's client has no key


@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_dropped_connection_is_tried_again(serve, local, kind):
    dropped = Say("The total is 1", drops=True)
    mock = serve(kind, dropped, Say("1. Think"), dropped, Say("Thought."), Say("Six."))
    result = local.run(agent_with([], mock.model()))
    assert (result.error, result.outputs, len(mock.requests)) == (None, {1: "Thought."}, 5)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (Claude, "overloaded_error"),
        (Claude, "api_error"),
        (Bedrock, "throttlingException"),
        (Bedrock, "modelStreamErrorException"),
    ],
)
def test_an_error_inside_a_stream_is_tried_again_whatever_the_clients_retries(serve, kind, name):
    mock = serve(kind, Say(breaks=name), ANSWER)
    assert agent_with([price], mock.model(max_retries=2)).run("t").final_answer == "Six."


def test_a_bad_request_that_mentions_a_stream_is_not_sent_again(serve):
    mock = serve(Bedrock, bedrock_error(400, "ValidationException", "The upstream said no."))
    assert agent_with([], mock.model()).run("t").status == "failed" and len(mock.requests) == 1


def test_bedrock_without_the_right_to_stream_is_asked_plainly(serve):
    denied = bedrock_error(403, "AccessDeniedException", "No bedrock:InvokeModelWithResponseStream")
    assert agent_with([], serve(Bedrock, denied, ANSWER).model()).run("t").final_answer == "Six."


def test_an_unknown_bedrock_model_is_raised(serve):
    unknown = bedrock_error(400, "ValidationException", "The provided model identifier is invalid.")
    with pytest.raises(Exception, match="identifier"):
        run_step(serve(Bedrock, unknown).model())


@pytest.mark.parametrize(
    "refusal",
    [
        (
            Bedrock,
            bedrock_error(400, "ValidationException", "This model doesn't support tool use."),
        ),
        (Gemini, gemini_error(400, "INVALID_ARGUMENT", "Function calling is not enabled.")),
        (Ollama, Fail(400, {"error": "qwen3 does not support tools"})),
    ],
)
def test_a_model_without_tools_turns_to_text(serve, refusal):
    mock = serve(*refusal, Say('{"action": "Final Answer", "action_input": "Six."}'))
    assert run_step(mock.model(), [price]).final_answer == "Six."


def test_gemini_retry_delay_is_kept(serve):
    wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.2s"}
    mock = serve(Gemini, gemini_error(429, "RESOURCE_EXHAUSTED", "Slow down.", wait), ANSWER)
    events = agent_with([], mock.model()).events("t")
    assert [event.delay >= 0.2 for event in events if event.kind == "retrying"] == [True]


def test_with_retry_is_not_counted_for_a_stream(serve):
    mock = serve(Chat, Fail(503, {"error": {"message": "Busy."}}), ANSWER)
    assert agent_with([], mock.model().with_retry()).run("t").final_answer == "Six."


def test_client_retries_that_never_happened_are_not_counted(serve):
    """A client retries a request, but not an error that arrives after status 200."""

    class Breaks(Chat):
        def render(self, say, body, path):
            error = {"error": {"type": "server_error", "message": "Busy."}}
            return sse([error]) if say.breaks else super().render(say, body, path)

    mock = serve(Breaks, Say(breaks="server_error"), ANSWER)
    agent = create_plan_and_execute_agent([price], llm=mock.model(max_retries=2))
    assert agent.run("Do the task.").final_answer == "Six."


def test_with_retry_does_not_multiply_retries(serve):
    mock = serve(Chat, Fail(503, {"error": {"message": "Busy."}}))
    run_step(mock.model().with_retry(stop_after_attempt=3, wait_exponential_jitter=False))
    assert len(mock.requests) == 3


def test_gemini_refused_key_is_raised(serve):
    why = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}
    mock = serve(Gemini, gemini_error(400, "INVALID_ARGUMENT", "A bad key.", why))
    agent = create_plan_and_execute_agent([price], llm=mock.model())
    with pytest.raises(Exception, match="A bad key"):
        agent.run("Do the task.")


def test_gemini_retries_setting_counts_attempts(serve):
    """Its `max_retries=1` means one attempt, which is how its documentation turns retries off."""
    mock = serve(Gemini, gemini_error(503, "UNAVAILABLE", "Busy."), Say("Six."))
    assert run_step(mock.model(max_retries=1)).final_answer == "Six."
