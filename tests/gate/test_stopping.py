"""Runs that are killed, frozen, interrupted or left."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import threading

import pytest

from plan_and_execute import (
    ConfigurationError,
    Done,
    Executor,
    Limits,
    PlanAndExecuteAgent,
    Planner,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.builders import (
    PATIENCE,
    Crash,
    ask,
    bare,
    broken,
    do,
    pay_then,
    plan,
    planning,
    tool,
    wait_for_abandoned_jobs,
)


def test_an_agent_step_that_was_stopped_repeats_no_finished_call():
    class Refused(Exception):
        status_code = 401

    paid, replies = [], [Refused("The key has expired."), "Paid."]
    agent = bare([tool("pay", log=paid)], ScriptedModel(pay_then(lambda: replies.pop(0))))
    with pytest.raises(Refused):
        agent.run("Pay.", plan=plan(ask(1, "Pay 5.")), run_id="r")
    result = agent.resume("r")
    if result.pause:
        result = agent.resume("r", True)
    assert (result.status, paid) == ("completed", [5])


CHILD = """
import os, signal, sys, time
from plan_and_execute import Executor, Plan, PlanAndExecuteAgent, RunError
from plan_and_execute.testing import ScriptedModel, tool_call

store, log, name, when = sys.argv[1:]

def pay(x: int) -> str:
    "Pay."
    with open(log, "a") as file:
        file.write(f"{x} ")
    return "paid"

def reply(call):
    done = len(call.tool_results)
    if done == int(when):
        os.kill(os.getpid(), getattr(signal, name))
        time.sleep(2)
    return tool_call("pay", x=done) if done < 2 else "Paid."

agent = PlanAndExecuteAgent(None, Executor(ScriptedModel(reply), [pay]), store=store)
try:
    agent.run("Pay.", plan=Plan(steps=[{"id": 1, "description": "Pay."}], answer="ok"), run_id="r")
except RunError:
    pass
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals")


def start_child(store, log, name, when):
    log.touch()
    return subprocess.Popen([sys.executable, "-c", CHILD, str(store), str(log), name, str(when)])


def paying_agent(store, log):
    def pay(x: int) -> str:
        """Pay."""
        log.write_text(f"{log.read_text()}{x} ")
        return "paid"

    def reply(call):
        done = len(call.tool_results)
        return tool_call("pay", x=done) if done < 2 else "Paid."

    return bare([pay], ScriptedModel(reply), store=store)


def finish(agent):
    result = agent.resume("r")
    return agent.resume("r", True) if result.pause else result


@posix
def test_a_crash_in_an_agent_step_repeats_no_finished_call(store, tmp_path):
    log = tmp_path / "paid"
    assert start_child(store, log, "SIGKILL", 1).wait() == -signal.SIGKILL
    assert finish(paying_agent(store, log)).status == "completed"
    assert log.read_text().split() == ["0", "1"]


def calls_around_a_freeze(store, log, meanwhile):
    child = start_child(store, log, "SIGSTOP", 0)
    try:
        os.waitpid(child.pid, os.WUNTRACED)
        meanwhile(paying_agent(store, log))
        child.send_signal(signal.SIGCONT)
        child.wait(PATIENCE)
    finally:
        child.kill()
    return log.read_text().split()


@posix
def test_a_process_that_lost_its_run_makes_no_further_call(store, tmp_path):
    assert calls_around_a_freeze(store, tmp_path / "paid", finish) == ["0", "1"]


# Stopping


class Interrupting:
    """A result that sends one Ctrl-C when the caller's thread turns it into text."""

    def __init__(self):
        self.was_sent = False

    def __str__(self):
        if threading.current_thread() is threading.main_thread() and not self.was_sent:
            self.was_sent = True
            signal.raise_signal(signal.SIGINT)
        return "receipt"


def calls_around_ctrl_c(*steps):
    paid, receipt = [], Interrupting()
    agent = bare([tool("pay", lambda x: receipt, log=paid)])
    try:
        result = agent.run("Pay.", plan=plan(*steps), run_id="r")
    except KeyboardInterrupt:
        result = agent.resume("r")
    if result.pause:
        result = agent.resume("r", Done("receipt"))
    return result.status, paid


def test_a_run_resumes_after_ctrl_c_while_a_result_is_recorded():
    assert calls_around_ctrl_c(do(1, "pay", 1), do(2, "pay", 2)) == ("completed", [1, 2])


def test_ctrl_c_while_a_result_is_recorded_does_not_call_the_planner_again():
    paid, receipt = [], Interrupting()
    plans = plan(do(1, "pay", 1), do(2, "pay", 2)), plan(do(3, "pay", 2))
    agent = planning(plans, [tool("pay", lambda x: receipt, log=paid)])
    try:
        result = agent.run("Pay.", run_id="r")
    except KeyboardInterrupt:
        result = agent.resume("r")
    if result.pause:
        result = agent.resume("r", Done("receipt"))
    assert (list(result.outputs), result.usage.by_role["planner"].model_calls) == ([1, 2], 1)


def turns_after(stop):
    """How far a generator gets, of 50 turns, if it is given up during its first."""
    turns, begun, go, ended = [], threading.Event(), threading.Event(), threading.Event()

    def send_all(x: int):
        """Send one message after another."""
        try:
            for n in range(50):
                turns.append(n)
                begun.set()
                go.wait(PATIENCE)
                yield n
        finally:
            ended.set()

    stop(send_all, begun)
    go.set()
    ended.wait(5)
    return len(turns)


def test_a_generator_is_not_advanced_once_its_step_is_given_up():
    def time_out(send_all, begun):
        agent = bare([send_all], limits=Limits(step_timeout=2))
        assert "step_timeout" in agent.run("Send.", plan=plan(do(1, "send_all", 0))).error

    assert turns_after(time_out) <= 1


def test_cancelling_a_run_leaves_the_event_loop_free_while_the_store_is_locked(store):
    begun, go, released_by = threading.Event(), threading.Event(), []
    slow = tool("slow", lambda x: begun.set() or go.wait(PATIENCE), read_only=True)
    agent = bare([slow], store=store)

    async def cancel():
        task = asyncio.create_task(agent.arun("Wait.", plan=plan(do(1, "slow", 0))))
        await asyncio.to_thread(begun.wait, PATIENCE)
        other = sqlite3.connect(store, check_same_thread=False)
        other.execute("BEGIN IMMEDIATE")

        def release(who):
            released_by.append(who)
            other.rollback()

        watchdog = threading.Timer(8, release, ["the watchdog"])
        watchdog.start()
        task.cancel()
        await asyncio.sleep(0.05)
        release("the loop")
        watchdog.cancel()
        await asyncio.gather(task, return_exceptions=True)
        go.set()
        other.close()

    asyncio.run(cancel())
    assert released_by == ["the loop"]


def test_a_run_can_be_resumed_right_after_leaving_aevents():
    agent = bare([tool("look", read_only=True)])
    steps = plan(do(1, "look", 1), do(2, "look", "${1}"))

    async def leave_and_resume():
        async for event in agent.aevents("Look.", plan=steps, run_id="r"):
            if event.kind == "step_finished":
                break
        return await agent.aresume("r")

    assert asyncio.run(leave_and_resume()).status == "completed"


@pytest.mark.parametrize("is_stored", [False, True])
def test_an_effect_that_finishes_after_the_stop_is_not_asked_about(store, is_stored):
    go, paid = threading.Event(), []
    tools = [tool("pay", lambda x: go.wait(PATIENCE) and "paid", log=paid)]
    agent = bare(tools, store=store if is_stored else None)
    for event in agent.events("Pay.", plan=plan(do(1, "pay", 5), answer="${1}"), run_id="r"):
        if event.kind == "tool_started":
            break
    go.set()
    wait_for_abandoned_jobs()
    assert (agent.resume("r").final_answer, paid) == ("paid", [5])


class OwnWork(Executor):
    """It does the first attempt at a step itself, and is cut off there."""

    crashes = 1

    def execute_step(self, step_description, context=""):
        self.crashes -= 1
        if self.crashes == 0:
            raise Crash
        return super().execute_step(step_description, context)


def test_an_override_that_is_cut_off_in_its_own_code_is_asked_about_whole():
    agent = PlanAndExecuteAgent(None, OwnWork(None, [tool("pay")]))
    step = {**ask(1, "Pay."), "returns": {"amount": "number"}}
    with pytest.raises(Crash):
        agent.run("Pay.", plan=plan(step, answer="${1.amount}"), run_id="r")
    assert (agent.resume("r").pause.kind, agent.get_run("r").pause.tool) == ("unknown", None)
    with pytest.raises(ConfigurationError, match="amount"):
        agent.resume("r", Done("junk"))
    assert agent.resume("r", Done({"amount": 5})).final_answer == "5"


def test_an_override_that_is_cut_off_inside_super_goes_on_unasked():
    paid, replies = [], [Crash(), "Paid."]
    executor = OwnWork(ScriptedModel(pay_then(lambda: replies.pop(0))), [tool("pay", log=paid)])
    executor.crashes, agent = 0, PlanAndExecuteAgent(None, executor)
    with pytest.raises(Crash):
        agent.run("Pay.", plan=plan(ask(1, "Pay 5.")), run_id="r")
    assert (agent.resume("r").status, paid) == ("completed", [5])


def test_an_override_that_makes_a_tool_steps_call_itself_is_confirmed_and_reused():
    class Own(Executor):
        def execute_step(self, step_description, context=""):
            seen.append(step_description)
            return "FAILED: no" if "broken" in step_description else "paid"

    seen = []
    plans = [plan(do(1, "pay", 5), do(2, "broken", 0)), plan(do(3, "pay", 7), answer="${3}")]
    planner, executor = Planner(ScriptedModel(planner=plans)), Own(None, [tool("pay"), broken()])
    agent = PlanAndExecuteAgent(planner, executor, confirm=["pay"])
    assert (agent.run("Pay.", run_id="r").pause.args, seen) == ({"x": 5}, [])
    result = agent.resume("r", {"x": 7})
    assert (result.final_answer, len(seen)) == ("paid", 2) and '{"x": 7}' in seen[0]
    assert [(call.tool, call.args) for call in result.calls] == [("pay", {"x": 7})]
