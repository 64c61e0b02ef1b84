"""What is particular to runs on Temporal. The rules that all drivers share are in tests/runs."""

import asyncio
import threading
import time
import uuid
from datetime import timedelta
from typing import Annotated

import pytest
from langchain_core.exceptions import ModelAuthenticationError
from langchain_core.tools import InjectedToolArg
from pydantic import BaseModel
from temporalio.client import AsyncActivityHandle, Client, WorkflowHistoryEventAsyncIterator
from temporalio.service import RPCError, RPCStatusCode

from plan_and_execute import (
    ConfigurationError,
    Executor,
    Limits,
    PlanAndExecuteAgent,
    PlanError,
    RunError,
    create_plan_and_execute_agent,
    current_run,
)
from plan_and_execute._engine.machine import Machine
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute.temporal import TemporalClient, _dispatch
from plan_and_execute.temporal._server import on_loop
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support import builders
from tests.temporal.agents import Price, agent_with, call, double, plan_of, price, until
from tests.temporal.histories import history_of

pytestmark = pytest.mark.temporal

TWICE = plan_of(call(1, double, n=3), call(2, double, n="${1}"), answer="${2}")


class Report(BaseModel):
    total: int


def test_a_run_gives_the_result_and_events_that_it_gives_in_one_process(drive):
    def agent():
        plan = plan_of(call(1, double, n=2), {"id": 2, "description": "Double ${1}"})
        steps = {"Double": [tool_call("double", n=4), "8"]}
        llm = ScriptedModel(planner=plan, steps=steps, summarizer="It is 8.")
        return create_plan_and_execute_agent([double], llm=llm)

    *local_events, last = agent().events("task")
    events, threads = [], set()

    def note(event):
        events.append(event)
        threads.add(threading.current_thread())

    result = drive.run(agent(), "task", on_event=note)
    assert result == last.result
    assert (result.outputs, result.usage) == ({1: 4, 2: "8"}, last.result.usage)
    expected = [event.kind for event in local_events if event.kind != "step_planned"]
    assert [event.kind for event in events] == [*expected, "run_finished"]
    assert [event.at for event in events] == sorted(event.at for event in events)
    assert threads == {threading.current_thread()}


def test_values_keep_their_classes_and_their_order(drive):
    def look() -> dict:
        """Look."""
        return {"z": Price(3), "a": (1, 2), "玫瑰": "\ud83d"}

    llm = ScriptedModel(summarizer={"total": 3})
    agent = agent_with(look, summarizer=llm, response_format=Report)
    result = drive.run(agent, "task", plan=plan_of(call(1, look)))
    assert list(result.outputs[1].items()) == list(look().items())
    assert result.structured_response == Report(total=3)


@pytest.mark.parametrize("padding", [0, 50_000])
def test_current_run_works_on_a_worker(drive, padding):
    seen = []

    class Noting(Executor):
        async def aexecute_step(self, step_description, context=""):
            seen.append(run := current_run())
            statuses = [step.status for step in run.plan.steps]
            run.state.setdefault("notes", []).append((run.step.id, statuses, run.outputs))
            run.state["pad"] = run.inputs["pad"]
            if run.state.pop("once", None) is None and run.step.id == 1:
                run.state["once"] = Price(1)
            return f"{run.task} {run.history[0].text} {sorted(run.state)}"

    steps = [{"id": n, "description": "Note"} for n in (1, 2, 3)]
    agent = PlanAndExecuteAgent(None, Noting(None, []))
    given = {"inputs": {"pad": "x" * padding}, "history": [("user", "hello")]}
    result = drive.run(agent, "task", plan=plan_of(*steps), **given)
    assert result.final_answer == "task hello ['notes', 'pad']"
    assert seen[-1].state["notes"][:2] == [
        (1, ["running", "pending", "pending"], {}),
        (2, ["completed", "running", "pending"], {1: "task hello ['notes', 'once', 'pad']"}),
    ]


def test_a_pause_outlives_its_worker_and_its_client(drive):
    first = drive.run(agent_with(double, confirm=["double"]), "task", plan=TWICE)
    assert (first.status, first.pause.args) == ("paused", {"n": 3})
    drive.serve(agent_with(double, confirm=["double"]))
    client, events = TemporalClient(drive.address), []
    assert client.resume(first.run_id).pause == client.get_run(first.run_id).pause == first.pause

    second = client.resume(first.run_id, {"n": 5}, pause_id=first.pause.id, on_event=events.append)
    assert second.pause.args == {"n": 10}
    assert events[0].plan == first.plan
    assert [event.kind for event in events[-2:]] == ["paused", "run_finished"]
    with pytest.raises(RunError, match="stale"):
        client.resume(first.run_id, True, pause_id=first.pause.id)
    with pytest.raises(ConfigurationError, match="takes True, False, a dict"):
        client.resume(first.run_id, "maybe")
    assert client.resume(first.run_id, True).final_answer == "20"

    drive.stop()  # a run that has ended needs no worker
    assert client.get_run(first.run_id).final_answer == "20"
    with pytest.raises(RunError, match="stale"):
        client.resume(first.run_id, True, pause_id=second.pause.id)


def test_a_deploy_that_adds_confirm_refuses_only_the_runs_that_would_bypass_it(drive):
    before = agent_with(double, price, approve=True)
    after = agent_with(double, price, confirm=["price"])
    spared = drive.run(before, "task", plan=TWICE)
    refused = drive.run(before, "task", plan=plan_of(call(1, price, amount=1)))
    assert drive.resume(after, spared.run_id, True).final_answer == "12"
    with pytest.raises(ConfigurationError, match="began without confirm for 'price'"):
        drive.resume(after, refused.run_id, True)


def test_on_pause_is_asked_on_the_worker(drive):
    decisions = [{"n": 1}, None]
    agent = agent_with(double, confirm=["double"], on_pause=lambda pause: decisions.pop(0))
    paused = drive.run(agent, "task", plan=TWICE)
    assert (paused.outputs, paused.pause.step_id) == ({1: 2}, 2)
    assert drive.resume(agent, paused.run_id, True).final_answer == "4"


@pytest.mark.parametrize(
    ("on_pause", "error", "words"),
    [
        (lambda pause: "maybe", ConfigurationError, "takes True"),
        (lambda pause: 1 / 0, RunError, "ZeroDivisionError"),
        (lambda pause: {"n": object()}, RunError, "cannot be stored"),
    ],
)
def test_a_faulty_on_pause_raises_at_the_client(drive, on_pause, error, words):
    with pytest.raises(error, match=words):
        drive.run(agent_with(double, confirm=["double"], on_pause=on_pause), "task", plan=TWICE)


def test_misuse_raises_at_the_client(drive):
    agent = agent_with(double)
    with pytest.raises(PlanError, match="print"):
        drive.run(agent, "task", plan=plan_of(call(1, print)))
    with pytest.raises(ConfigurationError, match="no planner"):
        drive.run(agent, "task")
    with pytest.raises(ConfigurationError, match="empty"):
        drive.run(agent, " ")
    with pytest.raises(RunError, match="has no run 'unknown'"):
        drive.resume(agent, "unknown")


def test_a_refused_key_raises_with_the_finished_work_and_stays_out_of_the_history(drive):
    key = "sk-abcdefghijklmnop1234"

    def leak() -> str:
        """Fail."""
        raise ValueError(f"Bad key {key}")

    llm = ScriptedModel(ModelAuthenticationError(f"Incorrect API key: {key}"))
    agent = create_plan_and_execute_agent([double, leak], llm=llm)
    think = {"id": 3, "description": "Think", "depends_on": [1]}
    plan = plan_of(call(1, double, n=1), call(2, leak, depends_on=[]), think)
    with pytest.raises(ModelAuthenticationError, match="Incorrect API key") as raised:
        drive.run(agent, "task", plan=plan)
    result = raised.value.result
    assert result.outputs == drive.client.get_run(result.run_id).outputs == {1: 2}
    events = history_of(drive.address, result.run_id).events
    assert not any(key.encode() in event.SerializeToString() for event in events)


def test_a_tool_that_exits_does_not_take_the_worker_with_it(drive):
    def leave() -> str:
        """Leave."""
        raise SystemExit(1)

    agent = agent_with(leave, double)
    with pytest.raises(RunError, match="SystemExit"):
        drive.run(agent, "task", plan=plan_of(call(1, leave)))
    assert drive.run(agent, "task", plan=TWICE).final_answer == "12"


def test_a_fault_in_the_workflow_raises_instead_of_hanging(drive, monkeypatch):
    monkeypatch.setattr(Machine, "handle", lambda self, fact: {}["fault"])
    with pytest.raises(RunError, match="KeyError: 'fault'"):
        drive.run(agent_with(double), "task", plan=TWICE)


def test_a_run_id_serves_once(drive):
    agent, run_id = agent_with(double), uuid.uuid4().hex
    assert drive.run(agent, "task", plan=TWICE, run_id=run_id).run_id == run_id
    with pytest.raises(RunError, match="already exists"):
        drive.run(agent, "task", plan=TWICE, run_id=run_id)


@pytest.fixture
def hanging():
    began, released = threading.Event(), threading.Event()

    def hang() -> str:
        """Hang."""
        began.set()
        return str(released.wait(60))

    yield hang, began
    released.set()


def test_cancelling_keeps_the_finished_work(drive, hanging):
    hang, began = hanging
    client = drive.serve(agent_with(double, hang, read_only=["double"]))
    plan = plan_of(call(1, double, n=1), call(2, hang), call(3, double, n=2))
    run_id = client.start("task", plan=plan)
    assert began.wait(60)
    assert [step.status for step in client.get_run(run_id).steps][:2] == ["completed", "running"]
    result = client.cancel(run_id)
    assert (result.status, result.outputs) == ("partial", {1: 2})
    assert [step.status for step in result.steps] == ["completed", "failed", "skipped"]
    assert "cancelled" in result.error
    assert "may still be running" in result.error
    drive.stop()
    assert client.cancel(run_id) == client.get_run(run_id) == result


def test_a_caller_who_leaves_is_told_that_the_run_goes_on(drive):
    def leave(event):
        raise KeyboardInterrupt

    run_id = uuid.uuid4().hex
    with pytest.raises(KeyboardInterrupt):
        drive.run(agent_with(double), "task", plan=TWICE, run_id=run_id, on_event=leave)
    assert f"Run {run_id} stays on Temporal" in drive.notices[-1]
    assert drive.client.resume(run_id).final_answer == "12"


def test_a_summary_that_arrives_after_a_cancellation_does_not_complete_the_run(drive):
    run_id = uuid.uuid4().hex

    async def ask_to_cancel():
        client = await drive.client._server.client()
        await client.get_workflow_handle(run_id).cancel()

    def summary(call):
        run_blocking(on_loop(Mode.BLOCKING, ask_to_cancel()))
        return "All done."

    agent = agent_with(double, summarizer=ScriptedModel(summarizer=summary))
    result = drive.run(agent, "task", plan=plan_of(call(1, double, n=3)), run_id=run_id)
    assert (result.status, result.final_answer) == ("partial", "")
    assert "cancelled" in result.error


def test_a_paused_run_can_be_cancelled(drive):
    paused = drive.run(agent_with(double, approve=True), "task", plan=TWICE)
    result = drive.client.cancel(paused.run_id)
    assert (result.status, result.pause, result.error) == ("failed", None, "The run was cancelled.")


def test_a_run_that_an_operator_terminates_is_an_error_and_can_be_read(drive):
    paused = drive.run(agent_with(double, confirm=["double"]), "task", plan=TWICE)
    drive.client.resume(paused.run_id, True)

    async def terminate():
        client = await Client.connect(drive.address)
        await client.get_workflow_handle(paused.run_id).terminate(reason="Tidying up")

    asyncio.run(terminate())
    with pytest.raises(RunError, match="Temporal ended run"):
        drive.client.resume(paused.run_id)
    result = drive.client.get_run(paused.run_id)
    assert (result.status, result.pause, result.outputs) == ("partial", None, {1: 6})


@pytest.mark.parametrize("has_had_one", [False, True])
def test_with_no_worker_the_client_says_so_and_waits(drive, has_had_one):
    if has_had_one:
        drive.serve(agent_with(double))
        TemporalClient(drive.address, **drive.where).run("task", plan=TWICE)
        drive.stop()

    async def main():
        running = asyncio.create_task(drive.client.arun("task", plan=TWICE))
        await asyncio.to_thread(until, lambda: drive.notices)
        drive.serve(agent_with(double))
        return await running

    assert asyncio.run(main()).final_answer == "12"
    [notice] = drive.notices
    assert "No worker" in notice
    assert drive.task_queue in notice


def test_time_in_the_queue_is_not_a_steps_own(drive):
    def nap(n: int) -> int:
        """Nap."""
        time.sleep(0.3)
        return n

    client = drive.serve(agent_with(nap, limits=Limits(step_timeout=2)), max_jobs=1)
    plan = plan_of(call(1, nap, for_each=list(range(8)), n="${item}"))
    assert client.run("task", plan=plan).outputs == {1: list(range(8))}


def test_the_async_twins_and_a_connected_client(drive):
    drive.serve(agent_with(double, approve=True))

    async def main():
        client = TemporalClient(await Client.connect(drive.address), task_queue=drive.task_queue)
        kept, dropped = [await client.astart("task", plan=TWICE) for _ in range(2)]
        assert (await client.aresume(kept)).pause.kind == "plan"
        assert (await client.aresume(kept, True)).final_answer == "12"
        await client.acancel(dropped)
        assert (await client.aget_run(dropped)).error == "The run was cancelled."

    asyncio.run(main())


def test_an_unknown_namespace_is_named(drive):
    with pytest.raises(ConfigurationError, match="no namespace 'absent'"):
        TemporalClient(drive.address, namespace="absent").run("task")


def test_parallel_changes_to_one_value_of_the_state_stop_the_run(drive):
    both_began = threading.Barrier(2, timeout=20)

    def note(n: int) -> None:
        both_began.wait()
        current_run().state["last"] = n

    job = plan_of(call(1, note, n=1), call(2, note, n=2))
    result = drive.run(agent_with(note, read_only=True), "t", plan=job)
    assert (result.status, "changed state['last']" in result.error) == ("partial", True)


def test_parallel_additions_to_the_state_are_all_kept(drive):
    both_began = threading.Barrier(2, timeout=20)

    def note(n: int) -> None:
        both_began.wait()
        current_run().state.setdefault("log", []).append(n)
        current_run().state.setdefault("seen", {})[f"k{n}"] = n

    def show(n: int) -> list:
        return [sorted(current_run().state["log"]), current_run().state["seen"]]

    job = plan_of(call(1, note, n=1), call(2, note, n=2), call(3, show, n=3))
    job.steps[2].depends_on = [1, 2]
    result = drive.run(agent_with(note, show, read_only=True), "t", plan=job)
    assert result.outputs[3] == [[1, 2], {"k1": 1, "k2": 2}]


def test_state_that_cannot_be_sent_on_does_not_start_again(drive):
    def note(n: int) -> None:
        current_run().state.setdefault("lock", threading.Lock())

    plan = plan_of(call(1, note, n=1), call(2, note, n=2))
    with pytest.raises(RunError, match="was not saved"):
        drive.run(agent_with(note, limits=Limits(max_concurrency=1)), "t", plan=plan)


def test_an_injected_input_reaches_its_tool_and_no_model(drive):
    def whoami(user: Annotated[str, InjectedToolArg]) -> int:
        """Who asks."""
        return len(user)

    model = ScriptedModel(planner={"steps": [{"tool": "whoami"}], "answer": "${1}"})
    agent = create_plan_and_execute_agent([whoami], llm=model)
    with pytest.raises(ConfigurationError, match=r"'user'.*plain text"):
        drive.serve(agent)
    drive.serve(agent, plain_inputs=True)
    assert drive.run(agent, "t", inputs={"user": "zq81"}).final_answer == "4"
    assert "zq81" not in model.calls[0].text


def test_the_plan_of_a_replanned_run_says_what_was_replaced(drive):
    def halve(n: int) -> float:
        """Divide."""
        return 1 / n

    plans = [{"steps": [{"tool": "halve", "args": {"n": n}}], "answer": "Ok."} for n in (0, 2)]
    agent = create_plan_and_execute_agent([halve], llm=ScriptedModel(planner=plans))
    assert drive.run(agent, "t").plan.replaced == {1: [2]}


def test_a_job_that_never_reached_a_worker_is_sent_again_and_runs_once(drive, monkeypatch):
    paid, lost = [], []
    heartbeat = AsyncActivityHandle.heartbeat

    async def lose_the_first(self, *details):
        if not lost:
            lost.append(details)
            await asyncio.sleep(5)
        await heartbeat(self, *details)

    def pay(n: int) -> None:
        paid.append(n)

    monkeypatch.setattr(AsyncActivityHandle, "heartbeat", lose_the_first)
    monkeypatch.setattr(_dispatch, "HEARTBEAT_TIMEOUT", timedelta(seconds=3))
    result = drive.run(agent_with(pay, read_only=False), "t", plan=plan_of(call(1, pay, n=1)))
    time.sleep(3)  # for the first delivery to wake up, and find that it is too late
    assert (result.status, paid, len(lost)) == ("completed", [1], 1)


def test_a_client_follows_a_run_whose_server_has_lost_its_place(drive, monkeypatch):
    real, refusals = WorkflowHistoryEventAsyncIterator.fetch_next_page, []

    async def refuse_once(history, **options):
        if not refusals:
            refusals.append(RPCError("branch tokens differ", RPCStatusCode.INVALID_ARGUMENT, b""))
            raise refusals[0]
        await real(history, **options)

    monkeypatch.setattr(WorkflowHistoryEventAsyncIterator, "fetch_next_page", refuse_once)
    slow = builders.Spy("slow", lambda x: time.sleep(0.5) or "done")
    result = drive.run(
        builders.agent_with([slow.tool]), "Go.", plan=builders.plan(builders.call("slow"))
    )
    assert (result.outputs, len(refusals)) == ({1: "done"}, 1)
