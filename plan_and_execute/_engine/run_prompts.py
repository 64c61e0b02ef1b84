"""What the planner and the summarizer are told of the run so far, and of earlier turns."""

from collections.abc import Iterable, Iterator
from typing import Any

from plan_and_execute._engine.settings import KeptStep, RunSettings
from plan_and_execute._engine.shortening import Shortener, shortened
from plan_and_execute._engine.state import RunState, StepState
from plan_and_execute._plan.drawing.plain import count
from plan_and_execute._plan.python.writing import as_python
from plan_and_execute._plan.references import needs, steps_referred_to, templates_of
from plan_and_execute._plan.resolving import is_large, shape
from plan_and_execute._plan.result_parts import Skip
from plan_and_execute._plan.step import Step, step_label
from plan_and_execute._plan.values.blocks import readable
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import call_text, excerpt, length_cap, to_text

_SHARE_OF_CONTEXT = 4
_SOURCE_CHARS = 120
_WHOLE_CHARS = 200
_LINE_CHARS = 1500
_LABEL_CHARS = 200
_GLIMPSE_CHARS = 300
_SHARE_OF_USED = 6
_CODE_CHARS = 4000


def earlier_results(settings: RunSettings, *, as_variables: bool = False) -> str:
    """A line for each result. If they are too many: the large ones, and then the newest."""
    lines: dict[str, tuple[bool, str]] = {}
    for kept in settings.earlier.values():
        for name, holds, is_data in _named(kept, as_variables):
            lines.pop(name, None)
            lines[name] = is_data, excerpt(f"{name}: {holds}", _LINE_CHARS)
    room, shown = settings.limits.max_context_chars // _SHARE_OF_CONTEXT, set()
    for name in sorted(lines, key=lambda name: lines[name][0])[::-1]:
        if (size := len(lines[name][1]) + 1) <= room:
            room -= size
            shown.add(name)
    listed = [line for name, (_, line) in lines.items() if name in shown]
    if len(listed) < len(lines):
        listed.append(f"({len(lines) - len(listed):,} others are not listed.)")
    heading = "Results of earlier turns, which need not be fetched or worked out again:"
    parts = ["\n".join([heading, *listed])] * bool(listed)
    if done := [line for turn in settings.turns for line in turn.done]:
        most = settings.limits.max_context_chars // _SHARE_OF_CONTEXT
        title = "Earlier turns did not complete, but made these calls. Do not make them again:"
        parts.append(shortened("\n".join([title, *done]), most))
    return "\n\n".join(parts)


def _named(kept: KeptStep, as_variables: bool) -> Iterator[tuple[str, str, bool]]:
    """Each name that the step gives, what that holds, and whether it is more than a few words."""
    step, variables = kept.step, kept.transcript.ending.variables if kept.transcript else {}
    if as_variables:
        yield from ((n, holds, holds.startswith("a ")) for n, holds in variables.items())
    if kept.status == "completed" and not step.replan and (kept.value is not None or not step.code):
        is_data = is_table(kept.value) or is_large(kept.value)
        holds = shape(kept.value) if is_data else excerpt(readable(kept.value), _WHOLE_CHARS)
        name = (as_variables and step.variable) or f"${{{step.id}}}"
        label = " ".join(excerpt(step_label(step).strip(), _SOURCE_CHARS).split())
        yield name, f"{holds} (from {label})", is_data


def first_prompt(run: RunState) -> str:
    """The task, followed by what earlier turns have left."""
    if not (listed := _earlier_results(run)):
        return run.settings.task
    if run.settings.writes_programs:
        advice = "Write a program for this task. It starts with those variables."
    else:
        first = max(run.settings.earlier) + 1
        advice = (
            f'Plan this task, and give each step an "id", from {first}. Refer to those results.'
        )
    return "\n\n".join([run.settings.task, listed, advice])


def _earlier_results(run: RunState) -> str:
    return earlier_results(run.settings, as_variables=run.settings.writes_programs)


def replan_prompt(run: RunState) -> str:
    """The task, followed by what has happened."""
    departed = departures(run)
    ran = [
        _entry(state, run, departed)
        for state in run.with_status("completed", "failed")
        if not state.step.replan
    ]
    ran += _skips([*skipped_calls(run), *_unreached_skips(run)])
    waiting = [state.step for state in run.current_steps if state.status in ("pending", "skipped")]
    parts = [run.settings.task, *filter(None, [_earlier_results(run)])]
    if ran:
        budget = run.settings.limits.max_context_chars
        parts.append("What has happened:\n" + within(ran, budget, Shortener()))
    if waiting and run.settings.writes_programs:
        parts.append("Planned, but not run:\n" + "\n".join(map(as_python, waiting)))
    elif waiting:
        written = (to_text(step.model_dump(exclude_defaults=True)) for step in waiting)
        parts.append("Planned, but not run:\n" + "\n".join(written))
    parts += [f"The user's feedback on the plan: {words}" for words in run.feedback]
    parts.append(run.plan_request.reason)
    taken = [*run.settings.earlier, *(s.step.id for s in run if s.status != "pending")]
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


def summary_prompt(run: RunState, shortener: Shortener) -> str:
    """The results and the failures. Of a long result that a later step has used, only a glimpse."""
    budget, used = run.settings.limits.max_context_chars, _used_up(run)
    ran = [state for state in run.with_status("completed", "failed") if not state.step.replan]
    departed = departures(run)
    entries = {state.step.id: _entry(state, run, departed) for state in ran}
    lengths = [len(text) for step_id, (_, text) in entries.items() if step_id in used]
    cheap = length_cap(lengths, budget // _SHARE_OF_USED)
    listed = [
        (title, shortened(text, _GLIMPSE_CHARS) if n in used and len(text) > cheap else text)
        for n, (title, text) in entries.items()
    ]
    listed += [(heading(s.step), "Not run.") for s in run.current_steps if s.status == "skipped"]
    if not ran and run.settings.turns:  # the question is about what was found before
        before = (kept for kept in run.settings.turns[-1].steps if kept.status == "completed")
        listed += [(heading(kept.step), kept.shown) for kept in before]
    return within([*listed, *_skips(skipped_calls(run))], budget, shortener)


def skipped_calls(run: RunState, step_id: int | None = None) -> list[str]:
    """A line for each call that a person skipped, with their reason: in the run, or in one step."""
    last_made = {c.start.asked: c.number for c in run.log.calls if c.is_finished_effect}
    lines = [(n, line) for n, kept in run.reused.items() for line in kept.skipped]
    for call in run.log.skipped:
        line = _skip_line(call.start.tool, call.start.args, call.start.skipped or "")
        was_made = last_made.get(call.start.asked, 0) > call.number
        lines.append((call.start.step, line + " (but the same call was made later)" * was_made))
    return [line for n, line in lines if step_id in (None, n)]


def effect_lines(run: RunState) -> Iterator[str]:
    """A line for each effect that was made, or may have been."""
    for call in run.log.calls:
        if call.start.tool and (call.is_finished_effect or call in run.log.unsettled):
            doubt = "" if call.is_finished_effect else " (it may or may not have run)"
            yield call_text(call.start.tool, call.start.args) + doubt


def departures(run: RunState) -> dict[int, list[str]]:
    """By step: a line for each call that a person changed, or that a model could not make.

    An answer that was written beforehand knows nothing of them. Code deals with its own failures.
    """
    lines = {n: list(kept.departures) for n, kept in run.reused.items() if kept.departures}
    mended: set[str] = set()
    for call in reversed(run.log.calls):
        start = call.start
        if call.status == "completed":
            mended.add(start.tool)
        is_left = start.key.turn >= 0 and start.tool not in mended and start.step in run.outputs
        if is_left and (failure := call.result.failure) is not None:
            line = f"{call_text(start.tool, start.args)} failed: {failure.message}"
            lines.setdefault(start.step, []).insert(0, line)
    for (step_id, _), transcript in run.log.transcripts.items():
        for decision in transcript.decisions.values():
            if decision.request.tool is not None and isinstance(decision.value, dict):
                edited = call_text(decision.request.tool, decision.value)
                lines.setdefault(step_id, []).append(f"The user changed a call to {edited}.")
    return lines


def _unreached_skips(run: RunState) -> Iterator[str]:
    """The same for calls that their step did not get to."""
    for outlook in run.log.outlooks.values():
        for each in (each for each in outlook.unspent if isinstance(each.value, Skip)):
            yield _skip_line(each.request.tool or "", each.request.args or {}, each.value.reason)


def _skip_line(tool: str, args: dict[str, Any], reason: str) -> str:
    return f"{call_text(tool, args)}: {reason}".removesuffix(": ")


def _skips(lines: list[str]) -> list[tuple[str, str]]:
    title = f"Skipped by the user, and so not done ({count(len(lines), 'call')}):"
    return [(title, "\n".join(lines))] if lines else []


def _used_up(run: RunState) -> set[int]:
    """Steps whose result a later step has turned into another. Sending it away does not count."""
    used: set[int] = set()
    referred_to = set(steps_referred_to([templates_of(state.step) for state in run]))
    for step in (state.step for state in run.with_status("completed")):
        if step.kind == "code":  # a program's variables may still be wanted whole
            is_result = run.outputs.get(step.id) is not None and not run.settings.writes_programs
            used.update(needs(step) if is_result else ())
        elif step.kind != "tool":
            used.update(needs(step) if step.returns or step.for_each else ())
        elif step.tool in run.settings.read_only or step.id in referred_to:
            used.update(steps_referred_to(templates_of(step)))
    return used


def _entry(state: StepState, run: RunState, departed: dict[int, list[str]]) -> tuple[str, str]:
    failed = f"FAILED: {state.failure.message}" if state.failure else None
    ending = run.code_ending(state)
    is_outdated = ending.answer is not None and (run.has_skips or bool(departed))
    text = None if state.text == ending.notes or is_outdated else state.text
    lines = [*departed.get(state.step.id, ()), failed, ending.notes, text]
    if (code := state.step.code) is not None and failed:  # the planner is to mend it
        return f"Step {state.step.id}:\n{excerpt(code.strip(), _CODE_CHARS)}", _joined(lines)
    return heading(state.step), _joined(lines)


def _joined(lines: list[str | None]) -> str:
    return "\n".join(filter(None, lines))


def heading(step: Step) -> str:
    label = step_label(step)
    if step.tool is not None and step.description:
        label += f" [{call_text(step.tool, step.args)}]"
    if step.variable is not None:
        label = f"{step.variable} = {label}"
    return f"Step {step.id}: {excerpt(label, _LABEL_CHARS)}"


def within(entries: Iterable[tuple[str, str]], budget: int, shortener: Shortener) -> str:
    """Headed texts in at most `budget` characters. The longest are cut first."""
    listed = list(entries)
    room = budget - sum(len(title) + 3 for title, _ in listed)
    texts = shortener.shared([text for _, text in listed], max(room, budget // 2))
    whole = "\n\n".join(f"{title}\n{text}" for (title, _), text in zip(listed, texts, strict=True))
    return shortener.one(whole, budget)
