"""One test for each thing that we assume about LangChain's and LangGraph's private names."""

import ast
import asyncio
import re
from pathlib import Path
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ToolCallLimitMiddleware,
)
from langchain.tools import ToolRuntime
from langchain_core.language_models import FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, ToolException, tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt

import plan_and_execute
from plan_and_execute._runtime import langchain_internals as internals
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy


def graph_of(node, **options):
    return StateGraph(dict).add_node("node", node).add_edge(START, "node").compile(**options)


def ask_twice(state):
    return {"answers": [interrupt("first"), interrupt("second")]}


@pytest.mark.parametrize("asker", [RunnableLambda(ask_twice), graph_of(ask_twice)])
def test_interrupt_takes_our_answers_with_no_checkpointer(asker):
    config = {"configurable": internals.answering_interrupts(iter("ab").__next__)}
    assert asker.invoke({}, config) == {"answers": ["a", "b"]}


def test_without_an_answer_interrupt_raises_its_question_and_can_be_asked_again():
    answers = iter(["a", None, "a", "b"])
    config = {"configurable": internals.answering_interrupts(answers.__next__)}
    with pytest.raises(GraphInterrupt) as raised:
        RunnableLambda(ask_twice).invoke({}, config)
    assert raised.value.args[0][0].value == "second"
    assert RunnableLambda(ask_twice).invoke({}, config) == {"answers": ["a", "b"]}


def test_outside_graph_keeps_the_runtime_and_drops_the_checkpointer():
    saver, seen = InMemorySaver(), {}

    def node(state, config):
        seen.update(internals.outside_graph(config["configurable"]))
        return {}

    graph = graph_of(node, checkpointer=saver)
    graph.invoke({}, {"configurable": {"thread_id": "t"}}, context={"user": "ann"})
    context = RunnableLambda(lambda _: get_runtime().context).invoke({}, {"configurable": seen})
    assert (context, seen["thread_id"]) == ({"user": "ann"}, "t")
    assert not any(value is saver for value in seen.values())


def test_a_node_can_find_its_checkpoint_and_what_was_asked_there():
    places, firsts = [], []

    def ask(state, config):
        places.extend(internals.current_checkpoints(config))
        firsts.extend(internals.times_before_in_node(config, "ask") for _ in range(2))
        return {"answer": interrupt("Well?")}

    graph = StateGraph(dict).add_node(ask).add_edge(START, "ask").compile(InMemorySaver())
    graph.invoke({"answer": None}, thread := {"configurable": {"thread_id": "1"}})
    [(saver, place)] = places
    assert internals.last_interrupts(saver.get_tuple(place)) == ["Well?"]
    graph.invoke(Command(resume="Yes."), thread)
    assert firsts == [0, 1, 0, 1]


def test_the_parameters_that_a_graph_fills_are_known():
    @tool
    def look(x: int, given: ToolRuntime, call: Annotated[str, InjectedToolCallId]) -> None:
        """Look."""

    assert internals.filled_by_graph(look) - {None, "tool_call_id"} == {"given", "call"}


def test_a_graphs_own_config_is_told_from_its_callers():
    def node(state, config):
        given = config["configurable"]
        return {"own": internals.callers_own(given), "context": internals.graph_context(given)}

    graph = graph_of(node, checkpointer=InMemorySaver())
    state = graph.invoke({}, {"configurable": {"thread_id": "1", "user": "ann"}}, context="Ann")
    assert state == {"own": {"user": "ann"}, "context": "Ann"}


def test_a_graphs_nodes_are_told_by_their_tags():
    collector = RunCollectorCallbackHandler()
    graph_of(lambda state: {}).invoke({}, {"callbacks": [collector]})
    [graph] = collector.traced_runs
    assert internals.is_graph_node(graph.child_runs[0].tags)
    assert not internals.is_graph_node(graph.tags)


def test_each_call_of_a_reply_is_a_task_with_its_index():
    where = Spy("where", lambda x: internals.parallel_task_index())
    calls = [tool_call("where", x=n).tool_calls[0] for n in range(3)]
    model = ScriptedModel([AIMessage("", tool_calls=calls), "ok"])
    create_agent(model, [where.tool]).invoke({"messages": "Go"})
    assert (model.calls[1].tool_results, internals.parallel_task_index()) == (["0", "1", "2"], None)


class SyncTool(BaseTool):
    name: str = "sync"
    description: str = "A class."

    def _run(self, x: int) -> list:
        return [x]


class AsyncTool(SyncTool):
    def _run(self, x: int) -> list:
        raise NotImplementedError

    async def _arun(self, x: int) -> list:
        return [x]


@pytest.mark.parametrize(
    ("subject", "has"),
    [
        (SyncTool(), (True, False)),
        (AsyncTool(), (False, True)),
        (Spy("t").tool, (True, False)),
        (StructuredTool.from_function(coroutine=AsyncTool()._arun, description="d"), (False, True)),
    ],
)
def test_which_forms_a_tool_has(subject, has):
    assert (internals.has_own_sync(subject), internals.has_own_async(subject)) == has


def test_a_tools_function_and_its_injected_parameters():
    def work(x: int, runtime: ToolRuntime) -> int:
        """Work."""

    assert internals.function_of(tool(work)) is work
    assert internals.function_of(SyncTool()).__func__ is SyncTool._run
    assert internals.injected_parameters(tool(work)) == ["runtime"]


def test_a_copy_can_be_given_other_functions_and_leaves_the_tool_alone():
    original = SyncTool()
    assert internals.running(original, lambda x: "other", None).invoke({"x": 1}) == "other"
    assert original.invoke({"x": 1}) == [1]


def test_a_result_or_error_is_captured_before_it_becomes_a_message():
    asked, seen, error = tool_call("t", x=1).tool_calls[0], [], ToolException("no")
    failing = Spy("t", error).tool.model_copy(update={"handle_tool_error": True})
    internals.capturing_result(SyncTool(), seen).invoke(asked)
    asyncio.run(internals.capturing_result(AsyncTool(), seen).ainvoke(asked))
    assert internals.capturing_result(failing, seen).invoke(asked).status == "error"
    assert seen == [[1], [1], error]


def test_arguments_can_be_parsed_without_a_call():
    @tool
    def pay(amount: int, to: str = "all") -> None:
        """Pay."""
        raise AssertionError

    assert internals.parsed_arguments(pay, {"amount": "5"}) == {"amount": 5, "to": "all"}


def test_which_models_lack_an_async_form():
    sync_only = GenericFakeChatModel(messages=iter([]))
    assert internals.lacks_async(sync_only) and internals.lacks_async(sync_only, streaming=True)
    assert not internals.lacks_async(ScriptedModel())
    assert not internals.lacks_async(ScriptedModel(), streaming=True)


def test_a_models_settings_identify_it():
    assert internals.identifying_params(FakeListLLM(responses=["a"])) == {"responses": ["a"]}


@pytest.mark.parametrize(
    "limit",
    [
        ModelCallLimitMiddleware(run_limit=1),
        ToolCallLimitMiddleware(run_limit=1, exit_behavior="end"),
        ToolCallLimitMiddleware(tool_name="look", run_limit=1, exit_behavior="end"),
    ],
)
def test_the_words_with_which_a_limit_ends_an_agent(limit):
    model = ScriptedModel(lambda asked: tool_call("look"))
    state = create_agent(model, [Spy("look").tool], middleware=[limit]).invoke({"messages": "Go"})
    assert internals.is_limit_notice(state["messages"][-1].text)


def test_the_note_before_an_edited_calls_result_can_be_taken_off():
    review = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"x": 2}}}
    model = ScriptedModel([tool_call("pay", x=1), "ok"])
    config = {"configurable": internals.answering_interrupts(lambda: edit)}
    create_agent(model, [Spy("pay").tool], middleware=[review]).invoke({"messages": "Go"}, config)
    [noted] = model.calls[1].tool_results
    assert noted != internals.without_edit_notice(noted, [review]) == "pay:2"


def test_beta_warnings_can_be_silenced(recwarn):
    with internals.without_beta_warnings():
        RunnableLambda(str).as_tool(arg_types={"x": str})
    assert not recwarn.list


def test_no_other_file_uses_such_a_name_or_reads_a_stack_frame():
    private = {"_run", "_arun", "_injected_args_keys", "_identifying_params", "edit_notice"}
    private.add("_parse_input")
    frames = {"currentframe", "_getframe", "f_locals", "f_back", "tb_frame"}
    found = set()
    for path in Path(plan_and_execute.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in (
                "self",
                "super()",
            ):
                name = node.attr
            else:
                name = str(node.value) if isinstance(node, ast.Constant) else ""
            if isinstance(node, ast.ImportFrom) and re.match(r"lang[\w.]*\._", node.module):
                found.add(path.name)
            if name in private | frames or name.startswith(("__pregel", "graph:step")):
                found.add(path.name)
    assert found == {"langchain_internals.py"}
