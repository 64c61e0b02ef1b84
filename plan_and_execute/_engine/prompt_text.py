"""What a step, the planner and the summarizer are told of the run so far."""

from collections.abc import Iterable, Iterator
from typing import Any

from plan_and_execute._core.blocks import readable
from plan_and_execute._core.program.writing import as_python
from plan_and_execute._core.records import Skip
from plan_and_execute._core.references import needs, references_in, steps_referred_to, templates_of
from plan_and_execute._core.render.plain import count
from plan_and_execute._core.replies.returns import request
from plan_and_execute._core.step import Step, step_label
from plan_and_execute._core.text import call_text, excerpt, length_cap, to_text
from plan_and_execute._engine.state import RunState
from plan_and_execute._engine.work import StepState, WorkItem

_LABEL_CHARS = 200
_GLIMPSE_CHARS = 300
_CODE_CHARS = 4000


def step_prompt(work: WorkItem, run: RunState) -> tuple[str, str]:
    """A step's description with its values in place, and its context."""
    step, values = work.state.step, run.resolver_for(work)
    budget = run.settings.limits.max_context_chars
    if run.settings.usable_by(step):
        budget = room_for_turn(budget, 0)
    if step.code is not None:
        description = (
            f"{values.text(step.description, budget)}\nRun this code:\n{step.code.strip()}"
        )
        return description.lstrip(), task_line(run.settings.task)
    seen = [(_heading(state), state.text or "") for state in _seen_by(step, run)]
    mentions_item = any(found.root == "item" for found in references_in(step.description))
    if step.for_each is not None and step.tool is None and not mentions_item:
        seen.append(("The item to work on", readable(values.item)))
    description = values.text(step.description, budget // 2 if seen else budget)
    budget -= max(len(description) - len(step.description), 0)
    parts = [task_line(run.settings.task)]
    if seen:
        parts.append("Results so far:\n" + _within(seen, budget))
    if step.returns:
        parts.append(request(step.returns))
    return description, "\n\n".join(parts)


def room_for_turn(budget: int, used: int) -> int:
    """How many characters of results one turn of a step with tools may add to its prompts.

    What was sent cannot be cut later, so each turn leaves some room, and each gets at least that.
    """
    least = budget // 6
    return max(budget - used - least, least)


def task_line(task: str) -> str:
    return f"Overall task: {task}"


def _seen_by(step: Step, run: RunState) -> list[StepState]:
    """The results that a step is shown, less those that its description or item already holds."""
    held = references_in([step.description, step.for_each])
    whole = {found.root for found in held if not found.path}
    if step.depends_on is None:
        position = run.steps[step.id].position
        shown = [state for state in run if state.position < position]
    else:
        shown = [run.steps[step_id] for step_id in dict.fromkeys(step.depends_on)]
    return [state for state in shown if state.step.id in run.outputs and state.step.id not in whole]


def replan_prompt(run: RunState) -> str:
    """The task, followed by what has happened."""
    ran = [
        _entry(state, run)
        for state in run.with_status("completed", "failed")
        if not state.step.replan
    ]
    ran += _skips([*skipped_calls(run), *_unreached_skips(run)])
    waiting = [state.step for state in run.current_steps if state.status in ("pending", "skipped")]
    parts = [run.settings.task]
    if ran:
        parts.append("What has happened:\n" + _within(ran, run.settings.limits.max_context_chars))
    if waiting and run.settings.writes_programs:
        parts.append("Planned, but not run:\n" + "\n".join(map(as_python, waiting)))
    elif waiting:
        written = (to_text(step.model_dump(exclude_defaults=True)) for step in waiting)
        parts.append("Planned, but not run:\n" + "\n".join(written))
    parts += [f"The user's feedback on the plan: {words}" for words in run.feedback]
    parts.append(run.plan_request.reason)
    taken = [state.step.id for state in run if state.status != "pending"]
    if taken and run.settings.writes_programs:
        parts.append(
            "Write a program for the work that remains. It starts with the variables that have a "
            "value by now. Do not repeat finished calls."
        )
    elif taken:
        parts.append(
            f'Plan all the work that remains, and give each step an "id", from {max(taken) + 1}. '
            'Refer to completed steps; do not repeat them. If no work remains, give only "answer".'
        )
    return "\n\n".join(parts)


def summary_prompt(run: RunState) -> str:
    """The results that nothing else has used, a glimpse of the others, and what went wrong."""
    used = _used_up(run)
    entries = []
    for state in run.with_status("completed", "failed"):
        heading, text = _entry(state, run)
        if not state.step.replan:
            entries.append(
                (heading, excerpt(text, _GLIMPSE_CHARS) if state.step.id in used else text)
            )
    skipped = (state for state in run.current_steps if state.status == "skipped")
    entries += [(_heading(state), "Not run.") for state in skipped]
    return _within([*entries, *_skips(skipped_calls(run))], run.settings.limits.max_context_chars)


def skipped_calls(run: RunState) -> list[str]:
    """A line for each call that a person skipped, with their reason."""
    last_made = {c.start.asked: c.number for c in run.log.calls if c.is_finished_effect}
    return [
        _skip_line(call.start.tool, call.start.args, call.start.skipped or "")
        + " (but the same call was made later)" * (last_made.get(call.start.asked, 0) > call.number)
        for call in run.log.skipped
    ]


def _unreached_skips(run: RunState) -> Iterator[str]:
    """The same for calls that their step did not get to."""
    for outlook in run.log.outlooks.values():
        for each in (each for each in outlook.unspent if isinstance(each.value, Skip)):
            yield _skip_line(each.request.tool or "", each.request.args or {}, each.value.reason)


def _skip_line(tool: str, args: dict[str, Any], reason: str) -> str:
    return f"{call_text(tool, args)}: {reason}".removesuffix(": ")


def _skips(lines: list[str]) -> list[tuple[str, str]]:
    heading = f"Skipped by the user, and so not done ({count(len(lines), 'call')}):"
    return [(heading, "\n".join(lines))] if lines else []


def _used_up(run: RunState) -> set[int]:
    """Steps whose result a later step has turned into another. Sending it away does not count."""
    used: set[int] = set()
    referred_to = set(steps_referred_to([templates_of(state.step) for state in run]))
    for step in (state.step for state in run.with_status("completed")):
        if step.code is not None:  # a program's variables may still be wanted whole
            is_result = run.outputs.get(step.id) is not None and not run.settings.writes_programs
            used.update(needs(step) if is_result else ())
        elif step.tool is None:
            used.update(needs(step) if step.returns or step.for_each else ())
        elif step.tool in run.settings.read_only or step.id in referred_to:
            used.update(steps_referred_to(templates_of(step)))
    return used


def _entry(state: StepState, run: RunState) -> tuple[str, str]:
    failed = f"FAILED: {state.failure.message}" if state.failure else None
    ending = run.code_ending(state)
    is_outdated = ending.answer is not None and run.log.skipped
    text = None if state.text == ending.notes or is_outdated else state.text
    lines = [*_edits(state, run), failed, ending.notes, text]
    if (code := state.step.code) is not None and failed:  # the planner is to mend it
        return f"Step {state.step.id}:\n{excerpt(code.strip(), _CODE_CHARS)}", _joined(lines)
    return _heading(state), _joined(lines)


def _joined(lines: list[str | None]) -> str:
    return "\n".join(filter(None, lines))


def _edits(state: StepState, run: RunState) -> Iterator[str]:
    """The heading has the call as it was planned, which a person may have changed."""
    for work in state.works.values():
        for decision in run.log.transcripts[work.id].decisions.values():
            if decision.request.tool is not None and isinstance(decision.value, dict):
                edited = call_text(decision.request.tool, decision.value)
                yield f"The user changed a call to {edited}."


def _heading(state: StepState) -> str:
    step = state.step
    label = step_label(step)
    if step.tool is not None and step.description:
        label += f" [{call_text(step.tool, step.args)}]"
    if step.variable is not None:
        label = f"{step.variable} = {label}"
    return f"Step {step.id}: {excerpt(label, _LABEL_CHARS)}"


def _within(entries: Iterable[tuple[str, str]], budget: int) -> str:
    """Headed texts in at most `budget` characters. The longest are cut first."""
    listed = list(entries)
    room = budget - sum(len(heading) + 3 for heading, _ in listed)
    share = length_cap([len(text) for _, text in listed], max(room, budget // 2))
    whole = "\n\n".join(f"{heading}\n{excerpt(text, share)}" for heading, text in listed)
    return excerpt(whole, budget)
