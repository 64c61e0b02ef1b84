"""The step from 0.x, or from `create_agent`, to the new agent."""

import asyncio
import inspect
import warnings
from importlib import metadata

import pytest
from langchain.agents import create_agent
from langchain_classic.agents import AgentExecutor, initialize_agent
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.runnables import RunnablePassthrough
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.tools import BaseToolkit

from plan_and_execute import (
    ConfigurationError,
    Executor,
    PlanAndExecuteAgent,
    Planner,
    Summarizer,
    create_plan_and_execute_agent,
)
from plan_and_execute._plan.errors import install_command
from plan_and_execute._plan.spellings import _ADVICE
from plan_and_execute.compat import PlanAndExecute
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import agent_with, call, plan
from tests.test_docs import ROOT, blocks

FLOWERS = ["roses", "tulips", "lilies"]
ANSWER = "They all cost 25 RMB."


def test_the_manuals_before_and_after_make_the_calls_that_it_says(capsys):
    page = ROOT / "docs/migration.md"
    (_, before), (_, after), *_ = blocks(page)
    steps = "Plan:\n1. Price roses\n2. Price tulips\n3. Price lilies\n4. Say which costs most"
    look_ups = [r for name in FLOWERS for r in (tool_call("Price_List", __arg1=name), "25 RMB")]
    old = ScriptedModel([steps, *look_ups, ANSWER])
    new = ScriptedModel([plan(*(call("Price List", input=name) for name in FLOWERS)), ANSWER])
    exec(before, names := {"llm": old})
    names["llm"] = new
    exec(after, names)
    assert capsys.readouterr().out == f"{ANSWER}\n" * 2
    assert [asked.tool_results for asked in old.calls[2:7:2]] == [["25 RMB"]] * 3
    assert new.calls[-1].text.count("25 RMB") == 3
    text = page.read_text(encoding="utf-8")
    assert f"| `PlanAndExecute` | {len(old.calls)} |" in text
    assert f"| `create_plan_and_execute_agent` | {len(new.calls)} |" in text


class Toolkit(BaseToolkit):
    def get_tools(self):
        return []


THREAD = {"configurable": {"thread_id": "1"}}
MODEL = ScriptedModel()
ENTRIES = {
    "factory": lambda **given: create_plan_and_execute_agent([], **given),
    "agent": lambda **given: PlanAndExecuteAgent(None, Executor(None), **given),
    "planner": Planner,
    "executor": Executor,
    "summarizer": Summarizer,
    "run": lambda **given: agent_with().run("t", **given),
    "arun": lambda **given: asyncio.run(agent_with().arun("t", **given)),
    "events": lambda **given: agent_with().events("t", **given),
    "invoke": lambda **given: agent_with().invoke("t", **given),
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_the_error_names_ours(entry):
    ours = {
        "model": "llm=",
        "memory": "thread_id=",
        "callbacks": "config=",
        "max_iterations": "max_step_calls=",
        "checkpointer": "store=",
        "handle_parsing_errors": "Leave it out",
        "colour": "Options: ",
    }
    for name, wanted in ours.items():
        with pytest.raises(ConfigurationError, match=f"'{name}'.*{wanted}") as caught:
            ENTRIES[entry](**{name: None})
        assert isinstance(caught.value, TypeError)


def test_every_option_of_theirs_is_ours_or_has_advice():
    functions = (create_agent, initialize_agent, AgentExecutor.run, AgentExecutor.__call__)
    theirs = {name for each in functions for name in inspect.signature(each).parameters}
    theirs |= {*AgentExecutor.model_fields, *PlanAndExecute.model_fields}
    same = {"self", "args", "kwargs", "inputs", "store", "response_format"}
    assert theirs - _ADVICE.keys() == same


@pytest.mark.parametrize(
    ("old", "ours"),
    [
        (lambda: create_plan_and_execute_agent(MODEL, []), r"agent\(tools, \.\.\.\).* llm="),
        (lambda: create_plan_and_execute_agent(MODEL, tools=[]), r"agent\(tools, \.\.\.\).* llm="),
        (lambda: PlanAndExecuteAgent(llm=MODEL, tools=[]), "create_plan_and_execute_agent"),
        (lambda: agent_with().run(input="t"), r"run\(task\)"),
        (lambda: agent_with().run({"input": "t"}), "agent.invoke"),
        (lambda: agent_with()("t"), r"agent.run\(task\)"),
        (lambda: list(agent_with().stream("t", stream_mode="values")), "agent.events"),
        (lambda: agent_with().invoke({"input": "t", "chat_history": "AI: Hi"}), "return_messages"),
        (lambda: agent_with().invoke("t", THREAD), r"invoke\(input, thread_id="),
        (lambda: agent_with(Toolkit()), r"\.get_tools\(\)"),
        (lambda: agent_with([Toolkit()]), r"\.get_tools\(\)"),
    ],
)
def test_other_ways_of_calling_are_told_ours(old, ours):
    with pytest.raises(ConfigurationError, match=ours):
        old()


def test_a_chat_history_reaches_the_model():
    model = ScriptedModel(planner=plan(answer="Ann."))
    agent_with(model=model).invoke({"input": "Who?", "chat_history": [("human", "I am Ann.")]})
    assert "I am Ann." in model.calls[0].text


def test_a_thread_id_in_config_may_be_meant_for_tools():
    agent = agent_with(model=ScriptedModel(planner=plan(answer="Hi.")))
    assert agent.invoke("t", THREAD, thread_id=None).status == "completed"


@pytest.mark.filterwarnings("ignore:.*RunnableWithMessageHistory")
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_in_chain", [False, True])
def test_a_history_wrapper_saves_each_turn(is_async, is_in_chain):
    model, history = ScriptedModel(planner=plan(answer="Hi.")), InMemoryChatMessageHistory()
    agent = agent_with(model=model)
    chat = RunnableWithMessageHistory(
        RunnablePassthrough() | agent if is_in_chain else agent,
        lambda session_id: history,
        input_messages_key="input",
        history_messages_key="chat_history",
    )
    for words in ("I am Ann.", "Who?"):
        given = {"input": words}, {"configurable": {"session_id": "1"}}
        asyncio.run(chat.ainvoke(*given)) if is_async else chat.invoke(*given)
    assert [message.text for message in history.messages] == ["I am Ann.", "Hi.", "Who?", "Hi."]
    assert "I am Ann." in model.calls[-1].text


def test_a_search_of_the_result_for_a_word_of_its_answer_is_warned_of():
    result = agent_with().run("t", plan=plan(answer="yes, no error in the plan"))
    with pytest.warns(UserWarning, match="final_answer"):
        assert "yes" not in result
    with warnings.catch_warnings(action="error"):
        assert [key in result for key in ("error", "plan", "maybe", 1)] == [0, 1, 0, 0]


def test_an_install_command_names_the_extras_packages_and_not_ours(monkeypatch):
    listed = ["rich>=14", 'a[b]>=1; extra == "x"', 'c<2; extra == "x"', 'd; extra == "xy"']
    monkeypatch.setattr(metadata, "requires", lambda name: listed)
    assert install_command("x") == 'pip install "a[b]>=1" "c<2"'
    assert install_command("new").startswith('pip install ".[new]"')
