from queue import Queue

import pytest

from tests.display import samples
from tests.display.samples import event

pytest.importorskip("IPython")

from plan_and_execute._progress import notebook


@pytest.fixture
def drawn(monkeypatch):
    draws = Queue()

    def publish(data, *, transient, update):
        draws.put((data["text/html"], transient["display_id"], update))

    monkeypatch.setattr(notebook, "publish_display_data", publish)
    return draws


def test_a_burst_of_events_is_drawn_a_few_times_in_one_output(drawn, monkeypatch):
    monkeypatch.setattr(notebook, "_SECONDS_BETWEEN_DRAWS", 600)
    view = notebook.NotebookView()
    for item in samples.story():
        view.show(item)
    view.close()
    (_, paused, last), ids, updates = zip(*drawn.queue, strict=True)
    assert updates == (False, True, True)
    assert len(set(ids)) == 1
    assert "Waiting for a decision" in paused
    assert "100 RMB buys 2 bouquets." in last
    assert "Replanning: step 3 failed" in last


def test_an_event_followed_by_silence_is_still_drawn(drawn):
    view = notebook.NotebookView()
    view.show(event("RunStarted", task="wait"))
    view.show(event("StepStarted", step_id=1, description="a slow step"))
    drawn.get()
    assert "a slow step" in drawn.get(timeout=30)[0]
    view.close()


def test_a_run_that_raises_is_not_left_looking_busy(drawn):
    view = notebook.NotebookView()
    for item in samples.story()[:-1]:
        view.show(item)
    view.close()
    draws = drawn.qsize()
    view.close()
    assert drawn.qsize() == draws
    assert "Stopped" in drawn.queue[-1][0]
    assert "Incomplete answer" in drawn.queue[-1][0]


def test_a_retried_summary_starts_afresh(drawn):
    view = notebook.NotebookView()
    view.show(event("AnswerToken", text="first try"))
    view.show(event("Retrying", attempt=2, delay=0, error="cut off"))
    view.show(event("AnswerToken", text="second try"))
    view.close()
    assert "first try" not in drawn.queue[-1][0]
    assert "second try" in drawn.queue[-1][0]
