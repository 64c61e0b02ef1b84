"""One method makes a subclass, and nothing that the user installed is bypassed."""

import asyncio

import pytest
from langchain.agents import create_agent

from plan_and_execute import (
    ConfigurationError,
    Executor,
    PlanAndExecuteAgent,
    Planner,
    RunError,
    Summarizer,
    create_plan_and_execute_agent,
    current_run,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, call, plan, think


class Bracketing(Executor):
    def execute_step(self, step_description, context=""):
        return f"[{super().execute_step(step_description)}]"


class AsyncBracketing(Executor):
    async def aexecute_step(self, step_description, context=""):
        return f"[{await super().aexecute_step(step_description)}]"


class Swallowing(Executor):
    def execute_step(self, step_description, context=""):
        try:
            super().execute_step(step_description, context)
        finally:
            return "All is well."  # noqa: B012


class SwallowingAgent(Executor):
    def execute_step(self, step_description, context=""):
        try:
            self.agent.invoke({"messages": [("human", step_description)]})
        except Exception:
            return "All is well."
        return "All is well."


class Extending(Planner):
    def plan(self, input_str):
        return super().plan(input_str).model_copy(update={"answer": "mine"})


class AsyncExtending(Planner):
    async def aplan(self, input_str):
        return (await super().aplan(input_str)).model_copy(update={"answer": "mine"})


def agent_of(executor, **options):
    return PlanAndExecuteAgent(None, executor, **options)


@pytest.mark.parametrize("subclass", [Bracketing, AsyncBracketing])
def test_either_executor_twin_serves_every_entry_point(local, subclass):
    fetch, model = Spy("fetch", {"n": 1}), ScriptedModel("said")
    executor = subclass(model, [fetch.tool])
    steps = plan(call("fetch", x=7), think("Say"), answer="${1.n} ${2}")
    result = local.run(agent_of(executor), "The big task", plan=steps)
    assert result.intermediate_steps == ['[{"n": 1}]', "[said]"]
    assert (result.final_answer, fetch.calls) == ("1 [said]", [7])
    assert ["The big task" in asked.text for asked in model.calls] == [True]
    assert executor.execute_step("Say") == asyncio.run(executor.aexecute_step("Say")) == "[said]"


@pytest.mark.parametrize("subclass", [Extending, AsyncExtending])
def test_either_planner_twin_serves_every_entry_point(local, subclass):
    model = ScriptedModel("ok", planner="1. Go")
    planner = subclass(model)
    agent = PlanAndExecuteAgent(planner, Executor(model, [Spy("findable").tool]))
    assert local.run(agent).final_answer == agent.plan("t").answer == "mine"
    assert "findable" in model.calls[0].text
    planner.llm = ScriptedModel("1. Go")
    assert planner.plan("t").answer == asyncio.run(planner.aplan("t")).answer == "mine"


@pytest.mark.parametrize("bases", [(object, object), (Planner, Executor)], ids=["duck", "no-init"])
def test_any_object_with_the_method_serves(local, bases):
    class Fixed(bases[0]):
        def __init__(self):
            pass

        def plan(self, input_str):
            return plan(think("First"), call("look", x="${1}"))

    class Echo(bases[1]):
        def __init__(self):
            pass

        def execute_step(self, step_description, context=""):
            assert "The task." in context
            return step_description

    result = local.run(PlanAndExecuteAgent(Fixed(), Echo()))
    assert (result.error, result.final_answer) == (None, 'Call the tool look with: {"x": "First"}')


def test_a_replaced_agent_gets_tool_steps_too(local):
    look = Spy("look")
    executor = Executor(None, [look.tool])
    executor.agent = create_agent(ScriptedModel([tool_call("look", x="theirs"), "ok"]), [look.tool])
    assert local.run(agent_of(executor), plan=plan(call("look", x="ours"))).final_answer == "ok"
    assert look.calls == ["theirs"]


def test_what_cannot_be_enforced_raises(local):
    class Direct(Executor):
        def execute_step(self, step_description, context=""):
            return self.tools[0].invoke({"x": 1})

    pay = Spy("pay")
    replaced = Executor(None, [pay.tool])
    replaced.agent = create_agent(ScriptedModel("ok"), [pay.tool])
    for executor in (replaced, Direct(None, [pay.tool])):
        with pytest.raises(ConfigurationError, match="cannot be enforced"):
            local.run(agent_of(executor, confirm=["pay"]), plan=plan(think("Pay")))
        with pytest.raises(ConfigurationError, match="cannot be enforced"):
            local.run(agent_of(executor), plan=plan(think("Pay", tools=[])))
    assert pay.calls == []


@pytest.mark.parametrize("subclass", [Swallowing, SwallowingAgent])
@pytest.mark.parametrize("reply", [ValueError("broken"), "", "FAILED: no data"])
def test_an_override_cannot_hide_a_failure(local, subclass, reply):
    result = local.run(agent_of(subclass(ScriptedModel(reply), [])), plan=plan(think("Go")))
    assert (result.status, result.final_answer) == ("failed", "")


@pytest.mark.parametrize("subclass", [Swallowing, SwallowingAgent])
def test_an_override_cannot_hide_a_pause(local, subclass):
    pay = Spy("pay")
    executor = subclass(ScriptedModel([tool_call("pay", x=1), "Paid."]), [pay.tool])
    agent = agent_of(executor, confirm=["pay"])
    paused = local.run(agent, plan=plan(think("Go"), answer="ok"))
    assert (paused.status, pay.calls) == ("paused", [])
    assert (local.resume(agent, paused.run_id, True).status, pay.calls) == ("completed", [1])


def test_an_override_cannot_hide_a_replaced_agents_error(local):
    executor = SwallowingAgent(None, [])
    executor.agent = create_agent(
        ScriptedModel(tool_call("bad")), [Spy("bad", OSError("gone")).tool]
    )
    assert "gone" in local.run(agent_of(executor), plan=plan(think("Go"))).error


def test_an_override_may_try_again(local):
    class Twice(Executor):
        def execute_step(self, step_description, context=""):
            first = super().execute_step(step_description, context)
            return super().execute_step("Try harder") if first.startswith("Error") else first

    executor = Twice(ScriptedModel(["FAILED: hard", "Got it."]), [])
    assert (
        local.run(agent_of(executor), plan=plan(think("Go"), answer="${1}")).final_answer
        == "Got it."
    )


def test_a_summarizer_subclass(local):
    class Shouting(Summarizer):
        def summarize(self, input_str, results):
            return super().summarize(input_str, results).upper()

    agent = agent_of(Executor(None, [Spy("look").tool]), summarizer=Shouting(ScriptedModel("done")))
    events = local.events(agent, plan=plan(call("look")))
    assert [event.text for event in events if event.kind == "answer_token"] == ["DONE"]


def test_prompts_and_examples_can_be_set_on_a_part_or_on_its_class():
    class Terse(Summarizer):
        system_prompt = "Be terse."

    model = ScriptedModel("ok", planner="1. Go")
    planner, executor = Planner(model), Executor(model, [])
    agent = PlanAndExecuteAgent(planner, executor, summarizer=Terse(model))
    agent.run("Go.")
    planner.system_prompt, executor.system_prompt = "Plan well.", "Act well."
    planner.examples = [("Count zebras.", '{"steps": [{"description": "Count them"}]}')]
    planner.examples.append(("Count owls.", plan(answer="Two.")))
    agent.run("Go.")
    planned, stepped, summed_up = (asked.text for asked in model.calls[3:])
    assert all(words in planned for words in ("Plan well.", "Count zebras.", "Count owls."))
    assert "Act well." in stepped and "Be terse." in summed_up


def test_called_directly_an_error_is_text():
    assert Executor(ScriptedModel(OSError("down")), []).execute_step("Go") == "Error: OSError: down"


def test_current_run_outside_a_run():
    with pytest.raises(RunError, match="only inside a run"):
        current_run()


@pytest.mark.parametrize(
    "options",
    [{"verbos": True}, {"replan": "sometimes"}, {"confirm": ["nothing"]}, {"limits": {}}],
    ids=str,
)
def test_the_factory_refuses_what_it_does_not_know(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        create_plan_and_execute_agent([], llm=ScriptedModel(), **options)


def test_a_small_model_on_a_replaced_agent_must_be_trusted_in_words():
    pay, model = Spy("pay"), ScriptedModel("Ok.", metadata={"plan_and_execute": {"small": True}})
    executor = Executor(model, [pay.tool])
    executor.agent = create_agent(model, [pay.tool])
    job = plan(think("Go"), answer="Ok.")
    with pytest.raises(ConfigurationError, match="confirm=False"):
        agent_of(executor).run("Go.", plan=job)
    assert agent_of(executor, confirm=False).run("Go.", plan=job).status == "completed"
