"""What lists of calls and `retry` need of Temporal. `tests/approval` has their rules."""

import pytest

from plan_and_execute import RunError
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute.events import StepStarted
from plan_and_execute.temporal._server import on_loop
from tests.approval.office import NAMES, Office, letters
from tests.support.builders import Spy, agent_with, call, in_turn, plan

pytestmark = pytest.mark.temporal


def test_a_list_that_exceeds_a_payload_is_cut_and_says_so(drive):
    send = Spy("send", "sent")
    agent = agent_with([send.tool], confirm=True)
    steps = plan({"code": "for n in range(6):\n    send(str(n) * 450_000)"})
    result, sizes = drive.run(agent, "Send.", plan=steps), []
    while (pause := result.pause) is not None:
        sizes.append((len(pause.calls), pause.more_may_follow))
        result = drive.resume(agent, result.run_id, [True] * len(pause.calls))
    assert sizes == [(3, True), (3, False)]
    assert [text[0] for text in send.calls] == list("012345")


def test_a_journal_of_several_payloads_is_carried_over(drive):
    blob, pay = Spy("blob", "x" * 900_000), Spy("pay", in_turn(ValueError("no"), "paid"))
    agent = agent_with([blob.tool, pay.tool])
    steps = plan(*(call("blob", x=n) for n in range(3)), call("pay"), answer="${4}")
    failed, events = drive.run(agent, "Pay.", plan=steps), []
    result = drive.client.retry(failed.run_id, on_event=events.append)
    assert (result.final_answer, blob.calls, len(result.outputs[3])) == ("paid", [0, 1, 2], 900_000)
    assert [e.step_id for e in events if isinstance(e, StepStarted)] == [4]


def test_a_second_retry_from_the_same_ending_starts_nothing(drive):
    office = Office()
    office.errors["Bo"] = ValueError("bounced")
    run_id = drive.run(office.agent(), "Send.", plan=letters("items")).run_id
    late = drive.client._remote(run_id)

    async def describe():
        async with late._reached() as handle:
            return await late._describe(handle)

    ended = run_blocking(on_loop(Mode.BLOCKING, describe()))
    office.errors.clear()
    drive.client.retry(run_id)
    run_blocking(on_loop(Mode.BLOCKING, late._start_after(ended.run_id)))
    assert (drive.client.resume(run_id).status, office.sent) == ("completed", NAMES)


def test_a_cancelled_run_stays_ended(drive):
    paused = drive.run(Office(confirm=True).agent(), "Send.", plan=letters("items"))
    drive.client.cancel(paused.run_id)
    with pytest.raises(RunError, match="it was cancelled"):
        drive.client.retry(paused.run_id)
