"""Code stops at each limit, whatever it catches, and leaves no worker behind."""

import asyncio
import gc
import os
import subprocess
import sys
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import pydantic_monty
import pytest

from plan_and_execute import ConfigurationError
from plan_and_execute._code import session
from plan_and_execute._code import workers as pools
from plan_and_execute.testing import ScriptedModel
from tests.programs.running import code_plan, run_code, value_of
from tests.support.builders import PATIENCE, Spy, agent_with

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def workers(parent=None):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, rest = stat.read_text().rpartition(") ")
        except OSError:
            continue
        state, owner = rest.split()[:2]
        if "monty" in name and state != "Z" and parent in (None, int(owner)):
            found.append(int(stat.parent.name))
    return found


def eventually(is_so):
    deadline = time.monotonic() + PATIENCE
    while not is_so() and time.monotonic() < deadline:
        time.sleep(0.02)
    return is_so()


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("while True: pass", {"code_timeout": 0.2}),
        ("x = 'a' * 10**9", {"max_code_megabytes": 20}),
        ("while True: look()", {"max_items": 5}),
        ("hang()", {"step_timeout": 0.2}),
        ("time.sleep(99)", {"step_timeout": 0.2}),
    ],
    ids=["time", "memory", "calls", "one call", "sleep"],
)
def test_a_limit_is_named_and_cannot_be_caught(line, limit):
    send, hang = Spy("send"), Spy("hang", lambda x: time.sleep(2), read_only=True)
    code = (
        f"import time\ntry:\n    {line}\nexcept BaseException:\n    send(1)\nfinally:\n    send(2)"
    )
    result = run_code(code, [send.tool, hang.tool, Spy("look", read_only=True).tool], **limit)
    [(name, value)] = limit.items()
    assert (f"{name}={value}" in result.error, send.calls) == (True, [])


def test_step_timeout_and_max_step_calls_bound_each_call_and_not_the_step():
    slow = Spy("slow", lambda x: time.sleep(0.3))
    code = "len([(slow(), ask('Say')) for _ in range(5)])"
    options = {"step_timeout": 1.2, "max_step_calls": 1, "code_timeout": 1}
    assert value_of(code, [slow.tool], model=ScriptedModel("Hi"), **options) == 5


@on_linux
def test_no_worker_is_left_by_an_end_a_failure_a_pause_or_a_timeout():
    seen = []
    look = Spy("look", lambda x: seen.extend(workers(os.getpid())), read_only=True)
    agent = agent_with([look.tool, Spy("pay").tool], confirm=["pay"])
    for code, status in [("look()", "completed"), ("1 / 0", "failed"), ("pay(1)", "paused")]:
        assert agent.run("Go.", plan=code_plan(code)).status == status
    assert "run_timeout" in run_code("while True: pass", run_timeout=0.3, code_timeout=99).error
    assert seen and eventually(lambda: not workers(os.getpid()))


@on_linux
def test_a_busy_worker_ends_with_the_process():
    script = """if True:
        import os, sys, threading, time
        from tests.programs.running import run_code
        from tests.programs.test_limits import eventually, workers
        run = lambda: run_code("while True: pass", code_timeout=600)
        threading.Thread(target=run, daemon=True).start()
        eventually(lambda: workers(os.getpid()))
        time.sleep(0.3)
        print(*workers(os.getpid()))
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    [pid] = map(int, printed.split())
    assert eventually(lambda: pid not in workers())


@pytest.mark.parametrize("code", ["bool(load(1))", "[bool(load(n)) for n in range(3)]"])
def test_a_finished_run_is_freed(code):
    class Report:
        pass

    made = []

    def load(x):
        time.sleep(0.01)
        made.append(weakref.ref(report := Report()))
        return report

    def are_freed():
        gc.collect()
        return not any(report() for report in made)

    assert run_code(code, [Spy("load", load, read_only=True).tool]).status == "completed"
    assert made and eventually(are_freed)


def test_many_runs_are_inside_their_code_at_once_and_so_is_code_inside_their_tools():
    barrier = asyncio.Barrier(40)

    async def meet() -> int:
        await barrier.wait()
        return (await agent_with().arun("Inner.", plan=code_plan("1"))).outputs[1]

    async def run_all():
        agent = agent_with([meet])
        return await asyncio.gather(
            *(agent.arun("Go.", plan=code_plan("meet()")) for _ in range(40))
        )

    assert [result.outputs for result in asyncio.run(run_all())] == [{1: 1}] * 40


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_code_runs_and_times_out_where_the_evaluator_has_no_cpu_clock(monkeypatch, system):
    real = pydantic_monty.Monty

    def off_linux(**options):
        """Linux's build refuses a CPU clock with no timeout, as the others refuse any."""
        if options.get("execution_clock") == "cpu":
            options["request_timeout"] = None
        return real(**options)

    monkeypatch.setattr(pydantic_monty, "Monty", off_linux)
    monkeypatch.setattr(pools, "_pools", {})
    monkeypatch.setattr(session, "_with_prelude", {})
    monkeypatch.setattr(pools, "sys", SimpleNamespace(platform=system))
    assert value_of("6 * 7") == 42
    assert "code_timeout=0.2" in run_code("while True: pass", code_timeout=0.2).error


def test_without_the_evaluator_a_code_step_says_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(ConfigurationError, match="pip install pydantic-monty"):
        run_code("1")
