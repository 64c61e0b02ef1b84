"""Old planners and executors inside `PlanAndExecuteAgent`."""

import asyncio

import pytest
from langchain_core.messages import HumanMessage

from plan_and_execute import Executor, Plan, PlanAndExecuteAgent, Planner, Step
from plan_and_execute.compat import load_agent_executor, load_chat_planner, schema
from plan_and_execute.compat.executors.base import BaseExecutor
from plan_and_execute.compat.planners.base import BasePlanner
from tests.compat.fakes import Recorder, Script, Task, ToolChatModel, one_step, text_tool


class Fixed(BasePlanner):
    texts: list[str]

    def plan(self, inputs, callbacks=None, **kwargs):
        return schema.Plan(steps=[schema.Step(value=text) for text in self.texts])

    async def aplan(self, inputs, callbacks=None, **kwargs):
        raise NotImplementedError


class Echo(BaseExecutor):
    seen: list = []  # noqa: RUF012

    def step(self, inputs, callbacks=None, **kwargs):
        self.seen.append(inputs)
        return schema.StepResponse(response=f"did {inputs['current_step'].value}")

    async def astep(self, inputs, callbacks=None, **kwargs):
        pass


@pytest.fixture(params=["sync", "async"])
def run(request):
    if request.param == "sync":
        return lambda agent, task, **options: agent.run(task, **options)
    return lambda agent, task, **options: asyncio.run(agent.arun(task, **options))


@pytest.mark.parametrize("old", ["planner", "executor", "both"])
def test_stock_parts_mix_with_new_ones(old, run, model, script, shop):
    planner = Planner(model) if old == "executor" else load_chat_planner(model)
    executor = (Executor if old == "planner" else load_agent_executor)(model, shop.tools)
    recorder = Recorder()
    result = run(
        PlanAndExecuteAgent(planner, executor),
        shop.roses.question,
        history=[HumanMessage("I live in Kunming.")],
        config={"callbacks": [recorder]},
    )
    assert (result.status, result.final_answer) == ("completed", shop.roses.answer)
    assert shop.calls == shop.expected_calls
    told = script.plan_requests[0].text
    assert "Kunming" in told and shop.search.description in told
    assert recorder.roots == 1 and len(recorder.of("llm_start")) == len(script.requests)
    assert result.usage.model_calls == len(script.requests)


def test_subclasses_get_their_usual_inputs_even_with_stub_twins(run):
    executor = Echo()
    agent = PlanAndExecuteAgent(Fixed(texts=["a", "print ${1}"]), executor)
    assert run(agent, "Task", inputs={"city": "Kunming"}).final_answer == "did print ${1}"
    last = executor.seen[-1]
    assert (last["objective"], last["input"], last["city"]) == ("Task", "Task", "Kunming")
    assert last["previous_steps"].get_final_response() == "did a"
    assert "did a" in str(last["previous_steps"])


def test_a_step_sees_only_the_steps_that_it_depends_on(run):
    steps = [
        Step(id=1, description="a", depends_on=[]),
        Step(id=2, description="b", depends_on=[1]),
        Step(id=3, description="c", depends_on=[2]),
    ]
    executor = Echo()
    run(PlanAndExecuteAgent(Fixed(texts=[]), executor), "Task", plan=Plan(steps=steps))
    assert [step.value for step, _ in executor.seen[-1]["previous_steps"].steps] == ["b"]


def test_a_step_that_hit_max_iterations_is_a_failure(run):
    search = text_tool("Search", "nothing found", [])
    task = one_step(search, "again", until=None)
    model = ToolChatModel(script=Script(task))
    executor = load_agent_executor(model, [search], max_iterations=2)
    agent = PlanAndExecuteAgent(load_chat_planner(model), executor, replan="never")
    result = run(agent, task.question)
    assert result.status == "failed" and "max_iterations" in result.error
    assert "Agent stopped" not in result.final_answer


def test_a_greeting_is_answered_directly(run):
    model = ToolChatModel(script=Script(Task("Hi!", [], plan="Hello.")))
    assert (
        run(PlanAndExecuteAgent(load_chat_planner(model), Echo()), "Hi!").final_answer == "Hello."
    )


def test_an_empty_plan_becomes_the_task(run):
    result = run(PlanAndExecuteAgent(Fixed(texts=[]), Echo()), "Make tea")
    assert result.final_answer == "did Make tea" and result.plan.fallback
