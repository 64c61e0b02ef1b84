"""Rarer ways of using the old package. Like `test_dropin.py`, these pass against the original."""

import asyncio
import inspect
import threading

import pytest
from langchain_classic.agents.structured_chat.output_parser import StructuredChatOutputParser
from langchain_core.tools import BaseTool, Tool, tool
from pydantic import BaseModel, ValidationError

from tests.compat.fakes import (
    TOKENS_PER_CALL,
    CompletionModel,
    Move,
    Script,
    Task,
    TextChatModel,
    ToolChatModel,
    one_step,
    text_tool,
)
from tests.compat.subject import both_protocols, build, deep, pe


class TestAssembly:
    def test_one_model_plans_and_another_executes(self, shop):
        planning, working = shop.script(), shop.script()
        agent = pe.PlanAndExecute(
            planner=pe.load_chat_planner(CompletionModel(script=planning)),
            executor=pe.load_agent_executor(ToolChatModel(script=working), shop.tools),
        )
        assert agent.run(shop.roses.question) == shop.roses.answer
        assert (len(planning.requests), len(working.plan_requests)) == (1, 0)

    def test_agent_as_another_agents_tool(self, agent, shop):
        florist = Tool("Florist", agent.run, "Knows about flowers.")
        task = one_step(florist, shop.tulips.question, shop.tulips.answer)
        outer = build(ToolChatModel(script=Script(task)), [florist])
        assert outer.run(task.question) == task.answer
        assert len(outer.step_container.steps) == 1

    def test_subclass_with_its_own_loop(self, model, shop):
        class FirstStepOnly(pe.PlanAndExecute):
            def _call(self, inputs, run_manager=None):
                step = self.planner.plan(inputs).steps[0]
                given = {"previous_steps": self.step_container, "current_step": step}
                self.step_container.add_step(step, self.executor.step(given))
                return {self.output_key: self.step_container.get_final_response()}

        stock = build(model, shop.tools)
        agent = FirstStepOnly(planner=stock.planner, executor=stock.executor)
        assert agent.run(shop.roses.question) == "A bunch costs 25."

    def test_own_step_container_gives_the_answer(self, model, shop):
        class Joined(deep("schema").BaseStepContainer):
            results: list[str]
            lock: object

            def add_step(self, step, step_response):
                self.results.append(step_response.response)

            def get_final_response(self):
                return " ".join(self.results)

        mine = Joined(results=["Noted."], lock=threading.Lock())
        agent = build(model, shop.tools, step_container=mine)
        assert agent.run(shop.tulips.question) == "Noted. They bloom in spring. April."
        assert len(mine.results) == 3

    def test_finished_steps_can_be_read_after_an_error(self):
        broken = text_tool("Pay", PermissionError("declined"), [])
        task = Task("Buy", [Move("Choose one", "Chosen."), Move("Settle up", "Paid.", broken, "1")])
        agent = build(ToolChatModel(script=Script(task)), [broken])
        with pytest.raises(PermissionError):
            agent.run(task.question)
        assert [result.response for _, result in agent.step_container.steps] == ["Chosen."]

    def test_factories_take_their_old_arguments_in_order(self):
        assert list(inspect.signature(pe.load_chat_planner).parameters) == ["llm", "system_prompt"]
        first_four = list(inspect.signature(pe.load_agent_executor).parameters)[:4]
        assert first_four == ["llm", "tools", "verbose", "include_task_in_prompt"]


class TestEditing:
    def test_patching_the_human_message_template(self, model, shop, script, monkeypatch):
        module = deep("executors.agent_executor")
        patched = "Answer in yuan.\n" + module.HUMAN_MESSAGE_TEMPLATE
        monkeypatch.setattr(module, "HUMAN_MESSAGE_TEMPLATE", patched)
        assert build(model, shop.tools).run(shop.roses.question) == shop.roses.answer
        assert all("Answer in yuan." in request.text for request in script.step_requests)

    def test_replacing_the_executors_output_parser(self, shop, script):
        class Exclaiming(StructuredChatOutputParser):
            def parse(self, text):
                return super().parse(text.replace("April.", "April.!"))

        agent = build(TextChatModel(script=script), shop.tools)
        agent.executor.chain.agent.output_parser = Exclaiming()
        assert agent.run(shop.tulips.question) == "April.!"

    def test_replacing_the_models(self, agent, shop, script):
        other = shop.script()
        agent.planner.llm_chain.llm = TextChatModel(script=other)
        agent.executor.chain.agent.llm_chain.llm = TextChatModel(script=other)
        assert agent.run(shop.roses.question) == shop.roses.answer
        assert script.requests == []

    def test_a_looping_step_stops_after_fifteen_calls(self):
        calls = []
        search = text_tool("Search", "nothing found", calls)
        task = one_step(search, "again", until=None)
        answer = build(ToolChatModel(script=Script(task)), [search]).run(task.question)
        assert answer == "Agent stopped due to iteration limit or time limit."
        assert len(calls) == 15


class TestTools:
    @both_protocols
    def test_base_tool_subclass(self, model_class):
        class Shout(BaseTool):
            name: str = "Shout it"
            description: str = "Raises its voice."

            def _run(self, text: str, run_manager=None):
                return text.upper()

        task = one_step(Shout(), "roses", "ROSES")
        assert build(model_class(script=Script(task)), [Shout()]).run(task.question) == task.answer

    @both_protocols
    def test_tool_without_arguments(self, model_class):
        @tool
        def today() -> str:
            """Gives the date."""
            return "1 May"

        task = one_step(today, "", "1 May")
        assert build(model_class(script=Script(task)), [today]).run(task.question) == task.answer

    @both_protocols
    def test_sql_toolkit(self, model_class):
        toolkits = pytest.importorskip("langchain_community.agent_toolkits")
        utilities = pytest.importorskip("langchain_community.utilities")
        database = utilities.SQLDatabase.from_uri("sqlite://")
        database.run("create table stock as select 7000 + 319 as roses")
        tools = toolkits.SQLDatabaseToolkit(db=database, llm=model_class(script=None)).get_tools()
        task = one_step(tools[0], "select roses from stock", "7319")
        assert build(model_class(script=Script(task)), tools).run(task.question) == task.answer

    def test_mcp_tools(self):
        fastmcp = pytest.importorskip("fastmcp")
        mcp = pytest.importorskip("langchain.mcp")
        server = fastmcp.FastMCP("shop")

        @server.tool
        def stock(flower: str) -> str:
            """Counts flowers."""
            return f"7319 {flower}"

        async def scenario():
            tools = await mcp.MCPAdapter(server).list_tools()
            task = one_step(tools[0], {"flower": "roses"}, "7319 roses")
            return await build(ToolChatModel(script=Script(task)), tools).arun(task.question)

        assert asyncio.run(scenario()) == "Source consulted."

    def test_validation_error_inside_a_tool_reaches_the_caller(self):
        class Receipt(BaseModel):
            total: int

        @tool
        def pay(amount: int) -> str:
            """Pays."""
            return str(Receipt(total="lost"))

        task = one_step(pay, {"amount": 1}, "valid integer")
        with pytest.raises(ValidationError):
            build(ToolChatModel(script=Script(task)), [pay]).run(task.question)


class TestCallbacks:
    def test_get_openai_callback_counts_every_call(self, agent, shop):
        callbacks = pytest.importorskip("langchain_community.callbacks")
        with callbacks.get_openai_callback() as usage:
            agent.run(shop.roses.question)
        assert usage.total_tokens == 6 * TOKENS_PER_CALL

    def test_astream_events_names_the_parts_as_before(self, agent, shop):
        async def names():
            events = agent.astream_events({"input": shop.roses.question}, version="v2")
            return {event["name"] async for event in events}

        assert {"PlanAndExecute", "AgentExecutor", "LLMChain", "Search"} <= asyncio.run(names())
