"""Whether later plans have made up for a step that failed."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from plan_and_execute._engine.ledger import Call
from plan_and_execute._engine.rereads import words_in
from plan_and_execute._engine.state import RunState, StepState
from plan_and_execute._plan.python.scope import outline, tools_named_by
from plan_and_execute._plan.python.syntax import called_name
from plan_and_execute._plan.resolving import from_json_text
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import to_json_data, to_text


def unrepaired(run: RunState) -> StepState | None:
    """The failed step that later plans have not got round, if there is one.

    Each effect that failed needs a new effect of its own in its place, and not one that was to
    follow it anyway. Any call or reply can make up for a read, and any code for a fault of earlier
    code. A read that found nothing has done its work. Otherwise, plans with no effects do not
    replace one with some.
    """
    is_old_answer = run.settings.edition == 2 and not run.current_steps
    if is_old_answer or not any(state.failure for state in run):
        return None
    has_tried = False
    made: list[Call] = []
    for number, group in groupby(reversed(list(run)), key=lambda state: state.round):
        states = list(group)
        new = [call for call in made if call.start.asked not in run.log.unreached[number]]
        failed = [state for state in states if state.failure]
        if others := _not_to_come_in_code(new, states, run):
            if left := _without_stand_in(failed, others, run):
                return left
            failed = []
        for state in failed:
            works = (w for w in state.works.values() if w.item is None or run.settings.edition > 2)
            ended_at_call = any(run.log.transcripts[work.id].ending.failed_at for work in works)
            is_own_fault = state.step.kind == "code" and not ended_at_call
            is_excused = is_own_fault or found_nothing(state)
            if not is_excused and (not has_tried or _failed_effects(state, run)):
                return state
            if not new and _has_dropped_effects(state, run):
                return state
        for state in states:
            calls = run.calls_of(state)
            has_tried |= bool(calls or state.spend.calls) or state.step.kind != "code"
            made += [call for call in calls if call.is_finished_effect]
            if has_tried and run.settings.edition == 2:
                return None
    return None


def _without_stand_in(states: list[StepState], new: list[Call], run: RunState) -> StepState | None:
    """The step with a failed effect for which none of the new ones stands in.

    Any does for a lookup that nobody has declared read-only, and such a lookup does for no other.
    """
    failed = [(state, call) for state in states for call in _failed_effects(state, run)]
    failed = [each for each in failed if not each[1].is_lookup(run.settings.spec_of)]
    asked = {call.start.asked for _, call in failed}
    met = {call.start.asked for call in run.log.calls if call.status in ("completed", "skipped")}
    free = [c for c in new if c.start.asked not in asked and not c.is_lookup(run.settings.spec_of)]
    for state, call in (each for each in failed if each[1].start.asked not in met):
        alike = (each for each in free if stands_in(each.traits, call.traits))
        if (stand_in := next(alike, None)) is None:
            return state
        free.remove(stand_in)
    return None


def stands_in(new: Sequence[str], failed: Sequence[str]) -> bool:
    """By their traits: it is of the same tool, or is given all the same values, as a backup is."""
    (tool, *values), others = failed, new[1:]
    return tool in new or ({*values} <= {*others} if values else not others)


def _has_dropped_effects(failed: StepState, run: RunState) -> bool:
    """Whether its plan had effects to come, and the later ones neither name nor make any."""
    settings, surprise = run.settings, failed.failure and failed.failure.surprise
    is_called_off = run.feedback or found_nothing(failed) or (surprise and surprise.kind == "reply")
    if is_called_off or failed.round == run.round or settings.edition == 2:
        return False

    def effects_of(step: Step) -> set[str]:
        return set(tools_named_by(step, settings.tools or ())) - settings.read_only

    later = [state for state in run if state.round > failed.round]
    if any(effects_of(s.step) or s.tools_used.keys() - settings.read_only for s in later):
        return False
    tried = {n: s.tools_used.keys() for n, s in run.steps.items() if s.round == failed.round}
    done = {state.step.id for state in run.with_status("completed") if state.step.id in tried}
    left = (step for step in run.earlier_plans[failed.round].steps if step.id not in done)
    return any(effects_of(step).difference(tried.get(step.id, ())) for step in left)


def found_nothing(state: StepState) -> bool:
    """Whether the step stopped only because a read said in words that it had no matches."""
    surprise = state.failure and state.failure.surprise
    return bool(surprise and surprise.kind == "nothing") and state.step.for_each is None


def _not_to_come_in_code(new: list[Call], states: list[StepState], run: RunState) -> list[Call]:
    """Less those of another tool that unfinished code names, or for another of its items."""
    left = [state.step for state in states if state.step.code and state.status != "completed"]
    failed = [call for state in states if state.failure for call in _failed_effects(state, run)]
    if not (new and left and failed):
        return new
    named = {name for step in left for name in tools_named_by(step, run.settings.tools or ())}
    lists = list(_lists_in_reach([step.code or "" for step in left], run))
    looked_up = (c for c in run.log.calls[: failed[0].number] if c.is_lookup(run.settings.spec_of))
    data = words_in({"": [*(call.result.text for call in looked_up), run.settings.inputs]})

    def was_to_come(call: Call) -> bool:
        alike = (each for each in failed if each.start.tool == call.start.tool)
        return call.start.tool in named and all(_are_apart(call, c, lists, data) for c in alike)

    return [call for call in new if not was_to_come(call)]


def _are_apart(one: Call, other: Call, lists: list[set[str]], data: set[str]) -> bool:
    """Whether the first argument that is a list's item is another of that list in the other.

    If none is, as in a path or in SQL, each must have a word of the `data` that the other lacks.
    """
    for name, value in other.start.args.items():
        own, theirs = to_text(value), to_text(one.start.args.get(name))
        if holders := [each for each in lists if own in each and len(each) > 1]:
            return own != theirs and any(theirs in each for each in holders)
    return bool(data & one.words - other.words and data & other.words - one.words)


def _lists_in_reach(codes: list[str], run: RunState) -> Iterator[set[str]]:
    """What code could loop over, as texts: in results, in inputs, and in the code itself."""
    read = (call.result.value for call in run.log.calls if call.start.is_read)
    for value in (*run.outputs.values(), *read, *run.settings.inputs.values()):
        yield from _columns(to_json_data(value))
    for node in (node for code in codes for node in ast.walk(outline(code).tree)):
        match node:
            case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
                yield {to_text(n.value) for n in ast.walk(node) if isinstance(n, ast.Constant)}
            case ast.For(iter=ast.Constant(str(text))):
                yield set(text)
            case ast.Attribute(ast.Constant(str(text)), "split"):
                yield from _columns(text)
            case ast.Call() if called_name(node) == "range":
                yield set(map(str, range(run.settings.limits.max_items + 1)))


def _columns(data: Any) -> Iterator[set[str]]:
    if isinstance(data := from_json_text(data), str):
        yield from (set(data.splitlines()), set(re.split(r"[\s,]+", data)))
    elif isinstance(data, dict):
        yield set(map(to_text, data))
        for each in data.values():
            yield from _columns(each) if isinstance(each, dict | list) else ()
    elif isinstance(data, list):
        columns = defaultdict(set)
        for row in data:
            cells = enumerate(row if isinstance(row, list) else [row])
            for name, cell in row.items() if isinstance(row, dict) else cells:
                columns[name].add(to_text(cell))
        yield from columns.values()


def _failed_effects(state: StepState, run: RunState) -> list[Call]:
    """Each last try at an effect that failed. A model may try again in other words."""
    effects = (call for call in run.calls_of(state) if not call.start.is_read)
    last = {c.start.tool if c.start.key.turn >= 0 else c.start.asked: c for c in effects}
    return [call for call in last.values() if call.status == "failed"]
