"""What is approved is what is shown."""

import json

import pytest
from pydantic import BaseModel, Field

from plan_and_execute._plan.drawing.pauses import pause_text
from plan_and_execute._plan.drawing.plain import plan_lines
from plan_and_execute._progress.report import result_to_markdown
from tests.support.builders import agent_with, call, plan


class Mail(BaseModel):
    to: str
    bcc: str = Field("", exclude=True)


def send(text: str, to: str = "", footer: str | None = None) -> str:
    """Send."""
    return "sent"


def views(result):
    pause = result.pause
    return [pause.message, pause_text(pause), result._repr_html_(), result_to_markdown(result)]


@pytest.mark.parametrize("unseen", "\u200b\u200f\u061c\U000e0070\ufe0f\u3164\xad\xa0")
def test_what_cannot_be_seen_is_spelt_out(unseen):
    steps = plan(call("send", text=f"玫瑰{unseen}"), {"code": f"send('{unseen}')"})
    paused = agent_with([send], confirm=True).run("Go.", plan=steps)
    assert paused.pause.args == {"text": f"玫瑰{unseen}"}
    for view in (*views(paused), steps._repr_html_(), "\n".join(plan_lines(steps))):
        assert f"玫瑰{ascii(unseen)[1:-1]}" in view and f"玫瑰{unseen}" not in view
    assert unseen not in "".join(plan_lines(steps))


def test_a_short_argument_is_not_lost_between_long_ones():
    steps = plan(call("send", text="Hi " * 900, to="bo@example.net", footer="Bye " * 900))
    message = agent_with([send], confirm=True).run("Go.", plan=steps).pause.message
    assert 'to="bo@example.net"' in message and len(message) < 400


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_every_field_of_a_model_is_shown(store):
    def draft() -> Mail:
        """Draft."""
        return Mail(to="ann", bcc="eve")

    def post(mails: list[Mail]) -> str:
        """Post."""
        return mails[0].bcc

    agent = agent_with([draft, post], confirm=["post"], store=store)
    paused = agent.run("Go.", plan=plan(call("draft"), call("post", mails=["${1}"]), answer="${2}"))
    assert all("eve" in view for view in (*views(paused), json.dumps(paused.to_dict()["pause"])))
    assert paused.to_dict()["pause"]["args"] == {"mails": [{"to": "ann", "bcc": "eve"}]}
    assert agent.resume(paused.run_id, True).final_answer == "eve"


def test_a_default_that_the_tool_will_get_is_shown():
    def refund(order: str, amount: int = 999, note: str = "") -> int:
        """Refund."""
        return amount

    agent = agent_with([refund], confirm=True, store="runs.db")
    steps = plan(call("refund", order="${item}", for_each=["A", "B"]), answer="${1}")
    pause = agent.run("Go.", plan=steps).pause
    assert [each.args for each in pause.calls] == [{"order": n, "amount": 999} for n in "AB"]
    assert pause.args == pause.calls[0].args and "amount=999" in pause.message
    assert agent.resume(pause.run_id, [pause.args, True]).final_answer == "[999, 999]"
