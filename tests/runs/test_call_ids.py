"""A call's id is stored as the text that released versions wrote."""

import pytest

from plan_and_execute._engine.call_ids import CallId

READ = "2.1.0a1b2c3d4e5f6a7b.3 "
STORED = {
    "": CallId(),
    "call 1": CallId.direct(),
    "call 10/confirm 2": CallId.direct(number=10).approval(2),
    "call 1 around/0.3": CallId.direct().around().question(0).part(3),
    "call 1+ab12/confirm 0": CallId.direct().changed_to("ab12").approval(0),
    "0007": CallId(turn=7),
    "0007/1": CallId(turn=7).question(1),
    "12345.002": CallId(turn=12345).call(2),
    "0001.+000/changed to ab12": CallId(turn=1).call(0, is_added=True).question("changed to ab12"),
    "1000.1 call 1": CallId.direct("1000.1 "),
    f"{READ}0001.000": CallId(READ, 1).call(0),
    "own 0123456789ab": CallId.own("0123456789ab"),
    "foreseen 2.0a1b.1": CallId(name="foreseen 2.0a1b.1"),
}


@pytest.mark.parametrize(("text", "call_id"), STORED.items())
def test_an_id_is_written_and_read_back(text, call_id):
    assert (str(call_id), CallId.parse(text)) == (text, call_id)


def test_a_question_about_the_tenth_call_is_not_about_the_first():
    assert CallId.direct(number=10).approval(0).subject != CallId.direct(number=1)
