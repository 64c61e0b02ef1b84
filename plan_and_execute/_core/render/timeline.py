"""A run's steps as bars on one axis, each row unfolding to its result."""

from plan_and_execute._core.records import StepRecord
from plan_and_execute._core.render import plain
from plan_and_execute._core.render.elements import (
    CLIPPED,
    CODE,
    MUTED,
    PROSE,
    RULE,
    as_text,
    details,
    div,
    fact_list,
    span,
)
from plan_and_execute._core.render.theme import COLOURS, GREY, MARKS, RED, tint
from plan_and_execute._core.text import excerpt, length_cap
from plan_and_execute._runtime.progress.run_view import RunView

_DESCRIPTION_CHARS = 1_000
_RESULT_CHARS = 4_000
_ALL_RESULTS_CHARS = 60_000


def timeline(board: RunView) -> str:
    records = list(board.records.values())
    if not records:
        return ""
    lengths = [len(text or "") for record in records for text in (record.result, record.error)]
    limit = min(_RESULT_CHARS, length_cap(lengths, _ALL_RESULTS_CHARS))
    # The axis covers the steps alone: beside a slow planner, quick tools would all be dots.
    start = min((r.started for r in records if r.started is not None), default=0)
    end = max((_end(r, board) for r in records if r.started is not None), default=start)
    rows = [
        details(
            f"border-top:{RULE};padding:4px 0",
            _row(_row_label(record, board), _bar(record, board, start, end), _row_time(record)),
            _step_body(record, board, limit),
        )
        for record in records
    ]
    axis = span("", "0") + span("float:right", plain.seconds(end - start))
    heading = _row(span("font-weight:600", "Steps"), axis if end > start else "", "")
    return div("margin-top:12px", div(f"{MUTED};margin:0 0 2px 16px", heading), *rows)


def _end(record: StepRecord, board: RunView) -> float:
    return board.at if record.finished is None else record.finished


def _row(label: str, bar: str, time: str) -> str:
    return span(
        "display:flex;align-items:center",
        span(f"{CLIPPED};width:58%;margin-right:12px", label)
        + span("display:block;width:42%", bar)
        + span(f"{MUTED};min-width:72px;text-align:right;white-space:nowrap", time),
    )


def _row_label(record: StepRecord, board: RunView) -> str:
    mark = f"display:inline-block;width:14px;font-weight:700;color:{COLOURS[record.status]}"
    number = f"{MUTED};display:inline-block;min-width:16px;text-align:right"
    label = span(mark, MARKS[record.status]) + span(number, str(record.id))
    label += span("margin-left:4px", as_text(plain.one_line(record.description, 200)))
    running = record.status == "running"
    glimpse = board.step_activity(record.id) if running else record.error or record.result
    if glimpse:
        label += span("opacity:0.72", f"→ {as_text(plain.one_line(glimpse, 60))}")
    return label


def _row_time(record: StepRecord) -> str:
    return plain.time_taken(record) if record.status == "completed" else record.status


def _bar(record: StepRecord, board: RunView, start: float, end: float) -> str:
    shape = "display:block;height:8px;border-radius:4px"
    bar = ""
    if record.started is not None:
        scale = 100 / ((end - start) or 1)
        width = max((_end(record, board) - record.started) * scale, 1.5)
        left = min((record.started - start) * scale, 100 - width)
        place = f"margin-left:{left:.1f}%;width:{width:.1f}%"
        bar = span(f"{shape};{place};background-color:{COLOURS[record.status]}", "")
    return span(f"{shape};background-color:{tint(GREY, 0.14)}", bar)


def _step_body(record: StepRecord, board: RunView, limit: int) -> str:
    facts = plain.record_facts(record)
    if board.usage is not None and record.id in board.usage.by_step:
        facts.append(("usage", plain.usage_text(board.usage.by_step[record.id])))
    block = f"{CODE};margin-top:4px;padding:6px 10px;border-radius:6px;max-height:20em"
    return div(
        "margin:4px 0 4px 34px",
        div(PROSE, as_text(excerpt(record.description, _DESCRIPTION_CHARS))),
        fact_list(facts),
        *(
            div(
                f"{block};overflow:auto;background-color:{tint(colour, 0.11)}",
                as_text(excerpt(text, limit)),
            )
            for text, colour in ((record.error, RED), (record.result, GREY))
            if text
        ),
    )
