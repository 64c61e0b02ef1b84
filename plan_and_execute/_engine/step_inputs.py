"""What a step's job is given: results to read, its items, and the code that it continues."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, dropwhile
from operator import or_
from typing import Any

from plan_and_execute._engine.jobs import EarlierCode, Failure, LaterItem, Transcript
from plan_and_execute._engine.records import WorkId
from plan_and_execute._engine.run_prompts import (
    earlier_results,
    heading,
    is_listed_whole,
    result_entry,
    used_by,
)
from plan_and_execute._engine.shortening import Entry, Shortener
from plan_and_execute._engine.state import RunState, StepState, WorkItem
from plan_and_execute._plan.arguments import accepts_text, json_types
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.references import needs, references_in, steps_referred_to
from plan_and_execute._plan.replies.returns import request
from plan_and_execute._plan.resolving import (
    ReferenceResolver,
    fields_of,
    from_json_text,
    is_list,
    is_passed_whole,
    is_record,
    shape,
)
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.blocks import MAX_MEDIA, media_in, readable
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.tables import Table, is_table

_SEVERITY = {"limit": 2, "final": 1}
_MAX_NAMED = 5
_ONLY_SHAPES = (
    "You see only the shape of a result that is too long to show. If you need what it holds and no "
    'tool can get that, reply "FAILED: " and say so.'
)
_DEFAULT_PLAN = (
    "A planner wrote no usable plan for this task. {}\n"
    "If it declined, lacked a tool or asked the user something, do not work round that: call no "
    'tool, and reply "FAILED: " with its reason or its question.'
)


def step_prompt(work: WorkItem, run: RunState) -> dict[str, Any]:
    """The fields of a `StepJob` that say what it is shown."""
    step, values, settings = work.state.step, run.resolver_for(work), run.settings
    shortener, budget = Shortener(settings), settings.context_chars
    if settings.usable_by(step):
        budget = room_for_turn(budget, 0)
    named = [*map(values.lookup, references_in(step.description))]
    texts = shortener.shared([*map(shortener.text_of, named)], budget)
    description = values.text(step.description, lambda _: texts)
    if step.code is not None:
        description = f"{description}\nRun this code:\n{step.code.strip()}".lstrip()
        return {"description": description, "context": task_line(settings.task)}
    seen = _seen_by(step, run)
    used = used_by(_steps_of(sorted(_waited_for(step, run)), run))
    entries = [
        result_entry(source, value, text, used, shortener, run) for source, text, value in seen
    ]
    shown = [(entry, value) for entry, (_, _, value) in zip(entries, seen, strict=True)]
    mentions_item = any(found.root == "item" for found in references_in(step.description))
    if step.for_each is not None and step.kind != "tool" and not mentions_item:
        shown.append((Entry("The item to work on", shortener.text_of(values.item)), values.item))
    data = _digest_of([entry for entry, _ in shown], step, run)
    parts = [task_line(settings.task), earlier_results(settings) * (step.depends_on is None)]
    if run.plan is not None and run.plan.fallback is not None:
        parts.append(_DEFAULT_PLAN.format(run.plan.fallback))
    budget -= sum(map(shortener.size, [*texts, parts[1]]))
    sees = () if step.kind == "tool" else _depended_on(step, run)
    passable, must_pass = _passable(step, sees, run), []
    for at, (source, _, value) in enumerate(seen):
        title, text, brief = entries[at]
        if source.id in passable and brief is None and shortener.size(text) > budget:
            must_pass.append(source.id)
            shown[at] = Entry(title, f"Too long to show, so pass it on: {shape(value)}"), None
    has_shapes = False
    if shown:
        spare = None if step.for_each is None else settings.brief_chars
        results = shortener.within([entry for entry, _ in shown], max(budget, 0), spare)
        parts.append(f"Results so far:\n{results}")
        budget -= shortener.size(results)
        has_shapes |= any(e.brief and v is not None and e.brief in results for e, v in shown)
    if step.kind != "tool" and step.depends_on is None:
        recalled, is_all = _recalled(step, run, budget, shortener)
        parts += [f"{entry.title}\n{entry.text}" for entry, _ in recalled]
        shown, has_shapes = shown + recalled, has_shapes or not is_all
    parts.append(_ONLY_SHAPES * has_shapes)
    if passable:
        example = f'"${{{(must_pass or passable)[-1]}}}"'
        parts.append(
            f"To pass a whole result to a tool, write its step as the argument: {example}."
        )
    parts.append(request(step.returns) if step.returns else "")
    return {
        "description": description,
        "context": "\n\n".join(filter(None, parts)),
        "sees": sees,
        "media": () if step.kind == "tool" else _media(named, shown, shortener.budget),
        "data": data,
        "is_cut": shortener.has_cut and step.kind != "tool",
        "must_pass": tuple(must_pass),
    }


def _recalled(
    step: Step, run: RunState, room: int, shortener: Shortener
) -> tuple[list[tuple[Entry, Any]], bool]:
    """The long results of earlier turns that fit, the newest first, and whether that is all."""
    settings, named = run.settings, steps_referred_to([step.description, step.for_each])
    if step.for_each is not None:
        room = min(room, settings.brief_chars)
    elif settings.usable_by(step):  # its own calls need room too
        room //= 2
    recalled, is_all = [], True
    for kept in reversed(settings.remembered):
        source, value = kept.step, kept.value
        if source.id in named or source.id not in run.outputs or is_listed_whole(value):
            continue
        title, text, _ = result_entry(source, value, kept.shown, set(), shortener, run)
        if len(text) <= room and (size := shortener.size(f"\n\n{title}\n{text}")) <= room:
            recalled.append((Entry(title, text, brief=""), value))
            room -= size
        else:
            is_all = False
    return recalled, is_all


def _media(named: list[Any], shown: list[tuple[Entry, Any]], budget: int) -> tuple[Any, ...]:
    """The pictures and files. If they are too many, less those of results that have been used."""
    media = media_in([*named, *(value for entry, value in shown if len(entry.text) <= budget)])
    needed = (value for entry, value in shown if entry.brief is None)
    return media if len(media) <= MAX_MEDIA else media_in([*named, *needed])[: MAX_MEDIA + 1]


def room_for_turn(budget: int, used: int) -> int:
    """How many characters of results one turn of a step with tools may add to its prompts.

    What was sent cannot be cut later, so each turn leaves some room, and each gets at least that.
    """
    least = budget // 6
    return max(budget - used - least, least)


def task_line(task: str) -> str:
    return f"Overall task: {task}"


def _waited_for(step: Step, run: RunState) -> list[int]:
    if step.depends_on is not None:
        return [step_id for step_id in dict.fromkeys(step.depends_on) if step_id in run.outputs]
    position = run.steps[step.id].position
    return [s.step.id for s in run if s.position < position and s.step.id in run.outputs]


def _depended_on(step: Step, run: RunState) -> tuple[int, ...]:
    remembered = (kept.step.id for kept in run.settings.remembered)
    earlier = [n for n in remembered if step.depends_on is None and n in run.outputs]
    return tuple(dict.fromkeys([*earlier, *_waited_for(step, run), *needs(step)]))


def _steps_of(ids: list[int], run: RunState) -> list[Step]:
    return [(run.steps.get(n) or run.settings.earlier[n]).step for n in ids]


def _seen_by(step: Step, run: RunState) -> list[tuple[Step, str, Any]]:
    """The results that a step is shown, less what its description or its item already holds."""
    held = references_in([step.description, step.for_each])
    whole = {found.root for found in held if not found.path}
    lists = references_in(step.for_each) if isinstance(step.for_each, str) else []
    seen = []
    for step_id in (n for n in _waited_for(step, run) if n not in whole):
        value = run.outputs[step_id]
        if (state := run.steps.get(step_id)) is not None:
            source, text = state.step, state.text or ""
        else:
            source, text = run.settings.earlier[step_id].step, run.settings.earlier[step_id].shown
        if step_id in steps_referred_to(step.for_each) and lists:
            if not (value := _without(value, lists[0].path)):
                continue
            text = readable(value)
        seen.append((source, text, value))
    return seen


def _digest_of(seen: list[Entry], step: Step, run: RunState) -> str:
    """The same for a step that a replan asks again, although it now sees what came of it before."""
    earlier = (state for state in run if state.round < run.round)
    since = dropwhile(lambda state: state.step.description != step.description, earlier)
    its_own = {heading(state.step, run) for state in since}
    texts = sorted({text for title, text, _ in seen if title not in its_own})
    return digest(texts) if texts else ""


def _without(value: Any, path: tuple[str | int, ...]) -> dict[Any, Any]:
    """What a result holds beside the list at a path."""
    value = from_json_text(value)
    fields = fields_of(value) if is_record(value) else value
    if not isinstance(fields, Mapping) or not path:
        return {}
    key = str(path[0])
    rest = {k: _without(v, path[1:]) if str(k) == key else v for k, v in fields.items()}
    return {k: v for k, v in rest.items() if str(k) != key or v}


def _passable(step: Step, sees: tuple[int, ...], run: RunState) -> list[int]:
    """The results that a tool might take, and that the model would have to retype, or could not."""
    tools = (run.settings.spec_of(name) for name in run.settings.usable_by(step))
    takes_data = any(
        not accepts_text(schema) and not json_types(schema) & {"number", "integer", "boolean"}
        for tool in tools
        for schema in tool.parameters.values()
    )
    results = ((n, run.outputs[n]) for n in sees if takes_data and n in run.outputs)
    return [n for n, v in results if is_passed_whole(v)]


def list_items(step: Step, resolver: ReferenceResolver, most: int) -> list[Any]:
    """The step's items. Raises `PlanError` if they are no list, or too many."""
    source = step.for_each.strip() if isinstance(step.for_each, str) else step.for_each
    items = from_json_text(resolver.resolve(source))
    items = Table(items) if is_table(items) else items
    if not is_list(items):
        raise PlanError(f"for_each needs a list, but {source} is {shape(items)}.")
    try:
        if len(items) <= most:
            return list(items)
        size = str(len(items))
    except OverflowError:
        size = f"over {sys.maxsize}"
    raise PlanError(f"for_each has {size} items, more than max_items={most}.")


def later_items(run: RunState, work: WorkId) -> list[LaterItem]:
    """The items that wait behind this one."""
    state, later = run.steps[work[0]], []
    for item in state.open_items((work[1] or 0) + 1):
        try:
            args = run.given_to(WorkItem(state, item))
        except PlanError:
            args = None
        later.append(LaterItem(item, args, run.log.transcripts.get((work[0], item), Transcript())))
    return later


def combined_failure(state: StepState) -> Failure:
    """The failed items by name, as one failure of the gravest kind among them."""
    failures = sorted(state.item_failures.items())
    named = [
        f"Item {n} ({state.item_name(n)}): {each.message}" for n, each in failures[:_MAX_NAMED]
    ]
    if len(failures) > _MAX_NAMED:
        named.append(f"{len(failures) - _MAX_NAMED} more items failed.")
    gravest = max(state.item_failures.values(), key=_severity)
    return replace(gravest, message=" ".join(named))


def _severity(failure: Failure) -> tuple[int, bool]:
    return _SEVERITY.get(failure.kind, 0), failure.surprise is not None


def earlier_code(step: Step, run: RunState) -> tuple[EarlierCode, ...]:
    """Oldest first."""
    kept, earlier = run.settings.earlier, []
    then = _inputs_and_tools_by_step(run)
    for before in run.continued_by(step):
        (inputs, tools), resolver = then.get(before.id, (None, None)), run.resolver()
        if inputs is None:
            transcript = run.log.transcripts[before.id, None]
        else:
            transcript = kept[before.id].transcript or Transcript()
            resolver = replace(resolver, inputs=inputs)
        with suppress(PlanError):  # it failed for a reference, and never began
            args = run.variables(before, resolver)
            earlier.append(EarlierCode(before, args, transcript, inputs, tools))
    return tuple(earlier)


def _inputs_and_tools_by_step(run: RunState) -> dict[int, tuple[dict[str, Any], dict[str, bool]]]:
    turns = run.settings.turns
    by_turn = accumulate((dict(turn.inputs) for turn in turns), or_)
    pairs = zip(turns, by_turn, strict=True)
    return {kept.step.id: (inputs, turn.tools) for turn, inputs in pairs for kept in turn.steps}
