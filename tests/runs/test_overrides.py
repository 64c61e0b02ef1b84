"""Overrides of `execute_step` that change threads, try again, or are async under the sync name."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents.middleware import AgentMiddleware

from plan_and_execute import ConfigurationError, Executor, PlanAndExecuteAgent
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, call, in_turn, plan, think

ONE_STEP = plan(think("Go"), answer="${1}")


class OnAThread(Executor):
    def execute_step(self, step_description, context=""):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(super().execute_step, step_description, context).result()


class InThePool(Executor):
    async def aexecute_step(self, step_description, context=""):
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            None, super().execute_step, f"{step_description}!", context
        )


class Untraceable(Executor):
    def execute_step(self, step_description, context=""):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(super().execute_step, f"{step_description}!").result()


def agent_of(subclass, pay, replies=None, middleware=(), **options):
    model = ScriptedModel(replies or [tool_call("pay"), "Paid."])
    return PlanAndExecuteAgent(None, subclass(model, [pay.tool], middleware=middleware), **options)


@pytest.mark.parametrize("subclass", [OnAThread, InThePool])
def test_super_on_a_plain_thread_keeps_the_rules(local, subclass):
    pay = Spy("pay")
    result = local.run(agent_of(subclass, pay, confirm=["pay"]), plan=ONE_STEP)
    assert (result.status, pay.calls) == ("paused", [])


def test_where_the_run_is_out_of_sight_a_guarded_tool_is_refused(local):
    pay = Spy("pay")
    with pytest.raises(ConfigurationError, match="copy_context"):
        local.run(agent_of(Untraceable, pay, confirm=["pay"]), plan=ONE_STEP)
    assert pay.calls == []
    assert "down" in local.run(agent_of(Untraceable, pay, OSError("down")), plan=ONE_STEP).error


@pytest.mark.parametrize("middleware", [(), (AgentMiddleware(),)], ids=["direct", "middleware"])
def test_each_further_try_is_confirmed_once_and_made_once(local, middleware):
    class Persistent(Executor):
        def execute_step(self, step_description, context=""):
            while (text := super().execute_step(step_description)).startswith("Error"):
                pass
            return text

    pay, asked = Spy("pay", in_turn(OSError(), OSError(), "paid")), []
    options = {"confirm": ["pay"], "on_pause": lambda _: asked.append(len(pay.calls)) or True}
    agent = agent_of(Persistent, pay, middleware=middleware, store="runs.db", **options)
    result = local.run(agent, plan=plan(call("pay"), answer="${1}"))
    assert (result.final_answer, asked, len(pay.calls)) == ("paid", [0, 1, 2], 3)


def test_an_async_method_under_the_sync_name_is_awaited(local):
    class Misnamed:
        async def execute_step(self, step_description, context=""):
            return "ran"

    assert local.run(PlanAndExecuteAgent(None, Misnamed()), plan=ONE_STEP).final_answer == "ran"
