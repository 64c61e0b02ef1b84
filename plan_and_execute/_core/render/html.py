"""Plans and runs as HTML, with no script and nothing to fetch."""

from plan_and_execute._core.plan import Plan
from plan_and_execute._core.render import plain
from plan_and_execute._core.render.elements import (
    CODE,
    MUTED,
    PROSE,
    RULE,
    as_text,
    card,
    details,
    div,
    fact_list,
    panel,
    span,
)
from plan_and_execute._core.render.layout import edges
from plan_and_execute._core.render.svg import inline_svg
from plan_and_execute._core.render.theme import AMBER, COLOURS, GREY, RED, tint
from plan_and_execute._core.render.timeline import timeline
from plan_and_execute._core.result import RunResult
from plan_and_execute._core.step import Step
from plan_and_execute._core.text import excerpt
from plan_and_execute._runtime.progress.run_view import RunView

_TASK_CHARS = 1_000
_ANSWER_CHARS = 100_000
_ERROR_CHARS = 4_000
_DASHED_ARROWS = "A dashed arrow carries no data. Read-only tools do not wait for it."


def plan_to_html(plan: Plan) -> str:
    """A diagram, and under it every step in full."""
    heading = div("font-weight:600;font-size:15px", _plan_heading(plan))
    return card(heading, _fallback(plan), _plan(plan))


def result_to_html(result: RunResult) -> str:
    """The outcome, a timeline whose rows unfold to the steps' results, and usage."""
    return run_to_html(RunView.of(result))


def run_to_html(board: RunView, *, unfold_plan: bool = False) -> str:
    """A run, finished or not."""
    asked = board.pause.plan if board.pause else None
    plan = board.plan if asked is None else asked
    unfolded = unfold_plan or asked is not None
    # A redrawn output folds up again, so a run under way leaves the plan to its timeline.
    with_plan = unfolded or (plan.steps and board.status != "running")
    return card(
        _header(board),
        _outcome(board),
        _fallback(board.plan),
        timeline(board),
        *(div(f"{MUTED};{PROSE};margin-top:6px", as_text(note)) for note in board.notes),
        _folded_plan(plan, unfolded) if with_plan else "",
        _footer(board),
    )


def _header(board: RunView) -> str:
    status = board.activity() if board.status == "running" else board.status.capitalize()
    badge = (
        "white-space:nowrap;margin-left:12px;padding:1px 10px;border-radius:12px;font-size:12px;"
        f"font-weight:600;background-color:{tint(COLOURS[board.status], 0.22)}"
    )
    task = as_text(excerpt(board.task, _TASK_CHARS))
    return div(
        "display:flex;align-items:baseline;justify-content:space-between",
        span(f"{PROSE};font-weight:600;font-size:14px", task),
        span(badge, status),
    )


def _outcome(board: RunView) -> str:
    panels = []
    if board.error is not None:
        panels.append(panel("Error", excerpt(board.error, _ERROR_CHARS), RED))
    if board.pause is not None:
        panels.append(panel("Waiting for a decision", plain.pause_text(board.pause), AMBER))
    if board.answer:
        colour = COLOURS[board.status] if board.status in ("completed", "running") else GREY
        answer = excerpt(board.answer, _ANSWER_CHARS)
        panels.append(panel(plain.answer_heading(board.status), answer, colour, size=15))
    return "".join(panels)


def _fallback(plan: Plan) -> str:
    if plan.fallback is None:
        return ""
    return panel("Note", plain.fallback_text(plan.fallback), AMBER)


def _footer(board: RunView) -> str:
    if board.usage is None:
        return ""
    parts = [plain.seconds(board.at), plain.usage_text(board.usage), f"run {board.run_id}"]
    roles = [
        f"{role}: {plain.usage_text(usage)}"
        for role, usage in board.usage.by_role.items()
        if usage.model_calls
    ]
    return div(
        f"{MUTED};margin-top:10px;overflow-wrap:anywhere",
        div("", as_text(" · ".join(parts))),
        div("", as_text(" · ".join(roles))) if len(roles) > 1 else "",
    )


def _plan_heading(plan: Plan) -> str:
    return f"Plan of {plain.count(len(plan.steps), 'step')}"


def _folded_plan(plan: Plan, unfolded: bool) -> str:
    summary = span(f"{MUTED};font-weight:600", _plan_heading(plan))
    return details(f"border-top:{RULE};padding-top:6px", summary, _plan(plan), unfolded=unfolded)


def _plan(plan: Plan) -> str:
    parts = []
    if plan.steps:
        # A sanitiser that drops the SVG's tags leaves its words behind: size 0 hides them.
        frame = "margin:8px 0;max-height:560px;overflow:auto;font-size:0px"
        parts.append(div(frame, inline_svg(plan)))
    if not all(edge.certain for edge in edges(plan.steps)):
        parts.append(div(f"{MUTED};margin-bottom:8px", _DASHED_ARROWS))
    parts += [_listed_step(step) for step in plan.steps]
    if plan.answer is not None:
        parts.append(panel("Answer template", plan.answer, GREY))
    return "".join(parts)


def _listed_step(step: Step) -> str:
    facts = plain.step_facts(step)
    if step.status != "pending":
        facts.append(("status", step.status))
    is_call = step.tool is not None and not step.description
    title = div(CODE if is_call else PROSE, as_text(plain.step_title(step)))
    return div(
        f"display:flex;align-items:baseline;padding:5px 0;border-top:{RULE}",
        span(f"{MUTED};min-width:28px", str(step.id)),
        div("min-width:0", title, fact_list(facts)),
    )
