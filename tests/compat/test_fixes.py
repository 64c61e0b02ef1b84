"""Bugs in ``langchain_experimental.plan_and_execute`` that must not come along.

Every test here fails against the original: set
``PE_MODULE=langchain_experimental.plan_and_execute`` to check.
"""

import asyncio
import json

import pytest
from langchain_core.tools import Tool, tool

from tests.compat.fakes import (
    Move,
    Script,
    Task,
    TextChatModel,
    ToolChatModel,
    action_blob,
    one_step,
    text_tool,
)
from tests.compat.subject import both_protocols, build, pe


def planned(reply, **options):
    """The steps the default planner makes of a model's reply."""
    script = Script(Task("Make tea", [], plan=reply), **options)
    plan = pe.load_chat_planner(TextChatModel(script=script)).plan({"input": "Make tea"})
    return [step.value.strip() for step in plan.steps]


class TestReadingThePlan:
    @pytest.mark.parametrize("header", ["", "Plan: "], ids=["no-header", "same-line"])
    def test_step_on_the_first_line_is_kept(self, header):
        assert planned(f"{header}1. Boil water\n2. Pour it") == ["Boil water", "Pour it"]

    @pytest.mark.parametrize(
        "reply",
        [
            "Plan:\n1) Boil water\n2) Pour it",
            "Plan:\nStep 1: Boil water\nStep 2: Pour it",
            "**Plan:**\n\n**1.** Boil water\n**2.** Pour it",
            "计划：\n1、Boil water\n2、Pour it",
            "Plan:\n1.Boil water\n2.Pour it",
            "Plan:\n- Boil water\n- Pour it",
        ],
        ids=["parenthesis", "step-word", "bold", "chinese", "no-space", "bullets"],
    )
    def test_other_list_styles(self, reply):
        assert planned(reply) == ["Boil water", "Pour it"]

    def test_numbered_thoughts_are_not_executed(self):
        reply = "<think>\n1. Order coffee\n2. No, tea\n</think>\nPlan:\n1. Boil water\n2. Pour it"
        assert planned(reply) == ["Boil water", "Pour it"]

    def test_end_marker_is_honoured_when_the_model_ignores_stop(self):
        reply = "Plan:\n1. Boil water\n<END_OF_PLAN>\nNotes:\n1. Tea is nice"
        assert planned(reply, ignores_stop=True) == ["Boil water"]

    @pytest.mark.parametrize("use_async", [False, True], ids=["sync", "async"])
    def test_reply_without_a_plan_still_gives_an_answer(self, use_async, shop):
        """A greeting made the old agent raise."""
        script = Script(Task("Good morning!", [], plan="Hello, how can I help?"))
        agent = build(ToolChatModel(script=script), shop.tools)
        answer = (
            asyncio.run(agent.arun("Good morning!")) if use_async else agent.run("Good morning!")
        )
        assert "Hello, how can I help?" in answer


class TestRunsAreIndependent:
    def test_earlier_steps_are_not_sent_with_the_next_question(self, shop):
        script = shop.script()
        agent = build(ToolChatModel(script=script), shop.tools)
        agent.run(shop.roses.question)
        script.requests.clear()
        assert agent.run(shop.tulips.question) == shop.tulips.answer
        assert not any("A bunch costs 25." in request.text for request in script.requests)

    def test_step_container_describes_the_latest_run(self, shop):
        agent = build(ToolChatModel(script=shop.script()), shop.tools)
        agent.run(shop.roses.question)
        agent.run(shop.tulips.question)
        assert [step.value.strip() for step, _ in agent.step_container.steps] == shop.tulips.steps

    def test_overlapping_runs_do_not_see_each_other(self, shop):
        async def scenario():
            waiting, released = asyncio.Event(), asyncio.Event()

            async def hold(query):
                waiting.set()
                await released.wait()
                return "gate opened"

            gate = Tool(name="Gate", func=None, coroutine=hold, description="Waits.")
            slow = Task(
                "What is my balance?",
                [
                    Move("Open the account", "Account 5521 is open."),
                    Move("Wait for the bank", "The bank replied.", gate, "now", "gate opened"),
                    Move("State the sum", "You have 12 yuan."),
                ],
            )
            script = Script(shop.tulips, slow)
            agent = build(ToolChatModel(script=script), [gate])
            first = asyncio.create_task(agent.ainvoke(slow.question))
            await asyncio.wait_for(waiting.wait(), 10)
            second = await agent.ainvoke(shop.tulips.question)
            released.set()
            assert (await first)["output"] == slow.answer
            assert second["output"] == shop.tulips.answer
            return script

        script = asyncio.run(scenario())
        assert "Account 5521" not in script.requests_for("Name a month")[0].text
        assert "They bloom" not in script.requests_for("State the sum")[0].text


class TestWhatTheModelIsTold:
    def test_every_step_sees_the_objective_by_default(self, shop):
        """The last step is told to answer a question it was never shown."""
        script = shop.script()
        build(ToolChatModel(script=script), shop.tools).run(shop.roses.question)
        assert script.step_requests
        assert all(shop.roses.question in request.text for request in script.step_requests)

    def test_planner_knows_which_tools_exist(self, shop):
        """Plans were written without knowing what the executor can do."""
        script = shop.script()
        build(ToolChatModel(script=script), shop.tools).run(shop.roses.question)
        assert all(t.description in script.plan_requests[0].text for t in shop.tools)

    def test_earlier_results_are_passed_as_text_not_as_python_reprs(self):
        table = "| item | price |\n| rose | 25 |"
        task = Task("Prices?", [Move("Draw a table", table), Move("Describe it", "One row.")])
        script = Script(task)
        build(ToolChatModel(script=script), []).run(task.question)
        text = script.requests_for("Describe it")[0].text
        assert table in text
        assert "StepResponse(" not in text

    def test_memory_reaches_the_planner(self, shop):
        memories = pytest.importorskip("langchain_classic.memory")
        memory = memories.ConversationBufferMemory(memory_key="chat_history", return_messages=True)
        memory.save_context({"input": "I live in Kunming."}, {"output": "Noted."})
        script = shop.script()
        build(ToolChatModel(script=script), shop.tools, memory=memory).run(shop.tulips.question)
        assert "I live in Kunming." in script.plan_requests[0].text

    @both_protocols
    @pytest.mark.parametrize(
        "description",
        ['Takes JSON such as {"id": 1}.', "Fetches /users/{id}."],
        ids=["json", "url"],
    )
    def test_braces_in_a_tool_description(self, description, model_class):
        """Braces in the question and in tool output have to survive as well."""
        api = text_tool("Api", '{"name": "{ada}"}', [], description)
        task = one_step(api, '{"id": 1}', '{"name": "{ada}"}')
        task.question = 'Who is {"id": 1} in {table}?'
        assert build(model_class(script=Script(task)), [api]).run(task.question) == task.answer


class TestToolCalls:
    @both_protocols
    def test_several_arguments_for_a_single_string_tool(self, model_class):
        """The run died with a ToolException; no argument may be lost."""
        calls = []
        mail = text_tool("Mail", "message queued", calls)
        task = one_step(mail, {"to": "ada", "body": "4 bunches"}, "message queued")
        assert build(model_class(script=Script(task)), [mail]).run(task.question) == task.answer
        [(_, received)] = calls
        assert isinstance(received, str) and "ada" in received and "4 bunches" in received

    @both_protocols
    def test_invalid_arguments_are_reported_to_the_model(self, model_class):
        """A validation error ended the run instead of prompting a retry."""

        @tool
        def order(quantity: int) -> str:
            """Places an order."""
            raise AssertionError("must not run with invalid arguments")

        task = one_step(order, {"quantity": "a few"}, "valid integer")
        assert build(model_class(script=Script(task)), [order]).run(task.question) == task.answer

    def test_action_without_a_code_fence_is_executed(self):
        calls = []
        search = text_tool("Search", "three hits", calls)
        bare = json.dumps({"action": "Search", "action_input": "roses"})
        task = one_step(search, "roses", "three hits", raw_call=f"Action:\n{bare}")
        assert build(TextChatModel(script=Script(task)), [search]).run(task.question) == task.answer
        assert calls == [("Search", "roses")]

    def test_code_block_inside_a_tool_input(self):
        """Backticks inside the JSON cut it short."""
        calls = []
        code = "```python\nprint(1)\n```"
        review = text_tool("Review", "looks fine", calls)
        task = one_step(review, code, "looks fine", raw_call=action_blob("Review", code))
        assert build(TextChatModel(script=Script(task)), [review]).run(task.question) == task.answer
        assert calls == [("Review", code)]


class TestStepResults:
    @pytest.mark.parametrize("result", [{"total": 7319}, 7319], ids=["object", "number"])
    def test_final_answer_that_is_not_a_string(self, result, shop):
        task = Task("What is the total?", [Move("Add it up", result)])
        answer = build(TextChatModel(script=Script(task)), shop.tools).run(task.question)
        assert isinstance(answer, str) and "7319" in answer

    @both_protocols
    def test_answer_containing_the_word_observation_is_not_cut(self, model_class, shop):
        task = Task("Write a lab note", [Move("Draft it", "Day one. Observation: it wilted.")])
        agent = build(model_class(script=Script(task)), shop.tools)
        assert agent.run(task.question) == task.answer


class TestOptions:
    @both_protocols
    def test_model_that_rejects_the_stop_parameter(self, model_class, shop):
        agent = build(model_class(script=shop.script(rejects_stop=True)), shop.tools)
        assert agent.run(shop.roses.question) == shop.roses.answer

    def test_input_key_works_with_the_default_planner(self, shop):
        agent = build(ToolChatModel(script=shop.script()), shop.tools, input_key="question")
        assert agent.invoke({"question": shop.roses.question})["output"] == shop.roses.answer

    def test_return_intermediate_steps_returns_them(self, shop):
        agent = build(
            ToolChatModel(script=shop.script()), shop.tools, return_intermediate_steps=True
        )
        steps = agent.invoke(shop.roses.question)["intermediate_steps"]
        assert len(steps) == 3 and "A bunch costs 25." in str(steps[0])

    def test_executor_factory_accepts_the_usual_agent_options(self):
        calls = []
        search = text_tool("Search", "nothing found", calls)
        task = one_step(search, "again", until=None)
        model = ToolChatModel(script=Script(task))
        executor = pe.load_agent_executor(
            model, [search], handle_parsing_errors=True, max_iterations=2
        )
        pe.PlanAndExecute(planner=pe.load_chat_planner(model), executor=executor).run(task.question)
        assert len(calls) == 2
