"""The views name the routine that a run used, and show its calls."""

import re
from pathlib import Path

from plan_and_execute import Plan
from plan_and_execute._plan.drawing.run_view import run_lines
from plan_and_execute._plan.result import view_of
from tests.routines.office import CALLS, CANCEL, write


def test_the_notebook_and_the_terminal_name_it_and_show_its_calls(office, capsys):
    write(CANCEL)
    result = office.agent(CALLS, verbose=True).run("Drop it.")
    printed, html = capsys.readouterr().out, result._repr_html_()
    for shown in (printed, html.replace("&quot;", '"')):
        assert "Used the routine cancel_next_meeting" in shown
        assert 'answer(cancel_next_meeting("Nia"))' in shown.partition("meetings(name=")[0]
        assert shown.index('meetings(name="Nia")') < shown.index("cancel(id=21)")
    assert len(re.findall(r"margin-left:[\d.]+%", html)) == 3  # a bar for the step and each call
    [step], (read, effect) = result.steps, view_of(result).call_records(1)
    assert step.started <= read.started <= read.finished <= effect.started <= step.finished


def test_a_saved_run_lists_the_calls_without_their_times(office):
    job = Plan.load(write(CANCEL))
    run_id = office.agent(store="runs.db").run("Go.", plan=job, inputs={"name": "Nia"}).run_id
    lines = run_lines(view_of(office.agent(store="runs.db").get_run(run_id)))
    assert {"Used the routine cancel_next_meeting", "   [completed] cancel(id=21)"} <= {*lines}


def test_many_calls_are_summed_up_and_hide_no_failure(office):
    Path("job.py").write_text('for n in range(20):\n    cancel(n if n < 19 else "x")')
    office.tools[1].__annotations__.clear()
    office.cancelled = type("Picky", (list,), {"append": lambda self, n: n + 1})()
    records = view_of(office.agent().run("Go.", plan=Plan.load("job.py"))).call_records(1)
    assert [(r.description, r.status) for r in records[11:]] == [
        ("cancel(id=11)", "completed"),
        ("and 8 more calls", "failed"),
    ]


def test_a_bar_that_fills_the_timeline_begins_at_its_edge(office):
    result = office.agent().run("Go.", plan=Plan(steps=[{"id": 1, "code": "1"}]))
    for thousandths in range(1, 100):  # some of these round to just over 100%
        result.steps[0].started, result.steps[0].finished = 0, thousandths / 1000
        assert "margin-left:0.0%;width:100.0%" in result._repr_html_()
