"""Code written for ``langchain_experimental.plan_and_execute`` keeps working.

Each test is one way people use that package. All of them pass against the
original: set ``PE_MODULE=langchain_experimental.plan_and_execute`` to check.
"""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing
from typing import TypedDict

import pytest
from langchain_core.messages import SystemMessage
from langchain_core.prompts import ChatPromptTemplate, SystemMessagePromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool, Tool, ToolException, tool

from tests.compat.fakes import (
    CompletionModel,
    Move,
    Recorder,
    Script,
    Shop,
    Task,
    TextChatModel,
    ToolChatModel,
    one_step,
    openai_server,
    text_tool,
)
from tests.compat.subject import both_protocols, build, deep, pe


def values(plan):
    return [step.value.strip() for step in plan.steps]


class TestCalling:
    @pytest.mark.parametrize("model_class", [ToolChatModel, TextChatModel, CompletionModel])
    def test_run_returns_the_last_result_as_a_string(self, model_class, shop, script):
        answer = build(model_class(script=script), shop.tools).run(shop.roses.question)
        assert answer == shop.roses.answer
        assert type(answer) is str
        assert shop.calls == shop.expected_calls
        assert script.steps_worked_on == shop.roses.steps
        last_request = script.requests_for("Reply to the user")[0].text
        assert "A bunch costs 25." in last_request and "That makes 4." in last_request
        assert len(script.requests) == 6, "one plan, two tool steps of two calls, one plain step"

    @pytest.mark.parametrize(
        "call",
        [
            lambda agent, question: agent.invoke({"input": question}),
            lambda agent, question: agent.invoke(question),
            lambda agent, question: agent({"input": question}),
            lambda agent, question: agent(question),
        ],
        ids=["invoke-dict", "invoke-str", "call-dict", "call-str"],
    )
    def test_invoke_and_call_return_input_and_output(self, call, agent, shop):
        result = call(agent, shop.roses.question)
        assert result["input"] == shop.roses.question
        assert result["output"] == shop.roses.answer
        json.dumps(result)  # web handlers return the whole dict

    @both_protocols
    def test_ainvoke_and_arun(self, model_class, shop, script):
        agent = build(model_class(script=script), shop.tools)
        result = asyncio.run(agent.ainvoke({"input": shop.roses.question}))
        assert result["output"] == shop.roses.answer
        assert shop.calls == shop.expected_calls
        assert asyncio.run(agent.arun(shop.tulips.question)) == shop.tulips.answer

    def test_blocking_run_inside_a_running_event_loop(self, agent, shop):
        async def handler():
            return agent.run(shop.roses.question)

        assert asyncio.run(handler()) == shop.roses.answer

    def test_stream_yields_dicts_and_ends_with_the_output(self, agent, shop):
        chunks = list(agent.stream({"input": shop.roses.question}))
        assert all(isinstance(chunk, dict) for chunk in chunks)
        assert chunks[-1]["output"] == shop.roses.answer

    def test_one_agent_answers_several_questions(self, agent, shop):
        inputs = [{"input": shop.roses.question}, {"input": shop.tulips.question}]
        results = agent.batch(inputs, config={"max_concurrency": 1})
        assert [r["output"] for r in results] == [shop.roses.answer, shop.tulips.answer]

    def test_piped_between_other_runnables(self, agent, shop):
        chain = RunnableLambda(lambda q: {"input": q}) | agent | (lambda r: r["output"])
        assert chain.invoke(shop.roses.question) == shop.roses.answer

    def test_called_from_a_checkpointed_graph_node(self, agent, shop):
        graphs = pytest.importorskip("langgraph.graph")
        savers = pytest.importorskip("langgraph.checkpoint.memory")

        class State(TypedDict):
            input: str
            output: str

        builder = graphs.StateGraph(State)
        builder.add_node("solve", lambda s: {"output": agent.invoke(s["input"])["output"]})
        builder.add_edge(graphs.START, "solve")
        graph = builder.compile(checkpointer=savers.InMemorySaver())
        config = {"configurable": {"thread_id": "1"}}
        for task in (shop.roses, shop.tulips):
            assert graph.invoke({"input": task.question}, config)["output"] == task.answer


class TestOptions:
    def test_verbose_prints_progress_and_the_default_is_silent(self, model, shop, capsys):
        build(model, shop.tools).run(shop.roses.question)
        assert capsys.readouterr().out == ""
        planner = pe.load_chat_planner(llm=model)
        executor = pe.load_agent_executor(llm=model, tools=shop.tools, verbose=True)
        pe.PlanAndExecute(planner=planner, executor=executor, verbose=True).run(shop.roses.question)
        printed = capsys.readouterr().out
        for move in shop.roses.moves:
            assert move.text in printed and move.result in printed
        assert "listing: 25 per bunch" in printed

    def test_custom_system_prompt_is_sent_as_written(self, model, shop, script):
        prompt = 'Write a numbered plan. Records look like {"sku": 1}; {this} is not a variable.'
        executor = pe.load_agent_executor(model, shop.tools)
        agent = pe.PlanAndExecute(planner=pe.load_chat_planner(model, prompt), executor=executor)
        assert agent.run(shop.roses.question) == shop.roses.answer
        assert prompt in script.plan_requests[0].text

    def test_include_task_in_prompt(self, model, shop, script):
        executor = pe.load_agent_executor(model, shop.tools, include_task_in_prompt=True)
        agent = pe.PlanAndExecute(planner=pe.load_chat_planner(model), executor=executor)
        assert agent.run(shop.roses.question) == shop.roses.answer
        assert all(shop.roses.question in request.text for request in script.step_requests)

    @pytest.mark.parametrize(
        "extra",
        [
            {"max_iterations": 2},
            {"handle_parsing_errors": "Fix the format."},
            {"return_intermediate_steps": True},
            {"include_run_info": True},
            {"memory": None},
        ],
        ids=lambda extra: next(iter(extra)),
    )
    def test_keywords_that_never_had_an_effect_do_not_break_a_run(self, extra, model, shop):
        assert build(model, shop.tools, **extra).run(shop.roses.question) == shop.roses.answer

    def test_memory_records_each_exchange(self, model, shop):
        memories = pytest.importorskip("langchain_classic.memory")
        memory = memories.ConversationBufferMemory(memory_key="chat_history", return_messages=True)
        agent = build(model, shop.tools, memory=memory)
        assert agent.run(shop.roses.question) == shop.roses.answer
        assert agent(shop.tulips.question)["output"] == shop.tulips.answer
        assert [message.content for message in agent.memory.chat_memory.messages] == [
            shop.roses.question,
            shop.roses.answer,
            shop.tulips.question,
            shop.tulips.answer,
        ]

    def test_output_key(self, model, shop):
        agent = build(model, shop.tools, output_key="answer")
        assert (agent.input_keys, agent.output_keys) == (["input"], ["answer"])
        assert agent.invoke(shop.roses.question)["answer"] == shop.roses.answer

    def test_model_that_replies_in_content_blocks(self, shop, script):
        agent = build(ToolChatModel(script=script, content_blocks=True), shop.tools)
        assert agent.run(shop.roses.question) == shop.roses.answer
        assert len(agent.step_container.steps) == 3

    def test_one_malformed_action_is_repaired_without_being_asked(self, shop):
        task = Task("Ready?", [Move("Confirm it", "Confirmed.", garbled_until="unquoted words")])
        agent = build(TextChatModel(script=Script(task)), shop.tools)
        assert agent.run(task.question) == task.answer

    @pytest.mark.parametrize("rejects_tools", [False, True], ids=["hosted", "no-tool-support"])
    def test_chat_openai_over_http(self, rejects_tools, monkeypatch):
        """The client always has ``bind_tools``; the server behind it may refuse tools."""
        openai = pytest.importorskip("langchain_openai")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.1")
        shop = Shop(search="Search Private Docs")
        with openai_server(shop.script(rejects_tools=rejects_tools)) as url:
            model = openai.ChatOpenAI(model="local", base_url=url, api_key="unused", max_retries=0)
            assert build(model, shop.tools).run(shop.roses.question) == shop.roses.answer
        assert shop.calls == shop.expected_calls


class TestTools:
    @both_protocols
    @pytest.mark.parametrize(
        "names", [("Web Search", "Web_Search"), ("搜索", "计算")], ids=["spaces", "chinese"]
    )
    def test_names_that_providers_would_reject(self, names, model_class):
        shop = Shop(*names)
        agent = build(model_class(script=shop.script()), shop.tools)
        assert agent.run(shop.roses.question) == shop.roses.answer
        assert shop.calls == shop.expected_calls
        assert tuple(t.name for t in shop.tools) == names, "the caller's tools were modified"

    @both_protocols
    def test_decorated_tool_with_several_arguments_and_a_dict_result(self, model_class):
        @tool
        def order(item: str, quantity: int) -> dict:
            """Places an order."""
            return {"receipt": f"{item}-x{quantity + 1}"}

        task = one_step(order, {"item": "rose", "quantity": 2}, "rose-x3")
        assert build(model_class(script=Script(task)), [order]).run(task.question) == task.answer

    def test_async_only_tool_with_a_json_schema(self):
        async def forecast(city: str) -> str:
            return f"sunny in {city}"

        schema = {"type": "object", "properties": {"city": {"type": "string"}}}
        weather = StructuredTool(
            name="weather", description="Forecasts.", args_schema=schema, coroutine=forecast
        )
        task = one_step(weather, {"city": "Hangzhou"}, "sunny in Hangzhou")
        agent = build(ToolChatModel(script=Script(task)), [weather])
        assert asyncio.run(agent.ainvoke({"input": task.question}))["output"] == task.answer

    def test_load_tools_calculator(self):
        pytest.importorskip("numexpr")
        loader = pytest.importorskip("langchain_community.agent_toolkits.load_tools")
        formula = Script(Task("six times seven", [], plan="```text\n6 * 7\n```"))
        tools = loader.load_tools(["llm-math"], llm=CompletionModel(script=formula))
        task = one_step(tools[0], "six times seven", "Answer: 42")
        assert build(ToolChatModel(script=Script(task)), tools).run(task.question) == task.answer

    def test_tool_bound_to_the_calling_thread(self):
        with closing(sqlite3.connect(":memory:")) as connection:
            query = Tool("sql", lambda q: str(connection.execute(q).fetchall()), "Runs SQL.")
            task = one_step(query, "select 7000 + 319", "7319")
            agent = build(ToolChatModel(script=Script(task)), [query])
            assert agent.run(task.question) == task.answer

    @both_protocols
    def test_return_direct_ends_the_step_but_not_the_plan(self, model_class):
        lookup = text_tool("Lookup", "verbatim record", [], return_direct=True)
        task = Task(
            "What is on file?",
            [
                Move("Pull the file", "verbatim record", lookup, "x"),
                Move("Sum up", "All in order."),
            ],
        )
        script = Script(task)
        agent = build(model_class(script=script), [lookup])
        assert agent.run(task.question) == task.answer
        assert agent.step_container.steps[0][1].response == "verbatim record"
        assert len(script.requests_for("Pull the file")) == 1

    def test_tool_errors_reach_the_caller_unless_the_tool_handles_them(self):
        calls = []
        broken = text_tool("Pay", PermissionError("card declined"), calls)
        task = one_step(broken, "100", "card declined")
        with pytest.raises(PermissionError):
            build(ToolChatModel(script=Script(task)), [broken]).run(task.question)
        assert len(calls) == 1

        tolerant = text_tool("Pay", ToolException("card declined"), [], handle_tool_error=True)
        task = one_step(tolerant, "100", "card declined")
        assert (
            build(ToolChatModel(script=Script(task)), [tolerant]).run(task.question) == task.answer
        )

    def test_no_tools(self, model, shop):
        assert build(model, []).run(shop.tulips.question) == shop.tulips.answer


class TestCallbacks:
    def test_constructor_callbacks_get_the_plan_and_each_step_as_text(self, model, shop):
        recorder = Recorder()
        build(model, shop.tools, callbacks=[recorder]).run(shop.roses.question)
        texts = recorder.of("text")
        assert all(step in texts[0] for step in shop.roses.steps)
        assert all(move.result in "".join(texts[1:]) for move in shop.roses.moves)
        assert recorder.of("chain_end")[-1]["output"] == shop.roses.answer

    @both_protocols
    def test_per_call_callbacks_get_the_events_chat_uis_draw(self, model_class, shop, script):
        recorder = Recorder()
        agent = build(model_class(script=script, streaming=True), shop.tools)
        assert agent.run(shop.roses.question, callbacks=[recorder]) == shop.roses.answer
        assert recorder.of("tool_start") == ["Search", "Calculator"]
        assert recorder.of("tool_end") == ["listing: 25 per bunch", "quotient: 4"]
        assert [action.tool for action in recorder.of("agent_action")] == ["Search", "Calculator"]
        finishes = [finish.return_values["output"] for finish in recorder.of("agent_finish")]
        assert finishes == [move.result for move in shop.roses.moves]
        assert shop.roses.answer in "".join(recorder.of("token"))
        assert recorder.threads == {threading.get_ident()}, "Streamlit draws from one thread only"

    def test_run_name_metadata_and_callbacks_in_config_form_one_trace(self, agent, shop, script):
        recorder = Recorder()
        config = {"callbacks": [recorder], "metadata": {"user": "ada"}}
        agent.with_config({"run_name": "florist"}).invoke({"input": shop.roses.question}, config)
        assert recorder.roots == 1
        assert recorder.of("chain_start")[0]["name"] == "florist"
        users = [start["metadata"]["user"] for start in recorder.of("llm_start")]
        assert users == ["ada"] * len(script.requests)


class TestBuildingBlocks:
    def test_deep_imports(self):
        expected = {
            "agent_executor": "PlanAndExecute",
            "schema": "Step Plan StepResponse BaseStepContainer ListStepContainer PlanOutputParser",
            "planners.base": "BasePlanner LLMPlanner Plan",
            "planners.chat_planner": "load_chat_planner PlanningOutputParser SYSTEM_PROMPT",
            "executors.base": "BaseExecutor ChainExecutor StepResponse",
            "executors.agent_executor": "load_agent_executor HUMAN_MESSAGE_TEMPLATE TASK_PREFIX",
        }
        for path, names in expected.items():
            assert [name for name in names.split() if not hasattr(deep(path), name)] == []
        assert deep("agent_executor").PlanAndExecute is pe.PlanAndExecute
        assert "<END_OF_PLAN>" in deep("planners.chat_planner").SYSTEM_PROMPT

    def test_planner_alone_even_with_a_tool_bound_model(self, model, shop):
        planner = pe.load_chat_planner(model.bind_tools(shop.tools))
        plan = planner.plan(inputs={"input": shop.roses.question}, config={})
        assert isinstance(plan, deep("schema").Plan)
        assert values(plan) == shop.roses.steps
        plan = asyncio.run(planner.aplan({"input": shop.tulips.question}))
        assert values(plan) == shop.tulips.steps

    def test_hand_written_loop_over_executor_step(self, model, shop):
        schema = deep("schema")
        executor = pe.load_agent_executor(model, shop.tools)
        done = schema.ListStepContainer()
        for text in shop.roses.steps:
            step = schema.Step(value=text)
            inputs = {"previous_steps": done, "current_step": step, "objective": "Buy roses"}
            done.add_step(step, executor.step(inputs, callbacks=None))
        assert done.get_final_response() == shop.roses.answer
        assert schema.Step(value="Find the price") in [step for step, _ in done.get_steps()]

    def test_step_container_holds_the_steps_after_a_run(self, model, shop):
        mine = deep("schema").ListStepContainer()
        default, explicit = build(model, shop.tools), build(model, shop.tools, step_container=mine)
        default.run(shop.roses.question)
        explicit.run(shop.roses.question)
        for container in (default.step_container, mine):
            pairs = [(step.value.strip(), result.response) for step, result in container.steps]
            assert pairs == [(move.text, move.result) for move in shop.roses.moves]

    def test_llm_planner_with_own_chain_parser_and_variables(self, shop):
        chains = pytest.importorskip("langchain_classic.chains")
        schema = deep("schema")

        class SemicolonParser(schema.PlanOutputParser):
            def parse(self, text):
                return schema.Plan(steps=[schema.Step(value=v) for v in text.split(";")])

        shop.roses.plan = ";".join(shop.roses.steps) + "DONE;Ignore this"
        script = shop.script()
        model = ToolChatModel(script=script)
        prompt = ChatPromptTemplate.from_messages(
            [SystemMessage(content="Separate steps with semicolons."), ("human", "{city}: {input}")]
        )
        planner = deep("planners.base").LLMPlanner(
            llm_chain=chains.LLMChain(llm=model, prompt=prompt),
            output_parser=SemicolonParser(),
            stop=["DONE"],
        )
        agent = pe.PlanAndExecute(
            planner=planner, executor=pe.load_agent_executor(model, shop.tools)
        )
        result = agent.invoke({"input": shop.roses.question, "city": "Kunming"})
        assert result["output"] == shop.roses.answer
        assert [step.value for step, _ in agent.step_container.steps] == shop.roses.steps
        assert "Kunming" in script.plan_requests[0].text

    def test_chain_executor_around_own_agent_executor(self, model, shop, script):
        agents = pytest.importorskip("langchain_classic.agents")
        worker = agents.StructuredChatAgent.from_llm_and_tools(
            model,
            shop.tools,
            human_message_template="{city}\n{previous_steps}\n{current_step}\n{agent_scratchpad}",
            input_variables=["city", "previous_steps", "current_step", "agent_scratchpad"],
        )
        chain = agents.AgentExecutor.from_agent_and_tools(agent=worker, tools=shop.tools)
        executor = deep("executors.base").ChainExecutor(chain=chain)
        agent = pe.PlanAndExecute(planner=pe.load_chat_planner(model), executor=executor)
        assert agent.run(input=shop.roses.question, city="Kunming") == shop.roses.answer
        assert shop.calls == shop.expected_calls
        assert all("Kunming" in request.text for request in script.step_requests)

    def test_subclassed_planner_executor_and_agent(self, model, shop):
        schema, executors = deep("schema"), deep("executors.base")

        class FixedPlanner(deep("planners.base").BasePlanner):
            texts: list[str]

            def plan(self, inputs, callbacks=None, **kwargs):
                return schema.Plan(steps=[schema.Step(value=text) for text in self.texts])

            async def aplan(self, inputs, callbacks=None, **kwargs):
                return self.plan(inputs)

        class Bracketing(executors.BaseExecutor):
            inner: executors.ChainExecutor

            def step(self, inputs, callbacks=None, **kwargs):
                assert inputs["objective"] == shop.roses.question
                text = self.inner.chain.run(**inputs, callbacks=callbacks)
                return schema.StepResponse(response=f"[{text}]")

            async def astep(self, inputs, callbacks=None, **kwargs):
                return self.step(inputs, callbacks)

        class Florist(pe.PlanAndExecute):
            signature: str = ""

            @classmethod
            def from_llm(cls, llm, tools):
                executor = Bracketing(inner=pe.load_agent_executor(llm, tools))
                planner = FixedPlanner(texts=shop.roses.steps)
                return cls(planner=planner, executor=executor, signature="Ada")

        agent = Florist.from_llm(model, shop.tools)
        assert agent.run(shop.roses.question) == f"[{shop.roses.answer}]"
        assert agent.signature == "Ada"


class TestReachingInside:
    """The old factories took few options, so people edited what they returned."""

    def test_replacing_the_planner_prompt(self, agent, shop, script):
        planner = agent.planner
        assert planner.llm_chain.prompt.messages[0].content.strip()
        planner.llm_chain.prompt = ChatPromptTemplate.from_messages(
            [
                SystemMessagePromptTemplate.from_template("Plan like a florist."),
                planner.llm_chain.prompt.messages[1],
            ]
        )
        assert agent.run(shop.roses.question) == shop.roses.answer
        assert "Plan like a florist." in script.plan_requests[0].text

    def test_prepending_to_the_executor_prompt(self, agent, shop, script):
        system = agent.executor.chain.agent.llm_chain.prompt.messages[0].prompt
        system.template = "Prices are in yuan.\n" + system.template
        assert agent.run(shop.roses.question) == shop.roses.answer
        assert all("Prices are in yuan." in request.text for request in script.step_requests)

    def test_setting_handle_parsing_errors(self):
        hint = "That was not valid JSON, try again."
        task = Task("Ready?", [Move("Confirm it", "Confirmed.", garbled_until=hint)])
        agent = build(TextChatModel(script=Script(task)), [text_tool("Search", "", [])])
        agent.executor.chain.handle_parsing_errors = hint
        assert agent.run(task.question) == task.answer

    def test_setting_max_iterations_stops_a_looping_step_without_raising(self):
        calls = []
        search = text_tool("Search", "nothing found", calls)
        task = one_step(search, "again", until=None)
        agent = build(ToolChatModel(script=Script(task)), [search])
        agent.executor.chain.max_iterations = 3
        assert isinstance(agent.run(task.question), str)
        assert len(calls) == 3
