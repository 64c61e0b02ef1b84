import pytest
from langchain_core.language_models import FakeListChatModel

from benchmarks import real_model
from benchmarks.tasks import held_out, tuning
from benchmarks.tasks.scoring import is_right


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("$1,216.00.", True),
        ("32 * 38 = 1216 for 7 days", True),
        ("1216, or maybe 1300", False),
        ("12160", False),
        ("-1216", False),
        ("I cannot tell.", False),
    ],
)
def test_an_answer_must_end_on_the_right_number(answer, right):
    assert is_right("What is earned in 7 days?", 1216, answer) is right


def test_no_tool_is_in_both_splits():
    tuned, unseen = (
        {tool.__name__ for tool_set in split.TOOL_SETS for tool in tool_set.tools}
        for split in (tuning, held_out)
    )
    assert tuned.isdisjoint(unseen)


def test_right_answers_and_model_calls_are_counted():
    reply = '{"steps": [{"tool": "get_price", "args": {"item": "pen"}}], "answer": "21"}'
    llm = FakeListChatModel(responses=[reply])
    score = real_model.measure(real_model.ours, llm, tuning.TOOL_SETS[:1], per_set=2, max_calls=4)
    assert (score.tasks, score.right, score.calls) == (2, 1, 2)
