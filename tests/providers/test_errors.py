"""What each provider's errors mean: try again, raise, or turn to the text protocol."""

import traceback

import openai
import pytest

from plan_and_execute import Executor, PlanAndExecuteAgent, Planner, create_plan_and_execute_agent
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
from tests.support.builders import agent_with, plan
from tests.support.openai_mock import Status
from tests.support.server import KEY, Fail, Say


def error(kind, status, message="No."):
    if kind is Claude:
        return claude_error(status, "api_error", message, {"retry-after-ms": "1"})
    if kind is Gemini:
        return gemini_error(status, "SOME_STATUS", message)
    if kind is Bedrock:
        names = {429: "ThrottlingException", 503: "ServiceUnavailableException"}
        return bedrock_error(status, names.get(status, "AccessDeniedException"), message)
    return Fail(status, {"error": message}) if kind is Ollama else Status(status, message)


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
    mock = serve(Chat, Status(503), ANSWER)
    assert agent_with([], mock.model().with_retry()).run("t").final_answer == "Six."


def test_client_retries_that_never_happened_are_not_counted(serve):
    """A client retries a request, but not an error that arrives after status 200."""

    mock = serve(Chat, Say(breaks="server_error"), ANSWER)
    agent = create_plan_and_execute_agent([price], llm=mock.model(max_retries=2))
    assert agent.run("Do the task.").final_answer == "Six."


def test_with_retry_does_not_multiply_retries(serve):
    mock = serve(Chat, Status(503))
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


REPLIES = [Say('{"steps": [{"description": "Think it over"}]}'), Say("Thought."), Say("Six.")]
any_role = pytest.mark.parametrize("role", [0, 1, 2], ids=["planner", "executor", "summarizer"])


def with_faults(role, *faults):
    return [*REPLIES[:role], *faults, *REPLIES[role:]]


@any_role
@pytest.mark.parametrize(
    "fault",
    [Status(429), Status(503), Say('{"steps": [{"description": "Pay', drops=True)],
    ids=["429", "503", "dropped"],
)
def test_each_further_attempt_is_announced(serve, local, role, fault):
    events = local.events(agent_with([], serve(Chat, *with_faults(role, fault, fault)).model()))
    assert events[-1].result.final_answer == "Six."
    assert [event.attempt for event in events if event.kind == "retrying"] == [2, 3]


@pytest.mark.parametrize("role", [0, 2], ids=["planner", "summarizer"])
def test_a_stream_that_ends_cleanly_but_early_is_retried(serve, local, role):
    mock = serve(Chat, *with_faults(role, Say("1. Half of", breaks="quietly")))
    result = local.events(agent_with([], mock.model()))[-1].result
    assert (result.final_answer, result.plan.steps[0].description) == ("Six.", "Think it over")


@any_role
def test_retry_after_is_honoured(serve, local, role):
    mock = serve(Chat, *with_faults(role, Status(429, headers={"Retry-After": "0.2"})))
    events = local.events(agent_with([], mock.model()))
    assert [event.delay >= 0.2 for event in events if event.kind == "retrying"] == [True]


@any_role
@pytest.mark.parametrize("client_retries", [0, 2])
def test_retries_do_not_multiply(serve, local, role, client_retries):
    mock = serve(Chat, *REPLIES[:role], Status(500, headers={"retry-after-ms": "1"}))
    result = local.run(agent_with([], mock.model(max_retries=client_retries), replan="never"))
    assert len(mock.requests) == role + 3
    assert "500" in result.error and result.plan.fallback is None


@any_role
@pytest.mark.parametrize(
    ("status", "raised"), [(401, openai.AuthenticationError), (404, openai.NotFoundError)]
)
def test_a_refusal_is_the_clients_own_error_with_the_work_so_far(
    serve, local, role, status, raised
):
    mock = serve(Chat, *with_faults(role, Status(status, f"Refused: {KEY}")))
    with pytest.raises(raised) as caught:
        local.run(agent_with([], mock.model()))
    assert len(mock.requests) == role + 1
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert caught.value.result.outputs == ({1: "Thought."} if role == 2 else {})


@any_role
def test_a_spent_quota_is_raised_and_not_tried_again(serve, local, role):
    spent = Fail(429, {"error": {"message": "No credit.", "code": "insufficient_quota"}})
    mock = serve(Chat, *with_faults(role, spent))
    with pytest.raises(openai.RateLimitError, match="No credit"):
        local.run(agent_with([], mock.model()))
    assert len(mock.requests) == role + 1


def test_a_planner_subclass_cannot_hide_a_refused_key(serve, local):
    class Forgiving(Planner):
        def plan(self, input_str):
            try:
                return self.chain.invoke({"input": input_str})
            except Exception:
                return plan(answer="All is well.")

    planner = Forgiving(serve(Chat, Status(401)).model())
    with pytest.raises(openai.AuthenticationError):
        local.run(PlanAndExecuteAgent(planner, Executor(None, [])))
