"""A run as HTML, with no script and nothing to fetch.

Its steps are bars on one axis, and each row unfolds to the step's result.
"""

from plan_and_execute._plan.drawing import pauses, plain, run_view
from plan_and_execute._plan.drawing.answers import markdown_of, prose_html, with_titles
from plan_and_execute._plan.drawing.exhibits import grid_of, last_table, pictures, table_name
from plan_and_execute._plan.drawing.html import (
    BLOCK,
    CELL,
    CLIPPED,
    CODE,
    MUTED,
    PROSE,
    RULE,
    as_text,
    box,
    card,
    code_block,
    details,
    div,
    fact_list,
    fallback_panel,
    grid,
    image,
    panel,
    plan_body,
    plan_heading,
    span,
    step_code,
    table,
)
from plan_and_execute._plan.drawing.plain import AMBER, COLOURS, GREY, MARKS, RED, tint
from plan_and_execute._plan.drawing.run_view import RunView
from plan_and_execute._plan.resolving import shape
from plan_and_execute._plan.result_parts import Pause, StepRecord
from plan_and_execute._plan.values.figures import is_figure
from plan_and_execute._plan.values.rows import rows_of
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import TABLE_CHARS, excerpt, length_cap

_TASK_CHARS = 1_000
_ANSWER_CHARS = TABLE_CHARS + 20_000
_ERROR_CHARS = 4_000
_DESCRIPTION_CHARS = 1_000
_CODE_LINES = 100
_RESULT_CHARS = 4_000
_ALL_RESULTS_CHARS = 60_000
_EXACT_CELL = f"{CELL};white-space:pre-wrap"
_HEADING = f"{MUTED};font-weight:600"
_FOLD = f"border-top:{RULE};padding:4px 0"


def run_to_html(view: RunView, *, unfold_plan: bool = False, has_controls: bool = False) -> str:
    """A run, finished or not. With `has_controls`, those are to show how it can be decided."""
    view = view.as_drawn()
    asked = view.pause.plan if view.pause else None
    plan = view.plan if asked is None else asked
    unfolded = unfold_plan or asked is not None
    # A redrawn output folds up again, so a run under way leaves the plan to its timeline.
    with_plan = unfolded or (plan.steps and view.status != "running")
    plan_title = span(_HEADING, plan_heading(plan))
    return card(
        _header(view),
        div(MUTED, as_text(run_view.routines_text(view.routines))) if view.routines else "",
        _outcome(view, has_controls),
        _exhibits(view),
        fallback_panel(view.plan),
        _timeline(view),
        *(div(f"{MUTED};{PROSE};margin-top:6px", as_text(note)) for note in view.notes),
        details(_FOLD, plan_title, plan_body(plan), unfolded=unfolded) if with_plan else "",
        _footer(view),
    )


def _header(view: RunView) -> str:
    status = view.activity() if view.status == "running" else view.status.capitalize()
    badge = (
        "white-space:nowrap;margin-left:12px;padding:1px 10px;border-radius:12px;font-size:12px;"
        f"font-weight:600;background-color:{tint(COLOURS[view.status], 0.22)}"
    )
    task = as_text(excerpt(view.task, _TASK_CHARS))
    return div(
        "display:flex;align-items:baseline;justify-content:space-between",
        span(f"{PROSE};font-weight:600;font-size:14px", task),
        span(badge, status),
    )


def _outcome(view: RunView, has_controls: bool) -> str:
    panels = []
    if view.error is not None:
        panels.append(panel("Error", excerpt(view.error, _ERROR_CHARS), RED))
    if view.pause is not None:
        panels += _pause(view.pause, has_controls)
    if view.answer:
        colour = COLOURS[view.status] if view.status in ("completed", "running") else GREY
        answer = excerpt(with_titles(markdown_of(view), view), _ANSWER_CHARS)
        panels.append(box(run_view.answer_heading(view.status), prose_html(answer), colour, 15))
    panels += [panel("Note", "\n".join(view.warnings), AMBER)] if view.warnings else []
    return "".join(panels)


def _pause(pause: Pause, has_controls: bool) -> list[str]:
    brief, apart = pauses.set_apart(pause)
    parts = [panel("Waiting for a decision", pauses.question_of(brief), AMBER)]
    if brief.calls and not has_controls:
        parts.append(table(pauses.call_rows(brief.calls), style=f"{CELL};{CODE}"))
    for name, each in apart.items():
        shown = code_block(each) if isinstance(each, str) else grid(each, _EXACT_CELL)
        parts.append(_headed(name, div("max-height:480px;overflow:auto", shown)))
    return parts if has_controls else [*parts, code_block(pauses.resume_line(pause), "python")]


def _exhibits(view: RunView) -> str:
    """Each picture, and the last table unless the answer or the pause shows data of its own."""
    shown = [(n, image(picture)) for n, picture in pictures(view.results)]
    if view.pause is None or not pauses.set_apart(view.pause)[1]:
        shown += [(n, grid(rows)) for n, rows in last_table(view.outputs, view.answer)]
    return "".join(_headed(f"From step {step_id}", content) for step_id, content in shown)


def _headed(heading: str, content: str) -> str:
    return div("margin-top:10px", div(_HEADING, as_text(heading)), content)


def _footer(view: RunView) -> str:
    if view.usage is None:
        return ""
    parts = [plain.seconds(view.at), run_view.usage_text(view.usage), f"run {view.run_id}"]
    roles = [
        f"{role}: {run_view.usage_text(usage)}"
        for role, usage in view.usage.by_role.items()
        if usage.model_calls
    ]
    return div(
        f"{MUTED};margin-top:10px;overflow-wrap:anywhere",
        div("", as_text(" · ".join(parts))),
        div("", as_text(" · ".join(roles))) if len(roles) > 1 else "",
    )


def _timeline(view: RunView) -> str:
    records = list(view.records.values())
    if not records:
        return ""
    lengths = [len(text or "") for record in records for text in (record.result, record.error)]
    limit = min(_RESULT_CHARS, length_cap(lengths, _ALL_RESULTS_CHARS))
    # The axis covers the steps alone: beside a slow planner, quick tools would all be dots.
    start = min((r.started for r in records if r.started is not None), default=0)
    end = max((_end(r, view) for r in records if r.started is not None), default=start)
    rows = [
        details(
            _FOLD,
            _row(_row_label(record, view), _bar(record, view, start, end), _row_time(record)),
            _step_body(record, view, limit),
        )
        + "".join(_call_row(call, view, start, end) for call in view.call_records(record.id))
        for record in records
    ]
    axis = span("", "0") + span("float:right", plain.seconds(end - start))
    heading = _row(span("font-weight:600", "Steps"), axis if end > start else "", "")
    return div("margin-top:12px", div(f"{MUTED};margin:0 0 2px 16px", heading), *rows)


def _call_row(call: StepRecord, view: RunView, start: float, end: float) -> str:
    mark = f"margin-left:34px;font-weight:700;color:{COLOURS[call.status]}"
    text = call.description + (f" → {call.error}" if call.error else "")
    label = span(mark, MARKS[call.status]) + span("", as_text(plain.one_line(text, 200)))
    row = _row(label, _bar(call, view, start, end), _row_time(call))
    return div("margin:0 0 2px 16px;font-size:12px", row)


def _end(record: StepRecord, view: RunView) -> float:
    return view.at if record.finished is None else record.finished


def _row(label: str, bar: str, time: str) -> str:
    return span(
        "display:flex;align-items:center",
        span(f"{CLIPPED};width:58%;margin-right:12px", label)
        + span("display:block;width:42%", bar)
        + span(f"{MUTED};min-width:72px;text-align:right;white-space:nowrap", time),
    )


def _row_label(record: StepRecord, view: RunView) -> str:
    mark = f"display:inline-block;width:14px;font-weight:700;color:{COLOURS[record.status]}"
    number = f"{MUTED};display:inline-block;min-width:16px;text-align:right"
    label = span(mark, MARKS[record.status]) + span(number, str(record.id))
    label += span("margin-left:4px", as_text(plain.one_line(view.label(record), 200)))
    running = record.status == "running"
    glimpse = view.step_activity(record.id) if running else record.error or record.result
    glimpse = with_titles(glimpse or "", view, str)
    if is_table(value := view.outputs.get(record.id)) and not is_figure(value):
        glimpse = shape(value)
    elif (rows := rows_of(value)) is not None:
        glimpse = f"a {table_name(rows)}"
    if glimpse:
        label += span("opacity:0.72", f"→ {as_text(plain.one_line(glimpse, 60))}")
    return label


def _row_time(record: StepRecord) -> str:
    return run_view.time_taken(record) if record.status == "completed" else record.status


def _bar(record: StepRecord, view: RunView, start: float, end: float) -> str:
    shape = "display:block;height:8px;border-radius:4px"
    bar = ""
    if record.started is not None:
        scale = 100 / ((end - start) or 1)
        width = max((_end(record, view) - record.started) * scale, 1.5)
        left = min((record.started - start) * scale, max(100 - width, 0))
        place = f"margin-left:{left:.1f}%;width:{width:.1f}%"
        bar = span(f"{shape};{place};background-color:{COLOURS[record.status]}", "")
    return span(f"{shape};background-color:{tint(GREY, 0.14)}", bar)


def _step_body(record: StepRecord, view: RunView, limit: int) -> str:
    facts = run_view.record_facts(record)
    if view.usage is not None and record.id in view.usage.by_step:
        facts.append(("usage", run_view.usage_text(view.usage.by_step[record.id])))
    step = view.step(record.id)
    code = step_code(step, _CODE_LINES) if step else ""
    if code and (calls := view.calls_finished[record.id]):
        facts.append(("calls", f"{calls:,}"))
    title = step.description if step and code else record.description
    rows = grid_of(view.outputs.get(record.id)) if limit >= _RESULT_CHARS // 2 else None
    parts = [div(PROSE, as_text(excerpt(title, _DESCRIPTION_CHARS))), code, fact_list(facts)]
    parts += [grid(rows)] if rows else []
    for text, colour in ((record.error, RED), (None if rows else record.result, GREY)):
        if text:
            shown = as_text(excerpt(with_titles(text, view, str), limit))
            parts.append(div(f"{BLOCK}{tint(colour, 0.11)};max-height:20em;overflow:auto", shown))
    return div("margin:4px 0 4px 34px", *parts)
