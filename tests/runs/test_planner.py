"""Asking for a plan: the prompt, the repair round, the default plan, streaming and the cache."""

import threading
from typing import TypedDict

import pytest
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.stores import InMemoryStore

from plan_and_execute import Executor, PlanAndExecuteAgent, PlanError, Planner
from plan_and_execute.testing import ScriptedModel
from tests.support.builders import Spy, agent_with, call, calls_to, in_turn, plan, think
from tests.support.openai_mock import openai_mock


class Row(TypedDict):
    city: str


def rows(limit: int, sort: bool = False) -> list[Row]:
    """Lists {rows}."""
    return []


def test_the_prompt_has_tools_inputs_and_examples_and_starts_unchanged():
    model = ScriptedModel({"answer": "ok"})
    example = ("An example {task}", plan(call("rows", limit=1)))
    planner = Planner(model, system_prompt="Be {brief}.", examples=[example])
    agent = PlanAndExecuteAgent(planner, Executor(model, [rows]))
    agent.run("First {task}", inputs={"city": "Lima"})
    agent.run("Second")
    first, second = (asked.text for asked in model.calls)
    assert "rows(limit: int, sort?: bool) -> list[{city: str}]: Lists {rows}." in first
    assert '{"steps":[{"tool":"rows","args":{"limit":1}}]}' in first
    assert "${inputs.city} is Lima" in first and first.endswith("First {task}")
    assert first.partition("${inputs")[0].strip() in second and "Be {brief}." in second
    assert planner.prompt.input_variables == ["input"]


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        ({"steps": [call("row", limit=1)]}, "no tool 'row'. Tools: rows"),
        ({"steps": [call("rows", limit=1, srot=True)]}, "no argument 'srot'"),
        ({"steps": [call("rows", sort=True)]}, "needs the argument 'limit'"),
        ({"steps": [call("rows", limit="some")]}, "must be of type integer"),
        ({"steps": [call("rows", limit="${2}")]}, "${2} does not refer to an earlier step"),
        ({"steps": [call("rows", limit="${item}")]}, "for_each"),
        ({"steps": [call("rows", limit=1)], "answer": "${1 * 2}"}, "is not a reference"),
        ("I would rather not.", "no plan"),
        ('{"steps": ["Pay 10"]} or {"steps": ["Pay 100"]}', "2 JSON values. Write only one."),
        ('{"steps": [{"tool": "rows", "if": "${1}"}]}', 'Step 1 has the unknown key "if".'),
        ('{"steps": [{"tool": "rows"}]', "stops before its last bracket"),
    ],
)
def test_a_bad_plan_goes_back_once_with_its_errors(local, bad, told):
    model = ScriptedModel(planner=[bad, plan(call("rows", limit=1), answer="ok")])
    result = local.run(agent_with([rows], model))
    assert (result.final_answer, result.plan.fallback) == ("ok", None)
    assert told in model.calls[1].messages[-1].text


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("No.", "no plan"),
        ('{"steps": [{"tool": "pay", "args": {"x": 12', "max_tokens"),
        (AIMessage("1. Pay 12", response_metadata={"finish_reason": "length"}), "max_tokens"),
    ],
)
def test_then_comes_the_default_plan(local, reply, why, caplog):
    pay = Spy("pay")
    model = ScriptedModel("Done.", planner=reply)
    result = local.run(agent_with([pay.tool], model), "Explain ${1} and ${item}")
    assert why in result.plan.fallback and why in caplog.text
    assert [asked.step for asked in calls_to(model, "executor")] == ["Explain ${1} and ${item}"]
    assert (len(calls_to(model, "planner")), pay.calls) == (2, [])


def test_a_sentence_with_a_tool_hint_is_an_agent_step():
    model = ScriptedModel({"steps": [{"description": "List three rows", "tool": "Rows"}]})
    [step] = agent_with([rows], model).plan("t").steps
    assert (step.tool, step.description) == (None, "List three rows")


def test_planning_alone_runs_nothing_and_raises_on_failure():
    look = Spy("look", read_only=True)
    agent = agent_with([look.tool], ScriptedModel([plan(call("look")), ValueError("down")]))
    assert agent.plan("t") == plan(call("look")) and look.calls == []
    with pytest.raises(PlanError, match="down"):
        agent.plan("t")


def test_llm_prompt_and_chain_may_be_replaced():
    planner = Planner(ScriptedModel("1. First"))
    planner.llm = FakeListLLM(responses=["1. Second"])
    assert planner.plan("t") == plan(think("Second"))
    planner.llm = ScriptedModel(lambda asked: f"1. {asked.text}")
    planner.prompt = ChatPromptTemplate.from_template("Mine: {input}")
    assert planner.plan("t") == plan(think("Mine: t"))
    planner.chain = RunnableLambda(lambda given: plan(think(given["input"])))
    assert planner.plan("t") == plan(think("t"))


STEP = '{"steps":[{"tool":"look","args":{"x":"early"}}'


class Halting(ScriptedModel):
    """Streams `head`, waits a while for `signal`, and then streams `tail`."""

    head: str
    tail: str
    signal: object
    patience: float = 20
    was_signalled: bool = False

    def _stream(self, *args, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk(content=self.head))
        self.was_signalled = self.signal.wait(self.patience)
        yield ChatGenerationChunk(message=AIMessageChunk(content=self.tail))

    async def _astream(self, *args, **kwargs):
        async for chunk in super(ScriptedModel, self)._astream(*args, **kwargs):
            yield chunk


def race(local, head, tail, *, read_only=True, patience=20, **options):
    signal = threading.Event()
    look = Spy("look", lambda x: signal.set() or x, read_only=read_only)
    model = Halting(head=head, tail=tail, signal=signal, patience=patience)
    events = local.events(agent_with([look.tool], model, **options))
    return model.was_signalled, look.calls, events[-1].result


def test_a_read_only_step_starts_while_the_plan_streams(local):
    started, calls, result = race(local, STEP, '],"answer":"${1}"}')
    assert (started, calls, result.final_answer) == (True, ["early"], "early")


@pytest.mark.parametrize(
    "options",
    [{"read_only": False}, {"approve": True, "on_pause": lambda _: True}, {"store": "runs.db"}],
    ids=["effects", "approve", "store"],
)
def test_other_steps_wait_for_the_whole_plan(local, options):
    started, calls, _ = race(local, STEP, '],"answer":"ok"}', patience=0.15, **options)
    assert (started, calls) == (False, ["early"])


FINAL = '{"steps":[{"tool":"look","args":{"x":"final"}}],"answer":"${1}"}'


def test_a_draft_in_a_think_block_never_starts(local):
    _, calls, _ = race(local, f"<think>{STEP}", f"]}}</think>{FINAL}", patience=0.15)
    assert calls == ["final"]


def test_an_early_result_is_dropped_if_the_plan_turns_out_different(local):
    started, calls, result = race(local, STEP, f"]}}\n</think>\n{FINAL}")
    assert (started, calls, result.outputs) == (True, ["early", "final"], {1: "final"})


@pytest.mark.parametrize("streams", [True, False])
def test_usage_is_counted_whether_or_not_the_server_streams(local, streams):
    with openai_mock(lambda body: {"answer": "Hi"}, streams=streams) as server:
        result = local.run(agent_with([], server.model()))
    assert (result.final_answer, result.usage.total_tokens) == ("Hi", 15)


def cached_agent(store, tool, **model):
    model = ScriptedModel("Done.", **{"planner": plan(call("look"), answer="${1}"), **model})
    planner = Planner(model, cache=store)
    return PlanAndExecuteAgent(planner, Executor(model, [tool]), replan="never"), model


def test_a_plan_that_worked_is_reused_for_the_same_question_only(local):
    store = InMemoryStore()
    agent, model = cached_agent(store, Spy("look").tool)
    assert local.run(agent).usage.model_calls == 1
    assert local.run(agent).usage.model_calls == 0
    local.run(agent, "Another task.")
    local.run(agent, history=[("human", "Earlier words.")])
    agent.executor.tools.append(Spy("more").tool)
    local.run(agent)
    assert len(model.calls) == 4


def test_a_plan_that_failed_or_fell_back_is_not_kept(local):
    store = InMemoryStore()
    agent, _ = cached_agent(store, Spy("look", in_turn("ok", OSError())).tool)
    assert local.run(agent).status == "completed" and len(store.store) == 1
    assert local.run(agent).status == "failed" and store.store == {}
    agent, _ = cached_agent(store, Spy("look").tool, planner="No.")
    assert local.run(agent).plan.fallback and store.store == {}


def test_the_summarizer_gets_the_shape_of_huge_tables_that_later_steps_used(local):
    fetch, total = Spy("fetch", ["row"] * 40_000), Spy("total", 2000, read_only=True)
    model = ScriptedModel("ok")
    steps = plan(call("fetch"), call("total", x="${1}"))
    local.run(agent_with([fetch.tool, total.tool], model), plan=steps)
    assert len(model.calls[0].text) < 800 and model.calls[0].text.endswith("2000")
