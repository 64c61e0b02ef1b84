"""What `compat` does that the old package had no counterpart for."""

import asyncio
import copy
import json
import subprocess
import sys
import warnings

import pytest
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_classic.memory import ConversationBufferMemory
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool

from plan_and_execute.compat import PlanAndExecute, load_agent_executor, load_chat_planner
from plan_and_execute.compat.executors.base import ChainExecutor
from plan_and_execute.compat.planners.chat_planner import PlanningOutputParser
from plan_and_execute.compat.schema import ListStepContainer
from tests.compat.fakes import (
    BadRequest,
    Script,
    Task,
    TextChatModel,
    ToolChatModel,
    one_step,
    text_tool,
)
from tests.compat.subject import both_protocols, build

STEP = {"previous_steps": "", "current_step": "Do it"}


class Replaying(FakeMessagesListChatModel):
    """Gives its replies in order, and keeps each request with its keywords."""

    seen: list

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.seen.append((messages, kwargs))
        return super()._generate(messages, stop, run_manager)


def replaying(*replies):
    return Replaying(responses=[AIMessage(r) if type(r) is str else r for r in replies], seen=[])


def calling(*queries, **fields):
    calls = [{"name": "Search", "args": {"__arg1": query}, "id": query} for query in queries]
    return AIMessage("", tool_calls=calls, **fields)


class TestKeywords:
    def test_the_first_releases_spelling_of_executor(self, agent, shop):
        old = PlanAndExecute(planner=agent.planner, executer=agent.executor)
        assert old.run(shop.roses.question) == shop.roses.answer

    def test_an_ignored_keyword_gets_one_warning_at_the_callers_line(self, model, shop):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            build(model, shop.tools, max_iterations=1).invoke(shop.roses.question)
        [warning] = caught
        assert "'max_iterations'. Pass it to load_agent_executor" in str(warning.message)
        assert warning.filename.endswith("subject.py")

    def test_an_unknown_executor_option_lists_the_known_ones(self, model):
        with pytest.raises(TypeError, match=r"no option max_iteration\..*max_iterations"):
            load_agent_executor(model, [], max_iteration=2)

    def test_executor_system_prompt_and_hidden_task(self, model, script, shop):
        executor = load_agent_executor(model, [], False, False, system_prompt="Use {braces}.")
        PlanAndExecute(planner=load_chat_planner(model), executor=executor).run(
            shop.tulips.question
        )
        for request in script.step_requests:
            assert "Use {braces}." in request.text and shop.tulips.question not in request.text

    @pytest.mark.parametrize("use_async", [False, True])
    def test_intermediate_steps_go_with_memory_and_json(self, use_async, model, script, shop):
        memory = ConversationBufferMemory()
        memory.save_context({"input": "I live in Kunming."}, {"output": "Noted."})
        agent = build(model, [], memory=memory, return_intermediate_steps=True)
        question = shop.tulips.question
        result = asyncio.run(agent.ainvoke(question)) if use_async else agent.invoke(question)
        assert json.loads(json.dumps(result))["intermediate_steps"][1] == ["Name a month", "April."]
        assert memory.buffer.endswith("AI: April.")
        assert all("Kunming" in request.text for request in script.requests)


class TestPlans:
    def test_a_greeting_costs_one_call_and_never_repeats_the_last_answer(self, shop):
        script = Script(shop.tulips, Task("Hi!", [], plan="Hello."))
        agent = build(ToolChatModel(script=script), shop.tools)
        agent.run(shop.tulips.question)
        script.requests.clear()
        assert agent.run("Hi!") == "Hello."
        assert (len(script.requests), agent.step_container.steps) == (1, [])

    @pytest.mark.parametrize(
        "reply", ["", "Plan:", '{"steps": []}', '{"steps": [{"id": 1, "descr', "<think>First I"]
    )
    def test_an_empty_or_broken_plan_makes_the_task_one_step(self, reply):
        agent = build(replaying(reply, "Tea is made."), [])
        assert agent.run("Make tea") == "Tea is made."
        assert [step.value for step, _ in agent.step_container.steps] == ["Make tea"]

    def test_a_step_keeps_its_details(self):
        plan = PlanningOutputParser().parse("Plan:\n1. Look up:\n   - roses\n   - ${1}\n2. Reply")
        assert len(plan.steps) == 2
        assert "roses" in plan.steps[0].value and "${1}" in plan.steps[0].value


class TestContainers:
    def test_a_container_shared_by_two_agents_carries_nothing_over(self, model, script, shop):
        shared = ListStepContainer()
        build(model, shop.tools, step_container=shared).run(shop.roses.question)
        script.requests.clear()
        build(model, shop.tools, step_container=shared).run(shop.tulips.question)
        assert not any("A bunch" in request.text for request in script.requests)
        assert shared == ListStepContainer(steps=shared.steps) == copy.deepcopy(shared)
        assert list(shared.model_dump()) == ["steps"]

    def test_threads_sharing_an_agent_each_get_their_own_steps(self, model, shop):
        agent = build(model, shop.tools, return_intermediate_steps=True)
        tasks = [shop.roses, shop.tulips] * 8
        results = agent.batch([task.question for task in tasks], {"max_concurrency": 8})
        for task, result in zip(tasks, results, strict=True):
            assert result["intermediate_steps"] == [(move.text, move.result) for move in task.moves]
            assert result["output"] == task.answer


class TestToolCalling:
    def test_chain_executor_around_a_tool_calling_agent(self, model, shop):
        prompt = ChatPromptTemplate(
            [("human", "{previous_steps}\n{current_step}"), ("placeholder", "{agent_scratchpad}")]
        )
        worker = create_tool_calling_agent(model, shop.tools, prompt)
        executor = ChainExecutor(chain=AgentExecutor(agent=worker, tools=shop.tools))
        agent = PlanAndExecute(planner=load_chat_planner(model), executor=executor)
        assert agent.run(shop.roses.question) == shop.roses.answer

    @pytest.mark.parametrize(("mode", "native"), [("auto", True), ("text", False)])
    def test_choosing_the_protocol(self, mode, native, model, script, shop):
        executor = load_agent_executor(model, shop.tools, tool_calling=mode)
        assert executor.step({**STEP, "current_step": "Find the price"}).response.endswith("25.")
        assert {bool(request.tools) for request in script.requests} == {native}

    def test_native_does_not_fall_back(self, shop):
        model = ToolChatModel(script=shop.script(rejects_tools=True))
        with pytest.raises(BadRequest):
            load_agent_executor(model, shop.tools, tool_calling="native").step(STEP)

    def test_several_calls_in_one_message_run_in_order_and_are_all_answered(self):
        calls, model = [], replaying(calling("a", "b"), "Done.")
        executor = load_agent_executor(model.bind(seed=7), [text_tool("Search", "hit", calls)])
        assert executor.step(STEP).response == "Done."
        assert calls == [("Search", "a"), ("Search", "b")]
        messages, keywords = model.seen[1]
        assert [message.type for message in messages] == ["system", "human", "ai", "tool", "tool"]
        assert keywords["seed"] == 7

    def test_trimming_never_leaves_a_tool_message_without_its_call(self):
        model = replaying(calling("a", "b"), "Done.")
        tools = [text_tool("Search", "hit", [])]
        load_agent_executor(model, tools, trim_intermediate_steps=1).step(STEP)
        assert "tool" not in [message.type for message in model.seen[1][0]]

    @pytest.mark.parametrize(
        "broken",
        [
            calling("12", response_metadata={"finish_reason": "length"}),
            AIMessage("", invalid_tool_calls=[{"name": "Search", "args": '{"q": 12', "id": "1"}]),
        ],
    )
    def test_a_cut_off_call_is_asked_for_again(self, broken):
        calls, model = [], replaying(broken, calling("1250"), "Done.")
        assert load_agent_executor(model, [text_tool("Search", "", calls)]).step(STEP)
        assert calls == [("Search", "1250")]

    def test_json_with_an_action_key_is_an_answer(self):
        answer = '{"action": "buy", "count": 4}'
        executor = load_agent_executor(replaying(answer), [text_tool("Search", "", [])])
        assert executor.step(STEP).response == answer

    @both_protocols
    def test_bad_arguments_do_not_end_a_return_direct_step(self, model_class):
        @tool(return_direct=True)
        def order(quantity: int) -> str:
            """Places an order."""

        task = one_step(order, {"quantity": "a few"}, "valid integer")
        agent = build(model_class(script=Script(task)), [order])
        assert asyncio.run(agent.arun(task.question)) == task.answer

    def test_a_list_for_a_tools_only_argument(self):
        @tool
        def total(numbers: list[int]) -> int:
            """Adds up."""
            return sum(numbers)

        task = one_step(total, [7000, 319], "7319")
        assert build(TextChatModel(script=Script(task)), [total]).run(task.question) == task.answer

    def test_early_stopping_can_ask_for_a_last_answer(self):
        model, tools = replaying(calling("a"), "Best guess."), [text_tool("Search", "", [])]
        options = {"max_iterations": 1, "early_stopping_method": "generate"}
        assert load_agent_executor(model, tools, **options).step(STEP).response == "Best guess."


def test_classic_is_loaded_only_on_request_and_experimental_never():
    code = (
        "import sys, plan_and_execute\n"
        "assert 'langchain_classic' not in sys.modules\n"
        "import plan_and_execute.compat\n"
        "assert 'langchain_experimental' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_answer_in_text_may_quote_an_action_key():
    answer = 'The policy is {"action": "deny", "resource": "s3"}.'
    model = FakeMessagesListChatModel(responses=[AIMessage(answer)])
    executor = load_agent_executor(model, [text_tool("Search", "", [])], tool_calling="text")
    assert executor.step(STEP).response == answer


def test_several_lists_are_not_shown_as_the_answer():
    reply = "Flights:\n1) Find A\n2) Find B\n\nHotels:\n1) Find C\n2) Find D"
    assert PlanningOutputParser().parse(reply) == PlanningOutputParser().parse("")
