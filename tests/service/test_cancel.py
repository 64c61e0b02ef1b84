"""`cancel`: a run ends for good, whoever holds it and whatever it is doing."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from plan_and_execute import Executor, Limits, PlanAndExecuteAgent, RunError
from plan_and_execute.compat import load_agent_executor
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.builders import Crash, wait_for_abandoned_jobs
from tests.storage.locations import postgres_schema
from tests.support.builders import PATIENCE, Spy, agent_with, call, calls_to, plan, think

CANCELLED = "The run was cancelled."


@pytest.fixture(
    params=[
        "memory",
        "memory-async",
        "sqlite",
        "sqlite-async",
        pytest.param("postgres-async", marks=pytest.mark.postgres),
    ]
)
def desk(request):
    kind, _, is_async = request.param.partition("-")
    if kind == "postgres":
        with postgres_schema() as url:
            yield Desk(url, is_async)
    else:
        yield Desk("runs.db" if kind == "sqlite" else None, is_async)


class Desk:
    """Runs run "r". With a store, an agent with no tools cancels it, as another process would."""

    def __init__(self, store, is_async):
        self.store, self.is_async, self.cancelled = store, is_async, None

    def build(self, *spies, model=None, **options):
        self.agent = agent_with([spy.tool for spy in spies], model, store=self.store, **options)
        return self.agent

    def run(self, task="t", run_id="r", **options):
        if self.is_async:
            return asyncio.run(self.agent.arun(task, run_id=run_id, **options))
        return self.agent.run(task, run_id=run_id, **options)

    def cancel(self, *_):
        other = agent_with(store=self.store) if self.store else self.agent
        self.cancelled = other.cancel("r")

    def check(self, result, status):
        wait_for_abandoned_jobs()
        assert (result.status, result.error, result.pause) == (status, CANCELLED, None)
        assert result.to_dict() == self.agent.get_run("r").to_dict() == self.cancelled.to_dict()


def test_a_paused_run_ends_for_good(place):
    pay = Spy("pay")
    build = partial(agent_with, [pay.tool], confirm={"pay": lambda args: args["x"] > 1})
    place.run(build, plan=plan(call("pay", x=1), call("pay", x=2), call("pay", x=3)))
    result = place.cancel()
    assert (result.status, result.error, result.pause) == ("partial", CANCELLED, None)
    assert [step.status for step in result.steps] == ["completed", "failed", "skipped"]
    for again in (partial(place.resume, True), place.resume, place.retry):
        with pytest.raises(RunError, match="it was cancelled"):
            again()
    assert place.cancel().to_dict() == place.get_run().to_dict() == result.to_dict()
    assert pay.calls == [1]


@pytest.mark.parametrize("does", ["paid", ValueError("No.")])
def test_a_run_that_has_ended_is_left_as_it_is(place, does):
    ended = place.run(partial(agent_with, [Spy("pay", does).tool]), plan=plan(call("pay")))
    assert place.cancel().to_dict() == place.resume().to_dict() == ended.to_dict()


def test_an_unknown_run_is_refused(desk):
    with pytest.raises(RunError, match="no run 'r'"):
        desk.build().cancel("r")


def test_a_call_that_hangs_is_unknown_and_the_thread_goes_on(desk):
    began, over = threading.Event(), threading.Event()
    pay, hang = Spy("pay"), Spy("hang", lambda x: began.set() or over.wait(3 * PATIENCE))
    model = ScriptedModel(planner=[plan(call("pay", x=1), answer="Next.")])
    desk.build(pay, hang, model=model)
    steps = plan(call("pay", x=1), call("hang"), call("pay", x=2))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(desk.run, plan=steps, thread_id="ann")
        try:
            assert began.wait(PATIENCE)
            desk.cancel()
            following = desk.run("And now?", run_id="next", thread_id="ann")
            result = running.result(PATIENCE)
        finally:
            over.set()
    desk.check(result, "partial")
    assert [(c.tool, c.status) for c in result.calls] == [("pay", "completed"), ("hang", "unknown")]
    told = calls_to(model, "planner")[0].text
    assert CANCELLED in told and "pay(x=1)" in told and "hang(" in told
    assert (following.error, pay.calls) == (None, [1])


STEPS = {
    "tool steps": plan(call("stop"), call("pay"), answer="Done."),
    "last step": plan(call("stop"), answer="Done."),
    "code": plan({"code": "try:\n    stop()\nexcept Exception:\n    pass\npay()"}),
    "model": plan(think("Stop, then pay.")),
}


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("steps", STEPS)
def test_nothing_follows_the_call_under_way(desk, steps, read_only):
    done, pay = threading.Event(), Spy("pay")
    stop = Spy("stop", lambda x: desk.cancel() or done.set(), read_only=read_only)
    model = ScriptedModel([tool_call("stop"), tool_call("pay")])
    desk.build(stop, pay, model=model)
    result = desk.run(plan=STEPS[steps])
    assert done.wait(PATIENCE)
    desk.check(result, "failed")
    assert (pay.calls, len(model.calls)) == ([], steps == "model")


@pytest.mark.parametrize("role", ["planner", "executor", "summarizer"])
def test_no_model_is_asked_again(desk, role):
    """Each reply would be sent back, or would complete the run."""
    done = threading.Event()
    broken = {"name": "pay", "args": "{", "id": "1", "error": "Not JSON."}
    last = {"planner": "{", "executor": AIMessage("", invalid_tool_calls=[broken])}.get(
        role, "Done."
    )
    script = {"planner": [plan(think("Think."))], "executor": "Thought."}
    script[role] = lambda asked: desk.cancel() or done.set() or last
    model = ScriptedModel(script.pop("executor"), **script)
    desk.build(Spy("pay"), model=model)
    result = desk.run()
    assert done.wait(PATIENCE)
    desk.check(result, "partial" if role == "summarizer" else "failed")
    assert (model.calls[-1].role, len(calls_to(model, role))) == (role, 1)


@pytest.mark.parametrize("decision", [True, None])
def test_a_decision_that_comes_after_it_counts_for_nothing(desk, decision):
    pay = Spy("pay")
    desk.build(pay, confirm=True, on_pause=lambda pause: desk.cancel() or decision)
    desk.check(desk.run(plan=plan(call("pay"))), "failed")
    assert pay.calls == []


@pytest.mark.parametrize("store", [None, "runs.db"])
@pytest.mark.parametrize("at", ["run_started", "step_started", "step_finished"])
def test_the_reader_of_its_events_can_cancel_it(store, at):
    pay, desk = Spy("pay"), Desk(store, False)
    for event in desk.build(pay).events("t", plan=plan(call("pay"), call("pay")), run_id="r"):
        if event.kind == at:
            desk.cancel()
    desk.check(event.result, "partial" if at == "step_finished" else "failed")
    assert len(pay.calls) == (at == "step_finished")


def test_many_may_cancel_at_once(desk):
    agent = desk.build(Spy("pay"), approve=True)
    desk.run(plan=plan(call("pay")))

    async def together():
        return await asyncio.gather(*(agent.acancel("r") for _ in range(6)))

    assert [result.error for result in asyncio.run(together())] == [CANCELLED] * 6
    assert [run.run_id for run in agent.list_runs(status="failed")] == ["r"]
    assert agent.list_runs(status="paused") == []
    agent.delete_run("r")


def test_an_interrupted_run_can_be_cancelled(desk):
    desk.build(Spy("pay", Crash()))
    with pytest.raises(Crash):
        desk.run(plan=plan(call("pay")))
    desk.cancel()
    assert [each.status for each in desk.cancelled.calls] == ["unknown"]
    desk.check(desk.cancelled, "failed")


def until_given_up(ended):
    """Wraps a tool's work, so that a test can wait for it after its run has returned."""

    def wrap(work):
        def run(x):
            try:
                return str(work())
            finally:
                ended.set()

        return run

    return wrap


@pytest.mark.parametrize("inner", ["ours", "create_agent"])
def test_an_agent_inside_a_tool_starts_nothing_more(desk, inner, caplog):
    ended, pay = threading.Event(), Spy("pay")
    reply = plan(call("pay")) if inner == "ours" else tool_call("pay")
    model = ScriptedModel(lambda asked: desk.cancel() or reply)
    agent = agent_with([pay.tool], model) if inner == "ours" else create_agent(model, [pay.tool])
    desk.build(Spy("clerk", until_given_up(ended)(lambda: agent.invoke({"messages": ["Pay."]}))))
    result = desk.run(plan=plan(call("clerk")))
    assert ended.wait(PATIENCE)
    desk.check(result, "failed")
    assert (pay.calls, len(model.calls), caplog.text) == ([], 1, "")


def test_an_agent_inside_a_tool_starts_nothing_after_a_timeout():
    ended, timed_out, pay = threading.Event(), threading.Event(), Spy("pay")
    inner = agent_with([Spy("slow", lambda x: timed_out.wait(PATIENCE)).tool, pay.tool])
    work = partial(inner.run, "t", plan=plan(call("slow"), call("pay")), config={"callbacks": []})
    clerk = Spy("clerk", until_given_up(ended)(work))
    agent_with([clerk.tool], limits=Limits(step_timeout=0.5)).run("t", plan=plan(call("clerk")))
    timed_out.set()
    assert ended.wait(PATIENCE) and pay.calls == []


@pytest.mark.parametrize("kind", ["override", "0.x"])
def test_a_tool_that_goes_round_the_gate_is_not_started(desk, kind, caplog):
    pay = Spy("pay")

    class Own(Executor):
        def execute_step(self, step, context):
            return desk.cancel() or pay.tool.invoke({"x": 1})

    model = ScriptedModel(lambda asked: desk.cancel() or tool_call("pay", x=1))
    executor = load_agent_executor(model, [pay.tool]) if kind == "0.x" else Own(None, [pay.tool])
    desk.agent = PlanAndExecuteAgent(None, executor, store=desk.store)
    desk.check(desk.run(plan=plan(think("Pay."))), "failed")
    assert (pay.calls, caplog.text) == ([], "")


def test_the_store_is_not_asked_again_for_a_plain_tool_step(monkeypatch):
    monkeypatch.setattr("plan_and_execute._store.store.Lease.check", lambda lease: 1 / 0)
    agent = agent_with([Spy("pay").tool], store="runs.db")
    assert agent.run("t", plan=plan(call("pay"), answer="Done.")).status == "completed"


def test_it_is_listed_as_cancelled(desk):
    agent = desk.build(Spy("pay", ValueError("No.")), approve=True)
    agent.resume(desk.run(plan=plan(call("pay")), run_id="other").run_id, True)
    desk.run(plan=plan(call("pay")))
    desk.cancel()
    assert [line.split()[1] for line in repr(agent.list_runs()).splitlines()[1:]] == [
        "cancelled",
        "failed",
    ]
    assert [run.run_id for run in agent.list_runs(status="cancelled")] == ["r"]


@pytest.mark.parametrize("store", [None, "runs.db"])
@pytest.mark.parametrize("method", ["cancel", "resume", "retry", "get_run", "delete_run"])
def test_a_result_in_place_of_its_id_is_refused(store, method):
    agent = agent_with([Spy("pay").tool], confirm=True, store=store)
    with pytest.raises(RunError, match=r"result\.run_id"):
        getattr(agent, method)(agent.run("t", plan=plan(call("pay"))))


def test_nobody_is_sent_to_a_run_that_was_deleted():
    agent = agent_with([Spy("pay", ValueError("No.")).tool], store="runs.db")
    first = agent.run("t", plan=plan(call("pay")))
    agent.delete_run(agent.run("t", plan=plan(call("pay")), reuse=first).run_id)
    with pytest.raises(RunError, match="That run is gone"):
        agent.retry(first.run_id)
