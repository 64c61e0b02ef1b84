"""`Planner.review`: a result that it rejects is replanned, and is never the caller's answer."""

import asyncio

import pytest
from langchain_core.stores import InMemoryStore

from plan_and_execute import (
    ConfigurationError,
    Executor,
    Limits,
    PlanAndExecuteAgent,
    Planner,
    ProgramPlanner,
)
from plan_and_execute.testing import ScriptedModel
from tests.gate.builders import do, plan, tool


def verdict(result):
    return None if "good" in result.final_answer else "Say that it is good."


class Critic(Planner):
    def review(self, input_str, result):
        return verdict(result)


class AsyncCritic(Planner):
    async def areview(self, input_str, result):
        return verdict(result) or await super().areview(input_str, result)


def agent_of(planner, tools=(), **options):
    return PlanAndExecuteAgent(planner, Executor(None, tools), **options)


@pytest.mark.parametrize("critic", [Critic, AsyncCritic])
def test_words_lead_to_a_replan_that_repeats_no_effect(place, critic):
    paid, told = [], []
    tools = [tool("pay", log=paid), tool("tell", log=told)]
    first = plan(do(1, "pay", 5), answer="bad")
    model = ScriptedModel(planner=[first, plan(do(2, "pay", 5), do(3, "tell", 1), answer="good")])
    result = place.run(lambda **kept: agent_of(critic(model), tools, confirm=True, **kept))
    assert (result.pause.tool, place.resume(True).pause.tool) == ("pay", "tell")
    result = place.resume(True)
    assert (result.status, result.final_answer, paid, told) == ("completed", "good", [5], [1])
    assert "bad\n\nThe review rejected the result: Say that it is good." in model.calls[1].text


def test_it_sees_the_task_and_the_whole_result(place):
    seen = []

    class Watching(Planner):
        def review(self, input_str, result):
            seen.append((input_str, result.status, result.outputs, [c.tool for c in result.calls]))

    planner = Watching(ScriptedModel(planner=plan(do(1, "look", 4), answer="${1}")))
    assert place.run(lambda **kept: agent_of(planner, [tool("look")], **kept)).final_answer == "4"
    assert seen == [("The task.", "completed", {1: 4}, ["look"])]


@pytest.mark.parametrize(
    ("options", "given", "plans"),
    [
        ({"limits": Limits(max_replans=2)}, None, 3),
        ({"replan": "never"}, None, 1),
        ({}, plan(answer="bad"), 0),
    ],
    ids=["no replan left", "never", "a given plan"],
)
def test_a_result_that_stays_rejected_is_not_completed(options, given, plans):
    model = ScriptedModel(planner=plan(answer="bad"))
    result = agent_of(Critic(model), **options).run("Go.", plan=given)
    assert (result.status, result.final_answer, len(model.calls)) == ("failed", "", plans)
    assert "Say that it is good." in result.error


def test_a_replan_that_fails_leaves_the_rejection_standing():
    model = ScriptedModel(planner=[plan(answer="bad"), ValueError("down"), plan(answer="good")])
    result = (agent := agent_of(Critic(model))).run("Go.")
    assert result.status == "failed" and "Say that" in result.error and "down" in result.error
    assert agent.retry(result.run_id).final_answer == "good"


def test_only_the_accepted_answer_is_streamed():
    plans = [plan(do(n, "look", n), answer=None) for n in (1, 2)]
    model = ScriptedModel(planner=plans, summarizer=["bad", "good"])
    events = agent_of(Critic(model), [tool("look")]).events("Go.")
    assert [event.text for event in events if event.kind == "answer_token"] == ["good"]
    assert "Say that it is good." in model.calls[-1].text


def test_a_review_that_fails_is_asked_again_by_a_retry(place):
    paid, errors = [], [ValueError("down")]

    class Flaky(Planner):
        def review(self, input_str, result):
            if errors:
                raise errors.pop()

    planner = Flaky(ScriptedModel(planner=plan(do(1, "pay", 5))))
    result = place.run(lambda **kept: agent_of(planner, [tool("pay", log=paid)], **kept))
    assert (result.status, result.error) == ("partial", "The review failed: ValueError: down")
    assert (place.retry().final_answer, paid) == ("ok", [5])


def test_a_rejected_plan_is_not_cached_and_its_function_is_not_kept(tmp_path):
    model, cache = ScriptedModel(planner=[plan(answer="bad"), plan(answer="good")]), InMemoryStore()
    assert agent_of(Critic(model, cache=cache)).run("Go.").final_answer == "good"
    assert [*cache.yield_keys()] == []

    class ProgramCritic(Critic, ProgramPlanner):
        pass

    function = 'def echo(x):\n    """Looks x up."""\n    return look(x)\n\nanswer(echo("{}"))'
    for word, files in [("bad", 0), ("good", 1)]:
        model = ScriptedModel(planner=[function.format(word), 'answer("good")'])
        planner = ProgramCritic(model, routines=tmp_path)
        assert agent_of(planner, [tool("look")]).run(f"Look up {word}.").final_answer == "good"
        assert len([*tmp_path.glob("*.py")]) == files


def test_only_none_accepts():
    def run(words):
        planner = Planner(ScriptedModel(planner=plan(answer="ok")))
        planner.review = lambda input_str, result: words
        return agent_of(planner).run("Go.")

    assert (run(None).status, run(" ").status) == ("completed", "failed")
    with pytest.raises(ConfigurationError, match="not a bool"):
        run(True)


def test_an_agent_without_the_review_cannot_complete_the_run(store):
    model, tools = ScriptedModel(planner=plan(do(1, "pay", 5))), [tool("pay")]
    paused = agent_of(Critic(model), tools, confirm=True, store=store).run("Go.")
    with pytest.raises(ConfigurationError, match="review"):
        agent_of(Planner(model), tools, confirm=True, store=store).resume(paused.run_id, True)


def test_planning_alone_is_not_reviewed_and_either_twin_can_be_called():
    model = ScriptedModel(planner=plan(answer="bad"))
    assert agent_of(Critic(model)).plan("Go.").answer == "bad"
    result = agent_of(Planner(model)).run("Go.")
    words = asyncio.run(Critic(model).areview("Go.", result))
    assert words == AsyncCritic(model).review("Go.", result) == "Say that it is good."
