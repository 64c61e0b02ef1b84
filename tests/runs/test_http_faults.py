"""A provider's faults, through the real `ChatOpenAI`."""

import traceback

import openai
import pytest

from plan_and_execute import Executor, PlanAndExecuteAgent, Planner
from tests.support.builders import agent_with, plan
from tests.support.openai_mock import Dropped, Status, openai_mock

PLAN = '{"steps": [{"description": "Think it over"}]}'
REPLIES = [PLAN, "Thought.", "The whole answer."]
any_role = pytest.mark.parametrize("role", [0, 1, 2], ids=["planner", "executor", "summarizer"])


def with_faults(role, *faults):
    return [*REPLIES[:role], *faults, *REPLIES[role:]]


@any_role
@pytest.mark.parametrize(
    "fault",
    [Status(429), Status(503), Dropped('{"steps": [{"descr')],
    ids=["429", "503", "dropped"],
)
def test_a_transient_fault_is_retried(local, role, fault):
    with openai_mock(with_faults(role, fault, fault)) as server:
        events = local.events(agent_with([], server.model()))
    assert events[-1].result.final_answer == "The whole answer."
    assert [event.attempt for event in events if event.kind == "retrying"] == [2, 3]


@pytest.mark.parametrize("role", [0, 2], ids=["planner", "summarizer"])
def test_a_stream_that_ends_cleanly_but_early_is_retried(local, role):
    with openai_mock(with_faults(role, Dropped("1. Half of", cleanly=True))) as server:
        result = local.events(agent_with([], server.model()))[-1].result
    assert (result.final_answer, result.plan.steps[0].description) == (REPLIES[2], "Think it over")


@any_role
def test_retry_after_is_honoured(local, role):
    with openai_mock(with_faults(role, Status(429, headers={"Retry-After": "0.2"}))) as server:
        events = local.events(agent_with([], server.model()))
    assert [event.delay >= 0.2 for event in events if event.kind == "retrying"] == [True]


@any_role
@pytest.mark.parametrize("client_retries", [0, 2])
def test_retries_do_not_multiply(local, role, client_retries):
    busy = Status(500, headers={"retry-after-ms": "1"})
    with openai_mock(with_faults(role, *[busy] * 20)) as server:
        result = local.run(agent_with([], server.model(max_retries=client_retries), replan="never"))
    assert len(server.requests) == role + 3
    assert "500" in result.error and result.plan.fallback is None


@any_role
@pytest.mark.parametrize(
    ("code", "raised"), [(401, openai.AuthenticationError), (404, openai.NotFoundError)]
)
def test_a_refused_key_or_unknown_model_raises_at_once(local, role, code, raised):
    with (
        openai_mock(with_faults(role, Status(code, "Refused: key-of-the-mock"))) as server,
        pytest.raises(raised) as caught,
    ):
        local.run(agent_with([], server.model()))
    assert len(server.requests) == role + 1
    assert "key-of-the-mock" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.result.outputs == ({1: "Thought."} if role == 2 else {})


def test_a_planner_subclass_cannot_hide_a_refused_key(local):
    class Forgiving(Planner):
        def plan(self, input_str):
            try:
                return self.chain.invoke({"input": input_str})
            except Exception:
                return plan(answer="All is well.")

    with openai_mock([Status(401)]) as server, pytest.raises(openai.AuthenticationError):
        local.run(PlanAndExecuteAgent(Forgiving(server.model()), Executor(None, [])))
