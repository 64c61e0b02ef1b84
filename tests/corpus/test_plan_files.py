"""Plan files with code, as version 2 saved them, still load and do the same."""

import pytest

from plan_and_execute import Plan
from tests.corpus.cases import DATA
from tests.corpus.shop import EFFECTS, Story, build
from tests.corpus.stories import call, code, plan

PLAN = plan(
    call("orders"),
    call("price", "${inputs.flower}"),
    {"description": "Write to #all", "tools": [], "depends_on": []},
    call("pay", "${item.customer}-${2}", for_each="${1}"),
    code(
        """
        import math

        def greet(order):  # a comment, and "quotes"
            return send(f"{order.customer}: {note}, {math.ceil(cost / least)} 朵")

        note, cost = ${3}, ${2}
        sent = []
        for order in ${1}:
            if order.status == "late":
                sent.append(greet(order))
        answer(" | ".join(sent))
        """,
        args={"least": 7},
    ),
)
SENT = ["ann: note-all, 14 朵", "cy: note-all, 14 朵"]


@pytest.mark.parametrize("extension", ["json", "yaml"])
def test_it_loads_whole(extension):
    assert Plan.load(DATA / f"version-2.{extension}") == Plan(**PLAN)


@pytest.mark.parametrize("extension", ["json", "yaml", "py"])
def test_it_does_the_same(extension):
    agent = build(Story(), None, log := [])
    loaded = Plan.load(DATA / f"version-2.{extension}")
    result = agent.run("Do it.", plan=loaded, inputs={"flower": "rose"})
    assert (result.status, result.final_answer) == ("completed", f"sent-{SENT[0]} | sent-{SENT[1]}")
    assert [call for call in log if call[0] in EFFECTS] == [
        *[["pay", f"{name}-96"] for name in ("ann", "bo", "cy", "di")],
        *[["send", text] for text in SENT],
    ]
