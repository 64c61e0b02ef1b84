"""What the planner and the summarizer are told of the run so far, and of earlier turns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from plan_and_execute._engine.jobs import StepJob, Transcript
from plan_and_execute._engine.records import PlanRequested
from plan_and_execute._engine.settings import KeptStep, RunSettings, undeleted
from plan_and_execute._engine.shortening import Entry, Shortener, shortened
from plan_and_execute._engine.state import RunState, StepState
from plan_and_execute._engine.unmade import failure_line, made_lines, unmade_lines
from plan_and_execute._plan.drawing.plain import count
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.plan import Plan, plan_json
from plan_and_execute._plan.python.library import ASK
from plan_and_execute._plan.python.scope import outline
from plan_and_execute._plan.python.writing import as_python, write_program
from plan_and_execute._plan.references import needs, references_in, steps_referred_to, templates_of
from plan_and_execute._plan.resolving import is_large, shape
from plan_and_execute._plan.result_parts import Skip
from plan_and_execute._plan.step import Step, step_label
from plan_and_execute._plan.values.blocks import media_in, readable
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import TABLE_CHARS, call_text, excerpt, to_text

_SHARE_OF_CONTEXT = 4
_SOURCE_CHARS = 120
_FEW_WORDS = 30
_WHOLE_CHARS = 200
_LINE_CHARS = 1500
_LABEL_CHARS = 200
_CODE_CHARS = 4000
_NOT_RUN = ("pending", "skipped")
SPLIT_THE_WORK = (
    "Split the work: give the whole result to a tool or to code, or give a model one piece at a "
    "time, with for_each or a loop."
)
SEES_NO_MEDIA = "You cannot see pictures or files, so have a model in the plan look at them."


def earlier_results(settings: RunSettings, *, as_variables: bool = False) -> str:
    """A line for each result. If they are too many: the large ones, and then the newest."""
    lines: dict[str, tuple[bool, str]] = {}
    for kept in settings.remembered:
        for name, holds, is_data in _named(kept, as_variables):
            lines.pop(name, None)
            lines[name] = is_data, excerpt(f"{name}: {holds}", _LINE_CHARS)
    room, shown = settings.brief_chars // _SHARE_OF_CONTEXT, set()
    for name in sorted(lines, key=lambda name: lines[name][0])[::-1]:
        if (size := len(lines[name][1]) + 1) <= room:
            room -= size
            shown.add(name)
    listed = [line for name, (_, line) in lines.items() if name in shown]
    if len(listed) < len(lines):
        listed.append(f"({len(lines) - len(listed):,} others are not listed.)")
    heading = "Results of earlier turns, which need not be fetched or worked out again:"
    parts = ["\n".join([heading, *listed])] * bool(listed)
    most = settings.brief_chars // _SHARE_OF_CONTEXT
    changed = [line for kept in settings.remembered for line in kept.departures]
    changed += [f"The user skipped {line}" for kept in settings.remembered for line in kept.skipped]
    if changed:
        title = "Those results may not show this:"
        parts.append(shortened("\n".join([title, *dict.fromkeys(changed)]), most))
    if done := [line for turn in settings.unmended for line in turn.done]:
        title = "Earlier turns did not complete, but made these calls. Do not make them again:"
        parts.append(shortened("\n".join([title, *done]), most))
    return "\n\n".join(parts)


def _named(kept: KeptStep, as_variables: bool) -> Iterator[tuple[str, str, bool]]:
    """Each name that the step gives, what that holds, and whether it is more than a few words."""
    step, variables = kept.step, kept.transcript.ending.variables if kept.transcript else {}
    if as_variables:
        yield from ((n, holds, len(holds) > _FEW_WORDS) for n, holds in variables.items())
    if kept.status == "completed" and not step.replan and (kept.value is not None or not step.code):
        is_data = is_table(kept.value) or is_large(kept.value)
        holds = shape(kept.value) if is_data else excerpt(readable(kept.value), _WHOLE_CHARS)
        name = (as_variables and step.variable) or f"${{{step.id}}}"
        label = " ".join(excerpt(_label(step, kept.departures), _SOURCE_CHARS).split())
        yield name, f"{holds} (from {label})", is_data


def is_listed_whole(value: Any) -> bool:
    """Whether its line in `earlier_results` has all of a value."""
    is_data = is_table(value) or is_large(value) or media_in([value])
    return not is_data and len(readable(value)) <= _WHOLE_CHARS


def first_prompt(run: RunState) -> str:
    """The task, followed by what earlier turns have left."""
    if not (listed := _earlier_results(run)):
        return run.settings.task
    if not run.settings.earlier:  # a chat's turn has no results to refer to
        return f"{listed}\n\nThe task now:\n{run.settings.task}"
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
    ran = _happened(run)
    waiting = [state.step for state in run.current_steps if state.status in _NOT_RUN]
    parts = [run.settings.task, *filter(None, [_earlier_results(run)])]
    if ran:
        parts.append(f"What has happened:\n{ran}")
    if waiting and run.settings.writes_programs:
        parts.append("Planned, but not run:\n" + "\n".join(map(as_python, waiting)))
    elif waiting:
        written = (to_text(step.model_dump(exclude_defaults=True)) for step in waiting)
        parts.append("Planned, but not run:\n" + "\n".join(written))
    parts += [f"The user's feedback on the plan: {words}" for words in run.feedback]
    return _paragraphs([*parts, _request(run.plan_request, _advice(run, run.round))])


def replan_turns(run: RunState) -> tuple[str, ...]:
    """The same as a conversation, to which each replan adds. Empty if something would be cut."""
    turns, shortener = [first_prompt(run)], Shortener(run.settings)
    if _is_from_a_part(run, None):
        return ()
    feedback, by_round = [*run.feedback], _entries_by_round(run, shortener)
    for number, plan in enumerate([*run.earlier_plans, run.plan]):
        if plan is None or (request := run.plan_requests.get(number)) is None:
            return ()
        is_last = number == run.round
        entries = _without_repeats(by_round[number], run, request.reason)
        entries += _all_skips(run) if is_last else []
        ran = shortener.within(entries, shortener.budget)
        steps = (run.steps.get(step.id) for step in plan.steps)
        is_left = any(not s or s.round != number or s.status in _NOT_RUN for s in steps)
        words = feedback if is_last else [feedback.pop(0)] if request.feedback is not None else []
        # What a review asked for then would mislead now, as would the ids that were free.
        advice = _advice(run, number) * (is_last or run.settings.writes_programs)
        news = [
            ran and f"What has happened:\n{ran}",
            "The rest of the plan was not run." * is_left,
            *(f"The user's feedback on the plan: {each}" for each in words),
            _request(request, advice) if is_last or request.cause != "review" else advice,
        ]
        turns += [_as_written(plan, run.settings), _paragraphs(news)]
    fits = sum(map(shortener.size, turns)) <= run.settings.stored_chars
    return tuple(turns) if fits and not shortener.has_cut else ()


def _request(request: PlanRequested, advice: str) -> str:
    """After a failure, the advice is part of the reason's last sentence: to find another way."""
    joint = " " if request.cause == "failure" else "\n\n"
    return joint.join(filter(None, [request.reason, advice]))


def _as_written(plan: Plan, settings: RunSettings) -> str:
    if not settings.writes_programs:
        return plan_json(plan, ids=True)
    with suppress(PlanError):
        return write_program(plan).strip()
    return "\n".join(map(as_python, plan.steps))


def _advice(run: RunState, after_round: int) -> str:
    begun = (s.step.id for s in run if s.status != "pending" and s.round <= after_round)
    if not (taken := [*run.settings.earlier, *begun]):
        return ""
    if run.settings.writes_programs:
        return (
            "Write a program for the work that remains. It starts with the variables that have a "
            "value by now. Do not repeat finished calls."
        )
    return (
        f'Plan all the work that remains, and give each step an "id", from {max(taken) + 1}. '
        'Refer to completed steps; do not repeat them. If no work remains, give only "answer".'
    )


def _paragraphs(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts))


def _happened(run: RunState) -> str:
    shortener = Shortener(run.settings)
    entries, room = _news(run, shortener, None)
    text = shortener.within(entries, room)
    if _awaits_media(run, None):
        return f"{text}\n\n{SEES_NO_MEDIA}"
    if not shortener.has_cut:
        return text
    text = shortener.within(entries, run.settings.brief_chars)  # a longer part is of no more use
    return f"{text}\n\nSome of that is cut short, so draw no answer from it. {SPLIT_THE_WORK}"


def _news(run: RunState, shortener: Shortener, before: int | None) -> tuple[list[Entry], int]:
    """What a replan is told of the steps, and the room that there is for it."""
    reason = run.plan_request.reason
    entries = _entries(run, shortener, before)
    room = max(shortener.budget - shortener.size(reason), shortener.budget // _SHARE_OF_CONTEXT)
    return _without_repeats(entries, run, reason) + _all_skips(run), room


def _without_repeats(entries: list[Entry], run: RunState, reason: str) -> list[Entry]:
    """The entries, less each result that code has passed to `replan`, and so is in the reason."""
    results = (call.result for call in run.log.calls if len(call.result.text) > _FEW_WORDS)
    repeats = [form for r in results if r.text in reason for form in (repr(r.value), r.text)]

    def once(text: str) -> str:
        for repeat in repeats:
            text = text.replace(repeat, "(shown below)") if len(repeat) > _FEW_WORDS else text
        return text

    return [Entry(title, once(text), brief and once(brief)) for title, text, brief in entries]


def _all_skips(run: RunState) -> list[Entry]:
    return _skips([*skipped_calls(run), *_unreached_skips(run)])


def _awaits_media(run: RunState, before: int | None) -> bool:
    return run.plan_request.cause == "replan step" and bool(unused_media(run, before))


def _is_from_a_part(run: RunState, before: int | None) -> bool:
    entries, room = _news(run, shortener := Shortener(run.settings), before)
    texts = (e.text if e.brief is None else min(e.text, e.brief, key=len) for e in entries)
    least = sum(map(shortener.size, texts)) + sum(shortener.size(e.title) + 3 for e in entries)
    return shortener.has_cut or least > room or _awaits_media(run, before)


def was_planned_from_a_part(run: RunState) -> bool:
    """Whether the newest plan's writer saw only a part of a result that is still unused."""
    return _is_from_a_part(run, run.round)


def step_request(job: StepJob | None, description: str, today: str) -> list[str]:
    """The last paragraphs of a step's prompt.

    The data of an `ask` comes before its question, so that those about one document begin alike.
    """
    question, data = description, ""
    if job is not None:
        lines = job.step.description.split("\n")
        while lines and [found.text for found in references_in(lines[-1])] == lines[-1:]:
            lines.pop()
        head = job.question or "\n".join(lines)
        if head and description.startswith(f"{head}\n"):
            question, data = head, description[len(head) + 1 :]
    return [data and f"Data:\n{data}", today and f"Today is {today}.", f"Your step: {question}"]


def has_read_anew(run: RunState, answer: str | None) -> bool:
    """Whether the newest plan has fetched data for its answer, as with a narrower query."""
    steps = [state.step for state in run.current_steps]
    fed = {*used_by(steps), *steps_referred_to(answer)} if answer else {step.id for step in steps}
    fed &= {step.id for step in steps}
    calls = (call for call in run.log.calls if call.start.step in fed)
    return any(call.start.is_read or is_large(call.result.value) for call in calls)


def unused_media(run: RunState, before: int | None = None) -> tuple[Any, ...]:
    """The pictures and files that no step has worked on, or only those of rounds `before` one."""
    done = run.with_status("completed")
    used = used_by([state.step for state in done])
    unused = [
        s.step for s in done if s.step.id not in used and (before is None or s.round < before)
    ]
    unasked = {step.id for step in unused if step.code and ASK not in outline(step.code).read}
    in_code = [call.result.value for call in run.log.calls if call.start.step in unasked]
    return media_in([*(run.outputs.get(s.id) for s in unused), *in_code])


def summary_prompt(run: RunState, shortener: Shortener) -> str:
    """The results and the failures, and any answer that is already written."""
    entries = _entries(run, shortener)
    if not entries and undeleted(run.settings.turns[-1:]):  # it asks about what was found before
        before = [kept for kept in run.settings.turns[-1].steps if kept.status == "completed"]
        used = used_by([kept.step for kept in before])
        entries = [result_entry(k.step, k.value, k.shown, used, shortener, run) for k in before]
    skipped = (state.step for state in run.current_steps if state.status == "skipped")
    entries += [Entry(heading(step, run), "Not run.") for step in skipped]
    entries += _skips(skipped_calls(run))
    if not (answer := run.summary_request.answer):
        return shortener.within(entries, shortener.budget)
    entries = [e._replace(brief="See the answer.") if e.text in answer else e for e in entries]
    return shortener.within([*entries, Entry("The answer:", answer)], shortener.budget)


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
    for call in (call for call in run.log.calls if not call.is_of_earlier_turn):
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
        start, made = call.start, run.log.source_of(call).start
        if made.fingerprint != start.fingerprint and made.key:
            line = f"{call_text(made.tool, made.args)} was made earlier, in place of this call."
            if line not in lines.setdefault(start.step, []):
                lines[start.step].append(line)
        if call.status == "completed":
            mended.add(start.tool)
        is_left = start.key.turn >= 0 and start.tool not in mended and start.step in run.outputs
        if is_left and start.is_read and call.result.failure is not None:
            lines.setdefault(start.step, []).insert(0, failure_line(call))
    for state in run.with_status("completed"):
        if state.step.kind != "tool" and (unmade := unmade_lines(state, run)):
            lines.setdefault(state.step.id, []).extend(unmade)
    for (step_id, _), transcript in run.log.transcripts.items():
        for line in _edit_lines(transcript):
            lines.setdefault(step_id, []).append(line)
    return lines


def _edit_lines(transcript: Transcript) -> list[str]:
    edits = (each for each in transcript.decisions.values() if each.is_edit)
    made = (call_text(edit.request.tool or "", edit.value) for edit in edits)
    return [f"The user changed a call to {call}." for call in made]


def _unreached_skips(run: RunState) -> Iterator[str]:
    """The same for calls that their step did not get to."""
    for outlook in run.log.outlooks.values():
        for each in (each for each in outlook.unspent if isinstance(each.value, Skip)):
            yield _skip_line(each.request.tool or "", each.request.args or {}, each.value.reason)


def _skip_line(tool: str, args: dict[str, Any], reason: str) -> str:
    return f"{call_text(tool, args)}: {reason}".removesuffix(": ")


def _skips(lines: list[str]) -> list[Entry]:
    title = f"Skipped by the user, and so not done ({count(len(lines), 'call')}):"
    return [Entry(title, "\n".join(lines))] if lines else []


def used_by(steps: Sequence[Step]) -> set[int]:
    """The steps whose results these have worked on. They are completed, and in order."""
    used: set[int] = set()
    for position, step in enumerate(steps):
        used.update(steps_referred_to(templates_of(step)), filter(None, [step.continues]))
        if step.kind == "agent" and not step.replan:
            earlier = (each.id for each in steps[:position])
            used.update(earlier if step.depends_on is None else needs(step))
    return used


def result_entry(
    step: Step, value: Any, text: str, used: set[int], shortener: Shortener, run: RunState
) -> Entry:
    """A step's result for a prompt. If it has been used, its shape may stand in for it."""
    if step.id not in used:
        for part in value if step.for_each is not None and isinstance(value, list) else [value]:
            text = shortener.text_of(part, text)
        return Entry(heading(step, run), text)
    brief = excerpt(text, _LINE_CHARS) if value is None else f"Too long to show: {shape(value)}"
    is_part = is_table(value) and len(text) > TABLE_CHARS
    return Entry(heading(step, run), brief if is_part else text, brief)


def _entries(run: RunState, shortener: Shortener, before: int | None = None) -> list[Entry]:
    return [*chain.from_iterable(_entries_by_round(run, shortener, before).values())]


def _entries_by_round(
    run: RunState, shortener: Shortener, before: int | None = None
) -> defaultdict[int, list[Entry]]:
    """What came of each step, or of those of the rounds `before` one."""
    done = (state.step for state in run.with_status("completed"))
    used = used_by([step for step in done if not run.settings.only_draws(step.tool)])
    departed, entries = departures(run), defaultdict[int, list[Entry]](list)
    for state in run.with_status("completed", "failed"):
        step, ending = state.step, run.code_ending(state)
        if step.replan or (before is not None and state.round >= before):
            continue
        is_outdated = ending.answer is not None and (run.has_skips or bool(departed))
        text = "" if state.text == ending.notes or is_outdated else state.text or ""
        is_taken_up = ending.is_cut and _is_taken_up(state, run)
        spare = {step.id} if state.failure or is_taken_up else used
        title, text, brief = result_entry(
            step, run.outputs.get(step.id), text, spare, shortener, run
        )
        shortener.has_cut |= ending.is_cut and not is_taken_up
        failed = f"FAILED: {state.failure.message}" if state.failure else None
        made = made_lines(state, run) if failed and run.settings.edition > 2 else ()
        lines = [*departed.get(step.id, ()), failed, *made]
        if brief is not None:
            brief = _joined([*lines, excerpt(ending.notes, _CODE_CHARS), brief])
        elif ending.whole_notes:
            brief = _joined([*lines, ending.notes, text])
        if step.code is not None and state.failure:  # the planner is to mend it
            title = f"Step {step.id}:\n{excerpt(step.code.strip(), _CODE_CHARS)}"
        notes = ending.whole_notes or ending.notes
        entries[state.round].append(Entry(title, _joined([*lines, notes, text]), brief))
    return entries


def _is_taken_up(state: StepState, run: RunState) -> bool:
    """Whether a later step has worked on a code step's data, or has fetched it again.

    It is not enough that code continues it, as all later code of a program does.
    """
    inputs = ((n, run.outputs.get(n)) for n in needs(state.step))
    sources = {state.step.id, *(n for n, value in inputs if is_large(value) or media_in([value]))}
    so_far = {each.step.id for each in run if each.position <= state.position}
    calls = (call for call in run.log.calls if call.start.step in so_far)
    tools = {call.start.tool for call in calls if is_large(call.result.value)}
    names = run.code_ending(state).data_names
    return any(
        sources.intersection(steps_referred_to(templates_of(later.step)))
        or tools.intersection(later.tools_used)
        or (later.step.code and outline(later.step.code).read.intersection(names))
        for later in run.with_status("completed")
        if later.position > state.position
    )


def _joined(lines: list[str | None]) -> str:
    return "\n".join(filter(None, lines))


def _label(step: Step, changes: Sequence[str]) -> str:
    """What a step did. The arguments in the plan are not those of a call that was edited."""
    if changes and step.tool is not None and step.for_each is None:
        return changes[-1]
    if step.tool is not None and step.description:
        return f"{step.description} [{call_text(step.tool, step.args)}]"
    return step_label(step).strip()


def heading(step: Step, run: RunState) -> str:
    kept = run.reused.get(step.id) or run.settings.earlier.get(step.id)
    own = run.log.transcripts.get((step.id, None)) if step.tool else None
    if own and step.id not in run.outputs and (made := [*run.log.of((step.id, None))]):
        step = step.model_copy(update={"args": made[-1].start.args})  # the values that it got
    label = _label(step, kept.departures if kept else _edit_lines(own) if own else ())
    if step.variable is not None:
        label = f"{step.variable} = {label}"
    return f"Step {step.id}: {excerpt(label, _LABEL_CHARS)}"
