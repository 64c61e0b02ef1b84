"""A plan as HTML, with no script and nothing to fetch."""

from plan_and_execute._core.render import plain
from plan_and_execute._core.render.code import step_code
from plan_and_execute._core.render.elements import (
    CODE,
    MUTED,
    PROSE,
    RULE,
    as_text,
    card,
    div,
    fact_list,
    panel,
    span,
)
from plan_and_execute._core.render.layout import edges
from plan_and_execute._core.render.svg import inline_svg
from plan_and_execute._core.render.theme import AMBER, GREY
from plan_and_execute._core.step import PlanLike, Step

_DASHED_ARROWS = "A dashed arrow carries no data. Read-only tools do not wait for it."


def plan_to_html(plan: PlanLike) -> str:
    """A diagram, and under it every step in full."""
    heading = div("font-weight:600;font-size:15px", plan_heading(plan))
    return card(heading, fallback_panel(plan), plan_body(plan))


def fallback_panel(plan: PlanLike) -> str:
    if plan.fallback is None:
        return ""
    return panel("Note", plain.fallback_text(plan.fallback), AMBER)


def plan_heading(plan: PlanLike) -> str:
    return f"Plan of {plain.count(len(plan.steps), 'step')}"


def plan_body(plan: PlanLike) -> str:
    parts = []
    if plan.steps:
        # A sanitiser that drops the SVG's tags leaves its words behind: size 0 hides them.
        frame = "margin:8px 0;max-height:560px;overflow:auto;font-size:0px"
        parts.append(div(frame, inline_svg(plan.steps)))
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
        div("min-width:0", title, step_code(step), fact_list(facts)),
    )
