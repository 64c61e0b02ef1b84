"""Plans and runs as HTML.

Every style is inline. Nothing then leaks into the page, outputs cannot clash, and the look
survives the sanitiser that removes style sheets from an untrusted notebook.
"""

from html import escape

from plan_and_execute.display import plain
from plan_and_execute.display.board import Board
from plan_and_execute.display.diagram import inline_svg
from plan_and_execute.display.theme import AMBER, COLOURS, GREY, MARKS, MONO, RED, SANS, tint
from plan_and_execute.plan.models import Plan, Step
from plan_and_execute.plan.text import excerpt, fair_share
from plan_and_execute.result import RunResult, StepRecord

_TASK_CHARS = 1_000
_ANSWER_CHARS = 100_000
_RESULT_CHARS = 4_000
_ALL_RESULTS_CHARS = 60_000

_RULE = f"1px solid {tint(GREY, 0.25)}"
_MUTED = "opacity:0.72;font-size:12px"
_PROSE = "white-space:pre-wrap;overflow-wrap:anywhere"
_CODE = f"{_PROSE};font-family:{MONO};font-size:12px"
_CLIPPED = "overflow:hidden;text-overflow:ellipsis;white-space:nowrap"
_SUMMARY = "cursor:pointer;display:list-item;list-style-position:outside;margin-left:16px"


def plan_to_html(plan: Plan) -> str:
    """A diagram, and under it every step in full."""
    heading = _div("font-weight:600;font-size:15px", _plan_heading(plan))
    return _card(heading, _fallback(plan), _plan(plan))


def result_to_html(result: RunResult) -> str:
    """The outcome, a timeline whose rows unfold to the steps' results, and usage."""
    return board_to_html(Board.of(result))


def board_to_html(board: Board, *, unfold_plan: bool = False) -> str:
    """A run, finished or not."""
    asked = board.pause.plan if board.pause else None
    plan = board.plan if asked is None else asked
    unfolded = unfold_plan or asked is not None
    # A redrawn output folds up again, so a run under way leaves the plan to its timeline.
    with_plan = unfolded or (plan.steps and board.status != "running")
    return _card(
        _header(board),
        _outcome(board),
        _fallback(board.plan),
        _timeline(board),
        *(_div(f"{_MUTED};{_PROSE};margin-top:6px", _text(note)) for note in board.notes),
        _folded_plan(plan, unfolded) if with_plan else "",
        _footer(board),
    )


def _text(text: str) -> str:
    return escape(plain.inert(text))


def _div(style: str, *content: str) -> str:
    return f'<div style="{style}">{"".join(content)}</div>'


def _span(style: str, content: str) -> str:
    return f'<span style="{style}">{content}</span> '


def _details(style: str, summary: str, body: str, *, unfolded: bool = False) -> str:
    return (
        f'<details style="{style}"{" open" if unfolded else ""}>'
        f'<summary style="{_SUMMARY}">{summary}</summary>{body}</details>'
    )


def _card(*content: str) -> str:
    style = (
        f"font-family:{SANS};font-size:13px;line-height:1.5;text-align:left;max-width:960px;"
        f"box-sizing:border-box;margin:4px 0;padding:14px 16px;border:{_RULE};border-radius:10px"
    )
    # The classes keep MathJax, old and new, from reading "$5 or $6" as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(content)}</div>'


def _panel(heading: str, text: str, colour: str, size: int = 13) -> str:
    return _div(
        f"margin-top:10px;padding:8px 12px;border-radius:6px;border-left:3px solid {colour};"
        f"background-color:{tint(colour, 0.11)}",
        _div(f"{_MUTED};font-weight:600", heading),
        f'<div dir="auto" style="{_PROSE};font-size:{size}px;text-align:start">{_text(text)}</div>',
    )


def _header(board: Board) -> str:
    status = board.activity() if board.status == "running" else board.status.capitalize()
    badge = (
        "white-space:nowrap;margin-left:12px;padding:1px 10px;border-radius:12px;font-size:12px;"
        f"font-weight:600;background-color:{tint(COLOURS[board.status], 0.22)}"
    )
    task = _text(excerpt(board.task, _TASK_CHARS))
    return _div(
        "display:flex;align-items:baseline;justify-content:space-between",
        _span(f"{_PROSE};font-weight:600;font-size:14px", task),
        _span(badge, status),
    )


def _outcome(board: Board) -> str:
    panels = []
    if board.error is not None:
        panels.append(_panel("Error", excerpt(board.error, _RESULT_CHARS), RED))
    if board.pause is not None:
        panels.append(_panel("Waiting for a decision", plain.pause_text(board.pause), AMBER))
    if board.answer:
        colour = COLOURS[board.status] if board.status in ("completed", "running") else GREY
        answer = excerpt(board.answer, _ANSWER_CHARS)
        panels.append(_panel(plain.answer_heading(board.status), answer, colour, size=15))
    return "".join(panels)


def _fallback(plan: Plan) -> str:
    if plan.fallback is None:
        return ""
    return _panel("Note", plain.fallback_text(plan.fallback), AMBER)


def _footer(board: Board) -> str:
    if board.usage is None:
        return ""
    parts = [plain.seconds(board.at), plain.usage_text(board.usage), f"run {board.run_id}"]
    roles = [f"{role}: {plain.usage_text(usage)}" for role, usage in board.usage.by_role.items()]
    return _div(
        f"{_MUTED};margin-top:10px;overflow-wrap:anywhere",
        _div("", _text(" · ".join(parts))),
        _div("", _text(" · ".join(roles))) if len(roles) > 1 else "",
    )


def _timeline(board: Board) -> str:
    records = list(board.records.values())
    if not records:
        return ""
    lengths = [len(text or "") for record in records for text in (record.result, record.error)]
    limit = min(_RESULT_CHARS, fair_share(lengths, _ALL_RESULTS_CHARS))
    # The axis covers the steps alone: beside a slow planner, quick tools would all be dots.
    start = min((r.started for r in records if r.started is not None), default=0)
    end = max((_end(r, board) for r in records if r.started is not None), default=start)
    rows = [
        _details(
            f"border-top:{_RULE};padding:4px 0",
            _row(_row_label(record, board), _bar(record, board, start, end), _row_time(record)),
            _step_body(record, board, limit),
        )
        for record in records
    ]
    axis = _span("", plain.seconds(start)) + _span("float:right", _axis_end(start, end))
    heading = _row(_span("font-weight:600", "Steps"), axis if end > start else "", "")
    return _div("margin-top:12px", _div(f"{_MUTED};margin:0 0 2px 16px", heading), *rows)


def _axis_end(start: float, end: float) -> str:
    return f"+{plain.seconds(end - start)}"


def _end(record: StepRecord, board: Board) -> float:
    return board.at if record.finished is None else record.finished


def _row(label: str, bar: str, time: str) -> str:
    return _span(
        "display:flex;align-items:center",
        _span(f"{_CLIPPED};width:58%;margin-right:12px", label)
        + _span("display:block;width:42%", bar)
        + _span(f"{_MUTED};min-width:72px;text-align:right;white-space:nowrap", time),
    )


def _row_label(record: StepRecord, board: Board) -> str:
    mark = f"display:inline-block;width:14px;font-weight:700;color:{COLOURS[record.status]}"
    label = _span(mark, MARKS[record.status]) + _span(_MUTED, str(record.id))
    label += _span("margin-left:4px", _text(plain.one_line(record.description, 200)))
    running = record.status == "running"
    glimpse = board.step_activity(record.id) if running else record.error or record.result
    if glimpse:
        label += _span("opacity:0.72", f"→ {_text(plain.one_line(glimpse, 60))}")
    return label


def _row_time(record: StepRecord) -> str:
    return plain.time_taken(record) if record.status == "completed" else record.status


def _bar(record: StepRecord, board: Board, start: float, end: float) -> str:
    shape = "display:block;height:8px;border-radius:4px"
    bar = ""
    if record.started is not None:
        scale = 100 / ((end - start) or 1)
        width = max((_end(record, board) - record.started) * scale, 1.5)
        left = min((record.started - start) * scale, 100 - width)
        place = f"margin-left:{left:.1f}%;width:{width:.1f}%"
        bar = _span(f"{shape};{place};background-color:{COLOURS[record.status]}", "")
    return _span(f"{shape};background-color:{tint(GREY, 0.14)}", bar)


def _step_body(record: StepRecord, board: Board, limit: int) -> str:
    facts = [("status", plain.outcome_text(record)), *plain.record_facts(record)]
    if board.usage is not None and record.id in board.usage.by_step:
        facts.append(("usage", plain.usage_text(board.usage.by_step[record.id])))
    block = f"{_CODE};margin-top:4px;padding:6px 10px;border-radius:6px;max-height:20em"
    return _div(
        "margin:4px 0 4px 34px",
        _div(_PROSE, _text(excerpt(record.description, _TASK_CHARS))),
        _facts(facts),
        *(
            _div(
                f"{block};overflow:auto;background-color:{tint(colour, 0.11)}",
                _text(excerpt(text, limit)),
            )
            for text, colour in ((record.error, RED), (record.result, GREY))
            if text
        ),
    )


def _facts(facts: list[tuple[str, str]]) -> str:
    return "".join(
        _div("", _span(_MUTED, f"{name}:"), _span(_CODE, _text(value))) for name, value in facts
    )


def _plan_heading(plan: Plan) -> str:
    return f"Plan of {plain.count(len(plan.steps), 'step')}"


def _folded_plan(plan: Plan, unfolded: bool) -> str:
    summary = _span(f"{_MUTED};font-weight:600", _plan_heading(plan))
    return _details(f"border-top:{_RULE};padding-top:6px", summary, _plan(plan), unfolded=unfolded)


def _plan(plan: Plan) -> str:
    parts = [_listed_step(step) for step in plan.steps]
    if plan.steps:
        parts.insert(0, _div("margin:8px 0;max-height:560px;overflow:auto", inline_svg(plan)))
    if plan.answer is not None:
        parts.append(_panel("Answer template", plan.answer, GREY))
    return "".join(parts)


def _listed_step(step: Step) -> str:
    facts = plain.step_facts(step)
    if step.status != "pending":
        facts.append(("status", step.status))
    title = _div(_PROSE if step.description else _CODE, _text(plain.step_title(step)))
    return _div(
        f"display:flex;align-items:baseline;padding:5px 0;border-top:{_RULE}",
        _span(f"{_MUTED};min-width:28px", str(step.id)),
        _div("min-width:0", title, _facts(facts)),
    )
