import io
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from plan_and_execute._plan.drawing.run_view import RunView
from plan_and_execute._progress.updates import apply_event
from plan_and_execute._progress.view import open_view
from tests.display import samples
from tests.display.samples import event

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


class Terminal(io.StringIO):
    def isatty(self):
        return True

    @property
    def is_live(self):
        return self.getvalue().rfind(HIDE_CURSOR) > self.getvalue().rfind(SHOW_CURSOR)


@pytest.fixture(autouse=True)
def capable_terminal(monkeypatch):
    for name, value in {"TERM": "xterm", "COLUMNS": "100", "LINES": "12"}.items():
        monkeypatch.setenv(name, value)


def play(story, stream, **options):
    with closing(open_view(stream, **options)) as view:
        for item in story:
            view.show(item)
    return stream


def without_escapes(text):
    return re.sub(r"\x1b\[(?:[\d;]*m|2K|1A|\?25[hl])|\r", "", text)


def test_a_pipe_gets_plain_lines():
    lines = play(samples.story(), io.StringIO()).getvalue().splitlines()
    assert lines[:3] == [
        "Task: How many roses?",
        "Plan:",
        '  1. search(query="rose price in Beijing")',
    ]
    assert lines[13:] == [
        'Step 1 started: search(query="rose price in Beijing")',
        'Step 2 started: search(query="上海一束玫瑰花的价格")',
        "Retrying step 2 (attempt 2, after 500 ms): timed out",
        "Step 1 completed in 1.0 s: 45 RMB",
        "Step 2 completed in 2.0 s: 五十元",
        "Step 3 started: Find the typical price in RMB",
        "Paused: Call pay?",
        "        pay(amount=80)",
        '  step 3 calls convert(text="五十")',
        "  step 3 convert gave: 50",
        "Step 3 failed in 1.5 s: no price",
        "Replanning: step 3 failed",
        "Run completed: 5.0 s, 2 model calls, 1,234 tokens (1,200 in, 34 out)",
        "Answer: 100 RMB buys 2 bouquets.",
    ]


def test_the_default_stream_is_standard_output(capsys):
    play(samples.story(), None)
    assert capsys.readouterr().out.startswith("Task: How many roses?\n")


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
def test_the_answer_and_the_error_can_be_left_to_the_caller(kind):
    text = play([event("RunFinished", result=samples.failed())], kind(), answer=False).getvalue()
    assert without_escapes(text).startswith("Run partial")
    assert "price" not in text


@pytest.mark.parametrize("told", [True, False])
def test_a_pause_is_told_once(told):
    story = [event("Paused", pause=samples.pause())] * told
    story.append(event("RunFinished", result=samples.paused()))
    assert play(story, io.StringIO()).getvalue().count("Call pay?") == 1


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
def test_text_stays_text(kind):
    shown = without_escapes(
        play(samples.story_saying(" ".join(samples.AWKWARD)), kind()).getvalue()
    )
    assert shown.replace("\n", "").isprintable()
    assert samples.AWKWARD[2] in shown


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize(("encoding", "shown"), [("cp1252", "\\u4e94"), ("gbk", "五十元")])
def test_a_stream_gets_what_it_can_encode(encoding, shown, is_terminal):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    stream.isatty = lambda: is_terminal
    assert shown in play(samples.story(), stream).buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
def test_a_stream_that_closes_does_not_end_the_run(kind):
    stream, (first, *rest) = kind(), samples.story()
    with closing(open_view(stream)) as view:
        view.show(first)
        stream.close()
        for item in rest:
            view.show(item)


def test_a_pause_frees_the_terminal_even_of_other_runs():
    terminal = Terminal()
    with closing(open_view(terminal)) as outer, closing(open_view(terminal)) as inner:
        outer.show(event("RunStarted", task="outer"))
        inner.show(event("RunStarted", task="inner"))
        assert terminal.is_live
        inner.show(event("Paused", pause=samples.pause()))
        assert not terminal.is_live
        inner.show(event("StepStarted", step_id=1, description="go on"))
        assert terminal.is_live
        inner.close()
        assert terminal.is_live
    assert not terminal.is_live
    assert "run 2 | Task: inner" in without_escapes(terminal.getvalue())


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
def test_runs_on_many_threads_share_a_stream(kind):
    stream = kind()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: play(samples.story(), stream), range(4)))
    assert without_escapes(stream.getvalue()).count("Answer: 100 RMB buys 2 bouquets.\n") == 4
    assert stream.getvalue().count(HIDE_CURSOR) == stream.getvalue().count(SHOW_CURSOR)


def test_what_a_tool_prints_is_kept_and_stdout_is_given_back(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stdout", terminal)
    with closing(open_view()) as view:
        view.show(event("RunStarted", task="print"))
        print("[/not markup]", end="", flush=True)
    assert sys.stdout is terminal
    assert "[/not markup]" in terminal.getvalue()


def test_a_piped_stdout_is_not_drawn_into_the_terminal(capsys):
    with closing(open_view(Terminal())) as view:
        view.show(event("RunStarted", task="print"))
        print("data")
    assert capsys.readouterr().out == "data\n"


def test_more_running_steps_than_rows_are_counted():
    starts = [event("StepStarted", step_id=n, description="wait") for n in range(1, 21)]
    starts.append(event("Replanning", reason="a line that prints redraws the live area"))
    assert "and 12 more" in play(starts, Terminal()).getvalue()


def test_the_whole_plan_overrules_steps_that_started_early():
    view, plan = RunView(), samples.roses()
    for step in plan.steps[:2]:
        apply_event(view, event("StepPlanned", step=step))
        apply_event(view, event("StepStarted", step_id=step.id, description="early"))
        apply_event(
            view, event("StepFinished", step_id=step.id, status="completed", result="early")
        )
    plan = plan.model_copy(deep=True)
    plan.steps[0].status = "completed"
    apply_event(view, event("PlanReady", plan=plan))
    assert [record.result for record in view.records.values()] == ["early", None, None, None]
    assert view.activity() == "1 of 4 done"


def test_plain_lines_import_neither_rich_nor_ipython():
    script = (
        "import sys; from plan_and_execute._progress.view import open_view; open_view(); "
        "print({'rich.live', 'IPython'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
